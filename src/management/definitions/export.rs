//! All definitions, or those of one virtual host, as RabbitMQ's JSON.

use std::sync::Arc;

use axum::http::header::CONTENT_DISPOSITION;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::bindings::Row;
use super::{permissions, policies, users, vhosts};
use crate::catalog::{BindingFilter, Endpoint, ExchangeDef, PolicyKind, QueueDef};
use crate::management::Access::Administrator;
use crate::management::about::cluster_name;
use crate::management::reply::{array, aside, streamed};
use crate::management::tables::table_to_json;
use crate::management::{Call, Result, Routes};

pub(super) fn routes() -> Routes {
    Routes::default()
        .get("/api/definitions", Administrator, export)
        .get("/api/all-configuration", Administrator, export)
        .get("/api/definitions/{vhost}", Administrator, export)
}

type Items = Box<dyn Iterator<Item = Value> + Send>;

fn items<T: Send + 'static>(all: Vec<T>, render: fn(&T) -> Value) -> Items {
    Box::new(all.into_iter().map(move |item| render(&item)))
}

/// A generated name could not be declared again.
fn is_exported(queue: &QueueDef) -> bool {
    queue.owner.is_none() && !queue.name.starts_with("amq.")
}

/// The type is spelled out, because the virtual host's default may since have changed.
fn queue(queue: &Arc<QueueDef>) -> Value {
    let mut arguments = table_to_json(queue.arguments.as_table());
    arguments["x-queue-type"] = queue.queue_type().name().into();
    json!({
        "name": queue.name,
        "vhost": queue.vhost,
        "durable": queue.durable,
        "auto_delete": queue.auto_delete,
        "arguments": arguments,
    })
}

fn exchange(exchange: &Arc<ExchangeDef>) -> Value {
    json!({
        "name": exchange.name,
        "vhost": exchange.vhost,
        "type": exchange.kind.name(),
        "durable": exchange.durable,
        "auto_delete": exchange.auto_delete,
        "internal": exchange.internal,
        "arguments": table_to_json(exchange.arguments.as_table()),
    })
}

/// The fields ahead of the lists, and the lists that belong to no one virtual host.
fn opening(call: &Call) -> Result<(Value, Vec<(&'static str, Items)>)> {
    let version = &call.broker.config().product_version;
    let mut head = json!({
        "rabbit_version": version,
        "rabbitmq_version": version,
        "product_name": "shardmq",
        "product_version": env!("CARGO_PKG_VERSION"),
    });
    let homes = call.gather(|vhost| vec![vhost.def().clone()])?;
    if let (Some(name), [vhost]) = (call.optional("vhost"), &*homes) {
        head["rabbitmq_definition_format"] = "single_virtual_host".into();
        head["original_vhost_name"] = name.into();
        head["explanation"] = format!("Definitions of virtual host '{name}'").into();
        head["metadata"] = vhosts::exported(vhost)["metadata"].take();
        head["description"] = json!(vhost.description);
        head["limits"] = json!(vhost.limits);
        return Ok((head, Vec::new()));
    }
    let name = cluster_name(&call.broker);
    head["rabbitmq_definition_format"] = "cluster".into();
    head["explanation"] = format!("Definitions of cluster '{name}'").into();
    head["original_cluster_name"] = name.into();
    let mut users = call.broker.read(users::all);
    users.sort_unstable_by(|a, b| a.name.cmp(&b.name));
    let globals: Vec<_> = call.broker.read(|it| it.global_parameters().cloned().collect());
    let plain = call.gather(|vhost| permissions::plain(vhost, None))?;
    let topics = call.gather(|vhost| permissions::topics(vhost, None))?;
    let lists = vec![
        ("users", items(users, users::render)),
        ("vhosts", items(homes, |vhost| vhosts::exported(vhost))),
        ("permissions", items(plain, |permission| json!(permission))),
        ("topic_permissions", items(topics, |permission| json!(permission))),
        ("global_parameters", items(globals, |parameter| json!(parameter))),
    ];
    Ok((head, lists))
}

async fn export(call: Call) -> Result {
    let (head, mut lists) = opening(&call)?;
    let parameters = call.gather(|vhost| vhost.parameters(|_| true).collect())?;
    let regular = call.gather(|vhost| vhost.policies(PolicyKind::Regular).cloned().collect())?;
    let mut queues = call.gather(|vhost| vhost.queues().cloned().collect())?;
    let mut exchanges =
        call.gather(|vhost| vhost.exchanges().map(|it| it.def().clone()).collect())?;
    let mut bindings = Vec::new();
    for vhost in call.vhosts()? {
        bindings.append(&mut call.broker.bindings(vhost, BindingFilter::All).await);
    }
    let is_whole = call.optional("vhost").is_none();
    let mut response = aside(move || {
        queues.retain(|queue| is_exported(queue));
        exchanges.retain(|exchange| !exchange.is_built_in());
        queues.sort_unstable_by(|a, b| (&a.vhost, &a.name).cmp(&(&b.vhost, &b.name)));
        exchanges.sort_unstable_by(|a, b| (&a.vhost, &a.name).cmp(&(&b.vhost, &b.name)));
        // The bindings were listed later, and the file must not refer to what it does not hold.
        let has_exchange = |it: &ExchangeDef| {
            let order = |x: &Arc<ExchangeDef>| (&x.vhost, &x.name).cmp(&(&it.vhost, &it.name));
            it.is_built_in() || exchanges.binary_search_by(order).is_ok()
        };
        let has = |end: &Endpoint| match end {
            Endpoint::Exchange(it) => has_exchange(it),
            Endpoint::Queue(it) => {
                queues.binary_search_by(|q| (&q.vhost, &q.name).cmp(&(&it.vhost, &it.name))).is_ok()
            }
        };
        bindings.retain(|binding| has_exchange(&binding.source) && has(&binding.destination));
        let mut rows: Vec<_> = bindings.into_iter().map(Row::Bound).collect();
        Row::sort(&mut rows);
        lists.extend([
            ("parameters", items(parameters, |parameter| json!(parameter))),
            ("policies", items(regular, policies::render)),
            ("queues", items(queues, queue)),
            ("exchanges", items(exchanges, exchange)),
            ("bindings", items(rows, Row::exported)),
        ]);
        streamed(document(&head, lists, is_whole))
    })
    .await;
    if let Some(name) = call.query("download") {
        let name = utf8_percent_encode(name, NON_ALPHANUMERIC);
        let value = format!("attachment; filename*=UTF-8''{name}").parse();
        response.headers_mut().insert(CONTENT_DISPOSITION, value.expect("it is plain ASCII"));
    }
    Ok(response)
}

/// The items of one virtual host do not name it, so that they can be imported into another.
fn document(
    head: &Value,
    lists: Vec<(&'static str, Items)>,
    is_whole: bool,
) -> impl Iterator<Item = String> + Send + use<> {
    let mut head = head.to_string();
    head.pop();
    let place = move |mut item: Value| {
        if let Some(fields) = item.as_object_mut().filter(|_| !is_whole) {
            fields.shift_remove("vhost");
        }
        item
    };
    let lists = lists.into_iter().flat_map(move |(name, items)| {
        [format!(",\"{name}\":")].into_iter().chain(array(items.map(place)))
    });
    [head].into_iter().chain(lists).chain(["}".into()])
}
