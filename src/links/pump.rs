//! Moves the bytes between a link's two ends, and winds them down in order.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::time::{Instant, Interval, MissedTickBehavior, Sleep, interval_at, sleep, timeout};

use super::Result;
use super::bookmark::Place;
use super::end::{ANSWER_TIME, End, MESSAGES, TICK};
use super::ledger::{Fate, Ledger};
use super::relay::{Answers, Intake, Quota, Relay};
use super::rewrite::Rewrite;
use super::task::Link;
use super::trail::{LOST_PLACE, Trail};
use crate::amqp::client::requests::{consume, qos};
use crate::amqp::{Method, TableBuf, body_frame_capacity};
use crate::catalog::AckMode;

/// An end is given nothing new while this much waits to be written to it.
pub const BACKLOG_BYTES: usize = 256 << 10;

/// Refused messages are held for a time that doubles between these, and then offered again.
const LEAST_HOLD: Duration = Duration::from_millis(20);
const MOST_HOLD: Duration = Duration::from_secs(2);

/// How long a link that is ending waits for its last confirms, and then for each close.
const PARTING_TIME: Duration = Duration::from_secs(3);

/// How often a link makes sure that its source still has its bindings, and how long it waits for
/// a stream to show that it is the same.
const CHECK_INTERVAL: Duration = Duration::from_secs(10);

fn every(period: Duration) -> Interval {
    let mut ticks = interval_at(Instant::now() + period, period);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    ticks
}

pub fn checks() -> Interval {
    every(CHECK_INTERVAL)
}

/// How a link takes messages from its source.
pub struct Subscription {
    pub queue: Vec<u8>,
    pub tag: String,
    pub arguments: TableBuf,
    pub prefetch: u16,
    pub mode: AckMode,
    /// How many to move in all.
    pub count: Option<u64>,
    /// If the queue is a stream.
    pub trail: Option<Trail>,
}

pub struct Pump {
    pub source: End,
    destination: End,
    subscription: Subscription,
    relay: Relay,
    is_subscribed: bool,
    is_anchored: bool,
    prefetch_count: u16,
    ticks: Interval,
    began: Instant,
    /// When the source last owed no answer, or could not have been heard.
    excused: Instant,
    /// How long a stream has owed the message at its bookmark.
    silence: Duration,
    hold: Duration,
    holding: Option<Pin<Box<Sleep>>>,
}

impl Pump {
    pub async fn new(
        link: &Link,
        [mut source, mut destination]: [End; 2],
        mut subscription: Subscription,
        rewrite: Rewrite,
    ) -> Result<Self> {
        let Subscription { prefetch, mode, count, .. } = subscription;
        let prefetch_count = count.map_or(prefetch, |count| count.min(prefetch.into()) as u16);
        if mode != AckMode::NoAck {
            source.call(MESSAGES, qos(prefetch_count)).await?;
        }
        if mode == AckMode::OnConfirm {
            destination.call(MESSAGES, Method::ConfirmSelect { nowait: false }).await?;
        }
        let quota = count.map(|count| Quota {
            to_take: count,
            to_confirm: count,
            to_acknowledge: count - u64::from(prefetch_count),
        });
        let relay = Relay {
            mode,
            rewrite,
            ledger: Ledger::default(),
            quota,
            trail: subscription.trail.take(),
            frame_capacity: body_frame_capacity(destination.client.frame_max()),
            head: Vec::new(),
            forwarded: 0,
            unanswered: 0,
            fault: None,
        };
        let mut status = link.status();
        (status.source, status.destination) = (source.shown.clone(), destination.shown.clone());
        let (ticks, began, hold) = (every(TICK), Instant::now(), LEAST_HOLD);
        Ok(Self {
            source,
            destination,
            subscription,
            relay,
            is_subscribed: false,
            is_anchored: false,
            prefetch_count,
            ticks,
            began,
            excused: began,
            silence: Duration::ZERO,
            hold,
            holding: None,
        })
    }

    /// Starts or stops taking messages. Those already on their way are still forwarded.
    pub fn subscribe(&mut self, wanted: bool) {
        if std::mem::replace(&mut self.is_subscribed, wanted) == wanted {
            return;
        }
        self.consume_or_cancel(&self.subscription.tag.clone(), wanted);
    }

    /// Starts or stops a second consumer, which keeps an auto-delete queue from going between
    /// subscriptions. Meanwhile acks are withheld, so it takes one message for each
    /// [`acknowledge`](Self::acknowledge).
    pub fn anchor(&mut self, wanted: bool) {
        if std::mem::replace(&mut self.is_anchored, wanted) != wanted {
            self.ask(qos(1));
            // However long the tag is, this one fits in 255 bytes.
            self.consume_or_cancel(&format!("anchor-{:.60}", self.subscription.tag), wanted);
            self.ask(qos(self.prefetch_count));
        }
    }

    fn consume_or_cancel(&mut self, tag: &str, consumes: bool) {
        let Subscription { queue, arguments, mode, .. } = &self.subscription;
        let method = match consumes {
            true => consume(queue, tag, *mode == AckMode::NoAck, arguments.as_table()),
            false => Method::BasicCancel { consumer_tag: tag.as_bytes(), nowait: false },
        };
        self.source.send(MESSAGES, method);
        self.relay.unanswered += 1;
    }

    fn ask(&mut self, method: Method<'_>) {
        self.source.send(MESSAGES, method);
        self.relay.unanswered += 1;
    }

    /// Tells the source of all that has been confirmed, with the next step.
    pub fn acknowledge(&mut self) {
        self.relay.acknowledge(&mut self.source.output);
    }

    /// Whether the source has agreed to all that it was asked.
    pub fn is_established(&self) -> bool {
        self.relay.unanswered == 0
    }

    pub fn is_blocked(&self) -> bool {
        self.destination.is_blocked
    }

    pub fn is_complete(&self) -> bool {
        self.remaining() == Some(0)
    }

    pub fn remaining(&self) -> Option<u64> {
        self.relay.quota.map(|quota| quota.to_confirm)
    }

    /// Where the next connection should begin in a stream, once that has sent anything.
    pub fn next_place(&mut self) -> Option<Place> {
        self.relay.trail.as_mut()?.advance(self.relay.ledger.settled)
    }

    pub fn pending(&self) -> u64 {
        self.relay.ledger.open + self.relay.ledger.refused
    }

    pub fn has_forwarded(&self) -> bool {
        self.relay.forwarded > 0
    }

    pub fn take_forwarded(&mut self) -> u64 {
        std::mem::take(&mut self.relay.forwarded)
    }

    /// Waits until something can be done, and does it. May be dropped while it waits.
    pub async fn step(&mut self) -> Result {
        poll_fn(|cx| if self.turn(cx)? { Poll::Ready(Ok(())) } else { Poll::Pending }).await
    }

    /// Returns whether anything happened.
    fn turn(&mut self, cx: &mut Context<'_>) -> Result<bool> {
        let mut happened = self.hear_destination(cx)?;
        if self.relay.trail.is_some() && self.relay.ledger.refused > 0 {
            // A stream sends nothing twice to one consumer.
            return Err(self.destination.blame("it refused a message"));
        }
        happened |= self.tend_refusals(cx) | self.tick(cx)?;
        if self.is_subscribed || !self.is_anchored {
            self.acknowledge();
        }
        happened |= self.source.write(cx)?;
        if self.destination.output.len() < BACKLOG_BYTES {
            happened |= self.hear_source(cx)?;
        } else {
            self.source.client.excuse_silence();
        }
        happened |= self.destination.write(cx)?;
        if self.relay.mode == AckMode::OnPublish && self.destination.is_flushed() {
            self.relay.answer(0, true, Fate::Confirmed);
        }
        Ok(happened)
    }

    fn hear_source(&mut self, cx: &mut Context<'_>) -> Result<bool> {
        let End { wire, client, output: to_source, .. } = &mut self.source;
        let to_destination = &mut self.destination.output;
        let mut intake = Intake { relay: &mut self.relay, to_source, to_destination };
        let read = wire.read(cx, |bytes| client.receive(bytes, &mut intake));
        let heard = self.source.received(read)?;
        self.relay.fault.take().map_or(Ok(heard), |fault| Err(self.source.blame(fault)))
    }

    fn hear_destination(&mut self, cx: &mut Context<'_>) -> Result<bool> {
        let End { wire, client, output, is_blocked, .. } = &mut self.destination;
        let mut answers = Answers { relay: &mut self.relay, output, is_blocked };
        let read = wire.read(cx, |bytes| client.receive(bytes, &mut answers));
        let heard = self.destination.received(read)?;
        self.relay.fault.take().map_or(Ok(heard), |fault| Err(self.destination.blame(fault)))
    }

    /// A full destination would refuse them again at once, as fast as the source could resend them.
    fn tend_refusals(&mut self, cx: &mut Context<'_>) -> bool {
        if self.relay.forwarded > 0 {
            self.hold = LEAST_HOLD;
        }
        if self.relay.ledger.refused == 0 {
            return false;
        }
        let holding = self.holding.get_or_insert_with(|| Box::pin(sleep(self.hold)));
        let is_due = holding.as_mut().poll(cx).is_ready();
        if is_due {
            (self.holding, self.hold) = (None, MOST_HOLD.min(self.hold * 2));
            self.relay.give_back(&mut self.source.output);
        }
        is_due
    }

    fn tick(&mut self, cx: &mut Context<'_>) -> Result<bool> {
        let is_due = self.ticks.poll_tick(cx).is_ready();
        for end in [&mut self.source, &mut self.destination].into_iter().filter(|_| is_due) {
            // An idle link holds no buffers.
            end.output.shrink_to_fit();
            end.tick(self.began.elapsed())?;
        }
        if is_due && (self.is_established() || self.destination.output.len() >= BACKLOG_BYTES) {
            self.excused = Instant::now();
        } else if is_due && self.excused.elapsed() > ANSWER_TIME {
            return Err(self
                .source
                .broken("no answer to basic.consume, basic.cancel or basic.qos"));
        }
        if is_due && self.is_subscribed && self.is_established() {
            self.await_last_message()?;
        }
        Ok(is_due)
    }

    /// A stream that does not reach as far as the bookmark sends nothing. Only ticks count in which
    /// the source has answered something else.
    fn await_last_message(&mut self) -> Result {
        let Some(trail) = self.relay.trail.as_mut().filter(|it| it.is_unanswered()) else {
            return Ok(());
        };
        self.silence += TICK;
        trail.is_void = self.silence >= CHECK_INTERVAL;
        if trail.is_void {
            return Err(self.source.blame(LOST_PLACE));
        }
        self.ask(qos(self.prefetch_count));
        Ok(())
    }

    /// Acknowledges all that is confirmed, and closes both ends. If the link `is_sound`, it first
    /// waits for what is in flight, so that nothing is sent twice.
    pub async fn close(&mut self, is_sound: bool) -> Result {
        self.subscribe(false);
        let drained = async {
            while is_sound && !(self.is_established() && self.relay.ledger.open == 0) {
                self.step().await?;
            }
            Result::Ok(())
        };
        _ = timeout(PARTING_TIME, drained).await;
        self.relay.ledger.finish(&mut self.source.output);
        if let (Some(_), Some(quota), Some(count)) =
            (&self.relay.trail, &mut self.relay.quota, self.subscription.count)
        {
            // What was confirmed out of turn will be read again.
            quota.to_confirm = count - self.relay.ledger.settled;
        }
        let (source, destination) =
            tokio::join!(self.source.close(PARTING_TIME), self.destination.close(PARTING_TIME));
        source.and(destination)
    }
}
