//! A stream's offsets and dates last, its retention frees the disk, and its readers fit in memory.

use std::io::Write;
use std::ops::Range;
use std::time::{SystemTime, UNIX_EPOCH};
use std::{fs, thread};

use shardmq::amqp::{Method, Value};

use crate::files::used_bytes;
use crate::load::KillOnPanic;
use crate::memory::{LIMIT, assert_stayed_under};
use crate::support::frames::{self, TRANSIENT};
use crate::support::{Broker, Client, eventually};
use crate::{KIB, MIB};

fn message(offset: u64, len: usize) -> Vec<u8> {
    frames::message(1, "", "s", TRANSIENT, &offset.to_be_bytes().repeat(len / 8))
}

fn publish(broker: &Broker, offsets: Range<u64>, len: usize) {
    let mut client = broker.client();
    client.select_confirms();
    offsets.clone().for_each(|offset| client.write(&message(offset, len)));
    client.await_confirms(offsets.end - offsets.start);
}

/// The next offset, whose message must be the one that was published for it.
#[track_caller]
fn next(reader: &mut Client) -> u64 {
    let delivery = reader.next_acked();
    assert!(delivery.body.ends_with(&delivery.offset().to_be_bytes()) && !delivery.redelivered());
    delivery.offset()
}

fn first(broker: &Broker, start: Value<'_>) -> u64 {
    next(&mut broker.client().read_stream("s", 1, start))
}

fn start(flags: &[&str], arguments: &[(&str, Value<'_>)]) -> Broker {
    let broker = Broker::start(2, flags);
    broker.client().declare_stream("s", arguments);
    broker
}

#[test]
fn what_a_consumer_has_seen_or_a_publisher_was_promised_outlasts_a_kill() {
    let (mut broker, mut len) = (start(&[], &[]), 0);
    for shards in [3, 1, 4] {
        let mut reader = broker.client().read_stream("s", 1000, "next".into());
        let mut publisher = broker.client();
        publisher.select_confirms();
        let mut socket = publisher.socket().try_clone().unwrap();
        let promised = thread::scope(|scope| {
            let broker = KillOnPanic(&mut broker);
            scope
                .spawn(|| (len..len + 4000).try_for_each(|at| socket.write_all(&message(at, 800))));
            (len..len + 1000).for_each(|offset| assert_eq!(next(&mut reader), offset));
            let confirmed = publisher.confirmed();
            broker.0.kill();
            len + confirmed.max(1000)
        });
        broker.restart(shards, &[]);
        len = broker.client().depth("s").into();
        assert!(len >= promised);
    }
    let mut reader = broker.client().read_stream("s", 1000, "first".into());
    (0..len).for_each(|offset| assert_eq!(next(&mut reader), offset));
}

#[test]
fn an_idle_stream_ages_away_and_its_offsets_go_on() {
    let mut broker = start(&[], &[("x-max-age", "1s".into())]);
    publish(&broker, 0..200, 64 * KIB);
    eventually("the space is back", || used_bytes(&broker) < 6 * MIB);
    eventually("it is empty", || broker.client().depth("s") == 0);
    broker.kill();
    broker.restart(3, &[]);
    broker.stop();
    broker.restart(1, &[]);
    assert_eq!(broker.client().depth("s"), 0);
    let mut reader = broker.client().read_stream("s", 1, "first".into());
    publish(&broker, 200..201, 8);
    assert_eq!(next(&mut reader), 200);
}

#[test]
fn a_size_limit_frees_the_disk_under_a_stalled_consumer_which_then_skips_ahead() {
    let broker = start(&[], &[("x-max-length-bytes", Value::I64(2 * MIB as i64))]);
    let mut stalled = broker.client().read_stream("s", 500, "first".into());
    publish(&broker, 0..1000, 64 * KIB);
    eventually("the space is back", || used_bytes(&broker) < 16 * MIB);
    let kept = u64::from(broker.client().depth("s"));
    assert!((32..64).contains(&kept), "{kept} messages are kept");
    assert_eq!(first(&broker, Value::I8(5)), 1000 - kept);
    let mut offsets = vec![next(&mut stalled)];
    while offsets.last() != Some(&999) {
        offsets.push(next(&mut stalled));
    }
    assert!(offsets.is_sorted_by(|a, b| a < b) && offsets.len() < 1000);
    assert!(offsets.ends_with(&Vec::from_iter(1000 - kept..1000)));
}

fn read_bytes(broker: &Broker) -> usize {
    let io = fs::read_to_string(format!("/proc/{}/io", broker.pid())).unwrap();
    io.lines().find_map(|line| line.strip_prefix("read_bytes: ")).unwrap().parse().unwrap()
}

#[test]
fn seeks_read_little_and_readers_all_over_a_long_log_stay_under_the_memory_limit() {
    const LEN: usize = 32 * KIB;
    const COUNT: u64 = (LIMIT / LEN) as u64;
    let flags = ["--memory-limit", &LIMIT.to_string()];
    let mut broker = start(&flags, &[]);
    publish(&broker, 0..COUNT / 2, LEN);
    let now = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs();
    let second = now() + 1;
    eventually("the next second begins", || now() >= second);
    publish(&broker, COUNT / 2..COUNT, LEN);
    assert_stayed_under(LIMIT, &broker);
    broker.stop();
    broker.restart(3, &flags);

    let before = read_bytes(&broker);
    assert_eq!(first(&broker, Value::Timestamp(second)), COUNT / 2);
    assert_eq!(first(&broker, Value::I64(COUNT as i64 - 99)), COUNT - 99);
    assert!(read_bytes(&broker) - before < LIMIT / 8);

    let mut readers =
        Vec::from_iter((0..COUNT).step_by(32).map(|offset| {
            (broker.client().read_stream("s", 16, Value::I64(offset as i64)), offset)
        }));
    for step in 0..32 {
        readers.iter_mut().for_each(|(reader, from)| assert_eq!(next(reader), *from + step));
    }
    assert_stayed_under(LIMIT, &broker);
}

#[test]
fn a_fan_out_to_many_streams_stays_under_the_memory_limit_and_reaches_them_all() {
    const LEN: usize = 8 * KIB;
    const COUNT: u64 = 256;
    let mut broker = Broker::start(2, &["--memory-limit", &LIMIT.to_string()]);
    let mut client = broker.client();
    let names = Vec::from_iter((0..LIMIT / LEN / COUNT as usize).map(|index| format!("s{index}")));
    names.iter().for_each(|name| client.declare_stream(name, &[]));
    client.declare("classic", frames::DURABLE);
    for name in names.iter().map(String::as_str).chain(["classic"]) {
        client.call(1, frames::bind(name, "amq.fanout", "", frames::PLAIN));
    }
    // A commit hands over all of its messages at once.
    client.call(1, Method::TxSelect {});
    for offset in 0..COUNT {
        client.publish("amq.fanout", "", frames::PERSISTENT, &offset.to_be_bytes().repeat(LEN / 8));
    }
    client.call(1, Method::TxCommit {});
    assert_stayed_under(LIMIT, &broker);
    broker.kill();
    broker.restart(3, &[]);

    assert_eq!(u64::from(broker.client().depth("classic")), COUNT);
    for name in &names {
        assert_eq!(next(&mut broker.client().read_stream(name, 1, "last".into())), COUNT - 1);
    }
    let mut reader = broker.client().read_stream(&names[0], 100, "first".into());
    (0..COUNT).for_each(|offset| assert_eq!(next(&mut reader), offset));
}
