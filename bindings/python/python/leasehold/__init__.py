"""A distributed lock on Redis that stays exclusive through crashes, pauses, restarts and failovers.

`Client` is for threads and gevent, and `leasehold.asyncio.Client` for asyncio.
"""

import atexit
import contextlib

from . import _logs, _native, asyncio
from ._client import Leader
from ._errors import (
    ClosedError,
    DeniedError,
    Error,
    InvalidError,
    LockError,
    LockNotOwnedError,
    NotReservedError,
    RecoveringError,
    UnreachableError,
    UnsupportedError,
)
from ._threads import Client, Lock

__all__ = [
    "Client",
    "ClosedError",
    "DeniedError",
    "Error",
    "InvalidError",
    "Leader",
    "Lock",
    "LockError",
    "LockNotOwnedError",
    "NotReservedError",
    "RecoveringError",
    "UnreachableError",
    "UnsupportedError",
    "asyncio",
]
__version__ = _native.VERSION

_LONGEST_EXIT_SECONDS = 3


@atexit.register
def _release_all() -> None:
    try:
        with contextlib.suppress(TimeoutError):
            _native.close_all().wait(_LONGEST_EXIT_SECONDS)
    finally:
        _logs.stop()
