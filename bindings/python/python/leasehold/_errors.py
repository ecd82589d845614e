"""The exceptions. Where redis-py is installed they are also its own, so that `except` clauses written for it work."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from redis import exceptions as redis_py
else:
    try:
        from redis import exceptions as redis_py
    except ImportError:

        class redis_py:
            class RedisError(Exception): ...

            class ConnectionError(RedisError): ...

            class AuthenticationError(ConnectionError): ...

            class LockError(RedisError, ValueError): ...

            class LockNotOwnedError(LockError): ...


class Error(redis_py.RedisError):
    """Any failure of leasehold. The message names the cause and the fix."""

    code = "error"
    """The kind of failure, such as `permit_mismatch`. Codes never change."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self)!r})"


class LockError(Error, redis_py.LockError):
    """A `with` found the lock busy, or a call needs a lock that the caller has not acquired."""

    code = "lock"

    def __init__(self, message: str, lock_name: str | None = None) -> None:
        Exception.__init__(self, message)
        self.message = message
        self.lock_name = lock_name


class LockNotOwnedError(LockError, redis_py.LockNotOwnedError):
    """The lock was lost. Stop the work that it protected."""

    reason: str | None = None
    """`expired`, `taken`, `revoked`, `overtime`, `closed`, `forked` or `released`."""


class NotReservedError(LockNotOwnedError):
    """No reservation of the name has that token. Nothing was changed."""


class UnreachableError(Error, redis_py.ConnectionError, ConnectionError):
    """Redis, or a majority of its witnesses, does not answer or cannot serve."""


class RecoveringError(UnreachableError):
    """Redis grants nothing until a grace period has ended. A call that waits gets through it."""


class DeniedError(Error, redis_py.AuthenticationError):
    """Redis refused the credentials, or the user lacks a permission."""


class InvalidError(Error, ValueError):
    """An address, option, name, time or count is not acceptable."""


class UnsupportedError(Error):
    """This topology cannot provide what was asked for."""


class ClosedError(Error):
    """The client was closed."""


_BY_CODE: dict[str, type[Error]] = {
    "closed": ClosedError,
    "denied": DeniedError,
    "invalid": InvalidError,
    "lost": LockNotOwnedError,
    "not_reserved": NotReservedError,
    "recovering": RecoveringError,
    "unreachable": UnreachableError,
    "unsupported": UnsupportedError,
}


def from_native(code: str, message: str, lock_name: str | None = None, reason: str | None = None) -> Error:
    error = _BY_CODE.get(code, Error)(message)
    error.code = code
    if isinstance(error, LockNotOwnedError):
        error.lock_name, error.reason = lock_name, reason
    return error
