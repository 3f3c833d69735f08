"""The %gpu magic of IPython and Jupyter."""

from __future__ import annotations

import argparse
import shlex
import sys
import threading
import time
from typing import Any, NoReturn

from . import _cuda
from ._client import Client
from ._errors import Error, Invalid, LeaseWarning
from ._lease import Lease, lease


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise Invalid(f"{message}\n{self.format_usage()}")


def _parse(line: str) -> dict[str, Any]:
    parser = _Parser(prog="%gpu", add_help=False, argument_default=argparse.SUPPRESS)
    parser.add_argument("share", nargs="+")
    parser.add_argument("--wait", nargs="?", const=True)
    parser.add_argument("--class", dest="class_", default="notebook")
    for flag in ("isolation", "gpu", "model", "team", "name", "burst", "ttl", "idle"):
        parser.add_argument(f"--{flag}")
    for flag in ("compute", "count"):
        parser.add_argument(f"--{flag}", type=int)
    options = vars(parser.parse_args(shlex.split(line)))
    return {**options, "share": " ".join(options["share"])}


class _Kernel:
    """The lease of one kernel."""

    def __init__(self) -> None:
        self._lease: Lease | None = None
        self._options: dict[str, Any] = {}
        self._is_running_cell = True

    def magic(self, line: str) -> None:
        """Lease a share of a GPU for this kernel, before it uses CUDA.

        %gpu 10GiB [--wait] [--isolation timeslice] ...   takes a share, with the flags of `fracgpuctl run`
        %gpu                                              shows it
        %gpu off                                          gives it back, with all that is on the GPU
        """
        from IPython.core.error import UsageError  # it is shown without a traceback

        try:
            if line.strip() == "off":
                self._release()
            elif line.strip():
                self._take(_parse(line))
            else:
                print(self._describe())
        except Error as error:
            raise UsageError(str(error)) from None

    def _release(self) -> None:
        if self._lease is not None:
            self._lease.release()
            self._lease = None

    def _take(self, options: dict[str, Any]) -> None:
        # People run a notebook's first cell again and again, and that must not cost them what is on the GPU.
        if self._lease is None or options != self._options:
            if not _cuda.has_started():
                self._release()
            self._lease = lease(**options, on_warning=self._on_warning)
            self._options = options
        self._show(self._describe(), update=False)

    def _describe(self) -> str:
        if self._lease is None:
            return "this kernel has no share; take one with, say, %gpu 10GiB"
        held = Client().get_lease(id=self._lease.id)
        shares = []
        for device in held["devices"]:
            is_capped = device["isolation"] == "mps" and 0 < device["compute_percent"] < 100
            limit = f", compute capped at {device['compute_percent']}%" if is_capped else ""
            shares.append(f"{device['memory_mib']} MiB of GPU {device['gpu']} ({device['profile'] or device['isolation']}{limit})")
        return f"lease {held['id']} is {held['state']}: {', '.join(shares)}"

    def _show(self, text: str, *, update: bool) -> None:
        """Only an update reaches the page while no cell runs. It replaces the line under the %gpu cell."""
        from IPython.core.display_functions import publish_display_data

        transient = {"display_id": f"fracgpu-{self._lease.id if self._lease else ''}"}
        publish_display_data({"text/plain": text}, transient=transient, update=update)  # type: ignore[no-untyped-call]

    def _on_warning(self, warning: LeaseWarning) -> None:
        self._show(f"{time.strftime('%H:%M')} {warning}", update=True)
        # A long cell can leave the GPU idle, and would hang at its next call of CUDA.
        if warning.kind == "paused" and self._is_running_cell:
            threading.Thread(target=self._bring_back, daemon=True).start()

    def before_cell(self, *_: object) -> None:
        self._is_running_cell = True
        try:
            self._bring_back()
        except Error as error:
            print(f"fracgpu: {error}", file=sys.stderr)

    def after_cell(self, *_: object) -> None:
        self._is_running_cell = False

    def _bring_back(self) -> None:
        if self._lease is None:
            return
        state = self._lease._bring_back(Client())
        if state == "paused":
            self._show(self._describe(), update=True)
        elif state in ("ending", "ended"):
            print(f"fracgpu: lease {self._lease.id} has ended; taking another", file=sys.stderr, flush=True)
            self._release()
            self._take(self._options)


def load_ipython_extension(shell: Any) -> None:
    """Called by `%load_ext fracgpu`."""
    kernel = _Kernel()
    shell.register_magic_function(kernel.magic, magic_name="gpu")
    shell.events.register("pre_run_cell", kernel.before_cell)
    shell.events.register("post_run_cell", kernel.after_cell)
