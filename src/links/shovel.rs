//! A shovel: one queue, or one binding's worth of an exchange, to anywhere.

use super::end::{COMMANDS, End};
use super::pump::{Pump, Subscription};
use super::rewrite::{Rewrite, Stamp};
use super::task::{Link, Steering};
use super::{Plan, Result, bookmark, memo, tap};
use crate::amqp::client::requests::find_queue;
use crate::amqp::{Properties, TableBuf, Value};
use crate::catalog::{AckMode, Command, DeleteAfter, Record, Shovel, ShovelEnd, ShovelSource};

pub async fn open(link: &Link, shovel: &Shovel) -> Result<(Pump, Steering)> {
    // The source comes first, so that an exchange's messages are kept while the destination is down.
    let mut source = End::open(&link.dialer(), "source", &shovel.from.uris).await?;
    memo::arrive(link, &source);
    let (queue, steering) = match &shovel.source {
        ShovelSource::Queue(name) => {
            tap::retire(link, &mut source, name).await?;
            bookmark::check_stream(link, &mut source, name, &shovel.from).await?;
            prepare_queue(&mut source, name, &shovel.from).await?;
            (name.clone(), Steering::Plain)
        }
        ShovelSource::Exchange { name, key } => {
            let queue = tap::open(link, &mut source, &shovel.from, [name, key]).await?;
            let rebinder = tap::Rebinder::new(&queue, [name, key]);
            (queue, Steering::Tap(rebinder))
        }
    };
    let mut destination = End::open(&link.dialer(), "destination", &shovel.to.uris).await?;
    if let Some(queue) = &shovel.dest_queue {
        prepare_queue(&mut destination, queue, &shovel.to).await?;
    }
    let (resumed, trail) = bookmark::resume(link, &mut source, shovel, &queue).await?.unzip();
    let is_stream = trail.is_some();
    let remaining = link.memo.borrow().remaining;
    let count = match shovel.delete_after {
        DeleteAfter::Never => None,
        DeleteAfter::Count(count) => Some(remaining.unwrap_or(count)),
        // Reading does not shorten a stream.
        DeleteAfter::QueueLength if is_stream && remaining.is_some() => remaining,
        DeleteAfter::QueueLength => {
            Some(source.call(COMMANDS, find_queue(queue.as_bytes())).await?.messages.into())
        }
    };
    let subscription = Subscription {
        queue: queue.into(),
        tag: "shovel".into(),
        arguments: resumed.unwrap_or_else(|| shovel.consumer_arguments.clone()),
        prefetch: shovel.prefetch,
        // Without acks, the source would send more than the count and not take them back, and a
        // stream would send nothing.
        mode: match shovel.ack_mode {
            AckMode::NoAck if count.is_some() || is_stream => AckMode::OnPublish,
            mode => mode,
        },
        count,
        trail,
    };
    let (exchange, key) = shovel.address();
    let rewrite = Rewrite {
        exchange: exchange.map(Into::into),
        key: key.map(Into::into),
        stamp: stamp(link, shovel, [&source.shown, &destination.shown]),
        ..Rewrite::default()
    };
    let mut pump = Pump::new(link, [source, destination], subscription, rewrite).await?;
    pump.subscribe(count != Some(0));
    Ok((pump, steering))
}

async fn prepare_queue(end: &mut End, name: &str, settings: &ShovelEnd) -> Result {
    match settings.is_predeclared {
        true => end.call(COMMANDS, find_queue(name.as_bytes())).await.map(drop),
        false => end.ensure_queue(name, [true, false], settings.queue_arguments.as_table()).await,
    }
}

fn stamp(link: &Link, shovel: &Shovel, [source, destination]: [&str; 2]) -> Option<Stamp> {
    let Shovel { adds_forward_headers, adds_timestamp_header, ref properties, .. } = *shovel;
    if !adds_forward_headers && !adds_timestamp_header && properties == Properties::NONE {
        return None;
    }
    let cluster_name = link.broker.read(|catalog| catalog.cluster_name().to_owned());
    let (queue, exchange, key) = match &shovel.source {
        ShovelSource::Queue(name) => (Some(&**name), None, None),
        ShovelSource::Exchange { name, key } => (None, Some(&**name), Some(&**key)),
    };
    let facts = [
        ("shovelled-by", Some(&*cluster_name)),
        ("shovel-type", Some("dynamic")),
        ("shovel-name", Some(&**link.plan.name())),
        ("shovel-vhost", Some(&**link.plan.vhost())),
        ("src-uri", Some(source)),
        ("dest-uri", Some(destination)),
        ("src-queue", queue),
        ("src-exchange", exchange),
        ("src-exchange-key", key),
        ("dest-exchange", shovel.dest_exchange.as_deref()),
        ("dest-exchange-key", shovel.dest_key.as_deref()),
        ("dest-queue", shovel.dest_queue.as_deref()),
    ];
    let facts = facts.into_iter().filter(|_| adds_forward_headers);
    let facts = facts.filter_map(|(name, text)| Some((name, Value::from(text?))));
    let (stop, fixed, clock) = if shovel.to.has_local_protocol() {
        let fixed = facts.take(3).map(|(name, value)| (format!("x-opt-{name}"), value));
        (None, fixed.collect(), ("x-opt-shovelled-timestamp", 1))
    } else {
        (
            adds_forward_headers.then(|| facts.collect()),
            TableBuf::new(),
            ("x-shovelled-timestamp", 1000),
        )
    };
    let (properties, clock) = (properties.clone(), adds_timestamp_header.then_some(clock));
    Some(Stamp::Shovel { properties, stop, fixed, clock })
}

/// Deletes the definition of a shovel that has done its work, unless it has been replaced.
pub async fn delete(link: &Link) -> Result {
    let Plan::Shovel { def, .. } = &*link.plan else { return Ok(()) };
    if link.plan.is_current(&link.broker) {
        let delete = Command::Delete(Record::Link(def.clone()).key());
        let deleted = link.broker.apply(&def.vhost, vec![delete]).await;
        deleted.map_err(|refusal| format!("cannot delete the shovel: {}", refusal.fault.text))?;
        tracing::info!(link = %link.plan, "a shovel has moved its messages, and is deleted");
    }
    Ok(())
}
