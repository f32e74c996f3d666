//! What the engine tells operators: lines for the log, and incidents.

use alloc::collections::VecDeque;

use super::incidents::Incidents;
use crate::host::Event;
use crate::host::manage::{Discard, IncidentKind};
use crate::ids::QueueId;
use crate::topology::Topology;

#[derive(Debug, Default)]
pub(super) struct Notices {
    events: VecDeque<Event>,
    pub incidents: Incidents,
}

impl Notices {
    pub fn new(max_incidents: usize) -> Self {
        Self { events: VecDeque::new(), incidents: Incidents::new(max_incidents) }
    }

    pub fn log(&mut self, event: Event) {
        self.events.push_back(event);
    }

    #[inline]
    pub fn pop_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    /// For a loss that no client was told of and no setting asked for. `route` is the exchange and the
    /// key by which the messages should have left the queue.
    pub fn note_dropped(
        &mut self,
        topology: &Topology,
        id: QueueId,
        reason: Discard,
        count: u64,
        route: Option<(&[u8], &[u8])>,
    ) {
        if count > 0 {
            let queue = topology.queue(id);
            let kind = IncidentKind::Dropped {
                queue: (*queue.definition.name).into(),
                is_delayed_exchange: queue.is_delay_queue,
                reason,
                route: route.map(|(exchange, routing_key)| (exchange.into(), routing_key.into())),
            };
            self.incidents.note_dropped(&topology.vhost(queue.vhost).name, &kind, count);
        }
    }

    /// Also logs that damage has cost a queue `count` messages, unless that is none.
    pub fn note_damaged(&mut self, topology: &Topology, id: QueueId, count: u64) {
        if count > 0 {
            let entry = topology.queue(id);
            let vhost = (*topology.vhost(entry.vhost).name).into();
            self.log(Event::MessagesLost { vhost, queue: (*entry.definition.name).into(), count });
            self.note_dropped(topology, id, Discard::Damaged, count, None);
        }
    }
}
