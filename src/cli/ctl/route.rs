//! `route`: where a message would go, and why.

use clap::Args;
use serde_json::{Value, json};

use super::api::route;
use super::input::{Pair, object, pair};
use super::messages::exchange_name;
use super::output::shown;
use super::{Context, Kind, Result};

#[derive(Args)]
pub struct Route {
    exchange: String,
    /// The routing key
    #[arg(default_value = "", hide_default_value = true)]
    key: String,
    /// A header
    #[arg(long = "header", value_name = "NAME=VALUE", value_parser = pair)]
    headers: Vec<Pair>,
}

impl Route {
    pub fn run(self, cx: &Context) -> Result {
        let properties = json!({"headers": object(&self.headers)});
        let path = route(&["exchanges", cx.vhost(), exchange_name(&self.exchange), "route"]);
        let message = json!({"routing_key": self.key, "properties": properties});
        let answer = cx.api.post(&path, &message)?;
        let mut lines = Vec::from_iter(each(&answer["steps"]).flat_map(step));
        let (count, listed) = (&answer["queue_count"], each(&answer["queues"]).count());
        let more = if *count == listed { "" } else { ",…" };
        lines.push(format!("queues ({count}): {}{more}", shown(&answer["queues"])));
        cx.output.report(&answer, lines.join("\n").trim_end())?;
        if answer["routed"] != true {
            return Err(Kind::NotFound.because("the message would be routed to no queue"));
        }
        Ok(())
    }
}

fn each(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn step(step: &Value) -> Vec<String> {
    let [name, kind, followed, all, alternate, delay] =
        ["exchange", "type", "followed_count", "binding_count", "alternate_exchange", "delay_ms"]
            .map(|field| shown(&step[field]));
    let outcome = match () {
        () if name.is_empty() => "each key names a queue".into(),
        () if !delay.is_empty() => format!("holds the message for {delay} ms"),
        () if !alternate.is_empty() => format!("no binding matches, so on to '{alternate}'"),
        () => format!("follows {followed} of {all} bindings"),
    };
    let bindings = each(&step["followed"]).map(|binding| {
        let [key, kind, destination, arguments] =
            ["routing_key", "destination_type", "destination", "arguments"]
                .map(|field| shown(&binding[field]));
        format!("  '{key}' -> {kind} '{destination}' {arguments}").trim_end().to_owned()
    });
    let heading = format!("exchange '{}' ({kind}): {outcome}", exchange_name(&name));
    [heading].into_iter().chain(bindings).collect()
}
