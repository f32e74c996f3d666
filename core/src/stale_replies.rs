//! Hiding a deliberate crash from the host.
//!
//! The disk still answers the requests that were made before the crash. Those replies are
//! discarded, and the new store's requests are held back until the last of them has come.

use core::mem;

use crate::host::Action;

#[derive(Debug, Default)]
pub(crate) struct StaleReplies {
    in_flight: usize,
    /// The requests in flight were made before a crash.
    are_stale: bool,
    /// The host hears `Ready` only once.
    was_ready: bool,
}

impl StaleReplies {
    pub fn note_crash(&mut self) {
        self.are_stale = self.in_flight > 0;
    }

    /// The next of the engine's actions that the host should see.
    #[inline]
    pub fn next_action(&mut self, mut poll: impl FnMut() -> Option<Action>) -> Option<Action> {
        while !self.are_stale {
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

    /// Notes a reply from the disk, and says whether it must be discarded.
    pub fn note_reply(&mut self) -> bool {
        self.in_flight -= 1;
        let is_stale = self.are_stale;
        self.are_stale &= self.in_flight > 0;
        is_stale
    }
}
