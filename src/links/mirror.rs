//! Keeping a federated exchange's bindings upstream the same as those here.

use std::sync::Arc;

use ahash::{AHashMap, AHashSet};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::Interval;

use super::Result;
use super::end::{COMMANDS, End};
use super::pump::{BACKLOG_BYTES, Pump, checks};
use super::rewrite::{prepend, stops_in};
use super::task::Link;
use crate::amqp::client::requests::{bind_queue, declare_exchange, delete_exchange, find_exchange};
use crate::amqp::{ArrayBuf, Method, ReplyCode, Table, TableBuf, Value};
use crate::catalog::{BindingDef, BindingFilter, Change, Definition};
use crate::routing::{ExchangeKind, Horizon, MatcherKind, has_visited};

/// The argument that lists the brokers a binding has come through, the latest first.
const BOUND_FROM: &str = "x-bound-from";

const BINDS_PER_CALL: usize = 256;

/// A routing key and arguments. Local bindings that share them are one binding upstream.
type Interest = (Box<[u8]>, TableBuf);

pub struct Mirror {
    changes: UnboundedReceiver<Change>,
    bindings: AHashSet<Arc<BindingDef>>,
    /// How many of those have each interest.
    wanted: AHashMap<Interest, usize>,
    /// Those that the upstream has yet to be told of, whether they have come or gone.
    untold: AHashSet<Interest>,
    checks: Interval,
    /// How many of the wanted have been bound again in this round of checks.
    checked: usize,
    names: Names,
    /// Of the internal exchange that is in use.
    suffix: char,
}

pub struct Names {
    /// This broker and vhost, and the exchange here.
    pub horizon: Horizon,
    pub downstream: String,
    /// The upstream's cluster name and vhost, and the exchange and the queue there.
    pub peer: Option<Vec<u8>>,
    pub vhost: String,
    pub exchange: String,
    pub queue: String,
}

/// The two that take turns at feeding a link's queue.
pub fn internal_exchanges(queue: &str) -> [String; 2] {
    ['A', 'B'].map(|suffix| internal_exchange(queue, suffix))
}

fn internal_exchange(queue: &str, suffix: char) -> String {
    format!("{queue} {suffix}")
}

impl Names {
    fn internal(&self, suffix: char) -> String {
        internal_exchange(&self.queue, suffix)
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
    pub async fn new(link: &Link, names: Names) -> Self {
        // Following comes before listing, and a change that is in both counts once.
        let changes = link.follow_bindings();
        let filter = BindingFilter::From(link.plan.name().clone());
        let listed = link.broker.bindings(link.plan.vhost().clone(), filter).await;
        let ((bindings, wanted, untold), checks) = (Default::default(), checks());
        let mut mirror =
            Self { changes, bindings, wanted, untold, checks, checked: 0, names, suffix: 'A' };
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
    pub async fn install(&mut self, end: &mut End) -> Result {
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
                    declare_exchange(&name, kind.name(), [true; 3], arguments.as_table()),
                    ReplyCode::PreconditionFailed,
                )
                .await?
            {
                // RabbitMQ without its federation plugin. The link drops what that type would have.
                let kind = ExchangeKind::Matching(MatcherKind::Fanout);
                end.call(
                    COMMANDS,
                    declare_exchange(&name, kind.name(), [true; 3], arguments.as_table()),
                )
                .await?;
            }
        }
        end.call(COMMANDS, bind_queue(self.names.queue.as_bytes(), [&name, ""], Table::EMPTY))
            .await?;
        for (count, interest) in (1..).zip(self.wanted.keys()) {
            self.names.tell(end, interest, new, true);
            if count % BINDS_PER_CALL == 0 {
                end.call(COMMANDS, find_exchange(&name)).await?;
            }
        }
        self.suffix = new;
        end.call(COMMANDS, delete_exchange(&old)).await.map(drop)
    }

    /// Either exchange upstream may have been deleted, and its bindings with it. A refusal fails
    /// the link, which then makes everything again.
    fn check(&mut self, upstream: &mut End) {
        upstream.send(COMMANDS, find_exchange(&self.names.internal(self.suffix)));
        if self.checked >= self.wanted.len() {
            self.checked = 0;
        }
        let slice = self.wanted.keys().skip(self.checked).take(BINDS_PER_CALL);
        for interest in slice.filter(|interest| !self.untold.contains(*interest)) {
            self.names.tell(upstream, interest, self.suffix, true);
        }
        self.checked += BINDS_PER_CALL;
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
            _ = self.checks.tick() => self.check(&mut pump.source),
        }
        changes.iter().for_each(|change| self.note(change));
        Ok(())
    }
}
