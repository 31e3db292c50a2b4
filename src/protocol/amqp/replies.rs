//! Turning what queues and the catalog answer into the replies that the client waits for.

use std::rc::Rc;
use std::sync::Arc;

use super::channels::{AmqpChannel, State};
use super::framing::Stop;
use super::topology::CommandReply;
use super::{Peer, Phase, Session};
use crate::amqp::{Fault, Method, MethodId, ReplyCode};
use crate::catalog::{Declared, QueueDef, QueueSpec, Refusal};
use crate::shard::channel::Update;
use crate::shard::{Answer, Event, Shard};

pub(super) struct Pending {
    pub awaited: Awaited,
    pub method: MethodId,
    pub nowait: bool,
}

pub(super) enum Awaited {
    /// The catalog's reply to these methods. `spec` is the last, if that declares a queue.
    Applied {
        methods: Vec<MethodId>,
        reply: Option<CommandReply>,
        spec: Option<QueueSpec>,
        /// The queues that the earlier ones declare, of which the reply says nothing.
        earlier_queues: Vec<Arc<str>>,
    },
    /// With `spec`, the queue is declared anew if it turns out to be gone.
    Counted {
        def: Arc<QueueDef>,
        spec: Option<QueueSpec>,
    },
    Purged(Arc<QueueDef>),
    Deleted,
    Got(Arc<QueueDef>),
    Consuming {
        def: Arc<QueueDef>,
        label: Vec<u8>,
    },
    /// The queue that the consumer of direct replies with this label is to consume from.
    ReplyQueue {
        label: Vec<u8>,
    },
    Cancelled(Vec<u8>),
    /// The end of a consumer that may no longer read.
    Revoked(Rc<[u8]>),
    /// These two wait for the channel to be quiet, not for one answer.
    Committed {
        failed: bool,
    },
    Closed(Option<Fault>),
}

fn on_wire(count: u64) -> u32 {
    count.try_into().unwrap_or(u32::MAX)
}

fn declare_ok(def: &QueueDef, messages: u64, consumer_count: u32) -> Method<'_> {
    Method::QueueDeclareOk {
        queue: def.name.as_bytes(),
        message_count: on_wire(messages),
        consumer_count,
    }
}

impl Session {
    /// Takes an event that is addressed to this session's slot.
    #[inline]
    pub(super) fn take_event(&mut self, event: Event, shard: &mut Shard) {
        let number = event.to.number;
        let channel =
            self.channels.get_mut(number).filter(|channel| channel.core.address() == event.to);
        let Some(channel) = channel else {
            return if event.to == self.address {
                self.released(shard)
            } else {
                shard.bounce(event)
            };
        };
        let result = match channel.core.handle(event.notice, shard) {
            Update::Nothing | Update::Told(_) => Ok(()),
            Update::Answer(answer) => channel.answered(answer, &self.peer, shard),
            Update::Ended(label) => {
                let understood = self.peer.capabilities.cancel_notify;
                channel
                    .reply(!understood, Method::BasicCancel { consumer_tag: &label, nowait: true });
                Ok(())
            }
            Update::Failed(fault) => return self.abort(&fault, shard),
        };
        if matches!(channel.state, State::Waiting(_)) {
            channel.conclude_if_quiet(&self.peer, shard);
        }
        if result.is_ok() {
            channel.close_if_overdue(&self.peer, shard);
            channel.end_revoked(&self.peer, shard);
        }
        channel.list_if_writable(&mut self.writable);
        if let Err((fault, method)) = result
            && let Err(Stop::Fault(boxed)) = self.refuse(number, fault, method, shard)
        {
            self.fail(&boxed.0, boxed.1, true, shard);
        }
        if matches!(self.phase, Phase::Closing(_)) {
            self.continue_closing(shard);
        }
    }
}

impl AmqpChannel {
    fn answered(
        &mut self,
        answer: Answer,
        peer: &Peer,
        shard: &mut Shard,
    ) -> Result<(), (Fault, MethodId)> {
        let State::Waiting(pending) = &mut self.state else { return Ok(()) };
        match &mut pending.awaited {
            Awaited::Closed(_) => return Ok(()),
            Awaited::Committed { failed } => {
                *failed |= matches!(answer, Answer::Refused(_));
                return Ok(());
            }
            _ => {}
        }
        let State::Waiting(pending) = std::mem::replace(&mut self.state, State::Ready) else {
            return Ok(());
        };
        let Pending { awaited, method, nowait } = *pending;
        match (awaited, answer) {
            (_, Answer::Refused(fault)) => return Err((*fault, method)),
            (
                Awaited::Applied { methods, reply, spec, earlier_queues },
                Answer::Catalog(result),
            ) => {
                shard.open_queues(&peer.vhost, &earlier_queues);
                match (*result, reply) {
                    (Err(Refusal { index, fault }), _) => return Err((fault, methods[index])),
                    (Ok(Some(Declared { queue, created: false })), Some(_)) => {
                        self.count(queue, spec, method, nowait, shard);
                    }
                    (Ok(Some(Declared { queue, .. })), _) => {
                        shard.open_queue(queue.reference());
                        self.reply(nowait, declare_ok(&queue, 0, 0));
                    }
                    (Ok(None), Some(CommandReply::Plain(reply))) => self.say(reply),
                    (Ok(None), _) => {}
                }
            }
            (Awaited::ReplyQueue { label }, Answer::Catalog(result)) => {
                let declared = result.map_err(|refusal| (refusal.fault, method))?;
                let def = declared.expect("the command declares a queue").queue;
                self.consume_replies(def, label, method, nowait, shard);
            }
            (Awaited::Counted { def, .. }, Answer::Count { messages, consumers }) => {
                self.reply(nowait, declare_ok(&def, messages, consumers));
            }
            (Awaited::Counted { spec: Some(spec), .. }, Answer::Gone) => {
                self.declare(spec, method, nowait, peer, shard).map_err(|fault| (fault, method))?;
                self.submit_commands(peer, shard);
            }
            (Awaited::Purged(_), Answer::Purged(count)) => {
                self.reply(nowait, Method::QueuePurgeOk { message_count: on_wire(count) });
            }
            (Awaited::Deleted, answer) => {
                let count = if let Answer::Deleted(count) = answer { count } else { 0 };
                self.reply(nowait, Method::QueueDeleteOk { message_count: on_wire(count) });
            }
            (Awaited::Got(_), Answer::Got) => {}
            (Awaited::Got(_), Answer::Empty) => self.say(Method::BasicGetEmpty {}),
            (Awaited::Consuming { label, .. }, Answer::Consuming { .. }) => {
                self.reply(nowait, Method::BasicConsumeOk { consumer_tag: &label });
            }
            (Awaited::Revoked(label), _) => {
                self.say(Method::BasicCancel { consumer_tag: &label, nowait: true })
            }
            (Awaited::Cancelled(label), _) => {
                self.reply(nowait, Method::BasicCancelOk { consumer_tag: &label })
            }
            (
                Awaited::Counted { def, .. }
                | Awaited::Purged(def)
                | Awaited::Got(def)
                | Awaited::Consuming { def, .. },
                Answer::Gone,
            ) => {
                return Err((
                    Fault::new(ReplyCode::NotFound, format!("no {}", def.describe())),
                    method,
                ));
            }
            _ => unreachable!("an answer fits the one question that is open"),
        }
        Ok(())
    }

    /// Answers a commit or a close, if all that it waits for has taken effect.
    pub(super) fn conclude_if_quiet(&mut self, peer: &Peer, shard: &mut Shard) {
        let State::Waiting(pending) = &mut self.state else { return };
        if !self.core.is_quiet() {
            return;
        }
        let MethodId { class: class_id, method: method_id } = pending.method;
        match &mut pending.awaited {
            Awaited::Committed { failed } => {
                if *failed || self.core.take_failure() {
                    let fault = Fault::new(ReplyCode::PreconditionFailed, "partial tx completion");
                    let method = pending.method;
                    return self.close(Some(fault), method, peer, shard);
                }
                self.state = State::Ready;
                self.say(Method::TxCommitOk {});
            }
            Awaited::Closed(fault) => match fault.take() {
                Some(fault) => {
                    self.state = State::AwaitCloseOk;
                    let (reply_code, text) = (fault.code.code(), fault.reply_text());
                    self.say(Method::ChannelClose {
                        reply_code,
                        reply_text: text.as_bytes(),
                        class_id,
                        method_id,
                    });
                }
                None => {
                    self.state = State::Closed;
                    self.say(Method::ChannelCloseOk {});
                }
            },
            _ => {}
        }
    }
}
