//! From the bytes of a read to the slices of every subscriber's write.

use std::hint::black_box;

use criterion::{Criterion, Throughput};
use shardmq::amqp::Properties;

use crate::rig::{self, Rig};

/// The size of a body, and how many make one read.
const READS: [(usize, usize); 4] = [(16, 1000), (256, 500), (4 << 10, 50), (64 << 10, 3)];

pub fn run(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("deliver");
    for subscribers in [1, 100] {
        for (size, messages) in READS {
            let read = rig::publishes(messages, Properties::NONE, &vec![7; size]);
            group.throughput(Throughput::Elements((messages * subscribers) as u64));
            for (acks, no_ack) in [("auto-ack", true), ("ack-each", false)] {
                let (mut rig, mut acked) = (None, 0);
                group.bench_function(format!("{acks}/{size}B/{subscribers}"), |bencher| {
                    let rig = rig.get_or_insert_with(|| Rig::new(subscribers, no_ack));
                    bencher.iter(|| {
                        let mut written = 0;
                        rig.publish(read.clone(), |_, output| {
                            written += output.slices().map(|it| black_box(it).len()).sum::<usize>();
                        });
                        assert!(written > read.len() * subscribers);
                        if !no_ack {
                            rig.acknowledge(&rig::acks(acked + 1..=acked + messages as u64));
                            acked += messages as u64;
                        }
                    });
                });
            }
        }
    }
}
