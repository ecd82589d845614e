"""Code written for redis-py's `Lock`. Each case runs on redis-py itself too, to show that the meaning is the same."""

import inspect

import leasehold
import pytest
import redis
import redis.asyncio
from redis.exceptions import LockError, LockNotOwnedError
from support import until


@pytest.fixture(params=["leasehold", "redis-py"])
def client(request, url):
    with leasehold.Client(url) if request.param == "leasehold" else redis.Redis.from_url(url.split("?")[0]) as client:
        yield client


def test_acquire_and_release(client, name):
    lock, rival = client.lock(name, 60, 0.01), client.lock(name.encode(), blocking=False)
    assert (lock.name, lock.timeout, lock.locked(), lock.owned()) == (name, 60, False, False)
    assert lock.acquire(0.01, True, 30, "my-token") is True
    assert (lock.locked(), lock.owned(), rival.locked(), rival.owned()) == (True, True, True, False)
    assert rival.acquire() is False
    assert lock.acquire(blocking=False) is False
    assert rival.acquire(blocking=True, blocking_timeout=0) is False
    assert lock.release() is None
    with pytest.raises(LockError) as again:
        lock.release()
    assert not isinstance(again.value, LockNotOwnedError)
    assert isinstance(again.value, ValueError) and again.value.lock_name == name


def test_with_raises_when_busy_and_releases_on_an_error(client, name):
    with pytest.raises(ZeroDivisionError), client.lock(name, timeout=0) as lock:
        with pytest.raises(LockError), client.lock(name, blocking_timeout=0.5):
            pass
        assert lock.owned()
        raise ZeroDivisionError
    assert not lock.locked()


def test_the_end_of_with_reports_a_timeout_unless_told_not_to(client, name):
    with pytest.raises(LockNotOwnedError), client.lock(name, timeout=0.05) as lock:
        until(lambda: not lock.owned())
    with client.lock(name, timeout=0.05, raise_on_release_error=False) as lock:
        until(lambda: not lock.owned())
        for renew in lock.reacquire, lambda: lock.extend(1):
            with pytest.raises(LockNotOwnedError):
                renew()


def test_a_lock_that_timed_out_can_be_acquired_again(client, name):
    lock = client.lock(name, timeout=0.05)
    assert lock.acquire()
    until(lambda: not lock.owned())
    lock.timeout = None
    assert lock.acquire()
    lock.release()
    assert not lock.locked()


def test_extend_and_reacquire_move_the_timeout(client, name):
    extended, renewed, clock = (client.lock(name + end, timeout=2) for end in "abc")
    assert extended.acquire() and extended.extend(3600) is True and extended.extend(0.01)
    assert renewed.acquire()
    renewed.timeout = 3600
    assert renewed.reacquire() is True and renewed.extend(0, replace_ttl=True)
    assert clock.acquire()
    until(lambda: not clock.owned())
    assert extended.owned() and renewed.owned()
    assert extended.extend(0.05, replace_ttl=True)
    until(lambda: not extended.owned())
    renewed.release()


def test_extend_needs_a_hold_and_a_timeout(client, name):
    with pytest.raises(LockError):
        client.lock(name, timeout=10).extend(1)
    with client.lock(name) as lock:
        for renew in lock.reacquire, lambda: lock.extend(1):
            with pytest.raises(LockError, match="no timeout"):
                renew()


def test_only_thread_local_false_lets_another_thread_release(client, name, background):
    with client.lock(name) as lock:
        assert background(lock.release).exception()
        assert lock.owned()
    lock = client.lock(name, thread_local=False)
    assert lock.acquire()
    background(lock.release).result()
    assert not lock.locked()


@pytest.mark.parametrize(
    ("ours", "theirs"), [(leasehold.Lock, redis.lock.Lock), (leasehold.asyncio.Lock, redis.asyncio.lock.Lock)]
)
def test_the_calls_take_the_same_arguments(ours, theirs):
    def parameters(call):
        return [(each.name, each.kind, each.default) for each in inspect.signature(call).parameters.values()]

    for call in "acquire", "release", "locked", "owned", "extend", "reacquire":
        assert parameters(getattr(ours, call)) == parameters(getattr(theirs, call))


def test_an_empty_prefix_shares_keys_with_redis_py(url, name):
    with leasehold.Client(url, prefix="") as ours, redis.Redis.from_url(url.split("?")[0]) as theirs:
        for holder, rival in (ours.connect(), theirs), (theirs, ours):
            with holder.lock(name):
                assert rival.lock(name).locked() and not rival.lock(name).acquire(blocking=False)
