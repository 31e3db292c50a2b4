//! One publishing channel: what it may send next, and what the broker has confirmed.

use shardmq::amqp::Method;
use shardmq::amqp::client::{Content, Handler};

use super::outbox::Outbox;
use super::template::Templates;
use super::worker::Turn;
use crate::Workload;
use crate::body::Stamp;
use crate::check::{Faults, Findings, Seen};
use crate::link::failure;
use crate::session::Sink;

pub struct Publisher {
    pub id: u16,
    pub sent: u64,
    quota: u64,
    /// With confirms, the sequence numbers that were acked or nacked.
    answered: Seen,
    /// The size of the transaction whose commit is unanswered.
    committing: u64,
    /// With a rate, the time of the first publish and the interval between publishes.
    pace_ns: Option<(f64, f64)>,
}

/// What a publisher would do now.
pub enum Wish {
    Send(u64),
    WaitUntil {
        due_ns: u64,
    },
    /// It waits for the broker, or has finished.
    Nothing,
}

impl Publisher {
    pub fn new(workload: &Workload, id: u16) -> Self {
        let publishers = u64::from(workload.publishers);
        let share = |count: u64| count / publishers + u64::from(u64::from(id) < count % publishers);
        let gap_ns = (workload.rate > 0).then(|| 1e9 / f64::from(workload.rate));
        Self {
            id,
            sent: 0,
            quota: workload.count.map_or(u64::MAX, share),
            answered: Seen::default(),
            committing: 0,
            pace_ns: gap_ns.map(|gap_ns| (gap_ns * f64::from(id), gap_ns * publishers as f64)),
        }
    }

    /// Sends nothing more.
    pub fn stop(&mut self) {
        self.quota = self.sent;
    }

    pub fn is_settled(&self, workload: &Workload) -> bool {
        self.sent == self.quota
            && self.committing == 0
            && (workload.confirms == 0 || self.answered.len() == self.sent)
    }

    #[inline]
    fn due_ns(&self, sequence: u64) -> Option<u64> {
        self.pace_ns.map(|(first, interval)| (first + interval * sequence as f64) as u64)
    }

    #[inline(always)]
    fn stamp(&self, sequence: u64, now_ns: u64) -> Stamp {
        Stamp { publisher: self.id, sequence, sent_ns: self.due_ns(sequence).unwrap_or(now_ns) }
    }

    /// A transaction is sent whole, so that open ones cannot fill the window between them.
    pub fn wish(&self, workload: &Workload, now_ns: u64) -> Wish {
        let mut count = self.quota - self.sent;
        if workload.confirms > 0 {
            count = count.min(u64::from(workload.confirms) + self.answered.len() - self.sent);
        }
        if count == 0 || self.committing > 0 {
            return Wish::Nothing;
        }
        let least = count.min(workload.tx.max(1).into());
        match (self.due_ns(self.sent + least - 1), self.pace_ns) {
            (Some(due_ns), _) if due_ns > now_ns => Wish::WaitUntil { due_ns },
            _ if workload.tx > 0 => Wish::Send(least),
            (Some(due_ns), Some((_, interval))) => {
                Wish::Send(count.min(1 + ((now_ns - due_ns) as f64 / interval) as u64))
            }
            _ => Wish::Send(count),
        }
    }

    #[inline(never)]
    pub fn send<const HELD: bool>(
        &mut self,
        count: u64,
        now_ns: u64,
        templates: &Templates<'_>,
        (channel, frame_max): (u16, u32),
        outbox: &mut Outbox,
    ) {
        for sequence in self.sent..self.sent + count {
            templates.write::<HELD>(self.stamp(sequence, now_ns), channel, frame_max, outbox);
        }
        self.sent += count;
    }

    /// The same in MQTT or STOMP.
    #[inline(never)]
    pub fn send_wrapped(
        &mut self,
        count: u64,
        now_ns: u64,
        templates: &Templates<'_>,
        _: (u16, u32),
        outbox: &mut Outbox,
    ) {
        for sequence in self.sent..self.sent + count {
            templates.write_wrapped(self.stamp(sequence, now_ns), outbox);
        }
        self.sent += count;
    }

    pub fn commit(&mut self, count: u64, channel: u16, outbox: &mut Outbox) {
        self.committing = count;
        Method::TxCommit {}.encode(channel, &mut outbox.bytes);
    }

    /// Takes an ack or a nack, and returns how many publishes it answers.
    fn answer(&mut self, tag: u64, multiple: bool, faults: &mut Faults) -> u64 {
        let (id, before) = (self.id, self.answered.len());
        let end = if tag == 0 && multiple { self.sent } else { tag };
        if end == 0 || end > self.sent {
            faults.add_error(format_args!("publisher {id} got a confirm for unsent tag {tag}"));
        } else if multiple {
            self.answered.insert(0..end);
        } else if self.answered.insert(end - 1..end) > 0 {
            faults.add_error(format_args!("publisher {id} got a second confirm for tag {tag}"));
        }
        self.answered.len() - before
    }

    /// Takes a nack that was expected, and returns how many publishes it refuses.
    fn refuse(&mut self, tag: u64, multiple: bool, findings: &mut Findings) -> u64 {
        let end = if tag == 0 && multiple { self.sent } else { tag };
        let start = if multiple { self.answered.first_missing() } else { end.saturating_sub(1) };
        for sequence in (start..end.min(self.sent)).filter(|&it| !self.answered.contains(it)) {
            findings.refuse(self.id, sequence);
        }
        self.answer(tag, multiple, &mut findings.faults)
    }
}

/// Takes one read of a publishing connection.
pub struct PublisherInbox<'a> {
    pub publishers: &'a mut [Publisher],
    pub output: &'a mut Vec<u8>,
    pub turn: &'a mut Turn,
    /// Whether nacks are expected.
    pub refusals: bool,
}

impl Handler for PublisherInbox<'_> {
    fn output(&mut self) -> &mut Vec<u8> {
        self.output
    }

    fn method(&mut self, channel: u16, method: Method<'_>) {
        let Some(publisher) = self.publishers.get_mut(usize::from(channel).wrapping_sub(1)) else {
            return;
        };
        let faults = &mut self.turn.findings.faults;
        match method {
            Method::BasicAck { delivery_tag, multiple } => {
                self.turn.confirmed += publisher.answer(delivery_tag, multiple, faults);
            }
            Method::BasicNack { delivery_tag, multiple, .. } if self.refusals => {
                let findings = &mut self.turn.findings;
                self.turn.refused += publisher.refuse(delivery_tag, multiple, findings);
            }
            Method::BasicNack { delivery_tag, multiple, .. } => {
                let count = publisher.answer(delivery_tag, multiple, faults);
                let id = publisher.id;
                let example = format_args!("publisher {id} got a nack for tag {delivery_tag}");
                faults.add(|faults| &mut faults.nacked, count, example);
            }
            Method::TxCommitOk {} => {
                self.turn.confirmed += std::mem::take(&mut publisher.committing)
            }
            other => self.turn.fail(failure(other)),
        }
    }

    fn content(&mut self, _: &Content<'_>, _: u64, piece: &[u8]) {
        self.delivery(piece, None);
    }
}

impl Sink for PublisherInbox<'_> {
    fn output(&mut self) -> &mut Vec<u8> {
        self.output
    }

    fn delivery(&mut self, _: &[u8], _: Option<&'static str>) {
        self.turn.fail(Some(anyhow::anyhow!("a publisher received a message")));
    }

    fn sent(&self) -> u64 {
        self.publishers[0].sent
    }

    #[inline]
    fn answer(&mut self, sequence: u64, accepted: bool) {
        let (delivery_tag, multiple) = (sequence.wrapping_add(1), false);
        if accepted {
            let faults = &mut self.turn.findings.faults;
            self.turn.confirmed += self.publishers[0].answer(delivery_tag, multiple, faults);
        } else {
            self.method(1, Method::BasicNack { delivery_tag, multiple, requeue: false });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Scenario;

    fn workload(flags: &[&str]) -> Workload {
        Scenario::named("pipe-16").unwrap().workload(flags).unwrap()
    }

    #[test]
    fn confirms_in_any_order_open_the_limit_and_wrong_ones_are_faults() {
        let (workload, mut faults) = (workload(&["--confirms", "5"]), Faults::default());
        let mut publisher = Publisher { sent: 5, ..Publisher::new(&workload, 0) };
        assert!(matches!(publisher.wish(&workload, 0), Wish::Nothing));
        assert_eq!(publisher.answer(2, false, &mut faults), 1);
        assert_eq!(publisher.answer(3, true, &mut faults), 2);
        assert!(matches!(publisher.wish(&workload, 0), Wish::Send(3)) && faults.is_empty());
        assert_eq!(publisher.answer(2, false, &mut faults), 0);
        assert_eq!(publisher.answer(6, false, &mut faults), 0);
        assert_eq!(faults.errors, 2);
    }

    #[test]
    fn a_late_paced_publisher_catches_up_and_keeps_the_intended_times() {
        let workload = workload(&["--rate", "1000", "--publishers", "2"]);
        let publisher = Publisher::new(&workload, 1);
        assert!(matches!(publisher.wish(&workload, 0), Wish::WaitUntil { due_ns: 1_000_000 }));
        assert!(matches!(publisher.wish(&workload, 5_500_000), Wish::Send(3)));
        assert_eq!(publisher.due_ns(2), Some(5_000_000));
    }
}
