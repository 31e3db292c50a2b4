//! Retained messages, which stay on disk, in the order of their topics' levels.
//!
//! A lookup seeks past each stretch that its filter rules out. It costs a seek for each match, and
//! one or two for each branch that a `+` opens.

use std::cmp::Ordering;

use rusqlite::params;

use super::database::Database;
use crate::amqp::{Properties, split_address};
use crate::message::Kept;

/// A page of a lookup ends at either, so that no subscriber keeps the others waiting.
const PAGE_BYTES: usize = 256 << 10;
const PAGE_SEEKS: usize = 1024;

const EXPIRED_PER_STEP: usize = 1024;

fn path_of(key: &[u8]) -> Vec<u8> {
    key.iter().map(|&byte| if byte == b'.' { 0 } else { byte }).chain([0]).collect()
}

/// The least path after all that begin with these levels. No byte of UTF-8 is as high as this one.
fn after(levels: &[u8]) -> Vec<u8> {
    [levels, &[0xFF]].concat()
}

/// `None` if the binding key matches the path. Else the least path after it that could match.
fn seek(key: &str, path: &[u8]) -> Option<Vec<u8>> {
    if path.starts_with(b"$") && matches!(key.split('.').next(), Some("*" | "#")) {
        return Some(after(b"$"));
    }
    let mut at = 0;
    for word in key.split('.').map(str::as_bytes) {
        let (levels, rest) = path.split_at(at);
        let level = rest.iter().position(|&byte| byte == 0).map(|end| &rest[..end]);
        match (word, level, level.cmp(&Some(word))) {
            (b"#", ..) => return None,
            (b"*", None, _) => return Some([path, &[0]].concat()),
            (b"*", Some(level), _) | (_, Some(level), Ordering::Equal) => at += level.len() + 1,
            (.., Ordering::Less) => return Some([levels, word, &[0]].concat()),
            _ => return Some(after(levels)),
        }
    }
    (at < path.len()).then(|| after(&path[..at]))
}

impl Database {
    /// Returns when it expires, if it does.
    pub fn retain(&mut self, vhost: &str, kept: &Kept) -> Option<u64> {
        let message = kept.message();
        let path = path_of(split_address(message.address).1);
        if message.body.is_empty() {
            self.write("DELETE FROM retained WHERE vhost = ? AND path = ?", params![vhost, path]);
            return None;
        }
        let ttl_ms = Properties::try_parse(message.properties).and_then(|it| it.ttl_ms());
        let expires_ms = ttl_ms.map(|ttl_ms| message.published_ms + ttl_ms);
        self.version += 1;
        self.write(
            "REPLACE INTO retained VALUES (?, ?, ?, ?, ?)",
            params![
                self.version as i64,
                vhost,
                path,
                expires_ms.map(|ms| ms as i64),
                kept.as_bytes()
            ],
        );
        expires_ms
    }

    /// A page of the messages that a binding key matches, and where the next begins if there is one.
    pub fn look_up(
        &self,
        vhost: &str,
        key: &str,
        version: u64,
        mut from: Vec<u8>,
        now_ms: u64,
    ) -> rusqlite::Result<(Vec<Kept>, Option<Vec<u8>>)> {
        let (mut found, mut bytes) = (Vec::new(), 0);
        for _ in 0..PAGE_SEEKS {
            let sql = "SELECT path, version FROM retained WHERE vhost = ? AND path >= ? ORDER BY path LIMIT 1";
            let next: Vec<(Vec<u8>, i64)> =
                self.read(sql, params![vhost, from], |row| row.try_into())?;
            let Some((path, row)) = next.into_iter().next() else { return Ok((found, None)) };
            if let Some(onward) = seek(key, &path) {
                from = onward;
                continue;
            }
            let sql = "SELECT message FROM retained
                       WHERE version = ?1 AND ?1 <= ?2 AND ifnull(expires_ms > ?3, 1)";
            for message in self
                .read(sql, [row, version as i64, now_ms as i64], |row| row.get::<_, Vec<u8>>(0))?
            {
                bytes += message.len();
                found.push(Kept::from_bytes(message).ok_or(rusqlite::Error::InvalidQuery)?);
            }
            from = [&path[..], &[0]].concat();
            if bytes >= PAGE_BYTES {
                break;
            }
        }
        Ok((found, Some(from)))
    }

    /// Removes some that have expired, and returns when the next does.
    pub fn expire_retained(&mut self, now_ms: u64) -> Option<u64> {
        let sql = "DELETE FROM retained
                   WHERE version IN (SELECT version FROM retained WHERE expires_ms <= ? LIMIT ?)";
        self.write(sql, [now_ms as i64, EXPIRED_PER_STEP as i64]);
        self.next_expiry()
    }

    pub fn next_expiry(&self) -> Option<u64> {
        let sql = "SELECT expires_ms FROM retained WHERE expires_ms IS NOT NULL ORDER BY 1 LIMIT 1";
        self.read(sql, [], |row| row.get::<_, i64>(0)).ok()?.pop().map(|ms| ms as u64)
    }
}
