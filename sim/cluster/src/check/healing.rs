//! A sound majority serves, a cluster without faults keeps its leader, and what a node holds is bounded.

use leveret_cluster::{Refusal, Status};
use leveret_sim_kit::{Verdict, require};

use crate::scenario::settings::Settings;

const CHECKER: &str = "healing";

/// How long a sound majority may take to serve: a leader gives up on its disk after 5 s, a link is
/// given up after 3 s, and some elections fail.
const RECOVERY_MS: u64 = 15_000;
const STOP_MS: u64 = 2_000;
/// How long after a fault its effects may still begin, and how long all must then have been well.
const AFTERMATH_MS: u64 = 4_000;
const WELL_MS: u64 = 500;
/// What frames, records and small messages add to a bound.
const OVERHEAD_BYTES: u64 = 16_000;

pub(crate) struct Healing {
    settings: Settings,
    disturbed_until_ms: Option<u64>,
    well_since_ms: Option<u64>,
    is_calm: bool,
    /// The last time at which the cluster served, or could not be expected to.
    excused_ms: u64,
    /// The largest write of any broker. Each bound admits one whole entry.
    pub largest_entry_bytes: u64,
}

/// How the cluster is at one moment.
pub(crate) struct Health {
    /// Enough voters have no fault, nor any between them.
    pub has_sound_majority: bool,
    /// A broker has a lease, and had all answers to what it asked before this time.
    pub served_ms: Option<u64>,
    /// Every member runs, votes, is intact and has caught up.
    pub is_well: bool,
    /// The size of the largest data directory.
    pub data_bytes: u64,
}

impl Healing {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            disturbed_until_ms: None,
            well_since_ms: None,
            is_calm: false,
            excused_ms: 0,
            largest_entry_bytes: 0,
        }
    }

    /// Whether nothing excuses an election, a lapse of the lease or an unclean handover.
    pub fn is_calm(&self) -> bool {
        self.is_calm
    }

    pub fn disturb(&mut self, now_ms: u64, for_ms: u64) {
        self.disturbed_until_ms = self.disturbed_until_ms.max(Some(now_ms + for_ms));
        (self.is_calm, self.well_since_ms, self.excused_ms) = (false, None, now_ms);
    }

    /// The time to move so many bytes in these settings' small steps.
    fn transfer_ms(&self, data_bytes: u64) -> u64 {
        let Settings { chunk_bytes, window_bytes, link_ms, disk_ms, .. } = self.settings;
        data_bytes / u64::from(chunk_bytes.min(window_bytes))
            * u64::from(2 * link_ms + 4 * disk_ms + 4)
    }

    pub fn patience_ms(&self, data_bytes: u64) -> u64 {
        RECOVERY_MS + self.transfer_ms(data_bytes)
    }

    /// For a node that has been told to stop, with no fault near.
    pub fn check_stop(&self, node: &str, waited_ms: u64, data_bytes: u64) -> Verdict {
        require!(
            waited_ms <= STOP_MS + self.transfer_ms(data_bytes),
            "Without a fault, a node soon stops, however busy the cluster is",
            "{node} still runs after {waited_ms} ms"
        );
        Ok(())
    }

    pub fn poll(&mut self, now_ms: u64, health: &Health) -> Verdict {
        require!(
            !self.is_calm || health.served_ms.is_some(),
            "Without a fault, the leader goes on serving",
            "nobody serves"
        );
        let is_well = health.is_well && health.served_ms.is_some();
        self.well_since_ms = is_well.then(|| self.well_since_ms.unwrap_or(now_ms));
        self.is_calm |= self.well_since_ms.is_some_and(|it| it + WELL_MS <= now_ms)
            && self.disturbed_until_ms.is_none_or(|it| it + AFTERMATH_MS <= now_ms);

        let excused_ms = if health.has_sound_majority { health.served_ms } else { Some(now_ms) };
        self.excused_ms = self.excused_ms.max(excused_ms.unwrap_or(0));
        require!(
            now_ms - self.excused_ms <= self.patience_ms(health.data_bytes),
            "A sound majority soon serves",
            "none has for {} ms",
            now_ms - self.excused_ms
        );
        Ok(())
    }

    pub fn check_election(&self, node: &str) -> Verdict {
        require!(!self.is_calm, "No election happens without a fault", "{node} has won one");
        Ok(())
    }

    pub fn check_link(&self, node: &str, bytes: u64) -> Verdict {
        let Settings { window_bytes, chunk_bytes, .. } = self.settings;
        let bound = 2 * (u64::from(window_bytes + chunk_bytes) + self.largest_entry_bytes);
        let bound = bound + 4 * OVERHEAD_BYTES;
        require!(
            bytes <= bound,
            "A link's buffer is bounded",
            "{node} has {bytes} bytes of {bound}"
        );
        Ok(())
    }

    /// For a node at rest.
    pub fn check_sizes(&self, status: &Status, log_bytes: u64) -> Verdict {
        let Settings { sync_bytes, retained_bytes, segment_bytes, window_bytes, .. } =
            self.settings;
        let (name, cached_bytes) = (&status.name, status.cached_bytes);
        let batch_bytes = u64::from(window_bytes) + self.largest_entry_bytes;
        let bound = 2 * batch_bytes + OVERHEAD_BYTES;
        require!(
            cached_bytes <= bound,
            "The cache is bounded",
            "{name} has {cached_bytes} of {bound}"
        );
        let bound = u64::from(sync_bytes) + u64::from(retained_bytes) + OVERHEAD_BYTES;
        let bound = bound + 3 * (u64::from(segment_bytes) + batch_bytes);
        require!(
            log_bytes <= bound,
            "The log is bounded",
            "{name} has {log_bytes} bytes of {bound}"
        );
        Ok(())
    }
}

/// For a handover that no fault has come near.
pub(crate) fn check_handover(outcome: &Result<(), Refusal>) -> Verdict {
    require!(
        !matches!(outcome, Err(Refusal::HandoverFailed | Refusal::LostLead | Refusal::NotLeader)),
        "Without a fault, a handover succeeds",
        "the answer is {outcome:?}"
    );
    Ok(())
}

/// One of the things that must come about once all faults have ended.
pub(crate) fn check_settled(holds: bool, promise: &str, detail: impl Fn() -> String) -> Verdict {
    require!(holds, format!("Once faults have ended, {promise}"), "{}", detail());
    Ok(())
}
