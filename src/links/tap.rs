//! The durable queue in which an exchange's messages wait for a shovel.

use serde::{Deserialize, Serialize};
use tokio::time::Interval;

use super::end::{COMMANDS, End};
use super::leftover::Leftover;
use super::pump::{Pump, checks};
use super::task::Link;
use super::{Plan, Result, memo};
use crate::amqp::client::requests::{bind_queue, declare_queue, delete_queue, find_queue};
use crate::amqp::{Method, ReplyCode, Table, TableBuf};
use crate::catalog::{GIVEN_NAME, ShovelEnd};

const MOST_NAME_BYTES: usize = 255;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Tap {
    pub queue: String,
    /// Each exchange and key that it may be bound with.
    bindings: Vec<[String; 2]>,
}

/// On this broker the name is one that a copy of the definitions finds again. Elsewhere it is one
/// that no other broker's shovel has.
fn usual_name(link: &Link, source: &End, settings: &ShovelEnd) -> String {
    let (name, vhost) = (link.plan.name(), link.plan.vhost());
    match settings.uris.iter().all(|uri| uri.is_local) {
        true if **vhost == *source.vhost => format!("shovel: {name}"),
        true => format!("shovel: {name} -> {vhost}"),
        false => link.broker.read(|catalog| {
            let given = catalog.global_parameter(GIVEN_NAME).and_then(|it| it.value.as_str());
            format!("shovel: {name} -> {}:{vhost}", given.unwrap_or(catalog.cluster_name()))
        }),
    }
}

pub fn is_generated(queue: &str) -> bool {
    queue.starts_with("amq.")
}

fn arguments(settings: &ShovelEnd) -> TableBuf {
    let mut arguments = settings.queue_arguments.clone();
    for (name, usual) in [("x-internal-purpose", "shovel"), ("x-queue-type", "classic")] {
        if arguments.as_table().get(name.as_bytes()).is_none() {
            arguments.push(name, usual.into());
        }
    }
    arguments
}

/// Makes sure that there is a queue with just this binding, and returns its name.
pub async fn open(
    link: &Link,
    source: &mut End,
    settings: &ShovelEnd,
    binding: [&str; 2],
) -> Result<String> {
    let known = link.memo.borrow().tap.clone();
    let mut tap = match known {
        Some(tap) if source.finds(find_queue(tap.queue.as_bytes())).await? => tap,
        _ => Tap { queue: make(link, source, settings, binding).await?, bindings: Vec::new() },
    };
    let (queue, wanted) = (tap.queue.clone(), binding.map(String::from));
    tap.bindings.retain(|it| *it != wanted);
    let outdated = tap.bindings.clone();
    tap.bindings.push(wanted.clone());
    link.memo.send_modify(|memo| memo.tap = Some(tap));
    // Nothing else leads back to a generated name, so that is not bound until it is safe.
    memo::save(link).await.or_else(|error| match is_generated(&queue) {
        true => Err(error),
        false => Ok(()),
    })?;
    source.call(COMMANDS, bind_queue(queue.as_bytes(), binding, Table::EMPTY)).await?;
    unbind(source, &queue, &outdated).await?;
    let tap = Tap { queue: queue.clone(), bindings: vec![wanted] };
    link.memo.send_modify(|memo| memo.tap = Some(tap));
    Ok(queue)
}

/// RabbitMQ's shovel has the source name its queue, so a user may have rights to no other.
async fn make(
    link: &Link,
    source: &mut End,
    settings: &ShovelEnd,
    binding: [&str; 2],
) -> Result<String> {
    let (name, arguments) = (usual_name(link, source, settings), arguments(settings));
    let declare = |name| declare_queue(str::as_bytes(name), [true, false], arguments.as_table());
    let is_there = name.len() <= MOST_NAME_BYTES
        && (source.offer(find_queue(name.as_bytes())).await?.is_ok()
            || source.tries(declare(&name), ReplyCode::AccessRefused).await?);
    if is_there {
        match source.offer(bind_queue(name.as_bytes(), binding, Table::EMPTY)).await? {
            Err((code, _)) if code == ReplyCode::AccessRefused.code() => {
                _ = source.offer(delete_queue(name.as_bytes(), [true, true])).await?;
            }
            _ => return Ok(name),
        }
    }
    let generated = source.call(COMMANDS, declare("")).await?.name;
    Ok(String::from_utf8_lossy(&generated).into())
}

/// The exchange may be gone, or no longer the user's to read.
pub async fn unbind(source: &mut End, queue: &str, bindings: &[[String; 2]]) -> Result {
    for [exchange, key] in bindings {
        let [queue, exchange, routing_key] = [queue, exchange, key].map(str::as_bytes);
        let arguments = Table::EMPTY;
        _ = source.offer(Method::QueueUnbind { queue, exchange, routing_key, arguments }).await?;
    }
    Ok(())
}

/// For a shovel that has been turned to a queue. Its own stops filling, and stays unless empty.
pub async fn retire(link: &Link, source: &mut End, wanted: &str) -> Result {
    let Some(Tap { queue, bindings }) = link.memo.borrow().tap.clone() else { return Ok(()) };
    unbind(source, &queue, &bindings).await?;
    if queue != wanted
        && source.offer(delete_queue(queue.as_bytes(), [false, true])).await?.is_err()
    {
        tracing::warn!(link = %link.plan, ?queue, "a link's queue is left behind");
    }
    link.memo.send_modify(|memo| memo.tap = None);
    Ok(())
}

impl Tap {
    /// At each address that the shovel may have used.
    pub fn leftovers(&self, plan: &Plan) -> Vec<Leftover> {
        let at = |uri| Leftover::new(plan, uri, self.queue.clone(), self.bindings.clone());
        plan.source_uris().iter().map(at).collect()
    }
}

/// Binds the queue again now and then, since an exchange that is deleted takes its bindings along.
pub struct Rebinder {
    queue: String,
    binding: [String; 2],
    checks: Interval,
}

impl Rebinder {
    pub fn new(queue: &str, binding: [&str; 2]) -> Self {
        Self { queue: queue.into(), binding: binding.map(String::from), checks: checks() }
    }

    pub async fn step(&mut self, pump: &mut Pump) -> Result {
        tokio::select! {
            stepped = pump.step() => stepped?,
            _ = self.checks.tick() => {
                let binding = self.binding.each_ref().map(String::as_str);
                pump.source.send(COMMANDS, bind_queue(self.queue.as_bytes(), binding, Table::EMPTY));
            }
        }
        Ok(())
    }
}
