//! What requests have begun and left to later inputs. Clients see each as done, or wait.

use alloc::boxed::Box;
use alloc::vec::Vec;

use super::commit::Commit;
use super::policy_changes::PolicyChanges;
use super::queues::Queues;
use crate::host::TraceEvent;
use crate::ids::{Destination, QueueId, VhostId};
use crate::log::Log;
use crate::marks::Mark;
use crate::topology::Topology;

/// Names a commit that goes on after the input in which it began.
#[derive(Debug, Clone, Copy)]
pub(crate) struct CommitId(u64);

/// A vhost that has lost its name, and what is still in it.
#[derive(Debug)]
pub(super) struct DeletedVhost {
    pub id: VhostId,
    /// The last goes first.
    pub contents: Vec<Destination>,
}

#[derive(Debug, Default)]
pub(super) struct Unfinished {
    pub commit: Option<Box<Commit>>,
    /// How many commits have been finished that took several inputs.
    finished_commits: u64,
    pub policies: PolicyChanges,
    pub deleted_vhosts: Vec<DeletedVhost>,
}

impl Unfinished {
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.commit.is_none() && self.policies.is_idle() && self.deleted_vhosts.is_empty()
    }

    #[inline]
    pub fn is_locked(&self, id: QueueId) -> bool {
        self.commit.as_ref().is_some_and(|it| it.locked.contains(&id))
    }

    /// Finishes all that concerns these queues, before they are used.
    #[inline]
    pub fn finish_for(
        &mut self,
        ids: &[QueueId],
        topology: &Topology,
        queues: &mut Queues,
        log: &mut Log,
    ) {
        if !self.is_idle() {
            self.finish_each(ids, topology, queues, log);
        }
    }

    #[cold]
    fn finish_each(
        &mut self,
        ids: &[QueueId],
        topology: &Topology,
        queues: &mut Queues,
        log: &mut Log,
    ) {
        for &id in ids {
            if self.is_locked(id) {
                Mark::CommitForced.hit();
                self.finish_commit(queues, log);
            }
            self.policies.catch_up(id, topology, queues, log);
        }
    }

    /// Goes on with the commit, if it `may_copy`, and with changes of policies.
    pub fn advance(
        &mut self,
        may_copy: bool,
        topology: &Topology,
        queues: &mut Queues,
        log: &mut Log,
        budget: &mut usize,
    ) {
        if may_copy && self.commit.as_mut().is_some_and(|it| it.advance(queues, log, budget)) {
            self.finish_commit(queues, log);
        }
        self.policies.advance(topology, queues, log, budget);
    }

    pub fn begin_commit(&mut self, commit: Commit) -> CommitId {
        self.commit = Some(Box::new(commit));
        CommitId(self.finished_commits)
    }

    pub fn is_finished(&self, CommitId(id): CommitId) -> bool {
        id != self.finished_commits
    }

    pub fn finish_commit(&mut self, queues: &mut Queues, log: &mut Log) {
        if let Some(commit) = self.commit.take() {
            commit.finish(queues, log);
            self.finished_commits += 1;
            queues.trace.emit(|| TraceEvent::CommitEnd);
        }
    }
}
