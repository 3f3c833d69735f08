"""The Python package, sweeps and services, with PyTorch."""

import socket
import subprocess
import sys
import urllib.request

import pytest
from programs import TIMESLICE, TORCH, control, eventually, held_mib

ARRAYS = {"torch": "ones(8, device='cuda')", "cupy": "ones(8)", "jax.numpy": "ones(8)"}


@pytest.mark.parametrize("module", ARRAYS)
def test_the_end_of_a_block_frees_the_card_and_python_ends_well(start, module):
    program = start()
    code = f"""
        import fracgpu, warnings, {module}
        warnings.simplefilter("error", fracgpu.LeaseWarning)
        with fracgpu.lease("4GiB", isolation="timeslice", wait=True):
            held = {module}.{ARRAYS[module]}
            total = float(held.sum())
        total
    """
    assert program.ask(code) == 8
    eventually(lambda: held_mib(program.pid) == 0)
    assert program.ask("del held; time.sleep(3); 'alive'") == "alive"
    program.stop()
    assert program.process.returncode == 0


def test_a_map_runs_each_call_on_its_own_small_card(tmp_path):
    (tmp_path / "sweep.py").write_text("""
import fracgpu
def size(_):
    import torch
    return torch.cuda.mem_get_info()[1] >> 20
if __name__ == "__main__":
    print(*fracgpu.map(size, range(4), share="2GiB", isolation="timeslice"))
""")
    assert subprocess.check_output([sys.executable, tmp_path / "sweep.py"], text=True).split() == ["2048"] * 4


def test_a_sweep_finds_its_size_and_repeats_the_task_that_needs_more():
    task = TORCH + "import os, time; held = ones((6 if os.environ['FRACGPU_TASK'] == '5' else 1) << 30); time.sleep(2)"
    control("submit", "auto", *TIMESLICE, "--name", "sweep", "--array", "6", "--", sys.executable, "-c", task)
    subprocess.run(["fracgpuctl", "wait", "sweep"], check=True)
    said = subprocess.check_output(["fracgpuctl", "logs", "sweep"], text=True)
    print(said)
    assert "OutOfMemoryError" in said


def test_a_service_wakes_answers_and_leaves_the_card():
    server = (
        TORCH
        + """
import http.server, os
held = ones(1)
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"%d %d" % (os.getpid(), torch.cuda.mem_get_info()[1] >> 20))
http.server.HTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
"""
    )
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    serve = ["fracgpuctl", "serve", "2GiB", *TIMESLICE, "--name", "model", "--listen", str(port), "--sleep-after", "2s"]
    service = subprocess.Popen([*serve, "--", sys.executable, "-c", server])
    try:
        eventually(lambda: control("status").get("services"))
        pid, total = map(int, urllib.request.urlopen(f"http://127.0.0.1:{port}").read().split())
        assert total == 2048
        eventually(lambda: held_mib(pid) == 0)
    finally:
        service.terminate()
        service.wait()
