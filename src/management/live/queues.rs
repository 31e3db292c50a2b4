//! Listing and showing queues.

use std::sync::Arc;

use serde_json::json;

use super::asking::{queues_in, read_consumers, read_queues, references};
use super::{consumers, declared, stats};
use crate::catalog::{QueueDef, QueueKind};
use crate::management::about::node_name;
use crate::management::object::{Object, fields};
use crate::management::reply::aside;
use crate::management::{Access, Call, Result, Routes};
use crate::metrics::{Reading, Stat, Traffic};
use crate::queue::{BodyBytes, StreamExtent, Subscriber};
use crate::server::Handle;
use crate::shard::{QueueView, READING_SLICE};

pub fn routes() -> Routes {
    Routes::default()
        .get("/api/queues", Access::Management, list)
        .get("/api/queues/detailed", Access::Management, list)
        .get("/api/queues/{vhost}", Access::Management, list)
        .get("/api/queues/{vhost}/{name}", Access::Management, show)
}

#[derive(Default)]
struct Figures {
    depth: [Reading; 2],
    traffic: Traffic,
    bytes: BodyBytes,
    extent: StreamExtent,
    consumers: u32,
    dying: bool,
    sole_consumer: Option<Subscriber>,
}

impl Figures {
    fn of(queue: &QueueView<'_>) -> Self {
        Self {
            depth: queue.depth(),
            traffic: queue.traffic(),
            bytes: queue.body_bytes(),
            extent: queue.extent().unwrap_or_default(),
            consumers: queue.consumer_count(),
            dying: queue.is_dying(),
            sole_consumer: queue.sole_consumer().map(|(_, subscriber)| subscriber),
        }
    }
}

struct Item {
    def: Arc<QueueDef>,
    figures: Figures,
    sole_tag: Option<String>,
}

async fn look_into(broker: &Handle, queues: Vec<Arc<QueueDef>>) -> Vec<Item> {
    let figures = read_queues(broker, references(&queues), Figures::of).await;
    let sole = figures.iter().filter_map(|figures| figures.sole_consumer).collect();
    let mut sole = read_consumers(broker, sole).await.into_iter();
    let item = |(def, figures): (_, Figures)| {
        let consumer = figures.sole_consumer.and_then(|_| sole.next()?);
        Item { def, figures, sole_tag: consumer.map(|it| it.figures.label) }
    };
    queues.into_iter().zip(figures).map(item).collect()
}

/// A figure that a list can be sorted by without rendering its queues.
#[derive(Clone, Copy)]
enum Measure {
    Depth { ready: bool, unacked: bool },
    Bytes { ready: bool, unacked: bool },
    Stat(&'static [Stat]),
    Consumers,
}

impl Measure {
    /// With whether its rate is meant.
    fn named(field: &str) -> Option<(Self, bool)> {
        let rated = field.strip_suffix("_details.rate");
        let measure = match rated.unwrap_or(field) {
            "messages" => Self::Depth { ready: true, unacked: true },
            "messages_ready" => Self::Depth { ready: true, unacked: false },
            "messages_unacknowledged" => Self::Depth { ready: false, unacked: true },
            "message_bytes" => Self::Bytes { ready: true, unacked: true },
            "message_bytes_ready" => Self::Bytes { ready: true, unacked: false },
            "message_bytes_unacknowledged" => Self::Bytes { ready: false, unacked: true },
            "consumers" => Self::Consumers,
            other => Self::Stat(stats::parts_of(other.strip_prefix("message_stats.")?)?),
        };
        Some((measure, rated.is_some()))
    }

    fn of(self, queue: &QueueView<'_>) -> Reading {
        let steady = |total| Reading { total, rate: 0.0 };
        let pick = |wanted: [bool; 2], readings: [Reading; 2]| {
            let picked = readings.into_iter().zip(wanted).filter(|(_, wanted)| *wanted);
            picked.fold(Reading::default(), |sum, (reading, _)| sum + reading)
        };
        match self {
            Self::Depth { ready, unacked } => pick([ready, unacked], queue.depth()),
            Self::Bytes { ready, unacked } => {
                let bytes = queue.body_bytes();
                pick([ready, unacked], [bytes.ready, bytes.unacked].map(steady))
            }
            Self::Stat(parts) => stats::sum(&queue.traffic(), parts),
            Self::Consumers => steady(queue.consumer_count().into()),
        }
    }
}

fn place(queue: &Arc<QueueDef>) -> (&str, &str) {
    (&queue.vhost, &queue.name)
}

async fn list(call: Call) -> Result {
    let (list, broker) = (call.list()?, call.broker.clone());
    let queues = queues_in(&broker, call.vhosts()?).await;
    let (list, queues) = match call.query("sort").and_then(Measure::named) {
        None => list.narrow(queues, place).await?,
        Some((measure, by_rate)) => {
            let (list, queues) = list.filtered(queues, place).await;
            let (wanted, queues) = aside(|| (references(&queues), queues)).await;
            let ranks = read_queues(&broker, wanted, move |queue| {
                let Reading { total, rate } = measure.of(queue);
                if by_rate { rate } else { total as f64 }
            });
            list.narrow_by_rank(queues, ranks.await, place).await?
        }
    };
    list.reply(look_into(&broker, queues).await, move |item, out| write(item, &broker, out)).await
}

async fn show(call: Call) -> Result {
    let (broker, def) = (&call.broker, call.queue()?);
    let mut subscribers = Vec::new();
    loop {
        let position = subscribers.len();
        let slice = read_queues(broker, vec![def.reference()], move |it| it.subscribers(position));
        subscribers.extend(slice.await.concat());
        if subscribers.len() < position + READING_SLICE {
            break;
        }
    }
    let reports = read_consumers(broker, subscribers).await.into_iter().flatten().collect();
    let items = look_into(broker, vec![def]).await;
    let details = consumers::details(broker, reports).await;
    call.show(|out| {
        write(&items[0], broker, out);
        // RabbitMQ fills the last two only in its detailed rates mode.
        fields!(out, {"consumer_details": details, "incoming": json!([]), "deliveries": json!([])});
    })
}

fn write(Item { def, figures, sole_tag }: &Item, broker: &Handle, out: &mut Object<'_>) {
    let (settings, bytes) = (def.settings(), figures.bytes);
    declared::put_queue(out, def);
    fields!(out, {
        "type": def.queue_type().name(),
        "exclusive": def.owner.is_some(),
        "internal": false,
        "node": node_name(),
        "shard": def.shard,
        "state": if figures.dying { "terminated" } else { "running" },
        "consumers": figures.consumers,
        "message_bytes": bytes.ready + bytes.unacked,
        "message_bytes_ready": bytes.ready,
        "message_bytes_unacknowledged": bytes.unacked,
    });
    let tag_if =
        |single: bool| sole_tag.as_ref().filter(|_| settings.single_active_consumer == single);
    out.put_optional("exclusive_consumer_tag", tag_if(false));
    out.put_optional("single_active_consumer_tag", tag_if(true));
    stats::put_depth(out, figures.depth);
    stats::put_queue_traffic(out, &figures.traffic);
    let effective = broker.read(|catalog| catalog.effective(def));
    if settings.kind == QueueKind::Quorum {
        let limit = effective.settings.as_ref().and_then(|settings| settings.delivery_limit);
        out.put("delivery_limit", limit.map_or(json!("unlimited"), Into::into));
    }
    if let Some(QueueKind::Stream(retention)) = effective.settings.as_ref().map(|it| &it.kind) {
        let StreamExtent { first_offset, next_offset, stored_bytes } = figures.extent;
        fields!(out, {
            "first_offset": first_offset,
            "committed_offset": next_offset as i64 - 1,
            "stored_bytes": stored_bytes,
            "max_length_bytes": retention.max_bytes,
            "max_age_seconds": retention.max_age_ms.map(|ms| ms / 1000),
        });
    }
    if settings.kind != QueueKind::Classic {
        fields!(out, {"leader": node_name(), "members": [node_name()], "online": [node_name()]});
    }
    declared::put_policies(out, &effective);
}
