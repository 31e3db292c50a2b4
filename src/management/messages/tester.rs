//! Where a message would go, and why. Nothing is published, and nothing is counted.

use std::sync::Arc;

use ahash::AHashSet;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::json::properties_from;
use crate::amqp::json::AsJson;
use crate::amqp::{Array, Properties, Table, TableBuf};
use crate::auth::{Resource, Right};
use crate::catalog::{BindingDef, BindingFilter, Content, Endpoint, Hop, Router};
use crate::management::body::Name;
use crate::management::reply::aside;
use crate::management::{Call, Error, Result};
use crate::message::Notes;

const MOST_KEYS: usize = 100;
const MOST_QUEUES: usize = 100;
const MOST_STEPS: usize = 32;
const MOST_FOLLOWED: usize = 100;
const MOST_PASSED_OVER: usize = 20;

#[derive(Deserialize)]
struct Request {
    #[serde(default)]
    routing_key: Name,
    properties: Option<Box<RawValue>>,
}

/// A message as routing sees it.
struct Probe {
    /// Its own, and then those in `CC` and `BCC`.
    keys: Vec<Box<[u8]>>,
    headers: TableBuf,
    properties: Vec<u8>,
}

impl Probe {
    fn new(Request { routing_key, properties }: Request) -> Result<Self> {
        let properties = properties.map_or(Ok(Properties::NONE.into()), |it| properties_from(&it));
        let properties = properties.map_err(|error| error.at("properties"))?;
        let headers = Properties::parse(&properties)?.headers.unwrap_or(Table::EMPTY);
        let array = |name: &str| match headers.get(name.as_bytes()) {
            None => Ok(Array::default()),
            Some(keys) => keys.as_array().ok_or(Error::bad_request("expected a list").at(name)),
        };
        let copies = Notes { cc: array("CC")?, bcc: array("BCC")?, ..Notes::default() }.keys();
        let keys =
            Vec::from_iter([routing_key.0.as_bytes()].into_iter().chain(copies).map(Box::from));
        if keys.len() > MOST_KEYS {
            return Err(Error::bad_request(format!("a test takes at most {MOST_KEYS} keys")));
        }
        let headers = headers.iter().filter(|(name, _)| *name != b"BCC").collect();
        Ok(Self { keys, headers, properties })
    }

    fn keys(&self) -> impl Iterator<Item = &[u8]> + Clone {
        self.keys.iter().map(|key| &**key)
    }

    fn content(&self) -> Content<'_> {
        Content { headers: self.headers.as_table(), properties: &self.properties }
    }
}

pub(super) async fn route(call: Call) -> Result {
    let probe = Arc::new(Probe::new(call.json().await?)?);
    let (call, message) = (Arc::new(call), probe.clone());
    let asker = call.clone();
    let (mut answer, hops) = aside(move || walk(&asker, &message)).await?;
    answer["steps_left_out"] = (hops.len() > MOST_STEPS).into();
    let mut steps = Vec::new();
    for hop in hops.into_iter().take(MOST_STEPS) {
        let from = BindingFilter::From(hop.exchange.name.clone());
        let bindings = call.broker.bindings(hop.exchange.vhost.clone(), from).await;
        let probe = probe.clone();
        steps.push(aside(move || explain(&hop, bindings, &probe)).await);
    }
    answer["steps"] = steps.into();
    call.reply(answer)
}

/// It takes the rights of a client that would publish the message.
fn walk(call: &Call, probe: &Probe) -> Result<(Value, Vec<Hop>)> {
    let name = call.exchange("name").as_bytes();
    let (queues, hops) = call.permit(|access, vhost| {
        access.check(Right::Write, Resource::Exchange(name))?;
        let exchange = vhost.find_exchange(name)?;
        access.check_topic(Right::Write, exchange.def(), &probe.keys[0])?;
        access.check_copies(exchange.def(), probe.keys().skip(1))?;
        let mut router = Router::default();
        let queues = vhost.route_keys(exchange, probe.keys(), probe.content(), &mut router).queues;
        Ok((queues.to_vec(), vhost.trace(exchange, probe.keys(), probe.content(), MOST_STEPS + 1)))
    })?;
    let mut names: Vec<_> = call.broker.read(|catalog| {
        let found = queues.iter().filter_map(|queue| catalog.queue(queue.id()));
        found.filter(|queue| !queue.is_hidden()).map(|queue| queue.name.clone()).collect()
    });
    let count = names.len();
    names.sort_unstable();
    names.truncate(MOST_QUEUES);
    Ok((json!({"routed": !queues.is_empty(), "queue_count": count, "queues": names}), hops))
}

fn explain(hop: &Hop, mut bindings: Vec<Arc<BindingDef>>, probe: &Probe) -> Value {
    let queues = AHashSet::from_iter(&hop.queues);
    let exchanges = AHashSet::from_iter(hop.exchanges.iter().map(|exchange| &exchange.name));
    let (mut followed, mut passed_over, mut followed_count) = (Vec::new(), Vec::new(), 0);
    bindings.sort_unstable_by(|a, b| {
        (a.destination.name(), &a.key).cmp(&(b.destination.name(), &b.key))
    });
    for binding in &bindings {
        let (kind, is_reached) = match &binding.destination {
            Endpoint::Queue(queue) => ("queue", queues.contains(&queue.reference())),
            Endpoint::Exchange(exchange) => ("exchange", exchanges.contains(&exchange.name)),
        };
        let keys = is_reached.then(|| binding.matching_keys(probe.keys(), probe.content().headers));
        let keys = keys.unwrap_or_default();
        followed_count += usize::from(!keys.is_empty());
        let (list, most) = match keys.is_empty() {
            true => (&mut passed_over, MOST_PASSED_OVER),
            false => (&mut followed, MOST_FOLLOWED),
        };
        if list.len() < most {
            list.push(json!({
                "destination": binding.destination.name(),
                "destination_type": kind,
                "routing_key": AsJson(&*binding.key),
                "arguments": AsJson(binding.arguments.as_table()),
                "matched_keys": Vec::from_iter(keys.into_iter().map(AsJson)),
            }));
        }
    }
    json!({
        "exchange": hop.exchange.name,
        "type": hop.exchange.kind.name(),
        "binding_count": bindings.len(),
        "followed_count": followed_count,
        "followed": followed,
        "passed_over": passed_over,
        "alternate_exchange": hop.alternate.as_ref().map(|exchange| &exchange.name),
        "delay_ms": hop.delay_ms,
    })
}
