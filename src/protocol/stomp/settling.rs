//! `ACK` and `NACK`. A message's id is its subscription's label, the session and its delivery tag.

use std::rc::Rc;

use super::Stomp;
use super::replies::{Halt, complaint, shown};
use super::subscribing::AckMode;
use crate::amqp::Fault;
use crate::protocol::Context;
use crate::protocol::common::Conversation;
use crate::queue::Outcome;
use crate::shard::Shard;
use crate::stomp::{Frame, Version, parse_number};

pub(super) const SEPARATOR: &[u8] = b"@@";

pub(super) struct Settlement {
    tag: u64,
    outcome: Outcome,
    /// The subscription whose earlier messages it covers too.
    cumulative: Option<Rc<[u8]>>,
}

/// What comes before the delivery tag, and the tag.
fn split_id(id: &[u8]) -> Option<(&[u8], u64)> {
    let (front, tag) = id.split_at(id.iter().rposition(|byte| !byte.is_ascii_digit())? + 1);
    let has_session = |front: &[u8]| front.windows(2).any(|pair| pair == SEPARATOR);
    has_session(front.strip_suffix(SEPARATOR)?).then_some((front, parse_number(tag)?))
}

impl Stomp {
    pub(super) fn settle(
        &mut self,
        frame: Frame<'_>,
        talk: &mut Conversation,
        cx: &mut Context<'_>,
    ) -> Result<(), Halt> {
        let name = if self.framer.version == Version::V1_2 { "id" } else { "message-id" };
        let needs =
            |what| format!("\"{}\" must include {what} \"{name}\" header", shown(frame.command));
        let id = frame.header(name).ok_or_else(|| complaint("Missing header", needs("the")))?;
        let (front, tag) =
            split_id(&id).ok_or_else(|| complaint("Invalid header", needs("a valid")))?;
        // An id from before a reconnection must not settle the message that has its tag now.
        let label = front.strip_suffix(&*self.session);
        let Some((label, subscription)) = label.and_then(|it| self.subscriptions.get_key_value(it))
        else {
            let detail = format!("Message with id \"{}\" has no subscription", shown(&id));
            return Err(complaint("Subscription not found", detail));
        };
        let requeues = || frame.flag("requeue").unwrap_or(cx.config.stomp_default_nack_requeue);
        let outcome = match frame.command {
            b"ACK" => Outcome::Acknowledged,
            _ if requeues() => Outcome::Requeued,
            _ => Outcome::Rejected,
        };
        let cumulative = (subscription.mode == AckMode::Cumulative).then(|| label.clone());
        let settlement = Settlement { tag, outcome, cumulative };
        match frame.header("transaction") {
            Some(name) => self.transactions.hold_settlement(&name, settlement, cx.shard)?,
            None => self.apply(settlement, talk, cx.shard)?,
        }
        self.replies.owe_receipt(frame);
        Ok(())
    }

    pub(super) fn apply(
        &mut self,
        Settlement { tag, outcome, cumulative }: Settlement,
        talk: &mut Conversation,
        shard: &mut Shard,
    ) -> Result<(), Fault> {
        self.replies.unfenced = true;
        let Some(label) = cumulative else {
            return talk.channel.settle(tag, false, outcome, shard);
        };
        // So that other subscriptions' unsettled messages are passed over only once.
        let from = self.subscriptions.get_mut(&label).filter(|it| it.settled_below <= tag);
        let from = from.map_or(0, |it| std::mem::replace(&mut it.settled_below, tag));
        talk.channel.settle_for_consumer(from, tag, outcome, shard)
    }
}
