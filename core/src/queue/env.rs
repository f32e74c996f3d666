//! What a queue needs of the world around it.

use alloc::vec::Vec;

use crate::blob::Extent;
use crate::ids::QueueId;
use crate::log::Log;
use crate::memory::Meter;
use crate::store::Store;
use crate::trace::QueueTrace;

/// Names a page within its queue: the position of its first message.
pub(crate) type PageKey = u64;

/// A page that a queue wants read.
#[derive(Debug, Clone, Copy)]
pub(crate) struct PageRequest {
    pub queue: QueueId,
    pub key: PageKey,
    pub extent: Extent,
}

/// How much memory the broker holds, and how much it may.
#[derive(Debug, Clone)]
pub(crate) struct Memory {
    pub meter: Meter,
    pub limit_bytes: usize,
    pub page_bytes: usize,
}

impl Memory {
    /// Reads and dead letters may go this far beyond the limit, since they drain queues.
    pub fn hard_limit_bytes(&self) -> usize {
        self.limit_bytes.saturating_add(self.limit_bytes / 4)
    }

    /// Whether memory is so short that only what is needed this moment should stay in it.
    pub fn is_tight(&self, log: &Log) -> bool {
        let leaving_bytes = log.store().map_or(0, Store::unwritten_bytes);
        self.meter.used_bytes().saturating_sub(leaving_bytes) > self.limit_bytes / 2
    }
}

/// Lent to one queue for one change.
#[derive(Debug)]
pub(crate) struct Env<'a> {
    pub id: QueueId,
    /// The time by the [clock of queues](crate::clock).
    pub now_ms: u64,
    pub log: &'a mut Log,
    pub memory: &'a Memory,
    pub page_requests: &'a mut Vec<PageRequest>,
    pub trace: &'a QueueTrace,
}
