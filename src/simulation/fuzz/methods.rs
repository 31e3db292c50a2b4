//! Making what an AMQP client sends on an open connection.

use super::choices::Choices;
use super::tables::{self, EXCHANGE_TYPES, EXCHANGES, KEYS, QUEUES, REPLY_TO, properties, table};
use crate::amqp::{FrameKind, HEARTBEAT, Method, write_content, write_frame};

const TAGS: &[&str] = &["", "t", "u"];

/// What the client knows of the channel that it is about to use.
#[derive(Clone, Copy)]
pub struct Channel<'a> {
    pub number: u16,
    pub frame_max: u32,
    pub last_tag: u64,
    /// That of the last request that it was delivered.
    pub reply_to: &'a [u8],
}

pub fn write(choices: &mut Choices, channel: Channel<'_>, out: &mut Vec<u8>) {
    match choices.below(16) {
        0..5 => publish(choices, channel, out),
        5..9 => define(choices, channel.number, out),
        9..11 => consume(choices, channel.number, out),
        11..13 => settle(choices, channel, out),
        13..15 => control(choices, channel.number, out),
        _ if choices.one_in(4) => stray(choices, channel.number, out),
        _ => remove(choices, channel.number, out),
    }
}

fn publish(choices: &mut Choices, channel: Channel<'_>, out: &mut Vec<u8>) {
    let (exchange, key) = (&choices.word(EXCHANGES), choices.word(KEYS));
    let routing_key = if choices.one_in(12) { channel.reply_to } else { &key };
    let (mandatory, immediate) = (choices.flag(), choices.one_in(128));
    Method::BasicPublish { exchange, routing_key, mandatory, immediate }
        .encode(channel.number, out);
    let (properties, body) = (properties(choices), choices.body());
    let frame_max = if body.len() < 30 && choices.one_in(8) { 10 } else { channel.frame_max };
    write_content(out, channel.number, &properties, &body, frame_max);
}

fn define(choices: &mut Choices, channel: u16, out: &mut Vec<u8>) {
    let (queue, nowait) = (&choices.word(QUEUES), choices.one_in(4));
    let (exchange, routing_key) = (&choices.word(&EXCHANGES[1..]), &choices.word(KEYS));
    let kind = choices.below(8);
    if kind < 6 {
        let durable = !choices.one_in(4);
        let [passive, exclusive, auto_delete] = [16, 8, 8].map(|times| choices.one_in(times));
        let entries = if kind < 4 { tables::QUEUE_ARGUMENTS } else { tables::EXCHANGE_ARGUMENTS };
        let arguments = table(choices, entries);
        let arguments = arguments.as_table();
        if kind >= 4 {
            let (kind, internal) = (&choices.word(EXCHANGE_TYPES), exclusive);
            return Method::ExchangeDeclare {
                exchange,
                kind,
                passive,
                durable,
                auto_delete,
                internal,
                nowait,
                arguments,
            }
            .encode(channel, out);
        }
        Method::QueueDeclare { queue, passive, durable, exclusive, auto_delete, nowait, arguments }
            .encode(channel, out);
    }
    if kind >= 2 {
        let (arguments, other) =
            (table(choices, tables::BINDING_ARGUMENTS), choices.word(EXCHANGES));
        let (arguments, source, destination) = (arguments.as_table(), exchange, &other);
        match choices.below(8) {
            0..5 => Method::QueueBind { queue, exchange, routing_key, nowait, arguments },
            5 => Method::QueueUnbind { queue, exchange, routing_key, arguments },
            6 => Method::ExchangeBind { destination, source, routing_key, nowait, arguments },
            _ => Method::ExchangeUnbind { destination, source, routing_key, nowait, arguments },
        }
        .encode(channel, out);
    }
}

fn consume(choices: &mut Choices, channel: u16, out: &mut Vec<u8>) {
    let queue = &if choices.one_in(10) { REPLY_TO.into() } else { choices.word(QUEUES) };
    let no_ack = choices.one_in(3);
    if choices.one_in(4) {
        return Method::BasicGet { queue, no_ack }.encode(channel, out);
    }
    if choices.flag() {
        let (prefetch_count, global) = (choices.number() as u16, choices.one_in(4));
        let prefetch_size = choices.one_in(64).into();
        Method::BasicQos { prefetch_size, prefetch_count, global }.encode(channel, out);
    }
    let [no_local, exclusive, nowait] = [8, 8, 4].map(|times| choices.one_in(times));
    let (consumer_tag, arguments) =
        (&choices.word(TAGS), table(choices, tables::CONSUMER_ARGUMENTS));
    let arguments = arguments.as_table();
    Method::BasicConsume { queue, consumer_tag, no_local, no_ack, exclusive, nowait, arguments }
        .encode(channel, out);
}

fn settle(choices: &mut Choices, channel: Channel<'_>, out: &mut Vec<u8>) {
    let (multiple, requeue) = (choices.flag(), choices.flag());
    let (first, kind) = (channel.last_tag.wrapping_sub(choices.number()), choices.below(3));
    for delivery_tag in (first..=u64::MAX).take(choices.pick(&[1, 1, 2, 5])) {
        match kind {
            0 => Method::BasicAck { delivery_tag, multiple },
            1 => Method::BasicNack { delivery_tag, multiple, requeue },
            _ => Method::BasicReject { delivery_tag, requeue },
        }
        .encode(channel.number, out);
    }
}

fn control(choices: &mut Choices, channel: u16, out: &mut Vec<u8>) {
    let (flag, consumer_tag) = (choices.flag(), &choices.word(TAGS));
    let methods = [
        Method::ConfirmSelect { nowait: flag },
        Method::TxSelect {},
        Method::TxCommit {},
        Method::TxCommit {},
        Method::TxRollback {},
        Method::BasicCancel { consumer_tag, nowait: flag },
        Method::BasicRecover { requeue: flag },
        Method::BasicRecoverAsync { requeue: flag },
        Method::ChannelFlow { active: flag },
        Method::ChannelClose { reply_code: 200, reply_text: b"", class_id: 0, method_id: 0 },
    ];
    choices.pick(&methods).encode(channel, out);
}

fn remove(choices: &mut Choices, channel: u16, out: &mut Vec<u8>) {
    let (queue, exchange) = (&choices.word(QUEUES), &choices.word(EXCHANGES));
    let [if_unused, if_empty, nowait] = [4; 3].map(|times| choices.one_in(times));
    let methods = [
        Method::QueuePurge { queue, nowait },
        Method::QueueDelete { queue, if_unused, if_empty, nowait },
        Method::ExchangeDelete { exchange, if_unused, nowait },
    ];
    choices.pick(&methods).encode(channel, out);
}

/// A whole frame that may be out of place.
fn stray(choices: &mut Choices, channel: u16, out: &mut Vec<u8>) {
    let channel = if choices.flag() { choices.number() as u16 } else { channel };
    match choices.pick(&[
        FrameKind::Method,
        FrameKind::Header,
        FrameKind::Body,
        FrameKind::Heartbeat,
    ]) {
        FrameKind::Heartbeat => out.extend(HEARTBEAT),
        FrameKind::Method => write_frame(out, FrameKind::Method, channel, |out| {
            out.extend([0, choices.pick(&[10, 20, 30, 40, 50, 60, 85, 90]), 0, choices.byte()]);
            out.extend(choices.bytes());
        }),
        kind => write_frame(out, kind, channel, |out| out.extend(choices.bytes())),
    }
}
