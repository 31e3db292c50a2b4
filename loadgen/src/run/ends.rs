//! The brokers at the two ends of a run, which are one unless a link joins them.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use shardmq::transport::tls::client_config;

use super::Options;
use crate::link::Dialer;
use crate::plan::Plan;
use crate::{Protocol, Url, Workload, probe, session, setup};

/// The workload, with what the URLs imply.
pub fn resolve(options: &Options, workload: &Workload) -> Result<Workload> {
    let spoken = options.url.protocol;
    let wanted = workload.protocol.unwrap_or(spoken);
    ensure!(
        wanted == spoken,
        "this workload is for {wanted}, and --url is for {spoken}; try --url {}://127.0.0.1",
        wanted.to_string().to_lowercase()
    );
    if let Some(url) = &options.consume_url {
        let both = spoken == Protocol::Amqp && url.protocol == Protocol::Amqp;
        ensure!(both, "--consume-url needs AMQP at both ends");
    }
    let elsewhere = options.consume_url.is_some() || workload.consume_queue.is_some();
    ensure!(elsewhere || !workload.linked, "--linked needs --consume-url or --consume-queue");
    let workload = Workload { protocol: Some(spoken), linked: elsewhere, ..workload.clone() };
    workload.validate().map(|()| workload)
}

pub fn dialer(options: &Options, url: &Url) -> Result<Dialer> {
    let mut url = url.clone();
    url.endpoint.heartbeat.get_or_insert(0);
    let tls = url.endpoint.tls.then(|| {
        let authority = options.ca.as_ref().context("a URL with TLS needs --ca")?;
        anyhow::Ok(Arc::new(client_config("--ca", authority)?))
    });
    Ok(Dialer { url, tls: tls.transpose()?, timeout: options.timeout })
}

/// Declares what the run needs. Returns the broker's name, and the messages that the queues hold.
pub fn prepare(plan: &Plan, source: &Dialer, destination: &Dialer) -> Result<(String, u64)> {
    if !plan.workload.is_amqp() {
        return Ok((session::setup::greet(plan, source)?, 0));
    }
    let declare = |plan: &Plan, dialer: &Dialer| {
        let mut link = dialer.open()?;
        let product = link.product().to_owned();
        let backlog = setup::declare(plan, &mut link).context("cannot declare the queues")?;
        link.close().map(|()| (product, backlog))
    };
    if !plan.workload.linked {
        return declare(plan, source);
    }
    let declared = declare(&plan.upstream(), source)?;
    declare(plan, destination)?;
    probe::await_link(plan, source, destination).map(|()| declared)
}

/// Returns how many messages the queues still held.
pub fn remove(plan: &Plan, source: &Dialer, destination: &Dialer) -> Result<u64> {
    if !plan.workload.is_amqp() {
        return session::setup::remove(plan, source).map(|()| 0);
    }
    let left = setup::remove(plan, destination)?;
    if plan.workload.linked {
        // The link may not have acknowledged its last messages yet, so they are not counted.
        setup::remove(&plan.upstream(), source)?;
    }
    Ok(if plan.workload.stream { 0 } else { left })
}
