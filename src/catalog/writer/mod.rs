//! The one place where the catalog changes.
//!
//! A command runs against the writer's private state and comes down to a few [`Change`]s. They are
//! published at once unless they are *held*: because one must be stored, because the command looked
//! at something that a held change altered, or because an earlier command of the connection is
//! held. Held changes are published in order when their commit succeeds. When it fails, all are
//! undone and their commands run again, this time refused if they need the disk.
//!
//! A large deletion removes a slice of bindings at a time and their queue or exchange last. On disk
//! that goes first: the commit of the first slice *condemns* it. From then on the deletion cannot
//! fail. After a crash, loading discards the bindings that are left. After a failed commit, the
//! rest is published without the disk, and stored ahead of the next addition.

mod administer;
mod condemned;
mod deletion;
mod edit;
mod groups;
mod held;
mod lane;
mod rehearsal;
mod topology;

use std::collections::{BTreeMap, VecDeque};
use std::mem::take;
use std::sync::Arc;

use ahash::AHashMap;

use super::reader::Publisher;
use super::{BindingDef, Change, Command, Definition, Output, Reader, Record, Request, Stored};
use crate::ids::{ConnectionId, QueueId, ShardId};
use condemned::Condemned;
use edit::{Edit, Progress};
use held::{Batch, Held};
use lane::Lane;
pub use rehearsal::Rehearsal;
pub use topology::BindingFilter;
use topology::Topology;

/// The changes that one lane makes before the next has a turn, and that end a step.
const SLICE: usize = 512;

/// Lanes that are held wait once this many slices are staged, which bounds a commit and the step
/// that publishes it.
const BATCH_SLICES: usize = 8;

const QUEUES_PER_NOTICE: usize = 500;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum LaneId {
    Connection(ConnectionId),
    /// A request that is in order with no other.
    Alone(u64),
}

/// Hears of changes once they are in the snapshot, and before they are answered.
pub type Watcher = Box<dyn FnMut(Vec<Change>) + Send>;

pub struct Writer<T> {
    topology: Topology,
    publisher: Publisher,
    held: Held,
    condemned: Condemned,
    slice: usize,
    lanes: AHashMap<LaneId, Lane<T>>,
    requests: u64,
    /// Lanes with commands to run, in turn.
    ready: VecDeque<LaneId>,
    /// Lanes that wait for room in the staged batch.
    stalled: Vec<LaneId>,
    /// The lanes with a part in each of the held batches.
    committing_lanes: Vec<LaneId>,
    staged_lanes: Vec<LaneId>,
    /// Settled changes, and the replies that follow them, for the end of the step.
    unpublished: Vec<Change>,
    replies: Vec<Output<T>>,
    outputs: VecDeque<Output<T>>,
    watcher: Option<Watcher>,
    /// Until there has been a link, the watcher is told nothing.
    has_links: bool,
    has_room: bool,
}

impl<T> Writer<T> {
    pub fn new(shard_count: usize, stored: Stored) -> (Self, Reader) {
        let mut topology = Topology::new(shard_count, stored.next_queue_id);
        let has_links = stored.definitions.iter().any(is_link);
        let changes = stored.definitions.into_iter().map(Change::Add);
        let (publisher, reader) = Publisher::new(changes.inspect(|change| topology.apply(change)));
        let writer = Self {
            topology,
            publisher,
            held: Held::default(),
            condemned: Condemned::default(),
            slice: SLICE,
            lanes: AHashMap::new(),
            requests: 0,
            ready: VecDeque::new(),
            stalled: Vec::new(),
            committing_lanes: Vec::new(),
            staged_lanes: Vec::new(),
            unpublished: Vec::new(),
            replies: Vec::new(),
            outputs: VecDeque::new(),
            watcher: None,
            has_links,
            has_room: true,
        };
        (writer, reader)
    }

    /// Lets a test slice the deletion of a few things.
    #[cfg(test)]
    pub(super) fn set_slice(&mut self, changes: usize) {
        self.slice = changes;
    }

    /// If there are links already, it is called at once with no changes.
    pub fn watch(&mut self, mut watcher: Watcher) {
        if self.has_links {
            watcher(Vec::new());
        }
        self.watcher = Some(watcher);
    }

    /// Says whether memory allows more queues, exchanges and bindings, for the steps that follow.
    pub fn set_room(&mut self, has_room: bool) {
        self.has_room = has_room;
    }

    pub fn submit(&mut self, request: Request<T>) {
        let by_id = |command: &Command| matches!(command, Command::DropQueues(_));
        let id = if !request.commands.is_empty() && request.commands.iter().all(by_id) {
            LaneId::Alone(self.requests)
        } else {
            LaneId::Connection(request.connection)
        };
        self.requests += 1;
        self.lanes.entry(id).or_default().push(request);
        self.tend(id);
    }

    /// Does a bounded amount of work. Returns whether there is more that needs no further input.
    /// Call it after each `submit` and `committed`, with no guard held on this thread.
    pub fn step(&mut self) -> bool {
        let mut work = 0;
        while work < self.slice
            && let Some(id) = self.ready.pop_front()
        {
            work += self.run(id);
        }
        self.start_commit();
        self.publish();
        !self.ready.is_empty()
    }

    pub fn poll_output(&mut self) -> Option<Output<T>> {
        self.outputs.pop_front()
    }

    /// Reports on the last [`Output::Commit`]. An error means that none of it was stored.
    pub fn committed(&mut self, result: Result<(), String>) {
        let batch = self.held.committing.take().expect("a commit was asked for");
        let mut lanes = take(&mut self.committing_lanes);
        match result {
            Ok(()) => {
                if adds(&batch) {
                    self.condemned.unstored = Vec::new();
                }
                self.release(batch, lanes);
            }
            Err(cause) => {
                let staged = self.held.take_staged();
                for change in batch.changes.into_iter().chain(staged.changes).rev() {
                    self.topology.apply(&change.inverse());
                }
                let cause = Arc::from(cause);
                lanes.append(&mut self.staged_lanes);
                for id in lanes {
                    self.lanes.get_mut(&id).expect("a held lane has a job").rewind(&cause);
                    self.tend(id);
                }
                self.ready.extend(self.stalled.drain(..));
            }
        }
    }

    /// In no order, and none if the filter names what does not exist. Only the writer holds
    /// bindings whole, so these include changes that still wait for their commit.
    pub fn bindings(&self, vhost: &str, filter: &BindingFilter) -> Vec<Arc<BindingDef>> {
        self.topology.bindings(vhost, filter).unwrap_or_default()
    }

    /// Whether every request has been answered.
    pub fn is_idle(&self) -> bool {
        self.lanes.is_empty() && self.replies.is_empty()
    }

    /// Gives a lane one turn, and returns the work done.
    fn run(&mut self, id: LaneId) -> usize {
        let lane = self.lanes.get_mut(&id).expect("a scheduled lane has a job");
        if lane.is_held() && self.held.staged.changes.len() >= self.slice * BATCH_SLICES {
            self.stalled.push(id);
            return 1;
        }
        let mut work = 0;
        while work < self.slice
            && let Some(job) = lane.current()
        {
            // Without the disk, a job's only stored changes finish what is condemned.
            let disk_works = job.disk_failure.is_none();
            let begun = job.cursor.begun;
            let mut edit =
                Edit::new(&mut self.topology, &self.held, &self.condemned, &job.origin, self.slice);
            (edit.disk_failure, edit.has_room) = (job.disk_failure.as_deref(), self.has_room);
            let outcome = match job.commands.get(job.index) {
                Some(command) => edit.run(command, &mut job.cursor),
                None => Ok(Progress::Done(None)),
            };
            let Edit { mut changes, condemns, dependent, .. } = edit;
            work += changes.len().max(1);
            let stores = condemns.is_some() || changes.iter().any(Change::is_stored);
            if dependent || lane.is_held() || stores {
                changes.into_iter().for_each(|change| self.held.staged.push(change));
                condemns.into_iter().for_each(|endpoint| self.held.staged.condemn(endpoint));
                self.held.staged.needs_disk |= stores && disk_works;
                if lane.hold(self.held.staged_number, begun) {
                    self.staged_lanes.push(id);
                }
            } else {
                self.unpublished.append(&mut changes);
            }
            lane.advance(outcome);
        }
        lane.scheduled = false;
        self.tend(id);
        work
    }

    /// Collects a lane's replies, then schedules it or forgets it.
    fn tend(&mut self, id: LaneId) {
        let lane = self.lanes.get_mut(&id).expect("a lane stays while it has a job");
        self.replies.extend(std::iter::from_fn(|| lane.pop_reply()));
        if lane.is_empty() {
            self.lanes.remove(&id);
        } else if !lane.scheduled && lane.current().is_some() {
            lane.scheduled = true;
            self.ready.push_back(id);
        }
    }

    fn start_commit(&mut self) {
        if self.held.committing.is_some() || self.staged_lanes.is_empty() {
            return;
        }
        let (mut batch, lanes) = (self.held.take_staged(), take(&mut self.staged_lanes));
        self.ready.extend(self.stalled.drain(..));
        let mut stored = take(&mut batch.stored);
        if !batch.needs_disk {
            self.condemned.unstored.append(&mut stored);
            self.release(batch, lanes);
        } else {
            // A new exchange would inherit the rows of an old one of its name. Removals go without
            // them, so that they stay small enough to make room on a full disk.
            if adds(&batch) {
                stored.splice(..0, self.condemned.unstored.iter().cloned());
            }
            self.outputs.push_back(Output::Commit(stored));
            self.held.committing = Some(batch);
            self.committing_lanes = lanes;
        }
    }

    fn release(&mut self, mut batch: Batch, lanes: Vec<LaneId>) {
        let number = self.held.staged_number - 1;
        self.condemned.settle(batch.condemned, &batch.changes);
        self.unpublished.append(&mut batch.changes);
        for id in lanes {
            self.lanes.get_mut(&id).expect("a held lane has a job").release(number);
            self.tend(id);
        }
    }

    fn publish(&mut self) {
        let mut dropped = BTreeMap::<ShardId, Vec<QueueId>>::new();
        for change in &self.unpublished {
            if let Change::Remove(Definition::Queue(queue)) = change {
                dropped.entry(queue.shard).or_default().push(queue.id);
            }
        }
        // Links are nothing to a shard, and a shovel's memo may change every second.
        let concerns_shards = |it| matches!(it, &Definition::Record(_)) && !is_link(it);
        if self.unpublished.iter().map(Change::definition).any(concerns_shards) {
            let shards = (0..self.topology.shard_count()).map(|index| ShardId(index as u16));
            self.outputs.extend(shards.map(|shard| Output::Reconfigured { shard }));
        }
        if !self.unpublished.is_empty() {
            self.has_links |= self.unpublished.iter().map(Change::definition).any(is_link);
            let watched = self.has_links.then(|| self.unpublished.clone());
            self.publisher.publish(self.unpublished.drain(..));
            if let Some((watcher, changes)) = self.watcher.as_mut().zip(watched) {
                watcher(changes);
            }
        }
        for (shard, queues) in dropped {
            let notice =
                |queues: &[QueueId]| Output::QueuesDropped { shard, queues: queues.to_vec() };
            self.outputs.extend(queues.chunks(QUEUES_PER_NOTICE).map(notice));
        }
        self.outputs.extend(self.replies.drain(..));
    }
}

fn adds(batch: &Batch) -> bool {
    batch.changes.iter().any(|change| matches!(change, Change::Add(_)) && change.is_stored())
}

fn is_link(definition: &Definition) -> bool {
    matches!(definition, Definition::Record(Record::Link(_)))
}
