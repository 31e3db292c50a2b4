//! One queue's letters, from their collection until their targets have answered for them.

use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use crate::catalog::{DeadLetter, Overflow, QueueDef, Reader};
use crate::ids::QueueRef;
use crate::queue::{Letter, threshold};
use crate::shard::policies::under_policies;
use crate::shard::routes::{Refused, Routes};
use crate::store::{Page, Resident};

/// With this much waiting, the queue makes no more letters of its own accord.
const CONGESTED_BYTES: usize = threshold(4 << 20);

/// Letters that could not be delivered are tried again after this long, and longer the more there are.
const RETRY: Duration = Duration::from_millis(500);
const RETRY_PER_MESSAGE: Duration = Duration::from_micros(20);

pub(super) struct Line {
    pub source: Arc<QueueDef>,
    /// Each with the serial number of its collection.
    waiting: VecDeque<(u64, Letter)>,
    waiting_weight: usize,
    /// Batches that have been sent, oldest first. The first has the ticket `first_ticket`.
    pub jobs: VecDeque<Job>,
    pub first_ticket: u64,
    /// Set aside until `retry_at`, so that they hold up no others.
    pub parked: VecDeque<Letter>,
    pub retry_at: Option<Duration>,
    /// The catalog's generation in which all of those found no route, so that trying is pointless.
    pub routeless_in: Option<u64>,
    has_warned: bool,
    /// The serial number of the latest letter that a client's reject or requeue caused.
    pub latest_settled: u64,
    pub listed: bool,
    pub loading: Option<Rc<Page>>,
    /// Keeps the page that was loaded in memory until the line's turn comes.
    pub pin: Option<Resident>,
}

pub(super) struct Job {
    pub serial: u64,
    pub weight: i64,
    /// The messages of the batch, in its order, and among them any that only wait for a sync.
    pub sent: VecDeque<Letter>,
    /// Those that went nowhere, and are done with.
    pub dropped: VecDeque<Letter>,
    pub shards_awaited: usize,
    pub ok: bool,
    pub refused: Vec<Refused>,
    /// Kept only if what is refused is to be offered again.
    pub routes: Option<Routes>,
}

/// Estimated, since the page may be on disk.
fn weight(letter: &Letter, count: u32) -> usize {
    letter.run.page.weight() / letter.run.page.len() as usize * count as usize
}

impl Line {
    pub fn new(source: Arc<QueueDef>) -> Self {
        Self {
            source,
            waiting: VecDeque::new(),
            waiting_weight: 0,
            jobs: VecDeque::new(),
            first_ticket: 0,
            parked: VecDeque::new(),
            retry_at: None,
            routeless_in: None,
            has_warned: false,
            latest_settled: 0,
            listed: false,
            loading: None,
            pin: None,
        }
    }

    /// Letters whose queue loses its dead-letter exchange are still offered to that, once.
    pub fn revise(&mut self, source: &Arc<QueueDef>) {
        self.routeless_in = None;
        let mut settings = source.settings().clone();
        let former = self.source.settings().dead_letter.clone();
        settings.dead_letter =
            settings.dead_letter.or(former.map(|to| DeadLetter { insistent: false, ..to }));
        self.source =
            Arc::new(QueueDef { settings: settings.unless_plain(), ..QueueDef::clone(source) });
    }

    /// Whether letters wait for a route and for room, instead of being dropped for want of them.
    pub fn is_insistent(&self) -> bool {
        self.source.settings().dead_letter.as_ref().is_some_and(|to| to.insistent)
    }

    /// Call before parking a letter that has no target, or only such as would close a loop.
    pub fn note_routeless(&mut self, generation: u64) {
        let all_are = self.parked.is_empty() || self.routeless_in == Some(generation);
        self.routeless_in = all_are.then_some(generation);
        if !std::mem::replace(&mut self.has_warned, true) {
            tracing::warn!(
                vhost = ?self.source.vhost, queue = ?self.source.name,
                "dead letters match no queue or would loop; they are kept until that changes"
            );
        }
    }

    pub fn is_congested(&self) -> bool {
        self.waiting_weight > CONGESTED_BYTES
    }

    pub fn push(&mut self, serial: u64, letter: Letter) {
        self.waiting_weight += weight(&letter, letter.run.count);
        if !self.waiting.back_mut().is_some_and(|(_, last)| last.absorb(&letter)) {
            self.waiting.push_back((serial, letter));
        }
    }

    pub fn front(&self) -> Option<&(u64, Letter)> {
        self.waiting.front()
    }

    /// Returns the weight of the page that was being loaded.
    pub fn end_load(&mut self) -> i64 {
        let page = self.loading.take().expect("a page was being loaded");
        self.pin = page.resident();
        page.weight() as i64
    }

    /// Drops so many messages of the first letter, and returns their weight.
    pub fn advance(&mut self, count: u32) -> usize {
        let Some((_, letter)) = self.waiting.front_mut() else { return 0 };
        let weight = weight(letter, count);
        self.waiting_weight -= weight;
        letter.run = letter.run.slice(count..letter.run.count);
        self.waiting.pop_front_if(|(_, letter)| letter.run.count == 0);
        weight
    }

    /// The serial number of the earliest letter that is neither done with nor parked.
    pub fn oldest(&self) -> Option<u64> {
        self.jobs.front().map(|job| job.serial).or(self.front().map(|(serial, _)| *serial))
    }

    pub fn retry_interval(&self) -> Duration {
        let letters = self.parked.iter().chain(self.waiting.iter().map(|(_, letter)| letter));
        RETRY
            + RETRY_PER_MESSAGE
                * letters.fold(0, |sum, letter| letter.run.count.saturating_add(sum))
    }
}

impl Job {
    /// How many messages were refused by queues that do not dead-letter what they refuse.
    pub fn turned_away(&self, catalog: &Reader) -> u64 {
        let catalog = catalog.enter();
        let passes_on = |def: &Arc<QueueDef>| {
            let (def, _) = under_policies(def, &catalog);
            let settings = def.settings();
            settings.overflow == Overflow::RejectPublishDlx && settings.dead_letter.is_some()
        };
        let ends = |it: &&Refused| !catalog.queue(it.queue.id()).is_some_and(passes_on);
        self.refused.iter().filter(ends).map(|refused| refused.messages.len() as u64).sum()
    }

    /// Moves the messages that some target refused from `sent` to `parked`, noting who has them.
    pub fn park_refused(&mut self, parked: &mut VecDeque<Letter>) {
        let Some(routes) = self.routes.take().filter(|_| !self.refused.is_empty()) else { return };
        let count = routes.placements.last().map_or(0, |placement| placement.messages.end);
        let mut refusers = vec![Vec::new(); count as usize];
        for Refused { queue, messages } in &self.refused {
            messages.clone().for_each(|index| refusers[index as usize].push(*queue));
        }
        let targets = (routes.placements.iter())
            .flat_map(|placement| placement.messages.clone().map(|_| routes.targets_of(placement)));
        let singles = std::mem::take(&mut self.sent)
            .into_iter()
            .flat_map(|letter| (0..letter.run.count).map(move |at| letter.slice(at..at + 1)));
        for ((mut letter, targets), mut refusers) in singles.zip(targets).zip(refusers) {
            if refusers.is_empty() {
                letter.append_to(&mut self.sent);
                continue;
            }
            refusers.sort_unstable();
            let takers = targets.iter().filter(|target| refusers.binary_search(target).is_err());
            let earlier = letter.except.iter().flat_map(|earlier| earlier.iter());
            let mut except: Vec<QueueRef> = takers.chain(earlier).copied().collect();
            except.sort_unstable();
            letter.except = (!except.is_empty()).then(|| Rc::from(except));
            letter.append_to(parked);
        }
    }
}
