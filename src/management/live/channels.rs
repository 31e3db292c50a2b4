//! Listing and showing channels, for those who may see their connections.

use serde_json::json;

use super::connections::{find, survey_visible, visit};
use super::{consumers, stats};
use crate::auth::Role;
use crate::management::about::node_name;
use crate::management::object::{Object, fields};
use crate::management::{Access, Call, Error, Result, Routes};
use crate::protocol::survey::{ChannelReport, Errand, Link};

pub fn routes() -> Routes {
    Routes::default()
        .get("/api/channels", Access::Management, list)
        .get("/api/vhosts/{vhost}/channels", Access::Management, list)
        .get("/api/connections/{connection}/channels", Access::Management, list)
        .get("/api/channels/{channel}", Access::Management, show)
}

pub(super) fn name(link: &Link, number: u16) -> String {
    format!("{} ({number})", link.name())
}

async fn list(call: Call) -> Result {
    let found = match call.optional("connection") {
        None => survey_visible(&call, Errand::Channels).await?,
        Some(name) => {
            let connection = find(&call, name, Role::Monitoring).await?;
            visit(&call, &connection.link, Errand::Channels).await
        }
    };
    let named =
        Vec::from_iter(found.channels.into_iter().map(|it| (name(&it.link, it.number), it)));
    let (list, named) = call.list()?.narrow(named, |(name, it)| (&it.link.vhost, name)).await?;
    list.reply(named, |(_, report), out| write(report, out)).await
}

async fn show(call: Call) -> Result {
    let parts = call.param("channel").strip_suffix(')').and_then(|it| it.rsplit_once(" ("));
    let (connection, number) = parts.unwrap_or_default();
    let link = find(&call, connection, Role::Monitoring).await?.link;
    let mut channels = visit(&call, &link, Errand::Channels).await.channels.into_iter();
    let report =
        channels.find(|it| number.parse() == Ok(it.number)).ok_or_else(Error::no_object)?;
    let mut own = visit(&call, &link, Errand::Consumers).await.consumers;
    own.retain(|consumer| consumer.channel == report.number);
    let details = consumers::details(&call.broker, own).await;
    call.show(|out| {
        write(&report, out);
        // RabbitMQ fills the last two only in its detailed rates mode.
        fields!(out, {"consumer_details": details, "publishes": json!([]), "deliveries": json!([])});
    })
}

fn write(ChannelReport { link, number, prefetch, figures }: &ChannelReport, out: &mut Object<'_>) {
    let (messages_uncommitted, acks_uncommitted) = figures.uncommitted.unwrap_or_default();
    fields!(out, {
        "name": name(link, *number),
        "number": number,
        "vhost": link.vhost,
        "user": link.user,
        "node": node_name(),
        "shard": link.shard,
        "state": if figures.throttled { "flow" } else { "running" },
        "connection_details": json!({
            "name": link.name(),
            "peer_host": link.peer.ip(),
            "peer_port": link.peer.port(),
        }),
        "confirm": figures.unconfirmed.is_some(),
        "transactional": figures.uncommitted.is_some(),
        "prefetch_count": prefetch,
        "global_prefetch_count": figures.shared_prefetch,
        "consumer_count": figures.consumers,
        "messages_unacknowledged": figures.unacked,
        "messages_unconfirmed": figures.unconfirmed.unwrap_or(0),
        "messages_uncommitted": messages_uncommitted,
        "acks_uncommitted": acks_uncommitted,
    });
    stats::put_traffic(out, &figures.traffic);
}
