use shardmq::amqp::ArrayBuf;

use super::*;

const REORDERED: [u64; 4] = [0, 0, 1, 0];

fn set_headers(message: &mut Message, headers: &TableBuf) {
    let properties = Properties::parse(&message.properties).unwrap();
    message.properties = Properties { headers: Some(headers.as_table()), ..properties }.to_vec();
}

/// The verdict on one message, which goes to every consumer after a change.
fn verdict_of_one(flags: &str, change: impl Fn(&Plan, &mut Message)) -> [u64; 4] {
    let mut bench = Bench::new(flags);
    let mut message = bench.publish(0);
    change(&bench.plan, &mut message);
    (0..bench.checkers.len()).for_each(|consumer| bench.deliver(consumer, &message));
    bench.verdict(1)
}

#[test]
fn a_higher_priority_may_overtake_but_not_be_passed_or_lose_its_own_order() {
    let two = "--priorities 2";
    assert_eq!(verdict(two, 6, &[&[1, 3, 0, 5, 2, 4]]), CLEAN);
    assert_eq!(verdict(two, 3, &[&[0, 2, 1]]), REORDERED);
    assert_eq!(verdict(two, 4, &[&[3, 1, 0, 2]]), REORDERED);
    assert_eq!(verdict(two, 4, &[&[1, 3, 0]]), [1, 0, 0, 0]);
    assert_eq!(verdict(two, 4, &[&[1, 3, 0, 0, 2]]), [0, 1, 0, 0]);
}

#[test]
fn a_queue_that_ignores_priorities_in_a_backlog_is_caught() {
    let flags = "--priorities 2 --backlog 2 --ack batch --prefetch 1 --confirms 9";
    assert_eq!(verdict(flags, 4, &[&[0, 1, 3, 2]]), CLEAN);
    assert_eq!(verdict(flags, 4, &[&[0, 1, 2, 3]]), REORDERED);
}

#[test]
fn only_messages_with_different_delays_may_change_places() {
    let flags = "--exchange direct --delay 1ms..2ms";
    let plan = Bench::new(flags).plan;
    let mut order = Vec::from_iter(0..20);
    order.sort_by_key(|&sequence| plan.hold_ms(Stamp { publisher: 0, sequence, sent_ns: 0 }));
    assert!(!order.is_sorted());
    assert_eq!(verdict(flags, 20, &[&order]), CLEAN);
    assert_eq!(verdict("--exchange direct --delay 1ms", 2, &[&[1, 0]]), REORDERED);
    order.swap(0, 1);
    assert_eq!(verdict(flags, 20, &[&order]), REORDERED);
}

#[test]
fn a_delay_may_be_negated_or_removed_but_not_changed() {
    for (delay, expected) in [(Some(-7), CLEAN), (None, CLEAN), (Some(8), CORRUPTED)] {
        let headers = TableBuf::from_iter(delay.map(|delay| ("x-delay", Value::I32(delay))));
        let flags = "--exchange direct --delay 7ms";
        assert_eq!(verdict_of_one(flags, |_, it| set_headers(it, &headers)), expected);
    }
}

#[test]
fn a_hash_must_keep_each_key_to_one_queue_and_use_them_all() {
    let hash = "--exchange consistent-hash --queues 2 --keys";
    assert_eq!(verdict(&format!("{hash} 3"), 6, &[&[1, 4], &[0, 2, 3, 5]]), CLEAN);
    assert_eq!(verdict(&format!("{hash} 3"), 6, &[&[1], &[0, 2, 3, 4, 5]]), CORRUPTED);
    assert_eq!(verdict(&format!("{hash} 3"), 6, &[&[4, 1], &[0, 2, 3, 5]]), REORDERED);
    assert_eq!(verdict(&format!("{hash} 3"), 6, &[&[1], &[0, 2, 3, 5]]), [1, 0, 0, 0]);
    assert_eq!(verdict(&format!("{hash} 100"), 100, &[&Vec::from_iter(0..100)]), CORRUPTED);
}

#[test]
fn a_consumer_that_should_stand_by_must_receive_nothing() {
    let single = "--consumers 2 --queue-arg x-single-active-consumer=true";
    assert_eq!(verdict(single, 3, &[&[], &[0, 1, 2]]), CLEAN);
    assert_eq!(verdict(single, 3, &[&[2], &[0, 1]]), CORRUPTED);
    let ranked = "--consumers 2 --consumer-priorities --ack each --prefetch 2";
    assert_eq!(verdict(ranked, 3, &[&[2], &[0, 1]]), CLEAN);
    assert_eq!(verdict(ranked, 3, &[&[1], &[0, 2]]), CORRUPTED);
}

#[test]
fn a_dead_letter_must_carry_its_death() {
    let flags = "--exchange direct --dead-letter maxlen --queue-arg x-max-length=0";
    let dying = |reason: &'static str, deaths: usize| {
        move |plan: &Plan, message: &mut Message| {
            let keys = ArrayBuf::from_iter(["k0".into()]);
            let death = TableBuf::new()
                .with("time", Value::Timestamp(1))
                .with("count", Value::I32(1))
                .with("exchange", plan.published_to.as_str().into())
                .with("queue", plan.first_queue_name().as_str().into())
                .with("reason", reason.into())
                .with("routing-keys", Value::Array(keys.as_array()));
            let deaths = ArrayBuf::from_iter(vec![Value::Table(death.as_table()); deaths]);
            set_headers(message, &TableBuf::new().with("x-death", Value::Array(deaths.as_array())));
            message.exchange = plan.exchange.clone().into();
        }
    };
    assert_eq!(verdict_of_one(flags, dying("maxlen", 1)), CLEAN);
    for (reason, deaths) in [("expired", 1), ("maxlen", 0), ("maxlen", 2)] {
        assert_eq!(verdict_of_one(flags, dying(reason, deaths)), CORRUPTED);
    }
}

#[test]
fn a_delivery_keeps_its_cc_and_must_not_show_its_bcc() {
    let flags = "--exchange direct --queues 3 --cc";
    let keeping = |count: usize| {
        move |_: &Plan, message: &mut Message| {
            let headers = Properties::parse(&message.properties).unwrap().headers.unwrap();
            let kept = TableBuf::from_iter(headers.iter().take(count));
            set_headers(message, &kept);
        }
    };
    let verdicts = [0, 1, 2].map(|count| verdict_of_one(flags, keeping(count)));
    assert_eq!(verdicts, [[0, 0, 0, 3], CLEAN, [0, 0, 0, 3]]);
}

#[test]
fn a_requeued_message_must_come_on_both_legs_and_be_counted_once() {
    let flags = "--queue-arg x-queue-type=quorum --requeue --ack each";
    // Nothing is delivered on the first leg here, so that is always a loss.
    for (count, corrupted) in [(Some(1), 0), (Some(2), 1), (None, 1)] {
        let headers = TableBuf::from_iter(count.map(|it| ("x-delivery-count", Value::I64(it))));
        let verdict = verdict_of_one(flags, |_, message| {
            set_headers(message, &headers);
            message.redelivered = true;
        });
        assert_eq!(verdict, [1, 0, 0, corrupted]);
    }
}

#[test]
fn a_refused_message_must_not_arrive_and_an_accepted_one_must() {
    let cases: [(&[u64], _); 3] =
        [(&[0, 3], CLEAN), (&[0, 2, 3], [0, 1, 0, 0]), (&[0], [1, 0, 0, 0])];
    for (received, expected) in cases {
        let mut bench = Bench::new("--refusals --ack batch --prefetch 1 --confirms 9");
        [1, 2].into_iter().for_each(|sequence| bench.findings.refuse(0, sequence));
        received.iter().for_each(|&sequence| bench.deliver(0, &bench.publish(sequence)));
        assert_eq!(bench.verdict(4), expected);
    }
}

#[test]
fn a_message_from_a_stream_carries_its_offset_in_any_encoding() {
    let corrupted = |offset: Option<Value<'static>>, redelivered| {
        let mut bench = Bench::new("--stream --persistent --ack batch --prefetch 1");
        let mut message = Message { redelivered, ..bench.publish(0) };
        let headers = TableBuf::from_iter(offset.map(|offset| ("x-stream-offset", offset)));
        let sent = Properties::parse(&message.properties).unwrap();
        message.properties = Properties { headers: Some(headers.as_table()), ..sent }.to_vec();
        bench.deliver(0, &message);
        bench.verdict(1)[3]
    };
    let offsets = [Some(Value::I64(0)), Some(Value::I32(0)), Some(Value::I64(1)), None];
    assert_eq!(offsets.map(|offset| corrupted(offset, false)), [0, 0, 1, 1]);
    assert_eq!(corrupted(offsets[0], true), 1);
}
