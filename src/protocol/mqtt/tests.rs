//! Seeded property tests against plain models, and the properties' translation.

use std::collections::BTreeSet;

use fastrand::Rng;

use super::flights::{Awaits, Flight, Flights};
use super::subscriptions::{Options, Subscriptions};
use super::topics::{self, Filter};
use super::translation::{Draft, Rendition};
use super::wire::{self, Publish, put_property};
use crate::amqp::{Properties, TableBuf, Value};
use crate::message::{Body, Message};

/// Levels that a topic exchange, or a careless escape, would confuse.
const LEVELS: [&str; 16] =
    ["a", "b", "", "*", "a*", ".", "a.b", "%", "%2E", "%252E", "%2A", "%2", "%23", "$", "$a", "é"];

fn levels(rng: &mut Rng, choices: &[&'static str]) -> Vec<&'static str> {
    (0..rng.usize(1..5)).map(|_| choices[rng.usize(..choices.len())]).collect()
}

pub(crate) fn any_topic(rng: &mut Rng) -> String {
    let choices = if rng.bool() { &LEVELS[..4] } else { &LEVELS[..] };
    Some(levels(rng, choices).join("/")).filter(|topic| !topic.is_empty()).unwrap_or("/".into())
}

pub(crate) fn any_filter(rng: &mut Rng) -> String {
    let topic = any_topic(rng);
    let mut levels: Vec<_> = topic.split('/').map(|it| if rng.bool() { "+" } else { it }).collect();
    if rng.bool() {
        levels.truncate(rng.usize(..=levels.len()));
        levels.push("#");
    }
    levels.join("/")
}

/// Section 4.7 of the specifications, on the text as clients write it.
pub(crate) fn matches(filter: &str, topic: &str) -> bool {
    fn rest(filter: &[&str], topic: &[&str]) -> bool {
        match (filter, topic) {
            (["#"], _) | ([], []) => true,
            ([wanted, filter @ ..], [level, topic @ ..]) => {
                (*wanted == "+" || wanted == level) && rest(filter, topic)
            }
            _ => false,
        }
    }
    let [filter_levels, levels] = [filter, topic].map(|it| Vec::from_iter(it.split('/')));
    !(topic.starts_with('$') && filter.starts_with(['+', '#'])) && rest(&filter_levels, &levels)
}

pub(crate) fn key_of(topic: &str) -> Vec<u8> {
    let mut key = Vec::new();
    topics::write_key(topic.as_bytes(), &mut key);
    key
}

pub(crate) fn binding_key_of(filter: &str) -> String {
    Filter::parse(filter).unwrap().key
}

fn topic_of(key: &[u8]) -> String {
    let mut topic = Vec::new();
    topics::write_topic(key, &mut topic);
    String::from_utf8(topic).unwrap()
}

#[test]
fn ordinary_topics_and_filters_map_as_in_rabbitmq() {
    assert_eq!(key_of("/plant 1/é//100%/a*b"), ".plant 1.é..100%.a*b".as_bytes());
    assert_eq!(binding_key_of("a/+/c/#"), "a.*.c.#");
    assert_eq!(topic_of(b"a.b/c"), "a/b/c");
}

#[test]
fn every_topic_comes_back_from_its_key_and_keeps_its_levels() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..20_000 {
        let topic: String =
            (0..rng.usize(1..9)).map(|_| char::from(rng.choice(*b"/.*%25EAa").unwrap())).collect();
        let key = key_of(&topic);
        assert_eq!(topic_of(&key), topic);
        let words = Vec::from_iter(key.split(|&byte| byte == b'.'));
        assert_eq!(words.len(), topic.split('/').count(), "{topic}");
        assert!(!words.contains(&&b"*"[..]), "{topic}");
    }
}

#[test]
fn any_routing_key_makes_a_valid_topic() {
    for key in [&b""[..], b"a.#", b"+", b"a\0b", b"\xFF."] {
        let topic = topic_of(key);
        assert!(wire::is_text(topic.as_bytes()) && topics::check_name(topic.as_bytes()).is_ok());
    }
}

#[test]
fn a_message_gets_the_identifiers_of_just_the_filters_that_match_it() {
    let mut rng = Rng::with_seed(2);
    for _ in 0..300 {
        let filters = Vec::from_iter(BTreeSet::from_iter((0..12).map(|_| any_filter(&mut rng))));
        let mut subscriptions = Subscriptions::default();
        for (filter, id) in filters.iter().zip(1..) {
            subscriptions
                .insert(&Filter::parse(filter).unwrap(), Options { id, ..Options::default() });
        }
        for _ in 0..30 {
            let topic = any_topic(&mut rng);
            let expected = filters.iter().zip(1..).filter(|(filter, _)| matches(filter, &topic));
            let mut found = subscriptions.terms(&key_of(&topic), || false).unwrap_or_default().ids;
            found.sort_unstable();
            assert_eq!(
                found[..],
                Vec::from_iter(expected.map(|it| it.1)),
                "{topic} in {filters:?}"
            );
        }
    }
}

#[test]
fn no_identifier_is_in_flight_twice_and_each_ack_finds_its_tag() {
    let mut rng = Rng::with_seed(3);
    let (mut flights, mut model) = (Flights::new(50, 32_700), std::collections::BTreeMap::new());
    let (mut seq, mut tag) = (0, 1);
    for _ in 0..30_000 {
        if rng.bool() {
            // Messages at QoS 0 use up sequence numbers too.
            seq += if rng.u8(..8) == 0 { rng.u64(32_700..32_800) } else { 0 };
            let is_own = rng.bool();
            let id = if is_own { Flights::own_id(seq) } else { flights.other_id() };
            let count = flights.room_from(id).min(rng.u32(1..9)) as u16;
            assert!(count > 0 || model.len() == 50 || model.contains_key(&id));
            if count > 0 {
                flights.push(Flight { id, count, awaits: Awaits::Puback, tag: Some(tag), mark: 0 });
            }
            for offset in 0..count {
                assert_eq!(model.insert(id + offset, tag), None);
                (seq, tag) = (seq + u64::from(is_own), tag + 1);
            }
            assert!(model.len() <= 50 && !model.contains_key(&0));
        } else if let Some(id) = rng.choice(model.keys().copied()) {
            let landed = flights.land(id, rng.u32(1..9), Awaits::Puback).unwrap();
            for offset in 0..landed.count {
                assert_eq!(
                    model.remove(&(id + offset)),
                    landed.tag.map(|it| it + u64::from(offset))
                );
            }
            assert!(flights.land(id, 1, Awaits::Puback).is_none());
        }
    }
}

#[test]
fn lengths_come_back_from_their_shortest_form() {
    for value in [0, 127, 128, 16_383, 16_384, 2_097_151, 2_097_152, wire::MOST_REMAINING_BYTES] {
        let mut bytes = vec![0; wire::varint_len(value)];
        wire::put_varint(value, &mut bytes);
        assert_eq!(wire::varint(&bytes).unwrap(), Some((value, bytes.len())));
        assert!(bytes.len() == 1 || bytes.last() != Some(&0));
    }
}

fn rendered_properties(message: &Message<'_>) -> Vec<u8> {
    let mut rendered = Vec::new();
    Rendition::render(message, true, &mut rendered);
    Rendition::read(&rendered).properties.to_vec()
}

#[test]
fn amqp_gets_rabbitmqs_properties_and_mqtt_its_own_unchanged() {
    let mut properties = vec![wire::PAYLOAD_FORMAT, 1];
    put_property(wire::USER_PROPERTY, &[b"z", b"1"], &mut properties);
    put_property(wire::USER_PROPERTY, &[b"z", b"2"], &mut properties);
    put_property(wire::RESPONSE_TOPIC, &[b"re/ply"], &mut properties);
    put_property(wire::CORRELATION_DATA, &[b"\xFF"], &mut properties);
    put_property(wire::CONTENT_TYPE, &[b"text/plain"], &mut properties);
    let sent = [&properties[..], &[wire::MESSAGE_EXPIRY, 0, 0, 0, 7]].concat();
    let publish =
        Publish { qos: 1, retain: false, id: 1, topic: b"t", properties: &sent, payload: b"" };
    let mut draft = Draft::default();
    draft.translate(&publish, "").unwrap();
    let message = draft.message(Body::Whole(b""), 0);

    let headers = TableBuf::new()
        .with("x-correlation-id", Value::LongStr(b"\xFF"))
        .with("x-reply-to-topic", "re.ply".into())
        .with("z", "1".into());
    let expected = Properties {
        content_type: Some(b"text/plain"),
        headers: Some(headers.as_table()),
        delivery_mode: Some(2),
        expiration: Some(b"7000"),
        ..Properties::default()
    };
    assert_eq!(Properties::parse(message.properties).unwrap(), expected);
    assert_eq!(rendered_properties(&message), properties);
}

#[test]
fn amqps_headers_become_user_properties_where_they_have_a_text() {
    let headers = TableBuf::new()
        .with("n", Value::I16(-3))
        .with("bytes", Value::LongStr(b"\xFF"))
        .with("x-reply-to-topic", "a.b".into())
        .with("table", Value::Table(Default::default()))
        .with("yes", Value::Bool(true));
    let (headers, correlation_id) = (Some(headers.as_table()), Some(&b"c"[..]));
    let properties = Properties { headers, correlation_id, ..Properties::default() }.to_vec();
    let draft = Draft::default();
    let message = Message { properties: &properties, ..draft.message(Body::Whole(b""), 0) };

    let mut expected = Vec::new();
    put_property(wire::RESPONSE_TOPIC, &[b"a/b"], &mut expected);
    put_property(wire::CORRELATION_DATA, &[b"c"], &mut expected);
    put_property(wire::USER_PROPERTY, &[b"n", b"-3"], &mut expected);
    put_property(wire::USER_PROPERTY, &[b"yes", b"true"], &mut expected);
    assert_eq!(rendered_properties(&message), expected);
}
