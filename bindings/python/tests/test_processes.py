"""Ctrl-C, exit, fork and gevent, each in a process of its own."""

import contextlib
import signal

import pytest
from support import Servers, python, until

GEVENT = "from gevent import monkey; monkey.patch_all(); import gevent"
with_and_without_gevent = pytest.mark.parametrize("first", ["", GEVENT], ids=["threads", "gevent"])


@pytest.mark.parametrize(
    ("first", "call"),
    [
        ("", "client.lock(name).acquire()"),
        ("", "asyncio.run(leasehold.asyncio.Client(url).lock(name).acquire())"),
        (GEVENT, "client.lock(name).acquire()"),
    ],
    ids=["threads", "asyncio", "gevent"],
)
def test_ctrl_c_ends_a_wait_and_leaves_the_queue(client, url, name, first, call):
    code = f"""
        try: {call}
        except KeyboardInterrupt as error: print("interrupted"); input()
    """
    with client.lock(name), python(url, name, code, first) as waiter:
        until(lambda: client.status(name)["waiters"])
        waiter.send_signal(signal.SIGINT)
        assert waiter.read() == "interrupted"
        until(lambda: not client.status(name)["waiters"])


def test_ctrl_c_ends_connect(name):
    code = """
        import logging; logging.basicConfig(stream=sys.stdout, level="INFO")
        try: client.connect()
        except KeyboardInterrupt: print("interrupted")
    """
    with Servers("single") as servers, python(f"{servers.address}?grace=1h", name, code) as connecting:
        assert "new grants wait" in connecting.read()
        connecting.send_signal(signal.SIGINT)
        assert connecting.finish() == ("interrupted", "")


@with_and_without_gevent
def test_exit_releases_what_is_held(client, url, name, first):
    with python(url, name, "lock = client.lock(name); print(lock.acquire())", first) as holder:
        assert holder.finish() == ("True", "")
    assert not client.lock(name).locked()


def test_exit_waits_only_so_long_for_a_silent_server(name):
    with Servers("single") as servers:
        code = "lock = client.lock(name); print(lock.acquire()); sys.stdin.read()"
        with python(f"{servers.address}?grace=off&lease=1h", name, code) as holder:
            assert holder.read() == "True"
            servers.ask("pause")
            holder.finish()


def test_exit_never_crashes_under_busy_threads_and_tasks(client, url, name):
    code = """
        import contextlib, logging
        logging.basicConfig(level=1)
        busy = threading.Semaphore(0)

        def on_thread(number):
            with contextlib.suppress(leasehold.Error):
                while True:
                    with client.lock(f"{name}{number % 2}"): busy.release()

        async def on_task(client):
            with contextlib.suppress(leasehold.Error):
                while True:
                    async with client.lock(name + "0"): busy.release()

        for number in range(4):
            threading.Thread(target=on_thread, args=[number], daemon=True).start()
        threading.Thread(target=asyncio.run, args=[on_task(leasehold.asyncio.Client(url))], daemon=True).start()
        for _ in range(30): busy.acquire()
    """
    for _ in range(5):
        with contextlib.ExitStack() as stack:
            for process in [stack.enter_context(python(url, name, code)) for _ in range(4)]:
                assert "panicked" not in process.finish()[1]
    assert not client.multi([name + "0", name + "1"]).locked()


@with_and_without_gevent
def test_a_forked_child_loses_its_copy_and_can_lock(url, name, first):
    code = """
        import logging, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        aclient = leasehold.asyncio.Client(url)
        asyncio.run(aclient.connect())
        lock = client.lock(name)
        lock.acquire()
        if child := os.fork():
            assert os.waitpid(child, 0)[1] == 0
            assert lock.owned() and lock.locked()
            lock.release()
            sys.exit()

        assert lock.lost().reason == "forked"
        assert not client.lock(name).acquire(blocking=False)
        assert asyncio.run(aclient.lock(name).locked())
        logged = threading.Event()
        logging.getLogger("leasehold").addFilter(lambda record: logged.set())
        own = client.lock(name + "child", timeout=0.05)
        print(own.acquire(), logged.wait())
    """
    with python(url, name, code, first) as parent:
        assert parent.finish() == ("True True", "")


def test_forks_in_the_midst_of_locking_never_hang(url, name):
    code = """
        import logging, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        logging.basicConfig(level=1, filename=os.devnull)
        go_on = True

        def churn():
            while go_on:
                with client.lock(name): pass

        threads = [threading.Thread(target=churn) for _ in range(3)]
        for thread in threads: thread.start()
        for _ in range(20):
            if not (child := os.fork()):
                with client.lock(name): pass
                os._exit(0)
            assert os.waitpid(child, 0)[1] == 0
        go_on = False
    """
    with python(url, name, code) as parent:
        assert parent.finish() == ("", "")


def test_a_fork_during_the_first_use_never_hangs(url, name):
    """What the library computes once for a process is under way just then."""
    code = """
        import warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        first_use = threading.Thread(target=client.status, args=[name])
        first_use.start()
        children = []
        while first_use.is_alive() and len(children) < 12:
            if not (child := os.fork()):
                client.status(name)
                os._exit(0)
            children.append(child)
            time.sleep(0.002)
        assert all(os.waitpid(child, 0)[1] == 0 for child in children)
    """
    for _ in range(3):
        with python(url, name, code) as parent:
            assert parent.finish() == ("", "")


def test_greenlets_run_while_one_waits_and_a_timeout_leaves_the_queue(url, name):
    code = """
        lock, order = client.lock(name), []

        def work(number):
            with lock:
                order.append(number)
                time.sleep(0.001)
                order.append(number)

        with lock:
            with gevent.Timeout(0.2, False):
                leasehold.Client(url).lock(name).acquire()
            while client.status(name)["waiters"]: pass
            workers = [gevent.spawn(work, number) for number in range(50)]
            while not client.status(name)["waiters"]: pass
        gevent.joinall(workers, raise_error=True)
        print(order[::2] == order[1::2], len(order))
    """
    with python(url, name, code, GEVENT) as process:
        assert process.finish() == ("True 100", "")


def test_it_works_without_redis_py(url, name):
    code = """
        try:
            with client.lock(name), client.lock(name, blocking=False): pass
        except leasehold.LockError as busy:
            print(isinstance(busy, ValueError), busy.lock_name)
    """
    with python(url, name, code, "import sys; sys.modules['redis'] = None") as process:
        assert process.finish() == (f"True {name}", "")
