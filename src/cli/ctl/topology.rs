//! `declare`, `delete`, `bind` and `unbind`.

use clap::{Args, Subcommand};
use serde_json::{Value, json};

use super::api::{self, route};
use super::input::{Pair, object, pair};
use super::{Context, Kind, Result, name};

#[derive(Subcommand)]
pub enum Declare {
    /// A queue
    Queue {
        #[command(flatten)]
        declared: Declared,
        /// classic, quorum or stream [default: the virtual host's]
        #[arg(long = "type", value_name = "TYPE")]
        kind: Option<String>,
    },
    /// An exchange
    Exchange {
        #[command(flatten)]
        declared: Declared,
        /// Such as direct, fanout, topic or headers
        #[arg(long = "type", value_name = "TYPE", default_value = "direct")]
        kind: String,
        /// Take messages only from other exchanges
        #[arg(long)]
        internal: bool,
    },
    /// A virtual host
    Vhost {
        #[arg(value_parser = name())]
        name: String,
        /// What it is for
        #[arg(long, value_name = "TEXT")]
        description: Option<String>,
        /// The type of queues that are declared without one
        #[arg(long, value_name = "TYPE")]
        default_queue_type: Option<String>,
    },
}

#[derive(Args)]
pub struct Declared {
    #[arg(value_parser = name())]
    name: String,
    /// Do not keep it over a restart
    #[arg(long)]
    transient: bool,
    /// Delete it once it has been used and no longer is
    #[arg(long)]
    auto_delete: bool,
    /// An argument, such as x-message-ttl=60000
    #[arg(long = "arg", value_name = "NAME=VALUE", value_parser = pair)]
    arguments: Vec<Pair>,
}

impl Declared {
    fn body(&self) -> Value {
        let arguments = object(&self.arguments);
        json!({"durable": !self.transient, "auto_delete": self.auto_delete, "arguments": arguments})
    }
}

impl Declare {
    pub fn run(self, cx: &Context) -> Result {
        match self {
            Self::Queue { mut declared, kind } => {
                declared.arguments.extend(kind.map(|kind| ("x-queue-type".into(), kind.into())));
                cx.api.put(&route(&["queues", cx.vhost(), &declared.name]), &declared.body())
            }
            Self::Exchange { declared, kind, internal } => {
                let mut body = declared.body();
                (body["type"], body["internal"]) = (kind.into(), internal.into());
                cx.api.put(&route(&["exchanges", cx.vhost(), &declared.name]), &body)
            }
            Self::Vhost { name, description, default_queue_type } => {
                let given =
                    [("description", description), ("default_queue_type", default_queue_type)];
                let body = given.into_iter().filter_map(|(field, value)| Some((field, value?)));
                cx.api.put(&route(&["vhosts", &name]), &body.collect())
            }
        }
    }
}

#[derive(Subcommand)]
pub enum Delete {
    /// A queue, with its messages
    Queue {
        #[arg(value_parser = name())]
        name: String,
        /// Only if it has no messages
        #[arg(long)]
        if_empty: bool,
        /// Only if it has no consumers
        #[arg(long)]
        if_unused: bool,
    },
    /// An exchange, with its bindings
    Exchange {
        #[arg(value_parser = name())]
        name: String,
        /// Only if nothing is bound to it
        #[arg(long)]
        if_unused: bool,
    },
    /// A virtual host, with all that is in it
    Vhost {
        #[arg(value_parser = name())]
        name: String,
    },
}

impl Delete {
    pub fn run(self, cx: &Context) -> Result {
        cx.api.delete(&match self {
            Self::Queue { name, if_empty, if_unused } => route(&["queues", cx.vhost(), &name])
                .with("if-empty", if_empty)
                .with("if-unused", if_unused),
            Self::Exchange { name, if_unused } => {
                route(&["exchanges", cx.vhost(), &name]).with("if-unused", if_unused)
            }
            Self::Vhost { name } => route(&["vhosts", &name]),
        })
    }
}

#[derive(Args)]
pub struct Binding {
    /// The exchange that messages come from
    #[arg(value_parser = name())]
    exchange: String,
    /// The queue that they go to
    #[arg(value_parser = name())]
    destination: String,
    /// The routing key or pattern
    #[arg(default_value = "")]
    key: String,
    /// The destination is an exchange
    #[arg(long)]
    to_exchange: bool,
    /// An argument, such as x-match=all
    #[arg(long = "arg", value_name = "NAME=VALUE", value_parser = pair)]
    arguments: Vec<Pair>,
}

impl Binding {
    fn segments<'a>(&'a self, cx: &'a Context) -> Vec<&'a str> {
        let kind = if self.to_exchange { "e" } else { "q" };
        vec!["bindings", cx.vhost(), "e", &self.exchange, kind, &self.destination]
    }

    pub fn add(self, cx: &Context) -> Result {
        let body = json!({"routing_key": self.key, "arguments": object(&self.arguments)});
        cx.api.post(&route(&self.segments(cx)), &body).map(drop)
    }

    /// The API names a binding by a key of its own making, so that is looked up first.
    pub fn remove(self, cx: &Context) -> Result {
        let (mut segments, arguments) = (self.segments(cx), object(&self.arguments));
        let all = api::items(cx.api.get(&route(&segments))?);
        let found =
            all.iter().find(|it| it["routing_key"] == self.key && it["arguments"] == arguments);
        segments.push(found.and_then(|it| it["properties_key"].as_str()).ok_or_else(|| {
            let Self { exchange, destination, key, .. } = &self;
            Kind::NotFound.because(format!(
                "no binding from '{exchange}' to '{destination}' with key '{key}' and arguments {arguments}"
            ))
        })?);
        cx.api.delete(&route(&segments))
    }
}
