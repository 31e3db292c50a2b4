//! A STOMP session, with RabbitMQ's destinations and headers. `docs/stomp.md` describes it.
//!
//! Frames take effect in order. One that has to wait is either offered again, having changed
//! nothing, or leaves a [`Task`] that is finished before the next frame is looked at.

mod connecting;
mod declaring;
mod destination;
mod headers;
mod replies;
mod sending;
mod settling;
mod subscribing;
mod transactions;
mod writer;

use std::rc::Rc;
use std::time::Duration;

use ahash::AHashMap;
use bytes::Bytes;

use super::common::{Conversation, Dialect, Peer, Spoken, Stop};
use super::{Context, Output};
use crate::amqp::{Fault, ReplyCode};
use crate::config::Config;
use crate::shard::channel::Update;
use crate::shard::{Answer, Shard};
use crate::stomp::{Cut, Frame, Framer, Version};
use declaring::KnownQueues;
use replies::{Halt, Replies, complaint};
use sending::Draft;
use subscribing::{Subscribing, Subscription};
use transactions::{Committing, Transactions};

/// What a frame has begun and not finished.
enum Task {
    /// The queue that the next frame sends to.
    Declaring,
    Subscribing(Subscribing),
    Unsubscribing,
    Committing(Committing),
}

pub(super) struct Stomp {
    framer: Framer,
    /// The session's name between separators, as each message id has it.
    session: Box<[u8]>,
    /// How often the client wants to hear something. Zero is never.
    beat_interval: Duration,
    last_wrote: Duration,
    /// By label: `T_` and the id, or without one `Q_` and the destination.
    subscriptions: AHashMap<Rc<[u8]>, Subscription>,
    /// As in RabbitMQ, it holds for later subscriptions too.
    prefetch: u16,
    known_queues: KnownQueues,
    /// Whether the next frame has had its queue declared.
    declared_target: bool,
    transactions: Transactions,
    replies: Replies,
    task: Option<Box<Task>>,
}

impl Default for Stomp {
    fn default() -> Self {
        Self {
            // A stranger's frames have no use for a body.
            framer: Framer::new(Version::V1_2, 1024),
            session: Box::default(),
            beat_interval: Duration::ZERO,
            last_wrote: Duration::ZERO,
            subscriptions: AHashMap::new(),
            prefetch: 0,
            known_queues: KnownQueues::default(),
            declared_target: false,
            transactions: Transactions::default(),
            replies: Replies::default(),
            task: None,
        }
    }
}

pub(super) fn session(slot: u32, peer: Peer, shard: &mut Shard, config: &Config) -> Spoken<Stomp> {
    Spoken::new(Stomp::default(), slot, peer, shard, config)
}

impl Stomp {
    /// Returns how long the frame that is left must be.
    fn frames<'a>(
        &mut self,
        input: &mut &'a [u8],
        buffer: &'a Bytes,
        talk: &mut Conversation,
        cx: &mut Context<'_>,
    ) -> Result<usize, Stop> {
        let mut draft = Draft::new(buffer);
        while !talk.is_ending() {
            self.continue_task(talk, cx)?;
            // The input is empty, too, while a frame that the framer has begun is being gathered.
            let cut =
                if input.is_empty() { Ok(Cut::Partial(None)) } else { self.framer.cut(input) };
            let len = match cut.map_err(|why| Fault::new(ReplyCode::FrameError, why.to_string()))? {
                Cut::Beats(len) => len,
                Cut::Frame(frame, len) => self.take(frame, &mut draft, talk, cx).map(|()| len)?,
                Cut::Partial(len) => {
                    self.replies.release(talk, cx.shard)?;
                    return Ok(len.unwrap_or(0));
                }
            };
            *input = &input[len..];
        }
        self.transactions = Transactions::default();
        *input = &[];
        Ok(0)
    }

    #[inline]
    fn take<'a>(
        &mut self,
        frame: Frame<'a>,
        draft: &mut Draft<'a>,
        talk: &mut Conversation,
        cx: &mut Context<'_>,
    ) -> Result<(), Stop> {
        if !talk.is_open() {
            return self.connect(frame, talk, cx);
        }
        // Consecutive acknowledgements share one wait for their receipts.
        if !matches!(frame.command, b"ACK" | b"NACK") || self.replies.are_many() {
            self.replies.release(talk, cx.shard)?;
        }
        let result = match frame.command {
            b"SEND" => self.send(frame, draft, talk, cx),
            b"ACK" | b"NACK" => self.settle(frame, talk, cx),
            b"SUBSCRIBE" => self.subscribe(frame, talk, cx),
            b"UNSUBSCRIBE" => self.unsubscribe(frame, talk, cx),
            b"BEGIN" | b"COMMIT" | b"ABORT" => self.transact(frame, talk, cx),
            b"DISCONNECT" => self.disconnect(frame, talk, cx.shard),
            other => {
                let detail = format!("Could not interpret command \"{}\"", other.escape_ascii());
                Err(complaint("Bad command", detail))
            }
        };
        match result {
            Ok(()) => Ok(()),
            Err(Halt::Pause(pause)) => Err(pause.into()),
            Err(Halt::Complaint(mut complaint)) => {
                if self.transactions.would_be_spoilt_by(frame) {
                    *complaint = complaint.fatal();
                }
                Ok(self.replies.complain(&complaint, frame, talk, cx.shard)?)
            }
            Err(Halt::Fault(fault)) => {
                self.replies.blame(frame);
                Err(Stop::Fault(fault))
            }
        }
    }

    #[inline]
    fn continue_task(&mut self, talk: &mut Conversation, cx: &mut Context<'_>) -> Result<(), Stop> {
        match self.task.as_deref() {
            None => Ok(()),
            Some(Task::Declaring | Task::Unsubscribing) => {
                self.replies.await_effects(talk, cx.shard)?;
                (self.task, self.replies.blamed) = (None, None);
                Ok(())
            }
            Some(Task::Subscribing(_)) => self.continue_subscribing(talk, cx),
            Some(Task::Committing(_)) => self.continue_commit(talk, cx),
        }
    }

    /// Only a subscription's task stays, to hear of a queue that is still being made for it.
    fn abandon_task(&mut self, talk: &mut Conversation, shard: &mut Shard) {
        match self.task.as_deref_mut() {
            Some(Task::Subscribing(task)) => task.delete_new_queue(talk, shard),
            _ => self.task = None,
        }
        self.transactions = Transactions::default();
    }

    fn answered(
        &mut self,
        answer: Answer,
        talk: &mut Conversation,
        shard: &mut Shard,
    ) -> Result<(), Fault> {
        match answer {
            Answer::Refused(fault) => Err(*fault),
            Answer::Catalog(reply) => {
                if let Some(declared) = reply.map_err(|refusal| refusal.fault)? {
                    if let Some(Task::Subscribing(task)) = self.task.as_deref_mut() {
                        task.declared(&declared);
                    }
                    self.known_queues.declared(declared, shard);
                }
                self.subscribing_answered(true, talk, shard)
            }
            Answer::Consuming { .. } => self.subscribing_answered(true, talk, shard),
            Answer::Gone => self.subscribing_answered(false, talk, shard),
            _ => Ok(()),
        }
    }
}

impl Dialect for Stomp {
    fn parse<'a>(
        &mut self,
        input: &mut &'a [u8],
        buffer: &'a Bytes,
        talk: &mut Conversation,
        cx: &mut Context<'_>,
    ) -> Stop {
        self.frames(input, buffer, talk, cx).map_or_else(|stop| stop, Stop::Needs)
    }

    #[inline]
    fn update(
        &mut self,
        update: Update,
        talk: &mut Conversation,
        shard: &mut Shard,
    ) -> Result<(), Fault> {
        match update {
            Update::Answer(answer) => return self.answered(answer, talk, shard),
            Update::Ended(label) => self.subscription_ended(&label, talk),
            Update::Nothing | Update::Told(_) | Update::Failed(_) => {}
        }
        Ok(())
    }

    fn write(&mut self, talk: &mut Conversation, out: &mut Output, shard: &mut Shard) {
        self.write_outbox(&mut talk.channel, out, shard);
    }

    fn sweep(&mut self, talk: &mut Conversation, shard: &mut Shard) -> Result<(), Fault> {
        self.beat_if_due(talk, shard.clock().now);
        Ok(())
    }

    fn farewell(&mut self, fault: &Fault, talk: &mut Conversation, shard: &mut Shard) -> Vec<u8> {
        self.abandon_task(talk, shard);
        self.replies.last_words(fault)
    }

    fn vanish(&mut self, talk: &mut Conversation, cx: &mut Context<'_>) {
        self.finish_commit(talk, cx);
        self.abandon_task(talk, cx.shard);
    }

    fn outlives_socket(&self) -> bool {
        self.task.is_some()
    }

    fn let_go(&mut self, _: &mut Shard) {
        self.task = None;
    }

    fn prefetch(&self) -> u16 {
        self.prefetch
    }
}
