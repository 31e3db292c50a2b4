//! Reading a definition key by key. A refusal names the key and never quotes the value, which may
//! be a password in the wrong place.

use std::time::Duration;

use serde_json::{Map, Value as Json};

use super::LinkUri;
use crate::amqp::TableBuf;
use crate::amqp::json::table_from_json;

pub type Read<T> = Result<T, String>;

const DEFAULT_PREFETCH: u16 = 1000;
const DEFAULT_RECONNECT_DELAY: Duration = Duration::from_secs(5);
const MOST_DELAY_SECONDS: f64 = 365.0 * 86_400.0;

/// When a link tells its source that it has a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AckMode {
    OnConfirm,
    OnPublish,
    NoAck,
}

/// The keys that have not been read yet.
pub struct Fields(pub Map<String, Json>);

impl Fields {
    /// Erlang does not tell an empty dictionary from an empty list, and so its exports have both.
    pub fn of(value: &Json) -> Option<Self> {
        match value {
            Json::Object(object) => Some(Self(object.clone())),
            Json::Array(items) if items.is_empty() => Some(Self(Map::new())),
            _ => None,
        }
    }

    pub fn take<T>(
        &mut self,
        key: &str,
        expected: &str,
        read: impl FnOnce(&Json) -> Option<T>,
    ) -> Read<Option<T>> {
        let read = |value| read(&value).ok_or_else(|| format!("{key} should be {expected}"));
        self.0.shift_remove(key).map(read).transpose()
    }

    /// Reads a key that has an older name too, which counts only in its absence.
    pub fn renamed<T>(
        &mut self,
        [key, old]: [&str; 2],
        read: impl Fn(&mut Self, &str) -> Read<Option<T>>,
    ) -> Read<Option<T>> {
        Ok(read(self, key)?.or(read(self, old)?))
    }

    pub fn name(&mut self, key: &str) -> Read<Option<String>> {
        let fits = |name: &&str| name.len() <= 255;
        self.take(key, "text of at most 255 bytes", |it| it.as_str().filter(fits).map(Into::into))
    }

    pub fn flag(&mut self, key: &str) -> Read<Option<bool>> {
        self.take(key, "true or false", Json::as_bool)
    }

    pub fn number(&mut self, key: &str, least: u64, most: u64) -> Read<Option<u64>> {
        let expected = format!("a whole number from {least} to {most}");
        self.take(key, &expected, |it| it.as_u64().filter(|n| (least..=most).contains(n)))
    }

    pub fn word(&mut self, key: &str, words: &[&'static str]) -> Read<Option<&'static str>> {
        let expected = format!("one of {}", words.join(", "));
        self.take(key, &expected, |it| words.iter().copied().find(|word| it == word))
    }

    pub fn nested(&mut self, key: &str) -> Read<Option<Self>> {
        self.take(key, "a dictionary", Self::of)
    }

    pub fn table(&mut self, key: &str) -> Read<TableBuf> {
        let object = self.nested(key)?.map(|fields| fields.0).unwrap_or_default();
        table_from_json(&object).map_err(|problem| format!("{key}: {problem}"))
    }

    /// One or a list. `vhost` is for those that name none.
    pub fn uris(&mut self, key: &str, vhost: &str) -> Read<Vec<LinkUri>> {
        let texts = self.take(key, "a URI or a list of URIs", |value| {
            let list = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
            let texts = list.iter().map(|uri| uri.as_str().map(String::from));
            texts.collect::<Option<Vec<_>>>().filter(|texts| !texts.is_empty())
        })?;
        let texts = texts.ok_or_else(|| format!("Key \"{key}\" not found"))?;
        let parse = |text| LinkUri::parse(text, vhost).map_err(|why| format!("{key}: {why}"));
        texts.iter().map(String::as_str).map(parse).collect()
    }

    pub fn ack_mode(&mut self) -> Read<AckMode> {
        Ok(match self.word("ack-mode", &["on-confirm", "on-publish", "no-ack"])? {
            Some("on-publish") => AckMode::OnPublish,
            Some("no-ack") => AckMode::NoAck,
            _ => AckMode::OnConfirm,
        })
    }

    /// Zero asks for no limit, and gets the highest that the protocol can say.
    pub fn prefetch(&mut self, keys: [&str; 2]) -> Read<u16> {
        let count = self.renamed(keys, |fields, key| fields.number(key, 0, u16::MAX.into()))?;
        Ok(count.map_or(DEFAULT_PREFETCH, |count| if count == 0 { u16::MAX } else { count as u16 }))
    }

    pub fn reconnect_delay(&mut self) -> Read<Duration> {
        let seconds = |it: &Json| it.as_f64().filter(|n| (0.0..=MOST_DELAY_SECONDS).contains(n));
        let seconds = self.take("reconnect-delay", "seconds, from 0 to a year's", seconds)?;
        Ok(seconds
            .map_or(DEFAULT_RECONNECT_DELAY, |seconds| Duration::from_secs_f64(seconds.abs())))
    }

    pub fn finish(self) -> Read<()> {
        self.0.keys().next().map_or(Ok(()), |key| Err(format!("Unrecognised key {key:?}")))
    }
}
