//! What a link may touch in its turn.

use super::schedule::Schedule;
use super::sockets::Sockets;
use crate::context::Context;
use crate::engine::spend;
use crate::ids::LinkId;
use crate::log::LogIndex;
use crate::session::Sessions;

/// So many bytes of a message count for one more in a budget.
const BYTES_PER_COST: usize = 4096;

pub(super) struct LinkContext<'a> {
    pub id: LinkId,
    /// How much each of its buffers may hold, besides one message.
    pub share_bytes: usize,
    pub budget: &'a mut usize,
    pub schedule: &'a mut Schedule,
    pub sockets: &'a mut Sockets,
    pub sessions: &'a mut Sessions,
    pub cx: &'a mut Context,
}

impl LinkContext<'_> {
    pub fn now_ms(&self) -> u64 {
        self.cx.now.monotonic_ms
    }

    /// Gives the link another turn, since what it has done may let it do more.
    pub fn run_again(&mut self) {
        self.schedule.wake([self.id]);
    }

    /// If not, the link gets a turn when it is.
    pub fn is_past(&mut self, deadline_ms: u64) -> bool {
        let is_past = deadline_ms <= self.now_ms();
        if !is_past {
            self.schedule.wait_until(self.id, deadline_ms);
        }
        is_past
    }

    /// If not, the link gets a turn when it is.
    pub fn is_committed(&mut self, index: LogIndex) -> bool {
        let is_committed = index <= self.cx.engine.log().committed();
        if !is_committed {
            self.schedule.wait_for_commit(self.id, index);
        }
        is_committed
    }

    /// Says whether this input has time for a message. Either way the link gets another turn.
    pub fn spend_on(&mut self, size_bytes: usize) -> bool {
        self.run_again();
        let has_time = *self.budget > 0;
        spend(self.budget, 1 + size_bytes / BYTES_PER_COST);
        has_time
    }
}
