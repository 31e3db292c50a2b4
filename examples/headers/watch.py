"""Prints the titles of some documents. A headers exchange routes by headers, not by the key."""

import argparse

from common import Channel, declare_temporary, deliveries, keep_running

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("match", choices=["all", "any"], help="how many of the two must match")
parser.add_argument("--format", required=True)
parser.add_argument("--language", required=True)
options = parser.parse_args()
wanted = {"x-match": options.match, "format": options.format, "language": options.language}


def watch(channel: Channel) -> None:
    channel.exchange_declare("documents", "headers", durable=True)
    queue = declare_temporary(channel)
    channel.queue_bind(queue, "documents", arguments=wanted)
    for message in deliveries(channel, queue):
        print(message.body.decode(errors="replace"))
        channel.basic_ack(message.tag)


keep_running(watch)
