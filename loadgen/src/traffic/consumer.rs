//! One consuming channel: checks, acknowledges and times each delivery.

use std::time::Duration;

use hdrhistogram::Histogram;
use shardmq::amqp::client::{Alike, Content, Handler};
use shardmq::amqp::{Ack, Method};

use super::first_leg::FirstLeg;
use super::worker::Turn;
use crate::AckMode;
use crate::body::age_ns;
use crate::check::{Checker, Faults, Findings};
use crate::link::failure;
use crate::plan::{Leg, Plan};
use crate::report::new_histogram;
use crate::session::Sink;
use crate::setup::{Seat, consume, consumer_arguments};

/// Brokers count time in whole milliseconds, so a message may come this long before it is due.
const CLOCK_STEP_NS: u64 = 1_000_000;

pub struct Consumer {
    pub checker: Checker,
    pub first_leg: Option<Box<FirstLeg>>,
    /// The frame that asks for the next message, when polling.
    get: Vec<u8>,
    /// The tag that a batch ack is owed for, or zero.
    unacked: u64,
}

impl Consumer {
    /// Appends what starts the consumer, unless the set-up did that.
    pub fn new(plan: &Plan, seat: Seat, name: &[u8], channel: u16, output: &mut Vec<u8>) -> Self {
        let (mut get, no_ack) = (Vec::new(), plan.workload.ack == AckMode::Auto);
        if plan.workload.get {
            Method::BasicGet { queue: name, no_ack }.encode(channel, &mut get);
            output.extend_from_slice(&get);
        } else if plan.workload.consume_only {
            consume(name, no_ack, consumer_arguments(plan, seat).as_table())
                .encode(channel, output);
        }
        let first_leg = plan.first_leg.as_ref().filter(|_| seat.leg == Leg::First);
        let first_leg = first_leg.map(|plan| Box::new(FirstLeg::new(plan)));
        Self { checker: Checker::new(plan, seat.queue, seat.rank), first_leg, get, unacked: 0 }
    }

    /// Hands over what is still open.
    pub fn finish(&mut self, plan: &Plan, findings: &mut Findings) {
        self.checker.finish(plan, findings);
        if let (Some(first), Some(plan)) = (&mut self.first_leg, &plan.first_leg) {
            first.checker.finish(plan, findings);
        }
    }

    pub fn owes_ack(&self) -> bool {
        self.unacked > 0
    }

    #[inline(always)]
    fn acknowledge(&mut self, mode: AckMode, channel: u16, delivery_tag: u64, out: &mut Vec<u8>) {
        match mode {
            AckMode::Auto => {}
            AckMode::Each => {
                out.extend_from_slice(&Ack { delivery_tag, multiple: false }.encode(channel));
            }
            AckMode::Batch => self.unacked = delivery_tag,
        }
    }
}

pub fn send_batch_acks(consumers: &mut [Consumer], output: &mut Vec<u8>) {
    for (consumer, channel) in consumers.iter_mut().zip(1..=u16::MAX) {
        if let delivery_tag @ 1.. = std::mem::take(&mut consumer.unacked) {
            output.extend(Ack { delivery_tag, multiple: true }.encode(channel));
        }
    }
}

/// Records every delivery's latency. Messages that were sent together and read together have the
/// same one, so they cost one update of the histogram between them.
pub struct Stopwatch {
    pub histogram: Histogram<u64>,
    warmup_ns: u64,
    read_ns: u64,
    sent_ns: u64,
    count: u64,
    /// Deliveries that came before they were due, and the most that one did.
    early: u64,
    earliest_ns: u64,
}

impl Stopwatch {
    pub fn new(warmup_ns: u64) -> Self {
        let histogram = new_histogram();
        Self { histogram, warmup_ns, read_ns: 0, sent_ns: 0, count: 0, early: 0, earliest_ns: 0 }
    }

    #[inline]
    fn record(&mut self, sent_ns: u64) {
        if sent_ns != self.sent_ns {
            self.flush();
            self.sent_ns = sent_ns;
        }
        self.count += 1;
    }

    fn flush(&mut self) {
        let count = std::mem::take(&mut self.count);
        if count == 0 {
            return;
        }
        let age_ns = age_ns(self.sent_ns, self.read_ns);
        if age_ns < 0 && age_ns.unsigned_abs() > CLOCK_STEP_NS {
            self.early += count;
            self.earliest_ns = self.earliest_ns.max(age_ns.unsigned_abs());
        }
        let age_ns = age_ns.max(0).cast_unsigned();
        if self.read_ns.saturating_sub(age_ns) >= self.warmup_ns {
            self.histogram.saturating_record_n(age_ns, count);
        }
    }

    pub fn report_early(&self, faults: &mut Faults) {
        let (count, most) = (self.early, Duration::from_nanos(self.earliest_ns));
        let example = format_args!("{count} came before they were due, by up to {most:.1?}");
        faults.add(|faults| &mut faults.early, count, example);
    }
}

/// Takes one read of a consuming connection.
pub struct ConsumerInbox<'a> {
    plan: &'a Plan,
    pub consumers: &'a mut [Consumer],
    pub output: &'a mut Vec<u8>,
    pub turn: &'a mut Turn,
    /// Whether deliveries are timed. Those of stalled consumers and of a backlog are not.
    timed: bool,
    delivered: u64,
}

impl<'a> ConsumerInbox<'a> {
    pub fn new(
        plan: &'a Plan,
        consumers: &'a mut [Consumer],
        output: &'a mut Vec<u8>,
        turn: &'a mut Turn,
        read_ns: Option<u64>,
    ) -> Self {
        turn.stopwatch.read_ns = read_ns.unwrap_or(0);
        Self { plan, consumers, output, turn, timed: read_ns.is_some(), delivered: 0 }
    }

    #[inline(never)]
    fn take_alike(&mut self, channel: u16, more: &mut Alike<'_>) {
        let Some(consumer) = self.consumers.get_mut(usize::from(channel).wrapping_sub(1)) else {
            return;
        };
        let (plan, timed, mode) = (self.plan, self.timed, self.plan.workload.ack);
        let Turn { findings, stopwatch, .. } = self.turn;
        for (tag, body) in more {
            let stamp = consumer.checker.check_alike(plan, (tag, body), findings);
            self.delivered += 1;
            if let (Some(stamp), true) = (stamp, timed) {
                stopwatch.record(stamp.sent_ns);
            }
            consumer.acknowledge(mode, channel, tag, self.output);
        }
    }

    /// Sends the batch acks, and returns the number of deliveries.
    pub fn finish(self) -> u64 {
        self.turn.stopwatch.flush();
        let workload = &self.plan.workload;
        if workload.ack == AckMode::Batch && !workload.features.holds_acks() {
            send_batch_acks(self.consumers, self.output);
        }
        self.delivered
    }
}

impl Sink for ConsumerInbox<'_> {
    fn output(&mut self) -> &mut Vec<u8> {
        self.output
    }

    #[inline(always)]
    fn delivery(&mut self, body: &[u8], damage: Option<&'static str>) {
        let Turn { findings, stopwatch, .. } = self.turn;
        let stamp = self.consumers[0].checker.check_untagged(self.plan, (body, damage), findings);
        self.delivered += 1;
        if let (Some(stamp), true) = (stamp, self.timed) {
            stopwatch.record(stamp.sent_ns);
        }
    }

    fn answer(&mut self, _: u64, _: bool) {
        self.turn.fail(Some(anyhow::anyhow!("a consumer received a confirm")));
    }
}

impl Handler for ConsumerInbox<'_> {
    fn output(&mut self) -> &mut Vec<u8> {
        self.output
    }

    fn method(&mut self, channel: u16, method: Method<'_>) {
        match (method, self.consumers.get(usize::from(channel).wrapping_sub(1))) {
            (Method::BasicGetEmpty {}, Some(consumer)) => self.output.extend(&consumer.get),
            (other, _) => self.turn.fail(failure(other)),
        }
    }

    #[inline(always)]
    fn content(&mut self, content: &Content<'_>, offset: u64, piece: &[u8]) {
        let Content { channel, delivery_tag, body_size, .. } = *content;
        let Some(consumer) = self.consumers.get_mut(usize::from(channel).wrapping_sub(1)) else {
            return self
                .turn
                .fail(Some(anyhow::anyhow!("a delivery on a channel that is not open")));
        };
        let findings = &mut self.turn.findings;
        let stamp = consumer.checker.check(self.plan, content, (offset, piece), findings);
        if offset + (piece.len() as u64) < body_size {
            return;
        }
        self.delivered += 1;
        if let (Some(stamp), true) = (stamp, self.timed) {
            self.turn.stopwatch.record(stamp.sent_ns);
        }
        consumer.acknowledge(self.plan.workload.ack, channel, delivery_tag, self.output);
        if !consumer.get.is_empty() {
            self.output.extend_from_slice(&consumer.get);
        }
    }

    #[inline(always)]
    fn alike(&mut self, first: &Content<'_>, more: &mut Alike<'_>) {
        if self.plan.has_one_envelope() && self.turn.findings.faults.is_empty() {
            self.take_alike(first.channel, more);
        }
    }
}
