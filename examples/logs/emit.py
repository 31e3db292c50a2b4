"""Sends a log line to those who are watching its severity."""

import argparse
import sys

from pika.exceptions import UnroutableError

from common import connect

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("severity", choices=["info", "warning", "error"])
parser.add_argument("line")
options = parser.parse_args()

with connect() as channel:
    channel.exchange_declare("logs", "direct", durable=True)
    try:
        channel.basic_publish("logs", options.severity, options.line, mandatory=True)
    except UnroutableError:
        sys.exit(f"nobody is watching {options.severity}")
