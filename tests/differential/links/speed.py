"""How fast each kind of link empties a backlog, from one vhost to another over TCP on loopback."""

import asyncio
import time

import pika
from api import PREFIX
from sites import Site, eventually

BODY = bytes(100)


async def fill(site: Site, exchange: str, count: int, delivery_mode: int) -> None:
    properties = pika.BasicProperties(delivery_mode=delivery_mode)
    frames = [
        pika.frame.Method(1, pika.spec.Basic.Publish(exchange=exchange, routing_key="q")),
        pika.frame.Header(1, len(BODY), properties),
        pika.frame.Body(1, BODY),
    ]
    connection = await site.api.connect("guest", "guest", "@from")
    await connection.open_channel(1)
    for _ in range(count // 1000):
        connection.transport.write(b"".join(frame.marshal() for frame in frames) * 1000)
        connection.ask(1)
        await connection.replies()
    connection.transport.close()


def measure(site: Site, kind: str, count: int, delivery_mode: int) -> float:
    """A federated queue needs a consumer, for which a second shovel, to nowhere, stands in."""
    must, uri = site.api.must, f"amqp://127.0.0.1:{site.port}/@from"
    for vhost in ("@from", "@to"):
        must("PUT", f"vhosts/{vhost}")
        must("PUT", f"queues/{vhost}/q", {"durable": True})
    must("POST", "bindings/@to/e/amq.direct/q/q", {"routing_key": "q"})
    upstream = {"value": {"uri": uri, "resource-cleanup-mode": "never"}}
    must("PUT", "parameters/federation-upstream/@to/up", upstream)
    pattern = "^q$" if kind == "queue" else "^amq.direct$"
    start = "policies/@to/p", {"pattern": pattern, "definition": {"federation-upstream": "up"}}
    backlog = "q"
    if kind == "shovel":
        value = {"src-uri": uri, "src-queue": "q", "dest-uri": "amqp:///@to", "dest-queue": "q"}
        start = "parameters/shovel/@to/s", {"value": value}
    elif kind == "queue":
        value = {"src-uri": "amqp:///@to", "src-queue": "q", "dest-uri": "amqp:///@to"}
        value |= {"dest-exchange": "amq.fanout", "ack-mode": "no-ack"}
        must("PUT", "parameters/shovel/@to/sink", {"value": value})
    else:
        must("PUT", *start)
        bindings = "exchanges/@from/amq.direct/bindings/source"
        eventually("it is bound upstream", lambda: must("GET", bindings))
        must("DELETE", start[0])
        backlog = f"federation: amq.direct -> {must('GET', 'cluster-name')['name']}"
        backlog += f":{PREFIX}to:amq.direct"
    with site.channel(f"{PREFIX}from") as channel:

        def declared() -> pika.spec.Queue.DeclareOk:
            return channel.queue_declare(backlog, passive=True).method

        eventually("nothing consumes", lambda: declared().consumer_count == 0)
        asyncio.run(fill(site, "amq.direct" * (kind == "exchange"), count, delivery_mode))
        eventually("the backlog is whole", lambda: declared().message_count == count)
        must("PUT", *start)
        eventually("the link has begun", lambda: declared().message_count < count)
        left, began = declared().message_count, time.monotonic()
        eventually("the backlog is gone", lambda: declared().message_count == 0)
        rate = left / (time.monotonic() - began)
    site.api.clear()
    return rate


def run(ours: Site, theirs: Site, count: int) -> None:
    """RabbitMQ gets a tenth as many messages, to take about as long."""
    for kind in ("shovel", "exchange", "queue"):
        for delivery_mode, name in ((1, "transient"), (2, "persistent")):
            own = measure(ours, kind, count * 10_000, delivery_mode)
            other = measure(theirs, kind, count * 1000, delivery_mode)
            print(f"{kind}, {name}: {own:,.0f}/s against {other:,.0f}/s, {own / other:.1f} times")
