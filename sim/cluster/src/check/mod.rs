//! The promises, one checker a file.

pub(crate) mod agreement;
pub(crate) mod definitions;
pub(crate) mod disk;
pub(crate) mod healing;
pub(crate) mod history;
pub(crate) mod integrity;
pub(crate) mod quorum;
pub(crate) mod replay;
pub(crate) mod replicas;
pub(crate) mod tenure;
#[cfg(test)]
mod tests;

/// Counts the brokers of a run, on all machines.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct BrokerId(pub usize);
