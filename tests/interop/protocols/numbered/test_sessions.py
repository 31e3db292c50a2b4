"""What a session holds, and the exchanges of QoS 1 and 2 within it and across connections."""

import time

import packets
import pytest
from broker import amqp, unique
from ids import covers, table
from packets import Kind, ack
from wire import Client, payloads, session

NUMBERS = [b"%d" % n for n in range(5)]


def fill(v, topic, qos, **values):
    sender = Client(v)
    for payload in NUMBERS:
        sender.publish(topic, payload, qos, **values)


@table(
    "qos",
    (
        "QoS 1",
        "3.1.2-4..5 3.1.3-2 3.2.2-2..3 4.1.0-1 4.5.0-1",
        "3.1.2-5..6 3.1.2-23 3.1.3-2 3.2.2-3 4.5.0-1",
        1,
    ),
    ("QoS 2", "3.1.2-5", "4.5.0-1", 2),
)
def test_a_session_collects_messages_while_its_client_is_away(v, qos):
    topic = unique()
    client = session(v).subscribe(topic, qos)
    assert not client.connack.present
    client.leave()
    fill(v, topic, qos)
    assert not session(v).connack.present
    back = session(v, client.name)
    assert back.connack.present
    came = back.backlog(topic, qos)
    assert [(got.payload, got.qos, got.dup) for got in came] == [(n, qos, False) for n in NUMBERS]


@covers("3.2.2-2", "3.2.2-3")
def test_a_session_with_no_subscription_is_present_too(v):
    client = session(v)
    client.leave()
    assert session(v, client.name).connack.present


@covers("3.1.2-6 3.1.4-3 3.2.2-1", "3.1.2-4 3.1.4-4 3.2.2-2")
def test_a_clean_start_discards_the_session_and_leaves_none(v):
    old, new = unique(), unique()
    client = session(v).subscribe(old, 1)
    client.leave()
    fill(v, old, 1)
    clean = Client(v, client.name).subscribe(new, 1)
    assert not clean.connack.present
    fill(v, old, 1)
    assert not clean.backlog(new, 1)
    clean.leave()
    assert not session(v, client.name).connack.present


@covers(v5="4.1.0-2")
def test_a_disconnect_can_end_the_session(v):
    client = session(v).subscribe(unique(), 1)
    client.leave(session_expiry=0)
    assert not session(v, client.name).connack.present


@pytest.mark.timer
@covers("4.1.0-2", "4.1.0-1..2")
def test_a_session_expires_only_once_its_client_is_away(v):
    topic = unique()
    client = session(v, session_expiry=1).subscribe(topic, 1)
    client.ping_for(2)
    assert not client.backlog(topic, 1)
    client.leave()
    time.sleep(3)
    assert session(v, client.name).connack.present == (v == 3)


@table(
    "qos",
    ("QoS 1", "2.3.1-4 3.3.1-1 4.3.2-1 4.4.0-1 4.6.0-1", "2.2.1-4 3.3.1-1 4.3.2-1..3 4.4.0-1", 1),
    ("QoS 2", "4.3.3-1 4.4.0-1", "4.3.3-1..3 4.4.0-1", 2),
)
def test_unacknowledged_messages_come_again_in_order_with_their_ids(v, qos):
    topic = unique()
    client = session(v).subscribe(topic, qos)
    fill(v, topic, qos)
    first = [client.held() for _ in NUMBERS]
    assert len({got.id for got in first}) == len(first) and not any(got.dup for got in first)
    client.settle(first.pop(2))
    client.settle(first.pop(0))
    client.ping()
    client.drop()
    again = session(v, client.name).backlog(topic, qos)
    assert payloads(again) == payloads(first) and all(got.dup for got in again)
    assert [got.id for got in again] == [got.id for got in first]


@covers("4.3.3-1 4.4.0-1", "3.6.2-1 4.3.3-4..6 4.4.0-1")
def test_after_a_pubrec_only_the_pubrel_comes_again(v):
    topic = unique()
    client = session(v).subscribe(topic, 2)
    Client(v).publish(topic, b"once", 2)
    got = client.held()
    client.received(got)
    client.drop()
    back = session(v, client.name)
    back.expect(Kind.PUBREL, got.id)
    back.send(ack(Kind.PUBCOMP, got.id))
    back.leave()
    assert not session(v, client.name).backlog(topic, 2)


@table(
    "qos",
    ("QoS 1", "2.3.1-6 3.3.1-3 3.3.4-1 4.3.2-2", "2.2.1-5 3.3.1-3 3.3.4-1 3.4.2-1 4.3.2-4..5", 1),
    ("QoS 2", "2.3.1-6 4.3.3-2", "2.2.1-5 3.5.2-1 3.7.2-1 4.3.3-8 4.3.3-11..12", 2),
)
def test_an_id_that_is_free_again_starts_a_new_message(v, qos):
    topic = unique()
    watcher, sender = Client(v).subscribe(topic, qos), Client(v)
    sender.publish(topic, b"a", qos, id=65535)
    sender.publish(topic, b"b", qos, id=65535, dup=True)
    came = watcher.backlog(topic, qos, sender)
    assert [(got.payload, got.dup) for got in came] == [(b"a", False), (b"b", False)]


@covers("4.3.3-2", "4.3.3-10")
def test_a_repeated_qos_2_publish_is_delivered_once(v):
    topic = unique()
    watcher, sender = Client(v).subscribe(topic, 2), session(v)
    repeat = packets.publish(v, topic, b"once", 2, id=7, dup=True)
    sender.send(packets.with_flags(4, repeat), repeat)
    sender.expect(Kind.PUBREC, 7)
    sender.expect(Kind.PUBREC, 7)
    sender.drop()
    back = session(v, sender.name)
    back.send(repeat)
    back.expect(Kind.PUBREC, 7)
    back.release(7)
    assert payloads(watcher.backlog(topic, 2, back)) == [b"once"]


@covers("4.3.3-2", "3.7.2-1 4.3.3-11")
def test_a_pubrel_for_no_message_is_answered(v):
    client = Client(v)
    client.send(ack(Kind.PUBREL, 9))
    client.expect(Kind.PUBCOMP, 9)


@table(
    "qos",
    ("QoS 0", "4.6.0-5..6", "4.6.0-5..6", 0),
    ("QoS 1", "4.6.0-2 4.6.0-6", "4.6.0-5", 1),
    ("QoS 2", "4.6.0-3..4 4.6.0-6", "4.6.0-5", 2),
)
def test_messages_and_their_acknowledgements_keep_their_order(v, qos):
    topic, ids = unique(), range(1, 11)
    watchers, sender = [Client(v).subscribe(topic, qos) for _ in range(4)], Client(v)
    # Those for nobody need no other shard, so could be acknowledged sooner.
    sender.send(*(packets.publish(v, topic + "x" * (id % 2), b"%d" % id, qos, id) for id in ids))
    for id in ids if qos else ():
        sender.expect(Kind.PUBACK if qos == 1 else Kind.PUBREC, id)
    for id in ids if qos == 2 else ():
        sender.release(id)
    for watcher in watchers:
        came = [watcher.held() for _ in ids[1::2]]
        assert payloads(came) == [b"%d" % id for id in ids[1::2]]
        if qos == 2:
            watcher.send(*(ack(Kind.PUBREC, got.id) for got in came))
            assert [watcher.expect(Kind.PUBREL).id for _ in came] == [got.id for got in came]


@table(
    "qos, kind",
    ("QoS 1", None, "4.4.0-2", 1, Kind.PUBACK),
    ("QoS 2", None, "4.3.3-4 4.4.0-2", 2, Kind.PUBREC),
)
def test_a_message_that_the_client_refuses_does_not_come_again(v, qos, kind):
    topic = unique()
    client = session(v).subscribe(topic, qos)
    Client(v).publish(topic, b"refused", qos)
    client.send(ack(kind, client.held().id, 0x80))
    client.ping()
    client.drop()
    assert not session(v, client.name).backlog(topic, qos)


@table(
    "qos",
    ("QoS 1", "4.8.0-2", "3.4.2-1", 1),
    ("QoS 2", "4.8.0-2", "3.5.2-1 4.3.3-9", 2),
)
def test_a_message_that_a_full_queue_refuses_is_not_accepted(v, qos):
    topic, channel, sender = unique(), amqp(), Client(v)
    full = {"x-max-length": 0, "x-overflow": "reject-publish"}
    channel.queue_declare(topic, exclusive=True, arguments=full)
    channel.queue_bind(topic, "amq.topic")
    sender.send(packets.publish(v, topic, b"refused", qos, id=7))
    if v == 3:
        sender.ends()
    else:
        assert sender.expect(Kind.PUBACK if qos == 1 else Kind.PUBREC, 7).code >= 0x80
        watcher = Client(v).subscribe(other := unique(), qos)
        sender.publish(other, b"new", qos, id=7)
        assert watcher.message().payload == b"new"
    channel.connection.close()


@table("qos", ("QoS 1", None, "3.3.4-9..10 4.9.0-1..3", 1), ("QoS 2", None, "3.3.4-9 4.9.0-2", 2))
def test_no_more_are_in_flight_than_the_receive_maximum(v, qos):
    topic = unique()
    client = Client(v, receive_maximum=2).subscribe(topic, qos)
    fill(v, topic, qos)
    flying = [client.held(), client.held()]
    for payload in NUMBERS[2:]:
        oldest = flying.pop(0)
        if qos == 2:
            client.received(oldest)
        client.subscribe(unique(), 1).publish(unique(), b"", 1)
        client.ping()
        assert not client.early
        client.send(ack(Kind.PUBACK if qos == 1 else Kind.PUBCOMP, oldest.id))
        flying.append(client.held())
        assert flying[-1].payload == payload


@pytest.mark.timer
@covers(v5="3.3.2-5..6")
def test_a_waiting_message_ages_and_expires(v):
    topic, sender = unique(), Client(v)
    client = session(v).subscribe(topic, 1)
    client.leave()
    for payload, expiry in ((b"short", 1), (b"long", 100), (b"short", 1)):
        sender.publish(topic, payload, 1, expiry=expiry)
    time.sleep(2.5)
    [got] = session(v, client.name).backlog(topic, 1)
    assert got.payload == b"long" and 50 < got.properties["expiry"] <= 98


@pytest.mark.timer
@covers(v5="4.3.3-7 4.3.3-13")
def test_expiry_does_not_cut_a_qos_2_exchange_short(v):
    topic, sender = unique(), Client(v)
    client = session(v).subscribe(topic, 2)
    sender.publish(topic, b"begun", 2, expiry=2)
    sender.send(packets.publish(v, unique(), b"unreleased", 2, id=7, expiry=2))
    sender.expect(Kind.PUBREC, 7)
    got = client.held()
    client.drop()
    time.sleep(3.5)
    sender.release(7)
    again = session(v, client.name).backlog(topic, 2)
    assert [(each.id, each.payload) for each in again] == [(got.id, b"begun")]
