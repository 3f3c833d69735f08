"""Renews a lease, and passes on what the daemon says of it."""

from __future__ import annotations

import contextlib
import datetime
import threading
import time
import traceback
import warnings
from typing import Callable

from ._client import Client, Interrupted, Message
from ._errors import Error, LeaseWarning, Unreachable

OnWarning = Callable[[LeaseWarning], None]

# Events that are good news, or that follow one which has said it all.
_NO_WARNING = {"queued", "granted", "renewed", "stopping", "ended", "pausing", "unpaused", "restored", "mps_restored", "healthy"}


def warn(warning: LeaseWarning) -> None:
    # With no registry, a warning that comes again hours later is shown again.
    warnings.warn_explicit(warning, LeaseWarning, "fracgpu", 0)


def _seconds_left(lease: Message) -> float:
    expires = datetime.datetime.strptime(lease["expires_at"], "%Y-%m-%dT%H:%M:%S%z")
    return expires.timestamp() - time.time()


class Keeper:
    """Looks after one lease, on threads of its own, until it is stopped."""

    def __init__(self, lease: Message, on_warning: OnWarning | None) -> None:
        self.has_ended = False
        self._id: str = lease["id"]
        self._on_warning = on_warning or warn
        self._listener = Client()
        self._renewer = Client()
        threading.Thread(target=self._listen, name="fracgpu events", daemon=True).start()
        if lease["expires_at"]:
            threading.Thread(target=self._renew, args=(lease,), name="fracgpu renewals", daemon=True).start()

    def stop(self) -> None:
        self._listener.close()
        self._renewer.close()

    def tell(self, kind: str, message: str) -> None:
        try:
            self._on_warning(LeaseWarning(f"lease {self._id}: {message}", kind, self._id))
        except Exception:  # the lease must be kept whatever a callback does
            traceback.print_exc()

    def _note(self, kind: str, reason: str, message: str) -> None:
        if kind == "ending":
            self.has_ended = True
            self.stop()
        if kind not in _NO_WARNING and reason != "finished":
            self.tell(kind, message)

    def _listen(self) -> None:
        while not self._listener.closed.is_set():
            with contextlib.suppress(Error, Interrupted):
                for answer in self._listener.stream("WatchEvents", {"lease_id": self._id}, on_open=self._catch_up):
                    if not self._listener.closed.is_set():
                        self._note(answer["event"]["kind"], answer["event"]["reason"], answer["event"]["message"])
            self._listener.closed.wait(0.2)  # the daemon is restarting

    def _catch_up(self) -> None:
        """Notes an end that came before the subscription. It runs once that stands, so that no end can fall between the two."""
        lease = Client().get_lease(id=self._id)
        if lease["end_reason"] and not self._listener.closed.is_set():
            self._note("ending", lease["end_reason"], lease["detail"])

    def _renew(self, lease: Message) -> None:
        refusal = ""
        while not self._renewer.closed.wait(max(_seconds_left(lease) / 3, 0.2)):
            try:
                lease = self._renewer.call("RenewLease", {"id": self._id})["lease"]
                refusal = ""
            except (Unreachable, Interrupted):
                continue
            except Error as error:
                if error.reason in ("NOT_FOUND", "LEASE_ENDED"):
                    return
                if error.reason != refusal:
                    self.tell("not_renewed", f"it could not be renewed: {error}")
                refusal = error.reason
