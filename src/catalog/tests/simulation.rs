//! Random requests, commit delays and failures, checked against the model.
//!
//! A round sends a few overlapping requests. Some order of their commands, one that respects each
//! connection's order and the replies already seen, must give the model the same replies, the
//! same snapshot and the same state after a restart.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use serde_json::json;

use super::model::{BY_POLICY, Context, DELAYED, KEYS, Model, Outcome, USER, View, WITH_ALTERNATE};
use super::*;
use crate::amqp::Value;

const SEEDS: u64 = 100;

pub trait Disk {
    fn commit(&mut self, changes: &[Change]);
    fn load(&mut self) -> Stored;
}

#[derive(Clone, Copy)]
pub struct Plan {
    pub rounds: usize,
    pub overlapping_requests: usize,
    pub failure_percent: u32,
    pub slice: Option<usize>,
    /// A sliced deletion is not one step of the model once others can act in the middle of it.
    pub check_model: bool,
}

impl Plan {
    pub const CONCURRENT: Self = Self {
        rounds: 40,
        overlapping_requests: 4,
        failure_percent: 25,
        slice: None,
        check_model: true,
    };
}

#[derive(Debug)]
struct Sent {
    token: usize,
    connection: u64,
    commands: Vec<Command>,
    /// The earlier requests of the round that must take effect first.
    after: Vec<usize>,
}

struct Simulation<'a> {
    rng: Rng,
    rig: Rig,
    disk: &'a mut dyn Disk,
    stored: View,
    /// The states that fit all that has been seen. Bindings can hide behind others.
    models: BTreeSet<Model>,
    declares: u32,
    arguments_by_id: BTreeMap<QueueId, TableBuf>,
    failed: bool,
}

fn restart(disk: &mut dyn Disk) -> View {
    let view = View::of(&Writer::<()>::new(SHARDS, disk.load()).1.enter());
    view.assert_delay_queue_matches_exchange();
    view
}

pub fn simulate(seed: u64, plan: Plan, disk: &mut dyn Disk) {
    let mut simulation = Simulation {
        rng: Rng::with_seed(seed),
        rig: Rig::from(disk.load()),
        stored: restart(disk),
        disk,
        models: [Model::default()].into(),
        declares: 0,
        arguments_by_id: BTreeMap::new(),
        failed: false,
    };
    plan.slice.into_iter().for_each(|slice| simulation.rig.writer.set_slice(slice));
    for round in 0..plan.rounds {
        let sent = simulation.play_round(plan);
        if plan.check_model {
            assert!(
                simulation.explain(&sent),
                "seed {seed}, round {round}: {sent:#?} {:#?}",
                simulation.rig.replies
            );
        }
    }
    simulation.check_notices();
}

impl Simulation<'_> {
    fn play_round(&mut self, plan: Plan) -> Vec<Sent> {
        let (mut sent, count) = (Vec::new(), self.rng.usize(1..=plan.overlapping_requests));
        self.rig.replies.clear();
        self.failed = false;
        while self.rig.replies.len() < count {
            if sent.len() < count && self.rng.u8(..4) > 0 {
                sent.push(self.submit(&sent));
            }
            if self.rng.u8(..4) == 0
                && let Some(changes) = self.rig.commit.take()
            {
                let fails = self.rng.u32(..100) < plan.failure_percent;
                self.failed |= fails;
                if !fails {
                    self.disk.commit(&changes);
                    self.stored = restart(self.disk);
                }
                self.rig.writer.committed(if fails { Err("full".into()) } else { Ok(()) });
            }
            if self.rng.u8(..4) > 0 {
                let working = self.rig.step() || self.rig.commit.is_some();
                assert!(working || self.rig.replies.len() == sent.len(), "a request is stuck");
                let snapshot = self.rig.reader.enter();
                // The disk is ahead while a sliced deletion is under way.
                if plan.slice.is_none() || self.rig.writer.is_idle() {
                    let view = View::of(&snapshot);
                    view.assert_delay_queue_matches_exchange();
                    view.assert_stored_as(&self.stored);
                }
                self.arguments_by_id
                    .extend(snapshot.queues().map(|def| (def.id, def.arguments.clone())));
            }
        }
        assert!(self.rig.writer.is_idle() && self.rig.commit.is_none());
        sent
    }

    fn submit(&mut self, earlier: &[Sent]) -> Sent {
        let connection = self.rng.u64(..4);
        let commands: Vec<_> = (0..self.rng.usize(1..=3)).map(|_| self.command()).collect();
        let is_drop = |command: &Command| matches!(command, Command::DropQueues(_));
        let ordered = |commands: &[Command]| !commands.iter().all(is_drop);
        let precedes = |other: &Sent| {
            self.rig.replies.contains_key(&other.token)
                || (other.connection == connection
                    && ordered(&other.commands)
                    && ordered(&commands))
        };
        let after = (0..earlier.len()).filter(|&index| precedes(&earlier[index])).collect();
        Sent { token: self.rig.submit(connection, commands.clone()), connection, commands, after }
    }

    /// Mostly commands that can succeed, since a refusal ends a request.
    fn command(&mut self) -> Command {
        let rng = &mut self.rng;
        let (q, x, y) = (rng.usize(..3), rng.usize(..3), rng.usize(..3));
        let (q, x, y) = (format!("q{q}"), format!("x{x}"), format!("x{y}"));
        let key = KEYS[rng.usize(..KEYS.len())];
        let binding =
            if rng.u8(..3) == 0 { to_exchange(&x, &y, key) } else { to_queue(&x, &q, key) };
        let mut recent: Vec<_> = self.arguments_by_id.keys().rev().take(4).copied().collect();
        rng.shuffle(&mut recent);
        let has_vhost = self.rig.reader.enter().vhost("/").is_some();
        match rng.u8(..23) {
            _ if !has_vhost && rng.bool() => put_vhost("/"),
            20.. => record_command(rng),
            0..=2 => {
                self.declares += 1;
                let number = TableBuf::new().with("number", Value::U32(self.declares));
                queue_with(&q, ["", "d", "d", "e", "ed"][rng.usize(..5)], number)
            }
            3..=5 => {
                let flags = ["", "d", "a", "da"][rng.usize(..4)];
                let alternate = TableBuf::new().with("alternate-exchange", DELAYED.into());
                match &*x {
                    DELAYED => delayed(&x, "topic", flags),
                    WITH_ALTERNATE => exchange_with(&x, "topic", flags, alternate),
                    _ => exchange(&x, "fanout", flags),
                }
            }
            6..=8 => Command::Unbind(binding),
            9 => delete(&x, rng.bool()),
            10 => Command::ReleaseConnection,
            11 => Command::DropQueues(recent.into_iter().take(1).collect()),
            12 => Command::DropQueues(recent.into_iter().take(2).collect()),
            _ => Command::Bind(binding),
        }
    }

    /// Tries every order of the round's commands, and keeps the models that fit.
    fn explain(&mut self, sent: &[Sent]) -> bool {
        let length = |request: &Sent| match &self.rig.replies[&request.token] {
            Ok(_) => request.commands.len(),
            Err(refusal) => refusal.index + 1,
        };
        let fits = |request: &Sent, index: usize, outcome: Outcome| match &self.rig.replies
            [&request.token]
        {
            _ if index + 1 < length(request) => outcome.is_ok(),
            Ok(declared) => outcome == Ok(declared.as_ref().map(|declared| declared.created)),
            Err(refusal) => outcome == Err(refusal.fault.code.code()),
        };
        let start = self.models.iter().map(|model| (model.clone(), vec![0; sent.len()]));
        let mut states: BTreeSet<_> = start.collect();
        for _ in 0..sent.iter().map(length).sum() {
            for (model, done) in std::mem::take(&mut states) {
                let finished = |at: usize| done[at] == length(&sent[at]);
                for (at, request) in sent.iter().enumerate() {
                    if finished(at) || !request.after.iter().all(|&earlier| finished(earlier)) {
                        continue;
                    }
                    for disk_works in
                        [true, false].into_iter().filter(|&works| works || self.failed)
                    {
                        let (mut model, mut done) = (model.clone(), done.clone());
                        let (connection, arguments_by_id) =
                            (request.connection, &self.arguments_by_id);
                        let context = Context { connection, disk_works, arguments_by_id };
                        if fits(
                            request,
                            done[at],
                            model.apply(&request.commands[done[at]], &context),
                        ) {
                            done[at] += 1;
                            states.insert((model, done));
                        }
                    }
                }
            }
        }
        let seen = View::of(&self.rig.reader.enter());
        let agrees =
            |model: &Model| model.view() == seen && model.after_restart().view() == self.stored;
        self.models = states.into_iter().map(|state| state.0).filter(agrees).collect();
        !self.models.is_empty()
    }

    fn check_notices(&self) {
        let noticed: Vec<_> = self.rig.notices.iter().flat_map(|notice| &notice.1).collect();
        assert_eq!(BTreeSet::from_iter(&noticed).len(), noticed.len(), "a queue was dropped twice");
        for id in self.arguments_by_id.keys() {
            assert_eq!(noticed.contains(&id), self.rig.reader.enter().queue(*id).is_none());
        }
    }
}

fn record_command(rng: &mut Rng) -> Command {
    let alternate = json!({"pattern": "^x", "definition": {"alternate-exchange": BY_POLICY}});
    match rng.u8(..12) {
        0 => delete_vhost("/"),
        1 => put_vhost("/"),
        2 | 3 => put_user(USER),
        4 => Command::Delete(RecordKey::User(USER.into())),
        5 | 6 => Command::PutPermission(Permission::full(USER, "/").into()),
        7 | 8 => policy("policy", "p", alternate),
        9 => Parameter::delete("/", "policy", "p").unwrap(),
        _ => limit_queues(rng.bool().then_some(2)),
    }
}

impl Disk for Stored {
    fn commit(&mut self, changes: &[Change]) {
        for change in changes {
            assert!(change.is_stored());
            let same = |other: &Definition| match (change.definition(), other) {
                (Definition::Queue(a), Definition::Queue(b)) => a == b,
                (Definition::Exchange(a), Definition::Exchange(b)) => a == b,
                (Definition::Binding(a), Definition::Binding(b)) => a == b,
                (Definition::Vhost(a), Definition::Vhost(b)) => a == b,
                (Definition::Record(a), Definition::Record(b)) => a.key() == b.key(),
                _ => false,
            };
            match (change, self.definitions.iter().position(same)) {
                (Change::Add(definition), None) => self.definitions.push(definition.clone()),
                (Change::Remove(_), Some(index)) => drop(self.definitions.remove(index)),
                // A sliced deletion removes its queue or exchange first, and again last.
                (Change::Remove(Definition::Queue(_) | Definition::Exchange(_)), None) => {}
                _ => panic!("{change:?} does not follow from what is stored"),
            }
        }
    }

    fn load(&mut self) -> Stored {
        let has = |end: &Endpoint| {
            self.definitions.iter().any(|definition| match definition {
                Definition::Queue(def) => *end == Endpoint::Queue(def.clone()),
                Definition::Exchange(def) => *end == Endpoint::Exchange(def.clone()),
                _ => false,
            })
        };
        let mut loaded = self.clone();
        let is_vhost = |it: &Definition| matches!(it, Definition::Record(Record::Vhost(_)));
        let has_vhost = self.definitions.iter().any(is_vhost);
        loaded.definitions.retain(|definition| match definition {
            Definition::Record(_) => true,
            _ if !has_vhost => false,
            Definition::Binding(def) => {
                has(&Endpoint::Exchange(def.source.clone())) && has(&def.destination)
            }
            _ => true,
        });
        loaded
    }
}

#[test]
fn overlapping_requests_and_failing_commits_act_like_one_command_at_a_time() {
    (0..SEEDS).for_each(|seed| simulate(seed, Plan::CONCURRENT, &mut new_folder()));
}

#[test]
fn a_sliced_deletion_ends_like_a_whole_one() {
    let plan = Plan {
        rounds: 100,
        overlapping_requests: 1,
        failure_percent: 0,
        slice: Some(1),
        check_model: true,
    };
    (0..SEEDS / 4).for_each(|seed| simulate(seed, plan, &mut new_folder()));
}

#[test]
fn sliced_deletions_amid_failures_keep_the_snapshot_and_the_disk_consistent() {
    let plan =
        Plan { overlapping_requests: 8, slice: Some(1), check_model: false, ..Plan::CONCURRENT };
    (0..SEEDS / 4).for_each(|seed| simulate(seed, plan, &mut new_folder()));
}
