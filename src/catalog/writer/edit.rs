//! What each command means: its checks, in RabbitMQ's order, and the changes that it comes to.

use std::sync::Arc;

use super::condemned::Condemned;
use super::held::{Fact, Held};
use super::topology::Topology;
use crate::amqp::{Fault, ReplyCode, TableBuf};
use crate::catalog::arguments::ALTERNATE_EXCHANGE;
use crate::catalog::names::{DELAY_PREFIX, REPLY_PREFIX, check_not_reserved, describe, not_found};
use crate::catalog::{
    BindingDef, BindingSpec, Change, Command, Declared, Definition, Destination, Endpoint,
    ExchangeDef, ExchangeSpec, Limit, QueueDef, QueueSpec, Record, VhostDef, arguments,
    check_not_default_exchange, no_memory_for,
};
use crate::ids::{ConnectionId, ShardId};

/// Who asks.
pub struct Origin {
    pub vhost: Arc<str>,
    pub shard: ShardId,
    pub connection: ConnectionId,
}

pub enum Progress {
    Done(Option<Declared>),
    /// A deletion has used up its slice. Running the command again takes it further.
    Paused,
}

/// How far a deletion has got.
#[derive(Default)]
pub struct Cursor {
    pub next: usize,
    pub refused: Option<Fault>,
    /// Whether it has removed its record.
    pub begun: bool,
}

impl Cursor {
    pub fn resuming(begun: bool) -> Self {
        Self { begun, ..Self::default() }
    }
}

/// One slice of one command. Its changes take effect in the topology at once, and are published
/// or held together.
pub struct Edit<'a> {
    pub topology: &'a mut Topology,
    pub held: &'a Held,
    pub condemned: &'a Condemned,
    pub origin: &'a Origin,
    /// Where names are looked up.
    pub vhost: Arc<str>,
    /// Why a commit failed under this request, which from then on may not need the disk.
    pub disk_failure: Option<&'a str>,
    /// Whether memory allows another queue, exchange or binding.
    pub has_room: bool,
    /// A deletion pauses after this many changes.
    pub slice: usize,
    pub changes: Vec<Change>,
    /// What it paused in deleting, if the disk must record that along with the changes.
    pub condemns: Option<Endpoint>,
    /// Whether the outcome rests on a held change.
    pub dependent: bool,
}

impl<'a> Edit<'a> {
    pub fn new(
        topology: &'a mut Topology,
        held: &'a Held,
        condemned: &'a Condemned,
        origin: &'a Origin,
        slice: usize,
    ) -> Self {
        Self {
            topology,
            held,
            condemned,
            origin,
            vhost: origin.vhost.clone(),
            disk_failure: None,
            has_room: true,
            slice,
            changes: Vec::new(),
            condemns: None,
            dependent: false,
        }
    }

    pub fn run(&mut self, command: &Command, cursor: &mut Cursor) -> Result<Progress, Fault> {
        let finished = match command {
            Command::DeclareQueue(spec) => {
                return Ok(Progress::Done(Some(self.declare_queue(spec)?)));
            }
            Command::DeclareExchange(spec) => self.declare_exchange(spec).map(|()| true),
            Command::DeleteExchange { name, if_unused } => self.delete_exchange(name, *if_unused),
            Command::Bind(spec) => self.bind(spec).map(|()| true),
            Command::Unbind(spec) => self.unbind(spec).map(|()| true),
            Command::DropQueues(ids) => self.drop_queues(ids, cursor),
            Command::ReleaseConnection => self.release_connection(),
            Command::In { vhost, command } => {
                self.vhost = vhost.clone();
                return self.run(command, cursor);
            }
            Command::PutVhost(spec) => self.put_vhost(spec),
            Command::PutUser(spec) => self.put_user(spec),
            Command::SetVhostLimits { vhost, changes } => self.limit_vhost(vhost, changes),
            Command::SetUserLimits { user, changes } => self.limit_user(user, changes),
            Command::PutPermission(it) => self.put(Record::Permission(it.clone())),
            Command::PutTopicPermission(it) => self.put(Record::TopicPermission(it.clone())),
            Command::PutPolicy(it) => {
                it.check().and_then(|()| self.put(Record::Policy(it.clone())))
            }
            Command::PutGlobalParameter(it) => {
                it.check().and_then(|()| self.put(Record::GlobalParameter(it.clone())))
            }
            Command::PutLink(it) => it.check().and_then(|()| self.put(Record::Link(it.clone()))),
            Command::Delete(key) => self.delete(key, cursor),
        }?;
        Ok(if finished { Progress::Done(None) } else { Progress::Paused })
    }

    fn declare_queue(&mut self, spec: &QueueSpec) -> Result<Declared, Fault> {
        if spec.name.starts_with(DELAY_PREFIX) {
            check_not_reserved("queue", &spec.name)?;
        }
        let home = self.home()?;
        let spec = &*home.default_queue_type.complete(spec);
        if let Some(queue) = self.queue(&spec.name) {
            queue.check_equivalent(spec, self.origin.connection)?;
            return Ok(Declared { queue, created: false });
        }
        arguments::queue::check_new(spec, &describe("queue", &spec.name, &home.name))?;
        self.check_queue_limit(&home, &spec.name)?;
        self.check_room("queue")?;
        self.check_disk(spec.durable && !spec.exclusive)?;
        Ok(Declared { queue: self.add_queue(home.name.clone(), spec), created: true })
    }

    fn check_queue_limit(&mut self, home: &VhostDef, name: &str) -> Result<(), Fault> {
        let limit = home.limits.get(Limit::MaxQueues).filter(|_| !name.starts_with(REPLY_PREFIX));
        let (Some(most), vhost) = (limit, &home.name) else { return Ok(()) };
        self.look_at(Fact::QueueCount(vhost));
        if self.topology.vhost(vhost).is_some_and(|names| names.queue_count < most) {
            return Ok(());
        }
        Err(arguments::refusal(format!(
            "cannot declare queue '{name}': queue limit in vhost '{vhost}' ({most}) is reached"
        )))
    }

    fn add_queue(&mut self, vhost: Arc<str>, spec: &QueueSpec) -> Arc<QueueDef> {
        let Origin { shard, connection, .. } = *self.origin;
        let private = spec.exclusive || spec.auto_delete;
        let queue = Arc::new(QueueDef {
            id: self.topology.take_queue_id(),
            shard: if private { shard } else { self.topology.emptiest_shard(shard) },
            vhost,
            name: spec.name.clone(),
            durable: spec.durable,
            auto_delete: spec.auto_delete,
            owner: spec.exclusive.then_some(connection),
            arguments: spec.arguments.clone(),
            settings: QueueDef::settings_for(&spec.name, spec.arguments.as_table()),
        });
        self.apply(Change::Add(Definition::Queue(queue.clone())));
        queue
    }

    fn declare_exchange(&mut self, spec: &ExchangeSpec) -> Result<(), Fault> {
        let vhost = self.home()?.name.clone();
        if let Some(exchange) = self.exchange(&spec.name) {
            return exchange.check_equivalent(spec);
        }
        check_not_reserved("exchange", &spec.name)?;
        let subject = describe("exchange", &spec.name, &vhost);
        arguments::check_names_exchange(ALTERNATE_EXCHANGE, spec.arguments.as_table(), &subject)?;
        spec.kind.selection(spec.arguments.as_table())?;
        self.check_room("exchange")?;
        self.check_disk(spec.durable)?;
        let ExchangeSpec { name, kind, durable, auto_delete, internal, arguments } = spec.clone();
        let exchange =
            Arc::new(ExchangeDef { vhost, name, kind, durable, auto_delete, internal, arguments });
        self.apply(Change::Add(Definition::Exchange(exchange.clone())));
        if let Some(name) = exchange.delay_queue_name() {
            let (name, arguments) = (name.into(), TableBuf::new());
            let spec = QueueSpec { name, durable, exclusive: false, auto_delete: false, arguments };
            self.add_queue(exchange.vhost.clone(), &spec);
        }
        Ok(())
    }

    fn bind(&mut self, spec: &BindingSpec) -> Result<(), Fault> {
        check_ends(spec)?;
        self.home()?;
        let binding = self.resolve(spec)?;
        binding.source.selection().check_binding(binding.subject())?;
        self.check_access(&binding)?;
        if self.topology.binding(&binding).is_none() {
            self.check_room("binding")?;
            self.check_disk(binding.is_stored())?;
            self.apply(Change::Add(Definition::Binding(binding)));
        }
        Ok(())
    }

    fn unbind(&mut self, spec: &BindingSpec) -> Result<(), Fault> {
        check_ends(spec)?;
        let found = self.resolve(spec).ok().and_then(|like| self.topology.binding(&like).cloned());
        let Some(binding) = found else { return Ok(()) };
        self.check_access(&binding)?;
        self.check_disk(binding.is_stored())?;
        self.remove_binding(binding);
        Ok(())
    }

    /// The binding that `spec` describes, whether or not it exists.
    fn resolve(&mut self, spec: &BindingSpec) -> Result<Arc<BindingDef>, Fault> {
        let vhost = &self.vhost.clone();
        let missing = |kind, name: &str| not_found(kind, name.as_bytes(), vhost);
        let source =
            self.exchange(&spec.source).ok_or_else(|| missing("exchange", &spec.source))?;
        let destination = match &spec.destination {
            Destination::Queue(name) => {
                Endpoint::Queue(self.queue(name).ok_or_else(|| missing("queue", name))?)
            }
            Destination::Exchange(name) => {
                Endpoint::Exchange(self.exchange(name).ok_or_else(|| missing("exchange", name))?)
            }
        };
        self.look_at(Fact::bindings_to(&destination));
        let mut entries: Vec<_> = spec.arguments.as_table().iter().collect();
        entries.sort_by_key(|entry| entry.0);
        let arguments = TableBuf::from_iter(entries);
        Ok(Arc::new(BindingDef { source, destination, key: spec.key.clone(), arguments }))
    }

    fn check_access(&self, binding: &BindingDef) -> Result<(), Fault> {
        match &binding.destination {
            Endpoint::Queue(queue) => queue.check_access(self.origin.connection),
            Endpoint::Exchange(_) => Ok(()),
        }
    }

    fn check_room(&self, thing: &str) -> Result<(), Fault> {
        if self.has_room {
            Ok(())
        } else {
            Err(no_memory_for(thing, ReplyCode::PreconditionFailed))
        }
    }

    pub(super) fn check_disk(&self, needed: bool) -> Result<(), Fault> {
        let Some(cause) = self.disk_failure.filter(|_| needed) else { return Ok(()) };
        let text = format!("could not store a durable definition: {cause}");
        Err(Fault::new(ReplyCode::InternalError, text))
    }

    /// The record of the vhost, which must exist for anything to be added to it.
    fn home(&mut self) -> Result<Arc<VhostDef>, Fault> {
        self.vhost_def(&self.vhost.clone())
    }

    fn queue(&mut self, name: &str) -> Option<Arc<QueueDef>> {
        self.any_queue(&self.vhost.clone(), name).filter(|queue| !queue.is_delay())
    }

    pub(super) fn any_queue(&mut self, vhost: &str, name: &str) -> Option<Arc<QueueDef>> {
        self.look_at(Fact::QueueNamed { vhost, name });
        self.topology.vhost(vhost)?.queues.get(name.as_bytes()).cloned()
    }

    pub(super) fn exchange(&mut self, name: &str) -> Option<Arc<ExchangeDef>> {
        self.look_at(Fact::ExchangeNamed { vhost: &self.vhost.clone(), name });
        self.topology.vhost(&self.vhost)?.exchanges.get(name.as_bytes()).cloned()
    }

    pub(super) fn look_at(&mut self, fact: Fact<'_>) {
        self.dependent = self.dependent || self.held.alters(fact);
    }

    pub(super) fn is_spent(&self) -> bool {
        self.changes.len() >= self.slice
    }

    pub(super) fn apply(&mut self, change: Change) {
        self.topology.apply(&change);
        self.changes.push(change);
    }
}

fn check_ends(spec: &BindingSpec) -> Result<(), Fault> {
    if let Destination::Exchange(name) = &spec.destination {
        check_not_default_exchange(name)?;
    }
    check_not_default_exchange(&spec.source)
}
