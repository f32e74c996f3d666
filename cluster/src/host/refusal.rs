//! What a cluster does not accept.

use serde::{Deserialize, Serialize};
use thiserror::Error;

pub const MAX_MEMBERS: usize = 9;
pub const MAX_NAME_BYTES: usize = 255;

/// Why the leader does not do what an operator or a new node asks.
#[derive(Debug, Clone, PartialEq, Eq, Error, Serialize, Deserialize)]
pub enum Refusal {
    #[error("this node does not lead")]
    NotLeader,
    #[error("this node lost the lead meanwhile, so the outcome is unknown")]
    LostLead,
    #[error("another handover or change of members is under way; try again")]
    Busy,
    #[error(
        "a node's name has 1 to {MAX_NAME_BYTES} letters, digits and any of -_.@, and starts with a letter or digit"
    )]
    BadName,
    #[error("{0} is not a member; `leveret cluster add {0}` makes it one")]
    NotAMember(String),
    #[error("a member that is running has the name {0} already")]
    NameInUse(String),
    #[error("a cluster has at most {MAX_MEMBERS} members")]
    TooManyMembers,
    #[error("{0} leads; hand over first")]
    RemovesLeader(String),
    #[error("the voters that are up would not be a majority without {0}")]
    LosesMajority(String),
    #[error("{0} cannot lead now, since it is down, does not vote or has not caught up")]
    CannotLead(String),
    #[error("no other voter is up and has caught up")]
    NoSuccessor,
    #[error("the other member did not take over in time, so this one goes on leading")]
    HandoverFailed,
    #[error("the cluster has the feature level {0}, which only a later release supports")]
    NewerLevel(u32),
}

/// Names go into logs, metrics and paths of the API, so they are kept plain.
pub fn check_name(name: &str) -> Result<(), Refusal> {
    let is_plain = name.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_.@".contains(&it));
    let starts_well = name.starts_with(|it: char| it.is_ascii_alphanumeric());
    match is_plain && starts_well && name.len() <= MAX_NAME_BYTES {
        true => Ok(()),
        false => Err(Refusal::BadName),
    }
}
