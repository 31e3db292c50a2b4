//! Moving messages to another queue or exchange, and dead letters back to where they died.
//!
//! A message is acknowledged in its source only after its copy is confirmed, so a crash can repeat
//! one and never loses one. One that cannot be moved is left as it was.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::json;

use super::remote::Remote;
use super::{MOST_GOT, room_to_publish, source, within};
use crate::amqp::{Fault, Properties, ReplyCode, join_address};
use crate::auth::{Resource, Right};
use crate::catalog::{Content, QueueDef, Router, Vhost};
use crate::ids::QueueRef;
use crate::management::body::{Name, Whole};
use crate::management::{Call, Error, Result};
use crate::message::{Message, Notes};
use crate::protocol::proxy::{Fetched, Proxy};
use crate::queue::Outcome;
use crate::server::Handle;
use crate::shard::{Shard, last_death};

/// The most messages that one turn of the shard copies.
const ROUND: u64 = 2048;

enum Target {
    /// The message keeps its exchange and routing key.
    Queue(Arc<str>),
    Exchange {
        name: Arc<str>,
        key: Arc<str>,
    },
    Origin,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Move {
    count: Option<Whole>,
    queue: Option<Name>,
    exchange: Option<Name>,
    routing_key: Option<Name>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Replay {
    count: Option<Whole>,
}

pub(super) async fn move_to(call: Call) -> Result {
    let from = source(&call)?;
    let Move { count, queue, exchange, routing_key } = call.json().await?;
    let target = match (queue, exchange, routing_key) {
        (Some(queue), None, None) => Target::Queue(queue.0),
        (None, Some(name), key) => {
            Target::Exchange { name: name.0, key: key.unwrap_or_default().0 }
        }
        _ => return Err(Error::bad_request("give either queue, or exchange and routing_key")),
    };
    run(call, from, target, count).await
}

pub(super) async fn replay(call: Call) -> Result {
    let from = source(&call)?;
    let Replay { count } = call.json().await?;
    run(call, from, Target::Origin, count).await
}

async fn run(call: Call, from: Arc<QueueDef>, target: Target, count: Option<Whole>) -> Result {
    let count = within("count", count.map_or(MOST_GOT, |count| count.0), 0, MOST_GOT)?;
    // It takes the rights of a client that would do the same.
    call.permit(|access, vhost| {
        let Target::Exchange { name, key } = &target else {
            access.check(Right::Write, Resource::Exchange(b""))?;
            let Target::Queue(name) = &target else { return Ok(()) };
            return vhost.find_queue(name.as_bytes()).map(drop);
        };
        access.check(Right::Write, Resource::Exchange(name.as_bytes()))?;
        let exchange = vhost.find_exchange(name.as_bytes())?.def();
        exchange.check_publishable()?;
        access.check_topic(Right::Write, exchange, key.as_bytes())
    })?;
    // A task of its own, which a client that hangs up cannot stop between a copy and its removal.
    let mover = Mover { broker: call.broker.clone(), from, target };
    let progress = tokio::spawn(Arc::new(mover).run(count)).await;
    let Progress { moved, remaining, stopped } = progress.expect("moving does not panic")?;
    call.reply(json!({"moved": moved, "remaining": remaining, "stopped": stopped}))
}

#[derive(Default)]
struct Progress {
    moved: u64,
    /// What the source has ready afterwards.
    remaining: u64,
    /// Why the first message that was left could not be moved.
    stopped: Option<String>,
}

struct Mover {
    broker: Handle,
    from: Arc<QueueDef>,
    target: Target,
}

/// A message, and where it is to go.
struct Plan {
    tag: u64,
    address: Vec<u8>,
    queues: Vec<QueueRef>,
}

impl Mover {
    async fn run(self: Arc<Self>, count: u64) -> Result<Progress> {
        let remote = Remote::new(&self.broker, self.from.shard);
        let (mut progress, mut router) = (Progress::default(), Router::default());
        // Those that stay are held until the end, or they would come up again.
        let mut left: Vec<(u64, bool)> = Vec::new();
        let mut wanted = count.min(remote.browse(self.from.id, 0, 0).await?.ready_count);
        while wanted > 0 {
            let fetched = remote.fetch(self.from.clone(), wanted.min(ROUND)).await?.fetched;
            let held: Vec<_> =
                numbered(&fetched).map(|(tag, run, _)| (tag, run.redelivered)).collect();
            wanted = if held.is_empty() { 0 } else { wanted - held.len() as u64 };

            let plans: Vec<Plan> = self.broker.read(|catalog| {
                let vhost = catalog.vhost(&self.from.vhost);
                let plans = numbered(&fetched).filter_map(|(tag, _, message)| {
                    let plan = self.plan(tag, message, vhost?, &mut router);
                    plan.map_err(|fault| _ = progress.stopped.get_or_insert(fault.text)).ok()
                });
                plans.collect()
            });
            let tags: Vec<u64> = plans.iter().map(|plan| plan.tag).collect();
            let sent =
                remote.step(move |proxy, shard| publish(&fetched, plans, proxy, shard)).await;
            let confirms = sent.map(|heard| heard.confirms).unwrap_or_else(|error| {
                (wanted, progress.stopped) = (0, Some(error.reason));
                Vec::new()
            });
            if confirms.contains(&false) {
                let reason = "the target is full, or its disk is failing";
                (wanted, progress.stopped) = (0, Some(reason.into()));
            }
            let moved: Vec<u64> =
                tags.into_iter().zip(confirms).filter(|t| t.1).map(|t| t.0).collect();
            progress.moved += moved.len() as u64;
            left.extend(held.into_iter().filter(|(tag, _)| moved.binary_search(tag).is_err()));
            settle(&remote, moved.into_iter().map(|tag| (tag, Outcome::Acknowledged)).collect())
                .await?;
        }
        for tags in left.chunks(ROUND as usize) {
            let unsent =
                tags.iter().map(|&(tag, redelivered)| (tag, Outcome::Unsent { redelivered }));
            settle(&remote, unsent.collect()).await?;
        }
        remote.simply(|proxy, shard| proxy.channel.fence(shard)).await?;
        progress.remaining = remote.browse(self.from.id, 0, 0).await?.ready_count;
        Ok(progress)
    }

    fn plan(
        &self,
        tag: u64,
        message: Message<'_>,
        vhost: &Vhost,
        router: &mut Router,
    ) -> std::result::Result<Plan, Fault> {
        let properties = message.properties;
        let headers = Properties::parse(properties)?.headers.unwrap_or_default();
        let nowhere = |text| Fault::new(ReplyCode::NoRoute, text);
        let only = |name: &[u8]| vhost.find_queue(name).map(|queue| vec![queue.reference()]);
        let (address, queues) = match &self.target {
            Target::Queue(name) => (message.address.to_vec(), only(name.as_bytes())?),
            Target::Origin => {
                // A publisher's own `x-death` must not choose where an operator's replay goes.
                let death = last_death(headers).filter(|_| Notes::of(&message, headers).died);
                let (queue, exchange, key) =
                    death.ok_or_else(|| nowhere("a message is not a dead letter"))?;
                (join_address(exchange, key), only(queue)?)
            }
            Target::Exchange { name, key } => {
                let (exchange, key) = (vhost.find_exchange(name.as_bytes())?, key.as_bytes());
                let route = vhost.route(exchange, key, Content { headers, properties }, router);
                (join_address(name.as_bytes(), key), route.queues.to_vec())
            }
        };
        if queues.is_empty() {
            return Err(nowhere("a message matches no queue"));
        }
        Ok(Plan { tag, address, queues })
    }
}

/// Each message with its delivery tag and its run.
fn numbered(fetched: &[Fetched]) -> impl Iterator<Item = (u64, &Fetched, Message<'_>)> {
    (fetched.iter())
        .flat_map(|run| (run.first_tag..).zip(run.messages()).map(move |(tag, it)| (tag, run, it)))
}

fn publish(
    fetched: &[Fetched],
    plans: Vec<Plan>,
    proxy: &mut Proxy,
    shard: &mut Shard,
) -> std::result::Result<(), Fault> {
    proxy.stop_fetching();
    room_to_publish(shard)?;
    let (mut plans, published_ms) = (plans.iter().peekable(), shard.clock().unix_ms);
    for (tag, _, message) in numbered(fetched) {
        let Some(Plan { address, queues, .. }) = plans.next_if(|plan| plan.tag == tag) else {
            continue;
        };
        proxy.channel.publish_to(Message { address, published_ms, ..message }, queues, shard);
    }
    Ok(())
}

async fn settle(remote: &Remote, tags: Vec<(u64, Outcome)>) -> Result<()> {
    let settled = remote.step(move |proxy, shard| {
        tags.into_iter().try_for_each(|(tag, how)| proxy.channel.settle(tag, false, how, shard))
    });
    settled.await.map(drop)
}
