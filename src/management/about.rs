//! What the broker says of itself and of the caller.

use std::sync::LazyLock;

use serde_json::json;

use super::Access::{Administrator, Anyone, Management};
use super::object::fields;
use super::reply::no_content;
use super::{Call, Error, Result, Routes};
use crate::server::Handle;

/// Clients look for these before they use a feature. None can be turned off.
const FEATURE_FLAGS: [(&str, &str); 5] = [
    ("implicit_default_bindings", "Default bindings are implied, and not stored"),
    ("quorum_queue", "Queues of type `quorum`, with one copy"),
    ("stream_queue", "Queues of type `stream`, with one copy"),
    ("user_limits", "Limits on a user's connections and channels"),
    ("virtual_host_metadata", "A virtual host's description, tags and default queue type"),
];

pub(super) fn routes() -> Routes {
    Routes::default()
        .get("/api/whoami", Management, whoami)
        .get("/api/version", Anyone, version)
        .get("/api/feature-flags", Management, feature_flags)
        .put("/api/feature-flags/{name}/enable", Administrator, enable)
}

pub(super) fn node_name() -> &'static str {
    static NAME: LazyLock<String> = LazyLock::new(|| {
        format!("shardmq@{}", rustix::system::uname().nodename().to_string_lossy())
    });
    &NAME
}

pub(super) fn cluster_name(broker: &Handle) -> String {
    broker.read(|catalog| catalog.cluster_name().into())
}

async fn whoami(call: Call) -> Result {
    let super::Caller { user, identity } = call.caller();
    call.reply(json!({
        "name": user.name,
        "tags": user.tags,
        "is_internal_user": !identity.backend.uses_ldap(),
        "auth_backend": identity.backend.name(),
    }))
}

async fn version(call: Call) -> Result {
    call.reply(json!(call.broker.config().product_version))
}

async fn feature_flags(call: Call) -> Result {
    let flags = call.list()?.reply(FEATURE_FLAGS.into(), |(name, description), out| {
        fields!(out, {
            "name": name,
            "desc": description,
            "doc_url": "",
            "state": "enabled",
            "stability": "required",
            "provided_by": "shardmq",
        });
    });
    flags.await
}

async fn enable(call: Call) -> Result {
    let is_known = FEATURE_FLAGS.iter().any(|flag| flag.0 == call.param("name"));
    if is_known { no_content() } else { Err(Error::bad_request("unsupported")) }
}
