//! Topics and filters as routing and binding keys.
//!
//! As in RabbitMQ, `/` becomes `.` and `+` becomes `*`. What a topic exchange would misread is
//! escaped as in a URL: a `.`, a level that is just `*`, and a `%` that would read as an escape.

use std::sync::Arc;

use super::problem::{Problem, Reason};
use crate::catalog::MQTT_SESSION_PREFIX;

/// The most that a routing key, a binding key or a queue's name can hold.
const MOST_KEY_BYTES: usize = 255;

const SHARED_QUEUE_PREFIX: &str = "mqtt-shared-";
const SHARE: &str = "$share/";
pub const MOST_CLIENT_ID_BYTES: usize = MOST_KEY_BYTES - MQTT_SESSION_PREFIX.len() - "qos0".len();

const ESCAPES: [(u8, &[u8]); 3] = [(b'.', b"%2E"), (b'*', b"%2A"), (b'%', b"%25")];

/// The names that a session's queue can have. Its first subscriptions choose: QoS 0, or more.
pub fn queue_names(client_id: &str) -> [String; 2] {
    [0, 1].map(|qos| format!("{MQTT_SESSION_PREFIX}{client_id}qos{qos}"))
}

/// The byte whose escape `text` begins with.
#[inline]
fn escaped(text: &[u8]) -> Option<u8> {
    ESCAPES.iter().find(|(_, escape)| text.starts_with(escape)).map(|(byte, _)| *byte)
}

#[inline]
fn write_level(level: &[u8], key: &mut Vec<u8>) {
    for (index, &byte) in level.iter().enumerate() {
        match byte {
            b'.' => key.extend_from_slice(b"%2E"),
            b'*' if level.len() == 1 => key.extend_from_slice(b"%2A"),
            b'%' if escaped(&level[index..]).is_some() => key.extend_from_slice(b"%25"),
            _ => key.push(byte),
        }
    }
}

#[cold]
fn too_long(reason: Reason) -> Problem {
    Problem::new(reason, format!("a topic may have {MOST_KEY_BYTES} bytes, of which a '.' takes 3"))
}

/// Appends the key of a topic name, however long.
#[inline]
pub fn write_key(topic: &[u8], key: &mut Vec<u8>) {
    // Both passes run on many bytes at a time, which the general one cannot.
    if !topic.iter().fold(false, |found, byte| found | matches!(byte, b'.' | b'*' | b'%')) {
        return key.extend(topic.iter().map(|&byte| if byte == b'/' { b'.' } else { byte }));
    }
    for (index, level) in topic.split(|&byte| byte == b'/').enumerate() {
        key.extend((index > 0).then_some(b'.'));
        write_level(level, key);
    }
}

/// Appends the address of a topic that [`check_name`] has passed.
#[inline]
pub fn write_address(exchange: &str, topic: &[u8], out: &mut Vec<u8>) -> Result<(), Problem> {
    out.push(exchange.len() as u8);
    out.extend_from_slice(exchange.as_bytes());
    out.push(0);
    let start = out.len();
    write_key(topic, out);
    let len = u8::try_from(out.len() - start);
    out[start - 1] = len.map_err(|_| too_long(Reason::TOPIC_NAME_INVALID))?;
    Ok(())
}

#[inline]
pub fn check_name(topic: &[u8]) -> Result<(), Problem> {
    if topic.is_empty() {
        return Err(Problem::protocol("a topic name is empty"));
    }
    if topic.iter().any(|byte| matches!(byte, b'+' | b'#')) {
        return Err(Problem::new(Reason::TOPIC_NAME_INVALID, "a topic name has a wildcard"));
    }
    Ok(())
}

/// Appends the topic name of any key. Only other protocols make keys that are no topic's, and in
/// those, what a topic may not hold is escaped.
pub fn write_topic(key: &[u8], topic: &mut Vec<u8>) {
    let key = String::from_utf8_lossy(key);
    let mut rest = key.as_bytes();
    if rest.is_empty() {
        topic.extend_from_slice(b"%00");
    }
    while let Some(&byte) = rest.first() {
        let escape = (byte == b'%').then(|| escaped(rest)).flatten();
        match byte {
            b'.' => topic.push(b'/'),
            b'+' => topic.extend_from_slice(b"%2B"),
            b'#' => topic.extend_from_slice(b"%23"),
            0 => topic.extend_from_slice(b"%00"),
            _ => topic.push(escape.unwrap_or(byte)),
        }
        rest = &rest[if escape.is_some() { 3 } else { 1 }..];
    }
}

/// What stands for a client id in a topic permission: one word of a key, and never a wildcard.
pub fn as_word(client_id: &str) -> String {
    let mut word = Vec::new();
    write_level(client_id.as_bytes(), &mut word);
    let word = String::from_utf8(word).expect("only ASCII is replaced");
    if word == "#" { "%23".into() } else { word }
}

#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Filter {
    pub key: String,
    /// The queue of a shared subscription.
    pub shared: Option<Arc<str>>,
}

impl Filter {
    pub fn parse(text: &str) -> Result<Self, Problem> {
        let invalid = |why| Problem::new(Reason::TOPIC_FILTER_INVALID, why);
        let (group, filter) = match text.strip_prefix(SHARE).map(|rest| rest.split_once('/')) {
            None => (None, text),
            Some(Some((group, filter))) if !group.is_empty() && !group.contains(['+', '#']) => {
                (Some(group), filter)
            }
            Some(_) => return Err(invalid("a shared subscription is $share/NAME/FILTER")),
        };
        if filter.is_empty() {
            return Err(invalid("a topic filter is empty"));
        }
        let (mut key, mut levels) = (Vec::new(), filter.split('/').peekable());
        while let Some(level) = levels.next() {
            match level {
                "+" => key.push(b'*'),
                "#" if levels.peek().is_none() => key.push(b'#'),
                _ if level.contains(['+', '#']) => {
                    return Err(invalid("a wildcard must be a whole level, and '#' the last"));
                }
                _ => write_level(level.as_bytes(), &mut key),
            }
            key.extend(levels.peek().map(|_| b'.'));
        }
        let key = String::from_utf8(key).expect("only ASCII is replaced");
        let shared = group.map(|group| format!("{SHARED_QUEUE_PREFIX}{group}/{key}").into());
        Ok(Self { key, shared })
    }

    /// Refuses a filter that is valid, but that a binding or its queue's name cannot hold.
    pub fn check_fits(&self) -> Result<(), Problem> {
        let longest = self.shared.as_deref().unwrap_or(&self.key);
        let breaks_name = self.shared.is_some() && longest.contains(['\r', '\n']);
        if longest.len() > MOST_KEY_BYTES || breaks_name {
            return Err(too_long(Reason::TOPIC_FILTER_INVALID));
        }
        Ok(())
    }
}

/// A filter that begins with a wildcard matches no topic that begins with `$`.
#[inline]
pub fn is_reserved(key: &[u8]) -> bool {
    key.first() == Some(&b'$')
}
