//! Asking the leader to make this node a member.

use crate::Refusal;
use crate::context::Context;
use crate::peers::{Lane, Message, Peers};

const ASK_MS: u64 = 200;
/// A refusal is forgotten unless it is repeated.
const REFUSAL_MS: u64 = 1_000;

#[derive(Debug, Default)]
pub(crate) struct Joining {
    ask_ms: u64,
    refusal: Option<(Refusal, u64)>,
}

impl Joining {
    /// `address` must lead to this node.
    pub fn ask(&mut self, address: &str, peers: &Peers, cx: &mut Context) {
        let leader = peers.hellos().filter(|it| it.commit_index.is_some()).max_by_key(|it| it.term);
        if let Some(leader) = leader.filter(|_| self.ask_ms <= cx.now_ms) {
            self.ask_ms = cx.now_ms + ASK_MS;
            peers.send(leader.node, Lane::Control, &Message::Join { address: address.into() }, cx);
        }
    }

    pub fn note_refusal(&mut self, refusal: Refusal, now_ms: u64) {
        self.refusal = Some((refusal, now_ms));
    }

    pub fn refusal(&self, now_ms: u64) -> Option<Refusal> {
        self.refusal.as_ref().filter(|it| now_ms < it.1 + REFUSAL_MS).map(|it| it.0.clone())
    }
}
