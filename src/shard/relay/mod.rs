//! Carrying dead letters, and delayed messages that are due, from their queue to their next ones.
//!
//! The relay publishes like a channel, to any shard. The source queue forgets a message only when
//! its targets have confirmed it, so a crash can repeat one and never loses one.

mod draft;
mod history;
mod line;
mod waits;

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use ahash::AHashMap;

pub use history::last_death;
pub(super) use waits::Wait;

use super::envelope::Notice;
use super::owner::Owned;
use super::upkeep::{UNREADABLE_RETRY, Waiter};
use super::{Shard, Works};
use crate::catalog::{QueueDef, Vhost};
use crate::ids::{ChannelRef, QueueId, RELAY_SESSION};
use crate::queue::{Letter, Reason, threshold};
use draft::{Draft, Fate, Sender};
use line::{Job, Line};

/// Messages rewritten in one go, and batches that one queue may have unanswered.
const RELAY_BUDGET: usize = threshold(2048);
const MOST_JOBS: usize = 16;

/// The most weight that all of a shard's lines may have loading or unanswered, given the memory.
const MOST_UNDER_WAY: usize = threshold(8 << 20);

const FAILING_DISK_RETRY: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Relay {
    /// Only for queues that have letters.
    lines: AHashMap<QueueId, Line>,
    /// Lines that may be able to send.
    ready: VecDeque<QueueId>,
    retries: BTreeSet<(Duration, QueueId)>,
    /// Lines that may still have letters that a client caused.
    settling: BTreeSet<QueueId>,
    serial: u64,
    waits: Vec<Wait>,
    draft: Draft,
    /// The weight that may yet be loaded or sent. The last page or batch may overdraw it.
    credit: i64,
}

impl Relay {
    pub fn new(allowance: usize) -> Self {
        Self { credit: allowance.clamp(1, MOST_UNDER_WAY) as i64, ..Self::default() }
    }

    #[inline]
    pub fn has_work(&self) -> bool {
        !self.ready.is_empty() && self.credit > 0
    }

    pub fn next_deadline(&self) -> Option<Duration> {
        self.retries.first().map(|(at, _)| *at)
    }

    pub fn is_congested(&self, queue: QueueId) -> bool {
        self.lines.get(&queue).is_some_and(Line::is_congested)
    }

    /// A queue's settings have changed. Its letters follow them from the next batch on.
    pub fn revise(&mut self, source: &Arc<QueueDef>) {
        if let Some(line) = self.lines.get_mut(&source.id) {
            line.revise(source);
        }
    }

    fn list(&mut self, id: QueueId) {
        if self.lines.get_mut(&id).is_some_and(|line| !std::mem::replace(&mut line.listed, true)) {
            self.ready.push_back(id);
        }
    }

    fn retry(&mut self, id: QueueId, now: Duration, after: impl FnOnce(&Line) -> Duration) {
        if let Some(line) = self.lines.get_mut(&id).filter(|line| line.retry_at.is_none()) {
            let at = now + after(line);
            self.retries.insert((*line.retry_at.insert(at), id));
        }
    }
}

fn deaths(letters: &VecDeque<Letter>) -> u64 {
    letters.iter().map(Letter::deaths).sum()
}

impl Works {
    /// Takes the letters that a queue has made. Those with nowhere to go are dropped at once.
    pub(super) fn collect_letters(&mut self, owned: &mut Owned) {
        while let Some(letter) = owned.queue.next_letter() {
            let (metrics, def) = (self.metrics(), owned.queue.def());
            let counters = match letter.reason {
                Reason::Rejected => Some((&metrics.rejected, &metrics.rejected_dropped)),
                Reason::Expired => Some((&metrics.expired, &metrics.expired_dropped)),
                Reason::Overflowed => Some((&metrics.overflowed, &metrics.overflowed_dropped)),
                Reason::DeliveryLimit => Some((&metrics.poisoned, &metrics.poisoned_dropped)),
                Reason::Due | Reason::Moved => None,
            };
            if let Some((died, dropped)) = counters {
                died.add(letter.run.count.into());
                if def.settings().dead_letter.is_none() {
                    dropped.add(if letter.held { letter.run.count.into() } else { 0 });
                    owned.queue.forget(&letter, &mut self.store);
                    continue;
                }
            }
            metrics.messages_dead_lettering.add(letter.deaths());
            let relay = &mut self.relay;
            let line = relay.lines.entry(def.id).or_insert_with(|| Line::new(def.clone()));
            relay.serial += 1;
            if matches!(letter.reason, Reason::Rejected | Reason::DeliveryLimit) {
                line.latest_settled = relay.serial;
                relay.settling.insert(def.id);
            }
            line.push(relay.serial, letter);
            relay.list(def.id);
        }
    }

    /// Drops the letters of a queue that have found no target, and returns how many messages.
    pub(super) fn drop_parked(&mut self, owned: &mut Owned) -> u64 {
        let id = owned.queue.def().id;
        let Some(line) = self.relay.lines.get_mut(&id) else { return 0 };
        let parked = std::mem::take(&mut line.parked);
        self.relay.list(id);
        parked.iter().for_each(|letter| owned.queue.forget(letter, &mut self.store));
        self.metrics().messages_dead_lettering.sub(deaths(&parked));
        let lost = parked.iter().filter(|letter| letter.reason != Reason::Moved);
        lost.map(|letter| u64::from(letter.run.count)).sum()
    }

    fn relay_address(&self, id: QueueId) -> ChannelRef {
        ChannelRef { shard: self.mail.here(), session: RELAY_SESSION, number: 0, serial: id.0 }
    }
}

impl Shard {
    /// Whether letters are on their way. Stopping now would repeat them after the restart.
    pub fn is_relaying(&self) -> bool {
        !self.works.is_any_store_failing()
            && self.works.relay.lines.values().any(|line| line.oldest().is_some())
    }

    pub(super) fn run_relay(&mut self) {
        let mut budget = RELAY_BUDGET;
        for _ in 0..self.works.relay.ready.len() {
            let Relay { ready, credit, .. } = &mut self.works.relay;
            let Some(id) = ready.pop_front_if(|_| budget > 0 && *credit > 0) else { break };
            let Some(line) = self.works.relay.lines.get_mut(&id) else { continue };
            line.listed = false;
            let was_congested = line.is_congested();
            while self.send_letters(id, &mut budget) {}
            self.finish_jobs(id, was_congested);
        }
        self.works.spend(2 * (RELAY_BUDGET - budget));
        self.works.review_waits();
    }

    /// Sends one batch of a line's letters. Returns whether there could be another.
    fn send_letters(&mut self, id: QueueId, budget: &mut usize) -> bool {
        let works = &mut self.works;
        let (address, failing) = (works.relay_address(id), works.is_any_store_failing());
        let Works { relay, store, upkeep, common, mail, clock, .. } = works;
        let line = relay.lines.get_mut(&id).expect("the line is listed");
        let Some(&(serial, _)) = line.front() else { return false };
        if line.loading.is_some() || line.jobs.len() >= MOST_JOBS {
            return false;
        } else if failing {
            line.pin = None;
            relay.retry(id, clock.now, |_| FAILING_DISK_RETRY);
            return false;
        } else if *budget == 0 || relay.credit <= 0 {
            relay.list(id);
            return false;
        }
        let _pin = line.pin.take();
        let (catalog, source) = (self.catalog.enter(), line.source.clone());
        let vhost: Option<&Vhost> = catalog.vhost(&source.vhost);
        let mut sender =
            Sender { source: &source, vhost, router: &mut self.router, unix_ms: clock.unix_ms };
        let (draft, metrics) = (&mut relay.draft, &common.metrics.shards[mail.here().index()]);
        let (mut sent, mut dropped, mut moves) = (VecDeque::new(), VecDeque::new(), None);
        while *budget > 0
            && !draft.is_full()
            && let Some((_, letter)) = line.front().cloned()
        {
            if letter.reason == Reason::Moved {
                *budget = budget.saturating_sub(1 + letter.run.count as usize / 4);
                *moves.get_or_insert(0) += line.advance(letter.run.count);
                sent.push_back(letter);
                continue;
            }
            let Some(batch) = letter.run.page.resident() else {
                line.loading = Some(letter.run.page.clone());
                relay.credit -= letter.run.page.weight() as i64;
                store.load(&letter.run.page);
                upkeep.await_page(letter.run.page, Waiter::Channel(address));
                break;
            };
            let mut done = 0;
            while done < letter.run.count && *budget > 0 && !draft.is_full() {
                let fate = draft.add(&letter, &batch, letter.run.start + done, &mut sender);
                *budget = budget.saturating_sub(1 + sender.router.take_steps() / 16);
                let (list, counter) = match fate {
                    Fate::Routed => (&mut sent, None),
                    Fate::Arrived => (&mut dropped, None),
                    _ if line.is_insistent() => {
                        line.note_routeless(catalog.generation());
                        (&mut line.parked, None)
                    }
                    Fate::Looped => (&mut dropped, Some(&metrics.dead_letter_loop_dropped)),
                    Fate::Unroutable if letter.reason == Reason::Due => {
                        (&mut dropped, Some(&metrics.unroutable_dropped))
                    }
                    Fate::Unroutable => {
                        (&mut dropped, Some(&metrics.dead_letter_unroutable_dropped))
                    }
                };
                counter.inspect(|counter| counter.add(1));
                letter.slice(done..done + 1).append_to(list);
                done += 1;
            }
            line.advance(done);
        }
        let weight = (draft.builder.weight() + moves.unwrap_or(0)) as i64;
        relay.credit -= weight;
        let (batch, routes) = (draft.builder.finish(), std::mem::take(&mut draft.routes));
        let kept_routes = line.is_insistent().then(|| routes.clone());
        let ticket = line.first_ticket + line.jobs.len() as u64;
        let shards_awaited = mail.publish(address, ticket, batch, routes) + moves.iter().len();
        let (ok, refused, routes) = (true, Vec::new(), kept_routes);
        line.jobs.push_back(Job {
            serial,
            weight,
            sent,
            dropped,
            shards_awaited,
            ok,
            refused,
            routes,
        });
        if moves.is_some() {
            works.answer_when(true, address, Notice::Stored { ticket, ok, refused: Vec::new() });
        }
        true
    }

    /// Takes an event that is addressed to the relay.
    #[cold]
    pub(super) fn relay_heard(&mut self, to: ChannelRef, notice: Notice) {
        let (id, relay) = (QueueId(to.serial), &mut self.works.relay);
        let line = relay.lines.get_mut(&id).expect("a line outlives what it waits for");
        match notice {
            Notice::Stored { ticket, ok, refused } => {
                let job = &mut line.jobs[(ticket - line.first_ticket) as usize];
                job.shards_awaited -= 1;
                relay.credit += if job.shards_awaited == 0 { job.weight } else { 0 };
                job.ok &= ok;
                job.refused.extend(refused);
            }
            Notice::Loaded(Ok(())) => relay.credit += line.end_load(),
            Notice::Loaded(Err(_)) => {
                // They stay in their queue's care, where a salvage will find them.
                relay.credit += line.end_load();
                if let Some((_, letter)) = line.front().cloned() {
                    line.advance(letter.run.count);
                    line.parked.push_back(letter);
                    line.routeless_in = None;
                }
                relay.retry(id, self.works.clock.now, |_| UNREADABLE_RETRY);
            }
            _ => unreachable!("the relay only publishes and loads"),
        }
        relay.list(id);
    }

    fn finish_jobs(&mut self, id: QueueId, was_congested: bool) {
        let works = &mut self.works;
        let mut owned = self.queues.get_mut(&id);
        let line = works.relay.lines.get_mut(&id).expect("the line is listed");
        let metrics = &works.common.metrics.shards[works.mail.here().index()];
        let mut stirred = was_congested && !line.is_congested();
        while let Some(mut job) = line.jobs.pop_front_if(|job| job.shards_awaited == 0) {
            line.first_ticket += 1;
            stirred = true;
            line.routeless_in.take_if(|_| !job.ok || !job.refused.is_empty());
            if job.ok && line.is_insistent() {
                job.park_refused(&mut line.parked);
            } else if job.ok {
                metrics.dead_letter_refused_dropped.add(job.turned_away(&self.catalog));
            } else {
                line.parked.append(&mut job.sent);
            }
            metrics.dead_lettered.add(deaths(&job.sent));
            metrics.messages_dead_lettering.sub(deaths(&job.sent) + deaths(&job.dropped));
            if let Some(owned) = &mut owned {
                let done = job.sent.iter().chain(&job.dropped);
                done.for_each(|letter| owned.queue.forget(letter, &mut works.store));
            }
        }
        if owned.is_none() && line.is_insistent() {
            let orphans = deaths(&std::mem::take(&mut line.parked));
            metrics.deleted.add(orphans);
            metrics.messages_dead_lettering.sub(orphans);
        }
        let (can_send, is_idle) = (line.front().is_some() && stirred, line.oldest().is_none());
        if !line.parked.is_empty() {
            works.relay.retry(id, works.clock.now, Line::retry_interval);
        } else if is_idle {
            line.retry_at.map(|at| works.relay.retries.remove(&(at, id)));
            works.relay.lines.remove(&id);
            works.relay.settling.remove(&id);
        }
        if can_send {
            works.relay.list(id);
        }
        if let Some(owned) = owned.filter(|_| stirred) {
            works.groom(owned);
            works.changed(owned);
        }
    }

    pub(super) fn retry_letters(&mut self) {
        let stopping = self.works.is_stopping();
        let Works { relay, clock, .. } = &mut self.works;
        while let Some(&(_, id)) = relay.retries.first().filter(|(at, _)| *at <= clock.now) {
            relay.retries.pop_first();
            let line = relay.lines.get_mut(&id).expect("a line's retry goes with it");
            line.retry_at = None;
            if !stopping && line.routeless_in != Some(self.catalog.enter().generation()) {
                relay.serial += 1;
                let parked: VecDeque<Letter> = std::mem::take(&mut line.parked);
                parked.into_iter().for_each(|letter| line.push(relay.serial, letter));
            }
            relay.list(id);
        }
    }
}
