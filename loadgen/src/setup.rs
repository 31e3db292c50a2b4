//! Declares what a run needs, opens its connections, and removes it all again.

use anyhow::{Context, Result, ensure};
use shardmq::amqp::client::requests;
use shardmq::amqp::{Method, Table, TableBuf, Value};

use crate::features::table;
use crate::link::{Dialer, Link, settle_all};
use crate::plan::{Binding, Leg, OFFSET_HEADER, Plan, REPLY_TO};
use crate::workload::value_name;
use crate::{AckMode, Death, ExchangeKind};

/// Connections that are set up together. RabbitMQ's listen backlog is 128.
pub const WAVE: usize = 100;
pub const CONSUMER_TAG: &str = "c";

/// A connection whose channels, from 1, belong to these publishers.
pub struct PublisherLink {
    pub link: Link,
    pub publishers: Vec<u16>,
}

/// One consumer's place.
#[derive(Clone, Copy)]
pub struct Seat {
    pub queue: u32,
    /// Among the consumers of its queue.
    pub rank: u16,
    /// The earliest leg whose deliveries it takes.
    pub leg: Leg,
}

/// A connection whose channels, from 1, consume from these queues, given by seat and name.
pub struct ConsumerLink {
    pub link: Link,
    pub queues: NamedSeats,
    pub stalled: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Declare {
    Passive,
    Exclusive,
    Transient,
    Durable,
}

pub fn declare_queue(queue: &[u8], how: Declare) -> Method<'_> {
    declare_queue_with(queue, how, Table::EMPTY)
}

fn declare_queue_with<'a>(queue: &'a [u8], how: Declare, arguments: Table<'a>) -> Method<'a> {
    match how {
        Declare::Passive => requests::find_queue(queue),
        Declare::Exclusive => requests::declare_exclusive_queue(queue, arguments),
        _ => requests::declare_queue(queue, [how == Declare::Durable, false], arguments),
    }
}

pub fn delete_queue(queue: &[u8]) -> Method<'_> {
    requests::delete_queue(queue, [false; 2])
}

pub fn bind<'a>(queue: &'a [u8], exchange: &'a str, binding: &'a Binding) -> Method<'a> {
    requests::bind_queue(queue, [exchange, &binding.key], binding.arguments.as_table())
}

pub fn consume<'a>(queue: &'a [u8], no_ack: bool, arguments: Table<'a>) -> Method<'a> {
    requests::consume(queue, CONSUMER_TAG, no_ack, arguments)
}

pub fn consumer_arguments(plan: &Plan, seat: Seat) -> TableBuf {
    let features = &plan.workload.features;
    let mut arguments = table(&features.consumer_args);
    if plan.workload.stream {
        arguments.push(OFFSET_HEADER, "first".into());
    }
    if features.consumer_priorities {
        arguments.push("x-priority", Value::I32(seat.rank.into()));
    }
    arguments
}

/// A binding on `amq.topic` that no message matches.
pub fn quiet_binding(plan: &Plan, number: u64) -> Binding {
    Binding { key: format!("{}.n{number}.*", plan.prefix), arguments: TableBuf::new() }
}

/// Declares the exchange and the queues that are not exclusive, or when only consuming, finds them.
/// Returns how many messages they hold.
pub fn declare(plan: &Plan, link: &mut Link) -> Result<u64> {
    let workload = &plan.workload;
    if workload.no_traffic {
        return Ok(0);
    }
    let how = match (workload.consume_only, workload.is_durable()) {
        (true, _) => Declare::Passive,
        (_, true) => Declare::Durable,
        _ => Declare::Transient,
    };
    let queues = 0..plan.named_queues();
    let mut arguments = table(&workload.features.queue_args);
    if workload.stream {
        arguments.push("x-queue-type", "stream".into());
    }
    if workload.features.dead_letter.is_some() {
        let first = std::mem::take(&mut arguments)
            .with("x-dead-letter-exchange", plan.exchange.as_str().into());
        let name = plan.first_queue_name();
        link.request(1, declare_queue_with(name.as_bytes(), how, first.as_table()))?;
    }
    for name in queues.clone().map(|queue| plan.queue_name(queue)) {
        link.request(1, declare_queue_with(name.as_bytes(), how, arguments.as_table()))?;
    }
    link.settle()?;
    let backlog = link.take_messages();
    if workload.consume_only {
        return Ok(backlog);
    }
    ensure!(backlog == 0, "--queue '{}' already holds {backlog} messages", plan.prefix);
    if !plan.exchange.is_empty() {
        declare_exchanges(plan, link)?;
    }
    for queue in queues {
        bind_queue(plan, link, 1, queue, plan.queue_name(queue).as_bytes())?;
    }
    link.settle().map(|()| 0)
}

/// Declares the exchange, and any that is in front of it.
fn declare_exchanges(plan: &Plan, link: &mut Link) -> Result<()> {
    let (workload, features) = (&plan.workload, &plan.workload.features);
    let mut declare = |name: &str, kind: &str, arguments: TableBuf| {
        let flags = [workload.is_durable(), false, false];
        link.call(requests::declare_exchange(name, kind, flags, arguments.as_table()))
    };
    let kind = match workload.exchange {
        ExchangeKind::ConsistentHash => "x-consistent-hash".into(),
        other => value_name(other),
    };
    let arguments = table(&features.exchange_args);
    if features.delay.is_some() {
        let arguments = arguments.with("x-delayed-type", kind.as_str().into());
        declare(&plan.exchange, "x-delayed-message", arguments)?;
    } else {
        declare(&plan.exchange, &kind, arguments)?;
    }
    if features.alternate {
        let arguments = TableBuf::new().with("alternate-exchange", plan.exchange.as_str().into());
        declare(&plan.published_to, "direct", arguments)?;
    } else if features.dead_letter.is_some() {
        declare(&plan.published_to, "fanout", TableBuf::new())?;
        let all = Binding { key: String::new(), arguments: TableBuf::new() };
        link.request(1, bind(plan.first_queue_name().as_bytes(), &plan.published_to, &all))?;
    }
    Ok(())
}

fn bind_queue(plan: &Plan, link: &mut Link, channel: u16, queue: u32, name: &[u8]) -> Result<()> {
    plan.bindings(queue).try_for_each(|it| link.request(channel, bind(name, &plan.exchange, &it)))
}

/// How many messages the queues that [`declare`] made or found have ready.
pub fn count(plan: &Plan, dialer: &Dialer) -> Result<u64> {
    let mut link = dialer.open()?;
    let first = plan.workload.features.dead_letter.map(|_| plan.first_queue_name());
    for name in (0..plan.named_queues()).map(|queue| plan.queue_name(queue)).chain(first) {
        link.request(1, declare_queue(name.as_bytes(), Declare::Passive))?;
    }
    link.settle()?;
    let left = link.take_messages();
    link.close().map(|()| left)
}

/// Deletes what [`declare`] made or found. Returns how many messages the queues still held.
pub fn remove(plan: &Plan, dialer: &Dialer) -> Result<u64> {
    if plan.workload.no_traffic {
        return Ok(0);
    }
    let mut link = dialer.open()?;
    if plan.workload.features.dead_letter.is_some() {
        link.request(1, delete_queue(plan.first_queue_name().as_bytes()))?;
    }
    let front = Some(&plan.published_to).filter(|name| **name != plan.exchange);
    for name in front.into_iter().chain([&plan.exchange]).filter(|name| !name.is_empty()) {
        link.request(1, requests::delete_exchange(name))?;
    }
    for queue in 0..plan.named_queues() {
        link.request(1, delete_queue(plan.queue_name(queue).as_bytes()))?;
    }
    link.settle()?;
    let left = link.deleted_messages();
    link.close().map(|()| left)
}

pub fn open_publishers(plan: &Plan, dialer: &Dialer) -> Result<Vec<PublisherLink>> {
    let workload = &plan.workload;
    let publishers: Vec<u16> = (0..workload.publishers).filter(|_| workload.publishes()).collect();
    let groups: Vec<_> = publishers.chunks(workload.channels.into()).collect();
    let mode = match (workload.confirms, workload.tx) {
        (0, 0) => workload.features.reply.then(|| consume(REPLY_TO, true, Table::EMPTY)),
        (0, _) => Some(Method::TxSelect {}),
        _ => Some(Method::ConfirmSelect { nowait: false }),
    };
    let mut opened = Vec::new();
    for wave in groups.chunks(WAVE) {
        let mut links = dialer.open_all(wave.iter().map(|group| group.len() as u16))?;
        for (link, group) in links.iter_mut().zip(wave) {
            for channel in 1..=group.len() as u16 {
                mode.map_or(Ok(()), |mode| link.request(channel, mode))?;
            }
        }
        settle_all(&mut links)?;
        let links = links.into_iter().zip(wave);
        opened
            .extend(links.map(|(link, group)| PublisherLink { link, publishers: group.to_vec() }));
    }
    Ok(opened)
}

pub fn open_consumers(plan: &Plan, dialer: &Dialer) -> Result<Vec<ConsumerLink>> {
    let workload = &plan.workload;
    let queues = workload.consumed_queues();
    let mut opened = Vec::new();
    for (queues, stalled) in [(workload.stalled..queues, false), (0..workload.stalled, true)] {
        let dialer = if stalled { &dialer.without_heartbeats() } else { dialer };
        let features = &workload.features;
        let leg = if features.requeue || features.reply { Leg::First } else { Leg::Last };
        let each = |queue| (0..workload.consumers).map(move |rank| Seat { queue, rank, leg });
        let mut consumers = Vec::from_iter(queues.flat_map(each));
        if features.dead_letter == Some(Death::Rejected) && !stalled {
            consumers.push(Seat { queue: 0, rank: 0, leg: Leg::First });
        }
        let groups: Vec<_> = consumers.chunks(workload.channels.into()).collect();
        for wave in groups.chunks(WAVE) {
            let mut links = dialer.open_all(wave.iter().map(|group| group.len() as u16))?;
            let queues = subscribe(plan, &mut links, wave)?;
            let links = links.into_iter().zip(queues);
            opened.extend(links.map(|(link, queues)| ConsumerLink { link, queues, stalled }));
        }
    }
    Ok(opened)
}

type NamedSeats = Vec<(Seat, Vec<u8>)>;

fn subscribe(plan: &Plan, links: &mut [Link], groups: &[&[Seat]]) -> Result<Vec<NamedSeats>> {
    let (workload, exclusive) = (&plan.workload, plan.has_exclusive_queues());
    let arguments = table(&workload.features.queue_args);
    for (link, group) in links.iter_mut().zip(groups).filter(|_| exclusive) {
        for channel in 1..=group.len() as u16 {
            link.request(
                channel,
                declare_queue_with(b"", Declare::Exclusive, arguments.as_table()),
            )?;
        }
    }
    settle_all(links)?;
    let mut named = Vec::new();
    for (link, group) in links.iter_mut().zip(groups) {
        let mut generated = link.take_declared().into_iter().map(|declared| declared.name);
        let mut queues = Vec::new();
        for (&seat, channel) in group.iter().zip(1..=u16::MAX) {
            let rejects = seat.leg == Leg::First && workload.features.dead_letter.is_some();
            let name = if rejects { plan.first_queue_name() } else { plan.queue_name(seat.queue) };
            let name = generated.next().unwrap_or(name.into_bytes());
            if exclusive {
                bind_queue(plan, link, channel, seat.queue, &name)?;
            }
            if let prefetch_count @ 1.. = workload.prefetch {
                link.request(channel, requests::qos(prefetch_count))?;
            }
            // A backlog flows at once, so its consumers start with the measurement.
            if !workload.get && !workload.consume_only {
                let no_ack = workload.ack == AckMode::Auto && !rejects;
                let arguments = consumer_arguments(plan, seat);
                link.request(channel, consume(&name, no_ack, arguments.as_table()))?;
            }
            queues.push((seat, name));
        }
        named.push(queues);
    }
    settle_all(links).map(|()| named)
}

pub fn open_idle(plan: &Plan, dialer: &Dialer) -> Result<Vec<Link>> {
    let (count, mut opened) = (plan.workload.idle as usize, Vec::new());
    while opened.len() < count {
        let mut links = dialer.open_all(std::iter::repeat_n(1, WAVE.min(count - opened.len())))?;
        if plan.workload.idle_subscribed {
            subscribe_quietly(plan, &mut links, opened.len() as u64)?;
        }
        opened.append(&mut links);
    }
    Ok(opened)
}

/// Gives each link an exclusive queue, a topic binding of its own and a consumer.
pub fn subscribe_quietly(plan: &Plan, links: &mut [Link], first_number: u64) -> Result<()> {
    for link in links.iter_mut() {
        link.request(1, declare_queue(b"", Declare::Exclusive))?;
    }
    settle_all(links)?;
    for (link, number) in links.iter_mut().zip(first_number..) {
        let queue = link.take_declared().pop().context("the broker did not name a queue")?.name;
        link.request(1, bind(&queue, "amq.topic", &quiet_binding(plan, number)))?;
        link.request(1, consume(&queue, true, Table::EMPTY))?;
    }
    settle_all(links)
}
