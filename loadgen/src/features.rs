//! The flags that put RabbitMQ's extensions to work.

use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use serde::Serialize;
use shardmq::amqp::{TableBuf, Value};

use crate::{AckMode, ExchangeKind, Workload};

/// `NAME=VALUE`, where the value is an integer, `true`, `false`, or else text.
#[derive(Clone, Debug, Serialize)]
pub struct Field {
    name: String,
    value: String,
}

impl FromStr for Field {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let pair = text.split_once('=').filter(|(name, _)| (1..=255).contains(&name.len()));
        let (name, value) = pair.ok_or("it must be a name of 1 to 255 bytes, `=` and a value")?;
        Ok(Self { name: name.into(), value: value.into() })
    }
}

impl Field {
    fn value(&self) -> Value<'_> {
        let typed = self.value.parse().map(Value::I64).ok();
        typed.or(self.value.parse().map(Value::Bool).ok()).unwrap_or(self.value.as_str().into())
    }
}

/// Of fields with the same name, the last counts.
pub(crate) fn table(fields: &[Field]) -> TableBuf {
    let is_last = |&(index, field): &(usize, &Field)| {
        fields[index + 1..].iter().all(|later| later.name != field.name)
    };
    let kept = fields.iter().enumerate().filter(is_last);
    kept.map(|(_, field)| (&field.name, field.value())).collect()
}

/// A time, or a range of times, in whole milliseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Span {
    pub least_ms: u64,
    pub most_ms: u64,
}

impl FromStr for Span {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (least, most) = text.split_once("..").unwrap_or((text, text));
        let (least_ms, most_ms) = (parse_ms(least)?, parse_ms(most)?);
        ensure!(least_ms <= most_ms, "the shorter time must come first");
        Ok(Self { least_ms, most_ms })
    }
}

impl Span {
    pub(crate) fn varies(self) -> bool {
        self.least_ms < self.most_ms
    }

    #[inline]
    pub(crate) fn pick_ms(self, random: u64) -> u64 {
        let choices = u128::from(self.most_ms - self.least_ms) + 1;
        self.least_ms + ((u128::from(random) * choices) >> 64) as u64
    }
}

fn parse_ms(text: &str) -> Result<u64> {
    let time = humantime::parse_duration(text)?;
    let ms = i64::try_from(time.as_millis()).context("it is too long")?.cast_unsigned();
    ensure!(Duration::from_millis(ms) == time, "it must be a whole number of milliseconds");
    Ok(ms)
}

/// Why a message is dead-lettered, by its name in `x-death`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Death {
    /// By x-message-ttl or --expiration
    Expired,
    /// By a consumer that rejects every message
    Rejected,
    /// By x-max-length, which keeps that many messages to the end
    Maxlen,
}

#[derive(Clone, Debug, Args, Serialize)]
#[command(next_help_heading = "Extensions")]
pub struct Features {
    /// An argument of the queues, or with --dead-letter, of the first queue. It may be repeated
    #[arg(long = "queue-arg", value_name = "NAME=VALUE")]
    pub queue_args: Vec<Field>,
    /// An argument of the consumers. It may be repeated
    #[arg(long = "consumer-arg", value_name = "NAME=VALUE")]
    pub consumer_args: Vec<Field>,
    /// An argument of the exchange. It may be repeated
    #[arg(long = "exchange-arg", value_name = "NAME=VALUE")]
    pub exchange_args: Vec<Field>,
    /// A header of each message. It may be repeated
    #[arg(long = "header", value_name = "NAME=VALUE")]
    pub headers: Vec<Field>,
    /// The expiration of each message
    #[arg(long = "expiration", value_name = "TIME", value_parser = parse_ms)]
    pub expiration_ms: Option<u64>,
    /// Give messages the priorities from 0 to N - 1 in turn; 0 is off
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub priorities: u8,
    /// Make the exchange an x-delayed-message. A range, such as 1ms..2s, gives random delays
    #[arg(long, value_name = "TIME[..TIME]")]
    pub delay: Option<Span>,
    /// Routing keys that a consistent-hash exchange is sent in turn
    #[arg(long, value_name = "N", default_value_t = 10_000)]
    pub keys: u32,
    /// Reach every queue of a direct exchange: the first by the key, the others by CC and BCC
    #[arg(long)]
    pub cc: bool,
    /// Publish to an exchange without bindings, whose alternate is the exchange
    #[arg(long)]
    pub alternate: bool,
    /// Publish to a first queue, which dead-letters to the exchange for this reason
    #[arg(long, value_name = "REASON")]
    pub dead_letter: Option<Death>,
    /// Requeue each message once, and acknowledge it when it comes again
    #[arg(long)]
    pub requeue: bool,
    /// Send each message back to its publisher by direct reply-to
    #[arg(long)]
    pub reply: bool,
    /// Give each consumer another x-priority
    #[arg(long)]
    pub consumer_priorities: bool,
    /// Hold acks back so that at least N confirmed messages wait in the queue; 0 is off
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub backlog: u32,
    /// Hold acks back until the queue refuses a publish. A nack is then no fault
    #[arg(long)]
    pub refusals: bool,
}

impl Features {
    fn queue_arg(&self, name: &str) -> Option<Value<'_>> {
        self.queue_args.iter().rfind(|field| field.name == name).map(Field::value)
    }

    fn queue_number(&self, name: &str) -> Option<u64> {
        self.queue_arg(name)?.as_i64()?.try_into().ok()
    }

    pub(crate) fn is_quorum(&self) -> bool {
        self.queue_arg("x-queue-type").and_then(|value| value.as_bytes()) == Some(b"quorum")
    }

    pub(crate) fn has_one_active_consumer(&self) -> bool {
        self.queue_arg("x-single-active-consumer").and_then(|value| value.as_bool()) == Some(true)
    }

    /// How long the broker must hold each message before it is due.
    pub(crate) fn hold(&self) -> Option<Span> {
        if self.dead_letter != Some(Death::Expired) {
            return self.delay;
        }
        let ms = self.queue_number("x-message-ttl").into_iter().chain(self.expiration_ms).min()?;
        Some(Span { least_ms: ms, most_ms: ms })
    }

    /// How many of the last messages stay in the first queue, since nothing pushes them out.
    pub(crate) fn kept(&self) -> Option<u64> {
        self.queue_number("x-max-length").filter(|_| self.dead_letter == Some(Death::Maxlen))
    }

    /// Whether a consumer receives each message and sends it on, before the delivery that counts.
    pub(crate) fn has_two_legs(&self) -> bool {
        self.requeue || self.reply || self.dead_letter == Some(Death::Rejected)
    }

    #[inline]
    pub(crate) fn holds_acks(&self) -> bool {
        self.backlog > 0 || self.refusals
    }

    /// Refuses the combinations whose deliveries could not be checked.
    pub(crate) fn validate(&self, workload: &Workload) -> Result<()> {
        use ExchangeKind::{ConsistentHash, Default, Direct};
        let hashed = workload.exchange == ConsistentHash;
        // Each of these has its own rule for what arrives, where, and in which order.
        let rules = [
            ("--exchange consistent-hash", hashed),
            ("--delay", self.delay.is_some()),
            ("--cc", self.cc),
            ("--dead-letter", self.dead_letter.is_some()),
            ("--requeue", self.requeue),
            ("--reply", self.reply),
            ("--priorities", self.priorities > 0),
            ("--consumer-priorities", self.consumer_priorities),
            ("--refusals", self.refusals),
        ];
        let mut used = rules.iter().filter(|(_, is_used)| *is_used).map(|(flag, _)| *flag);
        let flag = used.next().unwrap_or("--backlog");
        if let Some(other) = used.next() {
            anyhow::bail!("{flag} cannot be used with {other}");
        }

        let sends_on = self.dead_letter.is_some() || self.has_two_legs();
        let ranked = self.priorities > 0 || self.consumer_priorities;
        let one_queue = sends_on || ranked || self.holds_acks();
        let bounded = u64::from(workload.prefetch) * u64::from(workload.consumers);
        let roomy = u64::from(workload.window) >= 2 * (u64::from(self.backlog) + bounded);
        let held = workload.ack == AckMode::Batch && workload.prefetch > 0 && workload.confirms > 0;
        let unanswered = workload.ack == AckMode::Auto && workload.confirms + workload.tx == 0;
        for (applies, holds, need) in [
            (one_queue, workload.queues == 1, "one queue"),
            (one_queue, workload.publishes() && workload.consumes(), "publishers and consumers"),
            (one_queue, !workload.get, "consumers without --get"),
            (sends_on || hashed || self.priorities > 0, workload.consumers == 1, "one consumer"),
            (self.kept().is_some(), workload.publishers == 1, "one publisher"),
            (self.consumer_priorities, workload.publishers == 1, "one publisher"),
            (hashed, self.keys > 0, "--keys of at least 1"),
            (hashed, !workload.consume_only, "publishers"),
            (self.cc, workload.exchange == Direct, "--exchange direct"),
            (self.cc || self.priorities > 0, workload.bindings == 1, "one binding for each queue"),
            (
                self.delay.is_some() || self.dead_letter.is_some(),
                workload.exchange != Default && !self.alternate,
                "an --exchange, without --alternate",
            ),
            (
                self.dead_letter == Some(Death::Expired),
                self.hold().is_some(),
                "--expiration or --queue-arg x-message-ttl=MS",
            ),
            (
                self.dead_letter == Some(Death::Maxlen),
                self.kept().is_some(),
                "--queue-arg x-max-length=N",
            ),
            (self.requeue, workload.ack != AckMode::Auto, "--ack each or --ack batch"),
            (self.reply, unanswered, "--ack auto, without --confirms or --tx"),
            (self.holds_acks(), held, "--ack batch, --prefetch and --confirms"),
            (
                self.backlog > 0,
                workload.window == 0 || roomy,
                "a --window of twice the backlog and the prefetch",
            ),
        ] {
            ensure!(!applies || holds, "{flag} needs {need}");
        }
        ensure!(!self.alternate || workload.exchange != Default, "--alternate needs an --exchange");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Scenario;

    #[test]
    fn an_argument_has_the_type_of_its_text_and_a_later_one_replaces_it() {
        let flags = ["--queue-arg=a=true", "--queue-arg=x-message-ttl=-7", "--queue-arg=b=c=d"];
        let workload = Scenario::named("queue-ttl").unwrap().workload(&flags).unwrap();
        let expected =
            [("a", Value::Bool(true)), ("x-message-ttl", Value::I64(-7)), ("b", "c=d".into())];
        assert_eq!(table(&workload.features.queue_args), TableBuf::from_iter(expected));
    }

    #[test]
    fn a_span_includes_both_ends_and_is_whole_milliseconds() {
        let span: Span = "2ms..1s".parse().unwrap();
        assert_eq!([0, u64::MAX].map(|random| span.pick_ms(random)), [2, 1000]);
        assert!(["2s..1s", "1500us", "..1s"].iter().all(|text| text.parse::<Span>().is_err()));
    }

    #[test]
    fn a_combination_that_cannot_be_checked_is_refused_by_name() {
        for (scenario, flag, expected) in [
            ("reply", "--priorities=2", "--reply cannot be used with --priorities"),
            ("dead-rejected", "--queues=2", "--dead-letter needs one queue"),
            ("dead-rejected", "--dead-letter=maxlen", "needs --queue-arg x-max-length"),
            ("priority", "--window=100", "needs a --window of twice"),
        ] {
            let error = Scenario::named(scenario).unwrap().workload(&[flag]).unwrap_err();
            assert!(error.to_string().contains(expected), "{error}");
        }
    }
}
