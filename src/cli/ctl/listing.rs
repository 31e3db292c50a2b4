//! `list`.

use clap::{Args, ValueEnum};
use serde_json::Value;

use super::api::{self, Route, route};
use super::output::{self, JsonArray};
use super::{Context, Result};

/// The most that the API gives.
const PAGE_SIZE: usize = 500;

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

    /// The others are definitions, which the API sends in one stream.
    fn is_paged(self) -> bool {
        matches!(self, Self::Queues | Self::Exchanges | Self::Connections | Self::Channels)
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
        if cx.output.json {
            let mut array = JsonArray::default();
            self.fetch(cx, |items| array.extend(&items))?;
            return array.end();
        }
        let mut all = Vec::new();
        self.fetch(cx, |items| {
            all.extend(items);
            Ok(())
        })?;
        output::line(output::table(&self.columns, &all))
    }

    fn fetch(&self, cx: &Context, mut take: impl FnMut(Vec<Value>) -> Result) -> Result {
        let mut route = self.things.route(cx.scope.as_deref());
        if !self.columns.is_empty() {
            route = route.with("columns", self.columns.join(","));
        }
        if !self.things.is_paged() {
            return take(api::items(cx.api.get(&route)?));
        }
        pages(cx, &route, PAGE_SIZE, u64::MAX, take)
    }
}

/// Hands over up to `most` items of a paged route, a page at a time.
pub fn pages(
    cx: &Context,
    route: &Route,
    page_size: usize,
    most: u64,
    mut take: impl FnMut(Vec<Value>) -> Result,
) -> Result {
    let (progress, mut left) = (output::progress(0), most);
    for page in 1_u64.. {
        let answer =
            match cx.api.get(&route.clone().with("page", page).with("page_size", page_size)) {
                // The list has shrunk since the last page.
                Err(failure) if page > 1 && failure.text.starts_with("Page out of range") => break,
                answer => answer?,
            };
        let is_last = answer["page_count"].as_u64().is_none_or(|count| page >= count);
        progress.set_length(answer["total_count"].as_u64().unwrap_or(0).min(most));
        let mut items = api::items(answer);
        items.truncate(left.try_into().unwrap_or(usize::MAX));
        left -= items.len() as u64;
        progress.suspend(|| take(items))?;
        progress.set_position(most - left);
        if is_last || left == 0 {
            break;
        }
    }
    Ok(())
}
