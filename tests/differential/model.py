"""What the generator knows of the broker from the outcomes so far.

It predicts no outcome. It only has to make steps likely to do something, so its bindings may
include some that are gone.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from codec import Data

REPLY_TO = "amq.rabbitmq.reply-to"
SETTLEMENTS = ("basic.ack", "basic.nack", "basic.reject")


def argument(method: Data, name: str) -> Any:
    return method.get("arguments", {}).get(name, [None, None])[1]


def routing_keys(publish: Data) -> set[str]:
    headers = publish["properties"].get("headers", {})
    lists = [headers[name][1] for name in ("CC", "BCC") if headers.get(name, "V")[0] == "A"]
    return {publish["key"]} | {key for items in lists for letter, key in items if letter == "S"}


def topic_matches(pattern: str, key: str) -> bool:
    words = {"*": r"\.[^.]*", "#": r"(\.[^.]*)*"}
    expression = "".join(words.get(word, re.escape(f".{word}")) for word in pattern.split("."))
    return not key or bool(re.fullmatch(expression, f".{key}"))


def is_high_priority(method: Data) -> bool:
    """To a quorum queue, which has two priorities."""
    return method.get("properties", {}).get("priority", 0) > 4


def identity(delivery: Data) -> str:
    """A dead letter is another message than the one that died."""
    return f"{delivery['body']} {delivery['properties'].get('headers', {}).get('x-death')}"


def events(outcome: Data) -> Iterator[tuple[int, Data]]:
    """Each event with its channel, replies first."""
    for key in sorted((key for key in outcome if " " in key), key=lambda key: "replies" not in key):
        for event in outcome[key]:
            yield int(key.split()[0]), event


@dataclass
class Queue:
    declare: Data
    side: int
    messages: int = 0
    # Of any message that may have entered it.
    keys: set[str] = field(default_factory=set)
    has_expirations: bool = False
    # How many of its messages may be ones that were given back.
    returned: int = 0
    # How often it has delivered each message.
    delivered: Counter[str] = field(default_factory=Counter)

    def has(self, *names: str) -> bool:
        return any(name in self.declare["arguments"] for name in names)

    @property
    def is_quorum(self) -> bool:
        return argument(self.declare, "x-queue-type") == "quorum"

    @property
    def is_limited(self) -> bool:
        return self.has("x-max-length", "x-max-length-bytes")

    @property
    def spills(self) -> bool:
        """Whether it may drop a message that nobody rejected."""
        ttl = argument(self.declare, "x-message-ttl")
        expires = self.has_expirations or (ttl is not None and ttl < 1000)
        return expires or self.is_limited or self.has("x-delivery-limit")


@dataclass
class Delivery:
    queue: str
    consumer: str
    # Whether the tags below its own are the same messages on every run.
    is_ordered: bool
    is_redelivered: bool


@dataclass
class Channel:
    mode: str = ""
    has_shared_prefetch: bool = False
    consumers: dict[str, Data] = field(default_factory=dict)
    unacked: dict[int, Delivery] = field(default_factory=dict)
    # The open transaction: publishes with their queues, and settlements with their deliveries.
    publishes: list[tuple[Data, set[str]]] = field(default_factory=list)
    settlements: list[tuple[Data, dict[int, Delivery]]] = field(default_factory=list)

    def covered_by(self, method: Data) -> dict[int, Delivery]:
        last = method.get("tag", 0)
        if method.get("multiple") and (last == 0 or last in self.unacked):
            return {tag: held for tag, held in self.unacked.items() if not last or tag <= last}
        return {last: self.unacked[last]} if last in self.unacked else {}

    def held(self) -> list[Delivery]:
        settled = [held for _, covered in self.settlements for held in covered.values()]
        return [*self.unacked.values(), *settled]


class Model:
    def __init__(self) -> None:
        self.queues: dict[str, Queue] = {}
        self.exchanges: dict[str, Data] = {}
        self.bindings: list[Data] = []
        self.channels: dict[int, Channel] = defaultdict(Channel)
        self.former_quorum_queues: set[str] = set()
        self.has_high_priorities = False
        self.received: list[Data] = []
        self.reply_addresses: list[str] = []

    def consumers_of(self, queue: str) -> list[Data]:
        consumers = (c for channel in self.channels.values() for c in channel.consumers.values())
        return [consumer for consumer in consumers if consumer["queue"] == queue]

    def is_quorum(self, queue: str) -> bool:
        return queue in self.queues and self.queues[queue].is_quorum

    def route(self, exchange: str, keys: set[str]) -> set[str]:
        """Every queue that a message with these keys may reach."""
        queues, exchanges = set(), [exchange]
        for name in exchanges:
            if name == "":
                queues |= keys & self.queues.keys()
            declare = self.exchanges.get(name, {})
            kind, following = declare.get("type"), [argument(declare, "alternate-exchange")]
            for binding in self.bindings:
                if (
                    binding["source"] != name
                    or (kind == "direct" and binding["key"] not in keys)
                    or (kind == "topic" and not any(topic_matches(binding["key"], k) for k in keys))
                ):
                    continue
                if binding["method"] == "queue.bind":
                    queues.add(binding["destination"])
                else:
                    following.append(binding["destination"])
            exchanges += {x for x in following if isinstance(x, str)} - set(exchanges)
        return queues

    def closed_by(self, outcome: Data) -> list[int]:
        closers = {on for on, event in events(outcome) if ".close" in event["method"]}
        return [on for on in self.channels if on in closers or on // 10 * 10 in closers]

    def given_back(self, step: Data, closed: list[int]) -> list[Delivery]:
        channel, method = self.channels[step["on"]], step["do"][-1]
        if closed:
            return [held for on in closed for held in self.channels[on].held()]
        if method["method"] == "basic.recover":
            return list(channel.unacked.values())
        if method["method"] == "tx.commit":
            settlements = channel.settlements
        else:
            settlements = [(method, channel.covered_by(method))] if channel.mode != "tx" else []
        return [held for m, covered in settlements if "requeue" in m for held in covered.values()]

    def learn(self, step: Data, outcome: Data) -> None:
        closed = self.closed_by(outcome)
        for held in self.given_back(step, closed):
            if held.queue in self.queues:
                self.queues[held.queue].returned += 1
        if step["on"] not in closed:
            for method in step["do"]:
                self.learn_method(step["on"], method, outcome.get(f"{step['on']} replies", []))
        elif any("no exchange" in event.get("text", "") for _, event in events(outcome)):
            for name in list(self.exchanges):
                if any(f"'{name}'" in event.get("text", "") for _, event in events(outcome)):
                    self.forget(self.exchanges, name)
        for on, event in events(outcome):
            if event["method"] == "basic.cancel":
                self.channels[on].consumers.pop(event["consumer"], None)
            elif event["method"] in ("basic.deliver", "basic.get-ok"):
                self.learn_delivery(on, event, step, outcome)
        for on in closed:
            del self.channels[on]
        for name in list(self.queues):
            if outcome.get(name) == 404:
                if self.queues[name].is_quorum:
                    self.former_quorum_queues.add(name)
                self.forget(self.queues, name)
            elif name in outcome:
                queue = self.queues[name]
                queue.messages = outcome[name][0]
                queue.returned = min(queue.returned, queue.messages)

    def forget(self, among: dict[str, Any], name: str) -> None:
        among.pop(name, None)
        self.bindings = [b for b in self.bindings if name not in (b["source"], b["destination"])]

    def learn_delivery(self, on: int, event: Data, step: Data, outcome: Data) -> None:
        channel, consumer = self.channels[on], event.get("consumer", "")
        request = channel.consumers.get(consumer, {"no_ack": True}) if consumer else step["do"][0]
        if not request.get("no_ack"):
            is_ordered = len({e.get("consumer") for e in outcome[f"{on} deliveries"]}) == 1
            channel.unacked[event["tag"]] = Delivery(
                request["queue"],
                consumer or f"get {event['tag']}",
                is_ordered,
                "redelivered" in event,
            )
        if request.get("queue") in self.queues:
            queue = self.queues[request["queue"]]
            queue.delivered[identity(event)] += 1
            queue.returned = max(queue.returned - 1, 0)
        self.received.append(event)
        if event["properties"].get("reply_to", "").startswith(f"{REPLY_TO}."):
            self.reply_addresses.append(event["properties"]["reply_to"])

    def learn_method(self, on: int, method: Data, replies: list[Data]) -> None:
        channel, name = self.channels[on], method["method"]
        self.has_high_priorities |= is_high_priority(method)
        reply = next((event for event in replies if event["method"] == f"{name}-ok"), method)
        match name:
            case "queue.declare" if not method.get("passive") and REPLY_TO not in reply["queue"]:
                declare = method | {"queue": reply["queue"]}
                self.queues.setdefault(reply["queue"], Queue(declare, on // 10))
            case "exchange.declare" if not method.get("passive"):
                self.exchanges[method["exchange"]] = method
            case "exchange.delete":
                self.forget(self.exchanges, method["exchange"])
            case "queue.bind" | "exchange.bind":
                self.bindings.append(method)
            case "queue.unbind" | "exchange.unbind":
                bind = method | {"method": name.replace("unbind", "bind")}
                self.bindings = [binding for binding in self.bindings if binding != bind]
            case "basic.consume":
                channel.consumers[reply["consumer"]] = method
            case "basic.cancel":
                channel.consumers.pop(method["consumer"], None)
            case "basic.qos":
                channel.has_shared_prefetch = bool(method.get("shared") and method.get("count"))
            case "basic.publish" if channel.mode == "tx":
                targets = self.route(method["exchange"], routing_keys(method))
                channel.publishes.append((method, targets))
            case "basic.ack" | "basic.nack" | "basic.reject":
                covered = channel.covered_by(method)
                for tag in covered:
                    del channel.unacked[tag]
                if channel.mode == "tx":
                    channel.settlements.append((method, covered))
            case "basic.recover":
                channel.unacked.clear()
            case "confirm.select" | "tx.select":
                channel.mode = name.split(".")[0]
            case "tx.commit" | "tx.rollback":
                for _, covered in channel.settlements if name == "tx.rollback" else []:
                    channel.unacked |= covered
                channel.publishes, channel.settlements = [], []
