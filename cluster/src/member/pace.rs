//! Whether a node keeps up with its leader. Under load it is always a little behind, so that is judged by time.

use crate::consensus::Consensus;
use crate::peers::Peers;

/// A node has caught up if it has applied all that was committed so long ago.
const CAUGHT_UP_MS: u64 = 3_000;

#[derive(Debug, Default)]
pub(super) struct Pace {
    /// A commit index that it has not reached yet, and when the leader had that.
    target: Option<(u64, u64)>,
    /// That time, for the last that it has reached.
    reached_ms: Option<u64>,
}

impl Pace {
    /// `latest` is a commit index of the leader's, with its time.
    pub fn note(&mut self, applied_index: u64, latest: Option<(u64, u64)>) {
        for _ in 0..2 {
            if let Some((_, at_ms)) = self.target.take_if(|it| it.0 <= applied_index) {
                self.reached_ms = Some(at_ms);
            }
            self.target = self.target.or(latest);
        }
    }

    pub fn is_caught_up(&self, now_ms: u64) -> bool {
        self.reached_ms.is_some_and(|ms| now_ms < ms + CAUGHT_UP_MS)
    }
}

/// The leader's commit index, and when it had that.
pub(super) fn leader_commit(
    consensus: &Consensus,
    peers: &Peers,
    now_ms: u64,
) -> Option<(u64, u64)> {
    if consensus.is_established() {
        return Some((consensus.commit_index(), now_ms));
    }
    let peer = peers.get(consensus.leader()?)?;
    Some((peer.hello.commit_index?, peer.heard_ms))
}
