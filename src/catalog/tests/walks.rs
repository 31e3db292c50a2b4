//! Random graphs of exchanges of every type, with alternates, walked beside a naive walk.

use std::collections::BTreeSet;

use fastrand::Rng;

use super::*;
use crate::amqp::Value;
use crate::routing::{ConsistentHash, HashOn, Scratch};

/// Each is also a weight.
const KEYS: [&str; 3] = ["1", "2", "3"];
const KINDS: [&str; 5] = ["direct", "fanout", "topic", "headers", "x-consistent-hash"];
const EXCHANGES: usize = 4;

struct Node {
    kind: &'static str,
    delays: bool,
    hashes_header: bool,
    alternate: Option<String>,
    /// Destinations and keys. A binding's key is also the header that it asks for.
    bindings: BTreeSet<(String, &'static str)>,
}

#[derive(Clone, Debug)]
struct Message {
    keys: Vec<&'static str>,
    header: &'static str,
    delayed: bool,
    headers: TableBuf,
}

fn any_key(rng: &mut Rng) -> &'static str {
    KEYS[rng.usize(..KEYS.len())]
}

/// Now and then one that is never declared.
fn any_exchange(rng: &mut Rng) -> String {
    format!("x{}", rng.usize(..=EXCHANGES))
}

impl Message {
    fn random(rng: &mut Rng) -> Self {
        let keys = (0..rng.usize(..4).max(1)).map(|_| any_key(rng)).collect();
        let (header, delay) = (any_key(rng), rng.i8(-1..=1));
        let headers = TableBuf::new().with("h", header.into()).with("x-delay", Value::I8(delay));
        Self { keys, header, delayed: delay > 0, headers }
    }

    fn content(&self) -> Content<'_> {
        Content { headers: self.headers.as_table(), ..Content::EMPTY }
    }
}

impl Node {
    fn random(rng: &mut Rng) -> Self {
        Self {
            kind: KINDS[rng.usize(..KINDS.len())],
            delays: rng.u8(..4) == 0,
            hashes_header: rng.bool(),
            alternate: rng.bool().then(|| any_exchange(rng)),
            bindings: BTreeSet::new(),
        }
    }

    fn declare(&self, name: &str) -> Command {
        let mut entries = vec![("x-delayed-type", self.kind.into())];
        entries.extend(self.hashes_header.then_some(("hash-header", "h".into())));
        entries.extend(self.alternate.as_deref().map(|name| ("alternate-exchange", name.into())));
        let kind = if self.delays { "x-delayed-message" } else { self.kind };
        exchange_with(name, kind, "", entries.into_iter().collect())
    }

    fn destinations(&self, name: &str, message: &Message) -> Vec<String> {
        if self.delays && message.delayed {
            return vec![format!("amq.delay.{name}")];
        }
        let on = if self.hashes_header { HashOn::Header(b"h"[..].into()) } else { HashOn::Key };
        let mut hashed = ConsistentHash::new(on);
        for (to, weight) in &self.bindings {
            let kind = if to.starts_with('q') { "\nqueue\n" } else { "\nexchange\n" };
            hashed.add(weight.as_bytes(), &[name, kind, to], to);
        }
        let chosen =
            hashed.choose(message.keys[0].as_bytes(), message.content(), &mut Scratch::default());
        let matching = self.bindings.iter().filter(|(to, key)| match self.kind {
            "direct" | "topic" => message.keys.contains(key),
            "fanout" => true,
            "headers" => message.header == *key,
            _ => chosen == Some(to),
        });
        let found = Vec::from_iter(matching.map(|binding| binding.0.clone()));
        if found.is_empty() { self.alternate.iter().cloned().collect() } else { found }
    }
}

fn naive(nodes: &BTreeMap<String, Node>, start: &str, message: &Message) -> Vec<String> {
    let mut reached = BTreeSet::from([start.to_owned()]);
    for (name, node) in nodes.iter().cycle().take(EXCHANGES * EXCHANGES) {
        if reached.contains(name) {
            reached.extend(node.destinations(name, message));
        }
    }
    reached.into_iter().filter(|name| !name.starts_with('x')).collect()
}

/// Declares or deletes an exchange, or adds or removes a binding.
fn change(nodes: &mut BTreeMap<String, Node>, rng: &mut Rng) -> Option<Command> {
    let name = format!("x{}", rng.usize(..EXCHANGES));
    if !nodes.contains_key(&name) {
        return Some(nodes.entry(name.clone()).or_insert(Node::random(rng)).declare(&name));
    }
    if rng.u8(..12) == 0 {
        nodes.remove(&name);
        nodes.values_mut().for_each(|node| node.bindings.retain(|binding| binding.0 != name));
        return Some(delete(&name, false));
    }
    let key = any_key(rng);
    let (to, spec) = if rng.u8(..4) == 0 {
        let to = Some(any_exchange(rng)).filter(|to| nodes.contains_key(to))?;
        (to.clone(), to_exchange(&name, &to, key))
    } else {
        let to = format!("q{}", rng.u8(..3));
        (to.clone(), to_queue(&name, &to, key))
    };
    let spec = BindingSpec { arguments: TableBuf::new().with("h", key.into()), ..spec };
    let bindings = &mut nodes.get_mut(&name)?.bindings;
    let added = !bindings.remove(&(to.clone(), key)) && bindings.insert((to, key));
    Some(if added { Command::Bind(spec) } else { Command::Unbind(spec) })
}

#[test]
fn a_route_is_the_naive_one_and_depends_on_no_more_than_it_says() {
    for seed in 0..60 {
        let (rng, mut rig, mut nodes) = (&mut Rng::with_seed(seed), Rig::new(), BTreeMap::new());
        rig.call(1, ["q0", "q1", "q2"].map(|name| queue(name, "")).into()).unwrap();
        // One router for all, so that a stale entry in its cache would show.
        let router = &mut Router::default();
        for _ in 0..40 {
            rig.call(1, change(&mut nodes, rng).into_iter().collect()).unwrap();
            let snapshot = rig.reader.enter();
            let vhost = snapshot.vhost("/").unwrap();
            for start in nodes.keys() {
                let exchange = vhost.exchange(start.as_bytes()).unwrap();
                let message = Message::random(rng);
                let keys = message.keys.iter().map(|key| key.as_bytes());
                let route = match message.keys[..] {
                    [key] => vhost.route(exchange, key.as_bytes(), message.content(), router),
                    _ => vhost.route_keys(exchange, keys, message.content(), router),
                };
                let found = names(&snapshot, route);
                assert_eq!(found, naive(&nodes, start, &message), "seed {seed}: {message:?}");
                let other = Message::random(rng);
                let keys = if route.uses_key { &message } else { &other }.keys.clone();
                let alike = Message { keys, ..if route.uses_headers { message } else { other } };
                assert_eq!(found, naive(&nodes, start, &alike), "seed {seed}: {alike:?}");
            }
        }
    }
}
