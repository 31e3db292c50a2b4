"""stomp.py, in each version and over each transport."""

import time

import pytest
from broker import EVERY_BYTE, LARGE, unique
from clients import Amqp, Stomp

VERSIONS = ["1.0", "1.1", "1.2"]
WAYS = [(version, listener) for version in VERSIONS for listener in ("stomp", "stomps")]
WAYS += [("1.2", "stomp-ws"), ("1.2", "stomp-wss")]

versions = pytest.mark.parametrize("version", VERSIONS)
with_nack = pytest.mark.parametrize("version", VERSIONS[1:])
ways = pytest.mark.parametrize(("version", "listener"), WAYS)


def queue_of(start, *bodies, **options):
    queue, sender = f"/queue/{unique()}", start(Stomp)
    for body in bodies:
        sender.send(queue, body, **options)
    return queue


def left_in(start, queue):
    """The bodies that a new subscriber gets before one which is sent now."""
    client = start(Stomp).subscribe(queue).send(queue, b"end")
    return list(iter(lambda: client.messages.next().body, b"end"))


@ways
def test_bodies_of_any_size_and_a_burst_arrive_whole_and_in_order(start, version, listener):
    queue, sender = queue_of(start), start(Stomp, version, listener)
    assert sender.greeting.headers["version"] == version
    client = start(Stomp, version, listener).subscribe(queue)
    bodies = [b"", EVERY_BYTE, LARGE, *(b"%d" % n for n in range(200))]
    for body in bodies:
        sender.client.send(queue, body)
    for body in bodies:
        got = client.messages.next()
        assert (got.headers["destination"], got.headers["subscription"]) == (queue, "only")
        assert got.body == body


@pytest.mark.timer
@ways
def test_a_wrong_password_is_refused(version, listener):
    client = Stomp(version, listener, password="wrong")
    assert (client.greeting.cmd, client.greeting.headers["message"]) == ("ERROR", "Bad CONNECT")


@pytest.mark.timer
@pytest.mark.parametrize("listener", ["stomp", "stomp-ws"])
def test_a_failed_login_ends_the_connection(listener):
    Stomp("1.2", listener, password="wrong").ends.next()


def test_a_connection_outlasts_an_unknown_destination(start):
    client = start(Stomp)
    assert client.ask("send", "/nowhere/a", b"").cmd == "ERROR"
    client.send(f"/topic/{unique()}", b"")


def test_a_connection_outlasts_an_unknown_subscription(start):
    client = start(Stomp)
    assert client.ask("unsubscribe", "unknown").cmd == "ERROR"
    client.send(f"/topic/{unique()}", b"")


@with_nack
def test_headers_are_escaped_both_ways(start, version):
    value = " a:b\\c\nd\\n \xe9 " + "\r" * (version == "1.2") + "."
    queue, client = queue_of(start), start(Stomp, version)
    client.subscribe(queue).send(queue, b"body", headers={"odd": value, "empty": ""})
    headers = client.messages.next().headers
    assert (headers["odd"], headers["empty"]) == (value, "")


@versions
def test_a_topic_reaches_every_matching_subscription(start, version):
    own, sender = unique(), start(Stomp, version)
    patterns = {"a.b": "a.b", "*.b": "a.b c.b", "a.#": "a a.b", "#": "a a.b c.b"}
    clients = [start(Stomp, version).subscribe(f"/topic/{own}.{each}") for each in patterns]
    for key in ("a", "a.b", "c.b") * 2:
        sender.send(f"/topic/{own}.{key}", key)
    for client, keys in zip(clients, patterns.values()):
        for key in keys.split() * 2:
            got = client.messages.next()
            assert (got.headers["destination"], got.body) == (f"/topic/{own}.{key}", key.encode())


def test_an_exchange_is_named_with_a_key_that_may_hold_an_escaped_slash(start):
    own = unique()
    destination = f"/exchange/amq.direct/{own}%2Fa"
    client, other = start(Stomp).subscribe(destination), start(Amqp)
    other.subscribe(f"{own}/a", "amq.direct")
    client.send(destination, b"body")
    assert client.messages.next().headers["destination"] == destination
    assert other.next()[0] == f"{own}/a"


@pytest.mark.parametrize(
    ("mode", "left"), [("client", [b"c"]), ("client-individual", [b"a", b"c"])]
)
@versions
def test_what_is_not_acknowledged_goes_back(start, version, mode, left):
    queue = queue_of(start, b"a", b"b", b"c")
    client = start(Stomp, version).subscribe(queue, ack=mode)
    came = [client.messages.next() for _ in range(3)]
    assert {got.headers["redelivered"] for got in came} == {"false"}
    client.settle("ack", came[1]).close()
    other = start(Stomp, version).subscribe(queue)
    again = [other.messages.next() for _ in left]
    assert [(got.body, got.headers["redelivered"]) for got in again] == [(b, "true") for b in left]
    assert other.send(queue, b"end").bodies(1) == [b"end"]


def test_an_ack_covers_only_its_own_subscription(start):
    first, second, client = queue_of(start, b"a"), queue_of(start, b"b"), start(Stomp)
    assert client.subscribe(first, "first", ack="client").bodies(1) == [b"a"]
    client.subscribe(second, "second", ack="client").settle("ack", client.messages.next()).close()
    assert left_in(start, first) == [b"a"]


def test_a_queue_that_was_deleted_is_declared_again(start):
    queue, client = queue_of(start), start(Stomp)
    client.send(queue, b"deleted")
    start(Amqp).channel.queue_delete(queue.removeprefix("/queue/"))
    client.send(queue, b"new")
    assert left_in(start, queue) == [b"new"]


def test_a_transaction_cannot_begin_twice(start):
    assert start(Stomp).do("begin", "one").ask("begin", "one").cmd == "ERROR"


@with_nack
def test_a_nack_requeues_or_dead_letters(start, version):
    queue, key = f"/queue/{unique()}", unique()
    rules = {"x-dead-letter-exchange": "amq.topic", "x-dead-letter-routing-key": key}
    graveyard = start(Stomp).subscribe(f"/topic/{key}")
    client = start(Stomp, version).subscribe(queue, ack="client-individual", headers=rules)
    client.send(queue, b"body", headers=rules).settle("nack", client.messages.next())
    again = client.messages.next()
    assert again.headers["redelivered"] == "true"
    client.settle("nack", again, requeue="false")
    assert graveyard.messages.next().headers["x-first-death-reason"] == "rejected"


def test_prefetch_leaves_the_rest_for_others(start):
    queue = queue_of(start, b"a", b"b", b"c", b"d")
    client = start(Stomp).subscribe(queue, ack="client", headers={"prefetch-count": 2})
    first, _ = client.messages.next(), client.messages.next()
    assert client.settle("ack", first).bodies(1) == [b"c"]
    assert left_in(start, queue) == [b"d"]


@versions
def test_a_transaction_takes_effect_at_its_commit_or_never(start, version):
    queue, client = queue_of(start), start(Stomp, version)
    watcher = start(Stomp).subscribe(queue)
    for name in ("kept", "aborted", "abandoned"):
        client.do("begin", name).client.send(queue, name, transaction=name)
    client.do("abort", "aborted").send(queue, b"plain").do("commit", "kept").close()
    assert watcher.bodies(2) == [b"plain", b"kept"]
    assert watcher.send(queue, b"end").bodies(1) == [b"end"]


def test_an_ack_in_an_aborted_transaction_does_not_count(start):
    queue = queue_of(start, b"a", b"b")
    client = start(Stomp).subscribe(queue, ack="client-individual")
    for ending in ("commit", "abort"):
        client.do("begin", ending)
        client.client.ack(client.messages.next().headers["ack"], transaction=ending)
        client.do(ending, ending)
    client.close()
    assert left_in(start, queue) == [b"b"]


@versions
def test_a_durable_subscription_collects_messages_until_it_is_removed(start, version):
    topic, durable = f"/topic/{unique()}", {"durable": "true", "auto-delete": "false"}
    start(Stomp, version).subscribe(topic, headers=durable).close()
    sender = start(Stomp).send(topic, b"kept", persistent="true")
    back = start(Stomp, version).subscribe(topic, headers=durable)
    assert back.bodies(1) == [b"kept"]
    back.do("unsubscribe", id="only", headers=durable)
    sender.send(topic, b"lost")
    back.subscribe(topic, headers=durable)
    assert back.send(topic, b"new").bodies(1) == [b"new"]


@versions
def test_a_request_is_answered_on_a_temporary_queue(start, version):
    queue, client = queue_of(start), start(Stomp, version)
    server = start(Stomp, version).subscribe(queue)
    client.send(queue, b"ask", headers={"reply-to": "/temp-queue/mine"})
    reply_to = server.messages.next().headers["reply-to"]
    assert reply_to.startswith("/reply-queue/")
    server.send(reply_to, b"answer")
    got = client.messages.next()
    assert (got.headers["subscription"], got.body) == ("/temp-queue/mine", b"answer")


@pytest.mark.parametrize(
    ("command", "arguments", "message"),
    [
        ("send", ("/nowhere/a", b""), "Unknown destination"),
        ("send", ("/exchange/missing/a", b""), "not_found"),
        ("subscribe", ("/amq/queue/missing", "other"), "not_found"),
        ("subscribe", ("/topic/a", "only"), "Duplicated subscription identifier"),
        ("unsubscribe", ("other",), "No subscription found"),
        ("commit", ("unknown",), "Bad transaction"),
        ("ack", ("unknown",), "Invalid header"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_gets_an_error_with_rabbitmqs_message(start, command, arguments, message):
    client = start(Stomp).subscribe(f"/topic/{unique()}")
    answer = client.ask(command, *arguments)
    assert (answer.cmd, answer.headers.get("message")) == ("ERROR", message)


@pytest.mark.timer
@pytest.mark.parametrize("listener", ["stomp", "stomp-ws"])
def test_heart_beats_keep_an_idle_connection_open(listener):
    client = Stomp("1.2", listener, heartbeats=(1000, 1000), heart_beat_receive_scale=20)
    assert client.greeting.headers["heart-beat"] == "1000,1000"
    end = time.monotonic() + 4
    while time.monotonic() < end:
        client.beats.next()
    client.subscribe(f"/topic/{unique()}").close()


@pytest.mark.timer
def test_a_client_that_stops_beating_is_dropped():
    began, client = time.monotonic(), Stomp(headers={"heart-beat": "1000,0"})
    client.ends.next()
    assert time.monotonic() - began > 1
