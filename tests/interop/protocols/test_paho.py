"""paho-mqtt, in each version and over each transport."""

import os
import socket
import subprocess

import pytest
from broker import EVERY_BYTE, LARGE, unique
from clients import Mqtt

versions = pytest.mark.parametrize("version", ["3.1.1", "5"])
listeners = pytest.mark.parametrize("listener", ["mqtt", "mqtts", "mqtt-ws", "mqtt-wss"])
levels = pytest.mark.parametrize("qos", [0, 1, 2], ids="QoS {}".format)


@levels
@listeners
@versions
def test_bodies_of_any_size_and_a_burst_arrive_whole_and_in_order(start, version, listener, qos):
    own, sender = unique(), start(Mqtt, version, listener)
    client = start(Mqtt, version, listener).subscribe(f"{own}/+", qos)
    bodies = [b"", EVERY_BYTE, LARGE, *(b"%d" % n for n in range(100))]
    for body in bodies:
        sender.client.publish(f"{own}/a", body, qos)
    for body in bodies:
        got = client.messages.next()
        assert (got.topic, got.qos, got.payload) == (f"{own}/a", qos, body)


@listeners
@versions
def test_a_lost_connection_leaves_its_will(start, version, listener):
    topic = unique()
    watcher = start(Mqtt, version, listener).subscribe(topic)
    client = start(Mqtt, version, listener, will=(topic, "gone", 1))
    socket.socket(fileno=os.dup(client.client.socket().fileno())).shutdown(socket.SHUT_RDWR)
    assert watcher.messages.next().payload == b"gone"


@pytest.mark.timer
@listeners
@versions
def test_a_wrong_password_is_refused(version, listener):
    client = Mqtt(version, listener, password="wrong")
    client.close()
    assert client.code == "Bad user name or password"


@listeners
def test_a_session_is_resumed_over_another_transport_and_version(start, listener):
    name, topic = unique(), unique()
    start(Mqtt, "5", listener, session=name).subscribe(topic).close()
    start(Mqtt, "5").publish(topic, "while away")
    back = start(Mqtt, "3.1.1", session=name)
    assert back.present and back.messages.next().payload == b"while away"


def test_version_3_1_is_spoken_too(start):
    topic = unique()
    client = start(Mqtt, "3.1").subscribe(topic)
    client.publish(topic, "old")
    assert client.messages.next().payload == b"old"


def test_a_request_is_answered_on_its_response_topic(start):
    requests, replies = unique(), f"{unique()}/replies"
    server, client = start(Mqtt, "5").subscribe(requests), start(Mqtt, "5").subscribe(replies)
    client.publish(requests, "ask", ResponseTopic=replies, CorrelationData=EVERY_BYTE)
    asked = server.messages.next().properties
    server.publish(asked.ResponseTopic, "answer", CorrelationData=asked.CorrelationData)
    got = client.messages.next()
    assert (got.payload, got.properties.CorrelationData) == (b"answer", EVERY_BYTE)


@versions
def test_a_shared_subscription_gives_each_message_to_one_member(start, version):
    topic, sender = unique(), start(Mqtt, version)
    members = [start(Mqtt, version).subscribe(f"$share/workers/{topic}") for _ in range(4)]
    inbox = members[0].messages
    for member in members:
        member.client.on_message = lambda client, _, got: inbox.put((client, int(got.payload)))
    for n in range(40):
        sender.publish(topic, n)
    takers, numbers = zip(*(inbox.next() for _ in range(40)))
    assert sorted(numbers) == list(range(40)) and len(set(takers)) == 4


@pytest.mark.restart
@pytest.mark.skipif("INTEROP_RESTART" not in os.environ, reason="needs INTEROP_RESTART")
def test_sessions_and_retained_messages_outlast_a_restart(start):
    away, topic, sender = unique(), unique(), start(Mqtt, "5")
    start(Mqtt, "5", session=away).subscribe(topic).close()
    online = start(Mqtt, "3.1.1", session=unique()).subscribe(f"{topic}/later")
    sender.publish(topic, "before", retain=True, ContentType="text/plain")

    subprocess.run(os.environ["INTEROP_RESTART"], shell=True, check=True)
    # paho reconnects by itself.
    assert online.connacks.next()[1].session_present
    back, new = start(Mqtt, "5", session=away), start(Mqtt, "5").subscribe(topic)
    assert back.present
    for client in (back, new):
        got = client.messages.next()
        assert (got.payload, got.retain) == (b"before", client is new)
        assert got.properties.ContentType == "text/plain"
    new.publish(f"{topic}/later", "after")
    assert online.messages.next().payload == b"after"
