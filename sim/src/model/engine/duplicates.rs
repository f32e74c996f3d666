//! Decides which messages are duplicates. The model follows the broker, and says what a checker
//! needs to judge each decision.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;

use super::Engine;
use super::routing::Router;
use super::topology::Name;
use crate::model::deduplication::{Cache, Entry, Key, Memory, Rules};
use crate::model::env::Env;
use crate::model::ids::{MessageId, QueueId};

/// What deduplicates. One message stays in one vhost, so a name is enough.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Gate {
    Queue(String),
    Exchange(String),
}

impl fmt::Display for Gate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Queue(name) => write!(f, "queue {name:?}"),
            Self::Exchange(name) => write!(f, "exchange {name:?}"),
        }
    }
}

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

    fn take(&mut self, gate: &Gate, event: usize) -> Option<(usize, bool)> {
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
    decisions: Vec<Decision>,
}

/// A key that is to be added if its message is accepted.
pub(super) struct NewKey {
    key: Key,
    entry: Entry,
}

impl NewKey {
    pub fn add_to(mut self, cache: &mut Cache, is_stored: bool, env: &Env<'_>) {
        self.entry.is_stored = is_stored;
        cache.add(&self.key, self.entry, env.clock_ms());
    }
}

pub(super) enum Passage {
    /// The message has no key, or nothing asks for one.
    Free,
    Unique(NewKey),
    Duplicate,
}

impl<'a> Engine<'a> {
    pub fn take_decisions(&mut self) -> Vec<Decision> {
        std::mem::take(&mut self.duplicates.decisions)
    }

    /// How an exchange deduplicates, if it exists and does.
    pub fn exchange_rules(&self, vhost: &str, name: &str) -> Option<Rules<'a>> {
        self.topology[vhost].exchanges.get(name)?.deduplication(&self.access, vhost, name)
    }

    pub fn exchange_cache(&self, vhost: &str, name: &str) -> Cache {
        let found =
            self.duplicates.exchange_caches.iter().find(|(it, _)| (it.0, &*it.1) == (vhost, name));
        found.map(|it| it.1.clone()).unwrap_or_default()
    }

    /// The caches of the queues and the exchanges that exist.
    pub fn caches(&self) -> impl Iterator<Item = &Cache> {
        let exists = |(vhost, name): &(&str, Name<'_>)| {
            self.topology.has_vhost(vhost) && self.topology[*vhost].exchanges.contains_key(name)
        };
        let of_exchanges = self.duplicates.exchange_caches.iter().filter(move |it| exists(it.0));
        self.live_queues().map(|it| &it.keys).chain(of_exchanges.map(|it| it.1))
    }

    fn pass(
        &mut self,
        id: MessageId,
        (gate, rules, cache): (Gate, Rules<'a>, Cache),
        env: &Env<'a>,
    ) -> Passage {
        let Some(key) = rules.key_of(self.messages[id].properties()) else { return Passage::Free };
        let Duplicates { foresight, decisions, .. } = &mut self.duplicates;
        let (found, verdict) = (cache.find(&key, env.clock_ms()), foresight.take(&gate, env.event));
        let event = verdict.map_or(env.event, |it| it.0);
        let evicted_at = foresight.evicted_at(event);
        let memory = found.map_or(Memory::Forgotten, |it| it.memory(env.clock_ms(), evicted_at));

        // A commit in slices may be cut short by the end of its broker.
        let is_dropped =
            verdict.map_or(env.hints.is_commit_sliced && memory == Memory::Known, |it| it.1);
        let spans_restart = found.is_some_and(|it| it.has_survived_restart);
        decisions.push(Decision {
            gate: gate.clone(),
            message: id,
            key: key.clone(),
            is_dropped,
            memory,
            spans_restart,
        });
        if !is_dropped {
            return Passage::Unique(NewKey {
                entry: Entry::new(&key, id, event, env.clock_ms()),
                key,
            });
        }
        let message = &mut self.messages[id];
        message.dropped_at = Some(gate);
        message.stored_original =
            message.stored_original.max(found.filter(|it| it.is_stored).map(|it| it.original));
        Passage::Duplicate
    }

    pub(super) fn pass_queue(&mut self, id: MessageId, target: QueueId, env: &Env<'a>) -> Passage {
        let queue = &self.queues[target];
        match queue.arguments.deduplication().filter(|_| self.messages[id].may_be_duplicate) {
            Some(rules) => {
                self.pass(id, (Gate::Queue(queue.name.to_string()), rules, queue.keys.clone()), env)
            }
            None => Passage::Free,
        }
    }

    /// Keeps a message from the queues that it reaches only through exchanges that know its key.
    /// Returns its keys for the other exchanges.
    pub(super) fn pass_exchanges(
        &mut self,
        id: MessageId,
        env: &Env<'a>,
    ) -> Vec<(Name<'a>, NewKey)> {
        let (message, mut closed, mut keys) = (&self.messages[id], Vec::new(), Vec::new());
        let vhost = message.vhost;
        // One may have been deleted since a transaction's message was routed.
        let if_there = |(name, serial): &(Name<'a>, usize)| {
            (self.topology[vhost].exchanges.get(name)?.serial == *serial).then(|| name.clone())
        };
        let start = message.routed_from.as_ref().and_then(if_there);
        for name in Vec::from_iter(
            message.gates.iter().filter(|_| message.may_be_duplicate).filter_map(if_there),
        ) {
            let Some(rules) = self.exchange_rules(vhost, &name) else { continue };
            let cache = self.exchange_cache(vhost, &name);
            match self.pass(id, (Gate::Exchange(name.to_string()), rules, cache), env) {
                Passage::Free => {}
                Passage::Unique(key) => keys.push((name, key)),
                Passage::Duplicate => {
                    self.stats.count_duplicate(vhost, name.clone());
                    closed.push(name);
                }
            }
        }
        if let Some(start) = start.filter(|_| !closed.is_empty()) {
            let (vhost, access) = (&self.topology[vhost], &*self.access);
            let router =
                Router { vhost, access, queues: &self.queues, hints: None, closed: &closed };
            let message = &mut self.messages[id];
            let route = router.route(start.as_bytes(), message);
            message.queues.retain(|it| route.queues.contains(it));
            keys.retain(|it| route.exchanges.contains(&it.0));
        }
        keys
    }
}
