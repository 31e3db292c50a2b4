//! What a link changes in a message: where it goes, and the headers that tell where it has been.

use std::sync::LazyLock;

use memchr::memmem::Finder;

use crate::amqp::client::Content;
use crate::amqp::{
    ArrayBuf, BASIC_CLASS, ContentHeader, Fault, Method, Properties, Table, TableBuf, Value,
};
use crate::routing::{Horizon, RECEIVED_FROM};

use super::end::MESSAGES;

/// The name of the `CC` header, as it is encoded.
static COPIES: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new(b"\x02CC"));

#[derive(Default)]
pub struct Rewrite {
    /// Without these, a message keeps its own.
    pub exchange: Option<String>,
    pub key: Option<String>,
    /// Without it, properties are parsed only for a `CC` that must go.
    pub stamp: Option<Stamp>,
    pub scratch: Scratch,
}

pub enum Stamp {
    Bare,
    Shovel {
        /// Encoded properties that replace the message's.
        properties: Vec<u8>,
        /// The entry for `x-shovelled`.
        stop: Option<TableBuf>,
        /// Headers to set.
        fixed: TableBuf,
        /// The header to put the time in, and how many milliseconds its unit is.
        clock: Option<(&'static str, u64)>,
    },
    /// `stops` is the entry for `x-received-from`, for a first delivery and for a repeated one.
    Exchange {
        stops: [TableBuf; 2],
        horizon: Horizon,
        keeps_user_id: bool,
    },
    /// `place` is the upstream's URI and the queue, by which visits are counted.
    Queue {
        place: TableBuf,
        keeps_user_id: bool,
    },
}

/// Keeps its capacity, so that a message costs no allocation.
#[derive(Default)]
pub struct Scratch {
    headers: TableBuf,
    trail: ArrayBuf,
    stop: TableBuf,
    properties: Vec<u8>,
}

impl Rewrite {
    /// Appends the method and header frames for a message, unless it is to be dropped.
    pub fn head(&mut self, content: &Content<'_>, output: &mut Vec<u8>) -> Result<bool, Fault> {
        // On the default exchange, `CC` would name further queues, and hide the loss of this one.
        let drops_copies = self.exchange.as_deref() == Some("") && self.key.is_some();
        let may_have_copies = || drops_copies && COPIES.find(content.properties).is_some();
        let properties =
            match self.stamp.as_ref().or_else(|| may_have_copies().then_some(&Stamp::Bare)) {
                None => content.properties,
                Some(stamp) if stamp.apply(content, drops_copies, &mut self.scratch)? => {
                    &self.scratch.properties
                }
                Some(_) => return Ok(false),
            };
        let exchange = self.exchange.as_ref().map_or(content.exchange, String::as_bytes);
        let routing_key = self.key.as_ref().map_or(content.routing_key, String::as_bytes);
        // A queue that has gone must not swallow messages. What an exchange does is its own affair.
        let mandatory = exchange.is_empty();
        Method::BasicPublish { exchange, routing_key, mandatory, immediate: false }
            .encode(MESSAGES, output);
        ContentHeader { class: BASIC_CLASS, body_size: content.body_size, properties }
            .encode(MESSAGES, output);
        Ok(true)
    }
}

impl Stamp {
    fn apply(
        &self,
        content: &Content<'_>,
        drops_copies: bool,
        scratch: &mut Scratch,
    ) -> Result<bool, Fault> {
        let Scratch { headers, trail, stop, properties: encoded } = scratch;
        let mut properties = Properties::parse(content.properties)?;
        let old = properties.headers.unwrap_or_default();
        headers.clear();
        match self {
            Self::Bare => {}
            Self::Shovel { properties: replaced, stop, fixed, clock } => {
                properties = Properties::parse(replaced)?.or(properties);
                if let Some(stop) = stop {
                    prepend("x-shovelled", stop, stops_in(old, "x-shovelled"), trail, headers);
                }
                fixed.as_table().iter().for_each(|(name, value)| headers.push(name, value));
                if let Some((name, unit_ms)) = clock {
                    headers.push(name, Value::I64((crate::host::unix_ms() / unit_ms) as i64));
                }
            }
            Self::Exchange { horizon, .. } if !horizon.admits(old) => return Ok(false),
            Self::Exchange { stops, .. } => {
                let stop = &stops[usize::from(content.redelivered)];
                prepend(RECEIVED_FROM, stop, stops_in(old, RECEIVED_FROM), trail, headers);
            }
            Self::Queue { place, .. } => {
                let is_here = |stop: &Value<'_>| {
                    let has = |stop: Table<'_>| {
                        place.as_table().iter().all(|it| stop.get(it.0) == Some(it.1))
                    };
                    stop.as_table().is_some_and(has)
                };
                let earlier = stops_in(old, RECEIVED_FROM);
                let visits = earlier
                    .clone()
                    .find(is_here)
                    .and_then(|it| it.as_table()?.get(b"visit-count")?.as_i64());
                stop.clear();
                place.as_table().iter().for_each(|(name, value)| stop.push(name, value));
                stop.push("redelivered", Value::Bool(content.redelivered));
                stop.push("visit-count", Value::I64(visits.unwrap_or(0).saturating_add(1)));
                if earlier.clone().next().is_none() {
                    headers.push("x-original-exchange", Value::LongStr(content.exchange));
                    headers.push("x-original-routing-key", Value::LongStr(content.routing_key));
                }
                prepend(RECEIVED_FROM, stop, earlier.filter(|it| !is_here(it)), trail, headers);
            }
        }
        if let Self::Exchange { keeps_user_id: false, .. }
        | Self::Queue { keeps_user_id: false, .. } = self
        {
            properties.user_id = None;
        }
        if let Some(copies) = old.get(b"CC").filter(|_| drops_copies) {
            headers.push("x-original-cc", copies);
        }
        let added = headers.as_table().iter().count();
        for (name, value) in old.iter().filter(|it| !(drops_copies && it.0 == b"CC")) {
            if headers.as_table().iter().take(added).all(|new| new.0 != name) {
                headers.push(name, value);
            }
        }
        let headers = (added > 0).then(|| headers.as_table()).or(properties.headers);
        encoded.clear();
        Properties { headers, ..properties }.encode(encoded);
        Ok(true)
    }
}

/// The entries of a list of places, the latest first.
pub fn stops_in<'a>(
    table: Table<'a>,
    name: &str,
) -> impl Iterator<Item = Value<'a>> + Clone + use<'a> {
    table.get(name.as_bytes()).and_then(|it| it.as_array()).unwrap_or_default().iter()
}

/// Adds such a list to `table`.
pub fn prepend<'a>(
    name: &str,
    stop: &TableBuf,
    earlier: impl Iterator<Item = Value<'a>>,
    trail: &mut ArrayBuf,
    table: &mut TableBuf,
) {
    trail.clear();
    trail.push(Value::Table(stop.as_table()));
    earlier.for_each(|stop| trail.push(stop));
    table.push(name, Value::Array(trail.as_array()));
}
