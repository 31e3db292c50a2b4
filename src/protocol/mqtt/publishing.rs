//! Taking a client's PUBLISH.

use bytes::Bytes;

use super::Mqtt;
use super::problem::{Problem, Reason};
use super::receipts::Owed;
use super::topics;
use super::translation::Draft;
use super::wire::{DUP, Publish};
use crate::config::Config;
use crate::message::{Body, Kept};
use crate::protocol::common::Conversation;
use crate::protocol::output::SHARE_FROM_BYTES;
use crate::protocol::{Context, Pause};
use crate::shard::keeping::Change;

pub const MOST_ALIASES: u16 = 64;

/// An alias's topic is kept up to one byte past what a key can hold, which is enough to refuse it.
const ALIASED_BYTES: usize = 256;

#[inline]
pub fn check_size(payload: &[u8], config: &Config) -> Result<(), Problem> {
    let (size, limit) = (payload.len() as u64, config.max_message_size);
    if size > limit {
        let text = format!("message size {size} is larger than configured max size {limit}");
        return Err(Problem::new(Reason::PACKET_TOO_LARGE, text));
    }
    Ok(())
}

/// The topic of a PUBLISH that has an alias, which it also sets if it has both.
fn aliased<'a>(
    aliases: &'a mut Vec<Box<[u8]>>,
    alias: u16,
    topic: &[u8],
) -> Result<&'a [u8], Problem> {
    if !(1..=MOST_ALIASES).contains(&alias) {
        let text = format!("a topic alias is from 1 to {MOST_ALIASES}");
        return Err(Problem::new(Reason::TOPIC_ALIAS_INVALID, text));
    }
    aliases.resize(aliases.len().max(alias.into()), Box::default());
    let known = &mut aliases[usize::from(alias) - 1];
    if !topic.is_empty() {
        *known = topic[..topic.len().min(ALIASED_BYTES)].into();
    } else if known.is_empty() {
        return Err(Problem::protocol(format!("topic alias {alias} has not been set")));
    }
    Ok(known)
}

impl Mqtt {
    /// Returns a pause if the packet is to be offered again.
    #[inline]
    pub(super) fn publish(
        &mut self,
        first: u8,
        content: &[u8],
        buffer: &Bytes,
        draft: &mut Draft,
        talk: &mut Conversation,
        cx: &mut Context<'_>,
    ) -> Result<Option<Pause>, Problem> {
        let publish = Publish::parse(first, content, self.speaker.v5)?;
        if self.receipts.is_full() || self.changes.is_behind() {
            return Ok(Some(Pause::Channel));
        }
        if publish.qos == 2 && !self.prepare_stint(talk, cx.shard) {
            return Ok(Some(Pause::Channel));
        }
        let hears_refusals = self.speaker.v5 && publish.qos > 0;
        if hears_refusals && first & DUP == 0 && self.receipts.has_no_quota() {
            let text = "every packet identifier awaits its PUBREL";
            return Err(Problem::new(Reason::RECEIVE_MAXIMUM_EXCEEDED, text));
        }
        let refused = match talk.admit(hears_refusals, cx) {
            Ok(refused) => refused,
            Err(pause) => return Ok(Some(pause)),
        };
        // Only a retained message can meet a subscription with No Local that is made later.
        let is_signed = self.subscriptions.minds_publisher || publish.retain;
        let topic = match draft.translate(&publish, if is_signed { &self.client_id } else { "" })? {
            None => publish.topic,
            Some(alias) => aliased(&mut self.aliases, alias, publish.topic)?,
        };
        topics::check_name(topic)?;
        check_size(publish.payload, cx.config)?;
        let addressed = topics::write_address(&cx.config.mqtt_exchange, topic, &mut draft.address);

        let mut owed = Owed::new(&publish);
        if publish.qos == 2 && self.receipts.received.contains(&publish.id) {
            owed.is_repeat = true;
        } else if refused {
            owed.reason = Reason::QUOTA_EXCEEDED;
        } else if let Err(problem) =
            addressed.and_then(|()| self.route(&publish, draft, buffer, &mut owed, talk, cx))
        {
            if !hears_refusals {
                return Err(problem);
            }
            if self.receipts.note_refusal(problem.reason()) {
                tracing::warn!(peer = %talk.peer.address, reason = problem.text(), "refused a publish");
            }
            owed.reason = problem.reason();
        }
        if publish.qos > 0 {
            self.receipts.owe(owed);
        }
        Ok(None)
    }

    #[inline]
    fn route(
        &mut self,
        publish: &Publish<'_>,
        draft: &mut Draft,
        buffer: &Bytes,
        owed: &mut Owed,
        talk: &mut Conversation,
        cx: &mut Context<'_>,
    ) -> Result<(), Problem> {
        let (payload, shared): (_, [Bytes; 1]);
        payload = publish.payload;
        let body = if payload.len() < SHARE_FROM_BYTES {
            Body::Whole(payload)
        } else {
            shared = [buffer.slice_ref(payload)];
            Body::Pieces { pieces: &shared, len: payload.len() }
        };
        if publish.qos == 2 {
            self.receipts.next_serial().into_iter().for_each(|serial| draft.add_serial(serial));
        }
        let message = draft.message(body, cx.shard.clock().unix_ms);
        let routed = talk.publish_valid(message, draft.headers.as_table(), cx)?;
        owed.publish = self.receipts.count_publish();
        if publish.retain {
            owed.changes = self.changes.push(Change::Retain(Kept::new(&message)), publish.qos > 0);
        } else if !routed {
            owed.reason = Reason::NO_MATCHING_SUBSCRIBERS;
        }
        if publish.qos == 2 {
            self.receipts.received.insert(publish.id);
            self.receipts.last_serial = owed.publish;
        }
        Ok(())
    }
}
