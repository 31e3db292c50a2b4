//! Encoding the outbox, just before each write.

use smallvec::SmallVec;

use super::subscribing::WITH_ID;
use super::{Stomp, headers};
use crate::message::Message;
use crate::protocol::Output;
use crate::shard::channel::{Item, Kind, Subscription};
use crate::shard::{Channel, Shard};
use crate::stomp::{FRAME_END, Spelling, Version, escaped_value};
use crate::store::Resident;

/// A larger body is written in steps, between which the socket may fill up.
const BODY_STEP_BYTES: usize = 128 << 10;

/// The part of a `MESSAGE` that is one subscription's own, around the places of the delivery tag.
struct Lead {
    bytes: SmallVec<[u8; 256]>,
    /// Where the first place is, and the second if there is an `ack` header.
    id_end: usize,
    ack_end: Option<usize>,
}

impl Lead {
    #[inline]
    fn new(subscription: &Subscription, redelivered: bool, stomp: &Stomp) -> Self {
        let (version, session) = (stomp.framer.version, &stomp.session[..]);
        let label = escaped_value(&subscription.label, version.spelling(b"MESSAGE"));
        let mut bytes = SmallVec::new();
        let mut add = |parts: &[&[u8]]| {
            parts.iter().for_each(|part| bytes.extend_from_slice(part));
            bytes.len()
        };
        match label.strip_prefix(WITH_ID) {
            Some(id) => add(&[b"MESSAGE\nsubscription:", id]),
            None => add(&[b"MESSAGE"]),
        };
        let id_end = add(&[b"\nmessage-id:", &label, session]);
        let has_ack = version == Version::V1_2 && !subscription.no_ack;
        let ack_end = has_ack.then(|| add(&[b"\nack:", &label, session]));
        add(&[if redelivered { b"\nredelivered:true\n" } else { b"\nredelivered:false\n" }]);
        Self { bytes, id_end, ack_end }
    }

    #[inline]
    fn write(&self, tag: u64, out: &mut Output) {
        let mut digits = itoa::Buffer::new();
        let (tag, mut from) = (digits.format(tag), 0);
        for end in std::iter::once(self.id_end).chain(self.ack_end) {
            out.extend(&self.bytes[from..end]);
            out.extend(tag.as_bytes());
            from = end;
        }
        out.extend(&self.bytes[from..]);
    }
}

/// Writes a body from `offset` on, and ends the frame. Returns how far it got, unless that is the end.
#[inline]
fn write_body(batch: &Resident, index: u32, offset: usize, out: &mut Output) -> Option<usize> {
    let mut before = 0;
    for span in batch.body_spans(index) {
        let mut at = offset.saturating_sub(before);
        while at < span.len() {
            if before + at > offset && !out.has_room() {
                return Some(before + at);
            }
            let end = span.len().min(at + BODY_STEP_BYTES);
            out.body(batch, span.slice(at..end));
            at = end;
        }
        before += span.len();
    }
    out.extend(FRAME_END);
    out.end_packet();
    None
}

impl Stomp {
    #[inline]
    pub(super) fn write_outbox(
        &mut self,
        channel: &mut Channel,
        out: &mut Output,
        shard: &mut Shard,
    ) {
        let before = out.len();
        while out.has_room()
            && let Some(item) = channel.front()
        {
            match *item {
                Item::Messages(..) => {
                    let Some(batch) = channel.front_batch(shard) else { break };
                    self.write_messages(batch, channel, out, shard);
                    continue;
                }
                Item::Bytes(ref bytes) => {
                    out.extend(bytes);
                    out.end_packet();
                }
                Item::Confirms { through, ok, .. } => {
                    if !self.replies.write_confirmed(through, ok, out) {
                        break;
                    }
                }
                Item::Requeue => unreachable!("only AMQP recovers"),
            }
            channel.wrote_item();
        }
        if out.len() > before {
            self.last_wrote = shard.clock().now;
        }
    }

    #[inline]
    fn write_messages(
        &self,
        batch: Resident,
        channel: &mut Channel,
        out: &mut Output,
        shard: &mut Shard,
    ) {
        let Some(Item::Messages(hand, kind)) = channel.front() else { return };
        let lead = match kind {
            Kind::Delivery { subscription, redelivered } => {
                Some(Lead::new(subscription, *redelivered, self))
            }
            _ => None,
        };
        let spelling = self.framer.version.spelling(b"MESSAGE");
        let format =
            u32::from_be_bytes(if spelling == Spelling::Literal { *b"ST10" } else { *b"ST11" });
        let (mut count, first_tag, mut progress) = (0, channel.next_tag(), channel.progress());
        out.with_rendered(hand.page.id(), format, |out, rendered| {
            for index in hand.indexes(0..hand.count()) {
                if progress.is_none() {
                    let lead = lead.as_ref().expect("only a message that was begun is abandoned");
                    lead.write(first_tag + u64::from(count), out);
                    let render =
                        |it: &Message<'_>, bytes: &mut _| headers::render(it, spelling, bytes);
                    out.extend(rendered.get((&batch, index), headers::render_alike, render));
                }
                progress = write_body(&batch, index, progress.unwrap_or(0), out);
                count += u32::from(progress.is_none());
                if progress.is_some() || !out.has_room() {
                    break;
                }
            }
        });
        if count > 0 {
            channel.wrote_messages(count, hand.weight(count, &batch), shard);
        }
        if let Some(body_bytes) = progress {
            channel.wrote_part(body_bytes, batch);
        }
    }
}
