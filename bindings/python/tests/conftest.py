import contextlib
import functools
from concurrent.futures import ThreadPoolExecutor

import leasehold
import pytest
from support import TOPOLOGIES, Blocking, Loop, Servers, new_name


@pytest.fixture(scope="session")
def deployment():
    """Gives the deployment of a topology, which all tests that do it no harm share."""
    with contextlib.ExitStack() as stack:

        @functools.cache
        def start(topology):
            servers = stack.enter_context(Servers(topology))
            leasehold.Client(servers.url).connect().close()
            return servers

        yield start


@pytest.fixture(params=TOPOLOGIES)
def servers(request, deployment):
    return deployment(request.param)


@pytest.fixture
def url(deployment):
    return deployment("single").url


@pytest.fixture
def client(url):
    with leasehold.Client(url) as client:
        yield client


@pytest.fixture
def name():
    return new_name()


@pytest.fixture
def loop():
    with contextlib.closing(Loop()) as loop:
        yield loop


@pytest.fixture(params=["threads", "asyncio"])
def connect(request, loop):
    """Makes clients of one kind."""
    with contextlib.ExitStack() as stack:

        def connect(url, **options):
            if request.param == "threads":
                client = leasehold.Client(url, **options)
            else:
                client = Blocking(loop, leasehold.asyncio.Client(url, **options))
            stack.callback(client.close)
            return client

        yield connect


@pytest.fixture
def background():
    pool = ThreadPoolExecutor(16)
    yield pool.submit
    pool.shutdown(wait=False)
