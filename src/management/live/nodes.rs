//! The one node: its memory, disk, descriptors and alarms.

use rustix::process::{Resource, getrlimit};
use serde_json::json;

use super::overview::{exchange_types, put_churn, put_versions, sum_series};
use crate::host::{self, memory};
use crate::management::about::node_name;
use crate::management::object::{Object, fields};
use crate::management::reply::aside;
use crate::management::{Access, Call, Error, Result, Routes};
use crate::metrics::{Readings, SERIES_COUNT};
use crate::server::Handle;

pub fn routes() -> Routes {
    Routes::default().get("/api/nodes", Access::Monitoring, list).get(
        "/api/nodes/{node}",
        Access::Monitoring,
        show,
    )
}

async fn list(call: Call) -> Result {
    call.list()?.reply(vec![look_into(&call.broker).await], write).await
}

async fn show(call: Call) -> Result {
    if call.param("node") != node_name() {
        return Err(Error::no_object());
    }
    let node = look_into(&call.broker).await;
    call.show(|out| write(&node, out))
}

struct Node {
    broker: Handle,
    sums: Readings<SERIES_COUNT>,
    descriptors: Option<u64>,
}

async fn look_into(broker: &Handle) -> Node {
    // Being asked also makes the shards look at the disk and review their alarms.
    let sums = sum_series(broker).await;
    Node { broker: broker.clone(), sums, descriptors: aside(host::open_descriptors).await }
}

fn write(Node { broker, sums, descriptors }: &Node, out: &mut Object<'_>) {
    let (metrics, config) = (broker.metrics(), broker.config());
    fields!(out, {
        "name": node_name(),
        "type": "disc",
        "running": true,
        "being_drained": false,
        "partitions": json!([]),
        "cluster_links": json!([]),
        "os_pid": std::process::id().to_string(),
        "uptime": broker.uptime().as_millis() as u64,
        "processors": broker.shards().len(),
        "rates_mode": "basic",
        "mem_used": memory::used_bytes(metrics.memory_limit.get()),
        "mem_resident": memory::resident_bytes(),
        "mem_limit": metrics.memory_limit.get(),
        "mem_alarm": metrics.memory_alarm.get() > 0,
        "mem_calculation_strategy": "allocated",
        "disk_free": metrics.disk_free.get(),
        "disk_free_limit": config.disk_free_limit,
        "disk_free_alarm": metrics.disk_alarm.get() > 0,
        "fd_used": descriptors,
        "fd_total": getrlimit(Resource::Nofile).current,
        "sockets_used": metrics.total(|shard| &shard.connections),
        "db_dir": config.data_dir.to_string_lossy(),
        "exchange_types": exchange_types(),
        // These are Erlang's, and typed clients cannot do without them.
        "run_queue": 0,
        "proc_used": 0,
        "proc_total": 0,
        "applications": json!([]),
        "enabled_plugins": json!([]),
    });
    put_churn(out, sums);
    put_versions(out, config);
}
