//! Virtual hosts and their limits.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::auth::may_see;
use crate::catalog::{Command, Limit, Permission, QueueType, RecordKey, VhostDef, VhostSpec};
use crate::management::Access::{Administrator, Management, Visible};
use crate::management::about::node_name;
use crate::management::body::{Flag, Tags, Whole};
use crate::management::live::add_vhost_figures;
use crate::management::{Call, Error, Result, Routes};

pub(super) fn routes() -> Routes {
    Routes::default()
        .get("/api/vhosts", Management, list)
        .get("/api/vhosts/{vhost}", Administrator, get)
        .put("/api/vhosts/{vhost}", Administrator, put)
        .delete("/api/vhosts/{vhost}", Administrator, delete)
        .get("/api/vhost-limits", Visible, limits)
        .get("/api/vhost-limits/{vhost}", Visible, limits)
        .put("/api/vhost-limits/{vhost}/{name}", Administrator, put_limit)
        .delete("/api/vhost-limits/{vhost}/{name}", Administrator, |call| set_limit(call, None))
}

#[derive(Deserialize)]
pub(super) struct VhostItem {
    #[serde(default)]
    pub name: Arc<str>,
    description: Option<String>,
    tags: Option<Tags>,
    #[serde(alias = "defaultqueuetype")]
    default_queue_type: Option<String>,
    #[serde(default)]
    tracing: Flag,
    #[serde(default)]
    protected_from_deletion: Flag,
    /// Where exports have the same fields.
    metadata: Option<Box<VhostItem>>,
}

impl VhostItem {
    /// As in RabbitMQ, whoever makes a virtual host may do anything in it.
    pub fn commands(self, maker: Option<&str>) -> Result<Vec<Command>> {
        let grant = maker.map(|user| Permission::full(user, &self.name).into());
        let spec = Command::PutVhost(self.spec()?);
        Ok([spec].into_iter().chain(grant.map(Command::PutPermission)).collect())
    }

    fn spec(self) -> Result<VhostSpec> {
        if self.tracing.0 {
            return Err(Error::bad_request("tracing: shardmq does not trace messages"));
        }
        if self.protected_from_deletion.0 {
            tracing::warn!("a virtual host cannot be protected from deletion; ignoring that");
        }
        let inner = self.metadata.map(|inner| inner.spec()).transpose()?.unwrap_or_default();
        let named = self.default_queue_type.filter(|name| !name.is_empty() && name != "undefined");
        let queue_type = named.map(|name| QueueType::named(&name)).transpose();
        let queue_type = queue_type.map_err(|fault| Error::from(fault).at("default_queue_type"))?;
        Ok(VhostSpec {
            name: self.name,
            description: self.description.or(inner.description),
            tags: self.tags.map(|tags| tags.0).or(inner.tags),
            default_queue_type: queue_type.or(inner.default_queue_type),
        })
    }
}

pub(super) fn exported(vhost: &VhostDef) -> Value {
    let VhostDef { name, description, tags, default_queue_type, .. } = vhost;
    let metadata =
        json!({"description": description, "tags": tags, "default_queue_type": default_queue_type});
    json!({"name": name, "description": description, "tags": tags, "metadata": metadata})
}

fn render(vhost: &Arc<VhostDef>) -> Value {
    let mut fields = exported(vhost);
    fields["default_queue_type"] = json!(vhost.default_queue_type);
    fields["protected_from_deletion"] = false.into();
    fields["tracing"] = false.into();
    fields["cluster_state"] = json!({node_name(): "running"});
    fields
}

fn visible(call: &Call) -> Vec<Arc<VhostDef>> {
    call.broker.read(|catalog| {
        let visible = catalog.vhosts().filter(|vhost| may_see(&call.caller().user, vhost));
        visible.map(|vhost| vhost.def().clone()).collect()
    })
}

fn find(call: &Call) -> Result<Arc<VhostDef>> {
    let found = call.broker.read(|it| Some(it.vhost(call.param("vhost"))?.def().clone()));
    found.ok_or_else(Error::no_object)
}

async fn list(call: Call) -> Result {
    let (list, vhosts) = call.list()?.narrow(visible(&call), |vhost| ("", &vhost.name)).await?;
    let mut items = Vec::from_iter(vhosts.iter().map(render));
    add_vhost_figures(&call.broker, &mut items).await;
    list.reply(items, Value::clone).await
}

async fn get(call: Call) -> Result {
    let mut vhost = render(&find(&call)?);
    add_vhost_figures(&call.broker, std::slice::from_mut(&mut vhost)).await;
    call.reply(vhost)
}

async fn put(call: Call) -> Result {
    let item = VhostItem { name: call.param("vhost").into(), ..call.json().await? };
    let existed = find(&call).is_ok();
    let maker = call.caller().local_name().filter(|_| !existed).map(|name| &**name);
    super::put(&call, existed, item.commands(maker)?).await
}

async fn delete(call: Call) -> Result {
    super::delete(&call, vec![Command::Delete(RecordKey::Vhost(call.param("vhost").into()))]).await
}

async fn limits(call: Call) -> Result {
    let vhosts = if call.optional("vhost").is_some() { vec![find(&call)?] } else { visible(&call) };
    let limited = vhosts.iter().filter(|vhost| !vhost.limits.is_empty());
    let items = limited.map(|vhost| json!({"vhost": vhost.name, "value": vhost.limits}));
    call.list()?.reply_sorted(items.collect(), &["vhost"]).await
}

#[derive(Deserialize)]
pub(super) struct LimitBody {
    pub value: Whole,
}

async fn put_limit(call: Call) -> Result {
    let LimitBody { value } = call.json().await?;
    set_limit(call, Some(value.0)).await
}

async fn set_limit(call: Call, value: Option<i64>) -> Result {
    let vhost = call.vhost()?;
    let changes = vec![(Limit::parse(call.param("name"), Limit::OF_VHOSTS)?, value)];
    super::put(&call, true, vec![Command::SetVhostLimits { vhost, changes }]).await
}
