//! The durable part of the engine at one moment, which is what a restart can go back to.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::Engine;
use super::access::Access;
use super::queue::{Change, State, Version};
use super::topology::{Name, Topology, Vhost, Vhosts};
use crate::model::clocks::Clocks;
use crate::model::deduplication::Cache;
use crate::model::env::Env;
use crate::model::hazards::Hazard;
use crate::model::ids::QueueId;

#[derive(Debug, Clone)]
pub(crate) struct Snapshot<'a> {
    /// How many batches of the journal had ended before it.
    pub batches: usize,
    /// How many messages had been published.
    pub messages: usize,
    pub clocks: Clocks,
    vhosts: Rc<Vhosts<'a>>,
    access: Rc<Access<'a>>,
    queues: Vec<(QueueId, Version)>,
    exchange_caches: BTreeMap<(&'a str, Name<'a>), Cache>,
}

impl<'a> Snapshot<'a> {
    pub fn take(batches: usize, engine: &Engine<'a>, env: &Env<'a>) -> Self {
        let vhosts = engine.topology.durable(|id| engine.queues[id].is_stored(env.config()));
        let stored = vhosts.values().flat_map(Vhost::all_queues);
        let held_back = |id| engine.held_back.iter().find(|it| it.0 == id).cloned();
        let queues = stored
            .map(|id| held_back(id).unwrap_or_else(|| (id, engine.queues[id].version())))
            .collect();
        let (messages, access) = (engine.messages.len(), engine.access.clone());
        let mut exchange_caches = engine.duplicates.exchange_caches.clone();
        exchange_caches.retain(|(vhost, name), _| {
            vhosts.get(vhost).is_some_and(|it| it.exchanges.contains_key(name))
        });
        Self { batches, messages, clocks: env.clocks, vhosts, access, queues, exchange_caches }
    }

    pub fn has_topology_of(&self, other: &Self) -> bool {
        let paused = |it: &Self| Vec::from_iter(it.queues.iter().map(|it| it.1.is_paused));
        self.access == other.access
            && paused(self) == paused(other)
            && self.vhosts.keys().eq(other.vhosts.keys())
            && self.vhosts.values().zip(other.vhosts.values()).all(|(a, b)| {
                (&a.exchanges, &a.queues, a.bindings.len())
                    == (&b.exchanges, &b.queues, b.bindings.len())
                    && a.bindings.iter().all(|binding| b.bindings.contains(binding))
            })
    }

    pub fn has_stored_offsets_of(&self, other: &Self) -> bool {
        (self.queues.iter().zip(&other.queues))
            .filter_map(|(a, b)| a.1.stream.as_ref().zip(b.1.stream.as_ref()))
            .all(|(a, b)| {
                b.stored_offsets().iter().all(|it| a.stored_offset(&it.tag) == Some(it.offset))
            })
    }

    fn version_of(&self, id: QueueId) -> Option<&Version> {
        self.queues.iter().find(|it| it.0 == id).map(|it| &it.1)
    }

    /// The offset that a stream's next message gets after a restart from this snapshot.
    pub fn stream_end(&self, id: QueueId) -> Option<u64> {
        Some(self.version_of(id)?.stream.as_ref()?.end)
    }

    pub fn queue_count(&self) -> usize {
        self.vhosts.values().map(|it| it.queues.len()).sum()
    }

    /// The copies that a restart from this snapshot would find, by queue and position.
    pub fn survivors(&self, engine: &Engine<'_>) -> BTreeMap<(QueueId, usize), Change> {
        let of_queue = |&(id, ref version): &(QueueId, Version)| {
            engine.queues[id].as_of(version).into_iter().map(move |it| ((id, it.position), it))
        };
        self.queues.iter().flat_map(of_queue).collect()
    }

    pub fn restore(&self, engine: &mut Engine<'a>, env: &Env<'a>) {
        engine.topology = Topology::of((*self.vhosts).clone());
        engine.access = self.access.clone();
        engine.apply_all_policies(env);
        for (id, queue) in engine.queues.iter_mut().enumerate() {
            let version = self.version_of(id);
            let survivors = version.map(|version| queue.as_of(version)).unwrap_or_default();
            let old = queue.copies().partition_point(|copy| copy.entered_ms < engine.started_ms);
            let are_all_acked = old > 0 && (0..old).all(|at| queue.copy(at).state == State::ACKED);
            env.hazards.note(Hazard::AcksOlderThanMessages, are_all_acked && !survivors.is_empty());
            queue.deleted = version.is_none();
            queue.restart(version.cloned().unwrap_or_default(), &survivors, env.clock_ms());
            queue.keys.restart(engine.latest_ms);
            if !queue.deleted {
                queue.traffic = env.config().counter_starts.traffic();
            }
        }
        engine.duplicates.exchange_caches = self.exchange_caches.clone();
        engine.duplicates.exchange_caches.values_mut().for_each(|it| it.restart(engine.latest_ms));
        engine.started_ms = env.clock_ms();
    }
}
