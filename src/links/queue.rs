//! A federated queue, which consumes upstream only while one of its own consumers is idle.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::{Interval, timeout};

use super::Result;
use super::end::End;
use super::pump::{Pump, Subscription, checks};
use super::rewrite::{Rewrite, Stamp};
use super::task::{Link, Steering};
use crate::amqp::client::requests::declare_queue;
use crate::amqp::{TableBuf, Value};
use crate::catalog::{AckMode, QueueDef, Upstream};
use crate::ids::QueueRef;
use crate::protocol::Hub;
use crate::queue::Appetite;
use crate::server::Handle;

/// The queue is asked, so that it does nothing for links on its own path. That happens whenever
/// messages move, and otherwise after a pause that doubles between these.
const LEAST_PAUSE: Duration = Duration::from_millis(1);
const MOST_PAUSE: Duration = Duration::from_millis(100);

pub struct Demand {
    appetite: watch::Receiver<Appetite>,
    traffic: Arc<Notify>,
    /// Whether the upstream queue would go with its last consumer.
    needs_anchor: bool,
    /// When acks that are withheld go all the same, lest the upstream's consumer timeout strike.
    releases: Interval,
}

pub async fn open(link: &Link, def: &QueueDef, upstream: &Upstream) -> Result<(Pump, Steering)> {
    let downstream = End::downstream(&link.dialer(), &def.vhost).await?;
    let mut source = End::open(&link.dialer(), "upstream", &upstream.uris).await?;
    let name = link.plan.upstream_name();
    source.ensure_queue(name, [def.durable, def.auto_delete], def.arguments.as_table()).await?;
    let needs_anchor = is_auto_delete(&mut source, name, def).await?;
    let subscription = Subscription {
        queue: name.into(),
        tag: upstream.consumer_tag(),
        // The upstream's own consumers come first.
        arguments: TableBuf::new().with("x-priority", Value::I64(-1)),
        prefetch: upstream.prefetch,
        mode: match upstream.ack_mode {
            AckMode::NoAck if needs_anchor => AckMode::OnConfirm,
            mode => mode,
        },
        count: None,
        trail: None,
    };
    let place =
        TableBuf::new().with("uri", (*source.shown).into()).with("queue", (*def.name).into());
    let rewrite = Rewrite {
        exchange: Some(String::new()),
        key: Some(def.name.to_string()),
        stamp: Some(Stamp::Queue { place, keeps_user_id: upstream.trusts_user_id }),
        ..Rewrite::default()
    };
    let pump = Pump::new(link, [source, downstream], subscription, rewrite).await?;
    let (report, appetite) = watch::channel(Appetite::NoConsumer);
    let traffic = Arc::new(Notify::new());
    tokio::spawn(watch_queue(link.broker.clone(), def.reference(), report, traffic.clone()));
    Ok((pump, Steering::Queue(Demand { appetite, traffic, needs_anchor, releases: checks() })))
}

/// AMQP has no way to ask. But a declare is refused for the first setting that differs, and only
/// `durable` is compared before `auto_delete`. A user who may not declare has to trust the queue here.
async fn is_auto_delete(source: &mut End, name: &str, def: &QueueDef) -> Result<bool> {
    for durable in [def.durable, !def.durable] {
        let like =
            declare_queue(name.as_bytes(), [durable, def.auto_delete], def.arguments.as_table());
        match source.offer(like).await? {
            Err((_, text)) if text.contains("inequivalent arg 'durable'") => {}
            Err((_, text)) if text.contains("inequivalent arg 'auto_delete'") => {
                return Ok(!def.auto_delete);
            }
            _ => break,
        }
    }
    Ok(def.auto_delete)
}

impl Demand {
    pub async fn step(&mut self, pump: &mut Pump) -> Result {
        let pending = pump.pending();
        tokio::select! {
            biased;
            Ok(()) = self.appetite.changed() => {
                let appetite = *self.appetite.borrow_and_update();
                pump.anchor(self.needs_anchor && appetite != Appetite::NoConsumer);
                pump.subscribe(appetite == Appetite::Idle);
            }
            _ = self.releases.tick(), if self.needs_anchor => pump.acknowledge(),
            stepped = pump.step() => stepped?,
        }
        if pump.pending() != pending || pump.has_forwarded() {
            self.traffic.notify_one();
        }
        Ok(())
    }
}

async fn watch_queue(
    broker: Handle,
    queue: QueueRef,
    report: watch::Sender<Appetite>,
    traffic: Arc<Notify>,
) {
    let mut pause = LEAST_PAUSE;
    while !report.is_closed() {
        let ask = move |hub: &mut Hub| hub.shard().read_queues(&[queue.id()], |it| it.appetite());
        let now = broker.ask_shard(queue.shard(), ask).await.pop().unwrap_or_default();
        report.send_if_modified(|was| std::mem::replace(was, now) != now);
        let is_busy = timeout(pause, traffic.notified()).await.is_ok();
        pause = if is_busy { LEAST_PAUSE } else { MOST_PAUSE.min(pause * 2) };
    }
}
