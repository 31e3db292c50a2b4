"""Performs steps on a broker, and says what each came to once the broker is at rest.

A step is {"on": channel, "do": [methods]}, and may ask to "settle" or to "wait" some milliseconds.
Channels 1 to 8 are on one connection and 11 to 18 on another; both open again when next used.
An outcome maps a queue's name to its counts, and "CHANNEL STREAM" to events.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any, Self

from client import Connection, Names, has_reply
from codec import Data

PROBE = 9
STREAMS = {
    "basic.deliver": "deliveries",
    "basic.get-ok": "deliveries",
    "basic.ack": "confirms",
    "basic.nack": "confirms",
    "basic.cancel": "cancels",
}
NOW = 1_000_000_000
PATIENCE_SECONDS = 3


def stop_clock(item: list[Any]) -> None:
    """Replaces each timestamp of the last hour in a typed value."""
    letter, value = item
    if letter == "T" and abs(value - time.time()) < 3600:
        item[1] = NOW
    elif letter in "AF":
        for inner in value.values() if letter == "F" else value:
            stop_clock(inner)


class Session:
    """One run of one sequence. It deletes what it declared when it ends."""

    def __init__(self, url: str, log_fence: str | None = None) -> None:
        """`log_fence` names a quorum queue, whose purge goes through the log that all share."""
        self.url, self.log_fence = url, log_fence
        self.names = Names()
        self.connections: dict[int, Connection] = {}
        self.events: list[tuple[int, Data]] = []
        self.counts: Data = {}
        self.probes: dict[int, list[str]] = {}
        # Each queue, with the connection that may ask about it.
        self.queues: dict[str, int] = {}
        self.quorum_queues: set[str] = set()
        self.exchanges: set[str] = set()
        self.wire_tags: dict[int, dict[int, int]] = defaultdict(dict)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, error: type[BaseException] | None, *_: object) -> None:
        try:
            if error is None:
                await self.clean_up()
        finally:
            for connection in self.connections.values():
                connection.transport.abort()

    async def clean_up(self) -> None:
        doomed = [(side, "queue", name) for name, side in self.queues.items()]
        for side, kind, name in doomed + [(0, "exchange", name) for name in self.exchanges]:
            connection = await self.channel(side * 10 + PROBE - 1)
            connection.send(PROBE - 1, {"method": f"{kind}.delete", kind: name})
        for connection in self.connections.values():
            await connection.replies()
            connection.send(0, {"method": "connection.close", "code": 200})
            await connection.replies()

    async def channel(self, channel: int) -> Connection:
        side, number = divmod(channel, 10)
        if side not in self.connections or not self.connections[side].open:
            self.connections[side] = Connection(self.names, partial(self.note, side))
            await self.connections[side].connect(self.url)
        if not self.connections[side].is_open(number):
            self.wire_tags.pop(channel, None)
            await self.connections[side].open_channel(number)
        return self.connections[side]

    def note(self, side: int, number: int, event: Data) -> None:
        if number != PROBE:
            stop_clock(["F", event.get("properties", {}).get("headers", {})])
            self.events.append((side * 10 + number, event))
        elif event["method"] == "queue.declare-ok":
            counts = [event.get("messages", 0), event.get("consumers", 0)]
            self.counts[self.probes[side].pop(0)] = counts
        elif event["method"] == "channel.close":
            self.counts[self.probes[side].pop(0)] = event["code"]

    async def perform(self, step: Data, is_expected: Callable[[Data], bool] | None = None) -> Data:
        """Given `is_expected`, waits some time for an outcome that satisfies it."""
        connection, number = await self.channel(step["on"]), step["on"] % 10
        self.counts = {}
        for method in step["do"]:
            if "tag" in method:
                tag = self.wire_tags[step["on"]].get(method["tag"], method["tag"])
                method = method | {"tag": tag}
            connection.send(0 if method["method"] == "connection.close" else number, method)
        if not has_reply(step["do"][-1]):
            connection.ask(number)
        await connection.replies()
        self.note_declarations(step)
        if step.get("settle") or not connection.is_open(number):
            await self.settle(step.get("wait", 0) / 1000)
            deadline, pause = time.monotonic() + PATIENCE_SECONDS, 0.002
            while is_expected and not is_expected(self.outcome()) and time.monotonic() < deadline:
                await asyncio.sleep(pause)
                await self.settle(0)
                pause *= 2
        outcome = self.outcome()
        self.events = []
        return outcome

    def note_declarations(self, step: Data) -> None:
        method = step["do"][0]
        if method.get("passive"):
            return
        if method["method"] == "exchange.declare" and method["exchange"].startswith("@"):
            self.exchanges.add(method["exchange"])
        for _, event in self.events:
            if event["method"] == "queue.declare-ok" and "reply-to" not in event["queue"]:
                self.queues[event["queue"]] = step["on"] // 10 if "exclusive" in method else 0
                if method.get("arguments", {}).get("x-queue-type") == ["S", "quorum"]:
                    self.quorum_queues.add(event["queue"])

    async def settle(self, wait_seconds: float) -> None:
        """Makes round trips to every queue and channel until they bring nothing new."""
        # A quorum queue answers from its applied state, and applies a TTL of 0 a millisecond late.
        has_log = self.log_fence and not self.quorum_queues.isdisjoint(self.queues)
        before, unchanged = None, 0
        while unchanged < (2 if has_log else 1):
            if wait_seconds or has_log:
                await asyncio.sleep(wait_seconds or 0.002)
            if has_log:
                connection = await self.channel(PROBE)
                connection.send(PROBE, {"method": "queue.purge", "queue": self.log_fence})
                await connection.replies()
            is_whole = await self.round_trip()
            after = (len(self.events), dict(self.counts))
            unchanged = unchanged + 1 if is_whole and after == before else 0
            before = after

    async def round_trip(self) -> bool:
        """Returns whether every queue answered. The first that is gone closes the probe."""
        self.probes = defaultdict(list)
        for name, side in self.queues.items():
            self.probes[side].append(name)
        for side, names in self.probes.items():
            connection = await self.channel(side * 10 + PROBE)
            for name in names:
                connection.ask(PROBE, name)
        for connection in self.connections.values():
            for number in connection.channels:
                if 0 < number < PROBE and connection.is_open(number):
                    connection.ask(number)
            connection.flush()
        for connection in self.connections.values():
            await connection.replies()
        refused = [name for name in self.queues if isinstance(self.counts.get(name, 0), int)]
        for name in refused:
            if self.counts.get(name) == 404:
                del self.queues[name]
        return not refused

    def outcome(self) -> Data:
        streams = defaultdict(list)
        for channel, event in self.events:
            streams[channel, STREAMS.get(event["method"], "replies")].append(event)
        outcome = dict(self.counts)
        for (channel, stream), events in streams.items():
            if stream == "deliveries":
                events = self.in_consumer_order(channel, events)
            elif stream != "replies":
                # Queues confirm and cancel independently of each other.
                events.sort(key=lambda event: event.get("tag") or event["consumer"])
            outcome[f"{channel} {stream}"] = events
        return outcome

    def in_consumer_order(self, channel: int, deliveries: list[Data]) -> list[Data]:
        """Deliveries to different consumers race, so the step's tags are dealt out again."""
        ordered = sorted(deliveries, key=lambda delivery: delivery.get("consumer", ""))
        pairs = [(slot["tag"], event) for slot, event in zip(deliveries, ordered, strict=True)]
        self.wire_tags[channel] |= {tag: event["tag"] for tag, event in pairs}
        return [event | {"tag": tag} for tag, event in pairs]
