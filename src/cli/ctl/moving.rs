//! `move` and `replay`, which take as many requests as the queue is deep.

use clap::{ArgGroup, Args, value_parser};
use serde_json::{Value, json};

use super::api::route;
use super::messages::exchange_name;
use super::{Context, Failure, Kind, Result, name, output};

/// What the API allows.
const MOST_PER_CALL: u64 = 100_000;

/// Less, so that progress shows and an interruption soon takes effect.
const COUNT_PER_CALL: u64 = MOST_PER_CALL / 10;

#[derive(Args)]
pub struct Source {
    /// The queue to take messages from
    #[arg(value_parser = name())]
    queue: String,
    /// The most messages to take [default: all that are there at the start]
    #[arg(long, short = 'n', value_name = "N", value_parser = value_parser!(u64).range(1..))]
    count: Option<u64>,
}

#[derive(Args)]
#[command(group = ArgGroup::new("where").required(true))]
#[command(override_usage = "shardmq ctl move [OPTIONS] <QUEUE> <DESTINATION>
       shardmq ctl move [OPTIONS] <QUEUE> --exchange <NAME> --key <KEY>")]
pub struct Move {
    #[command(flatten)]
    source: Source,
    /// The queue to put them in
    #[arg(group = "where", value_parser = name())]
    destination: Option<String>,
    /// Publish them to this exchange instead
    #[arg(long, short, group = "where", value_name = "NAME", requires = "key")]
    exchange: Option<String>,
    /// The routing key for that
    #[arg(long, short, conflicts_with = "destination")]
    key: Option<String>,
}

impl Move {
    pub fn run(self, cx: &Context) -> Result {
        let request = match self.exchange {
            Some(exchange) => {
                json!({"exchange": exchange_name(&exchange), "routing_key": self.key})
            }
            None => json!({"queue": self.destination}),
        };
        self.source.drain(cx, "move", request)
    }
}

impl Source {
    pub fn replay(self, cx: &Context) -> Result {
        self.drain(cx, "replay", json!({}))
    }

    /// Takes no more than the depth at the start, or messages that come back would keep it going.
    fn drain(self, cx: &Context, action: &str, mut request: Value) -> Result {
        let depth =
            cx.api.get(&route(&["queues", cx.vhost(), &self.queue]))?["messages_ready"].as_u64();
        let mut remaining = depth.unwrap_or(0);
        let wanted = remaining.min(self.count.unwrap_or(u64::MAX));
        let (route, progress) =
            (route(&["queues", cx.vhost(), &self.queue, action]), output::progress(wanted));
        let (mut moved, mut failure) = (0, None);
        while moved < wanted {
            // Each call must first pass those that the earlier ones have left.
            let most = if failure.is_some() { MOST_PER_CALL } else { COUNT_PER_CALL };
            let asked = (wanted - moved).min(most);
            request["count"] = asked.into();
            let answer = match cx.api.post(&route, &request) {
                Ok(answer) => answer,
                Err(error) if moved == 0 => return Err(error),
                Err(error) => {
                    failure = Some(error);
                    break;
                }
            };
            let step = answer["moved"].as_u64().unwrap_or(0);
            (moved, remaining) = (moved + step, answer["remaining"].as_u64().unwrap_or(0));
            progress.set_position(moved);
            failure = answer["stopped"].as_str().map(|why| Kind::Other.because(why));
            if step < asked {
                break;
            }
        }
        drop(progress);
        let stopped = failure.as_ref().map(|Failure { text, .. }| text);
        let json = json!({"moved": moved, "remaining": remaining, "stopped": stopped});
        let reported =
            cx.output.report(&json, format_args!("{moved} moved, {remaining} remaining"));
        failure.map_or(reported, Err)
    }
}
