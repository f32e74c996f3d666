//! Names for rare branches, so that the simulator can tell which of them its seeds reach.
//!
//! Without the `marks` feature a mark compiles to nothing. Marks are written and never read by
//! the core, so they cannot change what it does.

macro_rules! marks {
    ($($name:ident,)*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum Mark {
            $($name,)*
        }

        #[cfg(feature = "marks")]
        pub const ALL: &[Mark] = &[$(Mark::$name,)*];

        #[cfg(feature = "marks")]
        impl Mark {
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$name => stringify!($name),)*
                }
            }
        }
    };
}

marks! {
    AccessRefused,
    AckTimedOut,
    AcksJoined,
    ActiveConsumerHandedOver,
    AddedToSnapshotEarly,
    AlternateExchangeUsed,
    AutoDeleteCascade,
    BackOffEnded,
    BatchCorrected,
    BatchYielded,
    BlobWrittenOnce,
    ChangesTakenBack,
    ChannelClosesCrossed,
    CheckpointTaken,
    ChosenMessageGone,
    CleanupSliced,
    CloseTimedOut,
    CommitForced,
    CommitSliced,
    ConnectionClosesCrossed,
    ConsumerFoundBlocked,
    ConsumerFoundNotAcking,
    ConsumerFoundSlow,
    ConsumerOrphaned,
    ConsumerParked,
    CorruptionRefused,
    DeadLetterCycleBroken,
    DeadLetterHeld,
    DeadLetterWaitedForRead,
    DeadLettersDeferred,
    DeadLettersPaused,
    DelayEnded,
    DeleteHeldForBackup,
    DeliveryLimitReached,
    DiscardedListRead,
    DiskFull,
    DiskSlow,
    DuplicateAtExchange,
    DuplicateAtQueue,
    EnvelopeReused,
    EventDropped,
    ExchangeCycle,
    FilesCompacted,
    FrameReassembled,
    GetWaitedForRead,
    HandshakeTimedOut,
    HeartbeatsMissed,
    IncidentForgotten,
    JournalSealed,
    KeyAddedToSnapshotEarly,
    KeyEvictedForMemory,
    ListMirrorRead,
    ListReadInReplay,
    ListStored,
    MessageShared,
    MethodHeldForSync,
    MoveStoppedAtTarget,
    MoveStoppedForDisk,
    OutputPagedOut,
    OvercountedListRead,
    PageLost,
    PageReadAgain,
    PageReopened,
    PageSalvaged,
    PageThinned,
    PublishRefused,
    PublisherWaited,
    PumpSliceEnded,
    PurgeAroundUnacked,
    QueueAwaitedReturns,
    QueueExpired,
    ReadBeforeWritten,
    ReadWaitedForMemory,
    RepliesUnread,
    ReplyQueueOpened,
    RequestWaitedForDisk,
    ReservationTimedOut,
    RollbackRestoredAcks,
    SearchOpenedList,
    SearchReachedLimit,
    SearchWaitedForRead,
    SessionWaitedForTurn,
    SettledAfterQueueDeleted,
    SnapshotSliced,
    StreamOffsetEvicted,
    StreamReaderWaitedForRead,
    StreamSeekWaitedForRead,
    StreamTrimReplayedOnDisk,
    StreamTrimmedUnread,
    SweptHard,
    TokenExpired,
    TokenRenewed,
    TornTail,
    TraceCopyDropped,
    TraceStepForgotten,
    UnackedShareReached,
}

#[cfg(feature = "marks")]
mod flags {
    use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

    use super::{ALL, Mark};

    static REACHED: [AtomicBool; ALL.len()] = [const { AtomicBool::new(false) }; ALL.len()];

    impl Mark {
        /// Whether any broker in this process has passed the mark.
        pub fn reached(self) -> bool {
            REACHED[self as usize].load(Relaxed)
        }

        pub(crate) fn hit(self) {
            if !self.reached() {
                REACHED[self as usize].store(true, Relaxed);
            }
        }
    }
}

#[cfg(not(feature = "marks"))]
impl Mark {
    #[inline(always)]
    pub(crate) fn hit(self) {}
}
