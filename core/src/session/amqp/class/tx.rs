//! Class `tx`: publishes and acks that take effect together, or not at all.

use alloc::boxed::Box;
use core::mem;

use super::ChannelContext;
use crate::engine::{Engine, Routed, WhenFull};
use crate::exception::{Result, raise};
use crate::session::amqp::channel::Mode;
use crate::session::amqp::transaction::Transaction;
use crate::wire::{TxCommitOk, TxRollbackOk, TxSelectOk};

impl ChannelContext<'_> {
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
        let mut messages = transaction.publishes.iter().map(|it| it.draft.view());
        messages.try_for_each(|it| self.cx.engine.authorize_publish(&self.state.principal, it))
    }

    /// Only one commit goes on in slices at a time, and no other may use its queues.
    pub(super) fn must_commit_wait(&self) -> bool {
        let Mode::Transaction(transaction) = &self.channel.mode else { return false };
        transaction.is_large(&self.cx.config)
            || transaction.queues.iter().any(|&id| self.cx.engine.is_locked(id))
    }

    pub(super) fn commit(&mut self) -> Result {
        self.check_publishes()?;
        let transaction = self.take_transaction()?;
        let Self { channel, state, shared, cx } = self;
        let in_slices = transaction.is_large(&cx.config)
            && !transaction.is_deduplicated
            && !cx.engine.may_refuse(&transaction.queues, transaction.most_added());
        let Transaction { mut publishes, settlements, queues, .. } = transaction;
        for it in publishes.iter_mut().filter(|it| it.mandatory && it.queues.is_empty()) {
            state.send_return(channel.number, &mut it.draft);
        }
        let settle = |engine: &mut Engine| {
            for (tag, run, outcome) in settlements {
                channel.unacked.timeouts.stop(tag + 1 - run.count..=tag);
                shared.consumers.settle(run, outcome, &mut channel.prefetch, engine);
            }
            channel.wake_consumers(&mut shared.consumers, engine);
        };
        if in_slices {
            let id = cx.engine.begin_commit(publishes, queues, settle);
            state.commit = Some((id, channel.number));
            return Ok(());
        }
        let mut is_complete = true;
        for Routed { mut draft, queues, passage, .. } in publishes {
            let targets = (&*queues, passage.as_deref());
            is_complete &= cx.engine.enqueue(&mut draft, targets, WhenFull::Overflow).is_accepted();
        }
        settle(&mut cx.engine);
        if !is_complete {
            raise!(PreconditionFailed, "partial tx completion");
        }
        self.answer_commit();
        Ok(())
    }

    /// Replies once all changes so far are committed.
    pub fn answer_commit(&mut self) {
        let index = self.cx.engine.commit();
        self.reply_after_commit(index, TxCommitOk {});
    }

    pub(super) fn roll_back(&mut self) -> Result {
        self.take_transaction()?.roll_back(&mut self.channel.unacked);
        let deadlines = [self.state.ack_check_ms, self.channel.unacked.timeouts.deadline_ms()];
        self.state.ack_check_ms = deadlines.into_iter().flatten().min();
        self.reply(TxRollbackOk {});
        Ok(())
    }
}
