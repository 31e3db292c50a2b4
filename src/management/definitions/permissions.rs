//! Permissions and topic permissions, whose items are the catalog's own types.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::json;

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
type Select<T> = fn(&Vhost, Option<&str>) -> Vec<Arc<T>>;

pub(super) fn plain(vhost: &Vhost, user: Option<&str>) -> Vec<Arc<Permission>> {
    match user {
        Some(user) => vhost.permission(user).into_iter().cloned().collect(),
        None => vhost.permissions().cloned().collect(),
    }
}

pub(super) fn topics(vhost: &Vhost, user: Option<&str>) -> Vec<Arc<TopicPermission>> {
    match user {
        Some(user) => vhost.topic_permissions_of(user).cloned().collect(),
        None => vhost.topic_permissions().cloned().collect(),
    }
}

/// Narrowed by whichever of a vhost and a user the path has.
fn matching<T>(call: &Call, select: Select<T>) -> Result<Vec<Arc<T>>> {
    let user = call.optional("user");
    user.map(|_| users::find(call)).transpose()?;
    call.gather(|vhost| select(vhost, user))
}

fn some_topics(call: &Call) -> Result<Vec<Arc<TopicPermission>>> {
    Some(matching(call, topics)?).filter(|found| !found.is_empty()).ok_or_else(Error::no_object)
}

async fn list<T: Serialize + Send + Sync + 'static>(call: Call, select: Select<T>) -> Result {
    call.list()?.reply(matching(&call, select)?, |item, out| out.put_all(&json!(item))).await
}

async fn get(call: Call) -> Result {
    call.reply(json!(matching(&call, plain)?.pop().ok_or_else(Error::no_object)?))
}

async fn get_topics(call: Call) -> Result {
    call.reply(json!(some_topics(&call)?))
}

fn exists<T>(call: &Call, select: Select<T>) -> Result<bool> {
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
    let all = some_topics(&call)?;
    let exchange = call.optional("name").map(|_| call.exchange("name"));
    let chosen = all.iter().filter(|it| exchange.is_none_or(|exchange| *it.exchange == *exchange));
    let keys = chosen.map(|it| RecordKey::TopicPermission {
        vhost: it.vhost.clone(),
        user: it.user.clone(),
        exchange: it.exchange.clone(),
    });
    super::delete(&call, keys.map(Command::Delete).collect()).await
}
