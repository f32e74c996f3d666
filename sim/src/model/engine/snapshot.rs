//! The durable part of the engine at one moment, which is what a restart can go back to.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::Engine;
use super::access::Access;
use super::queue::{Change, State, Version};
use super::topology::{Topology, Vhost, Vhosts};
use crate::model::clocks::Clocks;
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
}

impl<'a> Snapshot<'a> {
    pub fn take(batches: usize, engine: &Engine<'a>, env: &Env<'a>) -> Self {
        let vhosts = engine.topology.durable(|id| engine.queues[id].is_stored(env.config()));
        let stored = vhosts.values().flat_map(Vhost::all_queues);
        let held_back = |id| engine.held_back.iter().find(|it| it.0 == id).copied();
        let queues =
            stored.map(|id| held_back(id).unwrap_or((id, engine.queues[id].version()))).collect();
        let (messages, access) = (engine.messages.len(), engine.access.clone());
        Self { batches, messages, clocks: env.clocks, vhosts, access, queues }
    }

    pub fn has_topology_of(&self, other: &Self) -> bool {
        self.access == other.access
            && self.vhosts.keys().eq(other.vhosts.keys())
            && self.vhosts.values().zip(other.vhosts.values()).all(|(a, b)| {
                (&a.exchanges, &a.queues, a.bindings.len())
                    == (&b.exchanges, &b.queues, b.bindings.len())
                    && a.bindings.iter().all(|binding| b.bindings.contains(binding))
            })
    }

    pub fn queue_count(&self) -> usize {
        self.vhosts.values().map(|it| it.queues.len()).sum()
    }

    /// The copies that a restart from this snapshot would find, by queue and position.
    pub fn survivors(&self, engine: &Engine<'_>) -> BTreeMap<(QueueId, usize), Change> {
        let of_queue = |&(id, version): &(QueueId, Version)| {
            engine.queues[id].as_of(version).into_iter().map(move |it| ((id, it.position), it))
        };
        self.queues.iter().flat_map(of_queue).collect()
    }

    pub fn restore(&self, engine: &mut Engine<'a>, env: &Env<'a>) {
        engine.topology = Topology::of((*self.vhosts).clone());
        engine.access = self.access.clone();
        engine.apply_all_policies(env);
        for (id, queue) in engine.queues.iter_mut().enumerate() {
            let version = self.queues.iter().find(|it| it.0 == id).map(|it| it.1);
            let survivors = version.map(|version| queue.as_of(version)).unwrap_or_default();
            let old = queue.copies().partition_point(|copy| copy.entered_ms < engine.started_ms);
            let are_all_acked = old > 0 && (0..old).all(|at| queue.copy(at).state == State::ACKED);
            env.hazards.note(Hazard::AcksOlderThanMessages, are_all_acked && !survivors.is_empty());
            queue.deleted = version.is_none();
            queue.restart(version.unwrap_or_default(), &survivors, env.clock_ms());
            if !queue.deleted {
                queue.traffic = env.config().counter_starts.traffic();
            }
        }
        engine.started_ms = env.clock_ms();
    }
}
