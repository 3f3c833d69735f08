"""Real frameworks leave the card and come back."""

import os
import time

import pytest
from programs import TIMESLICE, TORCH, control, eventually, held_mib
from test_limiter import ALLOCATORS, SHARE, assert_full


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
