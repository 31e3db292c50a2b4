//! Length limits, and the three ways to overflow.

use super::*;

/// The verdict on each publish so far.
fn verdicts(client: &mut Client, count: usize) -> Vec<bool> {
    let mut verdicts = Vec::new();
    while verdicts.len() < count {
        match client.wait_for(|got| matches!(got.name(), "basic.ack" | "basic.nack")).method() {
            Method::BasicAck { delivery_tag, .. } => verdicts.resize(delivery_tag as usize, true),
            Method::BasicNack { delivery_tag, .. } => verdicts.resize(delivery_tag as usize, false),
            _ => unreachable!(),
        }
    }
    verdicts
}

fn the_oldest_make_way_and_unacknowledged_ones_count_only_when_they_return(broker: &Broker) {
    let mut client = with_grave(broker, &[("x-max-length-bytes", Value::I32(2))]);
    client.fill("q", 2);
    let held = client.get("q", false).unwrap();
    client.publish("", "q", TRANSIENT, b"2");
    assert_eq!([client.depth("q"), client.depth("grave")], [2, 0]);
    client.send(1, reject(held.tag(), true));
    client.publish("", "q", TRANSIENT, b"3");
    let dead = collect(&mut client, "grave", 2);
    assert_eq!((texts(&dead), deaths(&dead[0])), (vec!["0", "1"], vec!["q maxlen 1".to_owned()]));
    assert_eq!(texts(&client.drain("q")), ["2", "3"]);
}

fn exactly_the_publishes_that_some_queue_refuses_are_nacked(broker: &Broker) {
    let mut rng = fastrand::Rng::with_seed(5);
    let mut client = broker.client();
    client.select_confirms();
    let mut room = [40, 150, 400, 900];
    for (index, bytes) in room.iter().enumerate() {
        let limit = ("x-max-length-bytes", Value::I32(*bytes));
        let name = index.to_string();
        queue(&mut client, &name, &[limit, ("x-overflow", "reject-publish".into())]);
        client.call(1, bind(&name, "amq.direct", &name, PLAIN));
        client.call(1, bind(&name, "amq.direct", ["even", "odd"][index % 2], PLAIN));
    }
    let keys: [(_, &[usize]); 5] =
        [("0", &[0]), ("3", &[3]), ("even", &[0, 2]), ("odd", &[1, 3]), ("nobody", &[])];
    let (mut frames, mut expected) = (Vec::new(), Vec::new());
    for _ in 0..400 {
        let ((key, targets), size) = (keys[rng.usize(..5)], rng.i32(0..20));
        let properties = if rng.bool() { PERSISTENT } else { TRANSIENT };
        frames.extend(message(1, "amq.direct", key, properties, &vec![0; size as usize]));
        let takers = targets.iter().filter(|&&target| {
            let fits = room[target] >= size;
            room[target] -= if fits { size } else { 0 };
            fits
        });
        expected.push(takers.count() == targets.len());
    }
    client.write(&frames);
    assert_eq!(verdicts(&mut client, 400), expected);
}

fn reject_publish_dlx_nacks_and_dead_letters_the_newest(broker: &Broker) {
    let arguments = [("x-max-length", Value::I32(2)), ("x-overflow", "reject-publish-dlx".into())];
    let mut client = with_grave(broker, &arguments);
    client.select_confirms();
    client.fill("q", 4);
    assert_eq!(verdicts(&mut client, 4), [true, true, false, false]);
    assert_eq!(texts(&collect(&mut client, "grave", 2)), ["2", "3"]);
    assert_eq!(texts(&client.drain("q")), ["0", "1"]);
}

fn a_waiting_consumer_keeps_a_short_queue_from_overflowing(broker: &Broker) {
    for overflow in ["drop-head", "reject-publish"] {
        let mut client = broker.client();
        let arguments = [("x-max-length", Value::I32(1)), ("x-overflow", overflow.into())];
        queue(&mut client, overflow, &arguments);
        client.call(1, consume(overflow, "", NO_ACK));
        client.fill(overflow, 5000);
        assert_eq!(client.deliveries(5000)[4999].text(), "4999");
    }
}

fn a_commit_that_overflows_fails(broker: &Broker) {
    let mut client = broker.client();
    let arguments = [("x-max-length", Value::I32(1)), ("x-overflow", "reject-publish".into())];
    queue(&mut client, "q", &arguments);
    client.call(1, Method::TxSelect {});
    client.fill("q", 2);
    assert!(client.refused(Method::TxCommit {}).text.contains("partial tx completion"));
}

on_one_and_four_shards! {
    the_oldest_make_way_and_unacknowledged_ones_count_only_when_they_return,
    exactly_the_publishes_that_some_queue_refuses_are_nacked,
    reject_publish_dlx_nacks_and_dead_letters_the_newest,
    a_waiting_consumer_keeps_a_short_queue_from_overflowing,
    a_commit_that_overflows_fails,
}
