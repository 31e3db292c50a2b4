//! A federated exchange. Upstream, its bindings lead to an internal exchange, and that to the queue
//! where messages wait for the link. The names and arguments are RabbitMQ's.

use std::sync::Arc;
use std::time::Duration;

use ahash::{AHashMap, AHashSet};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at};

use super::end::{COMMANDS, End, bind_queue};
use super::pump::{BACKLOG_BYTES, Pump, Subscription};
use super::rewrite::{Rewrite, Stamp, prepend, stops_in};
use super::task::{Link, Steering};
use super::{Plan, Result};
use crate::amqp::{ArrayBuf, Method, ReplyCode, Table, TableBuf, Value};
use crate::catalog::{BindingDef, BindingFilter, Change, Definition, ExchangeDef, Upstream};
use crate::routing::{ExchangeKind, Horizon, MatcherKind, has_visited};

/// The argument that lists the brokers a binding has come through, the latest first.
const BOUND_FROM: &str = "x-bound-from";

/// How often the link makes sure that nobody has deleted its exchange upstream.
const CHECK_INTERVAL: Duration = Duration::from_secs(30);
const BINDS_PER_CALL: usize = 256;

/// A routing key and arguments. Local bindings that share them are one binding upstream.
type Interest = (Box<[u8]>, TableBuf);

/// Keeps the bindings upstream the same as those here.
pub struct Mirror {
    changes: UnboundedReceiver<Change>,
    bindings: AHashSet<Arc<BindingDef>>,
    /// How many of those have each interest.
    wanted: AHashMap<Interest, usize>,
    /// Those that the upstream has yet to be told of, whether they have come or gone.
    untold: AHashSet<Interest>,
    checks: Interval,
    names: Names,
    /// Of the internal exchange that is in use.
    suffix: char,
}

struct Names {
    /// This broker and vhost, and the exchange here.
    horizon: Horizon,
    downstream: String,
    /// The upstream's cluster name and vhost, and the exchange and the queue there.
    peer: Option<Vec<u8>>,
    vhost: String,
    exchange: String,
    queue: String,
}

fn queue_name(plan: &Plan, cluster_name: &str, upstream_vhost: &str) -> Result<String> {
    let (vhost, here, there) = (&**plan.vhost(), &**plan.name(), plan.upstream_name());
    let name = match (vhost == upstream_vhost, here == there) {
        (true, true) => format!("federation: {there} -> {cluster_name}"),
        (true, false) => format!("federation: {there} -> {cluster_name}:{here}"),
        (false, _) => format!("federation: {there} -> {cluster_name}:{vhost}:{here}"),
    };
    // An internal exchange has two more.
    if name.len() <= 253 { Ok(name) } else { Err(format!("the name '{name}' is too long")) }
}

pub async fn open(
    link: &Link,
    def: &ExchangeDef,
    upstream: &Upstream,
    cluster_name: &str,
) -> Result<(Pump, Steering)> {
    let downstream = End::downstream(link).await?;
    let mut source = End::open(link, "upstream", &upstream.uris).await?;
    let horizon = Horizon {
        max_hops: upstream.max_hops.into(),
        cluster_name: cluster_name.into(),
        vhost: def.vhost.as_bytes().into(),
    };
    let names = Names {
        horizon: horizon.clone(),
        downstream: format!("{}:{}", def.vhost, def.name),
        peer: source.peer_name.clone(),
        vhost: source.vhost.clone(),
        exchange: link.plan.upstream_name().into(),
        queue: queue_name(&link.plan, cluster_name, &source.vhost)?,
    };
    source.ensure_queue(&names.queue, [true, false], upstream.queue_arguments.as_table()).await?;
    if !source.finds(find_exchange(&names.exchange)).await? {
        let flags = [def.durable, def.auto_delete, false];
        source
            .call(COMMANDS, declare(&names.exchange, def.kind, flags, def.arguments.as_table()))
            .await?;
    }
    let subscription = Subscription {
        queue: names.queue.clone().into(),
        tag: upstream.consumer_tag(),
        arguments: TableBuf::new(),
        prefetch: upstream.prefetch,
        mode: upstream.ack_mode,
        count: None,
        is_stream: false,
    };
    let stops = [false, true].map(|redelivered| {
        let place = [
            ("uri", (*source.shown).into()),
            ("exchange", (*def.name).into()),
            ("redelivered", Value::Bool(redelivered)),
        ];
        let peer = names.peer.as_deref().map(|name| ("cluster-name", Value::LongStr(name)));
        place.into_iter().chain(peer).chain([("vhost", (*names.vhost).into())]).collect()
    });
    let stamp = Some(Stamp::Exchange { stops, horizon, keeps_user_id: upstream.trusts_user_id });
    let rewrite = Rewrite { exchange: Some(def.name.to_string()), stamp, ..Rewrite::default() };
    let mut mirror = Mirror::new(link, names).await;
    mirror.install(&mut source).await?;
    let mut pump = Pump::new(link, [source, downstream], subscription, rewrite).await?;
    pump.subscribe(true);
    Ok((pump, Steering::Exchange(mirror.into())))
}

/// Deletes the queue of a link that is gone for good, which takes its internal exchange along.
///
/// The queue is not named for the upstream, so one that is merely renamed hands it to its heir.
pub async fn clean_up(link: &Link, upstream: &Upstream, cluster_name: &str) -> Result {
    let plans = link.broker.read(|catalog| link.plan.subject().plans(catalog)).unwrap_or_default();
    let others = plans.iter().filter(|plan| {
        plan.slot() != link.plan.slot() && plan.upstream_name() == link.plan.upstream_name()
    });
    let others = Vec::from_iter(others.flat_map(Plan::source_uris));
    let has_heir = others.iter().any(|it| upstream.uris.iter().any(|own| own.leads_to(it)));
    if has_heir || !upstream.cleans_up {
        return Ok(());
    }
    let mut source = End::open(link, "upstream", &upstream.uris).await?;
    let name = queue_name(&link.plan, cluster_name, &source.vhost)?;
    // Another may know the same broker by another address.
    source.discard_queue(link, &name, !others.is_empty()).await
}

fn declare<'a>(
    name: &'a str,
    kind: ExchangeKind,
    [durable, auto_delete, internal]: [bool; 3],
    arguments: Table<'a>,
) -> Method<'a> {
    let (exchange, kind) = (name.as_bytes(), kind.name().as_bytes());
    Method::ExchangeDeclare {
        exchange,
        kind,
        passive: false,
        durable,
        auto_delete,
        internal,
        nowait: false,
        arguments,
    }
}

fn find_exchange(name: &str) -> Method<'_> {
    let ([durable, auto_delete, internal, nowait], arguments) = ([false; 4], Table::EMPTY);
    Method::ExchangeDeclare {
        exchange: name.as_bytes(),
        kind: b"direct",
        passive: true,
        durable,
        auto_delete,
        internal,
        nowait,
        arguments,
    }
}

impl Names {
    fn internal(&self, suffix: char) -> String {
        format!("{} {suffix}", self.queue)
    }

    /// The arguments for upstream, unless the binding has gone far enough or has been there.
    fn arguments(&self, own: Table<'_>, suffix: char) -> Option<TableBuf> {
        let Horizon { max_hops, cluster_name, vhost } = &self.horizon;
        let trail = own.get(BOUND_FROM.as_bytes()).and_then(|it| it.as_array()).unwrap_or_default();
        let left = trail.iter().next().and_then(|stop| stop.as_table()?.get(b"hops")?.as_i64());
        let hops = left.map_or(*max_hops, |left| left.saturating_sub(1).min(*max_hops));
        if hops <= 0
            || self
                .peer
                .as_ref()
                .is_some_and(|peer| has_visited(trail, peer, self.vhost.as_bytes()))
        {
            return None;
        }
        let stop = TableBuf::new()
            .with("cluster-name", Value::LongStr(cluster_name))
            .with("vhost", Value::LongStr(vhost))
            .with("exchange", (*format!("{} {suffix}", self.downstream)).into())
            .with("hops", Value::I16(hops as i16));
        let mut arguments = own.iter().filter(|entry| entry.0 != BOUND_FROM.as_bytes()).collect();
        prepend(
            BOUND_FROM,
            &stop,
            stops_in(own, BOUND_FROM),
            &mut ArrayBuf::default(),
            &mut arguments,
        );
        Some(arguments)
    }

    /// A refusal closes the channel, so no answer is needed.
    fn tell(&self, end: &mut End, (routing_key, own): &Interest, suffix: char, is_bound: bool) {
        let Some(arguments) = self.arguments(own.as_table(), suffix) else { return };
        let (internal, arguments, nowait) = (self.internal(suffix), arguments.as_table(), true);
        let (destination, source) = (internal.as_bytes(), self.exchange.as_bytes());
        let method = match is_bound {
            true => Method::ExchangeBind { destination, source, routing_key, nowait, arguments },
            false => Method::ExchangeUnbind { destination, source, routing_key, nowait, arguments },
        };
        end.send(COMMANDS, method);
    }
}

impl Mirror {
    async fn new(link: &Link, names: Names) -> Self {
        // Following comes before listing, and a change that is in both counts once.
        let changes = link.follow_bindings();
        let filter = BindingFilter::From(link.plan.name().clone());
        let listed = link.broker.bindings(link.plan.vhost().clone(), filter).await;
        let mut checks = interval_at(Instant::now() + CHECK_INTERVAL, CHECK_INTERVAL);
        checks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (bindings, wanted, untold) = Default::default();
        let mut mirror = Self { changes, bindings, wanted, untold, checks, names, suffix: 'A' };
        listed
            .into_iter()
            .for_each(|binding| mirror.note(&Change::Add(Definition::Binding(binding))));
        mirror.untold = AHashSet::new();
        mirror
    }

    fn note(&mut self, change: &Change) {
        let Definition::Binding(binding) = change.definition() else { return };
        let is_added = matches!(change, Change::Add(_));
        if !if is_added {
            self.bindings.insert(binding.clone())
        } else {
            self.bindings.remove(binding)
        } {
            return;
        }
        let interest = (binding.key.clone(), binding.arguments.clone());
        let count = self.wanted.entry(interest.clone()).or_default();
        *count = if is_added { *count + 1 } else { *count - 1 };
        // One that comes and goes before the upstream has heard of it is forgotten.
        if *count == usize::from(is_added) && !self.untold.remove(&interest) {
            self.untold.insert(interest.clone());
        }
        if *count == 0 {
            self.wanted.remove(&interest);
        }
    }

    /// Bindings may have gone while the link was down. So a new internal exchange takes over, and
    /// the old one is deleted only when that has all the bindings, so that no message is missed.
    async fn install(&mut self, end: &mut End) -> Result {
        if !end.finds(find_exchange(&self.names.internal('A'))).await? {
            return self.take_over(end, ['A', 'B']).await;
        }
        // With both, the last change was cut short, and either may lack bindings.
        if end.finds(find_exchange(&self.names.internal('B'))).await? {
            self.take_over(end, ['A', 'B']).await?;
        }
        self.take_over(end, ['B', 'A']).await
    }

    async fn take_over(&mut self, end: &mut End, [new, old]: [char; 2]) -> Result {
        let (name, old) = (self.names.internal(new), self.names.internal(old));
        let arguments =
            self.names.horizon.arguments().with("x-internal-purpose", "federation".into());
        if !end.finds(find_exchange(&name)).await? {
            let kind = ExchangeKind::FederationUpstream;
            if !end
                .tries(
                    declare(&name, kind, [true; 3], arguments.as_table()),
                    ReplyCode::PreconditionFailed,
                )
                .await?
            {
                // RabbitMQ without its federation plugin. The link drops what that type would have.
                let kind = ExchangeKind::Matching(MatcherKind::Fanout);
                end.call(COMMANDS, declare(&name, kind, [true; 3], arguments.as_table())).await?;
            }
        }
        end.call(COMMANDS, bind_queue(&self.names.queue, [&name, ""])).await?;
        for (count, interest) in (1..).zip(self.wanted.keys()) {
            self.names.tell(end, interest, new, true);
            if count % BINDS_PER_CALL == 0 {
                end.call(COMMANDS, find_exchange(&name)).await?;
            }
        }
        self.suffix = new;
        let delete =
            Method::ExchangeDelete { exchange: old.as_bytes(), if_unused: false, nowait: false };
        end.call(COMMANDS, delete).await.map(drop)
    }

    pub async fn step(&mut self, pump: &mut Pump) -> Result {
        if !self.untold.is_empty() {
            let mut untold = self.untold.extract_if(|_| true);
            while pump.source.output.len() < BACKLOG_BYTES
                && let Some(interest) = untold.next()
            {
                self.names.tell(
                    &mut pump.source,
                    &interest,
                    self.suffix,
                    self.wanted.contains_key(&interest),
                );
            }
        }
        let mut changes = Vec::new();
        tokio::select! {
            stepped = pump.step() => stepped?,
            1.. = self.changes.recv_many(&mut changes, usize::MAX) => {}
            _ = self.checks.tick() => {
                pump.source.send(COMMANDS, find_exchange(&self.names.internal(self.suffix)));
            }
        }
        changes.iter().for_each(|change| self.note(change));
        Ok(())
    }
}
