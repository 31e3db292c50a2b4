//! The series that have a sample for each queue or exchange.

use std::iter::{once, repeat};
use std::sync::Arc;

use super::text::{Labels, heading};
use crate::catalog::QueueType;
use crate::management::live::asking::{queues_in, read_queues, references, sum_over_shards};
use crate::management::reply::aside;
use crate::metrics::Kind::{self, Counter, Gauge};
use crate::metrics::{STAT_COUNT, Stat};
use crate::queue::{BodyBytes, StreamExtent};
use crate::server::Handle;
use crate::shard::{QueueView, Shard};

const COARSE: &str = "queue_coarse_metrics";
const CONSUMERS: &str = "queue_consumer_count";
const QUEUES: &str = "queue_metrics";
const DELIVERIES: &str = "queue_delivery_metrics";
const ARRIVALS: &str = "channel_queue_exchange_metrics";
const EXCHANGES: &str = "exchange_metrics";

/// As RabbitMQ groups these series.
pub const FAMILIES: [&str; 6] = [COARSE, CONSUMERS, QUEUES, DELIVERIES, ARRIVALS, EXCHANGES];

#[derive(Clone, Default)]
struct Figures {
    ready: u64,
    unacked: u64,
    consumers: u64,
    bytes: BodyBytes,
    extent: StreamExtent,
    stats: [u64; STAT_COUNT],
}

impl Figures {
    fn of(queue: &QueueView<'_>) -> Self {
        let [ready, unacked] = queue.depth().map(|reading| reading.total);
        let stats = queue.traffic().0.map(|reading| reading.total);
        Self {
            ready,
            unacked,
            consumers: queue.consumer_count().into(),
            bytes: queue.body_bytes(),
            extent: queue.extent().unwrap_or_default(),
            stats,
        }
    }

    fn stat(&self, stat: Stat) -> u64 {
        self.stats[stat as usize]
    }
}

/// Its families, its name after `queue_`, its kind, its help and its value.
type Series = (&'static [&'static str], &'static str, Kind, &'static str, fn(&Figures) -> u64);

#[rustfmt::skip]
const SERIES: &[Series] = &[
    (&[COARSE], "messages_ready", Gauge, "Messages waiting for a consumer", |it| it.ready),
    (&[COARSE], "messages_unacked", Gauge, "Messages not yet acknowledged", |it| it.unacked),
    (&[COARSE], "messages", Gauge, "Messages ready or unacknowledged", |it| it.ready + it.unacked),
    (&[CONSUMERS, QUEUES], "consumers", Gauge, "Consumers", |it| it.consumers),
    (&[QUEUES], "messages_ready_bytes", Gauge, "Bodies that are ready", |it| it.bytes.ready),
    (&[QUEUES], "messages_unacked_bytes", Gauge, "Bodies not yet acknowledged", |it| it.bytes.unacked),
    (&[QUEUES], "messages_bytes", Gauge, "Bodies in the queue", |it| it.bytes.ready + it.bytes.unacked),
    (&[ARRIVALS], "messages_published_total", Counter, "Messages routed to it", |it| it.stat(Stat::Publish)),
    (&[DELIVERIES], "messages_delivered_ack_total", Counter, "Deliveries to be acknowledged", |it| it.stat(Stat::Deliver)),
    (&[DELIVERIES], "messages_delivered_total", Counter, "Deliveries not to be acknowledged", |it| it.stat(Stat::DeliverNoAck)),
    (&[DELIVERIES], "messages_redelivered_total", Counter, "Repeated deliveries", |it| it.stat(Stat::Redeliver)),
    (&[DELIVERIES], "messages_acked_total", Counter, "Messages acknowledged", |it| it.stat(Stat::Ack)),
    (&[DELIVERIES], "get_ack_total", Counter, "Gets to be acknowledged", |it| it.stat(Stat::Get)),
    (&[DELIVERIES], "get_total", Counter, "Gets not to be acknowledged", |it| it.stat(Stat::GetNoAck)),
    (&[DELIVERIES], "get_empty_total", Counter, "Gets that found nothing", |it| it.stat(Stat::GetEmpty)),
];

/// Those that only streams have.
#[rustfmt::skip]
const STREAM_SERIES: &[Series] = &[
    (&[QUEUES], "stream_first_offset", Gauge, "The oldest offset that is kept", |it| it.extent.first_offset),
    (&[QUEUES], "stream_next_offset", Gauge, "The offset after the last that is synced", |it| it.extent.next_offset),
    (&[QUEUES], "stream_stored_bytes", Gauge, "What counts against the size limit", |it| it.extent.stored_bytes),
];

#[derive(Clone)]
struct Queue {
    labels: String,
    kind: QueueType,
    figures: Figures,
}

pub struct Objects {
    families: Vec<&'static str>,
    queues: Arc<Vec<Queue>>,
    /// The labels of each, and the messages published to it.
    exchanges: Vec<(String, u64)>,
}

impl Objects {
    pub async fn gather(
        broker: &Handle,
        vhosts: Vec<Arc<str>>,
        families: Vec<&'static str>,
    ) -> Self {
        let exchanges: Vec<_> = broker.read(|catalog| {
            let vhosts = vhosts.iter().filter(|_| families.contains(&EXCHANGES));
            let exchanges =
                vhosts.filter_map(|name| catalog.vhost(name)).flat_map(|it| it.exchanges());
            exchanges.map(|exchange| exchange.def().clone()).collect()
        });
        let publishes = sum_over_shards(broker, &exchanges, Shard::read_exchange).await;
        let wants_queues = families.iter().any(|family| *family != EXCHANGES);
        let queues = queues_in(broker, if wants_queues { vhosts } else { Vec::new() }).await;
        let figures = read_queues(broker, references(&queues), Figures::of).await;
        aside(move || {
            let queues = queues.iter().zip(figures).map(|(def, figures)| Queue {
                labels: Labels(&[("vhost", &def.vhost), ("queue", &def.name)]).to_string(),
                kind: def.queue_type(),
                figures,
            });
            let exchanges = exchanges.iter().zip(publishes).map(|(def, publishes)| {
                let labels = Labels(&[("vhost", &def.vhost), ("exchange", &def.name)]);
                (labels.to_string(), publishes.0[0].total)
            });
            Self { families, queues: Arc::new(queues.collect()), exchanges: exchanges.collect() }
        })
        .await
    }

    /// The page is far larger than the figures, so it is made as it is sent.
    pub fn lines(self, prefix: &'static str) -> impl Iterator<Item = String> + Send + use<> {
        let Self { families, queues, exchanges } = self;
        let (all, count) = (queues.clone(), queues.len());
        let name = format!("{prefix}queue_info");
        let info = series(name, Gauge, "The queue's type", count, move |index| {
            let Queue { labels, kind, .. } = &all[index];
            let kind = kind.module();
            let labels = &labels[..labels.len() - 1];
            format!("{labels},queue_type=\"{kind}\",membership=\"leader\"}} 1")
        });
        let streams = queues.iter().filter(|queue| queue.kind == QueueType::Stream);
        let streams = Arc::new(streams.cloned().collect());
        let rows = [(SERIES, queues), (STREAM_SERIES, streams)].into_iter();
        let rows = rows.flat_map(|(rows, queues)| rows.iter().zip(repeat(queues)));
        let wanted = rows.filter(move |(row, _)| row.0.iter().any(|it| families.contains(it)));
        let figures = wanted.flat_map(move |(&(_, name, kind, help, value), queues)| {
            series(format!("{prefix}queue_{name}"), kind, help, queues.len(), move |index| {
                format!("{} {}", queues[index].labels, value(&queues[index].figures))
            })
        });
        let name = format!("{prefix}exchange_messages_published_total");
        let published =
            series(name, Counter, "Messages published to it", exchanges.len(), move |index| {
                format!("{} {}", exchanges[index].0, exchanges[index].1)
            });
        info.chain(figures).chain(published)
    }
}

/// `sample` gives the labels and the value of each of `count`. With none there is no heading.
fn series(
    name: String,
    kind: Kind,
    help: &'static str,
    count: usize,
    sample: impl Fn(usize) -> String,
) -> impl Iterator<Item = String> {
    let heading = once(heading(&name, kind, help)).take(count);
    heading.chain((0..count).map(move |index| format!("{name}{}\n", sample(index))))
}
