//! A channel's open transaction: the publishes and acks that wait for its commit.

use alloc::boxed::Box;
use alloc::vec::Vec;

use super::unacked::UnackedTags;
use crate::ids::QueueId;
use crate::marks::Mark;
use crate::memory::Charge;
use crate::message::Draft;
use crate::queue::Outcome;
use crate::session::consumers::Unacked;

/// A message that was routed when it was published, and enters its queues at the commit.
#[derive(Debug)]
pub(super) struct Routed {
    pub draft: Draft,
    pub queues: Box<[QueueId]>,
    pub mandatory: bool,
    _reservation: Charge,
}

#[derive(Debug, Default)]
pub(super) struct Transaction {
    pub publishes: Vec<Routed>,
    /// Each run of deliveries, with its last tag.
    pub settlements: Vec<(u64, Unacked, Outcome)>,
}

impl Transaction {
    pub fn publish(
        &mut self,
        draft: Draft,
        queues: &[QueueId],
        mandatory: bool,
        mut reservation: Charge,
    ) {
        reservation.set(draft.memory_bytes() + size_of_val(queues) + 2 * size_of::<Routed>());
        self.publishes.push(Routed {
            draft,
            queues: queues.into(),
            mandatory,
            _reservation: reservation,
        });
    }

    pub fn settle(&mut self, entries: impl Iterator<Item = (u64, Unacked)>, outcome: Outcome) {
        self.settlements.extend(entries.map(|(tag, entry)| (tag, entry, outcome)));
    }

    /// Drops the publishes. What was acked is unacked again.
    pub fn roll_back(self, unacked: &mut UnackedTags) {
        for (tag, entry, _) in self.settlements {
            Mark::RollbackRestoredAcks.hit();
            unacked.put_back(tag, entry);
        }
    }
}
