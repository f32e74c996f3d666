//! The lease, which keeps two nodes from serving at once. Durability never depends on it.
//!
//! A leader may serve for a while after it has asked a majority to confirm it. One of that majority must
//! later vote for any successor, so the successor waits as long, counted from its win.

use crate::consensus::Consensus;
use crate::state::Change;

const LEASE_MS: u64 = 500;
const RENEW_MS: u64 = 100;
/// For clocks that run at different rates, and for bytes that were just about to be written.
const MARGIN_MS: u64 = 50;

#[derive(Debug)]
pub(super) struct Lease {
    /// When all earlier leases have ended.
    start_ms: u64,
    until_ms: u64,
    renew_ms: u64,
}

impl Lease {
    pub fn new(consensus: &Consensus, now_ms: u64) -> Self {
        // A broker gets a lease only after it has committed a change, so none has had one since a `Resign`.
        let entries = consensus.entries();
        let mut changes =
            (entries.first_index()..=entries.last_index()).rev().map(|it| &entries.get(it).change);
        let last = changes.find(|it| !matches!(it, Change::Nothing | Change::Members(_)));
        let wait_ms = if last == Some(&Change::Resign) { 0 } else { LEASE_MS + MARGIN_MS };
        Self { start_ms: now_ms + wait_ms, until_ms: 0, renew_ms: 0 }
    }

    pub fn renew(&mut self, consensus: &mut Consensus, now_ms: u64) {
        if self.renew_ms <= now_ms && consensus.is_established() {
            self.renew_ms = now_ms + RENEW_MS;
            consensus.confirm_lead(now_ms);
        }
    }

    pub fn note_confirmed(&mut self, since_ms: u64) {
        self.until_ms = self.until_ms.max(since_ms + LEASE_MS);
    }

    pub fn has_started(&self, now_ms: u64) -> bool {
        self.start_ms <= now_ms
    }

    /// `None` if the node may not serve now.
    pub fn until_ms(&self, now_ms: u64) -> Option<u64> {
        (self.has_started(now_ms) && now_ms < self.until_ms).then_some(self.until_ms)
    }
}
