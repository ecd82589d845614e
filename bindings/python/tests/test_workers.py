"""Real gunicorn and Celery workers, forked from a parent that holds a lock."""

import http.client
import os
import socket
import sys
from pathlib import Path

import pytest
from celery import Celery
from support import Process, until


@pytest.fixture
def broker(url):
    return url.split("?")[0] + "/1"


@pytest.fixture
def check_workers(client, url, broker, name, tmp_path):
    def check(command, send_work, **options):
        log = tmp_path / "log"
        log.touch()
        settings = {"LEASEHOLD_URL": url, "NAME": name, "FOLDER": str(tmp_path), "BROKER": broker}
        options |= {"cwd": Path(__file__).parent, "env": os.environ | settings}

        def two_have_worked():
            send_work()
            lines = log.read_text().splitlines()
            return len(lines) >= 40 and len({line.split()[0] for line in lines}) >= 2

        with Process(sys.executable, "-m", *command.split(), **options) as parent:
            until(lambda: client.lock(name + "parent").locked())
            until(two_have_worked)
            assert [holder["pid"] for holder in client.status(name + "parent")["holders"]] == [parent.pid]
            parent.terminate()
            parent.finish()
        assert not client.multi([name, name + "parent"]).locked()
        tokens = [int(line.split()[1]) for line in log.read_text().splitlines()]
        assert tokens[::2] == tokens[1::2] == sorted(set(tokens))

    return check


@pytest.mark.parametrize("kind", ["sync", "gthread --threads 4", "gevent"])
def test_gunicorn(check_workers, background, kind):
    with socket.create_server(("127.0.0.1", 0)) as listener:

        def request():
            connection = http.client.HTTPConnection(*listener.getsockname())
            connection.request("GET", "/")
            status = connection.getresponse().status
            connection.close()
            return status

        def send_work():
            assert {answer.result() for answer in [background(request) for _ in range(8)]} == {204}

        options = f"--preload --workers 2 --no-control-socket --bind fd://{listener.fileno()} --worker-class {kind}"
        check_workers(f"gunicorn {options} service:application", send_work, pass_fds=[listener.fileno()])


def test_celery_prefork(check_workers, broker):
    options = "--pool prefork --concurrency 2 --max-tasks-per-child 8 --without-mingle --without-gossip"
    with Celery(broker=broker) as celery:
        check_workers(f"celery --quiet --app service:celery worker {options}", lambda: celery.send_task("work"))
