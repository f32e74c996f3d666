//! Catching up by copying files, for a node that the leader's log does not reach.
//!
//! Raft's snapshot only lists the files. The node holds the message back until it has them, and keeps its
//! log and vote meanwhile. It lacks committed entries, so it cannot be elected, and its own files are of no
//! use to the cluster. If the leader's log has moved on by then, another snapshot comes, of which only the
//! files that have changed are copied.

use super::applier::Applier;
use super::backlog::Backlog;
use crate::Event;
use crate::context::Context;
use crate::membership::NodeId;
use crate::peers::RaftMessage;
use crate::state::State;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// The applier may still be at work.
    Waiting,
    Copying,
    Syncing,
}

#[derive(Debug)]
pub(super) struct CatchUp {
    pub leader: NodeId,
    pub message: RaftMessage,
    pub backlog: Backlog,
    stage: Stage,
}

pub(super) enum Step {
    Wait,
    Copy { id: u64, is_last_try: bool },
    Adopt,
}

impl CatchUp {
    pub fn new(leader: NodeId, message: RaftMessage) -> Self {
        Self { leader, message, backlog: Backlog::default(), stage: Stage::Waiting }
    }

    pub fn state(&self) -> &State {
        self.message.snapshot.as_ref().expect("it is a snapshot")
    }

    /// Call it while the applier is idle and no transfer is under way.
    pub fn next(&mut self, applier: &mut Applier, cx: &mut Context) -> Step {
        if self.stage == Stage::Waiting {
            let mut files: Vec<_> =
                self.state().files.iter().filter(|&it| !applier.has(it)).collect();
            // The newest are the likeliest to be deleted meanwhile.
            files.sort_unstable_by_key(|it| it.id);
            if !files.is_empty() {
                cx.log(Event::Copying {
                    files: files.len(),
                    bytes: files.iter().map(|it| it.len).sum(),
                });
            }
            (self.backlog, self.stage) =
                (Backlog::of(files.iter().map(|it| it.id)), Stage::Copying);
            applier.delete_all_but(&self.state().files, cx);
        }
        match self.backlog.next(cx.now_ms) {
            _ if applier.is_busy() => Step::Wait,
            _ if self.stage == Stage::Syncing => Step::Adopt,
            Some((id, is_last_try)) => Step::Copy { id, is_last_try },
            None if self.backlog.is_empty() => {
                self.stage = Stage::Syncing;
                applier.sync(cx);
                Step::Wait
            }
            None => Step::Wait,
        }
    }
}
