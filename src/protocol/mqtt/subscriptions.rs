//! A session's subscriptions, and what they make of a message.
//!
//! All but the shared ones feed one queue, so a message arrives once however many of them match.

use std::collections::BTreeMap;
use std::ops::Bound::{Included, Unbounded};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::topics::{Filter, is_reserved};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Options {
    pub qos: u8,
    pub no_local: bool,
    pub retain_as_published: bool,
    /// Zero is none.
    pub id: u32,
}

impl Options {
    /// Whether a PUBLISH under them is the same for any client.
    #[inline]
    pub fn are_impersonal(self) -> bool {
        !self.no_local && self.id == 0
    }
}

/// The terms on which a client is sent a message.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Terms {
    pub qos: u8,
    pub retain_as_published: bool,
    pub ids: SmallVec<[u32; 4]>,
}

impl Terms {
    #[inline]
    fn add(&mut self, options: Options) {
        self.qos = self.qos.max(options.qos);
        self.retain_as_published |= options.retain_as_published;
        if options.id != 0 {
            self.ids.push(options.id);
        }
    }
}

impl From<Options> for Terms {
    #[inline]
    fn from(options: Options) -> Self {
        let mut terms = Self::default();
        terms.add(options);
        terms
    }
}

#[derive(Default)]
pub struct Subscriptions {
    /// By binding key.
    own: BTreeMap<Box<[u8]>, Options>,
    /// By queue, each with whether its filter begins with `$`.
    shared: BTreeMap<Arc<str>, (Options, bool)>,
    /// What all of `own` have, if that is so.
    uniform: Option<Options>,
    /// The highest QoS that any has had.
    ceiling: Option<u8>,
    /// Whether any has had No Local.
    pub minds_publisher: bool,
}

impl Subscriptions {
    pub fn count(&self) -> usize {
        self.own.len() + self.shared.len()
    }

    pub fn get(&self, filter: &Filter) -> Option<Options> {
        match &filter.shared {
            None => self.own.get(filter.key.as_bytes()).copied(),
            Some(queue) => self.shared.get(queue).map(|it| it.0),
        }
    }

    pub fn insert(&mut self, filter: &Filter, options: Options) {
        let key = filter.key.as_bytes();
        self.ceiling = self.ceiling.max(Some(options.qos));
        self.minds_publisher |= options.no_local;
        if let Some(queue) = &filter.shared {
            self.shared.insert(queue.clone(), (options, is_reserved(key)));
            return;
        }
        self.own.insert(key.into(), options);
        self.uniform =
            Some(options).filter(|_| self.own.len() == 1 || self.uniform == Some(options));
    }

    pub fn remove(&mut self, filter: &Filter) {
        match &filter.shared {
            None => _ = self.own.remove(filter.key.as_bytes()),
            Some(queue) => _ = self.shared.remove(queue),
        }
    }

    /// The options that hold for all that the session's own queue has, but for reserved topics.
    #[inline]
    pub fn uniform(&self) -> Option<Options> {
        self.uniform.filter(|options| options.are_impersonal())
    }

    /// A shared queue's options, and whether reserved topics are meant for it. What is left of one
    /// that has been given up is sent on.
    pub fn of_shared(&self, queue: &[u8]) -> (Options, bool) {
        let found = str::from_utf8(queue).ok().and_then(|queue| self.shared.get(queue));
        let qos = self.ceiling.unwrap_or(1).min(1);
        found.copied().unwrap_or((Options { qos, ..Options::default() }, false))
    }

    /// For a message of the session's own queue, or `None` if it is not for this client.
    ///
    /// One that no filter matches is still sent: it was queued before an UNSUBSCRIBE, or an operator
    /// has put it there. But the exchange does not know that wildcards spare reserved topics.
    pub fn terms(&self, key: &[u8], is_local: impl FnOnce() -> bool) -> Option<Terms> {
        let is_local = self.minds_publisher && is_local();
        let (mut terms, mut matched) = (None::<Terms>, false);
        let mut found = |options: Options| {
            matched = true;
            if !(is_local && options.no_local) {
                terms.get_or_insert_default().add(options);
            }
        };
        self.visit(&mut SmallVec::new(), Some(key), !is_reserved(key), &mut found);
        if matched || is_reserved(key) {
            return terms;
        }
        Some(Terms { qos: self.ceiling.unwrap_or(2), ..Terms::default() })
    }

    /// Finds the filters that begin with `prefix`, a whole number of levels, and go on to match `rest`.
    fn visit(
        &self,
        prefix: &mut SmallVec<[u8; 128]>,
        rest: Option<&[u8]>,
        wild: bool,
        found: &mut impl FnMut(Options),
    ) {
        let len = prefix.len();
        prefix.push(b'#');
        self.own.get(&prefix[..]).filter(|_| wild).into_iter().for_each(|it| found(*it));
        let mut words = rest.into_iter().flat_map(|rest| rest.splitn(2, |&byte| byte == b'.'));
        let (word, rest) = (words.next(), words.next());
        let literal = word.filter(|word| !matches!(word, [b'*' | b'#']));
        for level in literal.into_iter().chain(word.filter(|_| wild).map(|_| &b"*"[..])) {
            prefix.truncate(len);
            prefix.extend_from_slice(level);
            if rest.is_none() {
                self.own.get(&prefix[..]).into_iter().for_each(|it| found(*it));
            }
            prefix.push(b'.');
            let next = self.own.range::<[u8], _>((Included(&prefix[..]), Unbounded)).next();
            if next.is_some_and(|(key, _)| key.starts_with(prefix)) {
                self.visit(prefix, rest, true, found);
            }
        }
    }
}
