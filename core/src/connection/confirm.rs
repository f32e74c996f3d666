//! Class `confirm`: publisher confirms, in order and coalesced.

use alloc::collections::VecDeque;

use super::channel::{Call, Mode};
use super::link::Link;
use crate::exception::{Result, raise};
use crate::store::LogIndex;
use crate::wire::{BasicAck, BasicNack, ConfirmSelect, ConfirmSelectOk};

/// Consecutive publishes that are answered together.
#[derive(Debug, Clone, Copy)]
struct Run {
    last: u64,
    ticket: LogIndex,
    is_accepted: bool,
}

#[derive(Debug, Default)]
pub(super) struct Confirms {
    answered: u64,
    pending: VecDeque<Run>,
}

impl Confirms {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.pending.is_empty()
    }

    pub fn unanswered(&self) -> u64 {
        self.pending.back().map_or(0, |run| run.last - self.answered)
    }

    /// Notes a publish, which may be answered once `ticket` is good.
    #[inline]
    pub fn record(&mut self, ticket: LogIndex, is_accepted: bool) {
        match self.pending.back_mut() {
            Some(run) if ticket <= run.ticket && is_accepted == run.is_accepted => run.last += 1,
            run => {
                let last = run.map_or(self.answered, |run| run.last) + 1;
                self.pending.push_back(Run { last, ticket, is_accepted });
            }
        }
    }

    pub fn send(&mut self, synced: LogIndex, channel: u16, link: &mut Link) {
        while let Some(Run { last, is_accepted, .. }) =
            self.pending.pop_front_if(|run| run.ticket <= synced)
        {
            let (delivery_tag, multiple) = (last, last > self.answered + 1);
            match is_accepted {
                true => link.send(channel, BasicAck { delivery_tag, multiple }),
                false => link.send(channel, BasicNack { delivery_tag, multiple, requeue: false }),
            }
            self.answered = last;
        }
    }
}

impl Call<'_> {
    pub(super) fn select_confirms(&mut self, select: ConfirmSelect) -> Result {
        match self.channel.mode {
            Mode::Plain => self.channel.mode = Mode::Confirm(Confirms::default()),
            Mode::Confirm(_) => {}
            Mode::Transaction(_) => {
                raise!(PreconditionFailed, "cannot switch from tx to confirm mode")
            }
        }
        self.reply_unless(select.no_wait, ConfirmSelectOk {});
        Ok(())
    }
}
