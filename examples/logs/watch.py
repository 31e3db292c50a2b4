"""Prints log lines of some severities. A direct exchange routes by the exact key."""

import argparse

from common import Channel, declare_temporary, deliveries, keep_running

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("severities", nargs="+", choices=["info", "warning", "error"])
options = parser.parse_args()


def watch(channel: Channel) -> None:
    channel.exchange_declare("logs", "direct", durable=True)
    queue = declare_temporary(channel)
    for severity in options.severities:
        channel.queue_bind(queue, "logs", severity)
    for message in deliveries(channel, queue):
        print(f"[{message.routing_key}] {message.body.decode(errors='replace')}")
        channel.basic_ack(message.tag)


keep_running(watch)
