//! A blocking connection with pipelined requests, for all but the message traffic.

use std::fmt;
use std::io::{ErrorKind, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustls::ClientConfig;
use shardmq::amqp::client::{Client as AmqpClient, ClientError, Content, Handler};
use shardmq::amqp::{Ack, Method, Table};
use shardmq::host::tcp_socket;

use crate::Url;
use crate::client::Client;
use crate::plan::Plan;
use crate::session::{Role, Session, Sink};
use crate::stream::Stream;

/// Few enough that their replies fit in a socket's buffer while this side is still writing.
const MAX_OUTSTANDING: usize = 512;

/// How to reach the broker, and how long to wait for it.
#[derive(Clone)]
pub struct Dialer {
    pub url: Url,
    pub tls: Option<Arc<ClientConfig>>,
    pub timeout: Duration,
}

/// The broker answered a request by closing its channel or its connection.
#[derive(Debug)]
pub struct Refusal(pub(crate) String);

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Refusal {}

/// A `queue.declare-ok`.
pub struct Declared {
    pub name: Vec<u8>,
    pub message_count: u32,
}

pub struct Link {
    pub stream: Stream<TcpStream>,
    pub client: Client,
    inbox: Inbox,
}

#[derive(Default)]
struct Inbox {
    output: Vec<u8>,
    outstanding: usize,
    declared: Vec<(u16, Declared)>,
    deleted_messages: u64,
    product: String,
    /// The body of the latest probe, and how often it has arrived.
    probe: Option<(Vec<u8>, u32)>,
    failure: Option<anyhow::Error>,
}

/// The error that a method from the broker amounts to, if any.
pub fn failure(method: Method<'_>) -> Option<anyhow::Error> {
    match method {
        Method::ChannelClose { reply_code, reply_text, .. } => {
            let text = String::from_utf8_lossy(reply_text).replace(char::is_control, " ");
            Some(Refusal(format!("the broker closed a channel: {reply_code} {text}")).into())
        }
        Method::BasicCancel { .. } => Some(anyhow!("the broker cancelled a consumer")),
        _ => None,
    }
}

fn product(properties: Table<'_>) -> String {
    let text = |name: &str| properties.get(name.as_bytes())?.as_bytes();
    // shardmq gives RabbitMQ's product and version, for the sake of clients that depend on them.
    let words = match text("shardmq_version") {
        Some(version) => [&b"shardmq"[..], version],
        None => ["product", "version"].map(|name| text(name).unwrap_or(b"unknown")),
    };
    words.map(|word| word.escape_ascii().to_string()).join(" ")
}

impl Handler for Inbox {
    fn output(&mut self) -> &mut Vec<u8> {
        &mut self.output
    }

    fn method(&mut self, channel: u16, method: Method<'_>) {
        match method {
            Method::ConnectionStart { server_properties, .. } => {
                self.product = product(server_properties);
            }
            Method::QueueDeclareOk { queue, message_count, .. } => {
                self.declared.push((channel, Declared { name: queue.to_vec(), message_count }));
            }
            Method::QueueDeleteOk { message_count } => {
                self.deleted_messages += u64::from(message_count);
            }
            _ => self.failure = self.failure.take().or(failure(method)),
        }
        self.outstanding = self.outstanding.saturating_sub((channel != 0).into());
    }

    fn content(&mut self, content: &Content<'_>, offset: u64, piece: &[u8]) {
        let Some((probe, arrivals)) = &mut self.probe else { return self.delivery(piece, None) };
        let end = offset as usize + piece.len();
        if end as u64 == content.body_size {
            *arrivals += u32::from(probe.get(offset as usize..) == Some(piece));
            let ack = Ack { delivery_tag: content.delivery_tag, multiple: false };
            self.output.extend(ack.encode(content.channel));
        }
    }
}

impl Sink for Inbox {
    fn output(&mut self) -> &mut Vec<u8> {
        &mut self.output
    }

    fn delivery(&mut self, _: &[u8], _: Option<&'static str>) {
        self.failure = Some(anyhow!("a message arrived that this run did not publish"));
    }

    fn answer(&mut self, _: u64, _: bool) {
        self.failure = Some(anyhow!("a confirm arrived before any publish"));
    }
}

impl Dialer {
    /// Opens a connection with channel 1.
    pub fn open(&self) -> Result<Link> {
        Ok(self.open_all([1])?.remove(0))
    }

    /// Opens a connection for each number of channels, with their handshakes overlapped.
    pub fn open_all(&self, channels: impl IntoIterator<Item = u16>) -> Result<Vec<Link>> {
        let channels: Vec<u16> = channels.into_iter().collect();
        let open = || {
            let endpoint = Arc::new(self.url.endpoint.clone());
            let mut links = self.log_in(&channels, |_, output| {
                Ok(Client::Amqp(AmqpClient::new(endpoint.clone(), output)))
            })?;
            for (link, &count) in links.iter_mut().zip(&channels) {
                let most = link.client.channel_max();
                ensure!(count <= most, "the broker allows only {most} channels on a connection");
                (1..=count)
                    .try_for_each(|channel| link.request(channel, Method::ChannelOpen {}))?;
            }
            settle_all(&mut links)?;
            Ok(links)
        };
        open().with_context(|| format!("cannot connect to {}", self.url))
    }

    /// Opens an MQTT or STOMP connection for each role, with their handshakes overlapped.
    pub fn open_sessions(&self, plan: &Plan, roles: &[Role]) -> Result<Vec<Link>> {
        let links = self.log_in(roles, |role, output| {
            let session = Session::new(plan, &self.url.endpoint, role.clone(), output)?;
            Ok(Client::Session(Box::new(session)))
        });
        links.with_context(|| format!("cannot connect to {}", self.url))
    }

    fn log_in<T>(
        &self,
        each: &[T],
        start: impl Fn(&T, &mut Vec<u8>) -> Result<Client>,
    ) -> Result<Vec<Link>> {
        let links = each.iter().map(|one| self.connect(|output| start(one, output)));
        let mut links = links.collect::<Result<Vec<_>>>()?;
        while links.iter().any(|link| !link.client.is_open()) {
            links.iter_mut().filter(|link| !link.client.is_open()).try_for_each(Link::step)?;
        }
        Ok(links)
    }

    fn connect(&self, start: impl FnOnce(&mut Vec<u8>) -> Result<Client>) -> Result<Link> {
        let endpoint = &self.url.endpoint;
        let stream = dial(&endpoint.host, endpoint.port)?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(self.timeout))?;
        stream.set_write_timeout(Some(self.timeout))?;
        let stream = Stream::open(stream, self.tls.as_ref(), &self.url)?;
        let mut inbox = Inbox::default();
        let client = start(&mut inbox.output)?;
        let mut link = Link { stream, client, inbox };
        link.flush()?;
        Ok(link)
    }

    /// For connections that nobody will tend.
    pub fn without_heartbeats(&self) -> Self {
        let mut dialer = self.clone();
        dialer.url.endpoint.heartbeat = Some(0);
        dialer
    }
}

impl Link {
    /// The broker's name and version.
    pub fn product(&self) -> &str {
        match &self.client {
            Client::Amqp(_) => &self.inbox.product,
            Client::Session(session) => session.product(),
        }
    }

    /// For frames that have no reply.
    pub fn output(&mut self) -> &mut Vec<u8> {
        &mut self.inbox.output
    }

    /// From now on, acknowledges every delivery and counts those with this body.
    pub fn expect_probe(&mut self, body: Vec<u8>) {
        self.inbox.probe = Some((body, 0));
    }

    pub fn probes(&self) -> u32 {
        self.inbox.probe.as_ref().map_or(0, |(_, arrivals)| *arrivals)
    }

    /// How many messages were in the queues that this link has deleted.
    pub fn deleted_messages(&self) -> u64 {
        self.inbox.deleted_messages
    }

    /// Queues a method that has a reply, without waiting for it.
    pub fn request(&mut self, channel: u16, method: Method<'_>) -> Result<()> {
        if self.inbox.outstanding >= MAX_OUTSTANDING {
            self.settle()?;
        }
        method.encode(channel, &mut self.inbox.output);
        self.inbox.outstanding += 1;
        Ok(())
    }

    /// Sends a method on channel 1 and waits for its reply.
    pub fn call(&mut self, method: Method<'_>) -> Result<()> {
        self.request(1, method)?;
        self.settle()
    }

    /// Waits for the replies to all requests.
    pub fn settle(&mut self) -> Result<()> {
        self.flush()?;
        while self.inbox.outstanding > 0 {
            self.step()?;
        }
        Ok(())
    }

    /// The queues declared since the last call, by channel and then in the order of the requests.
    pub fn take_declared(&mut self) -> Vec<Declared> {
        self.inbox.declared.sort_by_key(|(channel, _)| *channel);
        self.inbox.declared.drain(..).map(|(_, declared)| declared).collect()
    }

    /// How many messages the queues declared since the last call have ready.
    pub fn take_messages(&mut self) -> u64 {
        self.take_declared().iter().map(|queue| u64::from(queue.message_count)).sum()
    }

    fn flush(&mut self) -> Result<()> {
        let written = self.stream.write_all(&self.inbox.output);
        written.and_then(|()| self.stream.flush()).context("cannot write to the broker")?;
        self.inbox.output.clear();
        Ok(())
    }

    /// Waits for one read, and sends what answers it.
    fn step(&mut self) -> Result<()> {
        let mut buffer = vec![0; 4096];
        let len = match self.stream.read(&mut buffer) {
            Ok(None) => bail!("the broker dropped the connection"),
            Ok(Some((len, _))) => len,
            Err(error) if error.kind() == ErrorKind::Interrupted => 0,
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                bail!("the broker did not answer within --timeout")
            }
            Err(error) => return Err(error).context("cannot read from the broker"),
        };
        let was_open = self.client.is_open();
        let received = match &mut self.client {
            Client::Amqp(client) => match client.receive(&buffer[..len], &mut self.inbox) {
                Err(error @ ClientError::Closed { .. }) if was_open => {
                    Err(Refusal(error.to_string()).into())
                }
                other => other.map_err(Into::into),
            },
            Client::Session(session) => session.receive(&buffer[..len], &mut self.inbox),
        };
        let flushed = self.flush();
        received?;
        self.inbox.failure.take().map_or(flushed, Err)
    }

    pub fn close(self) -> Result<()> {
        close_all(vec![self])
    }
}

/// Sends on all links before it waits for any.
pub fn settle_all(links: &mut [Link]) -> Result<()> {
    links.iter_mut().try_for_each(Link::flush)?;
    links.iter_mut().try_for_each(Link::settle)
}

pub fn close_all(mut links: Vec<Link>) -> Result<()> {
    for link in &mut links {
        link.client.close(&mut link.inbox.output);
        link.flush()?;
    }
    for mut link in links {
        while !link.client.is_closed() {
            link.step()?;
        }
    }
    Ok(())
}

/// Tries each of the host's addresses.
fn dial(host: &str, port: u16) -> std::io::Result<TcpStream> {
    let mut outcome = Err(std::io::ErrorKind::AddrNotAvailable.into());
    for address in (host, port).to_socket_addrs()? {
        let connect =
            || tcp_socket(address).and_then(|it| it.connect(&address.into()).map(|()| it));
        outcome = outcome.or_else(|_| connect());
    }
    outcome.map(Into::into)
}
