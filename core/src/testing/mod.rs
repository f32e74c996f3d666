//! What the unit tests share: a broker with clients, virtual time and a disk in memory.
//!
//! Every call runs the broker until it has nothing left to do, so no test waits. Time passes only
//! in [`TestBroker::advance`]. The harness uses only the broker's public interface.

mod broker;
mod client;
mod disk;
mod host;

use proptest::test_runner::{Config, RngSeed};

pub(crate) use broker::TestBroker;
pub(crate) use client::{Delivery, TestClient, persistent};

/// Property tests draw the same cases on every run.
pub(crate) fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
