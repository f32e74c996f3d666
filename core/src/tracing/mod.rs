//! Message tracing, for operators: the life of each message that has an id, and copies of publishes
//! and deliveries for the trace exchange. What the simulator observes is in [`trace`](crate::trace).
//!
//! Only a traced queue has a [`QueueTracer`], so any other pays one test of a pointer.

mod firehose;
mod lives;
#[cfg(test)]
mod tests;
mod tracer;

pub(crate) use firehose::{Envelope, PendingCopy};
pub(crate) use lives::Lookup;
pub(crate) use tracer::{QueueTracer, Tracer};
