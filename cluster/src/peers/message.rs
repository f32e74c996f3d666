//! What nodes say to each other. Fields and variants may be added only at the end, and a new variant may
//! be sent only once the feature level allows it.

use raft::eraftpb::{self, MessageType};
use serde::{Deserialize, Serialize};

use crate::Refusal;
use crate::membership::NodeId;
use crate::state::{Change, State};

/// A node dials each peer once for each of these.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Lane {
    /// Heartbeats, votes and answers, which must not wait behind a large entry.
    Control,
    /// Entries and files.
    Bulk,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Message {
    /// The first message in each direction, and then repeated, which shows that the link is alive.
    Hello(Lane, Box<Hello>),
    /// The payloads of its entries are the frame's data.
    Raft(Box<RaftMessage>),
    /// The receiver has room for so many more bytes of entries.
    Credit(u64),
    /// Asks the leader to make the sender a member, or to note its address.
    Join {
        address: String,
    },
    Refused(Refusal),
    Fetch(Fetch),
    /// The answer to the fetch with this token. The bytes are the frame's data.
    Chunk {
        token: u64,
        outcome: Result<(), NoChunk>,
    },
    /// The file with this id, as the receiver sent it, failed its checksum.
    Suspect(u64),
}

/// What a node says of itself.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Hello {
    pub node: NodeId,
    pub name: String,
    pub level: u32,
    pub standing: Standing,
    pub free_bytes: Option<u64>,
    pub term: u64,
    pub applied_index: u64,
    /// Only a leader has this, once it has committed an entry of its term.
    pub commit_index: Option<u64>,
    pub is_serving: bool,
    pub is_caught_up: bool,
    pub is_copying: bool,
    /// It is not stopping, and its disk answers.
    pub may_lead: bool,
    pub clock: Option<ClockReport>,
}

/// What the last broker's wall clock would read now.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ClockReport {
    /// The least, whichever of the entries from `first_index` to `last_index` the log ends with.
    pub wall_ms: u64,
    pub first_index: u64,
    pub is_first_applied: bool,
    pub last_index: u64,
    pub last_term: u64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Standing {
    /// It has not read its directory yet.
    #[default]
    Unknown,
    Empty,
    /// It has a single node's files.
    HasData,
    /// It was a member, and its log is damaged.
    Damaged,
    /// Of the cluster with this id.
    Member(u64),
}

/// Asks for bytes of a file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Fetch {
    pub token: u64,
    pub file_id: u64,
    pub offset: u64,
    pub len: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum NoChunk {
    /// A committed entry has deleted the file.
    Deleted,
    /// It may have the bytes later.
    NotYet,
    /// Its own copy is damaged or missing.
    Lacking,
}

/// The messages of Raft's that nodes send, each numbered by its place here.
const KINDS: [MessageType; 10] = [
    MessageType::MsgAppend,
    MessageType::MsgAppendResponse,
    MessageType::MsgHeartbeat,
    MessageType::MsgHeartbeatResponse,
    MessageType::MsgRequestPreVote,
    MessageType::MsgRequestPreVoteResponse,
    MessageType::MsgRequestVote,
    MessageType::MsgRequestVoteResponse,
    MessageType::MsgSnapshot,
    MessageType::MsgTimeoutNow,
];

/// Raft's message in our own encoding, so that no peer's bytes reach protobuf's parser.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct RaftMessage {
    kind: u8,
    pub term: u64,
    pub log_term: u64,
    pub index: u64,
    pub commit: u64,
    commit_term: u64,
    reject: bool,
    reject_hint: u64,
    context: Vec<u8>,
    /// The terms and changes of the entries that follow `index`.
    pub entries: Vec<(u64, Change)>,
    pub snapshot: Option<State>,
}

impl RaftMessage {
    pub fn new(kind: MessageType) -> Self {
        let kind =
            KINDS.iter().position(|&it| it == kind).expect("only a leader proposes and reads");
        Self { kind: kind as u8, ..Self::default() }
    }

    pub fn kind(&self) -> Option<MessageType> {
        KINDS.get(usize::from(self.kind)).copied()
    }

    /// Without entries or a snapshot.
    pub fn from_raft(message: &eraftpb::Message) -> Self {
        let eraftpb::Message {
            term,
            log_term,
            index,
            commit,
            commit_term,
            reject,
            reject_hint,
            ..
        } = *message;
        let (context, empty) = (message.context.to_vec(), Self::new(message.msg_type));
        Self { term, log_term, index, commit, commit_term, reject, reject_hint, context, ..empty }
    }

    /// Without entries.
    pub fn for_raft(&self, from: NodeId, to: NodeId) -> Option<eraftpb::Message> {
        let Self { term, log_term, index, commit, commit_term, reject, reject_hint, .. } = *self;
        let mut message = eraftpb::Message {
            msg_type: self.kind()?,
            from,
            to,
            term,
            log_term,
            index,
            commit,
            commit_term,
            reject,
            reject_hint,
            context: self.context.clone().into(),
            ..Default::default()
        };
        if let Some(state) = &self.snapshot {
            let metadata = message.mut_snapshot().mut_metadata();
            (metadata.index, metadata.term) = (state.index, state.term);
            metadata.set_conf_state(state.membership.conf_state());
        }
        Some(message)
    }
}
