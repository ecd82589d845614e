"""Carries the library's records to `logging`, on a thread that no lock waits for."""

import contextlib
import json
import logging
import os
import threading

from . import _native
from ._blocking import spawn, wait

logger = logging.getLogger("leasehold")

# In the order of the native module's verbosity.
_LEVELS = {"ERROR": logging.ERROR, "WARN": logging.WARNING, "INFO": logging.INFO, "DEBUG": logging.DEBUG, "TRACE": 5}
# `logging` does not announce a change of level.
_LEVEL_CHECK_SECONDS = 1
_LONGEST_STOP_SECONDS = 1


class _Carrier:
    def __init__(self) -> None:
        self._writing = threading.Lock()

    def run(self) -> None:
        while _carriers.get(os.getpid()) is self:
            _follow_level()
            with contextlib.suppress(TimeoutError):
                records = wait(_native.next_logs(), _LEVEL_CHECK_SECONDS)
                with self._writing:
                    _write(records)

    def stop(self) -> None:
        # Never released: the interpreter aborts if it ends while a daemon thread writes to stderr.
        if self._writing.acquire(timeout=_LONGEST_STOP_SECONDS):
            with contextlib.suppress(TimeoutError):
                _write(_native.next_logs().wait(0))


# This process's carrier under its pid, once there is one. `setdefault` lets one of several threads start it.
_carriers: dict[int, _Carrier] = {}
os.register_at_fork(after_in_child=_carriers.clear)


def start() -> None:
    """Called at each use, so that a process which only makes a client and forks has no thread."""
    if _carriers:
        return
    carrier = _Carrier()
    if _carriers.setdefault(os.getpid(), carrier) is carrier:
        _follow_level()
        # Without the thread there are no logs, and locks work all the same.
        with contextlib.suppress(RuntimeError):
            spawn("leasehold-logs", carrier.run)


def stop() -> None:
    if carrier := _carriers.get(os.getpid()):
        carrier.stop()


def _follow_level() -> None:
    # What is at INFO and above is rare, so it is always collected, and a change of level misses none of it.
    lowest = min(logger.getEffectiveLevel(), logging.INFO)
    _native.set_verbosity(sum(level >= lowest for level in _LEVELS.values()))


def _write(records: str) -> None:
    for record in json.loads(records):
        logger.log(_LEVELS[record["level"]], "%s", record["message"])
