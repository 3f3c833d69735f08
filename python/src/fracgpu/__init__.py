"""Lease shares of this host's GPUs from fracgpud."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

from ._errors import Error, Invalid, LeaseWarning, NoRoom, Refused, Unreachable, WorkerDied
from ._lease import Lease, current, lease
from ._share import Share

# Every worker of a sweep imports this package as it starts. It needs none of these, which take nearly half of the time.
_IMPORTED_ON_USE = {"Executor": "._executor", "map": "._executor", "load_ipython_extension": "._notebook"}

if TYPE_CHECKING:
    from ._executor import Executor, map
    from ._notebook import load_ipython_extension
else:

    def __getattr__(name: str) -> object:
        if name not in _IMPORTED_ON_USE:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(_import_module(_IMPORTED_ON_USE[name], __name__), name)

    def __dir__() -> list[str]:
        return [*globals(), *_IMPORTED_ON_USE]


__all__ = [
    "Error",
    "Executor",
    "Invalid",
    "Lease",
    "LeaseWarning",
    "NoRoom",
    "Refused",
    "Share",
    "Unreachable",
    "WorkerDied",
    "current",
    "lease",
    "load_ipython_extension",
    "map",
]
