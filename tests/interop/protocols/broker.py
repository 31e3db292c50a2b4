"""Where the broker is, from the variables that the top of `run` describes."""

import base64
import json
import os
import ssl
import uuid
from http.client import HTTPConnection
from urllib.parse import quote

import pika
import pytest

HOST = "127.0.0.1"
VHOST = os.environ.get("INTEROP_VHOST", "/")
PORTS = dict(pair.split("=") for pair in os.environ.get("INTEROP_PORTS", "").split())
PATIENCE_S = float(os.environ.get("INTEROP_PATIENCE", "30"))

EVERY_BYTE = bytes(range(256))
# Several times a TLS record, an AMQP frame and the most that a WebSocket's short length holds.
LARGE = EVERY_BYTE * 1201


def port(listener):
    if listener not in PORTS:
        pytest.skip(f"INTEROP_PORTS has no {listener}")
    return int(PORTS[listener])


def authority():
    return f"{os.environ['INTEROP_CERTS']}/ca_certificate.pem"


def tls():
    return ssl.create_default_context(cafile=authority())


def unique():
    """A name for a client, a queue or a level of a topic, which no other test has."""
    return uuid.uuid4().hex[:16]


def mqtt_user(name="guest"):
    return name if VHOST == "/" else f"{VHOST}:{name}"


def amqp():
    """A confirming channel on a connection of its own."""
    where = pika.ConnectionParameters(HOST, int(os.environ["INTEROP_PORT"]), VHOST)
    channel = pika.BlockingConnection(where).channel()
    channel.confirm_delivery()
    return channel


def put(path, **fields):
    connection = HTTPConnection(HOST, port("http"), timeout=PATIENCE_S)
    headers = {
        "authorization": "Basic " + base64.b64encode(b"guest:guest").decode(),
        "content-type": "application/json",
    }
    connection.request("PUT", f"/api/{path}", json.dumps(fields), headers)
    response = connection.getresponse()
    assert response.status in (201, 204), response.read()
    connection.close()


def limited_user():
    """A user with the password `guest`, who may use only the topics that start with `open`."""
    name, vhost = "interop-limited", quote(VHOST, safe="")
    put(f"users/{name}", password="guest", tags="")
    put(f"permissions/{vhost}/{name}", configure=".*", write=".*", read=".*")
    put(f"topic-permissions/{vhost}/{name}", exchange="amq.topic", write="^open", read="^open")
    return name
