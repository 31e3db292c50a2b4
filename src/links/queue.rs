//! A federated queue, which consumes upstream only while one of its own consumers is idle.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::{Interval, timeout};

use super::Result;
use super::end::End;
use super::pump::{Pump, Subscription, every};
use super::requests::declare_queue;
use super::rewrite::{Rewrite, Stamp};
use super::task::{Link, Steering};
use crate::amqp::{TableBuf, Value};
use crate::catalog::{AckMode, QueueDef, Upstream};
use crate::ids::QueueRef;
use crate::protocol::Hub;
use crate::server::Handle;

/// The queue is asked, so that it does nothing for links on its own path. That happens whenever
/// messages move, and otherwise after a pause that doubles between these.
const LEAST_PAUSE: Duration = Duration::from_millis(1);
const MOST_PAUSE: Duration = Duration::from_millis(100);

/// Withheld acks go this often, which is within the least consumer timeout that RabbitMQ recommends.
const WITHHOLDING_TIME: Duration = Duration::from_secs(240);

pub struct Demand {
    is_idle: watch::Receiver<bool>,
    traffic: Arc<Notify>,
    /// For an upstream queue that would go with its last consumer. The link then pauses by
    /// withholding its acks, and this says when they go all the same.
    releases: Option<Interval>,
}

pub async fn open(link: &Link, def: &QueueDef, upstream: &Upstream) -> Result<(Pump, Steering)> {
    let downstream = End::downstream(&link.dialer(), &def.vhost).await?;
    let mut source = End::open(&link.dialer(), "upstream", &upstream.uris).await?;
    let name = link.plan.upstream_name();
    source.ensure_queue(name, [def.durable, def.auto_delete], def.arguments.as_table()).await?;
    let must_stay = is_auto_delete(&mut source, name, def).await?;
    let subscription = Subscription {
        queue: name.into(),
        tag: upstream.consumer_tag(),
        // The upstream's own consumers come first.
        arguments: TableBuf::new().with("x-priority", Value::I64(-1)),
        prefetch: upstream.prefetch,
        mode: match upstream.ack_mode {
            AckMode::NoAck if must_stay => AckMode::OnConfirm,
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
    let ((report, is_idle), traffic) = (watch::channel(false), Arc::new(Notify::new()));
    tokio::spawn(watch_queue(link.broker.clone(), def.reference(), report, traffic.clone()));
    let releases = must_stay.then(|| every(WITHHOLDING_TIME));
    Ok((pump, Steering::Queue(Demand { is_idle, traffic, releases })))
}

/// AMQP has no way to ask. But a declare is refused for the first setting that differs, and only
/// `durable` is compared before `auto_delete`. A user who may not declare has to trust the queue here.
async fn is_auto_delete(source: &mut End, name: &str, def: &QueueDef) -> Result<bool> {
    for durable in [def.durable, !def.durable] {
        let like = declare_queue(name, [durable, def.auto_delete], def.arguments.as_table());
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
        let release = async {
            match &mut self.releases {
                Some(releases) => releases.tick().await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            biased;
            Ok(()) = self.is_idle.changed() => {
                let is_idle = *self.is_idle.borrow_and_update();
                pump.withholds_acks = !is_idle && self.releases.is_some();
                if !pump.withholds_acks {
                    pump.subscribe(is_idle);
                }
            }
            _ = release => pump.acknowledge(),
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
    report: watch::Sender<bool>,
    traffic: Arc<Notify>,
) {
    let mut pause = LEAST_PAUSE;
    while !report.is_closed() {
        let ask = move |hub: &mut Hub| {
            hub.shard().read_queues(&[queue.id()], |it| it.has_idle_consumer())
        };
        let is_idle = broker.ask_shard(queue.shard(), ask).await == [true];
        report.send_if_modified(|was| std::mem::replace(was, is_idle) != is_idle);
        let is_busy = timeout(pause, traffic.notified()).await.is_ok();
        pause = if is_busy { LEAST_PAUSE } else { MOST_PAUSE.min(pause * 2) };
    }
}
