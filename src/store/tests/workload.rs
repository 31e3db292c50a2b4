//! Random traffic of every kind that queues make.

use std::time::Duration;

use fastrand::Rng;

use super::model::{Broker, Queue};
use crate::ids::QueueId;

/// Takes a little of many batches and rarely lets go, which makes the store move pages.
const SLOW: QueueId = QueueId(0);

/// `each_step` sees every disk step.
pub fn run(
    broker: &mut Broker,
    random: &mut Rng,
    turns: usize,
    each_step: &mut dyn FnMut(&Broker),
) {
    for _ in 0..turns {
        for _ in 0..random.usize(..3) {
            act(broker, random);
        }
        broker.turn();
        for index in 0..broker.shards.len() {
            for _ in 0..random.usize(..4) {
                if broker.shards[index].port.step() {
                    each_step(broker);
                }
            }
        }
    }
}

fn act(broker: &mut Broker, random: &mut Rng) {
    let others: Vec<_> = broker.queues.keys().copied().filter(|id| *id != SLOW).collect();
    let id = if random.u8(..25) == 0 { SLOW } else { others[random.usize(..others.len())] };
    let queue = &broker.queues[&id];
    let first = queue.runs.keys().next().copied().unwrap_or(queue.next_seq);
    let somewhere = random.u64(first..=queue.next_seq.max(first));
    let page = queue.runs.range(..=somewhere).next_back().map(|(_, held)| held.run.page.clone());
    match (random.u8(..100), page) {
        (0..30, _) => publish(broker, random, &others),
        (30..52, _) => broker.remove(id, first..somewhere, random.u8(..4) == 0),
        (52..60, _) => broker.remove(id, somewhere..queue.next_seq.min(somewhere + 1), false),
        (60..62, _) => broker.remove(id, 0..u64::MAX, true),
        (62..68, _) => broker.copy(id, somewhere),
        (68..73, _) => broker.store(id).evict(random.usize(..40_000)),
        (73..76, Some(page)) => broker.store(id).release(&page),
        (76..82, Some(page)) => _ = broker.store(id).load(&page),
        (82, _) if id != SLOW => {
            let new = QueueId(others[others.len() - 1].0 + 1);
            broker.delete(id);
            broker.queues.insert(new, Queue { next_seq: u64::MAX - (1 << 53), ..Queue::default() });
        }
        (83, _) => broker.begin_checkpoint(broker.owner(id)),
        (84, _) => broker.queues.get_mut(&id).unwrap().next_seq += 3,
        (85..91, _) => broker.now += Duration::from_millis(700),
        _ => broker.now += Duration::from_millis(15),
    }
}

fn publish(broker: &mut Broker, random: &mut Rng, queues: &[QueueId]) {
    let (count, kind) = (random.usize(1..6), random.u8(..10));
    let mut labels = broker.labels(count, 0, true);
    for label in &mut labels {
        let most = if random.u8(..80) == 0 { 80_000 } else { 1500 };
        label.body_len = random.usize(..most);
        label.persistent = kind > 2 || (kind > 0 && random.bool());
    }
    let mut routes = Vec::new();
    for &id in queues {
        match random.u8(..4) {
            0 => routes.push((id, 0..count)),
            1 => routes.push((id, random.usize(..count)..count)),
            _ => {}
        }
    }
    if count < 3 && random.bool() {
        routes.push((SLOW, 0..1));
    }
    broker.publish(&labels, &routes);
}
