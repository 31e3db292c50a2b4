"""Sends a sensor's reading to those whose patterns match its name."""

import argparse
import sys

from pika.exceptions import UnroutableError

from common import connect

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("sensor", help="words joined by dots, such as home.kitchen.temperature")
parser.add_argument("reading", type=float)
options = parser.parse_args()

with connect() as channel:
    channel.exchange_declare("sensors", "topic", durable=True)
    try:
        channel.basic_publish("sensors", options.sensor, str(options.reading), mandatory=True)
    except UnroutableError:
        sys.exit(f"nobody is watching {options.sensor}")
