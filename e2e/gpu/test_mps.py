"""Real clients of NVIDIA's MPS server."""

import time

from programs import MPS, TORCH, control


def test_a_client_can_allocate_its_size(start):
    program = start("4GiB", *MPS, CUPY_GPU_MEMORY_LIMIT="0")  # by default CuPy's pool is kept below the share
    held = program.ask("import cupy; held = fill(cupy.cuda.alloc, cupy.cuda.memory.OutOfMemoryError); len(held) * 32")
    assert 4096 <= held <= 4096 + 128


def test_a_busy_client_is_released_and_its_neighbour_goes_on(start):
    neighbour, released = start("4GiB", *MPS), start("4GiB", *MPS)
    for program in neighbour, released:
        program.send(TORCH + "train(1)")
    for program in neighbour, released:
        program.hear()
    released.send("train(100_000)")
    neighbour.send("train(1000)")
    time.sleep(0.5)
    control("release", released.lease)
    assert released.process.wait(30) != 0
    assert neighbour.hear() < 1
    assert neighbour.ask("train(30)") < 2


def test_a_fraction_has_its_part_of_the_multiprocessors(start):
    code = "import cupy; cupy.ones(1); cupy.cuda.Device().attributes['MultiProcessorCount']"
    quarter, uncapped = start("0.25", *MPS), start("2GiB", *MPS)
    assert 0.2 < quarter.ask(code) / uncapped.ask(code) <= 0.27
