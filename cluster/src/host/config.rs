//! A node's settings.

use serde::{Deserialize, Serialize};

/// The feature level of this release. It rises with each change that an earlier release could not follow,
/// such as a new record, and the change is used only once the cluster has logged that all members have it.
pub const LEVEL: u32 = 1;

const MIB: u64 = 1 << 20;

/// The sizes are settings so that the simulator can make them small.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Config {
    /// It must pass [`check_name`](crate::check_name).
    pub name: String,
    /// The `HOST:PORT` of each node that founds the cluster, or through which it is found, and of this one.
    pub peers: Vec<String>,
    /// The highest feature level that this node supports.
    pub level: u32,
    /// The size at which a file of the log ends.
    pub segment_bytes: u64,
    /// The broker's files are synced after at most so many bytes of entries, and the log before is no longer needed.
    pub sync_bytes: u64,
    /// How much more of the log is kept for a member that lags. One that lags further copies files.
    pub retained_bytes: u64,
    /// The bound on what is under way to a peer, what waits to be applied, and what is cached. Each admits
    /// one whole entry, however large.
    pub window_bytes: u64,
    /// The size of one read, for a copy or a check, and of the entries in one message.
    pub chunk_bytes: u64,
    /// The pause before each tour that checks every file, and before each of its reads.
    pub scrub_pause_ms: u64,
    pub scrub_read_pause_ms: u64,
}

impl Config {
    pub fn new(name: String, peers: Vec<String>) -> Self {
        Self {
            name,
            peers,
            level: LEVEL,
            segment_bytes: 32 * MIB,
            sync_bytes: 128 * MIB,
            retained_bytes: 512 * MIB,
            window_bytes: 16 * MIB,
            chunk_bytes: MIB,
            scrub_pause_ms: 3_600_000,
            scrub_read_pause_ms: 100,
        }
    }
}
