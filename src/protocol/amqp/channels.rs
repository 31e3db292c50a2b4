//! A connection's channels, and the state that each is in.

use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::assembly::Incoming;
use super::direct_reply::ReplyConsumer;
use super::replies::{Awaited, Pending};
use super::topology::Commands;
use super::{Peer, Session};
use crate::amqp::{Fault, Method, MethodId};
use crate::catalog::Claim;
use crate::protocol::OpenChannel;
use crate::shard::channel::Item;
use crate::shard::{Channel, Shard};

pub(super) enum State {
    Ready,
    /// Between a `basic.publish` and the end of its content.
    Receiving(Box<Incoming>),
    /// Gathering `nowait` commands, to send to the catalog together.
    Batching(Box<Commands>),
    Waiting(Box<Pending>),
    /// The broker's `channel.close` is out, and all else from the client is ignored.
    AwaitCloseOk,
    /// It lingers only until its outbox is written.
    Closed,
}

pub(super) struct AmqpChannel {
    pub core: Channel,
    pub state: State,
    /// What an empty queue name stands for.
    pub last_queue: Option<Arc<str>>,
    /// For each consumer that is started from now on.
    pub prefetch: u16,
    pub reply_consumer: Option<Box<ReplyConsumer>>,
    /// The timeout that a delivery has outlasted, for which the channel is to be closed.
    pub overdue: Option<Duration>,
    /// The labels of the consumers that are to be ended, and why.
    pub revoked: Vec<(Rc<[u8]>, Fault)>,
    /// Its place under its user's limit, until it begins to close.
    pub claim: Option<Claim>,
    /// Whether it is in [`Session::staged`], and in [`Session::writable`].
    pub staged_listed: bool,
    pub write_listed: bool,
}

impl AmqpChannel {
    #[inline]
    pub fn number(&self) -> u16 {
        self.core.address().number
    }

    pub fn is_busy(&self) -> bool {
        matches!(self.state, State::Batching(_) | State::Waiting(_))
    }

    pub fn say(&mut self, method: Method<'_>) {
        let mut frame = Vec::with_capacity(64);
        method.encode(self.number(), &mut frame);
        self.core.push(Item::Bytes(frame));
    }

    pub fn reply(&mut self, nowait: bool, method: Method<'_>) {
        if !nowait {
            self.say(method);
        }
    }

    pub fn wait_for(&mut self, awaited: Awaited, method: MethodId, nowait: bool) {
        self.state = State::Waiting(Box::new(Pending { awaited, method, nowait }));
    }

    /// Closes it, at the client's wish or for a fault. The client hears once that has taken effect.
    pub fn close(
        &mut self,
        fault: Option<Fault>,
        method: MethodId,
        peer: &Peer,
        shard: &mut Shard,
    ) {
        if let Some(fault) = &fault {
            let (channel, code, reason) = (self.number(), fault.code.code(), &fault.text);
            tracing::info!(peer = %peer.address, channel, code, reason, "closed a channel");
        }
        self.submit_commands(peer, shard);
        self.core.close(shard);
        (self.claim, self.revoked) = (None, Vec::new());
        self.wait_for(Awaited::Closed(fault), method, false);
        self.conclude_if_quiet(peer, shard);
    }

    #[inline]
    pub fn list_if_writable(&mut self, writable: &mut VecDeque<u16>) {
        if !self.write_listed && self.core.can_write() {
            self.write_listed = true;
            writable.push_back(self.number());
        }
    }
}

/// Indexed by channel number, which clients keep small.
#[derive(Default)]
pub(super) struct Channels(Vec<Option<Box<AmqpChannel>>>);

impl Channels {
    #[inline]
    pub fn get_mut(&mut self, number: u16) -> Option<&mut AmqpChannel> {
        self.0.get_mut(usize::from(number))?.as_deref_mut()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut AmqpChannel> {
        self.0.iter_mut().filter_map(Option::as_deref_mut)
    }

    pub fn iter_from(&self, number: u16) -> impl Iterator<Item = &AmqpChannel> {
        self.0.iter().skip(number.into()).filter_map(Option::as_deref)
    }

    /// The lowest number, from `number` up, of a channel that is not quiet.
    pub fn first_busy_from(&self, number: u32) -> Option<u32> {
        let mut channels = self.0.iter().skip(number as usize).flatten();
        channels.find(|channel| !channel.core.is_quiet()).map(|channel| channel.number().into())
    }

    /// Opens a channel that is absent or closed.
    pub fn open(&mut self, session: u32, number: u16, shard: &mut Shard) -> &mut AmqpChannel {
        let address = shard.new_address(session, number);
        let index = usize::from(number);
        if self.0.len() <= index {
            self.0.resize_with(index + 1, || None);
        }
        if let Some(channel) = &mut self.0[index] {
            channel.core.reopen(address);
            shard.metrics().channels_closed.add(1);
            (channel.state, channel.last_queue, channel.prefetch) = (State::Ready, None, 0);
            (channel.reply_consumer, channel.overdue) = (None, None);
        } else {
            shard.metrics().channels.add(1);
        }
        self.0[index].get_or_insert_with(|| {
            Box::new(AmqpChannel {
                core: Channel::new(address),
                state: State::Ready,
                last_queue: None,
                prefetch: 0,
                reply_consumer: None,
                overdue: None,
                revoked: Vec::new(),
                claim: None,
                staged_listed: false,
                write_listed: false,
            })
        })
    }

    /// Forgets a channel if it is closed and has nothing left to write.
    pub fn remove_if_finished(&mut self, number: u16, shard: &Shard) {
        let finished = |channel: &mut Box<AmqpChannel>| {
            matches!(channel.state, State::Closed)
                && channel.core.is_drained()
                && !channel.write_listed
        };
        if self.0[usize::from(number)].take_if(finished).is_some() {
            shard.metrics().channels.sub(1);
            shard.metrics().channels_closed.add(1);
        }
    }

    pub fn clear(&mut self, shard: &Shard) {
        shard.metrics().channels_closed.add(self.iter_mut().count() as u64);
        self.leave_shard(shard);
    }

    /// Forgets them, though they may go on elsewhere.
    pub fn leave_shard(&mut self, shard: &Shard) {
        shard.metrics().channels.sub(self.iter_mut().count() as u64);
        self.0 = Vec::new();
    }
}

impl Session {
    pub(super) fn open_channels(&self, from: u16) -> impl Iterator<Item = OpenChannel<'_>> {
        let is_open = |it: &&AmqpChannel| !matches!(it.state, State::AwaitCloseOk | State::Closed);
        self.channels.iter_from(from).filter(is_open).map(|it| (&it.core, it.prefetch))
    }

    /// Notes what a frame may have left a channel to send or to write.
    #[inline]
    pub(super) fn note_activity(&mut self, number: u16) {
        let Some(channel) = self.channels.get_mut(number) else { return };
        channel.list_if_writable(&mut self.writable);
        if !channel.staged_listed
            && (channel.core.has_staged() || matches!(channel.state, State::Batching(_)))
        {
            channel.staged_listed = true;
            self.staged.push(number);
        }
    }

    /// Sends every channel's publishes and, with `commands`, their commands.
    pub(super) fn flush_staged(&mut self, commands: bool, shard: &mut Shard) {
        self.staged.retain(|number| {
            let Some(channel) = self.channels.get_mut(*number) else { return false };
            channel.core.flush(shard);
            if commands {
                channel.submit_commands(&self.peer, shard);
            }
            channel.list_if_writable(&mut self.writable);
            channel.staged_listed = matches!(channel.state, State::Batching(_));
            channel.staged_listed
        });
    }
}
