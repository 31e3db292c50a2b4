//! A batch's way through the journal: recorded for each queue, encoded into a commit with its
//! checksum, and removed. The disk finishes at once.

use std::sync::Arc;
use std::time::Duration;

use criterion::{Criterion, Throughput};
use shardmq::amqp::Properties;
use shardmq::ids::QueueId;
use shardmq::message::{Batch, BatchBuilder, Body, Message};
use shardmq::store::{Event, Run, Store};

use crate::rig::{complete_disk_operations, new_store};

/// The size of a body, and how many make one commit.
const COMMITS: [(usize, u32); 4] = [(1 << 10, 1), (16, 1000), (1 << 10, 200), (64 << 10, 4)];

/// How far the store's clock moves for a commit, which paces its sweeps.
const COMMIT_TIME: Duration = Duration::from_micros(200);

struct Journal {
    store: Store,
    disk_buffer: Vec<u8>,
    now: Duration,
    seq: u64,
}

pub fn run(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("journal");
    for (size, messages) in COMMITS {
        let batch = Arc::new(batch(size, messages));
        group.throughput(Throughput::Elements(messages.into()));
        for queues in [1, 20] {
            group.bench_function(format!("{messages}x{size}B/{queues}"), |bencher| {
                let (store, disk_buffer) = (new_store(), Vec::new());
                let mut journal = Journal { store, disk_buffer, now: Duration::ZERO, seq: 0 };
                bencher.iter(|| journal.append(&batch, queues));
            });
        }
    }
}

fn batch(size: usize, messages: u32) -> Batch {
    let properties = Properties { delivery_mode: Some(2), ..Properties::default() }.to_vec();
    let message = Message {
        address: b"\0\x04jobs",
        properties: &properties,
        notes: &[],
        body: Body::Whole(&vec![7; size]),
        persistent: true,
        published_ms: 1_700_000_000_000,
    };
    let mut builder = BatchBuilder::default();
    for _ in 0..messages {
        builder.push_copy(message);
    }
    builder.finish()
}

impl Journal {
    fn append(&mut self, batch: &Arc<Batch>, queues: u64) {
        let Self { store, disk_buffer, now, seq } = self;
        let queues = || (1..=queues).map(QueueId);
        *now += COMMIT_TIME;
        store.tick(*now);
        // The queues are empty here, so a checkpoint has nothing to record.
        if store.wants_checkpoint() {
            store.begin_checkpoint();
            store.end_checkpoint();
        }
        let page = store.admit(batch.clone(), true);
        let run = Run { page, start: 0, count: batch.len(), seq: *seq };
        queues().for_each(|queue| store.record_run(queue, &run));
        let barrier = store.barrier();
        complete_disk_operations(store, disk_buffer);
        let events = std::iter::from_fn(|| store.poll_event());
        assert!(matches!(events.last(), Some(Event::Synced(synced)) if synced >= barrier));
        *seq += u64::from(run.count);
        queues().for_each(|queue| store.record_removed(queue, run.seq..*seq));
    }
}
