"""What the package raises, and warns of."""


class Error(Exception):
    """Any failure of fracgpu's. `reason` is the daemon's word for it, such as "NO_ROOM", or is empty."""

    __module__ = "fracgpu"

    def __init__(self, message: str, reason: str = "") -> None:
        super().__init__(message)
        self.reason = reason


class NoRoom(Error):
    """There is no room now. Waiting may help."""

    __module__ = "fracgpu"


class Refused(Error):
    """A rule or the host's hardware forbids the request. Waiting will not help."""

    __module__ = "fracgpu"


class Invalid(Error):
    """The request cannot be understood."""

    __module__ = "fracgpu"


class Unreachable(Error):
    """The daemon does not answer."""

    __module__ = "fracgpu"


class WorkerDied(Error):
    """The process of a call has ended without a result."""

    __module__ = "fracgpu"


class LeaseWarning(UserWarning):
    """Something has happened to a lease, or soon will. `kind` is that of the daemon's event, such as "idle_warning"."""

    __module__ = "fracgpu"

    def __init__(self, message: str, kind: str = "", lease_id: str = "") -> None:
        super().__init__(message)
        self.kind = kind
        self.lease_id = lease_id
