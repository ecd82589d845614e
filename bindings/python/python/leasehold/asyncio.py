"""The client and the lock for asyncio. Each call behaves as its namesake in `leasehold` does, and can be cancelled."""

from __future__ import annotations

import asyncio
import functools
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from types import TracebackType
from typing import TYPE_CHECKING, Any, Literal, ParamSpec, TypeVar

from ._client import BaseClient, Leader, parse_leader
from ._errors import Error, LockError, LockNotOwnedError
from ._lock import BaseLock, Guard, Name, Terms, newest_of, text
from ._loop import Scope, wait

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

__all__ = ["Client", "Lock"]

_P = ParamSpec("_P")
_R = TypeVar("_R")


class Lock(BaseLock):
    """A lock with the calls of `redis.asyncio`'s. A loss cancels the body of `async with`, and is then raised."""

    @staticmethod
    def _caller() -> object:
        # `token` and `check` also work in a thread that has no loop.
        try:
            return asyncio.current_task()
        except RuntimeError:
            return None

    async def __aenter__(self) -> Self:
        if not (hold := await wait(self._acquiring(None, None, None))):
            raise self._busy()
        return self._enter(self._keep(hold))

    async def __aexit__(self, kind: object, raised: BaseException | None, traceback: TracebackType | None) -> None:
        scopes = self._scopes()
        scope = (len(scopes) > 1 and newest_of(self._caller(), scopes)) or scopes[0]
        scopes.remove(scope)
        guard = newest_of(scope.owner, self._guards())
        if loss := scope.close(raised):
            with suppress(Error):
                await wait(self._ending(guard, raised))
            raise loss from raised
        try:
            await wait(self._ending(guard, raised))
        except LockError as error:
            self._on_exit_error(error, raised)

    def _enter(self, guard: Guard) -> Self:
        self._scopes().append(Scope(guard.hold))
        return self

    def _scopes(self) -> list[Scope]:
        scopes: list[Scope] = self._local.__dict__.setdefault("scopes", [])
        return scopes

    async def acquire(
        self,
        blocking: bool | None = None,
        blocking_timeout: float | None = None,
        token: Name | None = None,
        *,
        sleep: float | None = None,
    ) -> bool:
        """Returns whether the lock was acquired. A cancel leaves the queue, and releases a grant that raced it."""
        hold = await wait(self._acquiring(blocking, blocking_timeout, token))
        return bool(hold and self._keep(hold))

    def release(self) -> Coroutine[Any, Any, None]:
        """Releases the lock, and waits for Redis. Once called, it releases even if it is cancelled."""
        # The caller's guard is chosen now, as `shield` and `wait_for` run the coroutine in another task.
        return wait(self._take(self._find_guard()).release())

    async def owned(self) -> bool:
        """Whether the caller holds the lock. It does no I/O."""
        return self._owned()

    async def locked(self) -> bool:
        """Whether anyone holds the name."""
        return any([self._shows_holder(await wait(glance)) for glance in self._glances()])

    async def extend(self, additional_time: float, replace_ttl: bool = False) -> Literal[True]:
        """Adds seconds to what is left of `timeout`, or replaces that."""
        return self._extend(additional_time, replace_ttl)

    async def reacquire(self) -> Literal[True]:
        """Makes `timeout` count from now."""
        return self._extend(self.timeout, True)

    async def reserve(self, seconds: float) -> int:
        """Leaves the name held for that long with no process behind it, and returns the token of that reservation."""
        hold = self._guard().hold
        await wait(hold.reserve(seconds))
        return hold.token()

    def lost(self) -> Coroutine[Any, Any, LockNotOwnedError]:
        """Waits until the caller's present hold is lost or released, and returns why."""
        hold = self._guard().hold

        async def until_lost() -> LockNotOwnedError:
            try:
                while True:
                    await wait(hold.lost())
            except LockNotOwnedError as loss:
                return loss

        return until_lost()


class Client(BaseClient[Lock]):
    """Takes locks and keeps them renewed, even while the event loop is blocked. It belongs to no one loop."""

    _lock_class = Lock

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def connect(self) -> Self:
        """Connects now, if it has not, and waits out a failover or a grace period in progress."""
        await wait(self._use().connect())
        return self

    async def aclose(self) -> None:
        """Ends every wait and releases every lock. Stop the protected work first."""
        await wait(self._native.close())

    close = aclose

    async def status(self, name: Name) -> dict[str, Any]:
        """Who holds the name and who waits for it, as `leasehold status --json` shows that."""
        status: dict[str, Any] = json.loads(await wait(self._use().status(text(name))))
        return status

    async def revoke(self, name: Name) -> list[dict[str, Any]]:
        """Tells the holders of the name to stop, waits until they are gone, and returns who they were."""
        holders: list[dict[str, Any]] = json.loads(await wait(self._use().revoke(text(name))))
        return holders

    async def leader(self, name: Name) -> Leader | None:
        """The present leader of an election, if there is one."""
        return parse_leader(await wait(self._use().leader(text(name))))

    async def observe(self, name: Name) -> AsyncIterator[Leader | None]:
        """The present leader and then each change, through outages and failovers."""
        observer = self._use().observe(text(name))
        while True:
            yield parse_leader(await wait(observer.next()))

    async def extend_reservation(self, name: Name, token: int, seconds: float) -> None:
        """Makes a reservation end that long from now."""
        await wait(self._use().extend_reservation(text(name), token, seconds))

    async def release_reservation(self, name: Name, token: int) -> None:
        """Ends a reservation. If it has ended already, whoever holds the name now keeps it."""
        await wait(self._use().release_reservation(text(name), token))

    @asynccontextmanager
    async def once(self, name: Name, period: float, **terms: Unpack[Terms]) -> AsyncIterator[Lock | None]:
        """Gives the held lock if the job is due, and None if a run that succeeded began within `period` seconds."""
        lock = self._run(name, period, terms)
        if not (guard := lock._keep_if_due(await wait(lock._acquiring(None, None, None)))):
            yield None
            return
        async with AsyncExitStack() as stack:
            yield stack.push_async_exit(lock._enter(guard))

    def skip_if_busy(
        self, name: Name | Callable[..., Name], **terms: Unpack[Terms]
    ) -> Callable[[Callable[_P, Awaitable[_R]]], Callable[_P, Coroutine[Any, Any, _R | None]]]:
        """Makes an async function run under a lock, or return None if that is busy. A loss cancels it."""

        def decorate(work: Callable[_P, Awaitable[_R]]) -> Callable[_P, Coroutine[Any, Any, _R | None]]:
            @functools.wraps(work)
            async def locked(*args: _P.args, **kwargs: _P.kwargs) -> _R | None:
                lock = self._lock_for_call(name, terms, args, kwargs)
                if not await lock.acquire():
                    return None
                async with AsyncExitStack() as stack:
                    stack.push_async_exit(lock._enter(lock._guard()))
                    return await work(*args, **kwargs)

            return locked

        return decorate
