//! A shard's one task: the turn that moves bytes, parcels and disk operations for its hub.

use std::cell::OnceCell;
use std::future::Future;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use glommio::timer::Timer;

use super::connections::Connections;
use super::disk::Disk;
use super::gauges::Gauges;
use super::polling::Polling;
use super::readiness::Readiness;
use super::thrift::Thrift;
use super::{Fleet, Mail};
use crate::catalog::Output as CatalogOutput;
use crate::host::{memory, unix_ms};
use crate::protocol::Hub;
use crate::shard::Clock;

const MAIL_PER_TURN: usize = 256;

/// When to try a full ring again, or to look at the other shards while stopping.
const RETRY: Duration = Duration::from_micros(200);

/// How long clients get to take their leave at shutdown, and the disk to take the last records.
const FAREWELL_TIME: Duration = Duration::from_secs(2);
const LAST_SYNC_TIME: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Serving,
    Dismissing {
        until: Duration,
    },
    /// Its sessions are gone, and all that they sent is in the rings. Other shards' may not be.
    AwaitingOthers,
    Syncing {
        until: Duration,
    },
    Stopped,
}

pub struct Driver {
    hub: Hub,
    fleet: Fleet,
    connections: Connections,
    disk: Disk,
    disk_operations: usize,
    /// Wakes this task when one of them is done.
    task: Rc<OnceCell<Waker>>,
    polling: Polling,
    timer: Timer,
    started: Instant,
    stage: Stage,
    parcels_refused: bool,
    gauges: Gauges,
    thrift: Thrift,
}

impl Driver {
    pub fn new(hub: Hub, fleet: Fleet, readiness: Readiness, spin: Duration) -> Self {
        let task = Rc::new(OnceCell::<Waker>::new());
        let (waker, memory_limit) = (task.clone(), fleet.metrics.memory_limit.get());
        Self {
            hub,
            disk: Disk::new(fleet.folder.path(), memory_limit, move || {
                waker.get().into_iter().for_each(Waker::wake_by_ref)
            }),
            disk_operations: 0,
            task,
            polling: Polling::new(spin),
            gauges: Gauges::new(memory_limit),
            thrift: Thrift::default(),
            fleet,
            connections: Connections::new(readiness),
            timer: Timer::new(Duration::ZERO),
            started: Instant::now(),
            stage: Stage::Serving,
            parcels_refused: false,
        }
    }

    /// Never ends. The executor's other tasks are disk operations, so it keeps the thread for as
    /// long as there are none.
    pub async fn run(mut self) {
        std::future::poll_fn(|context| {
            self.task.get_or_init(|| context.waker().clone());
            loop {
                let now = self.started.elapsed();
                let wait = self.turn(now);
                let busy = self.started.elapsed() - now;
                self.hub.shard().metrics().busy_nanoseconds.add(busy.as_nanos() as u64);
                if self.disk_operations > 0 {
                    self.yield_to_executor(wait, context);
                    return Poll::Pending;
                }
                self.wait(wait);
            }
        })
        .await
    }

    /// Waits on the readiness ring.
    fn wait(&mut self, wait: Option<Duration>) {
        if wait == Some(Duration::ZERO) {
            return self.connections.readiness.refresh();
        }
        let inbox = &self.fleet.inboxes[self.hub.shard().id().index()];
        let (readiness, began) = (&mut self.connections.readiness, Instant::now());
        let spin = self.polling.begin(self.connections.moved_bytes);
        let until = began + wait.map_or(spin, |wait| wait.min(spin));
        while !spin.is_zero()
            && inbox.is_empty()
            && !readiness.has_events()
            && Instant::now() < until
        {
            readiness.refresh();
        }
        if !readiness.has_events() && inbox.may_sleep(readiness.waker()) {
            readiness.sleep(wait.map(|wait| wait.saturating_sub(began.elapsed())));
        } else if readiness.has_requests() {
            readiness.refresh();
        }
        self.polling.end(began.elapsed());
    }

    /// Lets glommio run the disk operations. A task that woke itself would be polled again without
    /// the reactor running, so even a busy shard goes by the timer, set for the present.
    fn yield_to_executor(&mut self, mut wait: Option<Duration>, context: &mut Context<'_>) {
        let inbox = &self.fleet.inboxes[self.hub.shard().id().index()];
        let readiness = &mut self.connections.readiness;
        readiness.refresh();
        let mut may_sleep = || {
            !readiness.has_events()
                && inbox.may_sleep(readiness.waker())
                && readiness.wake_on_event(context)
        };
        if wait != Some(Duration::ZERO) && !may_sleep() {
            wait = Some(Duration::ZERO);
        }
        let Some(wait) = wait else { return };
        self.timer.reset(Duration::from_secs(3600));
        _ = Pin::new(&mut self.timer).poll(context);
        self.timer.reset(wait);
    }

    /// Returns how long it is until the next turn is due.
    fn turn(&mut self, now: Duration) -> Option<Duration> {
        let conditions = self.gauges.conditions(now, &self.fleet);
        self.hub.begin_turn(Clock { now, unix_ms: unix_ms() }, conditions);
        while let Some(done) = self.disk.poll_done() {
            self.disk_operations -= 1;
            self.hub.shard().store().complete(done);
            self.disk.take_sync_times(|time| self.hub.shard().latencies().sync.record(time, 1));
        }
        self.connections.hear_ring();
        if let Stage::Syncing { .. } | Stage::Stopped = self.stage {
            return self.stop(now);
        }
        // Read before the inbox is, so that once it is true the inbox holds all that there will be.
        let others_are_done = self.fleet.serving.load(Acquire) == 0;
        let inbox_is_empty = self.read_inbox(now);

        self.connections.hear_hub(&mut self.hub, &self.fleet);
        self.connections.read(&mut self.hub);
        self.advance();
        self.connections.write(&mut self.hub);
        self.hub.shard().keep_up();
        self.advance();

        let inbox = &self.fleet.inboxes[self.hub.shard().id().index()];
        if self.connections.ended > 0 {
            inbox.connections.fetch_sub(std::mem::take(&mut self.connections.ended), Relaxed);
            self.thrift.connection_ended();
        }
        if self.stage != Stage::Serving {
            self.wind_down(now, others_are_done && inbox_is_empty);
        }
        if self.hub.has_work() || self.connections.has_work() || !inbox_is_empty {
            return Some(Duration::ZERO);
        }
        let retry = (self.parcels_refused || self.stage != Stage::Serving).then_some(now + RETRY);
        let thrift = self.economise(now);
        let deadline = [retry, thrift, self.hub.next_deadline()].into_iter().flatten().min();
        deadline.map(|deadline| deadline.saturating_sub(now))
    }

    /// Returns when to call it again.
    fn economise(&mut self, now: Duration) -> Option<Duration> {
        if self.thrift.should_shed(now, self.connections.moved_bytes) {
            self.connections.shed_buffers();
            self.hub.shard().shed_caches();
        }
        if self.thrift.should_trim(now, memory::allocated_bytes()) {
            memory::trim();
            // What a shard frees goes back to the thread that allocated it.
            memory::TRIM_WANTED.notify_waiters();
            self.fleet.catalog.trim();
            self.fleet.keeper.trim();
        }
        self.thrift.deadline()
    }

    /// Returns whether it emptied the inbox.
    fn read_inbox(&mut self, now: Duration) -> bool {
        let inbox = &self.fleet.inboxes[self.hub.shard().id().index()];
        for _ in 0..MAIL_PER_TURN {
            let shard = self.hub.shard();
            match inbox.pop() {
                None => return true,
                Some(Mail::Parcel(parcel)) => shard.receive(parcel),
                Some(Mail::Catalog(output)) => match *output {
                    CatalogOutput::Reply { token, reply, .. } => {
                        shard.catalog_replied(token, reply)
                    }
                    CatalogOutput::QueuesDropped { queues, .. } => shard.queues_dropped(queues),
                    CatalogOutput::Reconfigured { .. } => {
                        shard.forget_deleted_vhosts();
                        self.hub.review_access();
                    }
                    CatalogOutput::Commit(_) => unreachable!("commits go to the database"),
                },
                Some(Mail::Connection(protocol, socket, peer)) => {
                    let slot = self.hub.connect(protocol, peer);
                    if let Ok(local) = socket.local_address() {
                        self.hub.peer(slot).local = local;
                    }
                    self.connections.add(socket, slot)
                }
                // One that crossed with the shutdown is simply dropped.
                Some(Mail::Moving(..)) if self.stage != Stage::Serving => {}
                Some(Mail::Moving(socket, traveller)) => {
                    self.connections.add(socket, self.hub.arrive(*traveller))
                }
                Some(Mail::Errand(errand)) => errand(&mut self.hub),
                Some(Mail::Stop) => {
                    self.hub.close_all();
                    self.stage = Stage::Dismissing { until: now + FAREWELL_TIME };
                }
            }
        }
        false
    }

    /// Lets the hub work, and sends off all that it has for other threads and for the disk.
    fn advance(&mut self) {
        self.hub.advance();
        self.connections.hear_hub(&mut self.hub, &self.fleet);
        let (shard, fleet) = (self.hub.shard(), &self.fleet);
        self.parcels_refused = !shard.send_parcels(|to, parcel| {
            fleet.inboxes[to.index()].push(Mail::Parcel(parcel)).map_err(|mail| match mail {
                Mail::Parcel(parcel) => parcel,
                _ => unreachable!("a ring gives back what it was given"),
            })
        });
        while let Some(request) = shard.poll_catalog_request() {
            fleet.catalog.submit(request);
        }
        if let Some(requests) = shard.take_keeper_requests() {
            fleet.keeper.submit(requests);
        }
        self.submit_disk_operations();
    }

    fn submit_disk_operations(&mut self) {
        while let Some(operation) = self.hub.shard().store().poll_op() {
            self.gauges.disk_active = true;
            self.disk_operations += 1;
            self.disk.submit(operation);
        }
    }

    fn wind_down(&mut self, now: Duration, nothing_to_come: bool) {
        match self.stage {
            Stage::Dismissing { until } if self.hub.has_sessions() && now >= until => {
                self.connections.remove_all(&mut self.hub);
                self.advance();
            }
            Stage::Dismissing { until } if now < until && self.hub.shard().is_relaying() => {}
            Stage::Dismissing { .. } if !self.hub.has_sessions() && !self.parcels_refused => {
                self.fleet.serving.fetch_sub(1, AcqRel);
                self.stage = Stage::AwaitingOthers;
            }
            Stage::AwaitingOthers if nothing_to_come && !self.hub.has_work() => {
                self.hub.shard().shut_down();
                self.stage = Stage::Syncing { until: now + LAST_SYNC_TIME };
            }
            _ => {}
        }
    }

    fn stop(&mut self, now: Duration) -> Option<Duration> {
        // The catalog may still be answering, and must not find the ring full.
        while self.fleet.inboxes[self.hub.shard().id().index()].pop().is_some() {}
        let Stage::Syncing { until } = self.stage else { return None };
        self.submit_disk_operations();
        let store = self.hub.shard().store();
        let synced = store.is_closed() && !store.is_failing();
        if store.is_closed() || now >= until {
            self.stage = Stage::Stopped;
            _ = self.fleet.reports.send(super::Report::Stopped { synced });
        }
        Some(RETRY)
    }
}
