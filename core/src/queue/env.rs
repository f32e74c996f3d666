//! What a queue needs of the world around it.

use alloc::vec::Vec;
use core::cell::Cell;

use crate::blob::Extent;
use crate::host::Config;
use crate::ids::QueueId;
use crate::log::Log;
use crate::memory::{Count, Meter};
use crate::store::Store;
use crate::trace::QueueTrace;
use crate::tracing::QueueTracer;

/// The most pages from the head on that are kept in memory for consumers, if they are of normal size.
const WINDOW_PAGES: usize = 8;
/// Lists may take this share of the memory limit before they are kept short.
const LIST_SHARE_DIVISOR: usize = 16;
const SHORT_LIST_BYTES: usize = 192;

/// Names a page or a list within its queue: the position of its first message.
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
    /// The part that lists of pages take.
    pub list_meter: Meter,
    /// The large filters of streams' consumers. They are no part of `meter`, since no paging frees them.
    pub filter_meter: Meter,
    /// The pages with unacked messages. Their messages page out, but they cannot become entries of a list.
    pub unacked_pages: Count,
    pub limit_bytes: usize,
    pub page_bytes: usize,
    /// Where in its lane the first page of a queue begins.
    pub first_position: u64,
    pub max_stream_offsets: usize,
    /// How many queues have both consumers and a backlog on disk.
    pub draining_queues: Cell<usize>,
}

impl Memory {
    pub fn new(meter: Meter, config: &Config) -> Self {
        Self {
            list_meter: meter.part(),
            filter_meter: Meter::default(),
            unacked_pages: Count::default(),
            meter,
            limit_bytes: config.memory_limit_bytes,
            page_bytes: config.page_bytes,
            first_position: config.counter_starts.positions,
            max_stream_offsets: config.max_stream_offsets,
            draining_queues: Cell::new(0),
        }
    }

    /// What counts against the limit. Each lane with messages on disk keeps a short list that no
    /// paging can free. Beyond a quarter of the limit those come on top, as definitions do, or enough
    /// queues would block publishers for good.
    #[inline]
    pub fn used_bytes(&self) -> usize {
        self.meter.used_bytes() - self.list_meter.used_bytes().saturating_sub(self.limit_bytes / 4)
    }

    /// How long a list may be before a part of it is written out.
    pub fn max_list_bytes(&self) -> usize {
        let usual_bytes = (self.page_bytes / 32).max(SHORT_LIST_BYTES / 2);
        let has_room = self.list_meter.used_bytes() < self.limit_bytes / LIST_SHARE_DIVISOR;
        if has_room { usual_bytes } else { usual_bytes.min(SHORT_LIST_BYTES) }
    }

    /// How many pages a queue may read ahead at each of so many places. All queues share a quarter of
    /// the limit.
    pub fn window_pages_among(&self, places: usize) -> usize {
        let share_bytes = self.limit_bytes / 4 / self.draining_queues.get().max(1);
        (share_bytes / self.page_bytes / places.max(1)).min(WINDOW_PAGES)
    }

    /// Reads and dead letters may go this far beyond the limit, since they drain queues.
    pub fn hard_limit_bytes(&self) -> usize {
        self.limit_bytes.saturating_add(self.limit_bytes / 4)
    }

    /// Whether memory is so short that only what is needed this moment should stay in it.
    pub fn is_tight(&self, log: &Log) -> bool {
        let leaving_bytes = log.store().map_or(0, Store::unwritten_bytes);
        self.used_bytes().saturating_sub(leaving_bytes) > self.limit_bytes / 2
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
    /// Set if its messages are traced.
    pub tracer: Option<&'a QueueTracer>,
}
