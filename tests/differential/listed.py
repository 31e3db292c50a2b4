"""The differences that docs/compatibility.md lists: steps to leave out, and outcomes to amend."""

import json
from copy import deepcopy

from codec import Data
from model import (
    REPLY_TO,
    Channel,
    Delivery,
    Model,
    argument,
    events,
    identity,
    is_high_priority,
    routing_keys,
)
from values import HASH


def is_listed(model: Model, step: Data, closed: list[int]) -> bool:
    """Whether the brokers would part ways at this step, if it closes these channels."""
    parts = (is_listed_method(model, model.channels[step["on"]], method) for method in step["do"])
    return any(parts) or reorders_quorum_queue(model, model.given_back(step, closed))


def is_listed_method(model: Model, channel: Channel, method: Data) -> bool:
    match method["method"]:
        case "basic.consume" if model.is_quorum(method["queue"]) and (
            channel.has_shared_prefetch or has_rival(model, method)
        ):
            return True
        case "basic.consume" if "no_ack" in method and channel.has_shared_prefetch:
            return method["queue"] != REPLY_TO
        case "basic.consume":
            return channel.consumers.get(method["consumer"], {}).get("queue") == REPLY_TO
        case "basic.qos" if method.get("shared"):
            has_gets = any(held.consumer.startswith("get ") for held in channel.held())
            consumers = channel.consumers.values()
            return has_gets or any(model.is_quorum(c["queue"]) or "no_ack" in c for c in consumers)
        case "basic.nack" if "requeue" not in method:
            names = [held.queue for held in channel.covered_by(method).values()]
            queues = [queue for name, queue in model.queues.items() if names.count(name) > 1]
            return any(q.has("x-max-priority") and q.has("x-dead-letter-exchange") for q in queues)
        case "queue.declare" if method["queue"].startswith(f"{REPLY_TO}."):
            return any(each["queue"] == REPLY_TO for each in channel.consumers.values())
        case "queue.unbind" | "exchange.unbind":
            keys = {each["key"] for each in model.bindings if each["source"] == method["source"]}
            return model.exchanges.get(method["source"], {}).get("type") == HASH and len(keys) > 1
        case "basic.publish" if is_high_priority(method) and any(
            queue.is_quorum and queue.returned for queue in model.queues.values()
        ):
            return True
        # `start_afresh` could not tell the publisher's count from the broker's.
        case "basic.publish" if "x-delivery-count" in method["properties"].get(
            "headers", {}
        ) and any(
            queue.is_quorum and queue.has("x-dead-letter-exchange")
            for queue in model.queues.values()
        ):
            return True
        case "basic.publish" if method["properties"].get("expiration") == "0":
            targets = model.route(method["exchange"], routing_keys(method)) & model.queues.keys()
            overtakes = any(model.queues[name].has("x-max-priority") for name in targets)
            return overtakes and bool(method["properties"].get("priority"))
    return False


def has_rival(model: Model, consume: Data) -> bool:
    """Whether the new consumer would take turns with another."""
    if argument(model.queues[consume["queue"]].declare, "x-single-active-consumer"):
        return False
    others = [argument(each, "x-priority") or 0 for each in model.consumers_of(consume["queue"])]
    return (argument(consume, "x-priority") or 0) in others


def reorders_quorum_queue(model: Model, deliveries: list[Delivery]) -> bool:
    """Whether the order in which these come back may not be the one that they had."""
    for name in filter(model.is_quorum, {held.queue for held in deliveries}):
        own = [held for held in deliveries if held.queue == name]
        is_run = all(held.consumer == own[0].consumer and not held.is_redelivered for held in own)
        has_others = model.queues[name].returned or model.has_high_priorities
        if has_others or (len(own) > 1 and not is_run):
            return True
    return False


def as_documented(model: Model, step: Data, outcome: Data) -> Data:
    """What shardmq should do where RabbitMQ did this. The model has learnt from the outcome."""
    if step["do"][0]["method"] == "exchange.declare":
        # Erlang quotes a name with a hyphen once more.
        outcome = json.loads(json.dumps(outcome).replace(f"''{HASH}''", f"'{HASH}'"))
    if not any(queue.is_quorum for queue in model.queues.values()):
        return outcome
    outcome = deepcopy(outcome)
    for name in filter(model.is_quorum, outcome):
        outcome[name][1] = len(model.consumers_of(name))
    for on, event in events(outcome):
        if event["method"] == "queue.declare-ok" and model.is_quorum(event["queue"]):
            consumers = len(model.consumers_of(event["queue"]))
            event.pop("consumers", None)
            event |= {"consumers": consumers} if consumers else {}
        if event["method"] == "basic.get-ok" and model.is_quorum(step["do"][0]["queue"]):
            queue = model.queues[step["do"][0]["queue"]]
            if queue.has_expirations and event.get("messages", 0) > queue.messages:
                del event["messages"]
                event |= {"messages": queue.messages} if queue.messages else {}
        if "redelivered" in event:
            request = model.channels[on].consumers.get(event.get("consumer"), step["do"][0])
            if model.is_quorum(request.get("queue")):
                start_afresh(model, request["queue"], event)
    return outcome


def start_afresh(model: Model, queue: str, delivery: Data) -> None:
    """A dead letter is new to the quorum queue that takes it."""
    headers = delivery["properties"]["headers"]
    if "x-death" in headers and model.queues[queue].delivered[identity(delivery)] == 1:
        del delivery["redelivered"], headers["x-delivery-count"]
