//! A catalog too simple to be wrong: sorted collections, and one whole command at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::*;
use crate::routing::{ExchangeKind, MatcherKind};

pub const KEYS: [&str; 2] = ["a", "b"];
const FANOUT: ExchangeKind = ExchangeKind::Matching(MatcherKind::Fanout);

/// The one exchange that is declared to delay, and the one that has it as its alternate.
pub const DELAYED: &str = "x2";
pub const WITH_ALTERNATE: &str = "x1";
/// The alternate that the one policy gives to all the others.
pub const BY_POLICY: &str = "x0";
pub const USER: &str = "ann";

/// Which records there are, of the one vhost and the one further user.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Records {
    vhost_deleted: bool,
    max_queues: Option<u64>,
    policy: bool,
    user: bool,
    permission: bool,
}

impl Records {
    fn of(snapshot: &Snapshot) -> Self {
        let (vhost, user) = (snapshot.vhost("/"), snapshot.user(USER).is_some());
        Self {
            vhost_deleted: vhost.is_none(),
            max_queues: vhost.and_then(|vhost| vhost.def().limits.get(Limit::MaxQueues)),
            policy: vhost.is_some_and(|vhost| vhost.policies(PolicyKind::Regular).count() == 1),
            user,
            permission: vhost.is_some_and(|vhost| vhost.permission(USER).is_some()),
        }
    }

    /// What they are after a command on records.
    fn after(self, command: &Command) -> Result<Self, u16> {
        let (vhost, user) = (!self.vhost_deleted, self.user);
        let (found, after) = match command {
            Command::PutVhost(_) => (true, Self { vhost_deleted: false, ..self }),
            Command::PutUser(_) => (true, Self { user: true, ..self }),
            Command::PutPermission(_) => (vhost && user, Self { permission: true, ..self }),
            Command::PutPolicy(_) => (vhost, Self { policy: true, ..self }),
            Command::SetVhostLimits { changes, .. } => {
                (vhost, Self { max_queues: changes[0].1.map(|most| most as u64), ..self })
            }
            Command::Delete(RecordKey::Vhost(_)) => {
                (vhost, Self { vhost_deleted: true, user, ..Self::default() })
            }
            Command::Delete(RecordKey::User(_)) => {
                (user, Self { user: false, permission: false, ..self })
            }
            Command::Delete(RecordKey::Policy { .. }) => {
                (self.policy, Self { policy: false, ..self })
            }
            other => unreachable!("{other:?} is not sent"),
        };
        require(found, 404).map(|()| after)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Queue {
    /// Holds a number unique to the declare, by which drops are matched to queues.
    arguments: TableBuf,
    stored: bool,
    owner: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Exchange {
    fanout: bool,
    durable: bool,
    auto_delete: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Binding {
    source: Arc<str>,
    /// Queues and exchanges are given different names.
    destination: Arc<str>,
    key: Box<[u8]>,
}

/// All that a reader can tell about a catalog.
#[derive(Debug, PartialEq, Eq)]
pub struct View {
    pub queues: BTreeMap<Arc<str>, Queue>,
    pub exchanges: BTreeMap<Arc<str>, Exchange>,
    /// Whether each delay queue is stored.
    delay_queues: Vec<bool>,
    routes: BTreeMap<(Arc<str>, &'static str), Vec<String>>,
    records: Records,
}

impl View {
    pub fn of(snapshot: &Snapshot) -> Self {
        let queue = |def: &Arc<QueueDef>| {
            let owner = def.owner.map(|owner| owner.0);
            (
                def.name.clone(),
                Queue { arguments: def.arguments.clone(), stored: def.is_stored(), owner },
            )
        };
        let defs = snapshot.vhosts().flat_map(Vhost::exchanges).map(|exchange| exchange.def());
        let exchanges = defs.filter(|def| def.name.starts_with('x')).map(|def| {
            let ExchangeDef { durable, auto_delete, kind, .. } = **def;
            (def.name.clone(), Exchange { fanout: kind == FANOUT, durable, auto_delete })
        });
        let delay = QueueKind::Delay { exchange: DELAYED.into() };
        let (hidden, named): (Vec<_>, _) =
            snapshot.queues().partition(|def| def.settings().kind == delay);
        let queues = named.into_iter().map(queue).collect();
        let view = Self::new(queues, exchanges.collect(), |name, key| reached(snapshot, name, key));
        let delay_queues = hidden.iter().map(|def| def.is_stored()).collect();
        Self { delay_queues, records: Records::of(snapshot), ..view }
    }

    fn new(
        queues: BTreeMap<Arc<str>, Queue>,
        exchanges: BTreeMap<Arc<str>, Exchange>,
        route: impl Fn(&str, &str) -> Vec<String>,
    ) -> Self {
        let probes = exchanges.keys().flat_map(|name| KEYS.map(|key| (name.clone(), key)));
        let routes = probes.map(|(name, key)| ((name.clone(), key), route(&name, key))).collect();
        let delay_queues = exchanges.get(DELAYED).iter().map(|it| it.durable).collect();
        Self { queues, exchanges, delay_queues, routes, records: Records::default() }
    }

    pub fn assert_delay_queue_matches_exchange(&self) {
        let expected = self.exchanges.get(DELAYED).map(|exchange| exchange.durable);
        assert_eq!(self.delay_queues, expected.as_slice());
    }

    /// Asserts that the records and the durable queues and exchanges are those of `stored`.
    pub fn assert_stored_as(mut self, stored: &View) {
        self.queues.retain(|_, queue| queue.stored);
        self.exchanges.retain(|_, exchange| exchange.durable);
        assert_eq!((&self.queues, &self.exchanges), (&stored.queues, &stored.exchanges));
        assert_eq!(self.records, stored.records);
    }
}

/// Whether a queue was created, if one was declared, or else the reply code.
pub type Outcome = Result<Option<bool>, u16>;

pub struct Context<'a> {
    pub connection: u64,
    pub disk_works: bool,
    pub arguments_by_id: &'a BTreeMap<QueueId, TableBuf>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Model {
    queues: BTreeMap<Arc<str>, Queue>,
    exchanges: BTreeMap<Arc<str>, Exchange>,
    bindings: BTreeSet<Binding>,
    records: Records,
}

fn require(condition: bool, code: u16) -> Result<(), u16> {
    if condition { Ok(()) } else { Err(code) }
}

impl Model {
    pub fn view(&self) -> View {
        let view = View::new(self.queues.clone(), self.exchanges.clone(), |name, key| {
            let mut reached = BTreeSet::from([name]);
            for _ in 0..=self.exchanges.len() {
                for (name, exchange) in &self.exchanges {
                    if !reached.contains(&**name) {
                        continue;
                    }
                    let matching = self.bindings.iter().filter(|binding| {
                        binding.source == *name
                            && (exchange.fanout || *binding.key == *key.as_bytes())
                    });
                    let next: Vec<_> = matching.map(|binding| &*binding.destination).collect();
                    let alternate = match &**name {
                        WITH_ALTERNATE => Some(DELAYED),
                        _ => self.records.policy.then_some(BY_POLICY),
                    };
                    reached.extend(alternate.filter(|_| next.is_empty()));
                    reached.extend(next);
                }
            }
            reached
                .into_iter()
                .filter(|name| self.queues.contains_key(*name))
                .map(String::from)
                .collect()
        });
        View { records: self.records, ..view }
    }

    pub fn after_restart(&self) -> Self {
        let mut model = self.clone();
        model.queues.retain(|_, queue| queue.stored);
        model.exchanges.retain(|_, exchange| exchange.durable);
        model.bindings.retain(|binding| {
            self.is_stored(&binding.source) && self.is_stored(&binding.destination)
        });
        model
    }

    pub fn apply(&mut self, command: &Command, context: &Context<'_>) -> Outcome {
        let disk = |needed: bool| require(context.disk_works || !needed, 541);
        let adds = matches!(command, Command::DeclareQueue(_) | Command::DeclareExchange(_));
        require(!(adds && self.records.vhost_deleted), 404)?;
        match command {
            Command::DeclareQueue(spec) => {
                let owner = spec.exclusive.then_some(context.connection);
                let stored = spec.durable && !spec.exclusive;
                if let Some(queue) = self.queues.get(&spec.name) {
                    require(queue.owner == owner, 405)?;
                    return require(queue.stored == stored, 406).map(|()| Some(false));
                }
                let most = self.records.max_queues.unwrap_or(u64::MAX);
                require((self.queues.len() as u64) < most, 406)?;
                disk(stored)?;
                self.queues.insert(
                    spec.name.clone(),
                    Queue { arguments: spec.arguments.clone(), stored, owner },
                );
                return Ok(Some(true));
            }
            Command::DeclareExchange(spec) => {
                let ExchangeSpec { durable, auto_delete, kind, .. } = *spec;
                let exchange = Exchange { fanout: kind == FANOUT, durable, auto_delete };
                match self.exchanges.get(&spec.name) {
                    Some(existing) => require(*existing == exchange, 406)?,
                    None => disk(durable)?,
                }
                self.exchanges.insert(spec.name.clone(), exchange);
            }
            Command::DeleteExchange { name, if_unused } => {
                require(!(*if_unused && self.is_source(name)), 406)?;
                disk(self.is_stored(name))?;
                self.delete(name, context);
            }
            Command::Bind(spec) | Command::Unbind(spec) => {
                let (Destination::Queue(name) | Destination::Exchange(name)) = &spec.destination;
                let binding = Binding {
                    source: spec.source.clone(),
                    destination: name.clone(),
                    key: spec.key.clone(),
                };
                let (adding, exists) =
                    (matches!(command, Command::Bind(_)), self.bindings.contains(&binding));
                if !adding && !exists {
                    return Ok(None);
                }
                let found = self.queues.contains_key(name) || self.exchanges.contains_key(name);
                require(found && self.exchanges.contains_key(&spec.source), 404)?;
                let owner = self.queues.get(name).and_then(|queue| queue.owner);
                require(owner.is_none_or(|owner| owner == context.connection), 405)?;
                disk(adding != exists && self.is_stored(name) && self.is_stored(&spec.source))?;
                if adding {
                    self.bindings.insert(binding);
                } else {
                    self.unbind(|other| *other == binding, context);
                }
            }
            Command::DropQueues(ids) => {
                let named = |queue: &Queue| {
                    ids.iter().any(|id| context.arguments_by_id[id] == queue.arguments)
                };
                self.drop_queues(named, context)?;
            }
            Command::ReleaseConnection => {
                self.drop_queues(|queue| queue.owner == Some(context.connection), context)?;
            }
            _ => {
                let records = self.records.after(command)?;
                disk(records != self.records)?;
                self.records = records;
                if records.vhost_deleted {
                    *self = Self { records, ..Self::default() };
                }
            }
        }
        Ok(None)
    }

    fn is_stored(&self, name: &str) -> bool {
        self.queues.get(name).is_some_and(|queue| queue.stored)
            || self.exchanges.get(name).is_some_and(|exchange| exchange.durable)
    }

    fn is_source(&self, name: &str) -> bool {
        self.bindings.iter().any(|binding| *binding.source == *name)
    }

    fn drop_queues(
        &mut self,
        chosen: impl Fn(&Queue) -> bool,
        context: &Context<'_>,
    ) -> Result<(), u16> {
        let mut result = Ok(());
        for (name, queue) in self.queues.clone().into_iter().filter(|entry| chosen(&entry.1)) {
            if queue.stored && !context.disk_works {
                result = Err(541);
            } else {
                self.delete(&name, context);
            }
        }
        result
    }

    fn delete(&mut self, name: &str, context: &Context<'_>) {
        self.queues.remove(name);
        self.exchanges.remove(name);
        self.unbind(|binding| *binding.source == *name || *binding.destination == *name, context);
    }

    fn unbind(&mut self, chosen: impl Fn(&Binding) -> bool, context: &Context<'_>) {
        let (removed, kept): (BTreeSet<_>, _) = self.bindings.iter().cloned().partition(chosen);
        self.bindings = kept;
        for Binding { source, .. } in removed {
            let deletable = |exchange: &Exchange| {
                exchange.auto_delete && (context.disk_works || !exchange.durable)
            };
            if self.exchanges.get(&source).is_some_and(deletable) && !self.is_source(&source) {
                self.delete(&source, context);
            }
        }
    }
}
