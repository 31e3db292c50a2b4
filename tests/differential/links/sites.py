"""A broker that can be killed and started again, and a proxy that stalls and cuts."""

import asyncio
import socket
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, contextmanager, suppress

import pika
from api import Api
from pika.adapters.blocking_connection import BlockingChannel

PATIENCE_SECONDS = 120
UNLIMITED = 1 << 60


def eventually(what: str, holds: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not holds():
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting until {what}")
        time.sleep(0.02)


class Site:
    """`launch` starts the broker on the same data each time, and the stack kills it."""

    def __init__(self, name: str, launch: Callable[[AsyncExitStack], Awaitable[Api]]) -> None:
        self.name, self.launch = name, launch
        self.runner, self.stack = asyncio.Runner(), AsyncExitStack()

    def start(self) -> None:
        self.api = self.runner.run(self.launch(self.stack))
        eventually(f"{self.name} takes connections", self.amqp_ports)
        self.port = self.amqp_ports()[0]

    def amqp_ports(self) -> list[int]:
        status, overview = self.api.send("GET", "overview")
        listeners = overview["listeners"] if status == 200 else []
        return [it["port"] for it in listeners if it["protocol"] == "amqp"]

    def kill(self) -> None:
        self.runner.run(self.stack.aclose())

    @contextmanager
    def channel(self, vhost: str, login: str = "guest") -> Iterator[BlockingChannel]:
        credentials = pika.PlainCredentials(login, login)
        parameters = pika.ConnectionParameters("127.0.0.1", self.port, vhost, credentials)
        connection = pika.BlockingConnection(parameters)
        try:
            yield connection.channel()
        finally:
            with suppress(pika.exceptions.AMQPError):
                connection.close()


class Proxy:
    """Passes `budget` more bytes to and from a site, so that a fault finds messages in flight."""

    def __init__(self, site: Site) -> None:
        self.site, self.budget, self.lock = site, UNLIMITED, threading.Lock()
        self.sockets: list[socket.socket] = []
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.uri = f"amqp://127.0.0.1:{self.listener.getsockname()[1]}"
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self) -> None:
        while True:
            near = self.listener.accept()[0]
            with self.lock, suppress(OSError):
                if self.budget > 0:
                    far = socket.create_connection(("127.0.0.1", self.site.port))
                    self.sockets += [near, far]
                    for ends in ((near, far), (far, near)):
                        threading.Thread(target=self.relay, args=ends, daemon=True).start()
                    continue
            near.close()

    def relay(self, source: socket.socket, sink: socket.socket) -> None:
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 14):
                with self.lock:
                    allowed = min(len(data), self.budget)
                    self.budget -= allowed
                sink.sendall(data[:allowed])
                if allowed < len(data):
                    return
            sink.shutdown(socket.SHUT_RDWR)

    def allow(self, budget: int) -> None:
        with self.lock:
            self.budget = budget

    def cut(self) -> None:
        with self.lock:
            self.budget = 0
            while self.sockets:
                with suppress(OSError):
                    self.sockets.pop().shutdown(socket.SHUT_RDWR)
