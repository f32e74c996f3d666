//! A transaction with too many copies for one input.
//!
//! It takes effect in the order of its first slice. Until its last, its queues are locked: whatever would
//! see them waits, or else makes it finish at once. Its records are held back meanwhile, and then enter
//! one batch of the journal, so other confirms go on and a crash keeps all of it or none.

use alloc::boxed::Box;
use alloc::collections::BTreeSet;
use alloc::rc::Rc;
use alloc::vec::{self, Vec};

use super::budget::spend;
use super::publish::{self, Terms};
use super::queues::Queues;
use crate::ids::QueueId;
use crate::log::Log;
use crate::memory::Charge;
use crate::message::Draft;
use crate::queue::Queue;
use crate::store::HeldRecords;
use crate::topology::Passage;

/// A message that was routed when it was published, and enters its queues at the commit.
#[derive(Debug)]
pub(crate) struct Routed {
    pub draft: Draft,
    pub queues: Rc<[QueueId]>,
    /// A transaction with one is never sliced, since no lock keeps others from the keys of an exchange.
    pub passage: Option<Box<Passage>>,
    pub mandatory: bool,
    pub _reservation: Charge,
}

#[derive(Debug)]
pub(super) struct Commit {
    publishes: vec::IntoIter<Routed>,
    pub locked: BTreeSet<QueueId>,
    /// Queues that have dead letters for a locked one.
    pub waiting: Vec<QueueId>,
    records: HeldRecords,
    /// By the clock of queues.
    at_ms: u64,
}

impl Commit {
    pub fn new(
        publishes: Vec<Routed>,
        locked: BTreeSet<QueueId>,
        records: HeldRecords,
        at_ms: u64,
    ) -> Self {
        Self { publishes: publishes.into_iter(), locked, waiting: Vec::new(), records, at_ms }
    }

    /// Makes copies as far as `budget` goes, and says whether all are made.
    pub fn advance(&mut self, queues: &mut Queues, log: &mut Log, budget: &mut usize) -> bool {
        log.divert(&mut self.records);
        queues.at_time(self.at_ms, |queues| {
            while *budget > 0
                && let Some(Routed { mut draft, queues: targets, .. }) = self.publishes.next()
            {
                let receipt = publish::enqueue(queues, log, &mut draft, &targets, Terms::PUBLISHED);
                spend(budget, receipt.cost);
            }
        });
        log.divert(&mut self.records);
        self.publishes.len() == 0
    }

    /// Makes the copies that are left, appends the records and unlocks the queues.
    pub fn finish(mut self, queues: &mut Queues, log: &mut Log) {
        self.advance(queues, log, &mut { usize::MAX });
        log.append_held(self.records);
        self.locked
            .into_iter()
            .chain(self.waiting)
            .for_each(|id| _ = queues.inspect(id, log, Queue::note_appended));
    }
}
