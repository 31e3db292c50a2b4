"""An MQTT client that sends only what it is told to, and checks every packet that it receives
against the rules that hold throughout a connection."""

import socket
import time
from contextlib import suppress

import packets
from broker import HOST, PATIENCE_S, port, unique
from packets import Kind

MARK = b"nothing came before this"


class Wire:
    """A connection on which nothing has been sent yet. `asked` is its CONNECT's properties."""

    def __init__(self, v, asked=None):
        self.v, self.asked = v, asked or {}
        self.unread, self.aliases, self.early = b"", {}, []
        self.connack = self.farewell = None
        self.last_id = 0x1233
        self.socket = self.open()

    def open(self):
        opened = socket.create_connection((HOST, port("mqtt")), PATIENCE_S)
        opened.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        return opened

    def send(self, *encoded):
        self.socket.sendall(b"".join(encoded))

    def read(self):
        return self.socket.recv(65536)

    def take(self, count):
        while len(self.unread) < count:
            more = self.read()
            if not more:
                raise ConnectionResetError(f"the broker closed the connection: {self.farewell}")
            self.unread += more
        taken, self.unread = self.unread[:count], self.unread[count:]
        return taken

    def receive(self):
        first, length = self.take(1)[0], packets.read_varint(self.take)
        got = packets.decode(self.v, first, self.take(length))
        size = 1 + len(packets.varint(length)) + length
        assert size <= self.asked.get("maximum_size", size), f"{got} takes {size} bytes"
        assert not self.farewell, f"{got} came after {self.farewell}"
        assert (got.kind == Kind.CONNACK) == (not self.connack), f"{got} is out of place"
        assert got.kind != Kind.AUTH and "auth_method" not in got.properties
        if got.kind == Kind.CONNACK:
            self.connack, self.farewell = got, got if got.code else None
            assert not (got.code and got.present)
            assert "response_information" not in got.properties
        elif got.kind == Kind.DISCONNECT:
            self.farewell = got
            assert self.v == 5 and "session_expiry" not in got.properties
        elif got.kind == Kind.PUBLISH:
            self.resolve_alias(got)
        elif self.asked.get("want_problems") == 0:
            assert not got.properties
        return got

    def resolve_alias(self, got):
        if "alias" in got.properties:
            alias = got.properties.pop("alias")
            assert 0 < alias <= self.asked.get("alias_maximum", 0)
            got.topic = self.aliases[alias] = got.topic or self.aliases[alias]
        assert got.topic

    def expect(self, kind, id=None):
        """The next packet, which is of that kind. Messages that come first wait for `message`."""
        while (got := self.receive()).kind == Kind.PUBLISH != kind:
            self.early.append(got)
        assert got.kind == kind and id in (None, got.id), f"{got} is no {kind.name} {id}"
        return got

    def rest(self):
        """All that comes until the broker closes the connection."""
        came = []
        with suppress(ConnectionError):
            while True:
                came.append(self.receive())
        self.socket.close()
        return came

    def ends(self, *codes):
        """The broker closes the connection. In version 5 it first gives one of those reasons."""
        came = self.rest()
        if self.v == 3:
            assert not came
        else:
            assert len(came) == 1 and came[0] is self.farewell and came[0].code in codes, came


class Client(Wire):
    """A connection that the broker has accepted."""

    def __init__(self, v, name=None, **options):
        super().__init__(v, options if v == 5 else None)
        self.name = unique() if name is None else name
        self.send(packets.connect(v, self.name, **options))
        assert self.expect(Kind.CONNACK).code == 0

    def new_id(self):
        self.last_id += 1
        return self.last_id

    def subscribe(self, text, options=0, **values):
        id = self.new_id()
        self.send(packets.subscribe(self.v, (text, options), id=id, **values))
        assert self.expect(Kind.SUBACK, id).codes == [options & 3]
        return self

    def unsubscribe(self, *filters):
        id = self.new_id()
        self.send(packets.unsubscribe(self.v, *filters, id=id))
        return self.expect(Kind.UNSUBACK, id).codes

    def publish(self, topic, payload, qos=0, id=None, **options):
        """Goes through the whole exchange of that QoS."""
        id = id or self.new_id()
        self.send(packets.publish(self.v, topic, payload, qos, id, **options))
        if qos:
            assert self.expect(Kind.PUBACK if qos == 1 else Kind.PUBREC, id).code < 0x80
        if qos == 2:
            self.release(id)

    def release(self, id):
        self.send(packets.ack(Kind.PUBREL, id))
        assert self.expect(Kind.PUBCOMP, id).code == 0

    def held(self):
        """The next message, which stays unacknowledged."""
        return self.early.pop(0) if self.early else self.expect(Kind.PUBLISH)

    def received(self, got):
        self.send(packets.ack(Kind.PUBREC, got.id))
        assert self.expect(Kind.PUBREL, got.id).code == 0

    def settle(self, got):
        if got.qos == 2:
            self.received(got)
        if got.qos:
            self.send(packets.ack(Kind.PUBACK if got.qos == 1 else Kind.PUBCOMP, got.id))
        return got

    def message(self):
        return self.settle(self.held())

    def until(self, payload=MARK):
        """The messages before the one with that payload."""
        came = []
        while (got := self.message()).payload != payload:
            came.append(got)
        return came

    def backlog(self, topic, qos=0, sender=None):
        """The messages that come before one which is published to that topic now."""
        (sender or Client(self.v)).publish(topic, MARK, qos)
        return self.until()

    def ping(self):
        self.send(packets.packet(Kind.PINGREQ))
        self.expect(Kind.PINGRESP)

    def ping_for(self, seconds):
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            time.sleep(0.25)
            self.ping()

    def leave(self, code=0, **values):
        self.send(packets.disconnect(code, **values))
        self.rest()

    def drop(self):
        """Ends without a DISCONNECT, and waits until the broker has noticed."""
        self.socket.shutdown(socket.SHUT_WR)
        self.rest()


def session(v, name=None, **options):
    """A client whose session outlasts its connection."""
    return Client(v, name, **{"clean": False, "session_expiry": 600} | options)


def payloads(messages):
    return [message.payload for message in messages]
