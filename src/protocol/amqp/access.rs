//! Holding a connection to what its user may do, also when that changes.

use super::channels::{AmqpChannel, State};
use super::replies::Awaited;
use super::{Peer, Phase, Session};
use crate::amqp::{Fault, Method, MethodId};
use crate::auth::{FAILED_LOGIN_DELAY, Resource, Right};
use crate::catalog::{check_exchange_may_be_deleted, parse_name};
use crate::protocol::Context;
use crate::protocol::common::PSEUDO_QUEUE;
use crate::shard::Shard;

impl Session {
    /// Ignores the peer for a while, so that it cannot try passwords quickly.
    pub(super) fn refuse_login(&mut self, fault: Fault, shard: &Shard) {
        self.phase = Phase::Refusing(Box::new((shard.clock().now + FAILED_LOGIN_DELAY, fault)));
    }

    pub(super) fn review_refusal(&mut self, shard: &mut Shard) {
        if let Phase::Refusing(refusal) = &self.phase
            && shard.clock().now >= refusal.0
        {
            self.end_login(&refusal.1.clone(), shard);
        }
    }

    pub(super) fn end_login(&mut self, fault: &Fault, shard: &mut Shard) {
        if self.peer.capabilities.authentication_failure_close {
            return self.fail(fault, MethodId::NONE, true, shard);
        }
        // The specification has the socket closed without a word.
        tracing::warn!(peer = %self.peer.address, reason = fault.text, "refused a login");
        self.finish(shard);
    }

    /// Catches up with the catalog, before any input is judged by it.
    #[inline]
    pub(super) fn review_access(&mut self, cx: &mut Context<'_>) {
        if !matches!(self.phase, Phase::Open) {
            return;
        }
        match self.peer.review_access(cx) {
            Err(fault) => self.fail(&fault, MethodId::NONE, true, cx.shard),
            Ok(false) => {}
            Ok(true) => {
                for channel in self.channels.iter_mut() {
                    channel.revoked = self.peer.revoked(&channel.core, cx);
                    if channel.incoming().is_some() && !channel.revoked.is_empty() {
                        self.admission.end_message();
                    }
                    channel.end_revoked(&self.peer, cx.shard);
                    channel.list_if_writable(&mut self.writable);
                }
            }
        }
    }
}

impl AmqpChannel {
    /// Checks the methods that need one right to one name. Declares and binds are checked once their
    /// arguments have been read, and a passive declare needs no right.
    pub(super) fn check_access(&self, method: &Method<'_>, peer: &Peer) -> Result<(), Fault> {
        let access = peer.access();
        match *method {
            Method::ExchangeDelete { exchange, .. } => {
                let name = parse_name(exchange)?;
                check_exchange_may_be_deleted(&name, &peer.vhost)?;
                access.check(Right::Configure, Resource::Exchange(name.as_bytes()))
            }
            Method::QueueDelete { queue, .. } => {
                let name = parse_name(self.queue_name(queue)?)?;
                access.check(Right::Configure, Resource::Queue(name.as_bytes()))
            }
            Method::BasicConsume { queue, .. } if self.queue_name(queue)? == PSEUDO_QUEUE => Ok(()),
            Method::BasicConsume { queue, .. }
            | Method::BasicGet { queue, .. }
            | Method::QueuePurge { queue, .. } => {
                access.check(Right::Read, Resource::Queue(self.queue_name(queue)?))
            }
            _ => Ok(()),
        }
    }

    /// Cancels the next consumer that may no longer read, once the channel has no other question
    /// open. The channel is closed instead if the client would not hear of a cancel, or is in the
    /// middle of a message, which it need never finish.
    #[inline]
    pub(super) fn end_revoked(&mut self, peer: &Peer, shard: &mut Shard) {
        while matches!(self.state, State::Ready | State::Receiving(_) | State::Batching(_))
            && let Some((label, fault)) = self.revoked.pop()
        {
            if self.core.queue_of(&label).is_none() {
                continue;
            }
            if !matches!(self.state, State::Ready) || !peer.capabilities.cancel_notify {
                return self.close(Some(fault), MethodId::NONE, peer, shard);
            }
            tracing::info!(peer = %peer.address, reason = fault.text, "cancelled a consumer");
            self.core.cancel(&label, shard);
            self.wait_for(Awaited::Revoked(label), MethodId::NONE, false);
        }
    }
}
