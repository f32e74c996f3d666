//! Why messages have left queues without being consumed.

use core::ops::AddAssign;

/// Why a message left a queue, or never entered it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Discard {
    Rejected,
    Expired,
    MaxLength,
    DeliveryLimit,
    /// The queue was full, and its overflow is `reject-publish`.
    Refused,
    /// A dead letter would have entered a queue from which it was dead-lettered before.
    Cycle,
    /// A dead letter, or a delayed message that was due, matched no queue.
    NoRoute,
    /// Every queue that it matched refused it.
    TargetFull,
    /// Its queue was deleted by `x-expires`.
    QueueExpired,
    QueueDeleted,
    Purged,
    /// It could not be read from the disk.
    Damaged,
    /// A queue or an exchange had taken a message with the same key.
    Duplicate,
}

impl Discard {
    pub const ALL: [Self; 13] = [
        Self::Rejected,
        Self::Expired,
        Self::MaxLength,
        Self::DeliveryLimit,
        Self::Refused,
        Self::Cycle,
        Self::NoRoute,
        Self::TargetFull,
        Self::QueueExpired,
        Self::QueueDeleted,
        Self::Purged,
        Self::Damaged,
        Self::Duplicate,
    ];

    /// The reasons for which a message can be dead-lettered.
    pub const DEATHS: [Self; 4] =
        [Self::Rejected, Self::Expired, Self::MaxLength, Self::DeliveryLimit];

    /// As the API and the metrics give it. The first four are the words of `x-death`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Rejected => "rejected",
            Self::Expired => "expired",
            Self::MaxLength => "maxlen",
            Self::DeliveryLimit => "delivery_limit",
            Self::Refused => "refused",
            Self::Cycle => "cycle",
            Self::NoRoute => "no_route",
            Self::TargetFull => "target_full",
            Self::QueueExpired => "queue_expired",
            Self::QueueDeleted => "queue_deleted",
            Self::Purged => "purged",
            Self::Damaged => "damaged",
            Self::Duplicate => "duplicate",
        }
    }
}

/// Counts by reason, from the broker's start.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Discards {
    dropped: [u64; Discard::ALL.len()],
    dead_lettered: [u64; Discard::DEATHS.len()],
}

impl Discards {
    /// The messages that are gone for this reason.
    pub fn dropped(&self, reason: Discard) -> u64 {
        self.dropped[reason as usize]
    }

    /// The messages that died for this reason, and that another queue has taken.
    pub fn dead_lettered(&self, reason: Discard) -> u64 {
        self.dead_lettered.get(reason as usize).copied().unwrap_or(0)
    }

    pub fn count_dropped(&mut self, reason: Discard, count: u64) {
        self.dropped[reason as usize] += count;
    }

    /// `reason` is one of [`Discard::DEATHS`].
    pub fn count_dead_lettered(&mut self, reason: Discard) {
        self.dead_lettered[reason as usize] += 1;
    }
}

impl AddAssign for Discards {
    fn add_assign(&mut self, other: Self) {
        let sums = self.dropped.iter_mut().chain(&mut self.dead_lettered);
        sums.zip(other.dropped.iter().chain(&other.dead_lettered)).for_each(|(sum, it)| *sum += it);
    }
}
