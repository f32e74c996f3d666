//! This node's copy of the broker's files. One thing changes them at a time: an entry, or a transfer.

mod applier;
mod backlog;
mod catch_up;
mod clock;
mod scrub;
mod source;
mod transfer;

use std::collections::BTreeSet;

pub(crate) use applier::{Applier, Done, is_broker_file};
use backlog::Backlog;
use bytes::Bytes;
use catch_up::{CatchUp, Step};
use leveret_core::{DiskReply, FileName};
use scrub::Scrub;
use source::Source;
use transfer::{Outcome, Transfer, Wanted};

use crate::consensus::{Consensus, TICK_MS};
use crate::context::Context;
use crate::disk::Job;
use crate::log::Damage;
use crate::membership::{Membership, NodeId};
use crate::peers::{ClockReport, Fetch, NoChunk, Peers, RaftMessage};
use crate::state::State;
use crate::{Event, InheritedClock, LinkId, StoredFile};

/// The files are synced after so many entries, and after so long without any if that frees a segment.
const SYNC_ENTRIES: u64 = 65_536;
const IDLE_MS: u64 = 5_000;
const CHEAP_SYNC_DIVISOR: u64 = 16;
const CHECK_MS: u64 = 1_000;

/// What the rest of the node knows.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Outlook {
    /// The state has reached what a leader had committed after this process started. Before that, the files
    /// may rightly be ahead of it.
    pub is_current: bool,
    /// Someone waits for entries to be applied.
    pub is_awaited: bool,
}

#[derive(Debug)]
pub(crate) struct Replica {
    applier: Applier,
    /// The entry up to which it is to apply, and when that was set.
    due_index: u64,
    applied_ms: u64,
    synced_index: u64,
    /// The latest entry that has had to wait until the log on disk says that it is committed.
    awaited_commit: u64,
    check_ms: u64,
    transfer: Option<Transfer>,
    catch_up: Option<CatchUp>,
    suspects: Backlog,
    beyond_repair: BTreeSet<u64>,
    repair_count: u64,
    scrub: Scrub,
    source: Source,
}

impl Replica {
    pub fn new(synced: State, listing: &[(FileName, u64)], cx: &Context) -> Self {
        Self {
            synced_index: synced.index,
            applier: Applier::new(synced, listing),
            due_index: 0,
            applied_ms: 0,
            awaited_commit: 0,
            check_ms: 0,
            transfer: None,
            catch_up: None,
            suspects: Backlog::default(),
            beyond_repair: BTreeSet::new(),
            repair_count: 0,
            scrub: Scrub::new(cx),
            source: Source::default(),
        }
    }

    pub fn state(&self) -> &State {
        self.applier.state()
    }

    pub fn inherited_clock(&self, now_ms: u64) -> InheritedClock {
        self.applier.clock.inherited(now_ms)
    }

    pub fn clock_report(&self, now_ms: u64) -> Option<ClockReport> {
        self.applier.clock.report(now_ms)
    }

    pub fn awaited_commit(&self) -> u64 {
        self.awaited_commit
    }

    pub fn repair_count(&self) -> u64 {
        self.repair_count
    }

    pub fn is_copying(&self) -> bool {
        self.catch_up.is_some()
    }

    /// Whether nothing is known or suspected to be missing.
    pub fn is_whole(&self) -> bool {
        !self.applier.needs_check() && self.suspects.is_empty() && !self.is_copying()
    }

    pub fn request_check(&mut self) {
        self.applier.request_check();
        self.check_ms = 0;
    }

    /// Has the file verified, and copied from a peer if it is damaged.
    pub fn suspect(&mut self, file_id: u64) {
        if !self.beyond_repair.contains(&file_id) && self.state().files.by_id(file_id).is_some() {
            self.suspects.add(file_id);
        }
    }

    pub fn is_suspect(&self, file_id: u64) -> bool {
        self.suspects.contains(file_id)
    }

    /// A copy that is under way goes on, unless it is from an earlier leader.
    pub fn catch_up(&mut self, leader: NodeId, message: RaftMessage) {
        if self.catch_up.as_ref().is_none_or(|it| it.message.term < message.term) {
            self.catch_up = Some(CatchUp::new(leader, message));
        }
    }

    pub fn adopt(&mut self, state: State) {
        self.synced_index = state.index;
        self.applier.adopt(state);
    }

    pub fn handle_fetch(&mut self, link: LinkId, fetch: Fetch, now_ms: u64) {
        self.source.add(link, fetch, now_ms);
    }

    pub fn handle_chunk(
        &mut self,
        token: u64,
        chunk: Result<Bytes, NoChunk>,
        peers: &Peers,
        cx: &mut Context,
    ) {
        let outcome =
            self.transfer.as_mut().and_then(|it| it.handle_chunk(token, chunk, peers, cx));
        self.end_transfer(outcome, peers, cx);
    }

    pub fn tick(&mut self, consensus: &Consensus, peers: &Peers, cx: &mut Context) {
        self.applier.renew_clock_report(consensus.entries(), cx.now_ms);
        let outcome = self.transfer.as_mut().and_then(|it| it.tick(peers, cx));
        self.end_transfer(outcome, peers, cx);
        if self.is_whole() {
            self.scrub.tick(&self.applier.state().files, cx);
        }
    }

    pub fn handle_reply(
        &mut self,
        job: Job,
        reply: DiskReply,
        consensus: &mut Consensus,
        peers: &Peers,
        cx: &mut Context,
    ) -> Result<(), Damage> {
        match job {
            Job::Apply => match self.applier.handle_reply(reply, consensus.entries(), cx)? {
                Some(Done::Synced) => {
                    self.synced_index = self.state().index;
                    consensus.writer.note_synced(self.state().clone());
                }
                Some(Done::Checked(lacking)) => lacking.iter().for_each(|it| self.suspect(it.id)),
                None => {}
            },
            Job::Transfer => {
                let transfer = self.transfer.as_mut().expect("a transfer is under way");
                let outcome = transfer.handle_reply(reply, peers, cx);
                self.end_transfer(outcome, peers, cx);
            }
            Job::Scrub => {
                if let Some(id) = self.scrub.handle_reply(reply, cx) {
                    // A member that was beyond reach of the last try may have it by now.
                    self.beyond_repair.remove(&id);
                    self.suspect(id);
                }
            }
            Job::ServeChunk { link, token, file_id, len } => {
                // Until the files are checked, a later entry may have deleted this one already.
                let is_checked = !self.applier.needs_check();
                let cause = if is_checked || self.is_copying() {
                    NoChunk::Lacking
                } else {
                    NoChunk::NotYet
                };
                if !Source::handle_reply(link, token, len, reply, cause, peers, cx)
                    && is_checked
                    && !self.is_copying()
                {
                    self.suspect(file_id);
                }
            }
            other => unreachable!("{other:?} is not a replica's job"),
        }
        Ok(())
    }

    /// Starts whatever is due. Returns a snapshot whose files are here, which must go to Raft at once.
    pub fn advance(
        &mut self,
        consensus: &Consensus,
        outlook: Outlook,
        peers: &Peers,
        cx: &mut Context,
    ) -> Option<(NodeId, RaftMessage)> {
        self.applier.learn_clock(peers, cx.now_ms);
        self.catch_up.take_if(|it| it.message.term < consensus.term());
        self.source.serve(self.applier.state(), self.catch_up.is_some(), peers, cx);
        while self.transfer.is_none() && !self.applier.is_busy() {
            if let Some(catch_up) = &mut self.catch_up {
                match catch_up.next(&mut self.applier, cx) {
                    Step::Wait => break,
                    Step::Adopt => return self.catch_up.take().map(|it| (it.leader, it.message)),
                    Step::Copy { id, is_last_try } => {
                        let State { files, membership, .. } = catch_up.state();
                        let file = files.by_id(id).expect("it is from that state");
                        let sources = sources(membership, Some(catch_up.leader), consensus.id());
                        self.start_transfer(file, sources, is_last_try, peers, cx);
                    }
                }
            } else if let Some((id, is_last_try)) = self.suspects.next(cx.now_ms) {
                let sources = sources(consensus.membership(), consensus.leader(), consensus.id());
                match self.state().files.by_id(id) {
                    Some(file) => self.start_transfer(file, sources, is_last_try, peers, cx),
                    None => _ = self.suspects.note(id, Outcome::Deleted, cx.now_ms),
                }
            } else {
                self.follow_log(consensus, outlook, cx);
                break;
            }
        }
        None
    }

    fn follow_log(&mut self, consensus: &Consensus, outlook: Outlook, cx: &mut Context) {
        let (entries, applied, last) =
            (consensus.entries(), self.state().index, consensus.durable_index());
        // Small entries wait for others, so that they take fewer writes.
        if applied < last
            && (outlook.is_awaited
                || self.source.is_waiting()
                || self.applied_ms + TICK_MS <= cx.now_ms
                || entries.bytes_between(applied, last) >= cx.config.chunk_bytes / 4)
        {
            (self.due_index, self.applied_ms) = (last, cx.now_ms);
        }
        if self.is_sync_due(consensus, cx) {
            self.applier.sync(cx);
        } else if self.applier.needs_check() && outlook.is_current && self.check_ms <= cx.now_ms {
            self.check_ms = cx.now_ms + CHECK_MS;
            self.applier.check(cx);
        } else if let Some(index) =
            self.applier.apply(entries, self.due_index, consensus.writer.stored_commit(), cx)
        {
            self.awaited_commit = index;
        }
    }

    fn is_sync_due(&self, consensus: &Consensus, cx: &Context) -> bool {
        let (synced, applied) = (self.synced_index, self.state().index);
        let frees_segment =
            consensus.writer.oldest_segment_end().is_some_and(|end| synced < end && end <= applied);
        let log_bytes = consensus.entries().bytes_between(synced, applied);
        // A long sync holds up commits, and just after a journal is deleted there is little to write.
        let is_cheap = || self.applier.unsynced_bytes() <= log_bytes / CHEAP_SYNC_DIVISOR;
        log_bytes >= cx.config.sync_bytes
            || (log_bytes >= cx.config.sync_bytes / 2 && is_cheap())
            || applied - synced >= SYNC_ENTRIES
            || (frees_segment && (cx.is_short_of_space() || self.applied_ms + IDLE_MS <= cx.now_ms))
    }

    fn start_transfer(
        &mut self,
        file: StoredFile,
        sources: Vec<NodeId>,
        takes_any: bool,
        peers: &Peers,
        cx: &mut Context,
    ) {
        let is_present = self.applier.is_present(file.name);
        match Transfer::start(Wanted { file, sources, is_present, takes_any }, peers, cx) {
            Ok(transfer) => self.transfer = Some(transfer),
            Err(outcome) => self.note_outcome(file, outcome, peers, cx),
        }
    }

    fn end_transfer(&mut self, outcome: Option<Outcome>, peers: &Peers, cx: &mut Context) {
        if let Some(outcome) = outcome {
            let file = self.transfer.take().expect("it has the outcome").file;
            self.note_outcome(file, outcome, peers, cx);
        }
    }

    fn note_outcome(
        &mut self,
        file: StoredFile,
        outcome: Outcome,
        peers: &Peers,
        cx: &mut Context,
    ) {
        if let Outcome::Intact | Outcome::CopiedFrom(_) = outcome {
            self.applier.note_intact(file);
        }
        // A transfer outlives the repair or catch-up that started it, and counts only for the very same bytes.
        let is_in = |state: &State| state.files.by_id(file.id) == Some(file);
        let is_lost = match &mut self.catch_up {
            Some(catch_up) if is_in(catch_up.state()) => {
                if outcome == Outcome::Deleted && self.applier.is_present(file.name) {
                    self.applier.delete(vec![file.name], cx);
                }
                catch_up.backlog.note(file.id, outcome, cx.now_ms)
            }
            None if is_in(self.applier.state()) => {
                if let Outcome::CopiedFrom(source) = outcome {
                    let from =
                        peers.hello(source).map_or("another member", |it| &it.name).to_owned();
                    self.repair_count += 1;
                    cx.log(Event::Repaired { file: file.name, from });
                }
                // Entries are applied between two repairs.
                self.suspects.pause_until(cx.now_ms + TICK_MS);
                self.suspects.note(file.id, outcome, cx.now_ms)
            }
            _ => false,
        };
        if is_lost && self.beyond_repair.insert(file.id) {
            cx.log(Event::BeyondRepair(file.name));
        }
    }
}

/// The leader comes last, and so is asked first.
fn sources(membership: &Membership, leader: Option<NodeId>, own: NodeId) -> Vec<NodeId> {
    let followers = membership.ids().filter(|&id| Some(id) != leader);
    followers.chain(leader).filter(|&id| id != own).collect()
}
