//! What a frame or a management request can wait for, so that an event wakes only those that it
//! concerns. Replies wait for an index of the log instead, and publishers at the gate.

use crate::ids::QueueId;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Wait {
    /// The end of a read for this queue.
    Read(QueueId),
    /// The disk catching up with its writes, or turning out to be full.
    DiskBacklog,
    Recovery,
    /// The next slice of work.
    Tick,
}
