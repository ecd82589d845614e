"""Killed holders, restarts, failovers and outages. Each case has a holder of each kind at once."""

import os
import sys
from pathlib import Path

import leasehold
import pytest
from support import PROGRAMS, TOPOLOGIES, Blocking, Process, Servers, python, until


def both_kinds(url, loop, **options):
    return leasehold.Client(url, **options), Blocking(loop, leasehold.asyncio.Client(url, **options))


def test_a_killed_holder_gives_way(servers, name, loop, background):
    def take_turn(client):
        lock = client.lock(name)
        assert lock.acquire()
        token = lock.token
        lock.release()
        return token

    with python(servers.url, name, "with client.lock(name, lease=2) as lock: print(lock.token); input()") as holder:
        token, clients = int(holder.read()), both_kinds(servers.url, loop)
        turns = [background(take_turn, client) for client in clients]
        until(lambda: len(clients[0].status(name)["waiters"]) == 2)
        holder.kill()
        assert min(turn.result() for turn in turns) > token


def hold_through(topology, fault, name, loop):
    with Servers(topology) as servers:
        # Long enough to hold through the fault on a busy machine.
        threads, tasks = both_kinds(servers.url, loop, grace=12)
        readers = [threads.read_lock(name), tasks.read_lock(name)]
        assert all(reader.acquire() for reader in readers)
        tokens = [reader.token for reader in readers]
        assert servers.ask(f"failover lock:{name}" if fault == "failover" else fault) == "ok"

        with leasehold.Client(servers.url, grace=12).connect() as later:
            writer = later.lock(name)
            assert not writer.acquire(blocking=False)
            assert [reader.token for reader in readers if reader.owned()] == tokens
            for reader in readers:
                reader.release()
            assert writer.acquire() and writer.token > max(tokens)
            writer.release()


def test_holders_keep_their_locks_through_restarts_and_failovers(name, loop, background):
    faults = [*((topology, "restart") for topology in TOPOLOGIES), ("sentinel", "failover"), ("cluster", "failover")]
    # They run side by side, as each mostly waits for its two grace periods.
    for scene in [background(hold_through, topology, fault, name, loop) for topology, fault in faults]:
        scene.result()


def test_an_outage_is_a_loss_or_an_error_and_never_busy(name, loop):
    with Servers("single") as servers:
        clients = both_kinds(servers.url, loop)
        readers = [client.read_lock(name) for client in clients]
        assert all(reader.acquire() for reader in readers)
        servers.ask("kill")
        assert [reader.lost().reason for reader in readers] == ["expired", "expired"]
        for client in *clients, *both_kinds(servers.url, loop):
            with pytest.raises(leasehold.UnreachableError):
                client.lock(name + "b").acquire(blocking=False)


def test_a_grace_period_is_an_error_and_never_busy(name):
    with Servers("single") as servers, pytest.raises(leasehold.RecoveringError):
        leasehold.Client(servers.address, grace=3600).lock(name).acquire(blocking=False)


@pytest.mark.parametrize("topology", TOPOLOGIES)
def test_tls_and_a_password(topology, name, loop):
    with Servers(topology, "--tls", "--password", "hunter2") as servers:
        address, ca_file = servers.address.replace(":hunter2@", "").split("?ca_file=")
        options = {"grace": "off", "ca_file": Path(ca_file), "username": "default"}
        client = leasehold.Client(address, password="hunter3", **options)
        with pytest.raises(leasehold.DeniedError) as denied:
            client.connect()
        assert "hunter" not in f"{denied.value!r} {client!r} {vars(client)}"
        client.set_credentials("default", "hunter2")
        with client.lock(name):
            other = Blocking(loop, leasehold.asyncio.Client(address, password="hunter2", **options))
            assert not other.lock(name).acquire(blocking=False)


def test_rust_python_and_the_command_never_overlap():
    contenders = [
        f"{sys.executable} {Path(__file__).with_name('contender.py')} {kind}" for kind in ("threads", "asyncio")
    ]
    # .ci/run adds Java, which these tests do not otherwise need.
    contenders += filter(None, [os.environ.get("LEASEHOLD_TEST_CONTENDER")])
    with Process(PROGRAMS / "leasehold-harness", "single", "contend", PROGRAMS / "leasehold", *contenders) as contest:
        assert contest.finish()[0].endswith(f"to {len(contenders) + 2} contenders, and no overlap")
