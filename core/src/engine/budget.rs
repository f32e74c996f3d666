//! How much work of each kind the current input may still do.

/// A copy, a settled message or a visit to a queue costs 1. So many of them go with each delivery.
const UNITS_PER_DELIVERY: usize = 2;

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Budget {
    /// For what sessions ask: copies, settlements and changes of topology.
    pub sessions: usize,
    /// For preparing management requests, and for paging output.
    pub requests: usize,
    /// For the trace exchange. It keeps up with an input's publishes and deliveries together.
    pub(super) copies: usize,
    /// For what requests have left unfinished.
    pub(super) unfinished: usize,
    /// For paging out.
    pub(super) paging: usize,
    pub(super) snapshot: usize,
    /// For beginning reads, and for scans.
    pub(super) reads: usize,
    /// For forgetting keys of deduplication.
    pub(super) keys: usize,
}

impl Budget {
    /// For an input in which queues may move so many messages.
    pub fn for_deliveries(deliveries: usize) -> Self {
        let units = deliveries.saturating_mul(UNITS_PER_DELIVERY);
        Self {
            sessions: units,
            requests: units,
            copies: units.saturating_mul(8),
            unfinished: units,
            paging: units,
            snapshot: units / 2,
            reads: units,
            keys: units / 2,
        }
    }
}

/// Counts `cost` off what is `left`.
#[inline]
pub(crate) fn spend(left: &mut usize, cost: usize) {
    *left = left.saturating_sub(cost);
}
