//! What a SUBSCRIBE or an UNSUBSCRIBE comes to: queues, bindings, consumers and records.
//!
//! A record is stored after its binding and deleted after it, and the reply follows both. So a
//! crash in between leaves only what the client was never promised the end of, and can ask for again.

use std::collections::BTreeMap;
use std::sync::Arc;

use rmqtt_codec::v5::{RetainHandling, Subscribe, Unsubscribe};

use super::Mqtt;
use super::job::{Job, Reply, Step};
use super::problem::{Problem, Reason};
use super::records::Record;
use super::subscriptions::{Options, Subscriptions};
use super::topics::{self, Filter};
use crate::amqp::{Table, TableBuf};
use crate::auth::{Resource, Right};
use crate::catalog::{BindingSpec, Command, QueueSpec};
use crate::protocol::Context;
use crate::protocol::common::Conversation;
use crate::shard::keeping::Change;

const MOST_SUBSCRIPTIONS: usize = 65_536;

pub struct Wish {
    filter: Filter,
    options: Options,
    retained: RetainHandling,
}

/// What some subscriptions need of the catalog.
#[derive(Default)]
struct Plan {
    /// Each with whether it is shared.
    queues: BTreeMap<Arc<str>, bool>,
    declares: Vec<Command>,
    binds: Vec<Command>,
}

impl Plan {
    fn into_steps(self) -> Vec<Step> {
        let Self { queues, mut declares, binds } = self;
        let shared = queues.iter().filter(|(_, shared)| **shared);
        let holds = shared.map(|(queue, _)| Change::Hold(queue.clone())).collect();
        // A limit on queues then refuses the request before it has bound anything.
        declares.extend(binds);
        let consumes = queues.into_iter().map(|(queue, shared)| Step::Consume { queue, shared });
        [Step::Keep(holds), Step::Apply(declares)].into_iter().chain(consumes).collect()
    }
}

fn binding(filter: &Filter, own: &str, cx: &Context<'_>) -> Result<BindingSpec, Problem> {
    let (exchange, queue) = (&cx.config.mqtt_exchange, filter.shared.as_deref().unwrap_or(own));
    let key = filter.key.as_bytes();
    Ok(BindingSpec::to_queue(exchange.as_bytes(), queue.as_bytes(), key, Table::EMPTY)?)
}

impl Mqtt {
    /// The name of the session's queue, and whether it exists. If not, it is named for this QoS.
    fn own_queue(&self, qos: u8, cx: &Context<'_>) -> Result<(Arc<str>, bool), Problem> {
        let (vhost, names) = (cx.vhost()?, topics::queue_names(&self.client_id));
        Ok(match names.iter().rev().find_map(|name| vhost.queue(name.as_bytes())) {
            Some(queue) => (queue.name.clone(), true),
            None => (names[usize::from(qos > 0)].as_str().into(), false),
        })
    }

    /// Checks a subscription as RabbitMQ does, and adds what it needs.
    fn plan(
        &self,
        filter: &Filter,
        own: &Arc<str>,
        plan: &mut Plan,
        talk: &Conversation,
        cx: &Context<'_>,
    ) -> Result<(), Problem> {
        filter.check_fits()?;
        let (access, vhost) = (talk.peer.access(), cx.vhost()?);
        let (name, shared) = (filter.shared.as_ref().unwrap_or(own), filter.shared.is_some());
        let (binding, existing) = (binding(filter, own, cx)?, vhost.queue(name.as_bytes()));
        if existing.is_none() || shared {
            access.check(Right::Configure, Resource::Queue(name.as_bytes()))?;
        }
        access.check(Right::Read, Resource::Queue(name.as_bytes()))?;
        access.check_binding(vhost, &binding)?;
        vhost.find_exchange(binding.source.as_bytes())?;
        // A shared queue that is here now may be on its way out with its last holder.
        if plan.queues.insert(name.clone(), shared).is_none() && (existing.is_none() || shared) {
            let durable = shared || self.is_persistent();
            let arguments = existing.map_or(TableBuf::new(), |queue| queue.arguments.clone());
            let name = name.clone();
            let spec =
                QueueSpec { name, durable, exclusive: !durable, auto_delete: false, arguments };
            plan.declares.push(Command::DeclareQueue(spec));
        }
        plan.binds.push(Command::Bind(binding));
        Ok(())
    }

    pub(super) fn subscribe(
        &mut self,
        packet: Subscribe,
        talk: &Conversation,
        cx: &mut Context<'_>,
    ) -> Result<(), Problem> {
        let highest = packet.topic_filters.iter().map(|(_, asked)| asked.qos.value()).max();
        let (own, _) = self.own_queue(highest.unwrap_or(0), cx)?;
        let (mut plan, mut wishes, mut reasons) = (Plan::default(), Vec::new(), Vec::new());
        let pending = self.retained.as_ref().map_or(0, |retained| retained.lookup_count());
        let mut has_logged = false;
        for (text, asked) in &packet.topic_filters {
            cx.shard.spend(1);
            let filter = Filter::parse(text)?;
            let shared = filter.shared.is_some();
            if shared && asked.no_local {
                return Err(Problem::protocol("a shared subscription cannot have No Local"));
            }
            let planned =
                if self.subscriptions.count().max(pending) + wishes.len() < MOST_SUBSCRIPTIONS {
                    self.plan(&filter, &own, &mut plan, talk, cx)
                } else {
                    let text = format!("a session may have {MOST_SUBSCRIPTIONS} subscriptions");
                    Err(Problem::new(Reason::QUOTA_EXCEEDED, text))
                };
            if let Err(problem) = planned {
                if !std::mem::replace(&mut has_logged, true) {
                    let peer = talk.peer.address;
                    tracing::warn!(%peer, reason = problem.text(), "refused a subscription");
                }
                reasons.push(problem.reason());
                continue;
            }
            let options = Options {
                // What a member leaves unacknowledged goes to another, which QoS 2 forbids.
                qos: asked.qos.value().min(if shared { 1 } else { 2 }),
                no_local: asked.no_local,
                retain_as_published: asked.retain_as_published,
                id: packet.id.map_or(0, Into::into),
            };
            let retained =
                if shared { RetainHandling::NoAtSubscribe } else { asked.retain_handling };
            reasons.push(Reason(options.qos));
            wishes.push(Wish { filter, options, retained });
        }
        let stored = wishes.iter().filter(|_| self.is_persistent());
        let records = stored.map(|it| Record::Subscription(it.filter.clone(), it.options).put());
        let mut steps = plan.into_steps();
        steps.push(Step::Keep(records.collect()));
        let wants_retained = wishes.iter().any(|it| it.retained != RetainHandling::NoAtSubscribe);
        steps.extend(wants_retained.then_some(Step::AskVersion));
        steps.push(Step::Adopt(wishes, 0));
        self.job = Some(Job::new(steps, Reply::Suback(packet.packet_id, reasons)));
        Ok(())
    }

    /// Gives up the shared queues that were held for wishes that have been refused.
    pub(super) fn withdraw(subscriptions: &Subscriptions, wishes: Vec<Wish>) -> Step {
        let new = wishes.into_iter().filter(|it| subscriptions.get(&it.filter).is_none());
        Step::Keep(new.filter_map(|it| it.filter.shared).map(Change::Release).collect())
    }

    /// Returns the batch of changes that the SUBACK has to wait for, if there is one.
    pub(super) fn adopt(&mut self, wishes: Vec<Wish>, version: u64) -> Option<u64> {
        let mut batch = None;
        for Wish { filter, options, retained } in wishes {
            let is_new = self.subscriptions.get(&filter).is_none();
            self.subscriptions.insert(&filter, options);
            let wants_retained = retained == RetainHandling::AtSubscribe
                || (retained == RetainHandling::AtSubscribeNew && is_new);
            if wants_retained && version > 0 {
                batch = self.owe_retained(filter, options, version);
            }
        }
        batch
    }

    /// The steps for a resumed session. Queues that have been deleted meanwhile are made anew.
    pub(super) fn resubscribe(
        &mut self,
        stored: &[(Filter, Options)],
        talk: &Conversation,
        cx: &Context<'_>,
    ) -> Result<Vec<Step>, Problem> {
        let highest = stored.iter().map(|(_, options)| options.qos).max();
        let (own, exists) = self.own_queue(highest.unwrap_or(0), cx)?;
        let (mut plan, mut steps) = (Plan::default(), Vec::new());
        steps.extend(exists.then(|| Step::Consume { queue: own.clone(), shared: false }));
        for (filter, options) in stored {
            self.subscriptions.insert(filter, *options);
            if cx.vhost()?.queue(filter.shared.as_ref().unwrap_or(&own).as_bytes()).is_none() {
                self.plan(filter, &own, &mut plan, talk, cx)?;
            } else if let Some(queue) = filter.shared.clone() {
                steps.push(Step::Consume { queue, shared: true });
            }
        }
        steps.extend(plan.into_steps());
        Ok(steps)
    }

    pub(super) fn unsubscribe(
        &mut self,
        packet: Unsubscribe,
        talk: &Conversation,
        cx: &mut Context<'_>,
    ) -> Result<(), Problem> {
        let (own, has_queue) = self.own_queue(0, cx)?;
        let (mut steps, mut unbinds, mut changes) = (Vec::new(), Vec::new(), Vec::new());
        let (mut filters, mut reasons) = (Vec::new(), Vec::new());
        for text in &packet.topic_filters {
            cx.shard.spend(1);
            let filter = Filter::parse(text)?;
            let Some(options) = self.subscriptions.get(&filter) else {
                // A SUBSCRIBE that was cut short may have left its binding, or its hold.
                if let Some(queue) = &filter.shared {
                    changes.push(Change::Release(queue.clone()));
                } else if has_queue && filter.check_fits().is_ok() {
                    let binding = binding(&filter, &own, cx)?;
                    let (access, vhost) = (talk.peer.access(), cx.vhost()?);
                    let may = access.check_binding(vhost, &binding).is_ok();
                    unbinds.extend(may.then_some(Command::Unbind(binding)));
                }
                reasons.push(Reason::NO_SUBSCRIPTION_EXISTED);
                continue;
            };
            if let Some(queue) = &filter.shared {
                steps.push(Step::Cancel(queue.clone()));
                changes.push(Change::Release(queue.clone()));
            } else {
                let binding = binding(&filter, &own, cx)?;
                match talk.peer.access().check_binding(cx.vhost()?, &binding) {
                    Ok(()) => unbinds.push(Command::Unbind(binding)),
                    Err(fault) if !self.speaker.v5 => return Err(fault.into()),
                    Err(fault) => {
                        reasons.push(Reason::of(&fault));
                        continue;
                    }
                }
            }
            let record = Record::Subscription(filter.clone(), options);
            changes.extend(self.is_persistent().then(|| record.delete()));
            filters.push(filter);
            reasons.push(Reason::SUCCESS);
        }
        steps.extend([Step::Apply(unbinds), Step::Keep(changes), Step::Forget(filters)]);
        self.job = Some(Job::new(steps, Reply::Unsuback(packet.packet_id, reasons)));
        Ok(())
    }
}
