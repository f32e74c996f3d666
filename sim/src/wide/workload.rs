//! What a shape has asked of the broker so far, and the memory and work that this allows.

use std::ops::{AddAssign, Sub};

use super::bounds::*;
use super::plan::Plan;

/// What the core did for one input, or for many.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Work {
    pub steps: u64,
    /// Allocations, reallocations and frees.
    pub calls: u64,
    pub allocated_bytes: u64,
}

impl Work {
    pub fn max(self, other: Self) -> Self {
        self.combine(other, u64::max)
    }

    fn combine(self, other: Self, with: fn(u64, u64) -> u64) -> Self {
        Self {
            steps: with(self.steps, other.steps),
            calls: with(self.calls, other.calls),
            allocated_bytes: with(self.allocated_bytes, other.allocated_bytes),
        }
    }
}

impl AddAssign for Work {
    fn add_assign(&mut self, other: Self) {
        *self = self.combine(other, |a, b| a + b);
    }
}

impl Sub for Work {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.combine(other, |a, b| a - b)
    }
}

/// Counts do not fall when something is deleted, since the core's tables keep their capacity.
#[derive(Debug, Default)]
pub(super) struct Workload {
    pub queues: u64,
    /// The priorities that hold messages, summed over all queues.
    pub priorities: u64,
    pub bindings: u64,
    pub consumers: u64,
    pub channels: u64,
    pub connections: u64,
    pub settings: u64,
    pub policies: u64,
    /// The definitions in the largest import.
    pub imported: u64,
    /// How many definitions the import that is under way changes.
    pub changes: u64,
    pub copies: u64,
    /// The most queues that one message has gone to.
    pub widest_fanout: u64,
    pub largest_body_bytes: u64,
}

impl Workload {
    pub fn definitions(&self) -> u64 {
        self.queues + self.bindings + self.settings
    }

    /// The memory that definitions may take beyond the limit.
    pub fn allowance_bytes(&self) -> u64 {
        BASE_BYTES
            + self.queues * QUEUE_BYTES
            + self.priorities * PRIORITY_BYTES
            + self.bindings * BINDING_BYTES
            + self.consumers * CONSUMER_BYTES
            + self.channels * CHANNEL_BYTES
            + self.connections * CONNECTION_BYTES
            + self.settings * SETTING_BYTES
            + self.imported * IMPORTED_BYTES
    }

    pub fn memory_bound_bytes(&self, plan: &Plan) -> u64 {
        plan.limit_bytes * MEMORY_PERCENT_OF_LIMIT / 100 + self.allowance_bytes()
    }

    /// The most that one input may take.
    pub fn work_bound(&self, plan: &Plan, is_recovering: bool) -> Work {
        let slice = plan.slice_messages;
        let slice_steps = slice * STEPS_PER_SLICE_MESSAGE;
        let patterns = if self.settings > 0 { slice_steps / STEPS_PER_PATTERN } else { 0 };
        let changes = if is_recovering { self.definitions() } else { self.changes };
        let mut bound = Work {
            steps: slice_steps
                + self.widest_fanout * STEPS_PER_COPY
                + self.queues * STEPS_PER_QUEUE
                + self.imported * STEPS_PER_IMPORTED
                + changes * STEPS_PER_CHANGE,
            calls: slice * CALLS_PER_SLICE_MESSAGE
                + self.widest_fanout * CALLS_PER_COPY
                + self.imported * CALLS_PER_IMPORTED
                + changes * CALLS_PER_CHANGE
                + patterns * CALLS_PER_PATTERN,
            // The allowance is in here because a table of definitions may double.
            allocated_bytes: slice * ALLOCATED_BYTES_PER_SLICE_MESSAGE
                + plan.limit_bytes * ALLOCATED_PERCENT_OF_LIMIT / 100
                + self.largest_body_bytes * ALLOCATED_BODIES
                + patterns * ALLOCATED_BYTES_PER_PATTERN
                + self.allowance_bytes(),
        };
        if is_recovering {
            bound += Work {
                steps: self.copies * RECOVERY_STEPS_PER_COPY
                    + self.policies * (self.queues * RECOVERY_STEPS_PER_MATCH + STEPS_PER_PATTERN),
                calls: self.copies * RECOVERY_CALLS_PER_COPY + self.policies * CALLS_PER_PATTERN,
                allocated_bytes: plan.limit_bytes * RECOVERY_ALLOCATED_LIMITS
                    + self.policies * ALLOCATED_BYTES_PER_PATTERN,
            };
        }
        bound
    }
}
