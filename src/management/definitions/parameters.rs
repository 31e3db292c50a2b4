//! The parameters of virtual hosts, and global ones, among which is the cluster's name.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::auth::{Role, check_link};
use crate::catalog::{
    CLUSTER_NAME, Command, GIVEN_NAME, GlobalParameter, LinkDef, Parameter, PolicyKind, RecordKey,
};
use crate::management::Access::{Administrator, Management, Policymaker};
use crate::management::about::cluster_name;
use crate::management::{Call, Error, Result, Routes};

pub(super) fn routes() -> Routes {
    const ONE: &str = "/api/parameters/{component}/{vhost}/{name}";
    const GLOBAL: &str = "/api/global-parameters/{name}";
    Routes::default()
        .get("/api/parameters", Policymaker, list)
        .get("/api/parameters/{component}", Policymaker, list)
        .get("/api/parameters/{component}/{vhost}", Policymaker, list)
        .get(ONE, Policymaker, get)
        .put(ONE, Policymaker, put)
        .delete(ONE, Policymaker, delete)
        .get("/api/global-parameters", Policymaker, list_global)
        .get(GLOBAL, Policymaker, get_global)
        .put(GLOBAL, Policymaker, put_global)
        .delete(GLOBAL, Policymaker, delete_global)
        .get("/api/cluster-name", Management, get_cluster_name)
        .put("/api/cluster-name", Administrator, put_cluster_name)
}

#[derive(Deserialize)]
struct Body {
    value: Value,
}

/// Narrowed by whichever of a component, a vhost and a name the path has.
fn matching(call: &Call) -> Result<Vec<Value>> {
    let fits = |segment, actual: &str| call.optional(segment).is_none_or(|wanted| wanted == actual);
    let wanted = |it: &Parameter| fits("component", &it.component) && fits("name", &it.name);
    let caller = call.caller();
    let reveals = |it: &LinkDef| {
        caller.is(Role::Administrator)
            || it.author.as_ref().is_some_and(|it| Some(it) == caller.local_name())
    };
    call.gather(|vhost| vhost.parameters(reveals).filter(wanted).map(|it| json!(it)).collect())
}

/// Limits and operator policies are there to bind a policymaker, who cannot loosen them this way.
fn check_allowed(call: &Call, command: &Command) -> Result<()> {
    let is_regular = match command {
        Command::PutPolicy(policy) => policy.kind == PolicyKind::Regular,
        Command::Delete(RecordKey::Policy { kind, .. }) => *kind == PolicyKind::Regular,
        Command::PutLink(_) | Command::Delete(RecordKey::Link { .. }) => true,
        _ => false,
    };
    if is_regular || call.caller().is(Role::Administrator) {
        return Ok(());
    }
    Err(Error::not_authorised("Not administrator user"))
}

async fn list(call: Call) -> Result {
    call.list()?.reply_sorted(matching(&call)?, &["vhost", "name"]).await
}

async fn get(call: Call) -> Result {
    call.reply(matching(&call)?.pop().ok_or_else(Error::no_object)?)
}

async fn put(call: Call) -> Result {
    let (vhost, Body { value }) = (call.vhost()?, call.json().await?);
    let (component, name) = (call.param("component").into(), call.param("name").into());
    let mut command = Parameter { vhost, component, name, value }.put()?;
    check_allowed(&call, &command)?;
    if let Command::PutLink(link) = &mut command {
        let caller = call.caller();
        call.broker.read(|catalog| check_link(catalog, &caller.user, link, |_| false))?;
        Arc::make_mut(link).author =
            (!caller.is(Role::Administrator)).then(|| caller.name().clone());
    }
    super::put(&call, !matching(&call)?.is_empty(), vec![command]).await
}

async fn delete(call: Call) -> Result {
    matching(&call)?.first().ok_or_else(Error::no_object)?;
    let command =
        Parameter::delete(call.param("vhost"), call.param("component"), call.param("name"))?;
    check_allowed(&call, &command)?;
    super::delete(&call, vec![command]).await
}

fn find_global(call: &Call) -> Option<Arc<GlobalParameter>> {
    call.broker.read(|catalog| catalog.global_parameter(call.param("name")).cloned())
}

async fn list_global(call: Call) -> Result {
    let all = call.broker.read(|catalog| catalog.global_parameters().cloned().collect());
    call.list()?.reply(all, |it: &Arc<GlobalParameter>, out| out.put_all(&json!(it))).await
}

async fn get_global(call: Call) -> Result {
    call.reply(json!(find_global(&call).ok_or_else(Error::no_object)?))
}

fn set_global(name: &str, value: Value) -> Vec<Command> {
    vec![Command::PutGlobalParameter(GlobalParameter { name: name.into(), value }.into())]
}

/// A new name leads the links of every vhost to new queues, and away from what waits in the old.
fn check_not_name(call: &Call) -> Result<()> {
    let is_name = [CLUSTER_NAME, GIVEN_NAME].contains(&call.param("name"));
    match is_name && !call.caller().is(Role::Administrator) {
        true => Err(Error::not_authorised("Not administrator user")),
        false => Ok(()),
    }
}

async fn put_global(call: Call) -> Result {
    check_not_name(&call)?;
    let Body { value } = call.json().await?;
    super::put(&call, find_global(&call).is_some(), set_global(call.param("name"), value)).await
}

async fn delete_global(call: Call) -> Result {
    check_not_name(&call)?;
    let key = RecordKey::GlobalParameter(call.param("name").into());
    super::delete(&call, vec![Command::Delete(key)]).await
}

async fn get_cluster_name(call: Call) -> Result {
    call.reply(json!({"name": cluster_name(&call.broker)}))
}

async fn put_cluster_name(call: Call) -> Result {
    #[derive(Deserialize)]
    struct Body {
        name: String,
    }
    let Body { name } = call.json().await?;
    super::put(&call, true, set_global(CLUSTER_NAME, name.into())).await
}
