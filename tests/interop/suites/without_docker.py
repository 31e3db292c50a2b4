"""A pytest plugin that gives aio-pika's tests the broker on INTEROP_PORT in place of a container.

It is loaded before their conftest.py, which therefore imports these stand-ins and never looks for
Docker.
"""

import os

import pytest
from left_out import leave_out
from tests import docker_client


class RunningBroker:
    """Every container that it is asked for is the same broker, which outlives them."""

    def __init__(self, host: None = None) -> None:
        pass

    def run(self, image: str, ports: list[str], environment: None) -> docker_client.ContainerInfo:
        published = {"5672/tcp": int(os.environ["INTEROP_PORT"]), "5671/tcp": 5671}
        return docker_client.ContainerInfo("running", published, "127.0.0.1")

    def kill(self, container: str) -> None:
        pass

    remove = kill


docker_client.check_docker_available = lambda: None
docker_client.DockerClient = RunningBroker


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    brokerless = [item for item in items if "docker" not in item.fixturenames]
    leave_out(items, brokerless, "uses no broker")
