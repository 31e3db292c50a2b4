"""RabbitMQ as the source of links that have to infer what AMQP does not tell."""

from faults import VHOST
from sites import PATIENCE_SECONDS, UNLIMITED, Proxy, Site, eventually


def publish(site: Site, queue: str, numbers: range) -> None:
    with site.channel(VHOST) as channel:
        channel.confirm_delivery()
        for number in numbers:
            channel.basic_publish("", queue, b"%d" % number)


def expect(site: Site, queue: str, numbers: range) -> None:
    with site.channel(VHOST) as channel:
        deliveries = channel.consume(queue, True, inactivity_timeout=PATIENCE_SECONDS)
        arrived = [next(deliveries)[2] for _ in numbers]
    assert arrived == [b"%d" % number for number in numbers], arrived


def forwarded(site: Site) -> int:
    return site.api.must("GET", "shovels/@links")[0]["forwarded"]


def check_stream(ours: Site, theirs: Site) -> None:
    """A shovel goes on in the same stream, and starts over in a longer or a shorter new one."""
    path, stream = "queues/@links/log", {"durable": True, "arguments": {"x-queue-type": "stream"}}
    theirs.api.must("PUT", path, stream)
    ours.api.must("PUT", path, {"durable": True})
    proxy = Proxy(theirs)
    value = {"src-uri": f"{proxy.uri}/@links", "dest-uri": "amqp:///@links", "reconnect-delay": 0.1}
    value |= {"src-queue": "log", "dest-queue": "log"}
    value |= {"src-consumer-args": {"x-stream-offset": "first"}}
    ours.api.must("PUT", "parameters/shovel/@links/log", {"value": value})
    for start, end, is_replaced in ((0, 5, False), (5, 9, False), (9, 21, True), (21, 24, True)):
        proxy.cut()
        if is_replaced:
            theirs.api.must("DELETE", path)
            theirs.api.must("PUT", path, stream)
        publish(theirs, "log", range(start, end))
        proxy.allow(UNLIMITED)
        expect(ours, "log", range(start, end))
        eventually("all are confirmed", lambda end=end: forwarded(ours) == end)


def check_auto_delete(ours: Site, theirs: Site) -> None:
    """An auto-delete queue upstream outlasts a pause of the link."""
    theirs.api.must("PUT", "queues/@links/brief", {"auto_delete": True})
    publish(theirs, "brief", range(500))
    ours.api.must("PUT", "queues/@links/brief", {"durable": True})
    value = {"uri": f"amqp://127.0.0.1:{theirs.port}", "prefetch-count": 2}
    ours.api.must("PUT", "parameters/federation-upstream/@links/brief", {"value": value})
    policy = {"pattern": "^brief$", "definition": {"federation-upstream": "brief"}}
    ours.api.must("PUT", "policies/@links/brief", policy)
    with ours.channel(VHOST) as slow, theirs.channel(VHOST) as upstream:
        slow.basic_qos(prefetch_count=1)
        assert next(slow.consume("brief", inactivity_timeout=PATIENCE_SECONDS))[2] == b"0"
        eventually(
            "the link pauses",
            lambda: upstream.queue_declare("brief", passive=True).method.consumer_count == 1,
        )
        expect(ours, "brief", range(1, 500))


def run(ours: Site, theirs: Site) -> None:
    for site in (ours, theirs):
        site.api.must("PUT", "vhosts/@links")
    check_stream(ours, theirs)
    check_auto_delete(ours, theirs)
    print("a replaced stream and an auto-delete upstream lost nothing")
    for site in (ours, theirs):
        site.api.clear()
