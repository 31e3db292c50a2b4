//! Policies and operator policies.

use std::sync::Arc;

use serde::Deserialize;

use crate::catalog::PolicyKind::{self, Operator, Regular};
use crate::catalog::{ApplyTo, Command, Pattern, Policy, PolicyDefinition, RecordKey};
use crate::management::Access::{Administrator, Management, Policymaker};
use crate::management::body::Whole;
use crate::management::object::{Object, fields};
use crate::management::{Call, Error, Result, Routes};

pub(super) fn routes() -> Routes {
    const REGULAR: &str = "/api/policies/{vhost}/{name}";
    const OPERATOR: &str = "/api/operator-policies/{vhost}/{name}";
    Routes::default()
        .get("/api/policies", Management, |call| list(call, Regular))
        .get("/api/policies/{vhost}", Management, |call| list(call, Regular))
        .get(REGULAR, Policymaker, |call| get(call, Regular))
        .put(REGULAR, Policymaker, |call| put(call, Regular))
        .delete(REGULAR, Policymaker, |call| delete(call, Regular))
        .get("/api/operator-policies", Management, |call| list(call, Operator))
        .get("/api/operator-policies/{vhost}", Management, |call| list(call, Operator))
        .get(OPERATOR, Administrator, |call| get(call, Operator))
        .put(OPERATOR, Administrator, |call| put(call, Operator))
        .delete(OPERATOR, Administrator, |call| delete(call, Operator))
}

#[derive(Deserialize)]
pub(super) struct PolicyItem {
    pub vhost: Option<Arc<str>>,
    #[serde(default)]
    pub name: Arc<str>,
    pattern: Pattern,
    definition: PolicyDefinition,
    priority: Option<Whole>,
    #[serde(rename = "apply-to")]
    apply_to: Option<ApplyTo>,
}

impl PolicyItem {
    pub fn command(self, vhost: Arc<str>, kind: PolicyKind) -> Command {
        let Self { name, pattern, definition, priority, apply_to, .. } = self;
        let (priority, apply_to) = (priority.unwrap_or_default().0, apply_to.unwrap_or_default());
        let policy = Policy { vhost, kind, name, pattern, apply_to, priority, definition };
        Command::PutPolicy(policy.into())
    }
}

pub(super) fn write(policy: &Arc<Policy>, out: &mut Object<'_>) {
    fields!(out, {
        "vhost": policy.vhost,
        "name": policy.name,
        "pattern": policy.pattern,
        "apply-to": policy.apply_to,
        "definition": policy.definition,
        "priority": policy.priority,
    });
}

fn find(call: &Call, kind: PolicyKind) -> Option<Arc<Policy>> {
    call.broker.read(|it| it.vhost(call.param("vhost"))?.policy(kind, call.param("name")).cloned())
}

async fn list(call: Call, kind: PolicyKind) -> Result {
    let mut policies = call.gather(|vhost| vhost.policies(kind).cloned().collect())?;
    policies.sort_by_key(|policy| policy.priority);
    call.list()?.reply(policies, write).await
}

async fn get(call: Call, kind: PolicyKind) -> Result {
    let policy = find(&call, kind).ok_or_else(Error::no_object)?;
    call.show(|out| write(&policy, out))
}

async fn put(call: Call, kind: PolicyKind) -> Result {
    let vhost = call.vhost()?;
    let item = PolicyItem { name: call.param("name").into(), ..call.json().await? };
    super::put(&call, find(&call, kind).is_some(), vec![item.command(vhost, kind)]).await
}

async fn delete(call: Call, kind: PolicyKind) -> Result {
    let (vhost, name) = (call.param("vhost").into(), call.param("name").into());
    super::delete(&call, vec![Command::Delete(RecordKey::Policy { vhost, kind, name })]).await
}
