//! The basic class, but for publishing: consumers, gets, prefetch and settling.

use super::Peer;
use super::channels::AmqpChannel;
use super::methods::not_implemented;
use super::replies::Awaited;
use crate::amqp::{Fault, Method, ReplyCode};
use crate::catalog::{ConsumerSettings, QueueDef, QueueKind, check_utf8, generate_name};
use crate::protocol::Context;
use crate::protocol::common::PSEUDO_QUEUE;
use crate::queue::Outcome;
use crate::shard::channel::{Item, Subscribe};

fn refusal(requeue: bool) -> Outcome {
    if requeue { Outcome::Requeued } else { Outcome::Rejected }
}

/// As in RabbitMQ, a quorum queue or a stream ignores the wish.
fn grants_exclusive_use(queue: &QueueDef) -> Result<bool, Fault> {
    let settings = queue.settings();
    let classic = settings.kind == QueueKind::Classic;
    if classic && settings.single_active_consumer {
        let text = format!("{} in exclusive use", queue.describe());
        return Err(Fault::new(ReplyCode::AccessRefused, text));
    }
    Ok(classic)
}

fn check_allows_get(queue: &QueueDef) -> Result<(), Fault> {
    let settings = queue.settings();
    if settings.kind == QueueKind::Quorum && settings.single_active_consumer {
        let text = format!(
            "cannot obtain access to locked {}. basic.get operations are not supported by \
             <<\"quorum\">> queues with single active consumer",
            queue.describe()
        );
        return Err(Fault::new(ReplyCode::ResourceLocked, text));
    }
    Ok(())
}

impl AmqpChannel {
    /// Returns false if the method is not one of these.
    pub(super) fn consuming_method(
        &mut self,
        method: Method<'_>,
        peer: &mut Peer,
        cx: &mut Context<'_>,
    ) -> Result<bool, Fault> {
        let id = method.id();
        match method {
            Method::BasicQos { prefetch_size: 0, prefetch_count, global } => {
                // As in RabbitMQ, setting the limit for each consumer lifts the shared one.
                self.core.set_shared_prefetch(if global { prefetch_count } else { 0 }, cx.shard);
                if !global {
                    self.prefetch = prefetch_count;
                }
                self.say(Method::BasicQosOk {});
            }
            Method::BasicQos { prefetch_size, .. } => {
                return Err(not_implemented(format!("prefetch_size!=0 ({prefetch_size})")));
            }
            Method::BasicConsume {
                queue,
                consumer_tag,
                no_ack,
                exclusive,
                nowait,
                arguments,
                ..
            } => {
                let label = match consumer_tag {
                    [] => generate_name("amq.ctag-").into_bytes(),
                    given if self.core.queue_of(given).is_some() => {
                        let text = format!(
                            "attempt to reuse consumer tag '{}'",
                            String::from_utf8_lossy(given)
                        );
                        return Err(Fault::new(ReplyCode::NotAllowed, text));
                    }
                    given => given.to_vec(),
                };
                check_utf8(&label)?;
                let awaited = if self.queue_name(queue)? == PSEUDO_QUEUE {
                    self.declare_reply_queue(label, no_ack, peer, cx.shard)?
                } else {
                    let queue = self.find_queue(queue, peer, cx)?;
                    let priority = ConsumerSettings::parse(arguments, queue)?.priority;
                    let exclusive = exclusive && grants_exclusive_use(queue)?;
                    if let Err(fault) =
                        cx.shard.check_room_for("consumer", ReplyCode::PreconditionFailed)
                    {
                        // A link comes and goes beside its anchor. Closing the channel on it would
                        // take an auto-delete queue along.
                        let queues = self.core.consumer_queues().map(|(_, queue)| queue);
                        queues.eq([queue.reference()]).then_some(()).ok_or(fault)?;
                    }
                    let prefetch = self.prefetch;
                    let request = Subscribe {
                        queue,
                        label: &label,
                        no_ack,
                        exclusive,
                        prefetch,
                        priority,
                        arguments,
                    };
                    self.core.consume(request, cx.shard);
                    Awaited::Consuming { def: queue.clone(), label }
                };
                self.wait_for(awaited, id, nowait);
            }
            Method::BasicCancel { consumer_tag, nowait } => {
                if self.core.cancel(consumer_tag, cx.shard) {
                    self.wait_for(Awaited::Cancelled(consumer_tag.to_vec()), id, nowait);
                } else {
                    self.reply(nowait, Method::BasicCancelOk { consumer_tag });
                }
            }
            // Some clients answer the broker's own `basic.cancel`, though it asks for no answer.
            Method::BasicCancelOk { .. } => {}
            Method::BasicGet { queue, no_ack } => {
                let queue = self.find_queue(queue, peer, cx)?;
                check_allows_get(queue)?;
                self.core.get(cx.shard, queue, no_ack);
                self.wait_for(Awaited::Got(queue.clone()), id, false);
            }
            Method::BasicNack { delivery_tag, multiple, requeue } => {
                self.core.settle(delivery_tag, multiple, refusal(requeue), cx.shard)?;
            }
            Method::BasicReject { delivery_tag, requeue } => {
                self.core.settle(delivery_tag, false, refusal(requeue), cx.shard)?;
            }
            Method::BasicRecover { requeue } | Method::BasicRecoverAsync { requeue } => {
                if !requeue {
                    return Err(not_implemented("requeue=false"));
                }
                self.core.requeue_all(cx.shard);
                // Clients take every delivery that precedes the reply for requeued, and those that
                // are still in the outbox were not.
                if matches!(method, Method::BasicRecover { .. }) {
                    self.core.push(Item::Requeue);
                    self.say(Method::BasicRecoverOk {});
                }
            }
            _ => return Ok(false),
        }
        Ok(true)
    }
}
