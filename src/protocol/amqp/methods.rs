//! Deciding what a frame is, given the state of its connection and its channel.

use bytes::Bytes;

use super::channels::{AmqpChannel, State};
use super::framing::Stop;
use super::replies::Awaited;
use super::{Pause, Peer, Phase, Session, topology};
use crate::amqp::{Ack, Fault, Frame, FrameKind, Method, MethodId, Publish, ReplyCode};
use crate::protocol::Context;
use crate::queue::Outcome;
use crate::shard::Shard;

#[cold]
pub(super) fn unexpected(text: String, method: MethodId) -> Stop {
    Stop::fault(Fault::new(ReplyCode::UnexpectedFrame, text), method)
}

pub(super) fn not_implemented(what: impl Into<String>) -> Fault {
    Fault::new(ReplyCode::NotImplemented, what)
}

impl Session {
    /// Handles any frame but a body. A publish may also take its content from `following`.
    #[inline]
    pub(super) fn frame<'a>(
        &mut self,
        frame: Frame<'a>,
        following: &mut &'a [u8],
        buffer: &'a Bytes,
        cx: &mut Context<'_>,
    ) -> Result<(), Stop> {
        if frame.kind == FrameKind::Method
            && let Some(channel) = self.channels.get_mut(frame.channel)
            && matches!(channel.state, State::Ready)
        {
            if let Some(publish) = Publish::decode(frame.payload) {
                return self.publish(frame.channel, publish, following, buffer, cx);
            }
            if let Some(ack) = Ack::decode(frame.payload) {
                // A message gets its tag when it is written, and this one may be about to.
                if ack.delivery_tag >= channel.core.next_tag() && channel.core.owes_get() {
                    return Err(Stop::Pause(Pause::Channel));
                }
                let settled = channel.acknowledge(ack, following, cx.shard);
                return settled.or_else(|fault| {
                    self.refuse(frame.channel, fault, MethodId::of(frame.payload), cx.shard)
                });
            }
        }
        self.other_frame(frame, cx)
    }

    /// Closes the channel or the connection, whichever the fault's code calls for.
    #[cold]
    pub(super) fn refuse(
        &mut self,
        number: u16,
        fault: Fault,
        method: MethodId,
        shard: &mut Shard,
    ) -> Result<(), Stop> {
        match self.channels.get_mut(number) {
            Some(channel) if !fault.code.closes_connection() => {
                channel.close(Some(fault), method, &self.peer, shard);
                channel.list_if_writable(&mut self.writable);
                Ok(())
            }
            _ => Err(Stop::fault(fault, method)),
        }
    }

    #[inline(never)]
    fn other_frame(&mut self, frame: Frame<'_>, cx: &mut Context<'_>) -> Result<(), Stop> {
        let Frame { kind, channel: number, payload } = frame;
        let id = if kind == FrameKind::Method { MethodId::of(payload) } else { MethodId::NONE };
        match (&self.phase, kind, number) {
            (Phase::Refusing(_), ..) => return Ok(()),
            (phase, ..) if phase.is_ending() => {
                self.frame_while_closing(frame, cx.shard);
                return Ok(());
            }
            (_, FrameKind::Heartbeat, _) if !payload.is_empty() => {
                let text = "type 8: a heartbeat has no payload";
                return Err(Stop::fault(Fault::new(ReplyCode::FrameError, text), id));
            }
            (_, FrameKind::Heartbeat, 0) => return Ok(()),
            (_, FrameKind::Method, 0) => {
                self.flush_staged(false, cx.shard);
                return self.connection_method(payload, cx);
            }
            (_, FrameKind::Heartbeat, _) | (_, _, 0) => {
                let text = format!("type {}: unexpected_frame on channel {number}", kind as u8);
                return Err(unexpected(text, id));
            }
            (Phase::Open, ..) => {}
            _ => {
                let text = format!(
                    "type {}: a channel was used before the connection was open",
                    kind as u8
                );
                return Err(unexpected(text, MethodId::NONE));
            }
        }
        if kind == FrameKind::Header {
            return self.content_header(number, payload, cx);
        }
        let method = Method::decode(payload).map_err(|fault| Stop::fault(fault, id))?;
        // Whatever the method does, it comes after every publish that the connection has made.
        if !matches!(method, Method::BasicNack { .. } | Method::BasicReject { .. }) {
            self.flush_staged(false, cx.shard);
        }
        if let Method::BasicConsume { queue, .. } = method {
            self.consider_moving(number, queue, cx)?;
        }
        cx.shard.spend(4);
        let result = self.channel_method(number, method, cx);
        self.note_activity(number);
        result
    }

    fn channel_method(
        &mut self,
        number: u16,
        method: Method<'_>,
        cx: &mut Context<'_>,
    ) -> Result<(), Stop> {
        let id = method.id();
        let channel = self.channels.get_mut(number).filter(|c| !matches!(c.state, State::Closed));
        let Some(channel) = channel else {
            return self.method_without_channel(number, method, cx.shard);
        };
        match (&channel.state, method) {
            (State::Waiting(_), _) => return Err(Stop::Pause(Pause::Channel)),
            (State::Batching(_), _)
                if !topology::joins_batch(&method, cx)
                    || channel.reply_queue_in(&method).is_some() =>
            {
                return Err(Stop::Pause(Pause::Channel));
            }
            (State::Receiving(incoming), _) => return Err(incoming.interrupted()),
            (State::AwaitCloseOk, Method::ChannelCloseOk {}) => {
                channel.state = State::Closed;
                self.channels.remove_if_finished(number, cx.shard);
                return Ok(());
            }
            // The two closes crossed. Each side still answers the other's.
            (State::AwaitCloseOk, Method::ChannelClose { .. }) => {
                channel.say(Method::ChannelCloseOk {});
                return Ok(());
            }
            (State::AwaitCloseOk, Method::ChannelOpen {})
            | (State::Ready, Method::ChannelOpen {}) => {
                let fault = Fault::new(ReplyCode::ChannelError, "second 'channel.open' seen");
                return Err(Stop::fault(fault, id));
            }
            (State::AwaitCloseOk, _) => return Ok(()),
            _ if channel.core.is_congested() => return Err(Stop::Pause(Pause::Channel)),
            _ => {}
        }
        match channel.method(method, &mut self.peer, cx) {
            Ok(()) => Ok(()),
            // An earlier command may fail too, or mend this one. It is tried again after them.
            Err(_) if matches!(channel.state, State::Batching(_)) => {
                Err(Stop::Pause(Pause::Channel))
            }
            Err(fault) => self.refuse(number, fault, id, cx.shard),
        }
    }

    fn method_without_channel(
        &mut self,
        number: u16,
        method: Method<'_>,
        shard: &mut Shard,
    ) -> Result<(), Stop> {
        match method {
            Method::ChannelOpen {} if number > self.peer.channel_max => {
                let most = self.peer.channel_max;
                let text =
                    format!("channel number {number} is above the negotiated channel_max ({most})");
                Err(Stop::fault(Fault::new(ReplyCode::NotAllowed, text), method.id()))
            }
            Method::ChannelOpen {} => {
                if self.channels.get_mut(number).is_some_and(|old| old.core.is_congested()) {
                    return Err(Stop::Pause(Pause::Channel));
                }
                let room = shard.check_room_for("channel", ReplyCode::NotAllowed);
                let claim = room.and_then(|()| self.peer.access().open_channel());
                let claim = claim.map_err(|fault| Stop::fault(fault, MethodId::NONE))?;
                let channel = self.channels.open(self.address.session, number, shard);
                channel.claim = Some(claim);
                channel.say(Method::ChannelOpenOk {});
                shard.metrics().channels_opened.add(1);
                Ok(())
            }
            _ => {
                let fault = Fault::new(ReplyCode::ChannelError, "expected 'channel.open'");
                Err(Stop::fault(fault, method.id()))
            }
        }
    }
}

impl AmqpChannel {
    /// Handles an ack and, as one range, any straight after it that name the next tags in turn.
    #[inline]
    fn acknowledge(
        &mut self,
        ack: Ack,
        following: &mut &[u8],
        shard: &mut Shard,
    ) -> Result<(), Fault> {
        let mut last = ack;
        while !ack.multiple
            && let Some(delivery_tag) =
                last.delivery_tag.checked_add(1).filter(|tag| *tag < self.core.next_tag())
            && let Some((frame, rest)) = following.split_first_chunk()
            && *frame == (Ack { delivery_tag, multiple: false }).encode(self.number())
        {
            (last.delivery_tag, *following) = (delivery_tag, rest);
        }
        if last == ack {
            return self.core.settle(ack.delivery_tag, ack.multiple, Outcome::Acknowledged, shard);
        }
        self.core.settle_each(ack.delivery_tag..last.delivery_tag + 1, Outcome::Acknowledged, shard)
    }

    fn method(
        &mut self,
        method: Method<'_>,
        peer: &mut Peer,
        cx: &mut Context<'_>,
    ) -> Result<(), Fault> {
        let id = method.id();
        match method {
            Method::ChannelClose { .. } => self.close(None, id, peer, cx.shard),
            Method::ChannelFlow { active: true } => {
                self.say(Method::ChannelFlowOk { active: true })
            }
            Method::ChannelFlow { active: false } => return Err(not_implemented("active=false")),
            Method::AccessRequest { .. } => self.say(Method::AccessRequestOk { ticket: 1 }),
            Method::ConfirmSelect { nowait } => {
                self.core.select_confirms()?;
                self.reply(nowait, Method::ConfirmSelectOk {});
            }
            Method::TxSelect {} => {
                self.core.select_transactions()?;
                self.say(Method::TxSelectOk {});
            }
            Method::TxCommit {} => {
                self.core.commit(cx.shard)?;
                self.wait_for(Awaited::Committed { failed: false }, id, false);
                self.conclude_if_quiet(peer, cx.shard);
            }
            Method::TxRollback {} => {
                self.core.roll_back()?;
                self.say(Method::TxRollbackOk {});
            }
            _ => {
                self.check_access(&method, peer)?;
                let known = self.reply_queue_method(method, peer, cx)?
                    || self.topology_method(method, peer, cx)?
                    || self.consuming_method(method, peer, cx)?;
                if !known {
                    let text = format!("unimplemented method {} on a channel", method.name());
                    return Err(Fault::new(ReplyCode::CommandInvalid, text));
                }
            }
        }
        Ok(())
    }
}
