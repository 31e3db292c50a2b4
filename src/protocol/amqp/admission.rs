//! Deciding whether there is room for a publish, and telling the client when there is not.

use std::time::Duration;

use super::channels::AmqpChannel;
use super::framing::Stop;
use super::publishing::PUBLISH;
use super::{Pause, Phase, Session};
use crate::amqp::{Fault, Method, ReplyCode};
use crate::protocol::Context;
use crate::shard::{Alarm, Overdraft, Shard};

/// What a connection that has deliveries to acknowledge may still publish under an alarm, so that
/// a worker that publishes before it acks can finish the jobs that it holds.
const ALARM_ALLOWANCE_BYTES: usize = 1 << 20;

/// How long one half-sent message may keep others waiting for memory.
const OVERDRAFT_TIME: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Admission {
    pub told_blocked: bool,
    pub published_under_alarm: usize,
    pub overdraft: Option<(Overdraft, Duration)>,
}

impl Session {
    /// Whether the channel has a half-sent message that counts against their memory.
    fn has_charged_message(&mut self, number: u16) -> bool {
        let incoming = self.channels.get_mut(number).and_then(AmqpChannel::incoming);
        incoming.is_some_and(|incoming| incoming.charge.is_charged())
    }

    /// Pauses while half-sent messages have used up their memory, unless it is this one's turn.
    pub(super) fn make_room_for_body(
        &mut self,
        number: u16,
        cx: &mut Context<'_>,
    ) -> Result<(), Stop> {
        let pool = cx.shard.unfinished();
        if !self.has_charged_message(number) {
            return Ok(());
        }
        if cx.shard.must_page_first() {
            return Err(Stop::Pause(Pause::Room));
        }
        if !pool.is_full() {
            return Ok(());
        }
        if self.admission.overdraft.is_none() {
            let overdraft = pool.take_overdraft().ok_or(Stop::Pause(Pause::Room))?;
            self.admission.overdraft = Some((overdraft, cx.shard.clock().now + OVERDRAFT_TIME));
        }
        self.make_room_for_head(number, cx)
    }

    /// Refuses a message if half-sent ones hold more than waiting in turn could ever free.
    pub(super) fn make_room_for_head(
        &mut self,
        number: u16,
        cx: &mut Context<'_>,
    ) -> Result<(), Stop> {
        let pool = cx.shard.unfinished();
        let overdrawn =
            pool.excess_bytes() > cx.config.max_message_size + pool.capacity_bytes() / 2;
        if !overdrawn || !self.has_charged_message(number) {
            return Ok(());
        }
        self.admission.overdraft = None;
        let text = "half-sent messages hold more than a quarter of the memory limit";
        self.refuse(number, Fault::new(ReplyCode::PreconditionFailed, text), PUBLISH, cx.shard)
    }

    /// Pauses a publisher, or lets it through. Returns true if its message is to get a nack.
    #[cold]
    pub(super) fn admit_under_alarm(&mut self, number: u16, shard: &Shard) -> Result<bool, Stop> {
        let disk = shard.alarm() == Some(Alarm::Disk);
        if disk {
            self.tell_blocked(Alarm::Disk);
        }
        if self.channels.iter_mut().any(|channel| channel.core.has_unacked()) {
            if self.admission.published_under_alarm < ALARM_ALLOWANCE_BYTES {
                return Ok(false);
            }
            // Memory frees itself by paging, but disk space may take this connection's acks.
            if disk && self.channels.get_mut(number).is_some_and(|c| c.core.is_confirming()) {
                return Ok(true);
            }
        }
        Err(Stop::Pause(Pause::Room))
    }

    fn tell_blocked(&mut self, alarm: Alarm) {
        if !std::mem::replace(&mut self.admission.told_blocked, true)
            && self.peer.capabilities.blocked_notify
        {
            let reason: &[u8] = match alarm {
                Alarm::Memory => b"low on memory",
                Alarm::Disk => b"low on disk",
            };
            self.say(Method::ConnectionBlocked { reason });
        }
    }

    /// The periodic part of admission. Only a pause for memory that lasts until now is announced.
    pub(super) fn review_admission(&mut self, shard: &mut Shard) {
        if !matches!(self.phase, Phase::Open) {
            return;
        }
        match shard.alarm() {
            Some(alarm) if self.pause == Some(Pause::Room) => self.tell_blocked(alarm),
            Some(_) => {}
            None => {
                self.admission.published_under_alarm = 0;
                if std::mem::take(&mut self.admission.told_blocked)
                    && self.peer.capabilities.blocked_notify
                {
                    self.say(Method::ConnectionUnblocked {});
                }
            }
        }
        if !shard.unfinished().is_full() {
            self.admission.overdraft = None;
        }
        if let Some((_, until)) = &mut self.admission.overdraft
            && self.pause == Some(Pause::Room)
        {
            // The wait is the broker's doing.
            *until = shard.clock().now + OVERDRAFT_TIME;
        }
        if self.admission.overdraft.take_if(|(_, until)| shard.clock().now >= *until).is_some() {
            let text = "a half-sent message kept other publishers waiting for memory for too long";
            self.fail(&Fault::new(ReplyCode::ResourceError, text), PUBLISH, true, shard);
        }
    }
}
