//! What the engine tells operators: lines for the log, and the latest losses of messages that no
//! client was told of and no setting asked for.

use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::mem::discriminant;

use crate::host::Event;
use crate::host::manage::{Discard, Incident, IncidentKind};
use crate::ids::QueueId;
use crate::message::Message;
use crate::topology::Topology;

#[derive(Debug, Default)]
pub(super) struct Notices {
    events: VecDeque<Event>,
    /// Oldest first.
    losses: VecDeque<Incident>,
    /// Of each kind.
    max_losses: usize,
    /// The time of the latest input.
    pub wall_ms: u64,
}

impl Notices {
    pub fn new(max_losses: usize) -> Self {
        Self { max_losses, ..Self::default() }
    }

    pub fn log(&mut self, event: Event) {
        self.events.push_back(event);
    }

    #[inline]
    pub fn pop_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    /// `route` is the exchange and the key by which the messages should have left the queue.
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
            self.note_loss(&topology.vhost(queue.vhost).name, count, kind);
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

    pub fn note_unroutable_request(&mut self, vhost: &str, message: Message) {
        let (exchange, routing_key) = (message.exchange().into(), message.routing_key().into());
        self.note_loss(vhost, 1, IncidentKind::UnroutableRequest { exchange, routing_key });
    }

    /// One that repeats an entry is added to it, since many queues may be losing messages in turn.
    fn note_loss(&mut self, vhost: &str, mut count: u64, kind: IncidentKind) {
        let losses = &mut self.losses;
        let is_same = |it: &Incident| it.kind == kind && it.vhost == vhost;
        if let Some(old) = losses.iter().rposition(is_same).and_then(|at| losses.remove(at)) {
            count += old.count;
        } else {
            let is_of_kind = |it: &Incident| discriminant(&it.kind) == discriminant(&kind);
            if losses.iter().filter(|it| is_of_kind(it)).count() == self.max_losses {
                losses.iter().position(is_of_kind).and_then(|oldest| losses.remove(oldest));
            }
        }
        losses.push_back(Incident {
            at_ms: self.wall_ms,
            count,
            vhost: vhost.into(),
            client: None,
            kind,
        });
    }

    /// Those in the vhosts that `is_wanted` accepts, newest first.
    pub fn losses(&self, is_wanted: impl Fn(&str) -> bool) -> Vec<Incident> {
        self.losses.iter().rev().filter(|it| is_wanted(&it.vhost)).cloned().collect()
    }

    pub fn forget_vhost(&mut self, vhost: &str) {
        self.losses.retain(|it| it.vhost != vhost);
    }
}
