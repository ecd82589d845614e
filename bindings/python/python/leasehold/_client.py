"""What a client does without waiting, for threads and asyncio alike."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, Generic, Literal, NamedTuple, TypeVar

from . import _logs, _native
from ._lock import BaseLock, Name, Terms, text
from ._native import Target

if TYPE_CHECKING:
    from typing_extensions import Unpack

_L = TypeVar("_L", bound=BaseLock)
Path = str | os.PathLike[str]


class Leader(NamedTuple):
    """Who leads an election. By the time that it is read, someone else may."""

    value: str
    term: int


def parse_leader(answer: str) -> Leader | None:
    leader = json.loads(answer)
    return leader and Leader(leader["value"], leader["term"])


class BaseClient(Generic[_L]):
    _lock_class: type[_L]

    def __init__(
        self,
        url: str,
        *,
        prefix: str | None = None,
        lease: float | None = None,
        grace: float | Literal["off"] | None = None,
        mirror: bool = True,
        label: str | None = None,
        username: str | None = None,
        password: str | None = None,
        password_file: Path | None = None,
        sentinel_username: str | None = None,
        sentinel_password: str | None = None,
        ca_file: Path | None = None,
        tls_server_name: str | None = None,
        cert_file: Path | None = None,
        key_file: Path | None = None,
    ) -> None:
        """Checks the address, and connects on first use. The options override the address's, with times in seconds."""
        options = {
            "prefix": prefix,
            "grace_off": grace == "off",
            "mirror_off": not mirror,
            "label": label,
            "username": username,
            "password": password,
            "password_file": password_file,
            "sentinel_username": sentinel_username,
            "sentinel_password": sentinel_password,
            "ca_file": ca_file,
            "tls_server_name": tls_server_name,
            "cert_file": cert_file,
            "key_file": key_file,
        }
        seconds = None if grace == "off" else grace
        self._native = _native.Client(url, json.dumps(options, default=os.fsdecode), lease, seconds)

    def set_credentials(self, username: str, password: str) -> None:
        """Replaces `username` and `password` for connections that are opened from now on."""
        self._native.set_credentials(username, password)

    def lock(
        self,
        name: Name,
        timeout: float | None = None,
        sleep: float = 0.1,
        blocking: bool = True,
        blocking_timeout: float | None = None,
        *,
        thread_local: bool = True,
        raise_on_release_error: bool = True,
        lease: float | None = None,
        label: str | None = None,
    ) -> _L:
        """The lock with one holder at a time, which is also the write lock of its name. It is not yet acquired.

        Args:
            timeout: The longest hold in seconds, after which the lock is lost. By default there is none.
            sleep: Ignored, as a waiter is woken.
            blocking: Whether to wait, or make one attempt.
            blocking_timeout: The longest wait in seconds. By default there is none.
            thread_local: Whether only the thread that acquired the lock can use and release it.
            raise_on_release_error: Whether the end of `with` raises a loss, or logs it.
            lease: For how many seconds it outlives its process, in place of the client's lease.
            label: What `status` shows, in place of the client's label.
        """
        name = text(name)
        terms = timeout, blocking, blocking_timeout, thread_local, raise_on_release_error, lease, label
        return self._lock_class(self._native, Target.mutex(name), (name,), *terms)

    def read_lock(self, name: Name, **terms: Unpack[Terms]) -> _L:
        """The lock that readers share, and that excludes `lock(name)`."""
        return self._new(Target.read, name, terms)

    def semaphore(
        self, name: Name, permits: int, *, take: int = 1, changing_from: int | None = None, **terms: Unpack[Terms]
    ) -> _L:
        """`take` of the name's permits. All must give the same `permits`, or the former count as `changing_from`."""
        return self._new(lambda name: Target.permits(name, take, permits, changing_from), name, terms)

    def multi(self, names: Iterable[Name], **terms: Unpack[Terms]) -> _L:
        """The locks of several names, taken all or none, with no deadlock in whatever order they are listed."""
        if isinstance(names, str | bytes):
            raise TypeError("`multi` takes a list of names; for one name, use `lock`")
        texts = list(map(text, names))
        return self._lock_class(self._native, Target.multi(texts), texts, **terms)

    def candidate(self, name: Name, value: str, **terms: Unpack[Terms]) -> _L:
        """The lead in an election. While it is held, `leader` and `observe` show `value`, and its token is the term."""
        return self._new(Target.lead, name, {**terms, "label": value})

    def reserved_lock(self, name: Name, token: int, **terms: Unpack[Terms]) -> _L:
        """A lock whose acquire takes over the reservation with `token`, with no gap and ahead of all waiters."""
        return self._new(lambda name: Target.reserved(name, token), name, terms)

    def _run(self, name: Name, period: float, terms: Terms) -> _L:
        return self._new(lambda name: Target.once(name, period), name, terms)

    def _lock_for_call(self, name: Name | Callable[..., Name], terms: Terms, args: Any, kwargs: Any) -> _L:
        terms = {"blocking": terms.get("blocking_timeout") is not None, **terms}
        return self.lock(name(*args, **kwargs) if callable(name) else name, **terms)

    def _new(self, target: Callable[[str], Target], name: Name, terms: Terms) -> _L:
        name = text(name)
        return self._lock_class(self._native, target(name), (name,), **terms)

    def _use(self) -> _native.Client:
        _logs.start()
        return self._native
