//! Receiving messages, and deciding whether there is room for them.

use std::time::Duration;

use bytes::Bytes;

use super::channels::{AmqpChannel, State};
use super::extensions::check_properties;
use super::framing::Stop;
use super::methods::{not_implemented, unexpected};
use super::{Pause, Peer, Phase, Session};
use crate::amqp::{
    BASIC_CLASS, ContentHeader, FRAME_MIN, FRAME_OVERHEAD, Fault, Frame, FrameHeader, FrameKind,
    Method, MethodId, Properties, Publish, ReplyCode, Table,
};
use crate::config::Config;
use crate::message::{Body, Message};
use crate::protocol::Context;
use crate::shard::channel::Origin;
use crate::shard::{Alarm, Channel, Charge, Overdraft, Shard};

const PUBLISH: MethodId = MethodId { class: BASIC_CLASS, method: 40 };

/// A smaller piece of a body is copied rather than keep its read buffer alive. A full frame is
/// never smaller.
const SHARED_PIECE_BYTES: usize = FRAME_MIN as usize - FRAME_OVERHEAD;

/// What a connection that has deliveries to acknowledge may still publish under an alarm, so that
/// a worker that publishes before it acks can finish the jobs that it holds.
const ALARM_ALLOWANCE_BYTES: usize = 1 << 20;

/// How long one half-sent message may keep others waiting for memory.
const OVERDRAFT_TIME: Duration = Duration::from_secs(30);

/// A message whose frames did not arrive together.
#[derive(Default)]
pub(super) struct Incoming {
    /// The address and, once the content header is here, the properties.
    head: Vec<u8>,
    address_len: usize,
    mandatory: bool,
    /// It is to be answered with a nack, so its body is not kept.
    refused: bool,
    /// The size of the body, and how much of it no frame has announced yet.
    sizes: Option<(usize, usize)>,
    pieces: Vec<Bytes>,
    copied: Vec<u8>,
    charge: Charge,
}

impl Incoming {
    fn expects(&self) -> &'static str {
        if self.sizes.is_none() { "content header" } else { "content body" }
    }

    /// The fault for a frame that is not the one it expects.
    #[cold]
    pub fn interrupted(&self) -> Stop {
        let (what, class) = (self.expects(), self.sizes.map_or(" for class 60", |_| ""));
        unexpected(format!("expected {what}{class}, got non {what} frame instead"), PUBLISH)
    }

    fn seal_copied(&mut self) {
        if !self.copied.is_empty() {
            self.pieces.push(std::mem::take(&mut self.copied).into());
        }
    }
}

#[derive(Default)]
pub(super) struct Admission {
    pub told_blocked: bool,
    published_under_alarm: usize,
    overdraft: Option<(Overdraft, Duration)>,
}

/// Validates a content header.
#[inline(always)]
fn check<'a>(
    header: &ContentHeader<'a>,
    peer: &Peer,
    config: &Config,
) -> Result<(Table<'a>, bool), Fault> {
    if header.class != BASIC_CLASS {
        return Err(wrong_class(header.class));
    }
    if header.body_size > config.max_message_size {
        return Err(too_large(header.body_size, config.max_message_size));
    }
    let properties = Properties::parse(header.properties)?;
    check_properties(&properties)?;
    if let Some((user_id, identity)) = properties.user_id.zip(peer.identity.as_ref()) {
        identity.check_user_id(user_id)?;
    }
    Ok((properties.headers.unwrap_or(Table::EMPTY), properties.is_persistent()))
}

#[cold]
fn wrong_class(class: u16) -> Fault {
    let text = format!(
        "expected content header for class {BASIC_CLASS}, got one for class {class} instead"
    );
    Fault::new(ReplyCode::UnexpectedFrame, text)
}

#[cold]
fn too_large(size: u64, limit: u64) -> Fault {
    let text = format!("message size {size} is larger than configured max size {limit}");
    Fault::new(ReplyCode::PreconditionFailed, text)
}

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
struct Received<'a> {
    address: &'a [u8],
    mandatory: bool,
    header: ContentHeader<'a>,
    body: Body<'a>,
    /// The read buffer, if all of it lies in one.
    buffer: Option<&'a Bytes>,
}

/// Validates and publishes a message, and returns its weight.
#[inline(always)]
fn take_message(
    channel: &mut Channel,
    received: Received<'_>,
    peer: &Peer,
    cx: &mut Context<'_>,
) -> Result<usize, Fault> {
    let Received { address, mandatory, header, body, buffer } = received;
    let (headers, persistent) = check(&header, peer, cx.config)?;
    let published_ms = cx.shard.clock().unix_ms;
    let message =
        Message { address, properties: header.properties, body, persistent, published_ms };
    channel.publish(message, Origin { buffer, headers, mandatory }, cx.vhost()?, cx.shard)?;
    Ok(message.weight())
}

impl AmqpChannel {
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
            let weight = take_message(&mut self.core, received, peer, cx)?;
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

    fn incoming(&mut self) -> Option<&mut Incoming> {
        match &mut self.state {
            State::Receiving(incoming) => Some(incoming),
            _ => None,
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
        if std::mem::replace(&mut cx.has_published, true) && !cx.shard.has_budget() {
            return Err(Stop::Pause(Pause::Yield));
        }
        let content = whole_content(following, number, self.peer.frame_max).filter(|_| !refused);
        let Some((header, body, rest)) = content else {
            let (head, address_len) = (address.to_vec(), address.len());
            let incoming =
                Incoming { head, address_len, mandatory, refused, ..Incoming::default() };
            channel.state = State::Receiving(incoming.into());
            return Ok(());
        };
        *following = rest;
        let whole =
            Received { address, mandatory, header, body: Body::Whole(body), buffer: Some(buffer) };
        let result = channel.take_whole_messages(whole, following, &self.peer, cx);
        self.note_published(number, result, cx.shard)
    }

    fn note_published(
        &mut self,
        number: u16,
        result: Result<usize, Fault>,
        shard: &mut Shard,
    ) -> Result<(), Stop> {
        self.note_activity(number);
        match result {
            Ok(weight) if shard.alarm().is_some() => self.admission.published_under_alarm += weight,
            Ok(_) => {}
            Err(fault) => self.refuse(number, fault, PUBLISH, shard)?,
        }
        Ok(())
    }

    /// The message that a content frame belongs to, or `None` if such frames are being discarded.
    fn content_target(&mut self, number: u16, what: &str) -> Result<Option<&mut Incoming>, Stop> {
        match self.phase {
            Phase::Closing(_) | Phase::AwaitCloseOk | Phase::Over => return Ok(None),
            _ if number == 0 => {
                return Err(unexpected(format!("{what} on channel 0"), MethodId::NONE));
            }
            _ => {}
        }
        match self.channels.get_mut(number).map(|channel| &mut channel.state) {
            Some(State::Waiting(_) | State::Batching(_)) => Err(Stop::Pause(Pause::Channel)),
            Some(State::AwaitCloseOk) => Ok(None),
            Some(State::Receiving(incoming)) => {
                if incoming.expects() == what {
                    return Ok(Some(incoming));
                }
                Err(incoming.interrupted())
            }
            None | Some(State::Closed | State::Ready) => {
                let text = "expected method frame, got non method frame instead";
                Err(unexpected(text.into(), MethodId::NONE))
            }
        }
    }

    pub(super) fn content_header(
        &mut self,
        number: u16,
        payload: &[u8],
        cx: &mut Context<'_>,
    ) -> Result<(), Stop> {
        if self.content_target(number, "content header")?.is_none() {
            return Ok(());
        }
        let header = ContentHeader::decode(payload);
        let header =
            match header.and_then(|header| check(&header, &self.peer, cx.config).map(|_| header)) {
                Ok(header) => header,
                Err(fault) => return self.refuse(number, fault, PUBLISH, cx.shard),
            };
        if let Some(incoming) = self.channels.get_mut(number).and_then(AmqpChannel::incoming) {
            incoming.head.extend_from_slice(header.properties);
            incoming.charge.grow(incoming.head.len(), cx.shard.unfinished());
            incoming.sizes = Some((header.body_size as usize, header.body_size as usize));
        }
        self.make_room_for_head(number, cx)?;
        self.end_body_frame(number, cx)
    }

    pub(super) fn begin_body(&mut self, header: FrameHeader) -> Result<(), Stop> {
        let target = self.content_target(header.channel, "content body")?;
        let Some((size, unannounced)) = target.and_then(|incoming| incoming.sizes.as_mut()) else {
            return Ok(());
        };
        *unannounced = unannounced.checked_sub(header.size as usize).ok_or_else(|| {
            let text = format!("the body is longer than the {size} bytes that its header declared");
            Stop::fault(Fault::new(ReplyCode::FrameError, text), PUBLISH)
        })?;
        Ok(())
    }

    pub(super) fn body_piece(&mut self, number: u16, piece: Bytes, shard: &Shard) {
        let incoming = self.channels.get_mut(number).and_then(AmqpChannel::incoming);
        let Some(incoming) = incoming.filter(|incoming| !incoming.refused) else { return };
        incoming.charge.grow(piece.len(), shard.unfinished());
        if piece.len() < SHARED_PIECE_BYTES {
            incoming.copied.extend_from_slice(&piece);
        } else {
            incoming.seal_copied();
            incoming.pieces.push(piece);
        }
    }

    /// Publishes the channel's message if all of it is here.
    pub(super) fn end_body_frame(&mut self, number: u16, cx: &mut Context<'_>) -> Result<(), Stop> {
        let Some(channel) = self.channels.get_mut(number) else { return Ok(()) };
        let Some((len, 0)) = channel.incoming().and_then(|incoming| incoming.sizes) else {
            return Ok(());
        };
        let State::Receiving(mut incoming) = std::mem::replace(&mut channel.state, State::Ready)
        else {
            return Ok(());
        };
        self.admission.overdraft = None;
        if incoming.refused {
            channel.core.refuse_publish(cx.shard);
            self.note_activity(number);
            return Ok(());
        }
        let body = if incoming.pieces.is_empty() && len < SHARED_PIECE_BYTES {
            Body::Whole(&incoming.copied)
        } else {
            incoming.seal_copied();
            Body::Pieces { pieces: &incoming.pieces, len }
        };
        let (address, properties) = incoming.head.split_at(incoming.address_len);
        let header = ContentHeader { class: BASIC_CLASS, body_size: len as u64, properties };
        let received =
            Received { address, mandatory: incoming.mandatory, header, body, buffer: None };
        let result = take_message(&mut channel.core, received, &self.peer, cx);
        self.note_published(number, result, cx.shard)
    }

    /// Pauses while half-sent messages have used up their memory, unless it is this one's turn.
    pub(super) fn make_room_for_body(
        &mut self,
        number: u16,
        cx: &mut Context<'_>,
    ) -> Result<(), Stop> {
        let incoming = self.channels.get_mut(number).and_then(AmqpChannel::incoming);
        let pool = cx.shard.unfinished();
        if !incoming.is_some_and(|incoming| incoming.charge.is_charged()) {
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
    fn make_room_for_head(&mut self, number: u16, cx: &mut Context<'_>) -> Result<(), Stop> {
        let incoming = self.channels.get_mut(number).and_then(AmqpChannel::incoming);
        let pool = cx.shard.unfinished();
        let overdrawn =
            pool.excess_bytes() > cx.config.max_message_size + pool.capacity_bytes() / 2;
        if !overdrawn || !incoming.is_some_and(|incoming| incoming.charge.is_charged()) {
            return Ok(());
        }
        self.admission.overdraft = None;
        let text = "half-sent messages hold more than a quarter of the memory limit";
        self.refuse(number, Fault::new(ReplyCode::PreconditionFailed, text), PUBLISH, cx.shard)
    }

    /// Pauses a publisher, or lets it through. Returns true if its message is to get a nack.
    #[cold]
    fn admit_under_alarm(&mut self, number: u16, shard: &Shard) -> Result<bool, Stop> {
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
