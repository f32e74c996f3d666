//! Topology as records: into the journal as it changes, and all of it into a checkpoint.

use alloc::vec::Vec;

use super::{Destination, ExchangeId, QueueId, Vhosts};
use crate::access::encode_setting;
use crate::routing::Rule;
use crate::store::{Record, Snapshot, StoredBinding, Var};

/// The record that `$make` builds from `$vhosts`, which it borrows, goes into their journal.
macro_rules! journal {
    ($vhosts:ident, $make:expr) => {
        if let Some(mut store) = $vhosts.env.store.take() {
            if let Some(record) = $make {
                store.journal.append_topology(record);
            }
            $vhosts.env.store = Some(store);
        }
    };
}
pub(super) use journal;

impl Vhosts {
    fn clock_record(&mut self) -> Record<'static> {
        let reading = self.clock.take_reading();
        Record::Clock { queue_ms: Var(reading.queue_ms), wall_ms: Var(reading.wall_ms) }
    }

    /// It goes into the batch of the deadlines that depend on it.
    #[inline]
    pub(super) fn record_clock(&mut self, is_last_chance: bool) {
        if let Some(store) = self.store().filter(|it| !it.is_inspecting() && !it.is_stopping())
            && self.clock.is_stale(is_last_chance || store.journal.unwritten_bytes() > 0)
        {
            let record = self.clock_record();
            self.env.record(record);
        }
    }

    pub(super) fn exchange_record(&self, id: ExchangeId) -> Option<Record<'_>> {
        let exchange = &self.exchanges[id];
        let it = &exchange.definition;
        (it.durable && !it.name.starts_with("amq.")).then(|| Record::Exchange {
            vhost: &self.vhosts[exchange.vhost].name,
            name: &it.name,
            kind: &it.kind,
            auto_delete: it.auto_delete,
            internal: it.internal,
            arguments: it.arguments.view(),
        })
    }

    pub(super) fn queue_record(&self, id: QueueId) -> Option<Record<'_>> {
        let hosted = &self.queues[id];
        let it = &hosted.queue.definition;
        let (id, vhost, name) =
            (hosted.queue.stored_id()?, &*self.vhosts[hosted.vhost].name, &*it.name);
        Some(match hosted.queue.is_delay_queue() {
            true => Record::DelayQueue { id, vhost, exchange: name },
            false => Record::Queue {
                id,
                vhost,
                name,
                auto_delete: it.auto_delete,
                arguments: it.arguments.view(),
            },
        })
    }

    /// A binding is stored if both of its ends are.
    pub(super) fn stored_binding<'a>(
        &'a self,
        source: ExchangeId,
        destination: Destination,
        rule: &'a Rule,
    ) -> Option<StoredBinding<'a>> {
        let (to_queue, destination, is_stored) = match destination {
            Destination::Queue(id) => {
                let queue = self.queue(id);
                (true, &queue.definition.name, queue.stored_id().is_some())
            }
            Destination::Exchange(id) => {
                let definition = &self.exchanges[id].definition;
                (false, &definition.name, definition.durable)
            }
        };
        let source = &self.exchanges[source];
        (is_stored && source.definition.durable).then(|| StoredBinding {
            vhost: &self.vhosts[source.vhost].name,
            source: &source.definition.name,
            to_queue,
            destination,
            key: &rule.key,
            arguments: rule.arguments.view(),
        })
    }

    pub(super) fn fill_snapshot(&mut self, snapshot: &mut Snapshot) {
        snapshot.push(self.clock_record());
        snapshot.push(Record::NextQueueId { id: self.next_stored_id });
        for (_, setting) in self.settings.iter() {
            snapshot.push(Record::Setting { fields: encode_setting(setting).view() });
        }
        let exchanges = self.exchanges.keys().filter_map(|id| self.exchange_record(id));
        let queues = self.queues.keys().filter_map(|id| self.queue_record(id));
        exchanges.chain(queues).for_each(|record| snapshot.push(record));
        for (source, exchange) in &self.exchanges {
            for (destination, rule) in exchange.router.bindings() {
                if let Some(binding) = self.stored_binding(source, destination, rule) {
                    snapshot.push(Record::Bind { binding });
                }
            }
        }
        for id in self.queues.keys().collect::<Vec<_>>() {
            self.queues[id].queue.snapshot(snapshot, &mut self.env);
            self.queues[id].queue.snapshot_set_aside(snapshot);
        }
    }
}
