//! What each queue must hold and may hold, judged only by what clients have sent and heard.
//!
//! Operations overlap, so the model works with bounds. A message is *owed* by a queue only if no
//! order of the operations in flight could have kept it out or removed it.

use std::collections::BTreeMap;
use std::sync::LazyLock;

/// Counts everything that clients send and hear.
pub type Tick = u64;
pub const NEVER: Tick = Tick::MAX;

/// The ways into a queue, as exchange and key. The first takes the queue's name as its key.
pub const LINKS: [(&str, &str); 4] =
    [("", ""), ("amq.fanout", ""), ("amq.direct", "a"), ("amq.topic", "b.c")];

pub const LARGEST_BODY: usize = 300_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Route {
    Named(usize),
    Link(usize),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Uncommitted,
    /// Sent, and perhaps taken.
    Unknown,
    Accepted,
}

/// A message, whose id is its index. Ids rise in the order of publishing.
#[derive(Debug)]
pub struct Published {
    pub channel: usize,
    pub route: Route,
    pub len: usize,
    pub persistent: bool,
    pub sent: Tick,
    pub fate: Fate,
    /// It is mandatory, and has not been returned.
    pub returnable: bool,
}

pub fn body(id: usize, len: usize) -> &'static [u8] {
    const OFFSETS: usize = 9973;
    static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let mut noise = vec![0; LARGEST_BODY + OFFSETS];
        fastrand::Rng::with_seed(0).fill(&mut noise);
        noise
    });
    &NOISE[id % OFFSETS..][..len]
}

/// Operations of one kind: how many may be under way, and when the last one ended.
#[derive(Clone, Copy, Debug, Default)]
pub struct Activity {
    pub open: usize,
    pub ended: Tick,
}

impl Activity {
    pub fn end(&mut self, now: Tick) {
        (self.open, self.ended) = (self.open - 1, now);
    }

    /// Forgets those whose askers vanished, once the broker is idle.
    pub fn keep_only(&mut self, open: usize, now: Tick) {
        while self.open > open {
            self.end(now);
        }
    }

    pub fn is_quiet_since(&self, tick: Tick) -> bool {
        self.open == 0 && self.ended < tick
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Link {
    pub certain_from: Tick,
    pub possible_until: Tick,
    pub changing: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Place {
    Ready,
    /// Delivered, and not known to be settled.
    Held {
        channel: usize,
        tag: u64,
    },
    /// With `for_good`, not even a crash brings it back.
    Gone {
        for_good: bool,
    },
}

/// A message in one queue.
#[derive(Debug)]
pub struct Entry {
    pub place: Place,
    /// False if it may have been removed, though nothing says so.
    pub certain: bool,
    /// A purge that ended before this cannot have removed it.
    pub since: Tick,
    pub accepted: Tick,
    pub delivered: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Flags {
    pub durable: bool,
    pub auto_delete: bool,
    pub exclusive: bool,
}

/// Names are never reused, so a queue that exists has existed since its declaration.
#[derive(Debug)]
pub struct Queue {
    pub name: String,
    pub flags: Flags,
    pub declarer: usize,
    pub declared: bool,
    pub may_go: bool,
    pub gone: bool,
    pub had_consumer: bool,
    pub links: [Link; LINKS.len()],
    pub entries: BTreeMap<usize, Entry>,
    pub purges: Activity,
    /// Consumers and gets.
    pub takers: Activity,
    /// Takers that ended with their channel, and so may have given back what no client saw.
    pub upsets: Activity,
}

impl Queue {
    pub fn new(index: usize, flags: Flags, declarer: usize) -> Self {
        let mut links =
            [Link { certain_from: NEVER, possible_until: 0, changing: false }; LINKS.len()];
        links[0].possible_until = NEVER;
        Self {
            name: format!("q{index}"),
            flags,
            declarer,
            declared: false,
            may_go: false,
            gone: false,
            had_consumer: false,
            links,
            entries: BTreeMap::new(),
            purges: Activity::default(),
            takers: Activity::default(),
            upsets: Activity::default(),
        }
    }

    pub fn is_stored(&self) -> bool {
        self.flags.durable && !self.flags.exclusive
    }

    pub fn exists_from(&mut self, now: Tick) {
        self.declared = true;
        self.links[0].certain_from = self.links[0].certain_from.min(now);
    }

    /// The messages that it must have ready.
    pub fn owed(&self) -> impl Iterator<Item = (usize, &Entry)> {
        self.entries.iter().map(|(id, entry)| (*id, entry)).filter(|(_, entry)| {
            entry.place == Place::Ready && entry.certain && self.purges.is_quiet_since(entry.since)
        })
    }
}

/// One delivery of a message.
#[derive(Clone, Copy, Debug)]
pub struct Delivery {
    pub queue: usize,
    pub message: usize,
    pub channel: usize,
    pub tag: u64,
    /// `None` for a get.
    pub consumer: Option<usize>,
}

#[derive(Default)]
pub struct Model {
    pub now: Tick,
    pub restarted: Tick,
    pub messages: Vec<Published>,
    pub queues: Vec<Queue>,
}

impl Model {
    pub fn tick(&mut self) -> Tick {
        self.now += 1;
        self.now
    }

    fn link(&self, queue: usize, message: usize) -> Option<Link> {
        match self.messages[message].route {
            Route::Named(named) => (named == queue).then(|| self.queues[queue].links[0]),
            Route::Link(link) => Some(self.queues[queue].links[link]),
        }
    }

    pub fn must_reach(&self, queue: usize, message: usize) -> bool {
        let sent = self.messages[message].sent;
        !self.queues[queue].gone && self.link(queue, message).is_some_and(|l| l.certain_from < sent)
    }

    pub fn may_reach(&self, queue: usize, message: usize) -> bool {
        let sent = self.messages[message].sent;
        self.link(queue, message).is_some_and(|link| sent < link.possible_until)
    }

    /// The broker has taken responsibility for a message.
    pub fn accept(&mut self, message: usize) {
        let Published { fate, sent, returnable, .. } = &mut self.messages[message];
        *fate = Fate::Accepted;
        let (since, returnable, accepted) = (*sent, *returnable, self.now);
        let routable = (0..self.queues.len()).any(|queue| self.may_reach(queue, message));
        assert!(routable || !returnable, "message {message} was accepted before it was returned");
        for queue in 0..self.queues.len() {
            if self.must_reach(queue, message) {
                let entry =
                    Entry { place: Place::Ready, certain: true, since, accepted, delivered: false };
                self.queues[queue].entries.entry(message).or_insert(entry);
            }
        }
    }

    /// Checks a delivery, and returns the channel that had the message and must have given it up.
    pub fn deliver(&mut self, delivery: Delivery, redelivered: bool) -> Option<usize> {
        let Delivery { queue, message: id, channel, tag, .. } = delivery;
        let (message, restarted) = (&self.messages[id], self.restarted);
        let fail = |what: &str| panic!("{what}: {delivery:?} of {message:?}");
        if message.fate == Fate::Uncommitted || !self.may_reach(queue, id) {
            fail("a message is in a queue that it was never sent to");
        }
        if message.sent < restarted && !message.persistent {
            fail("a transient message outlived a restart");
        }
        let place = Place::Held { channel, tag };
        let entry =
            Entry { place, certain: true, since: self.now, accepted: NEVER, delivered: true };
        let before = self.queues[queue].entries.insert(id, entry);
        let delivered = before.as_ref().is_some_and(|entry| entry.delivered);
        if delivered != redelivered && (delivered || message.sent > restarted) {
            fail(&format!("redelivered is {redelivered}"));
        }
        match before?.place {
            Place::Ready => None,
            Place::Held { channel, .. } => Some(channel),
            Place::Gone { .. } => fail("a message that was acknowledged or purged came back"),
        }
    }

    /// The message, unless it has been delivered again since.
    pub fn held(&mut self, delivery: Delivery) -> Option<&mut Entry> {
        let Delivery { queue, message, channel, tag, .. } = delivery;
        let entry = self.queues[queue].entries.get_mut(&message)?;
        (entry.place == Place::Held { channel, tag }).then_some(entry)
    }

    pub fn release(&mut self, delivery: Delivery, certain: bool) {
        if let Some(entry) = self.held(delivery) {
            (entry.place, entry.certain) = (Place::Ready, certain);
        }
    }

    /// Returns whether it was still held.
    pub fn remove(&mut self, delivery: Delivery) -> bool {
        self.held(delivery).map(|entry| entry.place = Place::Gone { for_good: false }).is_some()
    }

    pub fn seal(&mut self, Delivery { queue, message, .. }: Delivery) {
        let entry = self.queues[queue].entries.get_mut(&message).expect("it was delivered");
        entry.place = Place::Gone { for_good: true };
    }

    /// A purge that was sent at `sent` has been answered.
    pub fn purged(&mut self, queue: usize, sent: Tick) {
        let queue = &mut self.queues[queue];
        queue.purges.end(self.now);
        if queue.takers.is_quiet_since(sent) {
            let taken = |entry: &&mut Entry| !entry.delivered && entry.accepted < sent;
            for entry in queue.entries.values_mut().filter(taken) {
                entry.place = Place::Gone { for_good: true };
            }
        }
    }

    /// With `synced`, the broker stopped in good order. Every channel has ended.
    pub fn restart(&mut self, synced: bool) {
        self.restarted = self.tick();
        for queue in &mut self.queues {
            queue.gone |= !queue.is_stored();
            queue.had_consumer = false;
            queue.entries.retain(|id, _| self.messages[*id].persistent);
            for (id, entry) in &mut queue.entries {
                match entry.place {
                    Place::Gone { for_good: false } if !synced => {
                        (entry.place, entry.certain) = (Place::Ready, false);
                    }
                    Place::Gone { .. } => entry.place = Place::Gone { for_good: true },
                    _ => entry.certain &= synced || self.messages[*id].fate == Fate::Accepted,
                }
            }
        }
    }
}
