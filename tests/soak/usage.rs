//! What the broker holds, and how much more than before it may hold without that being a leak.

use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};
use std::{fmt, fs, thread};

use crate::MIB;
use crate::rig::SHARDS;
use crate::support::{Broker, PATIENCE};

/// Tables keep some of their largest size, and each thread's count may be 64 KiB behind.
const ALLOCATED_SLACK: usize = 3 * MIB;

/// The allocator gives back whole pages only, SQLite's caches fill up to 2.5 MiB, and more of the
/// program has been paged in.
const RESIDENT_SLACK: usize = 12 * MIB;

/// An idle shard keeps a reserve of 1 MiB, up to 1 MiB of waste, and the segment that it writes to.
const STORE_BYTES: usize = SHARDS * 3 * MIB;

/// SQLite overwrites each of the two logs from its start once that has 4 MiB, and reuses free pages.
const DATABASE_BYTES: usize = 2 * 6 * MIB;

/// A shard keeps the files open that it used last, and an idle one has no more than these.
const FILES_PER_SHARD: usize = 6;

/// The least in use under load hardly depends on which jobs ran, once there are this many samples.
const SAMPLES_FOR_A_FLOOR: usize = 120;

type Names = Vec<&'static str>;

#[derive(Clone, Copy)]
pub struct Usage {
    allocated: usize,
    resident: usize,
    /// Descriptors of the data folder's files, and all the others.
    files: usize,
    descriptors: usize,
    store: usize,
    databases: usize,
    connections: usize,
    queues: usize,
    messages: usize,
}

impl Usage {
    pub fn of(broker: &Broker) -> Self {
        let (open, folder) = (broker.descriptors(), broker.data_dir());
        let files = open.iter().filter(|path| path.starts_with(&folder)).count();
        let (mut store, mut databases) = (0, 0);
        for entry in fs::read_dir(&folder).unwrap().flatten() {
            let is_database = entry.file_name().to_string_lossy().contains(".db");
            let total = if is_database { &mut databases } else { &mut store };
            *total += entry.metadata().map_or(0, |file| file.blocks() as usize * 512);
        }
        let metric = |series| broker.metric(series) as usize;
        Self {
            allocated: metric("shardmq_allocated_bytes"),
            resident: broker.status_bytes("VmRSS"),
            files,
            descriptors: open.len() - files,
            store,
            databases,
            connections: metric("rabbitmq_connections"),
            queues: metric("rabbitmq_queues"),
            messages: metric("rabbitmq_queue_messages"),
        }
    }

    /// Once two seconds have freed no more.
    pub fn at_rest(broker: &Broker) -> Self {
        loop {
            let before = Self::of(broker);
            thread::sleep(Duration::from_secs(2));
            let now = Self::of(broker);
            if now.resident + MIB > before.resident && now.allocated + MIB / 4 > before.allocated {
                return now;
            }
        }
    }

    /// Waits until `excess` names nothing.
    pub fn returned(broker: &Broker, to: &Self, excess: fn(&Self, &Self) -> Names) -> Self {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let now = Self::at_rest(broker);
            let excess = excess(&now, to);
            if excess.is_empty() {
                return now;
            }
            assert!(Instant::now() < deadline, "too much of {excess:?}:\n{now}\nafter\n{to}");
        }
    }

    /// What even a first round must give back. A shard that has used the disk keeps a descriptor more.
    pub fn excess_over_fresh(&self, fresh: &Self) -> Names {
        named([
            ("connections", self.connections > fresh.connections),
            ("queues", self.queues > fresh.queues),
            ("messages", self.messages > 0),
            ("descriptors", self.descriptors > fresh.descriptors + SHARDS),
            ("files", self.files > fresh.files + SHARDS * FILES_PER_SHARD),
            ("store", self.store > fresh.store + STORE_BYTES),
            ("databases", self.databases > DATABASE_BYTES),
        ])
    }

    pub fn excess(&self, baseline: &Self) -> Names {
        let more = named([
            ("sockets", self.descriptors > baseline.descriptors),
            ("allocated", self.allocated > baseline.allocated + ALLOCATED_SLACK),
            ("resident", self.resident > baseline.resident + RESIDENT_SLACK),
        ]);
        [self.excess_over_fresh(baseline), more].concat()
    }
}

fn named<const N: usize>(checks: [(&'static str, bool); N]) -> Names {
    checks.into_iter().filter(|check| check.1).map(|check| check.0).collect()
}

/// What a lasting connection leaks is freed with it, and shows only as a floor that rises under load.
pub fn assert_level(samples: &[Usage]) {
    let quarters = samples.chunks_exact(SAMPLES_FOR_A_FLOOR.max(samples.len() / 4));
    let floor = |quarter: &[Usage]| quarter.iter().map(|it| it.allocated).min();
    let floors = Vec::from_iter(quarters.filter_map(floor));
    println!("least allocated in each part of the round: {floors:?}");
    assert!(floors.iter().all(|floor| *floor <= floors[0] + ALLOCATED_SLACK));
}

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { files, descriptors, connections, queues, messages, .. } = self;
        let [allocated, resident, store, databases] =
            [self.allocated, self.resident, self.store, self.databases].map(|it| it >> 10);
        write!(
            f,
            "KiB: {allocated} allocated, {resident} resident, {store} of store, {databases} of \
             databases; {descriptors} descriptors and {files} files; {connections} connections, \
             {queues} queues, {messages} messages"
        )
    }
}
