"""Real frameworks leave the card and come back."""

import os
import signal
import subprocess
import sys
import time

import pytest
from programs import TIMESLICE, TORCH, control, eventually, held_mib
from test_limiter import ALLOCATORS, SHARE, assert_full
from test_work import ARRAYS


def pause(program):
    began, held = time.monotonic(), held_mib(program.pid)
    control("pause", program.lease)
    print(f"pausing {held} MiB took {time.monotonic() - began:.1f} s")
    assert held > 0
    assert held_mib(program.pid) == 0


def unpause(program):
    began = time.monotonic()
    control("unpause", "--wait", program.lease)
    print(f"unpausing took {time.monotonic() - began:.1f} s")


@pytest.mark.parametrize("allocator", ALLOCATORS)
def test_training_goes_on_to_the_same_result_and_the_limit_still_holds(start, allocator):
    program = start(*SHARE, PYTORCH_CUDA_ALLOC_CONF=allocator)
    unbroken = program.ask(TORCH + "train(100)")
    program.send("""
        losses, until = [], time.monotonic() + 10
        while time.monotonic() < until:
            losses.append(train(100))
        losses
    """)
    pause(program)
    time.sleep(1)
    unpause(program)
    assert all(loss == pytest.approx(unbroken, rel=0.05) for loss in program.hear())
    program.ask("held = fill(ones, torch.OutOfMemoryError); len(held)")
    assert_full(6144, program)


@pytest.mark.parametrize("module", ["jax.numpy", "cupy"])
def test_arrays_outlast_two_pauses(start, module):
    program = start(*SHARE)
    before = program.ask(f"import {module} as arrays; held = arrays.arange(200_000_000, dtype='int32') % 7; int(held.sum())")
    for _ in range(2):
        pause(program)
        time.sleep(3)  # in which a thread of JAX's would ask the card
        unpause(program)
    assert program.ask("int(held.sum())") == before


@pytest.fixture
def own_lease(start):
    """A Python that has taken its lease itself, as a notebook does."""
    program = start()
    program.lease = program.ask("import fracgpu; lease = fracgpu.lease('6GiB', isolation='timeslice', wait=True); lease.id")
    return program


@pytest.mark.parametrize("module", ["jax.numpy", "cupy"])
def test_a_python_on_its_own_lease_runs_on_and_unpauses_itself(own_lease, module):
    program = own_lease
    before = program.ask(f"import {module} as arrays; held = arrays.arange(200_000_000, dtype='int32') % 7; int(held.sum())")
    for _ in range(2):
        pause(program)
        time.sleep(12)
        assert program.ask("os.system(f'fracgpuctl unpause --wait {lease.id}')") == 0
        assert program.ask("int(held.sum())") == before


@pytest.mark.parametrize("call", ["event.query()", "event.synchronize()", "torch.cuda.synchronize()"])
def test_its_thread_that_waits_for_the_card_is_held(own_lease, call):
    program = own_lease
    program.ask(TORCH + "import threading; held, event = ones(100 * MIB), torch.cuda.Event(); event.record()")
    pause(program)
    program.send(f"thread = threading.Thread(target=lambda: {call}); thread.start(); thread.join(); int(held[-1])")
    time.sleep(2)
    unpause(program)
    assert program.hear() == 1


@pytest.mark.parametrize("takes_own_lease", [False, True])
def test_a_stopped_program_is_neither_paused_nor_unpaused(start, request, takes_own_lease):
    program = request.getfixturevalue("own_lease") if takes_own_lease else start(*SHARE)
    program.ask(TORCH + "held = ones(MIB)")
    for verb, do in ("pause", pause), ("unpause", unpause):
        os.kill(program.pid, signal.SIGSTOP)
        try:
            time.sleep(0.5)
            refused = subprocess.run(["fracgpuctl", verb, program.lease], stderr=subprocess.PIPE, text=True, check=False, timeout=40)
        finally:
            os.kill(program.pid, signal.SIGCONT)
        assert "is stopped" in refused.stderr
        do(program)
    assert program.ask("int(held[-1])") == 1


@pytest.mark.parametrize("module", ARRAYS)
def test_it_can_give_the_lease_back_while_it_is_paused(own_lease, module):
    program = own_lease
    program.ask(f"import {module}; held = {module}.{ARRAYS[module]}; float(held.sum())")
    pause(program)
    assert program.ask("lease.release(); fracgpu.current()") is None
    program.process.communicate(timeout=20)
    assert program.process.returncode == 0


def test_a_task_s_command_outlasts_a_pause(tmp_path):
    task = TORCH + f"import os\nheld = ones(1)\nopen('{tmp_path}/lease', 'w').write(os.environ['FRACGPU_LEASE'])\n"
    task += f"while os.path.exists('{tmp_path}/lease'):\n    torch.cuda.synchronize()"
    control("submit", "2GiB", *TIMESLICE, "--name", "paused", "--", sys.executable, "-c", task)
    lease = eventually(lambda: (tmp_path / "lease").exists() and (tmp_path / "lease").read_text(), seconds=60)
    control("pause", lease)
    control("unpause", "--wait", lease)
    (tmp_path / "lease").unlink()
    subprocess.run(["fracgpuctl", "wait", "paused"], check=True)


def test_a_full_share_is_still_full_after_a_pause(start):
    program = start(*SHARE)
    program.ask(TORCH + "held = fill(ones, torch.OutOfMemoryError); len(held)")
    pause(program)
    program.send("more = fill(ones, torch.OutOfMemoryError); len(more)")
    time.sleep(2)
    unpause(program)
    program.hear()
    assert_full(6144, program)


def test_a_paused_program_can_be_released(start):
    program = start("2GiB", *TIMESLICE)
    program.ask(TORCH + "held = ones(MIB)")
    pause(program)
    control("release", program.lease)
    eventually(lambda: program.process.poll() is not None and not os.path.exists(f"/proc/{program.pid}"))


def test_another_lease_has_the_whole_card_meanwhile(start):
    program = start("whole")
    before = program.ask(TORCH + "held = torch.randint(100, (16384 * MIB // 8,), device='cuda'); int(held.sum())")
    pause(program)
    other = start("whole")
    assert other.ask(TORCH + "int(ones(torch.cuda.mem_get_info()[1] - 2048 * MIB)[-1])") == 1
    other.stop()
    unpause(program)
    assert program.ask("int(held.sum())") == before


def test_a_question_about_memory_waits_for_the_end_of_a_pause(start):
    program = start(*SHARE)
    program.ask(TORCH + "held = ones(MIB)")
    pause(program)
    program.send("torch.cuda.mem_get_info()[1] // MIB")
    time.sleep(2)
    unpause(program)
    assert program.hear() == 6144


def test_an_ordinary_user_s_program_is_paused(start):
    program = start(*SHARE, wrapper=["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"], HOME="/tmp")
    program.ask(TORCH + "held = ones(100 * MIB)")
    pause(program)
    unpause(program)
    assert program.ask("int(held[-1]), torch.cuda.mem_get_info()[1] // MIB") == [1, 6144]


@pytest.mark.parametrize("call", ["event.query()", "torch.cuda.synchronize()", "torch.cuda.mem_get_info()"])
@pytest.mark.parametrize("rest", [0, 0.01])
def test_a_thread_that_keeps_asking_the_card_outlasts_pauses(start, call, rest):
    program = start(*SHARE, "--no-limiter")
    program.ask(TORCH + "held, event = ones(100 * MIB), torch.cuda.Event(); event.record()")
    program.ask(f"""
        import threading
        def keep_asking():
            while True:
                {call}
                if {rest}:
                    time.sleep({rest})
        thread = threading.Thread(target=keep_asking, daemon=True)
        thread.start()
    """)
    for _ in range(2):
        pause(program)
        unpause(program)
    assert program.ask("time.sleep(0.2); thread.is_alive(), int(held[-1])") == [True, 1]
    program.send("os._exit(0)")
