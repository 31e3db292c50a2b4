//! Which of a publisher's messages at QoS 2 count. [`crate::shard::keeping::Serial`] has the idea.

use std::collections::BTreeMap;

use ahash::AHashMap;

use super::database::Database;
use crate::ids::{ChannelRef, ShardId};
use crate::shard::keeping::{Serial, Standing};

/// Nothing shows when the last queue is rid of a stint's void messages. So beyond this many stints
/// that were cut short, the oldest is forgotten, and its messages count.
const MOST_OVER: usize = 100_000;

#[derive(Default)]
pub struct Stints {
    /// As they are on disk. A stint that is not here has ended with all its messages vouched for.
    standings: BTreeMap<u64, Standing>,
    by_connection: AHashMap<(ShardId, u64), u64>,
    latest: u64,
    /// What awaits the next commit: vouches, and the last message of each stint that has ended.
    vouches: Vec<Serial>,
    ends: Vec<Serial>,
    askers: Vec<(ChannelRef, Vec<Serial>)>,
}

impl Stints {
    /// Those in the file were cut short.
    pub fn load(database: &Database) -> rusqlite::Result<Self> {
        let rows = database.read("SELECT * FROM stints", [], |row| <(i64, i64)>::try_from(row))?;
        let standings = BTreeMap::from_iter(rows.into_iter().map(|(stint, vouched)| {
            (stint as u64, Standing { vouched: vouched as u64, is_over: true })
        }));
        let latest = standings.last_key_value().map_or(0, |(stint, _)| *stint);
        Ok(Self { standings, latest, ..Self::default() })
    }

    /// Ids follow the time, since queues may have messages of earlier ones that the file has not.
    pub fn begin(&mut self, from: ChannelRef, now_ms: u64, database: &mut Database) -> u64 {
        self.latest = (self.latest + 1).max(now_ms << 20);
        database.write("REPLACE INTO stints VALUES (?, 0)", [self.latest as i64]);
        self.standings.insert(self.latest, Standing { vouched: 0, is_over: false });
        self.by_connection.insert((from.shard, from.serial), self.latest);
        // Each crash leaves all that were under way.
        self.forget_oldest(database);
        self.latest
    }

    /// A commit must follow before [`conclude`](Self::conclude).
    pub fn vouch(&mut self, through: Serial, database: &mut Database) {
        let sql = "UPDATE stints SET vouched = ? WHERE id = ?";
        database.write(sql, [through.number as i64, through.stint as i64]);
        self.vouches.push(through);
    }

    /// Ends the connection's stint, if it has one, whose last message had this number.
    pub fn end(&mut self, from: ChannelRef, number: u64, database: &mut Database) {
        if let Some(stint) = self.by_connection.remove(&(from.shard, from.serial)) {
            let sql = "DELETE FROM stints WHERE id = ? AND vouched >= ?";
            database.write(sql, [stint as i64, number as i64]);
            self.ends.push(Serial { stint, number });
        }
    }

    pub fn ask(&mut self, from: ChannelRef, serials: Vec<Serial>) {
        self.askers.push((from, serials));
    }

    /// Follows each step. Returns the askers whose messages are all decided, with their answers.
    pub fn conclude(
        &mut self,
        is_committed: bool,
        database: &mut Database,
    ) -> Vec<(ChannelRef, AHashMap<u64, Standing>)> {
        for Serial { stint, number } in self.vouches.drain(..).filter(|_| is_committed) {
            self.standings.entry(stint).and_modify(|standing| standing.vouched = number);
        }
        for last in std::mem::take(&mut self.ends) {
            self.close(last, database);
        }
        let standing = |stint| self.standings.get(&stint).copied().unwrap_or(Standing::WHOLE);
        let is_decided = |it: &Serial| standing(it.stint).counts(it.number).is_some();
        let answered = self.askers.extract_if(.., |(_, serials)| serials.iter().all(is_decided));
        let answer = |it: &Serial| (it.stint, standing(it.stint));
        answered.map(|(to, serials)| (to, serials.iter().map(answer).collect())).collect()
    }

    fn close(&mut self, last: Serial, database: &mut Database) {
        let standing = self.standings.remove(&last.stint);
        let Some(standing) = standing.filter(|it| it.vouched < last.number) else { return };
        self.standings.insert(last.stint, Standing { is_over: true, ..standing });
        self.forget_oldest(database);
    }

    fn forget_oldest(&mut self, database: &mut Database) {
        while self.standings.len() > self.by_connection.len() + MOST_OVER
            && let Some((&oldest, _)) = self.standings.iter().find(|(_, it)| it.is_over)
        {
            self.standings.remove(&oldest);
            database.write("DELETE FROM stints WHERE id = ?", [oldest as i64]);
        }
    }
}
