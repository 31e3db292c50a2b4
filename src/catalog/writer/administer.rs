//! What the commands on records mean.
//!
//! Deleting a vhost removes its record first, which hides it at once and condemns it on disk. Its
//! contents then go a slice at a time, and the empty space last.

use std::sync::Arc;

use super::edit::{Cursor, Edit};
use super::held::Fact;
use crate::amqp::{Fault, ReplyCode};
use crate::catalog::arguments::refusal;
use crate::catalog::{
    Change, Definition, ExchangeDef, LimitChanges, Record, RecordKey, User, UserSpec, VhostDef,
    VhostSpec,
};

/// A name must fit a short string, or no client could say it.
const MOST_NAME_BYTES: usize = 255;

impl Edit<'_> {
    pub(super) fn put_vhost(&mut self, spec: &VhostSpec) -> Result<bool, Fault> {
        let VhostSpec { name, description, tags, default_queue_type, is_protected } = spec.clone();
        let old = self.vhost_def(&name).ok();
        if old.is_none() {
            check_name(&RecordKey::Vhost(name.clone()))?;
            self.check_disk(true)?;
            if !self.clear_vhost(&name)? {
                return Ok(false);
            }
            self.apply(Change::Add(Definition::Vhost(name.clone())));
            for exchange in ExchangeDef::built_in(&name) {
                self.apply(Change::Add(Definition::Exchange(exchange)));
            }
        }
        let old = old.map(Arc::unwrap_or_clone).unwrap_or_default();
        let def = VhostDef {
            name,
            description: description.unwrap_or(old.description),
            tags: tags.unwrap_or(old.tags),
            default_queue_type: default_queue_type.unwrap_or(old.default_queue_type),
            is_protected: is_protected.unwrap_or(old.is_protected),
            ..old
        };
        self.put(Record::Vhost(def.into()))
    }

    pub(super) fn put_user(&mut self, spec: &UserSpec) -> Result<bool, Fault> {
        let UserSpec { name, password, tags } = spec.clone();
        let old = self.user(&name).map(Arc::unwrap_or_clone).unwrap_or_default();
        let (password, tags) = (password.unwrap_or(old.password), tags.unwrap_or(old.tags));
        self.put(Record::User(User { name, password, tags, ..old }.into()))
    }

    pub(super) fn limit_vhost(
        &mut self,
        name: &Arc<str>,
        changes: &LimitChanges,
    ) -> Result<bool, Fault> {
        let old = Arc::unwrap_or_clone(self.vhost_def(name)?);
        self.put(Record::Vhost(VhostDef { limits: old.limits.changed(changes), ..old }.into()))
    }

    pub(super) fn limit_user(
        &mut self,
        name: &Arc<str>,
        changes: &LimitChanges,
    ) -> Result<bool, Fault> {
        let old = Arc::unwrap_or_clone(self.user(name)?);
        self.put(Record::User(User { limits: old.limits.changed(changes), ..old }.into()))
    }

    pub(super) fn put(&mut self, record: Record) -> Result<bool, Fault> {
        let key = record.key();
        key.vhost().map(|vhost| self.vhost_def(vhost)).transpose()?;
        key.user().map(|user| self.user(user)).transpose()?;
        check_name(&key)?;
        let old = self.record(&key).ok();
        if old.as_ref() != Some(&record) {
            self.check_disk(true)?;
            old.into_iter().for_each(|old| self.apply(Change::Remove(Definition::Record(old))));
            self.apply(Change::Add(Definition::Record(record)));
        }
        Ok(true)
    }

    pub(super) fn delete(&mut self, key: &RecordKey, cursor: &mut Cursor) -> Result<bool, Fault> {
        if !cursor.begun {
            let record = self.record(key)?;
            self.check_disk(true)?;
            for record in self.topology.records_needing(key).into_iter().chain([record]) {
                self.apply(Change::Remove(Definition::Record(record)));
            }
            cursor.begun = true;
        }
        match key {
            // If it has a record again, a request to make it anew has finished the work.
            RecordKey::Vhost(name) if self.vhost_def(name).is_err() => self.clear_vhost(name),
            _ => Ok(true),
        }
    }

    /// Removes what is left of a vhost that has no record.
    fn clear_vhost(&mut self, vhost: &Arc<str>) -> Result<bool, Fault> {
        self.vhost = vhost.clone();
        // Whatever else is held may be the removal of something in it.
        self.dependent = true;
        while let Some(names) = self.topology.vhost(vhost) {
            let queues = names.queues.iter().filter(|queue| !queue.is_delay());
            let queues: Vec<_> = queues.take(self.slice).map(|queue| queue.id).collect();
            let exchanges =
                names.exchanges.iter().take(if queues.is_empty() { self.slice } else { 0 });
            let exchanges: Vec<_> = exchanges.map(|exchange| exchange.name.clone()).collect();
            if queues.is_empty() && exchanges.is_empty() {
                self.apply(Change::Remove(Definition::Vhost(vhost.clone())));
            }
            for id in queues {
                if self.is_spent() || !self.drop_queue(id)? {
                    return Ok(false);
                }
            }
            for name in exchanges {
                if self.is_spent() || !self.remove_exchange(&name, false)? {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    pub(super) fn vhost_def(&mut self, name: &Arc<str>) -> Result<Arc<VhostDef>, Fault> {
        match self.record(&RecordKey::Vhost(name.clone()))? {
            Record::Vhost(def) => Ok(def),
            _ => unreachable!("a record is filed under its own key"),
        }
    }

    fn user(&mut self, name: &Arc<str>) -> Result<Arc<User>, Fault> {
        match self.record(&RecordKey::User(name.clone()))? {
            Record::User(user) => Ok(user),
            _ => unreachable!("a record is filed under its own key"),
        }
    }

    fn record(&mut self, key: &RecordKey) -> Result<Record, Fault> {
        self.look_at(Fact::Record(key));
        self.topology.record(key).cloned().ok_or_else(|| {
            Fault::new(ReplyCode::NotFound, format!("{} '{}' not found", key.kind(), key.name()))
        })
    }
}

fn check_name(key: &RecordKey) -> Result<(), Fault> {
    let least = usize::from(!matches!(key, RecordKey::TopicPermission { .. }));
    if (least..=MOST_NAME_BYTES).contains(&key.name().len()) {
        return Ok(());
    }
    Err(refusal(format!("{}: the name must have {least} to {MOST_NAME_BYTES} bytes", key.kind())))
}
