"""What a client may not send."""

import packets
from broker import mqtt_user, unique
from ids import covers, table
from packets import NO_LOCAL, Kind, ack, connect, packet, publish, subscribe, unsubscribe, will
from packets import with_flags as flags
from wire import Client, Wire

MALFORMED, PROTOCOL_ERROR, BAD_FILTER, BAD_TOPIC, BAD_ALIAS = 0x81, 0x82, 0x8F, 0x90, 0x94
GENERAL = (MALFORMED, PROTOCOL_ERROR)
NOT_UTF8, SURROGATE, NULL = b"a\xff", b"a\xed\xa0\x80", b"a\0b"
USER = mqtt_user()


@table(
    "make",
    ("another packet", "3.1.0-1", "3.1.0-1 3.14.0-1", lambda v: packet(Kind.PINGREQ)),
    ("header flags", "2.2.2-2", "2.1.3-1", lambda v: flags(1, connect(v))),
    ("reserved flag", "3.1.2-3 3.1.4-1 3.2.2-6", "3.1.2-3 3.1.4-1", lambda v: connect(v, flip=1)),
    ("will is missing", "3.1.2-9", "3.1.2-9", lambda v: connect(v, flip=4)),
    ("will without flag", "3.1.2-11", "", lambda v: connect(v, will=will("a"), flip=4)),
    ("will QoS without will", "3.1.2-13", "3.1.2-11", lambda v: connect(v, flip=8)),
    ("will QoS 3", "3.1.2-14", "3.1.2-12", lambda v: connect(v, will=will("a", qos=3))),
    ("will retain without will", "3.1.2-15", "3.1.2-13", lambda v: connect(v, flip=32)),
    ("user without flag", "3.1.2-18", "3.1.2-16", lambda v: connect(v, login=[USER], flip=128)),
    ("user is missing", "3.1.2-19", "3.1.2-17", lambda v: connect(v, login=[], flip=128)),
    ("password without flag", "3.1.2-20", "3.1.2-18", lambda v: connect(v, flip=64)),
    ("password is missing", "3.1.2-21", "3.1.2-19", lambda v: connect(v, login=[USER], flip=64)),
    ("password without user", "3.1.2-22", None, lambda v: connect(v, login=[None, "guest"])),
    (
        "no client id",
        "3.1.3-3",
        "3.1.3-3",
        lambda v: packet(Kind.CONNECT, connect(v, "", login=[])[2:-2]),
    ),
    ("client id not UTF-8", "3.1.3-4", "3.1.3-4", lambda v: connect(v, NOT_UTF8)),
    ("null in client id", "1.5.3-2", "1.5.4-2", lambda v: connect(v, NULL)),
    ("will topic not UTF-8", "3.1.3-10", "3.1.3-11", lambda v: connect(v, will=will(NOT_UTF8))),
    ("user not UTF-8", "3.1.3-11", "3.1.3-12", lambda v: connect(v, login=[NOT_UTF8, "guest"])),
    ("wildcard in will topic", "4.7.1-1", "4.7.0-1", lambda v: connect(v, will=will("a/#"))),
    ("empty will topic", "4.7.3-1", "4.7.3-1", lambda v: connect(v, will=will(""))),
    ("receive maximum 0", None, "4.13.1-1", lambda v: connect(v, receive_maximum=0)),
    ("maximum size 0", None, "4.13.1-1", lambda v: connect(v, maximum_size=0)),
    ("property twice", None, "4.13.1-1", lambda v: connect(v, session_expiry=[1, 1])),
)
def test_a_bad_first_packet_ends_the_connection(v, make):
    wire = Wire(v)
    wire.send(make(v))
    came = wire.rest()
    assert not came or (v == 5 and came[0].code in (*GENERAL, 0x85, BAD_TOPIC)), came


@table(
    "make, codes",
    ("second CONNECT", "3.1.0-2", "3.1.0-2 3.2.0-2", connect, GENERAL),
    ("reserved kind", "4.8.0-1", "4.13.1-1 4.13.2-1", lambda v: b"\0\0", GENERAL),
    ("server's packet", "4.8.0-1", "4.13.1-1", lambda v: packet(Kind.PINGRESP), GENERAL),
    ("five bytes of length", "4.8.0-1", "4.13.1-1", lambda v: b"\x30\x80\x80\x80\x80\x01", GENERAL),
    ("padded length", None, "1.5.5-1", lambda v: b"\xc0\x80\x00", GENERAL),
    ("too large", "", "3.2.2-15", lambda v: b"\x30\xff\xff\xff\x7f\0\1a\0", [0x95]),
    ("PINGREQ flags", "2.2.2-1..2", "2.1.3-1", lambda v: packet(Kind.PINGREQ, flags=1), GENERAL),
    ("PUBACK flags", "2.2.2-2", "2.1.3-1", lambda v: flags(2, ack(Kind.PUBACK, 1)), GENERAL),
    ("PUBREL flags", "3.6.1-1", "3.6.1-1", lambda v: flags(0, ack(Kind.PUBREL, 1)), GENERAL),
    ("SUBSCRIBE flags", "3.8.1-1", "3.8.1-1", lambda v: flags(0, subscribe(v, ("a", 0))), GENERAL),
    ("UNSUBSCRIBE flags", "3.10.1-1", "3.10.1-1", lambda v: flags(0, unsubscribe(v, "a")), GENERAL),
    ("DISCONNECT flags", None, "3.14.1-1", lambda v: flags(1, packets.disconnect()), [MALFORMED]),
    ("AUTH flags", None, "3.15.1-1", lambda v: packet(Kind.AUTH, flags=1), GENERAL),
    ("AUTH with no method", "4.8.0-1", "4.12.0-7", lambda v: packet(Kind.AUTH), GENERAL),
    ("QoS 3", "3.3.1-4", "3.3.1-4", lambda v: publish(v, "a", qos=3), GENERAL),
    ("DUP at QoS 0", "3.3.1-2", "3.3.1-2", lambda v: publish(v, "a", dup=True), GENERAL),
    ("PUBLISH id 0", "2.3.1-1", "2.2.1-3", lambda v: publish(v, "a", qos=1, id=0), GENERAL),
    ("SUBSCRIBE id 0", "2.3.1-1", "2.2.1-3", lambda v: subscribe(v, ("a", 0), id=0), GENERAL),
    ("UNSUBSCRIBE id 0", "2.3.1-1", "2.2.1-3", lambda v: unsubscribe(v, "a", id=0), GENERAL),
    ("no topic", "3.3.2-1", "3.3.2-1", lambda v: packet(Kind.PUBLISH), GENERAL),
    ("no property length", None, "2.2.2-1", lambda v: publish(3, "a"), GENERAL),
    *(
        (f"topic {name}", v3, v5, lambda v, topic=topic: publish(v, topic), (*GENERAL, BAD_TOPIC))
        for name, v3, v5, topic in [
            ("not UTF-8", "1.5.3-1 3.3.2-1", "1.5.4-1 3.3.2-1", NOT_UTF8),
            ("with surrogate", "1.5.3-1", "1.5.4-1", SURROGATE),
            ("with null", "1.5.3-2 4.7.3-2", "1.5.4-2 4.7.3-2", NULL),
            ("with +", "3.3.2-2 4.7.1-1", "3.3.2-2 4.7.0-1", "a/+"),
            ("with #", "3.3.2-2 4.7.1-1", "3.3.2-2 4.7.0-1", "a#b"),
            ("empty", "4.7.3-1", "4.7.3-1", ""),
        ]
    ),
    *(
        (name, None, v5, lambda v, values=values: publish(v, "a", **values), (*GENERAL, *codes))
        for name, v5, values, *codes in [
            ("user property not UTF-8", "1.5.7-1", {"user": [("a", NOT_UTF8)]}),
            ("null in user property", "1.5.7-1", {"user": [(NULL, "a")]}),
            ("alias 0", "3.3.2-8", {"alias": 0}, BAD_ALIAS),
            ("response topic not UTF-8", "3.3.2-13", {"response_topic": NOT_UTF8}),
            ("wildcard in response topic", "3.3.2-14", {"response_topic": "a/+"}, BAD_TOPIC),
            ("content type not UTF-8", "3.3.2-19", {"content_type": NOT_UTF8}),
            ("subscription id in PUBLISH", "3.3.4-6", {"subscription_ids": 1}),
            ("property twice", "4.13.1-1", {"expiry": [1, 1]}),
            ("foreign property", "4.13.1-1", {"session_expiry": 1}),
        ]
    ),
    ("SUBSCRIBE to nothing", "3.8.3-3", "3.8.3-2", subscribe, GENERAL),
    ("UNSUBSCRIBE from nothing", "3.10.3-2", "3.10.3-2", unsubscribe, GENERAL),
    ("SUBSCRIBE not UTF-8", "3.8.3-1", "3.8.3-1", lambda v: subscribe(v, (NOT_UTF8, 0)), GENERAL),
    ("UNSUBSCRIBE not UTF-8", "3.10.3-1", "3.10.3-1", lambda v: unsubscribe(v, NOT_UTF8), GENERAL),
    ("null in filter", "4.7.3-2", "4.7.3-2", lambda v: subscribe(v, (NULL, 0)), GENERAL),
    ("reserved option", "3.8.3-4", "3.8.3-5", lambda v: subscribe(v, ("a", 64)), GENERAL),
    ("option of version 5", "3.8.3-4", None, lambda v: subscribe(v, ("a", NO_LOCAL)), GENERAL),
    ("SUBSCRIBE at QoS 3", "3.8.3-4", "4.13.1-1", lambda v: subscribe(v, ("a", 3)), GENERAL),
    ("retain handling 3", None, "4.13.1-1", lambda v: subscribe(v, ("a", 48)), GENERAL),
    (
        "subscription id 0",
        None,
        "4.13.1-1",
        lambda v: subscribe(v, ("a", 0), subscription_ids=0),
        GENERAL,
    ),
    (
        "shared and no local",
        None,
        "3.8.3-4",
        lambda v: subscribe(v, ("$share/a/b", NO_LOCAL)),
        GENERAL,
    ),
    (
        "late session expiry",
        None,
        "4.13.1-1",
        lambda v: packets.disconnect(session_expiry=1),
        GENERAL,
    ),
)
def test_a_bad_packet_ends_the_connection(v, make, codes):
    client = Client(v)
    client.send(make(v))
    client.ends(*codes)


@table(
    "text",
    ("empty", "4.7.3-1", "4.7.3-1", ""),
    ("# in the middle", "4.7.1-2", "4.7.1-1", "a/#/b"),
    ("# within a level", "4.7.1-2", "4.7.1-1", "a#"),
    ("+ within a level", "4.7.1-3", "4.7.1-2", "a/b+"),
    ("share with no name", None, "4.8.2-1", "$share//a"),
    ("share with a wildcard", None, "4.8.2-2", "$share/+/a"),
    ("share with no filter", None, "4.8.2-2", "$share/a"),
)
def test_a_bad_filter_is_refused(v, text):
    client = Client(v)
    client.send(subscribe(v, (text, 0)))
    if v == 3:
        client.ends()
    else:
        assert client.receive().code in (*GENERAL, BAD_FILTER)


@covers("3.14.1-1", "3.14.1-1")
def test_a_disconnect_with_flags_is_no_orderly_end(v):
    topic = unique()
    watcher, client = Client(v).subscribe(topic), Client(v, will=will(topic))
    client.send(flags(1, packets.disconnect()))
    client.rest()
    assert watcher.message().payload == b"gone"
