"""A contender for `leasehold-harness contend`, on `threads` or on `asyncio`."""

import asyncio
import os
import sys

import leasehold


def stay(lock):
    print(lock.token, flush=True)
    return sys.stdin.readline()


def on_threads(url):
    client = leasehold.Client(url)
    while True:
        with client.lock("contended") as lock:
            if not stay(lock):
                return


async def on_asyncio(url):
    client = leasehold.asyncio.Client(url)
    while True:
        async with client.lock("contended") as lock:
            if not stay(lock):
                return


if sys.argv[1] == "threads":
    on_threads(os.environ["LEASEHOLD_URL"])
else:
    asyncio.run(on_asyncio(os.environ["LEASEHOLD_URL"]))
