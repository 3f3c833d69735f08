import contextlib
import os
import signal

import pytest
from conftest import PRELUDE, eventually
from jupyter_client.manager import start_new_kernel


class Notebook:
    def __init__(self, host):
        self.manager, self.client = start_new_kernel(env={**host.env, "IPYTHONDIR": str(host.folder)}, cwd=host.folder)
        self.run(PRELUDE + "%load_ext fracgpu")

    def run(self, cell, status="ok"):
        messages = []
        reply = self.client.execute_interactive(cell, timeout=60, output_hook=messages.append)
        shown = str([message["content"] for message in messages if message["msg_type"] != "execute_input"])
        assert reply["content"]["status"] == status, shown
        return shown

    def await_update(self, text):
        while True:
            message = self.client.get_iopub_msg(timeout=60)
            if message["msg_type"] == "update_display_data" and text in message["content"]["data"]["text/plain"]:
                return


@pytest.fixture
def open_notebook(boot):
    with contextlib.ExitStack() as stack:

        def start(host):
            notebook = Notebook(host)
            stack.callback(notebook.manager.shutdown_kernel, now=True)
            stack.callback(notebook.client.stop_channels)
            return notebook

        yield start


def test_a_kernel_has_its_share_until_it_is_killed(boot, open_notebook):
    host = boot("A100-80GB")
    notebook = open_notebook(host)
    assert "no share" in notebook.run("%gpu")
    assert "cannot read share" in notebook.run("%gpu lots", status="error")
    notebook.run("%gpu 5GiB")
    assert "19968 MiB of GPU 0" in notebook.run("%gpu 10GiB")
    notebook.run("assert allocate(9)")
    (lease,) = host.leases()
    assert lease["class"] == "notebook"
    assert lease["id"] in notebook.run("%gpu 10GiB")
    assert "restart the kernel" in notebook.run("%gpu 20GiB", status="error")
    assert "[2, 4]" in notebook.run('def double(x): return 2 * x\nprint(list(fracgpu.map(double, [1, 2], share="1g.10gb")))')
    os.kill(notebook.manager.provisioner.pid, signal.SIGKILL)
    eventually(lambda: not host.leases())


def test_an_idle_notebook_gives_its_card_up_and_keeps_its_variables(boot, open_notebook):
    host = boot("L4", config="policy: {classes: {notebook: {on_reclaim: pause}}}")
    notebook = open_notebook(host)
    notebook.run("%gpu whole --idle 4s\nanswer = 42\nassert allocate(4)")
    notebook.await_update("it is idle")
    eventually(lambda: host.leases()[0]["state"] == "paused")
    host.ctl("release", host.ctl("lease", "whole")["id"])
    assert "42 active" in notebook.run('print(answer, leases()[0]["state"])')
    notebook.run("%gpu off")
    assert not host.leases()


def test_a_lease_that_was_reclaimed_before_cuda_started_is_taken_again(boot, open_notebook):
    host = boot("L4")
    notebook = open_notebook(host)
    notebook.run("%gpu 2GiB --idle 2s")
    notebook.await_update("reclaimed after")
    assert "taking another" in notebook.run("assert allocate(1) and fracgpu.current()")
