//! Seeded noise from several connections at once. The broker must live, end every one of them,
//! and keep nothing of theirs. `BARRAGE_SEEDS=2500` makes a longer run.

use std::io::Write;
use std::net::Shutdown;
use std::thread;

use fastrand::Rng;
use shardmq::amqp::Method;

use crate::support::frames::*;
use crate::support::{Broker, Client, noise};

const QUEUES: [&str; 3] = ["alpha", "bravo", "delta"];

/// Something that a client might send, with few enough names that connections collide.
fn step(random: &mut Rng, channel: u16) -> Vec<u8> {
    let queue = QUEUES[random.usize(..QUEUES.len())];
    let (nowait, flag) = (random.u8(..) & NOWAIT, random.bool());
    let (tag, delivery_tag) = (random.u32(..).to_string(), random.u64(..3));
    let life = [PLAIN, DURABLE, AUTO_DELETE][QUEUES.iter().position(|q| *q == queue).unwrap()];
    let size = [0, 10, 10, 2000, 20_000][random.usize(..5)];
    let properties = if flag { PERSISTENT } else { TRANSIENT };
    let steps: &[Method<'_>] = match random.u8(..22) {
        0..4 => return message(channel, "", queue, properties, &noise(0, size)).repeat(3),
        4..6 => return message(channel, "amq.fanout", "", properties, &noise(0, size)),
        6 => &[declare(queue, life | nowait), bind("", "amq.fanout", "", nowait)],
        7 => &[declare("", EXCLUSIVE | nowait), bind("", "amq.fanout", "", nowait)],
        8 | 9 => &[declare(queue, life), consume("", &tag, random.u8(..) & (NO_ACK | NOWAIT))],
        10 => &[
            declare(queue, life | nowait),
            consume("", &tag, nowait),
            Method::BasicCancel { consumer_tag: tag.as_bytes(), nowait: flag },
        ],
        11 => &[declare(queue, life), Method::BasicGet { queue: b"", no_ack: flag }],
        12 => &[ack(delivery_tag, true)],
        13 => &[Method::BasicNack { delivery_tag: 0, multiple: true, requeue: flag }],
        14 => &[Method::BasicRecover { requeue: true }],
        15 => &[qos(random.u16(..4), flag)],
        16 => &[if flag { delete(queue) } else { purge(queue) }],
        17 => &[Method::ConfirmSelect { nowait: flag }],
        18 | 19 => {
            &[Method::TxSelect {}, if flag { Method::TxCommit {} } else { Method::TxRollback {} }]
        }
        // A failed channel takes the close-ok, and any other is fatal, so make sure that it fails.
        _ => &[purge("none"), Method::ChannelCloseOk {}, Method::ChannelOpen {}],
    };
    methods(channel, steps)
}

fn damage(random: &mut Rng, bytes: &mut Vec<u8>) {
    let at = random.usize(..bytes.len().min(60));
    match random.u8(..5) {
        0 => bytes[at] ^= 1 << random.u8(..8),
        1 => bytes[at] = [0, 1, 0x7f, 0xff][random.usize(..4)],
        2 => bytes.truncate(at),
        3 => *bytes = noise(random.u64(..), at + 1),
        _ => *bytes = frame(random.u8(1..4), random.u16(..3), &noise(random.u64(..), at)),
    }
}

fn converse(broker: &Broker, seed: u64) {
    let mut random = Rng::with_seed(seed);
    let open = |channel| method(channel, Method::ChannelOpen {});
    let mut script = vec![Client::handshake(FRAME_MAX, 0), open(1), open(2)];
    for _ in 0..random.usize(..60) {
        let channel = random.u16(1..=2);
        script.push(step(&mut random, channel));
    }
    if random.bool() {
        script.push(method(0, CLOSE_CONNECTION));
    }
    if random.bool() {
        let index = random.usize(..script.len());
        damage(&mut random, &mut script[index]);
    }
    let mut client = Client::dial(broker.amqp);
    let (mut socket, vanishes) = (client.socket().try_clone().unwrap(), random.u8(..4) == 0);
    let bytes = script.concat();
    thread::scope(|scope| {
        scope.spawn(move || {
            // The broker may hang up at any point.
            let _ =
                bytes.chunks(random.usize(20..5000)).try_for_each(|part| socket.write_all(part));
            let _ = socket.shutdown(if vanishes { Shutdown::Both } else { Shutdown::Write });
        });
        // A damaged greeting is answered with bytes that are no frame.
        if script[0].starts_with(&shardmq::amqp::PROTOCOL_HEADER) {
            client.rest();
        }
    });
}

fn no_barrage_kills_the_broker_or_leaves_anything_behind(broker: &Broker) {
    let seeds = std::env::var("BARRAGE_SEEDS").map_or(400, |count| count.parse().unwrap());
    let mut bystander = broker.client();
    bystander.declare("bystander", EXCLUSIVE);
    thread::scope(|scope| {
        for first in 0..4 {
            scope.spawn(move || (first..seeds).step_by(4).for_each(|seed| converse(broker, seed)));
        }
    });
    bystander.fill("bystander", 1);
    assert_eq!(bystander.drain("bystander").len(), 1);
    assert!(broker.metric("rabbitmq_global_messages_delivered_total") > 100, "it did too little");
    bystander.close();
    for gauge in ["connections", "channels", "consumers", "queue_messages_unacked"] {
        broker.await_metric(&format!("rabbitmq_{gauge}"), 0);
    }
}

#[test]
fn no_barrage_kills_a_broker_that_is_short_of_memory() {
    let broker = Broker::start(2, &["--memory-limit", "16MiB"]);
    no_barrage_kills_the_broker_or_leaves_anything_behind(&broker);
}

on_one_and_four_shards! {
    no_barrage_kills_the_broker_or_leaves_anything_behind,
}
