//! All definitions, or those of one virtual host, as RabbitMQ's JSON.

use std::sync::Arc;

use ahash::AHashSet;
use axum::http::header::CONTENT_DISPOSITION;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;
use serde_json::{Value, json};

use super::bindings::Row;
use super::{permissions, policies, users, vhosts};
use crate::catalog::{
    BindingFilter, Endpoint, ExchangeDef, LinkKind, Parameter, PolicyKind, QueueDef, Vhost,
};
use crate::management::Access::Administrator;
use crate::management::about::cluster_name;
use crate::management::live::declared;
use crate::management::object::{Columns, Object};
use crate::management::reply::{aside, document, streamed};
use crate::management::{Call, Result, Routes};

pub(super) fn routes() -> Routes {
    Routes::default()
        .get("/api/definitions", Administrator, export)
        .get("/api/all-configuration", Administrator, export)
        .get("/api/definitions/{vhost}", Administrator, export)
}

type Items = Box<dyn Iterator<Item = String> + Send>;

/// The items of one virtual host do not name it, so that they can be imported into another.
fn columns(call: &Call) -> &'static Columns {
    if call.optional("vhost").is_some() { &Columns::AllBut("vhost") } else { &Columns::All }
}

fn items<T: Send + 'static>(
    columns: &'static Columns,
    all: Vec<T>,
    write: fn(&T, &mut Object<'_>),
) -> Items {
    Box::new(all.into_iter().map(move |item| columns.item(|out| write(&item, out))))
}

fn whole(item: &impl Serialize, out: &mut Object<'_>) {
    out.put_all(&json!(item));
}

/// A generated name could not be declared again. A shovel makes its own queue, and without the
/// shovel a copy would only fill.
fn is_exported(queue: &QueueDef) -> bool {
    let purpose = queue.arguments.as_table().get(b"x-internal-purpose");
    queue.owner.is_none()
        && !queue.name.starts_with("amq.")
        && purpose.and_then(|it| it.as_bytes()) != Some(b"shovel")
}

/// Each with its author, if it is a link that has one and so has no more than that user's rights.
fn parameters(vhost: &Vhost) -> Vec<(Option<Arc<str>>, Parameter)> {
    let author = |it: &Parameter| {
        let kind = LinkKind::ALL.into_iter().find(|kind| *kind.name() == *it.component)?;
        vhost.link(kind, &it.name)?.author.clone()
    };
    vhost.parameters(|_| true).map(|it| (author(&it), it)).collect()
}

fn parameter((author, parameter): &(Option<Arc<str>>, Parameter), out: &mut Object<'_>) {
    whole(parameter, out);
    out.put_optional("shardmq_author", author.as_ref());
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
        head["metadata"] = vhosts::metadata(vhost);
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
        ("users", items(columns(call), users, users::write)),
        ("vhosts", items(columns(call), homes, vhosts::export)),
        ("permissions", items(columns(call), plain, whole)),
        ("topic_permissions", items(columns(call), topics, whole)),
        ("global_parameters", items(columns(call), globals, whole)),
    ];
    Ok((head, lists))
}

async fn export(call: Call) -> Result {
    let (head, mut lists) = opening(&call)?;
    let parameters = call.gather(parameters)?;
    let regular = call.gather(|vhost| vhost.policies(PolicyKind::Regular).cloned().collect())?;
    let mut queues = call.gather(|vhost| vhost.queues().cloned().collect())?;
    let mut exchanges =
        call.gather(|vhost| vhost.exchanges().map(|it| it.def().clone()).collect())?;
    let mut bindings = Vec::new();
    for vhost in call.vhosts()? {
        bindings.append(&mut call.broker.bindings(vhost, BindingFilter::All).await);
    }
    let columns = columns(&call);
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
        let ids = AHashSet::from_iter(queues.iter().map(|queue| queue.id));
        let has = |end: &Endpoint| match end {
            Endpoint::Exchange(it) => has_exchange(it),
            Endpoint::Queue(it) => ids.contains(&it.id),
        };
        bindings.retain(|binding| has_exchange(&binding.source) && has(&binding.destination));
        let mut rows: Vec<_> = bindings.into_iter().map(Row::Bound).collect();
        Row::sort(&mut rows);
        lists.extend([
            ("parameters", items(columns, parameters, parameter)),
            ("policies", items(columns, regular, policies::write)),
            ("queues", items(columns, queues, |it, out| declared::put_queue(out, it))),
            ("exchanges", items(columns, exchanges, |it, out| declared::put_exchange(out, it))),
            ("bindings", items(columns, rows, Row::export)),
        ]);
        streamed(document(&head, lists))
    })
    .await;
    if let Some(name) = call.query("download") {
        let name = utf8_percent_encode(name, NON_ALPHANUMERIC);
        let value = format!("attachment; filename*=UTF-8''{name}").parse();
        response.headers_mut().insert(CONTENT_DISPOSITION, value.expect("it is plain ASCII"));
    }
    Ok(response)
}
