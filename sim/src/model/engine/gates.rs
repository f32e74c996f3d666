//! Takes a message through the exchanges and the queues that deduplicate.

use leveret_core::manage::Arrival;

use super::Engine;
use super::duplicates::{Decision, Duplicates};
use super::lives;
use super::routing::Router;
use super::topology::Name;
use crate::model::deduplication::{Cache, Entry, Gate, Key, Memory, Rules};
use crate::model::env::Env;
use crate::model::ids::{MessageId, QueueId};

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

fn pass<'a>(
    engine: &mut Engine<'a>,
    id: MessageId,
    (gate, rules, cache): (Gate, Rules<'a>, Cache),
    env: &Env<'a>,
) -> Passage {
    let Some(key) = rules.key_of(engine.messages[id].properties()) else { return Passage::Free };
    let Duplicates { foresight, decisions, .. } = &mut engine.duplicates;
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
        return Passage::Unique(NewKey { entry: Entry::new(&key, id, event, env.clock_ms()), key });
    }
    let stored = found.filter(|it| !it.has_survived_restart).and_then(|it| {
        let original = &engine.messages[it.original];
        if original.is_stored { Some(it.original) } else { original.stored_original }
    });
    let message = &mut engine.messages[id];
    (message.dropped_at, message.stored_original) =
        (Some(gate), message.stored_original.max(stored));
    Passage::Duplicate
}

pub(super) fn pass_queue<'a>(
    engine: &mut Engine<'a>,
    id: MessageId,
    target: QueueId,
    env: &Env<'a>,
) -> Passage {
    let queue = &engine.queues[target];
    match queue.arguments.deduplication().filter(|_| engine.messages[id].may_be_duplicate) {
        Some(rules) => {
            pass(engine, id, (Gate::Queue(queue.name.to_string()), rules, queue.keys.clone()), env)
        }
        None => Passage::Free,
    }
}

/// Keeps a message from the queues that it reaches only through exchanges that know its key.
/// Returns its keys for the other exchanges.
pub(super) fn pass_exchanges<'a>(
    engine: &mut Engine<'a>,
    id: MessageId,
    env: &Env<'a>,
) -> Vec<(Name<'a>, NewKey)> {
    let (message, mut closed, mut keys) = (&engine.messages[id], Vec::new(), Vec::new());
    let vhost = message.vhost;
    // One may have been deleted since a transaction's message was routed.
    let if_there = |(name, serial): &(Name<'a>, usize)| {
        (engine.topology[vhost].exchanges.get(name)?.serial == *serial).then(|| name.clone())
    };
    let start = message.routed_from.as_ref().and_then(if_there);
    for name in Vec::from_iter(
        message.gates.iter().filter(|_| message.may_be_duplicate).filter_map(if_there),
    ) {
        let Some(rules) = engine.exchange_rules(vhost, &name) else { continue };
        let cache = engine.duplicates.exchange_cache(vhost, &name);
        match pass(engine, id, (Gate::Exchange(name.to_string()), rules, cache), env) {
            Passage::Free => {}
            Passage::Unique(key) => keys.push((name, key)),
            Passage::Duplicate => {
                engine.stats.count_duplicate(vhost, name.clone());
                lives::note_duplicate(engine, id, &name, env);
                closed.push(name);
            }
        }
    }
    if let Some(start) = start.filter(|_| !closed.is_empty()) {
        let (vhost, access) = (&engine.topology[vhost], &*engine.access);
        let router = Router { vhost, access, queues: &engine.queues, hints: None, closed: &closed };
        let open = Router { vhost, access, queues: &engine.queues, hints: None, closed: &[] };
        let message = &mut engine.messages[id];
        let route = router.route(start.as_bytes(), message);
        // Nothing says how a transaction's message reached a queue that was unbound since.
        let still_bound = open.route(start.as_bytes(), message).queues;
        let cut_off = message
            .queues
            .extract_if(.., |it| !route.queues.contains(it) && still_bound.contains(it));
        message.arrivals.extend(cut_off.map(|it| (it, Arrival::Duplicate)));
        keys.retain(|it| route.exchanges.contains(&it.0));
    }
    keys
}
