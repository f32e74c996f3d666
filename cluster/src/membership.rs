//! Who is in the cluster.

use raft::eraftpb::{ConfChange, ConfChangeType, ConfState};
use serde::{Deserialize, Serialize};

/// A random number, never 0, that belongs to one log. A node that has lost its log takes a new one, since
/// it cannot keep the promises that it made under the old.
pub(crate) type NodeId = u64;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Member {
    pub name: String,
    /// `None` until a node of that name joins.
    pub node: Option<MemberNode>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct MemberNode {
    pub id: NodeId,
    pub address: String,
    pub is_voter: bool,
}

/// From one membership of the log to the next, at most one node changes.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Membership {
    /// In the order of their names.
    pub members: Vec<Member>,
    pub level: u32,
    /// All members have voted at one time. Before that, the loss of one machine could lose data.
    pub is_founded: bool,
}

impl Membership {
    pub fn nodes(&self) -> impl Iterator<Item = (&str, &MemberNode)> {
        self.members.iter().filter_map(|it| Some((it.name.as_str(), it.node.as_ref()?)))
    }

    pub fn ids(&self) -> impl Iterator<Item = NodeId> {
        self.nodes().map(|(_, node)| node.id)
    }

    pub fn voters(&self) -> impl Iterator<Item = NodeId> {
        self.nodes().filter(|(_, node)| node.is_voter).map(|(_, node)| node.id)
    }

    pub fn by_name(&self, name: &str) -> Option<&Member> {
        self.members.iter().find(|it| it.name == name)
    }

    pub fn by_id(&self, id: NodeId) -> Option<(&str, &MemberNode)> {
        self.nodes().find(|(_, node)| node.id == id)
    }

    /// With this member added, or put in the place of its namesake.
    pub fn with(&self, name: &str, node: Option<MemberNode>) -> Self {
        let mut next = self.without(name);
        let place = next.members.partition_point(|it| it.name.as_str() < name);
        next.members.insert(place, Member { name: name.into(), node });
        next
    }

    pub fn without(&self, name: &str) -> Self {
        let mut next = self.clone();
        next.members.retain(|it| it.name != name);
        next
    }

    pub fn conf_state(&self) -> ConfState {
        let learners = self.nodes().filter(|(_, node)| !node.is_voter).map(|(_, node)| node.id);
        ConfState::from((self.voters(), learners))
    }

    /// What Raft must be told as this becomes `next`.
    pub fn conf_change(&self, next: &Self) -> Option<ConfChange> {
        let is_voter = |it: &Self, id| it.by_id(id).map(|(_, node)| node.is_voter);
        let id =
            self.ids().chain(next.ids()).find(|&id| is_voter(self, id) != is_voter(next, id))?;
        let change_type = match is_voter(next, id) {
            Some(true) => ConfChangeType::AddNode,
            Some(false) => ConfChangeType::AddLearnerNode,
            None => ConfChangeType::RemoveNode,
        };
        Some(ConfChange { node_id: id, change_type, ..Default::default() })
    }

    pub fn describe(&self) -> String {
        let describe = |Member { name, node }: &Member| match node {
            Some(node) if node.is_voter => name.clone(),
            Some(_) => format!("{name} (learner)"),
            None => format!("{name} (not joined)"),
        };
        self.members.iter().map(describe).collect::<Vec<_>>().join(", ")
    }
}
