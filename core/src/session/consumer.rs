//! One consumer, as its session sees it.

use alloc::boxed::Box;

use crate::ids::{QueueId, SessionId};
use crate::queue::ConsumerOptions;
use crate::wire::OwnedTable;

/// A limit on unacked deliveries, and how many there are. A limit of zero is none.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Prefetch {
    pub limit: u16,
    pub unacked: u64,
}

impl Prefetch {
    #[inline]
    pub fn is_full(self) -> bool {
        self.limit > 0 && self.unacked >= self.limit.into()
    }

    pub fn room(self) -> u64 {
        if self.limit == 0 { u64::MAX } else { u64::from(self.limit).saturating_sub(self.unacked) }
    }
}

#[derive(Debug)]
pub(super) struct Consumer {
    pub session: SessionId,
    pub channel: u16,
    pub tag: Box<str>,
    pub queue: QueueId,
    pub no_ack: bool,
    pub options: ConsumerOptions,
    /// Its queue has a single active consumer, which one of higher priority replaces.
    pub can_be_outranked: bool,
    pub prefetch: Prefetch,
    pub timeout_ms: Option<u64>,
    /// The connection's count of deliveries when this consumer had its last.
    pub served_at: u64,
    /// When it last acked or rejected, by the clock of queues.
    pub settled_at_ms: Option<u64>,
    /// Only to be shown.
    pub arguments: OwnedTable,
}
