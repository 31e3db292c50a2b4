"""Counts what RabbitMQ did in a transcript, to show that the features fire."""

from collections import Counter
from collections.abc import Iterator

from codec import Data
from model import REPLY_TO, events
from values import HASH


def of_step(step: Data, outcome: Data) -> Iterator[str]:
    yield "steps: all"
    if step.get("wait") and step.get("settle"):
        yield "steps: with a wait"
    for method in step["do"]:
        yield f"sent: {method['method']}"
    first = step["do"][0]
    for _, event in events(outcome):
        match event["method"]:
            case "channel.close" | "connection.close":
                yield f"errors: {event['method'].split('.')[0]} {event['code']}"
            case "basic.deliver" | "basic.get-ok":
                yield from of_delivery(event)
            case "basic.ack" | "basic.nack" | "basic.return" | "basic.cancel" | "tx.commit-ok":
                yield f"received: {event['method']}"
            case "queue.declare-ok" | "exchange.declare-ok" | "basic.consume-ok":
                yield from (f"accepted: {name}" for name in step["do"][-1].get("arguments", {}))
                if first.get("type") == HASH:
                    yield f"accepted: {HASH}"
                if first.get("arguments", {}).get("x-queue-type") == ["S", "quorum"]:
                    yield "accepted: quorum"
    if outcome.get("@lapse") == 404:
        yield "steps: a queue expired"


def of_delivery(event: Data) -> Iterator[str]:
    headers = event["properties"].get("headers", {})
    yield "deliveries: all"
    marks = {
        "redelivered": "redelivered" in event,
        "with a priority": "priority" in event["properties"],
        "with CC": "CC" in headers,
        "with a delivery count": "x-delivery-count" in headers,
        "direct replies": event.get("key", "").startswith(REPLY_TO),
    }
    yield from (f"deliveries: {name}" for name, is_so in marks.items() if is_so)
    if "x-last-death-exchange" in headers:
        yield f"dead letters delivered: {headers['x-last-death-reason'][1]}"
        letter, deaths = headers["x-death"]
        tables = [death for kind, death in deaths if kind == "F"] if letter == "A" else []
        if len(tables) > 1:
            yield "dead letters delivered: with several deaths"
        if any(death["count"][1] > 1 for death in tables):
            yield "dead letters delivered: with a count above 1"


def count(transcript: list[list[Data]]) -> Counter[str]:
    return Counter(name for step, outcome in transcript for name in of_step(step, outcome))


def summary(counts: Counter[str]) -> str:
    groups: dict[str, list[str]] = {}
    for name, number in sorted(counts.items()):
        group, item = name.split(": ")
        groups.setdefault(group, []).append(f"{item} {number}")
    return "\n".join(f"{group}: {', '.join(items)}" for group, items in groups.items())
