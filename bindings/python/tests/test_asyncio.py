"""What is particular to asyncio: cancels, and loops that block or end."""

import asyncio
import gc
import os
import sys
import time

import leasehold
import pytest
from support import LEASE, until


@pytest.fixture
def aclient(url):
    client = leasehold.asyncio.Client(url)
    yield client
    asyncio.run(client.aclose())


async def until_waiters(aclient, name, count):
    while len((await aclient.status(name))["waiters"]) != count:
        await asyncio.sleep(0.01)


def test_a_loss_cancels_the_body_and_is_raised(aclient, name):
    async def main():
        with pytest.raises(leasehold.LockNotOwnedError) as lost:
            async with aclient.lock(name, timeout=0.05):
                await asyncio.Event().wait()
        assert lost.value.reason == "overtime"
        if sys.version_info >= (3, 11):
            assert asyncio.current_task().cancelling() == 0
        async with aclient.lock(name) as lock:
            assert await lock.owned()

    asyncio.run(main())


def test_a_loss_after_the_last_await_is_raised_and_cancels_nothing(aclient, name):
    async def main():
        with pytest.raises(leasehold.LockNotOwnedError):
            async with aclient.lock(name, timeout=0.05):
                time.sleep(0.1)
        await aclient.status(name)

    asyncio.run(main())


def test_a_cancelled_body_releases_and_stays_cancelled(aclient, name):
    async def main():
        inside = asyncio.Event()

        async def work():
            async with aclient.lock(name):
                inside.set()
                await asyncio.Event().wait()

        task = asyncio.create_task(work())
        await inside.wait()
        task.cancel()
        await asyncio.wait([task])
        assert task.cancelled() and not await aclient.lock(name).locked()

    asyncio.run(main())


def test_a_cancelled_wait_leaves_the_queue(client, aclient, name):
    async def main():
        waiting = asyncio.create_task(aclient.lock(name).acquire())
        await until_waiters(aclient, name, 1)
        waiting.cancel()
        await until_waiters(aclient, name, 0)
        assert waiting.cancelled()

    with client.lock(name):
        asyncio.run(main())


@pytest.mark.parametrize("turns", range(4))
def test_a_cancel_releases_the_grant_that_raced_it(client, aclient, name, turns):
    """The cancel comes that many turns of the loop after the grant has reached the process."""

    async def main():
        lock = aclient.lock(name)
        with client.lock(name):
            waiting = asyncio.create_task(lock.acquire())
            await until_waiters(aclient, name, 1)
        until(lambda: client.status(name)["holders"])
        time.sleep(0.05)
        for _ in range(turns):
            await asyncio.sleep(0)
        waiting.cancel()
        # The error, with its traceback, is kept while the name is looked at.
        (result,) = await asyncio.gather(waiting, return_exceptions=True)
        assert await lock.owned() == (result is True)
        if result is True:
            await lock.release()
        until(lambda: not client.lock(name).locked())

    asyncio.run(main())


def test_tasks_that_share_a_semaphore_each_have_their_own_hold(aclient, name):
    permits, inside, tokens = aclient.semaphore(name, 3), set(), set()

    async def work():
        async with permits:
            inside.add(token := permits.token)
            await asyncio.sleep(0.005)
            assert len(inside) <= 3 and permits.token == token
            inside.remove(token)
            tokens.add(token)

    async def main():
        await asyncio.gather(*(work() for _ in range(30)))

    asyncio.run(main())
    assert len(tokens) == 30


def test_a_lost_task_leaves_its_successor_on_the_same_lock_alone(aclient, name):
    async def main():
        lock = aclient.lock(name, timeout=0.05, lease=1)
        assert await lock.acquire()
        lock.timeout, entered, done = None, asyncio.Event(), asyncio.Event()

        async def successor():
            async with lock:
                entered.set()
                await done.wait()

        task = asyncio.create_task(successor())
        await entered.wait()
        with pytest.raises(leasehold.LockNotOwnedError):
            await asyncio.shield(lock.release())
        done.set()
        await task

    asyncio.run(main())


def test_another_task_can_acquire_check_and_release_for_the_caller(aclient, name):
    async def main():
        lock = aclient.lock(name)
        assert await asyncio.create_task(lock.acquire())
        assert await asyncio.create_task(lock.owned())
        await lock.release()
        assert not await lock.locked()

    asyncio.run(main())


def test_a_blocked_loop_keeps_its_locks(aclient, name):
    async def main():
        async with aclient.lock(name) as lock:
            time.sleep(LEASE * 1.2)
            assert await lock.owned()

    asyncio.run(main())


def test_the_decorator_skips_when_busy_and_cancels_on_a_loss(aclient, name):
    @aclient.skip_if_busy(name)
    async def report(depth):
        return [await report(depth - 1)] if depth else "ran"

    @aclient.skip_if_busy(name, timeout=0.05)
    async def hang():
        await asyncio.Event().wait()

    assert (asyncio.run(report(0)), asyncio.run(report(1))) == ("ran", [None])
    with pytest.raises(leasehold.LockNotOwnedError):
        asyncio.run(hang())


def test_loops_that_end_leave_no_files_open(aclient, name):
    def open_files():
        asyncio.run(aclient.status(name))
        gc.collect()
        return len(os.listdir("/dev/fd"))

    before = open_files()
    for _ in range(20):
        asyncio.run(aclient.status(name))
    until(lambda: open_files() <= before)


def test_tasks_that_wait_for_each_other_are_not_warned_of_waiting_for_themselves(aclient, name, caplog):
    async def work():
        async with aclient.lock(name):
            await asyncio.sleep(0.8)

    async def main():
        async with aclient.lock(name):
            waiting = asyncio.create_task(work())
            await asyncio.sleep(0.8)
        await waiting

    asyncio.run(main())
    assert name not in caplog.text
