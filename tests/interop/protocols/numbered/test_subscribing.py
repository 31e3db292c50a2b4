"""Filters, subscription options and shared subscriptions."""

import packets
from broker import limited_user, mqtt_user, unique
from ids import covers, table
from packets import NO_LOCAL, Kind, ack
from wire import Client, payloads, session

PLAIN = "@ @/ @/a @/A @/b @/a/ @/a/b @//b @/a/b/c /@"


# `@` stands for a level that is unique to the test.
@table(
    "text, topics, matching",
    ("exact", "3.3.2-3", "3.3.2-3", "@/a", PLAIN, "@/a"),
    ("#", "3.8.3-2 4.7.1-2", "4.7.1-1", "@/a/#", PLAIN, "@/a @/a/ @/a/b @/a/b/c"),
    ("+ last", "4.7.1-3", "4.7.1-2", "@/+", PLAIN, "@/ @/a @/A @/b"),
    ("+ within", "4.7.1-3", "4.7.1-2", "@/+/b", PLAIN, "@/a/b @//b"),
    ("+ first", "4.7.1-3", "4.7.1-2", "+/@", "@ /@ a/@ a/b/@", "/@ a/@"),
    ("$ and +", "4.7.2-1", "4.7.2-1", "+/@", "$a/@ a$/@", "a$/@"),
    ("$ and #", "4.7.2-1", "4.7.2-1", "#", "$a/@ a/$@", "a/$@"),
    ("$ by name", "4.7.2-1", "4.7.2-1", "$@/#", "$@/a @/a", "$@/a"),
    ("dot in filter", "4.7.3-4", "4.7.3-4", "@/a.b", "@/a.b @/a/b @.a.b @/a%2Eb", "@/a.b"),
    ("dot in topic", "4.7.3-4", "4.7.3-4", "@/+", "@/a.b @/. @.a @/a/b", "@/a.b @/."),
    ("star", "4.7.3-4", "4.7.3-4", "@/*", "@/* @/a @/%2A", "@/*"),
    ("escapes", "4.7.3-4", "4.7.3-4", "@/+", "@/%2E @/% @/\\. @/~1", "@/%2E @/% @/\\. @/~1"),
    ("accents", "4.7.3-4", "4.7.3-4", "@/\xe9", "@/\xe9 @/e\u0301 @/e", "@/\xe9"),
    ("byte order mark", "1.5.3-3", "1.5.4-3", "\ufeff@", "@ \ufeff@", "\ufeff@"),
)
def test_a_filter_matches_these_topics_and_they_arrive_unchanged(v, text, topics, matching):
    own = unique()
    text, topics, matching = (each.replace("@", own) for each in (text, topics, matching))
    client, sender = Client(v).subscribe(text), Client(v)
    for topic in topics.split():
        sender.publish(topic, own)
    # A wide filter also gets the messages of other tests.
    sender.publish(matching.split()[0], own * 2)
    came = client.until(own.encode() * 2)
    assert [got.topic for got in came if got.payload == own.encode()] == matching.split()


@covers("4.7.3-3", "4.7.3-3")
def test_the_longest_topic_is_not_cut_down_to_a_routing_key(v):
    topic = unique().ljust(65535, "x")
    watcher, sender = Client(v).subscribe(topic[:255]), Client(v)
    sender.send(packets.publish(v, topic, b"long"), packets.disconnect())
    sender.rest()
    assert not watcher.backlog(topic[:255])


@table(
    "asked",
    ("QoS 1", "2.3.1-7 3.8.4-1..2 3.8.4-4..5", "2.2.1-6 3.8.4-1..2 3.8.4-5..7", [1, 0, 0, 1]),
    ("QoS 2", "3.9.3-1..2", "3.9.3-1..2", [2, 0, 1]),
)
def test_one_suback_answers_each_filter_in_order(v, asked):
    client, filters = Client(v), [(unique(), qos) for qos in asked]
    client.send(packets.subscribe(v, *filters, id=0xABCD))
    assert client.expect(Kind.SUBACK, 0xABCD).codes == asked
    for topic, qos in filters:
        assert not client.backlog(topic, qos)


@table(
    "levels",
    ("QoS 1", "2.3.1-5 3.8.4-6 4.3.1-1", "2.2.1-2 3.8.4-8 4.3.1-1", (0, 1)),
    ("QoS 2", "3.8.4-6", "3.8.4-8", (0, 1, 2)),
)
def test_a_message_comes_at_the_lower_of_its_qos_and_the_granted_one(v, levels):
    topic, sender = unique(), Client(v)
    clients = [Client(v).subscribe(topic, granted) for granted in levels]
    for qos in levels:
        sender.publish(topic, b"body", qos)
        for granted, client in enumerate(clients):
            got = client.message()
            assert (got.qos, got.payload) == (min(qos, granted), b"body")


@covers("3.3.5-1", "3.3.4-2..5")
def test_overlapping_subscriptions_give_the_highest_qos_and_every_id(v):
    own, client, sender = unique(), Client(v), Client(v)
    client.subscribe(f"{own}/#", 0, subscription_ids=1).subscribe(f"{own}/+", 1)
    client.subscribe(f"{own}/a", 1, subscription_ids=268_435_455)
    client.subscribe(f"{own}/b", 1, subscription_ids=3).subscribe(f"x{own}", 1)
    sender.publish(f"{own}/a", b"body", 1)
    came = client.backlog(f"x{own}", 1, sender) + client.backlog(own, 0, sender)
    assert max(got.qos for got in came) == 1
    ids = sorted(id for got in came for id in got.properties.get("subscription_ids", []))
    assert ids == ([1, 268_435_455] if v == 5 else [])


@covers("3.8.4-3", "3.8.4-3..4")
def test_subscribing_again_replaces_the_subscription_and_loses_nothing(v):
    topic, sender = unique(), Client(v)
    client = Client(v).subscribe(topic, 0, subscription_ids=1)
    sent = [b"%d" % n for n in range(60)]
    for n, payload in enumerate(sent):
        sender.publish(topic, payload, 1)
        if n % 20 == 10:
            client.subscribe(topic, 1, subscription_ids=2)
    came = set()
    while came != set(sent):
        came.add(client.message().payload)
    client.backlog(topic, 1, sender)
    sender.publish(topic, b"last", 1)
    [got] = client.backlog(topic, 1, sender)
    assert (got.qos, got.properties) == (1, {"subscription_ids": [2]} if v == 5 else {})


@covers(v5="3.8.3-3")
def test_no_local_hides_only_the_clients_own_messages(v):
    topic = unique()
    client, other = Client(v).subscribe(topic, 1 | NO_LOCAL), Client(v).subscribe(topic, 1)
    client.publish(topic, b"own", 1)
    assert other.message().payload == b"own"
    assert not client.backlog(topic, 1)


@covers("3.10.4-1..2 3.10.4-4..6", "3.10.4-1..2 3.10.4-4..6 3.11.3-1..2")
def test_unsubscribing_removes_exactly_the_filters_named(v):
    own, client = unique(), Client(v)
    for level in ("a", "b/+", "c"):
        client.subscribe(f"{own}/{level}")
    codes = client.unsubscribe(*(f"{own}/{level}" for level in ("a", "#", "b/+", "C")))
    assert codes == ([0, 0x11, 0, 0x11] if v == 5 else [])
    assert client.unsubscribe(unique()) == ([0x11] if v == 5 else [])
    sender = Client(v)
    for level in ("a", "b/x", "c"):
        sender.publish(f"{own}/{level}", level)
    assert payloads(client.backlog(f"{own}/c", sender=sender)) == [b"c"]


@table("qos", ("QoS 1", "3.10.4-3", "3.10.4-3", 1), ("QoS 2", "3.10.4-3", "3.10.4-3", 2))
def test_a_delivery_that_has_begun_outlasts_its_subscription(v, qos):
    topic, other = unique(), unique()
    client = session(v).subscribe(topic, qos).subscribe(other, qos)
    Client(v).publish(topic, b"begun", qos)
    client.held()
    client.unsubscribe(topic)
    client.drop()
    assert payloads(session(v, client.name).backlog(other, qos)) == [b"begun"]


@covers("3.3.5-2", "3.1.2-29 3.4.2-1")
def test_a_forbidden_publish_reaches_nobody(v):
    topic = unique()
    watcher = Client(v).subscribe(topic, 1)
    client = Client(v, login=(mqtt_user(limited_user()), "guest"), want_problems=0)
    client.send(packets.publish(v, topic, b"forbidden", 1))
    if v == 3:
        client.ends()
    else:
        assert client.receive().code == 0x87
    assert not watcher.backlog(topic, 1)


@covers("3.8.4-5 3.9.3-2", "3.1.2-29 3.8.4-7 3.9.3-2")
def test_a_forbidden_filter_fails_in_its_place_in_the_suback(v):
    client = Client(v, login=(mqtt_user(limited_user()), "guest"), want_problems=0)
    client.send(packets.subscribe(v, (f"open/{unique()}", 1), (unique(), 1)))
    assert client.expect(Kind.SUBACK).codes == [1, 0x87 if v == 5 else 0x80]


def shared():
    topic = unique()
    return topic, f"$share/{unique()}/{topic}"


@covers("", "4.8.2-3")
def test_each_group_shares_the_messages_at_each_members_qos(v):
    topic, text = shared()
    members = [Client(v).subscribe(text, qos) for qos in (0, 1)]
    alone, sender = Client(v).subscribe(f"$share/other/{topic}", 1), Client(v)
    sent = [b"%02d" % n for n in range(12)]
    for payload in sent:
        sender.publish(topic, payload, 2)
    assert payloads(alone.message() for _ in sent) == sent
    came = []
    while len(came) < len(sent):
        for qos, member in enumerate(members):
            member.ping()
            while member.early:
                came.append(member.message())
                assert came[-1].qos == qos
    assert sorted(payloads(came)) == sent and len({got.qos for got in came}) > 1


@covers(v5="4.8.2-6")
def test_a_shared_message_that_one_member_refuses_goes_to_no_other(v):
    topic, text = shared()
    holder = session(v).subscribe(text, 1)
    Client(v).publish(topic, b"refused", 1)
    got, other = holder.held(), Client(v).subscribe(text, 1)
    holder.send(ack(Kind.PUBACK, got.id, 0x80))
    holder.unsubscribe(text)
    holder.leave()
    assert not other.backlog(topic, 1)


@covers("3.8.4-5", "3.8.4-7")
def test_a_shared_subscription_is_granted_at_most_qos_1(v):
    client = Client(v)
    client.send(packets.subscribe(v, (shared()[1], 2)))
    assert client.expect(Kind.SUBACK).codes == [1]
