"""AMQP 0-9-1 frames as plain data, keeping the type of every field value, as libraries do not.

A method is a dict of its name under "method" and its fields, without those that are zero or empty.
A table is a dict of [type letter, value].
"""

import struct
from collections.abc import Callable
from typing import Any

Data = dict[str, Any]
Rename = Callable[[str], str]

METHOD, HEADER, BODY = 1, 2, 3

# Fields are name:kind. A kind is a struct letter, or s(hort string), S(tring), F (table), ? (bit).
CLOSE = "code:H text:s class_id:H method_id:H"
TUNE = "channel_max:H frame_max:I heartbeat:H"
LINK = "_:H destination:s source:s key:s nowait:? arguments:F"
METHODS = {
    "connection.start": (10, 10, ""),
    "connection.start-ok": (10, 11, "client:F mechanism:s response:S locale:s"),
    "connection.tune": (10, 30, TUNE),
    "connection.tune-ok": (10, 31, TUNE),
    "connection.open": (10, 40, "vhost:s _:s _:?"),
    "connection.open-ok": (10, 41, ""),
    "connection.close": (10, 50, CLOSE),
    "connection.close-ok": (10, 51, ""),
    "channel.open": (20, 10, "_:s"),
    "channel.open-ok": (20, 11, ""),
    "channel.flow": (20, 20, "active:?"),
    "channel.flow-ok": (20, 21, ""),
    "channel.close": (20, 40, CLOSE),
    "channel.close-ok": (20, 41, ""),
    "exchange.declare": (
        40,
        10,
        "_:H exchange:s type:s passive:? durable:? auto_delete:? internal:? nowait:? arguments:F",
    ),
    "exchange.declare-ok": (40, 11, ""),
    "exchange.delete": (40, 20, "_:H exchange:s if_unused:? nowait:?"),
    "exchange.delete-ok": (40, 21, ""),
    "exchange.bind": (40, 30, LINK),
    "exchange.bind-ok": (40, 31, ""),
    "exchange.unbind": (40, 40, LINK),
    "exchange.unbind-ok": (40, 51, ""),
    "queue.declare": (
        50,
        10,
        "_:H queue:s passive:? durable:? exclusive:? auto_delete:? nowait:? arguments:F",
    ),
    "queue.declare-ok": (50, 11, "queue:s messages:I consumers:I"),
    "queue.bind": (50, 20, LINK),
    "queue.bind-ok": (50, 21, ""),
    "queue.purge": (50, 30, "_:H queue:s nowait:?"),
    "queue.purge-ok": (50, 31, "messages:I"),
    "queue.delete": (50, 40, "_:H queue:s if_unused:? if_empty:? nowait:?"),
    "queue.delete-ok": (50, 41, "messages:I"),
    "queue.unbind": (50, 50, "_:H destination:s source:s key:s arguments:F"),
    "queue.unbind-ok": (50, 51, ""),
    "basic.qos": (60, 10, "size:I count:H shared:?"),
    "basic.qos-ok": (60, 11, ""),
    "basic.consume": (
        60,
        20,
        "_:H queue:s consumer:s no_local:? no_ack:? exclusive:? nowait:? arguments:F",
    ),
    "basic.consume-ok": (60, 21, "consumer:s"),
    "basic.cancel": (60, 30, "consumer:s nowait:?"),
    "basic.cancel-ok": (60, 31, "consumer:s"),
    "basic.publish": (60, 40, "_:H exchange:s key:s mandatory:? immediate:?"),
    "basic.return": (60, 50, "code:H text:s exchange:s key:s"),
    "basic.deliver": (60, 60, "consumer:s tag:Q redelivered:? exchange:s key:s"),
    "basic.get": (60, 70, "_:H queue:s no_ack:?"),
    "basic.get-ok": (60, 71, "tag:Q redelivered:? exchange:s key:s messages:I"),
    "basic.get-empty": (60, 72, ""),
    "basic.ack": (60, 80, "tag:Q multiple:?"),
    "basic.reject": (60, 90, "tag:Q requeue:?"),
    "basic.recover": (60, 110, "requeue:?"),
    "basic.recover-ok": (60, 111, ""),
    "basic.nack": (60, 120, "tag:Q multiple:? requeue:?"),
    "confirm.select": (85, 10, "nowait:?"),
    "confirm.select-ok": (85, 11, ""),
    "tx.select": (90, 10, ""),
    "tx.select-ok": (90, 11, ""),
    "tx.commit": (90, 20, ""),
    "tx.commit-ok": (90, 21, ""),
    "tx.rollback": (90, 30, ""),
    "tx.rollback-ok": (90, 31, ""),
}
WITH_CONTENT = {"basic.publish", "basic.return", "basic.deliver", "basic.get-ok"}


def layout(text: str) -> list[list[str]]:
    return [field.split(":") for field in text.split()]


PROPERTIES = layout(
    "content_type:s content_encoding:s headers:F delivery_mode:B priority:B correlation_id:s "
    "reply_to:s expiration:s message_id:s timestamp:Q type:s user_id:s app_id:s cluster_id:s"
)
BY_NAME = {name: (struct.pack(">HH", *row[:2]), layout(row[2])) for name, row in METHODS.items()}
BY_ID = {ids: (name, fields) for name, (ids, fields) in BY_NAME.items()}
NUMBERS = {letter: struct.Struct(">" + letter) for letter in "?bBhHiIqQfd"}
# The kind behind each of a table's type letters.
KINDS = dict(zip("tbBsuIilTfdSxFAV", "?bBhHiIqQfdSSFAV", strict=True))
EMPTY = {"s": "", "S": "", "F": {}}


def encode_value(kind: str, value: Any, rename: Rename) -> bytes:
    if kind in NUMBERS:
        return NUMBERS[kind].pack(value)
    if kind == "V":
        return b""
    if kind == "F":
        data = b"".join(
            encode_value("s", key, rename) + encode_typed(item, rename)
            for key, item in value.items()
        )
    elif kind == "A":
        data = b"".join(encode_typed(item, rename) for item in value)
    else:
        data = rename(value).encode()
    return len(data).to_bytes(1 if kind == "s" else 4, "big") + data


def encode_typed(item: list[Any], rename: Rename) -> bytes:
    return item[0].encode() + encode_value(KINDS[item[0]], item[1], rename)


def frame(kind: int, channel: int, payload: bytes) -> bytes:
    return struct.pack(">BHI", kind, channel, len(payload)) + payload + b"\xce"


def encode(channel: int, method: Data, rename: Rename) -> bytes:
    """The frames of a method, and of its "properties" and "body" if it has content."""
    ids, fields = BY_NAME[method["method"]]
    payload = bytearray(ids)
    bit = 0
    for name, kind in fields:
        if kind == "?":
            if bit == 0:
                payload.append(0)
            payload[-1] |= bool(method.get(name)) << bit
            bit += 1
        else:
            payload += encode_value(kind, method.get(name, EMPTY.get(kind, 0)), rename)
            bit = 0
    frames = frame(METHOD, channel, payload)
    if method["method"] not in WITH_CONTENT:
        return frames
    body, properties = method.get("body", "").encode(), method.get("properties", {})
    flags, values = 0, b""
    for index, (name, kind) in enumerate(PROPERTIES):
        if name in properties:
            flags |= 0x8000 >> index
            values += encode_value(kind, properties[name], rename)
    frames += frame(HEADER, channel, struct.pack(">HHQH", 60, 0, len(body), flags) + values)
    return frames + frame(BODY, channel, body) if body else frames


class Reader:
    """Decodes one frame's payload."""

    def __init__(self, payload: bytes, rename: Rename) -> None:
        self.payload, self.rename, self.at = payload, rename, 0

    def take(self, size: int) -> bytes:
        self.at += size
        return self.payload[self.at - size : self.at]

    def value(self, kind: str) -> Any:
        if kind in NUMBERS:
            return NUMBERS[kind].unpack(self.take(NUMBERS[kind].size))[0]
        if kind == "V":
            return None
        size = self.value("B" if kind == "s" else "I")
        if kind in "sS":
            return self.rename(self.take(size).decode(errors="backslashreplace"))
        end = self.at + size
        if kind == "A":
            items = []
            while self.at < end:
                items.append(self.typed())
            return items
        table = {}
        while self.at < end:
            key = self.value("s")
            table[f"{key} (again)" if key in table else key] = self.typed()
        return table

    def typed(self) -> list[Any]:
        letter = self.take(1).decode()
        return [letter, self.value(KINDS[letter])]

    def method(self) -> Data:
        name, fields = BY_ID[self.take(4)]
        method = {"method": name}
        bits = bit = 0
        for field, kind in fields:
            if kind == "?":
                bits = bits if bit else self.value("B")
                value, bit = bool(bits >> bit & 1), bit + 1
            else:
                value, bit = self.value(kind), 0
            if value:
                method[field] = value
        return method

    def header(self) -> tuple[int, Data]:
        """The size of the body, and the properties."""
        self.take(4)
        size, flags = self.value("Q"), self.value("H")
        return size, {
            name: self.value(kind)
            for index, (name, kind) in enumerate(PROPERTIES)
            if flags & 0x8000 >> index
        }
