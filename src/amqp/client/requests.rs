//! The methods with which a client declares, binds and consumes. Each asks for an answer.

use crate::amqp::{Method, Table};

/// The flags are `passive`, `durable`, `exclusive` and `auto_delete`.
fn queue_declare<'a>(queue: &'a [u8], flags: [bool; 4], arguments: Table<'a>) -> Method<'a> {
    let ([passive, durable, exclusive, auto_delete], nowait) = (flags, false);
    Method::QueueDeclare { queue, passive, durable, exclusive, auto_delete, nowait, arguments }
}

pub fn declare_queue<'a>(
    queue: &'a [u8],
    [durable, auto_delete]: [bool; 2],
    arguments: Table<'a>,
) -> Method<'a> {
    queue_declare(queue, [false, durable, false, auto_delete], arguments)
}

pub fn declare_exclusive_queue<'a>(queue: &'a [u8], arguments: Table<'a>) -> Method<'a> {
    queue_declare(queue, [false, false, true, false], arguments)
}

pub fn find_queue(queue: &[u8]) -> Method<'_> {
    queue_declare(queue, [true, false, false, false], Table::EMPTY)
}

pub fn delete_queue(queue: &[u8], [if_unused, if_empty]: [bool; 2]) -> Method<'_> {
    Method::QueueDelete { queue, if_unused, if_empty, nowait: false }
}

pub fn bind_queue<'a>(
    queue: &'a [u8],
    exchange_and_key: [&'a str; 2],
    arguments: Table<'a>,
) -> Method<'a> {
    let [exchange, routing_key] = exchange_and_key.map(str::as_bytes);
    Method::QueueBind { queue, exchange, routing_key, nowait: false, arguments }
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

/// The flags are `passive`, `durable`, `auto_delete` and `internal`.
fn exchange_declare<'a>(names: [&'a str; 2], flags: [bool; 4], arguments: Table<'a>) -> Method<'a> {
    let ([exchange, kind], nowait) = (names.map(str::as_bytes), false);
    let [passive, durable, auto_delete, internal] = flags;
    Method::ExchangeDeclare {
        exchange,
        kind,
        passive,
        durable,
        auto_delete,
        internal,
        nowait,
        arguments,
    }
}

pub fn declare_exchange<'a>(
    name: &'a str,
    kind: &'a str,
    [durable, auto_delete, internal]: [bool; 3],
    arguments: Table<'a>,
) -> Method<'a> {
    exchange_declare([name, kind], [false, durable, auto_delete, internal], arguments)
}

pub fn find_exchange(name: &str) -> Method<'_> {
    exchange_declare([name, "direct"], [true, false, false, false], Table::EMPTY)
}

pub fn delete_exchange(name: &str) -> Method<'_> {
    Method::ExchangeDelete { exchange: name.as_bytes(), if_unused: false, nowait: false }
}
