//! The parts of a member that a leader uses.

use crate::consensus::Consensus;
use crate::context::Context;
use crate::peers::Peers;
use crate::replica::Replica;

pub(crate) struct Parts<'a> {
    pub consensus: &'a mut Consensus,
    pub replica: &'a mut Replica,
    pub peers: &'a Peers,
    pub cx: &'a mut Context,
}
