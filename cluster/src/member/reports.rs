//! What a member tells its peers, its host and its log.

use super::Member;
use crate::consensus::Consensus;
use crate::context::Context;
use crate::membership::{self, Membership, NodeId};
use crate::peers::{Hello, Peers};
use crate::{Event, MemberStatus, Role, Status, Unavailable};

/// What has been logged.
#[derive(Debug)]
pub(super) struct Announced {
    leader: Option<(u64, NodeId)>,
    elections: u64,
    membership: Membership,
}

impl Announced {
    pub fn new(membership: &Membership) -> Self {
        Self { leader: None, elections: 0, membership: membership.clone() }
    }

    pub fn update(&mut self, consensus: &Consensus, peers: &Peers, cx: &mut Context) {
        let (term, members) = (consensus.term(), consensus.membership());
        if let Some(id) = consensus.leader().filter(|&id| self.leader != Some((term, id)))
            && let Some(Hello { name, .. }) = peers.hello(id)
        {
            self.elections += u64::from(self.leader.replace((term, id)).is_some());
            cx.log(Event::Leader { name: name.clone(), term });
        }
        // At a start, changes long past are committed again.
        if *members != self.membership && consensus.leader().is_some() {
            if members.describe() != self.membership.describe() {
                cx.log(Event::Members(members.describe()));
            }
            if members.level != self.membership.level && self.membership.level > 0 {
                cx.log(Event::Level(members.level));
            }
            self.membership = members.clone();
        }
    }
}

impl Member {
    /// Completes what any node says.
    pub fn hello(&self, hello: Hello, cx: &Context) -> Hello {
        let consensus = &self.consensus;
        Hello {
            standing: self.standing(),
            term: consensus.term(),
            applied_index: self.state().index,
            commit_index: consensus.is_established().then(|| consensus.commit_index()),
            is_serving: self.tenure.as_ref().is_some_and(|it| it.is_serving()),
            is_caught_up: self.pace.is_caught_up(cx.now_ms) && self.replica.is_whole(),
            is_copying: self.replica.is_copying(),
            may_lead: self.may_lead(cx),
            wall_ms: self.replica.wall_ms(cx.now_ms),
            ..hello
        }
    }

    /// The leader, once its broker is ready and its address is known.
    fn serving_leader(&self, peers: &Peers) -> Option<&str> {
        let id = self
            .consensus
            .leader()
            .filter(|&id| peers.hello(id).is_some_and(|it| it.is_serving))?;
        Some(self.consensus.membership().by_id(id)?.0)
    }

    pub fn unavailable(&self, peers: &Peers, cx: &Context) -> Option<Unavailable> {
        let members = self.consensus.membership();
        let (voters, up) = (
            members.voters().count(),
            members.voters().filter(|&id| peers.hello(id).is_some()).count(),
        );
        Some(match self.joining.refusal(cx.now_ms) {
            _ if self.is_stopping => Unavailable::Stopping,
            _ if self.serving_leader(peers).is_some() => return None,
            Some(refusal) => Unavailable::Refused(refusal),
            None if voters == 0 => Unavailable::Joining,
            None if 2 * up <= voters => Unavailable::NoMajority { up, voters },
            None if !members.is_founded => Unavailable::Founding,
            None => Unavailable::Electing,
        })
    }

    pub fn status(&self, peers: &Peers, cx: &Context) -> Status {
        let consensus = &self.consensus;
        let commit_index =
            self.leader_commit(peers, cx).map_or(consensus.commit_index(), |it| it.0);
        let describe = |membership::Member { name, node }: &membership::Member| {
            let hello = node.as_ref().and_then(|it| peers.hello(it.id));
            MemberStatus {
                name: name.clone(),
                address: node.as_ref().map(|it| it.address.clone()),
                role: match node {
                    Some(node) if Some(node.id) == consensus.leader() && hello.is_some() => {
                        Role::Leader
                    }
                    Some(node) if node.is_voter => Role::Follower,
                    _ => Role::Learner,
                },
                is_up: hello.is_some(),
                is_caught_up: hello.is_some_and(|it| it.is_caught_up),
                lag_entries: hello.map(|it| commit_index.saturating_sub(it.applied_index)),
                free_bytes: hello.and_then(|it| it.free_bytes),
            }
        };
        Status {
            name: cx.config.name.clone(),
            leader: self.serving_leader(peers).map(str::to_owned),
            term: consensus.term(),
            elections: self.announced.elections,
            level: self.level(),
            members: consensus.membership().members.iter().map(describe).collect(),
            unavailable: self.unavailable(peers, cx),
            log_bytes: consensus.writer.size_bytes(),
            cached_bytes: consensus.entries().cached_bytes(),
            repairs: self.replica.repair_count(),
        }
    }
}
