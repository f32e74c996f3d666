//! Finding how much of a stream's start its retention leaves no room for. Whole pages and lists go
//! unread, and only the page in which the kept messages begin is needed in memory.

use super::index;
use crate::marks::Mark;
use crate::queue::backlog::{Backlog, MessageInfo};
use crate::queue::delivery::Position;
use crate::queue::feature::retention::Retention;
use crate::store::NEVER;
use crate::tally::Tally;

/// What one cut counts for in a budget.
pub(super) const STEP_COST: usize = 16;

/// What a stream's retention looks at.
pub(super) struct Trim<'a> {
    pub retention: Option<Retention>,
    pub backlog: &'a Backlog,
    /// The offset after the last committed message. The others neither count nor go.
    pub end: u64,
    pub committed: Tally,
    pub last_arrival_ms: u64,
}

impl Trim<'_> {
    /// When the oldest message may have to go: 0 for now, and never while it is being read.
    #[inline]
    pub fn due_ms(&self) -> u64 {
        let Some(retention) = self.retention else { return NEVER };
        if self.committed.count == 0 || !self.backlog.has_available_head() {
            return NEVER;
        }
        match self.backlog.head().filter(|head| head.0 < self.end) {
            Some(_) if retention.is_exceeded_by(self.committed) => 0,
            head => {
                head.and_then(|it| retention.expiry_ms(self.backlog.deadline(it))).unwrap_or(NEVER)
            }
        }
    }

    /// The offset before which all messages go, once a cut is due. `Err` names a message that must be
    /// read to tell.
    pub fn next_cut(&self, now_ms: u64) -> Result<u64, Position> {
        let retention = self.retention.expect("a cut is due");
        let is_too_old = |ms| retention.expiry_ms(ms).is_some_and(|ms| ms <= now_ms);
        let (offsets, tally) = index::first_run(self.backlog).expect("a cut is due");
        let rest = self.committed.saturating_sub(tally);
        let next = self.backlog.first_ready_from(offsets.end);
        let latest_ms =
            next.map_or(self.last_arrival_ms, |it| index::arrival_bound_ms(self.backlog, it));
        let is_surplus = rest.count >= retention.max.count || rest.bytes > retention.max.bytes;
        if offsets.end <= self.end && ((rest.count > 0 && is_surplus) || is_too_old(latest_ms)) {
            Mark::StreamTrimmedUnread.hit();
            return Ok(offsets.end);
        }
        let head = self.backlog.head().expect("a cut is due");
        let (key, page) =
            self.backlog.find_page(head).filter(|it| it.1.is_resident()).ok_or(head)?;
        let (mut kept, mut cut) = (self.committed, head.0);
        for (index, message) in page.ready_from((head.0 - key) as usize) {
            let offset = key + index as u64;
            let must_go = retention.is_exceeded_by(kept) || is_too_old(page.deadline(index));
            if offset >= self.end || !must_go {
                break;
            }
            (kept, cut) = (kept.saturating_sub(MessageInfo::of(message).tally()), offset + 1);
        }
        Ok(cut)
    }
}
