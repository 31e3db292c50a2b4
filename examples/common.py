"""What every example needs: connecting, staying connected, and queues that lose nothing."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

import pika
from pika.adapters.blocking_connection import BlockingChannel
from pika.adapters.utils.connection_workflow import AMQPConnectorException
from pika.exceptions import AMQPError

Channel = BlockingChannel

AMQP_URL = os.environ.get("AMQP_URL", "amqp://guest:guest@127.0.0.1:5672/%2F")
PERSISTENT_JSON = pika.BasicProperties(
    content_type="application/json", delivery_mode=pika.DeliveryMode.Persistent.value
)


@contextmanager
def connect() -> Iterator[Channel]:
    """A channel on which `basic_publish` returns once the broker has the message, or raises."""
    parameters = pika.URLParameters(AMQP_URL)
    parameters.blocked_connection_timeout = 30  # A broker with a full disk blocks publishers.
    with pika.BlockingConnection(parameters) as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        yield channel


def keep_running(work: Callable[[Channel], None]) -> None:
    """Runs `work` until Ctrl-C, on a new connection whenever the last one fails."""
    with suppress(KeyboardInterrupt):
        while True:
            try:
                with connect() as channel:
                    work(channel)
            except (AMQPError, AMQPConnectorException) as error:
                print(f"reconnecting after {error!r}", file=sys.stderr)
            time.sleep(1)


def declare_durable(channel: Channel, queue: str) -> None:
    """A queue on disk. What consumers reject, or keep crashing on, moves to `<queue>.failed`."""
    channel.queue_declare(f"{queue}.failed", durable=True, arguments={"x-queue-type": "quorum"})
    arguments = {
        "x-queue-type": "quorum",
        "x-delivery-limit": 20,
        "x-dead-letter-exchange": "",
        "x-dead-letter-routing-key": f"{queue}.failed",
        "x-dead-letter-strategy": "at-least-once",
        "x-overflow": "reject-publish",  # That strategy requires it.
    }
    channel.queue_declare(queue, durable=True, arguments=arguments)


def declare_temporary(channel: Channel) -> str:
    """A queue for watching live. It ends with the connection, and keeps only the newest messages."""
    declared = channel.queue_declare("", exclusive=True, arguments={"x-max-length": 10_000})
    return str(declared.method.queue)


class Message(NamedTuple):
    tag: int
    routing_key: str
    redelivered: bool
    properties: pika.BasicProperties
    body: bytes


def deliveries(channel: Channel, queue: str, prefetch: int = 20) -> Iterator[Message]:
    """The queue's messages. Any that you have not acknowledged go back to it if you crash."""
    channel.basic_qos(prefetch_count=prefetch)
    print("waiting for messages", file=sys.stderr)
    for method, properties, body in channel.consume(queue):
        # These are None only if you ask `consume` for a timeout.
        assert method and method.delivery_tag and properties and body is not None
        key = str(method.routing_key)
        yield Message(method.delivery_tag, key, method.redelivered, properties, body)
