//! A connection that has one channel, from its login to its orderly end.

use std::time::Duration;

use super::input::Input;
use super::{Admission, Outgoing, Peer, Pulse, publish_for};
use crate::amqp::{BASIC_CLASS, ContentHeader, Fault, Table, split_address};
use crate::auth::FAILED_LOGIN_DELAY;
use crate::catalog::{Claim, Command};
use crate::config::Config;
use crate::message::Message;
use crate::protocol::{Context, Pause};
use crate::shard::channel::Origin;
use crate::shard::{Channel, Shard};

/// What operators see as the number of its channel.
const CHANNEL_NUMBER: u16 = 1;

pub(super) enum Phase {
    Greeting,
    Open,
    /// The last words go out when the channel has given everything back, the exclusive queues are
    /// gone, all else is written, and it is no earlier than `not_before`.
    Closing {
        farewell: Vec<u8>,
        not_before: Duration,
    },
    /// Input is discarded until the peer hangs up, because closing a socket with unread input would
    /// reset it and could destroy the last words.
    Over {
        farewell: Vec<u8>,
    },
    HungUp,
}

pub struct Conversation {
    pub peer: Peer,
    pub channel: Channel,
    pub pulse: Pulse,
    /// The peer is dropped when it has said nothing for this long. Zero is no limit.
    pub silence_limit: Duration,
    /// Setting it outside of parsing has the session parse again, which is when it has a context.
    pub pause: Option<Pause>,
    pub(super) phase: Phase,
    pub(super) input: Input,
    pub(super) admission: Admission,
    /// Its place under its user's limit on channels.
    claim: Option<Claim>,
}

impl Conversation {
    /// The text of the fault for a peer that has outlasted its `silence_limit`.
    pub const SILENCE_REASON: &str = "missed heartbeats";

    pub(super) fn new(slot: u32, peer: Peer, shard: &mut Shard, config: &Config) -> Self {
        Self {
            peer,
            channel: Channel::new(shard.new_address(slot, CHANNEL_NUMBER)),
            pulse: Pulse::new(shard.clock().now, config),
            silence_limit: Duration::ZERO,
            pause: None,
            phase: Phase::Greeting,
            input: Input::default(),
            admission: Admission::default(),
            claim: None,
        }
    }

    #[inline]
    pub fn is_open(&self) -> bool {
        matches!(self.phase, Phase::Open)
    }

    /// Whether it has begun to close. A dialect then stops parsing, and asks nothing more.
    #[inline]
    pub fn is_ending(&self) -> bool {
        !matches!(self.phase, Phase::Greeting | Phase::Open)
    }

    /// Enters a vhost, after [`Peer::log_in`].
    pub fn open(&mut self, vhost: &[u8], cx: &mut Context<'_>) -> Result<(), Fault> {
        self.peer.enter(vhost, cx)?;
        self.claim = Some(self.peer.access().open_channel()?);
        (self.phase, self.pulse.deadline) = (Phase::Open, None);
        cx.shard.metrics().channels.add(1);
        cx.shard.metrics().channels_opened.add(1);
        Ok(())
    }

    /// Says whether a publish may be taken now. `Ok(true)` means that it is to be refused, which
    /// happens only to a client that `hears_nacks`.
    #[inline]
    pub fn admit(&mut self, hears_nacks: bool, cx: &mut Context<'_>) -> Result<bool, Pause> {
        let refused = cx.shard.alarm().is_some()
            && self.admission.admit_under_alarm(
                self.channel.has_unacked(),
                hears_nacks,
                cx.shard,
            )?;
        if !self.channel.has_credit() || self.channel.is_congested() {
            return Err(Pause::Channel);
        }
        cx.check_share()?;
        Ok(refused)
    }

    /// Checks, routes and stages a message. It is sent when parsing stops, or by a flush before that.
    #[inline]
    pub fn publish(&mut self, message: Outgoing<'_>, cx: &mut Context<'_>) -> Result<(), Fault> {
        let grant = self.peer.grant();
        let sender = (&grant.access, &mut *grant.permits.borrow_mut(), cx.vhost()?);
        let weight = publish_for(&mut self.channel, message, sender, cx.config, cx.shard)?;
        self.admission.note_published(weight, cx.shard);
        Ok(())
    }

    /// The same for a message whose size and properties the dialect vouches for, and whose headers
    /// ask for nothing. Returns whether any queue is to have it, if confirms are on.
    #[inline]
    pub fn publish_valid(
        &mut self,
        message: Message<'_>,
        headers: Table<'_>,
        cx: &mut Context<'_>,
    ) -> Result<bool, Fault> {
        let (grant, vhost) = (self.peer.grant(), cx.vhost()?);
        if !grant.access.publishes_freely() {
            grant.permits.borrow_mut().check(&grant.access, vhost, message.address)?;
        }
        let origin = Origin { buffer: None, headers, copies: None, mandatory: false };
        self.channel.publish(message, origin, vhost, cx.shard)?;
        self.admission.note_published(message.weight(), cx.shard);
        Ok(self.channel.was_routed())
    }

    /// The checks alone, for a message that will be published later.
    pub fn check_publish(&self, message: &Outgoing<'_>, cx: &Context<'_>) -> Result<(), Fault> {
        let (grant, vhost) = (self.peer.grant(), cx.vhost()?);
        grant.permits.borrow_mut().check(&grant.access, vhost, message.address)?;
        let (body_size, properties) = (message.body.len() as u64, message.properties);
        let header = ContentHeader { class: BASIC_CLASS, body_size, properties };
        super::check(&header, &grant.access, cx.config)?;
        vhost.find_exchange(split_address(message.address).0)?.def().check_publishable()
    }

    /// Sends commands, whose rights the caller has checked. `Answer::Catalog` will follow, after
    /// which a queue that was created needs `Shard::open_queue`.
    pub fn ask_catalog(&mut self, commands: Vec<Command>, shard: &mut Shard) {
        let is_exclusive = |it: &Command| matches!(it, Command::DeclareQueue(it) if it.exclusive);
        self.peer.owns_queues |= commands.iter().any(is_exclusive);
        self.channel.flush(shard);
        self.channel.ask_catalog(shard, self.peer.vhost.clone(), self.peer.connection, commands);
    }

    /// Begins to close. `farewell` is said last, once all that the client did has taken effect.
    pub fn close(&mut self, farewell: Vec<u8>, shard: &mut Shard) {
        self.close_after(farewell, Duration::ZERO, shard);
    }

    /// The same after a failed login, and so late that passwords cannot be tried quickly.
    pub fn refuse_login(&mut self, farewell: Vec<u8>, shard: &mut Shard) {
        self.close_after(farewell, shard.clock().now + FAILED_LOGIN_DELAY, shard);
    }

    fn close_after(&mut self, farewell: Vec<u8>, not_before: Duration, shard: &mut Shard) {
        if self.is_ending() {
            return;
        }
        if self.is_open() {
            shard.metrics().channels.sub(1);
            shard.metrics().channels_closed.add(1);
        }
        self.channel.close(shard);
        self.peer.leave();
        (self.admission, self.claim) = Default::default();
        self.phase = Phase::Closing { farewell, not_before };
    }

    pub(super) fn release_queues(&mut self, shard: &mut Shard) {
        if std::mem::take(&mut self.peer.owns_queues) {
            self.ask_catalog(vec![Command::ReleaseConnection], shard);
        }
    }

    /// `has_output` is the dialect's.
    pub(super) fn continue_closing(&mut self, has_output: bool, shard: &mut Shard) {
        if self.channel.is_quiet() {
            self.release_queues(shard);
        }
        let now = shard.clock().now;
        if let Phase::Closing { farewell, not_before } = &mut self.phase
            && self.channel.is_quiet()
            && now >= *not_before
        {
            self.pulse.await_close(now);
            if self.channel.is_drained() && !has_output {
                self.phase = Phase::Over { farewell: std::mem::take(farewell) };
                self.pulse.await_hang_up(now);
            }
        }
    }
}
