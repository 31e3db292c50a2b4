//! Publishing, getting and browsing messages, and moving them between queues.

mod json;
mod moving;
mod remote;
mod tester;

use std::sync::Arc;

use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;

use super::body::{Whole, check_name};
use super::reply::{array, aside, document, streamed};
use super::{Access, Call, Error, Result, Routes};
use crate::amqp::{Fault, ReplyCode, join_address};
use crate::auth::Right;
use crate::catalog::QueueDef;
use crate::ids::ShardId;
use crate::message::Body;
use crate::protocol::common::{Outgoing, publish_for};
use crate::queue::Outcome;
use crate::shard::Shard;
use json::{Encoding, Listing, PayloadEncoding};
use remote::Remote;

const MOST_GOT: i64 = 100_000;
const MOST_PER_PAGE: i64 = 500;
const BROWSED_BYTES: i64 = 50_000;

/// What a publish may need beyond its payload, which JSON can spell at twice its size.
const PUBLISH_ENVELOPE_BYTES: usize = 1 << 20;

pub(super) fn routes() -> Routes {
    Routes::default()
        .post("/api/exchanges/{vhost}/{name}/publish", Access::Management, publish)
        .post("/api/exchanges/{vhost}/{name}/route", Access::Management, tester::route)
        .post("/api/queues/{vhost}/{name}/get", Access::Management, get)
        .get("/api/queues/{vhost}/{name}/messages", Access::Management, browse)
        .post("/api/queues/{vhost}/{name}/move", Access::Management, moving::move_to)
        .post("/api/queues/{vhost}/{name}/replay", Access::Management, moving::replay)
}

fn within(name: &str, value: i64, least: i64, most: i64) -> Result<u64> {
    let reason = || Error::bad_request(format!("{name}: {value} is not from {least} to {most}"));
    (least..=most).contains(&value).then_some(value as u64).ok_or_else(reason)
}

/// The path's queue, if the caller may read it.
fn source(call: &Call) -> Result<Arc<QueueDef>> {
    let queue = call.queue().map_err(|_| Error::not_found("queue_not_found"))?;
    call.permit_queue(Right::Read, &queue)?;
    Ok(queue)
}

fn room_to_publish(shard: &Shard) -> std::result::Result<(), Fault> {
    let Some(alarm) = shard.alarm() else { return Ok(()) };
    let text = format!("publishers are blocked by an alarm: {alarm:?}");
    Err(Fault::new(ReplyCode::ResourceError, text))
}

#[derive(Deserialize)]
struct Publish {
    routing_key: Option<String>,
    /// Left as text until its size is known, because a tree of values takes many times that.
    properties: Box<RawValue>,
    payload: String,
    payload_encoding: PayloadEncoding,
}

async fn publish(call: Call) -> Result {
    let name = call.exchange("name").to_owned();
    let access =
        call.permit(|access, vhost| Ok(vhost.exchange(name.as_bytes()).map(|_| access.clone())))?;
    let access = access.ok_or_else(|| Error::not_found("exchange_not_found"))?;
    let most_bytes = call.broker.config().max_message_size as usize;
    let request: Publish = call.json_within(2 * most_bytes + PUBLISH_ENVELOPE_BYTES).await?;
    let key = request.routing_key.as_deref().unwrap_or_default();
    check_name(key).map_err(|problem| Error::bad_request(problem).at("routing_key"))?;
    let address = join_address(name.as_bytes(), key.as_bytes());
    let properties = json::properties_from(&request.properties).map_err(|e| e.at("properties"))?;
    let body = aside(move || request.payload_encoding.decode(request.payload)).await?;

    let (remote, broker) = (Remote::new(&call.broker, ShardId(0)), call.broker.clone());
    let heard = remote.step(move |proxy, shard| {
        room_to_publish(shard)?;
        broker.read(|catalog| {
            let gone = || Fault::new(ReplyCode::NotFound, "vhost_not_found");
            let sender = (
                &access,
                &mut Default::default(),
                catalog.vhost(access.vhost_name()).ok_or_else(gone)?,
            );
            let body = Body::Pieces { len: body.len(), pieces: &[body.into()] };
            let message =
                Outgoing { address: &address, properties: &properties, body, mandatory: true };
            publish_for(&mut proxy.channel, message, sender, broker.config(), shard).map(drop)
        })
    });
    let heard = heard.await?;
    if heard.confirms != [true] {
        let reason = "Unable to publish message. Check queue limits.";
        return Err(Error { error: "rejected", ..Error::bad_request(reason) });
    }
    call.reply(json!({"routed": !heard.returned}))
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum AckMode {
    AckRequeueTrue,
    AckRequeueFalse,
    RejectRequeueTrue,
    RejectRequeueFalse,
}

#[derive(Deserialize)]
struct Get {
    count: Whole,
    ackmode: AckMode,
    encoding: Encoding,
    truncate: Option<Whole>,
}

async fn get(call: Call) -> Result {
    let queue = source(&call)?;
    let Get { count, ackmode, encoding, truncate } = call.json().await?;
    let count = within("count", count.0, 0, MOST_GOT)?;
    let truncate = truncate.map(|bytes| within("truncate", bytes.0, 0, i64::MAX)).transpose()?;
    let mut listing = Listing::new(encoding, truncate, call.broker.metrics().memory_limit.get());

    let remote = Remote::new(&call.broker, queue.shard);
    let mut heard = remote.fetch(queue, count).await?;
    loop {
        let unfinished = heard.unfinished;
        listing = aside(move || listing.with(&heard.fetched, true)).await;
        if !unfinished || listing.is_full() {
            break;
        }
        heard = remote.simply(|_, _| {}).await?;
    }
    let outcome = match ackmode {
        AckMode::AckRequeueTrue | AckMode::RejectRequeueTrue => Outcome::Requeued,
        AckMode::AckRequeueFalse => Outcome::Acknowledged,
        AckMode::RejectRequeueFalse => Outcome::Rejected,
    };
    remote.finish(outcome).await?;
    Ok(aside(move || streamed(array(listing.items.into_iter()))).await)
}

async fn browse(call: Call) -> Result {
    let queue = source(&call)?;
    let number = |name, default, least, most| {
        let parsed = call.query(name).map(str::parse).unwrap_or(Ok(default));
        let not_whole = |_| Error::bad_request(format!("{name}: expected a whole number"));
        within(name, parsed.map_err(not_whole)?, least, most)
    };
    let page = number("page", 1, 1, i64::MAX)?;
    let page_size = number("page_size", 100, 1, MOST_PER_PAGE)?;
    let truncate = number("truncate", BROWSED_BYTES, 0, i64::MAX)?;
    let encoding = match call.query("encoding") {
        None | Some("auto") => Encoding::Auto,
        Some("base64") => Encoding::Base64,
        Some(_) => return Err(Error::bad_request("encoding: expected auto or base64")),
    };
    let mut listing =
        Listing::new(encoding, Some(truncate), call.broker.metrics().memory_limit.get());

    let (remote, skip) =
        (Remote::new(&call.broker, queue.shard), (page - 1).saturating_mul(page_size));
    let mut heard = remote.browse(queue.id, skip, page_size).await?;
    let total_count = heard.ready_count;
    loop {
        let unfinished = heard.unfinished;
        listing = aside(move || listing.with(&heard.fetched, false)).await;
        if !unfinished {
            break;
        } else if listing.is_full() {
            let mib = listing.full_bytes >> 20;
            let reason = format!("the page is over {mib} MiB; lower page_size or truncate");
            return Err(Error::bad_request(reason));
        }
        heard = remote.simply(|_, _| {}).await?;
    }
    let (item_count, page_count) = (listing.items.len(), total_count.div_ceil(page_size));
    let counts = json!({
        "page": page,
        "page_size": page_size,
        "page_count": page_count,
        "item_count": item_count,
        "total_count": total_count,
    });
    Ok(aside(move || streamed(document(&counts, [("items", listing.items.into_iter())]))).await)
}
