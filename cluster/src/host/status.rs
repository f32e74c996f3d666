//! What one node knows of the cluster.

use leveret_core::FileName;
use serde::{Deserialize, Serialize};
use thiserror::Error;

use super::Refusal;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Status {
    pub name: String,
    /// The name of the member to which clients should be passed on. It may be this node.
    pub leader: Option<String>,
    pub term: u64,
    /// How many leaders this process has seen, after the first.
    pub elections: u64,
    pub level: u32,
    /// In the order of their names. Empty until this node has joined.
    pub members: Vec<MemberStatus>,
    /// Why clients cannot be served through this node.
    pub unavailable: Option<Unavailable>,
    /// The size of this node's log on disk, and how much of it is also in memory.
    pub log_bytes: u64,
    pub cached_bytes: u64,
    /// How many damaged files this process has replaced with another member's.
    pub repairs: u64,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct MemberStatus {
    pub name: String,
    /// Its `HOST:PORT`. `None` for one that was added and has not joined yet.
    pub address: Option<String>,
    pub role: Role,
    /// Whether this node hears from it.
    pub is_up: bool,
    /// Whether it is up, and has applied all that was committed a few seconds ago.
    pub is_caught_up: bool,
    /// How many committed entries it had not applied when it last reported. `None` if it is down.
    pub lag_entries: Option<u64>,
    pub free_bytes: Option<u64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Leader,
    Follower,
    /// It does not vote until it has caught up.
    Learner,
}

/// The text is shown to clients that have not logged in, so it has no addresses.
#[derive(Debug, Clone, PartialEq, Eq, Error)]
pub enum Unavailable {
    #[error("the node is reading its log")]
    Starting,
    #[error(
        "the cluster is founded once every listed peer answers, and the log says which has not"
    )]
    AwaitingPeers(Vec<String>),
    #[error("none of the listed peers is this node")]
    NotListed,
    #[error("two of the listed peers have the name {0}")]
    SameName(String),
    #[error("the cluster is being founded, and serves once all its members have the data")]
    Founding,
    #[error("the node waits for a leader to accept it, which takes a majority of the members")]
    Joining,
    #[error("the node is copying the data of the cluster")]
    CatchingUp,
    #[error("the leader refuses this node: {0}")]
    Refused(Refusal),
    #[error("only {up} of the {voters} voters are within reach, which is no majority")]
    NoMajority { up: usize, voters: usize },
    #[error("a leader is being elected")]
    Electing,
    #[error("the node is stopping")]
    Stopping,
}

impl Unavailable {
    pub(super) fn for_log(&self) -> String {
        match self {
            Self::AwaitingPeers(silent) => format!(
                "the cluster is founded once every listed peer answers, and {} has not",
                silent.join(", ")
            ),
            other => other.to_string(),
        }
    }
}

/// One of the broker's files, as every member has it at some index of the log.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredFile {
    pub name: FileName,
    /// It stays the same through a rename, and no other file ever has it. A file only grows, so an id
    /// and a length always mean the same bytes.
    pub id: u64,
    pub len: u64,
    /// The CRC-32 of those bytes.
    pub checksum: u32,
}
