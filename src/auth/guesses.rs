//! Limiting how fast one address can try passwords, over all its connections and protocols.
//!
//! Only a new wrong guess counts, so a client that repeats a stale password hinders nobody. A user
//! who has logged in from an address is never held back there, so nobody can lock that client out.

use std::hash::Hash;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::{LazyLock, Mutex, MutexGuard};

use ahash::{AHashMap, RandomState};

use super::Credentials;

/// What an address may get wrong for one name, and for all. The second is regained much sooner, so
/// that no one name can use it up.
const PER_NAME: Allowance = Allowance { at_once: 10, interval_ms: 5000 };
const PER_ADDRESS: Allowance = Allowance { at_once: 100, interval_ms: 200 };

/// A [`Recent`] holds at least this many of the latest entries, and at most twice as many.
const REMEMBERED: usize = 25_000;

static GUESSES: LazyLock<Mutex<Guesses>> = LazyLock::new(Mutex::default);

/// Those of the whole process.
pub(super) fn guesses() -> MutexGuard<'static, Guesses> {
    GUESSES.lock().expect("nothing panics while it holds the lock")
}

struct Allowance {
    at_once: u64,
    /// One more guess is allowed after each.
    interval_ms: u64,
}

impl Allowance {
    /// How long until it is whole again. More than guesses can explain means that the clock was set back.
    fn debt_ms(&self, whole_at_ms: Option<u64>, now_ms: u64) -> u64 {
        let debt_ms = whole_at_ms.unwrap_or(0).saturating_sub(now_ms);
        if debt_ms > 2 * self.at_once * self.interval_ms { 0 } else { debt_ms }
    }
}

/// A map by hash that forgets its oldest entries.
#[derive(Default)]
struct Recent<T> {
    newer: AHashMap<u64, T>,
    older: AHashMap<u64, T>,
}

impl<T: Copy> Recent<T> {
    fn get(&self, key: u64) -> Option<T> {
        self.newer.get(&key).or_else(|| self.older.get(&key)).copied()
    }

    fn insert(&mut self, key: u64, value: T) {
        if self.newer.len() >= REMEMBERED {
            self.older = std::mem::take(&mut self.newer);
        }
        self.newer.insert(key, value);
    }
}

#[derive(Default)]
pub(super) struct Guesses {
    hasher: RandomState,
    /// By address and name.
    admitted: Recent<()>,
    /// By address, name and password.
    wrong: Recent<()>,
    /// When each allowance that has been drawn on is whole again.
    whole_at_ms: Recent<u64>,
}

/// One host has all of loopback, or of an IPv6 network, to choose from.
fn source(peer: IpAddr) -> IpAddr {
    match peer.to_canonical() {
        address if address.is_loopback() => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    }
}

impl Guesses {
    fn key(&self, peer: IpAddr, rest: impl Hash) -> u64 {
        self.hasher.hash_one((source(peer), rest))
    }

    /// A directory takes a name in any case.
    fn allowances(&self, peer: IpAddr, name: &[u8]) -> [(u64, Allowance); 2] {
        [(self.key(peer, name.to_ascii_lowercase()), PER_NAME), (self.key(peer, ()), PER_ADDRESS)]
    }

    fn is_free(&self, peer: IpAddr, credentials: &Credentials) -> bool {
        let Credentials { user, password, .. } = credentials;
        credentials.is_certified()
            || self.admitted.get(self.key(peer, user)).is_some()
            || self.wrong.get(self.key(peer, (user, password))).is_some()
    }

    /// If not, the peer must not learn whether the password is right.
    pub fn allows(&self, peer: IpAddr, credentials: &Credentials, now_ms: u64) -> bool {
        let has_some_left = |(key, it): &(u64, Allowance)| {
            it.debt_ms(self.whole_at_ms.get(*key), now_ms) <= (it.at_once - 1) * it.interval_ms
        };
        self.is_free(peer, credentials)
            || self.allowances(peer, &credentials.user).iter().all(has_some_left)
    }

    pub fn note_right(&mut self, peer: IpAddr, credentials: &Credentials) {
        if !credentials.is_certified() {
            self.admitted.insert(self.key(peer, &credentials.user), ());
        }
    }

    pub fn note_wrong(&mut self, peer: IpAddr, credentials: &Credentials, now_ms: u64) {
        if self.is_free(peer, credentials) {
            return;
        }
        let Credentials { user, password, .. } = credentials;
        self.wrong.insert(self.key(peer, (user, password)), ());
        for (key, allowance) in self.allowances(peer, user) {
            let debt_ms = allowance.debt_ms(self.whole_at_ms.get(key), now_ms);
            self.whole_at_ms.insert(key, now_ms + debt_ms + allowance.interval_ms);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HERE: &str = "192.0.2.1";
    const START_MS: u64 = 1_000_000;

    /// Returns whether the password was looked at.
    fn fail(guesses: &mut Guesses, peer: &str, user: &str, password: &str, now_ms: u64) -> bool {
        let credentials = Credentials::new(user.as_bytes(), password.as_bytes());
        let is_allowed = guesses.allows(peer.parse().unwrap(), &credentials, now_ms);
        if is_allowed {
            guesses.note_wrong(peer.parse().unwrap(), &credentials, now_ms);
        }
        is_allowed
    }

    /// How many of a thousand new passwords are looked at.
    fn barrage(guesses: &mut Guesses, peer: &str, user: &str, now_ms: u64) -> usize {
        let password = |number| format!("{peer} {now_ms} {number}");
        (0..1000).filter(|&number| fail(guesses, peer, user, &password(number), now_ms)).count()
    }

    #[test]
    fn a_name_gets_ten_guesses_and_then_one_every_five_seconds() {
        let guesses = &mut Guesses::default();
        let counts = [0, 4999, 5000, 15_000, 900_000]
            .map(|later_ms| barrage(guesses, HERE, "ann", START_MS + later_ms));
        assert_eq!(counts, [10, 0, 1, 2, 10]);
        assert_eq!(barrage(guesses, HERE, "ANN", START_MS + 900_000), 0);
        assert_eq!(barrage(guesses, HERE, "ann", 0), 10, "the clock was set back");
    }

    #[test]
    fn an_address_gets_a_hundred_guesses_for_all_names() {
        let guesses = &mut Guesses::default();
        let names = (0..1000).map(|number| number.to_string());
        assert_eq!(names.filter(|name| fail(guesses, HERE, name, "x", START_MS)).count(), 100);
    }

    #[test]
    fn an_allowance_belongs_to_a_host() {
        let guesses = &mut Guesses::default();
        let peers = [HERE, "::ffff:192.0.2.1", "192.0.2.2", "2001:db8::1", "2001:db8::2"];
        assert_eq!(peers.map(|it| barrage(guesses, it, "ann", START_MS)), [10, 0, 10, 10, 0]);
        let local = ["127.0.0.1", "127.0.0.2", "::1"];
        assert_eq!(local.map(|it| barrage(guesses, it, "ann", START_MS)), [10, 0, 0]);
    }

    #[test]
    fn a_broken_client_hinders_no_neighbour() {
        let guesses = &mut Guesses::default();
        assert!((0..1000).all(|_| fail(guesses, HERE, "ann", "stale", START_MS)));
        assert_eq!(barrage(guesses, HERE, "ann", START_MS), 9);
        for now_ms in (START_MS..).step_by(5000).take(200) {
            barrage(guesses, HERE, "ann", now_ms);
            assert!(guesses.allows(HERE.parse().unwrap(), &Credentials::new(b"bob", b"x"), now_ms));
        }
    }
}
