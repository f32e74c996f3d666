//! The promises, one checker a file.

pub(crate) mod agreement;
mod deduplication;
pub(crate) mod definitions;
pub(crate) mod disk;
pub(crate) mod healing;
pub(crate) mod history;
pub(crate) mod integrity;
pub(crate) mod pausing;
pub(crate) mod quorum;
pub(crate) mod replay;
pub(crate) mod replicas;
mod stream;
pub(crate) mod tenure;
#[cfg(test)]
mod tests;

use leveret_core::ConnectionId;

/// Counts the brokers of a run, on all machines.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct BrokerId(pub usize);

/// Counts what clients publish. A message that is sent again gets a new one.
pub(crate) type MessageId = u32;

/// Connections are numbered in the order in which they are made.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Session {
    pub connection: ConnectionId,
    pub broker: BrokerId,
}
