//! The topic exchange: a trie of patterns, run as a nondeterministic automaton.
//!
//! Matching keeps the set of nodes that the words so far can reach. Each node enters that set at
//! most once for each word, so a key costs at most words × nodes, however many `#` are bound.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::mem;

use slotmap::SlotMap;

use super::targets::Targets;
use crate::hash::{self, HashMap, HashSeed};
use crate::steps;

slotmap::new_key_type! { struct NodeId; }

#[derive(Debug)]
pub(super) struct Topic<D> {
    nodes: SlotMap<NodeId, Node<D>>,
    root: NodeId,
    /// Counts the words ever matched; see [`Node::reached_at`].
    step: u64,
    reached: Vec<NodeId>,
    previous: Vec<NodeId>,
    /// See `Rules::trims_topic_keys`.
    pub trims_keys: bool,
}

#[derive(Debug)]
struct Node<D> {
    literals: HashMap<Box<[u8]>, NodeId>,
    /// The child for `*`.
    one_word: Option<NodeId>,
    /// The child for `#`.
    any_words: Option<NodeId>,
    /// Whether this node is a `#`, which stays in the reached set for further words.
    repeats: bool,
    /// The step at which this node last entered the reached set.
    reached_at: u64,
    targets: Targets<D>,
}

impl<D: Ord + Copy> Node<D> {
    fn new(repeats: bool, seed: &HashSeed) -> Self {
        Self {
            literals: HashMap::with_hasher(seed.clone()),
            one_word: None,
            any_words: None,
            repeats,
            reached_at: 0,
            targets: Targets::default(),
        }
    }

    fn child(&self, word: &[u8]) -> Option<NodeId> {
        match word {
            b"*" => self.one_word,
            b"#" => self.any_words,
            _ => self.literals.get(word).copied(),
        }
    }

    fn set_child(&mut self, word: &[u8], child: Option<NodeId>) {
        match (word, child) {
            (b"*", _) => self.one_word = child,
            (b"#", _) => self.any_words = child,
            (_, Some(child)) => drop(self.literals.insert(word.into(), child)),
            (_, None) => {
                self.literals.remove(word);
                hash::shrink(&mut self.literals);
            }
        }
    }

    fn is_unused(&self) -> bool {
        self.targets.is_empty()
            && self.literals.is_empty()
            && self.one_word.is_none()
            && self.any_words.is_none()
    }
}

/// The empty key has no words. In any other, an empty word counts.
fn words(key: &[u8]) -> impl Iterator<Item = &[u8]> {
    key.split(|&byte| byte == b'.').skip(usize::from(key.is_empty()))
}

impl<D: Ord + Copy> Topic<D> {
    pub fn new(seed: &HashSeed) -> Self {
        let mut nodes = SlotMap::with_key();
        let root = nodes.insert(Node::new(false, seed));
        Self { nodes, root, step: 0, reached: Vec::new(), previous: Vec::new(), trims_keys: false }
    }

    pub fn insert(&mut self, pattern: &[u8], destination: D) {
        let mut at = self.root;
        for word in words(pattern) {
            at = self.nodes[at].child(word).unwrap_or_else(|| {
                let node = Node::new(word == b"#", self.nodes[at].literals.hasher());
                let child = self.nodes.insert(node);
                self.nodes[at].set_child(word, Some(child));
                child
            });
        }
        self.nodes[at].targets.insert(destination);
    }

    pub fn remove(&mut self, pattern: &[u8], destination: D) {
        let mut path = Vec::new();
        let mut at = self.root;
        for word in words(pattern) {
            path.push((at, word));
            at = self.nodes[at].child(word).expect("only a bound pattern is unbound");
        }
        self.nodes[at].targets.remove(destination);
        while let Some((parent, word)) = path.pop()
            && self.nodes[at].is_unused()
        {
            self.nodes.remove(at);
            self.nodes[parent].set_child(word, None);
            at = parent;
        }
    }

    pub fn route(&mut self, key: &[u8], found: &mut Vec<D>) {
        if !self.trims_keys {
            return self.route_words(words(key), found);
        }
        let key = key.strip_suffix(b".").unwrap_or(key);
        if key.is_empty() {
            // The empty pattern is filed at the root, which no word leads to.
            found.extend(self.nodes[self.root].targets.iter());
        }
        self.route_words(key.split(|&byte| byte == b'.'), found);
    }

    fn route_words<'k>(&mut self, words: impl Iterator<Item = &'k [u8]>, found: &mut Vec<D>) {
        self.step += 1;
        self.reached.clear();
        self.reach(Some(self.root));
        for word in words {
            self.step += 1;
            mem::swap(&mut self.reached, &mut self.previous);
            self.reached.clear();
            while let Some(id) = self.previous.pop() {
                let node = &self.nodes[id];
                let stay = node.repeats.then_some(id);
                for next in [node.literals.get(word).copied(), node.one_word, stay] {
                    self.reach(next);
                }
            }
        }
        for &id in &self.reached {
            found.extend(self.nodes[id].targets.iter());
        }
    }

    /// Adds a node to the reached set, with the chain of `#` below it, which may match no word.
    fn reach(&mut self, mut next: Option<NodeId>) {
        while let Some(id) = next
            && self.nodes[id].reached_at != self.step
        {
            self.nodes[id].reached_at = self.step;
            self.reached.push(id);
            steps::count(1);
            next = self.nodes[id].any_words;
        }
    }
}
