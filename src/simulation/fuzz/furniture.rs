//! Exchanges and queues to start from. A fuzzer is slow to find arguments that fit together.

use super::stage::Stage;
use crate::amqp::client::requests::{self, bind_queue, declare_exchange};
use crate::amqp::{Table, TableBuf, Value};

pub type Arguments = &'static [(&'static str, Value<'static>)];

pub const STREAM: (&str, Value) = ("x-queue-type", Value::LongStr(b"stream"));
pub const QUORUM: (&str, Value) = ("x-queue-type", Value::LongStr(b"quorum"));
const LETTERS_TO_ALL: (&str, Value) = ("x-dead-letter-exchange", Value::LongStr(b"x"));

pub const KINDS: &[Arguments] = &[
    &[],
    &[STREAM],
    &[STREAM, ("x-max-age", Value::LongStr(b"1s")), ("x-max-length-bytes", Value::I64(100))],
    &[QUORUM, LETTERS_TO_ALL, ("x-delivery-limit", Value::I64(1))],
    &[LETTERS_TO_ALL, ("x-message-ttl", Value::I64(5))],
    &[LETTERS_TO_ALL, ("x-max-priority", Value::I64(5)), ("x-max-length-bytes", Value::I64(7))],
    &[("x-max-length", Value::I64(2)), ("x-overflow", Value::LongStr(b"reject-publish"))],
    &[("x-single-active-consumer", Value::Bool(true))],
];

/// Declares the delayed fanout `x`, and these queues bound to it, all durable.
pub fn furnish(stage: &mut Stage, queues: &[(&str, Arguments)]) {
    let (client, durable) = (stage.visit(), [true, false, false]);
    let arguments = TableBuf::new().with("x-delayed-type", "fanout".into());
    stage.ask(client, declare_exchange("x", "x-delayed-message", durable, arguments.as_table()));
    for (queue, arguments) in queues {
        let queue = queue.as_bytes();
        declare_queue(stage, client, queue, arguments);
        stage.ask(client, bind_queue(queue, ["x", ""], Table::EMPTY));
    }
}

/// A durable one.
pub fn declare_queue(stage: &mut Stage, client: usize, queue: &[u8], arguments: Arguments) {
    let arguments = TableBuf::from_iter(arguments.iter().copied());
    stage.ask(client, requests::declare_queue(queue, [true, false], arguments.as_table()));
}
