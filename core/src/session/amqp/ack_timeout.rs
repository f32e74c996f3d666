//! The deadlines of a channel's unacked deliveries, for consumers that have a timeout.

use alloc::collections::{BTreeMap, BTreeSet};
use core::ops::RangeInclusive;

use crate::exception::{Exception, ReplyCode};

#[derive(Debug, Default)]
pub(super) struct AckTimeouts {
    /// The deadline and the timeout of each delivery tag.
    by_tag: BTreeMap<u64, (u64, u64)>,
    by_deadline: BTreeSet<(u64, u64)>,
}

impl AckTimeouts {
    /// Starts the clock for a delivery, and returns its deadline.
    pub fn start(&mut self, tag: u64, timeout_ms: u64, now_ms: u64) -> u64 {
        let deadline_ms = now_ms.saturating_add(timeout_ms);
        self.by_tag.insert(tag, (deadline_ms, timeout_ms));
        self.by_deadline.insert((deadline_ms, tag));
        deadline_ms
    }

    #[inline]
    pub fn stop(&mut self, tags: RangeInclusive<u64>) {
        if !self.by_tag.is_empty() {
            for (tag, (deadline_ms, _)) in self.by_tag.extract_if(tags, |_, _| true) {
                self.by_deadline.remove(&(deadline_ms, tag));
            }
        }
    }

    /// Ignores deadlines while their acks wait for a commit, or heeds them again after a rollback.
    pub fn suspend(&mut self, tags: RangeInclusive<u64>, is_suspended: bool) {
        for (&tag, &(deadline_ms, _)) in self.by_tag.range(tags) {
            match is_suspended {
                true => self.by_deadline.remove(&(deadline_ms, tag)),
                false => self.by_deadline.insert((deadline_ms, tag)),
            };
        }
    }

    pub fn deadline_ms(&self) -> Option<u64> {
        self.by_deadline.first().map(|&(deadline_ms, _)| deadline_ms)
    }

    /// The exception for `channel`, if a delivery is overdue. NServiceBus matches its whole text.
    pub fn overdue(&self, channel: u16, now_ms: u64) -> Option<Exception> {
        let (_, tag) =
            self.by_deadline.first().filter(|(deadline_ms, _)| *deadline_ms <= now_ms)?;
        Some(ReplyCode::PreconditionFailed.because(format_args!(
            "delivery acknowledgement on channel {channel} timed out. Timeout value used: {} ms. \
             This timeout value can be configured, see consumers doc guide to learn more",
            self.by_tag[tag].1
        )))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_exception_has_the_text_that_nservicebus_matches() {
        let mut timeouts = AckTimeouts::default();
        let deadline_ms = timeouts.start(1, 500, 0);
        assert_eq!(
            timeouts.overdue(3, deadline_ms).unwrap().text,
            "PRECONDITION_FAILED - delivery acknowledgement on channel 3 timed out. Timeout value \
             used: 500 ms. This timeout value can be configured, see consumers doc guide to learn more"
        );
    }
}
