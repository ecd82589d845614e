"""The operations of one event loop, asyncio's or gevent's. The loop watches one file descriptor for them all."""

from collections.abc import Callable
from itertools import count
from typing import Any

from ._native import Hold, Operation, Queue


class Dispatcher:
    """Only the loop's own thread may use it."""

    def __init__(self) -> None:
        self._queue = Queue()
        self._ids = count()
        self._callbacks: dict[int, Callable[[Any], object]] = {}

    def fileno(self) -> int:
        return self._queue.fileno()

    def start(self, operation: Operation, callback: Callable[[Any], object]) -> int:
        """Calls back with the outcome or the error, perhaps at once. Returns the id to cancel it by."""
        id = next(self._ids)
        if ended := self._queue.start(id, operation):
            callback(*ended)
        else:
            self._callbacks[id] = callback
        return id

    def cancel(self, id: int) -> None:
        if self._callbacks.pop(id, None):
            self._queue.cancel(id)

    def drain(self) -> None:
        for id, outcome in self._queue.drain():
            if callback := self._callbacks.pop(id, None):
                callback(outcome)

    def fail_all(self, error: Exception) -> None:
        while self._callbacks:
            self._callbacks.popitem()[1](error)


def unwrap(outcome: Any) -> Any:
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def discard(outcome: Any) -> None:
    """Releases a grant that raced a cancel. A traceback could keep it from being collected for a long time."""
    if isinstance(outcome, Hold):
        outcome.release()
