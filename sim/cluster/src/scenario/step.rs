//! The steps of a scenario. Only `wait` and `await` take time: clients go on by themselves, and each
//! fault ends by itself.

use leveret_mqtt_sim::topics::{LAST_FILTER, LAST_TOPIC};
pub use leveret_sim_kit::disk::{DamageKind, Target};
use leveret_sim_kit::{steps, words};

use super::nodes::{Nodes, Who};
use crate::marks::Mark;

const MAX_MS: u32 = 600_000;

words! {
    /// Where a message is published.
    Route {
        Plain "plain",
        Quorum "quorum",
        Ranked "ranked",
        /// To the three above.
        Fanout "fanout",
        /// To a queue with a TTL, and from there to `dead`.
        Expiring "expiring",
        /// To a delayed exchange, and from there to `late`.
        Delayed "delayed",
        Stream "stream",
        /// With this and the next two, a message has a key, and is sent again until it is confirmed.
        /// Here the stream drops duplicates.
        StreamOnce "stream-once",
        /// To `unique`, which drops duplicates.
        QueueOnce "queue-once",
        /// To an exchange that drops duplicates, and from there to `unique`.
        ExchangeOnce "exchange-once",
    }
}

impl Route {
    /// Those that every run has.
    pub(crate) const COMMON: &[Self] = Self::ALL.split_at(Self::Stream as usize).0;

    /// Where its messages can be consumed.
    pub(crate) fn queues(self) -> &'static [Queue] {
        match self {
            Self::Plain => &[Queue::Plain],
            Self::Quorum => &[Queue::Quorum],
            Self::Ranked => &[Queue::Ranked],
            Self::Fanout => &[Queue::Plain, Queue::Quorum, Queue::Ranked],
            Self::Expiring => &[Queue::Dead],
            Self::Delayed => &[Queue::Late],
            Self::Stream | Self::StreamOnce => &[Queue::Stream],
            Self::QueueOnce | Self::ExchangeOnce => &[Queue::Unique],
        }
    }

    pub(crate) fn deduplicates(self) -> bool {
        matches!(self, Self::StreamOnce | Self::QueueOnce | Self::ExchangeOnce)
    }
}

words! {
    /// The queues that can have consumers.
    Queue {
        Plain "plain",
        Quorum "quorum",
        Ranked "ranked",
        Dead "dead",
        Late "late",
        Stream "stream",
        Unique "unique",
    }
}

impl Queue {
    /// Those that every run has. The others exist only if a step uses them.
    pub(crate) const COMMON: &[Self] = Self::ALL.split_at(Self::Stream as usize).0;
}

words! {
    /// Where a consumer of the stream begins, each time that it connects.
    Start {
        First "first",
        Last "last",
        Next "next",
        /// After the last offset that it got.
        Own "own",
        /// At the offset that the broker has stored. All such consumers share one tag.
        Tracked "tracked",
    }
}

steps! {
    "wait" Wait { ms: u32 = 1_000; 0..=MAX_MS, }
    /// Waits for a mark, or gives up after `ms`.
    "await" Await {
        mark: Mark = Mark::Serving,
        skip: u32 = 0,
        ms: u32 = 5_000; 0..=MAX_MS,
    }

    /// A client that publishes, and reconnects, until `count` messages are confirmed.
    "publish" Publish {
        to: Route = Route::Plain,
        via: Who = Who::Leader,
        count: u32 = 1; 1..=100_000,
        /// The pause after each `burst` of messages.
        every_ms: u32 = 0; 0..=MAX_MS,
        burst: u32 = 1; 1..=1_000,
        bytes: u32 = 8; 4..=1 << 20,
        transient: bool = false,
        /// Each burst is a transaction, whose messages take the common routes in turn.
        tx: bool = false,
    }
    /// A client that consumes, and reconnects, until it has acked `count` messages.
    "consume" Consume {
        from: Queue = Queue::Plain,
        via: Who = Who::Leader,
        count: u32 = 100_000; 1..=100_000,
        prefetch: u32 = 10; 1..=1_000,
        /// How long it holds what it gets.
        hold_ms: u32 = 0; 0..=MAX_MS,
        /// It requeues one delivery in so many.
        nack: u32 = 0,
        /// It acks in transactions, each with a publish.
        tx: bool = false,
        start: Start = Start::First,
    }
    /// A client that pauses and resumes a queue in turn, until `count` requests are answered.
    "pause" Pause {
        queue: Queue = Queue::Plain,
        via: Who = Who::Leader,
        count: u32 = 1; 1..=1_000,
        every_ms: u32 = 0; 0..=MAX_MS,
        /// It begins with a resume.
        resume: bool = false,
    }
    /// A client that makes and deletes queues, users and policies.
    "define" Define {
        via: Who = Who::Leader,
        count: u32 = 1; 1..=1_000,
        every_ms: u32 = 0; 0..=MAX_MS,
    }
    /// An MQTT client with an id of its own, which reconnects until the run ends. A run takes the first five.
    "device" Device {
        /// The protocol level: 3 is MQTT 3.1, and 4 is 3.1.1.
        version: u32 = 4; 3..=5,
        /// Its sessions end with their connections. Otherwise they never expire.
        clean: bool = false,
        /// That of its subscription, its messages and its will.
        qos: u32 = 2; 0..=2,
        subscribes: bool = false,
        /// Filters and topics have the numbers that MQTT's simulator gives them. By default, all match.
        filter: u32 = 0; 0..=LAST_FILTER,
        /// How long it takes over each ack.
        hold_ms: u32 = 0; 0..=2_000,
        /// 0 is no limit.
        receive_max: u32 = 0; 0..=1_000,
        topic: u32 = 0; 0..=LAST_TOPIC,
        /// It publishes so many bursts, with a pause after each. Those of a time without a connection wait.
        bursts: u32 = 0; 0..=10_000,
        burst: u32 = 1; 1..=1_000,
        every_ms: u32 = 100; 0..=MAX_MS,
        bytes: u32 = 8; 0..=20_000,
        retain: bool = false,
        will: bool = false,
        will_topic: u32 = 0; 0..=LAST_TOPIC,
    }
    /// The `nth` device loses its connection with all that it has sent last, and is away for `ms`.
    "unplug" Unplug { nth: u32 = 0, ms: u32 = 0; 0..=MAX_MS, }

    /// No bytes pass between `node` and `from`. With `mute` only those of `node` are held up, and with
    /// `deaf` only those for it.
    "cut" Cut {
        node: Nodes = Who::Leader.into(),
        from: Nodes = Who::All.into(),
        mute: bool = false,
        deaf: bool = false,
        ms: u32 = 3_000; 0..=MAX_MS,
    }
    "delay" Delay {
        node: Nodes = Who::Leader.into(),
        by_ms: u32 = 200; 0..=MAX_MS,
        ms: u32 = 3_000; 0..=MAX_MS,
    }
    /// Each of the node's links is reset with a chance of one in `odds`.
    "reset" Reset { node: Nodes = Who::Leader.into(), odds: u32 = 1; 1..=100, }

    /// In this and the next three, the process starts again after `ms`.
    "kill" Kill { node: Nodes = Who::Leader.into(), ms: u32 = 0; 0..=MAX_MS, }
    /// With a `luck` of 0, all that was not synced is lost.
    "power-cut" PowerCut {
        node: Nodes = Who::Leader.into(),
        luck: u32 = 0,
        ms: u32 = 0; 0..=MAX_MS,
    }
    "terminate" Terminate {
        node: Nodes = Who::Leader.into(),
        upgrade: bool = false,
        ms: u32 = 0; 0..=MAX_MS,
    }
    "wipe" Wipe { node: Who = Who::Leader, ms: u32 = 0; 0..=MAX_MS, }
    "freeze" Freeze { node: Nodes = Who::Leader.into(), ms: u32 = 3_000; 0..=MAX_MS, }
    "clock" Clock { node: Nodes = Who::Leader.into(), by_ms: u32 = 3_600_000, back: bool = false, }

    "disk-slow" DiskSlow {
        node: Nodes = Who::Leader.into(),
        by_ms: u32 = 200; 0..=MAX_MS,
        ms: u32 = 3_000; 0..=MAX_MS,
    }
    "disk-hang" DiskHang { node: Nodes = Who::Leader.into(), ms: u32 = 3_000; 0..=MAX_MS, }
    "disk-full" DiskFull {
        node: Nodes = Who::Leader.into(),
        free: u32 = 0,
        ms: u32 = 3_000; 0..=MAX_MS,
    }
    /// One request fails, after so many others.
    "disk-error" DiskError { node: Who = Who::Leader, after: u32 = 0; 0..=1_000, }
    /// Damages the `nth` file of a kind.
    "damage" Damage {
        node: Who = Who::Leader,
        kind: DamageKind = DamageKind::Flip,
        file: Target = Target::Data,
        nth: u32 = 0,
        at: u32 = 0,
    }

    /// A follower's log loses its last bytes, which passes for a torn write. Only a leader can tell, so it
    /// happens only in a calm cluster, and the next step waits until the follower has healed.
    "lose-end" LoseEnd { node: Who = Who::Next, bytes: u32 = 100, }
    /// The node is killed, and starts at another address.
    "relocate" Relocate { node: Nodes = Who::Next.into(), ms: u32 = 0; 0..=MAX_MS, }

    /// With `to=all`, the leader chooses.
    "handover" Handover { to: Who = Who::All, }
    /// The operator goes on asking for this and the next until it is done.
    "add" Add {
        /// How long after the node's start it first asks.
        after_ms: u32 = 0; 0..=MAX_MS,
        /// If a machine has been removed, that one comes back, with its old directory.
        again: bool = false,
    }
    /// The machine is switched off `ms` after it has been removed.
    "remove" Remove { node: Who = Who::Next, ms: u32 = 0; 0..=MAX_MS, }
    /// The single node has the cluster's flags from its next start on.
    "found" Found { killed: bool = false, }
    /// All machines are lost but this one, which becomes a single node. No further step is taken.
    "convert" Convert {
        node: Who = Who::Leader,
        /// If not 0, the power fails after so many requests, and the conversion is run again.
        cut_after: u32 = 0,
        luck: u32 = 0,
    }
}
