"""Tries eight learning rates, each on a MIG slice of its own."""

import subprocess

import fracgpu


def train(rate: float) -> str:
    subprocess.run(["fracgpu-sim", "work", "--memory", "8GiB", "--for", "1s"], check=True, stdout=subprocess.DEVNULL)
    return f"rate {rate:g} ran on {fracgpu.current()}"


if __name__ == "__main__":
    for result in fracgpu.map(train, [n / 1000 for n in range(1, 9)], share="1g.10gb"):
        print(result)
