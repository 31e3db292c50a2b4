//! What links the catalog asks for.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::end::Dialer;
use crate::catalog::{
    ExchangeDef, LinkDef, LinkKind, LinkUri, QueueDef, Shovel, Snapshot, Upstream, Vhost,
};
use crate::server::Handle;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Kind {
    Shovel,
    Exchange,
    Queue,
}

/// A shovel, or an exchange or a queue that may be federated.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Subject {
    pub vhost: Arc<str>,
    pub name: Arc<str>,
    pub kind: Kind,
}

/// All that one link depends on. When that changes, the link is replaced.
#[derive(Debug, PartialEq, Eq)]
pub enum Plan {
    Shovel { def: Arc<LinkDef>, shovel: Shovel },
    Exchange { def: Arc<ExchangeDef>, upstream: Upstream, cluster_name: String },
    Queue { def: Arc<QueueDef>, upstream: Upstream },
}

impl Subject {
    pub fn new(kind: Kind, vhost: &Arc<str>, name: &Arc<str>) -> Self {
        Self { vhost: vhost.clone(), name: name.clone(), kind }
    }

    /// Those of a vhost that may have links.
    pub fn all_in(vhost: &Vhost) -> Vec<Self> {
        let new = |kind, name| Self::new(kind, vhost.name(), name);
        let mut all =
            Vec::from_iter(vhost.links(LinkKind::Shovel).map(|it| new(Kind::Shovel, &it.name)));
        if has_upstreams(vhost) {
            all.extend(vhost.exchanges().map(|it| new(Kind::Exchange, &it.def().name)));
            all.extend(vhost.queues().map(|it| new(Kind::Queue, &it.name)));
        }
        all
    }

    pub fn plans(&self, catalog: &Snapshot) -> Option<Vec<Plan>> {
        let vhost = catalog.vhost(&self.vhost)?;
        Some(match self.kind {
            Kind::Shovel => {
                let def = vhost.link(LinkKind::Shovel, &self.name)?.clone();
                vec![Plan::Shovel { shovel: def.shovel().ok()?, def }]
            }
            _ if !has_upstreams(vhost) => return None,
            Kind::Exchange => {
                let def =
                    Some(vhost.exchange(self.name.as_bytes())?.def()).filter(|it| !it.internal)?;
                let plan = |upstream| {
                    let cluster_name = catalog.cluster_name().into();
                    Plan::Exchange { def: def.clone(), upstream, cluster_name }
                };
                let policy = vhost.effective_for_exchange(def).definition;
                vhost.upstreams(&policy).into_iter().map(plan).collect()
            }
            Kind::Queue => {
                // No upstream would declare a generated name, and a link's own queue needs no link.
                let def = vhost.queue(self.name.as_bytes()).filter(|it| {
                    !it.name.starts_with("amq.")
                        && it.arguments.as_table().get(b"x-internal-purpose").is_none()
                })?;
                let plan = |upstream| Plan::Queue { def: def.clone(), upstream };
                vhost.upstreams(&catalog.effective(def).definition).into_iter().map(plan).collect()
            }
        })
    }
}

fn has_upstreams(vhost: &Vhost) -> bool {
    vhost.links(LinkKind::Upstream).next().is_some()
}

impl Plan {
    pub(super) fn subject(&self) -> Subject {
        let kind = match self {
            Self::Shovel { .. } => Kind::Shovel,
            Self::Exchange { .. } => Kind::Exchange,
            Self::Queue { .. } => Kind::Queue,
        };
        Subject::new(kind, self.vhost(), self.name())
    }

    /// A shovel that has deleted itself and is set again, just as it was, has its work before it.
    pub(super) fn is(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Shovel { def, .. }, Self::Shovel { def: other, .. }) => Arc::ptr_eq(def, other),
            _ => self == other,
        }
    }

    pub fn kind(&self) -> &'static str {
        match self {
            Self::Shovel { .. } => "shovel",
            Self::Exchange { .. } => "exchange",
            Self::Queue { .. } => "queue",
        }
    }

    pub fn vhost(&self) -> &Arc<str> {
        match self {
            Self::Shovel { def, .. } => &def.vhost,
            Self::Exchange { def, .. } => &def.vhost,
            Self::Queue { def, .. } => &def.vhost,
        }
    }

    /// Of the shovel, or of what is federated.
    pub fn name(&self) -> &Arc<str> {
        match self {
            Self::Shovel { def, .. } => &def.name,
            Self::Exchange { def, .. } => &def.name,
            Self::Queue { def, .. } => &def.name,
        }
    }

    pub fn upstream(&self) -> Option<&Upstream> {
        match self {
            Self::Shovel { .. } => None,
            Self::Exchange { upstream, .. } | Self::Queue { upstream, .. } => Some(upstream),
        }
    }

    /// The name upstream of what is federated.
    pub fn upstream_name(&self) -> &str {
        let renamed = match self {
            Self::Shovel { .. } => None,
            Self::Exchange { upstream, .. } => upstream.exchange.as_deref(),
            Self::Queue { upstream, .. } => upstream.queue.as_deref(),
        };
        renamed.unwrap_or(self.name())
    }

    /// Tells a link from the others of its subject, whatever its settings.
    pub(super) fn slot(&self) -> (Arc<str>, String) {
        (self.upstream().map(|it| it.name.clone()).unwrap_or_default(), self.upstream_name().into())
    }

    /// What the API knows a federation link by.
    pub fn id(&self) -> String {
        format!(
            "{:08x}",
            crc32fast::hash(format!("{:?}", (self.subject(), self.slot())).as_bytes())
        )
    }

    pub(super) fn author(&self) -> Option<&Arc<str>> {
        match self {
            Self::Shovel { def, .. } => def.author.as_ref(),
            _ => self.upstream()?.author.as_ref(),
        }
    }

    pub(super) fn dialer(&self, broker: &Handle) -> Dialer {
        let (author, name) = (self.author().cloned(), self.connection_name());
        Dialer { broker: broker.clone(), author, name, first: 0 }
    }

    fn connection_name(&self) -> String {
        match self.upstream() {
            None => format!("Shovel {}", self.name()),
            Some(upstream) => {
                format!(
                    "Federation link (upstream: {}, {}: {})",
                    upstream.name,
                    self.kind(),
                    self.name()
                )
            }
        }
    }

    pub(super) fn source_uris(&self) -> &[LinkUri] {
        match self {
            Self::Shovel { shovel, .. } => &shovel.from.uris,
            Self::Exchange { upstream, .. } | Self::Queue { upstream, .. } => &upstream.uris,
        }
    }

    /// Whether one of its sources has that address and vhost.
    pub(super) fn draws_on(&self, uri: &LinkUri) -> bool {
        self.source_uris().iter().any(|own| own.leads_to(uri))
    }

    /// Whether the catalog still asks for it.
    pub(super) fn is_current(&self, broker: &Handle) -> bool {
        let plans = broker.read(|catalog| self.subject().plans(catalog));
        plans.iter().flatten().any(|plan| plan.is(self))
    }

    /// `None` is never to reconnect.
    pub(super) fn reconnect_delay(&self) -> Option<Duration> {
        match self {
            Self::Shovel { shovel, .. } => Some(shovel.reconnect_delay).filter(|it| !it.is_zero()),
            _ => self.upstream().map(|upstream| upstream.reconnect_delay),
        }
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?} in vhost {:?}", self.kind(), self.name(), self.vhost())?;
        self.upstream().map_or(Ok(()), |upstream| write!(f, " from {:?}", upstream.name))
    }
}
