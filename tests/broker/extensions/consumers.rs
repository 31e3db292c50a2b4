//! Priorities of consumers, and the single active one.

use super::*;

const SINGLE: (&str, Value) = ("x-single-active-consumer", Value::Bool(true));

fn a_consumer_is_served_only_while_those_above_it_are_full(broker: &Broker) {
    let [mut client, mut low, mut high, mut middle] = [(); 4].map(|()| broker.client());
    client.declare("q", PLAIN);
    subscribe(&mut low, "q", 0, -1);
    subscribe(&mut high, "q", 2, 9);
    subscribe(&mut middle, "q", 1, 0);
    client.fill("q", 5);
    assert_eq!(texts(&high.deliveries(2)), ["0", "1"]);
    assert_eq!(texts(&middle.deliveries(1)), ["2"]);
    assert_eq!(texts(&low.deliveries(2)), ["3", "4"]);
    high.send(1, ack(1, false));
    high.depth("q");
    client.fill("q", 2);
    assert_eq!([high.delivery().text(), low.delivery().text()], ["0", "1"]);
    high.close();
    assert_eq!(texts(&low.deliveries(2)), ["1", "0"]);
}

fn each_successor_gets_everything_in_order_whatever_the_last_was_doing(broker: &Broker) {
    for (name, kind) in [("classic", ("x-max-priority", Value::I32(3))), ("quorum", QUORUM)] {
        let mut client = broker.client();
        queue(&mut client, name, &[SINGLE, kind]);
        let mut workers: Vec<_> = (0..12).map(|_| broker.client()).collect();
        workers.iter_mut().for_each(|worker| subscribe(worker, name, 50, 0));
        client.fill(name, 1000);
        for (round, mut worker) in workers.into_iter().enumerate() {
            let expected: Vec<_> = (0..50).map(|n| n.to_string()).collect();
            assert_eq!(texts(&worker.deliveries(50)), expected, "{name} {round}");
            worker.send(1, Method::BasicNack { delivery_tag: 25, multiple: true, requeue: true });
            if round % 2 == 0 {
                worker.close();
            }
        }
    }
}

fn a_higher_priority_takes_over_a_quorum_queue_once_the_active_one_has_settled(broker: &Broker) {
    let [mut client, mut first, mut second] = [(); 3].map(|()| broker.client());
    queue(&mut client, "q", &[SINGLE, QUORUM]);
    subscribe(&mut first, "q", 0, 0);
    client.fill("q", 1);
    let held = first.delivery();
    subscribe(&mut second, "q", 0, 1);
    client.publish("", "q", TRANSIENT, b"next");
    assert_eq!(client.depth("q"), 1);
    first.send(1, ack(held.tag(), false));
    assert_eq!(second.delivery().text(), "next");
    second.close();
    assert_eq!(first.delivery().text(), "next");
}

on_one_and_four_shards! {
    a_consumer_is_served_only_while_those_above_it_are_full,
    each_successor_gets_everything_in_order_whatever_the_last_was_doing,
    a_higher_priority_takes_over_a_quorum_queue_once_the_active_one_has_settled,
}
