//! A consumer that checks a message and sends it on: rejects it, requeues it or replies to it.

use anyhow::anyhow;
use shardmq::amqp::client::{Alike, Content, Handler};
use shardmq::amqp::{Method, Properties, write_content};

use super::consumer::ConsumerInbox;
use crate::check::Checker;
use crate::plan::Plan;

pub struct FirstLeg {
    pub checker: Checker,
    /// Of a request that is being received, and of its reply.
    body: Vec<u8>,
    properties: Vec<u8>,
}

impl FirstLeg {
    pub fn new(plan: &Plan) -> Self {
        Self { checker: Checker::new(plan, 0, 0), body: Vec::new(), properties: Vec::new() }
    }

    /// Echoes the request. Returns `None` if it has no address to reply to.
    fn reply(&mut self, request: &Content<'_>, frame_max: u32, out: &mut Vec<u8>) -> Option<()> {
        let mut properties = Properties::try_parse(request.properties)?;
        let routing_key = properties.reply_to.take()?;
        Method::BasicPublish { exchange: b"", routing_key, mandatory: false, immediate: false }
            .encode(request.channel, out);
        self.properties.clear();
        properties.encode(&mut self.properties);
        write_content(out, request.channel, &self.properties, &self.body, frame_max);
        self.body.clear();
        Some(())
    }
}

/// Takes one read of a connection, and leaves the deliveries of the last leg to `inbox`.
pub struct FirstLegInbox<'a, 'b> {
    pub inbox: &'a mut ConsumerInbox<'b>,
    /// That of the first leg.
    pub plan: &'a Plan,
    pub frame_max: u32,
}

impl FirstLegInbox<'_, '_> {
    fn is_first(&self, content: &Content<'_>) -> bool {
        let consumer = self.inbox.consumers.get(usize::from(content.channel).wrapping_sub(1));
        consumer.is_some_and(|consumer| consumer.first_leg.is_some())
            && !(self.plan.workload.features.requeue && content.redelivered)
    }
}

impl Handler for FirstLegInbox<'_, '_> {
    fn output(&mut self) -> &mut Vec<u8> {
        self.inbox.output
    }

    fn method(&mut self, channel: u16, method: Method<'_>) {
        self.inbox.method(channel, method);
    }

    fn content(&mut self, content: &Content<'_>, offset: u64, piece: &[u8]) {
        if !self.is_first(content) {
            return self.inbox.content(content, offset, piece);
        }
        let ConsumerInbox { consumers, output, turn, .. } = self.inbox;
        let Content { channel, delivery_tag, body_size, .. } = *content;
        let consumer = &mut consumers[usize::from(channel) - 1];
        let Some(first) = &mut consumer.first_leg else { return };
        // Both legs of a requeued message take their tags from one channel.
        first.checker.last_tag = consumer.checker.last_tag;
        first.checker.check(self.plan, content, (offset, piece), &mut turn.findings);
        consumer.checker.last_tag = first.checker.last_tag;

        let features = &self.plan.workload.features;
        if features.reply {
            first.body.extend_from_slice(piece);
        }
        if offset + (piece.len() as u64) < body_size {
            return;
        }
        if !features.reply {
            Method::BasicReject { delivery_tag, requeue: features.requeue }.encode(channel, output);
        } else if first.reply(content, self.frame_max, output).is_none() {
            turn.fail(Some(anyhow!("a request arrived without its reply-to")));
        }
    }

    fn alike(&mut self, first: &Content<'_>, more: &mut Alike<'_>) {
        if !self.is_first(first) {
            self.inbox.alike(first, more);
        }
    }
}
