//! Validating and publishing messages, which is quickest when all of one's frames came in one read.

use bytes::Bytes;
use smallvec::SmallVec;

use super::assembly::Incoming;
use super::channels::{AmqpChannel, State};
use super::framing::Stop;
use super::methods::not_implemented;
use super::{Pause, Peer, Session};
use crate::amqp::{BASIC_CLASS, ContentHeader, Fault, Frame, FrameKind, MethodId, Publish};
use crate::message::{Body, Message};
use crate::protocol::Context;
use crate::protocol::common::{Grant, Sender, check};
use crate::shard::Shard;
use crate::shard::channel::Origin;

pub(super) const PUBLISH: MethodId = MethodId { class: BASIC_CLASS, method: 40 };

/// The content at the start of `input`, if all of it is there in its usual form, and what follows.
#[inline(always)]
fn whole_content(
    input: &[u8],
    channel: u16,
    frame_max: u32,
) -> Option<(ContentHeader<'_>, &[u8], &[u8])> {
    let next = |input, kind| {
        let (frame, rest) = Frame::split(input, kind, frame_max)?;
        (frame.channel == channel).then_some((frame.payload, rest))
    };
    let (payload, rest) = next(input, FrameKind::Header)?;
    let header = ContentHeader::try_decode(payload)?;
    let (body, rest) =
        if header.body_size == 0 { (&rest[..0], rest) } else { next(rest, FrameKind::Body)? };
    (body.len() as u64 == header.body_size).then_some((header, body, rest))
}

/// A message whose frames are all here.
pub(super) struct Received<'a> {
    pub address: &'a [u8],
    pub mandatory: bool,
    pub header: ContentHeader<'a>,
    pub body: Body<'a>,
    /// The read buffer, if all of it lies in one.
    pub buffer: Option<&'a Bytes>,
}

impl AmqpChannel {
    /// Validates and publishes a message, and returns its weight.
    #[inline(always)]
    pub(super) fn take_message(
        &mut self,
        received: Received<'_>,
        peer: &Peer,
        cx: &mut Context<'_>,
    ) -> Result<usize, Fault> {
        let Received { address, mandatory, header, body, buffer } = received;
        let Grant { access, permits, .. } = peer.grant();
        if !access.publishes_freely() {
            permits.borrow_mut().check(access, cx.vhost()?, address)?;
        }
        let (headers, persistent, extras) = check(&header, access, cx.config)?;
        let (properties, published_ms) = (header.properties, cx.shard.clock().unix_ms);
        // Made apart for each path, so that the usual one never has to put them in memory.
        let message =
            || Message { address, properties, notes: &[], body, persistent, published_ms };
        let origin = || Origin { buffer, headers, copies: None, mandatory };
        match extras {
            None => self.core.publish(message(), origin(), cx.vhost()?, cx.shard)?,
            Some(extras) => {
                let reply_name = self.reply_name().filter(|_| extras.wants_direct_reply);
                let reply_name = reply_name.map(SmallVec::<[u8; 64]>::from);
                let sender =
                    Sender { access, vhost: cx.vhost()?, reply_name: reply_name.as_deref() };
                extras.publish(message(), origin(), sender, &mut self.core, cx.shard)?;
            }
        }
        Ok(message().weight())
    }

    /// Takes a message, and those straight after it that need no fresh look at the room for them.
    /// Returns the weight of the last.
    #[inline(never)]
    fn take_whole_messages<'a>(
        &mut self,
        mut received: Received<'a>,
        input: &mut &'a [u8],
        peer: &Peer,
        cx: &mut Context<'_>,
    ) -> Result<usize, Fault> {
        let (number, buffer, calm) = (self.number(), received.buffer, cx.shard.alarm().is_none());
        loop {
            let weight = self.take_message(received, peer, cx)?;
            if calm
                && self.core.has_staged()
                && cx.shard.has_budget()
                && let Some((frame, rest)) = Frame::split(input, FrameKind::Method, peer.frame_max)
                && frame.channel == number
                && let Some(Publish { address, mandatory, immediate: false, .. }) =
                    Publish::decode(frame.payload)
                && let Some((header, body, rest)) = whole_content(rest, number, peer.frame_max)
            {
                *input = rest;
                received = Received { address, mandatory, header, body: Body::Whole(body), buffer };
            } else {
                return Ok(weight);
            }
        }
    }
}

impl Session {
    /// Handles a `basic.publish` on a channel that is ready.
    #[inline]
    pub(super) fn publish<'a>(
        &mut self,
        number: u16,
        publish: Publish<'a>,
        following: &mut &'a [u8],
        buffer: &'a Bytes,
        cx: &mut Context<'_>,
    ) -> Result<(), Stop> {
        let Publish { address, mandatory, immediate, .. } = publish;
        if immediate {
            return Err(Stop::fault(not_implemented("immediate=true"), PUBLISH));
        }
        let refused = cx.shard.alarm().is_some() && self.admit_under_alarm(number, cx.shard)?;
        let Some(channel) = self.channels.get_mut(number) else { return Ok(()) };
        if !channel.core.has_credit() || channel.core.is_congested() {
            return Err(Stop::Pause(Pause::Channel));
        }
        cx.check_share().map_err(Stop::Pause)?;
        let content = whole_content(following, number, self.peer.frame_max).filter(|_| !refused);
        let Some((header, body, rest)) = content else {
            channel.state = State::Receiving(Incoming::new(address, mandatory, refused));
            return Ok(());
        };
        *following = rest;
        let whole =
            Received { address, mandatory, header, body: Body::Whole(body), buffer: Some(buffer) };
        let result = channel.take_whole_messages(whole, following, &self.peer, cx);
        self.note_published(number, result, cx.shard)
    }

    pub(super) fn note_published(
        &mut self,
        number: u16,
        result: Result<usize, Fault>,
        shard: &mut Shard,
    ) -> Result<(), Stop> {
        self.note_activity(number);
        match result {
            Ok(weight) => self.admission.note_published(weight, shard),
            Err(fault) => self.refuse(number, fault, PUBLISH, shard)?,
        }
        Ok(())
    }
}
