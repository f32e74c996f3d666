//! What a host tells a node.

use leveret_core::{DiskReply, DiskRequest, RequestId};
use serde::{Deserialize, Serialize};

/// A stream of bytes to another node, which the host has encrypted and authenticated.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum LinkId {
    /// The node has asked for it, and chosen the number.
    Dialed(u64),
    /// The host has accepted it, and chosen a number that it never uses again.
    Accepted(u64),
}

/// One broker, from its start to its end. A node has at most one at a time.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Run(pub u64);

/// Something that happened outside the node. Inputs about a closed link or an earlier run are ignored.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Input<'a> {
    /// Another node has connected.
    Accepted(LinkId),
    /// Bytes arrived, cut anywhere. The sender bounds them, so a host always reads.
    Received {
        link: LinkId,
        #[serde(with = "serde_bytes")]
        bytes: &'a [u8],
    },
    /// The link could not be made, or has ended. No [`Action::Close`](crate::Action::Close) follows.
    Lost(LinkId),
    /// The answer to [`Action::Disk`](crate::Action::Disk).
    Disk { id: RequestId, reply: DiskReply },
    /// A disk request of the broker, which gets an [`Action::Reply`](crate::Action::Reply) unless the run
    /// ends first. `List` is answered only once this node's files have all earlier changes, so a backup
    /// can use it to wait for that.
    Request {
        run: Run,
        id: RequestId,
        request: DiskRequest,
        /// The wall clock of the input for which the broker asked this.
        wall_ms: u64,
    },
    /// The broker has recovered and has imported any definitions, so clients can be passed on to it.
    BrokerReady(Run),
    /// The broker has stopped, and will never write to a client again.
    BrokerStopped(Run),
    /// An operator's request, which gets one [`Action::Answer`](crate::Action::Answer).
    Command { id: RequestId, command: Command },
    /// [`Node::deadline`](crate::Node::deadline) has passed. An early or late tick is harmless.
    Tick,
    /// Hand over if this node leads, then answer [`Action::Stopped`](crate::Action::Stopped).
    Shutdown,
}

/// What an operator can ask of the leader.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Command {
    /// Stop the broker cleanly, and let this member lead, or else the one with the longest log. The answer
    /// comes when another leads, which is after the broker has stopped.
    Handover { to: Option<String> },
    /// Let a node of this name join.
    Add { name: String },
    /// Take a member out of the cluster.
    Remove { name: String },
}
