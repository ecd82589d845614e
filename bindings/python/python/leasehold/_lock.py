"""What a lock does without waiting, for threads and asyncio alike."""

from __future__ import annotations

import json
import threading
import warnings
from collections.abc import Callable, Sequence
from typing import ClassVar, Literal, Protocol, TypedDict, TypeVar

from . import _logs, _native
from ._errors import LockError
from ._logs import logger

Name = str | bytes | memoryview


class Terms(TypedDict, total=False):
    """The keyword arguments of every kind of lock. `Client.lock` describes them."""

    timeout: float | None
    blocking: bool
    blocking_timeout: float | None
    thread_local: bool
    raise_on_release_error: bool
    lease: float | None
    label: str | None


def text(name: Name) -> str:
    """Like redis-py, this takes bytes and numbers too."""
    if isinstance(name, str):
        return name
    if isinstance(name, bytes | memoryview):
        return str(name, "utf-8")
    if isinstance(name, int | float):
        return str(name)
    raise TypeError(f"a name is a str or bytes, not {type(name).__name__}")


class Guard:
    """A hold, with the thread or task that acquired it."""

    __slots__ = ("hold", "is_ending", "owner")

    def __init__(self, hold: _native.Hold, owner: object) -> None:
        self.hold = hold
        self.owner = owner
        self.is_ending = False

    def __del__(self) -> None:
        if not self.is_ending and self.hold.is_held():
            names = ", ".join(map(repr, self.hold.tokens()))
            self.hold.release()
            message = f"lock {names} was released because nothing refers to it; keep it until you call release()"
            # Python hides a ResourceWarning by default, and the work may be going on unprotected.
            logger.warning("%s", message)
            warnings.warn(message, ResourceWarning, stacklevel=2)


class _Owned(Protocol):
    owner: object


_O = TypeVar("_O", bound=_Owned)


def newest_of(owner: object, entries: Sequence[_O]) -> _O | None:
    for entry in reversed(entries):
        if entry.owner == owner:
            return entry
    return None


class _Shared:
    """Stands in for `threading.local`."""


class BaseLock:
    """Any number of threads or tasks can share one. A call acts on the hold that its caller acquired last.

    A caller that acquired none acts on the oldest hold that it can see, as `thread_local` decides. So a holder that was
    lost never takes its successor's hold for its own.
    """

    _caller: ClassVar[Callable[[], object]]
    _is_run = False

    def __init__(
        self,
        client: _native.Client,
        target: _native.Target,
        names: Sequence[str],
        timeout: float | None = None,
        blocking: bool = True,
        blocking_timeout: float | None = None,
        thread_local: bool = True,
        raise_on_release_error: bool = True,
        lease: float | None = None,
        label: str | None = None,
    ) -> None:
        self._client = client
        self._target = target
        self._names = names
        self._local = threading.local() if thread_local else _Shared()
        self.timeout = timeout
        self.blocking = blocking
        self.blocking_timeout = blocking_timeout
        self.thread_local = thread_local
        self.raise_on_release_error = raise_on_release_error
        self.lease = lease
        self.label = label

    def __repr__(self) -> str:
        return f"<leasehold lock {self.name!r}>"

    @property
    def name(self) -> str:
        """The name, or a multi-lock's names with commas between them."""
        return ", ".join(self._names)

    @property
    def token(self) -> int:
        """The fencing token, or a leader's term. It is higher than that of every earlier grant of the name."""
        if len(self._names) > 1:
            raise LockError("a multi-lock has a token for each name; use `tokens`", self.name)
        return self._guard().hold.token()

    @property
    def tokens(self) -> dict[str, int]:
        """The fencing token of each name."""
        return self._guard().hold.tokens()

    def check(self) -> None:
        """Raises `LockNotOwnedError` once the lock is lost. It does no I/O."""
        self._guard().hold.check()

    def trust_left(self) -> float:
        """For how many seconds nobody else can be granted, even if Redis is never heard from again."""
        guard = self._find_guard()
        return guard.hold.trust_left() if guard else 0.0

    def downgrade(self) -> None:
        """Turns a write lock into a read lock, with no writer in between. It does no I/O."""
        self._guard().hold.downgrade()

    def _guards(self) -> list[Guard]:
        guards: list[Guard] = self._local.__dict__.setdefault("guards", [])
        return guards

    def _find_guard(self) -> Guard | None:
        guards = self._guards()[:]
        if len(guards) > 1:
            return newest_of(type(self)._caller(), guards) or guards[0]
        return guards[0] if guards else None

    def _guard(self) -> Guard:
        if guard := self._find_guard():
            return guard
        raise self._not_acquired()

    def _take(self, guard: Guard | None) -> _native.Hold:
        """Forgets a guard that is about to end. Of threads that race to do so, one succeeds."""
        try:
            if guard is not None:
                self._guards().remove(guard)
                guard.is_ending = True
                return guard.hold
        except ValueError:
            pass
        raise self._not_acquired()

    def _not_acquired(self) -> LockError:
        return LockError(
            f"lock {self.name!r} is not acquired, or was released; to use it from another thread than the one that "
            "acquired it, give thread_local=False",
            self.name,
        )

    def _busy(self) -> LockError:
        return LockError(f"lock {self.name!r} is busy, and was not acquired within the time given", self.name)

    def _acquiring(
        self, blocking: bool | None, blocking_timeout: float | None, token: Name | None
    ) -> _native.Operation:
        _logs.start()
        if not (self.blocking if blocking is None else blocking):
            blocking_timeout = 0
        elif blocking_timeout is None:
            blocking_timeout = self.blocking_timeout
        # A hold that has timed out keeps the name for up to a lease, and its holder would wait for that.
        if self._guards() and (lost := self._callers_lost_guard()):
            lost.hold.release()
        label = self.label if token is None else text(token)
        return self._client.acquire(self._target, blocking_timeout, self.timeout or None, self.lease, label)

    def _keep(self, hold: _native.Hold) -> Guard:
        guard, guards = Guard(hold, type(self)._caller()), self._guards()
        # As in redis-py, a caller whose hold has timed out may acquire again without releasing it.
        if guards and (lost := self._callers_lost_guard()):
            self._take(lost)
        guards.append(guard)
        return guard

    def _callers_lost_guard(self) -> Guard | None:
        guard = newest_of(type(self)._caller(), self._guards())
        return guard if guard and not guard.hold.is_held() else None

    def _keep_if_due(self, outcome: _native.Hold | Literal[False] | None) -> Guard | None:
        if outcome is False:
            raise self._busy()
        self._is_run = True
        return self._keep(outcome) if outcome else None

    def _ending(self, guard: Guard | None, raised: BaseException | None) -> _native.Operation:
        """The end of `with`. That of a run records whether its body raised."""
        hold = self._take(guard)
        return hold.finish(raised is not None) if self._is_run else hold.release()

    def _owned(self) -> bool:
        guard = self._find_guard()
        return guard is not None and guard.hold.is_held()

    def _glances(self) -> list[_native.Operation]:
        _logs.start()
        return [self._client.glance(name) for name in self._names]

    @staticmethod
    def _shows_holder(glance: str) -> bool:
        status = json.loads(glance)["status"]
        return bool(status["holders"] or status["finished"] or status["foreign"])

    def _extend(self, seconds: float | None, replace: bool) -> Literal[True]:
        hold = self._guard().hold
        left = hold.time_left()
        if left is None or seconds is None:
            raise LockError(f"lock {self.name!r} has no timeout to extend; it is held until it is released", self.name)
        left = seconds if replace else left + seconds
        # As in redis-py, a time that is not positive changes nothing.
        if not left <= 0:
            hold.set_time_left(left)
        return True

    def _on_exit_error(self, error: LockError, raised: BaseException | None) -> None:
        """Raises what a release found at the end of `with`, but never in place of an interrupt or a cancel."""
        if self.raise_on_release_error and (raised is None or isinstance(raised, Exception)):
            raise error
        logger.warning("%s", error)
