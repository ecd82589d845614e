"""The worker for all Python contenders. It speaks the protocol that bench/README.md describes."""

import asyncio
import os
import sys
import threading
import time
import traceback
from array import array
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from functools import cache
from itertools import count, repeat
from time import monotonic_ns as now
from typing import TYPE_CHECKING, NamedTuple

import redis
import redis.asyncio
import redis_lock

if TYPE_CHECKING:
    import leasehold

# The last part of a pause is spun, because the kernel wakes a sleeper late.
SPIN_NS = 200_000
EXPIRY_SECONDS = 30
# Pools grow on demand, so each thread gets a connection of its own.
MAX_CONNECTIONS = 4096


@dataclass(frozen=True)
class Job:
    library: str
    topology: str
    servers: str
    service: str
    primitive: str
    retry_ns: int
    hold_ns: int
    pause_ns: int
    names: list[str]

    @staticmethod
    def parse(line: str) -> "Job":
        library, topology, servers, service, primitive, *rest = line.split()
        retry_ns, hold_ns, pause_ns, _write_every, _permits = map(int, rest[:5])
        return Job(
            library, topology, servers, service, primitive, retry_ns, hold_ns, pause_ns, rest[5:]
        )


class Lock(NamedTuple):
    acquire: Callable[[float], bool]  # may give up after that many seconds
    release: Callable[[], None]


@cache
def connect(topology: str, servers: str, service: str) -> redis.Redis | redis.RedisCluster:
    pairs = (server.rsplit(":", 1) for server in servers.split(","))
    nodes = [(host, int(port)) for host, port in pairs]
    if topology == "sentinel":
        primary: redis.Redis = redis.Sentinel(nodes).master_for(
            service, max_connections=MAX_CONNECTIONS
        )
        return primary
    host, port = nodes[0]
    if topology == "cluster":
        return redis.RedisCluster(host=host, port=port, max_connections=MAX_CONNECTIONS)
    return redis.Redis(host=host, port=port, max_connections=MAX_CONNECTIONS)


@cache
def connect_ours(server: str) -> "leasehold.Client":
    import leasehold  # it is built only for runs that it takes part in

    return leasehold.Client(f"redis://{server}").connect()


def open_lock(job: Job, name: str) -> Lock:
    if job.library == "leasehold-py":
        ours = connect_ours(job.servers).lock(name, timeout=EXPIRY_SECONDS)
        return Lock(lambda _wait: ours.acquire(), ours.release)
    client = connect(job.topology, job.servers, job.service)
    if job.library == "redis-py":
        polling = client.lock(name, timeout=EXPIRY_SECONDS)
        sleep = job.retry_ns / 1e9 or None
        return Lock(lambda wait: polling.acquire(sleep, blocking_timeout=wait), polling.release)
    if job.library == "python-redis-lock":
        # Its timeout is in whole seconds, so its queue drains after the round instead.
        signalled = redis_lock.Lock(client, name, expire=EXPIRY_SECONDS)
        return Lock(lambda _wait: signalled.acquire(), signalled.release)
    raise ValueError(f"unknown library {job.library}")


def locks(job: Job, name: str) -> Iterator[Lock]:
    """The lock for each turn. Opening the first one connects, so it is done at once."""
    first = open_lock(job, name)
    if job.primitive == "fresh":
        return (open_lock(job, f"{name}:{turn}") for turn in count())
    return repeat(first)


def pause_until(deadline: int) -> None:
    while (left := deadline - now()) > 0:
        if left > SPIN_NS:
            time.sleep((left - SPIN_NS) / 1e9)


def task(job: Job, turns: Iterator[Lock], start: Future[int], log: "array[int]") -> None:
    end = start.result()
    while (asked := now()) < end:
        lock = next(turns)
        if not lock.acquire((end - asked) / 1e9):
            log.extend((asked, 0, 0, 0))
            return
        granted = now()
        if job.hold_ns and granted < end:
            pause_until(granted + job.hold_ns)
        log.extend((asked, granted, now(), 0))
        lock.release()
        if job.pause_ns:
            pause_until(now() + job.pause_ns)


def die(failure: threading.ExceptHookArgs) -> None:
    traceback.print_exception(failure.exc_value)
    os._exit(1)


def wait_for_start() -> int:
    print("ready", flush=True)
    return int(sys.stdin.readline())


def on_threads(job: Job, logs: "list[array[int]]") -> None:
    start: Future[int] = Future()
    threads = [
        threading.Thread(target=task, args=(job, locks(job, name), start, log), daemon=True)
        for name, log in zip(job.names, logs, strict=True)
    ]
    for thread in threads:
        thread.start()
    start.set_result(wait_for_start())
    for thread in threads:
        thread.join()


@cache
def connect_async(library: str, server: str) -> "leasehold.asyncio.Client | redis.asyncio.Redis":
    if library == "redis-py-asyncio":
        return redis.asyncio.Redis.from_url(f"redis://{server}", max_connections=MAX_CONNECTIONS)
    import leasehold

    return leasehold.asyncio.Client(f"redis://{server}")


async def on_asyncio(job: Job, logs: "list[array[int]]") -> None:
    """It has only what its workload needs: one server, a new name for each turn, and no hold."""
    client = connect_async(job.library, job.servers)

    async def take_turns(name: str, log: "array[int]") -> None:
        while (asked := now()) < end:
            async with client.lock(f"{name}:{len(log)}", timeout=EXPIRY_SECONDS):
                log.extend((asked, now(), now(), 0))

    end = wait_for_start()
    await asyncio.gather(*map(take_turns, job.names, logs))


def main() -> None:
    threading.excepthook = die
    loop = asyncio.new_event_loop()
    while line := sys.stdin.readline():
        job = Job.parse(line)
        logs = [array("q") for _ in job.names]
        if job.library.endswith("-asyncio"):
            loop.run_until_complete(on_asyncio(job, logs))
        else:
            on_threads(job, logs)
        cycles = b"".join(logs)
        sys.stdout.buffer.write(b"%d\n%b" % (len(cycles), cycles))
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
