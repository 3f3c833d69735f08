"""Starts one hands-off fracgpud, from PATH, for all tests. Their leases queue, so they can run side by side on one free card."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from programs import Program, control, eventually

CONFIG = "driver: {install: never}\nmetrics: {interval: 1s}\npolicy: {grace_period: 3s, max_fraction: 1}\n"


def pytest_configure(config):
    if hasattr(config, "workerinput"):
        return
    folder = Path(tempfile.mkdtemp(prefix="fracgpu-", dir="/tmp"))
    folder.chmod(0o755)
    (folder / "config.yaml").write_text(CONFIG)
    os.environ.update(
        FRACGPU_SOCKET=f"{folder}/socket",
        FRACGPU_STATE_DIR=f"{folder}/state",
        FRACGPU_CONFIG=f"{folder}/config.yaml",
        FRACGPU_METRICS_LISTEN="127.0.0.1:0",
        XDG_STATE_HOME=f"{folder}/home",
        PYTHONPATH=str(Path(__file__).parents[2] / "python/src"),
    )
    daemon = subprocess.Popen(["fracgpud", "--hands-off"])

    def clean_up():
        daemon.terminate()
        daemon.wait()
        subprocess.run(["fracgpud", "--hands-off", "--clean-up"], check=True)
        shutil.rmtree(folder)

    config.add_cleanup(clean_up)
    eventually(lambda: (folder / "socket").exists() and control("status").get("gpus"), seconds=60)


@pytest.fixture
def start():
    """Starts a Python under `fracgpuctl run` with these arguments, or with none on no lease."""
    started = []

    def start(*arguments, **options):
        started.append(Program(arguments, **options))
        return started[-1]

    yield start
    for program in started:
        program.stop()
