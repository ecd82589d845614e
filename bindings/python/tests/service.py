"""A WSGI application and a Celery task. The parent process uses the client before it forks its workers."""

import os
import time
from pathlib import Path

import leasehold
from celery import Celery

NAME, FOLDER = os.environ["NAME"], Path(os.environ["FOLDER"])
client = leasehold.Client(os.environ["LEASEHOLD_URL"])
parents_lock = client.lock(NAME + "parent")
parents_lock.acquire()


def work():
    assert not parents_lock.owned()
    with client.lock(NAME) as lock, open(FOLDER / "log", "a", buffering=1) as log:
        print(os.getpid(), lock.token, file=log)
        time.sleep(0.01)
        print(os.getpid(), lock.token, file=log)


def application(environment, respond):
    work()
    respond("204 No Content", [])
    return []


celery = Celery(broker=os.environ["BROKER"])
celery.task(name="work")(work)
