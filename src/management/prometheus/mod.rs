//! Metrics in Prometheus's text format, under RabbitMQ's names where the meaning is the same.

mod broker;
mod links;
mod objects;
mod text;

use std::iter::once;
use std::sync::Arc;
use std::time::Duration;

use axum::http::HeaderValue;
use axum::http::header::CONTENT_TYPE;

use super::about::cluster_name;
use super::live::asking::ask_all;
use super::reply::{aside, streamed};
use super::{Access, Call, Result, Routes};
use broker::Page;
use objects::Objects;

const MEDIA_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// The counters need no shard's help, and are wanted most when one is held up.
const LATENCY_PATIENCE: Duration = Duration::from_secs(1);

pub fn routes() -> Routes {
    Routes::default()
        .get("/metrics", Access::Anyone, aggregated)
        .get("/metrics/per-object", Access::Scraper, per_object)
        .get("/metrics/detailed", Access::Scraper, detailed)
}

fn reply(pieces: impl Iterator<Item = String> + Send + 'static) -> Result {
    let mut response = streamed(pieces);
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(MEDIA_TYPE));
    Ok(response)
}

fn identity(call: &Call, endpoint: &str) -> String {
    broker::identity(&cluster_name(&call.broker), endpoint, call.broker.config())
}

/// Without `queue_sums`, it leaves the `rabbitmq_queue_*` series to be given for each queue.
async fn broker_page(call: &Call, queue_sums: bool) -> String {
    let broker = call.broker.clone();
    let latencies = ask_all(&broker, |shard| shard.latencies().snapshot());
    let latencies = tokio::time::timeout(LATENCY_PATIENCE, latencies).await.unwrap_or_default();
    let links = links::states(&call.links.reports().await);
    aside(move || {
        let (metrics, config, uptime) = (broker.metrics(), broker.config(), broker.uptime());
        let ldap = broker.directory().map(|directory| directory.metrics());
        Page { metrics, ldap, config, uptime, latencies: &latencies, queue_sums }.to_string()
            + &links
    })
    .await
}

fn all_vhosts(call: &Call) -> Vec<Arc<str>> {
    call.broker.read(|catalog| catalog.vhosts().map(|vhost| vhost.name().clone()).collect())
}

async fn aggregated(call: Call) -> Result {
    reply(once(identity(&call, "aggregated") + &broker_page(&call, true).await))
}

async fn per_object(call: Call) -> Result {
    let objects = Objects::gather(&call.broker, all_vhosts(&call), objects::FAMILIES.into()).await;
    let head = identity(&call, "per-object") + &broker_page(&call, false).await;
    let links = links::each(&call.links.reports().await);
    reply(once(head + &links).chain(objects.lines("rabbitmq_")))
}

/// Only the families that are asked for, and only of the vhosts that are, if any.
async fn detailed(call: Call) -> Result {
    let mut families = Vec::from(objects::FAMILIES);
    families.retain(|name| call.queries("family").any(|wanted| wanted == *name));
    let mut vhosts = all_vhosts(&call);
    if call.query("vhost").is_some() {
        vhosts.retain(|name| call.queries("vhost").any(|wanted| *wanted == **name));
    }
    let objects = Objects::gather(&call.broker, vhosts, families).await;
    reply(once(identity(&call, "detailed")).chain(objects.lines("rabbitmq_detailed_")))
}
