//! What the fuzz targets check. Each module's `check` takes any bytes and panics if the core breaks
//! a promise, and its `seeds` makes a starting corpus. `docs/fuzzing.md` is the manual.

#![forbid(unsafe_code)]

mod archive;
mod client;
pub mod codec;
pub mod connection;
mod disk;
mod host;
pub mod link;
pub mod matchers;
pub mod mqtt;
mod output;
pub mod recovery;
mod samples;

use std::alloc::System;

/// Inputs are a few kilobytes, so an allocation that reaches this was sized by an unchecked length
/// in the input. libFuzzer's own limit on allocations works only under a sanitizer.
const HEAP_LIMIT_BYTES: usize = 128 << 20;

#[global_allocator]
static HEAP: cap::Cap<System> = cap::Cap::new(System, HEAP_LIMIT_BYTES);

/// A fuzz target, for the programs that treat them all alike.
pub struct Target {
    pub name: &'static str,
    pub check: fn(&[u8]),
    pub seeds: fn() -> Vec<Vec<u8>>,
}

/// Every target but `scenario`, which the simulator seeds, checks and replays.
pub const TARGETS: [Target; 6] = [
    Target { name: "codec", check: codec::check, seeds: codec::seeds },
    Target { name: "connection", check: connection::check, seeds: connection::seeds },
    Target { name: "link", check: link::check, seeds: link::seeds },
    Target { name: "matchers", check: matchers::check, seeds: matchers::seeds },
    Target { name: "mqtt", check: mqtt::check, seeds: mqtt::seeds },
    Target { name: "recovery", check: recovery::check, seeds: recovery::seeds },
];
