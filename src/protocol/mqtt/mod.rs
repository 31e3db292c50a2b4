//! MQTT 3.1, 3.1.1 and 5, on one topic exchange as in RabbitMQ.
//!
//! A session has one queue, and a binding for each subscription. Its channel's outbox holds only
//! deliveries, since those may have to wait when nothing else does: for the client's Receive
//! Maximum, and behind the retained messages of a new subscription.

mod acknowledging;
mod connecting;
mod delivering;
mod flights;
mod job;
mod packets;
mod parsing;
mod problem;
mod publishing;
mod receipts;
mod records;
mod retained;
mod subscribing;
mod subscriptions;
#[cfg(test)]
pub(crate) mod tests;
pub(crate) mod topics;
mod translation;
mod vouching;
pub(crate) mod wire;

use std::sync::Arc;

use bytes::Bytes;

pub use topics::{as_word, queue_names};

use super::common::{Conversation, Dialect, Stop};
use super::{Context, Output};
use crate::amqp::Fault;
use crate::config::Config;
use crate::ids::ChannelRef;
use crate::shard::Shard;
use crate::shard::channel::Update;
use crate::shard::keeping::{Ask, Told};
use acknowledging::Exactness;
use flights::Flights;
use job::Job;
use packets::Speaker;
use problem::{Problem, Reason};
use receipts::Receipts;
use records::{Changes, Record};
use retained::Retained;
use subscriptions::Subscriptions;
use vouching::{Standings, Stint};

/// The tag of the consumer of a session's own queue. Those of shared queues are their names.
const OWN_LABEL: &str = "mqtt";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// Nothing shows yet that the peer speaks MQTT.
    Unknown,
    /// It is owed a CONNACK.
    Connecting,
    Connected,
}

pub struct Mqtt {
    stage: Stage,
    speaker: Speaker,
    client_id: Arc<str>,
    /// How long the session outlives the connection. Unless that is zero, it has records.
    expiry_secs: u32,
    /// The address that the keeper knows, for as long as it has to be told of the end.
    attached: Option<ChannelRef>,
    publishes_will: bool,
    /// Why the connection is closing, where its fault does not say.
    reason: Option<Reason>,
    /// All that is to be written but messages.
    control: Vec<u8>,
    /// The CONNECT, SUBSCRIBE or UNSUBSCRIBE in progress. Parsing and deliveries wait for it.
    job: Option<Box<Job>>,
    changes: Changes,
    receipts: Receipts,
    /// The topics that the client's aliases stand for.
    aliases: Vec<Box<[u8]>>,
    subscriptions: Subscriptions,
    flights: Flights,
    retained: Option<Box<Retained>>,
    exactness: Option<Box<Exactness>>,
    standings: Option<Box<Standings>>,
    /// Whether the next message waits for an acknowledgement, a fence or the keeper.
    stalled: bool,
}

impl Mqtt {
    pub fn new(shard: &Shard, config: &Config) -> Self {
        Self {
            stage: Stage::Unknown,
            speaker: Speaker { v5: false, most_packet_bytes: u32::MAX },
            client_id: Arc::default(),
            expiry_secs: 0,
            attached: None,
            publishes_will: false,
            reason: None,
            control: Vec::new(),
            job: None,
            changes: Changes::default(),
            receipts: Receipts::default(),
            aliases: Vec::new(),
            subscriptions: Subscriptions::default(),
            flights: Flights::new(config.mqtt_max_in_flight, shard.clock().unix_ms),
            retained: None,
            exactness: None,
            standings: None,
            stalled: false,
        }
    }

    #[inline]
    fn is_persistent(&self) -> bool {
        self.expiry_secs > 0
    }

    fn blame(&mut self, problem: Problem) -> Fault {
        self.reason = Some(problem.reason());
        problem.into_fault()
    }

    /// Follows whatever may have brought confirms, or made changes for the keeper.
    #[inline]
    fn catch_up(&mut self, talk: &mut Conversation, shard: &mut Shard) -> Result<(), Problem> {
        let result = self.send_receipts(talk);
        if !talk.is_ending() {
            self.fence_if_due(talk, shard);
            self.look_up_retained(talk, shard);
        }
        self.flush_changes(shard);
        result
    }

    #[inline]
    fn flush_changes(&mut self, shard: &mut Shard) {
        if let Some(address) = self.attached {
            self.changes.flush(address, shard);
        }
    }

    fn heard(
        &mut self,
        told: Told,
        talk: &mut Conversation,
        shard: &mut Shard,
    ) -> Result<(), Problem> {
        match told {
            Told::Attached(records) => self.attached(records),
            Told::Changed => {
                self.changes.answered += 1;
                self.release_recorded(talk, shard)?;
            }
            Told::Version(version) => self.job.iter_mut().for_each(|job| job.has_version(version)),
            Told::Found { messages, next } => self.found_retained(messages, next),
            Told::Stint(stint) => self.receipts.stint = Stint::Begun(stint),
            Told::Standings(known) => self.has_standings(known),
            Told::Superseded => {
                let text = "another connection has taken over the client id";
                tracing::info!(peer = %talk.peer.address, client_id = &*self.client_id, "{text}");
                return Err(Problem::new(Reason::SESSION_TAKEN_OVER, text));
            }
            Told::Denied => {
                let text = "another user's session has the client id, and taking it over needs \
                            the rights to configure and read its queue";
                return Err(Problem::new(Reason::NOT_AUTHORIZED, text));
            }
            Told::Failed(cause) => {
                self.receipts.silence();
                return Err(Problem::new(Reason::UNSPECIFIED, cause));
            }
        }
        Ok(())
    }
}

impl Dialect for Mqtt {
    fn parse<'a>(
        &mut self,
        input: &mut &'a [u8],
        buffer: &'a Bytes,
        talk: &mut Conversation,
        cx: &mut Context<'_>,
    ) -> Stop {
        let stop = self.parse_packets(input, buffer, talk, cx);
        talk.channel.flush(cx.shard);
        let caught_up = self.catch_up(talk, cx.shard);
        match stop.and_then(|stop| caught_up.map(|()| stop)) {
            Ok(stop) => stop,
            Err(problem) => self.blame(problem).into(),
        }
    }

    #[inline]
    fn update(
        &mut self,
        update: Update,
        talk: &mut Conversation,
        shard: &mut Shard,
    ) -> Result<(), Fault> {
        let result = match update {
            Update::Told(told) => self.heard(*told, talk, shard),
            Update::Answer(_) if talk.is_ending() => Ok(()),
            Update::Answer(answer) => self.answered(answer, talk),
            Update::Ended(_) => Err(Problem::new(Reason::UNSPECIFIED, "its queue was deleted")),
            _ => Ok(()),
        };
        let caught_up = self.catch_up(talk, shard);
        result.and(caught_up).map_err(|problem| self.blame(problem))
    }

    #[inline]
    fn has_output(&self, talk: &Conversation) -> bool {
        let has_messages = match &self.retained {
            Some(retained) if retained.is_in_progress() => retained.has_found(),
            _ => talk.channel.can_write(),
        };
        !self.control.is_empty() || (has_messages && self.may_deliver(talk))
    }

    #[inline]
    fn write(&mut self, talk: &mut Conversation, out: &mut Output, shard: &mut Shard) {
        if !self.control.is_empty() {
            out.extend(&std::mem::take(&mut self.control));
        }
        self.deliver(talk, out, shard);
        self.flush_changes(shard);
    }

    fn sweep(&mut self, _: &mut Conversation, _: &mut Shard) -> Result<(), Fault> {
        self.flights.trim();
        self.receipts.trim();
        Ok(())
    }

    fn farewell(&mut self, fault: &Fault, _: &mut Conversation, _: &mut Shard) -> Vec<u8> {
        let reason = self.reason.unwrap_or_else(|| Reason::of(fault));
        match self.stage {
            Stage::Unknown => Vec::new(),
            Stage::Connecting => self.speaker.refusal(reason, &fault.text),
            Stage::Connected => self.speaker.disconnect(reason, &fault.text),
        }
    }

    /// A successor must find every message back in its place, and the will follows all else.
    fn outlives_socket(&self) -> bool {
        self.attached.is_some()
    }

    fn let_go(&mut self, shard: &mut Shard) {
        let Some(address) = self.attached.take() else { return };
        if self.is_persistent() {
            self.forget_completed();
            if let Some(retained) = self.retained.take() {
                self.changes.push(Record::Retained(retained).put(), true);
            }
        }
        self.changes.flush(address, shard);
        let (expiry_secs, publishes_will) = (self.expiry_secs, self.publishes_will);
        let last_serial = self.receipts.last_serial;
        shard.ask_keeper(address, Ask::Detach { expiry_secs, publishes_will, last_serial });
    }

    fn prefetch(&self) -> u16 {
        self.flights.limit
    }
}
