//! What a member tells its host and its log.

use super::pace::leader_commit;
use crate::consensus::Consensus;
use crate::context::Context;
use crate::membership::{self, Membership, NodeId};
use crate::peers::{Hello, Peers};
use crate::{Event, MemberStatus, Refusal, Role, Unavailable};

/// What has been logged.
#[derive(Debug)]
pub(super) struct Announced {
    leader: Option<(u64, NodeId)>,
    pub elections: u64,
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

/// The leader, once its broker is ready and its address is known.
pub(super) fn serving_leader<'a>(consensus: &'a Consensus, peers: &Peers) -> Option<&'a str> {
    let id = consensus.leader().filter(|&id| peers.hello(id).is_some_and(|it| it.is_serving))?;
    Some(consensus.membership().by_id(id)?.0)
}

/// Why no leader serves. `refusal` is a leader's answer to this node's request to join.
pub(super) fn why_no_leader(
    consensus: &Consensus,
    refusal: Option<Refusal>,
    peers: &Peers,
) -> Unavailable {
    let members = consensus.membership();
    let voters = members.voters().count();
    let up = members.voters().filter(|&id| peers.hello(id).is_some()).count();
    match refusal {
        Some(refusal) => Unavailable::Refused(refusal),
        None if voters == 0 && consensus.leader().is_some() => Unavailable::CatchingUp,
        None if voters == 0 => Unavailable::Joining,
        None if 2 * up <= voters => Unavailable::NoMajority { up, voters },
        None if !members.is_founded => Unavailable::Founding,
        None => Unavailable::Electing,
    }
}

pub(super) fn members(consensus: &Consensus, peers: &Peers, now_ms: u64) -> Vec<MemberStatus> {
    let commit_index =
        leader_commit(consensus, peers, now_ms).map_or(consensus.commit_index(), |it| it.0);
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
    consensus.membership().members.iter().map(describe).collect()
}
