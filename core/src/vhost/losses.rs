//! The latest losses of messages that no client was told of and no setting asked for.

use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::mem::discriminant;

use super::{QueueId, VhostId, Vhosts};
use crate::host::manage::{Discard, Incident, IncidentKind};
use crate::message::Message;

/// Of each kind, so that a flood of one does not hide the other.
const KEPT: usize = 100;

/// Oldest first.
#[derive(Debug, Default)]
pub(crate) struct Losses(VecDeque<Incident>);

impl Losses {
    /// One that repeats an entry is added to it, since many queues may be losing messages in turn.
    fn note(&mut self, mut new: Incident) {
        let is_same = |it: &Incident| (&it.kind, &it.vhost) == (&new.kind, &new.vhost);
        if let Some(old) = self.0.iter().rposition(is_same).and_then(|at| self.0.remove(at)) {
            new.count += old.count;
        } else {
            let is_of_kind = |it: &Incident| discriminant(&it.kind) == discriminant(&new.kind);
            if self.0.iter().filter(|it| is_of_kind(it)).count() == KEPT {
                self.0.iter().position(is_of_kind).and_then(|oldest| self.0.remove(oldest));
            }
        }
        self.0.push_back(new);
    }

    /// Those in the vhosts that `is_wanted` accepts, newest first.
    pub fn report(&self, is_wanted: impl Fn(&str) -> bool) -> Vec<Incident> {
        self.0.iter().rev().filter(|it| is_wanted(&it.vhost)).cloned().collect()
    }

    pub(super) fn forget(&mut self, vhost: &str) {
        self.0.retain(|it| it.vhost != vhost);
    }
}

impl Vhosts {
    /// `route` is the exchange and the key by which the messages should have left the queue.
    pub(super) fn note_loss(
        &mut self,
        id: QueueId,
        reason: Discard,
        count: u64,
        route: Option<(&[u8], &[u8])>,
    ) {
        let hosted = &self.queues[id];
        let kind = IncidentKind::Dropped {
            queue: (*hosted.queue.definition.name).into(),
            is_delayed_exchange: hosted.queue.is_delay_queue(),
            reason,
            route: route.map(|(exchange, routing_key)| (exchange.into(), routing_key.into())),
        };
        if count > 0 {
            self.note_incident(hosted.vhost, count, kind);
        }
    }

    pub fn note_unroutable_request(&mut self, vhost: VhostId, message: Message) {
        let (exchange, routing_key) = (message.exchange().into(), message.routing_key().into());
        self.note_incident(vhost, 1, IncidentKind::UnroutableRequest { exchange, routing_key });
    }

    fn note_incident(&mut self, vhost: VhostId, count: u64, kind: IncidentKind) {
        let (at_ms, vhost) = (self.clock.wall_ms(), self.vhost_name(vhost).into());
        self.losses.note(Incident { at_ms, count, vhost, client: None, kind });
    }
}
