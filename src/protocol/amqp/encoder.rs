//! The frames around a message. Its address and properties go out as they came in.

use crate::amqp::{
    Ack, BASIC_CLASS, FRAME_END, FrameHeader, FrameKind, Method, ReplyCode, body_frame_capacity,
    split_address,
};
use crate::message::{Batch, Body, Message};
use crate::protocol::Output;
use crate::protocol::output::{Likeness, SHARE_FROM_BYTES};
use crate::queue::Hand;
use crate::shard::channel::Kind;
use crate::store::Resident;

const DELIVER_ID: [u8; 4] = [0, 60, 0, 60];

/// A `basic.deliver` frame, less its consumer tag and address.
const DELIVER_BYTES: usize = 7 + 4 + 1 + 8 + 1 + 1;
/// Where its consumer tag starts, with the delivery tag straight after.
const LABEL_OFFSET: usize = 7 + 4 + 1;
/// A content header frame, less its properties.
const HEADER_BYTES: usize = 7 + 12 + 1;
const BODY_FRAME_BYTES: usize = 7 + 1;

pub(super) struct Encoder<'a> {
    pub out: &'a mut Output,
    pub limit: usize,
    pub channel: u16,
    pub frame_max: u32,
}

impl Encoder<'_> {
    #[inline]
    pub fn has_room(&self) -> bool {
        self.out.has_room() && self.out.len() < self.limit
    }

    fn method(&mut self, method: Method<'_>) {
        self.out.encode(|bytes| method.encode(self.channel, bytes));
    }

    pub fn confirm(&mut self, delivery_tag: u64, multiple: bool, ok: bool) {
        if ok {
            self.out.extend(&Ack { delivery_tag, multiple }.encode(self.channel));
        } else {
            self.method(Method::BasicNack { delivery_tag, multiple, requeue: false });
        }
    }

    #[inline]
    fn claim(&mut self, len: usize) -> Frames<'_> {
        Frames { rest: self.out.claim(len), channel: self.channel }
    }

    /// Writes the hand's leading small messages, and returns how many.
    #[inline]
    pub fn small_deliveries(
        &mut self,
        hand: &Hand,
        batch: &Batch,
        label: &[u8],
        first_tag: u64,
        redelivered: bool,
    ) -> u32 {
        let shape =
            u32::from(self.channel) << 16 | (label.len() as u32) << 1 | u32::from(redelivered);
        let likeness =
            Likeness { page: hand.page.id(), start: hand.start, step: hand.seqs.step, shape };
        if let Some((buffer, starts)) = self.out.reuse(likeness, hand.count()) {
            for (&start, tag) in starts.iter().zip(first_tag..) {
                let rest = &mut buffer[start as usize + LABEL_OFFSET..];
                Frames { rest, channel: self.channel }.label_and_tag(label, tag);
            }
            return starts.len() as u32;
        }
        let mut tag = first_tag;
        self.out.begin_template();
        for message in hand.indexes(0..hand.count()).map(|index| batch.message(index)) {
            let Some(body) = small_body(&message) else { break };
            self.out.begin_template_message();
            self.small_delivery(label, tag, redelivered, &message, body);
            tag += 1;
            if !self.has_room() {
                break;
            }
        }
        self.out.end_template(likeness);
        (tag - first_tag) as u32
    }

    #[inline(always)]
    fn small_delivery(
        &mut self,
        label: &[u8],
        tag: u64,
        redelivered: bool,
        message: &Message<'_>,
        body: &[u8],
    ) {
        let body_frame = if body.is_empty() { 0 } else { BODY_FRAME_BYTES + body.len() };
        let mut frames = self.claim(delivery_head_len(label, message) + body_frame);
        frames.deliver(label, tag, redelivered, message.address);
        frames.content_header(body.len(), message.properties);
        if !body.is_empty() {
            frames.begin(FrameKind::Body, body.len());
            frames.bytes(body);
            frames.array([FRAME_END]);
        }
    }

    /// The method and the content header of any message.
    #[inline]
    pub fn head(&mut self, kind: &Kind, delivery_tag: u64, message: &Message<'_>) {
        let (exchange, routing_key) = split_address(message.address);
        match *kind {
            Kind::Delivery { ref subscription, redelivered } => {
                let label = &subscription.label;
                let mut frames = self.claim(DELIVER_BYTES + label.len() + message.address.len());
                frames.deliver(label, delivery_tag, redelivered, message.address);
            }
            Kind::Got { redelivered, remaining: message_count, .. } => {
                self.method(Method::BasicGetOk {
                    delivery_tag,
                    redelivered,
                    exchange,
                    routing_key,
                    message_count,
                });
            }
            Kind::Returned => {
                let (reply_code, reply_text) =
                    (ReplyCode::NoRoute.code(), ReplyCode::NoRoute.name().as_bytes());
                self.method(Method::BasicReturn { reply_code, reply_text, exchange, routing_key });
            }
            Kind::Shown { .. } => unreachable!("only a proxy browses"),
            Kind::Abandoned => unreachable!("only a message that was begun is abandoned"),
        }
        self.claim(HEADER_BYTES + message.properties.len())
            .content_header(message.body.len(), message.properties);
    }

    /// Writes body frames from `offset` on. Returns how far it got, unless that is the end.
    #[inline]
    pub fn body(
        &mut self,
        batch: &Resident,
        index: u32,
        len: usize,
        mut offset: usize,
    ) -> Option<usize> {
        let capacity = body_frame_capacity(self.frame_max);
        let (mut skip, mut frame_left) = (offset, 0);
        for span in batch.body_spans(index) {
            let mut at = skip.min(span.len());
            skip -= at;
            while at < span.len() {
                if frame_left == 0 {
                    frame_left = capacity.min(len - offset);
                    self.claim(7).begin(FrameKind::Body, frame_left);
                }
                let count = frame_left.min(span.len() - at);
                self.out.body(batch, span.slice(at..at + count));
                (at, offset, frame_left) = (at + count, offset + count, frame_left - count);
                if frame_left == 0 {
                    self.out.claim(1)[0] = FRAME_END;
                    if offset < len && !self.has_room() {
                        return Some(offset);
                    }
                }
            }
        }
        None
    }
}

/// The body, if it fits any frame and is cheaper to copy than to share.
#[inline(always)]
pub(super) fn small_body<'a>(message: &Message<'a>) -> Option<&'a [u8]> {
    match message.body {
        Body::Whole(body) if body.len() < SHARE_FROM_BYTES => Some(body),
        _ => None,
    }
}

#[inline]
fn delivery_head_len(label: &[u8], message: &Message<'_>) -> usize {
    DELIVER_BYTES + label.len() + message.address.len() + HEADER_BYTES + message.properties.len()
}

/// Fills claimed bytes from the front.
struct Frames<'a> {
    rest: &'a mut [u8],
    channel: u16,
}

impl Frames<'_> {
    #[inline(always)]
    fn take(&mut self, len: usize) -> &mut [u8] {
        let (taken, rest) = std::mem::take(&mut self.rest).split_at_mut(len);
        self.rest = rest;
        taken
    }

    #[inline(always)]
    fn array<const N: usize>(&mut self, bytes: [u8; N]) {
        self.take(N).copy_from_slice(&bytes);
    }

    /// Most of what is copied here is so short that a call to `memcpy` would be most of the cost.
    #[inline(always)]
    fn bytes(&mut self, from: &[u8]) {
        #[inline(always)]
        fn both_ends<const N: usize>(to: &mut [u8], from: &[u8]) {
            let tail = from.len() - N;
            to[..N].copy_from_slice(&from[..N]);
            to[tail..].copy_from_slice(&from[tail..]);
        }
        let to = self.take(from.len());
        match from.len() {
            2..4 => both_ends::<2>(to, from),
            4..8 => both_ends::<4>(to, from),
            8..16 => both_ends::<8>(to, from),
            16..=32 => both_ends::<16>(to, from),
            _ => to.copy_from_slice(from),
        }
    }

    #[inline(always)]
    fn begin(&mut self, kind: FrameKind, size: usize) {
        self.array(FrameHeader { kind, channel: self.channel, size: size as u32 }.encode());
    }

    #[inline(always)]
    fn label_and_tag(&mut self, label: &[u8], tag: u64) {
        self.bytes(label);
        self.array(tag.to_be_bytes());
    }

    #[inline(always)]
    fn deliver(&mut self, label: &[u8], tag: u64, redelivered: bool, address: &[u8]) {
        self.begin(FrameKind::Method, DELIVER_BYTES - 8 + label.len() + address.len());
        self.array(DELIVER_ID);
        self.array([label.len() as u8]);
        self.label_and_tag(label, tag);
        self.array([redelivered.into()]);
        self.bytes(address);
        self.array([FRAME_END]);
    }

    #[inline(always)]
    fn content_header(&mut self, body_len: usize, properties: &[u8]) {
        self.begin(FrameKind::Header, HEADER_BYTES - 8 + properties.len());
        self.array((u32::from(BASIC_CLASS) << 16).to_be_bytes());
        self.array((body_len as u64).to_be_bytes());
        self.bytes(properties);
        self.array([FRAME_END]);
    }
}
