//! A file of definitions, and the commands that it comes to.

use std::sync::Arc;

use ahash::AHashSet;
use axum::http::StatusCode;
use serde::Deserialize;
use serde_json::Value;

use crate::auth::check_link;
use crate::catalog::{
    Command, GlobalParameter, HashAlgorithm, Parameter, Permission, PolicyKind, TopicPermission,
    User, Vhost,
};
use crate::management::definitions::bindings::{BindingItem, DestinationType};
use crate::management::definitions::policies::PolicyItem;
use crate::management::definitions::topology::Declaration;
use crate::management::definitions::users::UserItem;
use crate::management::definitions::vhosts::VhostItem;
use crate::management::{Error, Result, body};
use crate::server::Handle;

/// Exports hold such queues and exchanges, but no broker lets them be declared.
const RESERVED_PREFIX: &str = "amq.";
/// RabbitMQ sets a parameter of this component while it deletes an exchange, and exports it too.
const DELETION_MARK: &str = "exchange-delete-in-progress";

/// A file that has been read, but not yet held against the catalog.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Import {
    rabbit_version: Option<String>,
    users: Vec<UserItem>,
    vhosts: Vec<VhostItem>,
    permissions: Vec<Arc<Permission>>,
    topic_permissions: Vec<Arc<TopicPermission>>,
    global_parameters: Vec<Arc<GlobalParameter>>,
    policies: Vec<PolicyItem>,
    exchanges: Vec<Declaration>,
    queues: Vec<Declaration>,
    bindings: Vec<BindingItem>,
    parameters: Vec<ParameterItem>,
}

#[derive(Deserialize)]
struct ParameterItem {
    vhost: Option<Arc<str>>,
    component: Arc<str>,
    name: Arc<str>,
    value: Value,
    shardmq_author: Option<Arc<str>>,
}

/// Where in the file a command came from.
#[derive(Clone)]
pub struct Place {
    list: &'static str,
    index: usize,
    name: Arc<str>,
}

impl Place {
    /// A fault in the file is a bad request, whatever it would be called alone.
    pub fn blame(&self, error: impl Into<Error>) -> Error {
        let (Self { list, index, name }, error) = (self, error.into());
        let is_ours = error.status == StatusCode::INTERNAL_SERVER_ERROR;
        let error = if is_ours { error } else { Error::bad_request(error.reason) };
        error.at(format_args!("{list}[{index}] ({name:?})"))
    }
}

#[derive(Default)]
pub struct Plan {
    pub commands: Vec<Command>,
    pub places: Vec<Place>,
}

impl Plan {
    fn add<T, C: IntoIterator<Item = Command>>(
        &mut self,
        list: &'static str,
        items: Vec<T>,
        name: impl Fn(&T) -> Arc<str>,
        commands: impl Fn(T) -> Result<C>,
    ) -> Result<()> {
        for (index, item) in items.into_iter().enumerate() {
            let place = Place { list, index, name: name(&item) };
            self.commands.extend(commands(item).map_err(|error| place.blame(error))?);
            self.places.resize(self.commands.len(), place);
        }
        Ok(())
    }
}

impl Import {
    /// Nothing at all is what a failed export leaves, and so is not taken for `{}`.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        if !bytes.contains(&b'{') {
            return Err(Error::bad_request("it is empty, or not a JSON object"));
        }
        body::parse(bytes)
    }

    pub fn plan(
        self,
        broker: &Handle,
        into: Option<Arc<str>>,
        user: Option<&Arc<User>>,
    ) -> Result<Plan> {
        let (mut plan, importer) =
            (Plan::default(), user.filter(|user| user.is_local()).map(|user| &*user.name));
        if into.is_none() {
            let algorithm = unnamed_algorithm(self.rabbit_version.as_deref().unwrap_or(""));
            plan.add("users", self.users, |it| it.name.clone(), |it| it.commands(algorithm))?;
            let vhost = |item: VhostItem| {
                let is_new = broker.read(|catalog| catalog.vhost(&item.name).is_none());
                item.commands(importer.filter(|_| is_new))
            };
            plan.add("vhosts", self.vhosts, |it| it.name.clone(), vhost)?;
            let put = |it| Ok([Command::PutPermission(it)]);
            plan.add("permissions", self.permissions, |it| it.user.clone(), put)?;
            let put = |it| Ok([Command::PutTopicPermission(it)]);
            plan.add("topic_permissions", self.topic_permissions, |it| it.user.clone(), put)?;
            let put = |it| Ok([Command::PutGlobalParameter(it)]);
            plan.add("global_parameters", self.global_parameters, |it| it.name.clone(), put)?;
        }
        let home = |named: &Option<Arc<str>>| {
            let vhost = into.as_ref().or(named.as_ref()).cloned();
            vhost.ok_or_else(|| Error::bad_request("missing field `vhost`"))
        };
        let within = |vhost, command| Command::In { vhost, command: Box::new(command) };
        let name = |item: &Declaration| item.name.clone().unwrap_or_default().0;
        // As in RabbitMQ, what exists is left as it is, even if the file has it otherwise.
        let declare = |item: Declaration, is_queue: bool| {
            let vhost = home(&item.vhost)?;
            let name = item.name.as_ref().map(|name| &*name.0);
            let name = name.ok_or_else(|| Error::bad_request("missing field `name`"))?;
            let has = |it: &Vhost| match is_queue {
                true => it.queue(name.as_bytes()).is_some(),
                false => name.is_empty() || it.exchange(name.as_bytes()).is_some(),
            };
            let exists = broker.read(|catalog| catalog.vhost(&vhost).is_some_and(has));
            let command = match is_queue {
                _ if exists || name.starts_with(RESERVED_PREFIX) => return Ok(None),
                true => Command::DeclareQueue(item.queue(name, true)?),
                false => Command::DeclareExchange(item.exchange(name, true)?),
            };
            Ok(Some(within(vhost, command)))
        };
        let policy =
            |it: PolicyItem| Ok([home(&it.vhost).map(|v| it.command(v, PolicyKind::Regular))?]);
        plan.add("policies", self.policies, |it| it.name.clone(), policy)?;
        // RabbitMQ exports the bindings of a federation link's exchange without the exchange. The
        // link makes both again.
        let listed: AHashSet<_> = self.exchanges.iter().map(name).collect();
        let is_unlisted = |name: &Arc<str>| {
            name.starts_with("federation: ") && name.ends_with(['A', 'B']) && !listed.contains(name)
        };
        plan.add("exchanges", self.exchanges, name, |it| declare(it, false))?;
        plan.add("queues", self.queues, name, |it| declare(it, true))?;
        let bind = |item: BindingItem| {
            let was_skipped = is_unlisted(&item.source.0)
                || match item.destination_type {
                    DestinationType::Queue => item.destination.0.starts_with(RESERVED_PREFIX),
                    DestinationType::Exchange => is_unlisted(&item.destination.0),
                };
            let vhost = home(&item.vhost)?;
            let is_implied = item.source.0.is_empty();
            Ok((!was_skipped && !is_implied).then(|| within(vhost, Command::Bind(item.spec()))))
        };
        plan.add("bindings", self.bindings, |it| it.destination.0.clone(), bind)?;
        // Last, because a virtual host may hold more queues than a limit that was set since.
        let granted = Vec::from_iter(plan.commands.iter().filter_map(|command| match command {
            Command::PutPermission(it) if Some(&*it.user) == importer => Some(it.vhost.clone()),
            _ => None,
        }));
        let parameter = |ParameterItem { vhost, component, name, value, shardmq_author }| {
            if *component == *DELETION_MARK {
                return Ok(None);
            }
            let mut command = Parameter { vhost: home(&vhost)?, component, name, value }.put()?;
            if let Command::PutLink(link) = &mut command {
                Arc::make_mut(link).author = shardmq_author;
            }
            if let (Command::PutLink(link), Some(user)) = (&command, user) {
                let will_enter = |vhost: &str| granted.iter().any(|it| **it == *vhost);
                broker.read(|catalog| check_link(catalog, user, link, will_enter))?;
            }
            Ok(Some(command))
        };
        plan.add("parameters", self.parameters, |it| it.name.clone(), parameter)?;
        Ok(plan)
    }
}

/// Before 3.6 there was only MD5, and exports did not name it.
fn unnamed_algorithm(version: &str) -> HashAlgorithm {
    let mut numbers = version.split('.').map(str::parse::<u32>);
    match (numbers.next(), numbers.next()) {
        (Some(Ok(major)), Some(Ok(minor))) if (major, minor) < (3, 6) => HashAlgorithm::Md5,
        _ => HashAlgorithm::default(),
    }
}
