//! Everyday operations for the frame-level client. All but the first two use channel 1.

use shardmq::amqp::Method;

use super::frames::{self, CLOSE_CONNECTION, Flags, PASSIVE, TRANSIENT};
use super::{Client, Closed, Received};

impl Client {
    #[track_caller]
    pub fn open_channel(&mut self, channel: u16) {
        self.call(channel, Method::ChannelOpen {});
    }

    #[track_caller]
    pub fn close(mut self) {
        self.call(0, CLOSE_CONNECTION);
    }

    /// Returns the queue's name.
    #[track_caller]
    pub fn declare(&mut self, queue: &str, flags: Flags) -> String {
        self.declared(queue, flags).0
    }

    /// How many messages are ready.
    #[track_caller]
    pub fn depth(&mut self, queue: &str) -> u32 {
        self.declared(queue, PASSIVE).1
    }

    #[track_caller]
    pub fn consumers(&mut self, queue: &str) -> u32 {
        self.declared(queue, PASSIVE).2
    }

    #[track_caller]
    fn declared(&mut self, queue: &str, flags: Flags) -> (String, u32, u32) {
        match self.call(1, frames::declare(queue, flags)).method() {
            Method::QueueDeclareOk { queue, message_count, consumer_count } => {
                (String::from_utf8_lossy(queue).into(), message_count, consumer_count)
            }
            other => panic!("a declare was answered with {other:?}"),
        }
    }

    #[track_caller]
    pub fn publish(&mut self, exchange: &str, key: &str, properties: &[u8], body: &[u8]) {
        self.write(&frames::message(1, exchange, key, properties, body));
    }

    /// Publishes transient messages whose bodies are the numbers from zero, in one write.
    #[track_caller]
    pub fn fill(&mut self, queue: &str, count: usize) {
        let message = |n: usize| frames::message(1, "", queue, TRANSIENT, n.to_string().as_bytes());
        self.write(&(0..count).map(message).collect::<Vec<_>>().concat());
    }

    #[track_caller]
    pub fn select_confirms(&mut self) {
        self.call(1, Method::ConfirmSelect { nowait: false });
    }

    /// Waits for the next confirm, which must be an ack, and returns its tag. Confirms come in
    /// order, so every publish up to that tag is confirmed.
    #[track_caller]
    pub fn confirmed(&mut self) -> u64 {
        match self.wait_for(|got| matches!(got.name(), "basic.ack" | "basic.nack")).method() {
            Method::BasicAck { delivery_tag, .. } => delivery_tag,
            nack => panic!("{nack:?}"),
        }
    }

    #[track_caller]
    pub fn await_confirms(&mut self, through: u64) {
        while self.confirmed() < through {}
    }

    #[track_caller]
    pub fn get(&mut self, queue: &str, no_ack: bool) -> Option<Received> {
        let reply = self.call(1, Method::BasicGet { queue: queue.as_bytes(), no_ack });
        reply.method().has_content().then_some(reply)
    }

    /// Gets messages until there are none.
    #[track_caller]
    pub fn drain(&mut self, queue: &str) -> Vec<Received> {
        std::iter::from_fn(|| self.get(queue, true)).collect()
    }

    /// The next delivery to any consumer.
    #[track_caller]
    pub fn delivery(&mut self) -> Received {
        self.wait_for(|received| received.name() == "basic.deliver")
    }

    #[track_caller]
    pub fn deliveries(&mut self, count: usize) -> Vec<Received> {
        (0..count).map(|_| self.delivery()).collect()
    }

    /// Sends a method that must close the channel, and opens the channel again.
    #[track_caller]
    pub fn refused(&mut self, method: Method<'_>) -> Closed {
        self.send(1, method);
        let closed = self.closed();
        assert_eq!(closed.channel, 1, "{closed:?}");
        self.send(1, Method::ChannelCloseOk {});
        self.open_channel(1);
        closed
    }
}
