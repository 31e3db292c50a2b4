//! Turns a source's deliveries into publishes, and the destination's confirms into acks. A body is
//! copied once, from the input to the output, piece by piece as it arrives.

use super::end::MESSAGES;
use super::ledger::{Fate, Ledger, requeue};
use super::rewrite::Rewrite;
use super::trail::{LOST_PLACE, Trail};
use crate::amqp::client::{Alike, Content, Handler, Origin};
use crate::amqp::{Ack, FRAME_END, FrameHeader, FrameKind, Method};
use crate::catalog::AckMode;

/// The count of a shovel that deletes itself.
#[derive(Clone, Copy)]
pub struct Quota {
    pub to_take: u64,
    pub to_confirm: u64,
    /// An ack draws another delivery, so the last window's acks wait for the end.
    pub to_acknowledge: u64,
}

pub struct Relay {
    pub mode: AckMode,
    pub rewrite: Rewrite,
    pub ledger: Ledger,
    pub quota: Option<Quota>,
    /// If the source is a stream.
    pub trail: Option<Trail>,
    /// What one body frame may carry to the destination.
    pub frame_capacity: usize,
    /// The frames ahead of the latest message's body. Empty if that message is not forwarded.
    pub head: Vec<u8>,
    pub forwarded: u64,
    /// Requests that the source has not answered.
    pub unanswered: u32,
    /// What has just made the end that is being read useless.
    pub fault: Option<String>,
}

impl Relay {
    pub fn answer(&mut self, number: u64, multiple: bool, fate: Fate) {
        let count = self.ledger.answer(number, multiple, fate);
        if fate == Fate::Confirmed {
            self.forwarded += count;
            self.quota.iter_mut().for_each(|quota| quota.to_confirm -= count);
        }
    }

    pub fn acknowledge(&mut self, output: &mut Vec<u8>) {
        let most = self.quota.map_or(u64::MAX, |quota| quota.to_acknowledge);
        let count = self.ledger.acknowledge(most, output);
        self.quota.iter_mut().for_each(|quota| quota.to_acknowledge -= count);
    }

    pub fn give_back(&mut self, output: &mut Vec<u8>) {
        let count = self.ledger.give_back(output);
        self.quota.iter_mut().for_each(|quota| quota.to_take += count);
    }

    fn may_take(&self) -> bool {
        self.quota.is_none_or(|quota| quota.to_take > 0)
    }

    #[inline]
    fn write_body(&self, piece: &[u8], output: &mut Vec<u8>) {
        for part in piece.chunks(self.frame_capacity) {
            let header =
                FrameHeader { kind: FrameKind::Body, channel: MESSAGES, size: part.len() as u32 };
            output.extend_from_slice(&header.encode());
            output.extend_from_slice(part);
            output.push(FRAME_END);
        }
    }

    #[inline]
    fn published(&mut self, delivery_tag: u64) {
        self.quota.iter_mut().for_each(|quota| quota.to_take -= 1);
        match self.mode {
            AckMode::NoAck => self.forwarded += 1,
            _ => self.ledger.push(delivery_tag),
        }
    }

    fn hear(&mut self, method: Method<'_>) {
        if let Method::ChannelClose { reply_text, .. } = method {
            self.fault.get_or_insert(String::from_utf8_lossy(reply_text).into());
        }
    }
}

/// Hears the source.
pub struct Intake<'a> {
    pub relay: &'a mut Relay,
    pub to_source: &'a mut Vec<u8>,
    pub to_destination: &'a mut Vec<u8>,
}

impl Intake<'_> {
    fn begin(&mut self, content: &Content<'_>) {
        let relay = &mut *self.relay;
        relay.head.clear();
        // Its pieces could come between those of another message.
        if content.channel != MESSAGES || !matches!(content.origin, Origin::Consumer { .. }) {
            relay.fault.get_or_insert("the broker sent a message that was not asked for".into());
        }
        if relay.fault.is_some() || relay.trail.as_ref().is_some_and(|it| it.is_void) {
            return;
        }
        let delivery_tag = content.delivery_tag;
        if !relay.may_take() {
            return requeue(delivery_tag, self.to_source);
        }
        relay.trail.take_if(|trail| !trail.begin(content));
        if relay.trail.as_ref().is_some_and(Trail::is_seeking) {
            return;
        }
        match relay.rewrite.head(content, &mut relay.head) {
            Ok(true) => self.to_destination.extend_from_slice(&relay.head),
            Ok(false) if relay.mode == AckMode::NoAck => {}
            Ok(false) => {
                self.to_source.extend(Ack { delivery_tag, multiple: false }.encode(MESSAGES))
            }
            Err(fault) => relay.fault = Some(fault.text),
        }
    }

    /// Takes a piece of a stream's message.
    fn follow_trail(&mut self, delivery_tag: u64, piece: &[u8], is_last: bool) {
        let Relay { trail: Some(trail), head, fault: fault @ None, .. } = self.relay else {
            return;
        };
        if trail.is_seeking() || !head.is_empty() {
            trail.extend(piece);
        }
        match trail.is_seeking() && is_last {
            true if trail.end_seeking() => {
                self.to_source.extend(Ack { delivery_tag, multiple: false }.encode(MESSAGES))
            }
            true => *fault = Some(LOST_PLACE.into()),
            false => {}
        }
    }
}

impl Handler for Intake<'_> {
    fn output(&mut self) -> &mut Vec<u8> {
        self.to_source
    }

    fn method(&mut self, _: u16, method: Method<'_>) {
        match method {
            Method::BasicConsumeOk { .. }
            | Method::BasicCancelOk { .. }
            | Method::BasicQosOk {} => {
                self.relay.unanswered = self.relay.unanswered.saturating_sub(1);
            }
            Method::BasicCancel { .. } => {
                // The queue has been deleted, and can only come back as a new one.
                self.relay.trail.iter_mut().for_each(|trail| trail.is_void = true);
                self.relay.fault.get_or_insert("the broker cancelled the consumer".into());
            }
            _ => self.relay.hear(method),
        }
    }

    fn content(&mut self, content: &Content<'_>, offset: u64, piece: &[u8]) {
        if offset == 0 {
            self.begin(content);
        }
        let is_last = offset + piece.len() as u64 == content.body_size;
        self.follow_trail(content.delivery_tag, piece, is_last);
        if !self.relay.head.is_empty() {
            self.relay.write_body(piece, self.to_destination);
            if is_last {
                self.relay.published(content.delivery_tag);
            }
        }
    }

    fn alike(&mut self, _: &Content<'_>, more: &mut Alike<'_>) {
        while !self.relay.head.is_empty()
            && self.relay.trail.is_none()
            && self.relay.may_take()
            && let Some((delivery_tag, body)) = more.next()
        {
            self.to_destination.extend_from_slice(&self.relay.head);
            self.relay.write_body(body, self.to_destination);
            self.relay.published(delivery_tag);
        }
    }
}

/// Hears the destination.
pub struct Answers<'a> {
    pub relay: &'a mut Relay,
    pub output: &'a mut Vec<u8>,
    pub is_blocked: &'a mut bool,
}

impl Handler for Answers<'_> {
    fn output(&mut self) -> &mut Vec<u8> {
        self.output
    }

    fn method(&mut self, _: u16, method: Method<'_>) {
        match method {
            _ if self.relay.fault.is_some() => {}
            Method::BasicAck { delivery_tag, multiple } => {
                self.relay.answer(delivery_tag, multiple, Fate::Confirmed)
            }
            Method::BasicNack { delivery_tag, multiple, .. } => {
                self.relay.answer(delivery_tag, multiple, Fate::Refused)
            }
            Method::ConnectionBlocked { .. } => *self.is_blocked = true,
            Method::ConnectionUnblocked {} => *self.is_blocked = false,
            _ => self.relay.hear(method),
        }
    }

    /// A returned message is confirmed next, and nothing says which it was. So no later confirm
    /// can be believed.
    fn content(&mut self, content: &Content<'_>, _: u64, _: &[u8]) {
        let queue = String::from_utf8_lossy(content.routing_key);
        self.relay.fault.get_or_insert(format!("there is no queue '{queue}'"));
    }
}
