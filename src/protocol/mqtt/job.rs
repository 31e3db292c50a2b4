//! Carrying out a CONNECT, a SUBSCRIBE or an UNSUBSCRIBE, one question at a time.

use std::collections::VecDeque;
use std::num::NonZeroU16;
use std::sync::Arc;

use rmqtt_codec::v5::ConnectAck;

use super::problem::{Problem, Reason};
use super::subscribing::Wish;
use super::topics::Filter;
use super::{Mqtt, OWN_LABEL};
use crate::amqp::Table;
use crate::auth::{Resource, Right};
use crate::catalog::Command;
use crate::protocol::Context;
use crate::protocol::common::Conversation;
use crate::shard::Answer;
use crate::shard::channel::Subscribe;
use crate::shard::keeping::{Ask, Change};

/// What one member of a shared subscription may hold, so that a slow one cannot hoard.
const SHARED_PREFETCH: u16 = 128;

pub enum Step {
    Resume(Vec<String>),
    /// Each is synced before the next step.
    Keep(Vec<Change>),
    Apply(Vec<Command>),
    Consume {
        queue: Arc<str>,
        shared: bool,
    },
    Cancel(Arc<str>),
    /// That of the latest retained message, for the step after it.
    AskVersion,
    Adopt(Vec<Wish>, u64),
    Forget(Vec<Filter>),
}

pub enum Reply {
    Connack(Box<ConnectAck>),
    Suback(NonZeroU16, Vec<Reason>),
    Unsuback(NonZeroU16, Vec<Reason>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Awaits {
    Nothing,
    Keeper,
    Answer,
    Changes(u64),
}

pub struct Job {
    pub steps: VecDeque<Step>,
    pub reply: Reply,
    awaits: Awaits,
}

impl Job {
    pub fn new(steps: Vec<Step>, reply: Reply) -> Box<Self> {
        Box::new(Self { steps: steps.into(), reply, awaits: Awaits::Nothing })
    }

    pub fn awaiting_session(reply: Reply) -> Box<Self> {
        Box::new(Self { steps: VecDeque::new(), reply, awaits: Awaits::Keeper })
    }

    pub fn has_version(&mut self, told: u64) {
        self.awaits = Awaits::Nothing;
        if let Some(Step::Adopt(_, version)) = self.steps.front_mut() {
            *version = told;
        }
    }

    pub fn has_session(&mut self) {
        self.awaits = Awaits::Nothing;
    }
}

impl Mqtt {
    /// Takes the job as far as it can go now, and returns whether it is done.
    #[inline(never)]
    pub(super) fn work(
        &mut self,
        talk: &mut Conversation,
        cx: &mut Context<'_>,
    ) -> Result<bool, Problem> {
        while let Some(mut job) = self.job.take() {
            let waits = match job.awaits {
                Awaits::Nothing => talk.channel.has_questions(),
                Awaits::Changes(batch) => batch > self.changes.answered,
                Awaits::Keeper | Awaits::Answer => true,
            };
            if waits {
                self.job = Some(job);
                return Ok(false);
            }
            match job.steps.pop_front() {
                Some(step) => {
                    job.awaits = self.take_step(step, &mut job.steps, talk, cx)?;
                    self.job = Some(job);
                }
                None => match job.reply {
                    Reply::Connack(connack) => self.accept(*connack),
                    Reply::Suback(id, all) => self.control.extend(self.speaker.suback(id, &all)),
                    Reply::Unsuback(id, all) => {
                        self.control.extend(self.speaker.unsuback(id, &all))
                    }
                },
            }
        }
        self.stalled = false;
        Ok(true)
    }

    fn take_step(
        &mut self,
        step: Step,
        later: &mut VecDeque<Step>,
        talk: &mut Conversation,
        cx: &mut Context<'_>,
    ) -> Result<Awaits, Problem> {
        match step {
            Step::Resume(records) => later.extend(self.resume(&records, talk, cx)?),
            Step::Keep(changes) => {
                let batch =
                    changes.into_iter().map(|change| self.changes.push(change, true)).last();
                return Ok(batch.map_or(Awaits::Nothing, Awaits::Changes));
            }
            Step::Apply(commands) if commands.is_empty() => {}
            Step::Apply(commands) => {
                talk.ask_catalog(commands, cx.shard);
                return Ok(Awaits::Answer);
            }
            Step::Consume { queue, shared } => {
                let label = if shared { &queue } else { OWN_LABEL }.as_bytes();
                if talk.channel.queue_of(label).is_some() {
                    return Ok(Awaits::Nothing);
                }
                talk.peer.access().check(Right::Read, Resource::Queue(queue.as_bytes()))?;
                let queue = cx.vhost()?.find_queue(queue.as_bytes())?;
                queue.check_access(talk.peer.connection)?;
                // The window bounds what a session's own queue sends, and the writer keeps the quota.
                let prefetch = if shared { SHARED_PREFETCH.min(self.flights.limit) } else { 0 };
                let (no_ack, exclusive, priority, arguments) = (false, false, 0, Table::EMPTY);
                let request =
                    Subscribe { queue, label, no_ack, exclusive, prefetch, priority, arguments };
                talk.channel.consume(request, cx.shard);
                return Ok(Awaits::Answer);
            }
            Step::Cancel(queue) if talk.channel.cancel(queue.as_bytes(), cx.shard) => {
                return Ok(Awaits::Answer);
            }
            Step::Cancel(_) => {}
            Step::AskVersion => {
                cx.shard.ask_keeper(talk.channel.address(), Ask::Version);
                return Ok(Awaits::Keeper);
            }
            Step::Adopt(wishes, version) => {
                return Ok(self.adopt(wishes, version).map_or(Awaits::Nothing, Awaits::Changes));
            }
            Step::Forget(filters) => {
                for filter in &filters {
                    self.subscriptions.remove(filter);
                    self.waive_retained(filter);
                }
            }
        }
        Ok(Awaits::Nothing)
    }

    pub(super) fn answered(&mut self, answer: Answer, talk: &Conversation) -> Result<(), Problem> {
        let refusal = match answer {
            Answer::Refused(fault) => return Err((*fault).into()),
            Answer::Gone => return Err(Problem::new(Reason::UNSPECIFIED, "its queue was deleted")),
            Answer::Fenced => {
                if !talk.channel.has_questions() {
                    self.fenced();
                }
                return Ok(());
            }
            Answer::Catalog(reply) => reply.err(),
            _ => None,
        };
        let Some(job) = &mut self.job else { return Ok(()) };
        job.awaits = Awaits::Nothing;
        match (refusal, &mut job.reply) {
            (None, _) => {}
            (Some(refusal), Reply::Suback(_, reasons)) => {
                let (peer, fault) = (talk.peer.address, refusal.fault);
                tracing::warn!(%peer, reason = fault.text, "refused a subscription");
                let granted = reasons.iter_mut().filter(|reason| !reason.is_failure());
                granted.for_each(|reason| *reason = Reason::of(&fault));
                if let Some(Step::Adopt(wishes, _)) = std::mem::take(&mut job.steps).pop_back() {
                    job.steps.push_back(Self::withdraw(&self.subscriptions, wishes));
                }
            }
            (Some(refusal), _) => return Err(refusal.fault.into()),
        }
        Ok(())
    }
}
