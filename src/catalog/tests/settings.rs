//! From arguments to settings, or to RabbitMQ 4.2.5's refusal of them.

use super::*;
use crate::amqp::Value::{self, Bool, I8, I32, I64, U8};

type Entries<'a> = &'a [(&'a str, Value<'a>)];

const QUORUM: (&str, Value<'_>) = ("x-queue-type", Value::LongStr(b"quorum"));
const DEAD_LETTERS: (&str, Value<'_>) = ("x-dead-letter-exchange", Value::LongStr(b"x"));

fn table(entries: Entries<'_>) -> TableBuf {
    entries.iter().copied().collect()
}

fn declare(rig: &mut Rig, flags: &str, entries: Entries<'_>) -> Result<Declared, String> {
    let reply = rig.call(1, vec![queue_with("q", flags, table(entries))]);
    reply.map(Option::unwrap).map_err(|it| it.fault.text.replace("queue 'q' in vhost '/'", "Q"))
}

fn settings(entries: Entries<'_>) -> QueueSettings {
    declare(&mut Rig::new(), "d", entries).unwrap().queue.settings().clone()
}

#[test]
fn every_argument_reaches_its_setting() {
    let all = settings(&[
        ("x-dead-letter-routing-key", "k".into()),
        DEAD_LETTERS,
        ("x-message-ttl", I64(1 << 35)),
        ("x-expires", U8(2)),
        ("x-max-length", I8(0)),
        ("x-max-length-bytes", I32(4)),
        ("x-overflow", "reject-publish-dlx".into()),
        ("x-max-priority", U8(255)),
        ("x-single-active-consumer", Bool(true)),
        ("x-consumer-timeout", I8(6)),
    ]);
    let routing_key = Some(b"k"[..].into());
    let expected = QueueSettings {
        kind: QueueKind::Classic,
        message_ttl_ms: Some(1 << 35),
        expires_ms: Some(2),
        dead_letter: Some(DeadLetter { exchange: "x".into(), routing_key, insistent: false }),
        max_length: Some(0),
        max_bytes: Some(4),
        overflow: Overflow::RejectPublishDlx,
        max_priority: 255,
        single_active_consumer: true,
        delivery_limit: None,
        consumer_timeout_ms: Some(6),
    };
    assert_eq!(all, expected);
    assert_eq!(settings(&[("x-max-priority", I8(0))]).max_priority, 1);
}

#[test]
fn a_queue_with_only_idle_arguments_holds_no_settings() {
    let idle = [("x-queue-mode", "lazy".into()), ("x-queue-type", "classic".into()), ("y", I8(1))];
    let queue = declare(&mut Rig::new(), "", &idle).unwrap().queue;
    assert_eq!((&queue.settings, queue.settings()), (&None, &QueueSettings::default()));
}

#[test]
fn a_quorum_queue_has_a_default_limit_only_with_somewhere_to_send_the_message() {
    let limit = |entries: Entries<'_>| settings(entries).delivery_limit;
    assert_eq!(limit(&[QUORUM]), None);
    assert_eq!(limit(&[QUORUM, DEAD_LETTERS]), Some(20));
    assert_eq!(limit(&[QUORUM, ("x-delivery-limit", I8(0))]), Some(0));
    assert_eq!(limit(&[QUORUM, DEAD_LETTERS, ("x-delivery-limit", I8(-1))]), None);
}

#[test]
fn dead_lettering_insists_only_with_its_strategy_and_rejected_publishes() {
    for (strategy, overflow, expected) in [
        ("at-least-once", "reject-publish", (true, Overflow::RejectPublish)),
        ("at-most-once", "reject-publish", (false, Overflow::RejectPublish)),
        ("at-least-once", "drop-head", (false, Overflow::DropHead)),
        ("at-least-once", "reject-publish-dlx", (false, Overflow::DropHead)),
    ] {
        let strategy = ("x-dead-letter-strategy", strategy.into());
        let found = settings(&[QUORUM, DEAD_LETTERS, strategy, ("x-overflow", overflow.into())]);
        assert_eq!((found.dead_letter.unwrap().insistent, found.overflow), expected);
    }
}

#[test]
fn a_bad_value_is_refused_with_its_problem() {
    let long = Value::LongStr(&[b'a'; 256]);
    for (name, value, problem) in [
        ("x-expires", I8(0), "{value_zero,0}"),
        ("x-message-ttl", I8(-1), "{value_negative,-1}"),
        ("x-message-ttl", I64(315_360_000_001), "{value_too_large,315360000001}"),
        ("x-max-length", "1".into(), "\"expected integer, got longstr\""),
        ("x-max-priority", I32(256), "{max_value_exceeded,256}"),
        ("x-overflow", "no".into(), "invalid_overflow"),
        ("x-queue-mode", "no".into(), "\"unsupported queue mode 'no'\""),
        ("x-queue-version", I8(3), "\"unsupported queue version '3'\""),
        ("x-single-active-consumer", I8(1), "{unacceptable_type,byte}"),
        ("x-dead-letter-routing-key", "k".into(), "routing_key_but_no_dlx_defined"),
        ("x-dead-letter-routing-key", long, "\"longer than 255 bytes\""),
        ("x-dead-letter-exchange", long, "\"longer than 255 bytes\""),
    ] {
        let text = declare(&mut Rig::new(), "", &[(name, value)]).unwrap_err();
        assert_eq!(text, format!("invalid arg '{name}' for Q: {problem}"));
    }
}

#[test]
fn of_several_mistakes_the_one_that_rabbitmq_checks_first_is_named() {
    let (limit, priority) = (("x-delivery-limit", I8(1)), ("x-max-priority", I8(1)));
    let cases: [(_, Entries<'_>, _); 7] = [
        (
            "",
            &[("x-expires", I8(0)), ("x-dead-letter-exchange", I8(1))],
            "invalid type 'byte' for arg 'x-dead-letter-exchange' in Q",
        ),
        ("", &[limit, ("x-expires", I8(0))], "invalid arg 'x-expires' for Q: {value_zero,0}"),
        (
            "",
            &[("x-max-age", "1h".into()), limit],
            "invalid arg 'x-delivery-limit' for Q of queue type rabbit_classic_queue",
        ),
        (
            "",
            &[QUORUM, priority],
            "invalid arg 'x-max-priority' for Q of queue type rabbit_quorum_queue",
        ),
        ("ea", &[QUORUM], "invalid property 'auto-delete' for Q"),
        ("de", &[QUORUM], "invalid property 'exclusive-owner' for Q"),
        ("", &[QUORUM], "invalid property 'non-durable' for Q"),
    ];
    for (flags, entries, text) in cases {
        assert_eq!(declare(&mut Rig::new(), flags, entries).unwrap_err(), text);
    }
    let unnamed = QueueSpec::new(b"", true, false, false, table(&[QUORUM]).as_table());
    let text = "Cannot declare a server-named queue for type rabbit_quorum_queue";
    assert_eq!(unnamed.unwrap_err().text, text);
}

#[test]
fn a_redeclare_compares_what_the_existing_type_takes_in_that_types_order() {
    let (ttl, length) = (("x-message-ttl", I8(1)), ("x-max-length", I8(1)));
    let classic = ("x-queue-type", "classic".into());
    for (kind, first, ignored) in
        [(classic, "x-message-ttl", "x-delivery-limit"), (QUORUM, "x-max-length", "x-max-priority")]
    {
        let rig = &mut Rig::new();
        declare(rig, "d", &[kind, ttl, length]).unwrap();
        let text = declare(rig, "d", &[kind]).unwrap_err();
        assert!(text.starts_with(&format!("inequivalent arg '{first}'")), "{text}");
        let (wider, timeout) = (("x-message-ttl", I64(1)), ("x-consumer-timeout", I8(1)));
        let same = declare(rig, "d", &[length, wider, kind, timeout, (ignored, I8(1))]);
        assert!(!same.unwrap().created);
    }
}

#[test]
fn a_consumer_has_a_priority_and_its_other_arguments_are_validated() {
    let queue = declare(&mut Rig::new(), "", &[("x-consumer-timeout", I8(9))]).unwrap().queue;
    let parse = |entries: Entries<'_>| ConsumerSettings::parse(table(entries).as_table(), &queue);
    assert_eq!(parse(&[]), Ok(ConsumerSettings { priority: 0 }));
    let own = parse(&[("x-priority", I8(-3)), ("x-consumer-timeout", I8(20))]);
    assert_eq!(own, Ok(ConsumerSettings { priority: -3 }));
    for (name, ending) in [
        ("x-priority", "\"expected integer, got longstr\""),
        ("x-stream-offset", "of queue type rabbit_classic_queue"),
    ] {
        assert!(parse(&[(name, "first".into())]).unwrap_err().text.ends_with(ending));
    }
}

#[test]
fn a_delay_is_a_positive_number_in_any_form_and_at_most_ten_years() {
    for (value, expected) in [
        (I8(5), Some(5)),
        (I64(1 << 33), Some(1 << 33)),
        (I64(i64::MAX), Some(315_360_000_000)),
        ("+70".into(), Some(70)),
        ("99999999999999999999999".into(), Some(315_360_000_000)),
        (Value::F32(2.9), Some(2)),
        (Value::F64(f64::NAN), None),
        (I32(0), None),
        (I32(-5), None),
        ("-5".into(), None),
        ("soon".into(), None),
        (Bool(true), None),
    ] {
        assert_eq!(delay_ms(table(&[("x-delay", value)]).as_table()), expected, "{value:?}");
    }
}
