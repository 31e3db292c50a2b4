//! Starting and stopping.

use std::net::TcpStream;
use std::process::Command;

use rustix::process::Signal;
use shardmq::amqp::Method;

use crate::support::frames::*;
use crate::support::{BINARY, Broker, command};

/// Runs a broker that must refuse to start, and checks its status and its short message.
#[track_caller]
pub fn assert_refuses(command: &mut Command, status: i32, hints: &[&str]) {
    let output = command.output().unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(status), "{said}");
    assert!(hints.iter().all(|hint| said.contains(hint)), "{said}");
    assert!(said.lines().count() < 10 && !said.contains("panicked"), "{said}");
}

#[test]
fn a_port_in_use_is_named_with_the_flag_that_moves_it() {
    let (running, second) = (Broker::start(1, &[]), Broker::stopped());
    for (flag, address) in [("--amqp", running.amqp), ("--http", running.http)] {
        let address = address.to_string();
        let mut command = command(BINARY, &second.data_dir());
        assert_refuses(command.args([flag, &address]), 1, &[&address, flag]);
    }
}

#[test]
fn a_misspelt_setting_is_answered_with_the_nearest() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("shardmq.toml");
    std::fs::write(&file, "memory_limt = '1GiB'").unwrap();
    let broker = || command(BINARY, folder.path());
    assert_refuses(broker().arg("--config").arg(&file), 2, &["memory_limt", "memory_limit"]);
    assert_refuses(broker().args(["serve", "--shard", "2"]), 2, &["--shards"]);
    assert_refuses(broker().args(["--memory-limit", "lots"]), 2, &["--memory-limit", "lots"]);
}

#[test]
fn shards_that_would_fill_the_memory_limit_are_refused() {
    let broker = Broker::stopped();
    let mut command = command(BINARY, &broker.data_dir());
    let flags = ["--shards=33", "--memory-limit=64MiB"];
    assert_refuses(command.args(flags), 1, &["room for 32", "--memory-limit"]);
}

#[test]
fn no_administrator_but_guest_starts_with_the_password_guest() {
    let mut broker = Broker::stopped();
    let mut command = command(BINARY, &broker.data_dir());
    assert_refuses(command.arg("--default-user=admin"), 1, &["admin", "SHARDMQ_DEFAULT_PASS"]);
    broker.restart(1, &["--default-user=admin", "--default-pass=secret"]);
    broker.stop();
    // From then on the password is in the folder.
    broker.restart(1, &["--default-user=admin"]);
    assert!(!broker.log().contains("reset-password"));
    broker.stop();
    broker.restart(1, &["--default-user=ann"]);
    assert!(broker.log().contains("reset-password"));
}

#[test]
fn a_low_limit_is_answered_with_the_command_that_raises_it() {
    for ulimit in ["ulimit -n", "ulimit -l"] {
        let folder = Broker::stopped();
        let script = format!("{ulimit} 64 && exec \"$0\" serve --shards 4");
        assert_refuses(
            command("sh", &folder.data_dir()).args(["-c", &script, BINARY]),
            1,
            &[ulimit],
        );
    }
}

fn a_stop_answers_pending_confirms_then_closes_with_320_and_exits_0(broker: &mut Broker) {
    let (mut publisher, mut consumer) = (broker.client(), broker.client());
    for queue in ["a", "b", "c", "d"] {
        publisher.declare(queue, DURABLE);
        publisher.call(1, bind(queue, "amq.fanout", "", PLAIN));
    }
    consumer.call(1, consume("a", "", PLAIN));
    publisher.select_confirms();
    publisher.write(&message(1, "amq.fanout", "", PERSISTENT, b"x").repeat(2000));
    broker.await_metric("rabbitmq_global_messages_received_total", 2000);
    broker.signal(Signal::TERM);
    // This fails if the close comes first.
    publisher.await_confirms(2000);
    for mut client in [publisher, consumer] {
        let closed = client.closed();
        assert_eq!((closed.channel, closed.code), (0, 320));
        assert!(closed.text.starts_with("CONNECTION_FORCED - "));
        client.send(0, Method::ConnectionCloseOk {});
    }
    assert_eq!(broker.wait().code(), Some(0));
}

#[test]
fn a_stop_does_not_wait_for_ever_on_clients_that_never_answer() {
    let mut broker = Broker::start(4, &[]);
    let (mut deaf, _mute) = (broker.client(), TcpStream::connect(broker.amqp).unwrap());
    deaf.declare("q", PLAIN);
    deaf.call(1, consume("q", "", PLAIN));
    deaf.publish("", "q", TRANSIENT, &vec![0; 16 << 20]);
    deaf.socket().peek(&mut [0]).unwrap();
    broker.stop();
}

fn the_metrics_follow_the_traffic_and_return_to_zero(broker: &Broker) {
    let mut client = broker.client();
    client.declare("q", EXCLUSIVE);
    client.fill("q", 5);
    client.call(1, qos(2, false));
    client.call(1, consume("q", "", PLAIN));
    let gauges = [
        ("rabbitmq_connections", 1),
        ("rabbitmq_channels", 1),
        ("rabbitmq_consumers", 1),
        ("rabbitmq_queues", 1),
        ("rabbitmq_queue_messages_ready", 3),
        ("rabbitmq_queue_messages_unacked", 2),
    ];
    gauges.iter().for_each(|(series, value)| broker.await_metric(series, *value));
    drop(client);
    gauges.iter().for_each(|(series, _)| broker.await_metric(series, 0));
    assert_eq!(broker.metric("rabbitmq_global_messages_received_total"), 5);
}

on_one_and_four_shards! {
    a_stop_answers_pending_confirms_then_closes_with_320_and_exits_0,
    the_metrics_follow_the_traffic_and_return_to_zero,
}
