//! Where a broker's counters start.
//!
//! A broker that has run for months has counters beyond 32 bits, and a simulated run is too short
//! to get there by counting. So the simulator starts them just below a power of two.

use serde::{Deserialize, Serialize};

use super::report::{QueueChurn, Totals, Traffic};

/// The value that each counter has before it is first used. Only the simulator changes them from 0.
#[doc(hidden)]
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct CounterStarts {
    /// Of each channel.
    pub delivery_tags: u64,
    pub confirms: u64,
    /// Of each lane of each queue.
    pub positions: u64,
    pub log_indexes: u64,
    /// Of a new data directory.
    pub file_numbers: u64,
    pub queue_ids: u64,
    pub disk_requests: u64,
    /// The broker's totals, and the traffic of each queue.
    pub statistics: u64,
}

impl CounterStarts {
    /// The highest start of a delivery tag or a confirm.
    pub const MAX_TAG: u64 = 1 << 63;
    /// That of any other counter. A position has 51 bits, and the statistics of queues are added up.
    pub const MAX: u64 = 1 << 40;

    pub(super) fn are_all_zero(&self) -> bool {
        *self == Self::default()
    }

    pub(super) fn clamped(self) -> Self {
        Self {
            delivery_tags: self.delivery_tags.min(Self::MAX_TAG),
            confirms: self.confirms.min(Self::MAX_TAG),
            positions: self.positions.min(Self::MAX),
            log_indexes: self.log_indexes.min(Self::MAX),
            file_numbers: self.file_numbers.min(Self::MAX),
            queue_ids: self.queue_ids.min(Self::MAX),
            disk_requests: self.disk_requests.min(Self::MAX),
            statistics: self.statistics.min(Self::MAX),
        }
    }

    pub fn totals(&self) -> Totals {
        let start = self.statistics;
        Totals {
            connections_opened: start,
            channels_opened: start,
            published: start,
            confirmed: start,
            unroutable_returned: start,
            unroutable_dropped: start,
            blocked_ms: 0,
        }
    }

    pub fn queue_churn(&self) -> QueueChurn {
        let start = self.statistics;
        QueueChurn { declared: start, created: start, deleted: start }
    }

    pub fn traffic(&self) -> Traffic {
        let start = self.statistics;
        Traffic {
            enqueued: start,
            delivered: start,
            delivered_no_ack: start,
            got: start,
            got_no_ack: start,
            redelivered: start,
            acked: start,
            discarded: start,
        }
    }
}
