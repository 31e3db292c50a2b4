//! JSON objects, written as text a field at a time. A field that `columns` leaves out costs nothing.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Value, json};

use crate::amqp::MAX_TABLE_DEPTH;

/// Nothing is nested deeper than a table within a few objects.
const MOST_STEPS: usize = MAX_TABLE_DEPTH + 8;

/// The fields to show, at any depth.
pub enum Columns {
    All,
    AllBut(&'static str),
    Only(BTreeMap<String, Columns>),
}

impl Columns {
    /// From paths such as `name,message_stats.publish`.
    pub fn parse(paths: &str) -> Self {
        let mut columns = Self::Only(BTreeMap::new());
        paths.split(',').for_each(|path| columns.add(path.splitn(MOST_STEPS, '.')));
        columns
    }

    fn add<'p>(&mut self, mut path: impl Iterator<Item = &'p str>) {
        match (path.next(), self) {
            (None, whole) => *whole = Self::All,
            (Some(name), Self::Only(fields)) => {
                fields.entry(name.into()).or_insert(Self::Only(BTreeMap::new())).add(path);
            }
            _ => {}
        }
    }

    /// What is shown of a field, if anything.
    fn of(&self, field: &str) -> Option<&Self> {
        match self {
            Self::AllBut(hidden) if *hidden == field => None,
            Self::All | Self::AllBut(_) => Some(&Self::All),
            Self::Only(fields) => fields.get(field),
        }
    }

    pub fn prune(&self, value: &mut Value) {
        match value {
            _ if matches!(self, Self::All) => {}
            Value::Array(items) => items.iter_mut().for_each(|item| self.prune(item)),
            Value::Object(fields) => {
                fields.retain(|name, field| self.of(name).map(|part| part.prune(field)).is_some());
            }
            _ => {}
        }
    }

    /// The text of an object that is shown alone.
    pub fn object(&self, fill: impl FnOnce(&mut Object<'_>)) -> String {
        self.text(false, fill)
    }

    /// The text of an object in a list.
    pub fn item(&self, fill: impl FnOnce(&mut Object<'_>)) -> String {
        self.text(true, fill)
    }

    fn text(&self, is_listed: bool, fill: impl FnOnce(&mut Object<'_>)) -> String {
        let mut text = Vec::with_capacity(256);
        Object { text: &mut text, columns: self, is_listed }.enclose(fill);
        String::from_utf8(text).expect("JSON is UTF-8")
    }
}

pub struct Object<'a> {
    text: &'a mut Vec<u8>,
    columns: &'a Columns,
    is_listed: bool,
}

/// Puts fields in an [`Object`], and works out only those that it shows.
macro_rules! fields {
    ($object:expr, { $($name:literal: $value:expr),+ $(,)? }) => {{
        $(if $object.shows($name) {
            $object.put($name, &$value);
        })+
    }};
}

pub(super) use fields;

impl Object<'_> {
    pub fn shows(&self, name: &str) -> bool {
        self.columns.of(name).is_some()
    }

    pub fn put(&mut self, name: &str, value: impl Serialize) {
        let Some(part) = self.columns.of(name) else { return };
        self.begin(name);
        if matches!(part, Columns::All) {
            return self.write(value);
        }
        let mut value = json!(value);
        part.prune(&mut value);
        self.write(value);
    }

    /// RabbitMQ leaves some unset fields out of a list, where rabbitmqadmin fails on a null.
    pub fn put_optional(&mut self, name: &str, value: Option<impl Serialize>) {
        if value.is_some() || !self.is_listed {
            self.put(name, value);
        }
    }

    /// Each field of a JSON object.
    pub fn put_all(&mut self, object: &Value) {
        object.as_object().into_iter().flatten().for_each(|(name, value)| self.put(name, value));
    }

    pub fn nest(&mut self, name: &str, fill: impl FnOnce(&mut Object<'_>)) {
        if let Some(columns) = self.columns.of(name) {
            self.begin(name);
            Object { text: self.text, columns, is_listed: self.is_listed }.enclose(fill);
        }
    }

    fn enclose(mut self, fill: impl FnOnce(&mut Object<'_>)) {
        self.text.push(b'{');
        fill(&mut self);
        self.text.push(b'}');
    }

    fn begin(&mut self, name: &str) {
        if self.text.last() != Some(&b'{') {
            self.text.push(b',');
        }
        self.write(name);
        self.text.push(b':');
    }

    fn write(&mut self, value: impl Serialize) {
        serde_json::to_writer(&mut *self.text, &value).expect("every key is a string");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_choose_alike_among_nested_objects_and_whole_values() {
        let inner = json!({"x": "{", "y": [{"z": 1, "w": 2}]});
        let deep = format!("a{}", ".".repeat(60_000));
        for (paths, wanted) in [
            ("a,b.x,c.x", json!({"a": 1, "b": {"x": "{"}, "c": {"x": "{"}})),
            ("b.y.z,c.y.w", json!({"b": {"y": [{"z": 1}]}, "c": {"y": [{"w": 2}]}})),
            ("b.x,b,c,c.x", json!({"b": inner, "c": inner})),
            ("absent", json!({})),
            (&deep, json!({"a": 1})),
        ] {
            let text = Columns::parse(paths).object(|out| {
                fields!(out, {"a": 1, "b": inner});
                out.nest("c", |out| out.put_all(&inner));
            });
            assert_eq!(text, wanted.to_string());
        }
    }
}
