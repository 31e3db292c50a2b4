//! Permissions and topic permissions, whose items are the catalog's own types.

use serde::Deserialize;
use serde_json::{Value, json};

use super::users;
use crate::catalog::{Command, Pattern, Permission, RecordKey, TopicPermission, Vhost};
use crate::management::Access::Administrator;
use crate::management::{Call, Error, Result, Routes};

pub(super) fn routes() -> Routes {
    const ONE: &str = "/api/permissions/{vhost}/{user}";
    const TOPICS: &str = "/api/topic-permissions/{vhost}/{user}";
    const TOPIC: &str = "/api/topic-permissions/{vhost}/{user}/{name}";
    Routes::default()
        .get("/api/permissions", Administrator, |call| list(call, plain))
        .get("/api/vhosts/{vhost}/permissions", Administrator, |call| list(call, plain))
        .get("/api/users/{user}/permissions", Administrator, |call| list(call, plain))
        .get(ONE, Administrator, get)
        .put(ONE, Administrator, put)
        .delete(ONE, Administrator, delete)
        .get("/api/topic-permissions", Administrator, |call| list(call, topics))
        .get("/api/vhosts/{vhost}/topic-permissions", Administrator, |call| list(call, topics))
        .get("/api/users/{user}/topic-permissions", Administrator, |call| list(call, topics))
        .get(TOPICS, Administrator, get_topics)
        .put(TOPICS, Administrator, put_topic)
        .delete(TOPICS, Administrator, delete_topics)
        .delete(TOPIC, Administrator, delete_topics)
}

/// Those of one user, or of all.
type Select = fn(&Vhost, Option<&str>) -> Vec<Value>;

pub(super) fn plain(vhost: &Vhost, user: Option<&str>) -> Vec<Value> {
    match user {
        Some(user) => vhost.permission(user).map(|it| json!(it)).into_iter().collect(),
        None => vhost.permissions().map(|it| json!(it)).collect(),
    }
}

pub(super) fn topics(vhost: &Vhost, user: Option<&str>) -> Vec<Value> {
    match user {
        Some(user) => vhost.topic_permissions_of(user).map(|it| json!(it)).collect(),
        None => vhost.topic_permissions().map(|it| json!(it)).collect(),
    }
}

/// Narrowed by whichever of a vhost and a user the path has.
fn matching(call: &Call, select: Select) -> Result<Vec<Value>> {
    let user = call.optional("user");
    user.map(|_| users::find(call)).transpose()?;
    call.gather(|vhost| select(vhost, user))
}

async fn list(call: Call, select: Select) -> Result {
    call.list()?.reply(matching(&call, select)?, Value::clone).await
}

async fn get(call: Call) -> Result {
    call.reply(matching(&call, plain)?.pop().ok_or_else(Error::no_object)?)
}

async fn get_topics(call: Call) -> Result {
    let found = Some(matching(&call, topics)?).filter(|found| !found.is_empty());
    call.reply(found.ok_or_else(Error::no_object)?.into())
}

fn exists(call: &Call, select: Select) -> Result<bool> {
    let found = matching(call, select).map_err(|_| Error::bad_request("vhost_or_user_not_found"));
    Ok(!found?.is_empty())
}

async fn put(call: Call) -> Result {
    #[derive(Deserialize)]
    struct Body {
        configure: Pattern,
        write: Pattern,
        read: Pattern,
    }
    let existed = exists(&call, plain)?;
    let Body { configure, write, read } = call.json().await?;
    let (user, vhost) = (call.param("user").into(), call.param("vhost").into());
    let permission = Permission { user, vhost, configure, write, read };
    super::put(&call, existed, vec![Command::PutPermission(permission.into())]).await
}

async fn put_topic(call: Call) -> Result {
    #[derive(Deserialize)]
    struct Body {
        exchange: String,
        write: String,
        read: String,
    }
    let existed = exists(&call, topics)?;
    let Body { exchange, write, read } = call.json().await?;
    let (user, vhost) = (call.param("user"), call.param("vhost"));
    let permission = TopicPermission::new(user, vhost, &exchange, [&write, &read])?;
    super::put(&call, existed, vec![Command::PutTopicPermission(permission.into())]).await
}

async fn delete(call: Call) -> Result {
    let (user, vhost) = (call.param("user").into(), call.param("vhost").into());
    super::delete(&call, vec![Command::Delete(RecordKey::Permission { vhost, user })]).await
}

async fn delete_topics(call: Call) -> Result {
    let all = call.gather(|it| it.topic_permissions_of(call.param("user")).cloned().collect())?;
    if all.is_empty() {
        return Err(Error::no_object());
    }
    let exchange = call.optional("name").map(|_| call.exchange("name"));
    let chosen = all.iter().filter(|it| exchange.is_none_or(|exchange| *it.exchange == *exchange));
    let keys = chosen.map(|it| RecordKey::TopicPermission {
        vhost: it.vhost.clone(),
        user: it.user.clone(),
        exchange: it.exchange.clone(),
    });
    super::delete(&call, keys.map(Command::Delete).collect()).await
}
