//! Hiding a deliberate crash from the host.

use core::mem;

use crate::host::Action;

/// The disk finishes what the old store had asked of it, unheard,
/// before the new one asks for anything.
#[derive(Debug, Default)]
pub(crate) struct Seam {
    in_flight: usize,
    is_stale: bool,
    was_ready: bool,
}

impl Seam {
    pub fn crash(&mut self) {
        self.is_stale = self.in_flight > 0;
    }

    /// The next of the store's actions that the host should see.
    pub fn pass(&mut self, mut poll: impl FnMut() -> Option<Action>) -> Option<Action> {
        while !self.is_stale {
            match poll()? {
                Action::Ready if mem::replace(&mut self.was_ready, true) => {}
                action => {
                    self.in_flight += usize::from(matches!(action, Action::Disk { .. }));
                    return Some(action);
                }
            }
        }
        None
    }

    /// Notes a reply from the disk, and says whether it is for the current store.
    pub fn admit_reply(&mut self) -> bool {
        self.in_flight -= 1;
        let is_stale = self.is_stale;
        self.is_stale &= self.in_flight > 0;
        !is_stale
    }
}
