//! The fields of steps that take one of a few words.

use leveret_core::manage::{Fault, MessageState};

use crate::scenario::value::{Value, choice};

choice! {
    /// How the disk fails a scripted request.
    DiskFault {
        "none" None,
        "full" Full,
        "failed" Failed,
        "unreadable" Unreadable,
    }
}

choice! {
    /// What a consumer does with each delivery.
    Reaction {
        "hold" Hold,
        "ack" Ack,
        "reject" Reject,
        "requeue-once" RequeueOnce,
        "requeue" Requeue,
    }
}

choice! {
    /// Well-formed frames that break the protocol.
    BlunderKind {
        "stray-header" StrayHeader,
        "stray-body" StrayBody,
        "no-content" NoContent,
        "long-body" LongBody,
        "heartbeat" Heartbeat,
        "open-twice" OpenTwice,
        "unopened" Unopened,
        "server-method" ServerMethod,
        "truncated" Truncated,
        "wrong-class" WrongClass,
        "bad-properties" BadProperties,
        "channel-zero" ChannelZero,
        "connection-method" ConnectionMethod,
        "unknown-method" UnknownMethod,
        "not-text" NotText,
        "stray-close-ok" StrayCloseOk,
    }
}

choice! {
    /// What an operator runs on the data directory before the next start.
    Inspection {
        "nothing" Nothing,
        "check" Check,
        "repair" Repair,
    }
}

choice! {
    /// How a disk, or a bad copy of the directory, damages data without an error.
    DamageKind {
        "flip" Flip,
        "lost-write" LostWrite,
        "misdirected-write" MisdirectedWrite,
        "lost-file" LostFile,
        "cut-short" CutShort,
        "bad-page" BadPage,
        "unreadable" Unreadable,
        "unreadable-page" UnreadablePage,
        "misread" Misread,
    }
}

choice! {
    /// What an operator does with the messages that a get brings.
    GetSettlement {
        "requeue" Requeue,
        "ack" Ack,
        "reject" Reject,
    }
}

choice! {
    /// Where an operator begins to read a stream.
    StreamStart {
        "first" First,
        "last" Last,
        "next" Next,
        "offset" Offset,
        "time" Time,
        "age" Age,
    }
}

choice! {
    /// The state of a message, as operators are shown it.
    ShownState {
        "ready" Ready,
        "expired" Expired,
        "unacked" Unacked,
        "back-off" BackOff,
        "held" Held,
        "delayed" Delayed,
    }
}

impl From<ShownState> for MessageState {
    fn from(state: ShownState) -> Self {
        Self::ALL[state as usize]
    }
}

impl From<MessageState> for ShownState {
    fn from(state: MessageState) -> Self {
        Self::ALL[state as usize]
    }
}

choice! {
    /// The whole queue, all that the last search or removal set out to look at, or what it has left.
    Within {
        "queue" Queue,
        "all" All,
        "rest" Rest,
    }
}

choice! {
    /// What an operator asks to see.
    View {
        "overview" Overview,
        "exchanges" Exchanges,
        "queues" Queues,
        "bindings" Bindings,
        "connections" Connections,
        "consumers" Consumers,
        "incidents" Incidents,
        "diagnosis" Diagnosis,
        "unacked" Unacked,
        "export" Export,
        "self" Oneself,
        "vhosts" Vhosts,
        "users" Users,
        "permissions" Permissions,
        "topic-permissions" TopicPermissions,
        "limits" Limits,
        "policies" Policies,
        "parameters" Parameters,
    }
}

choice! {
    /// What a limit counts.
    LimitedResource {
        "connections" Connections,
        "queues" Queues,
        "user-connections" UserConnections,
        "user-channels" UserChannels,
    }
}

choice! {
    /// What a client sends first.
    Greeting {
        "0-9-1" Current,
        "0-9" Older,
        "http" Http,
    }
}

choice! {
    /// A fault that the broker injects on purpose.
    ChaosFault {
        "drop-before-publish" DropBeforePublish,
        "drop-before-confirm" DropBeforeConfirm,
        "drop-after-confirm" DropAfterConfirm,
        "redeliver" Redeliver,
        "nack" Nack,
        "delay-confirm" DelayConfirm,
        "block" Block,
        "cancel-consumer" CancelConsumer,
        "crash" Crash,
    }
}

impl From<ChaosFault> for Fault {
    fn from(fault: ChaosFault) -> Self {
        Self::ALL[fault as usize]
    }
}

impl From<Fault> for ChaosFault {
    fn from(fault: Fault) -> Self {
        Self::ALL[fault as usize]
    }
}
