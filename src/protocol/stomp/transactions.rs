//! `BEGIN`, `COMMIT` and `ABORT`. A transaction is a list of what to do when it is committed.

use std::collections::VecDeque;

use ahash::AHashMap;
use bytes::Bytes;

use super::replies::{Halt, complaint, not_stored, shown};
use super::sending::with_body;
use super::settling::Settlement;
use super::{Stomp, Task};
use crate::amqp::Fault;
use crate::protocol::common::{Conversation, Outgoing, Stop};
use crate::protocol::{Context, Pause};
use crate::shard::{Charge, Shard};
use crate::stomp::Frame;

/// What an action or a transaction costs beyond its own bytes.
const OVERHEAD_BYTES: usize = 192;

enum Action {
    /// A copy of the address, the properties and the body, since it may be held for long.
    Send {
        bytes: Bytes,
        properties_at: usize,
        body_at: usize,
        receipt: Option<Box<[u8]>>,
    },
    Settle(Settlement),
}

#[derive(Default)]
struct Transaction {
    actions: VecDeque<Action>,
    weight: usize,
}

pub(super) struct Committing(Transaction);

#[derive(Default)]
pub(super) struct Transactions {
    open: AHashMap<Box<[u8]>, Transaction>,
    /// Of all together, with the one that is being committed.
    weight: usize,
    charge: Charge,
}

fn unknown(name: &[u8]) -> Halt {
    complaint("Bad transaction", format!("Invalid transaction identifier: \"{}\"", shown(name)))
}

impl Transactions {
    /// Whether going on without this frame would let a commit do other than the client means: above
    /// all, acknowledge a message without sending what was made of it.
    pub fn would_be_spoilt_by(&self, frame: Frame<'_>) -> bool {
        matches!(frame.command, b"SEND" | b"BEGIN")
            && frame.header("transaction").is_some_and(|name| self.open.contains_key(&*name))
    }

    fn grow(&mut self, name: &[u8], bytes: usize, shard: &Shard) -> Result<&mut Transaction, Halt> {
        let transaction = self.open.get_mut(name).ok_or_else(|| unknown(name))?;
        let weight = OVERHEAD_BYTES + bytes;
        transaction.weight += weight;
        self.weight += weight;
        self.charge.grow_transaction(weight, shard.unfinished())?;
        Ok(transaction)
    }

    fn shrink(&mut self, ended: &Transaction, shard: &Shard) {
        self.weight -= ended.weight;
        self.charge = Charge::default();
        self.charge.grow(self.weight, shard.unfinished());
        let room = 2 * self.open.len() + 4;
        self.open.shrink_to(room);
    }

    /// Checks the message now, so that a commit fails halfway only if an exchange or a right has gone.
    pub fn hold_message(
        &mut self,
        name: &[u8],
        message: Outgoing<'_>,
        receipt: Option<&[u8]>,
        talk: &Conversation,
        cx: &mut Context<'_>,
    ) -> Result<(), Halt> {
        talk.check_publish(&message, cx)?;
        let properties_at = message.address.len();
        let body_at = properties_at + message.properties.len();
        let len = body_at + message.body.len();
        let transaction = self.grow(name, len + receipt.map_or(0, <[u8]>::len), cx.shard)?;
        let mut bytes = Vec::with_capacity(len);
        let parts = [message.address, message.properties].into_iter().chain(message.body.slices());
        parts.for_each(|part| bytes.extend_from_slice(part));
        let (bytes, receipt) = (bytes.into(), receipt.map(Box::from));
        transaction.actions.push_back(Action::Send { bytes, properties_at, body_at, receipt });
        Ok(())
    }

    pub fn hold_settlement(
        &mut self,
        name: &[u8],
        settlement: Settlement,
        shard: &Shard,
    ) -> Result<(), Halt> {
        self.grow(name, 0, shard)?.actions.push_back(Action::Settle(settlement));
        Ok(())
    }
}

impl Stomp {
    pub(super) fn transact(
        &mut self,
        frame: Frame<'_>,
        talk: &mut Conversation,
        cx: &mut Context<'_>,
    ) -> Result<(), Halt> {
        let name = frame.header("transaction").ok_or_else(|| {
            let detail =
                format!("\"{}\" must include a 'transaction' header", shown(frame.command));
            complaint("Missing transaction", detail)
        })?;
        let transactions = &mut self.transactions;
        match frame.command {
            b"BEGIN" if transactions.open.contains_key(&*name) => {
                let detail = format!("Transaction \"{}\" has already begun", shown(&name));
                return Err(complaint("Bad transaction", detail));
            }
            b"BEGIN" => {
                transactions.open.insert(name[..].into(), Transaction::default());
                transactions.grow(&name, name.len(), cx.shard)?;
            }
            b"ABORT" => {
                let aborted = transactions.open.remove(&*name).ok_or_else(|| unknown(&name))?;
                transactions.shrink(&aborted, cx.shard);
            }
            _ => {
                if frame.header("receipt").is_some() {
                    // So that a failure from now on is this transaction's.
                    self.replies.await_effects(talk, cx.shard)?;
                    talk.channel.take_failure();
                }
                let mut transaction =
                    transactions.open.remove(&*name).ok_or_else(|| unknown(&name))?;
                // Messages go first, so that a commit that is cut short has acknowledged nothing early.
                let actions = transaction.actions.make_contiguous();
                actions.sort_by_key(|action| matches!(action, Action::Settle(_)));
                self.task = Some(Task::Committing(Committing(transaction)).into());
                self.replies.blame(frame);
                return Ok(());
            }
        }
        self.replies.owe_receipt(frame);
        Ok(())
    }

    fn uncommitted(&mut self) -> Option<&mut VecDeque<Action>> {
        match self.task.as_deref_mut() {
            Some(Task::Committing(Committing(it))) if !it.actions.is_empty() => {
                Some(&mut it.actions)
            }
            _ => None,
        }
    }

    fn act(
        &mut self,
        action: Action,
        talk: &mut Conversation,
        cx: &mut Context<'_>,
    ) -> Result<(), Fault> {
        cx.shard.spend(1);
        match action {
            Action::Settle(settlement) => self.apply(settlement, talk, cx.shard),
            Action::Send { bytes, properties_at, body_at, receipt } => {
                let (address, properties) = bytes[..body_at].split_at(properties_at);
                with_body(&bytes[body_at..], &bytes, |body| {
                    let message = Outgoing { address, properties, body, mandatory: false };
                    self.publish(Some(message), receipt.as_deref(), talk, cx)
                })
            }
        }
    }

    /// Its messages were admitted as they came, and storing them frees memory, so no alarm stops it.
    pub(super) fn continue_commit(
        &mut self,
        talk: &mut Conversation,
        cx: &mut Context<'_>,
    ) -> Result<(), Stop> {
        while let Some(actions) = self.uncommitted() {
            if !talk.channel.has_credit() {
                return Err(Pause::Channel.into());
            }
            cx.check_share()?;
            actions.pop_front().map_or(Ok(()), |action| self.act(action, talk, cx))?;
        }
        if self.replies.blamed.is_some() {
            self.replies.await_effects(talk, cx.shard)?;
        }
        if let Some(Task::Committing(Committing(ended))) = self.task.take().as_deref() {
            self.transactions.shrink(ended, cx.shard);
        }
        let reply = self.replies.blamed.take().map(|id| match talk.channel.take_failure() {
            false => self.replies.receipt(&id),
            true => self.replies.error_for_receipt(&not_stored(), Some(&id)),
        });
        self.replies.owe(reply);
        Ok(())
    }

    /// A commit that has begun does not depend on the client's staying.
    pub(super) fn finish_commit(&mut self, talk: &mut Conversation, cx: &mut Context<'_>) {
        while let Some(action) = self.uncommitted().and_then(VecDeque::pop_front) {
            if let Err(fault) = self.act(action, talk, cx) {
                return talk.peer.log_closing(&fault);
            }
        }
    }
}
