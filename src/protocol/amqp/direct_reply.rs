//! Direct reply-to: replies that reach a requester which has declared no queue.
//!
//! Consuming from the pseudo-queue makes a real one, exclusive and auto-delete, on this shard. So
//! replies are routed, confirmed and paged out like any message. Every method that names such a
//! queue is answered here, and none reaches it.

use std::sync::Arc;

use super::Peer;
use super::channels::AmqpChannel;
use super::methods::not_implemented;
use super::replies::Awaited;
use crate::amqp::{Fault, Method, MethodId, ReplyCode, Table, TableBuf};
use crate::catalog::{Command, QueueDef, QueueSpec, parse_name};
use crate::protocol::Context;
use crate::protocol::common::{PSEUDO_QUEUE, refusal};
use crate::shard::Shard;
use crate::shard::channel::{Subscribe, is_reply_name, new_reply_name};

/// A channel's latest consumer of replies, which may have been cancelled since.
pub(super) struct ReplyConsumer {
    label: Vec<u8>,
    queue: Arc<QueueDef>,
}

impl AmqpChannel {
    /// Where the replies to this channel's requests are to be sent, while it consumes them.
    pub(super) fn reply_name(&self) -> Option<&[u8]> {
        let ReplyConsumer { label, queue } = self.reply_consumer.as_deref()?;
        (self.core.queue_of(label) == Some(queue.reference())).then_some(queue.name.as_bytes())
    }

    /// The name in a method that is for [`reply_queue_method`](Self::reply_queue_method).
    pub(super) fn reply_queue_in(&self, method: &Method<'_>) -> Option<Arc<str>> {
        let name = match *method {
            Method::QueueDeclare { queue, .. } => queue.starts_with(PSEUDO_QUEUE).then_some(queue),
            // Read as the catalog would read it, or a line feed in the name would get past.
            Method::QueueBind { queue, .. }
            | Method::QueueUnbind { queue, .. }
            | Method::QueueDelete { queue, .. } => {
                let name = self.queue_name(queue).and_then(parse_name).ok();
                return name.filter(|name| is_reply_name(name.as_bytes()));
            }
            Method::QueuePurge { queue, .. }
            | Method::BasicConsume { queue, .. }
            | Method::BasicGet { queue, .. } => {
                self.queue_name(queue).ok().filter(|name| is_reply_name(name))
            }
            _ => None,
        };
        str::from_utf8(name?).ok().map(Arc::from)
    }

    /// Returns false if the method is not about a queue of replies.
    pub(super) fn reply_queue_method(
        &mut self,
        method: Method<'_>,
        peer: &Peer,
        cx: &Context<'_>,
    ) -> Result<bool, Fault> {
        let Some(name) = self.reply_queue_in(&method) else { return Ok(false) };
        let queue = name.as_bytes();
        let described = || format!("queue '{name}' in vhost '{}'", peer.vhost);
        match method {
            // Any declare is passive, and what exists has its one consumer.
            Method::QueueDeclare { nowait, .. } => {
                if queue != PSEUDO_QUEUE {
                    cx.vhost()?.find_queue(queue)?;
                }
                let found = Method::QueueDeclareOk { queue, message_count: 0, consumer_count: 1 };
                self.reply(nowait, found);
                self.last_queue = Some(name);
            }
            Method::QueuePurge { nowait, .. } => {
                self.reply(nowait, Method::QueuePurgeOk { message_count: 0 });
            }
            Method::QueueDelete { nowait, .. } => {
                self.reply(nowait, Method::QueueDeleteOk { message_count: 0 });
            }
            Method::QueueUnbind { .. } => self.say(Method::QueueUnbindOk {}),
            Method::BasicConsume { .. } if self.reply_name() == Some(queue) => {
                return Err(refusal(format!(
                    "multiple consumers are unsupported for {}",
                    described()
                )));
            }
            Method::BasicConsume { .. } => {
                return Err(refusal(format!(
                    "only creator channel may consume from {}",
                    described()
                )));
            }
            Method::BasicGet { .. } => {
                let text = format!("basic.get not supported by volatile {}", described());
                return Err(not_implemented(text));
            }
            _ => {
                let text = format!("{} not permitted on volatile {}", method.name(), described());
                return Err(Fault::new(ReplyCode::AccessRefused, text));
            }
        }
        Ok(true)
    }

    /// Begins a consume from the pseudo-queue, and returns what the channel has to wait for.
    pub(super) fn declare_reply_queue(
        &mut self,
        label: Vec<u8>,
        no_ack: bool,
        peer: &mut Peer,
        shard: &mut Shard,
    ) -> Result<Awaited, Fault> {
        if !no_ack {
            return Err(refusal("reply consumer cannot acknowledge"));
        }
        if self.reply_name().is_some() {
            return Err(refusal("reply consumer already set"));
        }
        let declare = Command::DeclareQueue(QueueSpec {
            name: new_reply_name().into(),
            durable: false,
            exclusive: true,
            auto_delete: true,
            arguments: TableBuf::new(),
        });
        peer.owns_queues = true;
        self.core.ask_catalog(shard, peer.vhost.clone(), peer.connection, vec![declare]);
        Ok(Awaited::ReplyQueue { label })
    }

    pub(super) fn consume_replies(
        &mut self,
        def: Arc<QueueDef>,
        label: Vec<u8>,
        method: MethodId,
        nowait: bool,
        shard: &mut Shard,
    ) {
        let request = Subscribe {
            queue: &def,
            label: &label,
            no_ack: true,
            exclusive: false,
            prefetch: 0,
            priority: 0,
            arguments: Table::EMPTY,
        };
        self.core.consume(request, shard);
        let consumer = ReplyConsumer { label: label.clone(), queue: def.clone() };
        self.reply_consumer = Some(consumer.into());
        self.wait_for(Awaited::Consuming { def, label }, method, nowait);
    }
}
