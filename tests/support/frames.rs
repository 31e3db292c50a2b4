//! Frames as bytes, and the common methods with their usual flags.

use shardmq::amqp::{
    BASIC_CLASS, ContentHeader, FRAME_END, Method, Properties, Table, write_content,
};

pub const FRAME_MAX: u32 = 131_072;

pub const TRANSIENT: &[u8] = Properties::NONE;
/// The properties that hold only `delivery_mode` 2.
pub const PERSISTENT: &[u8] = &[0x10, 0, 2];

/// A frame of any kind, sound or not.
pub fn frame(kind: u8, channel: u16, payload: &[u8]) -> Vec<u8> {
    let size = (payload.len() as u32).to_be_bytes();
    [&[kind][..], &channel.to_be_bytes(), &size, payload, &[FRAME_END]].concat()
}

pub fn method(channel: u16, method: Method<'_>) -> Vec<u8> {
    methods(channel, &[method])
}

pub fn methods(channel: u16, methods: &[Method<'_>]) -> Vec<u8> {
    let mut out = Vec::new();
    methods.iter().for_each(|method| method.encode(channel, &mut out));
    out
}

pub fn header(channel: u16, body_size: u64, properties: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    ContentHeader { class: BASIC_CLASS, body_size, properties }.encode(channel, &mut out);
    out
}

pub fn body(channel: u16, bytes: &[u8]) -> Vec<u8> {
    frame(3, channel, bytes)
}

/// A whole publish.
pub fn message(channel: u16, exchange: &str, key: &str, properties: &[u8], body: &[u8]) -> Vec<u8> {
    let mut out = method(channel, publish(exchange, key));
    write_content(&mut out, channel, properties, body, FRAME_MAX);
    out
}

pub fn publish<'a>(exchange: &'a str, key: &'a str) -> Method<'a> {
    let (exchange, routing_key) = (exchange.as_bytes(), key.as_bytes());
    Method::BasicPublish { exchange, routing_key, mandatory: false, immediate: false }
}

/// The flags of a declare or a consume, to be joined with `|`.
pub type Flags = u8;
pub const PLAIN: Flags = 0;
pub const PASSIVE: Flags = 1;
pub const DURABLE: Flags = 2;
pub const EXCLUSIVE: Flags = 4;
pub const AUTO_DELETE: Flags = 8;
pub const NOWAIT: Flags = 16;
pub const NO_ACK: Flags = 32;

pub fn declare(queue: &str, flags: Flags) -> Method<'_> {
    declare_with(queue, flags, Table::EMPTY)
}

pub fn declare_with<'a>(queue: &'a str, flags: Flags, arguments: Table<'a>) -> Method<'a> {
    Method::QueueDeclare {
        queue: queue.as_bytes(),
        passive: flags & PASSIVE != 0,
        durable: flags & DURABLE != 0,
        exclusive: flags & EXCLUSIVE != 0,
        auto_delete: flags & AUTO_DELETE != 0,
        nowait: flags & NOWAIT != 0,
        arguments,
    }
}

pub fn declare_exchange<'a>(exchange: &'a str, kind: &'a str, flags: Flags) -> Method<'a> {
    Method::ExchangeDeclare {
        exchange: exchange.as_bytes(),
        kind: kind.as_bytes(),
        passive: flags & PASSIVE != 0,
        durable: flags & DURABLE != 0,
        auto_delete: flags & AUTO_DELETE != 0,
        internal: false,
        nowait: flags & NOWAIT != 0,
        arguments: Table::EMPTY,
    }
}

pub fn bind<'a>(queue: &'a str, exchange: &'a str, key: &'a str, flags: Flags) -> Method<'a> {
    Method::QueueBind {
        queue: queue.as_bytes(),
        exchange: exchange.as_bytes(),
        routing_key: key.as_bytes(),
        nowait: flags & NOWAIT != 0,
        arguments: Table::EMPTY,
    }
}

pub fn consume<'a>(queue: &'a str, tag: &'a str, flags: Flags) -> Method<'a> {
    Method::BasicConsume {
        queue: queue.as_bytes(),
        consumer_tag: tag.as_bytes(),
        no_local: false,
        no_ack: flags & NO_ACK != 0,
        exclusive: flags & EXCLUSIVE != 0,
        nowait: flags & NOWAIT != 0,
        arguments: Table::EMPTY,
    }
}

pub fn purge(queue: &str) -> Method<'_> {
    Method::QueuePurge { queue: queue.as_bytes(), nowait: false }
}

pub fn delete(queue: &str) -> Method<'_> {
    Method::QueueDelete {
        queue: queue.as_bytes(),
        if_unused: false,
        if_empty: false,
        nowait: false,
    }
}

pub const fn qos(prefetch_count: u16, global: bool) -> Method<'static> {
    Method::BasicQos { prefetch_size: 0, prefetch_count, global }
}

pub const fn ack(delivery_tag: u64, multiple: bool) -> Method<'static> {
    Method::BasicAck { delivery_tag, multiple }
}

pub const CLOSE_CHANNEL: Method<'static> =
    Method::ChannelClose { reply_code: 200, reply_text: b"", class_id: 0, method_id: 0 };
pub const CLOSE_CONNECTION: Method<'static> =
    Method::ConnectionClose { reply_code: 200, reply_text: b"", class_id: 0, method_id: 0 };
