//! Users and their limits.

use std::sync::Arc;

use ahash::AHashSet;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;
use serde_json::{Value, json};

use super::vhosts::LimitBody;
use crate::auth::hash_password;
use crate::catalog::{
    Command, HashAlgorithm, Limit, Limits, PasswordHash, RecordKey, Snapshot, User, UserSpec,
};
use crate::management::Access::{Administrator, Management};
use crate::management::body::{Flag, Secret, Tags};
use crate::management::object::{Object, fields};
use crate::management::reply::no_content;
use crate::management::{Call, Error, Result, Routes};

/// A user with this tag can be changed only by an import.
const PROTECTED: &str = "protected";

pub(super) fn routes() -> Routes {
    Routes::default()
        .get("/api/users", Administrator, |call| list(call, all))
        .get("/api/users/without-permissions", Administrator, |call| list(call, unpermitted))
        .post("/api/users/bulk-delete", Administrator, delete_many)
        .get("/api/users/{user}", Administrator, get)
        .put("/api/users/{user}", Administrator, put)
        .delete("/api/users/{user}", Administrator, delete)
        .get("/api/user-limits", Management, limits)
        .get("/api/user-limits/{user}", Management, limits)
        .put("/api/user-limits/{user}/{name}", Administrator, put_limit)
        .delete("/api/user-limits/{user}/{name}", Administrator, |call| set_limit(call, None))
        .get("/api/auth/hash_password/{password}", Administrator, hash)
}

#[derive(Deserialize)]
pub(super) struct UserItem {
    #[serde(default)]
    pub name: Arc<str>,
    password: Option<Secret>,
    password_hash: Option<Secret>,
    hashing_algorithm: Option<HashAlgorithm>,
    tags: Option<Tags>,
    /// What came before tags.
    administrator: Option<Flag>,
    limits: Option<Value>,
}

impl UserItem {
    /// With neither a password nor a hash, the user is left without a password, as in RabbitMQ.
    pub fn commands(self, unnamed_algorithm: HashAlgorithm) -> Result<Vec<Command>> {
        let tags = match (self.tags, self.administrator) {
            (Some(Tags(tags)), _) => tags,
            (None, Some(Flag(is))) => Vec::from_iter(is.then(|| "administrator".into())),
            (None, None) => return Err(Error::bad_request("tags_not_present")),
        };
        let given = |secret: Option<Secret>| secret.filter(|secret| !secret.0.is_empty());
        let password = match (given(self.password), given(self.password_hash)) {
            (Some(_), Some(_)) => {
                return Err(Error::bad_request("both_password_and_password_hash_are_provided"));
            }
            (Some(password), None) => hash_password(password.0.as_bytes()),
            (None, Some(hash)) => PasswordHash {
                algorithm: self.hashing_algorithm.unwrap_or(unnamed_algorithm),
                bytes: (STANDARD.decode(hash.0).map(Into::into))
                    .map_err(|_| Error::bad_request("password_hash: expected base64"))?,
            },
            (None, None) => PasswordHash::default(),
        };
        let (user, password, tags) = (self.name, Some(password), Some(tags));
        let mut commands = vec![Command::PutUser(UserSpec { name: user.clone(), password, tags })];
        if let Some(limits) = self.limits.filter(|limits| *limits != json!([])) {
            let changes = Limits::read(&limits, Limit::OF_USERS);
            let changes = changes.map_err(|fault| Error::from(fault).at("limits"))?;
            commands.push(Command::SetUserLimits { user, changes });
        }
        Ok(commands)
    }
}

pub(super) fn write(user: &Arc<User>, out: &mut Object<'_>) {
    fields!(out, {
        "name": user.name,
        "password_hash": STANDARD.encode(&user.password.bytes),
        "hashing_algorithm": user.password.algorithm,
        "tags": user.tags,
        "limits": user.limits,
    });
}

pub(super) fn all(catalog: &Snapshot) -> Vec<Arc<User>> {
    catalog.users().cloned().collect()
}

fn unpermitted(catalog: &Snapshot) -> Vec<Arc<User>> {
    let permissions = catalog.vhosts().flat_map(|vhost| vhost.permissions());
    let permitted: AHashSet<_> = permissions.map(|permission| &permission.user).collect();
    catalog.users().filter(|user| !permitted.contains(&user.name)).cloned().collect()
}

pub(super) fn find(call: &Call) -> Result<Arc<User>> {
    let found = call.broker.read(|catalog| catalog.user(call.param("user")).cloned());
    found.ok_or_else(Error::no_object)
}

fn check_unprotected(user: &User) -> Result<()> {
    if user.has_tag(PROTECTED) {
        return Err(Error::bad_request("Protected users cannot be modified via the HTTP API"));
    }
    Ok(())
}

async fn list(call: Call, which: fn(&Snapshot) -> Vec<Arc<User>>) -> Result {
    let users = call.broker.read(which);
    let (list, users) = call.list()?.narrow(users, |user| ("", &user.name)).await?;
    list.reply(users, write).await
}

async fn get(call: Call) -> Result {
    let user = find(&call)?;
    call.show(|out| write(&user, out))
}

async fn put(call: Call) -> Result {
    let item = UserItem { name: call.param("user").into(), ..call.json().await? };
    let existing = find(&call).ok();
    existing.as_deref().map(check_unprotected).transpose()?;
    super::put(&call, existing.is_some(), item.commands(HashAlgorithm::default())?).await
}

fn deletion(user: &User) -> Result<Command> {
    check_unprotected(user).map(|()| Command::Delete(RecordKey::User(user.name.clone())))
}

async fn delete(call: Call) -> Result {
    super::delete(&call, vec![deletion(&*find(&call)?)?]).await
}

async fn delete_many(call: Call) -> Result {
    #[derive(Deserialize)]
    struct Body {
        users: std::collections::BTreeSet<String>,
    }
    let Body { users } = call.json().await?;
    let commands: Result<_> = call.broker.read(|catalog| {
        users.iter().filter_map(|name| catalog.user(name)).map(|user| deletion(user)).collect()
    });
    call.broker.apply("", commands?).await?;
    no_content()
}

async fn limits(call: Call) -> Result {
    let is_one = call.optional("user").is_some();
    let users = if is_one { vec![find(&call)?] } else { call.broker.read(all) };
    let limited = users.iter().filter(|user| !user.limits.is_empty());
    let items = limited.map(|user| json!({"user": user.name, "value": user.limits}));
    call.list()?.reply_sorted(items.collect(), &["user"]).await
}

async fn put_limit(call: Call) -> Result {
    let LimitBody { value } = call.json().await?;
    set_limit(call, Some(value.0)).await
}

async fn set_limit(call: Call, value: Option<i64>) -> Result {
    let user = find(&call).map_err(|_| Error::bad_request("no_such_user"))?.name.clone();
    let changes = vec![(Limit::parse(call.param("name"), Limit::OF_USERS)?, value)];
    super::put(&call, true, vec![Command::SetUserLimits { user, changes }]).await
}

async fn hash(call: Call) -> Result {
    let hash = hash_password(call.param("password").as_bytes());
    call.reply(json!({"ok": STANDARD.encode(hash.bytes)}))
}
