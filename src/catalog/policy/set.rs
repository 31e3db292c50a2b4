//! One vhost's policies, and finding those that apply.
//!
//! They are filed under the text that their patterns begin with, so a name is matched only against
//! those that could fit it, and a policy for each of many queues costs no more than a few.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Bound::{Included, Unbounded};
use std::sync::Arc;

use super::{Effective, Policy, PolicyKind, keys};
use crate::catalog::arguments::ALTERNATE_EXCHANGE;
use crate::catalog::{ExchangeDef, QueueDef, QueueSettings};

/// What looking at a policy costs, without its pattern.
const VISIT_STEPS: usize = 16;

/// Of each kind, by falling priority and then by name.
type Ranked = BTreeMap<(PolicyKind, Reverse<i64>, Arc<str>), Arc<Policy>>;

#[derive(Clone, Debug, Default)]
pub struct Policies {
    all: Ranked,
    by_prefix: BTreeMap<Box<[u8]>, Ranked>,
    /// How many of them name an alternate exchange.
    alternates: usize,
}

impl Policies {
    /// Returns whether that can change the alternate of an exchange that the policy matches.
    pub fn set(&mut self, policy: &Arc<Policy>, present: bool) -> bool {
        let rank = (policy.kind, Reverse(policy.priority), policy.name.clone());
        let (prefix, own) =
            (policy.pattern.prefix(), policy.definition.contains_key(ALTERNATE_EXCHANGE));
        let alike = self.by_prefix.entry(prefix.into()).or_default();
        if present {
            alike.insert(rank.clone(), policy.clone());
            self.all.insert(rank, policy.clone());
            self.alternates += usize::from(own);
        } else {
            alike.remove(&rank);
            if alike.is_empty() {
                self.by_prefix.remove(prefix);
            }
            self.all.remove(&rank);
            self.alternates -= usize::from(own);
        }
        // One that names none can still outrank one that does.
        (own || self.alternates > 0)
            && policy.kind == PolicyKind::Regular
            && policy.suits_exchanges()
    }

    pub fn of_kind(&self, kind: PolicyKind) -> impl Iterator<Item = &Arc<Policy>> {
        self.all.values().filter(move |policy| policy.kind == kind)
    }

    /// Those that are filed under a beginning of the name.
    fn candidates<'a>(&'a self, name: &'a [u8]) -> impl Iterator<Item = &'a Ranked> {
        let mut rest = Some(name);
        std::iter::from_fn(move || {
            loop {
                let name = rest?;
                let mut earlier = self.by_prefix.range::<[u8], _>((Unbounded, Included(name)));
                let (prefix, policies) = earlier.next_back()?;
                let shared = prefix.iter().zip(name).take_while(|(a, b)| a == b).count();
                if shared == prefix.len() {
                    rest = shared.checked_sub(1).map(|len| &name[..len]);
                    return Some(policies);
                }
                rest = Some(&name[..shared]);
            }
        })
    }

    fn choose(&self, name: &str, suits: impl Fn(&Policy) -> bool, steps: &mut usize) -> Effective {
        let name = name.as_bytes();
        let [policy, operator_policy] = [PolicyKind::Regular, PolicyKind::Operator].map(|kind| {
            let firsts = self.candidates(name).filter_map(|policies| {
                policies.iter().filter(|(rank, _)| rank.0 == kind).find(|(_, policy)| {
                    *steps += VISIT_STEPS;
                    suits(policy) && policy.pattern.is_match_counting(name, steps)
                })
            });
            firsts.min_by_key(|(rank, _)| *rank).map(|(_, policy)| policy.clone())
        });
        let mut definition = policy.as_ref().map(|it| it.definition.clone()).unwrap_or_default();
        if let Some(operator) = &operator_policy {
            keys::impose(&mut definition, &operator.definition);
        }
        Effective { policy, operator_policy, definition, settings: None }
    }

    /// Adds the work of matching to `steps`.
    pub fn for_queue(&self, queue: &QueueDef, steps: &mut usize) -> Effective {
        let (arguments, of) = (queue.arguments.as_table(), queue.queue_type());
        let chosen =
            self.choose(&queue.name, |it| !queue.is_hidden() && it.suits_queues(of), steps);
        let settings = if chosen.definition.is_empty() {
            queue.settings.clone()
        } else {
            let merged = keys::as_arguments(&chosen.definition, arguments, of);
            QueueSettings::from_arguments(merged.as_table()).unless_plain()
        };
        Effective { settings, ..chosen }
    }

    /// None applies to the default exchange.
    pub fn for_exchange(&self, ExchangeDef { name, .. }: &ExchangeDef) -> Effective {
        self.choose(name, |policy| !name.is_empty() && policy.suits_exchanges(), &mut 0)
    }

    /// The exchange's own argument comes first.
    pub fn alternate(&self, exchange: &ExchangeDef) -> Option<Box<[u8]>> {
        match exchange.arguments.as_table().get(ALTERNATE_EXCHANGE.as_bytes()) {
            Some(name) => name.as_bytes().map(Box::from),
            None if self.alternates == 0 => None,
            None => {
                let definition = self.for_exchange(exchange).definition;
                Some(definition.get(ALTERNATE_EXCHANGE)?.as_str()?.as_bytes().into())
            }
        }
    }
}
