//! What a node has to say to people.

use leveret_core::FileName;
use thiserror::Error;

use super::Unavailable;

/// Something worth a line in the log.
#[derive(Debug, Clone, PartialEq, Eq, Error)]
pub enum Event {
    #[error("founded a cluster of {}", .members.join(", "))]
    Founded { members: Vec<String> },
    #[error("the cluster has accepted this node, which now catches up")]
    Joined,
    #[error("{name} leads, in term {term}")]
    Leader { name: String, term: u64 },
    #[error("the members are now {0}")]
    Members(String),
    #[error("the cluster's feature level is now {0}")]
    Level(u32),
    #[error("nobody is served here: {}", .0.for_log())]
    Unavailable(Unavailable),
    #[error("giving up the lead, since the disk is full or does not answer")]
    DiskHangs,
    #[error("ignoring the node {name}, which belongs to another cluster")]
    OtherCluster { name: String },
    #[error("closed a link to another node: {0}")]
    BadPeer(&'static str),
    #[error("the Raft log is damaged, so this node joins again as a new member: {0}")]
    LogDamaged(String),
    #[error(
        "the leader's log does not reach back far enough, so its {files} files of {bytes} bytes are copied"
    )]
    Copying { files: usize, bytes: u64 },
    #[error("{file} was damaged or missing, and has been copied from {from}")]
    Repaired { file: FileName, from: String },
    #[error("{0} is damaged, and no member has an intact copy")]
    BeyondRepair(FileName),
}

impl Event {
    pub fn is_warning(&self) -> bool {
        use Event::*;
        !matches!(
            self,
            Founded { .. } | Joined | Leader { .. } | Members(_) | Level(_) | Copying { .. }
        )
    }
}

/// Why a node cannot go on.
#[derive(Debug, Clone, PartialEq, Eq, Error)]
pub enum Failure {
    #[error("cannot {request}: {cause}")]
    Disk { request: String, cause: String },
    #[error("{file} has the format {version}, which only a later release can read")]
    NewerFormat { file: FileName, version: u32 },
    #[error("the cluster has the feature level {0}, which only a later release supports")]
    NewerLevel(u32),
    #[error("the data directory belongs to the node {0}; start with that --node-name")]
    OtherName(String),
    #[error(
        "{0} has a single node's data too, and a cluster can start from only one; empty one of the directories"
    )]
    TwoWithData(String),
    #[error(
        "{0} is in a cluster already, and joining it would discard this node's data; empty the data directory to join"
    )]
    WouldDiscardData(String),
    #[error("the data directory is not that of a member of a cluster")]
    NotAMember,
    #[error(
        "`leveret cluster recover` was interrupted; run it again, or empty the data directory to join"
    )]
    HalfConverted,
    #[error("this member does not have all of the data: {0}")]
    Incomplete(String),
}
