//! The exchange and queue classes: declaring, binding, purging and deleting.

use std::borrow::Cow;
use std::sync::Arc;

use super::Peer;
use super::channels::{AmqpChannel, State};
use super::methods::not_implemented;
use super::replies::Awaited;
use crate::amqp::{Fault, Method, MethodId, ReplyCode};
use crate::catalog::{
    BindingSpec, Command, ExchangeSpec, QueueDef, QueueKind, QueueSpec, check_not_default_exchange,
    parse_name,
};
use crate::protocol::Context;
use crate::shard::{Question, Shard};

/// Commands for the catalog. All but the last came with `nowait`.
#[derive(Default)]
pub(super) struct Commands {
    commands: Vec<Command>,
    methods: Vec<MethodId>,
    /// What the client expects when the last is done.
    reply: Option<CommandReply>,
}

#[derive(Clone, Copy)]
pub(super) enum CommandReply {
    Plain(Method<'static>),
    QueueDeclared,
}

/// Whether a method can follow commands that the catalog has not seen yet.
pub(super) fn joins_batch(method: &Method<'_>, cx: &Context<'_>) -> bool {
    match *method {
        Method::QueueDeclare { queue, passive, .. } => {
            !passive && cx.vhost.is_some_and(|vhost| vhost.queue(queue).is_none())
        }
        Method::ExchangeDeclare { passive, .. } => !passive,
        Method::ExchangeDelete { .. }
        | Method::ExchangeBind { .. }
        | Method::ExchangeUnbind { .. }
        | Method::QueueBind { .. }
        | Method::QueueUnbind { .. } => true,
        _ => false,
    }
}

fn check_delete_conditions(queue: &QueueDef, if_unused: bool, if_empty: bool) -> Result<(), Fault> {
    if queue.settings().kind != QueueKind::Quorum || !(if_unused || if_empty) {
        return Ok(());
    }
    Err(not_implemented(format!(
        "cannot delete {}. queue.delete operations with {} flag set are not supported by quorum queues",
        queue.describe(),
        if if_unused { "if-unused" } else { "if-empty" }
    )))
}

impl AmqpChannel {
    /// Returns false if the method is of another class.
    pub(super) fn topology_method(
        &mut self,
        method: Method<'_>,
        peer: &mut Peer,
        cx: &mut Context<'_>,
    ) -> Result<bool, Fault> {
        let (id, vhost) = (method.id(), cx.vhost()?);
        let (command, nowait, reply) = match method {
            Method::ExchangeDeclare { exchange, passive: true, nowait, .. } => {
                let name = parse_name(exchange)?;
                check_not_default_exchange(&name)?;
                vhost.find_exchange(name.as_bytes())?;
                self.reply(nowait, Method::ExchangeDeclareOk {});
                return Ok(true);
            }
            Method::ExchangeDeclare {
                exchange,
                kind,
                durable,
                auto_delete,
                internal,
                nowait,
                arguments,
                ..
            } => {
                let spec =
                    ExchangeSpec::new(exchange, kind, durable, auto_delete, internal, arguments)?;
                peer.access().check_declare_exchange(vhost, &spec)?;
                let existing = vhost.exchange(spec.name.as_bytes());
                if let Some(existing) = existing.filter(|_| !self.is_busy()) {
                    existing.def().check_equivalent(&spec)?;
                    self.reply(nowait, Method::ExchangeDeclareOk {});
                    return Ok(true);
                }
                // Even one that exists now may be deleted by a command ahead of this one.
                peer.access().check_alternate(&spec)?;
                (Command::DeclareExchange(spec), nowait, Method::ExchangeDeclareOk {})
            }
            Method::ExchangeDelete { exchange, if_unused, nowait } => (
                Command::DeleteExchange { name: parse_name(exchange)?, if_unused },
                nowait,
                Method::ExchangeDeleteOk {},
            ),
            Method::ExchangeBind { destination, source, routing_key, nowait, arguments } => {
                let binding =
                    BindingSpec::to_exchange(source, destination, routing_key, arguments)?;
                (Command::Bind(binding), nowait, Method::ExchangeBindOk {})
            }
            Method::ExchangeUnbind { destination, source, routing_key, nowait, arguments } => {
                let binding =
                    BindingSpec::to_exchange(source, destination, routing_key, arguments)?;
                (Command::Unbind(binding), nowait, Method::ExchangeUnbindOk {})
            }
            Method::QueueBind { queue, exchange, routing_key, nowait, arguments } => {
                let (queue, key) = self.binding_names(queue, routing_key)?;
                let binding = BindingSpec::to_queue(exchange, queue, key, arguments)?;
                (Command::Bind(binding), nowait, Method::QueueBindOk {})
            }
            Method::QueueUnbind { queue, exchange, routing_key, arguments } => {
                let (queue, key) = self.binding_names(queue, routing_key)?;
                let binding = BindingSpec::to_queue(exchange, queue, key, arguments)?;
                (Command::Unbind(binding), false, Method::QueueUnbindOk {})
            }
            _ => return self.queue_method(method, peer, cx),
        };
        if let Command::Bind(binding) | Command::Unbind(binding) = &command {
            peer.access().check_binding(vhost, binding)?;
        }
        self.command(command, id, (!nowait).then_some(CommandReply::Plain(reply)), peer, cx.shard);
        Ok(true)
    }

    fn queue_method(
        &mut self,
        method: Method<'_>,
        peer: &mut Peer,
        cx: &mut Context<'_>,
    ) -> Result<bool, Fault> {
        let (id, vhost) = (method.id(), cx.vhost()?);
        match method {
            Method::QueueDeclare { queue, passive: true, nowait, .. } => {
                // Only here does an empty name not stand for the last queue.
                let def = vhost.find_queue(parse_name(queue)?.as_bytes())?;
                def.check_access(peer.connection)?;
                self.last_queue = Some(def.name.clone());
                self.count(def.clone(), None, id, nowait, cx.shard);
            }
            Method::QueueDeclare {
                queue,
                durable,
                exclusive,
                auto_delete,
                nowait,
                arguments,
                ..
            } => {
                let mut spec = QueueSpec::new(queue, durable, exclusive, auto_delete, arguments)?;
                // Made again, because whether it may go unnamed turns on its type.
                if let Cow::Owned(typed) = vhost.def().default_queue_type.complete(&spec) {
                    let arguments = typed.arguments.as_table();
                    spec = QueueSpec::new(queue, durable, exclusive, auto_delete, arguments)?;
                }
                peer.access().check_declare_queue(vhost, &spec)?;
                self.last_queue = Some(spec.name.clone());
                peer.owns_queues |= exclusive;
                cx.shard.metrics().queues_declared.add(1);
                match vhost.queue(spec.name.as_bytes()).filter(|_| !self.is_busy()) {
                    Some(def) => {
                        def.check_equivalent(&spec, peer.connection)?;
                        self.count(def.clone(), Some(spec), id, nowait, cx.shard);
                    }
                    None => self.declare(spec, id, nowait, peer, cx.shard)?,
                }
            }
            Method::QueuePurge { queue, nowait } => {
                let def = self.find_queue(queue, peer, cx)?;
                self.core.ask(cx.shard, def.reference(), Question::Purge);
                self.wait_for(Awaited::Purged(def.clone()), id, nowait);
            }
            Method::QueueDelete { queue, if_unused, if_empty, nowait } => {
                match vhost.queue(parse_name(self.queue_name(queue)?)?.as_bytes()) {
                    Some(def) => {
                        def.check_access(peer.connection)?;
                        check_delete_conditions(def, if_unused, if_empty)?;
                        self.core.ask(
                            cx.shard,
                            def.reference(),
                            Question::Delete { if_unused, if_empty },
                        );
                        self.wait_for(Awaited::Deleted, id, nowait);
                    }
                    None => self.reply(nowait, Method::QueueDeleteOk { message_count: 0 }),
                }
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// The catalog may have to make the queue, even if it was there a moment ago.
    pub(super) fn declare(
        &mut self,
        spec: QueueSpec,
        id: MethodId,
        nowait: bool,
        peer: &Peer,
        shard: &mut Shard,
    ) -> Result<(), Fault> {
        peer.access().check_dead_letters(&spec)?;
        let reply = (!nowait).then_some(CommandReply::QueueDeclared);
        self.command(Command::DeclareQueue(spec), id, reply, peer, shard);
        Ok(())
    }

    /// Asks an existing queue for the figures of a `declare-ok`.
    pub(super) fn count(
        &mut self,
        def: Arc<QueueDef>,
        spec: Option<QueueSpec>,
        id: MethodId,
        nowait: bool,
        shard: &mut Shard,
    ) {
        self.core.ask(shard, def.reference(), Question::Count);
        self.wait_for(Awaited::Counted { def, spec }, id, nowait);
    }

    fn command(
        &mut self,
        command: Command,
        id: MethodId,
        reply: Option<CommandReply>,
        peer: &Peer,
        shard: &mut Shard,
    ) {
        let mut batch = match std::mem::replace(&mut self.state, State::Ready) {
            State::Batching(batch) => batch,
            _ => Box::default(),
        };
        batch.commands.push(command);
        batch.methods.push(id);
        batch.reply = reply;
        self.state = State::Batching(batch);
        if reply.is_some() {
            self.submit_commands(peer, shard);
        }
    }

    pub(super) fn submit_commands(&mut self, peer: &Peer, shard: &mut Shard) {
        let State::Batching(batch) = &mut self.state else { return };
        let Commands { commands, methods, reply } = std::mem::take(&mut **batch);
        let last = methods[methods.len() - 1];
        let mut specs = commands.iter().map(|command| match command {
            Command::DeclareQueue(spec) => Some(spec),
            _ => None,
        });
        let spec = specs.next_back().flatten().cloned();
        let earlier_queues = specs.flatten().map(|spec| spec.name.clone()).collect();
        self.core.ask_catalog(shard, peer.vhost.clone(), peer.connection, commands);
        let awaited = Awaited::Applied { methods, reply, spec, earlier_queues };
        self.wait_for(awaited, last, reply.is_none());
    }

    /// An empty name means the queue that this channel declared last.
    pub(super) fn queue_name<'n>(&'n self, name: &'n [u8]) -> Result<&'n [u8], Fault> {
        match (name, &self.last_queue) {
            ([], Some(last)) => Ok(last.as_bytes()),
            ([], None) => Err(Fault::new(ReplyCode::NotFound, "no previously declared queue")),
            _ => Ok(name),
        }
    }

    /// When both are empty, the key too is that queue's name.
    fn binding_names<'n>(
        &'n self,
        queue: &'n [u8],
        key: &'n [u8],
    ) -> Result<(&'n [u8], &'n [u8]), Fault> {
        let name = self.queue_name(queue)?;
        Ok((name, if queue.is_empty() && key.is_empty() { name } else { key }))
    }

    pub(super) fn find_queue<'c>(
        &self,
        name: &[u8],
        peer: &Peer,
        cx: &Context<'c>,
    ) -> Result<&'c Arc<QueueDef>, Fault> {
        let def = cx.vhost()?.find_queue(self.queue_name(name)?)?;
        def.check_access(peer.connection)?;
        Ok(def)
    }
}
