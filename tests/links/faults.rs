//! No confirmed message is lost, whichever end dies and wherever the connection is cut.

use serde_json::json;

use crate::proxy::Proxy;
use crate::support::Broker;
use crate::support::frames::{self, DURABLE};
use crate::{start, uri};

const ROUNDS: usize = 9;
const PER_ROUND: usize = 1000;

/// The link runs in `ends[1 - far]`, and reaches the other through the proxy. Messages go from the
/// first to the queue `q` of the second. In each round the proxy stalls short of what was published.
fn survive(mut ends: [Broker; 2], far: usize, proxy: &Proxy, (exchange, key): (&str, &str)) {
    let mut rng = fastrand::Rng::with_seed(far as u64);
    for round in 0..ROUNDS {
        let consumer = exchange.is_empty().then(|| {
            // It makes a federated queue draw messages, and gives them all back.
            let mut client = ends[1].client();
            client.call(1, frames::consume("q", "", 0));
            client
        });
        proxy.allow(rng.usize(5_000..45_000));
        ends[0].publish_numbers(exchange, key, round * PER_ROUND..(round + 1) * PER_ROUND);
        proxy.await_stall();
        let victim = ends.get_mut(round % 3);
        if let Some(victim) = victim {
            victim.kill();
            victim.restart(1 + round % 2, &["--spin=0"]);
        }
        proxy.cut();
        proxy.retarget(ends[far].amqp);
        drop(consumer);
    }
    proxy.allow(usize::MAX);
    ends[1].consumer("q").await_numbers(0..ROUNDS * PER_ROUND);
}

fn ends() -> [Broker; 2] {
    let ends = [start(), start()];
    ends.iter().for_each(|end| drop(end.client().declare("q", DURABLE)));
    ends
}

fn shovel_survives(far: usize, far_key: &str) {
    let ends = ends();
    let proxy = Proxy::to(ends[far].amqp);
    ends[1 - far]
        .set_shovel(json!({far_key: uri(proxy.address), "src-queue": "q", "dest-queue": "q"}));
    survive(ends, far, &proxy, ("", "q"));
}

#[test]
fn a_shovel_that_pulls_loses_nothing() {
    shovel_survives(0, "src-uri");
}

#[test]
fn a_shovel_that_pushes_loses_nothing() {
    shovel_survives(1, "dest-uri");
}

#[test]
fn a_shovel_from_an_exchange_loses_nothing() {
    let ends = ends();
    let proxy = Proxy::to(ends[0].amqp);
    ends[1].set_shovel(json!({
        "src-uri": uri(proxy.address), "src-queue": null, "src-exchange": "amq.direct",
        "src-exchange-key": "k", "dest-queue": "q",
    }));
    ends[1].await_first("shovels", "state", "running");
    survive(ends, 0, &proxy, ("amq.direct", "k"));
}

#[test]
fn a_shovel_from_a_stream_loses_nothing() {
    let ends = ends();
    let proxy = Proxy::to(ends[0].amqp);
    ends[1].set_shovel(json!({
        "src-uri": uri(proxy.address), "src-queue-args": {"x-queue-type": "stream"},
        "dest-queue": "q",
    }));
    ends[1].await_first("shovels", "state", "running");
    survive(ends, 0, &proxy, ("", "from"));
}

#[test]
fn a_federated_queue_loses_nothing() {
    let ends = ends();
    let proxy = Proxy::to(ends[0].amqp);
    ends[1].set_upstream("up", proxy.address, json!({}));
    ends[1].federate("q");
    survive(ends, 0, &proxy, ("", "q"));
}

#[test]
fn a_federated_exchange_loses_nothing() {
    let ends = ends();
    let proxy = Proxy::to(ends[0].amqp);
    ends[1].client().call(1, frames::bind("q", "amq.direct", "k", 0));
    ends[1].set_upstream("up", proxy.address, json!({}));
    ends[1].federate("amq.direct");
    ends[1].await_first("federation-links", "status", "running");
    survive(ends, 0, &proxy, ("amq.direct", "k"));
}

#[test]
fn a_link_gives_up_on_a_silent_peer_and_connects_again() {
    let [source, destination] = ends();
    let proxy = Proxy::to(source.amqp);
    let address = format!("{}?heartbeat=1&connection_timeout=2000", uri(proxy.address));
    destination.set_shovel(
        json!({"src-uri": address, "src-queue": "q", "dest-queue": "q", "reconnect-delay": 0}),
    );
    destination.await_first("shovels", "state", "running");
    proxy.allow(0);
    destination.await_first("shovels", "state", "terminated");
    proxy.cut();
    proxy.allow(usize::MAX);
    destination.api().delete("/api/shovels/vhost/%2F/s/restart");
    source.publish_numbers("", "q", 0..3);
    assert_eq!(destination.consumer("q").numbers(3), [0, 1, 2]);
}
