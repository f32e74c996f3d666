//! What can be due.

use crate::scenario::site::Node;

/// Each is only a reason to look: whoever it wakes knows whether anything is really due.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Wake {
    Script,
    /// The operator asks for reports, and a moment later they are judged.
    Poll,
    Judge,
    Operator(Node),
    /// A broker starts, has a deadline, or gets an answer from its host.
    Machine(Node),
    Disk(Node),
    /// One end of a connection.
    Readable(usize),
    Writable(usize),
    /// A partition ends.
    Healed,
    Client(usize),
}

pub(super) type Scheduler = leveret_sim_kit::Scheduler<Wake>;
