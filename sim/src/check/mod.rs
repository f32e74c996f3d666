//! The checkers, one to a file. Each sees every observation together with the model, and reports a
//! violation of its own promises.

mod ack_timeouts;
mod audit;
mod backpressure;
mod batch_order;
mod blocking;
mod bounds;
mod chaos;
mod checkpoints;
mod client;
mod clock;
mod confirms;
mod conservation;
mod consumer_priority;
mod consumers;
#[cfg(test)]
mod control_tests;
mod controls;
mod cursor;
mod deduplication;
mod diagnosis;
mod disk_backlog;
mod disk_space;
mod durability;
mod events;
mod eviction;
mod expiry;
#[cfg(test)]
mod extension_tests;
mod fairness;
mod firehose;
mod flight;
mod handshake;
mod hashing;
mod heap;
mod helpers;
mod integrity;
mod isolation;
mod judge;
mod leaks;
mod liveness;
mod lives;
mod logging;
mod management;
#[cfg(test)]
mod management_tests;
mod memory_accounting;
mod method_log;
mod order;
mod overflow;
mod pairs;
mod pausing;
mod prefetch;
mod protocol;
mod removal;
mod replay;
mod replies;
#[cfg(test)]
mod report_tests;
mod reports;
mod republishing;
mod retries;
mod routing;
mod salvage;
mod search;
#[cfg(test)]
mod search_tests;
mod seen;
mod slow_disk;
#[cfg(test)]
mod storage_tests;
#[cfg(test)]
mod stream_tests;
mod streams;
mod syncs;
#[cfg(test)]
mod tests;
mod timeouts;
#[cfg(test)]
mod tracing_tests;
mod transactions;

use helpers::{about, entry, is_answer, is_for_shortage, may_be_held, reads_may_wait, reason_of};
#[cfg(test)]
pub(crate) use judge::judge;
pub(crate) use judge::judge_and_watch;
use seen::{Checker, Delivery, Output, Seen};

/// The first checker that fails gives the verdict, so those that explain a fault best come first.
fn checkers<'a>() -> Vec<Box<dyn Checker<'a> + 'a>> {
    vec![
        Box::new(integrity::Integrity::default()),
        Box::new(durability::Durability::default()),
        Box::new(clock::Clock::default()),
        Box::new(salvage::Salvage::default()),
        Box::new(protocol::Protocol::default()),
        Box::new(isolation::check),
        Box::new(pausing::check),
        Box::new(management::Management::default()),
        Box::new(search::check),
        Box::new(removal::check),
        Box::new(reports::Reports::default()),
        Box::new(lives::Lives::default()),
        Box::new(firehose::Firehose::default()),
        Box::new(diagnosis::check),
        Box::new(controls::check),
        Box::new(chaos::Chaos::default()),
        Box::new(replies::Replies::default()),
        Box::new(handshake::check),
        Box::new(consumers::Consumers::default()),
        Box::new(transactions::check),
        Box::new(streams::Streams::default()),
        Box::new(deduplication::check),
        Box::new(routing::Routing::default()),
        Box::new(hashing::check),
        Box::new(expiry::check),
        Box::new(overflow::check),
        Box::new(retries::check),
        Box::new(republishing::Republishing::default()),
        Box::new(ack_timeouts::check),
        Box::new(conservation::check),
        Box::new(order::check),
        Box::new(prefetch::check),
        Box::new(consumer_priority::check),
        Box::new(fairness::Fairness::default()),
        Box::new(confirms::Confirms::default()),
        Box::new(syncs::Syncs::default()),
        Box::new(batch_order::BatchOrder::default()),
        Box::new(backpressure::Backpressure::default()),
        Box::new(timeouts::Timeouts::default()),
        Box::new(blocking::Blocking::default()),
        Box::new(disk_space::DiskSpace::default()),
        Box::new(slow_disk::SlowDisk::default()),
        Box::new(disk_backlog::DiskBacklog::default()),
        Box::new(checkpoints::Checkpoints::default()),
        Box::new(eviction::Eviction::default()),
        Box::new(liveness::check),
        Box::new(bounds::Bounds::default()),
        Box::new(memory_accounting::MemoryAccounting::default()),
        Box::new(leaks::check),
        Box::new(heap::Heap::default()),
        Box::new(logging::Logging::default()),
        Box::new(method_log::MethodLog::default()),
        Box::new(audit::Audit::default()),
        Box::new(events::Events::default()),
        Box::new(replay::check),
        Box::new(client::check),
        Box::new(flight::Flight::default()),
        Box::new(pairs::PairFinder::default()),
    ]
}
