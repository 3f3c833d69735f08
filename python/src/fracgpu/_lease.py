"""A lease for this very process."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import time
from typing import Any

from . import _cuda
from ._client import Client, Message
from ._errors import Error
from ._keeper import Keeper, OnWarning
from ._request import Duration, acquire, new_request
from ._share import Share, number_devices, put_on

_held: Lease | None = None

# The first is held while a lease is taken or given back, and the second while the environment changes for that.
_turn, _changing = threading.RLock(), threading.Lock()


def _renew_locks() -> None:
    global _turn, _changing
    _turn, _changing = threading.RLock(), threading.Lock()


os.register_at_fork(after_in_child=_renew_locks)


def copy_environment() -> dict[str, str]:
    with _changing:
        return dict(os.environ)


def _retire_fork_server() -> None:
    """Has multiprocessing start a new fork server, since children get the variables and the cgroup that the server began with.

    The old one serves the children that it has, and exits after them. The library has no public way to do this.
    """
    server: Any = getattr(sys.modules.get("multiprocessing.forkserver"), "_forkserver", None)
    if server is None:
        return
    with server._lock:
        pid, server._forkserver_pid = server._forkserver_pid, None
        if pid is None:
            return
        os.close(server._forkserver_alive_fd)
        server._forkserver_alive_fd = server._forkserver_address = None

    def reap() -> None:
        with contextlib.suppress(ChildProcessError):
            os.waitpid(pid, 0)

    threading.Thread(target=reap, name="fracgpu reaper", daemon=True).start()


class Lease(Share):
    """The share that `lease` has put this process on. It ends with a `with` block, at `release`, or with the process."""

    __module__ = "fracgpu"

    def __init__(self, attached: Message, on_warning: OnWarning | None) -> None:
        super().__init__(attached["env"])
        self._pid = os.getpid()
        with _changing:
            before = dict(os.environ)
            put_on(attached, os.environ)
            self._replaced = {name: before.get(name) for name in {*before, *os.environ} if before.get(name) != os.environ.get(name)}
        _retire_fork_server()
        self._keeper = Keeper(attached, on_warning)

    def __enter__(self) -> Lease:
        return self

    def __exit__(self, *exception: object) -> None:
        self.release()

    def release(self) -> None:
        """Gives the share back. All that this process has on the GPU is lost, and its children that are on the share are stopped."""
        with _turn:
            self._release()

    def _release(self) -> None:
        global _held
        if _held is not self or os.getpid() != self._pid:  # a forked child has a copy of this object
            return
        client = Client()
        if _cuda.has_started():  # CUDA frees nothing in a paused process
            with contextlib.suppress(Error):
                self._bring_back(client)
        _cuda.free_memory()
        if not self._keeper.has_ended and self._is_on_gpu(client):
            self._keeper.tell("not_released", "it stays until this process exits, since that has a CUDA context which could not be freed")
            return
        _held = None
        self._keeper.stop()
        with _changing:
            for name, value in self._replaced.items():
                if value is None:
                    os.environ.pop(name, None)
                else:
                    os.environ[name] = value
        _retire_fork_server()
        client.await_end(client.give_back(self.id, finished=True))

    def _bring_back(self, client: Client) -> str:
        """Unpauses the lease if it is paused, and returns the state that it was in."""
        state = "ended"
        while not self._keeper.has_ended and (state := client.get_lease(id=self.id)["state"]) == "pausing":
            time.sleep(0.2)
        if state == "paused":
            print(f"fracgpu: lease {self.id} was paused; bringing it back, which waits for room on its card", file=sys.stderr, flush=True)
            client.call_patiently("UnpauseLease", {"id": self.id, "wait": True}, timeout=None)
        return state

    def _is_on_gpu(self, client: Client) -> bool:
        """The daemon stops whatever is on a lease that ends, and that must not be the process that only meant to leave a block."""
        if not _cuda.has_started():
            return False
        with contextlib.suppress(Error):
            client.call("GetStatus", {})  # it has the cards polled
            return any(process["pid"] == self._pid for process in client.get_lease(id=self.id)["processes"])
        return False


def lease(share: str | float, *, wait: bool | Duration = False, on_warning: OnWarning | None = None, **options: Any) -> Lease:
    """Puts this process on a share, such as "3g.40gb", "10GiB", 0.25 or "whole". CUDA must not have started yet.

    `wait` is True to queue for room, or for how long. The options are those of `fracgpuctl run`:
    isolation, compute, count, gpu, model, class_, team, name, burst, ttl and idle. The lease renews itself.
    `on_warning` is called on another thread with each LeaseWarning; without it they go to Python's `warnings`.
    """
    request = {**new_request(share, wait=wait, **options), "in_process": True}
    with _turn:
        return _take(request, on_warning)


def _take(request: Message, on_warning: OnWarning | None) -> Lease:
    global _held
    if _cuda.has_started():
        raise Error(
            "CUDA has already started in this process, and will not look for other devices again\n"
            "lease before the first use of the GPU, even before torch.cuda.is_available() or jax.devices(); "
            "in a notebook, restart the kernel; for one share after another, use fracgpu.map",
            "CUDA_STARTED",
        )
    if _held is not None and _held._pid == os.getpid():
        if not _held._keeper.has_ended:
            raise Error(f"this process is on lease {_held.id} already; release that first, or ask for several shares with count")
        _held.release()
    client = Client()
    granted = acquire(client, request, show_progress=True)
    for hint in granted["hints"]:
        print("fracgpu:", hint, file=sys.stderr)
    try:
        _held = Lease(attach(client, granted["id"]), on_warning)
    except BaseException:
        client.give_back(granted["id"], finished=False)
        raise
    return _held


def attach(client: Client, lease_id: str) -> Message:
    """Makes this process the lease's holder. Only then is it known what holds it to its memory, and so what it will see."""
    answer = client.call_patiently("AttachLease", {"id": lease_id}, timeout=60)
    attached: Message = answer["lease"]
    if not _cuda.has_nvml():  # it would keep the numbers from before this process had a device filter
        number_devices(attached, answer.get("numberings", []))
    if attached["state"] != "active":
        raise Error(f"lease {lease_id} is {attached['state']}: {attached['detail']}")
    return attached


def current() -> Share | None:
    """Returns the share that this process is on, however it came there, or None. It does not ask the daemon, so it works in a container."""
    if _held is not None:
        return None if _held._keeper.has_ended else _held
    return Share(os.environ) if os.environ.get("FRACGPU_LEASE") else None
