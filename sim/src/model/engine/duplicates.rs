//! Which messages are duplicates. The model follows the broker, and notes what a checker needs to
//! judge each decision.

use std::collections::{BTreeMap, VecDeque};

use super::topology::Name;
use crate::model::deduplication::{Cache, Gate, Key, Memory};
use crate::model::ids::MessageId;

/// What the broker has done with a message that has a key, and what it had to remember of that key.
#[derive(Debug)]
pub(crate) struct Decision {
    pub gate: Gate,
    pub message: MessageId,
    pub key: Key,
    pub is_dropped: bool,
    pub memory: Memory,
    /// A restart has come between the message and an earlier one with its key.
    pub spans_restart: bool,
}

/// The trace's events about deduplication, by their indexes in the history. The model needs them
/// ahead of their time, since it applies a frame or a whole commit at once.
#[derive(Debug, Default)]
pub(crate) struct Foresight {
    /// Whether each message was a duplicate.
    verdicts: BTreeMap<Gate, VecDeque<(usize, bool)>>,
    evictions: Vec<usize>,
    /// The ends of brokers, beyond which no verdict on an earlier message comes.
    exits: Vec<usize>,
}

impl Foresight {
    pub fn add_verdict(&mut self, event: usize, gate: Gate, is_duplicate: bool) {
        self.verdicts.entry(gate).or_default().push_back((event, is_duplicate));
    }

    pub fn add_eviction(&mut self, event: usize) {
        self.evictions.push(event);
    }

    pub fn add_exit(&mut self, event: usize) {
        self.exits.push(event);
    }

    /// A gate with a verdict, at this event or before, that no message has called for.
    pub fn needless(&self, event: usize) -> Option<&Gate> {
        let is_left = |all: &VecDeque<(usize, bool)>| all.front().is_some_and(|it| it.0 <= event);
        self.verdicts.iter().find(|it| is_left(it.1)).map(|it| it.0)
    }

    /// The last eviction before this event.
    pub fn evicted_at(&self, event: usize) -> Option<usize> {
        self.evictions.iter().copied().rfind(|&it| it < event)
    }

    pub(super) fn take(&mut self, gate: &Gate, event: usize) -> Option<(usize, bool)> {
        let exit = self.exits.iter().copied().find(|&it| it > event).unwrap_or(usize::MAX);
        self.verdicts.get_mut(gate)?.pop_front_if(|it| it.0 < exit)
    }
}

#[derive(Debug, Default)]
pub(crate) struct Duplicates<'a> {
    pub foresight: Foresight,
    /// By vhost and name. That of a deleted exchange stays until the name is used again.
    pub(super) exchange_caches: BTreeMap<(&'a str, Name<'a>), Cache>,
    /// Those that no checker has seen yet.
    pub(super) decisions: Vec<Decision>,
}

impl Duplicates<'_> {
    pub fn take_decisions(&mut self) -> Vec<Decision> {
        std::mem::take(&mut self.decisions)
    }

    pub fn exchange_cache(&self, vhost: &str, name: &str) -> Cache {
        let found = self.exchange_caches.iter().find(|(it, _)| (it.0, &*it.1) == (vhost, name));
        found.map(|it| it.1.clone()).unwrap_or_default()
    }
}
