//! One consumer's checks.

use shardmq::amqp::Properties;
use shardmq::amqp::client::Content;

use super::Findings;
use super::envelope::envelope_damage;
use super::ledger::{Named, Run};
use super::rule::{Rule, Ruling};
use crate::body::{STAMP_BYTES, Stamp};
use crate::plan::{Leg, Plan};

/// A stamp further ahead is damage that its checksum missed. The ledger spends a bit on each
/// number of a gap, so this also bounds its memory.
const LONGEST_GAP: u64 = 1 << 32;

/// The current run of one publisher's messages.
#[derive(Clone, Copy, Debug)]
struct Position {
    run_start: u64,
    next: u64,
}

#[derive(Debug)]
pub struct Checker {
    queue: u32,
    /// For each publisher. With a rule it is empty, so that plain order never has to look for one.
    positions: Box<[Position]>,
    ruled: Option<Box<(Rule, Box<[Position]>)>>,
    pub last_tag: u64,
    /// Of a body that comes in pieces: its start, and whether its filler has matched so far.
    head: [u8; STAMP_BYTES],
    intact: bool,
}

impl Checker {
    /// For the consumer of this rank among those of its queue.
    pub fn new(plan: &Plan, queue: u32, rank: u16) -> Self {
        let first = plan.first_sequence(queue);
        let position = Position { run_start: first, next: first };
        let mut positions: Box<[_]> = vec![position; plan.workload.publishers.into()].into();
        let ruled = Rule::new(plan, rank).map(|it| Box::new((it, std::mem::take(&mut positions))));
        Self { queue, positions, ruled, last_tag: 0, head: [0; STAMP_BYTES], intact: true }
    }

    /// Checks a piece of a delivery. With the last piece, it returns the stamp if that is readable.
    #[inline(always)]
    pub fn check(
        &mut self,
        plan: &Plan,
        content: &Content<'_>,
        (offset, piece): (u64, &[u8]),
        findings: &mut Findings,
    ) -> Option<Stamp> {
        let (stamp, intact) = if piece.len() as u64 == content.body_size {
            let stamp = read_stamp(plan, content, piece);
            let filler = piece.get(plan.stamp_bytes()..).unwrap_or_default();
            (stamp, stamp.is_some_and(|stamp| stamp.is_filler(plan.stamp_bytes(), filler)))
        } else {
            self.gather(plan, *content, offset as usize, piece)?
        };
        self.judge(plan, content.delivery_tag, (stamp, intact), findings, |stamp| {
            envelope_damage(plan, content, stamp)
        })
    }

    /// Checks a delivery whose envelope is that of the previous one, which was sound. It is for
    /// plans that give [every message the same envelope](Plan::has_one_envelope).
    #[inline(always)]
    pub fn check_alike(
        &mut self,
        plan: &Plan,
        (tag, body): (u64, &[u8]),
        findings: &mut Findings,
    ) -> Option<Stamp> {
        self.judge(plan, tag, read_body(body)?, findings, |_| None)
    }

    /// Checks a delivery that has no tag, and whose envelope its protocol has judged.
    #[inline(always)]
    pub fn check_untagged(
        &mut self,
        plan: &Plan,
        (body, damage): (&[u8], Option<&'static str>),
        findings: &mut Findings,
    ) -> Option<Stamp> {
        self.judge(plan, self.last_tag + 1, read_body(body).unwrap_or_default(), findings, |_| {
            damage
        })
    }

    #[inline(always)]
    fn judge(
        &mut self,
        plan: &Plan,
        tag: u64,
        (stamp, intact): (Option<Stamp>, bool),
        findings: &mut Findings,
        envelope_damage: impl FnOnce(Stamp) -> Option<&'static str>,
    ) -> Option<Stamp> {
        let tag_follows = std::mem::replace(&mut self.last_tag, tag).wrapping_add(1) == tag;
        let Some(stamp) = stamp else {
            let example = format_args!("a message in queue {} has no readable stamp", self.queue);
            findings.faults.add(|faults| &mut faults.corrupted, 1, example);
            return None;
        };
        let damage = if !self.advance(plan, stamp, findings) {
            "does not belong there"
        } else if let Some(damage) = envelope_damage(stamp) {
            damage
        } else if !intact {
            "has a damaged body"
        } else if !tag_follows {
            "has a delivery tag out of sequence"
        } else {
            return Some(stamp);
        };
        self.report(stamp, damage, findings);
        Some(stamp)
    }

    #[cold]
    fn report(&self, stamp: Stamp, damage: &str, findings: &mut Findings) {
        let message = Named(self.queue, stamp.publisher, stamp.sequence);
        findings.faults.add(|faults| &mut faults.corrupted, 1, format_args!("{message} {damage}"));
    }

    /// Takes one of several pieces. With the last, gives the stamp and whether the filler matched.
    #[inline(never)]
    fn gather(
        &mut self,
        plan: &Plan,
        content: Content<'_>,
        offset: usize,
        piece: &[u8],
    ) -> Option<(Option<Stamp>, bool)> {
        let (head, filler) =
            piece.split_at(plan.stamp_bytes().saturating_sub(offset).min(piece.len()));
        self.head[offset.min(STAMP_BYTES)..][..head.len()].copy_from_slice(head);
        let end = offset + piece.len();
        let stamp = read_stamp(plan, &content, &self.head[..end.min(STAMP_BYTES)]);
        self.intact &= stamp.is_none_or(|stamp| stamp.is_filler(offset + head.len(), filler));
        (end as u64 == content.body_size)
            .then(|| (stamp, std::mem::replace(&mut self.intact, true)))
    }

    /// Notes a message's arrival. Returns false if it cannot have been sent to this queue.
    #[inline(always)]
    fn advance(&mut self, plan: &Plan, stamp: Stamp, findings: &mut Findings) -> bool {
        let Stamp { publisher, sequence, .. } = stamp;
        let Some(position) = self.positions.get_mut(usize::from(publisher)) else {
            return self.advance_by_rule(plan, stamp, findings);
        };
        if sequence == position.next {
            position.next += plan.stride;
            return true;
        }
        let late = sequence < position.next;
        position.can_reach(plan, self.queue, sequence) && {
            position.jump(plan, self.queue, stamp, late, findings);
            true
        }
    }

    #[inline(never)]
    fn advance_by_rule(&mut self, plan: &Plan, stamp: Stamp, findings: &mut Findings) -> bool {
        let Stamp { publisher, sequence, .. } = stamp;
        let Some((rule, positions)) = self.ruled.as_deref_mut() else { return false };
        let position = positions.get_mut(usize::from(publisher));
        let Some(position) = position.filter(|it| it.can_reach(plan, self.queue, sequence)) else {
            return false;
        };
        let ruling = rule.judge(plan, stamp, position.next);
        if let Ruling::Premature = ruling {
            let message = Named(self.queue, publisher, sequence);
            let example = format_args!("{message} went ahead of one with a higher priority");
            findings.faults.add(|faults| &mut faults.reordered, 1, example);
        }
        match ruling {
            Ruling::Late => position.jump(plan, self.queue, stamp, true, findings),
            _ if sequence == position.next => position.next += plan.stride,
            _ => position.jump(plan, self.queue, stamp, false, findings),
        }
        !matches!(ruling, Ruling::Foreign)
    }

    /// Hands over the runs that are still open, and what can be judged only at the end.
    pub fn finish(&mut self, plan: &Plan, findings: &mut Findings) {
        let (rule, positions) = match self.ruled.as_deref_mut() {
            Some((rule, positions)) => (Some(&*rule), positions),
            None => (None, &mut self.positions),
        };
        for (publisher, position) in positions.iter_mut().enumerate() {
            position.end_run(plan.leg, self.queue, publisher as u16, findings);
        }
        let (workload, features) = (&plan.workload, &plan.workload.features);
        let had_a_choice = features.backlog >= features.priorities.into()
            && self.last_tag > u64::from(features.backlog) + u64::from(workload.prefetch);
        match rule {
            _ if self.last_tag == 0 => {}
            Some(Rule::Priorities(it))
                if features.priorities > 1 && had_a_choice && !it.overtook =>
            {
                let example = format_args!("no message went ahead of one with a lower priority");
                findings.faults.add(|faults| &mut faults.reordered, 1, example);
            }
            Some(Rule::Keys(seen)) => {
                findings
                    .claims
                    .push(Vec::from_iter((0..).zip(seen).filter(|it| *it.1).map(|it| it.0)));
            }
            _ if features.has_one_active_consumer() && workload.consumers > 1 => {
                findings.claims.push(vec![self.queue]);
            }
            _ => {}
        }
    }
}

impl Position {
    #[inline(always)]
    fn can_reach(&self, plan: &Plan, queue: u32, sequence: u64) -> bool {
        let misrouted = plan.stride > 1 && sequence % plan.stride != u64::from(queue);
        !misrouted && sequence <= self.next + LONGEST_GAP * plan.stride
    }

    /// Ends the run. A message that is not late starts the next one.
    #[inline(always)]
    fn jump(&mut self, plan: &Plan, queue: u32, stamp: Stamp, late: bool, findings: &mut Findings) {
        let Stamp { publisher, sequence, .. } = stamp;
        self.end_run(plan.leg, queue, publisher, findings);
        let sequences = sequence..sequence + plan.stride;
        if late {
            findings.runs.push(Run { leg: plan.leg, queue, publisher, sequences, late });
        } else {
            *self = Self { run_start: sequences.start, next: sequences.end };
        }
    }

    #[inline]
    fn end_run(&mut self, leg: Leg, queue: u32, publisher: u16, findings: &mut Findings) {
        let sequences = std::mem::replace(&mut self.run_start, self.next)..self.next;
        if !sequences.is_empty() {
            findings.runs.push(Run { leg, queue, publisher, sequences, late: false });
        }
    }
}

/// The stamp of a whole body that is long enough for one, and whether its filler matches.
#[inline(always)]
fn read_body(body: &[u8]) -> Option<(Option<Stamp>, bool)> {
    let (head, filler) = body.split_first_chunk()?;
    let stamp = Stamp::from_bytes(head);
    Some((stamp, stamp.is_some_and(|stamp| stamp.is_filler(STAMP_BYTES, filler))))
}

#[inline(always)]
fn read_stamp(plan: &Plan, content: &Content<'_>, body: &[u8]) -> Option<Stamp> {
    match plan.stamp_bytes() {
        0 => stamp_in_properties(content.properties),
        _ => Stamp::from_bytes(body.first_chunk()?),
    }
}

#[inline(never)]
fn stamp_in_properties(properties: &[u8]) -> Option<Stamp> {
    Stamp::from_text(Properties::try_parse(properties)?.message_id?)
}
