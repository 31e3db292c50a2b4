//! What clients send, and what the model must allow for from then on.

use std::collections::BTreeMap;
use std::mem::take;
use std::sync::Arc;

use super::clients::{Channel, Connection, Consumer, Mode, Pending, Request, World};
use super::model::{Delivery, Fate, Flags, LINKS, NEVER, Published, Queue, Route, body};
use crate::amqp::client::{Client, Endpoint};
use crate::amqp::{Method, Properties, Table, write_content};

#[derive(Clone, Copy, PartialEq)]
pub enum Verdict {
    Ack,
    Discard,
    Requeue,
}

pub fn properties(message: usize, persistent: bool) -> Vec<u8> {
    let (delivery_mode, timestamp) = (persistent.then_some(2), Some(message as u64));
    Properties { delivery_mode, timestamp, ..Properties::default() }.to_vec()
}

pub fn declaration(name: &str, flags: Flags, passive: bool, nowait: bool) -> Method<'_> {
    let (Flags { durable, auto_delete, exclusive }, queue) = (flags, name.as_bytes());
    let arguments = Table::EMPTY;
    Method::QueueDeclare { queue, passive, durable, exclusive, auto_delete, nowait, arguments }
}

pub fn consumption<'a>(queue: &'a str, label: &'a str, no_ack: bool, alone: bool) -> Method<'a> {
    Method::BasicConsume {
        queue: queue.as_bytes(),
        consumer_tag: label.as_bytes(),
        no_local: false,
        no_ack,
        exclusive: alone,
        nowait: false,
        arguments: Table::EMPTY,
    }
}

impl World {
    pub fn connect(&mut self, shard: usize) -> usize {
        let endpoint = Endpoint {
            tls: false,
            host: String::new(),
            port: 0,
            user: "guest".into(),
            password: "guest".into(),
            vhost: "/".into(),
            heartbeat: Some(0),
            frame_max: [4096, 10_000, 131_072][self.rng.usize(..3)],
        };
        let (id, mut output) = (self.connections.len(), Vec::new());
        self.connections.push(Connection {
            socket: Some(self.cluster.connect(shard, id)),
            client: Some(Client::new(Arc::new(endpoint), &mut output)),
            output,
            channels: BTreeMap::new(),
            crossed: Vec::new(),
            closing: false,
        });
        self.flush(id);
        id
    }

    pub fn flush(&mut self, connection: usize) {
        let Connection { socket, output, .. } = &mut self.connections[connection];
        if let Some(socket) = *socket {
            self.cluster.send(socket, output);
        }
        output.clear();
    }

    pub fn close_connection(&mut self, connection: usize) {
        self.begin_closing(connection);
        let Connection { client, output, .. } = &mut self.connections[connection];
        client.as_mut().expect("it is not parsing").close(output);
        self.flush(connection);
    }

    pub fn hang_up(&mut self, connection: usize) {
        if let Some(socket) = self.connections[connection].socket {
            self.begin_closing(connection);
            self.cluster.hang_up(socket);
            self.hear();
        }
    }

    pub fn send(&mut self, channel: usize, method: Method<'_>) {
        let Channel { connection, number, .. } = self.channels[channel];
        method.encode(number, &mut self.connections[connection].output);
        self.flush(connection);
    }

    pub fn ask(&mut self, id: usize, request: Request, method: Method<'_>) {
        self.send(id, method);
        let nowait = matches!(
            method,
            Method::QueueDeclare { nowait: true, .. } | Method::QueueBind { nowait: true, .. }
        );
        let (sent, channel) = (self.model.tick(), &mut self.channels[id]);
        let removals = take(&mut channel.removals);
        channel.pending.push_back(Pending { request, method: method.id(), nowait, sent, removals });
    }

    /// Asks something whose answer shows that all before it has arrived.
    pub fn ping(&mut self, channel: usize) {
        self.ask(channel, Request::Plain, Method::ChannelFlow { active: true });
    }

    pub fn open_channel(&mut self, connection: usize) -> usize {
        let Connection { channels, crossed, .. } = &mut self.connections[connection];
        let free = |number: &u16| !channels.contains_key(number) && !crossed.contains(number);
        let (id, number) = (self.channels.len(), (1..).find(free).expect("there are few"));
        channels.insert(number, id);
        self.channels.push(Channel {
            connection,
            number,
            open: true,
            prefetch: usize::MAX,
            shared_prefetch: usize::MAX,
            shared_ceiling: usize::MAX,
            ..Channel::default()
        });
        self.ask(id, Request::Plain, Method::ChannelOpen {});
        id
    }

    pub fn close_channel(&mut self, channel: usize) {
        let close =
            Method::ChannelClose { reply_code: 200, reply_text: b"", class_id: 0, method_id: 0 };
        self.ask(channel, Request::Close, close);
    }

    pub fn select(&mut self, channel: usize, mode: Mode) {
        self.channels[channel].mode = mode;
        let method = match mode {
            Mode::Plain => return,
            Mode::Confirms => Method::ConfirmSelect { nowait: false },
            Mode::Transactions => Method::TxSelect {},
        };
        self.ask(channel, Request::Plain, method);
    }

    pub fn declare(&mut self, channel: usize, flags: Flags, nowait: bool) -> usize {
        let index = self.model.queues.len();
        self.model.queues.push(Queue::new(index, flags, self.channels[channel].connection));
        let name = self.name(index);
        self.ask(channel, Request::Declare(index), declaration(&name, flags, false, nowait));
        index
    }

    fn name(&self, queue: usize) -> String {
        self.model.queues[queue].name.clone()
    }

    pub fn count(&mut self, channel: usize, queue: usize) {
        let name = self.name(queue);
        self.ask(channel, Request::Count(queue), declaration(&name, Flags::default(), true, false));
    }

    pub fn bind(&mut self, channel: usize, index: usize, link: usize, bound: bool, nowait: bool) {
        let state = &mut self.model.queues[index].links[link];
        if std::mem::replace(&mut state.changing, true) {
            return;
        }
        (state.certain_from, state.possible_until) = (NEVER, NEVER);
        let (name, arguments) = (self.name(index), Table::EMPTY);
        let [queue, exchange, routing_key] =
            [&name, LINKS[link].0, LINKS[link].1].map(str::as_bytes);
        let method = match bound {
            true => Method::QueueBind { queue, exchange, routing_key, nowait, arguments },
            false => Method::QueueUnbind { queue, exchange, routing_key, arguments },
        };
        self.ask(channel, Request::Bind { queue: index, link, bound }, method);
    }

    pub fn purge(&mut self, channel: usize, queue: usize) {
        self.model.queues[queue].purges.open += 1;
        let name = self.name(queue);
        let method = Method::QueuePurge { queue: name.as_bytes(), nowait: false };
        self.ask(channel, Request::Purge(queue), method);
    }

    pub fn delete(&mut self, channel: usize, queue: usize, if_unused: bool, if_empty: bool) {
        self.model.queues[queue].may_go = true;
        let name = self.name(queue);
        let method =
            Method::QueueDelete { queue: name.as_bytes(), if_unused, if_empty, nowait: false };
        self.ask(channel, Request::Delete(queue), method);
    }

    pub fn publish(&mut self, id: usize, route: Route, len: usize, persistent: bool) {
        let (message, mandatory) = (self.model.messages.len(), self.rng.bool());
        let (exchange, key) = match route {
            Route::Named(queue) => ("", self.name(queue)),
            Route::Link(link) => (LINKS[link].0, LINKS[link].1.into()),
        };
        let (exchange, routing_key) = (exchange.as_bytes(), key.as_bytes());
        self.send(id, Method::BasicPublish { exchange, routing_key, mandatory, immediate: false });
        let channel = &mut self.channels[id];
        let Connection { client, output, .. } = &mut self.connections[channel.connection];
        let frame_max = client.as_ref().expect("it is not parsing").frame_max();
        let properties = properties(message, persistent);
        write_content(output, channel.number, &properties, body(message, len), frame_max);
        match channel.mode {
            Mode::Plain => channel.unanswered.push(message),
            Mode::Transactions => channel.uncommitted.push(message),
            Mode::Confirms => {
                channel.publish_count += 1;
                channel.unconfirmed.insert(channel.publish_count, message);
            }
        }
        let fate =
            if channel.mode == Mode::Transactions { Fate::Uncommitted } else { Fate::Unknown };
        let (sent, returnable) = (self.model.tick(), mandatory);
        let published = Published { channel: id, route, len, persistent, sent, fate, returnable };
        self.model.messages.push(published);
        self.flush(self.channels[id].connection);
    }

    pub fn set_prefetch(&mut self, id: usize, prefetch_count: u16, global: bool) {
        let channel = &mut self.channels[id];
        let limit = if prefetch_count == 0 { usize::MAX } else { prefetch_count.into() };
        channel.shared_prefetch = if global { limit } else { usize::MAX };
        channel.prefetch = if global { channel.prefetch } else { limit };
        let earlier = if channel.consumers.is_empty() { 0 } else { channel.shared_ceiling };
        channel.shared_ceiling = earlier.max(channel.shared_prefetch);
        self.ask(id, Request::Plain, Method::BasicQos { prefetch_size: 0, prefetch_count, global });
    }

    pub fn consume(&mut self, id: usize, queue: usize, no_ack: bool, alone: bool) {
        let state = &mut self.model.queues[queue];
        state.takers.open += 1;
        state.may_go |= state.flags.auto_delete;
        let Channel { consumers, prefetch, .. } = &mut self.channels[id];
        let (label, prefetch, latest) = (consumers.len(), *prefetch, BTreeMap::new());
        let (live, taking, cancelling, held) = (true, true, false, 0);
        consumers.push(Consumer {
            queue,
            no_ack,
            prefetch,
            live,
            cancelling,
            taking,
            held,
            latest,
        });
        let (name, text) = (self.name(queue), label.to_string());
        self.ask(id, Request::Consume(label), consumption(&name, &text, no_ack, alone));
    }

    pub fn cancel(&mut self, id: usize, label: usize) {
        self.channels[id].consumers[label].cancelling = true;
        let text = label.to_string();
        let method = Method::BasicCancel { consumer_tag: text.as_bytes(), nowait: false };
        self.ask(id, Request::Cancel(label), method);
    }

    pub fn get(&mut self, channel: usize, queue: usize, no_ack: bool) {
        self.model.queues[queue].takers.open += 1;
        let name = self.name(queue);
        let method = Method::BasicGet { queue: name.as_bytes(), no_ack };
        self.ask(channel, Request::Get { queue, no_ack }, method);
    }

    pub fn recover(&mut self, channel: usize) {
        self.ask(channel, Request::Recover, Method::BasicRecover { requeue: true });
    }

    pub fn settle(&mut self, id: usize, delivery_tag: u64, multiple: bool, verdict: Verdict) {
        let requeue = verdict == Verdict::Requeue;
        let method = match verdict {
            Verdict::Ack => Method::BasicAck { delivery_tag, multiple },
            _ if !multiple && self.rng.bool() => Method::BasicReject { delivery_tag, requeue },
            _ => Method::BasicNack { delivery_tag, multiple, requeue },
        };
        self.send(id, method);
        let tags = if multiple { 0 } else { delivery_tag }..=delivery_tag;
        let settled: Vec<_> = self.channels[id].unacked.extract_if(tags, |_, _| true).collect();
        for (_, delivery) in settled {
            match self.channels[id].mode {
                Mode::Transactions => self.channels[id].marked.push((delivery, requeue)),
                _ => self.give_up(delivery, requeue),
            }
        }
    }

    fn give_up(&mut self, delivery: Delivery, requeue: bool) {
        self.channels[delivery.channel].let_go(delivery);
        if !requeue {
            return self.channels[delivery.channel].removals.push(delivery);
        }
        let (now, at_risk) = (self.model.tick(), self.is_at_risk(delivery.channel));
        if let Some(entry) = self.model.held(delivery).filter(|_| !at_risk) {
            entry.since = now;
        }
        self.model.release(delivery, true);
    }

    pub fn commit(&mut self, id: usize) {
        for (delivery, requeue) in take(&mut self.channels[id].marked) {
            self.give_up(delivery, requeue);
        }
        let messages = take(&mut self.channels[id].uncommitted);
        messages.iter().for_each(|message| self.model.messages[*message].fate = Fate::Unknown);
        self.ask(id, Request::Commit(messages), Method::TxCommit {});
    }

    pub fn roll_back(&mut self, id: usize) {
        let Channel { marked, unacked, uncommitted, .. } = &mut self.channels[id];
        unacked.extend(marked.drain(..).map(|(delivery, _)| (delivery.tag, delivery)));
        uncommitted.clear();
        self.ask(id, Request::Plain, Method::TxRollback {});
    }
}
