//! `shovels` and `federation`.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use serde_json::{Value, json};

use super::api::{self, Route, route};
use super::input::{self, Pair, pair};
use super::listing::Things;
use super::{Context, Kind, Result, name};

#[derive(Subcommand)]
pub enum Shovels {
    /// List the shovels and their states
    List,
    /// Add or replace a shovel
    Set(Definition),
    /// Close a shovel's connections and open them again
    Restart(Named),
    /// Delete a shovel
    Clear(Named),
}

#[derive(Subcommand)]
pub enum Federation {
    /// List the links and their states
    List,
    /// Add or replace an upstream, which a policy's federation-upstream then puts to use
    SetUpstream(Definition),
    /// Delete an upstream
    ClearUpstream(Named),
    /// Add or replace a set of upstreams
    SetGroup {
        #[command(flatten)]
        set: Named,
        /// Its members
        #[arg(required = true)]
        upstreams: Vec<String>,
    },
    /// Delete a set of upstreams
    ClearGroup(Named),
    /// Close a link's connections and open them again
    Restart {
        /// From the list
        #[arg(value_parser = name())]
        id: String,
    },
}

#[derive(Args)]
pub struct Named {
    #[arg(value_parser = name())]
    name: String,
}

#[derive(Args)]
pub struct Definition {
    #[command(flatten)]
    named: Named,
    /// Its keys, such as src-queue=orders or uri=amqp://host
    #[arg(value_name = "NAME=VALUE", value_parser = pair, required_unless_present = "file")]
    keys: Vec<Pair>,
    /// More keys as a JSON object, which keeps a password off the command line; - is standard input
    #[arg(long)]
    file: Option<PathBuf>,
}

impl Named {
    fn route(&self, cx: &Context, component: &str) -> Route {
        route(&["parameters", component, cx.vhost(), &self.name])
    }
}

impl Definition {
    fn put(self, cx: &Context, component: &str) -> Result {
        let text = self.file.map(|file| input::read(&file)).transpose()?;
        let mut value: serde_json::Map<String, Value> =
            serde_json::from_slice(text.as_deref().unwrap_or(b"{}")).map_err(|error| {
                Kind::Usage
                    .because(format!("the file is no JSON object: see line {}", error.line()))
            })?;
        value.extend(self.keys);
        cx.api.put(&self.named.route(cx, component), &json!({"value": value}))
    }
}

impl Shovels {
    pub fn run(self, cx: &Context) -> Result {
        match self {
            Self::List => Things::Shovels.list(cx),
            Self::Set(definition) => definition.put(cx, "shovel"),
            Self::Restart(Named { name }) => {
                cx.api.delete(&route(&["shovels", "vhost", cx.vhost(), &name, "restart"]))
            }
            Self::Clear(shovel) => cx.api.delete(&shovel.route(cx, "shovel")),
        }
    }
}

impl Federation {
    pub fn run(self, cx: &Context) -> Result {
        const UPSTREAM: &str = "federation-upstream";
        const SET: &str = "federation-upstream-set";
        match self {
            Self::List => Things::FederationLinks.list(cx),
            Self::SetUpstream(definition) => definition.put(cx, UPSTREAM),
            Self::ClearUpstream(upstream) => cx.api.delete(&upstream.route(cx, UPSTREAM)),
            Self::SetGroup { set, upstreams } => {
                let members = Vec::from_iter(upstreams.iter().map(|it| json!({"upstream": it})));
                cx.api.put(&set.route(cx, SET), &json!({"value": members}))
            }
            Self::ClearGroup(set) => cx.api.delete(&set.route(cx, SET)),
            Self::Restart { id } => {
                let links = api::items(cx.api.get(&route(&["federation-links"]))?);
                let link = links.iter().find(|link| link["id"] == *id);
                let link =
                    link.ok_or_else(|| Kind::NotFound.because(format!("no link has the id {id}")))?;
                let [vhost, node] =
                    ["vhost", "node"].map(|field| link[field].as_str().unwrap_or(""));
                cx.api.delete(&route(&["federation-links", "vhost", vhost, &id, node, "restart"]))
            }
        }
    }
}
