//! Opens the MQTT or STOMP connections of a run, and removes what they leave.

use anyhow::Result;

use super::Role;
use crate::Protocol;
use crate::link::{Dialer, Link, close_all};
use crate::plan::{Leg, Plan};
use crate::setup::{ConsumerLink, PublisherLink, Seat, WAVE};

fn open(plan: &Plan, dialer: &Dialer, roles: impl Iterator<Item = Role>) -> Result<Vec<Link>> {
    let mut links = Vec::new();
    for wave in Vec::from_iter(roles).chunks(WAVE) {
        links.append(&mut dialer.open_sessions(plan, wave)?);
    }
    Ok(links)
}

/// Every MQTT broker takes a client identifier of up to 23 letters and digits.
fn client(plan: &Plan, kind: char, number: u32) -> Role {
    Role { name: format!("{}{kind}{number}", plan.prefix), ..Role::default() }
}

fn seats(plan: &Plan) -> impl Iterator<Item = Seat> {
    let workload = &plan.workload;
    let queues = 0..workload.consumed_queues();
    let each =
        |queue| (0..workload.consumers).map(move |rank| Seat { queue, rank, leg: Leg::Last });
    queues.flat_map(each)
}

fn subscriber(plan: &Plan, kind: char, number: u32, source: String) -> Role {
    Role { source: Some(source), durable: plan.workload.is_durable(), ..client(plan, kind, number) }
}

fn consumers(plan: &Plan) -> impl Iterator<Item = Role> {
    let role = |(seat, number): (Seat, _)| subscriber(plan, 's', number, plan.subject(seat.queue));
    seats(plan).zip(0..).map(role)
}

fn idlers(plan: &Plan) -> impl Iterator<Item = Role> {
    (0..plan.workload.idle).map(|number| match plan.workload.idle_subscribed {
        true => subscriber(plan, 'i', number, format!("{}n{number}", plan.prefix)),
        false => client(plan, 'i', number),
    })
}

/// Logs in once, and returns the broker's name and version.
pub fn greet(plan: &Plan, dialer: &Dialer) -> Result<String> {
    let link = dialer.open_sessions(plan, &[client(plan, 'g', 0)])?.remove(0);
    let product = link.product().to_owned();
    link.close().map(|()| product)
}

pub fn open_publishers(plan: &Plan, dialer: &Dialer) -> Result<Vec<PublisherLink>> {
    let ids = 0..if plan.workload.publishes() { plan.workload.publishers } else { 0 };
    let links = open(plan, dialer, ids.clone().map(|id| client(plan, 'p', id.into())))?;
    let links = links.into_iter().zip(ids);
    Ok(links.map(|(link, id)| PublisherLink { link, publishers: vec![id] }).collect())
}

pub fn open_consumers(plan: &Plan, dialer: &Dialer) -> Result<Vec<ConsumerLink>> {
    let seated = |(link, seat): (Link, Seat)| {
        let stalled = seat.queue < plan.workload.stalled;
        ConsumerLink { link, queues: vec![(seat, Vec::new())], stalled }
    };
    Ok(open(plan, dialer, consumers(plan))?.into_iter().zip(seats(plan)).map(seated).collect())
}

pub fn open_idle(plan: &Plan, dialer: &Dialer) -> Result<Vec<Link>> {
    open(plan, dialer, idlers(plan))
}

/// A clean MQTT session ends the one that it replaces. STOMP's queues go with their subscribers.
pub fn remove(plan: &Plan, dialer: &Dialer) -> Result<()> {
    let kept = |role: &Role| role.durable && plan.workload.protocol() == Protocol::Mqtt;
    let roles = consumers(plan).chain(idlers(plan)).filter(kept);
    close_all(open(plan, dialer, roles.map(|role| Role { name: role.name, ..Role::default() }))?)
}
