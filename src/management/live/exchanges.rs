//! Listing and showing exchanges.

use std::sync::Arc;

use serde_json::json;

use super::asking::{read_queues, sum_over_shards};
use super::{declared, stats};
use crate::catalog::{Exchange, ExchangeDef};
use crate::ids::QueueRef;
use crate::management::object::{Object, fields};
use crate::management::{Access, Call, Error, Result, Routes};
use crate::metrics::Readings;
use crate::server::Handle;
use crate::shard::Shard;

pub fn routes() -> Routes {
    Routes::default()
        .get("/api/exchanges", Access::Management, list)
        .get("/api/exchanges/{vhost}", Access::Management, list)
        .get("/api/exchanges/{vhost}/{name}", Access::Management, show)
}

struct Item {
    def: Arc<ExchangeDef>,
    delay_queue: Option<QueueRef>,
    /// In, and out.
    publishes: Readings<2>,
    delayed: Option<u64>,
}

impl Item {
    fn of(exchange: &Exchange) -> Self {
        let (def, delay_queue) = (exchange.def().clone(), exchange.delay_queue());
        Self { def, delay_queue, publishes: Readings::default(), delayed: None }
    }
}

async fn look_into(broker: &Handle, items: &mut [Item]) {
    let defs = Vec::from_iter(items.iter().map(|item| item.def.clone()));
    let publishes = sum_over_shards(broker, &defs, Shard::read_exchange).await;
    let queues = items.iter().filter_map(|item| item.delay_queue).collect();
    let mut delayed = read_queues(broker, queues, |queue| queue.depth()[0].total).await.into_iter();
    for (item, publishes) in items.iter_mut().zip(publishes) {
        (item.publishes, item.delayed) = (publishes, item.delay_queue.and_then(|_| delayed.next()));
    }
}

async fn list(call: Call) -> Result {
    let broker = call.broker.clone();
    let items = call.gather(|vhost| vhost.exchanges().map(Item::of).collect())?;
    let (list, mut items) = call.list()?.narrow(items, |it| (&it.def.vhost, &it.def.name)).await?;
    look_into(&broker, &mut items).await;
    list.reply(items, move |item, out| write(item, &broker, out)).await
}

async fn show(call: Call) -> Result {
    let (vhost, name) = (call.param("vhost"), call.exchange("name").as_bytes());
    let item = call.broker.read(|catalog| catalog.vhost(vhost)?.exchange(name).map(Item::of));
    let mut items = [item.ok_or_else(Error::no_object)?];
    look_into(&call.broker, &mut items).await;
    call.show(|out| {
        write(&items[0], &call.broker, out);
        // RabbitMQ fills these only in its detailed rates mode.
        fields!(out, {"incoming": json!([]), "outgoing": json!([])});
    })
}

fn write(Item { def, publishes, delayed, .. }: &Item, broker: &Handle, out: &mut Object<'_>) {
    declared::put_exchange(out, def);
    out.nest("message_stats", |out| {
        stats::put(out, "publish_in", publishes.0[0]);
        stats::put(out, "publish_out", publishes.0[1]);
    });
    if let Some(delayed) = delayed {
        out.put("messages_delayed", delayed);
    }
    let effective = broker.read(|it| Some(it.vhost(&def.vhost)?.effective_for_exchange(def)));
    if let Some(effective) = effective.filter(|effective| effective.policy.is_some()) {
        declared::put_policies(out, &effective);
    }
}
