//! Deciding whether there is room for a publish, and telling the client when there is not.

use super::channels::AmqpChannel;
use super::framing::Stop;
use super::publishing::PUBLISH;
use super::{Pause, Phase, Session};
use crate::amqp::Method;
use crate::protocol::Context;
use crate::shard::{Alarm, Shard};

impl Session {
    /// Pauses while half-sent messages have used up their memory, unless it is this one's turn.
    pub(super) fn make_room_for_body(
        &mut self,
        number: u16,
        cx: &mut Context<'_>,
    ) -> Result<(), Stop> {
        let incoming = self.channels.get_mut(number).and_then(AmqpChannel::incoming);
        if !incoming.is_some_and(|incoming| incoming.charge.is_charged()) {
            return Ok(());
        }
        self.admission.make_room_for_piece(cx.shard).map_err(Stop::Pause)?;
        self.refuse_if_overdrawn(number, cx)
    }

    /// Refuses the channel's half-sent message if those hold more than waiting in turn could free.
    pub(super) fn refuse_if_overdrawn(
        &mut self,
        number: u16,
        cx: &mut Context<'_>,
    ) -> Result<(), Stop> {
        let checked = self.admission.check_not_overdrawn(cx.shard, cx.config);
        checked.or_else(|fault| self.refuse(number, fault, PUBLISH, cx.shard))
    }

    /// Pauses a publisher, or lets it through. Returns true if its message is to get a nack.
    #[cold]
    pub(super) fn admit_under_alarm(&mut self, number: u16, shard: &Shard) -> Result<bool, Stop> {
        if shard.alarm() == Some(Alarm::Disk) {
            self.tell_blocked(Alarm::Disk);
        }
        let holds_deliveries = self.channels.iter_mut().any(|channel| channel.core.has_unacked());
        let confirming = self.channels.get_mut(number).is_some_and(|it| it.core.is_confirming());
        self.admission.admit_under_alarm(holds_deliveries, confirming, shard).map_err(Stop::Pause)
    }

    fn tell_blocked(&mut self, alarm: Alarm) {
        if !std::mem::replace(&mut self.told_blocked, true) && self.peer.capabilities.blocked_notify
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
                if std::mem::take(&mut self.told_blocked) && self.peer.capabilities.blocked_notify {
                    self.say(Method::ConnectionUnblocked {});
                }
            }
        }
        if let Err(fault) = self.admission.review(self.pause, shard) {
            self.fail(&fault, PUBLISH, true, shard);
        }
    }
}
