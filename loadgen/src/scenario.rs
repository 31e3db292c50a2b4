//! Named workloads. A scenario is nothing but flags, which later flags override.

use clap::Parser;

use crate::Workload;

#[derive(Clone, Copy, Debug)]
pub struct Scenario {
    pub name: &'static str,
    pub flags: &'static str,
}

macro_rules! scenarios {
    ($($name:literal: $flags:literal,)*) => {
        pub const SCENARIOS: &[Scenario] = &[$(Scenario { name: $name, flags: $flags }),*];
    };
}

scenarios! {
    "fanout-100": "--exchange fanout --queues 100 --size 256 --window 1000",
    "fanout-1000": "--exchange fanout --queues 1000 --size 64 --window 200",
    "fanout-16k": "--exchange fanout --queues 50 --size 16KiB --window 50",
    "pipe-16": "--size 16 --window 20000",
    "pipe-1k": "--size 1KiB --window 5000",
    "pipe-64k": "--size 64KiB --window 100",
    "work": "--publishers 4 --confirms 500 --consumers 8 --prefetch 200 --ack each --size 256 \
        --window 10000",
    "topic": "--exchange topic --bindings 2000 --queues 20 --size 128 --window 10000",
    "headers": "--exchange headers --bindings 100 --queues 20 --size 128 --window 10000",
    "durable": "--persistent --size 1KiB --confirms 1000 --ack each --prefetch 1000 --window 5000",
    "durable-fanout": "--exchange fanout --queues 20 --persistent --size 1KiB --confirms 200 \
        --ack each --prefetch 1000 --window 1000",
    "latency": "--size 256 --rate 20000 --window 20000",
    "fanout-latency": "--exchange fanout --queues 50 --size 256 --rate 500 --window 1000",

    "idle": "--no-traffic --idle 3000",
    "idle-subscribers": "--no-traffic --idle 3000 --idle-subscribed",
    "declare-delete": "--no-traffic --churn queue",
    "durable-bind": "--no-traffic --churn durable-binding",
    "fill": "--publish-only --queue loadgen.backlog --size 16 --confirms 20000 --count 20000000",
    "drain": "--consume-only --queue loadgen.backlog --size 16 --ack batch --prefetch 20000",
    "stalled": "--exchange fanout --queues 10 --stalled 1 --size 256 --window 1000",

    "pipe-0": "--size 0 --window 20000",
    "pipe-1m": "--size 1MiB --window 16",
    "pipe-16m": "--size 16MiB --window 4",
    "fanout-10000": "--exchange fanout --queues 10000 --size 64 --window 200",
    "prefetch-1": "--ack each --prefetch 1 --window 1000",
    "confirm-1": "--confirms 1",
    "durable-confirm-1": "--persistent --size 1KiB --confirms 1 --ack each",
    "rich-properties": "--rich-properties",
    "topic-unique": "--exchange topic --bindings 2000 --queues 20 --size 128 --window 10000 \
        --unique-keys",
    "get": "--get --window 1000",
    "tx": "--tx 10",
    "channels": "--publishers 100 --queues 100 --channels 100 --window 10000",
    "churn": "--exchange topic --bindings 2000 --queues 20 --size 128 --window 10000 \
        --churn connection,queue,binding --churn-rate 20",

    "queue-ttl": "--queue-arg x-message-ttl=600000 --window 20000",
    "message-ttl": "--expiration 10m --window 20000",
    "dead-expired": "--exchange direct --dead-letter expired --queue-arg x-message-ttl=5 \
        --window 50000",
    "dead-expired-durable": "--exchange direct --dead-letter expired --queue-arg x-message-ttl=5 \
        --persistent --confirms 10000 --ack batch --prefetch 10000 --window 30000",
    "dead-rejected": "--exchange direct --dead-letter rejected --ack batch --prefetch 5000 \
        --window 20000",
    "dead-rejected-durable": "--exchange direct --dead-letter rejected --persistent \
        --confirms 5000 --ack batch --prefetch 5000 --window 20000",
    "dead-maxlen": "--exchange direct --dead-letter maxlen --queue-arg x-max-length=1000 \
        --window 20000",
    "reject-publish": "--queue-arg x-max-length-bytes=1280000 --queue-arg x-overflow=reject-publish \
        --refusals --confirms 2000 --ack batch --prefetch 5000 --window 20000",
    "priority": "--queue-arg x-max-priority=9 --priorities 10 --backlog 10000 --confirms 10000 \
        --ack batch --prefetch 5000 --window 30000",
    "consumer-priority": "--consumers 4 --consumer-priorities --ack each --prefetch 1000 \
        --window 20000",
    "single-active": "--queue-arg x-single-active-consumer=true --consumers 4 --ack each \
        --prefetch 5000 --window 20000",
    "timeouts": "--queue-arg x-consumer-timeout=600000 --queue-arg x-expires=600000 --ack each \
        --prefetch 5000 --window 20000",
    "alternate": "--exchange fanout --alternate --window 20000",
    "cc": "--exchange direct --queues 5 --cc --window 10000",
    "reply": "--reply --window 5000",
    "reply-1": "--reply --window 1",
    "quorum": "--queue-arg x-queue-type=quorum --persistent --confirms 5000 --ack each \
        --prefetch 2000 --window 10000",
    "quorum-requeue": "--queue-arg x-queue-type=quorum --requeue --persistent --confirms 5000 \
        --ack each --prefetch 2000 --window 10000",
    "consistent-hash": "--exchange consistent-hash --queues 20 --keys 10000 --window 20000",
    "delay": "--exchange direct --delay 5ms --window 50000",
    "delay-random": "--exchange direct --delay 1ms..10ms --window 50000",
    "delay-lateness": "--exchange direct --delay 1ms..500ms --rate 2000 --window 50000",

    "delay-park": "--publish-only --queue loadgen.delayed --exchange direct --delay 1h..24h \
        --persistent --confirms 20000 --count 5000000",
    "delay-parked": "--queue loadgen.delayed --keep --exchange direct --delay 1ms..2s --persistent \
        --confirms 1000 --rate 1000 --window 50000",

    "mqtt-fanout-100": "--protocol mqtt --exchange fanout --subscribers 100 --size 256 \
        --window 1000",
    "mqtt-fanout-1000": "--protocol mqtt --exchange fanout --subscribers 1000 --size 64 \
        --window 200",
    "mqtt-fanout-100-qos1": "--protocol mqtt --exchange fanout --subscribers 100 --size 256 \
        --window 1000 --qos 1 --confirms 200",
    "mqtt-fanout-1000-qos1": "--protocol mqtt --exchange fanout --subscribers 1000 --size 64 \
        --window 200 --qos 1 --confirms 200",
    "mqtt-pipe-16": "--protocol mqtt --size 16 --window 20000",
    "mqtt-pipe-1k": "--protocol mqtt --size 1KiB --window 5000",
    "mqtt-pipe-64k": "--protocol mqtt --size 64KiB --window 100",
    "mqtt-durable": "--protocol mqtt --persistent --size 1KiB --qos 1 --confirms 1000 \
        --window 1000",
    "mqtt-latency": "--protocol mqtt --size 256 --rate 10000 --window 1000",
    "mqtt-idle": "--protocol mqtt --no-traffic --idle 3000 --idle-subscribed",

    "stomp-fanout-100": "--protocol stomp --exchange fanout --subscribers 100 --size 256 \
        --window 1000",
    "stomp-fanout-1000": "--protocol stomp --exchange fanout --subscribers 1000 --size 64 \
        --window 200",
    "stomp-fanout-100-ack": "--protocol stomp --exchange fanout --subscribers 100 --size 256 \
        --window 1000 --confirms 200 --ack each --prefetch 1000",
    "stomp-fanout-1000-ack": "--protocol stomp --exchange fanout --subscribers 1000 --size \
        64 --window 200 --confirms 200 --ack each --prefetch 200",
    "stomp-pipe-16": "--protocol stomp --size 16 --window 20000",
    "stomp-pipe-1k": "--protocol stomp --size 1KiB --window 5000",
    "stomp-pipe-64k": "--protocol stomp --size 64KiB --window 100",
    "stomp-durable": "--protocol stomp --persistent --size 1KiB --confirms 1000 --ack each \
        --prefetch 1000 --window 5000",
    "stomp-latency": "--protocol stomp --size 256 --rate 10000 --window 1000",
    "stomp-idle": "--protocol stomp --exchange fanout --no-traffic --idle 3000 \
        --idle-subscribed",

    "stream-replay": "--stream --replay --count 20000 --subscribers 100 --persistent --size \
        256 --confirms 5000 --ack batch --prefetch 1000",
    "stream-fanout": "--stream --subscribers 100 --persistent --size 256 --confirms 1000 \
        --ack batch --prefetch 1000 --window 1000",

    "shovel": "--linked --queue loadgen.shovel.from --consume-queue loadgen.shovel.to --keep \
        --persistent --size 256 --confirms 2000 --ack batch --prefetch 2000 --window 10000",
    "federation-exchange": "--linked --queue loadgen.federated --exchange fanout --keep \
        --persistent --size 256 --confirms 2000 --ack batch --prefetch 2000 --window 10000",
    "federation-queue": "--linked --queue loadgen.federated.queue --keep --persistent --size \
        256 --confirms 2000 --ack batch --prefetch 2000 --window 10000",
}

impl Scenario {
    pub fn named(name: &str) -> Option<&'static Self> {
        SCENARIOS.iter().find(|scenario| scenario.name == name)
    }

    /// The scenario's workload, changed by more flags.
    pub fn workload(&self, overrides: &[&str]) -> anyhow::Result<Workload> {
        let flags = self.flags.split_whitespace().chain(overrides.iter().copied());
        let workload = Workload::try_parse_from([self.name].into_iter().chain(flags))?;
        workload.validate()?;
        Ok(workload)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Operation;

    #[test]
    fn every_scenario_is_valid_and_in_the_manual() {
        let manual = include_str!("../../docs/loadgen.md");
        for scenario @ Scenario { name, flags } in SCENARIOS {
            scenario.workload(&[]).unwrap();
            assert!(manual.contains(&format!("| `{name}` | `{flags}` |")), "{name}");
        }
    }

    #[test]
    fn a_later_flag_overrides_the_scenario() {
        let churn = Scenario::named("churn").unwrap();
        let workload = churn.workload(&["--size", "2KiB", "--churn", "queue"]).unwrap();
        assert_eq!((workload.size, workload.queues), (2048, 20));
        assert_eq!(workload.churn, [Operation::Queue]);
    }

    #[test]
    fn contradicting_flags_are_refused_by_name() {
        let error = Scenario::named("work").unwrap().workload(&["--tx", "5"]).unwrap_err();
        assert!(error.to_string().contains("--tx and --confirms"));
    }
}
