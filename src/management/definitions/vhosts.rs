//! Virtual hosts and their limits.

use std::sync::Arc;

use axum::http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::auth::may_see;
use crate::catalog::{Command, Limit, Permission, QueueType, RecordKey, VhostDef, VhostSpec};
use crate::management::Access::{Administrator, Management, Visible};
use crate::management::about::node_name;
use crate::management::body::{Flag, Tags, Whole};
use crate::management::live::{put_vhost_figures, read_vhosts};
use crate::management::object::{Object, fields};
use crate::management::{Call, Error, Result, Routes};
use crate::shard::VhostFigures;

pub(super) fn routes() -> Routes {
    const PROTECTION: &str = "/api/vhosts/{vhost}/deletion/protection";
    Routes::default()
        .get("/api/vhosts", Management, list)
        .get("/api/vhosts/{vhost}", Administrator, get)
        .put("/api/vhosts/{vhost}", Administrator, put)
        .delete("/api/vhosts/{vhost}", Administrator, delete)
        .post(PROTECTION, Administrator, |call| protect(call, true))
        .delete(PROTECTION, Administrator, |call| protect(call, false))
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
    protected_from_deletion: Option<Flag>,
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
        let inner = self.metadata.map(|inner| inner.spec()).transpose()?.unwrap_or_default();
        let named = self.default_queue_type.filter(|name| !name.is_empty() && name != "undefined");
        let queue_type = named.map(|name| QueueType::named(&name)).transpose();
        let queue_type = queue_type.map_err(|fault| Error::from(fault).at("default_queue_type"))?;
        Ok(VhostSpec {
            name: self.name,
            description: self.description.or(inner.description),
            tags: self.tags.map(|tags| tags.0).or(inner.tags),
            default_queue_type: queue_type.or(inner.default_queue_type),
            is_protected: self.protected_from_deletion.map(|it| it.0).or(inner.is_protected),
        })
    }
}

pub(super) fn metadata(vhost: &VhostDef) -> Value {
    let VhostDef { description, tags, default_queue_type, .. } = vhost;
    let mut metadata =
        json!({"description": description, "tags": tags, "default_queue_type": default_queue_type});
    if vhost.is_protected {
        metadata["protected_from_deletion"] = true.into();
    }
    metadata
}

pub(super) fn export(vhost: &Arc<VhostDef>, out: &mut Object<'_>) {
    fields!(out, {
        "name": vhost.name,
        "description": vhost.description,
        "tags": vhost.tags,
        "metadata": metadata(vhost),
    });
}

fn write((vhost, figures): &(Arc<VhostDef>, VhostFigures), out: &mut Object<'_>) {
    export(vhost, out);
    fields!(out, {
        "default_queue_type": vhost.default_queue_type,
        "protected_from_deletion": vhost.is_protected,
        "tracing": false,
        "cluster_state": json!({node_name(): "running"}),
    });
    put_vhost_figures(out, figures);
}

async fn look_into(call: &Call, vhosts: Vec<Arc<VhostDef>>) -> Vec<(Arc<VhostDef>, VhostFigures)> {
    let names = Vec::from_iter(vhosts.iter().map(|vhost| vhost.name.clone()));
    let figures = read_vhosts(&call.broker, &names).await;
    vhosts.into_iter().zip(figures).collect()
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
    list.reply(look_into(&call, vhosts).await, write).await
}

async fn get(call: Call) -> Result {
    let found = look_into(&call, vec![find(&call)?]).await;
    call.show(|out| write(&found[0], out))
}

async fn put(call: Call) -> Result {
    let item = VhostItem { name: call.param("vhost").into(), ..call.json().await? };
    let existed = find(&call).is_ok();
    let maker = call.caller().local_name().filter(|_| !existed).map(|name| &**name);
    super::put(&call, existed, item.commands(maker)?).await
}

async fn protect(call: Call, is_protected: bool) -> Result {
    let (name, is_protected) = (find(&call)?.name.clone(), Some(is_protected));
    let spec = VhostSpec { name, is_protected, ..VhostSpec::default() };
    super::put(&call, true, vec![Command::PutVhost(spec)]).await
}

async fn delete(call: Call) -> Result {
    if find(&call)?.is_protected {
        let reason = format!("virtual host '{}' is protected from deletion", call.param("vhost"));
        return Err(Error::new(StatusCode::PRECONDITION_FAILED, "precondition_failed", reason));
    }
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
