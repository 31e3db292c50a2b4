//! Bodies of many frames.

use std::net::Shutdown;

use shardmq::amqp::Method;
use socket2::SockRef;

use crate::support::frames::*;
use crate::support::{Broker, Client, eventually, noise};

const LARGEST: usize = 16 << 20;

/// A client whose socket holds much less than the largest message, however the host is tuned.
fn narrow_client(broker: &Broker) -> Client {
    let client = broker.client();
    SockRef::from(client.socket()).set_recv_buffer_size(256 << 10).unwrap();
    client
}

fn a_body_is_reframed_for_each_consumer(broker: &Broker) {
    let mut consumers = [4096, 10_001, FRAME_MAX].map(|frame_max| {
        let mut consumer = Client::connect_tuned(broker.amqp, frame_max, 0);
        let queue = consumer.declare("", EXCLUSIVE);
        consumer.call(1, bind(&queue, "amq.fanout", "", PLAIN));
        consumer.call(1, consume(&queue, "", NO_ACK));
        consumer
    });
    let mut publisher = broker.client();
    for size in [0, 1, 1023, 1024, 4088, 4089, 131_064, 131_065, LARGEST] {
        let body = noise(size as u64, size);
        publisher.publish("amq.fanout", "", TRANSIENT, &body);
        for consumer in &mut consumers {
            assert!(consumer.delivery().body == body, "{size} bytes, {}", consumer.frame_max);
        }
    }
}

fn a_small_publish_overtakes_a_huge_one_on_another_channel(broker: &Broker) {
    let (mut publisher, mut consumer) = (broker.client(), broker.client());
    consumer.declare("q", PLAIN);
    consumer.call(1, consume("q", "", NO_ACK));
    publisher.open_channel(2);
    let huge = noise(2, LARGEST);
    let frames = message(2, "", "q", TRANSIENT, &huge);
    let last_frame = LARGEST % (FRAME_MAX as usize - 8) + 8;
    let (most, rest) = frames.split_at(frames.len() - last_frame);
    publisher.write(most);
    publisher.publish("", "q", TRANSIENT, b"small");
    assert_eq!(consumer.delivery().text(), "small");
    publisher.write(rest);
    assert!(consumer.delivery().body == huge);
}

fn a_small_delivery_overtakes_a_huge_one_on_another_channel(broker: &Broker) {
    let (mut publisher, mut consumer) = (broker.client(), narrow_client(broker));
    consumer.open_channel(2);
    for (channel, queue) in [(1, "small"), (2, "huge")] {
        consumer.declare(queue, EXCLUSIVE);
        consumer.call(channel, consume(queue, "", NO_ACK));
    }
    let huge = noise(3, LARGEST);
    publisher.select_confirms();
    publisher.publish("", "huge", TRANSIENT, &huge);
    // The huge one has begun to arrive before the small one is even sent.
    consumer.socket().peek(&mut [0]).unwrap();
    publisher.publish("", "small", TRANSIENT, b"small");
    publisher.await_confirms(2);
    assert_eq!(consumer.delivery().channel, 1);
    assert!(consumer.delivery().body == huge);
}

fn closing_a_channel_in_the_middle_of_a_delivery_finishes_and_requeues_it(broker: &Broker) {
    let mut client = narrow_client(broker);
    client.declare("q", PLAIN);
    client.call(1, consume("q", "", PLAIN));
    let huge = noise(4, LARGEST);
    client.publish("", "q", TRANSIENT, &huge);
    client.socket().peek(&mut [0]).unwrap();
    client.call(1, CLOSE_CHANNEL);
    assert!(client.delivery().body == huge);
    client.open_channel(1);
    let again = client.get("q", true).unwrap();
    assert!(again.redelivered() && again.body == huge);
}

fn a_client_that_hangs_up_behind_a_full_socket_gives_its_message_back(broker: &Broker) {
    let (mut client, mut other) = (narrow_client(broker), broker.client());
    client.declare("q", PLAIN);
    client.publish("", "q", TRANSIENT, &noise(6, LARGEST));
    // The second get keeps the broker from reading on to the end of the input.
    client.write(&methods(1, &[Method::BasicGet { queue: b"q", no_ack: false }; 2]));
    client.socket().peek(&mut [0]).unwrap();
    client.socket().shutdown(Shutdown::Write).unwrap();
    eventually("the message is back", || other.depth("q") == 1);
}

fn frames_may_be_cut_anywhere_and_bodies_into_any_pieces(broker: &Broker) {
    let mut client = broker.client();
    client.declare("q", PLAIN);
    let whole = noise(5, 20_000);
    let mut random = fastrand::Rng::with_seed(5);
    for most in [7, 300, 9000] {
        let mut bytes = [method(1, publish("", "q")), header(1, 20_000, TRANSIENT)].concat();
        let mut rest = &whole[..];
        while !rest.is_empty() {
            let piece = rest.split_off(..random.usize(0..most * 20).min(rest.len())).unwrap();
            bytes.extend([frame(8, 0, b""), body(1, piece)].concat());
        }
        bytes.chunks(most).for_each(|chunk| client.write(chunk));
        assert!(client.get("q", true).unwrap().body == whole);
    }
}

on_one_and_four_shards! {
    a_body_is_reframed_for_each_consumer,
    a_small_publish_overtakes_a_huge_one_on_another_channel,
    a_small_delivery_overtakes_a_huge_one_on_another_channel,
    closing_a_channel_in_the_middle_of_a_delivery_finishes_and_requeues_it,
    a_client_that_hangs_up_behind_a_full_socket_gives_its_message_back,
    frames_may_be_cut_anywhere_and_bodies_into_any_pieces,
}
