"""Which steps have no single right outcome, because processes race in RabbitMQ."""

from dataclasses import dataclass

from codec import Data
from model import SETTLEMENTS, Delivery, Model, argument, routing_keys


@dataclass(frozen=True)
class Push:
    """One ordered stream of work for a queue."""

    queue: str
    messages: int = 1
    rejects: bool = False


def publishing(model: Model, publishes: list[tuple[Data, set[str]]]) -> list[Push]:
    counts: dict[str, int] = {}
    for publish, targets in publishes:
        for name in sorted(targets & model.queues.keys()):
            queue = model.queues[name]
            queue.keys |= routing_keys(publish)
            queue.has_expirations |= 0 < len(publish["properties"].get("expiration", "")) < 4
            counts[name] = counts.get(name, 0) + 1
    return [Push(name, count) for name, count in counts.items()]


def settling(method: Data, deliveries: list[Delivery]) -> list[Push]:
    """A channel tells a queue about each consumer's deliveries separately."""
    rejects = method["method"] != "basic.ack" and not method.get("requeue")
    groups = [(held.queue, held.consumer) for held in deliveries]
    return [Push(group[0], groups.count(group), rejects) for group in sorted(set(groups))]


def closing(model: Model, on: int) -> list[Push]:
    """A classic queue takes back a channel's deliveries at once, a quorum queue by consumer."""
    channel, pushes = model.channels[on], []
    for name, queue in model.queues.items():
        if not (queue.spills or model.consumers_of(name)):
            continue
        holders = [held.consumer for held in channel.held() if held.queue == name]
        consumers = [tag for tag, method in channel.consumers.items() if method["queue"] == name]
        groups = len({*holders, *consumers})
        messages = len(holders) + (len(consumers) if queue.has("x-single-active-consumer") else 0)
        pushes += [Push(name, messages)] * (groups if queue.is_quorum else min(groups, 1))
    return pushes


def pushes_of(model: Model, step: Data) -> list[Push]:
    channel, method = model.channels[step["on"]], step["do"][-1]
    name = method["method"]
    if name == "basic.publish" and channel.mode != "tx":
        routed = [(m, model.route(m["exchange"], routing_keys(m))) for m in step["do"]]
        return publishing(model, routed)
    if name in SETTLEMENTS and channel.mode != "tx":
        return settling(method, list(channel.covered_by(method).values()))
    if name == "basic.recover":
        return settling(method, list(channel.unacked.values()))
    if name == "tx.commit":
        settled = [p for m, held in channel.settlements for p in settling(m, list(held.values()))]
        return publishing(model, channel.publishes) + settled
    if name in ("basic.get", "basic.consume"):
        return [Push(method["queue"])]
    if name == "basic.cancel" and method["consumer"] in channel.consumers:
        return [Push(channel.consumers[method["consumer"]]["queue"])]
    return []


def streams_meet(model: Model, pushes: list[Push]) -> bool:
    """Whether two streams, of work or of the dead letters that it causes, may reach one queue."""
    pushes = [push for push in pushes if push.queue in model.queues]
    reached = {push.queue for push in pushes}

    def follow(path: list[str], is_burst: bool, rejects: bool) -> bool:
        queue = model.queues[path[-1]]
        exchange = argument(queue.declare, "x-dead-letter-exchange")
        if exchange is None or not (rejects or queue.spills):
            return False
        key = argument(queue.declare, "x-dead-letter-routing-key")
        keys = set(queue.keys) if key is None else {key}
        for name in sorted(model.route(exchange, keys) & model.queues.keys()):
            model.queues[name].keys |= keys
            if name in path:
                # Only a length limit sends round a message that the cycle check lets through.
                if is_burst and any(model.queues[member].is_limited for member in path):
                    return True
                continue
            if name in reached:
                return True
            reached.add(name)
            if follow([*path, name], is_burst or queue.has_expirations, False):
                return True
        return False

    for name in sorted(reached):
        own = [push for push in pushes if push.queue == name]
        if len(own) > 1 and (model.queues[name].spills or model.consumers_of(name)):
            return True
        messages = sum(push.messages for push in own)
        if messages and follow([name], messages > 1, any(push.rejects for push in own)):
            return True
    return False


def is_racy(model: Model, step: Data, closed: list[int]) -> bool:
    """Whether the step races, if it closes these channels."""
    is_commit = step["do"][0]["method"] == "tx.commit"
    pushes = pushes_of(model, step) if is_commit or not closed else []
    pushes += [push for on in closed for push in closing(model, on)]
    # A commit that fails may or may not deliver to its own channel first.
    listening = [c["queue"] for on in closed for c in model.channels[on].consumers.values()]
    if listening and is_commit:
        return True
    # The room that a reject makes under a channel-wide prefetch races with its dead letter.
    channel = model.channels[step["on"]]
    if channel.has_shared_prefetch and any(push.rejects for push in pushes):
        consumed = [model.queues.get(each["queue"]) for each in channel.consumers.values()]
        if any(queue and (queue.spills or queue.has("x-max-priority")) for queue in consumed):
            return True
    return streams_meet(model, pushes)
