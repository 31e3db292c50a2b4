//! Time to live, of messages and of queues.

use super::*;

fn expiring(ttl: &str) -> Properties<'_> {
    Properties { expiration: Some(ttl.as_bytes()), ..Properties::default() }
}

fn messages_expire_unattended_and_are_counted(broker: &Broker) {
    let mut client = broker.client();
    queue(&mut client, "q", &[("x-message-ttl", Value::I8(20))]);
    client.declare("plain", PLAIN);
    client.fill("q", 5000);
    send(&mut client, "plain", expiring("20"), "");
    await_count(broker, "expired_dropped", 5001);
    assert_eq!([client.depth("q"), client.depth("plain")], [0, 0]);
}

fn the_shorter_of_two_ttls_counts_and_one_beyond_32_bits_does_not_wrap(broker: &Broker) {
    let mut client = with_grave(broker, &[("x-message-ttl", Value::I64((1 << 32) + 1))]);
    send(&mut client, "q", expiring("30"), "short");
    send(&mut client, "q", expiring("4294967297"), "long");
    send(&mut client, "q", Properties::default(), "queue's");
    let dead = collect(&mut client, "grave", 1);
    assert_eq!((dead[0].text(), deaths(&dead[0])), ("short", vec!["q expired 1".to_owned()]));
    assert_eq!(Properties::parse(&dead[0].properties).unwrap().expiration, None);
    assert_eq!(texts(&client.drain("q")), ["long", "queue's"]);
}

fn an_expired_message_behind_a_live_one_is_never_delivered(broker: &Broker) {
    let mut client = with_grave(broker, &[]);
    for (ttl, body) in [("600000", "a"), ("0", "b"), ("0", "c"), ("600000", "d")] {
        send(&mut client, "q", expiring(ttl), body);
    }
    assert_eq!(client.depth("q"), 4);
    client.call(1, consume("q", "", NO_ACK));
    assert_eq!(texts(&client.deliveries(2)), ["a", "d"]);
    assert_eq!(texts(&collect(&mut client, "grave", 2)), ["b", "c"]);
}

fn a_ttl_of_zero_serves_only_the_consumers_that_have_room(broker: &Broker) {
    let mut client = with_grave(broker, &[("x-message-ttl", Value::I32(0))]);
    let mut worker = broker.client();
    subscribe(&mut worker, "q", 2, 0);
    client.fill("q", 5);
    assert_eq!(texts(&worker.deliveries(2)), ["0", "1"]);
    assert_eq!(texts(&collect(&mut client, "grave", 3)), ["2", "3", "4"]);
    worker.send(1, reject(1, true));
    assert_eq!(texts(&collect(&mut client, "grave", 1)), ["0"]);
}

fn a_queue_expires_only_once_its_consumers_have_gone(broker: &Broker) {
    let mut client = broker.client();
    let lease = table(&[("x-expires", Value::I16(300))]);
    let declare = |name| declare_with(name, NOWAIT, lease.as_table());
    client.write(&methods(1, &[declare("used"), consume("used", "c", NOWAIT), declare("idle")]));
    client.fill("idle", 3);
    await_count(broker, "deleted", 3);
    assert_eq!(client.consumers("used"), 1);
    client.call(1, Method::BasicCancel { consumer_tag: b"c", nowait: false });
    broker.await_metric("rabbitmq_queues", 0);
}

on_one_and_four_shards! {
    messages_expire_unattended_and_are_counted,
    the_shorter_of_two_ttls_counts_and_one_beyond_32_bits_does_not_wrap,
    an_expired_message_behind_a_live_one_is_never_delivered,
    a_ttl_of_zero_serves_only_the_consumers_that_have_room,
    a_queue_expires_only_once_its_consumers_have_gone,
}
