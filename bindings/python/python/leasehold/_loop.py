"""Awaiting operations in asyncio."""

import asyncio
import os
import sys
from typing import Any
from weakref import WeakKeyDictionary, ref

from ._dispatch import Dispatcher, discard, unwrap
from ._errors import Error, LockNotOwnedError
from ._native import Hold, Operation

# Only its loop keeps a dispatcher alive, so closing the loop cancels whatever still waits.
_dispatchers: WeakKeyDictionary[asyncio.AbstractEventLoop, ref[Dispatcher]] = WeakKeyDictionary()
os.register_at_fork(after_in_child=_dispatchers.clear)


def _dispatcher(loop: asyncio.AbstractEventLoop) -> Dispatcher:
    known = _dispatchers.get(loop)
    dispatcher = known() if known else None
    if dispatcher is None:
        dispatcher = Dispatcher()
        loop.add_reader(dispatcher.fileno(), dispatcher.drain)
        _dispatchers[loop] = ref(dispatcher)
    return dispatcher


async def wait(operation: Operation) -> Any:
    """Returns the outcome. Cancelling the task cancels the operation."""
    loop = asyncio.get_running_loop()
    dispatcher, future = _dispatcher(loop), loop.create_future()
    id = dispatcher.start(operation, lambda outcome: discard(outcome) if future.done() else future.set_result(outcome))
    try:
        outcome = await future
    except BaseException:
        dispatcher.cancel(id)
        if future.done() and not future.cancelled():
            discard(future.result())
        raise
    return unwrap(outcome)


class Scope:
    """The body of an `async with`. A loss cancels it, in the way that `asyncio.timeout` does."""

    def __init__(self, hold: Hold) -> None:
        task = asyncio.current_task()
        if task is None:
            raise RuntimeError("`async with` on a lock needs a task")
        self.owner: object = task
        self._task = task
        if sys.version_info >= (3, 11):
            self._earlier_cancels = task.cancelling()
        self._loss: Error | None = None
        self._is_open = True
        self._dispatcher = _dispatcher(task.get_loop())
        self._id = self._dispatcher.start(hold.lost(), self._on_end)

    def _on_end(self, end: Error) -> None:
        if not (isinstance(end, LockNotOwnedError) and end.reason == "released"):
            # A task that cancelled itself would hear of it at its next await, which may come after the body.
            self._task.get_loop().call_soon(self._cancel, end)

    def _cancel(self, loss: Error) -> None:
        if self._is_open and self._task.cancel():
            self._loss = loss

    def close(self, raised: BaseException | None) -> Error | None:
        """Returns the loss to raise in place of `raised`, if that loss alone cancelled the body."""
        self._is_open = False
        self._dispatcher.cancel(self._id)
        if self._loss and sys.version_info >= (3, 11) and self._task.uncancel() > self._earlier_cancels:
            return None
        return self._loss if isinstance(raised, asyncio.CancelledError) else None
