//! What can be due.

/// Each is only a reason to look: whoever it wakes knows whether anything is really due.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Wake {
    Script,
    Poll,
    /// A machine's process starts, thaws or has a deadline.
    Machine(usize),
    Disk(usize),
    /// One end of a link.
    Link(usize),
    Client(usize),
    Devices,
}

pub(super) type Scheduler = leveret_sim_kit::Scheduler<Wake>;
