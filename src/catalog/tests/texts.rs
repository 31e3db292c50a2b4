//! Refusals, word for word as RabbitMQ 4.2.5 gives them, except for features that we lack.

use super::*;
use crate::amqp::Value;
use Command::{Bind, Unbind};

fn argument(name: &str, value: Value<'_>) -> TableBuf {
    TableBuf::new().with(name, value)
}

fn rig() -> Rig {
    let mut rig = Rig::new();
    let lazy = queue_with("lazy", "", argument("x-queue-mode", "lazy".into()));
    let bound = [Bind(to_queue("x", "q", "")), Bind(to_queue("x", "mine", ""))];
    rig.call(1, vec![queue("q", ""), queue("mine", "e"), lazy, exchange("x", "direct", "")])
        .unwrap();
    rig.call(1, bound.into()).unwrap();
    rig
}

#[track_caller]
fn refused(command: Command, text: &str) {
    assert_eq!(rig().call(2, vec![command]).unwrap_err().fault.to_string(), text);
}

#[test]
fn a_redeclare_must_be_equivalent() {
    let mode = |mode: &str| argument("x-queue-mode", mode.into());
    for (command, field, subject, received, current) in [
        (queue("q", "d"), "durable", "queue 'q'", "'true'", "'false'"),
        (queue("q", "a"), "auto_delete", "queue 'q'", "'true'", "'false'"),
        (
            queue("lazy", ""),
            "x-queue-mode",
            "queue 'lazy'",
            "none",
            "the value 'lazy' of type 'longstr'",
        ),
        (
            queue_with("lazy", "", mode("default")),
            "x-queue-mode",
            "queue 'lazy'",
            "'default'",
            "'lazy'",
        ),
        (
            queue_with("q", "", argument("x-queue-version", Value::I8(2))),
            "x-queue-version",
            "queue 'q'",
            "the value '2' of type 'byte'",
            "none",
        ),
        (
            exchange("amq.match", "direct", ""),
            "type",
            "exchange 'amq.match'",
            "'direct'",
            "'headers'",
        ),
        (exchange("x", "direct", "i"), "internal", "exchange 'x'", "'true'", "'false'"),
    ] {
        let text = format!(
            "PRECONDITION_FAILED - inequivalent arg '{field}' for {subject} in vhost '/': \
             received {received} but current is {current}"
        );
        refused(command, &text);
    }
}

#[test]
fn differences_that_mean_nothing_do_not_fail_a_redeclare() {
    let mut rig = rig();
    let version = |value| queue_with("v", "", argument("x-queue-version", value));
    rig.call(1, vec![version(Value::I8(2)), exchange("amq.topic", "topic", "d")]).unwrap();
    for command in [
        version(Value::I64(2)),
        queue("mine", "ed"),
        queue_with("q", "", argument("x-queue-type", "classic".into())),
        queue_with("q", "", argument("colour", "red".into())),
    ] {
        assert!(!rig.call(1, vec![command]).unwrap().unwrap().created);
    }
}

#[test]
fn an_exclusive_queue_is_locked() {
    let locked = |name| {
        format!(
            "RESOURCE_LOCKED - cannot obtain exclusive access to locked queue '{name}' in vhost \
             '/'. It could be originally declared on another connection or the exclusive property \
             value does not match that of the original declaration."
        )
    };
    refused(queue("mine", "e"), &locked("mine"));
    refused(queue("q", "e"), &locked("q"));
    refused(Bind(to_queue("x", "mine", "k")), &locked("mine"));
    refused(Unbind(to_queue("x", "mine", "")), &locked("mine"));
}

#[test]
fn built_in_names_are_protected() {
    for command in [
        exchange("", "direct", "d"),
        delete("", false),
        Bind(to_queue("", "q", "k")),
        Unbind(to_exchange("x", "", "k")),
    ] {
        refused(command, "ACCESS_REFUSED - operation not permitted on the default exchange");
    }
    refused(
        exchange("amq.x", "direct", ""),
        "ACCESS_REFUSED - exchange name 'amq.x' contains reserved prefix 'amq.*'",
    );
    refused(
        delete("amq.nope", false),
        "ACCESS_REFUSED - deletion of system exchange 'amq.nope' in vhost '/' not allowed",
    );
}

#[test]
fn binding_needs_both_ends_and_deleting_needs_nothing() {
    refused(Bind(to_queue("nx", "nq", "")), "NOT_FOUND - no exchange 'nx' in vhost '/'");
    refused(Bind(to_queue("x", "nq", "")), "NOT_FOUND - no queue 'nq' in vhost '/'");
    refused(delete("x", true), "PRECONDITION_FAILED - exchange 'x' in vhost '/' in use");
    let absent = vec![
        Unbind(to_queue("nx", "nq", "")),
        Unbind(to_queue("x", "q", "other")),
        delete("nx", true),
        Command::DropQueues(vec![QueueId(99)]),
    ];
    assert_eq!(rig().call(2, absent), Ok(None));
}

#[test]
fn x_match_is_checked_by_headers_exchanges_only() {
    let bind = |source, mode| {
        Bind(BindingSpec { arguments: argument("x-match", mode), ..to_queue(source, "q", "") })
    };
    for (mode, problem) in [
        ("most".into(), "value <<\"most\">>; expected all, any, all-with-x, or any-with-x"),
        (Value::I8(5), "type byte (value 5); expected longstr"),
        (Value::Void, "type void (value undefined); expected longstr"),
    ] {
        refused(
            bind("amq.headers", mode),
            &format!("PRECONDITION_FAILED - Invalid x-match field {problem}"),
        );
        assert_eq!(rig().call(1, vec![bind("amq.direct", mode)]), Ok(None));
    }
}

#[test]
fn an_argument_that_asks_for_what_we_lack_is_refused() {
    for (name, value, problem) in [
        ("x-queue-type", "nope".into(), "\"unsupported queue type 'nope'\""),
        ("x-queue-type", Value::I8(1), "{unacceptable_type,byte}"),
    ] {
        let text = format!(
            "PRECONDITION_FAILED - invalid arg '{name}' for queue 'n' in vhost '/': {problem}"
        );
        refused(queue_with("n", "", argument(name, value)), &text);
    }
    let off = queue_with("n", "", argument("x-single-active-consumer", Value::Bool(false)));
    assert!(rig().call(1, vec![off]).unwrap().unwrap().created);
}

#[test]
fn names_from_the_wire_are_cleaned_or_refused() {
    let name = |name: &[u8]| {
        let spec = QueueSpec::new(name, false, false, false, Table::EMPTY);
        spec.map_or_else(|fault| fault.to_string(), |spec| spec.name.to_string())
    };
    assert_eq!(name(b"a\r\nb"), "ab");
    assert_eq!(name(b"a\xff"), "FRAME_ERROR - Malformed UTF-8 in shortstr");
    assert_eq!(
        name(b"am\nq.x"),
        "ACCESS_REFUSED - queue name 'amq.x' contains reserved prefix 'amq.*'"
    );
    assert!(name(b"\n").starts_with("amq.gen-") && name(b"") != name(b""));
    let unknown =
        ExchangeSpec::new(b"x", b"Direct", false, false, false, Table::EMPTY).unwrap_err();
    assert_eq!(unknown.to_string(), "PRECONDITION_FAILED - unknown exchange type 'Direct'");
}

#[test]
fn the_plugins_types_refuse_what_the_plugins_do() {
    let (hash, delay) = ("x-consistent-hash", "x-delayed-message");
    let (property, inner) = (argument("hash-property", "type".into()), "x-delayed-type");
    for (kind, arguments, text) in [
        (hash, property.clone(), "Unsupported property: type"),
        (delay, property.clone().with(inner, hash.into()), "Unsupported property: type"),
        (
            hash,
            property.with("hash-header", "h".into()),
            "hash-header and hash-property are mutually exclusive",
        ),
        (
            delay,
            TableBuf::new(),
            "Invalid argument, 'x-delayed-type' must be an existing exchange type",
        ),
        (
            delay,
            argument(inner, delay.into()),
            "Invalid argument, 'x-delayed-message' can't be used for 'x-delayed-type'",
        ),
        (delay, argument(inner, "nope".into()), "unknown exchange type 'nope'"),
    ] {
        refused(exchange_with("n", kind, "", arguments), &format!("PRECONDITION_FAILED - {text}"));
    }
    for (key, problem) in [("0", "greater than 0"), ("a", "an integer: <<\"a\">>")] {
        let commands = vec![delayed("n", hash, ""), Bind(to_queue("n", "q", key))];
        let fault = rig().call(1, commands).unwrap_err().fault;
        assert_eq!(fault.text, format!("The binding key must be {problem}"));
    }
}
