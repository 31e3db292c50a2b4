//! Giving a queue other settings while it holds messages.

use std::sync::Arc;

use super::Queue;
use super::expiry::Expiry;
use super::limits::ReturnedBytes;
use super::messages::Messages;
use super::rules::Rules;
use crate::catalog::QueueDef;

impl Queue {
    /// `def` differs from the present one only in what a policy can set. Groom the queue afterwards.
    pub fn revise(&mut self, def: Arc<QueueDef>) {
        let limited_bytes = self.def.settings().max_bytes.is_some();
        self.def = def;
        let settings = self.def.settings();
        // Any message might have a time to live of its own, so only an empty queue turns plain.
        let is_empty = self.ready_count() + self.content.lanes.sum(Messages::unacked_count) == 0;
        if Rules::are_needed(settings) {
            self.content.make_ruled(&self.def);
        } else {
            self.content.rules.take_if(|rules| is_empty && rules.letters.is_empty());
        }
        let Some(rules) = &mut self.content.rules else { return };
        rules.def = self.def.clone();
        // What it knows to be live was judged by the old time to live.
        rules.expiry = Expiry::default();
        if settings.max_bytes.is_none() {
            rules.returned_bytes = ReturnedBytes::default();
        } else if !limited_bytes {
            let returned = self.content.lanes.iter().flat_map(Messages::returned_seqs);
            returned.for_each(|seqs| rules.returned_bytes.add(seqs));
        }
    }
}
