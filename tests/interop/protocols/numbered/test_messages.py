"""Retained messages, and version 5's properties, aliases and sizes."""

import time

import packets
import pytest
from broker import EVERY_BYTE, limited_user, mqtt_user, unique
from ids import covers, table
from packets import AS_PUBLISHED, NO_RETAINED, RETAINED_IF_NEW, Kind
from wire import Client, Wire, payloads

PROPERTIES = {
    "utf8": 1,
    "content_type": "text/plain; name=\xe9",
    "response_topic": "replies/a.b/*",
    "correlation": EVERY_BYTE * 2,
    "user": [("b", "1"), ("a", ""), ("b", "0"), ("k" * 300, "\ufeff"), ("CC", "x"), ("", "y")],
}


def retain(v, topic, *messages):
    """Publishes each (payload, QoS, retain), and waits until a subscriber has had it."""
    sender, watcher = Client(v), Client(v).subscribe(topic, 1)
    watcher.ping()
    for payload, qos, flag in messages:
        sender.publish(topic, payload, qos, retain=flag)
        got = watcher.message()
        assert (got.payload, got.retain) == (payload, False)
    sender.leave()


@table(
    "messages, kept",
    ("kept", "3.1.2-7 3.3.1-5..6 3.3.1-8..9", "3.3.1-9 3.3.1-12", [(b"a", 1, True)], (b"a", 1)),
    ("replaced", "3.3.1-7", "3.3.1-5", [(b"a", 1, True), (b"b", 0, True)], (b"b", 0)),
    (
        "untouched",
        "3.3.1-12",
        "3.3.1-8",
        [(b"a", 1, True), (b"b", 1, False), (b"", 1, False)],
        (b"a", 1),
    ),
    ("removed", "3.3.1-10..11", "3.3.1-6..7", [(b"a", 1, True), (b"", 1, True)], None),
    ("never kept", "3.3.1-12", "3.3.1-8", [(b"a", 1, False)], None),
)
def test_a_new_subscriber_gets_the_retained_message(v, messages, kept):
    topic = unique()
    retain(v, topic, *messages)
    for client in [Client(v).subscribe(topic, 1) for _ in range(4)]:
        if kept:
            got = client.message()
            assert (got.topic, got.payload, got.qos, got.retain) == (topic, *kept, True)
        assert not client.backlog(topic, 1)


@covers("3.3.1-6 3.8.4-6 4.7.2-1", "3.3.1-9 3.8.4-8 4.7.2-1")
def test_a_wildcard_gets_the_retained_message_of_each_matching_topic(v):
    own, sender = unique(), Client(v)
    matching = [f"a/{own}", f"a/{own}/b", f"b.c/{own}/d/e"]
    for topic in (*matching, f"$a/{own}", f"a/b/{own}"):
        sender.publish(topic, b"kept", 1, retain=True)
    client = Client(v).subscribe(f"+/{own}/#")
    came = sorted((got.topic, got.qos, got.retain) for got in client.backlog(matching[0]))
    assert came == [(topic, 0, True) for topic in matching]


@table(
    "options, times",
    ("always", "3.8.4-3", "3.3.1-9 3.8.4-4", 0, [1, 1]),
    ("if new", None, "3.3.1-10", RETAINED_IF_NEW, [1, 0]),
    ("never", None, "3.3.1-11", NO_RETAINED, [0, 0]),
)
def test_retain_handling_says_which_subscribes_bring_the_retained_message(v, options, times):
    topic, client = unique(), Client(v)
    retain(v, topic, (b"kept", 1, True))
    for count in times:
        client.subscribe(topic, 1 | options)
        assert payloads(client.backlog(topic, 1)) == [b"kept"] * count


@covers(v5="3.3.1-13")
def test_retain_as_published_keeps_the_flag(v):
    topic, sender = unique(), Client(v)
    client = Client(v).subscribe(topic, AS_PUBLISHED)
    for flag in (True, False):
        sender.publish(topic, b"body", retain=flag)
        assert client.message().retain == flag


@pytest.mark.timer
@covers(v5="3.3.2-5..6")
def test_a_retained_message_ages_and_expires(v):
    short, long, sender = unique(), unique(), Client(v)
    sender.publish(short, b"short", 1, retain=True, expiry=1)
    sender.publish(long, b"long", 1, retain=True, expiry=100)
    time.sleep(2.5)
    [got] = Client(v).subscribe(short, 1).subscribe(long, 1).backlog(long, 1)
    assert got.payload == b"long" and 50 < got.properties["expiry"] <= 98


@table(
    "retained",
    ("live", None, "3.3.2-4 3.3.2-15..18 3.3.2-20", False),
    ("retained", None, "3.3.2-17", True),
)
def test_properties_arrive_unaltered(v, retained):
    topic = unique()
    live = [Client(version).subscribe(topic, 1) for version in (5, 3, 5, 5)]
    Client(v).publish(topic, b"body", 1, retain=retained, **PROPERTIES)
    for client in live:
        got = client.message()
        assert (got.payload, got.properties) == (b"body", PROPERTIES if client.v == 5 else {})
    if retained:
        later = Client(v).subscribe(topic, 1, subscription_ids=7)
        assert later.message().properties == PROPERTIES | {"subscription_ids": [7]}


@covers(v5="3.3.2-7 3.3.2-12")
def test_a_clients_aliases_last_as_long_as_its_connection(v):
    own, sender = unique(), Client(v, session_expiry=600)
    watcher, highest = Client(v).subscribe(f"{own}/+"), sender.connack.properties["alias_maximum"]
    steps = [(1, "a", "a"), (highest, "b", "b"), (1, "", "a"), (1, "c", "c"), (1, "", "c")]
    for alias, level, meant in [*steps, (highest, "", "b")]:
        sender.publish(level and f"{own}/{level}", b"body", alias=alias)
        assert watcher.message().topic == f"{own}/{meant}"
    sender.leave()
    back = Client(v, sender.name, clean=False)
    back.publish("", b"body", alias=1)
    back.ends(0x82, 0x94)


@covers(v5="3.2.2-17 3.3.2-9")
def test_an_alias_above_the_brokers_maximum_ends_the_connection(v):
    client = Client(v)
    client.publish("a", b"body", alias=client.connack.properties["alias_maximum"] + 1)
    client.ends(0x94)


@covers(v5="3.1.2-26..27 3.3.2-8 3.3.2-11")
def test_the_brokers_aliases_stay_within_each_clients_maximum(v):
    own, sender = unique(), Client(v)
    limits = [{"alias_maximum": 2}, {"alias_maximum": 0}, {}] * 3
    clients = [Client(v, **limit).subscribe(f"{own}/+") for limit in limits]
    topics = [f"{own}/{level}" for level in "abacdcba"]
    for topic in topics:
        sender.publish(topic, b"body")
    for client in clients:
        assert [client.message().topic for _ in topics] == topics


@table("qos", ("QoS 0", None, "3.1.2-24", 0), ("QoS 1", None, "3.1.2-24..25", 1))
def test_a_message_too_large_for_one_client_is_dropped_for_it_alone(v, qos):
    topic, sender = unique(), Client(v)
    fits = b"x" * 200
    size = len(packets.publish(v, topic, fits, qos))
    small = Client(v, maximum_size=size, receive_maximum=1).subscribe(topic, qos)
    other = Client(v).subscribe(topic, qos)
    sent = [fits + b"x", fits, fits * 9]
    for payload in sent:
        sender.publish(topic, payload, qos)
    assert payloads(small.backlog(topic, qos, sender)) == [fits]
    assert payloads(other.until()) == sent


def smallest_size(v):
    """A maximum packet size that leaves room for a CONNACK and little else."""
    return len(packets.properties(v, Client(v).connack.properties)) + 4


@table(
    "make, kind",
    ("PUBACK", None, "3.4.2-2..3", lambda: packets.publish(5, "x" * 99, qos=1), Kind.PUBACK),
    ("PUBREC", None, "3.5.2-2..3", lambda: packets.publish(5, "x" * 99, qos=2), Kind.PUBREC),
    ("PUBREL", None, "3.6.2-2..3", lambda: packets.ack(Kind.PUBREC, 9), Kind.PUBREL),
    ("PUBCOMP", None, "3.7.2-2..3", lambda: packets.ack(Kind.PUBREL, 9), Kind.PUBCOMP),
    ("SUBACK", None, "3.9.2-1..2", lambda: packets.subscribe(5, ("x" * 99, 0)), Kind.SUBACK),
    ("UNSUBACK", None, "3.11.2-1..2", lambda: packets.unsubscribe(5, "x" * 99), Kind.UNSUBACK),
    ("DISCONNECT", None, "3.14.2-3..4", lambda: packets.publish(5, "#" * 99), Kind.DISCONNECT),
)
def test_an_explanation_is_left_out_if_it_does_not_fit(v, make, kind):
    login = mqtt_user(limited_user()), "guest"
    client = Client(v, login=login, maximum_size=smallest_size(v))
    client.send(make())
    got = client.receive()
    assert got.kind in (kind, Kind.DISCONNECT) and got.code != 0


@pytest.mark.timer
@covers(v5="3.2.2-19..20")
def test_a_refusal_fits_the_clients_maximum_size(v):
    size = smallest_size(v)
    wire = Wire(v, {"maximum_size": size})
    wire.send(packets.connect(v, login=(mqtt_user("x" * 99), "wrong"), maximum_size=size))
    wire.ends(0x86, 0x87)
