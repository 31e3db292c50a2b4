//! Checking all that the broker writes, at the moment that it writes it.

use std::mem::take;

use super::actions::properties;
use super::clients::{Ending, Pending, Request, World};
use super::cluster::Traffic;
use super::model::{Delivery, LINKS, Route, Tick, body};
use crate::amqp::client::{ClientError, Content, Handler, Origin};
use crate::amqp::{Method, MethodId, Properties};

struct Listener<'a> {
    world: &'a mut World,
    connection: usize,
}

impl Handler for Listener<'_> {
    fn output(&mut self) -> &mut Vec<u8> {
        &mut self.world.connections[self.connection].output
    }

    fn method(&mut self, number: u16, method: Method<'_>) {
        let world = &mut *self.world;
        world.model.tick();
        let connection = &mut world.connections[self.connection];
        match (connection.channels.get(&number), method) {
            (Some(&channel), _) => world.hear_method(channel, method),
            (None, Method::ConnectionCloseOk {}) => world.connection_closed(self.connection),
            (None, Method::ChannelCloseOk {}) if connection.crossed.contains(&number) => {
                connection.crossed.retain(|other| *other != number);
            }
            _ => assert_eq!(number, 0, "{method:?} on a closed channel"),
        }
    }

    fn content(&mut self, content: &Content<'_>, offset: u64, piece: &[u8]) {
        let world = &mut *self.world;
        world.model.tick();
        let channel = world.connections[self.connection].channels[&content.channel];
        let id = Properties::parse(content.properties).unwrap().timestamp.unwrap() as usize;
        let expected = body(id, world.model.messages[id].len);
        assert_eq!(content.body_size, expected.len() as u64);
        assert!(expected[offset as usize..].starts_with(piece), "message {id} is corrupted");
        if offset == 0 {
            world.hear_message(channel, id, content);
        }
        let complete = offset as usize + piece.len() == expected.len();
        world.channels[channel].mid_body = !complete && content.delivery_tag > 0;
        if complete && let Some(delivery) = world.channels[channel].arriving.take() {
            // A close in the middle of a body gives the message back, and still finishes it.
            if offset > 0 && world.is_at_risk(channel) {
                world.model.release(delivery, false);
            } else if world.model.remove(delivery) {
                world.channels[channel].removed.push(delivery);
            }
        }
    }
}

impl World {
    /// Lets the clients read all that has been written.
    pub fn hear(&mut self) {
        while let Some((connection, traffic)) = self.cluster.traffic.pop_front() {
            let state = &mut self.connections[connection];
            let Traffic::Bytes(bytes) = traffic else {
                state.socket = None;
                assert!(state.closing || self.is_shaky(), "a connection was dropped for nothing");
                self.end_channels(connection, false);
                continue;
            };
            let Some(mut client) = state.client.take_if(|it| !it.is_closed()) else { continue };
            let result = client.receive(&bytes, &mut Listener { world: self, connection });
            self.connections[connection].client = Some(client);
            self.flush(connection);
            let expected = match result {
                Ok(()) => continue,
                Err(ClientError::Closed { code: 320, .. }) => self.stopping,
                Err(ClientError::Closed { code: 506, .. }) => self.cramped,
                Err(ClientError::Closed { code: 541, .. }) => self.faulty,
                Err(_) => false,
            };
            assert!(expected, "{result:?}");
            self.end_channels(connection, false);
        }
    }

    fn connection_closed(&mut self, connection: usize) {
        self.cluster.leave(connection, self.connections[connection].socket);
        self.end_channels(connection, true);
        for queue in 0..self.model.queues.len() {
            let state = &self.model.queues[queue];
            if state.flags.exclusive && state.declarer == connection && !self.faulty {
                assert!(!self.exists(queue), "an exclusive queue outlived its close-ok");
            }
        }
    }

    fn hear_method(&mut self, id: usize, method: Method<'_>) {
        match method {
            Method::BasicAck { delivery_tag, multiple } => {
                self.confirmed(id, delivery_tag, multiple).for_each(|it| self.model.accept(it));
            }
            Method::BasicNack { delivery_tag, multiple, .. } => {
                assert!(self.faulty || self.alarmed, "a publish was refused for nothing");
                _ = self.confirmed(id, delivery_tag, multiple);
            }
            Method::BasicCancel { consumer_tag, .. } => {
                let Some(label) = label(consumer_tag) else { return };
                let queue = self.channels[id].consumers[label].queue;
                assert!(!self.exists(queue), "a consumer was cancelled for nothing");
                self.end_consumer(id, label);
            }
            Method::ChannelClose { reply_code, reply_text, .. } => {
                let (channel, text) = (&self.channels[id], String::from_utf8_lossy(reply_text));
                assert!(self.may_fail(id, reply_code), "{text} after {:?}", channel.pending);
                if channel.is_closing() {
                    self.connections[channel.connection].crossed.push(channel.number);
                }
                self.end_channel(id, Ending::Announced);
            }
            _ => {
                let Pending { request, sent, .. } = self.answered(id, method.id());
                if let Method::QueueDeclareOk { message_count, .. } = method
                    && let Request::Count(queue) = request
                {
                    assert!(message_count as usize >= self.surely_ready(queue, sent));
                }
                self.take_effect(id, request, sent);
            }
        }
    }

    fn may_fail(&self, id: usize, code: u16) -> bool {
        let channel = &self.channels[id];
        let missing = |queue: usize| code == 404 && self.model.queues[queue].may_go;
        let explains = |pending: &Pending| match pending.request {
            Request::Risky(expected) => code == expected,
            Request::Delete(_) => code == 406,
            Request::Commit(_) => code == 406 && self.faulty,
            Request::Consume(label) => code == 403 || missing(channel.consumers[label].queue),
            Request::Count(queue) | Request::Purge(queue) => missing(queue),
            Request::Bind { queue, .. } | Request::Get { queue, .. } => missing(queue),
            _ => false,
        };
        channel.pending.iter().any(explains) || (code == 406 && self.cramped)
    }

    fn confirmed(&mut self, id: usize, tag: u64, multiple: bool) -> std::vec::IntoIter<usize> {
        let unconfirmed = &mut self.channels[id].unconfirmed;
        assert!(unconfirmed.contains_key(&tag), "publish {tag} was confirmed twice, or never made");
        let confirmed = unconfirmed.extract_if(if multiple { 0 } else { tag }..=tag, |_, _| true);
        confirmed.map(|(_, message)| message).collect::<Vec<_>>().into_iter()
    }

    /// Takes the request that a reply is for. Any `nowait` ones before it have succeeded too.
    fn answered(&mut self, id: usize, reply: MethodId) -> Pending {
        loop {
            let channel = &mut self.channels[id];
            let mut pending = channel.pending.pop_front().expect("a reply has a request");
            for delivery in take(&mut pending.removals) {
                assert!(self.model.remove(delivery), "{delivery:?} was delivered twice");
                match pending.request {
                    Request::Commit(_) => self.model.seal(delivery),
                    _ => channel.removed.push(delivery),
                }
            }
            if !pending.nowait {
                let MethodId { class, method } = pending.method;
                let fits =
                    reply.class == class && (method + 1..=method + 2).contains(&reply.method);
                assert!(fits, "{:?} is no answer to {pending:?}", reply.name());
                return pending;
            }
            self.take_effect(id, pending.request, pending.sent);
        }
    }

    /// How many messages a queue had ready for as long as a request that was sent at `sent` took.
    fn surely_ready(&self, queue: usize, sent: Tick) -> usize {
        let queue = &self.model.queues[queue];
        let untouched = queue.owed().filter(|(_, it)| !it.delivered && it.accepted < sent);
        if queue.takers.is_quiet_since(sent) { untouched.count() } else { 0 }
    }

    fn take_effect(&mut self, id: usize, request: Request, sent: Tick) {
        let (now, model) = (self.model.now, &mut self.model);
        match request {
            Request::Plain | Request::Risky(_) | Request::Count(_) => {}
            Request::Declare(queue) => model.queues[queue].exists_from(now),
            Request::Bind { queue, link, bound } => {
                let link = &mut model.queues[queue].links[link];
                link.changing = false;
                *(if bound { &mut link.certain_from } else { &mut link.possible_until }) = now;
            }
            Request::Purge(queue) => model.purged(queue, sent),
            Request::Delete(queue) => {
                model.queues[queue].gone = true;
                assert!(!self.exists(queue), "a queue outlived its delete-ok");
            }
            Request::Get { queue, .. } => {
                model.queues[queue].takers.open -= 1;
                assert_eq!(self.surely_ready(queue, sent), 0, "a get found nothing");
            }
            Request::Consume(label) => {
                model.queues[self.channels[id].consumers[label].queue].had_consumer = true;
            }
            Request::Cancel(label) => self.end_consumer(id, label),
            Request::Recover => {
                for delivery in take(&mut self.channels[id].unacked).into_values() {
                    self.channels[id].let_go(delivery);
                    model.release(delivery, true);
                }
            }
            Request::Commit(messages) => messages.into_iter().for_each(|it| model.accept(it)),
            Request::Close => self.end_channel(id, Ending::Agreed),
        }
    }

    fn end_consumer(&mut self, id: usize, label: usize) {
        let at_risk = self.is_at_risk(id);
        let consumer = &mut self.channels[id].consumers[label];
        consumer.live = false;
        if !at_risk && take(&mut consumer.taking) {
            self.model.queues[consumer.queue].takers.end(self.model.now);
        }
    }

    fn hear_message(&mut self, id: usize, message: usize, content: &Content<'_>) {
        let published = &self.model.messages[message];
        let (exchange, key) = match published.route {
            Route::Named(queue) => ("", &self.model.queues[queue].name[..]),
            Route::Link(link) => LINKS[link],
        };
        assert_eq!((content.exchange, content.routing_key), (exchange.as_bytes(), key.as_bytes()));
        assert_eq!(content.properties, properties(message, published.persistent));
        let (queue, no_ack, consumer) = match content.origin {
            Origin::Return { .. } => return self.returned(id, message),
            Origin::Get { .. } => {
                let get_ok = MethodId { class: 60, method: 71 };
                let Request::Get { queue, no_ack } = self.answered(id, get_ok).request else {
                    unreachable!("the method was checked")
                };
                self.model.queues[queue].takers.end(self.model.now);
                (queue, no_ack, None)
            }
            Origin::Consumer { tag } => {
                let label = label(tag).expect("nothing is published to that queue");
                self.check_consumer(id, label, message);
                let consumer = &self.channels[id].consumers[label];
                (consumer.queue, consumer.no_ack, Some(label))
            }
        };
        let (channel, tag) = (&mut self.channels[id], content.delivery_tag);
        channel.last_tag += 1;
        assert_eq!(tag, channel.last_tag);
        let delivery = Delivery { queue, message, channel: id, tag, consumer };
        if no_ack {
            channel.arriving = Some(delivery);
        } else {
            channel.unacked.insert(tag, delivery);
        }
        if let Some(holder) = self.model.deliver(delivery, content.redelivered) {
            assert!(self.is_at_risk(holder), "{delivery:?} is also held by channel {holder}");
            self.channels[holder].forfeited |= !self.channels[holder].is_recovering();
        }
    }

    fn returned(&mut self, id: usize, message: usize) {
        let published = &mut self.model.messages[message];
        assert!(take(&mut published.returnable) && published.channel == id, "a stray return");
        for (index, queue) in self.model.queues.iter().enumerate() {
            let routable = !queue.may_go && self.model.must_reach(index, message);
            assert!(!routable || self.is_shaky(), "message {message} was returned for nothing");
        }
    }

    /// Checks that a consumer may be sent a message, and that it comes in its publisher's order.
    fn check_consumer(&mut self, id: usize, label: usize, message: usize) {
        let channel = &mut self.channels[id];
        let consumer = &mut channel.consumers[label];
        assert!(consumer.live, "a delivery came after the consumer's end");
        let (index, published) = (consumer.queue, &self.model.messages[message]);
        let queue = &self.model.queues[index];
        let is_new = !queue.entries.get(&message).is_some_and(|entry| entry.delivered);
        let latest = consumer.latest.entry(published.channel).or_insert(message);
        let overtaken = message < *latest;
        *latest = message.max(*latest);
        if !consumer.no_ack {
            consumer.held += 1;
            assert!(consumer.held <= consumer.prefetch, "a consumer's prefetch was exceeded");
            let held = channel.held_by_consumers();
            assert!(held <= channel.shared_ceiling, "a channel's prefetch was exceeded");
        }
        if overtaken {
            let may_give_back = |other: usize| {
                self.channels[other].open
                    && self.is_at_risk(other)
                    && self.channels[other].sources().any(|source| source == index)
            };
            let excused = !is_new
                || !queue.upsets.is_quiet_since(published.sent)
                || (0..self.channels.len()).any(|other| other != id && may_give_back(other));
            assert!(excused && !self.draining, "message {message} is late in queue {index}");
        }
    }
}

/// `None` for a consumer of a queue that the model does not follow.
fn label(tag: &[u8]) -> Option<usize> {
    str::from_utf8(tag).ok()?.parse().ok()
}
