//! Legal but unusual orders of frames: pipelining, `nowait`, crossed closes.

use shardmq::amqp::Method;
use socket2::SockRef;

use crate::support::frames::*;
use crate::support::{Broker, Client};

const GET: Method<'_> = Method::BasicGet { queue: b"q", no_ack: true };
const OPEN: Method<'_> = Method::ChannelOpen {};

fn a_whole_conversation_can_come_in_one_write(broker: &Broker) {
    let mut client = Client::dial(broker.amqp);
    let conversation = [
        Client::handshake(FRAME_MAX, 0),
        methods(1, &[OPEN, declare("q", PLAIN)]),
        message(1, "", "q", TRANSIENT, b"x").repeat(2),
        methods(1, &[GET, CLOSE_CHANNEL, OPEN, GET]),
        method(0, CLOSE_CONNECTION),
    ];
    client.write(&conversation.concat());
    let expected = "connection.start connection.tune connection.open-ok channel.open-ok \
        queue.declare-ok basic.get-ok channel.close-ok channel.open-ok basic.get-ok \
        connection.close-ok";
    assert_eq!(client.rest().join(" "), expected);
}

fn nowait_methods_take_effect_in_order_and_are_not_answered(broker: &Broker) {
    let mut client = broker.client();
    let setup = [
        declare_exchange("x", "direct", NOWAIT),
        declare("q", NOWAIT),
        bind("", "x", "", NOWAIT),
        Method::QueuePurge { queue: b"", nowait: true },
        consume("", "tag", NOWAIT),
        Method::BasicCancel { consumer_tag: b"tag", nowait: true },
        Method::ConfirmSelect { nowait: true },
    ];
    client.write(&[methods(1, &setup), message(1, "x", "q", TRANSIENT, b"x")].concat());
    assert_eq!(client.expect("basic.ack").method(), ack(1, false));
    let teardown = [
        GET,
        Method::QueueDelete { queue: b"", if_unused: true, if_empty: true, nowait: true },
        Method::ExchangeDelete { exchange: b"x", if_unused: true, nowait: true },
        declare_exchange("x", "direct", PASSIVE),
    ];
    client.write(&methods(1, &teardown));
    client.expect("basic.get-ok");
    assert_eq!(client.expect("channel.close").closed().unwrap().code, 404);
}

fn the_first_error_among_nowait_methods_is_the_one_reported_and_ends_them(broker: &Broker) {
    let mut observer = broker.client();
    for next in [declare("after", NOWAIT), declare_exchange("x", "odd", NOWAIT)] {
        let mut client = broker.client();
        client.write(&methods(1, &[declare("before", NOWAIT), bind("", "none", "", NOWAIT), next]));
        let closed = client.closed();
        assert_eq!((closed.channel, closed.code, closed.cause), (1, 404, (50, 20)));
        observer.call(1, purge("before"));
        assert_eq!(observer.refused(declare("after", PASSIVE)).code, 404);
        observer.call(1, delete("before"));
    }
}

fn a_failed_channel_ignores_everything_until_its_close_is_answered(broker: &Broker) {
    let mut client = broker.client();
    client.declare("q", PLAIN);
    let publish = message(1, "", "q", TRANSIENT, b"x");
    let failing = methods(1, &[purge("none"), delete("q"), ack(9, false)]);
    client.write(&[&publish[..], &failing, &publish].concat());
    client.expect("channel.close");
    client.write(&methods(1, &[Method::ChannelCloseOk {}, OPEN]));
    client.expect("channel.open-ok");
    assert_eq!(client.depth("q"), 1);
}

fn closes_that_cross_are_both_answered(broker: &Broker) {
    let mut client = broker.client();
    client.write(&methods(1, &[purge("none"), CLOSE_CHANNEL]));
    client.expect("channel.close");
    client.expect("channel.close-ok");
    client.write(&methods(1, &[Method::ChannelCloseOk {}, OPEN]));
    client.expect("channel.open-ok");
    client.write(&[method(1, OPEN), method(0, CLOSE_CONNECTION)].concat());
    assert_eq!(client.rest(), ["connection.close", "connection.close-ok"]);
}

fn tag_zero_with_multiple_stands_for_every_delivery(broker: &Broker) {
    let mut client = broker.client();
    client.declare("q", PLAIN);
    client.send(1, ack(0, true));
    client.fill("q", 2);
    let nack = Method::BasicNack { delivery_tag: 0, multiple: true, requeue: true };
    for (settle, left) in [(nack, 2), (ack(0, true), 0)] {
        while client.get("q", false).is_some() {}
        client.send(1, settle);
        assert_eq!(client.depth("q"), left);
    }
    client.call(1, CLOSE_CHANNEL);
    assert_eq!(broker.client().depth("q"), 0);
}

fn acks_in_one_write_take_effect_up_to_the_first_unknown_tag(broker: &Broker) {
    let mut client = broker.client();
    client.declare("q", PLAIN);
    client.fill("q", 5);
    while client.get("q", false).is_some() {}
    client.write(&methods(1, &[3, 1, 2, 3, 4].map(|tag| ack(tag, false))));
    assert_eq!(client.closed().text, "PRECONDITION_FAILED - unknown delivery tag 3");
    let left = broker.client().drain("q");
    assert_eq!(left.iter().map(|message| message.text()).collect::<Vec<_>>(), ["3", "4"]);
}

fn both_prefetch_limits_apply_unless_the_consumers_is_set_last(broker: &Broker) {
    for (limits, held) in [
        ([qos(2, false), qos(3, true)], 3),
        ([qos(2, false), qos(5, true)], 4),
        ([qos(3, true), qos(2, false)], 4),
    ] {
        let mut client = broker.client();
        let queue = client.declare("", EXCLUSIVE);
        client.fill(&queue, 10);
        for method in limits.into_iter().chain([consume("", "", PLAIN); 2]) {
            client.call(1, method);
        }
        assert_eq!(client.depth(&queue), 10 - held, "{limits:?}");
    }
}

fn a_recover_spares_what_an_open_transaction_has_settled(broker: &Broker) {
    let mut client = broker.client();
    client.declare("q", PLAIN);
    client.fill("q", 2);
    while client.get("q", false).is_some() {}
    client.call(1, Method::TxSelect {});
    client.send(1, ack(1, false));
    for left in [1, 2] {
        client.call(1, Method::BasicRecover { requeue: true });
        assert_eq!(client.depth("q"), left);
        client.call(1, Method::TxRollback {});
    }
}

fn every_delivery_that_precedes_a_recover_ok_is_requeued(broker: &Broker) {
    const COUNT: usize = 8000;
    let (mut publisher, mut consumer) = (broker.client(), broker.client());
    publisher.declare("q", PLAIN);
    publisher.write(&message(1, "", "q", TRANSIENT, &[0; 2000]).repeat(COUNT));
    assert_eq!(publisher.depth("q"), COUNT as u32);
    // The socket cannot hold them all, so some wait in the broker when the recover comes.
    SockRef::from(consumer.socket()).set_recv_buffer_size(256 << 10).unwrap();
    consumer.call(1, consume("q", "", PLAIN));
    consumer.delivery();
    consumer.call(1, Method::BasicRecover { requeue: true });
    let before = 1 + consumer.take_skipped().len();
    let after = consumer.deliveries(COUNT);
    assert_eq!(after.iter().filter(|delivery| delivery.redelivered()).count(), before);
}

on_one_and_four_shards! {
    a_whole_conversation_can_come_in_one_write,
    nowait_methods_take_effect_in_order_and_are_not_answered,
    the_first_error_among_nowait_methods_is_the_one_reported_and_ends_them,
    a_failed_channel_ignores_everything_until_its_close_is_answered,
    closes_that_cross_are_both_answered,
    tag_zero_with_multiple_stands_for_every_delivery,
    acks_in_one_write_take_effect_up_to_the_first_unknown_tag,
    both_prefetch_limits_apply_unless_the_consumers_is_set_last,
    a_recover_spares_what_an_open_transaction_has_settled,
    every_delivery_that_precedes_a_recover_ok_is_requeued,
}

#[test]
fn a_delete_is_answered_before_its_own_consumer_is_cancelled() {
    let broker = Broker::start(4, &[]);
    let mut client = broker.client();
    for queue in ["a", "b"] {
        client.declare(queue, PLAIN);
        client.call(1, consume(queue, "", PLAIN));
        client.send(1, delete(queue));
        client.expect("queue.delete-ok");
        client.expect("basic.cancel");
    }
}

#[test]
fn each_close_of_a_connection_is_answered_until_the_client_hangs_up() {
    let broker = Broker::start(1, &[]);
    let mut client = broker.client();
    client.write(&methods(0, &[CLOSE_CONNECTION; 3]));
    (0..3).for_each(|_| drop(client.expect("connection.close-ok")));
    client.call(0, CLOSE_CONNECTION);
}

#[test]
fn a_delete_that_fails_both_conditions_names_the_messages() {
    let broker = Broker::start(1, &[]);
    let mut client = broker.client();
    client.declare("q", PLAIN);
    client.call(1, qos(1, false));
    client.call(1, consume("q", "", PLAIN));
    client.fill("q", 2);
    let both = Method::QueueDelete { queue: b"q", if_unused: true, if_empty: true, nowait: false };
    assert!(client.refused(both).text.ends_with("not empty"));
}
