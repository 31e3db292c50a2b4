//! A federated exchange. Upstream, its bindings lead to an internal exchange, and that to the queue
//! where messages wait for the link. The names and arguments are RabbitMQ's.

use super::end::{COMMANDS, End};
use super::leftover::Leftover;
use super::mirror::{Mirror, Names};
use super::pump::{Pump, Subscription};
use super::rewrite::{Rewrite, Stamp};
use super::task::{Link, Steering};
use super::{Plan, Result};
use crate::amqp::client::requests::{declare_exchange, find_exchange};
use crate::amqp::{TableBuf, Value};
use crate::catalog::{ExchangeDef, LinkUri, Upstream};
use crate::routing::Horizon;

/// It is not named for the upstream, so one that is merely renamed hands it to its heir.
pub fn queue_name(plan: &Plan, upstream_vhost: &str) -> Result<String> {
    let Plan::Exchange { cluster_name, .. } = plan else { return Err("it is no exchange".into()) };
    let (vhost, here, there) = (&**plan.vhost(), &**plan.name(), plan.upstream_name());
    let name = match (vhost == upstream_vhost, here == there) {
        (true, true) => format!("federation: {there} -> {cluster_name}"),
        (true, false) => format!("federation: {there} -> {cluster_name}:{here}"),
        (false, _) => format!("federation: {there} -> {cluster_name}:{vhost}:{here}"),
    };
    // An internal exchange has two more.
    if name.len() <= 253 { Ok(name) } else { Err(format!("the name '{name}' is too long")) }
}

pub async fn open(
    link: &Link,
    def: &ExchangeDef,
    upstream: &Upstream,
    cluster_name: &str,
) -> Result<(Pump, Steering)> {
    let downstream = End::downstream(&link.dialer(), &def.vhost).await?;
    let mut source = End::open(&link.dialer(), "upstream", &upstream.uris).await?;
    let horizon = Horizon {
        max_hops: upstream.max_hops.into(),
        cluster_name: cluster_name.into(),
        vhost: def.vhost.as_bytes().into(),
    };
    let names = Names {
        horizon: horizon.clone(),
        downstream: format!("{}:{}", def.vhost, def.name),
        peer: source.peer_name.clone(),
        vhost: source.vhost.clone(),
        exchange: link.plan.upstream_name().into(),
        queue: queue_name(&link.plan, &source.vhost)?,
    };
    source.ensure_queue(&names.queue, [true, false], upstream.queue_arguments.as_table()).await?;
    if !source.finds(find_exchange(&names.exchange)).await? {
        let flags = [def.durable, def.auto_delete, false];
        source
            .call(
                COMMANDS,
                declare_exchange(&names.exchange, def.kind.name(), flags, def.arguments.as_table()),
            )
            .await?;
    }
    let subscription = Subscription {
        queue: names.queue.clone().into(),
        tag: upstream.consumer_tag(),
        arguments: TableBuf::new(),
        prefetch: upstream.prefetch,
        mode: upstream.ack_mode,
        count: None,
        trail: None,
    };
    let stops = [false, true].map(|redelivered| {
        let place = [
            ("uri", (*source.shown).into()),
            ("exchange", (*def.name).into()),
            ("redelivered", Value::Bool(redelivered)),
        ];
        let peer = names.peer.as_deref().map(|name| ("cluster-name", Value::LongStr(name)));
        place.into_iter().chain(peer).chain([("vhost", (*names.vhost).into())]).collect()
    });
    let stamp = Some(Stamp::Exchange { stops, horizon, keeps_user_id: upstream.trusts_user_id });
    let rewrite = Rewrite { exchange: Some(def.name.to_string()), stamp, ..Rewrite::default() };
    let mut mirror = Mirror::new(link, names).await;
    mirror.install(&mut source).await?;
    let mut pump = Pump::new(link, [source, downstream], subscription, rewrite).await?;
    pump.subscribe(true);
    Ok((pump, Steering::Exchange(mirror.into())))
}

/// Its queue, at each address that it may have used.
pub fn leftovers(plan: &Plan, upstream: &Upstream) -> Vec<Leftover> {
    let at = |uri: &LinkUri| {
        Some(Leftover::new(plan, uri, queue_name(plan, &uri.endpoint.vhost).ok()?, Vec::new()))
    };
    upstream.uris.iter().filter(|_| upstream.cleans_up).filter_map(at).collect()
}
