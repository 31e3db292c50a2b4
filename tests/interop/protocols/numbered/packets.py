"""MQTT 3.1.1 and 5 on the wire. `v` is 3 or 5. The encoders check nothing, so that a test can send
what no library would. The decoder refuses whatever a server may not send."""

from dataclasses import dataclass, field
from enum import IntEnum
from io import BytesIO

from broker import mqtt_user, unique

Kind = IntEnum(
    "Kind",
    "CONNECT CONNACK PUBLISH PUBACK PUBREC PUBREL PUBCOMP SUBSCRIBE SUBACK UNSUBSCRIBE UNSUBACK "
    "PINGREQ PINGRESP DISCONNECT AUTH",
)

GUEST = mqtt_user(), "guest"

# Subscription options, above the two bits of QoS.
NO_LOCAL, AS_PUBLISHED, RETAINED_IF_NEW, NO_RETAINED = 4, 8, 16, 32

# A number is the width of an integer.
PROPERTIES = {
    "utf8": (1, 1),
    "expiry": (2, 4),
    "content_type": (3, "text"),
    "response_topic": (8, "text"),
    "correlation": (9, "bytes"),
    "subscription_ids": (11, "varint"),
    "session_expiry": (17, 4),
    "assigned_id": (18, "text"),
    "server_keep_alive": (19, 2),
    "auth_method": (21, "text"),
    "auth_data": (22, "bytes"),
    "want_problems": (23, 1),
    "will_delay": (24, 4),
    "want_response_information": (25, 1),
    "response_information": (26, "text"),
    "server_reference": (28, "text"),
    "reason": (31, "text"),
    "receive_maximum": (33, 2),
    "alias_maximum": (34, 2),
    "alias": (35, 2),
    "maximum_qos": (36, 1),
    "retain_available": (37, 1),
    "user": (38, "pair"),
    "maximum_size": (39, 4),
    "wildcards_available": (40, 1),
    "subscription_ids_available": (41, 1),
    "sharing_available": (42, 1),
}
BY_NUMBER = {number: (name, form) for name, (number, form) in PROPERTIES.items()}
REPEATED = {"subscription_ids", "user"}

PUBLISH_CODES = "00 10 80 83 87 90 91 97 99"
CODES = {
    (3, Kind.CONNACK): "00 01 02 03 04 05",
    (3, Kind.SUBACK): "00 01 02 80",
    (5, Kind.CONNACK): "00 80 81 82 83 84 85 86 87 88 89 8a 8c 90 95 97 99 9a 9b 9c 9d 9f",
    (5, Kind.PUBACK): PUBLISH_CODES,
    (5, Kind.PUBREC): PUBLISH_CODES,
    (5, Kind.PUBREL): "00 92",
    (5, Kind.PUBCOMP): "00 92",
    (5, Kind.SUBACK): "00 01 02 80 83 87 8f 91 97 9e a1 a2",
    (5, Kind.UNSUBACK): "00 11 80 83 87 8f 91",
    (5, Kind.DISCONNECT): "00 80 81 82 83 87 89 8b 8d 8e 8f 90 93 94 95 96 97 98 99 9a 9b 9c 9d "
    "9e 9f a0 a1 a2",
}


def varint(number):
    rest, low = divmod(number, 128)
    return bytes([low | 128]) + varint(rest) if rest else bytes([low])


def raw(value):
    return value.encode() if isinstance(value, str) else value


def string(value):
    return len(raw(value)).to_bytes(2) + raw(value)


def properties(v, values):
    if v == 3:
        return b""
    encoders = {"varint": varint, "pair": lambda pair: string(pair[0]) + string(pair[1])}
    encoded = b""
    for name, given in values.items():
        number, form = PROPERTIES[name]
        for value in given if isinstance(given, list) else [given]:
            encoded += bytes([number])
            encoded += (
                value.to_bytes(form) if form in (1, 2, 4) else encoders.get(form, string)(value)
            )
    return varint(len(encoded)) + encoded


def packet(kind, body=b"", flags=None):
    if flags is None:
        flags = 2 * (kind in (Kind.PUBREL, Kind.SUBSCRIBE, Kind.UNSUBSCRIBE))
    return bytes([kind << 4 | flags]) + varint(len(body)) + body


def with_flags(flags, encoded):
    return bytes([encoded[0] & 0xF0 | flags]) + encoded[1:]


def will(topic, payload=b"gone", qos=0, retain=False, **values):
    return topic, payload, qos << 3 | retain << 5 | 4, values


def connect(
    v,
    name=None,
    *,
    clean=True,
    keep_alive=600,
    will=None,
    login=GUEST,
    protocol="MQTT",
    level=None,
    flip=0,
    **values,
):
    """`flip` inverts those bits of the flags, and leaves the payload as it is."""
    flags, payload = clean << 1, string(unique() if name is None else name)
    if will:
        flags |= will[2]
        payload += properties(v, will[3]) + string(will[0]) + string(will[1])
    for flag, value in zip((128, 64), login):
        if value is not None:
            flags |= flag
            payload += string(value)
    head = string(protocol) + bytes([level or max(v, 4), flags ^ flip]) + keep_alive.to_bytes(2)
    return packet(Kind.CONNECT, head + properties(v, values) + payload)


def publish(v, topic, payload=b"", qos=0, id=1, retain=False, dup=False, **values):
    head = string(topic) + (id.to_bytes(2) if qos else b"") + properties(v, values)
    return packet(Kind.PUBLISH, head + raw(payload), dup << 3 | qos << 1 | retain)


def subscribe(v, *filters, id=1, **values):
    """Each filter is a pair of its text and its options."""
    payload = b"".join(string(text) + bytes([options]) for text, options in filters)
    return packet(Kind.SUBSCRIBE, id.to_bytes(2) + properties(v, values) + payload)


def unsubscribe(v, *filters, id=1):
    payload = b"".join(map(string, filters))
    return packet(Kind.UNSUBSCRIBE, id.to_bytes(2) + properties(v, {}) + payload)


def ack(kind, id, code=0):
    return packet(kind, id.to_bytes(2) + (bytes([code]) if code else b""))


def disconnect(code=0, **values):
    return packet(Kind.DISCONNECT, bytes([code]) + properties(5, values) if code or values else b"")


@dataclass
class Packet:
    kind: Kind
    id: int | None = None
    codes: list[int] = field(default_factory=list)
    properties: dict = field(default_factory=dict)
    present: bool = False
    topic: str = ""
    payload: bytes = b""
    qos: int = 0
    retain: bool = False
    dup: bool = False

    @property
    def code(self):
        return self.codes[0] if self.codes else 0


def read_varint(take):
    encoded = take(1)
    while encoded[-1] & 128:
        encoded += take(1)
    number = sum((byte & 127) << 7 * place for place, byte in enumerate(encoded))
    assert encoded == varint(number), "a length is longer than it need be"
    return number


class Reader(BytesIO):
    def more(self):
        return self.tell() < len(self.getvalue())

    def take(self, count):
        taken = self.read(count)
        assert len(taken) == count, "the packet ends early"
        return taken

    def value(self, form):
        if form == "varint":
            return read_varint(self.take)
        if form == "bytes":
            return self.take(self.value(2))
        if form == "pair":
            return self.value("text"), self.value("text")
        if form == "text":
            text = self.value("bytes").decode()
            assert "\0" not in text
            return text
        return int.from_bytes(self.take(form))

    def properties(self):
        inner, found = Reader(self.take(self.value("varint"))), {}
        while inner.more():
            name, form = BY_NUMBER[inner.value(1)]
            if name in REPEATED:
                found.setdefault(name, []).append(inner.value(form))
            else:
                assert name not in found, f"{name} is there twice"
                found[name] = inner.value(form)
        return found


def decode(v, first, body):
    got, flags, reader = Packet(Kind(first >> 4)), first & 15, Reader(body)
    if got.kind == Kind.PUBLISH:
        got.dup, got.qos, got.retain = bool(flags & 8), flags >> 1 & 3, bool(flags & 1)
        assert got.qos < 3 and (got.qos or not got.dup), f"a PUBLISH has the flags {flags:04b}"
        got.topic = reader.value("text")
        got.id = reader.value(2) if got.qos else None
        got.properties = reader.properties() if v == 5 else {}
        got.payload = reader.read()
        assert got.id != 0 and not {"+", "#"} & set(got.topic), got
        return got

    assert flags == 2 * (got.kind == Kind.PUBREL), f"{got.kind.name} has the flags {flags:04b}"
    if got.kind == Kind.CONNACK:
        got.present, got.codes = {0: False, 1: True}[reader.value(1)], [reader.value(1)]
        got.properties = reader.properties() if v == 5 else {}
    elif got.kind in (Kind.SUBACK, Kind.UNSUBACK):
        got.id = reader.value(2)
        got.properties = reader.properties() if v == 5 else {}
        got.codes = list(reader.read())
    elif got.kind != Kind.PINGRESP:
        got.id = None if got.kind == Kind.DISCONNECT else reader.value(2)
        got.codes = list(reader.read(1))
        got.properties = reader.properties() if v == 5 and reader.more() else {}
    assert not reader.more(), f"there are bytes after {got}"
    assert set(got.codes) <= set(bytes.fromhex(CODES.get((v, got.kind), ""))), got
    return got
