//! Deciding whether there is room for a publish, or for more of a half-sent one.

use std::time::Duration;

use crate::amqp::{Fault, ReplyCode};
use crate::config::Config;
use crate::protocol::Pause;
use crate::shard::{Alarm, Overdraft, Shard};

/// What a connection that has deliveries to acknowledge may still publish under an alarm, so that
/// a worker that publishes before it acks can finish the jobs that it holds.
const ALARM_ALLOWANCE_BYTES: usize = 1 << 20;

/// How long one half-sent message may keep others waiting for memory.
const OVERDRAFT_TIME: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Admission {
    published_under_alarm: usize,
    overdraft: Option<(Overdraft, Duration)>,
}

impl Admission {
    /// Pauses while half-sent messages have used up their memory, unless it is this one's turn.
    pub fn make_room_for_piece(&mut self, shard: &Shard) -> Result<(), Pause> {
        let pool = shard.unfinished();
        if shard.must_page_first() {
            return Err(Pause::Room);
        }
        if pool.is_full() && self.overdraft.is_none() {
            let overdraft = pool.take_overdraft().ok_or(Pause::Room)?;
            self.overdraft = Some((overdraft, shard.clock().now + OVERDRAFT_TIME));
        }
        Ok(())
    }

    /// Refuses a half-sent message if those hold more than waiting in turn could ever free.
    pub fn check_not_overdrawn(&mut self, shard: &Shard, config: &Config) -> Result<(), Fault> {
        let pool = shard.unfinished();
        if pool.excess_bytes() <= config.max_message_size + pool.capacity_bytes() / 2 {
            return Ok(());
        }
        self.end_message();
        let text = "half-sent messages hold more than a quarter of the memory limit";
        Err(Fault::new(ReplyCode::PreconditionFailed, text))
    }

    /// The half-sent message is finished or given up.
    pub fn end_message(&mut self) {
        self.overdraft = None;
    }

    /// Pauses a publisher, or lets it through. Returns true if its message is to get a nack.
    #[cold]
    pub fn admit_under_alarm(
        &self,
        holds_deliveries: bool,
        hears_nacks: bool,
        shard: &Shard,
    ) -> Result<bool, Pause> {
        if holds_deliveries && self.published_under_alarm < ALARM_ALLOWANCE_BYTES {
            return Ok(false);
        }
        // Memory frees itself by paging, but disk space may take this connection's acks.
        let refused = holds_deliveries && hears_nacks && shard.alarm() == Some(Alarm::Disk);
        if refused { Ok(true) } else { Err(Pause::Room) }
    }

    #[inline]
    pub fn note_published(&mut self, weight: usize, shard: &Shard) {
        if shard.alarm().is_some() {
            self.published_under_alarm += weight;
        }
    }

    /// The periodic part. A fault ends the connection.
    pub fn review(&mut self, pause: Option<Pause>, shard: &Shard) -> Result<(), Fault> {
        if shard.alarm().is_none() {
            self.published_under_alarm = 0;
        }
        if !shard.unfinished().is_full() {
            self.overdraft = None;
        }
        if let Some((_, until)) = &mut self.overdraft
            && pause == Some(Pause::Room)
        {
            // The wait is the broker's doing.
            *until = shard.clock().now + OVERDRAFT_TIME;
        }
        if self.overdraft.take_if(|(_, until)| shard.clock().now >= *until).is_some() {
            let text = "a half-sent message kept other publishers waiting for memory for too long";
            return Err(Fault::new(ReplyCode::ResourceError, text));
        }
        Ok(())
    }
}
