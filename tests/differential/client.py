"""A connection that sends any method and notes all that comes back."""

import asyncio
import re
import secrets
from collections.abc import Callable
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

from codec import BODY, HEADER, METHOD, WITH_CONTENT, Data, Reader, encode

REPLY_SECONDS = 60
GENERATED = re.compile(r"amq\.(gen-|ctag-|rabbitmq\.reply-to\.)[\w+/=.-]+")
CAPABILITIES = {"capabilities": ["F", {"consumer_cancel_notify": ["t", True]}]}


class Names:
    """Translates between a transcript's names and those of one run on one broker.

    "@" stands for the run's own prefix. Names that the broker makes up are numbered.
    """

    def __init__(self) -> None:
        self.prefix = f"d{secrets.token_hex(5)}-"
        self.aliases: dict[str, str] = {}
        self.generated: dict[str, str] = {}

    def outward(self, text: str) -> str:
        return self.generated.get(text) or text.replace("@", self.prefix)

    def inward(self, text: str) -> str:
        text = text.replace(self.prefix, "@")
        return GENERATED.sub(self.alias, text) if "amq." in text else text

    def alias(self, match: re.Match[str]) -> str:
        if match[0] not in self.aliases:
            alias = f"amq.{match[1]}{len(self.aliases)}"
            self.aliases[match[0]], self.generated[alias] = alias, match[0]
        return self.aliases[match[0]]


@dataclass
class Channel:
    open: bool = True
    replies_due: int = 0
    confirming: bool = False
    published: int = 0
    unconfirmed: set[int] = field(default_factory=set)
    partial: Data = field(default_factory=dict)
    bytes_due: int = 0


def has_reply(method: Data) -> bool:
    one_way = ("basic.publish", "basic.ack", "basic.nack", "basic.reject")
    return not method.get("nowait") and method["method"] not in one_way


class Connection(asyncio.Protocol):
    """Hands each event to `note` with its channel. A confirm is one event for each message."""

    def __init__(self, names: Names, note: Callable[[int, Data], None]) -> None:
        self.names, self.note = names, note
        self.channels = {0: Channel()}
        self.open = True
        self.input = self.output = b""
        self.questions: dict[tuple[int, str | None], bytes] = {}
        self.decoded: dict[bytes, Data] = {}
        self.waiter: asyncio.Future[None] | None = None

    async def connect(self, url: str) -> None:
        parts = urlsplit(url)
        self.transport, _ = await asyncio.get_running_loop().create_connection(
            lambda: self, parts.hostname, parts.port or 5672
        )
        login = f"\0{unquote(parts.username or 'guest')}\0{unquote(parts.password or 'guest')}"
        start = {"client": CAPABILITIES, "mechanism": "PLAIN", "response": login, "locale": "en_US"}
        tune = {"method": "connection.tune-ok", "channel_max": 2047, "frame_max": 131072}
        vhost = {"method": "connection.open", "vhost": unquote(parts.path[1:]) or "/"}
        for methods in ([], [{"method": "connection.start-ok", **start}], [tune, vhost]):
            self.output = b"".join(encode(0, m, str) for m in methods) or b"AMQP\0\0\x09\x01"
            self.channels[0].replies_due = 1
            await self.replies()
        if not self.open:
            raise ConnectionError(f"{parts.hostname} refused the login")

    def is_open(self, number: int) -> bool:
        return self.open and number in self.channels and self.channels[number].open

    async def open_channel(self, number: int) -> None:
        if not self.is_open(number):
            self.channels[number] = Channel()
            self.send(number, {"method": "channel.open"})
            await self.replies()

    def send(self, number: int, method: Data) -> None:
        channel = self.channels[number]
        channel.replies_due += has_reply(method)
        if method["method"] == "confirm.select":
            channel.confirming = True
        elif method["method"] == "basic.publish" and channel.confirming:
            channel.published += 1
            channel.unconfirmed.add(channel.published)
        self.output += encode(number, method, self.names.outward)

    def ask(self, number: int, queue: str | None = None) -> None:
        """A round trip to a queue, or else to the channel. Most frames are these."""
        if (number, queue) not in self.questions:
            passive = {"method": "queue.declare", "queue": queue, "passive": True}
            method = passive if queue else {"method": "channel.flow", "active": True}
            self.questions[number, queue] = encode(number, method, self.names.outward)
        self.channels[number].replies_due += 1
        self.output += self.questions[number, queue]

    def flush(self) -> None:
        if self.output and not self.transport.is_closing():
            self.transport.write(self.output)
        self.output = b""

    def is_answered(self) -> bool:
        return not self.open or not any(
            channel.open and (channel.replies_due > 0 or channel.unconfirmed)
            for channel in self.channels.values()
        )

    async def replies(self) -> None:
        """Sends what is queued, and waits for every reply and confirm that is due."""
        self.flush()
        if not self.is_answered():
            self.waiter = asyncio.get_running_loop().create_future()
            async with asyncio.timeout(REPLY_SECONDS):
                await self.waiter

    def wake(self) -> None:
        if self.waiter and not self.waiter.done() and self.is_answered():
            self.waiter.set_result(None)

    def connection_lost(self, exc: Exception | None) -> None:
        if self.open:
            self.open = False
            self.note(0, {"method": "hang-up"})
        self.wake()

    def data_received(self, data: bytes) -> None:
        data, at = self.input + data, 0
        while len(data) - at >= 8:
            end = at + 7 + int.from_bytes(data[at + 3 : at + 7], "big")
            if end >= len(data):
                break
            self.on_frame(data[at], data[at + 1] << 8 | data[at + 2], data[at + 7 : end])
            at = end + 1
        self.input = data[at:]
        self.wake()

    def on_frame(self, kind: int, number: int, payload: bytes) -> None:
        channel = self.channels[number]
        if kind == METHOD:
            if payload not in self.decoded:
                self.decoded[payload] = Reader(payload, self.names.inward).method()
            channel.partial = dict(self.decoded[payload])
            if channel.partial["method"] not in WITH_CONTENT:
                self.on_method(number, channel.partial)
            return
        if kind == HEADER:
            channel.bytes_due, properties = Reader(payload, self.names.inward).header()
            channel.partial |= {"properties": properties, "body": ""}
        elif kind == BODY:
            channel.partial["body"] += payload.decode("latin-1")
            channel.bytes_due -= len(payload)
        else:
            return
        if channel.bytes_due <= 0:
            self.on_method(number, channel.partial)

    def on_method(self, number: int, method: Data) -> None:
        channel, name = self.channels[number], method["method"]
        if name in ("basic.ack", "basic.nack"):
            last = method["tag"]
            earlier = {tag for tag in channel.unconfirmed if tag < last and "multiple" in method}
            for tag in earlier | {last}:
                channel.unconfirmed.discard(tag)
                self.note(number, {"method": name, "tag": tag})
            return
        if name in ("channel.close", "connection.close"):
            self.output += encode(number, {"method": f"{name}-ok"}, str)
            self.flush()
        if name.startswith("channel.close"):
            channel.open = False
        elif name.startswith("connection.close"):
            self.open = False
            self.transport.close()
        elif name not in ("basic.deliver", "basic.return", "basic.cancel"):
            channel.replies_due -= 1
        if name not in ("channel.open-ok", "channel.flow-ok") and (number or "close" in name):
            self.note(number, method)
