//! Empties mostly dead segments by writing their live pages again, a few at a time.

use std::collections::VecDeque;
use std::rc::{Rc, Weak};

use super::log::{Entry, Kept, Log};
use super::options::Options;
use super::page::{Page, Resident};
use super::reader::Reader;
use super::segment::{Place, SegmentId};

const MAX_MOVES: usize = 4096;

/// A segment that still has pages after its turn (one could not be read) waits this many sweeps.
const RETRY_SWEEPS: u64 = 60;

struct Move {
    page: Weak<Page>,
    from: Place,
    weight: usize,
}

#[derive(Default)]
pub(super) struct Relocation {
    victims: VecDeque<SegmentId>,
    /// How far into the first victim every page has been asked for.
    cursor: u32,
    moves: VecDeque<Move>,
    moving_weight: usize,
    busy_sweeps: u64,
    /// The newest segment at the last busy sweep. Later ones hold only what the store wrote by
    /// itself, and leaving those alone is what brings an idle store to rest.
    frontier: Option<SegmentId>,
}

impl Relocation {
    /// Chooses segments to empty. With a `budget`, one whose live bytes fit in it. True if a segment
    /// is too new to be judged before another sweep.
    pub fn sweep(
        &mut self,
        log: &mut Log,
        busy: bool,
        budget: Option<u64>,
        options: &Options,
    ) -> bool {
        if busy {
            self.busy_sweeps += 1;
            self.frontier = Some(log.newest_segment());
        }
        let mut waste = log.segments.dead_bytes();
        let (mut candidates, mut unjudged) = (Vec::new(), false);
        for kept in log.segments.iter_mut() {
            let live = kept.segment.live_bytes();
            if self.is_worth_moving(kept) {
                waste += u64::from(kept.size) - live;
                candidates.push((live, kept.segment.id));
            }
            unjudged |= kept.live_before.replace(live).is_none();
        }
        self.forget_finished();
        if !self.victims.is_empty() || !self.moves.is_empty() {
            return unjudged;
        }
        if let Some(budget) = budget {
            let emptiest = candidates.into_iter().min().filter(|(live, _)| *live <= budget);
            self.victims.extend(emptiest.map(|(_, id)| id));
        } else if waste >= options.tolerated_waste_bytes() {
            self.victims.extend(candidates.into_iter().map(|(_, id)| id));
        }
        unjudged
    }

    /// A segment that is being drained is about to die without help.
    fn is_worth_moving(&self, kept: &Kept) -> bool {
        let live = kept.segment.live_bytes();
        (1..u64::from(kept.size) / 2).contains(&live)
            && kept.live_before.is_some_and(|before| live * 8 >= before * 7)
            && Some(kept.segment.id) <= self.frontier
            && kept.movable_from <= self.busy_sweeps
    }

    pub fn poll(&mut self, log: &mut Log, reader: &mut Reader, options: &Options) {
        self.forget_finished();
        while let Some(&victim) = self.victims.front()
            && self.moving_weight < 2 * options.commit_bytes as usize
            && self.moves.len() < MAX_MOVES
            && reader.has_slack()
        {
            let mut kept = log.segments.get_mut(victim);
            let Some(page) = kept.as_ref().and_then(|kept| kept.segment.page_from(self.cursor))
            else {
                if let Some(kept) = &mut kept {
                    kept.movable_from = self.busy_sweeps + RETRY_SWEEPS;
                }
                self.victims.pop_front();
                self.cursor = 0;
                continue;
            };
            let (_, from) = page.location().expect("a segment's page is on disk");
            self.cursor = from.offset + 1;
            self.moving_weight += page.weight();
            self.moves.push_back(Move { page: Rc::downgrade(&page), from, weight: page.weight() });
            match page.resident() {
                Some(messages) => log.push(Entry::Move(Rc::downgrade(&page), messages)),
                None => reader.request(&page).to_move = true,
            }
        }
    }

    /// Goes on with a page that has been read, or leaves one that could not be.
    pub fn read(&mut self, log: &mut Log, page: &Rc<Page>, messages: Option<Resident>) {
        let page = Rc::downgrade(page);
        let Some(index) = self.moves.iter().rposition(|other| other.page.ptr_eq(&page)) else {
            return;
        };
        match messages {
            Some(messages) => log.push(Entry::Move(page, messages)),
            None => self.moves[index].page = Weak::new(),
        }
    }

    /// For when the log has dropped the moves that it was given.
    pub fn cancel(&mut self, log: &mut Log) {
        for Move { from, .. } in self.moves.drain(..) {
            if let Some(kept) = log.segments.get_mut(from.segment) {
                kept.movable_from = 0;
            }
        }
        self.victims.clear();
        (self.cursor, self.moving_weight) = (0, 0);
    }

    fn forget_finished(&mut self) {
        while let Some(Move { page, from, weight }) = self.moves.front()
            && page.upgrade().and_then(|page| page.location()).is_none_or(|(_, at)| at != *from)
        {
            self.moving_weight -= weight;
            self.moves.pop_front();
        }
    }
}
