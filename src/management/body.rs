//! Reading a request's body, and the field types that take what RabbitMQ's clients really send.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::http::StatusCode;
use http_body_util::BodyExt;
use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use tokio::time::{Instant, timeout_at};

use super::{Error, Result};
use crate::amqp::TableBuf;
use crate::amqp::json::table_from_json;

/// For every body but definitions and messages.
pub const BODY_LIMIT_BYTES: usize = 1 << 20;

/// A body may pause for this long, and fall this far behind the slowest rate.
const GRACE: Duration = Duration::from_secs(10);
const SLOWEST_BYTES_PER_SECOND: u64 = 16 << 10;

pub async fn receive(mut body: Body, limit_bytes: usize) -> Result<Vec<u8>> {
    let (mut bytes, began) = (Vec::new(), Instant::now());
    loop {
        if body.size_hint().lower().saturating_add(bytes.len() as u64) > limit_bytes as u64 {
            let reason = format!("Exceeded HTTP request body size limit of {limit_bytes} bytes");
            return Err(Error::bad_request(reason));
        }
        let earned = Duration::from_secs(bytes.len() as u64 / SLOWEST_BYTES_PER_SECOND);
        match timeout_at(Instant::now().min(began + earned) + GRACE, body.frame()).await {
            Ok(None) => return Ok(bytes),
            Ok(Some(Ok(frame))) => bytes.extend_from_slice(&frame.into_data().unwrap_or_default()),
            Ok(Some(Err(error))) => return Err(Error::bad_request(format!("bad body: {error}"))),
            Err(_) => {
                let reason = "the body arrived too slowly";
                return Err(Error::new(StatusCode::REQUEST_TIMEOUT, "request_timeout", reason));
            }
        }
    }
}

/// Reads a JSON object in UTF-8, or in what its byte-order mark says. Nothing counts as `{}`.
pub fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let (text, _, garbled) = encoding_rs::UTF_8.decode(bytes);
    if garbled || text.contains('\0') {
        let reason = "the JSON is not UTF-8, nor UTF-16 with a byte-order mark; save it as UTF-8";
        return Err(Error::bad_request(reason));
    }
    let text = match text.trim() {
        "" | "null" => "{}",
        // A struct would otherwise take its fields from an array, by position.
        other if other.starts_with('{') => &text,
        _ => return Err(Error::bad_request("not_json: expected a JSON object")),
    };
    let mut reader = serde_json::Deserializer::from_str(text);
    let bad = |error: &dyn std::fmt::Display| Error::bad_request(error.to_string());
    let value = serde_path_to_error::deserialize(&mut reader).map_err(|error| bad(&error))?;
    reader.end().map_err(|error| bad(&error))?;
    Ok(value)
}

/// Gives each type a `Deserialize` that goes through a function of the JSON value.
macro_rules! lenient {
    ($($type:ident: $convert:expr;)+) => {$(
        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: Deserializer<'de>>(reader: D) -> std::result::Result<Self, D::Error> {
                $convert(Value::deserialize(reader)?).map(Self).map_err(D::Error::custom)
            }
        }
    )+};
}

type Converted<T> = std::result::Result<T, String>;

/// `true` or `"true"`.
#[derive(Clone, Copy, Default)]
pub struct Flag(pub bool);

/// `5` or `"5"`.
#[derive(Clone, Copy, Default)]
pub struct Whole(pub i64);

/// A string that AMQP can carry as a name or a key.
#[derive(Clone, Default)]
pub struct Name(pub Arc<str>);

/// A string that no error repeats.
pub struct Secret(pub String);

/// A list of strings, or one string with commas.
#[derive(Clone, Default)]
pub struct Tags(pub Vec<String>);

/// An object, as a table. Old exports write an empty one as `[]`.
#[derive(Clone, Default)]
pub struct Arguments(pub TableBuf);

lenient! {
    Flag: flag;
    Whole: whole;
    Name: name;
    Secret: |value| String::deserialize(value).map_err(|_| "expected a string");
    Tags: tags;
    Arguments: arguments;
}

fn flag(value: Value) -> Converted<bool> {
    let flag = value.as_bool().or_else(|| value.as_str()?.to_ascii_lowercase().parse().ok());
    flag.ok_or_else(|| "expected true or false".into())
}

fn whole(value: Value) -> Converted<i64> {
    let number = value.as_i64().or_else(|| value.as_str()?.trim().parse().ok());
    number.ok_or_else(|| "expected a whole number".into())
}

fn name(value: Value) -> Converted<Arc<str>> {
    match value {
        Value::String(text) => check_name(&text).map(|()| text.into()),
        // rabbitmqadmin's way to leave a routing key out.
        Value::Null => Ok("".into()),
        _ => Err("expected a string".into()),
    }
}

pub fn check_name(name: &str) -> Converted<()> {
    if name.len() > 255 {
        return Err(format!("{} bytes is over the limit of 255", name.len()));
    }
    Ok(())
}

fn tags(value: Value) -> Converted<Vec<String>> {
    let tags: Option<Vec<_>> = match &value {
        Value::Null => Some(Vec::new()),
        Value::String(text) => Some(text.split(',').collect()),
        Value::Array(items) => items.iter().map(Value::as_str).collect(),
        _ => None,
    };
    let tags = tags.ok_or("expected a list of strings, or a string with commas")?;
    Ok(tags.into_iter().map(str::trim).filter(|tag| !tag.is_empty()).map(Into::into).collect())
}

fn arguments(value: Value) -> Converted<TableBuf> {
    match value {
        Value::Object(object) => table_from_json(&object),
        Value::Null => Ok(TableBuf::new()),
        Value::Array(items) if items.is_empty() => Ok(TableBuf::new()),
        _ => Err("expected an object".into()),
    }
}
