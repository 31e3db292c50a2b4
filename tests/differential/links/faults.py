"""Every kind of link, hosted by each broker, while connections are cut and brokers killed."""

import random
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass

import pika
from api import PREFIX
from sites import PATIENCE_SECONDS, UNLIMITED, Proxy, Site, eventually

VHOST = f"{PREFIX}links"
PER_ROUND = 300
PERSISTENT = pika.BasicProperties(delivery_mode=2)


@dataclass
class Flow:
    """From the exchange of this name at the source to the queue of this name at the destination."""

    name: str
    kind: str
    source: Site
    destination: Site
    proxy: Proxy
    # Of the entry that the link adds to a message.
    fields: list[str] | None = None

    def publish(self, numbers: range) -> None:
        with self.source.channel(VHOST) as channel:
            channel.tx_select()
            for number in numbers:
                channel.basic_publish(self.name, "k", b"%64d" % number, PERSISTENT)
            channel.tx_commit()

    def check(self, count: int) -> None:
        seen: Counter[int] = Counter()
        with self.destination.channel(VHOST) as channel:
            deliveries = channel.consume(self.name, True, inactivity_timeout=PATIENCE_SECONDS)
            while len(seen) < count:
                _, properties, body = next(deliveries)
                assert body, f"{self.name} lost {count - len(seen)} messages"
                seen[int(body)] += 1
        print(f"{self.name}: {count} arrived, {seen.total() - count} again")
        trail = "x-shovelled" if self.kind in ("push", "pull") else "x-received-from"
        self.fields = list(properties.headers[trail][0])


def make_flow(kind: str, host: Site, far: Site) -> Flow:
    name, proxy = f"{kind}-on-{host.name}", Proxy(far)
    source, destination = (host, far) if kind == "push" else (far, host)
    for site in (source, destination):
        site.api.must("PUT", f"exchanges/@links/{name}", {"type": "topic", "durable": True})
        if kind != "exchange" or site is destination:
            site.api.must("PUT", f"queues/@links/{name}", {"durable": True})
            site.api.must("POST", f"bindings/@links/e/{name}/q/{name}", {"routing_key": "*"})
    value: dict[str, object] = {"reconnect-delay": 1}
    if kind in ("push", "pull"):
        uris = [f"{proxy.uri}/@links", "amqp:///@links"]
        value |= dict(zip(("src-uri", "dest-uri"), uris[:: -1 if kind == "push" else 1]))
        value |= {"src-queue": name, "dest-queue": name, "dest-add-forward-headers": True}
        host.api.must("PUT", f"parameters/shovel/@links/{name}", {"value": value})
    else:
        # RabbitMQ would otherwise delete its queue upstream when its link restarts.
        value |= {"uri": proxy.uri, "resource-cleanup-mode": "never"}
        host.api.must("PUT", f"parameters/federation-upstream/@links/{name}", {"value": value})
        policy = {"pattern": f"^{name}$", "apply-to": f"{kind}s"}
        definition = {"definition": {"federation-upstream": name}}
        host.api.must("PUT", f"policies/@links/{name}", policy | definition)
    if kind == "exchange":
        bindings = f"exchanges/@links/{name}/bindings/source"
        eventually(f"{name} is bound upstream", lambda: far.api.must("GET", bindings))
    return Flow(name, kind, source, destination, proxy)


def strike(flows: list[Flow], numbers: range, victim: Site | None) -> None:
    with ExitStack() as stack:
        for flow in flows:
            flow.proxy.allow(random.randrange(12_000, 30_000))
            if flow.kind == "queue":
                # It makes the link draw messages, and gives them all back.
                channel = stack.enter_context(flow.destination.channel(VHOST))
                channel.basic_consume(flow.name, lambda *_: None)
            flow.publish(numbers)
        for flow in flows:
            eventually(f"{flow.name} stalls", lambda flow=flow: flow.proxy.budget == 0)
        if victim:
            victim.kill()
        for flow in flows:
            flow.proxy.cut()
    if victim:
        victim.start()


def check_pair(ours: Site, theirs: Site) -> None:
    """Two brokers that follow each other with hops to spare each get every message once."""
    for site, other in ((ours, theirs), (theirs, ours)):
        site.api.must("PUT", "queues/@links/pair", {"durable": True})
        site.api.must("POST", "bindings/@links/e/amq.topic/q/pair", {"routing_key": "#"})
        value = {"uri": f"amqp://127.0.0.1:{other.port}", "max-hops": 5}
        site.api.must("PUT", "parameters/federation-upstream/@links/pair", {"value": value})
        policy = {"pattern": r"^amq\.topic$", "definition": {"federation-upstream": "pair"}}
        site.api.must("PUT", "policies/@links/pair", policy)
    bindings = "exchanges/@links/amq.topic/bindings/source"
    for site in (ours, theirs):
        eventually("both are bound", lambda site=site: len(site.api.must("GET", bindings)) == 2)
    with ours.channel(VHOST) as one, theirs.channel(VHOST) as two:
        consumers = [it.consume("pair", True, inactivity_timeout=60) for it in (one, two)]
        for number, channel in enumerate([one, two] * 5):
            channel.basic_publish("amq.topic", "k", b"%d" % number)
            assert [next(it)[2] for it in consumers] == [b"%d" % number] * 2
    assert [len(site.api.must("GET", bindings)) for site in (ours, theirs)] == [2, 2]


def links_in(parameters: list[dict[str, object]]) -> dict[object, object]:
    """RabbitMQ also exports a mark for each exchange that it is deleting, as its links do."""
    mark = "exchange-delete-in-progress"
    return {it["name"]: it["value"] for it in parameters if it["component"] != mark}


def check_definitions(ours: Site, theirs: Site) -> None:
    """Each takes the other's links, and gives them back unchanged."""
    for source, target in ((ours, theirs), (theirs, ours)):
        export = source.api.must("GET", "definitions/@links")
        before = links_in(export["parameters"])
        assert len(before) == 5
        target.api.must("PUT", "vhosts/@copy")
        target.api.must("POST", "definitions/@copy", export)
        after = links_in(target.api.must("GET", "definitions/@copy")["parameters"])
        target.api.must("DELETE", "vhosts/@copy")
        assert before == after, (before, after)


def run(ours: Site, theirs: Site, victims: list[Site | None]) -> None:
    for site in (ours, theirs):
        site.api.must("PUT", "vhosts/@links")
    kinds = ("pull", "push", "exchange", "queue")
    flows = [make_flow(it, *sites) for sites in ((ours, theirs), (theirs, ours)) for it in kinds]
    for index, victim in enumerate(victims):
        strike(flows, range(index * PER_ROUND, (index + 1) * PER_ROUND), victim)
    for flow in flows:
        flow.proxy.allow(UNLIMITED)
    for flow in flows:
        flow.check(len(victims) * PER_ROUND)
    assert [it.fields for it in flows[:4]] == [it.fields for it in flows[4:]]
    check_pair(ours, theirs)
    check_definitions(ours, theirs)
    for site in (ours, theirs):
        site.api.clear()
