//! The delayed exchange.

use std::time::{Duration, Instant};

use super::*;

/// A client that consumes what comes out of the exchange `later`.
fn listener(broker: &Broker) -> Client {
    let mut client = broker.client();
    let arguments = table(&[("x-delayed-type", "direct".into())]);
    let declare = Method::ExchangeDeclare {
        exchange: b"later",
        kind: b"x-delayed-message",
        passive: false,
        durable: true,
        auto_delete: false,
        internal: false,
        nowait: false,
        arguments: arguments.as_table(),
    };
    client.call(1, declare);
    client.declare("q", DURABLE);
    client.call(1, bind("q", "later", "k", PLAIN));
    client.call(1, consume("q", "", NO_ACK));
    client
}

fn delayed(key: &str, delay_ms: i64) -> Vec<u8> {
    let headers = table(&[("x-delay", Value::I64(delay_ms))]);
    let properties = Properties { headers: Some(headers.as_table()), ..Properties::default() };
    message(1, "later", key, &properties.to_vec(), delay_ms.to_string().as_bytes())
}

fn no_message_comes_early_and_each_says_how_long_it_waited(broker: &Broker) {
    let (mut client, mut rng) = (listener(broker), fastrand::Rng::with_seed(3));
    let mut delays: Vec<i64> = (0..2000).map(|_| rng.i64(1..700)).collect();
    let frames: Vec<u8> = delays.iter().flat_map(|delay| delayed("k", *delay)).collect();
    let sent = Instant::now();
    client.write(&frames);
    let arrivals = (0..delays.len()).map(|_| {
        let message = client.delivery();
        let delay: i64 = message.text().parse().unwrap();
        assert!(sent.elapsed() >= Duration::from_millis(delay as u64));
        assert_eq!(headers(&message).get(b"x-delay"), Some(Value::I64(-delay)));
        delay
    });
    let mut arrived: Vec<_> = arrivals.collect();
    arrived.sort_unstable();
    delays.sort_unstable();
    assert_eq!(arrived, delays);
}

fn a_short_delay_passes_long_ones_even_beyond_32_bits(broker: &Broker) {
    let mut client = listener(broker);
    client.write(&delayed("k", 3_600_000).repeat(50_000));
    for delay in [(1 << 32) + 1, 1 << 32, 100, 0] {
        client.write(&delayed("k", delay));
    }
    let mut first = client.deliveries(2);
    first.sort_by_key(|message| message.body.len());
    assert_eq!(texts(&first), ["0", "100"]);
    client.write(&delayed("nobody", 1));
    await_count(broker, "unroutable_dropped", 1);
    client.call(1, Method::ExchangeDelete { exchange: b"later", if_unused: false, nowait: false });
    await_count(broker, "deleted", 50_002);
}

on_one_and_four_shards! {
    no_message_comes_early_and_each_says_how_long_it_waited,
    a_short_delay_passes_long_ones_even_beyond_32_bits,
}
