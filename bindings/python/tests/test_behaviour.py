"""Each case runs on every topology, for threads and for asyncio."""

import os

import leasehold
import pytest
from support import until


@pytest.fixture
def ours(connect, servers):
    return connect(servers.url, label="ours")


@pytest.fixture
def theirs(connect, servers):
    return connect(servers.url)


def test_a_mutex_goes_to_its_waiter_with_a_higher_token(ours, theirs, name, background):
    first, second = ours.lock(name), theirs.lock(name, thread_local=False)
    assert first.acquire() is True
    token = first.token
    assert second.acquire(blocking=False) is False
    assert second.acquire(blocking_timeout=0.5) is False
    assert first.owned() and first.trust_left() > 0
    assert second.locked() and not second.owned()

    waiting = background(second.acquire)
    until(lambda: ours.status(name)["waiters"])
    first.release()
    assert waiting.result() and second.token > token
    second.release()
    until(lambda: not first.locked())


def test_readers_share_and_a_writer_can_join_them(ours, theirs, name):
    writer, reader = ours.lock(name), theirs.read_lock(name)
    assert writer.acquire()
    assert not reader.acquire(blocking=False)
    writer.downgrade()
    assert reader.acquire()
    writer.release()
    assert not writer.acquire(blocking=False)
    reader.release()


def test_a_semaphore_counts_permits(ours, theirs, servers, name):
    two, one = ours.semaphore(name, 3, take=2), theirs.semaphore(name, 3)
    if servers.topology == "quorum":
        with pytest.raises(leasehold.UnsupportedError):
            one.acquire()
        return
    assert two.acquire() and one.acquire()
    assert not one.acquire(blocking=False)
    with pytest.raises(leasehold.Error) as mismatch:
        theirs.semaphore(name, 4).acquire()
    assert mismatch.value.code == "permit_mismatch"
    assert not theirs.semaphore(name, 4, changing_from=3).acquire(blocking=False)
    two.release()
    one.release()


def test_a_multi_lock_takes_all_or_none(ours, theirs, name):
    a, b = name + "a", name + "b"
    both, only_b = ours.multi([b, a]), theirs.lock(b)
    assert only_b.acquire()
    assert not both.acquire(blocking=False)
    until(lambda: not theirs.lock(a).locked())
    only_b.release()
    assert both.acquire()
    assert list(both.tokens) == [a, b]
    with pytest.raises(leasehold.LockError, match="tokens"):
        _ = both.token
    assert not only_b.acquire(blocking=False)
    both.release()


def test_an_observer_follows_the_lead(ours, theirs, name):
    leaders, candidate = theirs.observe(name), ours.candidate(name, "10.1.2.3:80")
    assert next(leaders) is None
    assert candidate.acquire()
    assert next(leaders).value == "10.1.2.3:80"
    until(lambda: theirs.leader(name) == ("10.1.2.3:80", candidate.token))
    candidate.release()
    assert next(leaders) is None


def test_status_shows_the_holder(ours, theirs, name):
    lock = ours.lock(name)
    assert lock.acquire()
    (holder,) = until(lambda: theirs.status(name)["holders"])
    assert (holder["pid"], holder["label"], holder["mode"]) == (os.getpid(), "ours", "exclusive")
    lock.release()


def test_a_revoked_holder_is_told(ours, theirs, name, background):
    lock = ours.lock(name)
    assert lock.acquire()
    revoking = background(theirs.revoke, name)
    assert lock.lost().reason == "revoked"
    assert not lock.owned()
    for call in lock.check, lock.release:
        with pytest.raises(leasehold.LockNotOwnedError) as lost:
            call()
        assert (lost.value.lock_name, lost.value.reason) == (name, "revoked")
    assert [holder["label"] for holder in revoking.result()] == ["ours"]


def test_timeout_is_the_longest_hold(ours, theirs, name):
    lock, successor = ours.lock(name, timeout=0.05), theirs.lock(name)
    assert lock.acquire()
    assert lock.lost().reason == "overtime"
    with pytest.raises(leasehold.LockNotOwnedError):
        lock.release()
    assert successor.acquire()
    successor.release()


def test_a_reservation_outlives_its_client_and_is_resumed(connect, servers, theirs, name):
    first = connect(servers.url)
    lock = first.lock(name)
    assert lock.acquire()
    token = lock.reserve(3600)
    first.close()
    assert not theirs.lock(name).acquire(blocking=False)
    theirs.extend_reservation(name, token, 7200)
    assert theirs.status(name)["holders"][0]["time_left_ms"] > 3_600_000

    resumed = theirs.reserved_lock(name, token)
    assert resumed.acquire()
    with pytest.raises(leasehold.NotReservedError):
        theirs.release_reservation(name, token)
    token = resumed.reserve(3600)
    resumed.release()
    theirs.release_reservation(name, token)
    until(lambda: not resumed.locked())


def test_closing_ends_waits_and_releases(ours, theirs, name, background):
    lock, blocker = ours.lock(name), theirs.lock(name + "b")
    assert lock.acquire() and blocker.acquire()
    waiting = background(ours.lock(name + "b").acquire)
    until(lambda: theirs.status(name + "b")["waiters"])
    ours.close()
    assert isinstance(waiting.exception(), leasehold.ClosedError)
    assert lock.lost().reason == "closed"
    assert not theirs.lock(name).locked()
    blocker.release()
