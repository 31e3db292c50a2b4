"""Prints the readings of some sensors. A topic exchange routes by patterns of words."""

import argparse

from common import Channel, declare_temporary, deliveries, keep_running

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("patterns", nargs="+", help="* stands for one word, and # for any number")
options = parser.parse_args()


def watch(channel: Channel) -> None:
    channel.exchange_declare("sensors", "topic", durable=True)
    queue = declare_temporary(channel)
    for pattern in options.patterns:
        channel.queue_bind(queue, "sensors", pattern)
    for message in deliveries(channel, queue):
        print(f"{message.routing_key} = {message.body.decode(errors='replace')}")
        channel.basic_ack(message.tag)


keep_running(watch)
