//! One virtual TCP connection.
//!
//! The fault model: bytes arrive in order and intact, but late and cut anywhere. The broker's
//! writes may be short. A client may stop reading, and then no socket buffer takes any more output.
//! A socket may be reset at any byte, losing all that is in flight either way, or go half open,
//! with the client gone and the broker not told.

use crate::scenario::op::Link;

/// Beyond this many waiting bytes a tiny read or write size is relaxed, to keep runs short.
const EXACT_BYTES: usize = 512;

/// The broker's end. The bytes themselves are in the recording; these are offsets into them.
#[derive(Debug, Default)]
pub(super) struct Socket {
    pub link: Link,
    /// How much of the client's stream has reached this end, and how much the core has been fed.
    pub arrived: usize,
    pub fed: usize,
    /// Where the last frame ends that the core has taken, and the last that a script has read.
    pub taken: usize,
    pub read_frames_end: usize,
    /// How much of the core's output has been written.
    pub written: usize,
    /// The core has stopped reading.
    pub paused: bool,
    /// The client reads nothing before this time.
    pub stalled_until_ms: Option<u64>,
    /// The socket is reset when the core has been fed this much.
    pub reset_at: Option<usize>,
    pub hung_up: bool,
    pub half_open: bool,
    /// The core has forgotten the connection.
    pub gone: bool,
    pub read_scheduled: bool,
    pub write_scheduled: bool,
}

impl Socket {
    pub fn delay_ms(&self) -> u64 {
        self.link.delay.into()
    }

    /// The offset at which the next read ends.
    pub fn read_end(&self) -> usize {
        let available = self.arrived.min(self.reset_at.unwrap_or(usize::MAX));
        self.fed + piece(available - self.fed, self.link.read)
    }

    /// The offset at which the next write ends, when the output ends at `output_end`.
    pub fn write_end(&self, output_end: usize) -> usize {
        self.written + piece(output_end - self.written, self.link.write)
    }

    /// Whether a read would now fail or find the end of the stream.
    pub fn is_broken(&self) -> bool {
        self.reset_at == Some(self.fed) || self.hung_up && self.fed == self.arrived
    }
}

fn piece(waiting: usize, limit: Option<u32>) -> usize {
    match limit.map(|limit| limit.max(1) as usize) {
        None => waiting,
        Some(limit) if waiting > EXACT_BYTES => waiting.min(limit + waiting / 4),
        Some(limit) => waiting.min(limit),
    }
}
