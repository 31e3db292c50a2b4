//! One connection of a link: logging in, asking for things, and closing.

use std::fmt::Display;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::time::timeout;

use super::Result;
use super::wire::Wire;
use crate::amqp::client::requests::{declare_queue, find_queue};
use crate::amqp::client::{Client, Content, Endpoint, Handler};
use crate::amqp::{Method, ReplyCode, Table};
use crate::auth::link_login;
use crate::catalog::{LinkUri, Login};
use crate::server::Handle;

/// The channel that messages travel on, and the one for declaring and binding.
pub const MESSAGES: u16 = 1;
pub const COMMANDS: u16 = 2;

/// How often heartbeats are looked after. The shortest interval is twice this.
pub const TICK: Duration = Duration::from_millis(500);
pub const ANSWER_TIME: Duration = Duration::from_secs(60);

/// On whose behalf a connection is made.
pub struct Dialer {
    pub broker: Handle,
    /// Whose rights it has in this broker. With nobody's, it has all.
    pub author: Option<Arc<str>>,
    /// What operators see it as.
    pub name: String,
    /// Where in a list of URIs it begins.
    pub first: usize,
}

pub struct End {
    pub wire: Wire,
    pub client: Client,
    pub output: Vec<u8>,
    /// The broker's cluster name, if it gave one.
    pub peer_name: Option<Vec<u8>>,
    pub vhost: String,
    /// Its URI without the secrets.
    pub shown: String,
    pub role: &'static str,
    pub is_blocked: bool,
    /// Whether the connection is beyond an orderly close.
    pub is_broken: bool,
}

/// The queue that a declare found or made, or that was deleted.
#[derive(Default)]
pub struct Declared {
    pub name: Vec<u8>,
    pub messages: u32,
    pub consumers: u32,
}

/// The code and the text with which a channel was closed.
pub type Refused = (u16, String);

/// Hears the broker while no message is expected.
struct Listener<'a> {
    output: &'a mut Vec<u8>,
    peer_name: &'a mut Option<Vec<u8>>,
    is_blocked: &'a mut bool,
    answer: &'a mut Option<std::result::Result<Declared, Refused>>,
}

impl Handler for Listener<'_> {
    fn output(&mut self) -> &mut Vec<u8> {
        self.output
    }

    fn method(&mut self, channel: u16, method: Method<'_>) {
        let answer = match method {
            Method::ConnectionStart { server_properties, .. } => {
                let name = server_properties.get(b"cluster_name").and_then(|it| it.as_bytes());
                return *self.peer_name = name.map(Into::into);
            }
            Method::ConnectionBlocked { .. } => return *self.is_blocked = true,
            Method::ConnectionUnblocked {} => return *self.is_blocked = false,
            Method::ChannelClose { reply_code, reply_text, .. } => {
                Err((reply_code, String::from_utf8_lossy(reply_text).into()))
            }
            Method::QueueDeclareOk { queue, message_count, consumer_count } => Ok(Declared {
                name: queue.into(),
                messages: message_count,
                consumers: consumer_count,
            }),
            Method::QueueDeleteOk { message_count } => {
                Ok(Declared { messages: message_count, ..Declared::default() })
            }
            _ if channel != 0 && method.name().ends_with("-ok") => Ok(Declared::default()),
            _ => return,
        };
        self.answer.get_or_insert(answer);
    }

    fn content(&mut self, _: &Content<'_>, _: u64, _: &[u8]) {}
}

impl End {
    /// Tries each URI.
    pub async fn open(dialer: &Dialer, role: &'static str, uris: &[LinkUri]) -> Result<Self> {
        let (first, mut errors) = (dialer.first % uris.len(), Vec::new());
        for uri in uris[first..].iter().chain(&uris[..first]) {
            let late = || Err(format!("{role} {}: no answer in time", uri.shown));
            match timeout(uri.timeout, Self::dial(dialer, role, uri))
                .await
                .unwrap_or_else(|_| late())
            {
                Ok(end) => return Ok(end),
                Err(error) => errors.push(error),
            }
        }
        errors.sort();
        Err(errors.join("; "))
    }

    async fn dial(dialer: &Dialer, role: &'static str, uri: &LinkUri) -> Result<Self> {
        if uri.is_local {
            let named = (uri.login == Login::Name).then_some(&*uri.endpoint.user);
            let (user, password) = match uri.login {
                Login::Password => (uri.endpoint.user.clone(), uri.endpoint.password.clone()),
                _ => link_login(dialer.author.as_deref().or(named)),
            };
            let endpoint = Endpoint { user, password, ..uri.endpoint.clone() };
            return Self::inside(dialer, role, endpoint, &uri.shown).await;
        }
        let wire = Wire::dial(&dialer.broker, uri).await;
        let wire = wire.map_err(|error| format!("{role} {}: {error}", uri.shown))?;
        let mut end = Self::new(wire, role, uri.endpoint.clone(), &uri.shown);
        if uri.login == Login::Certificate {
            end.client.mechanism = "EXTERNAL";
        }
        end.log_in(dialer).await
    }

    /// The end of a federation link that is in its own vhost.
    pub async fn downstream(dialer: &Dialer, vhost: &str) -> Result<Self> {
        let ((user, password), vhost) = (link_login(dialer.author.as_deref()), vhost.to_owned());
        let endpoint = Endpoint { user, password, vhost, ..Endpoint::default() };
        Self::inside(dialer, "downstream", endpoint, "amqp://").await
    }

    async fn inside(
        dialer: &Dialer,
        role: &'static str,
        endpoint: Endpoint,
        shown: &str,
    ) -> Result<Self> {
        let wire =
            Wire::to_shard(&dialer.broker).await.map_err(|error| format!("{role}: {error}"))?;
        Self::new(wire, role, Endpoint { heartbeat: Some(0), ..endpoint }, shown)
            .log_in(dialer)
            .await
    }

    fn new(wire: Wire, role: &'static str, endpoint: Endpoint, shown: &str) -> Self {
        let (mut output, vhost, shown) = (Vec::new(), endpoint.vhost.clone(), shown.into());
        let client = Client::new(endpoint.into(), &mut output);
        Self {
            wire,
            client,
            output,
            peer_name: None,
            vhost,
            shown,
            role,
            is_blocked: false,
            is_broken: false,
        }
    }

    async fn log_in(mut self, dialer: &Dialer) -> Result<Self> {
        self.client.name = Some(dialer.name.clone());
        self.listen(|client, _| client.is_open()).await?;
        for channel in [MESSAGES, COMMANDS] {
            self.call(channel, Method::ChannelOpen {}).await?;
        }
        Ok(self)
    }

    /// Says which end it was.
    pub fn blame(&self, error: impl Display) -> String {
        format!("{} {}: {error}", self.role, self.shown)
    }

    pub fn broken(&mut self, error: impl Display) -> String {
        self.is_broken = true;
        self.blame(error)
    }

    pub fn send(&mut self, channel: u16, method: Method<'_>) {
        method.encode(channel, &mut self.output);
    }

    /// Returns whether anything went.
    pub fn write(&mut self, cx: &mut Context<'_>) -> Result<bool> {
        self.wire.write(cx, &mut self.output).map_err(|error| self.broken(error))
    }

    pub fn is_flushed(&self) -> bool {
        self.output.is_empty() && self.wire.is_flushed()
    }

    /// Turns the outcome of a read into whether anything came.
    pub fn received(
        &mut self,
        read: std::io::Result<Option<std::result::Result<(), impl Display>>>,
    ) -> Result<bool> {
        let received = read.map_err(|error| self.broken(error))?.transpose();
        Ok(received.map_err(|error| self.broken(error))?.is_some())
    }

    pub fn tick(&mut self, now: Duration) -> Result {
        self.client.tick(now, &mut self.output).map_err(|error| self.broken(error))
    }

    /// Writes and reads until `is_done`, which is told whether a channel has answered.
    async fn listen(
        &mut self,
        is_done: impl Fn(&Client, bool) -> bool,
    ) -> Result<Option<std::result::Result<Declared, Refused>>> {
        let mut answer = None;
        poll_fn(|cx| {
            while !is_done(&self.client, answer.is_some()) {
                self.write(cx)?;
                let Self { wire, client, output, peer_name, is_blocked, .. } = self;
                let mut listener = Listener { output, peer_name, is_blocked, answer: &mut answer };
                let read = wire.read(cx, |bytes| client.receive(bytes, &mut listener));
                if !self.received(read)? {
                    return Poll::Pending;
                }
            }
            Poll::Ready(Ok(answer.take()))
        })
        .await
    }

    async fn ask(
        &mut self,
        channel: u16,
        method: Method<'_>,
    ) -> Result<std::result::Result<Declared, Refused>> {
        self.send(channel, method);
        let answer = timeout(ANSWER_TIME, self.listen(|_, is_answered| is_answered)).await;
        let answer = answer.map_err(|_| self.broken(format!("no answer to {}", method.name())))?;
        Ok(answer?.expect("it listened until there was one"))
    }

    pub async fn call(&mut self, channel: u16, method: Method<'_>) -> Result<Declared> {
        self.ask(channel, method).await?.map_err(|(_, text)| self.blame(text))
    }

    /// Makes a passive declare, and returns whether it found what it named.
    pub async fn finds(&mut self, method: Method<'_>) -> Result<bool> {
        self.tries(method, ReplyCode::NotFound).await
    }

    /// Asks for something that may be refused, which closes the channel, and opens that again.
    pub async fn offer(
        &mut self,
        method: Method<'_>,
    ) -> Result<std::result::Result<Declared, Refused>> {
        let answer = self.ask(COMMANDS, method).await?;
        if answer.is_err() {
            self.call(COMMANDS, Method::ChannelOpen {}).await?;
        }
        Ok(answer)
    }

    /// Returns whether the broker agreed. Only a refusal with that code is no error.
    pub async fn tries(&mut self, method: Method<'_>, refusal: ReplyCode) -> Result<bool> {
        match self.offer(method).await? {
            Err((code, text)) if code != refusal.code() => Err(self.blame(text)),
            answer => Ok(answer.is_ok()),
        }
    }

    /// Declares a queue unless there is one of that name, whatever its settings.
    pub async fn ensure_queue(
        &mut self,
        name: &str,
        flags: [bool; 2],
        arguments: Table<'_>,
    ) -> Result {
        if !self.finds(find_queue(name.as_bytes())).await? {
            self.call(COMMANDS, declare_queue(name.as_bytes(), flags, arguments)).await?;
        }
        Ok(())
    }

    /// Once this succeeds, the broker has acted on all that it was sent.
    pub async fn close(&mut self, within: Duration) -> Result {
        if self.is_broken {
            return Err(self.blame("the connection was cut"));
        }
        self.client.close(&mut self.output);
        let closed = timeout(within, self.listen(|client, _| client.is_closed())).await;
        closed.map_err(|_| self.broken("no answer to connection.close"))?.map(drop)
    }
}
