//! Places in a stream, as consumers and management requests name them and as reports show them.

use serde::{Deserialize, Serialize};

/// Where to begin reading a stream.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum StreamOffset {
    /// The oldest message that is left.
    First,
    /// The last so many messages.
    Last(u64),
    /// The first message that is yet to be committed.
    Next,
    Offset(u64),
    /// The first message that arrived at this time or later.
    Time {
        unix_ms: u64,
    },
    /// The first message that is no older than this.
    Age {
        ms: u64,
    },
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct StreamReport {
    /// Of the oldest message. It equals `next_offset` if there is none.
    pub first_offset: u64,
    /// The offset after the last message that is committed.
    pub next_offset: u64,
    /// How many consumer tags it keeps an offset for.
    pub stored_offsets: usize,
}

/// How far a consumer has read.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct StreamProgress {
    /// The next that it reads.
    pub offset: u64,
    /// How many committed messages there are from that one on.
    pub lag: u64,
}

/// Where a message is in its stream.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct StreamPlace {
    pub offset: u64,
    /// Milliseconds since the Unix epoch.
    pub arrived_at_ms: u64,
}
