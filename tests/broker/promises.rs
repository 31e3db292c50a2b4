//! The promises about order and visibility, where shards could race. Connections and queues are
//! spread over the shards, so each test goes round enough of both to cross every way.

use std::thread;

use shardmq::amqp::Method;

use crate::support::frames::*;
use crate::support::{Broker, Client, Received};

const ROUNDS: usize = 40;
const QUEUES: [&str; 4] = ["a", "b", "c", "d"];

fn clients(broker: &Broker) -> [Client; 4] {
    let mut clients = [(); 4].map(|()| broker.client());
    for queue in QUEUES {
        clients[0].declare(queue, PLAIN);
    }
    clients
}

/// Every choice of two clients and a queue.
fn crossings(broker: &Broker, mut round: impl FnMut(&mut Client, &mut Client, &str)) {
    let mut clients = clients(broker);
    for (first, second) in (0..16).map(|pair| (pair / 4, pair % 4)).filter(|(a, b)| a != b) {
        let [first, second] = clients.get_disjoint_mut([first, second]).unwrap();
        QUEUES.iter().for_each(|queue| round(first, second, queue));
    }
}

fn summary(messages: &[Received]) -> Vec<(&str, bool)> {
    messages.iter().map(|message| (message.text(), message.redelivered())).collect()
}

fn each_publishers_messages_reach_every_queue_in_order(broker: &Broker) {
    const EACH: u32 = 2000;
    let mut consumers = clients(broker);
    for (consumer, queue) in consumers.iter_mut().zip(QUEUES) {
        consumer.call(1, bind(queue, "amq.fanout", "", PLAIN));
        consumer.call(1, consume(queue, "", NO_ACK));
    }
    thread::scope(|scope| {
        for source in 0..3 {
            let mut publisher = broker.client();
            scope.spawn(move || {
                for number in 0..EACH {
                    let body = [&[source][..], &number.to_be_bytes()].concat();
                    publisher.publish("amq.fanout", "", TRANSIENT, &body);
                }
                publisher.close();
            });
        }
        for consumer in &mut consumers {
            let mut next = [0u32; 3];
            for Received { body, .. } in consumer.deliveries(3 * EACH as usize) {
                assert_eq!(body[1..], next[usize::from(body[0])].to_be_bytes());
                next[usize::from(body[0])] += 1;
            }
        }
    });
}

fn a_channel_sees_its_own_publishes(broker: &Broker) {
    crossings(broker, |client, _, queue| {
        client.fill(queue, 3);
        assert_eq!(client.depth(queue), 3);
        client.fill(queue, 2);
        assert_eq!(
            client.call(1, purge(queue)).method(),
            Method::QueuePurgeOk { message_count: 5 }
        );
        client.publish("", queue, TRANSIENT, b"own");
        assert_eq!(client.get(queue, true).unwrap().text(), "own");
    });
}

fn a_declare_a_bind_and_an_unbind_hold_everywhere_once_answered(broker: &Broker) {
    crossings(broker, |first, second, _| {
        first.declare("new", PLAIN);
        second.publish("", "new", TRANSIENT, b"declared");
        first.call(1, bind("new", "amq.direct", "key", PLAIN));
        second.publish("amq.direct", "key", TRANSIENT, b"bound");
        assert_eq!(second.depth("new"), 2);
        let (queue, exchange, arguments) = (b"new", b"amq.direct", Default::default());
        first.call(1, Method::QueueUnbind { queue, exchange, routing_key: b"key", arguments });
        second.publish("amq.direct", "key", TRANSIENT, b"unbound");
        assert_eq!(second.depth("new"), 2);
        first.call(1, delete("new"));
        assert_eq!(second.refused(declare("new", PASSIVE)).code, 404);
    });
}

fn a_purge_and_a_cancel_hold_everywhere_once_answered(broker: &Broker) {
    crossings(broker, |first, second, queue| {
        first.fill(queue, 3);
        first.call(1, purge(queue));
        assert_eq!(second.depth(queue), 0);
        first.call(1, consume(queue, "tag", NO_ACK));
        first.call(1, Method::BasicCancel { consumer_tag: b"tag", nowait: false });
        second.fill(queue, 1);
        assert_eq!(second.drain(queue).len(), 1);
    });
}

fn a_closed_channels_messages_are_back_in_place_once_it_is_answered(broker: &Broker) {
    crossings(broker, |first, second, queue| {
        first.fill(queue, 4);
        first.call(1, qos(3, false));
        first.call(1, consume(queue, "tag", PLAIN));
        let tag = first.deliveries(3)[1].tag();
        first.call(1, Method::BasicCancel { consumer_tag: b"tag", nowait: false });
        first.send(1, ack(tag, false));
        first.publish("", queue, TRANSIENT, b"last");
        first.call(1, CLOSE_CHANNEL);
        let expected = [("0", true), ("2", true), ("3", false), ("last", false)];
        assert_eq!(summary(&second.drain(queue)), expected);
        first.open_channel(1);
    });
}

fn a_commit_holds_everywhere_once_answered(broker: &Broker) {
    crossings(broker, |first, second, queue| {
        first.call(1, Method::TxSelect {});
        first.fill(queue, 1);
        first.call(1, Method::TxCommit {});
        assert_eq!(second.depth(queue), 1);
        let delivery_tag = first.get(queue, false).unwrap().tag();
        first.send(1, Method::BasicReject { delivery_tag, requeue: true });
        first.call(1, Method::TxCommit {});
        assert_eq!(summary(&second.drain(queue)), [("0", true)]);
    });
}

fn an_exclusive_name_is_free_once_its_connections_close_is_answered(broker: &Broker) {
    let mut owner = broker.client();
    for _ in 0..ROUNDS {
        let successor = broker.client();
        owner.declare("mine", EXCLUSIVE);
        assert_eq!(owner.depth("mine"), 0);
        owner.fill("mine", 1);
        std::mem::replace(&mut owner, successor).close();
    }
}

fn consumers_that_vanish_lose_and_reorder_nothing(broker: &Broker) {
    let [mut observer, ..] = clients(broker);
    observer.fill("a", 200);
    let mut seen = 0;
    for round in 1..=ROUNDS {
        let mut doomed = broker.client();
        doomed.call(1, qos(round as u16, false));
        doomed.call(1, consume("a", "", PLAIN));
        seen = doomed.deliveries(round).len();
    }
    broker.await_metric("rabbitmq_connections", 1);
    crate::support::eventually("all are back", || observer.depth("a") == 200);
    for (number, message) in observer.drain("a").iter().enumerate() {
        assert_eq!(message.text(), number.to_string());
        assert!(message.redelivered() || number >= seen);
    }
}

fn no_delivery_follows_a_cancel_ok_and_none_is_lost(broker: &Broker) {
    crossings(broker, |publisher, consumer, queue| {
        consumer.call(1, consume(queue, "tag", NO_ACK));
        publisher.fill(queue, 20);
        consumer.call(1, Method::BasicCancel { consumer_tag: b"tag", nowait: false });
        let delivered = consumer.take_skipped().len();
        assert_eq!(publisher.drain(queue).len() + delivered, 20);
        consumer.depth(queue);
        assert!(consumer.take_skipped().is_empty());
    });
}

fn a_connection_keeps_its_channels_and_modes_when_it_starts_to_consume(broker: &Broker) {
    let mut clients = [(); 4].map(|()| broker.client());
    clients[0].declare("q", PLAIN);
    for client in &mut clients {
        client.open_channel(2);
        client.select_confirms();
        client.fill("q", 3);
        client.await_confirms(3);
        let qos = Method::BasicQos { prefetch_size: 0, prefetch_count: 2, global: true };
        client.write(&methods(2, &[qos, consume("q", "c", PLAIN)]));
        assert!(client.deliveries(2).iter().all(|delivery| delivery.channel == 2));
        client.publish("", "q", TRANSIENT, b"after");
        assert_eq!(client.confirmed(), 4);
    }
    assert_eq!(clients[0].depth("q"), 8);
    let busiest = |line: &str| line.starts_with("shardmq_connections{") && line.ends_with(" 4");
    assert!(broker.metrics().lines().any(busiest), "they are all with the queue");
    broker.await_metric("rabbitmq_channels", 8);
}

fn thousands_of_exclusive_queues_end_with_their_connection(broker: &Broker) {
    let (mut owner, mut other) = (broker.client(), broker.client());
    owner.call(1, declare_exchange("events", "topic", AUTO_DELETE));
    let declared = |number| {
        let name = format!("q.{number}");
        methods(1, &[declare(&name, EXCLUSIVE | NOWAIT), bind(&name, "events", &name, NOWAIT)])
    };
    owner.write(&(0..5000).map(declared).collect::<Vec<_>>().concat());
    owner.publish("events", "q.4321", TRANSIENT, b"");
    assert_eq!(owner.depth("q.4321"), 1);
    broker.await_metric("rabbitmq_queues", 5000);
    owner.send(0, CLOSE_CONNECTION);
    other.declare("meanwhile", PLAIN);
    owner.expect("connection.close-ok");
    assert_eq!(other.refused(declare_exchange("events", "topic", PASSIVE)).code, 404);
    for name in ["q.0", "q.4321", "q.4999"] {
        assert_eq!(other.refused(declare(name, PASSIVE)).code, 404);
    }
    broker.await_metric("rabbitmq_queues", 1);
    broker.await_metric("rabbitmq_queue_messages", 0);
}

on_one_and_four_shards! {
    each_publishers_messages_reach_every_queue_in_order,
    a_channel_sees_its_own_publishes,
    a_declare_a_bind_and_an_unbind_hold_everywhere_once_answered,
    a_purge_and_a_cancel_hold_everywhere_once_answered,
    a_closed_channels_messages_are_back_in_place_once_it_is_answered,
    a_commit_holds_everywhere_once_answered,
    an_exclusive_name_is_free_once_its_connections_close_is_answered,
    consumers_that_vanish_lose_and_reorder_nothing,
    no_delivery_follows_a_cancel_ok_and_none_is_lost,
    a_connection_keeps_its_channels_and_modes_when_it_starts_to_consume,
    thousands_of_exclusive_queues_end_with_their_connection,
}
