//! Rewriting and routing letters into a batch.

use std::iter::once;

use super::history::{Death, Scribe, automatic_stops};
use crate::amqp::{Properties, Table, Value, split_address, write_address};
use crate::catalog::{Content, QueueDef, QueueKind, Router, Vhost, delay_ms};
use crate::ids::QueueRef;
use crate::message::{Batch, BatchBuilder, Message, Notes, Stamper};
use crate::queue::{Letter, Reason, threshold};
use crate::shard::routes::Routes;

const FULL_BYTES: usize = threshold(512 << 10);

/// What became of a message.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fate {
    Routed,
    Unroutable,
    /// Its only targets would close a loop.
    Looped,
    /// Every target has it from an earlier attempt.
    Arrived,
}

#[derive(Default)]
pub(super) struct Draft {
    pub builder: BatchBuilder,
    pub routes: Routes,
    scribe: Scribe,
    stamper: Stamper,
    address: Vec<u8>,
    properties: Vec<u8>,
    notes: Vec<u8>,
    targets: Vec<QueueRef>,
}

/// What is the same for all of a queue's letters.
pub(super) struct Sender<'a> {
    pub source: &'a QueueDef,
    pub vhost: Option<&'a Vhost>,
    pub router: &'a mut Router,
    pub unix_ms: u64,
}

impl Draft {
    pub fn is_full(&self) -> bool {
        self.builder.weight() >= FULL_BYTES || self.routes.is_full()
    }

    /// Adds the message at `index` of the letter's batch, if it has anywhere to go.
    pub fn add(&mut self, letter: &Letter, batch: &Batch, index: u32, by: &mut Sender<'_>) -> Fate {
        let settings = by.source.settings();
        let (exchange_name, fixed_key) = match (&settings.kind, &settings.dead_letter) {
            (QueueKind::Delay { exchange }, _) => (exchange.as_bytes(), None),
            (_, Some(to)) => (to.exchange.as_bytes(), to.routing_key.as_deref()),
            (_, None) => return Fate::Unroutable,
        };
        let Some((vhost, exchange)) = by.vhost.and_then(|v| Some((v, v.exchange(exchange_name)?)))
        else {
            return Fate::Unroutable;
        };
        let message = batch.message(index);
        let (old_exchange, old_key) = split_address(message.address);
        let mut properties = Properties::try_parse(message.properties).unwrap_or_default();
        let old_headers = properties.headers.unwrap_or(Table::EMPTY);
        let mut notes = Notes::of(&message, old_headers);
        let key = fixed_key.unwrap_or(old_key);

        self.address.clear();
        let headers = if letter.reason == Reason::Due {
            self.address.extend_from_slice(message.address);
            // Negated, it tells the consumer how long the message waited, and no exchange holds it again.
            let waited = Value::I64(-(delay_ms(old_headers).unwrap_or(0) as i64));
            self.stamper.headers(old_headers, "x-delay", waited)
        } else {
            write_address(exchange_name, key, &mut self.address);
            let death = Death {
                queue: by.source.name.as_bytes(),
                reason: letter.reason,
                exchange: old_exchange,
                routing_key: old_key,
                cc: notes.cc,
                ttl_ms: properties.ttl_ms(),
                unix_ms: by.unix_ms,
                has_history: notes.died,
            };
            // Or it would expire again wherever it went.
            properties.expiration = None;
            notes =
                Notes { died: true, ..if fixed_key.is_some() { Notes::default() } else { notes } };
            self.scribe.record(old_headers, &death)
        };
        self.properties.clear();
        Properties { headers: Some(headers), ..properties }.encode(&mut self.properties);

        let content = Content { headers, properties: &self.properties };
        let route = match notes.keys().next() {
            None => vhost.route(exchange, key, content, by.router),
            Some(_) => {
                vhost.route_keys(exchange, once(key).chain(notes.keys()), content, by.router)
            }
        };
        if route.queues.is_empty() {
            return Fate::Unroutable;
        }
        self.targets.clear();
        self.targets.extend_from_slice(route.queues);
        if notes.died && letter.reason != Reason::Rejected {
            for stop in automatic_stops(headers).filter_map(|name| vhost.queue(name)) {
                self.targets.retain(|target| *target != stop.reference());
            }
            if self.targets.is_empty() {
                return Fate::Looped;
            }
        }
        if let Some(except) = &letter.except {
            self.targets.retain(|target| except.binary_search(target).is_err());
            if self.targets.is_empty() {
                return Fate::Arrived;
            }
        }

        self.notes.clear();
        if notes.died || !message.notes.is_empty() {
            notes.encode(&mut self.notes);
        }
        let persistent = properties.is_persistent();
        self.routes.open(self.builder.len(), &self.targets, persistent);
        self.routes.extend();
        let revised = Message {
            address: &self.address,
            properties: &self.properties,
            notes: &self.notes,
            persistent,
            published_ms: by.unix_ms,
            ..message
        };
        self.builder.push_revised(revised, batch, index);
        Fate::Routed
    }
}
