"""Asks for the price of a parcel, and waits for the answer."""

import argparse
import json
import sys
import time
from uuid import uuid4

import pika
from pika.exceptions import UnroutableError

from common import Channel, connect

# The broker sends what is addressed to this name straight back to the channel that asked.
REPLIES = "amq.rabbitmq.reply-to"


def call(channel: Channel, queue: str, request: str, timeout_ms: int) -> bytes:
    call_id, deadline = str(uuid4()), time.monotonic() + timeout_ms / 1000
    replies: dict[object, bytes] = {}
    consumer = channel.basic_consume(
        REPLIES,
        lambda _channel, _method, reply, body: replies.update({reply.correlation_id: body}),
        auto_ack=True,
    )
    # With an expiration, a request that nobody waits for any more is dropped from the queue.
    properties = pika.BasicProperties(
        reply_to=REPLIES, correlation_id=call_id, expiration=str(timeout_ms)
    )
    try:
        channel.basic_publish("", queue, request, properties, mandatory=True)
        while call_id not in replies:
            if (seconds_left := deadline - time.monotonic()) <= 0:
                raise TimeoutError
            channel.connection.process_data_events(seconds_left)
        return replies[call_id]
    finally:
        channel.basic_cancel(consumer)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("grams", type=int)
parser.add_argument("--timeout-ms", type=int, default=10_000)
options = parser.parse_args()

with connect() as channel:
    try:
        reply = call(channel, "quotes", json.dumps({"grams": options.grams}), options.timeout_ms)
    except UnroutableError:
        sys.exit("no server is running")
    except TimeoutError:
        sys.exit("no answer in time")

answer = json.loads(reply)
if "error" in answer:
    sys.exit(f"refused: {answer['error']}")
print(f"{options.grams} g costs {answer['cents']} cents")
