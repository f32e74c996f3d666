//! A channel's open transaction: the publishes and acks that wait for its commit.

use alloc::boxed::Box;
use alloc::collections::BTreeSet;
use alloc::rc::Rc;
use alloc::vec::Vec;

use super::unacked::UnackedTags;
use crate::engine::{Budget, Routed};
use crate::host::Config;
use crate::ids::QueueId;
use crate::marks::Mark;
use crate::memory::Charge;
use crate::message::Draft;
use crate::queue::Outcome;
use crate::session::consumers::Unacked;
use crate::tally::Tally;
use crate::topology::{Passage, Route};

/// The memory that a commit needs for each copy until its records are written.
const COPY_BYTES: usize = 8;
/// What a queue needs for each page that it shares. Without a disk, that stays in memory.
const SHARED_PAGE_BYTES: usize = 384;

#[derive(Debug, Default)]
pub(super) struct Transaction {
    pub publishes: Vec<Routed>,
    /// Each run of deliveries, with its last tag.
    pub settlements: Vec<(u64, Unacked, Outcome)>,
    /// All queues that those concern.
    pub queues: BTreeSet<QueueId>,
    copies: usize,
    body_bytes: u64,
    has_requeues: bool,
    /// One of its messages has passed an exchange that deduplicates.
    pub is_deduplicated: bool,
}

impl Transaction {
    pub fn publish(
        &mut self,
        draft: Draft,
        route: &Route,
        mandatory: bool,
        mut reservation: Charge,
        config: &Config,
    ) {
        let (queues, passage) = (&route.queues[..], route.passage().map(Box::new));
        self.is_deduplicated |= passage.is_some();
        let passage_bytes = passage
            .as_ref()
            .map_or(0, |it| size_of::<Passage>() + size_of_val(&it.deduplicating[..]));
        let same = self.publishes.last().filter(|last| *last.queues == *queues);
        let route_bytes = if same.is_some() { 0 } else { size_of_val(queues) };
        let queues = same.map(|last| last.queues.clone()).unwrap_or_else(|| {
            self.queues.extend(queues);
            Rc::from(queues)
        });
        let own_bytes = draft.memory_bytes() + 2 * size_of::<Routed>() + passage_bytes;
        let per_page = (config.page_bytes / 2 / draft.view().record().len()).max(1);
        let page_bytes = if config.storage.is_none() { SHARED_PAGE_BYTES / per_page } else { 0 };
        let others = queues.len().saturating_sub(1);
        reservation.set(own_bytes + route_bytes + queues.len() * COPY_BYTES + others * page_bytes);
        self.copies += 1 + queues.len();
        self.body_bytes += draft.view().body().len() as u64;
        self.publishes.push(Routed {
            draft,
            queues,
            passage,
            mandatory,
            _reservation: reservation,
        });
    }

    pub fn settle(&mut self, entries: impl Iterator<Item = (u64, Unacked)>, outcome: Outcome) {
        self.has_requeues |= matches!(outcome, Outcome::Requeue(_));
        for (tag, entry) in entries {
            self.queues.insert(entry.queue);
            self.settlements.push((tag, entry, outcome));
        }
    }

    /// Whether it has more copies than one input has time for.
    pub fn is_large(&self, config: &Config) -> bool {
        self.copies > Budget::for_deliveries(config.slice_messages).sessions
    }

    /// The most that it can add to the ready messages of one queue.
    pub fn most_added(&self) -> Tally {
        match self.has_requeues {
            true => Tally { count: u64::MAX / 2, bytes: u64::MAX / 2 },
            false => Tally { count: self.publishes.len() as u64, bytes: self.body_bytes },
        }
    }

    /// Drops the publishes. What was acked is unacked again.
    pub fn roll_back(self, unacked: &mut UnackedTags) {
        for (tag, entry, _) in self.settlements {
            Mark::RollbackRestoredAcks.hit();
            unacked.put_back(tag, entry);
        }
    }
}
