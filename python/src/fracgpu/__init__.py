"""Lease shares of this host's GPUs from fracgpud."""

from ._errors import Error, Invalid, LeaseWarning, NoRoom, Refused, Unreachable, WorkerDied
from ._executor import Executor, map
from ._lease import Lease, current, lease
from ._notebook import load_ipython_extension
from ._share import Share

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
