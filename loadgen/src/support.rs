//! Which flags each protocol, and a stream or a link, can honour.

use anyhow::{Result, bail, ensure};
use clap::{CommandFactory, Parser};
use serde_json::to_value;

use crate::body::STAMP_BYTES;
use crate::{AckMode, ExchangeKind, MqttVersion, Protocol, Workload};

/// These lists name fields. A flag that is in none of those that apply must have its default.
const EVERYWHERE: &[&str] = &[
    "protocol",
    "publishers",
    "queues",
    "size",
    "durable",
    "persistent",
    "confirms",
    "prefetch",
    "window",
    "rate",
    "duration",
    "warmup",
    "count",
    "idle",
    "idle_subscribed",
];
const SESSION: &[&str] = &["consumers", "exchange", "no_traffic", "stalled"];
const MQTT: &[&str] = &["qos", "mqtt_version"];
const STOMP: &[&str] = &["ack"];
const QUEUED: &[&str] = &[
    "ack",
    "channels",
    "rich_properties",
    "headers",
    "queue",
    "keep",
    "queue_args",
    "churn",
    "churners",
    "churn_rate",
];
const STREAM: &[&str] = &["stream", "replay"];
const LINK: &[&str] = &["linked", "consume_queue", "consumers", "exchange", "tx"];

/// A packet's length has 28 bits, and its topic takes a few of those bytes.
const LARGEST_MQTT_BODY: usize = 255 << 20;

/// Refuses the first flag that is set and is not in `allowed`.
fn allow_only(workload: &Workload, allowed: &[&[&str]], what: &str) -> Result<()> {
    let (given, usual) = (to_value(workload)?, to_value(Workload::parse_from([""]))?);
    for argument in Workload::command().get_arguments() {
        let field = argument.get_id().as_str();
        if given[field] != usual[field] && !allowed.iter().any(|list| list.contains(&field)) {
            bail!("--{} cannot be used with {what}", argument.get_long().unwrap_or(field));
        }
    }
    Ok(())
}

pub fn validate(workload: &Workload) -> Result<()> {
    let protocol = workload.protocol();
    match protocol {
        Protocol::Amqp => return validate_amqp(workload),
        Protocol::Mqtt => allow_only(workload, &[EVERYWHERE, SESSION, MQTT], "MQTT")?,
        Protocol::Stomp => allow_only(workload, &[EVERYWHERE, SESSION, STOMP], "STOMP")?,
    }
    let Workload { size, qos, confirms, prefetch, .. } = *workload;
    let fanout = workload.exchange == ExchangeKind::Fanout;
    ensure!(
        fanout || workload.exchange == ExchangeKind::Default,
        "--exchange must be default or fanout with {protocol}"
    );
    ensure!(size >= STAMP_BYTES, "--size must be at least {STAMP_BYTES} with {protocol}");
    ensure!(!fanout || workload.consumers == 1, "--consumers cannot share a fanout in {protocol}");
    if protocol == Protocol::Stomp {
        ensure!(
            !fanout || !workload.is_durable(),
            "a STOMP fanout cannot be --durable or --persistent"
        );
        return Ok(());
    }
    ensure!(size <= LARGEST_MQTT_BODY, "--size must be at most 255MiB with MQTT");
    ensure!(qos > 0 || confirms == 0, "--confirms needs --qos 1 or 2 with MQTT");
    ensure!(qos > 0 || !workload.persistent, "--persistent needs --qos 1 or 2 with MQTT");
    ensure!(
        qos == 0 || !workload.publishes() || (1..=u16::MAX.into()).contains(&confirms),
        "--qos {qos} needs --confirms, from 1 to 65535"
    );
    let is_new = workload.mqtt_version == MqttVersion::V5;
    ensure!(prefetch == 0 || is_new, "--prefetch needs --mqtt-version 5 with MQTT");
    Ok(())
}

fn validate_amqp(workload: &Workload) -> Result<()> {
    ensure!(workload.qos == 0, "--qos cannot be used with AMQP");
    ensure!(workload.mqtt_version == MqttVersion::V3, "--mqtt-version cannot be used with AMQP");
    if workload.stream {
        allow_only(workload, &[EVERYWHERE, QUEUED, STREAM], "--stream")?;
        ensure!(
            workload.persistent && workload.ack != AckMode::Auto && workload.prefetch > 0,
            "--stream needs --persistent, --prefetch, and --ack each or --ack batch"
        );
        ensure!(
            !workload.replay
                || (workload.count.is_some() && workload.confirms > 0 && workload.publishers == 1),
            "--replay needs --count, --confirms and one publisher"
        );
    } else if workload.linked {
        allow_only(workload, &[EVERYWHERE, QUEUED, LINK], "a link")?;
        let fanout = workload.exchange == ExchangeKind::Fanout;
        ensure!(workload.queue.is_some(), "a link needs --queue, the name that it was set up for");
        ensure!(fanout || workload.queues == 1, "a link needs one queue, or --exchange fanout");
        ensure!(workload.exchange != ExchangeKind::ConsistentHash, "a link cannot feed a hash");
        ensure!(
            workload.consume_queue.is_none() || workload.exchange == ExchangeKind::Default,
            "--consume-queue needs --exchange default"
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use crate::Scenario;

    #[test]
    fn a_flag_that_cannot_be_honoured_is_refused_by_name() {
        for (scenario, flag, expected) in [
            ("mqtt-pipe-16", "--tx=5", "--tx cannot be used with MQTT"),
            ("mqtt-pipe-16", "--expiration=1s", "--expiration cannot be used with MQTT"),
            ("mqtt-pipe-16", "--qos=1", "--qos 1 needs --confirms"),
            ("mqtt-pipe-16", "--size=15", "--size must be at least 16"),
            ("stomp-pipe-16", "--queue-arg=a=1", "--queue-arg cannot be used with STOMP"),
            ("stomp-pipe-16", "--exchange=headers", "--exchange must be default or fanout"),
            ("pipe-16", "--qos=1", "--qos cannot be used with AMQP"),
            ("stream-fanout", "--get", "--get cannot be used with --stream"),
            ("shovel", "--reply", "--reply cannot be used with a link"),
        ] {
            let error = Scenario::named(scenario).unwrap().workload(&[flag]).unwrap_err();
            assert!(error.to_string().contains(expected), "{error}");
        }
    }
}
