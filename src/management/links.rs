//! The status of shovels and federation links, at the routes of RabbitMQ's plugins. Their
//! definitions are parameters.

use axum::http::StatusCode;
use serde_json::{Value, json};

use super::Access::{Monitoring, Policymaker};
use super::about::node_name;
use super::reply::no_content;
use super::{Call, Error, Result, Routes};
use crate::catalog::{Command, LinkDef, LinkKind, Record, Shovel, ShovelSource};
use crate::links::{Plan, Report, State};

pub(super) fn routes() -> Routes {
    const SHOVEL: &str = "/api/shovels/vhost/{vhost}/{name}";
    let is_down = |report: &Report| !is_shovel(report) && report.status.state == State::Down;
    Routes::default()
        .get("/api/shovels", Monitoring, |call| list(call, is_shovel))
        .get("/api/shovels/{vhost}", Monitoring, |call| list(call, is_shovel))
        .get(SHOVEL, Monitoring, get_shovel)
        .delete(SHOVEL, Policymaker, delete_shovel)
        .delete("/api/shovels/vhost/{vhost}/{name}/restart", Policymaker, restart)
        .get("/api/federation-links", Monitoring, |call| list(call, |it| !is_shovel(it)))
        .get("/api/federation-links/{vhost}", Monitoring, |call| list(call, |it| !is_shovel(it)))
        .get("/api/federation-links/state/down", Monitoring, move |call| list(call, is_down))
        .get("/api/federation-links/{vhost}/state/down", Monitoring, move |call| {
            list(call, is_down)
        })
        .delete("/api/federation-links/vhost/{vhost}/{id}/{node}/restart", Policymaker, restart)
}

fn is_shovel(report: &Report) -> bool {
    report.plan.upstream().is_none()
}

fn render(report: &Report) -> Value {
    let Report { plan, status } = report;
    let since = humantime::format_rfc3339_seconds(status.since).to_string();
    let error = status.last_error.as_ref().filter(|_| status.state == State::Down);
    let mut fields = json!({
        "node": node_name(),
        "timestamp": since.replace('T', " ").trim_end_matches('Z'),
        "vhost": plan.vhost(),
        "forwarded": status.forwarded,
        "pending": status.pending,
        "failures": status.failures,
        "last_error": status.last_error,
    });
    let own = match &**plan {
        Plan::Shovel { shovel, .. } => shovel_fields(report, shovel, error),
        Plan::Exchange { upstream, .. } | Plan::Queue { upstream, .. } => json!({
            "id": plan.id(),
            "type": plan.kind(),
            plan.kind(): plan.name(),
            format!("upstream_{}", plan.kind()): plan.upstream_name(),
            "upstream": upstream.name,
            "consumer_tag": matches!(**plan, Plan::Queue { .. }).then(|| upstream.consumer_tag()),
            "status": report.state_name(),
            "uri": status.source,
            "error": error,
        }),
    };
    for (name, value) in own.as_object().into_iter().flatten().filter(|it| !it.1.is_null()) {
        fields[name] = value.clone();
    }
    fields
}

fn shovel_fields(report: &Report, shovel: &Shovel, error: Option<&String>) -> Value {
    let Report { plan, status } = report;
    let left =
        |taken| status.remaining.map_or(json!("unlimited"), |it| it.saturating_sub(taken).into());
    let is_up = matches!(status.state, State::Running | State::Blocked);
    let mut fields = json!({
        "name": plan.name(),
        "type": "dynamic",
        "state": report.state_name(),
        "blocked_status": is_up.then(|| report.state_name()),
        "reason": error,
        "src_uri": status.source,
        "src_protocol": shovel.from.protocol,
        "dest_uri": status.destination,
        "dest_protocol": shovel.to.protocol,
        "dest_queue": shovel.dest_queue,
        "dest_exchange": shovel.dest_exchange,
        "dest_exchange_key": shovel.dest_key,
        "remaining": left(0),
        "remaining_unacked": left(status.pending),
    });
    match &shovel.source {
        ShovelSource::Queue(name) => fields["src_queue"] = json!(name),
        ShovelSource::Exchange { name, key } => {
            (fields["src_exchange"], fields["src_exchange_key"]) = (json!(name), json!(key));
        }
    }
    fields
}

/// Those in the path's virtual host, or in all, as far as the caller may use them.
async fn reports(call: &Call) -> Result<Vec<Report>> {
    let usable = call.gather(|vhost| {
        Vec::from_iter(call.caller().may_use(vhost).then(|| vhost.name().clone()))
    })?;
    let mut reports = call.links.reports().await;
    reports.retain(|report| usable.binary_search(report.plan.vhost()).is_ok());
    Ok(reports)
}

async fn list(call: Call, is_wanted: fn(&Report) -> bool) -> Result {
    let reports = reports(&call).await?.into_iter().filter(is_wanted);
    call.list()?.reply_sorted(reports.map(|it| render(&it)).collect(), &["vhost", "name"]).await
}

fn find_shovel(call: &Call) -> Result<Option<std::sync::Arc<LinkDef>>> {
    let found = call.gather(|vhost| {
        let def = vhost.link(LinkKind::Shovel, call.param("name"));
        Vec::from_iter(def.filter(|_| call.caller().may_use(vhost)).cloned())
    });
    Ok(found?.pop())
}

async fn get_shovel(call: Call) -> Result {
    call.reply(json!(find_shovel(&call)?.ok_or_else(Error::no_object)?.parameter_without_secrets()))
}

/// As in RabbitMQ, it is no error if there is none: a shovel may have deleted itself.
async fn delete_shovel(call: Call) -> Result {
    if let Some(def) = find_shovel(&call)? {
        if def.shovel()?.is_protected {
            return Err(Error::new(
                StatusCode::METHOD_NOT_ALLOWED,
                "method_not_allowed",
                "Protected",
            ));
        }
        call.broker.apply("", vec![Command::Delete(Record::Link(def).key())]).await?;
    }
    no_content()
}

async fn restart(call: Call) -> Result {
    let is_named = |report: &Report| match call.optional("id") {
        Some(id) => {
            !is_shovel(report) && report.plan.id() == id && call.param("node") == node_name()
        }
        None => is_shovel(report) && **report.plan.name() == *call.param("name"),
    };
    let report = reports(&call).await?.into_iter().find(is_named).ok_or_else(Error::no_object)?;
    call.links.restart(report.plan);
    no_content()
}
