//! Who has each client id, and what becomes of a session between its connections.

use std::collections::BTreeSet;
use std::sync::Arc;

use rusqlite::params;
use serde::{Deserialize, Serialize};

use super::Keeper;
use crate::ids::ChannelRef;
use crate::protocol::mqtt::queue_names;
use crate::services::database::Cause;
use crate::shard::keeping::{Attach, Change, NEVER_EXPIRES, Told, Will};

/// A vhost and a client id.
pub type Key = (Arc<str>, Arc<str>);

/// What is stored of a session besides its records and its holds.
#[derive(Default, Serialize, Deserialize)]
struct State {
    /// Who connected last.
    user: Arc<str>,
    expiry_secs: u32,
    /// When its connection ended. After a crash, that is taken to be the next start.
    left_ms: Option<u64>,
    will: Option<Box<Will>>,
}

impl State {
    fn ends_ms(&self) -> Option<u64> {
        let left_ms = self.left_ms.filter(|_| self.expiry_secs != NEVER_EXPIRES)?;
        Some(left_ms + u64::from(self.expiry_secs) * 1000)
    }

    fn will_due_ms(&self) -> Option<u64> {
        Some(self.left_ms? + u64::from(self.will.as_ref()?.delay_secs) * 1000)
    }
}

#[derive(Default)]
pub struct Session {
    state: State,
    holder: Option<ChannelRef>,
    /// The connection that waits for the holder to let go, or for its will to be confirmed.
    successor: Option<(ChannelRef, Box<Attach>)>,
    holds: BTreeSet<Arc<str>>,
    /// Whether the file has it.
    is_stored: bool,
    /// Whether a commit has lost changes of its holder, on which later ones would build.
    has_lost_changes: bool,
    is_publishing_will: bool,
    timer_ms: Option<u64>,
}

impl Keeper {
    /// Takes in the stored sessions, none of which has a connection.
    pub(super) fn load(&mut self) -> Result<(), Cause> {
        let rows =
            |sql| self.database.read(sql, [], |row| <(String, String, String)>::try_from(row));
        let (sessions, holds) = (rows("SELECT * FROM sessions")?, rows("SELECT * FROM holds")?);
        for (vhost, client_id, state) in sessions {
            let state: State =
                serde_json::from_str(&state).map_err(|it| Cause::Damaged(it.to_string()))?;
            let (key, has_left) = ((vhost.into(), client_id.into()), state.left_ms.is_some());
            let state = State { left_ms: state.left_ms.or(Some(self.now_ms)), ..state };
            let session =
                Session { state, is_stored: true, timer_ms: Some(0), ..Session::default() };
            self.sessions.insert(Key::clone(&key), session);
            if !has_left {
                self.store(&key);
            }
            self.timers.insert((0, key));
        }
        for (vhost, client_id, queue) in holds {
            self.hold(&(vhost.into(), client_id.into()), queue.into());
        }
        Ok(())
    }

    fn store(&mut self, key: &Key) {
        let Some(session) = self.sessions.get_mut(key) else { return };
        let state = serde_json::to_string(&session.state).expect("a state has no map");
        // A failed commit may have undone the end of an earlier session.
        if !std::mem::replace(&mut session.is_stored, true) {
            self.erase(key);
        }
        self.database.write("REPLACE INTO sessions VALUES (?, ?, ?)", params![key.0, key.1, state]);
    }

    fn erase(&mut self, (vhost, client_id): &Key) {
        for table in ["sessions", "records", "holds"] {
            let sql = format!("DELETE FROM {table} WHERE vhost = ? AND client_id = ?");
            self.database.write(&sql, params![vhost, client_id]);
        }
    }

    pub(super) fn attach(&mut self, from: ChannelRef, attach: Box<Attach>) {
        if !self.know_vhost(&attach.vhost) {
            return self.tell(from, Told::Failed("the vhost was deleted".into()), false);
        }
        let key = (attach.vhost.clone(), attach.client_id.clone());
        if !attach.may_take_over && self.guards_queues(&key, &attach.user) {
            return self.tell(from, Told::Denied, false);
        }
        self.connections.insert((from.shard, from.serial), key.clone());
        let Some(session) = self.sessions.get_mut(&key) else {
            return self.admit(key, from, *attach);
        };
        let rival = session.successor.replace((from, attach)).map(|(rival, _)| rival);
        if let Some(rival) = rival.or(session.holder) {
            self.tell(rival, Told::Superseded, false);
        }
        self.review(key);
    }

    /// Whether the session is another user's, and has queues. Whoever has it can end it and them.
    fn guards_queues(&self, key: &Key, user: &str) -> bool {
        let Some(session) = self.sessions.get(key).filter(|it| *it.state.user != *user) else {
            return false;
        };
        let catalog = self.catalog.enter();
        let exists = |name: &String| catalog.vhost(&key.0)?.queue(name.as_bytes());
        !session.holds.is_empty() || queue_names(&key.1).iter().any(|it| exists(it).is_some())
    }

    /// Gives a connection the session, which it resumes if there is one.
    fn admit(&mut self, key: Key, from: ChannelRef, attach: Attach) {
        let Attach { user, clean, expiry_secs, will, .. } = attach;
        let (is_resumed, doomed_before) = (self.sessions.contains_key(&key), self.doomed.len());
        if clean {
            self.doom_own_queue(&key);
        }
        let session = self.sessions.entry(key.clone()).or_default();
        (session.holder, session.state) =
            (Some(from), State { user, expiry_secs, left_ms: None, will });
        session.has_lost_changes = false;
        let is_lasting = session.is_stored || expiry_secs > 0;
        if is_lasting || session.state.will.is_some() {
            self.store(&key);
            self.must_sync = true;
        }
        if !is_resumed {
            let needs_disk = is_lasting || self.doomed.len() > doomed_before;
            return self.tell(from, Told::Attached(None), needs_disk);
        }
        // It is not refused for a full disk, which it may have come to drain, unless that undoes
        // records that it is given here. It would take a void message for one that counts.
        let needs_disk = self.changed.contains(&key);
        let sql = "SELECT value FROM records WHERE vhost = ? AND client_id = ? ORDER BY key";
        let told = match self.database.read(sql, params![key.0, key.1], |row| row.get(0)) {
            Ok(records) => Told::Attached(Some(records)),
            Err(error) => Told::Failed(format!("cannot read the session: {error}")),
        };
        self.tell(from, told, needs_disk);
    }

    /// The session that this connection has, unless its vhost has been deleted.
    pub(super) fn key_of(&self, from: ChannelRef) -> Option<Key> {
        let key = self.connections.get(&(from.shard, from.serial))?;
        (self.sessions.get(key)?.holder == Some(from)).then(|| key.clone())
    }

    pub(super) fn detach(&mut self, from: ChannelRef, expiry_secs: u32, publishes_will: bool) {
        let Some(key) = self.connections.remove(&(from.shard, from.serial)) else { return };
        let Some(session) = self.sessions.get_mut(&key) else { return };
        session.successor.take_if(|(successor, _)| *successor == from);
        if session.holder.take_if(|holder| *holder == from).is_some() {
            self.must_sync |= session.state.will.take_if(|_| !publishes_will).is_some();
            (session.state.expiry_secs, session.state.left_ms) = (expiry_secs, Some(self.now_ms));
            if session.is_stored {
                self.store(&key);
            }
        }
        self.review(key);
    }

    pub(super) fn store_changes(&mut self, from: ChannelRef, changes: Vec<Change>, sync: bool) {
        let Some(key) = self.key_of(from) else { return };
        if self.sessions[&key].has_lost_changes {
            return self.tell(from, Told::Failed("earlier changes were not stored".into()), false);
        }
        changes.into_iter().for_each(|change| self.change(&key, change));
        self.changed.extend(sync.then_some(key));
        self.tell(from, Told::Changed, sync);
    }

    pub(super) fn note_lost_changes(&mut self, of: ChannelRef) {
        if let Some(session) = self.key_of(of).and_then(|key| self.sessions.get_mut(&key)) {
            session.has_lost_changes = true;
        }
    }

    fn change(&mut self, key: &Key, change: Change) {
        let (vhost, client_id) = key;
        match change {
            Change::Retain(message) => self.retain(vhost, &message),
            Change::Vouch(through) => self.stints.vouch(through, &mut self.database),
            Change::Put { key, value } => {
                let sql = "REPLACE INTO records VALUES (?, ?, ?, ?)";
                self.database.write(sql, params![vhost, client_id, key, value]);
            }
            Change::Delete { key } => {
                let sql = "DELETE FROM records WHERE vhost = ? AND client_id = ? AND key = ?";
                self.database.write(sql, params![vhost, client_id, key]);
            }
            Change::Hold(queue) => {
                if self.sessions.get(key).is_some_and(|session| !session.is_stored) {
                    self.store(key);
                }
                let sql = "REPLACE INTO holds VALUES (?, ?, ?)";
                self.database.write(sql, params![vhost, client_id, queue]);
                self.hold(key, queue);
            }
            Change::Release(queue) => {
                let sql = "DELETE FROM holds WHERE vhost = ? AND client_id = ? AND queue = ?";
                self.database.write(sql, params![vhost, client_id, queue]);
                if self.sessions.get_mut(key).is_some_and(|session| session.holds.remove(&queue)) {
                    self.release(vhost, queue);
                }
            }
        }
    }

    fn hold(&mut self, key: &Key, queue: Arc<str>) {
        if self.sessions.get_mut(key).is_some_and(|session| session.holds.insert(queue.clone())) {
            *self.holds.entry((key.0.clone(), queue)).or_default() += 1;
        }
    }

    fn release(&mut self, vhost: &Arc<str>, queue: Arc<str>) {
        let held = (vhost.clone(), queue);
        let Some(count) = self.holds.get_mut(&held) else { return };
        *count -= 1;
        if *count == 0 {
            self.holds.remove(&held);
            self.doom(vhost, &held.1);
        }
    }

    fn doom_own_queue(&mut self, (vhost, client_id): &Key) {
        queue_names(client_id).iter().for_each(|name| self.doom(vhost, name));
    }

    /// An exclusive queue goes with its connection.
    fn doom(&mut self, vhost: &str, name: &str) {
        let catalog = self.catalog.enter();
        let queue = catalog.vhost(vhost).and_then(|vhost| vhost.queue(name.as_bytes()));
        self.doomed.extend(queue.filter(|queue| queue.owner.is_none()).map(|queue| queue.id));
    }

    pub(super) fn will_published(&mut self, key: Key) {
        let Some(session) = self.sessions.get_mut(&key) else { return };
        if std::mem::take(&mut session.is_publishing_will) {
            (session.state.will, self.must_sync) = (None, true);
            self.store(&key);
            self.review(key);
        }
    }

    /// Takes a session without a connection as far as the time allows. Its will is confirmed before
    /// a successor is let in, so that it cannot overtake what that one publishes.
    pub(super) fn review(&mut self, key: Key) {
        let Some(session) = self.sessions.get_mut(&key) else { return };
        if let Some(timer_ms) = session.timer_ms.take() {
            self.timers.remove(&(timer_ms, key.clone()));
        }
        if session.holder.is_some() || session.is_publishing_will {
            return;
        }
        let is_due = |time_ms: Option<u64>| time_ms.is_some_and(|time_ms| time_ms <= self.now_ms);
        let (ends_ms, will_due_ms) = (session.state.ends_ms(), session.state.will_due_ms());
        let ends = is_due(ends_ms) || session.successor.as_ref().is_some_and(|it| it.1.clean);
        if let Some(will) = session.state.will.clone().filter(|_| ends || is_due(will_due_ms)) {
            session.is_publishing_will = true;
            return self.publish_will(key, &will);
        }
        let successor = session.successor.take();
        if ends {
            self.end(&key);
        } else if successor.is_none() {
            session.timer_ms = ends_ms.into_iter().chain(will_due_ms).min();
            self.timers.extend(session.timer_ms.map(|timer_ms| (timer_ms, key.clone())));
        }
        if let Some((from, attach)) = successor {
            self.admit(key, from, *attach);
        }
    }

    fn end(&mut self, key: &Key) {
        let Some(session) = self.sessions.remove(key) else { return };
        if session.is_stored {
            self.erase(key);
        }
        self.doom_own_queue(key);
        session.holds.into_iter().for_each(|queue| self.release(&key.0, queue));
    }

    /// Its connections are being closed by their shards, and its queues went with it.
    pub(super) fn forget_vhost(&mut self, vhost: &str) {
        self.sessions.retain(|key, _| *key.0 != *vhost);
        self.holds.retain(|held, _| *held.0 != *vhost);
        self.timers.retain(|(_, key)| *key.0 != *vhost);
        for table in ["sessions", "records", "holds", "retained"] {
            self.database.write(&format!("DELETE FROM {table} WHERE vhost = ?"), [vhost]);
        }
        self.must_sync = true;
    }
}
