//! The routes that read and change definitions, one at a time or as a whole file.
//!
//! Each kind of definition has an *item*, which is both the body of its PUT and its entry in a file.

mod bindings;
mod export;
mod import;
mod parameters;
mod permissions;
mod policies;
mod topology;
mod users;
mod vhosts;

pub use import::import_at_start;

use super::reply::{no_content, stored};
use super::{Call, Error, Result, Routes};
use crate::amqp::ReplyCode;
use crate::catalog::Command;

pub(super) fn routes() -> Routes {
    let files = [
        bindings::routes(),
        export::routes(),
        import::routes(),
        parameters::routes(),
        permissions::routes(),
        policies::routes(),
        topology::routes(),
        users::routes(),
        vhosts::routes(),
    ];
    files.into_iter().fold(Routes::default(), Routes::merge)
}

/// Applies commands in the path's virtual host, if it has one.
async fn put(call: &Call, existed: bool, commands: Vec<Command>) -> Result {
    call.broker.apply(call.optional("vhost").unwrap_or(""), commands).await?;
    stored(existed)
}

async fn delete(call: &Call, commands: Vec<Command>) -> Result {
    match call.broker.apply(call.optional("vhost").unwrap_or(""), commands).await {
        Ok(_) => no_content(),
        Err(refusal) if refusal.fault.code == ReplyCode::NotFound => Err(Error::no_object()),
        Err(refusal) => Err(refusal.into()),
    }
}
