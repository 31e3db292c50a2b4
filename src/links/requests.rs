//! The methods with which links declare, bind and consume.

use crate::amqp::{Method, Table};
use crate::routing::ExchangeKind;

pub fn declare_queue<'a>(
    name: &'a str,
    [durable, auto_delete]: [bool; 2],
    arguments: Table<'a>,
) -> Method<'a> {
    let (queue, [passive, exclusive, nowait]) = (name.as_bytes(), [false; 3]);
    Method::QueueDeclare { queue, passive, durable, exclusive, auto_delete, nowait, arguments }
}

pub fn bind_queue<'a>(queue: &'a str, [exchange, key]: [&'a str; 2]) -> Method<'a> {
    let [queue, exchange, routing_key] = [queue, exchange, key].map(str::as_bytes);
    Method::QueueBind { queue, exchange, routing_key, nowait: false, arguments: Table::EMPTY }
}

pub fn consume<'a>(
    queue: &'a [u8],
    tag: &'a str,
    no_ack: bool,
    arguments: Table<'a>,
) -> Method<'a> {
    let (consumer_tag, [no_local, exclusive, nowait]) = (tag.as_bytes(), [false; 3]);
    Method::BasicConsume { queue, consumer_tag, no_local, no_ack, exclusive, nowait, arguments }
}

pub fn qos(prefetch_count: u16) -> Method<'static> {
    Method::BasicQos { prefetch_size: 0, prefetch_count, global: false }
}

pub fn delete_queue(name: &str, [if_unused, if_empty]: [bool; 2]) -> Method<'_> {
    Method::QueueDelete { queue: name.as_bytes(), if_unused, if_empty, nowait: false }
}

pub fn find_queue(queue: &[u8]) -> Method<'_> {
    let [durable, exclusive, auto_delete, nowait] = [false; 4];
    Method::QueueDeclare {
        queue,
        passive: true,
        durable,
        exclusive,
        auto_delete,
        nowait,
        arguments: Table::EMPTY,
    }
}

pub fn declare_exchange<'a>(
    name: &'a str,
    kind: ExchangeKind,
    [durable, auto_delete, internal]: [bool; 3],
    arguments: Table<'a>,
) -> Method<'a> {
    let (exchange, kind) = (name.as_bytes(), kind.name().as_bytes());
    Method::ExchangeDeclare {
        exchange,
        kind,
        passive: false,
        durable,
        auto_delete,
        internal,
        nowait: false,
        arguments,
    }
}

pub fn find_exchange(name: &str) -> Method<'_> {
    let ([durable, auto_delete, internal, nowait], arguments) = ([false; 4], Table::EMPTY);
    Method::ExchangeDeclare {
        exchange: name.as_bytes(),
        kind: b"direct",
        passive: true,
        durable,
        auto_delete,
        internal,
        nowait,
        arguments,
    }
}

pub fn delete_exchange(name: &str) -> Method<'_> {
    Method::ExchangeDelete { exchange: name.as_bytes(), if_unused: false, nowait: false }
}
