//! Class `tx`: publishes and acks that take effect together, or not at all.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::mem;

use super::channel::{Call, Mode};
use super::publish::send_return;
use super::unacked::{Unacked, UnackedTags};
use crate::exception::{Result, raise};
use crate::marks::Mark;
use crate::memory::Charge;
use crate::message::Draft;
use crate::queue::Outcome;
use crate::vhost::QueueId;
use crate::wire::{TxCommitOk, TxRollbackOk, TxSelectOk};

/// A message that was routed when it was published, and enters its queues at the commit.
#[derive(Debug)]
struct Routed {
    draft: Draft,
    queues: Box<[QueueId]>,
    mandatory: bool,
    _reservation: Charge,
}

#[derive(Debug, Default)]
pub(super) struct Transaction {
    publishes: Vec<Routed>,
    settlements: Vec<(u64, Unacked, Outcome)>,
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

impl Call<'_> {
    pub(super) fn select_transactions(&mut self) -> Result {
        match self.channel.mode {
            Mode::Plain => self.channel.mode = Mode::Transaction(Box::default()),
            Mode::Transaction(_) => {}
            Mode::Confirm(_) => raise!(PreconditionFailed, "cannot switch from confirm to tx mode"),
        }
        self.reply(TxSelectOk {});
        Ok(())
    }

    /// Ends the current transaction and starts the next.
    fn take_transaction(&mut self) -> Result<Transaction> {
        match &mut self.channel.mode {
            Mode::Transaction(transaction) => Ok(mem::take(transaction)),
            _ => raise!(PreconditionFailed, "channel is not transactional"),
        }
    }

    /// The user may have lost the right to a publish since it was routed.
    fn check_publishes(&self) -> Result {
        let Mode::Transaction(transaction) = &self.channel.mode else { return Ok(()) };
        transaction.publishes.iter().map(|it| it.draft.view()).try_for_each(|message| {
            let is_topic = || self.cx.vhosts.is_topic(self.link.vhost, message.exchange());
            self.link.grant.publish(message, is_topic)
        })
    }

    pub(super) fn commit(&mut self) -> Result {
        self.check_publishes()?;
        let Transaction { publishes, settlements } = self.take_transaction()?;
        let mut refusals = 0;
        for Routed { mut draft, queues, mandatory, .. } in publishes {
            draft.hide_blind_copies();
            if mandatory && queues.is_empty() {
                send_return(self.link, self.channel.number, draft.view());
            }
            refusals += self.cx.vhosts.enqueue(&mut draft, &queues).refusals;
        }
        for (tag, entry, outcome) in settlements {
            self.channel.unacked.timeouts.stop(tag + 1 - entry.count..=tag);
            entry.settle(outcome, &mut self.channel.prefetch, self.cx);
        }
        self.channel.wake_consumers(self.cx);
        if refusals > 0 {
            raise!(PreconditionFailed, "partial tx completion");
        }
        let ticket = self.cx.vhosts.ticket();
        self.reply_after(ticket, TxCommitOk {});
        Ok(())
    }

    pub(super) fn roll_back(&mut self) -> Result {
        self.take_transaction()?.roll_back(&mut self.channel.unacked);
        let deadlines = [self.link.ack_check_ms, self.channel.unacked.timeouts.deadline_ms()];
        self.link.ack_check_ms = deadlines.into_iter().flatten().min();
        self.reply(TxRollbackOk {});
        Ok(())
    }
}
