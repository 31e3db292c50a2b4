//! Listing consumers. A channel knows how each was started, and its queue whether it is active.

use std::sync::Arc;

use ahash::AHashMap;
use serde_json::value::RawValue;

use super::asking::read_queues;
use super::{channels, connections};
use crate::amqp::json::AsJson;
use crate::catalog::{QueueDef, QueueType};
use crate::management::about::node_name;
use crate::management::object::{Columns, Object, fields};
use crate::management::reply::{array, aside};
use crate::management::{Access, Call, Result, Routes};
use crate::metrics::{Stat, Traffic};
use crate::protocol::survey::{ConsumerReport, Errand};
use crate::server::Handle;

pub fn routes() -> Routes {
    Routes::default()
        .get("/api/consumers", Access::Management, list)
        .get("/api/consumers/{vhost}", Access::Management, list)
        .get("/api/stalled-consumers", Access::Management, list_stalled)
        .get("/api/stalled-consumers/{vhost}", Access::Management, list_stalled)
}

struct Item {
    report: ConsumerReport,
    queue: Arc<QueueDef>,
    /// RabbitMQ's `activity_status`.
    status: &'static str,
}

/// In the order of their queues, without those whose queue is hidden or gone.
async fn look_into(broker: &Handle, reports: Vec<ConsumerReport>) -> Vec<Item> {
    let catalog = broker.clone();
    let mut items = aside(move || {
        let item = |report: ConsumerReport| {
            let queue = catalog.read(|it| it.queue(report.figures.queue.id()).cloned())?;
            (!queue.is_hidden()).then_some(Item { report, queue, status: "up" })
        };
        fn place(Item { report, queue, .. }: &Item) -> (&str, &str, &str) {
            (&queue.vhost, &queue.name, &report.figures.label)
        }
        let mut items = Vec::from_iter(reports.into_iter().filter_map(item));
        items.sort_unstable_by(|one, other| place(one).cmp(&place(other)));
        items
    })
    .await;
    let rivals = items.iter_mut().filter(|item| item.queue.settings().single_active_consumer);
    let rivals: Vec<&mut Item> = rivals.collect();
    let queues = rivals.iter().map(|item| item.queue.reference()).collect();
    let active = read_queues(broker, queues, |queue| queue.sole_consumer().map(|(key, _)| key));
    for (item, active) in rivals.into_iter().zip(active.await) {
        let is_active = active == Some(item.report.figures.key);
        item.status = if is_active { "single_active" } else { "waiting" };
    }
    items
}

/// The `consumer_details` of a queue or a channel.
pub(super) async fn details(broker: &Handle, reports: Vec<ConsumerReport>) -> Box<RawValue> {
    let (items, broker) = (look_into(broker, reports).await, broker.clone());
    aside(move || {
        let items = items.iter().map(|item| Columns::All.item(|out| write(item, &broker, out)));
        RawValue::from_string(array(items).collect()).expect("it is JSON")
    })
    .await
}

async fn list(call: Call) -> Result {
    let list = call.list()?;
    let found = connections::survey_visible(&call, Errand::Consumers).await?;
    let items = look_into(&call.broker, found.consumers).await;
    let found = list.search(items, |Item { report, queue, .. }, matches| {
        matches(&report.figures.label) || matches(&queue.name) || matches(&report.link.name())
    });
    let (list, items) = found.await;
    list.reply(items, move |item, out| write(item, &call.broker, out)).await
}

/// Whether nothing has been delivered or acknowledged for as long as a rate looks back.
fn is_still(traffic: &Traffic) -> bool {
    [Stat::Deliver, Stat::DeliverNoAck, Stat::Ack].iter().all(|stat| traffic[*stat].rate == 0.0)
}

/// Those that have work and do none. Messages are counted for channels and for queues, and not for
/// consumers, so one is missed only if it shares both with others that keep working.
async fn list_stalled(call: Call) -> Result {
    let (list, broker) = (call.list()?, call.broker.clone());
    let consumers = connections::survey_visible(&call, Errand::Consumers).await?.consumers;
    let channels = connections::survey_visible(&call, Errand::Channels).await?.channels;
    let items = look_into(&broker, consumers).await;
    let queues = items.iter().map(|item| item.queue.reference()).collect();
    let queues = read_queues(&broker, queues, |queue| {
        (queue.depth().map(|depth| depth.total), is_still(&queue.traffic()))
    });
    let items = items.into_iter().zip(queues.await);
    let stalled = aside(move || {
        let channels = channels.iter().map(|it| ((it.link.id, it.number), &it.figures));
        let channels = AHashMap::from_iter(channels);
        let stalled = items.filter_map(|(item, ([ready, unacked], is_queue_still))| {
            let channel = channels.get(&(item.report.link.id, item.report.channel))?;
            // A stream counts all as ready and none as held, wherever its readers are.
            let is_stream = item.queue.queue_type() == QueueType::Stream;
            let (ready, unacked) = if is_stream { (0, channel.unacked) } else { (ready, unacked) };
            let held = if item.report.figures.no_ack { 0 } else { unacked.min(channel.unacked) };
            let has_work = held > 0 || ready > 0 && item.status != "waiting";
            let is_stalled =
                has_work && (is_queue_still && !is_stream || is_still(&channel.traffic));
            is_stalled.then_some((item, ready, held))
        });
        Vec::from_iter(stalled)
    });
    let listed = list.reply(stalled.await, move |(item, ready, held), out| {
        write(item, &broker, out);
        fields!(out, {"messages_ready": ready, "messages_unacknowledged": held});
    });
    listed.await
}

fn write(Item { report, queue, status }: &Item, broker: &Handle, out: &mut Object<'_>) {
    let ConsumerReport { link, channel, figures } = report;
    let timeout_ms = || {
        let own = broker.read(|catalog| catalog.effective(queue).settings?.consumer_timeout_ms);
        own.unwrap_or(broker.config().consumer_timeout.as_millis() as u64)
    };
    fields!(out, {
        "consumer_tag": figures.label,
        "arguments": AsJson(figures.arguments.as_table()),
        "ack_required": !figures.no_ack,
        "exclusive": figures.exclusive,
        "prefetch_count": figures.prefetch,
        "active": *status != "waiting",
        "activity_status": status,
        "consumer_timeout": timeout_ms(),
    });
    out.nest("queue", |out| fields!(out, {"name": queue.name, "vhost": queue.vhost}));
    out.nest("channel_details", |out| {
        fields!(out, {
            "name": channels::name(link, *channel),
            "number": channel,
            "connection_name": link.name(),
            "node": node_name(),
            "peer_host": link.peer.ip(),
            "peer_port": link.peer.port(),
            "user": link.user,
        });
    });
}
