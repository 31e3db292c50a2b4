//! The clients: a connection with one channel for each consumer, and one that publishes.

use std::collections::BTreeMap;
use std::mem::take;
use std::sync::Arc;

use super::books::{Answer, Seen, Sent};
use super::stage::Stage;
use super::topology::{DELAYED_EXCHANGE, WATCHED, publication};
use crate::amqp::client::{Client, Content, Endpoint, Handler, requests};
use crate::amqp::{Method, Properties, TableBuf, Value};
use crate::simulation::actions::Verdict;
use crate::simulation::cluster::{SocketId, Traffic};
use crate::simulation::model::body;

#[derive(Clone, Copy, Debug)]
pub struct Consumer {
    pub queue: usize,
    /// Zero is unlimited.
    pub prefetch: u16,
    pub priority: i64,
}

pub struct Peer {
    socket: Option<SocketId>,
    client: Client,
    /// Frames that wait for the handshake.
    unsent: Vec<u8>,
    pub closing: bool,
    pub consumer: Option<Consumer>,
    /// Messages by delivery tag, and by publish number.
    pub held: BTreeMap<u64, usize>,
    unconfirmed: BTreeMap<u64, usize>,
    published: u64,
    /// The answer to the latest declare.
    pub depth: Option<u32>,
}

impl Peer {
    pub fn is_live(&self) -> bool {
        self.socket.is_some() && !self.closing
    }

    pub fn is_answered(&self) -> bool {
        self.socket.is_none() || (!self.closing && self.unconfirmed.is_empty())
    }

    pub fn has_room(&self) -> bool {
        self.consumer.is_some_and(|c| c.prefetch == 0 || self.held.len() < c.prefetch.into())
    }
}

enum Heard {
    Answer { through: u64, multiple: bool, answer: Answer },
    Depth(u32),
    Delivery(u64, Seen),
    Closed(String),
    Farewell,
}

#[derive(Default)]
struct Listener {
    output: Vec<u8>,
    heard: Vec<Heard>,
}

impl Handler for Listener {
    fn output(&mut self) -> &mut Vec<u8> {
        &mut self.output
    }

    fn method(&mut self, _: u16, method: Method<'_>) {
        self.heard.push(match method {
            Method::BasicAck { delivery_tag: through, multiple } => {
                Heard::Answer { through, multiple, answer: Answer::Confirmed }
            }
            Method::BasicNack { delivery_tag: through, multiple, .. } => {
                Heard::Answer { through, multiple, answer: Answer::Refused }
            }
            Method::QueueDeclareOk { message_count, .. } => Heard::Depth(message_count),
            Method::ChannelClose { reply_text, .. } => {
                Heard::Closed(reply_text.escape_ascii().to_string())
            }
            Method::ConnectionCloseOk {} => Heard::Farewell,
            _ => return,
        });
    }

    fn content(&mut self, content: &Content<'_>, offset: u64, piece: &[u8]) {
        let seen = Seen::of(content);
        let whole = body(seen.id, content.body_size as usize);
        assert!(whole[offset as usize..].starts_with(piece), "{seen:?} is corrupted");
        if offset as usize + piece.len() == whole.len() {
            self.heard.push(Heard::Delivery(content.delivery_tag, seen));
        }
    }
}

impl Stage {
    fn connect(&mut self, consumer: Option<Consumer>) -> usize {
        let (id, mut greeting) = (self.peers.len(), Vec::new());
        let socket = self.cluster.connect(self.rng.usize(..self.cluster.shard_count()), id);
        let endpoint = Endpoint { heartbeat: Some(0), ..Endpoint::default() };
        self.peers.push(Peer {
            socket: Some(socket),
            client: Client::new(Arc::new(endpoint), &mut greeting),
            unsent: Vec::new(),
            closing: false,
            consumer,
            held: BTreeMap::new(),
            unconfirmed: BTreeMap::new(),
            published: 0,
            depth: None,
        });
        self.cluster.send(socket, &greeting);
        self.send(id, Method::ChannelOpen {});
        id
    }

    pub fn write(&mut self, id: usize, frames: &[u8]) {
        let peer = &mut self.peers[id];
        peer.unsent.extend_from_slice(frames);
        if let Some(socket) = peer.socket.filter(|_| peer.client.is_open()) {
            self.cluster.send(socket, &take(&mut peer.unsent));
        }
    }

    pub fn send(&mut self, id: usize, method: Method<'_>) {
        let mut frame = Vec::new();
        method.encode(1, &mut frame);
        self.write(id, &frame);
    }

    pub fn publisher(&mut self) -> usize {
        let known = self.peers.iter().position(|peer| peer.is_live() && peer.consumer.is_none());
        known.unwrap_or_else(|| {
            let id = self.connect(None);
            self.send(id, Method::ConfirmSelect { nowait: false });
            id
        })
    }

    /// Enters a message in the books, and returns the frames that the publisher must send.
    pub fn enter(&mut self, mut sent: Sent) -> Vec<u8> {
        let (publisher, id) = (self.publisher(), self.books.messages.len());
        let headers =
            sent.delay_ms.map(|ms| TableBuf::new().with("x-delay", Value::I64(ms as i64)));
        let expiration = sent.ttl_ms.map(|ms| ms.to_string());
        let properties = Properties {
            headers: headers.as_ref().map(TableBuf::as_table),
            delivery_mode: sent.persistent.then_some(2),
            priority: Some(sent.priority),
            expiration: expiration.as_deref().map(str::as_bytes),
            timestamp: Some(id as u64),
            ..Properties::default()
        };
        let exchange = if sent.delay_ms.is_some() { DELAYED_EXCHANGE } else { "" };
        let key = &self.specs[sent.queue].name;
        let frames = publication(exchange, key, &properties.to_vec(), body(id, sent.len));
        let peer = &mut self.peers[publisher];
        peer.published += 1;
        peer.unconfirmed.insert(peer.published, id);
        sent.at_ms = self.cluster.unix_ms();
        self.books.enter(sent);
        frames
    }

    pub fn publish(&mut self, sent: Sent) {
        let (frames, publisher) = (self.enter(sent), self.publisher());
        self.write(publisher, &frames);
    }

    pub fn consume(&mut self, consumer: Consumer) -> usize {
        let (id, name) = (self.connect(Some(consumer)), self.specs[consumer.queue].name.clone());
        self.books.consumed.insert(consumer.queue);
        self.send(id, requests::qos(consumer.prefetch));
        let table = TableBuf::new().with("x-priority", Value::I64(consumer.priority));
        self.send(id, requests::consume(name.as_bytes(), "", false, table.as_table()));
        id
    }

    pub fn consumers_of(&self, queue: usize) -> impl Iterator<Item = &Peer> {
        let takes = move |peer: &&Peer| peer.consumer.is_some_and(|it| it.queue == queue);
        self.peers.iter().filter(|peer| peer.is_live()).filter(takes)
    }

    /// From here on, nothing may reach the watched queue late.
    pub fn watch(&mut self) {
        self.books.excused_until_ms = u64::MAX;
        if self.consumers_of(WATCHED).next().is_none() {
            self.consume(Consumer { queue: WATCHED, prefetch: 0, priority: 0 });
        }
        self.run();
        self.books.excused_until_ms = self.cluster.unix_ms();
    }

    pub fn settle(&mut self, id: usize, delivery_tag: u64, multiple: bool, verdict: Verdict) {
        let method = match verdict {
            Verdict::Ack => Method::BasicAck { delivery_tag, multiple },
            _ => Method::BasicNack { delivery_tag, multiple, requeue: verdict == Verdict::Requeue },
        };
        self.send(id, method);
        let tags = if multiple { 0 } else { delivery_tag }..=delivery_tag;
        for (_, message) in self.peers[id].held.extract_if(tags, |_, _| true) {
            self.books.let_go(message, verdict == Verdict::Ack);
        }
    }

    /// The broker is about to take back all that the peer holds.
    pub fn release(&mut self, id: usize) {
        take(&mut self.peers[id].held).into_values().for_each(|it| self.books.let_go(it, false));
    }

    pub fn close(&mut self, id: usize) {
        let (peer, mut frame) = (&mut self.peers[id], Vec::new());
        if let Some(socket) = peer.socket.filter(|_| peer.client.is_open() && !peer.closing) {
            peer.closing = true;
            peer.client.close(&mut frame);
            self.cluster.send(socket, &frame);
            self.release(id);
        }
    }

    /// Lets the clients read all that has been written.
    pub fn hear(&mut self) {
        while let Some((id, traffic)) = self.cluster.traffic.pop_front() {
            let (peer, mut listener) = (&mut self.peers[id], Listener::default());
            let Traffic::Bytes(bytes) = traffic else {
                assert!(peer.closing || self.faulty, "a connection was dropped for nothing");
                peer.socket = None;
                self.release(id);
                continue;
            };
            if let Err(error) = peer.client.receive(&bytes, &mut listener) {
                assert!(peer.closing || self.faulty, "{error}");
                peer.closing = true;
            }
            peer.socket.inspect(|socket| self.cluster.send(*socket, &listener.output));
            self.write(id, &[]);
            listener.heard.into_iter().for_each(|heard| self.take_note(id, heard));
        }
    }

    fn take_note(&mut self, id: usize, heard: Heard) {
        let peer = &mut self.peers[id];
        match heard {
            Heard::Answer { through, multiple, answer } => {
                let numbers = if multiple { 0 } else { through }..=through;
                for (_, message) in peer.unconfirmed.extract_if(numbers, |_, _| true) {
                    let message = &mut self.books.messages[message];
                    message.answer = Some((answer, self.cluster.unix_ms()));
                    let Sent { queue, delay_ms, .. } = message.sent;
                    let may_refuse = self.specs[queue].can_refuse() && delay_ms.is_none();
                    assert!(
                        answer == Answer::Confirmed || may_refuse || self.faulty,
                        "{message:?}"
                    );
                }
            }
            Heard::Farewell => self.cluster.leave(id, peer.socket),
            Heard::Depth(depth) => peer.depth = Some(depth),
            Heard::Delivery(tag, seen) => self.check_delivery(id, tag, seen),
            Heard::Closed(text) => {
                assert!(self.faulty, "{text}");
                self.close(id);
            }
        }
    }
}
