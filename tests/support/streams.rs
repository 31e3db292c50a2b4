//! Declaring and reading streams with the frame-level client, on channel 1.

use shardmq::amqp::{Method, Properties, Table, TableBuf, Value};

use super::frames::{self, DURABLE};
use super::{Client, Received};

pub const STREAM: (&str, Value) = ("x-queue-type", Value::LongStr(b"stream"));

pub fn consume_stream<'a>(queue: &'a str, no_ack: bool, arguments: Table<'a>) -> Method<'a> {
    Method::BasicConsume {
        queue: queue.as_bytes(),
        consumer_tag: b"",
        no_local: false,
        no_ack,
        exclusive: false,
        nowait: false,
        arguments,
    }
}

impl Received {
    pub fn offset(&self) -> u64 {
        let headers = Properties::parse(&self.properties).unwrap().headers.unwrap();
        headers.get(b"x-stream-offset").unwrap().as_i64().unwrap() as u64
    }
}

impl Client {
    #[track_caller]
    pub fn declare_stream(&mut self, name: &str, arguments: &[(&str, Value<'_>)]) {
        let arguments: TableBuf = arguments.iter().copied().chain([STREAM]).collect();
        self.call(1, frames::declare_with(name, DURABLE, arguments.as_table()));
    }

    #[track_caller]
    pub fn read_stream(mut self, name: &str, prefetch: u16, start: Value<'_>) -> Self {
        self.call(1, frames::qos(prefetch, false));
        let arguments = TableBuf::new().with("x-stream-offset", start);
        self.call(1, consume_stream(name, false, arguments.as_table()));
        self
    }

    /// The next delivery, acknowledged.
    #[track_caller]
    pub fn next_acked(&mut self) -> Received {
        let delivery = self.delivery();
        self.send(1, frames::ack(delivery.tag(), false));
        delivery
    }
}
