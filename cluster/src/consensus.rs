//! Raft itself, joined to the log: what it is told, and what may leave once what is synced.

use std::collections::VecDeque;
use std::fmt;

use bytes::Bytes;
use raft::eraftpb::{self, ConfChange, MessageType};
use raft::{RawNode, Ready, SnapshotStatus, StateRole};
use rand::RngExt;

use crate::context::Context;
use crate::log::{Damage, Entries, Entry, Vote, Writer};
use crate::membership::{Membership, NodeId};
use crate::peers::RaftMessage;
use crate::state::{Change, State};

pub(crate) const TICK_MS: u64 = 25;
const HEARTBEAT_TICKS: usize = 4;
/// A leader that has not heard from a majority for so long steps down, and a follower that has heard from
/// its leader within this time refuses to vote.
const QUORUM_TICKS: usize = 20;
/// It starts later than that, so that the first candidate is not refused.
const ELECTION_TICKS: std::ops::Range<usize> = 22..36;
/// Raft sends again what is lost, so beyond this many the oldest messages are dropped.
const MAX_HELD: usize = 1_024;

/// What has come of the inputs.
#[derive(Debug)]
pub(crate) enum Output {
    Message(Box<eraftpb::Message>),
    /// A majority has confirmed this leader since that time.
    Confirmed {
        since_ms: u64,
    },
    MembersChanged,
    /// The log now goes on from the files that were copied.
    Adopted(State),
}

pub(crate) struct Consensus {
    raft: RawNode<Entries>,
    pub writer: Writer,
    /// The latest that is committed. The applier may not have reached it.
    membership: Membership,
    /// Raft carries only indexes and terms. These go with what it has just been given.
    incoming: VecDeque<(u64, Entry)>,
    incoming_state: Option<State>,
    /// Each with the batch of the log that it waits for.
    unpersisted: VecDeque<(u64, u64)>,
    held: VecDeque<(u64, eraftpb::Message)>,
    vote_batch: u64,
    /// The batch which says that `membership` is committed.
    membership_batch: u64,
    /// The last committed entry or snapshot that Raft has handed over.
    handed_index: u64,
    election_ticks: usize,
    pub outputs: VecDeque<Output>,
}

impl fmt::Debug for Consensus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Consensus").field("term", &self.term()).finish_non_exhaustive()
    }
}

impl Consensus {
    pub fn new(entries: Entries, writer: Writer, synced: &State, cx: &mut Context) -> Self {
        let config = raft::Config {
            id: writer.identity().node,
            applied: synced.index,
            heartbeat_tick: HEARTBEAT_TICKS,
            election_tick: QUORUM_TICKS,
            min_election_tick: ELECTION_TICKS.start,
            max_election_tick: ELECTION_TICKS.end,
            pre_vote: true,
            check_quorum: true,
            // Nobody waits for a follower to learn of a commit.
            skip_bcast_commit: true,
            max_size_per_msg: 32 << 10,
            ..Default::default()
        };
        let logger = slog::Logger::root(slog::Discard, slog::o!());
        Self {
            raft: RawNode::new(&config, entries, &logger).expect("the settings are valid"),
            // A new log is not durable yet.
            vote_batch: writer.last_batch(),
            membership_batch: 0,
            writer,
            membership: synced.membership.clone(),
            incoming: VecDeque::new(),
            incoming_state: None,
            unpersisted: VecDeque::new(),
            held: VecDeque::new(),
            handed_index: synced.index,
            election_ticks: cx.random.random_range(ELECTION_TICKS),
            outputs: VecDeque::new(),
        }
    }

    pub fn id(&self) -> NodeId {
        self.raft.raft.id
    }

    pub fn term(&self) -> u64 {
        self.raft.raft.term
    }

    pub fn leader(&self) -> Option<NodeId> {
        Some(self.raft.raft.leader_id).filter(|&id| id != raft::INVALID_ID)
    }

    pub fn is_leader(&self) -> bool {
        self.raft.raft.state == StateRole::Leader
    }

    /// Whether it leads, and so far knows all that is committed.
    pub fn is_established(&self) -> bool {
        self.is_leader() && self.raft.raft.commit_to_current_term()
    }

    pub fn is_only_voter(&self) -> bool {
        self.membership.voters().eq([self.id()])
    }

    pub fn membership(&self) -> &Membership {
        &self.membership
    }

    pub fn entries(&self) -> &Entries {
        self.raft.store()
    }

    pub fn log_mut(&mut self) -> (&mut Entries, &mut Writer) {
        (self.raft.mut_store(), &mut self.writer)
    }

    pub fn commit_index(&self) -> u64 {
        self.raft.raft.raft_log.committed
    }

    /// The last entry that is synced on this node.
    pub fn written_index(&self) -> u64 {
        self.raft.raft.raft_log.persisted
    }

    /// The last entry that is both committed and synced on this node.
    pub fn durable_index(&self) -> u64 {
        self.raft.raft.raft_log.applied
    }

    pub fn is_vote_unwritten(&self) -> bool {
        !self.writer.is_written(self.vote_batch)
    }

    /// Until then, a restart would bring back the members before, and might need one that has been removed.
    pub fn is_membership_written(&self) -> bool {
        self.writer.is_written(self.membership_batch)
    }

    /// What a leader knows of a peer.
    pub fn progress(&self, node: NodeId) -> Option<&raft::Progress> {
        self.raft.raft.prs().get(node).filter(|_| self.is_leader())
    }

    /// Raft panics if it campaigns over a snapshot that is not synced, or wins with entries that are not.
    fn can_campaign(&self) -> bool {
        self.durable_index() == self.handed_index
            && (!self.is_only_voter() || self.unpersisted.is_empty())
    }

    pub fn tick(&mut self, cx: &mut Context) {
        if self.is_leader() {
            self.raft.tick();
        } else if self.can_campaign() && self.is_only_voter() {
            self.raft.campaign().expect("a campaign can always start");
        } else if self.can_campaign() {
            // Raft draws a timeout of its own at each change of role, from an unseeded source.
            self.raft.raft.set_randomized_election_timeout(self.election_ticks);
            if self.raft.tick() {
                self.election_ticks = cx.random.random_range(ELECTION_TICKS);
            }
        }
        self.process();
    }

    /// Whether the message would replace the log, so that its files must be copied first.
    pub fn needs_files(&self, message: &RaftMessage) -> bool {
        message.snapshot.as_ref().is_some_and(|state| {
            message.term >= self.term()
                && state.index >= self.commit_index()
                && self.entries().term_at(state.index) != Some(state.term)
        })
    }

    /// `payloads` has one for each of the message's entries.
    pub fn step(
        &mut self,
        from: NodeId,
        ours: RaftMessage,
        payloads: Vec<Bytes>,
        now_ms: u64,
    ) -> Result<(), Damage> {
        let Some(mut message) = ours.for_raft(from, self.id()) else { return Ok(()) };
        match message.msg_type {
            // A leader tells a follower of no commit beyond what that has acknowledged.
            MessageType::MsgHeartbeat
                if ours.term >= self.term() && ours.commit > self.entries().last_index() =>
            {
                return Err(Damage {
                    file: None,
                    cause: "entries that it has acknowledged are missing",
                });
            }
            MessageType::MsgTimeoutNow if !self.can_campaign() => return Ok(()),
            _ => {}
        }
        for (index, ((term, change), payload)) in
            (ours.index + 1..).zip(ours.entries.into_iter().zip(payloads))
        {
            let entry = Entry { term, change, payload: vec![payload], arrived_ms: Some(now_ms) };
            message.entries.push(entry.for_raft(index));
            self.incoming.push_back((index, entry));
        }
        self.incoming_state = ours.snapshot;
        // The only errors are for answers from a node that is no member any more.
        _ = self.raft.step(message);
        self.process();
        Ok(())
    }

    /// Returns the entry's index. The node must lead, and not be handing over.
    pub fn propose(&mut self, change: Change, payload: Vec<Bytes>, now_ms: u64) -> u64 {
        // Raft would pass a follower's proposal on to the leader.
        assert!(self.is_leader());
        let outcome = match change {
            Change::Members(_) => {
                assert!(self.can_change_members());
                self.raft.propose_conf_change(Vec::new(), ConfChange::default())
            }
            _ => self.raft.propose(Vec::new(), Vec::new()),
        };
        outcome.expect("a leader that is not handing over takes proposals");
        let index = self.raft.raft.raft_log.last_index();
        self.incoming.push_back((
            index,
            Entry { term: self.term(), change, payload, arrived_ms: Some(now_ms) },
        ));
        self.process();
        index
    }

    /// A change of one member is safe only after the last one, and after a commit in the leader's term.
    pub fn can_change_members(&self) -> bool {
        self.is_established() && !self.raft.raft.has_pending_conf() && !self.is_handing_over()
    }

    pub fn is_handing_over(&self) -> bool {
        self.raft.raft.lead_transferee.is_some()
    }

    pub fn hand_over(&mut self, to: NodeId) {
        self.raft.transfer_leader(to);
        self.process();
    }

    pub fn step_down(&mut self) {
        self.raft.raft.become_follower(self.term(), raft::INVALID_ID);
        self.process();
    }

    /// An [`Output::Confirmed`] follows if a majority answers.
    pub fn confirm_lead(&mut self, now_ms: u64) {
        self.raft.read_index(now_ms.to_be_bytes().into());
        self.process();
    }

    pub fn report_snapshot_lost(&mut self, node: NodeId) {
        self.raft.report_snapshot(node, SnapshotStatus::Failure);
    }

    /// Takes all that Raft has ready, and lets go what the log's writes allow.
    pub fn process(&mut self) {
        loop {
            let is_written = |batch: u64| self.writer.is_written(batch);
            while let Some((_, number)) = self.unpersisted.pop_front_if(|it| is_written(it.0)) {
                self.raft.on_persist_ready(number);
            }
            while let Some((_, message)) = self.held.pop_front_if(|it| is_written(it.0)) {
                self.outputs.push_back(Output::Message(Box::new(message)));
            }
            if self.durable_index() < self.handed_index && self.handed_index <= self.written_index()
            {
                self.raft.advance_apply_to(self.handed_index);
            }
            if !self.raft.has_ready() {
                break;
            }
            let mut ready = self.raft.ready();
            self.store(&mut ready);
            self.take_messages(&mut ready);
            let committed = ready.take_committed_entries();
            self.raft.advance_append_async(ready);
            committed.iter().for_each(|entry| self.commit(entry.index));
        }
        (self.incoming_state, self.incoming) = (None, VecDeque::new());
    }

    fn store(&mut self, ready: &mut Ready) {
        if !ready.snapshot().is_empty() {
            let state = self.incoming_state.take().expect("a snapshot comes with its state");
            self.raft.mut_store().reset(&state);
            self.writer.note_copied(state.clone());
            (self.handed_index, self.membership) = (state.index, state.membership.clone());
            self.outputs.extend([Output::Adopted(state), Output::MembersChanged]);
        }
        for &eraftpb::Entry { index, term, .. } in ready.entries() {
            while self.incoming.pop_front_if(|it| it.0 < index).is_some() {}
            let first_of_term =
                Entry { term, change: Change::Nothing, payload: Vec::new(), arrived_ms: None };
            let entry = self.incoming.pop_front().map_or(first_of_term, |(_, entry)| entry);
            self.writer.append(index, &entry);
            self.raft.mut_store().put(index, entry);
        }
        if let Some(&eraftpb::HardState { term, vote, commit, .. }) = ready.hs()
            && self.writer.set_vote(Vote { term, vote, commit })
        {
            self.vote_batch = self.writer.last_batch();
        }
        let batch = self.writer.last_batch();
        self.unpersisted.pop_back_if(|it| it.0 == batch);
        self.unpersisted.push_back((batch, ready.number()));
    }

    fn take_messages(&mut self, ready: &mut Ready) {
        use MessageType::*;
        for message in ready.take_messages().into_iter().chain(ready.take_persisted_messages()) {
            if matches!(
                message.msg_type,
                MsgAppendResponse | MsgRequestVote | MsgRequestVoteResponse
            ) {
                self.held.push_back((self.writer.last_batch(), message));
                self.held.drain(..self.held.len().saturating_sub(MAX_HELD));
            } else if !self.is_vote_unwritten() {
                // The others promise nothing about entries, so a long write delays no heartbeat.
                self.outputs.push_back(Output::Message(Box::new(message)));
            }
        }
        for state in ready.take_read_states() {
            let since_ms = u64::from_be_bytes(state.request_ctx.try_into().expect("it is our own"));
            self.outputs.push_back(Output::Confirmed { since_ms });
        }
    }

    fn commit(&mut self, index: u64) {
        self.handed_index = index;
        if let Change::Members(next) = &self.raft.store().get(index).change {
            let next = (**next).clone();
            if let Some(change) = self.membership.conf_change(&next) {
                self.raft.apply_conf_change(&change).expect("a leader logs only valid changes");
            }
            self.membership = next;
            self.membership_batch = self.writer.note_commit();
            // It may have been elected with its own removal in its log.
            if self.is_leader() && self.membership.by_id(self.id()).is_none() {
                self.raft.raft.become_follower(self.term(), raft::INVALID_ID);
            }
            self.outputs.push_back(Output::MembersChanged);
        }
    }
}
