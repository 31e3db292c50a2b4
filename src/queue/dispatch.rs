//! Handing ready messages to consumers.

use super::{ConsumerTable, Outlet, PagedOut, Queue};
use crate::store::Store;

impl Queue {
    #[inline]
    pub fn can_dispatch(&self) -> bool {
        !self.consumers.turns.is_empty() && self.ready_count() > 0
    }

    /// Deals messages in turn until they or the consumers' credit run out, or `budget` runs do.
    #[inline]
    pub fn dispatch(
        &mut self,
        table: &mut ConsumerTable,
        store: &mut Store,
        outlet: &mut impl Outlet,
        budget: &mut usize,
    ) -> Result<(), PagedOut> {
        let turns = &mut self.consumers.turns;
        while let Some(&key) = turns.front()
            && *budget > 0
        {
            let Some(consumer) = table.0.get_mut(key) else {
                turns.pop_front();
                continue;
            };
            let Some(head) = self.messages.head(store)? else { break };
            *budget -= 1;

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
                consumer.starved = true;
                outlet.starved(consumer.subscriber);
            } else {
                let taken = self.messages.take(head, count, store);
                consumer.credit -= i64::from(count);
                consumer.window -= taken.weight as i64;
                outlet.deliver(
                    self.reference,
                    consumer.subscriber,
                    taken,
                    consumer.shared.is_some(),
                );
            }

            consumer.in_turns = consumer.is_ready();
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
