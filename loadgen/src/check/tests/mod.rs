mod extensions;

use std::collections::BTreeSet;

use shardmq::amqp::client::{Content, Origin};
use shardmq::amqp::{ContentHeader, FRAME_MIN, Frame, Properties, Publish, TableBuf, Value};

use super::*;
use crate::Scenario;
use crate::body::Stamp;
use crate::plan::Plan;
use crate::traffic::{Outbox, Templates};

/// A message as a broker takes it from the generator's publisher.
#[derive(Clone)]
struct Message {
    exchange: Vec<u8>,
    routing_key: Vec<u8>,
    properties: Vec<u8>,
    body: Vec<u8>,
    redelivered: bool,
}

/// A publisher, a ledger and each queue's consumers, with the test as the broker between them.
struct Bench {
    plan: Plan,
    checkers: Vec<(Checker, u64)>,
    findings: Findings,
    piece_bytes: usize,
}

impl Bench {
    fn new(flags: &str) -> Self {
        let flags: Vec<_> = flags.split_whitespace().collect();
        let plan = Plan::new(&Scenario::named("pipe-1k").unwrap().workload(&flags).unwrap());
        let consumers = u32::from(plan.workload.consumers);
        let checkers = (0..plan.workload.queues * consumers)
            .map(|index| (Checker::new(&plan, index / consumers, (index % consumers) as u16), 0))
            .collect();
        Self { plan, checkers, findings: Findings::default(), piece_bytes: usize::MAX }
    }

    fn publish(&self, sequence: u64) -> Message {
        let (mut outbox, mut wire) = (Outbox::default(), Vec::new());
        let stamp = Stamp { publisher: 0, sequence, sent_ns: 1000 + sequence };
        Templates::new(&self.plan).write::<true>(stamp, 7, FRAME_MIN, &mut outbox);
        outbox.flush(&mut wire).unwrap();
        let (mut rest, mut payloads) = (&wire[..], Vec::new());
        while let Some(frame) = Frame::parse(rest, FRAME_MIN).unwrap() {
            assert_eq!(frame.channel, 7);
            payloads.push(frame.payload);
            rest = &rest[frame.wire_len()..];
        }
        let publish = Publish::decode(payloads[0]).unwrap();
        Message {
            exchange: publish.exchange.to_vec(),
            routing_key: publish.routing_key.to_vec(),
            properties: ContentHeader::decode(payloads[1]).unwrap().properties.to_vec(),
            body: payloads[2..].concat(),
            redelivered: false,
        }
    }

    fn deliver(&mut self, consumer: usize, message: &Message) {
        let (checker, tag) = &mut self.checkers[consumer];
        *tag += 1;
        let content = Content {
            channel: 1,
            origin: Origin::Consumer { tag: b"c" },
            delivery_tag: *tag,
            redelivered: message.redelivered,
            exchange: &message.exchange,
            routing_key: &message.routing_key,
            properties: &message.properties,
            body_size: message.body.len() as u64,
        };
        for offset in (0..message.body.len().max(1)).step_by(self.piece_bytes) {
            let rest = &message.body[offset..];
            let piece = &rest[..rest.len().min(self.piece_bytes)];
            checker.check(&self.plan, &content, (offset as u64, piece), &mut self.findings);
        }
    }

    /// The counts of lost, duplicated, reordered and corrupted messages.
    fn verdict(mut self, published: u64) -> [u64; 4] {
        let mut ledger = Ledger::new(&self.plan);
        self.checkers
            .iter_mut()
            .for_each(|(checker, _)| checker.finish(&self.plan, &mut self.findings));
        ledger.absorb(&self.plan, &mut self.findings);
        ledger.published[0] = published;
        ledger.close(&self.plan);
        let Faults { lost, duplicated, reordered, corrupted, .. } = ledger.faults;
        assert_eq!(ledger.faults.is_empty(), lost + duplicated + reordered + corrupted == 0);
        [lost, duplicated, reordered, corrupted]
    }
}

/// The verdict when each consumer receives the given sequence numbers, of `published`.
fn verdict(flags: &str, published: u64, consumers: &[&[u64]]) -> [u64; 4] {
    let mut bench = Bench::new(flags);
    for (consumer, sequences) in consumers.iter().enumerate() {
        sequences.iter().for_each(|&sequence| bench.deliver(consumer, &bench.publish(sequence)));
    }
    bench.verdict(published)
}

fn verdict_after(flags: &str, piece_bytes: usize, change: impl Fn(&mut Message)) -> [u64; 4] {
    let mut bench = Bench { piece_bytes, ..Bench::new(flags) };
    for sequence in 0..3 {
        let mut message = bench.publish(sequence);
        if sequence == 1 {
            change(&mut message);
        }
        bench.deliver(0, &message);
    }
    bench.verdict(3)
}

const CLEAN: [u64; 4] = [0; 4];
const CORRUPTED: [u64; 4] = [0, 0, 0, 1];

#[test]
fn faithful_deliveries_of_any_shape_in_any_pieces_are_clean() {
    let shapes = [
        "",
        "--rich-properties --persistent",
        "--exchange topic --bindings 2 --unique-keys",
        "--exchange headers --bindings 2",
    ];
    for shape in shapes {
        for size in [0, 1, 15, 16, 17, 5000, 70_000] {
            for piece_bytes in [7, 4099, usize::MAX] {
                let flags = format!("{shape} --size {size}");
                assert_eq!(verdict_after(&flags, piece_bytes, |_| ()), CLEAN, "{flags}");
            }
        }
    }
}

#[test]
fn a_lost_message_is_caught_at_the_start_in_the_middle_and_at_the_end() {
    for received in [[1, 2], [0, 2], [0, 1]] {
        assert_eq!(verdict("", 3, &[&received]), [1, 0, 0, 0]);
        assert_eq!(verdict("--size 0", 3, &[&received]), [1, 0, 0, 0]);
    }
    assert_eq!(verdict("--exchange fanout --queues 2", 2, &[&[0, 1], &[]]), [2, 0, 0, 0]);
}

#[test]
fn a_duplicate_is_caught_even_when_it_hides_a_loss() {
    assert_eq!(verdict("", 3, &[&[0, 1, 1, 2]]), [0, 1, 0, 0]);
    assert_eq!(verdict("", 3, &[&[0, 1, 0]]), [1, 1, 0, 0]);
}

#[test]
fn a_message_that_was_overtaken_is_reordered_and_not_lost() {
    assert_eq!(verdict("", 4, &[&[0, 2, 1, 3]]), [0, 0, 1, 0]);
}

#[test]
fn competing_consumers_must_each_keep_order_and_together_see_everything_once() {
    let two = "--consumers 2";
    assert_eq!(verdict(two, 5, &[&[0, 3, 4], &[1, 2]]), CLEAN);
    assert_eq!(verdict(two, 5, &[&[0, 4], &[1, 2]]), [1, 0, 0, 0]);
    assert_eq!(verdict(two, 5, &[&[0, 2, 3, 4], &[1, 2]]), [0, 1, 0, 0]);
    assert_eq!(verdict(two, 5, &[&[0, 4, 3], &[1, 2]]), [0, 0, 1, 0]);
}

#[test]
fn a_message_in_the_wrong_queue_or_never_published_is_caught() {
    let direct = "--exchange direct --queues 2";
    assert_eq!(verdict(direct, 5, &[&[0, 2, 4], &[1, 3]]), CLEAN);
    assert_eq!(verdict(direct, 5, &[&[0, 2, 3, 4], &[1]]), [1, 0, 0, 1]);
    assert_eq!(verdict("", 2, &[&[0, 9]]), [1, 0, 0, 1]);
}

#[test]
fn a_changed_byte_is_caught_anywhere_in_a_body() {
    for piece_bytes in [5, usize::MAX] {
        for at in (0..40).chain([4087, 4088, 8999]) {
            let verdict = verdict_after("--size 9000", piece_bytes, |it| it.body[at] ^= 4);
            // A message whose stamp is unreadable also never arrives.
            assert_eq!(verdict, [(at < 16).into(), 0, 0, 1], "byte {at}");
        }
        assert_eq!(verdict_after("--size 9", piece_bytes, |it| it.body[8] ^= 1), CORRUPTED);
    }
}

#[test]
fn a_cut_body_and_the_body_of_another_message_are_caught() {
    assert_eq!(verdict_after("", usize::MAX, |it| it.body.truncate(1000)), CORRUPTED);
    let other = Bench::new("").publish(2).body;
    assert_eq!(
        verdict_after("", 100, |it| it.body[512..].copy_from_slice(&other[512..])),
        CORRUPTED
    );
}

#[test]
fn a_changed_envelope_is_caught() {
    let changes: [fn(&mut Message); 5] = [
        |it| it.exchange.push(b'x'),
        |it| it.routing_key[0] ^= 1,
        |it| *it.routing_key.last_mut().unwrap() ^= 1,
        |it| *it.properties.last_mut().unwrap() ^= 1,
        |it| it.redelivered = true,
    ];
    for change in changes {
        for shape in ["", "--exchange topic --unique-keys --size 0"] {
            let flags = format!("--rich-properties {shape}");
            assert_eq!(verdict_after(&flags, usize::MAX, change), CORRUPTED);
        }
    }
}

#[test]
fn a_broker_may_add_a_header_but_not_drop_one() {
    let with_headers = |skipped: usize| {
        move |message: &mut Message| {
            let properties = Properties::parse(&message.properties).unwrap();
            let kept = properties.headers.unwrap().iter().skip(skipped);
            let headers = TableBuf::from_iter(kept).with("x-delivery-count", Value::I64(0));
            message.properties =
                Properties { headers: Some(headers.as_table()), ..properties }.to_vec();
        }
    };
    assert_eq!(verdict_after("--rich-properties", usize::MAX, with_headers(0)), CLEAN);
    assert_eq!(verdict_after("--rich-properties", usize::MAX, with_headers(1)), CORRUPTED);
}

#[test]
fn a_drain_finds_gaps_and_a_missing_tail_from_the_count_alone() {
    let drain = "--consume-only --queue q --count 4";
    assert_eq!(verdict(drain, 0, &[&[0, 1, 2, 3, 4]]), CLEAN);
    assert_eq!(verdict(drain, 0, &[&[0, 2]]), [2, 0, 0, 0]);
}

#[test]
fn a_surplus_in_one_queue_does_not_hide_a_missing_tail_in_another() {
    let drain = "--consume-only --queue q --count 3 --exchange fanout --queues 2";
    assert_eq!(verdict(drain, 0, &[&[0, 1, 2, 3], &[0, 1, 2]]), CLEAN);
    assert_eq!(verdict(drain, 0, &[&[0, 1, 2, 3], &[0, 1]]), [1, 0, 0, 0]);
}

#[test]
fn a_drain_refuses_a_count_that_it_cannot_check() {
    let drain = Scenario::named("drain").unwrap();
    for shape in ["--publishers=2", "--queues=2"] {
        drain.workload(&[shape]).unwrap();
        let error = drain.workload(&[shape, "--count=4"]).unwrap_err();
        assert!(error.to_string().contains("needs one publisher"));
    }
}

#[test]
fn the_seen_set_agrees_with_a_plain_set() {
    let mut random = fastrand::Rng::with_seed(5);
    let (mut seen, mut model) = (Seen::default(), BTreeSet::new());
    for step in 0..1000 {
        let start = random.u64(..300).saturating_add(step * 3).saturating_sub(150);
        let longest = if random.bool() { 3 } else { 150 };
        let range = start..start + random.u64(..longest);
        let repeats = range.clone().filter(|&number| !model.insert(number)).count();
        assert_eq!(seen.insert(range), repeats as u64);
        assert_eq!(seen.contains(step * 3), model.contains(&(step * 3)));
        assert_eq!(seen.len(), model.len() as u64);
        assert_eq!(seen.end(), model.last().map_or(0, |last| last + 1));
        let run = model.iter().zip(0..).take_while(|(number, index)| *number == index).count();
        assert_eq!(seen.first_missing(), run as u64);
    }
}
