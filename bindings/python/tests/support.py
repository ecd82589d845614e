"""What the tests share: real servers, processes, waiting for conditions, and asyncio behind the calls of threads."""

import asyncio
import contextlib
import inspect
import os
import signal
import subprocess
import sys
import textwrap
import threading
import time
import uuid
from pathlib import Path

import leasehold

TOPOLOGIES = ["single", "sentinel", "cluster", "quorum"]
# The lease and the grace period. It is short, yet outlasts the stalls of a busy machine.
LEASE = 3
# How long anything that should happen is waited for.
DEADLINE = 60
PROGRAMS = Path(os.environ.get("CARGO_TARGET_DIR", Path(__file__).parents[3] / "target")) / "debug"


def until(condition):
    give_up = time.monotonic() + DEADLINE
    while not (result := condition()):
        assert time.monotonic() < give_up, "it should have happened by now"
        time.sleep(0.01)
    return result


def new_name():
    return uuid.uuid4().hex


class Process(subprocess.Popen):
    """A process in a group of its own, all of which ends with the `with`."""

    def __init__(self, *command, **options):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
        super().__init__(command, start_new_session=True, **pipes, **options)

    def __exit__(self, *error):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)
        super().__exit__(*error)

    def read(self):
        return self.stdout.readline().strip()

    def ask(self, line):
        print(line, file=self.stdin)
        return self.read()

    def finish(self):
        """Expects a clean exit, and returns the rest of the output and of the errors."""
        output, errors = self.communicate(timeout=DEADLINE)
        assert self.returncode == 0, errors
        return output.strip(), errors


def python(url, name, code, first=""):
    """Runs `code`, which has `client` and `name`. `first` comes before leasehold is imported."""
    start = f"{first}\nimport asyncio, os, sys, threading, time, leasehold\n"
    start += f"url, name = {url!r}, {name!r}\nclient = leasehold.Client(url)\n"
    return Process(sys.executable, "-u", "-c", start + textwrap.dedent(code), stderr=subprocess.PIPE)


class Servers(Process):
    """A deployment. `ask` takes the requests that `leasehold-harness single serve --help` lists."""

    def __init__(self, topology, *options):
        super().__init__(PROGRAMS / "leasehold-harness", *options, topology, "serve")
        self.topology = topology
        self.address = self.read()
        assert self.address, "the servers did not start"
        self.url = f"{self.address}{'&' if '?' in self.address else '?'}grace={LEASE}s"

    def __exit__(self, *error):
        self.finish()
        super().__exit__(*error)


class Loop:
    """An event loop on a thread of its own."""

    def __init__(self):
        self.loop = asyncio.new_event_loop()
        self.thread = threading.Thread(target=self.loop.run_forever, daemon=True)
        self.thread.start()

    def call(self, function, *args, **kwargs):
        async def call():
            result = function(*args, **kwargs)
            return await result if inspect.isawaitable(result) else result

        result = asyncio.run_coroutine_threadsafe(call(), self.loop).result(DEADLINE)
        is_async = isinstance(result, leasehold.asyncio.Lock) or inspect.isasyncgen(result)
        return Blocking(self, result) if is_async else result

    def close(self):
        self.call(self.loop.shutdown_asyncgens)
        self.loop.call_soon_threadsafe(self.loop.stop)
        self.thread.join()
        self.loop.close()


class Blocking:
    """Gives an asyncio client, lock or iterator the calls of its namesake for threads, so that one test covers both."""

    def __init__(self, loop, inner):
        self._loop, self._inner = loop, inner

    def __getattr__(self, name):
        value = self._loop.call(getattr, self._inner, name)
        return (lambda *args, **kwargs: self._loop.call(value, *args, **kwargs)) if callable(value) else value

    def __next__(self):
        return self._loop.call(anext, self._inner)
