//! Shovels and federation links, as they are stored and shown.

use alloc::string::String;
use alloc::vec::Vec;
use core::fmt;

use serde::{Deserialize, Serialize};

use crate::wire::OwnedTable;

/// The components of the parameters that define links.
pub const SHOVEL: &str = "shovel";
pub const UPSTREAM: &str = "federation-upstream";
pub const UPSTREAM_SET: &str = "federation-upstream-set";
pub const LINK_COMPONENTS: [&str; 3] = [SHOVEL, UPSTREAM, UPSTREAM_SET];

/// What the core knows of a parameter that defines links.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct LinkSpec {
    /// By RabbitMQ's keys. The members of a set are under `upstreams`. The host has sealed each password
    /// in a URI, so that only it can read them.
    pub definition: OwnedTable,
    /// Whose rights hold at an end in this broker whose URI names no user. An imported link has none
    /// until it is resumed.
    pub author: Option<LinkUser>,
    pub is_paused: bool,
    pub progress: Option<LinkProgress>,
}

impl LinkSpec {
    /// For a put or an import, which fill in the rest.
    pub fn new(definition: OwnedTable) -> Self {
        Self { definition, ..Self::default() }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LinkUser {
    pub name: String,
    /// Those of a token, which then alone say what the user may do.
    pub scopes: Option<Vec<String>>,
}

/// How far a shovel has come that reads a stream, or ends after a number of messages.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct LinkProgress {
    /// A checksum of the source to which this applies.
    pub source: u64,
    pub moved: u64,
    pub next_offset: Option<u64>,
    /// Of the message before that, if it has moved one. It tells the stream from a later one of its name.
    pub last_checksum: Option<u64>,
    /// Later ones that the target had taken at a stop, while it refused the one at `next_offset`.
    pub moved_ahead: Vec<StreamEntry>,
}

/// One message of a stream.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct StreamEntry {
    pub offset: u64,
    pub checksum: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum LinkControl {
    Pause,
    Resume,
    /// Connects anew. With a `resource`, only the links of that exchange or queue do.
    Restart {
        resource: Option<String>,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum LinkKind {
    Shovel,
    Exchange,
    Queue,
}

/// `Display` escapes users' text.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct LinkName {
    pub vhost: String,
    pub kind: LinkKind,
    /// The shovel, or the federated exchange or queue.
    pub subject: String,
    /// Empty for a shovel.
    pub upstream: String,
}

impl fmt::Display for LinkName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { vhost, kind, subject, upstream } = self;
        match kind {
            LinkKind::Shovel => write!(f, "shovel {subject:?}")?,
            LinkKind::Exchange => write!(f, "link from {upstream:?} to exchange {subject:?}")?,
            LinkKind::Queue => write!(f, "link from {upstream:?} to queue {subject:?}")?,
        }
        write!(f, " in vhost {vhost:?}")
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum LinkState {
    Running,
    Starting,
    /// Both ends are connected, and the target takes no messages.
    Blocked,
    Down,
    Paused,
}

impl LinkState {
    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Starting => "starting",
            Self::Blocked => "blocked",
            Self::Down => "down",
            Self::Paused => "paused",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LinkReport {
    pub name: LinkName,
    /// The parameter by which it is paused and resumed.
    pub component: &'static str,
    pub parameter: String,
    pub author: Option<String>,
    pub state: LinkState,
    /// Why it is blocked, down or paused.
    pub reason: Option<String>,
    pub retry_in_ms: Option<u64>,
    /// With its time by the wall clock.
    pub last_error: Option<(u64, String)>,
    /// Both are empty if the definition is invalid.
    pub source: LinkEnd,
    pub target: LinkEnd,
    /// Since the broker started.
    pub moved: u64,
    /// How many messages went no further because of `max-hops`, or because they had been here before.
    pub looped: u64,
    /// Taken from the source, and not yet confirmed by the target.
    pub in_flight: u64,
    /// The ready messages at the source. A remote one is asked every few seconds.
    pub backlog: Option<u64>,
    /// How many more it moves before it deletes itself.
    pub remaining: Option<u64>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct LinkEnd {
    /// The one in use, without its user, password and parameters.
    pub uri: String,
    pub is_local: bool,
    pub vhost: String,
    /// At a source with an `exchange`, this is the link's own queue.
    pub queue: Option<String>,
    pub exchange: Option<String>,
    pub routing_key: Option<String>,
}

/// What the log is told of a link.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum LinkNews {
    Running,
    /// It is not repeated for each attempt that fails in the same way.
    Down {
        cause: String,
    },
    /// It has reached its `delete-after`.
    Finished,
    /// It was deleted while it had no connection to its source.
    QueueLeft {
        queue: String,
        uri: String,
    },
    NotStarted {
        max_links: usize,
    },
}

impl fmt::Display for LinkNews {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Running => f.write_str("is running"),
            Self::Down { cause } => write!(f, "is down: {cause:?}"),
            Self::Finished => f.write_str("has moved all that it was to move, and is deleted"),
            Self::QueueLeft { queue, uri } => write!(
                f,
                "is deleted, but not its queue {queue:?} at {uri:?}, which grows until it is deleted there"
            ),
            Self::NotStarted { max_links } => {
                write!(
                    f,
                    "is not started, since the vhost has {max_links} federation links already"
                )
            }
        }
    }
}
