//! All that there is in a run.

use std::collections::{BTreeMap, VecDeque};

use super::host::Host;
use super::operator::Operator;
use super::script::Script;
use super::session::Session;
use crate::recording::Conn;
use crate::scenario::ClientId;
use crate::scenario::op::{Connect, Link};

pub(super) struct World<'a> {
    pub host: Host<'a>,
    pub clients: BTreeMap<ClientId, Client>,
    /// The client's end of each connection.
    pub sessions: Vec<Session>,
    pub operator: Operator,
    pub script: Option<Script>,
    /// How long the next step waits for the network and the disk to fall quiet.
    pub quiet_limit_ms: u64,
}

#[derive(Debug, Default)]
pub(super) struct Client {
    pub options: Connect,
    pub link: Link,
    pub conn: Option<Conn>,
    /// The indexes of steps that wait for a handshake or a close to finish.
    pub backlog: VecDeque<usize>,
}
