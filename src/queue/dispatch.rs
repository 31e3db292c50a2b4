//! Handing ready messages to consumers.

use std::collections::VecDeque;

use super::consumers::Consumer;
use super::messages::Messages;
use super::{ConsumerKey, ConsumerTable, Outlet, PagedOut, Queue, Taken};
use crate::ids::QueueRef;
use crate::store::Store;

/// With more competing consumers than this, a consumer's messages are too far apart to settle as one.
const MOST_PLAYERS: u32 = 64;

/// How many whole rounds of turns these consumers can take from `available` messages, if several.
fn whole_rounds(
    turns: &VecDeque<ConsumerKey>,
    available: u32,
    table: &ConsumerTable,
) -> Option<u32> {
    let players =
        u32::try_from(turns.len()).ok().filter(|players| (2..=MOST_PLAYERS).contains(players))?;
    turns.iter().try_fold(available / players, |rounds, key| {
        let consumer = table.0.get(*key).filter(|it| it.shared.is_none() && it.is_ready())?;
        Some(consumer.credit.min(rounds.into()) as u32).filter(|rounds| *rounds > 1)
    })
}

impl Consumer {
    #[inline]
    pub(super) fn accept(&mut self, taken: Taken, queue: QueueRef, outlet: &mut impl Outlet) {
        self.credit -= i64::from(taken.hand.count());
        self.window -= taken.weight as i64;
        outlet.deliver(queue, self.subscriber, taken, self.shared.is_some());
    }
}

impl Queue {
    #[inline]
    pub fn can_dispatch(&self) -> bool {
        !self.consumers.turns.is_empty() && self.ready_count() > 0
    }

    /// Deals messages in turn until they or the consumers' credit run out, or `budget` runs do.
    #[inline]
    pub fn dispatch(
        &mut self,
        now_ms: u64,
        table: &mut ConsumerTable,
        store: &mut Store,
        outlet: &mut impl Outlet,
        budget: &mut usize,
    ) -> Result<(), PagedOut> {
        loop {
            self.deal_to_turns(now_ms, table, store, outlet, budget)?;
            if !self.consumers.call_reserve() {
                return Ok(());
            }
        }
    }

    #[inline(always)]
    fn deal_to_turns(
        &mut self,
        now_ms: u64,
        table: &mut ConsumerTable,
        store: &mut Store,
        outlet: &mut impl Outlet,
        budget: &mut usize,
    ) -> Result<(), PagedOut> {
        let turns = &mut self.consumers.turns;
        // Looking for whole rounds visits every consumer, so after failing it waits a round.
        let mut single_turns = 0;
        while let Some(&key) = turns.front()
            && *budget > 0
        {
            // As in RabbitMQ, a consumer that is full loses its place only by missing a message.
            if !table.0.get(key).is_some_and(Consumer::is_ready) {
                if self.content.lanes.sum(Messages::ready_count) == 0 {
                    break;
                }
                table.0.get_mut(key).into_iter().for_each(|consumer| consumer.in_turns = false);
                turns.pop_front();
                continue;
            }
            let Some(head) = self.content.head(now_ms, store, budget)? else { break };
            *budget = budget.saturating_sub(1);

            if single_turns == 0 {
                if let Some(rounds) = whole_rounds(turns, head.count(), table) {
                    let players = turns.len() as u32;
                    let all = self.content.hand_out(head, rounds * players, store);
                    for (&key, seat) in turns.iter().zip(0..) {
                        table.0[key].accept(all.dealt_to(seat, players), self.reference, outlet);
                    }
                    *budget = budget.saturating_sub(players as usize);
                    continue;
                }
                single_turns = turns.len();
            }
            single_turns -= 1;

            let consumer = &mut table.0[key];
            // Competing consumers take one message each. One that is alone takes a whole run.
            let alone = turns.len() == 1;
            let mut count = 1;
            if alone {
                count = head.count_reaching(consumer.window as usize);
                count = consumer.credit.min(count.into()) as u32;
            }
            if let Some(shared) = &consumer.shared {
                count = shared.claim(count);
            }
            if count == 0 {
                (consumer.starved, consumer.in_turns) = (true, false);
                outlet.starved(consumer.subscriber);
            } else {
                consumer.accept(self.content.hand_out(head, count, store), self.reference, outlet);
            }
            if !(alone && consumer.in_turns) {
                turns.pop_front();
                if consumer.in_turns {
                    turns.push_back(key);
                }
            }
        }
        Ok(())
    }
}
