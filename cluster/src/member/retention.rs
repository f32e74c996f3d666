//! How much of the log to keep for members that lag.

use std::collections::BTreeMap;

use crate::consensus::Consensus;
use crate::context::Context;
use crate::membership::NodeId;
use crate::peers::Peers;
use crate::state::State;

#[derive(Debug, Default)]
pub(super) struct Retention {
    /// What each member has last said that it has applied.
    applied_by: BTreeMap<NodeId, u64>,
}

impl Retention {
    /// `state` is what this node has applied.
    pub fn trim(
        &mut self,
        consensus: &mut Consensus,
        state: &State,
        peers: &Peers,
        cx: &mut Context,
    ) {
        let known = std::mem::take(&mut self.applied_by);
        let applied = |id| peers.hello(id).map(|it| it.applied_index).or(known.get(&id).copied());
        self.applied_by =
            consensus.membership().ids().map(|id| (id, applied(id).unwrap_or(0))).collect();
        let shared_index = self.applied_by.values().copied().min().unwrap_or(0);
        let retained_bytes = if cx.is_short_of_space() { 0 } else { cx.config.retained_bytes };
        let (entries, writer) = consensus.log_mut();
        // Raft's snapshot must not be older than the start of the log.
        entries.set_snapshot(state);
        while writer.trim(shared_index, retained_bytes, entries, cx) {}
    }
}
