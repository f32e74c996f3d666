//! The persistent sessions whose end is not committed yet.
//!
//! A client must not hear that its session is gone while a crash could still bring that back. It would
//! start its packet ids anew, and the old session would take new messages for repeats.

use alloc::collections::BTreeMap;

use super::record::ClientKey;
use crate::engine::Engine;
use crate::log::LogIndex;

#[derive(Debug, Default)]
pub(super) struct RecentEnds {
    indexes: BTreeMap<ClientKey, LogIndex>,
    /// What was committed when the older ones were last removed.
    committed: LogIndex,
}

impl RecentEnds {
    pub fn add(&mut self, key: &ClientKey, engine: &mut Engine) {
        if self.committed != engine.log().committed() {
            self.committed = engine.log().committed();
            self.indexes.retain(|_, index| *index > self.committed);
        }
        let index = engine.commit();
        if index > self.committed {
            self.indexes.insert(key.clone(), index);
        }
    }

    /// What the answer to a CONNECT must wait for.
    pub fn index_of(&self, key: &ClientKey) -> LogIndex {
        self.indexes.get(key).copied().unwrap_or_default()
    }
}
