"""Each protocol to each, with properties and headers translated as RabbitMQ translates them."""

from datetime import datetime

import pytest
from broker import EVERY_BYTE, unique
from clients import Amqp, Mqtt, Stomp


class AmqpEnd(Amqp):
    def send(self, key, body, values):
        self.publish(key, body, **values)

    receive = Amqp.next


class MqttEnd(Mqtt):
    """QoS goes with the properties. The user properties' order is not compared."""

    def subscribe(self, key):
        return super().subscribe(key.replace(".", "/").replace("*", "+"))

    def send(self, key, body, values):
        self.publish(key.replace(".", "/"), body, **{"qos": 0} | values)

    def receive(self):
        got = self.messages.next()
        assert "." not in got.topic
        values = {"qos": got.qos}
        for name, value in vars(got.properties).items() if self.v5 else ():
            if name[0].isupper():
                values[name] = sorted(value) if name == "UserProperty" else value
        return got.topic.replace("/", "."), values, got.payload


class StompEnd(Stomp):
    def subscribe(self, key):
        return super().subscribe(f"/topic/{key}")

    def send(self, key, body, values):
        self.client.send(f"/topic/{key}", body, headers=values)

    def receive(self):
        got = self.messages.next()
        values = dict(got.headers)
        assert int(values.pop("content-length", 0)) == len(got.body) and values.pop("message-id")
        assert (values.pop("subscription"), values.pop("redelivered")) == ("only", "false")
        return values.pop("destination").removeprefix("/topic/"), values, got.body


ENDS = {
    "amqp": (AmqpEnd,),
    "mqtt3": (MqttEnd, "3.1.1"),
    "mqtt5": (MqttEnd, "5"),
    "stomp": (StompEnd,),
    "mqtt-ws": (MqttEnd, "5", "mqtt-ws"),
    "stomp-ws": (StompEnd, "1.2", "stomp-ws"),
}


BODIES = {
    "text": [b"", "\u20ac".encode() * 45_000, *(b"%d" % n for n in range(20))],
    "binary": [EVERY_BYTE, EVERY_BYTE * 8],
}


@pytest.mark.parametrize("kind", BODIES)
@pytest.mark.parametrize("source", ENDS)
def test_each_protocol_reaches_every_protocol_on_every_shard(start, source, kind):
    own, sender = unique(), start(*ENDS[source])
    # Connections that open one after another go to different shards.
    receivers = [start(*end).subscribe(f"{own}.*.b") for end in ENDS.values() for _ in range(4)]
    for body in BODIES[kind]:
        sender.send(f"{own}.a.unwanted", b"unwanted", {})
        sender.send(f"{own}.a.b", body, {})
    for receiver in receivers:
        for body in BODIES[kind]:
            assert receiver.receive()[::2] == (f"{own}.a.b", body)


# One message's properties, as AMQP and as STOMP have them.
BASIC = {
    "content_type": "text/plain",
    "content_encoding": "gzip",
    "delivery_mode": 2,
    "priority": 3,
    "correlation_id": "c-1",
    "reply_to": "/topic/replies",
    "message_id": "m-1",
    "timestamp": 1_700_000_000,
    "type": "order",
    "user_id": "guest",
    "app_id": "shop",
    "headers": {"colour": "r\xe9d"},
}
FRAME = {
    "content-type": "text/plain",
    "content-encoding": "gzip",
    "persistent": "true",
    "priority": "3",
    "correlation-id": "c-1",
    "reply-to": "/topic/replies",
    "amqp-message-id": "m-1",
    "timestamp": "1700000000",
    "type": "order",
    "user-id": "guest",
    "app-id": "shop",
    "colour": "r\xe9d",
}
PUBLISH = {
    "qos": 1,
    "ContentType": "text/plain",
    "CorrelationData": b"c-1",
    "UserProperty": [("colour", "r\xe9d")],
}
TYPED = {
    "int": -7,
    "long": 2**40,
    "bool": True,
    "void": None,
    "time": datetime(1970, 1, 2),
    "bytes": b"\xff",
    "list": ["a"],
    "table": {"a": "b"},
}

# A name, the source and what it sends, then what each protocol receives.
CASES = {
    "amqp nothing": ({}, {"amqp": {}, "mqtt5": {"qos": 0}, "mqtt3": {"qos": 0}, "stomp": {}}),
    "amqp everything": (BASIC, {"mqtt5": PUBLISH, "mqtt3": {"qos": 1}, "stomp": FRAME}),
    "amqp typed headers": (
        {"headers": TYPED},
        {
            "mqtt5": {
                "qos": 0,
                "UserProperty": [
                    ("bool", "true"),
                    ("int", "-7"),
                    ("long", "1099511627776"),
                    ("time", "86400"),
                    ("void", ""),
                ],
            },
            "stomp": {"int": "-7", "long": "1099511627776"},
        },
    ),
    "amqp reply": (
        {"reply_to": "q", "headers": {"x-reply-to-topic": "a.b", "x-correlation-id": "c"}},
        {
            "mqtt5": {"qos": 0, "ResponseTopic": "a/b", "CorrelationData": b"c"},
            "stomp": {
                "reply-to": "/reply-queue/q",
                "x-reply-to-topic": "a.b",
                "x-correlation-id": "c",
            },
        },
    ),
    "amqp transient": ({"delivery_mode": 1}, {"mqtt5": {"qos": 0}, "stomp": {"persistent": "1"}}),
    "amqp escapes": ({"headers": {"a:b": "c\nd\\"}}, {"stomp": {"a:b": "c\nd\\"}}),
    "mqtt3 QoS 0": ({}, {"amqp": {"delivery_mode": 1}, "mqtt5": {"qos": 0}}),
    "mqtt3 QoS 1": (
        {"qos": 1},
        {"amqp": {"delivery_mode": 2}, "mqtt5": {"qos": 1}, "stomp": {"persistent": "true"}},
    ),
    "mqtt5 QoS 2": (
        {"qos": 2},
        {"amqp": {"delivery_mode": 2}, "mqtt3": {"qos": 1}, "stomp": {"persistent": "true"}},
    ),
    "mqtt5 everything": (
        PUBLISH | {"ResponseTopic": "a/b", "PayloadFormatIndicator": 1},
        {
            "amqp": {
                "delivery_mode": 2,
                "content_type": "text/plain",
                "correlation_id": "c-1",
                "headers": {"colour": "r\xe9d", "x-reply-to-topic": "a.b"},
            },
            "mqtt3": {"qos": 1},
            "stomp": {
                "persistent": "true",
                "content-type": "text/plain",
                "correlation-id": "c-1",
                "colour": "r\xe9d",
                "x-reply-to-topic": "a.b",
            },
        },
    ),
    "mqtt5 what AMQP cannot hold": (
        {
            "ContentType": "\xe9",
            "CorrelationData": b"c" * 256,
            "UserProperty": [("a", "first"), ("a", "second"), ("k" * 256, "v")],
        },
        {"amqp": {"delivery_mode": 1, "headers": {"a": "first", "x-correlation-id": "c" * 256}}},
    ),
    "stomp nothing": ({}, {"amqp": {}, "mqtt5": {"qos": 0}, "stomp": {}}),
    "stomp everything": (
        FRAME,
        {"amqp": BASIC, "mqtt5": PUBLISH, "mqtt3": {"qos": 1}, "stomp": FRAME},
    ),
}


@pytest.mark.parametrize(
    ("case", "target"), [(case, target) for case in CASES for target in CASES[case][1]]
)
def test_properties_are_translated(start, case, target):
    key, (sent, expected) = unique(), CASES[case]
    receiver = start(*ENDS[target]).subscribe(key)
    start(*ENDS[case.split()[0]]).send(key, b"", sent)
    _, got, _ = receiver.receive()
    if got.get("headers") == {}:
        del got["headers"]
    assert got == expected[target]


# The name of the property, and the value that means 100 seconds.
EXPIRY = {
    "amqp": ("expiration", "100000"),
    "mqtt5": ("MessageExpiryInterval", 100),
    "stomp": ("expiration", "100000"),
}


@pytest.mark.parametrize("source", EXPIRY)
def test_an_expiry_is_translated(start, source):
    key = unique()
    receivers = [start(*ENDS[target]).subscribe(key) for target in EXPIRY]
    start(*ENDS[source]).send(key, b"", dict([EXPIRY[source]]))
    for receiver, (name, value) in zip(receivers, EXPIRY.values()):
        got = receiver.receive()[1][name]
        assert got == value or (name == "MessageExpiryInterval" and 50 < got < 100)


def test_what_the_other_protocol_would_misread_is_escaped(start):
    own = unique()
    device, service = start(Mqtt, "5").subscribe(f"{own}/in/#"), start(Amqp).subscribe(f"{own}.*")
    device.publish(f"{own}/v1.2", "dot")
    device.publish(f"{own}/end", "end")
    assert service.next()[0] == f"{own}.v1%2E2"
    service.publish(f"{own}.in.v1%2E2.c++", b"")
    assert device.messages.next().topic == f"{own}/in/v1.2/c%2B%2B"


def test_an_mqtt_request_is_answered_by_an_amqp_server(start):
    key, replies = unique(), f"{unique()}/replies"
    server, client = start(Amqp).subscribe(key), start(Mqtt, "5").subscribe(replies)
    client.publish(key, "ask", ResponseTopic=replies, CorrelationData=b"\xff\0")
    headers = server.next()[1]["headers"]
    assert headers.pop("x-correlation-id") == b"\xff\0"
    server.publish(headers["x-reply-to-topic"], b"answer", correlation_id="c-1")
    assert client.messages.next().properties.CorrelationData == b"c-1"


def test_a_stomp_request_is_answered_by_an_amqp_server(start):
    name, server, client = unique(), start(Amqp), start(Stomp)
    server.channel.queue_declare(name, durable=True)
    client.send(f"/queue/{name}", b"ask", headers={"reply-to": "/temp-queue/mine"})
    server.publish(server.consume(name).next()[1]["reply_to"], b"answer", exchange="")
    assert client.bodies(1) == [b"answer"]


def test_an_amqp_request_is_answered_by_a_stomp_server(start):
    name, client = unique(), start(Amqp).subscribe(unique())
    client.channel.queue_declare(name, durable=True, arguments={"x-max-length": 9})
    server = start(Stomp).subscribe(f"/amq/queue/{name}")
    client.publish(name, b"ask", exchange="", reply_to=client.queue)
    server.send(server.messages.next().headers["reply-to"], b"answer")
    assert client.next()[2] == b"answer"


def test_an_exchange_bound_to_the_topic_exchange_routes_by_user_properties(start):
    key, receiver, sender = unique(), start(Amqp).subscribe(unique()), start(Mqtt, "5")
    receiver.channel.exchange_declare(key, "headers", auto_delete=True)
    receiver.channel.exchange_bind(key, "amq.topic", key)
    receiver.channel.queue_bind(receiver.queue, key, arguments={"colour": "red"})
    for colour in ("blue", "red"):
        sender.publish(key, colour, UserProperty=("colour", colour))
    assert receiver.next()[2] == b"red"
