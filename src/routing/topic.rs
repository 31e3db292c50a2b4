//! The topic exchange: keys are words between dots, `*` matches one word and `#` any number.
//!
//! Patterns form a trie, which is walked as a set of states, one word at a time. A node is in the
//! set at most once, so a match costs at most the words times the nodes that fit a prefix of them.

use ahash::RandomState;
use hashbrown::HashTable;
use slab::Slab;

use super::sets::{Seen, Targets, trim};
use super::{Index, Subject, Target};

const ROOT: u32 = 0;
const NONE: u32 = u32::MAX;
const INLINE_BYTES: usize = 14;

#[derive(Clone, Debug)]
pub struct Topic<T> {
    /// Empty when there are no bindings. Otherwise the root is first.
    nodes: Slab<Node>,
    /// Every node with a literal word, found by its parent and that word.
    literals: HashTable<u32>,
    targets: Slab<Targets<T>>,
    hasher: RandomState,
}

/// Kept to 40 bytes, because a subscriber's pattern often has several to itself.
#[derive(Clone, Debug)]
struct Node {
    word: Word,
    parent: u32,
    star: u32,
    hash: u32,
    literal_count: u32,
    /// The exclusive or of the literal children, which names an only child without a lookup.
    literal_xor: u32,
    targets: u32,
}

#[derive(Clone, Debug)]
enum Word {
    Short(u8, [u8; INLINE_BYTES]),
    /// Boxed twice to be one pointer wide.
    Long(Box<Box<[u8]>>),
}

impl Word {
    fn new(word: &[u8]) -> Self {
        let mut bytes = [0; INLINE_BYTES];
        match bytes.get_mut(..word.len()) {
            Some(used) => used.copy_from_slice(word),
            None => return Self::Long(Box::new(word.into())),
        }
        Self::Short(word.len() as u8, bytes)
    }

    #[inline]
    fn bytes(&self) -> &[u8] {
        match self {
            Self::Short(len, bytes) => &bytes[..usize::from(*len)],
            Self::Long(bytes) => bytes,
        }
    }
}

impl Node {
    fn new(parent: u32, word: &[u8]) -> Self {
        let word = Word::new(word);
        Self {
            word,
            parent,
            star: NONE,
            hash: NONE,
            literal_count: 0,
            literal_xor: 0,
            targets: NONE,
        }
    }

    #[inline]
    fn is_leaf(&self) -> bool {
        self.star == NONE && self.hash == NONE && self.literal_count == 0
    }
}

#[derive(Debug, Default)]
pub struct Scratch {
    /// The nodes, other than `#`, that the words so far lead to.
    current: Vec<u32>,
    next: Vec<u32>,
    /// The `#` nodes reached. Each takes any further word, so it never leaves the set.
    hashes: Seen<u32>,
}

/// The empty key has no words, though `a.` has two.
#[inline]
fn words(key: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut words = key.split(|&byte| byte == b'.');
    if key.is_empty() {
        words.next();
    }
    words
}

/// A run of `#` means what one does, so no `#` node has another as its child.
fn pattern_words(pattern: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut previous = &[][..];
    words(pattern)
        .filter(move |&word| std::mem::replace(&mut previous, word) != b"#" || word != b"#")
}

#[inline]
fn edge_hash(hasher: &RandomState, parent: u32, word: &[u8]) -> u64 {
    hasher.hash_one((parent, word))
}

fn node_hash(hasher: &RandomState, node: &Node) -> u64 {
    edge_hash(hasher, node.parent, node.word.bytes())
}

impl<T: Target> Topic<T> {
    pub fn new() -> Self {
        Self {
            nodes: Slab::new(),
            literals: HashTable::new(),
            targets: Slab::new(),
            hasher: RandomState::new(),
        }
    }

    #[inline]
    fn node(&self, id: u32) -> &Node {
        &self.nodes[id as usize]
    }

    #[inline]
    fn literal_child(&self, id: u32, node: &Node, word: &[u8]) -> Option<u32> {
        let is_child = |&child: &u32| {
            let child = self.node(child);
            child.parent == id && child.word.bytes() == word
        };
        match node.literal_count {
            0 => None,
            1 => Some(node.literal_xor).filter(is_child),
            _ => self.literals.find(edge_hash(&self.hasher, id, word), is_child).copied(),
        }
    }

    fn child(&self, id: u32, word: &[u8]) -> Option<u32> {
        let node = self.node(id);
        match word {
            b"*" => (node.star != NONE).then_some(node.star),
            b"#" => (node.hash != NONE).then_some(node.hash),
            _ => self.literal_child(id, node, word),
        }
    }

    fn grow(&mut self, parent_id: u32, word: &[u8]) -> u32 {
        let id = self.nodes.insert(Node::new(parent_id, word)) as u32;
        let parent = &mut self.nodes[parent_id as usize];
        match word {
            b"*" => parent.star = id,
            b"#" => parent.hash = id,
            _ => {
                parent.literal_count += 1;
                parent.literal_xor ^= id;
                let rehash = |&id: &u32| node_hash(&self.hasher, &self.nodes[id as usize]);
                self.literals.insert_unique(rehash(&id), id, rehash);
            }
        }
        id
    }

    /// Removes the node and its ancestors for as long as they lead to no binding.
    fn prune(&mut self, mut id: u32) {
        while self.node(id).is_leaf() && self.node(id).targets == NONE {
            if id == ROOT {
                *self = Self::new();
                return;
            }
            let node = self.nodes.remove(id as usize);
            let parent = &mut self.nodes[node.parent as usize];
            match node.word.bytes() {
                b"*" => parent.star = NONE,
                b"#" => parent.hash = NONE,
                _ => {
                    parent.literal_count -= 1;
                    parent.literal_xor ^= id;
                    let hash = node_hash(&self.hasher, &node);
                    let entry = self.literals.find_entry(hash, |&other| other == id);
                    entry.expect("a literal node is indexed").remove();
                }
            }
            id = node.parent;
        }
        trim(self.literals.len(), self.literals.capacity(), |size| {
            self.literals.shrink_to(size, |&id| node_hash(&self.hasher, &self.nodes[id as usize]));
        });
    }
}

impl<T: Target> Index<T> for Topic<T> {
    fn add(&mut self, binding: Subject<'_>, target: T) {
        if self.nodes.is_empty() {
            self.nodes.insert(Node::new(NONE, b""));
        }
        let id = pattern_words(binding.key)
            .fold(ROOT, |id, word| self.child(id, word).unwrap_or_else(|| self.grow(id, word)));
        let node = &mut self.nodes[id as usize];
        if node.targets == NONE {
            node.targets = self.targets.insert(Targets::Empty) as u32;
        }
        self.targets[node.targets as usize].add(target);
    }

    fn remove(&mut self, binding: Subject<'_>, target: T) {
        if self.nodes.is_empty() {
            return;
        }
        let found = pattern_words(binding.key).try_fold(ROOT, |id, word| self.child(id, word));
        let Some(id) = found else { return };
        let node = &mut self.nodes[id as usize];
        let Some(targets) = self.targets.get_mut(node.targets as usize) else { return };
        targets.remove(target);
        if targets.is_empty() {
            self.targets.remove(std::mem::replace(&mut node.targets, NONE) as usize);
            self.prune(id);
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
        let Scratch { current, next, hashes } = &mut scratch.topic;
        let (mut current, mut next) = (current, next);
        // `#` may match no word, so reaching a node reaches its `#` child too.
        let reach = |id: u32, states: &mut Vec<u32>, hashes: &mut Seen<u32>| {
            states.push(id);
            let hash = self.node(id).hash;
            if hash != NONE {
                hashes.insert(hash);
            }
        };
        current.clear();
        hashes.clear();
        reach(ROOT, current, hashes);
        let mut hashes_branch = false;
        let mut hashes_before = 0;
        for word in words(message.key) {
            let reached = &hashes.as_slice()[hashes_before..];
            hashes_branch |= reached.iter().any(|&id| !self.node(id).is_leaf());
            hashes_before += reached.len();
            if hashes_branch {
                current.extend_from_slice(hashes.as_slice());
            } else if current.is_empty() {
                break;
            }
            scratch.steps += current.len();
            next.clear();
            for &id in current.iter() {
                let node = self.node(id);
                if node.star != NONE {
                    reach(node.star, next, hashes);
                }
                if let Some(child) = self.literal_child(id, node, word) {
                    reach(child, next, hashes);
                }
            }
            std::mem::swap(&mut current, &mut next);
        }
        for &id in current.iter().chain(hashes.as_slice()) {
            if let Some(targets) = self.targets.get(self.node(id).targets as usize) {
                targets.emit(&mut emit);
            }
        }
    }

    fn uses_key(&self) -> bool {
        let Some(root) = self.nodes.get(ROOT as usize) else { return false };
        let only_hash = self.nodes.len() == 2 && root.hash != NONE && root.targets == NONE;
        !only_hash
    }
}
