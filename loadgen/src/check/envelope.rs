//! Checks all of a delivery but its body against the route that it was published on.

use shardmq::amqp::Properties;
use shardmq::amqp::client::Content;

use crate::body::{KEY_WORD_BYTES, Stamp};
use crate::plan::{Plan, Route};

/// What is wrong, in words that follow the message's name.
#[inline(always)]
pub fn envelope_damage(plan: &Plan, content: &Content<'_>, stamp: Stamp) -> Option<&'static str> {
    let route = &plan.routes[plan.route_index(stamp.sequence)];
    if content.body_size != plan.workload.size as u64 {
        Some("has another size than --size")
    } else if !same(content.exchange, plan.exchange.as_bytes())
        || !is_key(plan, route, stamp, content.routing_key)
    {
        Some("has the wrong exchange or routing key")
    } else if !are_properties(route, content.properties) {
        Some("has changed properties")
    } else if content.redelivered && !plan.workload.consume_only {
        Some("is marked as redelivered")
    } else {
        None
    }
}

/// Equality that compares the two ends of a short slice, which spares it a call to `memcmp`.
#[inline(always)]
fn same(a: &[u8], b: &[u8]) -> bool {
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
fn are_properties(route: &Route, received: &[u8]) -> bool {
    same(received, &route.properties) || are_equivalent_properties(route, received)
}

/// A broker may encode properties anew, and add headers of its own.
#[inline(never)]
fn are_equivalent_properties(route: &Route, received: &[u8]) -> bool {
    let (sent, stamp) = (&route.properties, &route.stamp);
    let (before, after) = (&sent[..stamp.start], &sent[stamp.end..]);
    if received.len() == sent.len() && received.starts_with(before) && received.ends_with(after) {
        return true;
    }
    let (Ok(sent), Ok(mut received)) = (Properties::parse(sent), Properties::parse(received))
    else {
        return false;
    };
    let headers = std::mem::replace(&mut received.headers, sent.headers).unwrap_or_default();
    if !stamp.is_empty() {
        received.message_id = sent.message_id;
    }
    received == sent
        && (sent.headers.unwrap_or_default().iter())
            .all(|(name, value)| headers.get(name).is_some_and(|other| other.equivalent(&value)))
}
