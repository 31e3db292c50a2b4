//! Moving messages to another queue or exchange, and dead letters back to where they died.
//!
//! A message is acknowledged in its source only after its copy is confirmed, so a crash can repeat
//! one and never loses one. One that cannot be moved is left as it was.

use std::sync::Arc;

use ahash::{AHashMap, AHashSet};
use serde::Deserialize;
use serde_json::json;

use super::remote::Remote;
use super::{MOST_GOT, room_to_publish, source, within};
use crate::amqp::{Fault, Properties, ReplyCode, join_address};
use crate::auth::{Resource, Right};
use crate::catalog::{Content, QueueDef, QueueType, Router, Vhost};
use crate::ids::QueueRef;
use crate::management::body::{Name, Whole};
use crate::management::call::exchange_name;
use crate::management::live::asking::read_queues;
use crate::management::{Call, Error, Result};
use crate::message::{Message, Notes};
use crate::protocol::proxy::{Fetched, Proxy};
use crate::queue::Outcome;
use crate::server::Handle;
use crate::shard::{Shard, last_death};

/// The most messages that one turn of the shard copies, and about the most copies of them.
const ROUND: u64 = 2048;
const ROUND_COPIES: usize = 16_384;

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
            Target::Exchange { name: exchange_name(&name.0).into(), key: key.unwrap_or_default().0 }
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
    if from.queue_type() == QueueType::Stream {
        let reason =
            format!("{} is a stream, so no message can be taken out of it", from.describe());
        return Err(Error::bad_request(reason));
    }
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
    let keeps_history = call.broker.read(|catalog| match &target {
        Target::Queue(name) => {
            let queue = catalog.vhost(&from.vhost).and_then(|vhost| vhost.queue(name.as_bytes()));
            let settings = queue.and_then(|queue| catalog.effective(queue).settings);
            settings.is_none_or(|settings| settings.dead_letter.is_none())
        }
        Target::Exchange { .. } => false,
        Target::Origin => true,
    });
    // A task of its own, which a client that hangs up cannot stop between a copy and its removal.
    let mover = Mover { broker: call.broker.clone(), from, target, keeps_history };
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
    /// Not where a dead letter may be passed on again. On reaching a queue that it once died in, it
    /// would be taken for a loop and dropped.
    keeps_history: bool,
}

/// A message, and where it is to go.
struct Plan {
    tag: u64,
    address: Vec<u8>,
    notes: Vec<u8>,
    body_bytes: usize,
    queues: Vec<QueueRef>,
}

/// Messages that have been fetched, and what has become of them.
struct Round {
    fetched: Arc<[Fetched]>,
    /// The tags of those whose copies are confirmed, in order.
    moved: Vec<u64>,
    /// Why the first of those that have nowhere to go has not.
    stranded: Option<String>,
}

impl Mover {
    async fn run(self: Arc<Self>, count: u64) -> Result<Progress> {
        let remote = Remote::new(&self.broker, self.from.shard);
        let mut progress = Progress::default();
        // Those that stay are held until the end, or they would come up again.
        let mut left: Vec<(u64, bool)> = Vec::new();
        let mut unseen = remote.browse(self.from.id, 0, 0).await?.ready_count;
        while unseen > 0 && progress.moved < count {
            let wanted = unseen.min(count - progress.moved).min(ROUND);
            let fetched = remote.fetch(self.from.clone(), wanted).await?.fetched;
            // A fetch that ended for its size would carry on in the next step.
            remote.simply(|proxy, _| proxy.stop_fetching()).await?;
            let held: Vec<_> =
                numbered(&fetched).map(|(tag, run, _)| (tag, run.redelivered)).collect();
            unseen = if held.is_empty() { 0 } else { unseen - held.len() as u64 };

            let mut round = Round { fetched: fetched.into(), moved: Vec::new(), stranded: None };
            let outcome = self.copy(&remote, &mut round, held.len()).await;
            let Round { moved, stranded, .. } = round;
            progress.stopped = progress.stopped.or(stranded);
            if let Err(error) = outcome {
                (unseen, progress.stopped) = (0, Some(error.reason));
            }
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

    /// Copies the `count` messages of a round, in as many steps as their targets need.
    async fn copy(&self, remote: &Remote, round: &mut Round, count: usize) -> Result<()> {
        let (mut planned, mut plans) = (0, Vec::new());
        while planned < count || !plans.is_empty() {
            if plans.is_empty() {
                plans = self.plan_some(round, &mut planned);
                continue;
            }
            let fitting = self.count_fitting(&plans).await;
            if fitting == 0 {
                return Err(Error::bad_request("the target is full"));
            }
            let (now, fetched) = (Vec::from_iter(plans.drain(..fitting)), round.fetched.clone());
            let tags = Vec::from_iter(now.iter().map(|plan| plan.tag));
            let sent = remote.step(move |proxy, shard| publish(&fetched, now, proxy, shard));
            let confirms = sent.await?.confirms;
            round.moved.extend(tags.into_iter().zip(&confirms).filter(|t| *t.1).map(|t| t.0));
            if confirms.contains(&false) {
                return Err(Error::bad_request("the target is full, or its disk is failing"));
            }
        }
        Ok(())
    }

    /// Goes on from the message at `planned`, and moves that on.
    fn plan_some(&self, round: &mut Round, planned: &mut usize) -> Vec<Plan> {
        let (mut plans, mut copies, mut router) = (Vec::new(), 0, Router::default());
        self.broker.read(|catalog| {
            let vhost = catalog.vhost(&self.from.vhost);
            for (tag, _, message) in numbered(&round.fetched).skip(*planned) {
                *planned += 1;
                match vhost.map(|vhost| self.plan(tag, message, vhost, &mut router)) {
                    Some(Ok(plan)) => {
                        copies += plan.queues.len();
                        plans.push(plan);
                    }
                    Some(Err(fault)) => _ = round.stranded.get_or_insert(fault.text),
                    None => {}
                }
                if copies >= ROUND_COPIES {
                    break;
                }
            }
        });
        plans
    }

    /// How many of the first plans all their queues have room for. A queue refuses a copy that does
    /// not fit, but by then the message's other queues have theirs.
    async fn count_fitting(&self, plans: &[Plan]) -> usize {
        let queues = AHashSet::from_iter(plans.iter().flat_map(|plan| plan.queues.iter().copied()));
        let queues = Vec::from_iter(queues);
        let rooms = read_queues(&self.broker, queues.clone(), |queue| queue.room()).await;
        let mut rooms = AHashMap::from_iter(queues.into_iter().zip(rooms));
        let mut claim = |queue, bytes| {
            rooms.get_mut(queue).and_then(Option::as_mut).is_none_or(|room| room.claim(bytes))
        };
        plans.iter().take_while(|it| it.queues.iter().all(|to| claim(to, it.body_bytes))).count()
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
        let mut notes = message.notes.to_vec();
        if !self.keeps_history && !notes.is_empty() {
            notes.clear();
            Notes { died: false, ..Notes::of(&message, headers) }.encode(&mut notes);
        }
        Ok(Plan { tag, address, notes, body_bytes: message.body.len(), queues })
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
    room_to_publish(shard)?;
    let (mut plans, published_ms) = (plans.iter().peekable(), shard.clock().unix_ms);
    for (tag, _, message) in numbered(fetched) {
        let Some(Plan { address, notes, queues, .. }) = plans.next_if(|plan| plan.tag == tag)
        else {
            continue;
        };
        proxy.channel.publish_to(
            Message { address, notes, published_ms, ..message },
            queues,
            shard,
        );
    }
    Ok(())
}

async fn settle(remote: &Remote, tags: Vec<(u64, Outcome)>) -> Result<()> {
    let settled = remote.step(move |proxy, shard| {
        tags.into_iter().try_for_each(|(tag, how)| proxy.channel.settle(tag, false, how, shard))
    });
    settled.await.map(drop)
}
