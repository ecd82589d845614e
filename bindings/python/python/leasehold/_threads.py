"""The client and the lock for threads, and for greenlets once gevent has patched the standard library."""

from __future__ import annotations

import functools
import inspect
import json
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import TracebackType
from typing import TYPE_CHECKING, Any, Literal, ParamSpec, TypeVar

from ._blocking import spawn, wait
from ._client import BaseClient, Leader, parse_leader
from ._errors import LockError, LockNotOwnedError
from ._lock import BaseLock, Name, Terms, text
from ._native import Operation

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

_P = ParamSpec("_P")
_R = TypeVar("_R")


class Lock(BaseLock):
    """A lock with the calls of redis-py's. It is renewed until it is released, and is not reentrant."""

    @staticmethod
    def _caller() -> object:
        # Looked up each time, as gevent replaces it.
        return threading.get_ident()

    def __enter__(self) -> Self:
        if not self.acquire():
            raise self._busy()
        return self

    def __exit__(self, kind: object, raised: BaseException | None, traceback: TracebackType | None) -> None:
        try:
            wait(self._ending(self._find_guard(), raised))
        except LockError as error:
            self._on_exit_error(error, raised)

    def acquire(
        self,
        sleep: float | None = None,
        blocking: bool | None = None,
        blocking_timeout: float | None = None,
        token: Name | None = None,
    ) -> bool:
        """Returns whether the lock was acquired. Only busy is False, and all else raises.

        `sleep` is ignored, and `token` becomes the label that `status` shows.
        """
        hold = wait(self._acquiring(blocking, blocking_timeout, token))
        return bool(hold and self._keep(hold))

    def release(self) -> None:
        """Releases the lock, and waits for Redis. Raises `LockNotOwnedError` if it was lost.

        After `UnreachableError` it was held to the end, and the release goes on in the background.
        """
        wait(self._take(self._find_guard()).release())

    def owned(self) -> bool:
        """Whether the caller holds the lock. It does no I/O."""
        return self._owned()

    def locked(self) -> bool:
        """Whether anyone holds the name."""
        return any(self._shows_holder(wait(glance)) for glance in self._glances())

    def extend(self, additional_time: float, replace_ttl: bool = False) -> Literal[True]:
        """Adds seconds to what is left of `timeout`, or replaces that."""
        return self._extend(additional_time, replace_ttl)

    def reacquire(self) -> Literal[True]:
        """Makes `timeout` count from now."""
        return self._extend(self.timeout, True)

    def reserve(self, seconds: float) -> int:
        """Leaves the name held for that long with no process behind it, and returns the token of that reservation."""
        hold = self._guard().hold
        wait(hold.reserve(seconds))
        return hold.token()

    def lost(self, timeout: float | None = None) -> LockNotOwnedError | None:
        """Waits until the lock is lost or released, and returns why. None means that it is held after `timeout`."""
        return _wait_for_loss(self._guard().hold.lost(), timeout)

    def on_lost(self, callback: Callable[[LockNotOwnedError], object]) -> None:
        """Calls back from a thread of its own if the present hold is lost, and not if it is released."""
        losing = self._guard().hold.lost()

        def watch() -> None:
            if (loss := _wait_for_loss(losing, None)) and loss.reason != "released":
                callback(loss)

        spawn("leasehold-on-lost", watch)


def _wait_for_loss(losing: Operation, timeout: float | None) -> LockNotOwnedError | None:
    try:
        wait(losing, timeout)
    except LockNotOwnedError as loss:
        return loss
    except TimeoutError:
        pass
    return None


class Client(BaseClient[Lock]):
    """Takes locks and keeps them renewed. Make one for a program, and share it between threads and across forks."""

    _lock_class = Lock

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def connect(self) -> Self:
        """Connects now, if it has not, and waits out a failover or a grace period in progress."""
        wait(self._use().connect())
        return self

    def close(self) -> None:
        """Ends every wait and releases every lock. Stop the protected work first."""
        wait(self._native.close())

    def status(self, name: Name) -> dict[str, Any]:
        """Who holds the name and who waits for it, as `leasehold status --json` shows that."""
        status: dict[str, Any] = json.loads(wait(self._use().status(text(name))))
        return status

    def revoke(self, name: Name) -> list[dict[str, Any]]:
        """Tells the holders of the name to stop, waits until they are gone, and returns who they were."""
        holders: list[dict[str, Any]] = json.loads(wait(self._use().revoke(text(name))))
        return holders

    def leader(self, name: Name) -> Leader | None:
        """The present leader of an election, if there is one."""
        return parse_leader(wait(self._use().leader(text(name))))

    def observe(self, name: Name) -> Iterator[Leader | None]:
        """The present leader and then each change, through outages and failovers."""
        observer = self._use().observe(text(name))
        while True:
            yield parse_leader(wait(observer.next()))

    def extend_reservation(self, name: Name, token: int, seconds: float) -> None:
        """Makes a reservation end that long from now."""
        wait(self._use().extend_reservation(text(name), token, seconds))

    def release_reservation(self, name: Name, token: int) -> None:
        """Ends a reservation. If it has ended already, whoever holds the name now keeps it."""
        wait(self._use().release_reservation(text(name), token))

    @contextmanager
    def once(self, name: Name, period: float, **terms: Unpack[Terms]) -> Iterator[Lock | None]:
        """Gives the held lock if the job is due, and None if a run that succeeded began within `period` seconds.

        It waits for a run in progress. A body that raises has failed, and the next caller runs the job.
        """
        lock = self._run(name, period, terms)
        if not lock._keep_if_due(wait(lock._acquiring(None, None, None))):
            yield None
            return
        with ExitStack() as stack:
            stack.push(lock)
            yield lock

    def skip_if_busy(
        self, name: Name | Callable[..., Name], **terms: Unpack[Terms]
    ) -> Callable[[Callable[_P, _R]], Callable[_P, _R | None]]:
        """Makes a function run under a lock, or return None if that is busy. `name` can be a function of its arguments.

        It makes one attempt, unless there is a `blocking_timeout`.
        """

        def decorate(work: Callable[_P, _R]) -> Callable[_P, _R | None]:
            if inspect.iscoroutinefunction(work) or inspect.isasyncgenfunction(work):
                raise TypeError("an async function would run after the release; use leasehold.asyncio.Client")
            if inspect.isgeneratorfunction(work):
                raise TypeError("a generator would run after the release; use `with client.lock(...)` inside it")

            @functools.wraps(work)
            def locked(*args: _P.args, **kwargs: _P.kwargs) -> _R | None:
                lock = self._lock_for_call(name, terms, args, kwargs)
                if not lock.acquire():
                    return None
                with ExitStack() as stack:
                    stack.push(lock)
                    return work(*args, **kwargs)

            return locked

        return decorate
