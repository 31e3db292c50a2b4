//! Bindings. Among those between two ends, each is named by a *properties key*.

use std::cmp::Ordering;
use std::sync::Arc;

use axum::http::StatusCode;
use axum::http::header::LOCATION;
use axum::response::IntoResponse;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};
use serde::Deserialize;
use sha2::{Digest, Sha256};

use crate::amqp::Table;
use crate::amqp::json::{AsJson, table_to_json};
use crate::catalog::{
    BindingDef, BindingFilter, BindingSpec, Command, Destination, Endpoint, QueueDef,
};
use crate::management::Access::Management;
use crate::management::body::{Arguments, Name};
use crate::management::object::{Object, fields};
use crate::management::reply::aside;
use crate::management::{Call, Error, Result, Routes};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');

pub(super) fn routes() -> Routes {
    const BETWEEN: &str = "/api/bindings/{vhost}/e/{source}/{type}/{name}";
    const ONE: &str = "/api/bindings/{vhost}/e/{source}/{type}/{name}/{properties}";
    let all = |_: &Call| BindingFilter::All;
    let from = |call: &Call| BindingFilter::From(call.exchange("name").into());
    let to_exchange =
        |call: &Call| BindingFilter::To(Destination::Exchange(call.exchange("name").into()));
    let to_queue = |call: &Call| BindingFilter::To(Destination::Queue(call.param("name").into()));
    let listing = |filter: fn(&Call) -> BindingFilter| move |call| list(call, filter);
    Routes::default()
        .get("/api/bindings", Management, listing(all))
        .get("/api/bindings/{vhost}", Management, listing(all))
        .get("/api/exchanges/{vhost}/{name}/bindings/source", Management, listing(from))
        .get("/api/exchanges/{vhost}/{name}/bindings/destination", Management, listing(to_exchange))
        .get("/api/queues/{vhost}/{name}/bindings", Management, listing(to_queue))
        .get(BETWEEN, Management, list_between)
        .post(BETWEEN, Management, bind)
        .get(ONE, Management, get)
        .delete(ONE, Management, unbind)
}

/// A binding, or the one that every queue is said to have from the default exchange.
pub(super) enum Row {
    Bound(Arc<BindingDef>),
    Implied(Arc<QueueDef>),
}

impl Row {
    /// The vhost, source, destination, its type and the key, which is also their order in a list.
    fn parts(&self) -> (&str, &str, &str, &'static str, &[u8]) {
        match self {
            Self::Implied(queue) => (&queue.vhost, "", &queue.name, "queue", queue.name.as_bytes()),
            Self::Bound(binding) => {
                let BindingDef { source, destination, key, .. } = &**binding;
                let is_queue = matches!(destination, Endpoint::Queue(_));
                let kind = if is_queue { "queue" } else { "exchange" };
                (&source.vhost, &source.name, destination.name(), kind, key)
            }
        }
    }

    fn arguments(&self) -> Table<'_> {
        match self {
            Self::Bound(binding) => binding.arguments.as_table(),
            Self::Implied(_) => Table::EMPTY,
        }
    }

    fn order(&self, other: &Self) -> Ordering {
        let by_arguments = || self.arguments().as_bytes().cmp(other.arguments().as_bytes());
        self.parts().cmp(&other.parts()).then_with(by_arguments)
    }

    pub fn sort(rows: &mut [Self]) {
        rows.sort_unstable_by(Self::order);
    }

    pub fn export(&self, out: &mut Object<'_>) {
        let (vhost, source, destination, kind, key) = self.parts();
        fields!(out, {
            "source": source,
            "vhost": vhost,
            "destination": destination,
            "destination_type": kind,
            "routing_key": AsJson(key),
            "arguments": AsJson(self.arguments()),
        });
    }

    fn write(&self, out: &mut Object<'_>) {
        self.export(out);
        fields!(out, {"properties_key": properties_key(self.parts().4, self.arguments())});
    }
}

fn quote(text: &[u8]) -> String {
    percent_encode(text, ESCAPED).to_string().replace("%20", "+")
}

/// Empty if there are no arguments. Their order does not count.
fn digest(arguments: Table<'_>) -> String {
    if arguments.is_empty() {
        return String::new();
    }
    let mut arguments = table_to_json(arguments);
    arguments.sort_all_objects();
    URL_SAFE_NO_PAD.encode(&Sha256::digest(arguments.to_string())[..9])
}

fn properties_key(key: &[u8], arguments: Table<'_>) -> String {
    match digest(arguments) {
        digest if digest.is_empty() && !key.is_empty() => quote(key),
        digest => format!("{}~{digest}", quote(key)),
    }
}

async fn rows(call: &Call, filter: BindingFilter) -> Result<Vec<Row>> {
    let queues = call.gather(|vhost| match &filter {
        _ if call.query("implied") == Some("false") => Vec::new(),
        BindingFilter::To(Destination::Queue(name)) => {
            vhost.queue(name.as_bytes()).filter(|it| !it.is_hidden()).into_iter().cloned().collect()
        }
        BindingFilter::To(Destination::Exchange(_)) => Vec::new(),
        BindingFilter::From(source) if !source.is_empty() => Vec::new(),
        BindingFilter::From(_) | BindingFilter::All => vhost.queues().cloned().collect(),
    })?;
    let mut rows: Vec<_> = queues.into_iter().map(Row::Implied).collect();
    for vhost in call.vhosts()? {
        rows.extend(call.broker.bindings(vhost, filter.clone()).await.into_iter().map(Row::Bound));
    }
    Ok(rows)
}

async fn reply(call: &Call, rows: Vec<Row>) -> Result {
    let found = call.list()?.search(rows, |row, matches| {
        let (_, source, destination, _, key) = row.parts();
        matches(source) || matches(destination) || matches(&String::from_utf8_lossy(key))
    });
    let (list, mut rows) = found.await;
    let order: fn(&Row, &Row) -> Ordering = match call.query("sort") {
        None | Some("vhost") => Row::order,
        Some("source") => |a, b| a.parts().1.cmp(b.parts().1).then_with(|| a.order(b)),
        Some("destination") => |a, b| a.parts().2.cmp(b.parts().2).then_with(|| a.order(b)),
        Some("routing_key") => |a, b| a.parts().4.cmp(b.parts().4).then_with(|| a.order(b)),
        Some(_) => {
            let sorted = aside(move || {
                Row::sort(&mut rows);
                rows
            });
            return list.reply(sorted.await, Row::write).await;
        }
    };
    let (list, rows) = list.narrow_by_order(rows, order).await?;
    list.reply(rows, Row::write).await
}

async fn list(call: Call, filter: fn(&Call) -> BindingFilter) -> Result {
    reply(&call, rows(&call, filter(&call)).await?).await
}

fn destination(call: &Call) -> Result<Destination> {
    match call.param("type") {
        "q" => Ok(Destination::Queue(call.param("name").into())),
        "e" => Ok(Destination::Exchange(call.exchange("name").into())),
        _ => Err(Error::no_object()),
    }
}

async fn between(call: &Call) -> Result<Vec<Row>> {
    let mut rows = rows(call, BindingFilter::To(destination(call)?)).await?;
    let source = call.exchange("source");
    rows.retain(|row| row.parts().1 == source);
    Ok(rows)
}

async fn list_between(call: Call) -> Result {
    reply(&call, between(&call).await?).await
}

/// Clients differ on whether they escape the properties key a second time, and both ways work
/// unless it holds a `+`, `~` or `%`.
async fn find(call: &Call) -> Result<Row> {
    let properties = call.param("properties");
    let (key, wanted) = properties.split_once('~').unwrap_or((properties, ""));
    let key: Vec<_> = percent_decode_str(&key.replace('+', " ")).collect();
    let mut rows = between(call).await?.into_iter();
    let found = rows.find(|row| row.parts().4 == key && digest(row.arguments()) == wanted);
    found.ok_or_else(Error::no_object)
}

async fn get(call: Call) -> Result {
    let row = find(&call).await?;
    call.show(|out| row.write(out))
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum DestinationType {
    Queue,
    Exchange,
}

#[derive(Deserialize)]
pub(super) struct BindingItem {
    pub vhost: Option<Arc<str>>,
    pub source: Name,
    pub destination: Name,
    pub destination_type: DestinationType,
    #[serde(default)]
    routing_key: Name,
    #[serde(default)]
    arguments: Arguments,
}

impl BindingItem {
    pub fn spec(self) -> BindingSpec {
        let destination = match self.destination_type {
            DestinationType::Queue => Destination::Queue(self.destination.0),
            DestinationType::Exchange => Destination::Exchange(self.destination.0),
        };
        let (source, key) = (self.source.0, self.routing_key.0.as_bytes().into());
        BindingSpec { source, destination, key, arguments: self.arguments.0 }
    }
}

fn permitted(call: &Call, key: &[u8], arguments: Table<'_>) -> Result<BindingSpec> {
    let (source, destination) = (call.exchange("source").into(), destination(call)?);
    let spec = BindingSpec { source, destination, key: key.into(), arguments: arguments.to_buf() };
    call.permit(|rights, vhost| rights.check_binding(vhost, &spec))?;
    Ok(spec)
}

async fn bind(call: Call) -> Result {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Body {
        routing_key: Name,
        arguments: Arguments,
    }
    let Body { routing_key: Name(key), arguments: Arguments(arguments) } = call.json().await?;
    let spec = permitted(&call, key.as_bytes(), arguments.as_table())?;
    call.broker.apply(call.param("vhost"), vec![Command::Bind(spec)]).await?;
    let properties = properties_key(key.as_bytes(), arguments.as_table());
    let segment = |text: &str| percent_encode(text.as_bytes(), &SEGMENT).to_string();
    let location = format!("{}/{}", segment(call.param("name")), segment(&properties));
    Ok((StatusCode::CREATED, [(LOCATION, location)]).into_response())
}

static SEGMENT: AsciiSet = ESCAPED.remove(b'~');

async fn unbind(call: Call) -> Result {
    let row = find(&call).await?;
    let spec = permitted(&call, row.parts().4, row.arguments())?;
    super::delete(&call, vec![Command::Unbind(spec)]).await
}
