"""Waiting that lets other greenlets run. It is imported only once gevent has patched the standard library."""

import contextlib
import os
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import gevent
from gevent.event import AsyncResult

from ._dispatch import Dispatcher, discard, unwrap
from ._errors import ClosedError, from_native
from ._native import Operation

_READABLE = 1
# Each hub's dispatcher, and the watcher of its file descriptor.
_hubs: WeakKeyDictionary[Any, tuple[Dispatcher, Any]] = WeakKeyDictionary()


def _dispatcher() -> Dispatcher:
    hub = gevent.get_hub()
    if hub not in _hubs:
        dispatcher = Dispatcher()
        watcher = hub.loop.io(dispatcher.fileno(), _READABLE)
        watcher.start(dispatcher.drain)
        _hubs[hub] = dispatcher, watcher
    return _hubs[hub][0]


def wait(operation: Operation, timeout: float | None) -> Any:
    dispatcher, result = _dispatcher(), AsyncResult()
    id = dispatcher.start(operation, result.set)
    try:
        result.wait(timeout)
    except BaseException:
        discard(result.value)
        raise
    finally:
        dispatcher.cancel(id)
    if not result.ready():
        raise TimeoutError
    return unwrap(result.value)


def spawn(work: Callable[[], None]) -> None:
    def run() -> None:
        # A greenlet lives on in a forked child, until its operation fails there.
        with contextlib.suppress(ClosedError):
            work()

    gevent.spawn(run)


def _after_fork() -> None:
    """The child has its parent's hub and greenlets, but the operations stay with the parent."""
    if inherited := _hubs.get(gevent.get_hub()):
        dispatcher, watcher = inherited
        watcher.stop()
        dispatcher.fail_all(from_native("closed", "this process was forked during the call; make the call again"))
    _hubs.clear()


os.register_at_fork(after_in_child=_after_fork)
