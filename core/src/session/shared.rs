//! The state that all sessions share, whatever their protocol.

use super::connection_counts::ConnectionCounts;
use super::consumers::Consumers;
use super::gate::Gate;
use super::mqtt::Registry;
use super::waiters::Waiters;
use crate::memory::Meter;
use crate::message::Draft;
use crate::queue::Memory;
use crate::topology::Route;

#[derive(Debug)]
pub(super) struct Shared {
    pub consumers: Consumers,
    pub gate: Gate,
    pub waiters: Waiters,
    pub counts: ConnectionCounts,
    pub mqtt: Registry,
    /// The part of the memory that half-received messages and open transactions take.
    pub reserved: Meter,
    /// Management requests wait for work in slices to end, so no more may begin.
    pub requests_wait: bool,
    /// Reused, so that a publish allocates nothing.
    pub route: Route,
    pub spare_draft: Draft,
}

impl Shared {
    pub fn new(memory: &Memory) -> Self {
        Self {
            consumers: Consumers::new(memory),
            gate: Gate::default(),
            waiters: Waiters::default(),
            counts: ConnectionCounts::default(),
            mqtt: Registry::default(),
            reserved: memory.meter.part(),
            requests_wait: false,
            route: Route::default(),
            spare_draft: Draft::default(),
        }
    }
}
