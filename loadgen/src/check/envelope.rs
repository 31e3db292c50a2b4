//! Checks all of a delivery but its body against the route that it was published on.

use shardmq::amqp::client::Content;
use shardmq::amqp::{Properties, Table, Value};

use crate::body::{KEY_WORD_BYTES, Stamp};
use crate::plan::{DELAY_HEADER, Encoded, Leg, OFFSET_HEADER, Plan, Route};

/// What is wrong, in words that follow the message's name.
#[inline(always)]
pub fn envelope_damage(plan: &Plan, content: &Content<'_>, stamp: Stamp) -> Option<&'static str> {
    let route = &plan.routes[plan.route_index(stamp.sequence)];
    if content.body_size != plan.workload.size as u64 {
        Some("has another size than --size")
    } else if !is_address(plan, route, stamp, content) {
        Some("has the wrong exchange or routing key")
    } else if content.redelivered && !may_be_redelivered(plan) {
        Some("is marked as redelivered")
    } else if let Some(around) = &route.around_offset {
        stream_damage(plan, route, around, stamp, content)
    } else if !are_properties(plan, &route.expected, stamp, content.properties) {
        Some("has changed or missing properties")
    } else {
        None
    }
}

#[inline(always)]
fn is_address(plan: &Plan, route: &Route, stamp: Stamp, content: &Content<'_>) -> bool {
    (same(content.exchange, plan.delivered_from.as_bytes())
        // The key of a reply is an address that the broker made up.
        && (is_key(plan, route, stamp, content.routing_key) || plan.carries_replies()))
        // A link publishes anew, to wherever it was told.
        || plan.workload.linked
}

/// The stream began empty and is read from its start, so offsets count as delivery tags do.
#[inline]
fn stream_damage(
    plan: &Plan,
    route: &Route,
    [before, after]: &[Vec<u8>; 2],
    stamp: Stamp,
    content: &Content<'_>,
) -> Option<&'static str> {
    let (received, offset) = (content.properties, content.delivery_tag.wrapping_sub(1));
    let rest = received.strip_prefix(&before[..]).and_then(|rest| rest.split_first_chunk());
    if rest.is_some_and(|(it, rest)| u64::from_be_bytes(*it) == offset && same(rest, after)) {
        return None;
    }
    let header = Properties::try_parse(received).and_then(|it| it.headers?.get(OFFSET_HEADER));
    if header.and_then(|value| value.as_i64()) != Some(offset.cast_signed()) {
        Some("has a wrong or missing x-stream-offset")
    } else if !are_properties(plan, &route.expected, stamp, received) {
        Some("has changed or missing properties")
    } else {
        None
    }
}

fn may_be_redelivered(plan: &Plan) -> bool {
    (plan.workload.consume_only && !plan.workload.stream) || plan.workload.features.requeue
}

/// Equality that compares the two ends of a short slice, which spares it a call to `memcmp`.
#[inline(always)]
pub fn same(a: &[u8], b: &[u8]) -> bool {
    #[inline(always)]
    fn ends<const N: usize>(a: &[u8], b: &[u8]) -> bool {
        a.first_chunk::<N>() == b.first_chunk() && a.last_chunk::<N>() == b.last_chunk()
    }
    a.len() == b.len()
        && match a.len() {
            0 => true,
            2..=4 => ends::<2>(a, b),
            8..=16 => ends::<8>(a, b),
            _ => a == b,
        }
}

#[inline(always)]
fn is_key(plan: &Plan, route: &Route, stamp: Stamp, key: &[u8]) -> bool {
    if !plan.workload.unique_keys {
        return same(key, &route.key);
    }
    key.strip_suffix(&stamp.key_word()) == Some(&route.key[..route.key.len() - KEY_WORD_BYTES])
}

#[inline(always)]
fn are_properties(plan: &Plan, expected: &Encoded, stamp: Stamp, received: &[u8]) -> bool {
    same(received, &expected.properties)
        || are_equivalent_properties(plan, expected, stamp, received)
}

/// A broker may encode properties anew, and add headers of its own.
#[inline(never)]
fn are_equivalent_properties(
    plan: &Plan,
    encoded: &Encoded,
    stamp: Stamp,
    received: &[u8],
) -> bool {
    let Encoded { properties: expected, stamp: place } = encoded;
    let (before, after) = (&expected[..place.start], &expected[place.end..]);
    if received.len() == expected.len() && received.starts_with(before) && received.ends_with(after)
    {
        return true;
    }
    let (Some(expected), Some(mut received)) =
        (Properties::try_parse(expected), Properties::try_parse(received))
    else {
        return false;
    };
    let headers = std::mem::replace(&mut received.headers, expected.headers).unwrap_or_default();
    if !place.is_empty() {
        received.message_id = expected.message_id;
    }
    if plan.workload.features.reply && plan.leg == Leg::First {
        received.reply_to = expected.reply_to;
    }
    received == expected
        && has_fields(headers, expected.headers.unwrap_or_default())
        && are_optional_headers_right(plan, stamp, headers)
}

/// Whether `received` has all that `expected` has. At any depth, a table may have more.
fn has_fields(received: Table<'_>, expected: Table<'_>) -> bool {
    expected.iter().all(|(name, value)| received.get(name).is_some_and(|it| covers(it, value)))
}

fn covers(received: Value<'_>, expected: Value<'_>) -> bool {
    match (received, expected) {
        (Value::Table(received), Value::Table(expected)) => has_fields(received, expected),
        (Value::Array(received), Value::Array(expected)) => {
            let mut items = received.iter();
            expected.iter().all(|value| items.next().is_some_and(|item| covers(item, value)))
                && items.next().is_none()
        }
        _ => received.equivalent(&expected),
    }
}

fn are_optional_headers_right(plan: &Plan, stamp: Stamp, headers: Table<'_>) -> bool {
    let features = &plan.workload.features;
    let absent_or = |name, size| {
        headers.get(name).is_none_or(|value| value.as_i64().map(i64::unsigned_abs) == Some(size))
    };
    // Brokers keep a delay, negate it or remove it.
    (features.delay.is_none() || absent_or(DELAY_HEADER, plan.hold_ms(stamp)))
        && (!features.cc || headers.get(b"BCC").is_none())
        && (plan.leg == Leg::Last || absent_or(b"x-delivery-count", 0))
}
