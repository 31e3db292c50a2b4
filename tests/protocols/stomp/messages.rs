//! Headers, bodies and receipts.

use shardmq::amqp::{Properties, TableBuf, Value};

use super::{Stomp, frame, start};
use crate::support::frames::DURABLE;
use crate::support::noise;

#[test]
fn headers_become_properties_and_come_back() {
    let broker = start(&[]);
    let headers = [
        ("content-type", "text/plain"),
        ("content-encoding", "utf-8"),
        ("persistent", "true"),
        ("priority", "3"),
        ("correlation-id", "c"),
        ("reply-to", "/queue/r"),
        ("expiration", "600000"),
        ("amqp-message-id", "m"),
        ("timestamp", "17"),
        ("type", "t"),
        ("user-id", "guest"),
        ("app-id", "a"),
        ("odd:\n", " a\\b\r\n"),
    ];
    let mut stomp = Stomp::connect(&broker);
    let sent = [&[("destination", "/queue/q")], &headers[..], &[("type", "ignored")]].concat();
    stomp.send("SEND", &sent);
    stomp.call("SEND", &sent);
    let table = TableBuf::new().with("odd:\n", " a\\b\r\n".into());
    let expected = Properties {
        content_type: Some(b"text/plain"),
        content_encoding: Some(b"utf-8"),
        headers: Some(table.as_table()),
        delivery_mode: Some(2),
        priority: Some(3),
        correlation_id: Some(b"c"),
        reply_to: Some(b"/queue/r"),
        expiration: Some(b"600000"),
        message_id: Some(b"m"),
        timestamp: Some(17),
        kind: Some(b"t"),
        user_id: Some(b"guest"),
        app_id: Some(b"a"),
        cluster_id: None,
    };
    let got = broker.client().get("q", true).unwrap();
    assert_eq!(Properties::parse(&got.properties).unwrap(), expected);
    stomp.subscribe("1", "/queue/q", &[]);
    let got = stomp.message();
    assert_eq!(headers.map(|(name, _)| (name, got.header(name))), headers);
}

#[test]
fn headers_from_amqp_cannot_forge_lines_or_frames_in_any_version() {
    let broker = start(&[]);
    let mut subscribers = ["1.0", "1.1", "1.2"].map(|version| {
        let mut stomp = Stomp::connect_with(&broker, &[("accept-version", version)]);
        stomp.subscribe("1", "/exchange/amq.fanout", &[]);
        stomp
    });
    let table = TableBuf::new()
        .with("content-length", "1".into())
        .with("ack", "forged".into())
        .with("url", "a:b\\\nack:x\n\n\0".into())
        .with("count", Value::I16(-2));
    let reply_to = Some(&b"r"[..]);
    let properties = Properties { headers: Some(table.as_table()), reply_to, ..Default::default() };
    let mut client = broker.client();
    client.publish("amq.fanout", "a/é\n", &properties.to_vec(), b"body");
    let escaped = "a:b\\\nack:x\n\n\u{fffd}";
    let literal = escaped.replace('\n', "\\n");
    for (stomp, url) in subscribers.iter_mut().zip([&literal, escaped, escaped]) {
        let got = stomp.message();
        assert_eq!([got.header("url"), got.header("count"), got.text()], [url, "-2", "body"]);
        assert_eq!(got.header("destination"), "/exchange/amq.fanout/a%2F%C3%A9%0A");
        assert_eq!([got.get("reply-to"), got.get("ack")], [Some("/reply-queue/r"), None]);
    }
}

#[test]
fn a_header_neither_hides_a_property_nor_passes_for_the_checked_user() {
    let broker = start(&[]);
    let (mut stomp, mut client) = (Stomp::connect(&broker), broker.client());
    stomp.subscribe("1", "/queue/q", &[]);
    let names = ["user-id", "type", "priority"];
    let table = TableBuf::from_iter(names.map(|name| (name, Value::from("header"))));
    let bare = Properties { headers: Some(table.as_table()), ..Default::default() };
    let full = Properties { user_id: Some(b"guest"), kind: Some(b"t"), priority: Some(3), ..bare };
    [bare, full].iter().for_each(|it| client.publish("", "q", &it.to_vec(), b""));
    let [bare, full] = stomp.messages();
    assert_eq!(names.map(|name| bare.get(name)), [None, Some("header"), Some("header")]);
    assert_eq!(names.map(|name| full.header(name)), ["guest", "t", "3"]);
    assert!(full.headers.iter().all(|(_, value)| value != "header"));
}

#[test]
fn frames_of_one_read_keep_their_own_headers_however_alike_they_are() {
    let broker = start(&[]);
    let mut stomp = Stomp::connect(&broker);
    stomp.subscribe("1", "/queue/q", &[]);
    let sent = [("a", "1"), ("a", "2"), ("a", "33"), ("b", "44"), ("b", "55"), ("a", "6")];
    let frames = sent.map(|(kind, body)| format!("SEND\ndestination:q\ntype:{kind}\n\n{body}\0"));
    // A frame that fails halfway changes nothing for those around it.
    let failing = "SEND\ndestination:/nowhere/x\ntype:c\n\n\0";
    stomp.write([&frames.concat(), failing, &frames[5]].concat().as_bytes());
    let got = Vec::from_iter((0..8).map(|_| stomp.receive().unwrap()));
    let messages = got.iter().filter(|it| it.command == "MESSAGE");
    let messages = Vec::from_iter(messages.map(|it| (it.header("type"), it.text())));
    assert_eq!(messages, [&sent[..], &sent[5..]].concat());
}

#[test]
fn bodies_of_any_size_and_bytes_arrive_whole_however_they_were_sent() {
    let broker = start(&[]);
    let [mut sender, mut receiver] = [(); 2].map(|()| Stomp::connect(&broker));
    receiver.subscribe("1", "/queue/q", &[]);
    let (to, mut client) = ([("destination", "/queue/q")], broker.client());
    for len in [0, 1, 1023, 1024, 20_000, 3_000_000] {
        let body = noise(1, len);
        sender.write(&frame("SEND", &to, &body));
        assert!(receiver.message().body == body);
        client.publish("", "q", Properties::NONE, &body);
        assert!(receiver.message().body == body);
        let text = "x".repeat(len);
        sender.write(format!("\r\nSEND\r\ndestination:q\r\n\r\n{text}\0").as_bytes());
        assert!(receiver.message().text() == text);
    }
    frame("SEND", &to, b"a\0b").chunks(1).for_each(|byte| sender.write(byte));
    assert_eq!(receiver.message().body, b"a\0b");
}

#[test]
fn receipts_keep_the_order_of_their_frames_and_what_they_vouch_for_survives_a_crash() {
    let mut broker = start(&[]);
    let mut stomp = Stomp::connect(&broker);
    let numbered = |number: usize| {
        let id = number.to_string();
        let (receipt, stored) = (("receipt", &*id), ("persistent", "true"));
        let unasked = frame("SEND", &[("destination", "/topic/none")], b"");
        let asked = match number % 50 {
            0 => frame("BEGIN", &[("transaction", &id), receipt], b""),
            odd if odd % 2 == 1 => frame("SEND", &[("destination", "q"), stored, receipt], b""),
            _ => frame("SEND", &[("destination", "/topic/none"), receipt], b""),
        };
        [unasked, asked].concat()
    };
    stomp.write(&(0..400).flat_map(numbered).collect::<Vec<_>>());
    for number in 0..400 {
        assert_eq!(stomp.expect("RECEIPT").header("receipt-id"), number.to_string());
    }
    broker.kill();
    broker.restart(1, &[]);
    assert_eq!(broker.client().depth("q"), 200);
}

#[test]
fn a_message_that_a_full_queue_refuses_gets_an_error_for_its_receipt() {
    let broker = start(&[]);
    let mut stomp = Stomp::connect(&broker);
    for id in ["1", "2"] {
        let limits = [("x-max-length", "1"), ("x-overflow", "reject-publish"), ("receipt", id)];
        stomp.publish("/queue/q", &limits, "");
    }
    stomp.expect("RECEIPT");
    assert_eq!(stomp.error("Message refused").header("receipt-id"), "2");
    stomp.call("BEGIN", &[("transaction", "t")]);
    stomp.publish("/queue/q", &[("transaction", "t")], "");
    stomp.send("COMMIT", &[("transaction", "t"), ("receipt", "3")]);
    assert_eq!(stomp.error("Message refused").header("receipt-id"), "3");
}

#[test]
fn a_backlog_is_delivered_in_order_after_the_receipt() {
    let broker = start(&[]);
    let mut client = broker.client();
    client.declare("q", DURABLE);
    client.fill("q", 20_000);
    assert_eq!(client.depth("q"), 20_000);
    let mut stomp = Stomp::connect(&broker);
    stomp.subscribe("1", "/amq/queue/q", &[]);
    (0..20_000).for_each(|number| assert_eq!(stomp.message().text(), number.to_string()));
}
