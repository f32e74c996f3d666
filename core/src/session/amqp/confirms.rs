//! A channel's publisher confirms, in order and coalesced.

use alloc::collections::VecDeque;

use super::state::ConnectionState;
use crate::log::LogIndex;
use crate::wire::{BasicAck, BasicNack};

/// Consecutive publishes that are answered together.
#[derive(Debug, Clone, Copy)]
struct Run {
    last: u64,
    index: LogIndex,
    is_accepted: bool,
}

#[derive(Debug)]
pub(super) struct Confirms {
    answered: u64,
    pending: VecDeque<Run>,
}

impl Confirms {
    /// The first publish gets the number after `answered`.
    pub fn after(answered: u64) -> Self {
        Self { answered, pending: VecDeque::new() }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.pending.is_empty()
    }

    pub fn unanswered(&self) -> u64 {
        self.pending.back().map_or(0, |run| run.last - self.answered)
    }

    pub fn next_index(&self) -> Option<LogIndex> {
        self.pending.front().map(|run| run.index)
    }

    /// Notes a publish, which may be answered once `index` is committed.
    #[inline]
    pub fn record(&mut self, index: LogIndex, is_accepted: bool) {
        match self.pending.back_mut() {
            Some(run) if index <= run.index && is_accepted == run.is_accepted => run.last += 1,
            run => {
                let last = run.map_or(self.answered, |run| run.last) + 1;
                self.pending.push_back(Run { last, index, is_accepted });
            }
        }
    }

    pub fn send(&mut self, committed: LogIndex, channel: u16, state: &mut ConnectionState) {
        while let Some(Run { last, is_accepted, .. }) =
            self.pending.pop_front_if(|run| run.index <= committed)
        {
            let (delivery_tag, multiple) = (last, last > self.answered + 1);
            match is_accepted {
                true => state.send(channel, BasicAck { delivery_tag, multiple }),
                false => state.send(channel, BasicNack { delivery_tag, multiple, requeue: false }),
            }
            self.answered = last;
        }
    }
}
