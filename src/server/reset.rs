//! The way back in for an operator who has lost a password and has the data folder.

use std::error::Error;
use std::path::Path;
use std::sync::mpsc;

use super::ServerError;
use super::opening::{CATALOG_FILE, may_exist};
use crate::auth::{Role, hash_password};
use crate::catalog::{Command, Output, Permission, Request, UserSpec};
use crate::ids::{ConnectionId, ShardId};
use crate::services::CatalogService;
use crate::store::Folder;

/// Sets a user's password, or makes an administrator of every vhost by that name. The password is
/// asked for once the folder is known to be free. Returns what was done, in words.
pub fn reset_password(
    data_dir: &Path,
    user: &str,
    password: impl FnOnce() -> std::io::Result<String>,
) -> Result<String, Box<dyn Error>> {
    let database = data_dir.join(CATALOG_FILE);
    if !may_exist(&database) {
        return Err(ServerError::NoFolder(data_dir.into()).into());
    }
    let _locked = Folder::open(data_dir)?;
    let (catalog, reader) = CatalogService::start(&database, 1, None)?;
    let password = Some(hash_password(password()?.as_bytes()));

    let snapshot = reader.enter();
    let is_new = snapshot.user(user).is_none();
    let tags = is_new.then(|| vec![Role::Administrator.tag().into()]);
    let mut commands = vec![Command::PutUser(UserSpec { name: user.into(), password, tags })];
    for vhost in snapshot.vhosts().filter(|_| is_new) {
        commands.push(Command::PutPermission(Permission::full(user, vhost.name()).into()));
    }
    drop(snapshot);

    let (shard, connection) = (ShardId(0), ConnectionId(0));
    catalog.handle().submit(Request { vhost: "".into(), shard, connection, commands, token: () });
    let (sink, outputs) = mpsc::channel();
    catalog.run(|| true, move |output| _ = sink.send(output))?.stop();
    for output in outputs {
        if let Output::Reply { reply: Err(refusal), .. } = output {
            return Err(refusal.fault.text.into());
        }
    }
    Ok(if is_new {
        format!("User {user:?} was created, as an administrator of every vhost.")
    } else {
        format!("User {user:?} has a new password.")
    })
}
