//! A broker of plain queues on the fake disk, which uses each store as a shard does.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::iter::repeat;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use super::ledger::{Contents, Fate, Label, Ledger, batch};
use crate::ids::{QueueId, ShardId};
use crate::store::fake::{FakeDisk, FakePort};
use crate::store::{
    Barrier, Damage, Event, FileName, FileSystem, Options, Page, ReadError, RecoveredQueue,
    RecoveryError, Run, Store, recover,
};

pub struct Held {
    pub run: Run,
    pub labels: Vec<Label>,
}

#[derive(Default)]
pub struct Queue {
    /// By their first sequence number.
    pub runs: BTreeMap<u64, Held>,
    pub next_seq: u64,
    pub delivered_below: u64,
    /// How often each message has been given back, if at all.
    pub deliveries: BTreeMap<u64, u32>,
}

/// What a barrier settles: these are confirmed, or gone for good.
struct Promise {
    barrier: Barrier,
    published: Vec<(QueueId, Label)>,
    removed: Vec<(QueueId, Label)>,
}

pub struct Shard {
    pub store: Store,
    pub port: FakePort,
    promises: VecDeque<Promise>,
    /// The next run that the checkpoint under way records.
    checkpoint: Option<(QueueId, u64)>,
}

pub struct Broker {
    pub disk: FakeDisk,
    pub shards: Vec<Shard>,
    pub queues: BTreeMap<QueueId, Queue>,
    pub ledger: Ledger,
    pub now: Duration,
    pub next_id: u64,
    pub nacks: usize,
    pub checkpoints: usize,
    pub unreadable: Vec<ReadError>,
    pub losses: Vec<Damage>,
}

impl Broker {
    pub fn new(seed: u64, shards: usize, queues: u64) -> Broker {
        Self::open(FakeDisk::new(seed), shards, (0..queues).map(QueueId).collect(), false).unwrap()
    }

    /// Recovers. The queues' labels and the ledger are empty until [`read_all`](Self::read_all).
    pub fn open(
        disk: FakeDisk,
        shards: usize,
        ids: BTreeSet<QueueId>,
        salvage: bool,
    ) -> Result<Broker, RecoveryError> {
        let owner = |id| ids.contains(&id).then_some(ShardId((id.0 % shards as u64) as u16));
        let mut last = (0, 0);
        let recovered = recover(&disk, shards, owner, salvage, |done, total| {
            assert!(last.0 <= done && done <= total);
            last = (done, total);
        })?;
        assert_eq!(last.0, last.1);
        let losses = recovered[0].losses().to_vec();
        let mut queues: BTreeMap<_, _> = ids.iter().map(|id| (*id, Queue::default())).collect();
        let shards = recovered.into_iter().map(|recovered| {
            let (store, recovered) = Store::open(recovered, Options::small());
            for RecoveredQueue { id, mut lanes } in recovered {
                let found = lanes.remove(0);
                let counts = found.deliveries.into_iter();
                let deliveries = counts.flat_map(|(seqs, count)| seqs.zip(repeat(count))).collect();
                let next_seq = found.runs.last().unwrap().end_seq();
                let runs =
                    found.runs.into_iter().map(|run| (run.seq, Held { run, labels: Vec::new() }));
                let delivered_below = found.delivered_below;
                queues.insert(
                    id,
                    Queue { runs: runs.collect(), next_seq, delivered_below, deliveries },
                );
            }
            Shard { store, port: disk.port(), promises: VecDeque::new(), checkpoint: None }
        });
        Ok(Broker {
            shards: shards.collect(),
            disk,
            queues,
            ledger: Ledger::default(),
            now: Duration::ZERO,
            next_id: 0,
            nacks: 0,
            checkpoints: 0,
            unreadable: Vec::new(),
            losses,
        })
    }

    /// The broker that starts on `disk` after this one, if it has what the ledger says.
    pub fn successor(&self, disk: FakeDisk, shards: usize) -> Result<Broker, String> {
        let ids = self.queues.keys().copied().collect();
        let mut next = Broker::open(disk, shards, ids, false).map_err(|error| error.to_string())?;
        let contents = next.read_all();
        if let Some(error) = next.unreadable.first() {
            return Err(error.to_string());
        }
        self.ledger.check(&contents)?;
        (next.ledger, next.next_id) = (Ledger::of(&contents), self.next_id);
        Ok(next)
    }

    /// Cuts the power to a copy of the disk, and leaves this broker running.
    pub fn after_power_cut(&self, seed: u64, shards: usize) -> Result<Broker, String> {
        let disk = self.disk.copy(seed);
        disk.power_cut();
        self.successor(disk, shards)
    }

    pub fn owner(&self, queue: QueueId) -> usize {
        queue.0 as usize % self.shards.len()
    }

    pub fn store(&mut self, queue: QueueId) -> &mut Store {
        let shard = self.owner(queue);
        &mut self.shards[shard].store
    }

    pub fn labels(&mut self, count: usize, body_len: usize, persistent: bool) -> Vec<Label> {
        self.next_id += count as u64;
        let ids = self.next_id - count as u64..self.next_id;
        ids.map(|id| Label { id, body_len, persistent }).collect()
    }

    /// Gives each queue a range of one batch, and asks for confirms.
    pub fn publish(&mut self, labels: &[Label], routes: &[(QueueId, Range<usize>)]) {
        let (batch, count) = (batch(labels), self.shards.len());
        for (index, shard) in self.shards.iter_mut().enumerate() {
            let page = shard.store.admit(batch.clone(), batch.persistent_count() > 0);
            let mut published = Vec::new();
            for (id, range) in routes.iter().filter(|(id, _)| id.0 as usize % count == index) {
                let (queue, labels) =
                    (self.queues.get_mut(id).unwrap(), labels[range.clone()].to_vec());
                let (start, count) = (range.start as u32, range.len() as u32);
                let run = Run { page: page.clone(), start, count, seq: queue.next_seq };
                shard.store.record_run(*id, &run);
                published.extend(labels.iter().filter(|l| l.persistent).map(|label| (*id, *label)));
                queue.next_seq = run.end_seq();
                queue.runs.insert(run.seq, Held { run, labels });
            }
            if !published.is_empty() {
                self.ledger.0.extend(published.iter().map(|key| (*key, Fate::Unconfirmed)));
                let barrier = shard.store.barrier();
                shard.promises.push_back(Promise { barrier, published, removed: Vec::new() });
            }
        }
    }

    /// Publishes persistent messages of 1 KiB to one queue.
    pub fn publish_to(&mut self, queue: u64, count: usize) {
        let labels = self.labels(count, 1024, true);
        self.publish(&labels, &[(QueueId(queue), 0..count)]);
    }

    /// Removes a range, as acks do, or as a purge does if it waits to be `safe`.
    pub fn remove(&mut self, id: QueueId, seqs: Range<u64>, safe: bool) {
        let queue = self.queues.get_mut(&id).unwrap();
        let mut removed = Vec::new();
        for cut in [seqs.start, seqs.end] {
            if let Some((_, held)) = queue.runs.range_mut(..cut).next_back()
                && held.run.end_seq() > cut
            {
                let count = (cut - held.run.seq) as usize;
                let run = held.run.slice(count as u32..held.run.count);
                held.run.count = count as u32;
                let labels = held.labels.split_off(count);
                queue.runs.insert(cut, Held { run, labels });
            }
        }
        while let Some((&seq, _)) = queue.runs.range(seqs.clone()).next() {
            removed.extend(queue.runs.remove(&seq).unwrap().labels.into_iter().map(|l| (id, l)));
        }
        queue.deliveries.retain(|seq, _| !seqs.contains(seq));
        for key in &removed {
            self.ledger.0.entry(*key).and_modify(|fate| *fate = Fate::Acknowledged);
        }
        let owner = self.owner(id);
        let shard = &mut self.shards[owner];
        shard.store.record_removed(id, seqs);
        if safe {
            let barrier = shard.store.barrier();
            shard.promises.push_back(Promise { barrier, published: Vec::new(), removed });
        }
    }

    /// Sets the delivery count of a range, of which the queue may hold only part.
    pub fn give_back(&mut self, id: QueueId, seqs: Range<u64>, count: u32) {
        let Queue { runs, deliveries, .. } = self.queues.get_mut(&id).unwrap();
        let held = runs.values().flat_map(|held| held.run.seq..held.run.end_seq());
        deliveries.extend(held.filter(|seq| seqs.contains(seq)).zip(repeat(count)));
        self.store(id).record_deliveries(id, seqs, count);
    }

    pub fn purge(&mut self, queue: u64) {
        self.remove(QueueId(queue), 0..u64::MAX, true);
    }

    pub fn delete(&mut self, id: QueueId) {
        self.queues.remove(&id);
        self.ledger.0.retain(|(queue, _), _| *queue != id);
    }

    /// Copies up to four neighbouring runs from `seq` on into one new page.
    pub fn copy(&mut self, id: QueueId, seq: u64) {
        let runs = &mut self.queues.get_mut(&id).unwrap().runs;
        let Some((&seq, _)) = runs.range(seq..).next() else { return };
        let mut labels = Vec::new();
        for _ in 0..4 {
            labels.extend(
                runs.remove(&(seq + labels.len() as u64)).into_iter().flat_map(|h| h.labels),
            );
        }
        let page = self.store(id).admit(batch(&labels), true);
        let run = Run { page, start: 0, count: labels.len() as u32, seq };
        self.store(id).record_run(id, &run);
        self.queues.get_mut(&id).unwrap().runs.insert(seq, Held { run, labels });
    }

    pub fn evict_all(&mut self) {
        self.shards.iter_mut().for_each(|shard| shard.store.evict(usize::MAX));
    }

    /// One turn of every shard: completions, events, a slice of any checkpoint, new operations.
    pub fn turn(&mut self) {
        for index in 0..self.shards.len() {
            let shard = &mut self.shards[index];
            shard.store.tick(self.now);
            while let Some(done) = shard.port.poll_done() {
                shard.store.complete(done);
            }
            while let Some(event) = self.shards[index].store.poll_event() {
                self.handle(index, event);
            }
            self.checkpoint_slice(index);
            let shard = &mut self.shards[index];
            while let Some(op) = shard.store.poll_op() {
                shard.port.submit(op);
            }
        }
    }

    fn handle(&mut self, index: usize, event: Event) {
        let (barrier, safe) = match event {
            Event::Synced(barrier) => (barrier, true),
            Event::Failed(barrier) => (barrier, false),
            Event::Loaded(_) => return,
            Event::Unreadable { error, .. } => return self.unreadable.push(error),
        };
        let promises = &mut self.shards[index].promises;
        let answered = promises.partition_point(|promise| promise.barrier <= barrier);
        self.nacks += if safe { 0 } else { answered };
        for promise in promises.drain(..answered).filter(|_| safe) {
            for key in promise.published {
                if let Some(fate @ Fate::Unconfirmed) = self.ledger.0.get_mut(&key) {
                    *fate = Fate::Confirmed;
                }
            }
            for key in promise.removed {
                self.ledger.0.remove(&key);
            }
        }
    }

    pub fn begin_checkpoint(&mut self, index: usize) {
        let shard = &mut self.shards[index];
        if shard.checkpoint.is_none() {
            shard.store.begin_checkpoint();
            shard.checkpoint = Some((QueueId(0), 0));
            self.checkpoints += 1;
        }
    }

    fn checkpoint_slice(&mut self, index: usize) {
        if self.shards[index].store.wants_checkpoint() {
            self.begin_checkpoint(index);
        }
        let count = self.shards.len();
        let Shard { store, checkpoint, .. } = &mut self.shards[index];
        let Some((from, seq)) = checkpoint.take() else { return };
        let queues = self.queues.range(from..).filter(|(id, _)| id.0 as usize % count == index);
        let mut runs = queues.flat_map(|(id, queue)| {
            queue.runs.range(if *id == from { seq } else { 0 }..).map(|(_, held)| (*id, &held.run))
        });
        for (id, run) in runs.by_ref().take(12) {
            for (&seq, &count) in self.queues[&id].deliveries.range(run.seq..run.end_seq()) {
                store.record_deliveries(id, seq..seq + 1, count);
            }
            store.record_run(id, run);
        }
        *checkpoint = runs.next().map(|(id, run)| (id, run.seq));
        if checkpoint.is_none() {
            store.end_checkpoint();
        }
    }

    pub fn unanswered(&self) -> usize {
        self.shards.iter().map(|shard| shard.promises.len()).sum()
    }

    fn next_deadline(&self) -> Option<Duration> {
        self.shards.iter().filter_map(|shard| shard.store.next_deadline()).min()
    }

    /// Runs until only the clock could make anything happen. `each_step` sees every disk step.
    pub fn settle_watching(&mut self, each_step: &mut dyn FnMut(&Broker)) {
        for _ in 0..100_000 {
            self.turn();
            let at_rest = |shard: &Shard| shard.port.is_idle() && shard.checkpoint.is_none();
            if self.shards.iter().all(at_rest)
                && self.next_deadline().is_none_or(|at| at > self.now)
            {
                return;
            }
            for index in 0..self.shards.len() {
                if self.shards[index].port.step() {
                    each_step(self);
                }
            }
        }
        panic!("the store is spinning");
    }

    pub fn settle(&mut self) {
        self.settle_watching(&mut |_| {});
    }

    /// Follows the stores' deadlines for a while. True if they came to have none.
    pub fn wait_watching(&mut self, time: Duration, each_step: &mut dyn FnMut(&Broker)) -> bool {
        let end = self.now + time;
        loop {
            self.settle_watching(each_step);
            match self.next_deadline() {
                Some(deadline) if deadline <= end => self.now = deadline,
                deadline => return deadline.is_none(),
            }
        }
    }

    pub fn wait(&mut self, seconds: u64) -> bool {
        self.wait_watching(Duration::from_secs(seconds), &mut |_| {})
    }

    /// Loads every page, and returns what the readable ones hold.
    pub fn read_all(&mut self) -> Contents {
        let pages: Vec<(QueueId, Rc<Page>)> = (self.queues.iter())
            .flat_map(|(id, queue)| queue.runs.values().map(|held| (*id, held.run.page.clone())))
            .collect();
        pages.iter().for_each(|(id, page)| _ = self.store(*id).load(page));
        self.settle();
        let read = |held: &mut Held| {
            let Some(batch) = held.run.page.resident() else { return Vec::new() };
            let page = &held.run.page;
            assert_eq!((page.len(), page.weight()), (batch.len(), batch.weight(0..batch.len())));
            let labels: Vec<_> = batch.messages(held.run.range()).map(Label::of).collect();
            assert!(held.labels.is_empty() || held.labels == labels);
            held.labels = labels.clone();
            labels
        };
        let queues = self.queues.iter_mut();
        queues.map(|(id, queue)| (*id, queue.runs.values_mut().flat_map(read).collect())).collect()
    }

    pub fn shut_down(&mut self) {
        for (id, queue) in &self.queues {
            let shard = id.0 as usize % self.shards.len();
            self.shards[shard].store.record_delivered(*id, queue.delivered_below);
        }
        self.shards.iter_mut().for_each(|shard| shard.store.shut_down());
        self.settle();
        assert!(self.shards.iter().all(|shard| shard.store.is_closed()));
    }

    pub fn journals(&self) -> Vec<FileName> {
        let files = self.disk.list().unwrap().into_iter().map(|(file, _)| file);
        files.filter(|file| matches!(file, FileName::Journal(_))).collect()
    }
}
