//! A channel's delivery tags.

use alloc::collections::BTreeMap;
use core::ops::RangeInclusive;

use super::ack_timeout::AckTimeouts;
use crate::exception::{Result, raise};
use crate::queue::{ConsumerId, Position};
use crate::vhost::QueueId;

/// A delivery that awaits its ack. The queue and the consumer may be gone by then.
#[derive(Debug, Clone, Copy)]
pub(super) struct Unacked {
    pub queue: QueueId,
    pub position: Position,
    /// `None` for a `basic.get`, which no prefetch counts.
    pub consumer: Option<ConsumerId>,
    pub since_ms: u64,
}

#[derive(Debug, Default)]
pub(super) struct UnackedTags {
    last_tag: u64,
    entries: BTreeMap<u64, Unacked>,
    pub timeouts: AckTimeouts,
}

impl UnackedTags {
    pub const ALL: RangeInclusive<u64> = 0..=u64::MAX;

    pub fn len(&self) -> u64 {
        self.entries.len() as u64
    }

    /// How many deliveries there have been.
    pub fn issued(&self) -> u64 {
        self.last_tag
    }

    pub fn get(&self, tag: u64) -> Option<Unacked> {
        self.entries.get(&tag).copied()
    }

    pub fn oldest_from(&self, queue: QueueId) -> Option<Unacked> {
        self.entries.values().find(|it| it.queue == queue).copied()
    }

    /// The next delivery tag. With an entry, it must be settled.
    #[inline]
    pub fn issue(&mut self, entry: Option<Unacked>) -> u64 {
        self.last_tag += 1;
        if let Some(entry) = entry {
            self.entries.insert(self.last_tag, entry);
        }
        self.last_tag
    }

    /// The tags that an ack, nack or reject covers.
    #[inline]
    pub fn covered(&self, tag: u64, multiple: bool) -> Result<RangeInclusive<u64>> {
        if multiple && tag == 0 {
            return Ok(Self::ALL);
        }
        if !self.entries.contains_key(&tag) {
            raise!(PreconditionFailed, "unknown delivery tag {tag}");
        }
        Ok(if multiple { 0..=tag } else { tag..=tag })
    }

    #[inline]
    pub fn take(&mut self, tags: RangeInclusive<u64>) -> impl Iterator<Item = (u64, Unacked)> {
        self.entries.extract_if(tags, |_, _| true).inspect(|&(tag, _)| self.timeouts.stop(tag))
    }

    pub fn put_back(&mut self, tag: u64, entry: Unacked) {
        self.entries.insert(tag, entry);
    }
}
