//! Direct reply-to.

use shardmq::amqp::{Method, Properties, write_content};

use crate::support::frames::*;
use crate::support::{Broker, Client, eventually, noise};

const PSEUDO: &str = "amq.rabbitmq.reply-to";

on_one_and_four_shards!(
    each_requester_gets_its_own_replies_in_order,
    a_request_may_follow_its_consume_without_waiting,
    a_name_lasts_as_long_as_its_consumer,
    a_channel_has_one_reply_consumer_at_a_time,
    nobody_can_take_or_disturb_the_replies,
    a_mandatory_reply_is_confirmed_and_not_returned_even_when_too_late,
);

fn asking(reply_to: &str) -> Vec<u8> {
    let (reply_to, correlation_id) = (Some(reply_to.as_bytes()), Some(&b"id"[..]));
    Properties { reply_to, correlation_id, app_id: Some(b"app"), ..Properties::default() }.to_vec()
}

/// The name that a request from this client carries.
fn reply_name(client: &mut Client) -> String {
    let queue = client.declare("", EXCLUSIVE);
    client.publish("", &queue, &asking(PSEUDO), b"");
    reply_to(&client.get(&queue, true).unwrap().properties)
}

fn reply_to(properties: &[u8]) -> String {
    let name = Properties::parse(properties).unwrap().reply_to.unwrap();
    let name = String::from_utf8(name.to_vec()).unwrap();
    assert!(name.starts_with("amq.rabbitmq.reply-to.") && properties == asking(&name), "{name}");
    name
}

fn requester(broker: &Broker) -> (Client, String) {
    let mut client = broker.client();
    client.call(1, consume(PSEUDO, "replies", NO_ACK));
    let name = reply_name(&mut client);
    (client, name)
}

fn exists(client: &mut Client, name: &str) -> bool {
    client.send(1, declare(name, PASSIVE));
    let answer = client.receive().unwrap();
    let Some(closed) = answer.closed() else { return true };
    assert_eq!(closed.code, 404);
    client.send(1, Method::ChannelCloseOk {});
    client.open_channel(1);
    false
}

const CANCEL: Method<'static> = Method::BasicCancel { consumer_tag: b"replies", nowait: false };

fn each_requester_gets_its_own_replies_in_order(broker: &mut Broker) {
    let mut server = broker.client();
    server.declare("requests", PLAIN);
    server.call(1, consume("requests", "", NO_ACK));
    let mut clients: Vec<_> = (0..5).map(|_| requester(broker).0).collect();
    let bodies = |seed| [3, 0, 300_000, 5000].map(|len| noise(seed, len));
    for (seed, client) in (0..).zip(&mut clients) {
        bodies(seed).iter().for_each(|body| client.publish("", "requests", &asking(PSEUDO), body));
    }
    for request in server.deliveries(20) {
        server.publish("", &reply_to(&request.properties), PERSISTENT, &request.body);
    }
    for (seed, client) in (0..).zip(&mut clients) {
        assert!(client.deliveries(4).into_iter().map(|reply| reply.body).eq(bodies(seed)));
    }
}

fn a_request_may_follow_its_consume_without_waiting(broker: &mut Broker) {
    let mut client = broker.client();
    let opening =
        [declare("q", NOWAIT), declare(PSEUDO, NOWAIT), consume("", "replies", NO_ACK | NOWAIT)];
    client.write(&[methods(1, &opening), message(1, "", "q", &asking(PSEUDO), b"")].concat());
    let name = reply_to(&client.get("q", true).unwrap().properties);
    broker.client().publish("", &name, TRANSIENT, b"reply");
    let reply = client.delivery();
    assert!(matches!(reply.method(), Method::BasicDeliver { consumer_tag: b"replies", .. }));
}

fn a_name_lasts_as_long_as_its_consumer(broker: &mut Broker) {
    let mut observer = broker.client();
    assert_eq!((observer.depth(PSEUDO), observer.consumers(PSEUDO)), (0, 1));
    assert_eq!(observer.declare(PSEUDO, DURABLE), PSEUDO);
    for (channel, end) in [(1, CANCEL), (1, CLOSE_CHANNEL), (0, CLOSE_CONNECTION)] {
        let (mut client, name) = requester(broker);
        assert_eq!(
            (observer.declare(&name, DURABLE), observer.consumers(&name)),
            (name.clone(), 1)
        );
        client.call(channel, end);
        assert!(!exists(&mut observer, &name));
        assert_eq!(observer.refused(declare(&name, PLAIN)).code, 404);
    }
    let (_, name) = requester(broker);
    eventually("the name is gone with its socket", || !exists(&mut observer, &name));
}

fn a_channel_has_one_reply_consumer_at_a_time(broker: &mut Broker) {
    let (mut client, first) = requester(broker);
    client.open_channel(2);
    client.call(2, consume(PSEUDO, "replies", NO_ACK));
    client.call(1, CANCEL);
    client.call(1, consume(PSEUDO, "replies", NO_ACK));
    assert_ne!(reply_name(&mut client), first);
    let refusal = client.refused(consume(PSEUDO, "second", NO_ACK));
    assert_eq!(refusal.text, "PRECONDITION_FAILED - reply consumer already set");

    // An ordinary consumer that takes over the tag does not stand in for it.
    client.call(1, consume(PSEUDO, "replies", NO_ACK));
    client.call(1, CANCEL);
    client.declare("q", PLAIN);
    client.call(1, consume("q", "replies", NO_ACK));
    client.publish("", "q", &asking(PSEUDO), b"");
    assert_eq!(client.closed().text, "PRECONDITION_FAILED - fast reply consumer does not exist");
}

fn nobody_can_take_or_disturb_the_replies(broker: &mut Broker) {
    let (mut client, name) = requester(broker);
    let mut other = broker.client();
    assert_eq!(other.refused(consume(&name, "", NO_ACK)).code, 406);
    assert_eq!(other.refused(bind(&name, "amq.fanout", "", PLAIN)).code, 403);
    for party in [&mut other, &mut client] {
        party.call(1, purge(&name));
        party.call(1, delete(&name));
    }
    other.publish("", &name, TRANSIENT, b"reply");
    assert_eq!(client.delivery().text(), "reply");
    other.send(1, Method::BasicGet { queue: name.as_bytes(), no_ack: true });
    assert_eq!(other.closed().code, 540);
    assert!(client.refused(consume(&name, "", NO_ACK)).text.contains("multiple consumers"));
}

fn a_mandatory_reply_is_confirmed_and_not_returned_even_when_too_late(broker: &mut Broker) {
    let (mut client, name) = requester(broker);
    let mut server = broker.client();
    server.select_confirms();
    let routing_key = name.as_bytes();
    let publish =
        Method::BasicPublish { exchange: b"", routing_key, mandatory: true, immediate: false };
    let mut reply = method(1, publish);
    write_content(&mut reply, 1, TRANSIENT, b"reply", FRAME_MAX);
    server.write(&reply);
    server.expect("basic.ack");
    assert_eq!(client.delivery().text(), "reply");
    client.call(1, CANCEL);
    server.write(&reply);
    server.expect("basic.ack");
    let page = broker.metrics();
    let samples = page.lines().filter(|line| line.starts_with("shardmq_replies_dropped"));
    let counts = samples.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap());
    assert_eq!(counts.sum::<u64>(), 1);
}

#[test]
fn replies_that_are_not_read_go_to_disk_and_block_nobody() {
    const COUNT: usize = 1500;
    let broker = Broker::start(2, &["--memory-limit", "32MiB"]);
    let (mut client, name) = requester(&broker);
    let (mut server, body) = (broker.client(), noise(1, 64 << 10));
    server.select_confirms();
    (0..COUNT).for_each(|_| server.publish("", &name, TRANSIENT, &body));
    server.await_confirms(COUNT as u64);
    let mut files = std::fs::read_dir(broker.data_dir()).unwrap().map(|file| file.unwrap().path());
    assert!(files.any(|path| path.extension().is_some_and(|kind| kind == "scratch")));
    assert!((0..COUNT).all(|_| client.delivery().body == body));
}
