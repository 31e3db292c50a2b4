//! Holding a delayed exchange's messages until they are due, in lanes that page like any queue.
//!
//! A lane takes the messages that have about the same time left, within an eighth. So none is due
//! much before the one ahead of it, and only the heads need watching. A lane whose deadlines are in
//! order, as with a constant delay, simply waits for each. In any other, a message that nears its
//! deadline moves to the lane for the time that it then has left, about a tenth of what it had.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use super::expiry::NEVER;
use super::messages::Head;
use super::rules::Ruled;
use super::{PagedOut, Reason};
use crate::amqp::Properties;
use crate::catalog::delay_ms;
use crate::message::{Batch, BatchBuilder, Message};
use crate::store::{Page, Store};

/// A message may be held up this long by one ahead of it, which spares it a move.
const TOLERANCE_MS: u64 = 3;

/// Shards read the clock at different moments. A greater surplus of time left means it was set back.
const SET_BACK_MS: u64 = 100;

/// Whatever a stored time says, sums with a deadline stay in range.
const LATEST_MS: u64 = u64::MAX / 2;

/// The most messages that one step moves or releases.
const STEP: usize = 1024;

/// The lanes that have messages waiting.
#[derive(Default)]
pub(super) struct Schedule(BTreeMap<u16, Timing>);

#[derive(Clone, Copy)]
struct Timing {
    /// `None` until the head has been looked at.
    head_due_ms: Option<u64>,
    latest_due_ms: u64,
    /// A message below this number may be ahead of one that is due sooner.
    unsorted_below: u64,
    head_is_sorted: bool,
}

fn lane_for(wait_ms: u64) -> u16 {
    let shift = (u64::BITS - wait_ms.leading_zeros()).saturating_sub(4);
    (u64::from(shift) * 8 + (wait_ms >> shift)) as u16
}

/// The span of the waits that a lane takes.
fn width_ms(lane: u16) -> u64 {
    1 << (lane.min(lane_for(u64::MAX)) / 8).saturating_sub(1)
}

/// Whether a message has more time left than its lane is for, and so would hold up newer ones.
fn is_misfiled(lane: u16, due_ms: u64, now_ms: u64) -> bool {
    lane_for(due_ms.saturating_sub(now_ms + SET_BACK_MS)) > lane
}

/// The publish time was rounded down, so this is a millisecond more.
fn due_ms(message: &Message<'_>) -> u64 {
    let headers = Properties::try_parse(message.properties).and_then(|p| p.headers);
    message.published_ms.saturating_add(headers.and_then(delay_ms).unwrap_or(0) + 1).min(LATEST_MS)
}

impl Timing {
    /// When to act on the head, and the earliest that anything in the lane can be due.
    fn moments_ms(&self, lane: u16) -> (u64, u64) {
        let Some(due_ms) = self.head_due_ms else { return (0, 0) };
        let slack_ms = if self.head_is_sorted { 0 } else { width_ms(lane) };
        // Starting early leaves time to move a crowd.
        (due_ms.saturating_sub(slack_ms + slack_ms / 4), due_ms.saturating_sub(slack_ms))
    }
}

impl Schedule {
    /// Nothing is known of a recovered lane's order.
    pub fn restore(&mut self, lane: u16, next_seq: u64) {
        let timing = Timing {
            head_due_ms: None,
            latest_due_ms: 0,
            unsorted_below: next_seq,
            head_is_sorted: false,
        };
        self.0.insert(lane, timing);
    }

    pub fn next_look_ms(&self) -> u64 {
        self.0.iter().map(|(lane, timing)| timing.moments_ms(*lane).0).min().unwrap_or(NEVER)
    }

    /// The most pressing lane that is to be acted on, and when the runner-up has something due.
    fn most_pressing(&self, now_ms: u64) -> Option<(u16, u64)> {
        let (mut first, mut second_ms) = (None, NEVER);
        for (&lane, timing) in self.0.iter().rev() {
            let (act_ms, urgent_ms) = match timing.head_due_ms {
                Some(due_ms) if is_misfiled(lane, due_ms, now_ms) => (now_ms, now_ms),
                _ => timing.moments_ms(lane),
            };
            if act_ms > now_ms {
                continue;
            }
            match first {
                Some((_, first_ms)) if first_ms <= urgent_ms => {
                    second_ms = second_ms.min(urgent_ms)
                }
                _ => second_ms = first.replace((lane, urgent_ms)).map_or(NEVER, |(_, ms)| ms),
            }
        }
        first.map(|(lane, _)| (lane, second_ms))
    }
}

impl Ruled<'_> {
    /// Puts messages into their lanes. The time left counts from `now_ms`, or from their publishing.
    pub fn file(
        &mut self,
        page: &Rc<Page>,
        batch: &Batch,
        range: Range<u32>,
        now_ms: Option<u64>,
        store: &mut Store,
    ) {
        let mut order: Vec<(u16, u32, u64)> = (batch.messages(range.clone()).zip(range.clone()))
            .map(|(message, index)| {
                let due_ms = due_ms(&message);
                let wait_ms = due_ms.saturating_sub(now_ms.unwrap_or(message.published_ms));
                (lane_for(wait_ms), index, due_ms)
            })
            .collect();
        order.sort_unstable();
        for group in order.chunk_by(|one, other| one.0 == other.0) {
            let (lane, _, first_due_ms) = group[0];
            let first_seq = self.lanes.open(lane).next_seq();
            let timing = self.rules.schedule.0.entry(lane).or_insert(Timing {
                head_due_ms: Some(first_due_ms),
                latest_due_ms: 0,
                unsorted_below: 0,
                head_is_sorted: true,
            });
            for (&(.., due_ms), seq) in group.iter().zip(first_seq..) {
                if due_ms + TOLERANCE_MS < timing.latest_due_ms {
                    (timing.unsorted_below, timing.head_is_sorted) = (seq, false);
                    timing.latest_due_ms = 0;
                }
                timing.latest_due_ms = timing.latest_due_ms.max(due_ms);
            }
            if group.len() == range.len() {
                return self.append(lane, page, batch, range, store);
            }
            // A page of its own, or the slowest lane to fill would keep the whole batch in memory.
            let mut builder = BatchBuilder::default();
            builder.reserve(group.len());
            for &(_, index, _) in group {
                builder.push_revised(batch.message(index), batch, index);
            }
            let copy = Arc::new(builder.finish());
            let page = store.admit(copy.clone(), page.is_durable());
            self.append(lane, &page, &copy, 0..copy.len(), store);
        }
    }

    /// Releases what is due, and moves on what is nearly so, until `budget` is spent.
    pub fn release_due(
        &mut self,
        now_ms: u64,
        store: &mut Store,
        budget: &mut usize,
    ) -> Result<(), PagedOut> {
        while *budget > 0
            && let Some((lane, others_due_ms)) = self.rules.schedule.most_pressing(now_ms)
        {
            let Some(head) = self.lanes.open(lane).head(store)? else {
                self.rules.schedule.0.remove(&lane);
                continue;
            };
            let timing = self.rules.schedule.0.get_mut(&lane).expect("the lane was listed");
            if timing.head_due_ms.take().is_none() {
                timing.head_due_ms = Some(due_ms(&head.batch.message(head.run.start)));
                timing.head_is_sorted = head.run.seq >= timing.unsorted_below;
                continue;
            }
            let work = self.advance(lane, head, now_ms, others_due_ms, store);
            *budget = budget.saturating_sub(4 + work);
        }
        Ok(())
    }

    /// Returns how many messages left the lane.
    fn advance(
        &mut self,
        lane: u16,
        head: Head,
        now_ms: u64,
        others_due_ms: u64,
        store: &mut Store,
    ) -> usize {
        let first_ms = due_ms(&head.batch.message(head.run.start));
        let leading = |within: Range<u64>| {
            let messages = head.batch.messages(head.run.range()).take(STEP);
            messages.take_while(|message| within.contains(&due_ms(message))).count().max(1)
        };
        if first_ms <= now_ms {
            let count = leading(0..now_ms.min(others_due_ms.max(first_ms)) + 1);
            self.remove(head, count as u32, Reason::Due, store);
            return count;
        }
        // Moving early is harmless, as long as it is to a much lower lane.
        let count = match is_misfiled(lane, first_ms, now_ms) {
            true => leading(first_ms.saturating_sub(width_ms(lane))..NEVER),
            false => leading(0..now_ms + 3 * width_ms(lane)),
        };
        let run = head.run.slice(0..count as u32);
        let taken = self.lanes.open(lane).take(head, run.count, store);
        self.file(&run.page, &taken.batch, run.range(), Some(now_ms), store);
        // A full disk takes removals while it refuses runs, so the copies must be safe first.
        if self.rules.def.is_stored() && run.page.is_durable() {
            self.rules.post(run, Reason::Moved);
        } else {
            self.lanes.remove_held(taken.hand.seqs, None, store);
        }
        count
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stored_time_at_the_end_of_time_leaves_room_to_add_to() {
        let (address, properties, body) =
            (&[0, 0], Properties::NONE, crate::message::Body::Whole(b""));
        let message = Message {
            address,
            properties,
            notes: &[],
            body,
            persistent: true,
            published_ms: NEVER,
        };
        assert_eq!(due_ms(&message), LATEST_MS);
    }

    #[test]
    fn the_waits_of_one_lane_differ_by_less_than_its_width() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..10_000 {
            let wait_ms = rng.u64(..) >> rng.u32(1..64);
            let lane = lane_for(wait_ms);
            assert!(lane_for(wait_ms + width_ms(lane)) > lane, "{wait_ms}");
            assert!(lane < 1024 && (wait_ms < 16 || lane_for(3 * width_ms(lane)) < lane));
        }
    }
}
