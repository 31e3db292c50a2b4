//! The `CC` and `BCC` headers, which give a message further routing keys.

use shardmq::amqp::{ArrayBuf, Method, Properties, TableBuf, Value, write_content};

use crate::support::frames::*;
use crate::support::{Broker, Client, noise};

on_one_and_four_shards!(
    each_queue_gets_one_copy_and_none_sees_bcc,
    neighbours_with_the_same_key_are_routed_by_their_own_copies,
    exchanges_match_every_key_and_never_the_bcc_header,
    a_return_comes_without_bcc_and_only_if_no_key_matched,
    copies_wait_for_a_commit,
    copies_survive_a_restart,
);

fn keys(names: &[&str]) -> ArrayBuf {
    names.iter().map(|name| Value::from(*name)).chain([Value::I32(7)]).collect()
}

/// Persistent, with these keys between two other headers.
fn properties(cc: &[&str], bcc: &[&str]) -> Vec<u8> {
    let mut headers = TableBuf::new().with("first", Value::I8(1));
    for (name, names) in [("BCC", bcc), ("CC", cc)].into_iter().filter(|(_, it)| !it.is_empty()) {
        headers.push(name, Value::Array(keys(names).as_array()));
    }
    headers.push("last", Value::Void);
    let (headers, message_id) = (Some(headers.as_table()), Some(&b"id"[..]));
    Properties { headers, delivery_mode: Some(2), message_id, ..Properties::default() }.to_vec()
}

fn with_queues(broker: &Broker) -> Client {
    let mut client = broker.client();
    for queue in ["a", "b", "c"] {
        client.declare(queue, DURABLE);
    }
    client
}

fn bodies(client: &mut Client, queue: &str) -> String {
    client.drain(queue).iter().map(|got| got.text()).collect()
}

fn each_queue_gets_one_copy_and_none_sees_bcc(broker: &mut Broker) {
    let mut client = with_queues(broker);
    for body in [0, 10, 100_000, 1 << 20].map(|len| noise(1, len)) {
        client.publish("", "a", &properties(&["b", "a", "none"], &["c", "b"]), &body);
        for queue in ["a", "b", "c"] {
            let [got] = &client.drain(queue)[..] else { panic!("{queue} has not just one") };
            assert_eq!(got.properties, properties(&["b", "a", "none"], &[]));
            assert!(matches!(got.method(), Method::BasicGetOk { routing_key: b"a", .. }));
            assert!(got.body == body);
        }
    }
}

fn neighbours_with_the_same_key_are_routed_by_their_own_copies(broker: &mut Broker) {
    let mut client = with_queues(broker);
    let copies: [(&[&str], &[&str]); 5] =
        [(&[], &[]), (&["b"], &[]), (&[], &[]), (&[], &["c"]), (&[], &[])];
    for key in ["a", "none"] {
        let messages = copies
            .iter()
            .zip(b'0'..)
            .map(|((cc, bcc), digit)| message(1, "", key, &properties(cc, bcc), &[digit]));
        client.write(&messages.collect::<Vec<_>>().concat());
    }
    assert_eq!(["a", "b", "c"].map(|queue| bodies(&mut client, queue)), ["01234", "11", "33"]);
}

fn exchanges_match_every_key_and_never_the_bcc_header(broker: &mut Broker) {
    let mut client = with_queues(broker);
    for (queue, pattern) in [("a", "x.*"), ("b", "#.y"), ("c", "z")] {
        client.call(1, bind(queue, "amq.topic", pattern, PLAIN));
    }
    client.publish("amq.topic", "none", &properties(&["x.1", "x.y"], &["z"]), b"t");

    for (queue, name) in [("a", "CC"), ("b", "BCC")] {
        let wanted = TableBuf::new().with(name, Value::Array(keys(&["k"]).as_array()));
        let mut binding = bind(queue, "amq.headers", "", PLAIN);
        if let Method::QueueBind { arguments, .. } = &mut binding {
            *arguments = wanted.as_table();
        }
        client.call(1, binding);
    }
    client.publish("amq.headers", "", &properties(&["k"], &["k"]), b"h");
    assert_eq!(["a", "b", "c"].map(|queue| bodies(&mut client, queue)), ["th", "t", "t"]);
}

fn a_return_comes_without_bcc_and_only_if_no_key_matched(broker: &mut Broker) {
    let mut client = with_queues(broker);
    for bcc in ["c", "missing"] {
        let publish = Method::BasicPublish {
            exchange: b"",
            routing_key: b"none",
            mandatory: true,
            immediate: false,
        };
        let mut frames = method(1, publish);
        write_content(&mut frames, 1, &properties(&["absent"], &[bcc]), bcc.as_bytes(), FRAME_MAX);
        client.write(&frames);
    }
    let returned = client.expect("basic.return");
    assert_eq!((returned.text(), &returned.properties), ("missing", &properties(&["absent"], &[])));
    assert_eq!(bodies(&mut client, "c"), "c");
}

fn copies_wait_for_a_commit(broker: &mut Broker) {
    let mut client = with_queues(broker);
    client.call(1, Method::TxSelect {});
    for (body, end) in [(b"0", Method::TxRollback {}), (b"1", Method::TxCommit {})] {
        client.publish("", "a", &properties(&["b"], &["c"]), body);
        assert_eq!(client.depth("c"), 0);
        client.call(1, end);
    }
    assert_eq!(["a", "b", "c"].map(|queue| bodies(&mut client, queue)), ["1"; 3]);
}

fn copies_survive_a_restart(broker: &mut Broker) {
    let mut client = with_queues(broker);
    client.select_confirms();
    client.publish("", "a", &properties(&["b"], &["c"]), b"kept");
    client.await_confirms(1);
    broker.kill();
    broker.restart(2, &[]);
    let mut client = broker.client();
    for queue in ["a", "b", "c"] {
        let got = client.get(queue, true).unwrap();
        assert_eq!((got.text(), &got.properties), ("kept", &properties(&["b"], &[])));
    }
}
