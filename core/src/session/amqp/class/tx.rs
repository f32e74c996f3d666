//! Class `tx`: publishes and acks that take effect together, or not at all.

use alloc::boxed::Box;
use core::mem;

use super::ChannelContext;
use crate::engine::WhenFull;
use crate::exception::{Result, raise};
use crate::session::amqp::channel::Mode;
use crate::session::amqp::transaction::{Routed, Transaction};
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

    pub(super) fn commit(&mut self) -> Result {
        self.check_publishes()?;
        let Transaction { publishes, settlements } = self.take_transaction()?;
        let (engine, consumers) = (&mut self.cx.engine, &mut self.shared.consumers);
        let mut is_complete = true;
        for Routed { mut draft, queues, mandatory, .. } in publishes {
            if mandatory && queues.is_empty() {
                self.state.send_return(self.channel.number, &mut draft);
            }
            is_complete &= engine.enqueue(&mut draft, &queues, WhenFull::Overflow).is_accepted();
        }
        for (tag, run, outcome) in settlements {
            self.channel.unacked.timeouts.stop(tag + 1 - run.count..=tag);
            consumers.settle(run, outcome, &mut self.channel.prefetch, engine);
        }
        self.channel.wake_consumers(consumers, engine);
        if !is_complete {
            raise!(PreconditionFailed, "partial tx completion");
        }
        let index = engine.commit();
        self.reply_after_commit(index, TxCommitOk {});
        Ok(())
    }

    pub(super) fn roll_back(&mut self) -> Result {
        self.take_transaction()?.roll_back(&mut self.channel.unacked);
        let deadlines = [self.state.ack_check_ms, self.channel.unacked.timeouts.deadline_ms()];
        self.state.ack_check_ms = deadlines.into_iter().flatten().min();
        self.reply(TxRollbackOk {});
        Ok(())
    }
}
