//! `publish`, `get`, `peek` and `purge`.

use std::borrow::Cow;
use std::ffi::OsString;
use std::fmt::Write;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use clap::{Args, value_parser};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::api::{Api, route};
use super::input::{self, Pair, object, pair};
use super::output::{self, JsonArray, escaped, shown};
use super::{Context, Kind, Result, name};

const PEEK_PAGE_SIZE: u64 = 100;
const MESSAGES_PER_WRITE: usize = 100;

/// The properties that are not text.
const NUMBERS: [&str; 3] = ["delivery_mode", "priority", "timestamp"];

#[derive(Args)]
pub struct Publish {
    /// The routing key, which without --exchange is a queue's name
    key: String,
    /// The body [default: standard input]
    body: Option<OsString>,
    /// Take the body from a file
    #[arg(long, conflicts_with = "body", default_value = "-", hide_default_value = true)]
    file: PathBuf,
    /// The exchange to publish to
    #[arg(long, short, value_name = "NAME", default_value = "amq.default")]
    exchange: String,
    /// Do not keep it over a restart
    #[arg(long)]
    transient: bool,
    /// A header
    #[arg(long = "header", value_name = "NAME=VALUE", value_parser = pair)]
    headers: Vec<Pair>,
    /// A property, such as content_type=text/plain or priority=3
    #[arg(long = "property", value_name = "NAME=VALUE", value_parser = property)]
    properties: Vec<Pair>,
}

fn property(text: &str) -> std::result::Result<Pair, &'static str> {
    let (name, value) = pair(text)?;
    let value = if NUMBERS.contains(&&*name) { value } else { text[name.len() + 1..].into() };
    Ok((name, value))
}

/// What the API calls an exchange.
pub fn exchange_name(name: &str) -> &str {
    if name.is_empty() { "amq.default" } else { name }
}

impl Publish {
    pub fn run(self, cx: &Context) -> Result {
        let body = self.body.map_or_else(|| input::read(&self.file), |body| Ok(body.into_vec()))?;
        let mut properties = vec![("delivery_mode".into(), json!(2 - u8::from(self.transient)))];
        if !self.headers.is_empty() {
            properties.push(("headers".into(), object(&self.headers)));
        }
        properties.extend(self.properties);
        let message = json!({
            "routing_key": self.key,
            "properties": object(&properties),
            "payload": STANDARD.encode(body),
            "payload_encoding": "base64",
        });
        let route = route(&["exchanges", cx.vhost(), exchange_name(&self.exchange), "publish"]);
        if cx.api.post(&route, &message)?["routed"] != true {
            return Err(Kind::NotFound.because("the message was routed to no queue"));
        }
        Ok(())
    }
}

#[derive(Args)]
pub struct Get {
    #[arg(value_parser = name())]
    queue: String,
    /// The most messages to take
    #[arg(long, short = 'n', value_name = "N", default_value_t = 1)]
    #[arg(value_parser = value_parser!(u64).range(1..))]
    count: u64,
    /// Put them back afterwards, marked as redelivered
    #[arg(long)]
    requeue: bool,
}

impl Get {
    pub fn run(self, cx: &Context) -> Result {
        let ackmode = format!("ack_requeue_{}", self.requeue);
        let request = json!({"count": self.count, "ackmode": ackmode, "encoding": "auto"});
        let route = route(&["queues", cx.vhost(), &self.queue, "get"]);
        let answer = cx.api.send("POST", &route, request.to_string().as_bytes())?;
        let (mut printer, messages) = (Printer::new(cx), cx.api.parse::<Vec<_>>(&answer)?);
        let printed = printer.print(&messages).and_then(|()| printer.end());
        printed.map_err(|failure| match messages.len() {
            taken @ 1.. if !self.requeue => Kind::Other.because(format!(
                "took {taken} messages, and could not print them all: {}",
                failure.text
            )),
            _ => failure,
        })
    }
}

#[derive(Args)]
pub struct Peek {
    #[arg(value_parser = name())]
    queue: String,
    /// The most messages to show
    #[arg(long, short = 'n', value_name = "N", default_value_t = 10)]
    #[arg(value_parser = value_parser!(u64).range(1..))]
    count: u64,
    /// Show this many bytes of each body at most
    #[arg(long, value_name = "BYTES", default_value_t = 50_000)]
    truncate: u64,
}

impl Peek {
    pub fn run(self, cx: &Context) -> Result {
        let route =
            route(&["queues", cx.vhost(), &self.queue, "messages"]).with("truncate", self.truncate);
        let route = route.with("page_size", self.count.min(PEEK_PAGE_SIZE));
        let (mut printer, progress, mut left) = (Printer::new(cx), output::progress(0), self.count);
        for page in 1_u64.. {
            let answer = cx.api.send("GET", &route.clone().with("page", page), b"")?;
            let Page { items: mut messages, page_count, total_count } = cx.api.parse(&answer)?;
            progress.set_length(total_count.min(self.count));
            messages.truncate(left.try_into().unwrap_or(usize::MAX));
            left -= messages.len() as u64;
            progress.suspend(|| printer.print(&messages))?;
            progress.set_position(self.count - left);
            if page >= page_count || left == 0 {
                break;
            }
        }
        drop(progress);
        printer.end()
    }
}

#[derive(Deserialize)]
struct Page<'a> {
    #[serde(borrow)]
    items: Vec<&'a RawValue>,
    page_count: u64,
    total_count: u64,
}

#[derive(Deserialize)]
struct Message<'a> {
    #[serde(borrow)]
    exchange: Cow<'a, str>,
    #[serde(borrow)]
    routing_key: Cow<'a, str>,
    #[serde(borrow)]
    payload: Cow<'a, str>,
    payload_bytes: u64,
    payload_encoding: &'a str,
    redelivered: bool,
    properties: Value,
}

/// A body fits no table, so for people each message is a heading and then its body.
struct Printer<'a> {
    api: &'a Api,
    json: Option<JsonArray>,
    printed: usize,
}

impl<'a> Printer<'a> {
    fn new(cx: &'a Context) -> Self {
        Self { api: &cx.api, json: cx.output.json.then(JsonArray::default), printed: 0 }
    }

    fn print(&mut self, messages: &[&RawValue]) -> Result {
        for some in messages.chunks(MESSAGES_PER_WRITE) {
            match &mut self.json {
                Some(array) => array.extend(some)?,
                None => output::write(self.describe(some)?.as_bytes())?,
            }
        }
        Ok(())
    }

    fn describe(&mut self, messages: &[&RawValue]) -> Result<String> {
        let mut text = String::new();
        for message in messages {
            let message: Message = self.api.parse(message.get().as_bytes())?;
            self.printed += 1;
            let [exchange, key, body] =
                [&message.exchange, &message.routing_key, &message.payload].map(|it| escaped(it));
            let (bytes, properties) = (message.payload_bytes, shown(&message.properties));
            let again = if message.redelivered { ", redelivered" } else { "" };
            let coded = if message.payload_encoding == "base64" { ", in Base64" } else { "" };
            let heading = format!(
                "#{} exchange '{exchange}', key '{key}'{again}, {bytes} bytes{coded}  {properties}",
                self.printed
            );
            _ = writeln!(text, "{}\n{body}", heading.trim_end());
        }
        Ok(text)
    }

    fn end(self) -> Result {
        match self.json {
            Some(array) => array.end(),
            None if self.printed == 0 => output::line("no messages"),
            None => Ok(()),
        }
    }
}

#[derive(Args)]
pub struct Purge {
    #[arg(value_parser = name())]
    queue: String,
}

impl Purge {
    pub fn run(self, cx: &Context) -> Result {
        let route = route(&["queues", cx.vhost(), &self.queue, "contents"]);
        output::while_spinning("purging", || cx.api.delete(&route))
    }
}
