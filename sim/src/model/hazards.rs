//! Situations in which released brokers have had bugs. The model notes those that a run meets, so
//! that a test can require the seeds to meet them all.

use std::cell::{Cell, RefCell};

use super::features::Pairs;

macro_rules! hazards {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// A situation in which some broker has had a bug.
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum Hazard { $($(#[$doc])* $name,)* }

        impl Hazard {
            /// Every hazard.
            pub const ALL: &[Self] = &[$(Self::$name),*];
        }
    };
}

hazards! {
    /// A message that has a dead-letter route expired before the broker had recovered.
    ExpiredWhileDown,
    /// A restart finds a queue with messages that came after an earlier restart found all of its
    /// old ones acknowledged.
    AcksOlderThanMessages,
    /// A message is delivered with a count that a restart has kept.
    CountAcrossRestart,
    /// The broker dies while a durable, exclusive queue is bound to a durable exchange.
    ExclusiveBindingAtRestart,
    /// A publish is refused while an earlier one on its channel waits for its confirm.
    NackBehindPendingAck,
    /// A channel ends with deliveries that have two reasons to go back: their consumer's end,
    /// and an open transaction's.
    TwoWaysToRequeue,
    /// A delivery is rejected after its consumer was cancelled.
    RejectAfterCancel,
    /// A purge finds a message that was requeued.
    PurgeOfRequeued,
    /// A message expires that is due sooner than the delivered one that was ahead of it.
    NewHeadExpiresSooner,
    /// A queue is used after it would have expired, had no earlier use renewed it.
    LeaseRenewed,
    /// A dead letter would make a cycle in some of its destinations and not in others.
    CycleForSomeDestinations,
    /// A dead letter arrives while another of its queue is held.
    DeadLetterPassesHeldOne,
    /// A dead letter is delivered that died in two ways within one second.
    DeathsInOneSecond,
    /// A change of prefetch gives room to a consumer that messages wait for.
    PrefetchRaised,
    /// A single active consumer leaves waiting messages to its successor.
    HandoverWithBacklog,
    /// A delivery is settled after its queue was replaced by another of the same name.
    QueueNamesake,
    /// A delivery is settled after its consumer was replaced by another with the same tag.
    ConsumerNamesake,
    /// A connection with an exclusive queue ends after its client has opened another.
    ConnectionNamesake,
    /// Memory and disk are measured after more was published than a journal holds, and is gone.
    Churn,
    /// A publisher's connection is lost while it is blocked.
    BlockedConnectionDies,
    /// A reader of a stream goes on after retention has dropped what it was to read next.
    RetentionOvertakesReader,
    /// A message is dropped for a key that came before a restart.
    RetryAfterRestart,
}

/// The hazards, and the pairs of features, that a run has met. A checker may note one too.
#[derive(Debug, Clone, Default)]
pub(crate) struct Hazards {
    met: Cell<u32>,
    pub pairs: RefCell<Pairs>,
}

impl Hazards {
    pub fn note(&self, hazard: Hazard, is_met: bool) {
        self.met.update(|met| met | u32::from(is_met) << hazard as u32);
    }

    pub fn has(&self, hazard: Hazard) -> bool {
        self.met.get() & 1 << hazard as u32 != 0
    }
}
