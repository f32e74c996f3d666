//! Events that a step can wait for, and that a campaign counts, so that its blind spots show.

use crate::field::words;

words! {
    Mark {
        Founded "founded",
        FoundedWithData "founded-with-data",
        Joined "joined",
        Elected "elected",
        BrokerStarted "broker-started",
        Serving "serving",
        Failover "failover",
        LeaseLapsed "lease-lapsed",
        BrokerDropped "broker-dropped",
        BrokerStopped "broker-stopped",
        TwoBrokers "two-brokers",
        Committed "committed",
        UnansweredKept "unanswered-kept",
        UnansweredUndone "unanswered-undone",
        Checkpoint "checkpoint",
        PageRead "page-read",
        Reread "reread",
        LogCreated "log-created",
        LogRead "log-read",
        LogSynced "log-synced",
        LogTruncated "log-truncated",
        LogDeleted "log-deleted",
        LogDamaged "log-damaged",
        FileRenamed "file-renamed",
        FileDeleted "file-deleted",
        FileSynced "file-synced",
        Copying "copying",
        CopyWritten "copy-written",
        CopyInstalled "copy-installed",
        Repaired "repaired",
        DiskFull "disk-full",
        DiskHangs "disk-hangs",
        DiskFailed "disk-failed",
        Damaged "damaged",
        Wiped "wiped",
        EndLost "end-lost",
        Relocated "relocated",
        Healed "healed",
        Members "members",
        Added "added",
        Returned "returned",
        Removed "removed",
        HandedOver "handed-over",
        HandoverRefused "handover-refused",
        Terminated "terminated",
        Upgraded "upgraded",
        Converted "converted",
        ConversionRefused "conversion-refused",
        OwnClock "own-clock",
        InheritedClock "inherited-clock",
        Calm "calm",
        Redelivered "redelivered",
        UnconfirmedSurvived "unconfirmed-survived",
        OffsetInherited "offset-inherited",
        KeyInherited "key-inherited",
        PauseInherited "pause-inherited",
    }
}

/// A set of marks.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Marks(u64);

impl Marks {
    pub(crate) fn insert(&mut self, mark: Mark) {
        self.0 |= 1 << mark as u32;
    }

    pub fn contains(self, mark: Mark) -> bool {
        self.0 & 1 << mark as u32 != 0
    }
}
