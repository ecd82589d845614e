"""A job that runs once, on every topology."""

import asyncio

import leasehold
import pytest
from support import until


def test_a_failed_run_is_taken_over_and_a_success_is_not(servers, name, background):
    def run(client):
        with client.once(name, 3600) as run:
            return run and run.token

    with leasehold.Client(servers.url) as ours, leasehold.Client(servers.url) as theirs:
        with pytest.raises(ZeroDivisionError), ours.once(name, 3600):
            with pytest.raises(leasehold.LockError, match="busy"), theirs.once(name, 3600, blocking=False):
                pass
            waiting = background(run, theirs)
            until(lambda: ours.status(name)["waiters"])
            raise ZeroDivisionError
        token = waiting.result()
        assert token and run(ours) is None
        last_run = ours.status(name)["last_run"]
        assert (last_run["token"], last_run["exit_status"]) == (token, 0)


def test_of_many_tasks_one_succeeds(servers, name):
    runs = []

    async def job():
        async with leasehold.asyncio.Client(servers.url) as client, client.once(name, 3600) as run:
            if run:
                runs.append(run.token)
                if len(runs) == 1:
                    raise ZeroDivisionError

    async def main():
        return await asyncio.gather(*(job() for _ in range(4)), return_exceptions=True)

    assert [type(error) for error in asyncio.run(main()) if error] == [ZeroDivisionError]
    assert len(runs) == 2
