//! Priorities of messages.

use super::*;

fn send_at(client: &mut Client, priority: u8, body: &str) {
    send(client, "q", Properties { priority: Some(priority), ..Properties::default() }, body);
}

fn a_backlog_comes_out_by_priority_and_then_in_order_also_after_a_requeue(broker: &Broker) {
    let (mut client, mut rng) = (broker.client(), fastrand::Rng::with_seed(1));
    queue(&mut client, "q", &[("x-max-priority", Value::U8(9))]);
    let mut expected: Vec<(u8, usize)> = (0..3000).map(|n| (rng.u8(..12), n)).collect();
    expected.iter().for_each(|(priority, n)| send_at(&mut client, *priority, &n.to_string()));
    expected.sort_by_key(|(priority, _)| std::cmp::Reverse(*priority.min(&9)));
    let expected: Vec<_> = expected.iter().map(|(_, n)| n.to_string()).collect();
    assert_eq!(client.depth("q"), 3000);
    for _ in 0..2 {
        let mut worker = broker.client();
        subscribe(&mut worker, "q", 0, 0);
        assert_eq!(texts(&worker.deliveries(3000)), expected);
        worker.close();
    }
}

fn an_idle_consumer_is_woken_by_every_priority_and_by_each_ack(broker: &Broker) {
    let [mut client, mut worker] = [(); 2].map(|()| broker.client());
    queue(&mut client, "q", &[("x-max-priority", Value::I32(255))]);
    subscribe(&mut worker, "q", 1, 0);
    for priority in (0..=255).rev().step_by(15) {
        send_at(&mut client, priority, "first");
        let first = worker.delivery();
        send_at(&mut client, 255 - priority, "second");
        assert_eq!(client.depth("q"), 1);
        worker.send(1, ack(first.tag(), false));
        let second = worker.delivery();
        worker.send(1, ack(second.tag(), false));
        assert_eq!(texts(&[first, second]), ["first", "second"]);
    }
}

fn a_quorum_queue_gives_normal_messages_every_third_turn_if_they_are_older(broker: &Broker) {
    let mut client = broker.client();
    queue(&mut client, "q", &[QUORUM]);
    // A purge begins the round again.
    client.fill("q", 1);
    client.get("q", true);
    client.call(1, purge("q"));
    for body in ["H1", "H2", "H3", "n1", "n2", "H4", "H5", "H6", "H7", "H8"] {
        send_at(&mut client, if body.starts_with('H') { 5 } else { 4 }, body);
    }
    let order = ["H1", "H2", "H3", "H4", "H5", "n1", "H6", "H7", "n2", "H8"];
    assert_eq!(texts(&client.drain("q")), order);
}

on_one_and_four_shards! {
    a_backlog_comes_out_by_priority_and_then_in_order_also_after_a_requeue,
    an_idle_consumer_is_woken_by_every_priority_and_by_each_ack,
    a_quorum_queue_gives_normal_messages_every_third_turn_if_they_are_older,
}
