//! What takes the place of plain order, where a feature reorders messages or chooses a consumer.

use crate::ExchangeKind;
use crate::body::Stamp;
use crate::plan::Plan;

/// The deliveries that a consumer of the highest priority takes before it can be blocked. RabbitMQ
/// also blocks a consumer with 200 deliveries on their way to its socket.
const UNBLOCKED_DELIVERIES: u64 = 100;
/// How many of the latest delays are remembered.
const DELAY_SLOTS: usize = 4096;

#[derive(Debug)]
pub enum Rule {
    Priorities(Priorities),
    /// Messages with the same delay keep their order. A slot has the last with its delay.
    Delays(Box<[Option<(Stamp, u64)>]>),
    /// Which routes, each with its own key, have come to this queue.
    Keys(Box<[bool]>),
    /// A consumer of a lower priority gets nothing before this sequence number.
    Standby(u64),
    /// A publisher gets only its own replies.
    Replies(u16),
}

pub enum Ruling {
    InOrder,
    Late,
    /// It went ahead of a message with a higher priority that was in the queue.
    Premature,
    Foreign,
}

#[derive(Debug)]
pub struct Priorities {
    /// For each publisher and priority, the next sequence number.
    next: Vec<Vec<u64>>,
    /// For each publisher, its highest sequence number so far. All below it had reached the queue.
    highest: Vec<u64>,
    pub overtook: bool,
}

impl Rule {
    /// For the consumer of this rank among those of its queue. With replies, that is a publisher.
    pub fn new(plan: &Plan, rank: u16) -> Option<Self> {
        let (workload, features) = (&plan.workload, &plan.workload.features);
        let publishers = usize::from(workload.publishers);
        if features.priorities > 0 {
            let next = vec![Vec::from_iter(0..features.priorities.into()); publishers];
            let highest = vec![0; publishers];
            Some(Self::Priorities(Priorities { next, highest, overtook: false }))
        } else if features.delay.is_some_and(|delay| delay.varies()) {
            Some(Self::Delays(vec![None; DELAY_SLOTS].into()))
        } else if workload.exchange == ExchangeKind::ConsistentHash {
            Some(Self::Keys(vec![false; plan.routes.len()].into()))
        } else if features.consumer_priorities && rank + 1 < workload.consumers {
            let prefetch = if workload.prefetch == 0 { u16::MAX } else { workload.prefetch };
            Some(Self::Standby(UNBLOCKED_DELIVERIES.min(prefetch.into())))
        } else {
            plan.carries_replies().then_some(Self::Replies(rank))
        }
    }

    /// `next` follows the last message that was in order. The stamp's publisher must exist.
    #[inline]
    pub fn judge(&mut self, plan: &Plan, stamp: Stamp, next: u64) -> Ruling {
        let Stamp { publisher, sequence, .. } = stamp;
        let mut late = sequence < next;
        match self {
            Self::Priorities(priorities) => return priorities.judge(plan, stamp),
            Self::Delays(slots) => {
                let delay_ms = plan.hold_ms(stamp);
                let slot = (delay_ms as usize).wrapping_add(usize::from(publisher) * 61);
                let last = slots[slot % DELAY_SLOTS].replace((stamp, delay_ms));
                late = last.is_some_and(|(last, last_ms)| {
                    (last.publisher, last_ms) == (publisher, delay_ms) && last.sequence > sequence
                });
            }
            Self::Keys(seen) => seen[plan.route_index(sequence)] = true,
            Self::Standby(from) if sequence < *from => return Ruling::Foreign,
            Self::Replies(own) if publisher != *own => return Ruling::Foreign,
            Self::Standby(_) | Self::Replies(_) => {}
        }
        if late { Ruling::Late } else { Ruling::InOrder }
    }
}

impl Priorities {
    #[inline]
    fn judge(&mut self, plan: &Plan, Stamp { publisher, sequence, .. }: Stamp) -> Ruling {
        let publisher = usize::from(publisher);
        let (next, highest) = (&mut self.next[publisher], &mut self.highest[publisher]);
        let priority = plan.route_index(sequence);
        if sequence < next[priority] {
            return Ruling::Late;
        }
        next[priority] = sequence + next.len() as u64;
        self.overtook |= sequence < *highest;
        *highest = sequence.max(*highest);
        match next[priority + 1..].iter().any(|waiting| waiting < highest) {
            true => Ruling::Premature,
            false => Ruling::InOrder,
        }
    }
}
