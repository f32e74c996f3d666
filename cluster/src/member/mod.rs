//! A node that has a log. This hands inputs to Raft, the replica and the tenure, and holds few rules.

mod pace;
mod reports;
mod retention;

use leveret_core::{DiskReply, FileName, RequestId};
use pace::{Pace, leader_commit};
use raft::eraftpb::{self, MessageType};
use retention::Retention;

use crate::consensus::{Consensus, Output};
use crate::context::Context;
use crate::disk::Job;
use crate::joining::Joining;
use crate::leader::{Parts, Senders, Tenure, successor};
use crate::log::{Damage, Log};
use crate::peers::{Hello, Incoming, Lane, Message, Peers, RaftMessage, Standing};
use crate::replica::{Outlook, Replica};
use crate::state::State;
use crate::{Action, Command, Event, Refusal, Status, Unavailable};

/// How long a former leader stays to see who follows it, since its vote may be needed.
const SUCCESSION_MS: u64 = 1_000;

#[derive(Debug)]
pub(crate) struct Member {
    consensus: Consensus,
    replica: Replica,
    tenure: Option<Tenure>,
    senders: Senders,
    pace: Pace,
    joining: Joining,
    retention: Retention,
    /// After a tenure: until when to wait for the next leader, and the request that waits too.
    succession: Option<(u64, Option<RequestId>)>,
    announced: reports::Announced,
    is_stopping: bool,
}

impl Member {
    pub fn new(log: Log, listing: &[(FileName, u64)], peers: &mut Peers, cx: &mut Context) -> Self {
        let Log { entries, writer, synced, .. } = log;
        peers.set_addresses(&synced.membership, cx);
        Self {
            consensus: Consensus::new(entries, writer, &synced, cx),
            announced: reports::Announced::new(&synced.membership),
            replica: Replica::new(synced, listing, cx),
            tenure: None,
            senders: Senders::default(),
            pace: Pace::default(),
            joining: Joining::default(),
            retention: Retention::default(),
            succession: None,
            is_stopping: false,
        }
    }

    pub fn state(&self) -> &State {
        self.replica.state()
    }

    pub fn level(&self) -> u32 {
        self.consensus.membership().level
    }

    fn standing(&self) -> Standing {
        Standing::Member(self.consensus.writer.identity().cluster)
    }

    /// Runs `work` if this node leads.
    pub fn lead<T>(
        &mut self,
        peers: &Peers,
        cx: &mut Context,
        work: impl FnOnce(&mut Tenure, &mut Parts) -> T,
    ) -> Option<T> {
        self.follow_role(cx);
        let Self { consensus, replica, tenure, .. } = self;
        Some(work(tenure.as_mut()?, &mut Parts { consensus, replica, peers, cx }))
    }

    /// Begins or ends a tenure, as Raft has decided.
    fn follow_role(&mut self, cx: &mut Context) {
        let term = self.consensus.is_leader().then(|| self.consensus.term());
        if self.tenure.as_ref().is_some_and(|it| Some(it.term) != term) {
            self.end_tenure(cx);
        }
        if term.is_some() && self.tenure.is_none() {
            let tenure = self.tenure.insert(Tenure::new(&self.consensus, cx.now_ms));
            if self.is_stopping {
                tenure.shut_down(cx);
            }
        }
    }

    fn end_tenure(&mut self, cx: &mut Context) {
        if let Some(tenure) = self.tenure.take() {
            self.end_succession(cx);
            self.succession = Some((cx.now_ms + SUCCESSION_MS, tenure.end(cx)));
        }
    }

    fn end_succession(&mut self, cx: &mut Context) {
        if let Some((_, Some(id))) = self.succession.take() {
            let has_successor = self.consensus.leader().is_some_and(|it| it != self.consensus.id());
            cx.act(Action::Answer {
                id,
                outcome: if has_successor { Ok(()) } else { Err(Refusal::LostLead) },
            });
        }
    }

    /// Drops the broker and answers all requests.
    pub fn abandon(&mut self, cx: &mut Context) {
        self.end_tenure(cx);
        self.end_succession(cx);
    }

    pub fn shut_down(&mut self, cx: &mut Context) {
        self.is_stopping = true;
        if let Some(tenure) = &mut self.tenure {
            tenure.shut_down(cx);
        }
    }

    pub fn is_stopping(&self) -> bool {
        self.is_stopping
    }

    /// Whether it is stopping, and no handover needs it any more.
    fn has_left(&self) -> bool {
        self.is_stopping
            && self.tenure.as_ref().is_none_or(Tenure::has_ended)
            && self.succession.is_none()
    }

    pub fn has_stopped(&self, cx: &Context) -> bool {
        self.has_left() && (self.consensus.writer.is_idle() || cx.disk.is_hung(cx.now_ms))
    }

    fn may_lead(&self, cx: &Context) -> bool {
        !self.is_stopping && !cx.disk.is_hung(cx.now_ms)
    }

    pub fn handle_command(
        &mut self,
        id: RequestId,
        command: Command,
        peers: &Peers,
        cx: &mut Context,
    ) {
        if self.lead(peers, cx, |tenure, parts| tenure.handle_command(id, command, parts)).is_none()
        {
            cx.act(Action::Answer { id, outcome: Err(Refusal::NotLeader) });
        }
    }

    pub fn handle_message(
        &mut self,
        incoming: Incoming,
        peers: &mut Peers,
        cx: &mut Context,
    ) -> Result<(), Damage> {
        let Incoming { link, from, standing, message, mut data } = incoming;
        match message {
            Message::Join { address } => {
                let Some(hello) = peers.hello(from) else { return Ok(()) };
                if let Some(Err(refusal)) =
                    self.lead(peers, cx, |it, parts| it.handle_join(hello, address, parts))
                {
                    peers.send_on(link, &Message::Refused(refusal), Vec::new(), cx);
                }
            }
            _ if standing != self.standing() => {}
            // Under steady traffic, its log would never come to rest.
            Message::Raft(_) if self.has_left() => {}
            Message::Raft(message) if self.consensus.needs_files(&message) => {
                self.replica.catch_up(from, *message)
            }
            Message::Raft(message)
                if message.kind() == Some(MessageType::MsgTimeoutNow) && !self.may_lead(cx) => {}
            Message::Raft(message) => {
                match message
                    .entries
                    .iter()
                    .map(|(_, change)| change.take_payload(&mut data))
                    .collect()
                {
                    Some(payloads) => self.consensus.step(from, *message, payloads, cx.now_ms)?,
                    None => peers.reject(link, "an entry fails its checksum", cx),
                }
            }
            Message::Refused(refusal) => self.joining.note_refusal(refusal, cx.now_ms),
            Message::Fetch(fetch) => self.replica.handle_fetch(link, fetch, cx.now_ms),
            Message::Chunk { token, outcome } => {
                self.replica.handle_chunk(token, outcome.map(|()| data), peers, cx)
            }
            Message::Suspect(file_id) => self.replica.suspect(file_id),
            Message::Hello(..) | Message::Credit(_) => unreachable!("those are for the links"),
        }
        self.take_outputs(peers, cx);
        Ok(())
    }

    pub fn handle_reply(
        &mut self,
        job: Job,
        reply: DiskReply,
        peers: &mut Peers,
        cx: &mut Context,
    ) -> Result<(), Damage> {
        match job {
            Job::WriteLog => {
                self.consensus.writer.handle_written(cx);
                self.consensus.process();
            }
            Job::DeleteLog => {}
            Job::LoadFor(node) => {
                self.senders.handle_reply(node, reply, &self.consensus, peers, cx)?
            }
            Job::Broker { run, id } => {
                _ = self.lead(peers, cx, |it, parts| it.handle_reply(run, id, reply, parts))
            }
            job => self.replica.handle_reply(job, reply, &mut self.consensus, peers, cx)?,
        }
        Ok(())
    }

    pub fn tick(&mut self, peers: &mut Peers, cx: &mut Context) {
        if self.consensus.is_leader()
            && !self.consensus.is_only_voter()
            && cx.disk.is_hung(cx.now_ms)
        {
            cx.log(Event::DiskHangs);
            // A follower that is told to campaign spares the others their timeout.
            self.lead(peers, cx, |_, parts| {
                successor(None, parts).map(|to| parts.consensus.hand_over(to))
            });
            self.consensus.step_down();
        }
        self.consensus.tick(cx);
        self.senders.tick(&mut self.consensus, peers, cx.now_ms);
        self.replica.tick(&self.consensus, peers, cx);
        self.lead(peers, cx, Tenure::tick);
        self.take_outputs(peers, cx);
        self.ask_to_join(peers, cx);
        self.retention.trim(&mut self.consensus, self.replica.state(), peers, cx);
        if !self.consensus.writer.has_waiting() {
            peers.give_credit(1, cx);
        }
    }

    /// A member that no leader talks to may have been removed, or may have a new address.
    fn ask_to_join(&mut self, peers: &Peers, cx: &mut Context) {
        let logged =
            self.consensus.membership().by_id(self.consensus.id()).map(|(_, node)| &*node.address);
        let confirmed = peers.own_addresses().find(|&it| Some(it) == logged);
        // Only a voter forgets a leader that has fallen silent.
        let is_voter = self.consensus.membership().voters().any(|id| id == self.consensus.id());
        let has_moved = logged.is_some() && confirmed.is_none();
        if let Some(address) = confirmed.or(peers.own_addresses().next())
            && (self.consensus.leader().is_none() || !is_voter || has_moved)
        {
            match peers.hello(self.consensus.id()).filter(|_| self.consensus.is_leader()) {
                Some(own) => {
                    _ = self.lead(peers, cx, |it, parts| it.handle_join(own, address.into(), parts))
                }
                None => self.joining.ask(address, peers, cx),
            }
        }
    }

    fn take_outputs(&mut self, peers: &mut Peers, cx: &mut Context) {
        self.follow_role(cx);
        while let Some(output) = self.consensus.outputs.pop_front() {
            match output {
                Output::Message(message) => self.send(&message, peers, cx),
                Output::Confirmed { since_ms } => {
                    self.tenure.iter_mut().for_each(|it| it.note_confirmed(since_ms))
                }
                Output::MembersChanged => peers.set_addresses(self.consensus.membership(), cx),
                Output::Adopted(state) => {
                    self.replica.adopt(state);
                    self.pace = Pace::default();
                }
            }
        }
    }

    fn send(&mut self, message: &eraftpb::Message, peers: &Peers, cx: &mut Context) {
        let mut ours = RaftMessage::from_raft(message);
        let lane = match message.msg_type {
            MessageType::MsgAppend if self.consensus.is_leader() => {
                return self.senders.add(message);
            }
            MessageType::MsgAppend => return,
            MessageType::MsgRequestPreVote if !self.may_lead(cx) => return,
            MessageType::MsgSnapshot => {
                // If the state has moved on, it is no less good, and its acknowledgement ends Raft's wait too.
                ours.snapshot = Some(self.state().clone());
                self.senders.note_snapshot(message.to, cx.now_ms);
                Lane::Bulk
            }
            _ => Lane::Control,
        };
        peers.send(message.to, lane, &Message::Raft(Box::new(ours)), cx);
    }

    /// Does all that an input has made possible.
    pub fn advance(&mut self, peers: &mut Peers, cx: &mut Context) -> Result<(), Damage> {
        self.take_outputs(peers, cx);
        loop {
            let applied = self.state().index;
            self.lead(peers, cx, Tenure::advance);
            self.pace.note(applied, leader_commit(&self.consensus, peers, cx.now_ms));
            let outlook = Outlook {
                is_current: self.pace.is_caught_up(cx.now_ms),
                is_awaited: self.tenure.as_ref().is_some_and(Tenure::awaits_entries),
            };
            if let Some((leader, snapshot)) =
                self.replica.advance(&self.consensus, outlook, peers, cx)
            {
                self.consensus.step(leader, snapshot, Vec::new(), cx.now_ms)?;
            }
            self.take_outputs(peers, cx);
            if self.state().index == applied {
                break;
            }
        }
        self.senders.advance(&self.consensus, peers, cx);
        self.write_log(peers, cx);
        if self.succession.is_some_and(|it| it.0 <= cx.now_ms || self.consensus.leader().is_some())
        {
            self.end_succession(cx);
        }
        self.announced.update(&self.consensus, peers, cx);
        Ok(())
    }

    fn write_log(&mut self, peers: &mut Peers, cx: &mut Context) {
        let window_bytes = cx.config.window_bytes;
        let (applied, durable, written) =
            (self.state().index, self.consensus.durable_index(), self.consensus.written_index());
        let awaited_commit = self.replica.awaited_commit();
        self.consensus.writer.store_commit(awaited_commit);
        // A log that ran ahead of the files would grow without bound. A vote must not wait for them, though,
        // and nor must what they wait for.
        let may_write = self.consensus.entries().bytes_between(applied.min(durable), durable)
            <= 4 * window_bytes
            || self.consensus.is_vote_unwritten()
            || self.consensus.writer.stored_commit() < awaited_commit
            || self.replica.is_copying()
            || self.is_stopping;
        let (entries, writer) = self.consensus.log_mut();
        if may_write {
            writer.write(entries, cx);
        }
        entries.evict(applied.min(self.senders.sent_index()), written, 2 * window_bytes);
        if !writer.has_waiting() {
            peers.give_credit(window_bytes / 4, cx);
        }
    }
}

/// What it says of itself.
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
            clock: self.replica.clock_report(cx.now_ms),
            ..hello
        }
    }

    pub fn unavailable(&self, peers: &Peers, cx: &Context) -> Option<Unavailable> {
        if self.is_stopping {
            return Some(Unavailable::Stopping);
        }
        let why =
            || reports::why_no_leader(&self.consensus, self.joining.refusal(cx.now_ms), peers);
        reports::serving_leader(&self.consensus, peers).is_none().then(why)
    }

    pub fn status(&self, peers: &Peers, cx: &Context) -> Status {
        let consensus = &self.consensus;
        Status {
            name: cx.config.name.clone(),
            leader: reports::serving_leader(consensus, peers).map(str::to_owned),
            term: consensus.term(),
            elections: self.announced.elections,
            level: self.level(),
            members: reports::members(consensus, peers, cx.now_ms),
            unavailable: self.unavailable(peers, cx),
            log_bytes: consensus.writer.size_bytes(),
            cached_bytes: consensus.entries().cached_bytes(),
            repairs: self.replica.repair_count(),
        }
    }
}
