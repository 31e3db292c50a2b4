//! A protocol that has one channel supplies a [`Dialect`], and [`Spoken`] makes a session of it.

use std::time::Duration;

use bytes::Bytes;

use super::conversation::Phase;
use super::{Conversation, Peer, SHUTDOWN_REASON, overdue};
use crate::amqp::{Fault, ReplyCode};
use crate::config::Config;
use crate::protocol::{Context, Filled, OpenChannel, Output, Pause, Session};
use crate::shard::channel::{Review, Update};
use crate::shard::{Channel, Event, Shard};

/// Why a dialect has stopped parsing.
pub enum Stop {
    /// What is left of the input, which may be nothing, begins a packet of at least this many bytes.
    /// The dialect has already refused a length that is past its limits.
    Needs(usize),
    /// What is left will be offered again.
    Pause(Pause),
    /// Closes the connection, with [`Dialect::farewell`].
    Fault(Box<Fault>),
}

impl From<Pause> for Stop {
    fn from(pause: Pause) -> Self {
        Self::Pause(pause)
    }
}

impl From<Fault> for Stop {
    #[cold]
    fn from(fault: Fault) -> Self {
        Self::Fault(Box::new(fault))
    }
}

pub trait Dialect {
    /// Acts on the whole packets at the start of `input`, which lies in `buffer`, and advances past
    /// them. The input may be empty. It is not called once the conversation is ending.
    fn parse<'a>(
        &mut self,
        input: &mut &'a [u8],
        buffer: &'a Bytes,
        talk: &mut Conversation,
        cx: &mut Context<'_>,
    ) -> Stop;

    /// Follows every event, also while closing. A fault closes the connection.
    fn update(
        &mut self,
        update: Update,
        talk: &mut Conversation,
        shard: &mut Shard,
    ) -> Result<(), Fault>;

    /// Whether [`write`](Self::write) would get anywhere.
    fn has_output(&self, talk: &Conversation) -> bool {
        talk.channel.can_write()
    }

    /// Writes while `out` has room. It must be able to drain a closed channel.
    fn write(&mut self, talk: &mut Conversation, out: &mut Output, shard: &mut Shard);

    /// Twice a second while it is open.
    fn sweep(&mut self, talk: &mut Conversation, shard: &mut Shard) -> Result<(), Fault>;

    /// The last words for a fault. It is called at most once, just before the channel is closed.
    fn farewell(&mut self, fault: &Fault, talk: &mut Conversation, shard: &mut Shard) -> Vec<u8>;

    /// The socket is gone. Unless the conversation is ending, its channel is still open.
    fn vanish(&mut self, _talk: &mut Conversation, _cx: &mut Context<'_>) {}

    /// Whether closing is to take its usual course even if the socket is gone.
    fn outlives_socket(&self) -> bool {
        false
    }

    /// The closed channel has given everything back, and the exclusive queues are gone. It may be
    /// called more than once.
    fn let_go(&mut self, _shard: &mut Shard) {}

    /// For operators.
    fn prefetch(&self) -> u16;
}

pub struct Spoken<D> {
    talk: Conversation,
    dialect: D,
}

impl<D: Dialect> Spoken<D> {
    pub fn new(dialect: D, slot: u32, peer: Peer, shard: &mut Shard, config: &Config) -> Self {
        Self { talk: Conversation::new(slot, peer, shard, config), dialect }
    }

    /// Closes for a fault, and goes on with any closing.
    #[inline]
    fn conclude(&mut self, result: Result<(), Fault>, shard: &mut Shard) {
        let Self { talk, dialect } = self;
        if let Err(fault) = result
            && !talk.is_ending()
        {
            talk.peer.log_closing(&fault);
            let farewell = dialect.farewell(&fault, talk, shard);
            talk.close(farewell, shard);
        }
        if matches!(talk.phase, Phase::Closing { .. }) {
            talk.continue_closing(dialect.has_output(talk), shard);
            if talk.channel.is_quiet() {
                dialect.let_go(shard);
            }
        }
    }

    fn parse_until_stop(&mut self, cx: &mut Context<'_>) -> Result<Option<Pause>, Fault> {
        let Self { talk, dialect } = self;
        if talk.is_open()
            && talk.peer.review_access(cx)?
            && let Some((_, fault)) = talk.peer.revoked(&talk.channel, cx).pop()
        {
            return Err(fault);
        }
        while !talk.is_ending() {
            if talk.input.would_grow_charge() {
                if let Err(pause) = talk.admission.make_room_for_piece(cx.shard) {
                    return Ok(Some(pause));
                }
                talk.admission.check_not_overdrawn(cx.shard, cx.config)?;
            }
            let buffer = talk.input.take(cx.shard.unfinished());
            let mut rest = &buffer[..];
            let stop = dialect.parse(&mut rest, &buffer, talk, cx);
            let left = rest.len();
            let wanted = if let Stop::Needs(len) = stop { len.max(left + 1) } else { 0 };
            talk.input.put_back(buffer, left, wanted, cx.shard.unfinished());
            if !talk.input.is_gathering() {
                talk.admission.end_message();
            }
            match stop {
                Stop::Needs(_) if talk.input.has_unread() => {}
                Stop::Needs(_) => break,
                Stop::Pause(pause) => return Ok(Some(pause)),
                Stop::Fault(fault) => return Err(*fault),
            }
        }
        Ok(None)
    }

    fn review(&mut self, shard: &mut Shard, config: &Config) -> Result<(), Fault> {
        let Self { talk, dialect } = self;
        talk.admission.review(talk.pause, shard)?;
        let timeout = Some(config.consumer_timeout).filter(|timeout| !timeout.is_zero());
        if let Review::Overdue(timeout) = talk.channel.review_deliveries(timeout, shard) {
            return Err(overdue(talk.channel.address().number, timeout));
        }
        dialect.sweep(talk, shard)
    }
}

impl<D: Dialect> Session for Spoken<D> {
    fn peer(&self) -> &Peer {
        &self.talk.peer
    }

    fn peer_mut(&mut self) -> &mut Peer {
        &mut self.talk.peer
    }

    fn is_open(&self) -> bool {
        self.talk.is_open()
    }

    fn channels_from(&self, number: u16) -> Box<dyn Iterator<Item = OpenChannel<'_>> + '_> {
        let channel = Some(&self.talk.channel).filter(|it| it.address().number >= number);
        Box::new(channel.map(|channel| (channel, self.dialect.prefetch())).into_iter())
    }

    fn pause(&self) -> Option<Pause> {
        self.talk.pause
    }

    fn receive(&mut self, bytes: Bytes, now: Duration) {
        self.talk.input.receive(bytes);
        self.talk.pulse.last_heard = now;
    }

    fn parse(&mut self, cx: &mut Context<'_>) {
        cx.vhost = cx.catalog.vhost(&self.talk.peer.vhost);
        let result = self.parse_until_stop(cx).map(|pause| self.talk.pause = pause);
        self.talk.channel.flush(cx.shard);
        self.conclude(result, cx.shard);
        if self.talk.is_ending() {
            (self.talk.input, self.talk.pause) = Default::default();
        }
    }

    fn handle(&mut self, event: Event, shard: &mut Shard) {
        if event.to != self.talk.channel.address() {
            return shard.bounce(event);
        }
        let result = match self.talk.channel.handle(event.notice, shard) {
            Update::Failed(fault) => {
                // Its outbox cannot be written, and a packet may be half out, so nothing more is.
                self.conclude(Err(*fault), shard);
                self.talk.release_queues(shard);
                self.dialect.let_go(shard);
                self.talk.channel = Channel::new(shard.new_address(event.to.session, 0));
                self.talk.phase = Phase::Over { farewell: Vec::new() };
                return self.talk.pulse.await_hang_up(shard.clock().now);
            }
            update => self.dialect.update(update, &mut self.talk, shard),
        };
        self.conclude(result, shard);
    }

    fn has_output(&self) -> bool {
        match self.talk.phase {
            Phase::Over { .. } => true,
            Phase::HungUp => false,
            _ => self.dialect.has_output(&self.talk),
        }
    }

    fn fill(&mut self, out: &mut Output, shard: &mut Shard) -> Filled {
        self.talk.pulse.last_spoke = shard.clock().now;
        if !matches!(self.talk.phase, Phase::Over { .. } | Phase::HungUp) {
            self.dialect.write(&mut self.talk, out, shard);
            self.conclude(Ok(()), shard);
        }
        if let Phase::Over { farewell } = &self.talk.phase {
            out.extend(farewell);
            out.end_packet();
            self.talk.phase = Phase::HungUp;
            return Filled::Over;
        }
        if self.has_output() { Filled::More } else { Filled::Done }
    }

    fn sweep(&mut self, shard: &mut Shard, config: &Config) -> bool {
        let (now, has_output, talk) = (shard.clock().now, self.has_output(), &mut self.talk);
        if talk.pulse.is_past_deadline(talk.is_ending(), &talk.peer, now) {
            return false;
        }
        let limit = talk.silence_limit;
        let result = if !talk.is_open() {
            Ok(())
        } else if !limit.is_zero()
            && talk.pulse.is_silent(limit, talk.pause.is_some(), has_output, now)
        {
            Err(Fault::new(ReplyCode::ConnectionForced, Conversation::SILENCE_REASON))
        } else {
            self.review(shard, config)
        };
        self.conclude(result, shard);
        true
    }

    fn review_memory(&mut self, shard: &mut Shard) {
        let stalled = self.has_output() && self.talk.pulse.is_stalled(shard.clock().now);
        self.talk.channel.review_memory(stalled, shard);
    }

    fn dismiss(&mut self, reason: &str, shard: &mut Shard) {
        self.conclude(Err(Fault::new(ReplyCode::ConnectionForced, reason)), shard);
    }

    fn shut_down(&mut self, shard: &mut Shard) {
        self.dismiss(SHUTDOWN_REASON, shard);
    }

    fn vanish(&mut self, cx: &mut Context<'_>) {
        cx.vhost = cx.catalog.vhost(&self.talk.peer.vhost);
        self.dialect.vanish(&mut self.talk, cx);
        self.talk.close(Vec::new(), cx.shard);
        if self.lingers() {
            self.conclude(Ok(()), cx.shard);
        } else {
            self.talk.release_queues(cx.shard);
        }
    }

    fn lingers(&self) -> bool {
        self.dialect.outlives_socket()
    }
}
