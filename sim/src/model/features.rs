//! The features that can take part in one operation on one message, and the pairs of them that a
//! run has met. Bugs hide where two features meet that seldom do.

use std::fmt;
use std::ops::BitOr;

use Feature::*;

macro_rules! features {
    ($($(#[$doc:meta])* $name:ident in $operations:expr,)*) => {
        /// An operation on a message, or something that bears on one.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
        #[non_exhaustive]
        pub enum Feature { $($(#[$doc])* $name,)* }

        impl Feature {
            pub(crate) const ALL: &[Self] = &[$(Self::$name),*];

            /// The operations in which it can take part.
            fn operations(self) -> &'static [Self] {
                match self { $(Self::$name => $operations,)* }
            }
        }
    };
}

pub(crate) const OPERATIONS: &[Feature] = &[
    Enqueue, Deliver, Ack, Requeue, Reject, Expire, Trim, Retry, DeadLetter, Purge, Inspect, Move,
    Restart,
];
const ARRIVING: &[Feature] = &[Enqueue];
const RECEIVING: &[Feature] = &[Deliver, Ack, Requeue, Reject];
const LATER: &[Feature] = OPERATIONS.split_at(1).1;
const IN_STREAMS: &[Feature] = &[Enqueue, Deliver, Trim, Inspect, Restart];

features! {
    /// A message enters a queue.
    Enqueue in &[Enqueue],
    /// It goes to a consumer, or answers a get.
    Deliver in &[Deliver],
    /// Its receiver acks it.
    Ack in &[Ack],
    /// Its receiver gives it back, or ends.
    Requeue in &[Requeue],
    /// Its receiver rejects it.
    Reject in &[Reject],
    /// Its time is up.
    Expire in &[Expire],
    /// A length limit or retention drops it.
    Trim in &[Trim],
    /// Its back-off ends.
    Retry in &[Retry],
    /// It leaves as a dead letter, or tries to.
    DeadLetter in &[DeadLetter],
    /// It is purged.
    Purge in &[Purge],
    /// An operator gets or browses it.
    Inspect in &[Inspect],
    /// An operator moves it.
    Move in &[Move],
    /// It survives the end of a broker.
    Restart in &[Restart],

    /// It was routed by a direct exchange other than the default one.
    Direct in ARRIVING,
    /// It was routed by a fanout exchange.
    Fanout in ARRIVING,
    /// It was routed by a topic exchange.
    Topic in ARRIVING,
    /// It was routed by a headers exchange.
    Headers in ARRIVING,
    /// It was routed by a consistent-hash exchange.
    Hash in ARRIVING,
    /// It passed a delayed exchange.
    Delayed in ARRIVING,
    /// It went on to an alternate exchange.
    Alternate in ARRIVING,
    /// It went from one exchange to another by a binding.
    ExchangeBinding in ARRIVING,
    /// It passed an exchange that deduplicates.
    DeduplicatingExchange in ARRIVING,
    /// Its publisher waits for a confirm.
    Confirms in ARRIVING,
    /// It is mandatory.
    Mandatory in ARRIVING,
    /// It is published, or received, on a transactional channel.
    Transaction in &[Enqueue, Deliver, Ack, Requeue, Reject],

    /// The message is persistent.
    Persistent in OPERATIONS,
    /// It has a priority.
    Priority in OPERATIONS,
    /// It has an `expiration`.
    Expiration in OPERATIONS,
    /// It has a `CC` or a `BCC` header.
    Copies in OPERATIONS,
    /// It is at least half a page.
    Large in OPERATIONS,
    /// It went to several queues.
    Shared in OPERATIONS,
    /// It is a dead letter, or has the headers of one.
    Dead in OPERATIONS,
    /// It has been requeued before.
    Redelivered in LATER,
    /// It has survived a restart before.
    Recovered in LATER,

    /// Its queue is exclusive.
    Exclusive in OPERATIONS,
    /// Its queue is auto-delete.
    AutoDelete in OPERATIONS,
    /// Its queue is a quorum queue.
    Quorum in OPERATIONS,
    /// Its queue has a message TTL.
    MessageTtl in OPERATIONS,
    /// Its queue expires.
    Expires in OPERATIONS,
    /// Its queue limits its number of messages.
    MaxLength in OPERATIONS,
    /// Its queue limits their size.
    MaxBytes in OPERATIONS,
    /// Its queue refuses what is over the limit.
    RejectPublish in OPERATIONS,
    /// Its queue has a dead-letter exchange.
    DeadLetterExchange in OPERATIONS,
    /// Its queue holds dead letters until they arrive.
    AtLeastOnce in OPERATIONS,
    /// Its queue has priorities.
    MaxPriority in OPERATIONS,
    /// Its queue has a single active consumer.
    SingleActive in OPERATIONS,
    /// Its queue has a delivery limit of its own.
    DeliveryLimit in OPERATIONS,
    /// Its queue has delayed retries.
    BackOff in OPERATIONS,
    /// Its queue deduplicates.
    Deduplication in OPERATIONS,
    /// Its queue is paused.
    Paused in OPERATIONS,
    /// Its queue is a stream.
    Stream in IN_STREAMS,
    /// That stream limits the age of its messages.
    MaxAge in IN_STREAMS,
    /// A policy applies to its queue.
    Policy in OPERATIONS,
    /// Its vhost has LavinMQ's rules.
    LavinMq in OPERATIONS,

    /// It is received by a get.
    Get in RECEIVING,
    /// It is received without an ack.
    NoAck in &[Deliver],
    /// Its consumer has a prefetch.
    Prefetch in RECEIVING,
    /// Its consumer's channel has one.
    SharedPrefetch in RECEIVING,
    /// Its consumer has a priority.
    ConsumerPriority in RECEIVING,
    /// Its consumer has a timeout for acks.
    AckTimeout in RECEIVING,
    /// Its reader has a filter.
    Filter in &[Deliver],
    /// The stream stores its reader's offset.
    Tracking in &[Deliver],
}

/// Features that could take part in the same operation, and yet exclude each other.
const CLASHES: &[(Feature, &[Feature])] = &[
    (Confirms, &[Transaction]),
    (Get, &[Prefetch, SharedPrefetch, ConsumerPriority, AckTimeout]),
    (Exclusive, &[Restart, Recovered, Inspect, Move]),
    (RejectPublish, &[Trim]),
    (Quorum, &[SharedPrefetch]),
    (Paused, &[Deliver, NoAck, Filter, Tracking]),
    (Stream, NOT_IN_STREAMS),
    (MaxAge, NOT_IN_STREAMS),
    (Filter, NOT_IN_STREAMS),
    (Tracking, NOT_IN_STREAMS),
];

const NOT_IN_STREAMS: &[Feature] = &[
    Redelivered,
    Exclusive,
    AutoDelete,
    Quorum,
    MessageTtl,
    Expires,
    RejectPublish,
    DeadLetterExchange,
    AtLeastOnce,
    MaxPriority,
    SingleActive,
    DeliveryLimit,
    BackOff,
    Get,
    NoAck,
    SharedPrefetch,
    ConsumerPriority,
];

/// A set of features.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Features(u64);

impl Features {
    /// Those features that come with `true`.
    pub fn of<const N: usize>(all: [(Feature, bool); N]) -> Self {
        Self(all.iter().fold(0, |bits, &(it, is_in)| bits | u64::from(is_in) << it as u32))
    }

    pub fn has(self, feature: Feature) -> bool {
        self.0 & 1 << feature as u32 != 0
    }

    pub fn iter(self) -> impl Iterator<Item = Feature> {
        let rests = std::iter::successors(Some(self.0), |bits| Some(bits & bits.wrapping_sub(1)));
        rests.map_while(|bits| Feature::ALL.get(bits.trailing_zeros() as usize).copied())
    }
}

impl BitOr for Features {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitOr<Feature> for Features {
    type Output = Self;

    fn bitor(self, feature: Feature) -> Self {
        Self(self.0 | 1 << feature as u32)
    }
}

/// Two features that can meet in one operation.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pair(pub(crate) Feature, pub(crate) Feature);

impl Pair {
    /// Every such pair.
    pub fn all() -> impl Iterator<Item = Self> {
        let with_later =
            |&first| Feature::ALL[first as usize + 1..].iter().map(move |&it| Self(first, it));
        Feature::ALL.iter().flat_map(with_later).filter(|it| it.can_meet())
    }

    fn can_meet(self) -> bool {
        self.0.operations().iter().any(|it| self.1.operations().contains(it)) && !self.clashes()
    }

    pub(crate) fn clashes(self) -> bool {
        let excludes = |a, b| CLASHES.iter().any(|it| it.0 == a && it.1.contains(&b));
        excludes(self.0, self.1) || excludes(self.1, self.0)
    }
}

impl fmt::Display for Pair {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}+{:?}", self.0, self.1)
    }
}

/// For each feature, those that it has met.
#[derive(Debug, Clone)]
pub(crate) struct Pairs([Features; Feature::ALL.len()]);

impl Default for Pairs {
    fn default() -> Self {
        Self([Features::default(); Feature::ALL.len()])
    }
}

impl Pairs {
    /// These have taken part in one operation.
    pub fn note(&mut self, features: Features) {
        features.iter().for_each(|it| self.0[it as usize].0 |= features.0);
    }

    pub fn has(&self, Pair(first, second): Pair) -> bool {
        self.0[first as usize].has(second)
    }
}
