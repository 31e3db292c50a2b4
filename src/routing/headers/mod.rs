//! The headers exchange: a binding's arguments are terms, of which a message must satisfy all or
//! any.
//!
//! Terms are numbered, and a binding that needs several is a path of them, in ascending order, in
//! a trie. One that needs any is a path of one for each. A match visits only the nodes whose
//! whole path the message satisfies, however many bindings share a header.

mod terms;

use ahash::RandomState;
use hashbrown::HashTable;
use slab::Slab;

use super::sets::{Targets, trim};
use super::{Index, Subject, Target};
use crate::amqp::{Fault, ReplyCode, Table, Value};
use terms::{Atom, Terms};

const ROOT: u32 = 0;

#[derive(Clone, Debug)]
pub struct Headers<T> {
    terms: Terms,
    /// Empty when there are no bindings. Otherwise the root is first.
    nodes: Slab<Node<T>>,
    hasher: RandomState,
}

#[derive(Clone, Debug)]
struct Node<T> {
    children: HashTable<Edge>,
    targets: Targets<T>,
}

#[derive(Clone, Copy, Debug)]
struct Edge {
    term: u32,
    node: u32,
}

#[derive(Debug, Default)]
pub struct Scratch {
    fields: Vec<Field>,
    /// The terms that the message satisfies, ascending.
    terms: Vec<u32>,
    /// Nodes to visit, each with the place in `terms` after the term that led to it.
    stack: Vec<(u32, usize)>,
}

/// A header whose name some binding mentions.
#[derive(Clone, Copy, Debug)]
struct Field {
    name: u32,
    position: u32,
    term: Option<u32>,
}

/// What `x-match` asks for.
#[derive(Clone, Copy, Default)]
struct Mode {
    any: bool,
    with_x: bool,
}

impl Mode {
    fn parse(arguments: Table<'_>) -> Result<Self, Fault> {
        let problem = match arguments.get(b"x-match") {
            None | Some(Value::LongStr(b"all")) => return Ok(Self::default()),
            Some(Value::LongStr(b"any")) => return Ok(Self { any: true, with_x: false }),
            Some(Value::LongStr(b"all-with-x")) => return Ok(Self { any: false, with_x: true }),
            Some(Value::LongStr(b"any-with-x")) => return Ok(Self { any: true, with_x: true }),
            Some(Value::LongStr(other)) => format!(
                "value <<\"{}\">>; expected all, any, all-with-x, or any-with-x",
                String::from_utf8_lossy(other)
            ),
            Some(other) => {
                format!(
                    "type {} (value {}); expected longstr",
                    other.type_name(),
                    super::show(other)
                )
            }
        };
        Err(Fault::new(ReplyCode::PreconditionFailed, format!("Invalid x-match field {problem}")))
    }

    /// The arguments that a message is tested against.
    fn tests(self, arguments: Table<'_>) -> impl Iterator<Item = (&[u8], Value<'_>)> {
        arguments.iter().filter(move |(name, _)| match self.with_x {
            true => *name != b"x-match",
            false => !name.starts_with(b"x-"),
        })
    }

    fn for_each_path(self, mut terms: Vec<u32>, mut visit: impl FnMut(&[u32])) {
        terms.sort_unstable();
        terms.dedup();
        if self.any { terms.chunks(1).for_each(visit) } else { visit(&terms) }
    }
}

impl<T: Target> Headers<T> {
    pub fn new() -> Self {
        Self { terms: Terms::default(), nodes: Slab::new(), hasher: RandomState::new() }
    }

    #[inline]
    fn child(&self, node: &Node<T>, term: u32) -> Option<u32> {
        let edge = node.children.find(self.hasher.hash_one(term), |edge| edge.term == term);
        edge.map(|edge| edge.node)
    }

    fn new_node(&mut self) -> u32 {
        self.nodes.insert(Node { children: HashTable::new(), targets: Targets::Empty }) as u32
    }

    fn add_path(&mut self, path: &[u32], target: T) {
        if self.nodes.is_empty() {
            self.new_node();
        }
        let mut id = ROOT as usize;
        for &term in path {
            id = self.child(&self.nodes[id], term).unwrap_or_else(|| {
                let edge = Edge { term, node: self.new_node() };
                let rehash = |edge: &Edge| self.hasher.hash_one(edge.term);
                self.nodes[id].children.insert_unique(rehash(&edge), edge, rehash);
                edge.node
            }) as usize;
        }
        self.nodes[id].targets.add(target);
    }

    fn remove_path(&mut self, path: &[u32], target: T) {
        let mut id = ROOT as usize;
        let mut ancestors = Vec::with_capacity(path.len());
        for &term in path {
            ancestors.push((id, term));
            id = self.child(&self.nodes[id], term).expect("the binding was added") as usize;
        }
        self.nodes[id].targets.remove(target);
        while self.nodes[id].targets.is_empty() && self.nodes[id].children.is_empty() {
            let Some((parent, term)) = ancestors.pop() else {
                self.nodes = Slab::new();
                return;
            };
            self.nodes.remove(id);
            let children = &mut self.nodes[parent].children;
            let edge = children.find_entry(self.hasher.hash_one(term), |edge| edge.term == term);
            edge.expect("the path was just walked").remove();
            trim(children.len(), children.capacity(), |size| {
                children.shrink_to(size, |edge| self.hasher.hash_one(edge.term));
            });
            id = parent;
        }
    }

    #[inline]
    fn find_satisfied_terms(&self, headers: Table<'_>, scratch: &mut Scratch) {
        let Scratch { fields, terms, .. } = scratch;
        terms.clear();
        if self.terms.is_empty() {
            return;
        }
        fields.clear();
        for (name, value) in headers.iter() {
            if let Some(name) = self.terms.find(Atom::name(name)) {
                let term = self.terms.find(Atom::header(name, value));
                fields.push(Field { name, position: fields.len() as u32, term });
            }
        }
        // Of headers with the same name, the last one counts.
        fields.sort_unstable_by_key(|field| (field.name, field.position));
        for repeats in fields.chunk_by(|a, b| a.name == b.name) {
            let field = repeats[repeats.len() - 1];
            terms.extend(field.term);
            terms.extend(self.terms.find_presence(field.name).filter(|&id| Some(id) != field.term));
        }
        terms.sort_unstable();
    }
}

impl<T: Target> Index<T> for Headers<T> {
    fn check(binding: Subject<'_>) -> Result<(), Fault> {
        Mode::parse(binding.table).map(drop)
    }

    fn add(&mut self, binding: Subject<'_>, target: T) {
        let mode = Mode::parse(binding.table).unwrap_or_default();
        let terms = mode.tests(binding.table).map(|(name, value)| {
            let name = self.terms.acquire(Atom::name(name));
            self.terms.acquire(Atom::value(name, value))
        });
        mode.for_each_path(terms.collect(), |path| self.add_path(path, target));
    }

    fn remove(&mut self, binding: Subject<'_>, target: T) {
        let mode = Mode::parse(binding.table).unwrap_or_default();
        let terms = mode.tests(binding.table).map(|(name, value)| {
            let name = self.terms.find(Atom::name(name)).expect("the binding was added");
            let term = self.terms.find(Atom::value(name, value)).expect("the binding was added");
            self.terms.release(term);
            self.terms.release(name);
            term
        });
        mode.for_each_path(terms.collect(), |path| self.remove_path(path, target));
        if self.terms.is_empty() {
            self.terms = Terms::default();
        }
    }

    fn matches(
        &self,
        message: Subject<'_>,
        scratch: &mut super::Scratch,
        mut emit: impl FnMut(&[T]),
    ) {
        if self.nodes.is_empty() {
            return;
        }
        self.find_satisfied_terms(message.table, &mut scratch.headers);
        let Scratch { terms, stack, .. } = &mut scratch.headers;
        stack.push((ROOT, 0));
        while let Some((id, from)) = stack.pop() {
            let node = &self.nodes[id as usize];
            node.targets.emit(&mut emit);
            let rest = &terms[from..];
            scratch.steps += 1 + node.children.len().min(rest.len());
            // Walks the smaller side, so that a message with many headers is not quadratic.
            if node.children.len() < rest.len() {
                for edge in &node.children {
                    if let Ok(at) = rest.binary_search(&edge.term) {
                        stack.push((edge.node, from + at + 1));
                    }
                }
            } else {
                for (at, &term) in rest.iter().enumerate() {
                    stack.extend(self.child(node, term).map(|child| (child, from + at + 1)));
                }
            }
        }
    }

    fn uses_headers(&self) -> bool {
        !self.terms.is_empty()
    }
}
