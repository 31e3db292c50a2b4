//! The shape of a run. Each setting is declared once, as a flag.

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{ArgAction, Parser, ValueEnum};
use serde::Serialize;

use crate::{Features, Protocol};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum ExchangeKind {
    Default,
    Direct,
    Fanout,
    Topic,
    Headers,
    ConsistentHash,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum AckMode {
    /// Consume with no-ack
    Auto,
    /// An ack for every message
    Each,
    /// One multiple ack for all that a socket read brought
    Batch,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Operation {
    /// Connect, open a channel, close
    Connection,
    /// Connect, consume from an exclusive queue with a topic binding, close
    Subscriber,
    /// Declare and delete a transient queue
    Queue,
    /// Bind and unbind a transient queue
    Binding,
    /// Add a binding between a durable exchange and a durable queue
    DurableBinding,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize)]
pub enum MqttVersion {
    #[value(name = "3.1.1")]
    #[serde(rename = "3.1.1")]
    V3,
    #[value(name = "5")]
    #[serde(rename = "5")]
    V5,
}

impl Operation {
    pub fn name(self) -> String {
        value_name(self)
    }
}

pub(crate) fn value_name(value: impl ValueEnum) -> String {
    value.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}

#[derive(Clone, Debug, Parser, Serialize)]
#[command(args_override_self = true, next_help_heading = "Workload")]
pub struct Workload {
    /// The protocol that the workload is for [default: that of --url]
    #[arg(long, value_name = "NAME")]
    pub protocol: Option<Protocol>,
    /// Publishers
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub publishers: u16,
    /// Queues
    #[arg(long, value_name = "N", default_value_t = 1, visible_alias = "subscribers")]
    pub queues: u32,
    /// Consumers on each queue
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub consumers: u16,
    /// Publishers or consumers that share a connection, each on its own channel
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub channels: u16,
    /// A fanout copies a message to every queue; the others send it to one queue
    #[arg(long, value_name = "TYPE", default_value = "default")]
    pub exchange: ExchangeKind,
    /// Bindings of a direct, topic or headers exchange, rounded up to a multiple of the queues
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub bindings: u32,
    /// Never repeat a routing key (topic, fanout and headers)
    #[arg(long)]
    pub unique_keys: bool,
    /// Body size, such as 0, 256 or 16MiB
    #[arg(long, value_name = "BYTES", default_value = "256", value_parser = parse_size)]
    pub size: usize,
    /// Send eight more properties and five headers with each message
    #[arg(long)]
    pub rich_properties: bool,
    /// Declare durable queues and exchanges
    #[arg(long)]
    pub durable: bool,
    /// Publish persistent messages; implies --durable
    #[arg(long)]
    pub persistent: bool,
    /// Use confirms, with at most N unconfirmed for each publisher; 0 is off
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub confirms: u32,
    /// Publish in transactions of N messages; 0 is off
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub tx: u32,
    /// How consumers acknowledge
    #[arg(long, value_name = "MODE", default_value = "auto")]
    pub ack: AckMode,
    /// Unacknowledged deliveries for each consumer; 0 is no limit
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub prefetch: u16,
    /// Poll with basic.get, one request at a time for each consumer
    #[arg(long)]
    pub get: bool,
    /// Messages published and not yet received, over all publishers; 0 is no limit
    #[arg(long, value_name = "N", default_value_t = 5000)]
    pub window: u32,
    /// Publishes a second, over all publishers; 0 is as fast as possible
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub rate: u32,
    /// How long to measure
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = humantime::parse_duration)]
    pub duration: Duration,
    /// How long to run before measuring
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = humantime::parse_duration)]
    pub warmup: Duration,
    /// Publish N messages and measure all of them, in place of --warmup and --duration
    #[arg(long, value_name = "N")]
    pub count: Option<u64>,
    /// Use this queue name, with a numbered suffix if there are several queues
    #[arg(long, value_name = "NAME")]
    pub queue: Option<String>,
    /// Leave the --queue and its exchange in place for another run
    #[arg(long, requires = "queue")]
    pub keep: bool,
    /// Consume nothing. A named queue is left in place for --consume-only
    #[arg(long, conflicts_with_all = ["consume_only", "no_traffic"])]
    pub publish_only: bool,
    /// Check and delete the --queue that --publish-only filled, expecting at least --count messages in each
    #[arg(long, conflicts_with = "no_traffic")]
    pub consume_only: bool,
    /// Send no messages: only churn, or hold idle connections
    #[arg(long)]
    pub no_traffic: bool,
    /// Subscribers of a fanout that read nothing until the end, and must then receive everything
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub stalled: u32,
    /// Operations to repeat during the run, separated by commas
    #[arg(long, value_name = "OPERATIONS", value_delimiter = ',', action = ArgAction::Set)]
    pub churn: Vec<Operation>,
    /// Clients for each churn operation
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub churners: u16,
    /// Operations a second for each churning client; 0 is as fast as possible
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub churn_rate: u32,
    /// Connections to hold open, each with a channel
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub idle: u32,
    /// Give each idle connection an exclusive queue, a topic binding and a consumer
    #[arg(long)]
    pub idle_subscribed: bool,
    /// The QoS of MQTT's publishes and subscriptions
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = clap::value_parser!(u8).range(..=2))]
    pub qos: u8,
    /// The version of MQTT
    #[arg(long, value_name = "VERSION", default_value = "3.1.1")]
    pub mqtt_version: MqttVersion,
    /// Publish to one stream queue, which each of the --subscribers reads from its first message
    #[arg(long)]
    pub stream: bool,
    /// Fill the stream with --count messages first, and measure only the reading
    #[arg(long, requires = "stream")]
    pub replay: bool,
    /// A shovel or a federation link carries the messages to --consume-url or --consume-queue
    #[arg(long)]
    pub linked: bool,
    /// Consume from this queue, which a shovel fills from --queue
    #[arg(long, value_name = "NAME", requires = "linked")]
    pub consume_queue: Option<String>,
    #[command(flatten)]
    #[serde(flatten)]
    pub features: Features,
}

fn parse_size(text: &str) -> Result<usize, String> {
    text.parse::<bytesize::ByteSize>().map(|size| size.as_u64() as usize)
}

impl Workload {
    pub(crate) fn protocol(&self) -> Protocol {
        self.protocol.unwrap_or_default()
    }

    pub(crate) fn is_amqp(&self) -> bool {
        self.protocol() == Protocol::Amqp
    }

    pub(crate) fn publishes(&self) -> bool {
        !self.no_traffic && !self.consume_only
    }

    pub(crate) fn consumes(&self) -> bool {
        !self.no_traffic && !self.publish_only
    }

    pub(crate) fn consumed_queues(&self) -> u32 {
        if self.consumes() { self.queues } else { 0 }
    }

    pub(crate) fn is_durable(&self) -> bool {
        self.durable || self.persistent
    }

    /// Whether the run lasts for a time, and not for a number of messages.
    pub fn is_timed(&self) -> bool {
        self.count.is_none() && !self.consume_only
    }

    /// Refuses settings that contradict each other.
    pub fn validate(&self) -> Result<()> {
        use ExchangeKind::{ConsistentHash, Default, Direct, Fanout};
        crate::support::validate(self)?;
        for (flag, value) in [
            ("publishers", self.publishers.into()),
            ("queues", self.queues),
            ("consumers", self.consumers.into()),
            ("channels", self.channels.into()),
            ("bindings", self.bindings),
            ("churners", self.churners.into()),
        ] {
            ensure!(value > 0, "--{flag} must be at least 1");
        }
        ensure!(!self.duration.is_zero(), "--duration must be more than zero");
        ensure!(self.size <= 1 << 30, "--size must be at most 1GiB");
        ensure!(self.tx == 0 || self.confirms == 0, "a channel cannot use --tx and --confirms");
        ensure!(self.window == 0 || self.tx <= self.window, "--tx must fit in --window");
        ensure!(
            !self.unique_keys || !matches!(self.exchange, Default | Direct | ConsistentHash),
            "--unique-keys needs a topic, fanout or headers exchange"
        );
        ensure!(
            self.prefetch == 0 || self.ack != AckMode::Auto || self.qos > 0,
            "--prefetch has no effect without --ack each or --ack batch, or --qos in MQTT"
        );
        ensure!(
            self.stalled == 0 || (self.exchange == Fanout && self.stalled < self.queues),
            "--stalled needs --exchange fanout and more queues than are stalled"
        );
        ensure!(
            self.stalled == 0 || (self.publishes() && self.consumes()),
            "--stalled needs both publishers and consumers"
        );
        ensure!(!self.consume_only || self.queue.is_some(), "--consume-only needs --queue");
        // A total of confirms does not say how they were shared among publishers or queues.
        let one_stream = self.publishers == 1 && (self.queues == 1 || self.exchange == Fanout);
        ensure!(
            !self.consume_only || self.count.is_none() || one_stream,
            "--consume-only with --count needs one publisher, and one queue or a fanout: a total \
             does not say what each must hold. Without --count, gaps are still found"
        );
        ensure!(!self.no_traffic || self.count.is_none(), "--count needs traffic");
        ensure!(
            self.queue.iter().chain(&self.consume_queue).all(|it| (1..=200).contains(&it.len())),
            "--queue and --consume-queue must be 1 to 200 bytes long"
        );
        self.features.validate(self)
    }
}
