//! The rules for names, and lookup by them.

use std::sync::Arc;

use ahash::RandomState;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use hashbrown::HashTable;

use crate::amqp::{Fault, ReplyCode};
use crate::routing::trim;

pub(super) const RESERVED_PREFIX: &str = "amq.";

/// With an exchange's name after it, names that exchange's delay queue. The name is all that marks
/// such a queue in the database.
pub(super) const DELAY_PREFIX: &str = "amq.delay.";

/// Begins the name of each hidden queue that direct replies pass through.
pub const REPLY_PREFIX: &str = "amq.rabbitmq.reply-to.";

/// Begins the name of the queue of an MQTT session, as in RabbitMQ.
pub const MQTT_SESSION_PREFIX: &str = "mqtt-subscription-";

/// A name as RabbitMQ reads it in a declare (passive too), delete, bind or unbind: UTF-8, with
/// carriage returns and line feeds dropped. Publish, consume, get and purge take names as they are.
pub fn parse_name(bytes: &[u8]) -> Result<Arc<str>, Fault> {
    let name = check_utf8(bytes)?;
    Ok(if name.contains(['\r', '\n']) {
        name.replace(['\r', '\n'], "").into()
    } else {
        name.into()
    })
}

pub fn check_utf8(bytes: &[u8]) -> Result<&str, Fault> {
    str::from_utf8(bytes)
        .map_err(|_| Fault::new(ReplyCode::FrameError, "Malformed UTF-8 in shortstr"))
}

/// The prefix and 128 random bits, which nobody can guess or will repeat.
pub fn generate_name(prefix: &str) -> String {
    let mut random = [0; 16];
    getrandom::fill(&mut random).expect("the kernel supplies random bytes");
    format!("{prefix}{}", URL_SAFE_NO_PAD.encode(random))
}

/// The default exchange can only be published to. Even a passive declare is refused.
pub fn check_not_default_exchange(name: &str) -> Result<(), Fault> {
    if name.is_empty() {
        let text = "operation not permitted on the default exchange";
        return Err(Fault::new(ReplyCode::AccessRefused, text));
    }
    Ok(())
}

pub fn check_exchange_may_be_deleted(name: &str, vhost: &str) -> Result<(), Fault> {
    check_not_default_exchange(name)?;
    if name.starts_with(RESERVED_PREFIX) {
        let text = format!("deletion of system {} not allowed", describe("exchange", name, vhost));
        return Err(Fault::new(ReplyCode::AccessRefused, text));
    }
    Ok(())
}

pub(super) fn check_not_reserved(kind: &str, name: &str) -> Result<(), Fault> {
    if name.starts_with(RESERVED_PREFIX) {
        let text = format!("{kind} name '{name}' contains reserved prefix 'amq.*'");
        return Err(Fault::new(ReplyCode::AccessRefused, text));
    }
    Ok(())
}

pub(super) fn describe(kind: &str, name: &str, vhost: &str) -> String {
    format!("{kind} '{name}' in vhost '{vhost}'")
}

#[cold]
pub(super) fn not_found(kind: &str, name: &[u8], vhost: &str) -> Fault {
    match check_utf8(name) {
        Ok(name) => Fault::new(ReplyCode::NotFound, format!("no {}", describe(kind, name, vhost))),
        Err(fault) => fault,
    }
}

pub(super) trait Named {
    fn name(&self) -> &str;
}

/// A set of things that carry their own names, so that an entry is no larger than the thing.
#[derive(Clone, Debug)]
pub(super) struct ByName<T> {
    table: HashTable<T>,
    hasher: RandomState,
}

impl<T> Default for ByName<T> {
    fn default() -> Self {
        Self { table: HashTable::new(), hasher: RandomState::new() }
    }
}

impl<T: Named> ByName<T> {
    #[inline]
    pub fn get(&self, name: &[u8]) -> Option<&T> {
        self.table.find(self.hasher.hash_one(name), |item| item.name().as_bytes() == name)
    }

    pub fn get_mut(&mut self, name: &str) -> Option<&mut T> {
        self.table.find_mut(self.hasher.hash_one(name.as_bytes()), |item| item.name() == name)
    }

    /// The name must be free.
    pub fn insert(&mut self, item: T) {
        debug_assert!(self.get(item.name().as_bytes()).is_none());
        let hash = |item: &T| self.hasher.hash_one(item.name().as_bytes());
        self.table.insert_unique(hash(&item), item, hash);
    }

    pub fn remove(&mut self, name: &str) -> Option<T> {
        let hash = self.hasher.hash_one(name.as_bytes());
        let (item, _) = self.table.find_entry(hash, |item| item.name() == name).ok()?.remove();
        trim(self.table.len(), self.table.capacity(), |size| {
            self.table.shrink_to(size, |item| self.hasher.hash_one(item.name().as_bytes()));
        });
        Some(item)
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.table.iter()
    }
}
