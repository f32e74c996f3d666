//! How a leader changes the membership. Each function gives the next one, in which at most one node differs.
//!
//! A node that has lost its log is replaced in three steps: its old id is removed, its new one joins as a
//! learner, and that votes once it has caught up. The old id will never answer again, so removing it first
//! needs no more of the others than keeping it would.

use crate::membership::{Member, MemberNode, Membership, NodeId};
use crate::peers::{Hello, Peers};
use crate::{MAX_MEMBERS, Refusal, check_name};

/// `None` if the node is a member as it asks to be.
pub(super) fn admit(
    members: &Membership,
    hello: &Hello,
    address: String,
    peers: &Peers,
) -> Result<Option<Membership>, Refusal> {
    let name = &hello.name;
    let member = members.by_name(name).ok_or_else(|| Refusal::NotAMember(name.clone()))?;
    let node = match &member.node {
        _ if hello.level < members.level => return Err(Refusal::NewerLevel(members.level)),
        None => Some(MemberNode { id: hello.node, address, is_voter: false }),
        Some(node) if node.id == hello.node => Some(MemberNode { address, ..node.clone() }),
        Some(node) if peers.hello(node.id).is_some() => {
            return Err(Refusal::NameInUse(name.clone()));
        }
        Some(_) => None,
    };
    Ok((node != member.node).then(|| members.with(name, node)))
}

/// `None` if it is a member already.
pub(super) fn add(members: &Membership, name: &str) -> Result<Option<Membership>, Refusal> {
    check_name(name)?;
    match members.by_name(name) {
        Some(_) => Ok(None),
        None if members.members.len() == MAX_MEMBERS => Err(Refusal::TooManyMembers),
        None => Ok(Some(members.with(name, None))),
    }
}

pub(super) fn remove(
    members: &Membership,
    name: &str,
    leader: NodeId,
    peers: &Peers,
) -> Result<Membership, Refusal> {
    check_name(name)?;
    let member = members.by_name(name).ok_or_else(|| Refusal::NotAMember(name.into()))?;
    let next = members.without(name);
    if member.node.as_ref().is_some_and(|it| it.id == leader) {
        Err(Refusal::RemovesLeader(name.into()))
    } else if 2 * next.voters().filter(|&id| peers.hello(id).is_some()).count()
        <= next.voters().count()
    {
        Err(Refusal::LosesMajority(name.into()))
    } else {
        Ok(next)
    }
}

/// The change that is due without anyone asking, if any.
pub(super) fn maintain(members: &Membership, peers: &Peers) -> Option<Membership> {
    let is_ready = |node: &MemberNode| {
        !node.is_voter && peers.hello(node.id).is_some_and(|it| it.is_caught_up)
    };
    let mut next = match members.nodes().find(|(_, node)| is_ready(node)) {
        Some((name, node)) => {
            members.with(name, Some(MemberNode { is_voter: true, ..node.clone() }))
        }
        None => members.clone(),
    };
    next.is_founded |= next.voters().count() == next.members.len();
    // A member that is down, or has not joined, may be of an earlier release.
    let level = |it: &Member| Some(peers.hello(it.node.as_ref()?.id)?.level);
    let levels = next.members.iter().map(|it| level(it).unwrap_or(0));
    next.level = next.level.max(levels.min().unwrap_or(0));
    (next != *members).then_some(next)
}
