//! Taking a session's outboxes in turn, just before each write.

use super::channels::AmqpChannel;
use super::encoder::{Encoder, small_body};
use super::{Phase, Session};
use crate::protocol::{Filled, Output};
use crate::shard::Shard;
use crate::shard::channel::{Item, Kind};
use crate::store::Resident;

/// While other channels wait, one writes about this much before it gives way.
const QUANTUM_BYTES: usize = 32 << 10;

impl Session {
    #[inline]
    pub(super) fn has_frames(&self) -> bool {
        !self.writable.is_empty()
            || !self.control.is_empty()
            || (matches!(self.phase, Phase::Over) && !self.hung_up)
    }

    #[inline]
    pub(super) fn write_frames(&mut self, out: &mut Output, shard: &mut Shard) -> Filled {
        self.pulse.last_spoke = shard.clock().now;
        self.write_control(out);
        while out.has_room()
            && let Some(number) = self.writable.pop_front()
        {
            let Some(channel) = self.channels.get_mut(number) else { continue };
            let limit =
                if self.writable.is_empty() { usize::MAX } else { out.len() + QUANTUM_BYTES };
            let mut encoder =
                Encoder { out, limit, channel: number, frame_max: self.peer.frame_max };
            channel.write(&mut encoder, shard);
            if channel.core.has_unacked() {
                self.holders.note(number);
            }
            channel.write_listed = false;
            channel.list_if_writable(&mut self.writable);
            self.channels.remove_if_finished(number, shard);
        }
        if !matches!(self.phase, Phase::Open) {
            self.continue_closing(shard);
            self.write_control(out);
            if matches!(self.phase, Phase::Over) {
                self.hung_up = true;
                return Filled::Over;
            }
        }
        if self.writable.is_empty() { Filled::Done } else { Filled::More }
    }

    #[inline]
    fn write_control(&mut self, out: &mut Output) {
        if !self.control.is_empty() {
            out.extend(&std::mem::take(&mut self.control));
        }
    }
}

impl AmqpChannel {
    #[inline]
    fn write(&mut self, encoder: &mut Encoder<'_>, shard: &mut Shard) {
        while encoder.has_room()
            && let Some(item) = self.core.front()
        {
            match item {
                Item::Bytes(bytes) => encoder.out.extend(bytes),
                &Item::Confirms { through, count, ok } => encoder.confirm(through, count > 1, ok),
                Item::Requeue => self.core.requeue_all(shard),
                Item::Messages(..) => {
                    let Some(batch) = self.core.front_batch(shard) else { return };
                    self.write_messages(batch, encoder, shard);
                    continue;
                }
            }
            self.core.wrote_item();
        }
    }

    #[inline]
    fn write_messages(&mut self, batch: Resident, encoder: &mut Encoder<'_>, shard: &mut Shard) {
        let Some(Item::Messages(hand, kind)) = self.core.front() else { return };
        let (mut count, first_tag, mut progress) = (0, self.core.next_tag(), self.core.progress());
        if let Kind::Delivery { subscription, redelivered } = kind {
            count = encoder.small_deliveries(
                hand,
                &batch,
                &subscription.label,
                first_tag,
                *redelivered,
            );
        }
        for index in hand.indexes(count..hand.count()) {
            let message = batch.message(index);
            let is_small = matches!(kind, Kind::Delivery { .. }) && small_body(&message).is_some();
            if is_small || (count > 0 && !encoder.has_room()) {
                break;
            }
            if progress.is_none() {
                encoder.head(kind, first_tag + u64::from(count), &message);
            }
            progress = encoder.body(&batch, index, message.body.len(), progress.unwrap_or(0));
            if progress.is_some() {
                break;
            }
            count += 1;
        }
        if count > 0 {
            self.core.wrote_messages(count, hand.weight(count, &batch), shard);
        }
        if let Some(body_bytes) = progress {
            self.core.wrote_part(body_bytes, batch);
        }
    }
}
