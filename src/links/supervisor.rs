//! Keeps the links in step with the catalog. Only a change to a policy or an upstream makes it look
//! through a whole vhost.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tokio::sync::{Notify, mpsc, oneshot};
use tokio::task::JoinHandle;

use super::plan::{Kind, Plan, Subject};
use super::task::{self, Link, Order};
use super::{Report, leftover};
use crate::catalog::{CLUSTER_NAME, Change, Definition, LinkKind, Record};
use crate::server::Handle;

/// How many subjects are looked at before the links get a turn.
const SLICE: usize = 256;

pub enum Message {
    Changes(Vec<Change>),
    Report(oneshot::Sender<Vec<Report>>),
    Restart(Arc<Plan>),
}

struct Running {
    link: Arc<Link>,
    task: JoinHandle<()>,
}

pub struct Supervisor {
    broker: Handle,
    links: BTreeMap<Subject, Vec<Running>>,
    /// Those that have been told to end. A successor waits for them, as they may be cleaning up.
    ending: BTreeMap<Subject, Vec<Running>>,
    stale_vhosts: BTreeSet<Arc<str>>,
    stale_subjects: BTreeSet<Subject>,
    leftover_added: Arc<Notify>,
}

impl Supervisor {
    pub fn new(broker: Handle) -> Self {
        let (links, ending, stale_vhosts, stale_subjects, leftover_added) = Default::default();
        Self { broker, links, ending, stale_vhosts, stale_subjects, leftover_added }
    }

    pub async fn run(mut self, mut messages: mpsc::UnboundedReceiver<Message>) {
        self.doubt_all();
        tokio::spawn(leftover::keep_clearing(self.broker.clone(), self.leftover_added.clone()));
        let mut batch = Vec::new();
        while messages.recv_many(&mut batch, usize::MAX).await > 0 {
            for message in std::mem::take(&mut batch) {
                self.take(message).await;
            }
            self.catch_up().await;
        }
        self.links.values().flatten().for_each(|running| running.link.order(Order::Stop));
        for running in self.links.into_values().chain(self.ending.into_values()).flatten() {
            _ = running.task.await;
        }
    }

    async fn take(&mut self, message: Message) {
        match message {
            Message::Changes(changes) => changes.iter().for_each(|change| self.notice(change)),
            Message::Report(to) => {
                self.catch_up().await;
                _ = to.send(self.links.values().flatten().map(|it| it.link.report()).collect());
            }
            Message::Restart(plan) => (self.links.get(&plan.subject()).into_iter().flatten())
                .filter(|running| running.link.plan == plan)
                .for_each(|running| running.link.order(Order::Restart)),
        }
    }

    fn doubt_all(&mut self) {
        let stale = &mut self.stale_vhosts;
        self.broker.read(|catalog| stale.extend(catalog.vhosts().map(|it| it.name().clone())));
    }

    fn notice(&mut self, change: &Change) {
        let mut doubt =
            |kind, vhost, name| self.stale_subjects.insert(Subject::new(kind, vhost, name));
        match change.definition() {
            Definition::Exchange(def) => _ = doubt(Kind::Exchange, &def.vhost, &def.name),
            Definition::Queue(def) => _ = doubt(Kind::Queue, &def.vhost, &def.name),
            Definition::Record(Record::Link(def)) => match def.kind {
                LinkKind::Shovel => _ = doubt(Kind::Shovel, &def.vhost, &def.name),
                LinkKind::Upstream | LinkKind::UpstreamSet => {
                    self.stale_vhosts.insert(def.vhost.clone());
                }
                LinkKind::Leftover if matches!(change, Change::Add(_)) => {
                    self.leftover_added.notify_one();
                }
                LinkKind::Leftover | LinkKind::Memo => {}
            },
            Definition::Record(Record::Policy(it)) => {
                _ = self.stale_vhosts.insert(it.vhost.clone())
            }
            Definition::Record(Record::GlobalParameter(it)) if *it.name == *CLUSTER_NAME => {
                self.doubt_all();
            }
            Definition::Binding(def) => {
                let source = Subject::new(Kind::Exchange, &def.source.vhost, &def.source.name);
                for running in self.links.get(&source).into_iter().flatten() {
                    running.link.pass_on(change);
                }
            }
            Definition::Record(_) | Definition::Vhost(_) => {}
        }
    }

    async fn catch_up(&mut self) {
        let mut subjects = std::mem::take(&mut self.stale_subjects);
        for name in std::mem::take(&mut self.stale_vhosts) {
            subjects.extend(self.links.keys().filter(|it| it.vhost == name).cloned());
            let found = self.broker.read(|catalog| catalog.vhost(&name).map(Subject::all_in));
            subjects.extend(found.into_iter().flatten());
        }
        for (count, subject) in (1..).zip(subjects) {
            self.reconcile(subject);
            if count % SLICE == 0 {
                tokio::task::yield_now().await;
            }
        }
        self.ending.retain(|_, ending| {
            ending.retain(|running| !running.task.is_finished());
            !ending.is_empty()
        });
    }

    fn reconcile(&mut self, subject: Subject) {
        let mut plans = self.broker.read(|catalog| subject.plans(catalog)).unwrap_or_default();
        plans.sort_by_cached_key(Plan::slot);
        plans.dedup_by_key(|plan| plan.slot());
        let mut kept = self.links.remove(&subject).unwrap_or_default();
        for outdated in
            kept.extract_if(.., |running| !plans.iter().any(|it| it.is(&running.link.plan)))
        {
            let is_replaced = plans.iter().any(|plan| plan.slot() == outdated.link.plan.slot());
            outdated.link.order(if is_replaced { Order::Stop } else { Order::Remove });
            self.ending.entry(subject.clone()).or_default().push(outdated);
        }
        plans.retain(|plan| kept.iter().all(|running| !running.link.plan.is(plan)));
        for plan in plans {
            let before = self.ending.get_mut(&subject).and_then(|ending| {
                let index = ending.iter().position(|it| it.link.plan.slot() == plan.slot())?;
                Some(ending.swap_remove(index).task)
            });
            let link = Arc::new(Link::new(self.broker.clone(), plan));
            kept.push(Running { task: tokio::spawn(task::run(link.clone(), before)), link });
        }
        if !kept.is_empty() {
            self.links.insert(subject, kept);
        }
    }
}
