"""Unchanged programs on a time-slice find a small card."""

import signal
import subprocess
import time
from pathlib import Path

import pytest
from programs import TIMESLICE, TORCH, control, held_mib

SHARE = ("6GiB", *TIMESLICE)
ALLOCATORS = ["backend:native", "expandable_segments:True", "backend:cudaMallocAsync"]


def assert_full(limit_mib, *programs):
    time.sleep(2)  # in which the watchdog would have stopped them
    held = sum(held_mib(program.pid) for program in programs)
    print("the driver lists", held, "MiB of", limit_mib)
    assert limit_mib - 128 <= held <= limit_mib + 256  # the watchdog allows that much for what the driver takes by itself


@pytest.mark.parametrize("allocator", ALLOCATORS)
def test_pytorch_fills_its_share_and_carries_on(start, allocator):
    program = start(*SHARE, PYTORCH_CUDA_ALLOC_CONF=allocator)
    program.ask(TORCH)
    assert program.ask("torch.cuda.get_device_properties(0).total_memory // MIB, torch.cuda.mem_get_info()[1] // MIB") == [6144, 6144]
    program.ask("held = fill(ones, torch.OutOfMemoryError); len(held)")
    assert_full(6144, program)
    # One large piece fits only once the cache of small ones has been given back.
    assert program.ask("del held; int(ones(5000 * MIB)[-1])") == 1
    assert program.ask("train(30)") < 2


def test_training_gives_the_same_result_as_without_the_limiter(start):
    programs = [start(*SHARE), start(*SHARE, "--no-limiter")]
    for program in programs:
        program.send(TORCH + "train(30)")
    limited, free = (program.hear() for program in programs)
    assert limited == pytest.approx(free, rel=0.01)


def test_libraries_that_load_on_a_full_share_do_not_get_it_stopped(start):
    program = start(*SHARE)
    program.ask(TORCH + "held = fill(ones, torch.OutOfMemoryError); del held[-16:]")
    program.ask("""
        try:
            outcome = train(3)
        except RuntimeError as error:
            outcome = str(error)
        outcome
    """)
    time.sleep(3)
    print("the driver lists", held_mib(program.pid))
    assert program.ask("int(held[0][-1])") == 1


@pytest.mark.parametrize("allocator", ALLOCATORS)
def test_a_captured_graph_replays(start, allocator):
    program = start(*SHARE, PYTORCH_CUDA_ALLOC_CONF=allocator)
    program.ask(TORCH)
    code = """
        total, graph = torch.zeros(1, device="cuda"), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            total += ones(2000 * MIB)[-1]
        for _ in range(10):
            graph.replay()
        total.item()
    """
    assert program.ask(code) == 10
    program.ask("held = fill(ones, torch.OutOfMemoryError); len(held)")
    assert_full(6144, program)


def test_compiled_kernels_run(start):
    code = """
        compiled = torch.compile(lambda x: (x * 2 + 1).sum(), mode="reduce-overhead")
        [compiled(torch.ones(1000, device="cuda")).item() for _ in range(4)]
    """
    program = start(*SHARE)
    program.ask(TORCH)
    assert program.ask(code) == [3000] * 4


def test_forked_loaders_work_beside_a_context(start):
    code = """
        ones(1)
        loader = torch.utils.data.DataLoader(range(100), batch_size=10, num_workers=4, pin_memory=True)
        sum(int(batch.cuda().sum()) for batch in loader)
    """
    program = start(*SHARE)
    program.ask(TORCH)
    assert program.ask(code) == 4950


def test_jax_takes_three_quarters_of_the_share(start):
    program = start(*SHARE, XLA_PYTHON_CLIENT_PREALLOCATE="true")
    assert program.ask("import jax; float((jax.numpy.ones((64, 64)) @ jax.numpy.ones((64, 64)))[0, 0])") == 64
    assert program.ask("jax.devices('gpu')[0].memory_stats()['bytes_limit'] // MIB") == pytest.approx(4608, abs=4)
    assert 4608 < held_mib(program.pid) <= 6144


def test_jax_grows_within_the_share(start):
    program = start(*SHARE)
    held = program.ask("import jax; held = fill(lambda n: jax.numpy.ones(n, 'uint8').block_until_ready(), Exception, 128); len(held) * 128")
    time.sleep(2)
    assert held > 4200
    assert 4200 < held_mib(program.pid) <= 6144


@pytest.mark.parametrize("pool", ["MemoryPool", "MemoryAsyncPool"])
def test_cupy_fills_its_share(start, pool):
    program = start(*SHARE)
    program.ask(f"import cupy; cupy.cuda.set_allocator(cupy.cuda.{pool}().malloc)")
    program.ask("held = fill(lambda n: cupy.ones(n, 'uint8'), cupy.cuda.memory.OutOfMemoryError); len(held)")
    assert_full(6144, program)
    assert program.ask("int(held[-1][-1])") == 1


def test_two_processes_have_one_limit_and_the_end_of_one_frees_its_part(start):
    first = start(*SHARE)
    first.ask(TORCH + "held = ones(2048 * MIB)")
    second = start(**first.ask("{k: v for k, v in os.environ.items() if k.startswith(('FRACGPU_', 'CUDA_', 'LD_PRELOAD'))}"))
    second.ask(TORCH + "held = fill(ones, torch.OutOfMemoryError); len(held)")
    assert_full(6144, first, second)
    second.process.kill()
    second.process.wait()
    first.ask("more = fill(ones, torch.OutOfMemoryError); len(more)")
    assert_full(6144, first)


def test_a_resize_holds_from_the_next_allocation(start):
    program = start("2GiB", *TIMESLICE)
    program.ask(TORCH + "held = fill(ones, torch.OutOfMemoryError); len(held)")
    assert_full(2048, program)
    control("resize", program.lease, "4GiB")
    program.ask("more = fill(ones, torch.OutOfMemoryError); len(more)")
    assert_full(4096, program)


def test_nvml_shows_the_share(start):
    code = "import pynvml; pynvml.nvmlInit(); pynvml.nvmlDeviceGetMemoryInfo(pynvml.nvmlDeviceGetHandleByIndex(0)).total // MIB"
    assert start(*SHARE).ask(code) == 6144


def test_the_watchdog_stops_a_program_without_the_limiter_and_spares_its_neighbour(start):
    neighbour, offender = start(*SHARE), start("2GiB", *TIMESLICE, "--no-limiter")
    neighbour.ask(TORCH + "train(1)")
    neighbour.send("train(500)")
    offender.send(TORCH + "held = ones(4096 * MIB); time.sleep(60)")
    assert offender.process.wait(50) == -signal.SIGKILL
    assert neighbour.hear() < 1


@pytest.mark.parametrize("stream", ["legacy", "per-thread"])
def test_each_kind_of_allocation_of_a_static_runtime_is_held(stream, tmp_path):
    source, program = Path(__file__).with_name("allocate.cu"), tmp_path / "allocate"
    subprocess.run(["nvcc", "-arch=native", "--default-stream", stream, "-o", program, source], check=True)
    said = subprocess.check_output(["fracgpuctl", "run", "--wait", "2GiB", *TIMESLICE, "--", program], text=True)
    print(said)
    taken = {kind: int(mib) for kind, mib in map(str.split, said.splitlines())}
    free = taken.pop("free")
    assert list(taken) == ["plain", "pitched", "array", "pooled", "graph", "plain-again"]
    assert all(free - 192 <= mib <= free for mib in taken.values())
