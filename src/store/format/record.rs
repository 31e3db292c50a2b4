//! What the journal says about queues.

use std::ops::Range;

use super::{COUNTER_HEADROOM, varint};
use crate::ids::{QueueId, lane_of};
use crate::message::OVERHEAD_BYTES;
use crate::store::page::Shape;
use crate::store::segment::{Place, SegmentId};

const PAGE: u64 = 1;
const OWN_PAGE: u64 = 2;
const RUN: u64 = 3;
const REMOVED: u64 = 4;
const DELIVERED: u64 = 5;
const DELIVERIES: u64 = 6;
const DATE: u64 = 7;

/// The most that one call to a [`Writer`] adds.
pub const MAX_BYTES: usize = 17 * varint::MAX_BYTES;

/// Where a run's page lies.
#[derive(Clone, Copy, PartialEq)]
pub enum Location {
    Earlier(Place),
    /// In the same commit, counting from its first block.
    Own {
        offset: u32,
        len: u32,
    },
}

/// Encodes the records of one commit.
#[derive(Default)]
pub struct Writer {
    bytes: Vec<u8>,
    page: Option<Location>,
    seq: u64,
    date_ms: u64,
}

impl Writer {
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The queue holds the page's `messages`, from `seq` on.
    pub fn run(&mut self, queue: QueueId, seq: u64, messages: Range<u32>, page: (Location, Shape)) {
        let (location, shape) = page;
        if self.page.replace(location) != Some(location) {
            match location {
                Location::Earlier(Place { segment, offset, len }) => {
                    self.put([PAGE, segment.generation, segment.shard.into(), segment.number]);
                    self.put([offset.into(), len.into()]);
                }
                Location::Own { offset, len } => self.put([OWN_PAGE, offset.into(), len.into()]),
            }
            let flags = u64::from(shape.may_expire) << 1 | u64::from(shape.has_transient);
            let len = u64::from(shape.len) << 2 | flags;
            self.put([len, shape.weight.into(), shape.body_bytes.into()]);
            if shape.date_ms > 0 {
                let previous_ms = std::mem::replace(&mut self.date_ms, shape.date_ms);
                self.put([DATE, varint::step(previous_ms, shape.date_ms)]);
            }
        }
        let step = self.step_to(seq);
        self.put([RUN, queue.0, step, messages.start.into(), messages.len() as u64]);
    }

    #[inline]
    pub fn removed(&mut self, queue: QueueId, seqs: &Range<u64>) {
        let step = self.step_to(seqs.start);
        self.put([REMOVED, queue.0, step, seqs.end - seqs.start]);
    }

    pub fn delivered(&mut self, queue: QueueId, below: u64) {
        let step = self.step_to(below);
        self.put([DELIVERED, queue.0, step]);
    }

    pub fn deliveries(&mut self, queue: QueueId, seqs: &Range<u64>, count: u32) {
        let step = self.step_to(seqs.start);
        self.put([DELIVERIES, queue.0, step, seqs.end - seqs.start, count.into()]);
    }

    fn step_to(&mut self, seq: u64) -> u64 {
        varint::step(std::mem::replace(&mut self.seq, seq), seq)
    }

    #[inline]
    fn put<const N: usize>(&mut self, values: [u64; N]) {
        let start = self.bytes.len();
        self.bytes.resize(start + N * varint::MAX_BYTES, 0);
        let mut out = &mut self.bytes[start..];
        values.into_iter().for_each(|value| varint::put(&mut out, value));
        let unused = out.len();
        self.bytes.truncate(self.bytes.len() - unused);
    }
}

pub enum Record {
    Run { seqs: Range<u64>, start: u32, place: Place, shape: Shape },
    Removed(Range<u64>),
    Delivered { below: u64 },
    Deliveries { seqs: Range<u64>, count: u32 },
}

/// Visits the records of a commit whose blocks start at `blocks_at`. `None` if they are malformed.
pub fn read(
    mut bytes: &[u8],
    segment: SegmentId,
    blocks_at: u32,
    mut visit: impl FnMut(QueueId, Record),
) -> Option<()> {
    use varint::get;
    let input = &mut bytes;
    let (mut page, mut seq, mut date_ms) = (None::<(Place, Shape)>, 0, 0);
    while !input.is_empty() {
        let tag = get(input)?;
        if tag == PAGE || tag == OWN_PAGE {
            let (segment, base) = match tag {
                PAGE => {
                    let (generation, shard, number) = (get(input)?, get(input)?, get(input)?);
                    (SegmentId { generation, shard, number }, 0)
                }
                _ => (segment, blocks_at),
            };
            let place = Place { segment, offset: base.checked_add(get(input)?)?, len: get(input)? };
            let (len, weight, body_bytes): (u32, u32, u32) =
                (get(input)?, get(input)?, get(input)?);
            let (has_transient, may_expire) = (len & 1 != 0, len & 2 != 0);
            let shape =
                Shape { len: len >> 2, weight, body_bytes, has_transient, may_expire, date_ms: 0 };
            let least_weight = OVERHEAD_BYTES as u64 * u64::from(shape.len) + u64::from(body_bytes);
            (least_weight <= weight.into()).then_some(())?;
            page = Some((place, shape));
            continue;
        }
        if tag == DATE {
            date_ms = varint::after_step(date_ms, get(input)?);
            page.as_mut()?.1.date_ms = date_ms;
            continue;
        }
        let queue = QueueId(get(input)?);
        seq = varint::after_step(seq, get(input)?);
        let record = match tag {
            RUN => {
                let ((place, shape), start, count): (_, u32, u32) =
                    (page?, get(input)?, get(input)?);
                start.checked_add(count).filter(|end| *end <= shape.len)?;
                let end = seq.checked_add(count.into())?;
                // The queue goes on numbering from here, and must stay in the lane.
                (lane_of(end.checked_add(COUNTER_HEADROOM)?) == lane_of(seq)).then_some(())?;
                Record::Run { seqs: seq..end, start, place, shape }
            }
            REMOVED => Record::Removed(seq..seq.checked_add(get(input)?)?),
            DELIVERED => Record::Delivered { below: seq },
            DELIVERIES => {
                Record::Deliveries { seqs: seq..seq.checked_add(get(input)?)?, count: get(input)? }
            }
            _ => return None,
        };
        visit(queue, record);
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ids::LANE_SHIFT;

    #[test]
    fn a_run_at_the_very_end_of_its_lane_is_damage() {
        let is_sound = |seq| {
            let (mut writer, shape) =
                (Writer::default(), Shape { len: 1, weight: 999, ..<_>::default() });
            writer.run(QueueId(1), seq, 0..1, (Location::Own { offset: 0, len: 1 }, shape));
            let segment = SegmentId { generation: 1, shard: 0, number: 1 };
            read(writer.bytes(), segment, 0, |_, _| {}).is_some()
        };
        let next_lane = 1 << LANE_SHIFT;
        assert_eq!(
            [1 << 50, next_lane - 2, next_lane, u64::MAX - 2].map(is_sound),
            [true, false, true, false]
        );
    }
}
