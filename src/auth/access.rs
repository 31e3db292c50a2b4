//! What one user may touch in one vhost. The checks, their order and their texts are RabbitMQ's.

use std::sync::Arc;

use super::Identity;
use super::links::LINK_USER;
use crate::amqp::{Fault, ReplyCode, Value};
use crate::catalog::{
    BindingSpec, Claim, Destination, ExchangeDef, ExchangeSpec, Limit, Pattern, Permission,
    QueueSpec, Snapshot, TopicPermission, User, Vhost, VhostDef, check_not_default_exchange,
};
use crate::routing::{ExchangeKind, MatcherKind};

/// What patterns call the default exchange.
const DEFAULT_EXCHANGE: &[u8] = b"amq.default";
/// The tag of a user whose messages may claim any `user_id`.
pub(super) const IMPERSONATOR: &str = "impersonator";
/// These bound the matching that one message can ask of a shard.
const MOST_CHECKED_COPIES: usize = 256;
const MOST_KEY_BYTES: usize = 255;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Right {
    Configure,
    Write,
    Read,
}

impl Right {
    fn name(self) -> &'static str {
        match self {
            Self::Configure => "configure",
            Self::Write => "write",
            Self::Read => "read",
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Resource<'a> {
    Queue(&'a [u8]),
    Exchange(&'a [u8]),
}

/// A copy of the rules as they were in one snapshot. Whoever keeps it must [`renew`](Self::renew) it.
#[derive(Clone, Debug)]
pub struct Access {
    user: Arc<User>,
    vhost: Arc<VhostDef>,
    permission: Option<Arc<Permission>>,
    /// By exchange.
    topics: Box<[Arc<TopicPermission>]>,
    /// What `{client_id}` stands for in those.
    client_id: Option<Box<str>>,
    publishes_freely: bool,
    generation: u64,
}

impl Access {
    /// A user without permissions in the vhost is refused everything.
    pub fn new(catalog: &Snapshot, user: &Arc<User>, vhost: &Vhost) -> Self {
        let permission = match Arc::ptr_eq(user, &LINK_USER) {
            true => Some(Permission::full(&user.name, vhost.name()).into()),
            false => user.permission(vhost).cloned(),
        };
        let topics = user.topic_permissions(vhost);
        let publishes_freely = permission.as_ref().is_some_and(|it| it.write.grants_everything())
            && topics.iter().all(|it| it.write.grants_everything());
        let (user, vhost, generation) =
            (user.clone(), vhost.def().clone(), catalog.access_generation());
        Self { user, vhost, permission, topics, client_id: None, publishes_freely, generation }
    }

    /// Admits a connection to a vhost. It counts against the limits until the claims are dropped.
    pub fn open(
        catalog: &Snapshot,
        identity: &Identity,
        vhost: &[u8],
    ) -> Result<(Self, [Claim; 2]), Fault> {
        let not_allowed = |text: String| Fault::new(ReplyCode::NotAllowed, text);
        let (name, user) = (String::from_utf8_lossy(vhost), &identity.user);
        let vhost =
            catalog.vhost(&name).ok_or_else(|| not_allowed(format!("vhost {name} not found")))?;
        let refused = format!("access to vhost '{name}' refused for user '{user}'");
        let access = identity.current(catalog).map(|user| Self::new(catalog, user, vhost));
        // Ahead of the limits, so that an outsider cannot take up a place even for a moment.
        let Some(access) = access.filter(|access| access.permission.is_some()) else {
            return Err(not_allowed(refused));
        };
        let most = access.vhost.limits.get(Limit::MaxConnections);
        let in_vhost = access.vhost.connections.claim(most).map_err(|most| {
            not_allowed(format!("{refused}: connection limit ({most}) is reached"))
        })?;
        let most = access.user.limits.get(Limit::MaxConnections);
        let of_user = access.user.connections.claim(most).map_err(|most| {
            not_allowed(format!(
                "connection refused for user '{user}': user connection limit ({most}) is reached"
            ))
        })?;
        Ok((access, [in_vhost, of_user]))
    }

    /// Fills in `{client_id}`, now and whenever the rules are renewed.
    pub fn name_client(&mut self, client_id: &str) {
        for topics in &mut self.topics {
            if let Some(named) = topics.for_client(client_id) {
                *topics = Arc::new(named);
            }
        }
        self.client_id = Some(client_id.into());
    }

    pub fn vhost_name(&self) -> &Arc<str> {
        &self.vhost.name
    }

    pub fn open_channel(&self) -> Result<Claim, Fault> {
        self.user.channels.claim(self.user.limits.get(Limit::MaxChannels)).map_err(|most| {
            let text = format!(
                "number of channels opened for user '{}' has reached the maximum allowed user \
                 limit of ({most})",
                self.user.name
            );
            Fault::new(ReplyCode::NotAllowed, text)
        })
    }

    #[inline]
    pub fn is_stale(&self, catalog: &Snapshot) -> bool {
        self.generation != catalog.access_generation()
    }

    /// Takes the rules as they are now, and returns whether what may be read has changed. Fails if
    /// the user or the vhost has been deleted, even if there is another of that name.
    pub fn renew(&mut self, catalog: &Snapshot) -> Result<bool, Fault> {
        let deleted = |kind, name| {
            Fault::new(ReplyCode::ConnectionForced, format!("{kind} '{name}' is deleted"))
        };
        let vhost = (catalog.vhost(&self.vhost.name))
            .filter(|vhost| vhost.def().connections.is(&self.vhost.connections))
            .ok_or_else(|| deleted("vhost", &self.vhost.name))?;
        let identity = Identity::of(&self.user);
        let user = identity.current(catalog).ok_or_else(|| deleted("user", &self.user.name))?;
        let old = std::mem::replace(self, Self::new(catalog, user, vhost));
        if let Some(client_id) = &old.client_id {
            self.name_client(client_id);
        }
        Ok(old.pattern(Right::Read) != self.pattern(Right::Read))
    }

    /// Whether no exchange and no routing key needs checking.
    #[inline]
    pub fn publishes_freely(&self) -> bool {
        self.publishes_freely
    }

    fn pattern(&self, right: Right) -> Option<&Pattern> {
        self.permission.as_ref().map(|permission| match right {
            Right::Configure => &permission.configure,
            Right::Write => &permission.write,
            Right::Read => &permission.read,
        })
    }

    pub fn check(&self, right: Right, resource: Resource<'_>) -> Result<(), Fault> {
        let (kind, name) = match resource {
            Resource::Queue(name) => ("queue", name),
            Resource::Exchange([]) => ("exchange", DEFAULT_EXCHANGE),
            Resource::Exchange(name) => ("exchange", name),
        };
        if self.pattern(right).is_some_and(|pattern| pattern.grants(name)) {
            return Ok(());
        }
        Err(self.refused(right, &format!("{kind} '{}'", String::from_utf8_lossy(name))))
    }

    /// Checks a routing key to publish with, or for `Read` one to bind with. Only topic exchanges
    /// restrict them, and only for a user who has topic permissions for that exchange.
    pub fn check_topic(
        &self,
        right: Right,
        exchange: &ExchangeDef,
        key: &[u8],
    ) -> Result<(), Fault> {
        match exchange.kind {
            ExchangeKind::Matching(MatcherKind::Topic) => {
                self.check_key(right, &exchange.name, key)
            }
            _ => Ok(()),
        }
    }

    /// Checks the keys in a message's `CC` and `BCC` headers.
    pub fn check_copies<'k>(
        &self,
        exchange: &ExchangeDef,
        keys: impl Iterator<Item = &'k [u8]>,
    ) -> Result<(), Fault> {
        let restricted = self.topics(exchange.name.as_bytes()).is_some();
        for (index, key) in keys.take_while(|_| restricted).enumerate() {
            if index >= MOST_CHECKED_COPIES || key.len() > MOST_KEY_BYTES {
                let text = format!(
                    "under topic permissions, CC and BCC may have {MOST_CHECKED_COPIES} keys of \
                     {MOST_KEY_BYTES} bytes"
                );
                return Err(Fault::new(ReplyCode::PreconditionFailed, text));
            }
            self.check_topic(Right::Write, exchange, key)?;
        }
        Ok(())
    }

    fn check_key(&self, right: Right, exchange: &str, key: &[u8]) -> Result<(), Fault> {
        let permission = self.topics(exchange.as_bytes());
        let pattern = permission.map(|it| if right == Right::Read { &it.read } else { &it.write });
        if pattern.is_none_or(|pattern| pattern.grants(key)) {
            return Ok(());
        }
        let key = String::from_utf8_lossy(key);
        Err(self.refused(right, &format!("topic '{key}' in exchange '{exchange}'")))
    }

    /// The user's topic permissions for an exchange of this name, whether or not there is one.
    pub(super) fn topics(&self, exchange: &[u8]) -> Option<&TopicPermission> {
        let index = self.topics.binary_search_by(|it| it.exchange.as_bytes().cmp(exchange)).ok()?;
        Some(&self.topics[index])
    }

    pub fn check_declare_queue(&self, vhost: &Vhost, spec: &QueueSpec) -> Result<(), Fault> {
        let name = spec.name.as_bytes();
        self.check(Right::Configure, Resource::Queue(name))?;
        if vhost.queue(name).is_some() { Ok(()) } else { self.check_dead_letters(spec) }
    }

    /// A new queue's dead letters are read from it and written to their exchange.
    pub fn check_dead_letters(&self, spec: &QueueSpec) -> Result<(), Fault> {
        let queue = Resource::Queue(spec.name.as_bytes());
        self.check_onward(queue, spec.arguments.as_table().get(b"x-dead-letter-exchange"))
    }

    pub fn check_declare_exchange(&self, vhost: &Vhost, spec: &ExchangeSpec) -> Result<(), Fault> {
        check_not_default_exchange(&spec.name)?;
        let name = spec.name.as_bytes();
        self.check(Right::Configure, Resource::Exchange(name))?;
        if vhost.exchange(name).is_some() { Ok(()) } else { self.check_alternate(spec) }
    }

    /// What a new exchange cannot route is read from it and written to its alternate.
    pub fn check_alternate(&self, spec: &ExchangeSpec) -> Result<(), Fault> {
        let exchange = Resource::Exchange(spec.name.as_bytes());
        self.check_onward(exchange, spec.arguments.as_table().get(b"alternate-exchange"))
    }

    fn check_onward(&self, from: Resource<'_>, to: Option<Value<'_>>) -> Result<(), Fault> {
        if let Some(exchange) = to.and_then(|value| value.as_bytes()) {
            self.check(Right::Read, from)?;
            self.check(Right::Write, Resource::Exchange(exchange))?;
        }
        Ok(())
    }

    /// For a bind or an unbind.
    pub fn check_binding(&self, vhost: &Vhost, spec: &BindingSpec) -> Result<(), Fault> {
        match &spec.destination {
            Destination::Queue(name) => {
                self.check(Right::Write, Resource::Queue(name.as_bytes()))?
            }
            Destination::Exchange(name) => {
                self.check(Right::Write, Resource::Exchange(name.as_bytes()))?;
                check_not_default_exchange(name)?;
            }
        }
        check_not_default_exchange(&spec.source)?;
        self.check(Right::Read, Resource::Exchange(spec.source.as_bytes()))?;
        match vhost.exchange(spec.source.as_bytes()) {
            Some(source) => self.check_topic(Right::Read, source.def(), &spec.key),
            // It may be declared, as a topic exchange, before the catalog gets to the binding.
            None => self.check_key(Right::Read, &spec.source, &spec.key),
        }
    }

    /// Checks a message's `user_id` property.
    #[inline]
    pub fn check_user_id(&self, claimed: &[u8]) -> Result<(), Fault> {
        if claimed == self.user.name.as_bytes() || self.user.has_tag(IMPERSONATOR) {
            return Ok(());
        }
        let (claimed, user) = (String::from_utf8_lossy(claimed), &self.user.name);
        let text =
            format!("user_id property set to '{claimed}' but authenticated user was '{user}'");
        Err(Fault::new(ReplyCode::PreconditionFailed, text))
    }

    #[cold]
    fn refused(&self, right: Right, subject: &str) -> Fault {
        let (right, vhost, user) = (right.name(), &self.vhost.name, &self.user.name);
        let text =
            format!("{right} access to {subject} in vhost '{vhost}' refused for user '{user}'");
        Fault::new(ReplyCode::AccessRefused, text)
    }
}
