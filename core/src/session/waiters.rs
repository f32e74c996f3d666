//! The sessions that wait for the engine, other than publishers at the gate.

use alloc::collections::BTreeSet;
use alloc::vec::Vec;
use core::mem;

use crate::ids::SessionId;

#[derive(Debug, Default)]
pub(super) struct Waiters {
    /// Those that the next reply from the disk, or the next slice of work, may let go on.
    for_disk: BTreeSet<SessionId>,
    /// One of them waits for work that needs no disk.
    pub wants_tick: bool,
    /// Those on which the broker has closed something, and that may have been stalled.
    interrupted: Vec<SessionId>,
}

impl Waiters {
    pub fn wait_for_disk(&mut self, id: SessionId) {
        self.for_disk.insert(id);
    }

    pub fn remove(&mut self, id: SessionId) {
        self.for_disk.remove(&id);
    }

    pub fn take_for_disk(&mut self) -> BTreeSet<SessionId> {
        mem::take(&mut self.for_disk)
    }

    pub fn interrupt(&mut self, id: SessionId) {
        self.interrupted.push(id);
    }

    pub fn take_interrupted(&mut self) -> Vec<SessionId> {
        mem::take(&mut self.interrupted)
    }
}
