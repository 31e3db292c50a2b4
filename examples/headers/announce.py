"""Announces a document to those who are watching for its format or language."""

import argparse
import sys

import pika
from pika.exceptions import UnroutableError

from common import connect

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("title")
parser.add_argument("--format", required=True)
parser.add_argument("--language", required=True)
options = parser.parse_args()
properties = pika.BasicProperties(headers={"format": options.format, "language": options.language})

with connect() as channel:
    channel.exchange_declare("documents", "headers", durable=True)
    try:
        channel.basic_publish("documents", "", options.title, properties, mandatory=True)
    except UnroutableError:
        sys.exit(f"nobody is watching for {options.title}")
