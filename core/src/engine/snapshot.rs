//! Adding the definitions to a checkpoint's snapshot, in slices.
//!
//! An exchange or queue is added together with the bindings to it, and before any of that changes. So
//! the snapshot is of the instant at which it began. [`Queues`](super::queues::Queues) does the same
//! for messages.

use alloc::collections::BTreeSet;
use alloc::rc::Rc;
use alloc::vec;

use super::budget::spend;
use super::records;
use super::values::{SharedValue, Values};
use crate::access::{Settings, encode_setting};
use crate::host::manage::Setting;
use crate::ids::Destination;
use crate::log::Log;
use crate::steps;
use crate::store::{Record, Store};
use crate::topology::Topology;

/// What a record counts for in a budget.
const RECORD_COST: usize = 4;
const BYTES_PER_COST: usize = 256;

/// What the snapshot under way still lacks.
#[derive(Debug, Default)]
pub(super) struct MissingDefinitions {
    settings: vec::IntoIter<Rc<Setting>>,
    values: vec::IntoIter<SharedValue>,
    destinations: BTreeSet<Destination>,
}

impl MissingDefinitions {
    pub fn all(settings: &Settings, values: &Values, topology: &Topology) -> Self {
        let exchanges = topology.exchanges().map(|(id, _)| Destination::Exchange(id));
        let queues = topology.queue_ids().map(Destination::Queue);
        Self {
            settings: settings.shared().into_iter(),
            values: values.shared(topology).into_iter(),
            destinations: queues.chain(exchanges).collect(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.settings.len() == 0 && self.values.len() == 0 && self.destinations.is_empty()
    }

    /// Must come before a change to an exchange or queue, or to the bindings to it.
    #[inline]
    pub fn add_before_change(
        &mut self,
        destination: Destination,
        topology: &Topology,
        log: &mut Log,
    ) {
        if self.destinations.remove(&destination) {
            add(destination, topology, log.store_mut().expect("only a store takes snapshots"));
        }
    }

    /// Adds as many as `budget` allows.
    pub fn advance(&mut self, topology: &Topology, store: &mut Store, budget: &mut usize) {
        while *budget > 0
            && let Some(setting) = self.settings.next()
        {
            steps::count(1);
            store.add_to_snapshot(Record::Setting { fields: encode_setting(&setting).view() });
            spend(budget, 4 * RECORD_COST);
        }
        while *budget > 0
            && let Some(value) = self.values.next()
        {
            steps::count(1);
            store.add_to_snapshot(value.record());
            spend(budget, RECORD_COST + value.size_bytes() / BYTES_PER_COST);
        }
        while *budget > 0
            && let Some(destination) = self.destinations.pop_first()
        {
            spend(budget, add(destination, topology, store) * RECORD_COST);
        }
        if self.is_empty() {
            *self = Self::default();
        }
    }
}

/// Returns how many things it looked at.
fn add(destination: Destination, topology: &Topology, store: &mut Store) -> usize {
    let own = match destination {
        Destination::Exchange(id) => records::exchange(topology, id),
        Destination::Queue(id) => records::queue(topology, id),
    };
    own.into_iter().for_each(|record| store.add_to_snapshot(record));
    let mut count = 1;
    for (source, rule) in topology.rules_to(destination) {
        count += 1;
        let binding = records::binding(topology, source, destination, rule);
        binding.into_iter().for_each(|binding| store.add_to_snapshot(Record::Bind { binding }));
    }
    steps::count(count);
    count
}
