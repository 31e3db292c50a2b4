//! All of AMQP 0-9-1 through lapin, a client that shares no code with the broker.

mod consuming;
mod exchanges;
mod publishing;
mod queues;

use std::fmt::Debug;
use std::ops::Deref;

use futures_lite::StreamExt;
use lapin::message::Delivery;
use lapin::options::*;
use lapin::types::FieldTable;
use lapin::{
    BasicProperties, Channel, Connection, ConnectionProperties, Consumer, ErrorKind, ExchangeKind,
    PublisherConfirm, Queue,
};

use crate::support::{Broker, PATIENCE};

fn run(test: impl Future<Output = ()>) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async { tokio::time::timeout(PATIENCE, test).await.expect("the test hung") });
}

/// A connection with one channel, which it dereferences to.
struct App {
    channel: Channel,
    connection: Connection,
}

impl Deref for App {
    type Target = Channel;

    fn deref(&self) -> &Channel {
        &self.channel
    }
}

impl App {
    async fn connect(broker: &Broker) -> Self {
        Self::connect_to(&broker.url()).await
    }

    async fn connect_to(url: &str) -> Self {
        let connection = Connection::connect(url, ConnectionProperties::default()).await.unwrap();
        Self { channel: connection.create_channel().await.unwrap(), connection }
    }

    async fn new_channel(&mut self) {
        self.channel = self.connection.create_channel().await.unwrap();
    }

    /// Checks that the broker closed the channel with this code, and takes a new one.
    async fn refused(&mut self, code: u16, result: lapin::Result<impl Debug>) {
        assert_eq!(reply_code(result), code);
        self.new_channel().await;
    }

    async fn declare(&self, name: &str, options: QueueDeclareOptions) -> lapin::Result<Queue> {
        self.queue_declare(name.into(), options, FieldTable::default()).await
    }

    async fn queue(&self, name: &str) {
        self.declare(name, QueueDeclareOptions::default()).await.unwrap();
    }

    async fn inspect(&self, name: &str) -> lapin::Result<Queue> {
        self.declare(name, QueueDeclareOptions::default().passive()).await
    }

    async fn depth(&self, name: &str) -> u32 {
        self.inspect(name).await.unwrap().message_count()
    }

    async fn exchange(
        &self,
        name: &str,
        kind: ExchangeKind,
        options: ExchangeDeclareOptions,
    ) -> lapin::Result<()> {
        self.exchange_declare(name.into(), kind, options, FieldTable::default()).await
    }

    /// Declares a queue and binds it.
    async fn bound(&self, queue: &str, exchange: &str, key: &str) {
        self.bound_with(queue, exchange, key, FieldTable::default()).await;
    }

    async fn bound_with(&self, queue: &str, exchange: &str, key: &str, arguments: FieldTable) {
        self.queue(queue).await;
        let options = QueueBindOptions::default();
        self.queue_bind(queue.into(), exchange.into(), key.into(), options, arguments)
            .await
            .unwrap();
    }

    async fn publish(&self, exchange: &str, key: &str, body: &str) -> PublisherConfirm {
        self.publish_with(exchange, key, body.as_bytes(), BasicProperties::default()).await
    }

    async fn publish_with(
        &self,
        exchange: &str,
        key: &str,
        body: &[u8],
        properties: BasicProperties,
    ) -> PublisherConfirm {
        let options = BasicPublishOptions::default();
        self.basic_publish(exchange.into(), key.into(), options, body, properties).await.unwrap()
    }

    /// Declares a queue and gives it messages whose bodies are the numbers from zero.
    async fn filled(&self, queue: &str, count: u32) {
        self.queue(queue).await;
        for number in 0..count {
            self.publish("", queue, &number.to_string()).await;
        }
        assert_eq!(self.depth(queue).await, count);
    }

    async fn get(&self, queue: &str, no_ack: bool) -> Option<Delivery> {
        let message = self.basic_get(queue.into(), BasicGetOptions { no_ack }).await.unwrap();
        message.map(|message| message.delivery)
    }

    async fn drain(&self, queue: &str) -> Vec<String> {
        let mut bodies = Vec::new();
        while let Some(delivery) = self.get(queue, true).await {
            bodies.push(String::from_utf8(delivery.data).unwrap());
        }
        bodies
    }

    async fn try_consume(
        &self,
        queue: &str,
        options: BasicConsumeOptions,
    ) -> lapin::Result<Consumer> {
        self.basic_consume(queue.into(), "".into(), options, FieldTable::default()).await
    }

    async fn consume(&self, queue: &str) -> Consumer {
        self.try_consume(queue, BasicConsumeOptions::default()).await.unwrap()
    }

    async fn ack(&self, tag: u64, multiple: bool) {
        self.basic_ack(tag, BasicAckOptions { multiple }).await.unwrap();
    }

    async fn close(self) {
        self.connection.close(200, "".into()).await.unwrap();
    }
}

#[track_caller]
fn reply_code(result: lapin::Result<impl Debug>) -> u16 {
    match result.unwrap_err().kind() {
        ErrorKind::ProtocolError(error) => error.get_id(),
        other => panic!("{other:?}"),
    }
}

async fn take(consumer: &mut Consumer, count: usize) -> Vec<Delivery> {
    let deliveries: Vec<_> = consumer.take(count).map(Result::unwrap).collect().await;
    assert_eq!(deliveries.len(), count, "the consumer ended early");
    deliveries
}

fn numbers(deliveries: &[Delivery]) -> Vec<u32> {
    let number = |delivery: &Delivery| str::from_utf8(&delivery.data).unwrap().parse().unwrap();
    deliveries.iter().map(number).collect()
}
