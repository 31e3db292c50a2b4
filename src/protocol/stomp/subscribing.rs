//! `SUBSCRIBE`, `UNSUBSCRIBE`, and the subscriptions that `/temp-queue` implies.

use std::rc::Rc;
use std::sync::Arc;

use super::declaring::{durability, number, queue_spec, subscription_queue};
use super::destination::{self, Destination, Kind, TEMP_QUEUE};
use super::replies::{Complaint, Halt, bad_value, complaint, shown};
use super::{Stomp, Task};
use crate::amqp::{ArrayBuf, Fault, ReplyCode, Table, TableBuf, Value};
use crate::auth::{Resource, Right};
use crate::catalog::{BindingSpec, Command, ConsumerSettings, Declared, QueueSpec, check_utf8};
use crate::ids::QueueRef;
use crate::protocol::common::{Conversation, Stop};
use crate::protocol::{Context, Pause};
use crate::shard::channel::{Item, Subscribe};
use crate::shard::{Question, Shard};
use crate::stomp::{Frame, parse_number};

/// Begins the label of a subscription that has an id.
pub(super) const WITH_ID: &[u8] = b"T_";
const WITHOUT_ID: &[u8] = b"Q_";
/// So that a label fits a consumer tag.
const MOST_ID_BYTES: usize = 253;
/// How often a queue is declared again because it went before it could be consumed from.
const MOST_ATTEMPTS: u8 = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum AckMode {
    Auto,
    Cumulative,
    Individual,
}

pub(super) struct Subscription {
    pub mode: AckMode,
    /// Its cumulative acknowledgements have covered the tags below this.
    pub settled_below: u64,
    queue: Arc<str>,
    is_to_topic: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    Declare,
    Bind,
    Consume,
}

pub(super) struct Subscribing {
    label: Rc<[u8]>,
    subscription: Subscription,
    spec: Option<QueueSpec>,
    binding: Option<BindingSpec>,
    arguments: TableBuf,
    /// An auto-delete queue that was made for it. Only a consumer's leaving would delete that.
    new_queue: Option<QueueRef>,
    steps: &'static [Step],
    /// Whether the first of the steps awaits its answer.
    asked: bool,
    attempts: u8,
}

impl Subscribing {
    fn new(label: Rc<[u8]>, mode: AckMode, queue: Arc<str>) -> Self {
        let subscription = Subscription { mode, settled_below: 0, queue, is_to_topic: false };
        let (spec, binding, arguments, new_queue, asked, attempts) = Default::default();
        let steps = &[Step::Consume];
        Self { label, subscription, spec, binding, arguments, new_queue, steps, asked, attempts }
    }

    pub fn declared(&mut self, Declared { queue, created }: &Declared) {
        self.new_queue = (*created && queue.auto_delete).then(|| queue.reference());
    }

    /// The connection is ending before the subscription is complete.
    pub fn delete_new_queue(&mut self, talk: &mut Conversation, shard: &mut Shard) {
        if let Some(queue) = self.new_queue.take() {
            talk.channel.ask(shard, queue, Question::Delete { if_unused: true, if_empty: true });
        }
    }

    /// A new queue is bound last, so that none can fill up with no consumer to delete it by leaving.
    /// One that may hold messages is consumed from last, so that the receipt comes before them.
    fn plan(&mut self, exists: bool) {
        self.steps = match (exists, self.binding.is_some()) {
            (true, true) => &[Step::Bind, Step::Consume],
            (true, false) => &[Step::Consume],
            (false, true) => &[Step::Declare, Step::Consume, Step::Bind],
            (false, false) => &[Step::Declare, Step::Consume],
        };
    }

    /// The queue has gone, perhaps with its last consumer.
    fn start_over(&mut self, vhost: &str) -> Result<(), Fault> {
        self.attempts += 1;
        if self.spec.is_none() || self.attempts > MOST_ATTEMPTS {
            let text = format!("no queue '{}' in vhost '{vhost}'", self.subscription.queue);
            return Err(Fault::new(ReplyCode::NotFound, text));
        }
        self.plan(false);
        Ok(())
    }

    fn ask(
        &mut self,
        prefetch: u16,
        talk: &mut Conversation,
        cx: &mut Context<'_>,
    ) -> Result<(), Fault> {
        let (vhost, name) = (cx.vhost()?, self.subscription.queue.clone());
        talk.peer.access().check(Right::Read, Resource::Queue(name.as_bytes()))?;
        let queue = vhost.queue(name.as_bytes());
        if queue.is_none() && self.steps[0] != Step::Declare {
            self.start_over(vhost.name())?;
        }
        self.asked = true;
        let command = match (self.steps[0], queue, &self.spec, &self.binding) {
            (Step::Declare, _, Some(spec), _) => {
                talk.peer.access().check_dead_letters(spec)?;
                Command::DeclareQueue(spec.clone())
            }
            (Step::Bind, _, _, Some(binding)) => Command::Bind(binding.clone()),
            (Step::Consume, Some(queue), ..) => {
                queue.check_access(talk.peer.connection)?;
                cx.shard.check_room_for("subscription", ReplyCode::PreconditionFailed)?;
                let (label, arguments) = (&self.label[..], self.arguments.as_table());
                let no_ack = self.subscription.mode == AckMode::Auto;
                let priority = ConsumerSettings::parse(arguments, queue)?.priority;
                let request = Subscribe {
                    queue,
                    label,
                    no_ack,
                    exclusive: false,
                    prefetch,
                    priority,
                    arguments,
                };
                talk.channel.consume(request, cx.shard);
                return Ok(());
            }
            _ => unreachable!("a step is planned only with what it needs"),
        };
        talk.ask_catalog(vec![command], cx.shard);
        Ok(())
    }
}

fn label(frame: Frame<'_>) -> Result<Rc<[u8]>, Halt> {
    match (frame.header("id"), frame.header("destination")) {
        (Some(id), _) if id.starts_with(TEMP_QUEUE) => {
            let detail = format!("{} 'id' may not start with /temp-queue/", shown(frame.command));
            Err(complaint("Invalid id", detail))
        }
        (Some(id), _) if id.len() > MOST_ID_BYTES => {
            Err(complaint("Invalid id", format!("An 'id' may have {MOST_ID_BYTES} bytes")))
        }
        (Some(id), _) => Ok([WITH_ID, &id].concat().into()),
        (None, _) if durability(frame) == Some(true) => {
            Err(complaint("Missing Header", "Header 'id' is required for durable subscriptions"))
        }
        (None, Some(destination)) => Ok([WITHOUT_ID, &destination].concat().into()),
        (None, None) => Err(complaint(
            "Missing destination or id",
            "UNSUBSCRIBE must include a 'destination' or 'id' header",
        )),
    }
}

fn describe(label: &[u8]) -> String {
    let header = if label.starts_with(WITH_ID) { "id" } else { "destination" };
    format!("\"{header}='{}'\"", shown(&label[WITH_ID.len()..]))
}

fn ack_mode(frame: Frame<'_>) -> Result<AckMode, Halt> {
    match frame.header("ack").as_deref() {
        None | Some(b"auto") => Ok(AckMode::Auto),
        Some(b"client") => Ok(AckMode::Cumulative),
        Some(b"client-individual") => Ok(AckMode::Individual),
        Some(_) => Err(bad_value(b"ack", "auto, client or client-individual")),
    }
}

fn consumer_arguments(frame: Frame<'_>) -> Result<TableBuf, Halt> {
    let mut arguments = TableBuf::new();
    if let Some(offset) = frame.header("x-stream-offset") {
        let after = |prefix: &[u8]| offset.strip_prefix(prefix);
        let value = match (after(b"offset="), after(b"timestamp=")) {
            (Some(number), _) => parse_number(number).map(Value::I64),
            (_, Some(seconds)) => parse_number(seconds).map(Value::Timestamp),
            _ => Some(Value::LongStr(&offset)),
        };
        let bad = || bad_value(b"x-stream-offset", "a whole number after its '='");
        arguments.push("x-stream-offset", value.ok_or_else(bad)?);
    }
    if let Some(filter) = frame.header("x-stream-filter") {
        let values: ArrayBuf = filter.split(|&byte| byte == b',').map(Value::LongStr).collect();
        arguments.push("x-stream-filter", Value::Array(values.as_array()));
    }
    if let Some(flag) = frame.flag("x-stream-match-unfiltered") {
        arguments.push("x-stream-match-unfiltered", Value::Bool(flag));
    }
    if let Some(priority) = number(frame, "x-priority")? {
        arguments.push("x-priority", Value::I64(priority));
    }
    Ok(arguments)
}

impl Stomp {
    pub(super) fn subscribe(
        &mut self,
        frame: Frame<'_>,
        talk: &mut Conversation,
        cx: &mut Context<'_>,
    ) -> Result<(), Halt> {
        self.replies.await_effects(talk, cx.shard)?;
        let text = frame.header("destination").ok_or_else(|| destination::missing(frame))?;
        let (label, mode) = (label(frame)?, ack_mode(frame)?);
        let Destination { kind, exchange, key } = Destination::parse(&text, cx.config)?;
        if self.subscriptions.contains_key(&label) {
            let detail =
                format!("A subscription identified by '{}' already exists.", shown(&label));
            return Err(Complaint::new("Duplicated subscription identifier", detail)
                .fatal()
                .into());
        }
        let spec = match kind {
            Kind::Existing => None,
            Kind::Queue if self.known_queues.has(&key, cx) => None,
            Kind::Queue => Some(queue_spec(&key, kind, frame, cx)?),
            _ => Some(queue_spec(&subscription_queue(frame, &key)?, kind, frame, cx)?),
        };
        let queue = match &spec {
            Some(spec) => spec.name.clone(),
            None => check_utf8(&key)?.into(),
        };
        let mut task = Subscribing::new(label, mode, queue.clone());
        task.arguments = consumer_arguments(frame)?;
        task.subscription.is_to_topic = kind == Kind::Topic;
        if let Some(count) = number::<u64>(frame, "prefetch-count")? {
            self.prefetch = count.try_into().unwrap_or(u16::MAX);
        }
        let exists = match &spec {
            Some(spec) => self.known_queues.check(spec, &talk.peer, cx)?,
            None => true,
        };
        if matches!(kind, Kind::Topic | Kind::Exchange) {
            // Checked first, so that a refusal leaves no queue behind.
            let binding = BindingSpec::to_queue(&exchange, queue.as_bytes(), &key, Table::EMPTY)?;
            talk.peer.access().check_binding(cx.vhost()?, &binding)?;
            cx.vhost()?.find_exchange(&exchange)?;
            task.binding = Some(binding);
        }
        task.spec = spec;
        task.plan(exists);
        self.task = Some(Task::Subscribing(task).into());
        self.replies.blame(frame);
        Ok(())
    }

    /// The queue that a `/temp-queue` destination stands for. The frame pauses while it is made.
    pub(super) fn reply_queue(
        &mut self,
        temporary: &[u8],
        talk: &mut Conversation,
        cx: &mut Context<'_>,
    ) -> Result<Arc<str>, Halt> {
        let label = [WITH_ID, temporary].concat();
        if let Some(subscription) = self.subscriptions.get(&label[..]) {
            return Ok(subscription.queue.clone());
        }
        self.replies.await_effects(talk, cx.shard)?;
        let spec = QueueSpec::new(b"", false, true, true, Table::EMPTY)?;
        self.known_queues.check(&spec, &talk.peer, cx)?;
        let mut task = Subscribing::new(label.into(), AckMode::Auto, spec.name.clone());
        task.spec = Some(spec);
        task.plan(false);
        task.ask(0, talk, cx)?;
        self.task = Some(Task::Subscribing(task).into());
        Err(Pause::Channel.into())
    }

    pub(super) fn continue_subscribing(
        &mut self,
        talk: &mut Conversation,
        cx: &mut Context<'_>,
    ) -> Result<(), Stop> {
        if let Some(Task::Subscribing(task)) = self.task.as_deref_mut()
            && !task.asked
        {
            task.ask(self.prefetch, talk, cx)?;
        }
        Err(Pause::Channel.into())
    }

    /// Takes the answer to a step, which `succeeded` unless the queue was gone.
    pub(super) fn subscribing_answered(
        &mut self,
        succeeded: bool,
        talk: &mut Conversation,
        shard: &mut Shard,
    ) -> Result<(), Fault> {
        let Some(Task::Subscribing(task)) = self.task.as_deref_mut() else { return Ok(()) };
        if talk.is_ending() {
            task.delete_new_queue(talk, shard);
            return Ok(());
        }
        task.asked = false;
        if !succeeded {
            return task.start_over(&talk.peer.vhost);
        }
        task.steps = &task.steps[1..];
        if task.steps.is_empty()
            && let Some(Task::Subscribing(task)) = self.task.take().map(|task| *task)
        {
            let label = task.label.clone();
            self.subscriptions.insert(task.label, task.subscription);
            if let Some(id) = self.replies.blamed.take() {
                talk.channel.push(Item::Bytes(self.replies.receipt(&id)));
            }
            if talk.channel.queue_of(&label).is_none() {
                self.subscription_ended(&label, talk);
            }
        }
        Ok(())
    }

    pub(super) fn unsubscribe(
        &mut self,
        frame: Frame<'_>,
        talk: &mut Conversation,
        cx: &mut Context<'_>,
    ) -> Result<(), Halt> {
        self.replies.await_effects(talk, cx.shard)?;
        let label = label(frame)?;
        let Some(subscription) = self.subscriptions.get(&label) else {
            let detail = format!(
                "UNSUBSCRIBE must refer to an existing subscription.\nSubscription to {} not found.",
                describe(&label)
            );
            return Err(complaint("No subscription found", detail));
        };
        let deletes = subscription.is_to_topic && durability(frame) == Some(true);
        match talk.channel.queue_of(&label).filter(|_| deletes) {
            Some(queue) => {
                let name = Resource::Queue(subscription.queue.as_bytes());
                talk.peer.access().check(Right::Configure, name)?;
                let delete = Question::Delete { if_unused: false, if_empty: false };
                talk.channel.ask(cx.shard, queue, delete);
            }
            None => _ = talk.channel.cancel(&label, cx.shard),
        }
        self.subscriptions.remove(&label);
        self.task = Some(Task::Unsubscribing.into());
        self.replies.owe_receipt(frame);
        Ok(())
    }

    pub(super) fn subscription_ended(&mut self, label: &[u8], talk: &mut Conversation) {
        if self.subscriptions.remove(label).is_some() && talk.is_open() {
            let detail = format!(
                "The server has canceled a subscription.\nNo more messages will be delivered for {}.",
                describe(label)
            );
            let complaint = Complaint::new("Server cancelled subscription", detail);
            let about = Some(("subscription", &label[WITH_ID.len()..]));
            talk.channel.push(Item::Bytes(self.replies.error(&complaint, about)));
        }
    }
}
