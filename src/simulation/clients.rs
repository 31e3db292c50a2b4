//! The clients' own state: what each connection and channel holds, and what it is waiting for.

use std::collections::{BTreeMap, VecDeque};
use std::mem::take;

use fastrand::Rng;

use super::catalog::Database;
use super::cluster::{Cluster, SocketId};
use super::model::{Delivery, Model, Tick};
use crate::amqp::MethodId;
use crate::amqp::client::Client;
use crate::store::fake::FakeDisk;

pub struct World {
    pub rng: Rng,
    pub cluster: Cluster,
    pub model: Model,
    pub connections: Vec<Connection>,
    pub channels: Vec<Channel>,
    /// Whether, since the broker was last idle, there has been an alarm or a failing disk.
    pub alarmed: bool,
    pub faulty: bool,
    /// Whether the memory limit is so low that transactions and half-sent messages can be refused.
    pub cramped: bool,
    pub stopping: bool,
    /// Whether each queue has one consumer that gives nothing back, so that order is exact.
    pub draining: bool,
}

pub struct Connection {
    /// `None` once the connection has ended.
    pub socket: Option<SocketId>,
    /// Lent out while it parses.
    pub client: Option<Client>,
    pub output: Vec<u8>,
    pub channels: BTreeMap<u16, usize>,
    /// Channels whose close crossed the broker's, and has yet to be answered.
    pub crossed: Vec<u16>,
    pub closing: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Mode {
    #[default]
    Plain,
    Confirms,
    Transactions,
}

#[derive(Debug)]
pub struct Consumer {
    pub queue: usize,
    pub no_ack: bool,
    /// `usize::MAX` is unlimited.
    pub prefetch: usize,
    /// From its `basic.consume` until it is known to have ended.
    pub live: bool,
    pub cancelling: bool,
    /// Outlasts `live` if a close may have taken back deliveries that were ahead of its end.
    pub taking: bool,
    pub held: usize,
    /// For each publishing channel, the last message that came in order.
    pub latest: BTreeMap<usize, usize>,
}

#[derive(Debug)]
pub enum Request {
    /// Nothing follows from the answer.
    Plain,
    /// The broker may close the channel with this code.
    Risky(u16),
    Declare(usize),
    Count(usize),
    Bind {
        queue: usize,
        link: usize,
        bound: bool,
    },
    Purge(usize),
    Delete(usize),
    Get {
        queue: usize,
        no_ack: bool,
    },
    Consume(usize),
    Cancel(usize),
    Recover,
    Commit(Vec<usize>),
    Close,
}

#[derive(Debug)]
pub struct Pending {
    pub request: Request,
    pub method: MethodId,
    pub nowait: bool,
    pub sent: Tick,
    /// Acknowledgements and rejections that the answer proves to have arrived.
    pub removals: Vec<Delivery>,
}

#[derive(Debug, Default)]
pub struct Channel {
    pub connection: usize,
    pub number: u16,
    pub open: bool,
    pub mode: Mode,
    pub pending: VecDeque<Pending>,
    /// Publishes that no confirm will answer, and those of the open transaction.
    pub unanswered: Vec<usize>,
    pub uncommitted: Vec<usize>,
    pub unconfirmed: BTreeMap<u64, usize>,
    pub publish_count: u64,
    /// By label, which is the index as text.
    pub consumers: Vec<Consumer>,
    pub prefetch: usize,
    /// The channel-wide limit, and the highest that may still be in force.
    pub shared_prefetch: usize,
    pub shared_ceiling: usize,
    pub last_tag: u64,
    pub unacked: BTreeMap<u64, Delivery>,
    /// Whether the last delivery's body is still arriving, and that delivery if it needs no ack.
    pub mid_body: bool,
    pub arriving: Option<Delivery>,
    /// Settled in the open transaction, and whether each is to be requeued.
    pub marked: Vec<(Delivery, bool)>,
    /// Sent since the last request, and known to have arrived.
    pub removals: Vec<Delivery>,
    pub removed: Vec<Delivery>,
    /// One of its messages went to someone else, so the broker must have closed it.
    pub forfeited: bool,
}

impl Channel {
    pub fn held_by_consumers(&self) -> usize {
        self.consumers.iter().map(|consumer| consumer.held).sum()
    }

    pub fn is_recovering(&self) -> bool {
        self.pending.iter().any(|pending| matches!(pending.request, Request::Recover))
    }

    pub fn is_closing(&self) -> bool {
        self.pending.iter().any(|pending| matches!(pending.request, Request::Close))
    }

    /// The queue of each consumer and get that may be taking messages.
    pub fn sources(&self) -> impl Iterator<Item = usize> {
        let gets = self.pending.iter().filter_map(|pending| match pending.request {
            Request::Get { queue, .. } => Some(queue),
            _ => None,
        });
        self.consumers.iter().filter(|it| it.taking).map(|it| it.queue).chain(gets)
    }

    pub fn let_go(&mut self, delivery: Delivery) {
        if let Some(consumer) = delivery.consumer {
            self.consumers[consumer].held -= 1;
        }
    }
}

/// How much is known of a channel's last moments.
#[derive(Clone, Copy, PartialEq)]
pub enum Ending {
    /// The broker acted on all that the client sent, and said so.
    Agreed,
    /// The broker has taken everything back, but may have ignored the client's last frames.
    Announced,
    Abrupt,
}

impl World {
    pub fn new(seed: u64, shard_count: usize, memory_bytes: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let disk = FakeDisk::new(rng.u64(..));
        Self {
            cluster: Cluster::start(rng.fork(), shard_count, memory_bytes, Database::new(), disk),
            rng,
            model: Model::default(),
            connections: Vec::new(),
            channels: Vec::new(),
            alarmed: false,
            faulty: false,
            cramped: memory_bytes < 16 << 20,
            stopping: false,
            draining: false,
        }
    }

    /// Whether the broker has cause to close what it was not asked to.
    pub fn is_shaky(&self) -> bool {
        self.faulty || self.cramped || self.stopping
    }

    /// Whether the broker may have closed the channel, unknown to the client.
    pub fn is_at_risk(&self, channel: usize) -> bool {
        let Channel { pending, connection, .. } = &self.channels[channel];
        self.is_shaky() || !pending.is_empty() || self.connections[*connection].closing
    }

    pub fn end_channel(&mut self, id: usize, ending: Ending) {
        let (channel, model) = (&mut self.channels[id], &mut self.model);
        channel.open = false;
        self.connections[channel.connection].channels.remove(&channel.number);
        for queue in channel.sources() {
            let queue = &mut model.queues[queue];
            queue.upsets.open += 1;
            if ending != Ending::Abrupt {
                queue.upsets.end(model.now);
                queue.takers.end(model.now);
            }
        }
        if ending == Ending::Agreed {
            assert_eq!(channel.unconfirmed, BTreeMap::new(), "a close overtook confirms");
            channel.removed.extend(channel.removals.drain(..).filter(|it| model.remove(*it)));
        }
        if ending == Ending::Agreed && !self.faulty {
            channel.unanswered.drain(..).for_each(|message| model.accept(message));
            channel.removed.drain(..).for_each(|delivery| model.seal(delivery));
        }
        let unproven = take(&mut channel.pending).into_iter().flat_map(|pending| pending.removals);
        for delivery in unproven.chain(take(&mut channel.removals)) {
            model.release(delivery, false);
        }
        let marked = channel.marked.drain(..).map(|(delivery, _)| delivery);
        let held = take(&mut channel.unacked).into_values().chain(channel.arriving.take());
        held.chain(marked).for_each(|delivery| model.release(delivery, true));
    }

    /// With `announced`, the broker's `connection.close-ok` has come.
    pub fn end_channels(&mut self, connection: usize, announced: bool) {
        for id in self.connections[connection].channels.clone().into_values() {
            let ending = match announced {
                true if self.channels[id].pending.is_empty() && !self.is_shaky() => Ending::Agreed,
                true if !self.faulty => Ending::Announced,
                _ => Ending::Abrupt,
            };
            self.end_channel(id, ending);
        }
        self.begin_closing(connection);
    }

    pub fn begin_closing(&mut self, connection: usize) {
        self.connections[connection].closing = true;
        for queue in &mut self.model.queues {
            queue.may_go |= queue.flags.exclusive && queue.declarer == connection;
        }
    }
}
