//! `list`.

use clap::{Args, ValueEnum};
use serde_json::value::RawValue;

use super::api::{Route, route};
use super::output::{self, JsonArray};
use super::table::Table;
use super::{Context, Kind, Result};

const ITEMS_PER_WRITE: usize = 500;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Things {
    Queues,
    Exchanges,
    Bindings,
    Connections,
    Channels,
    Consumers,
    Vhosts,
    Users,
    Permissions,
    TopicPermissions,
    Policies,
    OperatorPolicies,
    VhostLimits,
    UserLimits,
    Shovels,
    FederationLinks,
    Shards,
}

#[derive(Args)]
pub struct List {
    /// What to list
    things: Things,
    /// The API's fields to show, such as name,message_stats.publish
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    columns: Vec<String>,
}

impl Things {
    fn usual_columns(self) -> &'static str {
        match self {
            Self::Queues => {
                "vhost name type messages_ready messages_unacknowledged consumers policy"
            }
            Self::Exchanges => "vhost name type durable auto_delete internal arguments",
            Self::Bindings => "vhost source destination_type destination routing_key arguments",
            Self::Connections => "name vhost user auth_backend state channels ssl",
            Self::Channels => "name vhost user consumer_count messages_unacknowledged confirm",
            Self::Consumers => {
                "queue.vhost queue.name consumer_tag channel_details.name prefetch_count"
            }
            Self::Vhosts => "name default_queue_type description",
            Self::Users => "name tags",
            Self::Permissions => "vhost user configure write read",
            Self::TopicPermissions => "vhost user exchange write read",
            Self::Policies | Self::OperatorPolicies => {
                "vhost name pattern apply-to priority definition"
            }
            Self::VhostLimits => "vhost value",
            Self::UserLimits => "user value",
            Self::Shovels => "vhost name state src_uri dest_uri forwarded last_error",
            Self::FederationLinks => "vhost id exchange queue upstream status forwarded last_error",
            Self::Shards => {
                "id busy_fraction connections queues messages_ready published delivered"
            }
        }
    }

    fn route(self, vhost: Option<&str>) -> Route {
        let value = self.to_possible_value().expect("none is skipped");
        match (self, value.get_name(), vhost) {
            (Self::Vhosts | Self::Users | Self::UserLimits | Self::Shards, name, _)
            | (_, name, None) => route(&[name]),
            (
                Self::Connections | Self::Channels | Self::Permissions | Self::TopicPermissions,
                name,
                Some(vhost),
            ) => route(&["vhosts", vhost, name]),
            (_, name, Some(vhost)) => route(&[name, vhost]),
        }
    }

    pub fn list(self, cx: &Context) -> Result {
        List { things: self, columns: Vec::new() }.run(cx)
    }
}

impl List {
    pub fn run(mut self, cx: &Context) -> Result {
        if self.columns.is_empty() && !cx.output.json {
            self.columns = self.things.usual_columns().split(' ').map(Into::into).collect();
        }
        let mut route = self.things.route(cx.scope.as_deref());
        if !self.columns.is_empty() {
            route = route.with("columns", self.columns.join(","));
        }
        // In one request, since each page would cost the broker a pass over the whole list. All of
        // it arrives before any is printed, since the broker drops a client that pauses.
        let answer = output::while_spinning("listing", || cx.api.send("GET", &route, b""))?;
        let garbled = |error| Kind::Other.because(format!("the answer is no list: {error}"));
        let items: Vec<&RawValue> = serde_json::from_slice(&answer).map_err(garbled)?;
        if cx.output.json {
            let mut array = JsonArray::default();
            items.chunks(ITEMS_PER_WRITE).try_for_each(|items| array.extend(items))?;
            return array.end();
        }
        let mut table = Table::new(&self.columns);
        for item in items {
            table.add(&serde_json::from_str(item.get()).map_err(garbled)?);
        }
        output::write(table.to_string().as_bytes())
    }
}
