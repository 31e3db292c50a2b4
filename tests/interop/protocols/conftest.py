"""Runs the tests of timers side by side, and expects RabbitMQ to fail where it differs."""

import os
import re
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest

pytest.register_assert_rewrite("broker", "clients", "wire")

RUNNING = pytest.StashKey[Future]()


def pytest_configure(config):
    config.addinivalue_line("markers", "timer: waits for the clock, so runs beside the others")
    config.addinivalue_line("markers", "restart: restarts the broker, so runs after the others")


def differences():
    """Each pattern in rabbitmq.txt, with the comment above it."""
    for line in Path(__file__).with_name("rabbitmq.txt").read_text().splitlines():
        if line.startswith("#"):
            reason = line.lstrip("# ")
        elif line:
            yield line, reason


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: [name in item.keywords for name in ("restart", "timer")])
    if os.environ.get("INTEROP_RABBITMQ"):
        for pattern, reason in differences():
            mark = pytest.mark.xfail(reason=reason, strict=True, run=not pattern.startswith("?"))
            for item in items:
                if re.search(pattern.removeprefix("?"), item.nodeid):
                    item.add_marker(mark)


@pytest.fixture(scope="session", autouse=True)
def timers(request):
    """Starts every test that is marked `timer`. Such a test takes parameters, but no fixtures."""
    items = [item for item in request.session.items if "timer" in item.keywords]
    with ThreadPoolExecutor(len(items) or 1) as pool:
        for item in items:
            parameters = item.callspec.params if hasattr(item, "callspec") else {}
            item.stash[RUNNING] = pool.submit(item.function, **parameters)
        yield


def pytest_pyfunc_call(pyfuncitem):
    if RUNNING not in pyfuncitem.stash:
        return None
    pyfuncitem.stash[RUNNING].result()
    return True


@pytest.fixture
def start():
    """`start(Client, ...)` makes a client, and closes it after the test."""
    with ExitStack() as stack:

        def started(kind, *arguments, **options):
            client = kind(*arguments, **options)
            stack.callback(client.close)
            return client

        yield started
