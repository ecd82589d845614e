"""What is particular to threads, and input that is refused."""

import logging
import math
import pickle
import queue
import threading

import leasehold
import pytest
import redis
from support import LEASE, until


@pytest.mark.parametrize("thread_local", [True, False])
def test_threads_that_share_a_lock_take_turns(client, name, background, thread_local):
    lock, tokens = client.lock(name, thread_local=thread_local), []

    def work():
        for _ in range(20):
            with lock:
                tokens.append(lock.token)
                lock.check()
                assert tokens[-1] == lock.token

    for worker in [background(work) for _ in range(8)]:
        worker.result()
    assert tokens == sorted(set(tokens)) and len(tokens) == 160


def test_on_lost_tells_of_a_loss_and_not_of_a_release(client, name):
    heard = queue.Queue()
    with client.lock(name) as lock:
        lock.on_lost(heard.put)
        assert lock.lost(timeout=0.01) is None
    with client.lock(name, timeout=0.05, raise_on_release_error=False) as lock:
        lock.on_lost(heard.put)
        assert heard.get().reason == "overtime"
    until(lambda: all(thread.name != "leasehold-on-lost" for thread in threading.enumerate()))
    assert heard.empty()


def test_the_decorator_skips_when_busy(client, name):
    @client.skip_if_busy(lambda order: f"{name}:{order}")
    def ship(order):
        assert client.lock(f"{name}:{order}").locked()
        return 1 / order

    with client.lock(f"{name}:1"):
        assert (ship(1), ship(order=2), ship.__name__) == (None, 0.5, "ship")
    with pytest.raises(ZeroDivisionError):
        ship(0)
    assert not client.lock(f"{name}:0").locked()


def test_the_decorator_refuses_work_that_would_run_after_the_release(client, name):
    async def coroutine(): ...

    def generator():
        yield

    for work in coroutine, generator:
        with pytest.raises(TypeError, match="after the release"):
            client.skip_if_busy(name)(work)


def test_a_collected_lock_warns_and_releases(client, name, caplog):
    with pytest.warns(ResourceWarning, match=name):
        assert client.lock(name).acquire()
    assert name in caplog.text
    until(lambda: not client.lock(name).locked())


def test_a_lock_outlives_the_last_reference_to_its_client(url, client, name):
    with leasehold.Client(url).lock(name) as lock:
        assert lock.owned() and client.lock(name).locked()


def test_a_slow_log_handler_delays_no_renewal(client, name):
    records, go_on = queue.Queue(), threading.Event()

    class Stuck(logging.Handler):
        def handle(self, record):
            if name in record.getMessage():
                records.put(record)
                go_on.wait()

    logger, handler = logging.getLogger("leasehold"), Stuck()
    logger.addHandler(handler)
    try:
        with client.lock(name + "kept") as kept:
            lost = client.lock(name, timeout=0.05)
            assert lost.acquire()
            record = records.get()
            assert record.levelno == logging.WARNING and "overtime" in record.getMessage()
            assert kept.lost(timeout=LEASE * 1.2) is None
    finally:
        go_on.set()
        logger.removeHandler(handler)


def test_the_log_follows_a_change_of_level(client, name, caplog):
    def logs_a_grant():
        with client.lock(name):
            return any("granted" in message and name in message for message in caplog.messages)

    assert not logs_a_grant()
    with caplog.at_level(1, "leasehold"):
        until(logs_a_grant)


@pytest.mark.parametrize(
    ("mistake", "hint"),
    [
        (lambda client, url: leasehold.Client("http://:hunter2@localhost"), "redis"),
        (lambda client, url: leasehold.Client(url, lease=0.001), "100ms"),
        (lambda client, url: leasehold.Client(url, lease=math.inf), "24h"),
        (lambda client, url: leasehold.Client(url, grace=-1), "`grace`"),
        (lambda client, url: leasehold.Client(url, username="app"), "`password`"),
        (lambda client, url: leasehold.Client(url, password=["hunter2"]), "type"),
        (lambda client, url: client.set_credentials("app", "hunter2"), "`username`"),
        (lambda client, url: client.lock("").acquire(), "name"),
        (lambda client, url: client.lock("x", timeout=-1).acquire(), "`timeout`"),
        (lambda client, url: client.lock("x", lease=3600).acquire(), "grace"),
        (lambda client, url: client.lock("x").acquire(blocking_timeout=math.nan), "`blocking_timeout`"),
        (lambda client, url: client.semaphore("x", -1), "`permits`"),
        (lambda client, url: client.semaphore("x", 2, take=3).acquire(), "permits"),
        (lambda client, url: client.multi([]).acquire(), "none"),
        (lambda client, url: client.once("x", 0).__enter__(), "period"),
        (lambda client, url: client.release_reservation("x", -5), "`token`"),
    ],
)
def test_bad_input_is_explained(client, url, mistake, hint):
    with pytest.raises(leasehold.InvalidError, match=hint) as refused:
        mistake(client, url)
    assert "hunter2" not in repr(refused.value)


def test_infinity_is_no_limit(client, name):
    with client.lock(name, timeout=math.inf, blocking_timeout=math.inf) as lock:
        assert lock.owned()
    with client.lock(name, timeout=60) as lock:
        assert lock.extend(math.inf) and lock.owned()


def test_a_refused_reservation_leaves_the_lock_held(client, name):
    with client.lock(name) as lock:
        with pytest.raises(leasehold.InvalidError):
            lock.reserve(0)
        assert lock.owned()


def test_errors_survive_pickling_as_celery_needs(client, name):
    lock = client.lock(name, timeout=0.05)
    assert lock.acquire()
    lost = pickle.loads(pickle.dumps(lock.lost()))
    assert (lost.code, lost.reason, lost.lock_name) == ("lost", "overtime", name)
    assert isinstance(lost, leasehold.LockNotOwnedError) and name in str(lost)
    away = pickle.loads(pickle.dumps(leasehold.UnreachableError("away")))
    assert isinstance(away, ConnectionError) and isinstance(away, redis.ConnectionError) and str(away) == "away"
