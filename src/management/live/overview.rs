//! The totals of the broker, and of each vhost.

use std::sync::Arc;

use serde_json::{Value, json};

use super::asking::{ask_all, queues_in, sum_over_shards};
use super::connections::survey_visible;
use super::{shards, stats};
use crate::auth::Role;
use crate::config::Config;
use crate::management::about::{cluster_name, node_name};
use crate::management::object::{Object, fields};
use crate::management::{Access, Call, Result, Routes};
use crate::metrics::{Readings, SERIES_COUNT};
use crate::protocol::survey::Errand;
use crate::server::{Handle, Listener};
use crate::shard::VhostFigures;

pub fn routes() -> Routes {
    Routes::default().get("/api/overview", Access::Management, show)
}

pub async fn read_vhosts(broker: &Handle, names: &[Arc<str>]) -> Vec<VhostFigures> {
    sum_over_shards(broker, names, |shard, name| shard.read_vhost(name)).await
}

pub fn put_vhost_figures(out: &mut Object<'_>, figures: &VhostFigures) {
    stats::put_depth(out, figures.depth.0);
    stats::put_octets(out, figures.octets.0[0], figures.octets.0[1]);
    stats::put_traffic(out, &figures.traffic);
}

pub(super) fn exchange_types() -> Value {
    let types = [
        ("direct", "Routes by an exact key"),
        ("fanout", "Routes to everything that is bound"),
        ("headers", "Routes by headers"),
        ("topic", "Routes by a pattern of words"),
        ("x-consistent-hash", "Routes to one binding, chosen by a hash"),
        ("x-delayed-message", "Routes once a message's delay is over"),
    ];
    let entry = |(name, text)| json!({"name": name, "description": text, "enabled": true});
    types.into_iter().map(entry).collect()
}

pub(super) fn put_versions(out: &mut Object<'_>, config: &Config) {
    fields!(out, {
        "rabbitmq_version": config.product_version,
        "shardmq_version": env!("CARGO_PKG_VERSION"),
        // Typed clients cannot do without these.
        "erlang_version": "none",
        "erlang_full_version": "none",
    });
}

pub(super) async fn sum_series(broker: &Handle) -> Readings<SERIES_COUNT> {
    let mut sums = Readings::default();
    ask_all(broker, |shard| shard.read_series()).await.into_iter().for_each(|part| sums += part);
    sums
}

/// How connections, channels and queues come and go.
pub(super) fn put_churn(out: &mut Object<'_>, sums: &Readings<SERIES_COUNT>) {
    let names = [
        ("connection_created", "connections_opened"),
        ("connection_closed", "connections_closed"),
        ("channel_created", "channels_opened"),
        ("channel_closed", "channels_closed"),
        ("queue_declared", "queues_declared"),
        ("queue_created", "queues_created"),
        ("queue_deleted", "queues_deleted"),
    ];
    names
        .into_iter()
        .for_each(|(theirs, ours)| stats::put(out, theirs, shards::series(sums, ours)));
}

/// A user without the `monitoring` tag is told of its own vhosts and connections.
async fn object_totals(call: &Call, vhosts: &[Arc<str>]) -> Result<Value> {
    let (broker, metrics) = (&call.broker, call.broker.metrics());
    let exchanges: usize = broker.read(|catalog| {
        vhosts.iter().filter_map(|name| Some(catalog.vhost(name)?.exchanges().count())).sum()
    });
    let [queues, connections, channels, consumers] = if call.caller().is(Role::Monitoring) {
        [
            metrics.total(|shard| &shard.queues),
            metrics.total(|shard| &shard.connections),
            metrics.total(|shard| &shard.channels),
            metrics.total(|shard| &shard.consumers),
        ]
    } else {
        let channels = survey_visible(call, Errand::Channels).await?.channels;
        [
            queues_in(broker, vhosts.to_vec()).await.len(),
            survey_visible(call, Errand::Connections).await?.connections.len(),
            channels.len(),
            channels.iter().map(|channel| channel.figures.consumers).sum(),
        ]
        .map(|count| count as u64)
    };
    Ok(json!({
        "queues": queues,
        "exchanges": exchanges,
        "connections": connections,
        "channels": channels,
        "consumers": consumers,
    }))
}

fn listeners(broker: &Handle) -> Value {
    let entry = |listener: Listener, name| {
        json!({
            "node": node_name(),
            "protocol": name,
            "ip_address": listener.address.ip(),
            "port": listener.address.port(),
            "tls": listener.has_tls(),
            "socket_opts": {},
        })
    };
    let entries = |it: Listener| it.names().into_iter().map(move |name| entry(it, name));
    broker.listeners().into_iter().flat_map(entries).collect()
}

async fn show(call: Call) -> Result {
    let (broker, config) = (&call.broker, call.broker.config());
    let is_monitor = call.caller().is(Role::Monitoring);
    let vhosts = match is_monitor {
        true => broker.read(|catalog| catalog.vhosts().map(|it| it.name().clone()).collect()),
        false => call.vhosts()?,
    };
    let mut totals = VhostFigures::default();
    read_vhosts(broker, &vhosts).await.into_iter().for_each(|figures| totals += figures);
    let (object_totals, sums) = (object_totals(&call, &vhosts).await?, sum_series(broker).await);
    call.show(|out| {
        fields!(out, {
            "product_name": config.product,
            "product_version": config.product_version,
            "management_version": config.product_version,
            "cluster_name": cluster_name(broker),
            "auth_backends": Vec::from_iter(config.auth_backends.iter().map(|it| it.name())),
            "cluster_tags": json!({}),
            "node_tags": json!({}),
            "rates_mode": "basic",
            "disable_stats": false,
            "enable_queue_totals": false,
            "statistics_db_event_queue": 0,
            "default_queue_type": "classic",
            "is_op_policy_updating_enabled": true,
            "exchange_types": exchange_types(),
            "object_totals": object_totals,
        });
        stats::put_traffic(out, &totals.traffic);
        out.nest("churn_rates", |out| put_churn(out, &sums));
        out.nest("queue_totals", |out| stats::put_depth(out, totals.depth.0));
        put_versions(out, config);
        if is_monitor {
            fields!(out, {"node": node_name(), "listeners": listeners(broker), "contexts": json!([])});
        }
    })
}
