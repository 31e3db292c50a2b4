//! Health checks. One that fails answers 503.

use std::time::Duration;

use axum::http::StatusCode;
use serde_json::{Value, json};
use x509_cert::Certificate;
use x509_cert::der::Decode;

use super::Access::{Anyone, Management};
use super::about::node_name;
use super::live::asking::ask_all;
use super::reply::{aside, json_response};
use super::{Call, Error, Result, Routes};
use crate::auth::may_enter;
use crate::host::memory;
use crate::transport::tls::read_certificates;

/// Checks that waited for good would in the end hold every connection, and keep the scrapers out.
const SHARD_PATIENCE: Duration = Duration::from_secs(10);

pub(super) fn routes() -> Routes {
    Routes::default()
        .get("/api/aliveness-test/{vhost}", Management, aliveness)
        .get("/api/healthchecks/node", Management, shards_answer)
        .get("/api/health/checks/alarms", Management, alarms)
        .get("/api/health/checks/local-alarms", Management, alarms)
        .get("/api/health/checks/port-listener/{port}", Management, port_listener)
        .get("/api/health/checks/protocol-listener/{protocols}", Management, protocol_listener)
        .get("/api/health/checks/certificate-expiration/{within}/{unit}", Management, certificates)
        // With one node, what these ask holds for as long as the shards are running.
        .get("/api/health/checks/virtual-hosts", Management, shards_answer)
        .get("/api/health/checks/metadata-store/initialized", Management, shards_answer)
        .get("/api/health/checks/metadata-store/initialized/with-data", Management, shards_answer)
        .get("/api/health/checks/node-is-quorum-critical", Management, quorum_critical)
        .get("/api/health/checks/is-in-service", Anyone, shards_answer)
        .get("/api/health/checks/below-node-connection-limit", Anyone, has_room)
        .get("/api/health/checks/ready-to-serve-clients", Anyone, has_room)
}

/// `details` is an object.
fn failed(reason: &str, mut details: Value) -> Result {
    details["status"] = "failed".into();
    details["reason"] = reason.into();
    Ok(json_response(StatusCode::SERVICE_UNAVAILABLE, &details))
}

/// The response to give if a shard is held up.
async fn silence(call: &Call) -> Option<Result> {
    let answered = tokio::time::timeout(SHARD_PATIENCE, ask_all(&call.broker, |_| ())).await;
    answered.is_err().then(|| failed("a shard does not answer", json!({})))
}

async fn shards_answer(call: Call) -> Result {
    silence(&call).await.unwrap_or_else(|| call.reply(json!({"status": "ok"})))
}

async fn aliveness(call: Call) -> Result {
    if call.gather(|vhost| vec![may_enter(&call.caller().user, vhost)])? != [true] {
        return Err(Error::not_authorised("Access refused."));
    }
    shards_answer(call).await
}

async fn quorum_critical(call: Call) -> Result {
    call.reply(json!({"status": "ok", "reason": "single node cluster"}))
}

async fn alarms(call: Call) -> Result {
    // An idle shard takes no readings, so each is given a turn first.
    if let Some(failure) = silence(&call).await {
        return failure;
    }
    let metrics = call.broker.metrics();
    let alarms = [("memory", &metrics.memory_alarm), ("disk", &metrics.disk_alarm)];
    let alarms: Vec<_> = (alarms.iter().filter(|alarm| alarm.1.get() > 0))
        .map(|(resource, _)| json!({"node": node_name(), "resource": resource}))
        .collect();
    if !alarms.is_empty() {
        return failed("There are alarms in effect on the node", json!({"alarms": alarms}));
    }
    call.reply(json!({"status": "ok"}))
}

async fn has_room(call: Call) -> Result {
    let connections = call.broker.metrics().total(|shard| &shard.connections);
    if call.broker.descriptors().are_used_up() {
        return failed("node connection limit is reached", json!({"connections": connections}));
    }
    let memory_limit = call.broker.metrics().memory_limit.get();
    if memory::used_bytes(memory_limit) > memory_limit {
        return failed("memory limit is reached", json!({"connections": connections}));
    }
    shards_answer(call).await
}

async fn port_listener(call: Call) -> Result {
    let port: u16 = call.param("port").parse().map_err(|_| Error::bad_request("Invalid port"))?;
    let ports: Vec<_> = call.broker.listeners().iter().map(|it| it.address.port()).collect();
    if !ports.contains(&port) {
        return failed("No active listener", json!({"missing": port, "ports": ports}));
    }
    call.reply(json!({"status": "ok", "port": port}))
}

/// Goes by the files, which are what a restart or a reload would use.
async fn certificates(call: Call) -> Result {
    let count = call.param("within").parse::<u32>();
    let count = count.map_err(|_| Error::bad_request("Invalid expiration value."))?;
    let days = match &*call.param("unit").to_lowercase() {
        "days" => 1,
        "weeks" => 7,
        "months" => 30,
        "years" => 365,
        _ => return Err(Error::bad_request("the unit must be days, weeks, months or years")),
    };
    let now = crate::host::unix_ms() / 1000;
    let (until, config) = (now + u64::from(count) * days * 86_400, call.broker.config().clone());
    let expiring = aside(move || {
        let files = [("--tls-cert", &config.tls_cert), ("--tls-client-ca", &config.tls_client_ca)];
        let mut expiring = Vec::new();
        for (flag, path) in files.iter().filter_map(|(flag, path)| Some((flag, path.as_ref()?))) {
            for der in read_certificates(flag, path).map_err(|error| error.to_string())? {
                let certificate = Certificate::from_der(&der).map_err(|error| error.to_string())?;
                let end = certificate.tbs_certificate().validity().not_after;
                if end.to_unix_duration().as_secs() < until {
                    let (path, end) = (path.to_string_lossy(), end.to_string());
                    expiring.push(json!({"certfile": path, "certfile_expires_on": [end]}));
                }
            }
        }
        Ok::<_, String>(expiring)
    });
    match expiring.await {
        Ok(expiring) if expiring.is_empty() => call.reply(json!({"status": "ok"})),
        Ok(expiring) => failed("Certificates expiring", json!({"expired": expiring})),
        Err(problem) => failed(&problem, json!({"expired": []})),
    }
}

/// The usual name, of the several that RabbitMQ takes for a protocol.
fn canonical(protocol: &str) -> String {
    match &*protocol.to_lowercase() {
        "amqp091" | "amqp0.9.1" | "amqp0-9-1" | "amqp0_9_1" => "amqp".into(),
        "amqps" => "amqp/ssl".into(),
        "mqtts" => "mqtt/ssl".into(),
        "stomps" => "stomp/ssl".into(),
        "web-amqp" | "web_amqp" => "http/web-amqp".into(),
        "web-mqtt" | "web_mqtt" => "http/web-mqtt".into(),
        "web-stomp" | "web_stomp" => "http/web-stomp".into(),
        "http1" | "http1.1" | "http_api" | "management" => "http".into(),
        other => other.into(),
    }
}

async fn protocol_listener(call: Call) -> Result {
    let active: Vec<_> =
        call.broker.listeners().iter().flat_map(|it| it.names()).map(canonical).collect();
    let asked = call.param("protocols").split(',').map(canonical);
    let missing: Vec<_> = asked.filter(|protocol| !active.contains(protocol)).collect();
    if !missing.is_empty() {
        return failed("No active listener", json!({"missing": missing, "protocols": active}));
    }
    call.reply(json!({"status": "ok", "protocols": active}))
}
