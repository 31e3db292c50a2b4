//! Consumers that are not all equal: priorities among them, and a single active one.

use std::collections::{BTreeMap, VecDeque};

use super::consumers::{ConsumerKey, ConsumerTable, Consumers};

/// Only consumers of one priority are in a queue's turns at a time.
#[derive(Default)]
pub(super) struct Ranks {
    /// That priority, while there are any.
    current: i64,
    /// Those of lower priority that can take a message.
    reserve: BTreeMap<i64, VecDeque<ConsumerKey>>,
}

/// The consumers of a queue that serves one at a time.
pub(super) struct Succession {
    pub active: Option<ConsumerKey>,
    /// By priority, and then in order of arrival.
    waiting: VecDeque<ConsumerKey>,
    /// Whether one of higher priority takes over once the active one has settled everything.
    preemptive: bool,
    /// The active one's channel has closed, and what it held is on its way back.
    pub interregnum: bool,
}

impl Succession {
    pub fn new(preemptive: bool) -> Box<Self> {
        Box::new(Self { active: None, waiting: VecDeque::new(), preemptive, interregnum: false })
    }

    pub fn join(&mut self, key: ConsumerKey, table: &ConsumerTable) {
        let priority = table.0[key].priority;
        let place = self.waiting.partition_point(|other| table.0[*other].priority >= priority);
        self.waiting.insert(place, key);
    }

    pub fn leave(&mut self, key: ConsumerKey, abandoned: bool) {
        if self.active.take_if(|active| *active == key).is_some() {
            self.interregnum = abandoned;
        } else {
            self.waiting.retain(|other| *other != key);
        }
    }
}

impl Consumers {
    #[cold]
    pub(super) fn enlist_by_rank(&mut self, key: ConsumerKey, priority: i64) {
        let ranks = self.ranks.get_or_insert_default();
        if self.turns.is_empty() {
            ranks.current = priority;
        } else if priority > ranks.current {
            ranks.reserve.insert(ranks.current, std::mem::take(&mut self.turns));
            ranks.current = priority;
        }
        match priority == ranks.current {
            true => self.turns.push_back(key),
            false => ranks.reserve.entry(priority).or_default().push_back(key),
        }
    }

    /// Calls on the next priority down if the turns have run out, and says whether it did.
    #[inline]
    pub(super) fn call_reserve(&mut self) -> bool {
        let Some(ranks) = self.ranks.as_mut().filter(|_| self.turns.is_empty()) else {
            return false;
        };
        ranks.reserve.pop_last().map(|next| (ranks.current, self.turns) = next).is_some()
    }

    pub(super) fn leave_reserve(&mut self, key: ConsumerKey, priority: i64) {
        let Some(Ranks { reserve, .. }) = self.ranks.as_deref_mut() else { return };
        if let Some(waiting) = reserve.get_mut(&priority) {
            waiting.retain(|other| *other != key);
            if waiting.is_empty() {
                reserve.remove(&priority);
            }
        }
    }

    /// Makes the right consumer the active one.
    #[cold]
    pub(super) fn review_succession(&mut self, table: &mut ConsumerTable) {
        let Some(succession) = self.succession.as_mut().filter(|s| !s.interregnum) else { return };
        let heir = succession.waiting.front().map(|key| table.0[*key].priority);
        if let Some(key) = succession.active
            && let active = &mut table.0[key]
            && succession.preemptive
            && heir.is_some_and(|priority| priority > active.priority)
        {
            (active.standby, active.in_turns) = (true, false);
            self.turns.clear();
            if active.holds_messages() {
                return;
            }
            succession.join(key, table);
            succession.active = None;
        }
        if succession.active.is_none() {
            succession.active = succession.waiting.pop_front();
            self.turns.clear();
        }
        if let Some(key) = succession.active {
            let active = &mut table.0[key];
            active.standby = false;
            if !active.in_turns && active.is_ready() {
                active.in_turns = true;
                self.turns.push_back(key);
            }
        }
    }
}
