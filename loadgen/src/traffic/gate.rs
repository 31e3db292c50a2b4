//! Holds consumers' acks back, so that their prefetch keeps the queue long or full.

use std::sync::atomic::Ordering::SeqCst;

use anyhow::Result;

use super::{Connection, Shared};
use crate::Workload;

#[derive(Default)]
pub struct Gate {
    /// The run's total when acks were last sent.
    refused: u64,
}

impl Gate {
    /// Sends the acks that are owed, if it is time. Returns whether any are still held.
    pub fn tend(
        &mut self,
        workload: &Workload,
        shared: &Shared,
        connections: &mut [Connection],
    ) -> Result<bool> {
        if !connections.iter().flat_map(|it| &it.consumers).any(|consumer| consumer.owes_ack()) {
            return Ok(false);
        }
        if !self.opens(workload, shared) {
            return Ok(true);
        }
        for connection in connections {
            connection.send_batch_acks();
            connection.flush()?;
        }
        Ok(false)
    }

    fn opens(&mut self, workload: &Workload, shared: &Shared) -> bool {
        let refused = shared.refused.load(SeqCst);
        let is_full = std::mem::replace(&mut self.refused, refused) < refused;
        let waiting = shared.confirmed.load(SeqCst).saturating_sub(shared.delivered.load(SeqCst));
        // An ack lets the consumers take up to their whole prefetch out of the queue.
        let taken = u64::from(workload.prefetch) * u64::from(workload.consumers);
        let is_long = waiting >= u64::from(workload.features.backlog) + taken;
        shared.have_publishers_settled()
            || if workload.features.refusals { is_full } else { is_long }
    }
}
