//! AMQP tables as JSON, and back, with the types that RabbitMQ chooses.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Serialize, Serializer};
use serde_json::{Map, Value as Json, json};

use super::{ArrayBuf, MAX_TABLE_DEPTH, Table, TableBuf, Value};

/// A table, a value or a text, which is written as JSON straight from its bytes.
pub struct AsJson<T>(pub T);

impl Serialize for AsJson<Table<'_>> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_map(self.0.iter().map(|(name, it)| (String::from_utf8_lossy(name), AsJson(it))))
    }
}

impl Serialize for AsJson<Value<'_>> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::Bool(flag) => to.serialize_bool(flag),
            Value::F32(_) | Value::F64(_) => self.0.as_f64().serialize(to),
            Value::Decimal { scale, value } => {
                to.serialize_f64(f64::from(value) / 10f64.powi(scale.into()))
            }
            Value::LongStr(bytes) | Value::Binary(bytes) => AsJson(bytes).serialize(to),
            Value::Array(array) => to.collect_seq(array.iter().map(AsJson)),
            Value::Timestamp(seconds) => seconds.serialize(to),
            Value::Table(table) => AsJson(table).serialize(to),
            Value::Void => to.serialize_unit(),
            integer => integer.as_i64().serialize(to),
        }
    }
}

impl Serialize for AsJson<&[u8]> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match str::from_utf8(self.0) {
            Ok(text) => to.serialize_str(text),
            Err(_) => format!("Not UTF-8, base64 is: {}", STANDARD.encode(self.0)).serialize(to),
        }
    }
}

pub fn table_to_json(table: Table<'_>) -> Json {
    json!(AsJson(table))
}

pub fn table_from_json(object: &Map<String, Json>) -> Result<TableBuf, String> {
    to_table(object, MAX_TABLE_DEPTH)
}

fn deeper(depth_left: usize) -> Result<usize, String> {
    depth_left.checked_sub(1).ok_or_else(|| format!("nested more than {MAX_TABLE_DEPTH} deep"))
}

fn to_table(object: &Map<String, Json>, depth_left: usize) -> Result<TableBuf, String> {
    let (mut table, depth_left) = (TableBuf::new(), deeper(depth_left)?);
    for (name, json) in object {
        if name.len() > 255 {
            return Err(format!("a key of {} bytes is over the limit of 255", name.len()));
        }
        with_value(json, depth_left, &mut |value| table.push(name, value))?;
    }
    Ok(table)
}

/// A value borrows from its encoded table or array, so it is lent and not returned.
fn with_value(
    json: &Json,
    depth_left: usize,
    take: &mut dyn FnMut(Value<'_>),
) -> Result<(), String> {
    match json {
        Json::Null => take(Value::Void),
        Json::Bool(flag) => take(Value::Bool(*flag)),
        Json::Number(number) => match (number.as_i64(), number.as_f64()) {
            (Some(integer), _) => take(Value::I64(integer)),
            (None, Some(float)) if number.is_f64() => take(Value::F64(float)),
            _ => return Err(format!("{number} does not fit in a signed 64-bit integer")),
        },
        Json::String(text) => take(text.as_str().into()),
        Json::Array(items) => {
            let (mut array, depth_left) = (ArrayBuf::default(), deeper(depth_left)?);
            for item in items {
                with_value(item, depth_left, &mut |value| array.push(value))?;
            }
            take(Value::Array(array.as_array()));
        }
        Json::Object(object) => take(Value::Table(to_table(object, depth_left)?.as_table())),
    }
    Ok(())
}
