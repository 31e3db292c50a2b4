//! Remembers where a user with restricted rights may publish, so that no pattern runs for a message
//! that goes where an earlier one went.

use ahash::AHashSet;

use super::{Access, Resource, Right};
use crate::amqp::{Fault, split_address};
use crate::catalog::Vhost;

/// It starts afresh when it holds this many.
const MOST_PERMITS: usize = 256;

/// Valid for one [`Access`], until that is renewed.
///
/// Each permit is the start of an address: an exchange, and with it a key if the user's keys for
/// that exchange are restricted. Both begin with their length, so a prefix match is an exact one.
#[derive(Debug, Default)]
pub struct Permits {
    latest: Vec<u8>,
    earlier: AHashSet<Box<[u8]>>,
}

impl Permits {
    /// Checks the exchange and the routing key of a publish.
    #[inline]
    pub fn check(&mut self, access: &Access, vhost: &Vhost, address: &[u8]) -> Result<(), Fault> {
        if !self.latest.is_empty() && address.starts_with(&self.latest) {
            return Ok(());
        }
        self.check_anew(access, vhost, address)
    }

    #[inline(never)]
    fn check_anew(&mut self, access: &Access, vhost: &Vhost, address: &[u8]) -> Result<(), Fault> {
        let (exchange, key) = split_address(address);
        let keys = access.topics(exchange).map(|it| &it.write).filter(|it| !it.grants_everything());
        let permit = if keys.is_some() { address } else { &address[..1 + exchange.len()] };
        if !self.earlier.contains(permit) {
            access.check(Right::Write, Resource::Exchange(exchange))?;
            if keys.is_some_and(|keys| !keys.grants(key)) {
                // This turns on the exchange's type, which can change, and so is not remembered.
                return access.check_topic(Right::Write, vhost.find_exchange(exchange)?.def(), key);
            }
            if self.earlier.len() >= MOST_PERMITS {
                self.earlier.clear();
            }
            self.earlier.insert(permit.into());
        }
        self.latest.clear();
        self.latest.extend_from_slice(permit);
        Ok(())
    }
}
