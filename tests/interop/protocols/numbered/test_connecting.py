"""CONNECT and CONNACK, wills and keep-alive."""

import time

import packets
import pytest
from broker import mqtt_user, unique
from ids import covers, table
from packets import Kind, connect, will
from wire import MARK, Client, Wire, payloads, session

WRONG = (mqtt_user(), "wrong")
TAKEN_OVER = 0x8E


@covers(
    "3.1.3-1 3.1.3-5 3.1.4-4 3.2.0-1 3.2.2-1 3.12.4-1 7.0.0-2 7.1.1-1",
    "3.1.2-27..28 3.1.3-1 3.1.3-5 3.1.4-5 3.2.0-1 3.2.2-1..2 3.12.4-1 4.2-1 4.12.0-6",
)
def test_packets_sent_behind_a_connect_are_answered_after_it(v):
    for name in ("Z", unique() + "09azAZx"):
        wire = Wire(v)
        wire.send(connect(v, name, will=will(unique())), packets.packet(Kind.PINGREQ))
        connack = wire.expect(Kind.CONNACK)
        assert (connack.code, connack.present) == (0, False)
        wire.expect(Kind.PINGRESP)


@covers(v5="3.2.2-9..10 3.2.2-12..13")
def test_the_broker_withholds_no_feature(v):
    said = Client(v, will=will(unique(), b"", qos=2, retain=True)).connack.properties
    assert "maximum_qos" not in said
    assert all(value == 1 for name, value in said.items() if name.endswith("available"))


@pytest.mark.timer
@table(
    "options, codes",
    ("password", "3.1.4-5 3.2.2-4..5", None, {"login": WRONG}, [4, 5]),
    ("password", None, "3.1.4-2 3.1.4-6 3.2.2-6..8", {"login": WRONG}, [0x86, 0x87]),
    ("level", "3.1.2-2", None, {"level": 9}, [1]),
    ("no id for a session", "3.1.3-7..9", None, {"name": "", "clean": False}, [2]),
    ("long id", None, "3.1.3-8", {"name": "x" * 999}, [0x85]),
    ("method", None, "4.12.0-1 4.12.0-4", {"auth_method": "unheard-of"}, [0x87, 0x8C]),
)
def test_a_refused_client_is_told_why_and_not_listened_to(v, options, codes):
    topic = unique()
    known, watcher, wire = session(v), Client(v).subscribe(topic), Wire(v)
    hello = connect(v, **{"name": known.name, "clean": False, "will": will(topic)} | options)
    wire.send(hello, packets.publish(v, topic, b"unheard"))
    [connack] = wire.rest()
    assert connack.code in codes
    assert not watcher.backlog(topic, sender=known)


@table(
    "options",
    ("name", "3.1.2-1", "3.1.2-1", {"protocol": "MQTX"}),
    ("level", None, "3.1.2-2", {"level": 6}),
)
def test_an_unknown_protocol_is_refused(v, options):
    wire = Wire(v)
    wire.send(connect(v, **options))
    # The broker cannot know which version's CONNACK this client would understand.
    answer = wire.socket.makefile("rb").read()
    assert not answer or (answer[0], answer[3]) in ((0x20, 1), (0x20, 0x84))


@covers("3.1.3-6", "3.1.3-6..7 3.2.2-16")
def test_clients_without_an_id_get_one_each(v):
    clients = [Client(v, "", session_expiry=600) for _ in range(4)]
    for client in clients:
        client.ping()
    if v == 5:
        names = {client.connack.properties["assigned_id"] for client in clients}
        assert len(names) == 4
        assert session(v, names.pop()).connack.present


@covers("3.1.4-2", "3.1.4-3 3.14.2-1..2 3.14.4-1..2")
def test_a_client_id_passes_to_the_newest_connection(v):
    topic = unique()
    holder, bystanders = session(v).subscribe(topic, 1), []
    # Each bystander changes which shard has the fewest connections.
    for _ in range(6):
        bystanders.append(Client(v))
        previous, holder = holder, session(v, holder.name)
        previous.ends(TAKEN_OVER)
        assert holder.connack.present
        assert not holder.backlog(topic, 1, bystanders[-1])
        holder.ping()


def violate(client):
    client.send(b"\0\0")
    client.rest()


@table(
    "end, published",
    ("dropped", "3.1.2-8 3.1.2-10", "3.1.2-7..8 3.1.2-10", Client.drop, True),
    ("violation", "3.1.2-8", "3.1.2-8", violate, True),
    ("taken over", "3.1.2-8", "3.1.2-8", lambda client: Client(client.v, client.name), True),
    ("asked for", None, "3.1.2-8", lambda client: client.leave(4), True),
    ("orderly", "3.1.2-10 3.14.4-3", "3.1.2-10 3.14.4-3", Client.leave, False),
)
def test_a_will_is_published_once_unless_the_client_leaves_in_order(v, end, published):
    topic = unique()
    watcher, client = Client(v).subscribe(topic, 1), Client(v, will=will(topic, qos=1))
    end(client)
    if published:
        got = watcher.message()
        assert (got.topic, got.payload, got.qos) == (topic, b"gone", 1)
    Client(v, client.name, will=will(topic, MARK, qos=1)).drop()
    assert not watcher.until()


@covers("3.1.2-12", "3.1.2-10")
def test_a_session_does_not_inherit_a_will(v):
    topic = unique()
    watcher, client = Client(v).subscribe(topic, 1), session(v, will=will(topic, qos=1))
    client.leave()
    session(v, client.name).drop()
    assert not watcher.backlog(topic, 1)


@table(
    "qos, retain",
    ("plain", "3.1.2-16", "3.1.2-14", 1, False),
    ("retained", "3.1.2-17", "3.1.2-15", 1, True),
    ("QoS 2", "3.1.2-9 3.1.2-14", "3.1.2-12", 2, False),
)
def test_a_will_has_its_qos_and_is_retained_if_asked(v, qos, retain):
    topic = unique()
    watcher = Client(v).subscribe(topic, qos)
    Client(v, will=will(topic, qos=qos, retain=retain)).drop()
    assert watcher.message().qos == qos
    later = Client(v).subscribe(topic, qos)
    if retain:
        assert later.message().retain
    assert not later.backlog(topic, qos)


@covers(v5="3.1.3-10")
def test_a_will_keeps_its_properties(v):
    topic = unique()
    values = {"user": [("b", "1"), ("a", "2"), ("b", "0")], "content_type": "a/b", "utf8": 1}
    watcher = Client(v).subscribe(topic)
    Client(v, will=will(topic, will_delay=0, **values)).drop()
    assert watcher.message().properties == values


@pytest.mark.timer
@table(
    "delay, expiry",
    ("delay", None, "3.1.2-8", 2, 600),
    ("end of session", None, "3.1.2-8", 600, 2),
)
def test_a_will_waits_for_its_delay_or_the_end_of_the_session(v, delay, expiry):
    topic = unique()
    watcher = Client(v).subscribe(topic)
    client = session(v, will=will(topic, will_delay=delay), session_expiry=expiry)
    began = time.monotonic()
    client.drop()
    assert watcher.message().payload == b"gone"
    assert time.monotonic() - began > 1.9


@pytest.mark.timer
@covers(v5="3.1.3-9")
def test_coming_back_in_time_cancels_a_will(v):
    topic = unique()
    watcher, client = Client(v).subscribe(topic), session(v, will=will(topic, will_delay=3))
    client.drop()
    back = session(v, client.name)
    session(v, will=will(topic, MARK, will_delay=4)).drop()
    assert not watcher.until()
    back.ping()


@pytest.mark.timer
@covers("3.1.2-24", "3.1.2-22 3.2.2-22")
def test_silence_ends_a_connection_as_a_failure_would(v):
    topic = unique()
    watcher, began = Client(v).subscribe(topic), time.monotonic()
    client = Client(v, keep_alive=2, will=will(topic))
    assert "server_keep_alive" not in client.connack.properties
    assert all(got.code == 0x8D for got in client.rest())
    assert time.monotonic() - began > 2.9
    assert payloads([watcher.message()]) == [b"gone"]


@pytest.mark.timer
@covers("3.1.2-24", "3.1.2-22")
def test_a_client_stays_if_it_pings_or_has_no_keep_alive(v):
    silent = Client(v, keep_alive=0)
    Client(v, keep_alive=2).ping_for(4.5)
    silent.ping()
