//! Waits until a shovel or a federation link carries messages.
//!
//! A link starts, and learns of bindings and consumers, some time after they are declared. What is
//! published before that may rightly reach nobody.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use shardmq::amqp::client::requests::consume;
use shardmq::amqp::{Method, Properties, Table, write_content};

use crate::link::Dialer;
use crate::plan::Plan;
use crate::setup::{Declare, declare_queue};

const POLL_EVERY: Duration = Duration::from_millis(10);

/// Sends probes until the latest has reached every queue. A link keeps their order, so none is
/// still on its way then.
pub fn await_link(plan: &Plan, source: &Dialer, destination: &Dialer) -> Result<()> {
    let (mut sender, queues) = (source.open()?, plan.workload.queues);
    let mut receiver = destination.open()?;
    receiver.expect_probe(Vec::new());
    for queue in 0..queues {
        let (name, tag) = (plan.queue_name(queue), queue.to_string());
        receiver.request(1, consume(name.as_bytes(), &tag, false, Table::EMPTY))?;
    }
    let (began, mut patience) = (Instant::now(), 10 * POLL_EVERY);
    loop {
        let probe = format!("probe {:016x}", fastrand::u64(..)).into_bytes();
        let (exchange, routing_key) = (plan.published_to.as_bytes(), &plan.routes[0].key[..]);
        let frame_max = sender.client.frame_max();
        Method::BasicPublish { exchange, routing_key, mandatory: false, immediate: false }
            .encode(1, sender.output());
        write_content(sender.output(), 1, &Properties::default().to_vec(), &probe, frame_max);
        receiver.expect_probe(probe);
        sender.settle()?;
        let sent = Instant::now();
        while sent.elapsed() < patience {
            std::thread::sleep(POLL_EVERY);
            let arrived = receiver.probes() >= queues;
            // Deliveries are read on the way to a reply, which also follows the acks so far.
            receiver.call(declare_queue(plan.queue_name(0).as_bytes(), Declare::Passive))?;
            if arrived {
                return receiver.close().and(sender.close());
            }
            let timeout = source.timeout;
            ensure!(began.elapsed() < timeout, "no link carried a message within {timeout:?}");
        }
        patience += patience / 4;
    }
}
