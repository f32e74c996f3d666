//! Management requests and their answers.
//!
//! The host authenticates the user; the core decides what that user may do, by RabbitMQ's rules:
//!
//! | tag | may |
//! | --- | --- |
//! | `management` | see the vhosts in which the user has permissions, use their exchanges and queues as far as those allow, and see and close the user's own connections |
//! | `policymaker` | also see and change policies and parameters in those vhosts |
//! | `monitoring` | also see every vhost, exchange, queue and connection |
//! | `administrator` | all of that, and all other settings, whole definitions and others' connections |

use alloc::string::String;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use super::config::LiveSettings;
use super::definition::{BindingSpec, Definition, PolicySpec, Setting, SettingKey, UserSpec};
use super::diagnosis::{Arrival, Diagnosis, IncidentReport, RouteReport};
use super::fault::Fault;
use super::link::{LinkControl, LinkReport};
use super::mqtt::{MqttCounts, MqttSessionReport};
use super::preview::PolicyEffect;
use super::report::*;
use super::search::*;
use super::stream::StreamOffset;
use super::token::Token;
use super::tracing::LifeReport;
use super::{ConnectionId, FileName};
use crate::wire::OwnedTable;

/// Who asks.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Actor {
    /// The host itself, which may do anything.
    Host,
    /// A user whose password the host has checked.
    User(String),
    /// Whoever has shown this token, which the host has verified.
    Bearer(Token),
}

impl Actor {
    /// `None` for the host.
    pub fn user(&self) -> Option<&str> {
        match self {
            Self::Host => None,
            Self::User(user) | Self::Bearer(Token { user, .. }) => Some(user),
        }
    }
}

/// Narrows a listing. What the actor may not see is left out, but a vhost that is named must exist
/// and be visible.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Scope {
    pub vhost: Option<String>,
    /// Only the exchange or queue of this name; for bindings, those with it at either end; for
    /// consumers, those of that queue.
    pub name: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum SettingKind {
    Vhost,
    User,
    Permission,
    TopicPermission,
    Limit,
    Policy,
    Parameter,
}

/// Each says which [`Answer`] it gets. One that makes a change is answered once that is committed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Request {
    /// [`Answer::User`]: the actor's own account. To check a password, ask as the claimed user; an
    /// unknown one is [`RefusalKind::NotFound`].
    WhoAmI,
    /// [`Answer::Overview`].
    Overview,
    /// [`Answer::Settings`], in the order of their keys.
    Settings { kind: SettingKind, vhost: Option<String> },
    /// [`Answer::Settings`], with this one or none, for whoever may change it.
    Setting(SettingKey),
    /// [`Answer::Done`] if the actor has this permission, whether or not the object exists. It lets
    /// a host refuse before it reads a body.
    Authorize { vhost: String, need: Need },
    /// [`Answer::Exchanges`], the default exchange included.
    Exchanges(Scope),
    /// [`Answer::Queues`]. A long list is gathered in slices, between which traffic goes on.
    Queues(Scope),
    /// [`Answer::Bindings`], those of the default exchange included.
    Bindings(Scope),
    /// [`Answer::Connections`], with their channels.
    Connections(Scope),
    /// [`Answer::Consumers`].
    Consumers(Scope),
    /// [`Answer::MqttSessions`], of the users whose connections the actor may see. The scope's name is a client id.
    MqttSessions(Scope),
    /// [`Answer::MqttCounts`], for each vhost that has any.
    MqttCounts,
    /// [`Answer::Links`], in the order of their names, for monitors and the policymakers of their vhosts.
    Links { vhost: Option<String> },
    /// [`Answer::Definitions`]: all but exclusive queues, built-in exchanges and default bindings.
    Export { vhost: Option<String> },
    /// [`Answer::Diagnosis`]: why a queue's messages are or are not moving.
    Diagnose { vhost: String, queue: String },
    /// [`Answer::Unacked`]: the first 10,000 deliveries from a queue that wait for an ack on the
    /// connections that the actor may see, by connection, channel and tag.
    Unacked { vhost: String, queue: String },
    /// [`Answer::Route`]: where a message would go. Nothing is published.
    Trace {
        vhost: String,
        exchange: String,
        #[serde(with = "serde_bytes")]
        routing_key: Vec<u8>,
        headers: OwnedTable,
    },
    /// [`Answer::Incidents`].
    Incidents { vhost: Option<String> },
    /// [`Answer::Life`]: the traced steps of the messages that have this `message-id` or
    /// `correlation-id`, in the exchanges and queues that the actor may read.
    Life {
        vhost: String,
        #[serde(with = "serde_bytes")]
        id: Vec<u8>,
    },
    /// [`Answer::PolicyEffects`]: what putting this policy would do, or else deleting the one of its
    /// name. It is refused as that change would be, and changes nothing.
    PreviewPolicy { policy: PolicySpec, is_deletion: bool },

    /// [`Answer::Put`].
    Put(Definition),
    /// [`Answer::Put`], about `key`: puts all of `new` or none. With none in `new` it is
    /// `DeleteSetting`. It is a [`RefusalKind::Conflict`] unless the setting `key` is still `old`.
    Replace { key: SettingKey, old: Option<Setting>, new: Vec<Setting> },
    /// [`Answer::Imported`]: all or nothing, in any order.
    Import(Vec<Definition>),
    /// [`Answer::Done`]. A vhost or a user is deleted with its connections and its settings.
    DeleteSetting(SettingKey),
    /// [`Answer::Done`].
    DeleteExchange { vhost: String, name: String, if_unused: bool },
    /// [`Answer::Count`].
    DeleteQueue { vhost: String, name: String, if_unused: bool, if_empty: bool },
    /// [`Answer::Done`].
    Unbind(BindingSpec),
    /// [`Answer::Count`]: removes all that waits, or only the first `count` that browsing shows.
    Purge { vhost: String, queue: String, count: Option<u64> },
    /// [`Answer::Done`]: stops a queue's deliveries, or lets them go on.
    Pause { vhost: String, queue: String, is_paused: bool },
    /// [`Answer::Done`]: ends a session and its connection, for an administrator or the session's user.
    DeleteMqttSession { vhost: String, client_id: String },
    /// [`Answer::Done`]: acts on the links that a parameter defines.
    ControlLink { vhost: String, component: String, name: String, control: LinkControl },
    /// [`Answer::Done`].
    CloseConnection { connection: ConnectionId, reason: String },

    /// [`Answer::Published`]. `properties` is as [`Properties::encode`](crate::wire::Properties::encode) gives it.
    Publish {
        vhost: String,
        exchange: String,
        #[serde(with = "serde_bytes")]
        routing_key: Vec<u8>,
        #[serde(with = "serde_bytes")]
        properties: Vec<u8>,
        #[serde(with = "serde_bytes")]
        body: Vec<u8>,
    },
    /// [`Answer::PublishedMany`]: publishes from the first on, until one is refused or the input's
    /// budget is spent. With `into`, each enters that queue as a moved message would, and its exchange and
    /// key are only kept to be shown.
    PublishMany { vhost: String, into: Option<String>, messages: Vec<NewMessage> },
    /// [`Answer::Messages`]: takes messages as a consumer would, and then settles them.
    Get { vhost: String, queue: String, count: usize, then: Settlement, max_body_bytes: usize },
    /// [`Answer::Messages`]: shows ready messages and then held dead letters, from the `skip`th on.
    /// It changes nothing.
    Browse { vhost: String, queue: String, skip: u64, count: usize, max_body_bytes: usize },
    /// [`Answer::Messages`]: as `Browse`, from any place in a stream.
    BrowseStream {
        vhost: String,
        queue: String,
        from: StreamOffset,
        count: usize,
        max_body_bytes: usize,
    },
    /// [`Answer::Messages`]: as `Browse`, for those that wait in a delayed exchange.
    BrowseDelayed {
        vhost: String,
        exchange: String,
        skip: u64,
        count: usize,
        max_body_bytes: usize,
    },
    /// [`Answer::Removed`]: moves up to `count` of the messages that browsing shows now, apart from
    /// expired ones. A message that its target does not take stays where it is; with one target for
    /// all, the move ends there.
    Move { vhost: String, queue: String, to: MoveTarget, count: u64 },
    /// [`Answer::Found`]: shows the matches in any state, and ends once it has `count` of them. With a
    /// `count` of 0 it only counts. It changes nothing.
    Search {
        vhost: String,
        source: Source,
        selection: Selection,
        count: usize,
        max_body_bytes: usize,
    },
    /// [`Answer::Removed`]: moves up to `count` of the matches, or without `to` deletes them.
    Remove {
        vhost: String,
        queue: String,
        selection: Selection,
        to: Option<MoveTarget>,
        count: u64,
    },
    /// [`Answer::Removed`]: deletes messages that the actor has browsed, and counts them as got and acked.
    Ack { vhost: String, queue: String, ids: Vec<MessageId> },

    /// [`Answer::Backup`]: the files that hold all that is committed now. None is deleted before the
    /// `EndBackup` with this `id`, which the host chooses.
    BeginBackup { id: u64 },
    /// [`Answer::Done`].
    EndBackup { id: u64 },
    /// [`Answer::Done`], for the host alone. These hold from now until the broker stops.
    Reconfigure(LiveSettings),

    /// Refused unless the broker has [test controls](crate::Config::test_controls).
    Test(TestControl),
}

/// A permission, on the queue or the exchange of this name.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Need {
    ConfigureQueue(String),
    ReadQueue(String),
    WriteQueue(String),
    ConfigureExchange(String),
    WriteExchange(String),
    /// To change the vhost's policies and parameters.
    Policymaker,
}

/// What only a test may ask.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum TestControl {
    /// [`Answer::Done`], once all that falls due on the way has happened, in order. It moves the clock
    /// of TTLs, delays, retries and queue expiry, and not that of heartbeats.
    AdvanceClock { by_ms: u64 },
    /// [`Answer::Done`]: closes every connection and goes back to what a new broker has, plus these.
    Reset { definitions: Vec<Definition> },
    /// [`Answer::Count`]: the queue's ready messages, as soon as there are `depth` or the time is up.
    AwaitDepth { vhost: String, queue: String, depth: u64, timeout_ms: u64 },
    /// [`Answer::Count`] of the faults injected. A fault that needs a publish or a delivery waits for the
    /// next one, and counts as one.
    Inject { fault: Fault, queue: Option<String> },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Settlement {
    Ack,
    Reject,
    Requeue,
}

/// Its parts are as in [`Request::Publish`].
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NewMessage {
    pub exchange: String,
    #[serde(with = "serde_bytes")]
    pub routing_key: Vec<u8>,
    #[serde(with = "serde_bytes")]
    pub properties: Vec<u8>,
    #[serde(with = "serde_bytes")]
    pub body: Vec<u8>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Answer {
    Done,
    Count(u64),
    Put {
        created: bool,
    },
    Imported {
        /// What was left out, and why.
        skipped: Vec<String>,
        /// The positions in the request of the definitions that were left out whole.
        left_out: Vec<usize>,
    },
    Published {
        routed: bool,
        accepted: bool,
        /// What each queue did with it, by name.
        queues: Vec<(String, Arrival)>,
    },
    PublishedMany {
        /// How many are done with, from the first on.
        count: usize,
        /// How many of those matched no queue.
        unroutable: usize,
        /// Why the next was not published. Without one, the rest can be sent at once. If a full queue
        /// refused it, that is a [`RefusalKind::Conflict`], and it names the queues that took it.
        refusal: Option<Refusal>,
    },
    User(UserSpec),
    Overview(Overview),
    Settings(Vec<Setting>),
    Exchanges(Vec<ExchangeReport>),
    Queues(Vec<QueueReport>),
    Bindings(Vec<BindingSpec>),
    Connections(Vec<ConnectionReport>),
    Consumers(Vec<ConsumerReport>),
    MqttSessions(Vec<MqttSessionReport>),
    MqttCounts(Vec<MqttCounts>),
    Links(Vec<LinkReport>),
    Unacked(Vec<UnackedReport>),
    Definitions(Vec<Definition>),
    Diagnosis(Diagnosis),
    Route(RouteReport),
    Incidents(IncidentReport),
    Life(LifeReport),
    /// Queues first, each in the order of their names.
    PolicyEffects(Vec<PolicyEffect>),
    Found(SearchReport),
    Removed(RemovalReport),
    /// Fewer than were asked for, if their bodies together would be too large to hold.
    Messages(Vec<MessageReport>),
    Backup(Vec<BackupFile>),
}

/// One file of a backup. Together they are a data directory.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct BackupFile {
    pub name: FileName,
    /// The file to copy.
    pub source: FileName,
    /// How much of it. `None` is all that it has when the copy begins.
    pub len: Option<u64>,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{reason}")]
pub struct Refusal {
    pub kind: RefusalKind,
    pub reason: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RefusalKind {
    /// The actor lacks a tag or a permission.
    Denied,
    NotFound,
    Invalid,
    /// The setting is not as the request expects, or is protected.
    Conflict,
    /// The broker is starting or stopping, or short of memory or disk.
    Unavailable,
    /// The broker crashed on purpose while the request was under way.
    Interrupted,
}
