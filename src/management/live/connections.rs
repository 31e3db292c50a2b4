//! Listing, showing and closing connections. Without the `monitoring` tag a user sees only its own,
//! and only an administrator may close another's.

use std::net::SocketAddr;
use std::sync::Arc;

use super::asking::survey;
use super::stats;
use crate::amqp::json::AsJson;
use crate::auth::Role;
use crate::management::about::node_name;
use crate::management::object::{Object, fields};
use crate::management::reply::no_content;
use crate::management::{Access, Call, Error, Result, Routes};
use crate::protocol::survey::{ConnectionReport, Errand, Findings, Link};

const DEFAULT_REASON: &str = "Closed via management plugin";

pub fn routes() -> Routes {
    Routes::default()
        .get("/api/connections", Access::Management, list)
        .get("/api/vhosts/{vhost}/connections", Access::Management, list)
        .get("/api/connections/{connection}", Access::Management, show)
        .delete("/api/connections/{connection}", Access::Management, close)
        .get("/api/connections/username/{user}", Access::Management, list)
        .delete("/api/connections/username/{user}", Access::Management, close_for_user)
}

/// Refuses a caller who is not the owner, unless it has that role.
fn check_owner(call: &Call, is_owner: bool, role: Role) -> Result<()> {
    match call.caller().is(role) || is_owner {
        true => Ok(()),
        false => Err(Error::not_authorised("User not authorised to access object")),
    }
}

/// Does an errand with the connections that the path names and the caller may see.
pub(super) async fn survey_visible(call: &Call, errand: Errand) -> Result<Findings> {
    let role =
        if matches!(errand, Errand::Close(_)) { Role::Administrator } else { Role::Monitoring };
    let vhost = call.optional("vhost").map(|_| call.vhost().map_err(|_| Error::no_object()));
    let vhost = vhost.transpose()?;
    let (caller, user) = (call.caller().clone(), call.optional("user").map(Arc::<str>::from));
    check_owner(call, user.as_ref().is_none_or(|user| user == caller.name()), role)?;
    let sees_all = caller.is(role);
    let wanted = move |link: &Link| {
        vhost.as_ref().is_none_or(|vhost| *vhost == link.vhost)
            && user.as_ref().is_none_or(|user| *user == link.user)
            && (sees_all || caller.owns(link))
    };
    Ok(survey(&call.broker, errand, wanted).await)
}

/// The connection of that name, if it is the caller's own or the caller has that role. Others are
/// not told whether it exists.
pub(super) async fn find(call: &Call, name: &str, role: Role) -> Result<ConnectionReport> {
    let ends = name.split_once(" -> ").and_then(|(peer, local)| {
        peer.parse::<SocketAddr>().ok().zip(local.parse::<SocketAddr>().ok())
    });
    let wanted = move |link: &Link| Some((link.peer, link.local)) == ends;
    let found = survey(&call.broker, Errand::Connections, wanted).await.connections.pop();
    check_owner(call, found.as_ref().is_some_and(|it| call.caller().owns(&it.link)), role)?;
    found.ok_or_else(Error::no_object)
}

/// Does an errand with one connection.
pub(super) async fn visit(call: &Call, link: &Link, errand: Errand) -> Findings {
    let id = link.id;
    survey(&call.broker, errand, move |link| link.id == id).await
}

async fn list(call: Call) -> Result {
    let found = survey_visible(&call, Errand::Connections).await?.connections;
    let named = Vec::from_iter(found.into_iter().map(|report| (report.link.name(), report)));
    let found = call.list()?.search(named, |(name, it), matches| {
        let properties = it.client_properties.as_table();
        let given = properties.get(b"connection_name").or(properties.get(b"client_id"));
        let given = given.and_then(|name| name.as_bytes()).unwrap_or_default();
        matches(name) || matches(&it.link.user) || matches(&String::from_utf8_lossy(given))
    });
    let (list, named) = found.await;
    let (list, named) = list.narrow(named, |(name, it)| (&it.link.vhost, name)).await?;
    list.reply(named, |(_, report), out| write(report, out)).await
}

async fn show(call: Call) -> Result {
    let report = find(&call, call.param("connection"), Role::Monitoring).await?;
    call.show(|out| write(&report, out))
}

fn closing(call: &Call) -> Errand {
    let given = call.headers.get("x-reason").map(|it| String::from_utf8_lossy(it.as_bytes()));
    Errand::Close(given.as_deref().unwrap_or(DEFAULT_REASON).into())
}

async fn close(call: Call) -> Result {
    let found = find(&call, call.param("connection"), Role::Administrator).await?;
    visit(&call, &found.link, closing(&call)).await;
    no_content()
}

async fn close_for_user(call: Call) -> Result {
    survey_visible(&call, closing(&call)).await?;
    no_content()
}

fn write(report: &ConnectionReport, out: &mut Object<'_>) {
    let (link, [received, sent, reads, writes]) = (&report.link, report.transfer.0);
    let properties = report.client_properties.as_table();
    let tls = report.tls.as_deref();
    let certificate = tls.and_then(|tls| tls.certificate.as_ref());
    fields!(out, {
        "name": link.name(),
        "vhost": link.vhost,
        "user": link.user,
        "node": node_name(),
        "shard": link.shard,
        "state": report.state,
        "type": "network",
        "protocol": format!("{}{}", if report.websocket { "Web " } else { "" }, report.protocol),
        "auth_mechanism": report.mechanism,
        "auth_backend": link.backend.name(),
        "connected_at": report.connected_ms,
        "host": link.local.ip(),
        "port": link.local.port(),
        "peer_host": link.peer.ip(),
        "peer_port": link.peer.port(),
        "channels": report.channels,
        "channel_max": report.channel_max,
        "frame_max": report.frame_max,
        "timeout": report.heartbeat_secs,
        "recv_cnt": reads.total,
        "send_cnt": writes.total,
        "ssl": tls.is_some(),
        "ssl_protocol": tls.map(|tls| tls.protocol),
        "ssl_key_exchange": tls.map(|tls| tls.key_exchange),
        "ssl_cipher": tls.map(|tls| tls.cipher),
        "ssl_hash": tls.map(|tls| tls.hash),
        "peer_cert_subject": certificate.and_then(|it| it.subject()),
        "peer_cert_issuer": certificate.and_then(|it| it.issuer()),
        "peer_cert_validity": certificate.and_then(|it| it.validity()),
    });
    stats::put_octets(out, received, sent);
    if let Some(name) = properties.get(b"connection_name") {
        out.put("user_provided_name", AsJson(name));
    }
    out.put("client_properties", AsJson(properties));
}
