"""A process that has taken its lease itself runs on through a pause."""

import signal
from pathlib import Path

from conftest import eventually

PAUSED = """
        import threading
        share = fracgpu.lease("whole", on_warning=lambda warning: None)
        assert allocate(1)
        subprocess.run(["fracgpuctl", "pause", share.id], check=True)
"""


def test_a_new_thread_that_waits_for_the_card_is_held_until_the_process_has_unpaused_itself(boot):
    script = """
        cuda, context, results = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), []
        cuda.cuCtxGetCurrent(ctypes.byref(context))
        thread = threading.Thread(target=lambda: results.extend([cuda.cuCtxSetCurrent(context), cuda.cuCtxSynchronize()]))
        thread.start()
        thread.join(1)
        assert results == []
        subprocess.run(["fracgpuctl", "unpause", "--wait", share.id], check=True)
        thread.join()
        assert results == [0, 0]
    """
    boot("L4").python(PAUSED + script)


def test_signals_reach_it_meanwhile(boot):
    script = """
        signal.signal(signal.SIGINT, lambda *_: print("interrupted"))
        print("waiting")
        while True:
            time.sleep(0.05)
    """
    process = boot("L4").start(PAUSED + script)
    assert "waiting\n" in process.stdout
    status = Path(f"/proc/{process.pid}/status")
    process.send_signal(signal.SIGSTOP)
    eventually(lambda: "stop" in status.read_text())
    process.send_signal(signal.SIGCONT)
    process.send_signal(signal.SIGINT)
    assert process.stdout.readline() == "interrupted\n"
    assert "TracerPid:\t0\n" not in status.read_text()
    process.terminate()
    assert process.wait(60) == -signal.SIGTERM


def test_a_fault_of_its_own_ends_it_once_it_is_back(boot):
    host = boot("L4")
    process = host.start(PAUSED + '        print("faulting", share.id); ctypes.string_at(8)')
    lease = next(line for line in process.stdout if line.startswith("faulting")).split()[1]
    eventually(lambda: "tracing stop" in Path(f"/proc/{process.pid}/status").read_text())
    host.run("sh", "-c", f"fracgpuctl unpause --wait {lease} || true")  # the lease may end before the answer
    assert process.wait(60) == -signal.SIGSEGV


def test_it_can_give_the_lease_back_meanwhile(boot):
    boot("L4").python(PAUSED + "        share.release(); assert leases() == []")
