//! The one node: its memory, disk, descriptors and alarms.

use rustix::process::{Resource, getrlimit};
use serde_json::{Value, json};

use super::overview::{add_versions, churn, exchange_types};
use crate::host::{self, memory};
use crate::management::about::node_name;
use crate::management::reply::aside;
use crate::management::{Access, Call, Error, Result, Routes};
use crate::server::Handle;

pub fn routes() -> Routes {
    Routes::default().get("/api/nodes", Access::Monitoring, list).get(
        "/api/nodes/{node}",
        Access::Monitoring,
        show,
    )
}

async fn list(call: Call) -> Result {
    call.list()?.reply(vec![describe(&call.broker).await], Value::clone).await
}

async fn show(call: Call) -> Result {
    if call.param("node") != node_name() {
        return Err(Error::no_object());
    }
    call.reply(describe(&call.broker).await)
}

async fn describe(broker: &Handle) -> Value {
    // Being asked also makes the shards look at the disk and review their alarms.
    let mut node = churn(broker).await;
    let (metrics, config) = (broker.metrics(), broker.config());
    let descriptors = aside(host::open_descriptors).await;
    let own = json!({
        "name": node_name(),
        "type": "disc",
        "running": true,
        "being_drained": false,
        "partitions": [],
        "cluster_links": [],
        "os_pid": std::process::id().to_string(),
        "uptime": broker.uptime().as_millis() as u64,
        "processors": broker.shards().len(),
        "rates_mode": "basic",
        "mem_used": memory::allocated_bytes(),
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
        "applications": [],
        "enabled_plugins": [],
    });
    own.as_object().into_iter().flatten().for_each(|(name, value)| node[name] = value.clone());
    add_versions(&mut node, config);
    node
}
