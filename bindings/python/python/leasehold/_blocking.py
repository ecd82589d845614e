"""Blocking and starting threads, or greenlets once gevent has patched the standard library."""

import sys
import threading
from collections.abc import Callable
from typing import Any

from ._native import Operation


def _is_gevent() -> bool:
    # Another thread may be halfway through importing it.
    is_patched = getattr(sys.modules.get("gevent.monkey"), "is_module_patched", None)
    return is_patched is not None and is_patched("socket")


def wait(operation: Operation, timeout: float | None = None) -> Any:
    """Returns the outcome. Any exception cancels the operation, and so does the TimeoutError after `timeout`."""
    if _is_gevent():
        from . import _gevent

        return _gevent.wait(operation, timeout)
    return operation.wait(timeout)


def spawn(name: str, work: Callable[[], None]) -> None:
    """Runs `work` beside the caller. The process does not wait for it to end."""
    if _is_gevent():
        from . import _gevent

        _gevent.spawn(work)
    else:
        threading.Thread(target=work, name=name, daemon=True).start()
