//! A federated queue, which consumes upstream only while one of its own consumers is idle.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::timeout;

use super::Result;
use super::end::End;
use super::pump::{Pump, Subscription};
use super::rewrite::{Rewrite, Stamp};
use super::task::{Link, Steering};
use crate::amqp::{TableBuf, Value};
use crate::catalog::{QueueDef, Upstream};
use crate::ids::QueueRef;
use crate::protocol::Hub;
use crate::server::Handle;

/// The queue is asked, so that it does nothing for links on its own path. That happens whenever
/// messages move, and otherwise after a pause that doubles between these.
const LEAST_PAUSE: Duration = Duration::from_millis(1);
const MOST_PAUSE: Duration = Duration::from_millis(100);

pub struct Demand {
    is_idle: watch::Receiver<bool>,
    traffic: Arc<Notify>,
}

pub async fn open(link: &Link, def: &QueueDef, upstream: &Upstream) -> Result<(Pump, Steering)> {
    let downstream = End::downstream(&link.dialer(), &def.vhost).await?;
    let mut source = End::open(&link.dialer(), "upstream", &upstream.uris).await?;
    let name = link.plan.upstream_name();
    source.ensure_queue(name, [def.durable, def.auto_delete], def.arguments.as_table()).await?;
    let subscription = Subscription {
        queue: name.into(),
        tag: upstream.consumer_tag(),
        // The upstream's own consumers come first.
        arguments: TableBuf::new().with("x-priority", Value::I64(-1)),
        prefetch: upstream.prefetch,
        mode: upstream.ack_mode,
        count: None,
        is_stream: false,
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
    Ok((pump, Steering::Queue(Demand { is_idle, traffic })))
}

impl Demand {
    pub async fn step(&mut self, pump: &mut Pump) -> Result {
        let pending = pump.pending();
        tokio::select! {
            biased;
            Ok(()) = self.is_idle.changed() => pump.subscribe(*self.is_idle.borrow_and_update()),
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
