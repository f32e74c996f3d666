//! What a node does while it leads: running a broker, changing members, and handing over.

mod broker_disk;
mod journal_clock;
mod lease;
mod parts;
mod roster;
mod senders;

use broker_disk::BrokerDisk;
use journal_clock::JournalClock;
use lease::Lease;
use leveret_core::{DiskReply, DiskRequest, RequestId};
pub(crate) use parts::Parts;
pub(crate) use senders::Senders;

use crate::consensus::Consensus;
use crate::context::Context;
use crate::membership::{Membership, NodeId};
use crate::peers::Hello;
use crate::state::Change;
use crate::{Action, Command, Refusal, Run, check_name};

#[derive(Debug)]
enum Stage {
    /// The whole log is being applied.
    Applying,
    /// The files are being checked, and repaired if need be.
    Checking,
    Running(Box<Broker>),
    /// The broker has stopped, and this entry is being committed.
    Resigning(u64),
    HandingOver,
    /// The node is stopping, and nobody has taken over.
    Ended,
}

#[derive(Debug)]
struct Broker {
    disk: BrokerDisk,
    /// The end of the last lease that the host was told of.
    leased_ms: u64,
    is_ready: bool,
    is_stopping: bool,
}

#[derive(Debug, Clone, Copy)]
struct Handover {
    /// `None` if the node is stopping.
    request: Option<RequestId>,
    to: Option<NodeId>,
}

/// One term as the leader.
#[derive(Debug)]
pub(crate) struct Tenure {
    pub term: u64,
    stage: Stage,
    lease: Lease,
    handover: Option<Handover>,
    /// The request for the change of members at this index.
    changing: Option<(u64, RequestId)>,
}

impl Tenure {
    pub fn new(consensus: &Consensus, now_ms: u64) -> Self {
        let lease = Lease::new(consensus, now_ms);
        Self {
            term: consensus.term(),
            stage: Stage::Applying,
            lease,
            handover: None,
            changing: None,
        }
    }

    /// Drops the broker. Returns the handover's request if that has caused the end, and awaits the new leader.
    pub fn end(self, cx: &mut Context) -> Option<RequestId> {
        if let Stage::Running(broker) = &self.stage {
            cx.act(Action::DropBroker(broker.disk.run));
        }
        let mut handover = self.handover.and_then(|it| it.request);
        let planned = handover.take_if(|_| matches!(self.stage, Stage::HandingOver));
        for id in handover.into_iter().chain(self.changing.map(|it| it.1)) {
            cx.act(Action::Answer { id, outcome: Err(Refusal::LostLead) });
        }
        planned
    }

    pub fn is_serving(&self) -> bool {
        matches!(&self.stage, Stage::Running(it) if it.is_ready && !it.is_stopping && it.leased_ms > 0)
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.stage, Stage::Ended)
    }

    pub fn awaits_entries(&self) -> bool {
        !matches!(&self.stage, Stage::Running(broker) if !broker.disk.has_waiting())
    }

    pub fn note_confirmed(&mut self, since_ms: u64) {
        self.lease.note_confirmed(since_ms);
    }

    fn broker(&mut self, run: Run) -> Option<&mut Broker> {
        match &mut self.stage {
            Stage::Running(broker) if broker.disk.run == run => Some(broker),
            _ => None,
        }
    }

    pub fn handle_request(&mut self, run: Run, id: RequestId, request: DiskRequest, wall_ms: u64) {
        if let Some(broker) = self.broker(run) {
            broker.disk.add(id, request, wall_ms);
        }
    }

    pub fn handle_reply(&mut self, run: Run, id: RequestId, reply: DiskReply, parts: &mut Parts) {
        if let Some(broker) = self.broker(run) {
            broker.disk.handle_reply(id, reply, parts);
        }
    }

    pub fn handle_ready(&mut self, run: Run, parts: &mut Parts) {
        let Some(broker) = self.broker(run) else { return };
        broker.is_ready = true;
        if !parts.replica.state().has_started {
            parts.consensus.propose(Change::Started, Vec::new(), parts.cx.now_ms);
        }
    }

    pub fn handle_stopped(&mut self, run: Run, parts: &mut Parts) {
        if self.broker(run).is_some() {
            self.resign(parts);
        }
    }

    fn resign(&mut self, Parts { consensus, cx, .. }: &mut Parts) {
        // Until its own lease has started, an earlier leader may still be serving.
        let change =
            if self.lease.has_started(cx.now_ms) { Change::Resign } else { Change::Nothing };
        self.stage = Stage::Resigning(consensus.propose(change, Vec::new(), cx.now_ms));
    }

    pub fn shut_down(&mut self, cx: &mut Context) {
        let earlier = self.handover.replace(Handover { request: None, to: None });
        if let Some(id) = earlier.and_then(|it| it.request) {
            cx.act(Action::Answer { id, outcome: Err(Refusal::LostLead) });
        }
    }

    pub fn handle_join(
        &mut self,
        hello: &Hello,
        address: String,
        parts: &mut Parts,
    ) -> Result<(), Refusal> {
        let next = roster::admit(parts.consensus.membership(), hello, address, parts.peers)?;
        // A node asks again until it is a member.
        _ = next.map(|next| self.change_members(next, parts));
        Ok(())
    }

    pub fn handle_command(&mut self, id: RequestId, command: Command, parts: &mut Parts) {
        let outcome = match self.start_command(id, command, parts) {
            Ok(true) => return,
            Ok(false) => Ok(()),
            Err(refusal) => Err(refusal),
        };
        parts.cx.act(Action::Answer { id, outcome });
    }

    /// Says whether there is anything to wait for.
    fn start_command(
        &mut self,
        id: RequestId,
        command: Command,
        parts: &mut Parts,
    ) -> Result<bool, Refusal> {
        let (members, own) = (parts.consensus.membership(), parts.consensus.id());
        let next = match command {
            _ if self.handover.is_some() || self.changing.is_some() => return Err(Refusal::Busy),
            Command::Handover { to: Some(name) } if name == parts.cx.config.name => {
                return Ok(false);
            }
            Command::Handover { to } => {
                let to = to.map(|name| candidate(name, parts)).transpose()?;
                successor(to, parts).ok_or(Refusal::NoSuccessor)?;
                self.handover = Some(Handover { request: Some(id), to });
                return Ok(true);
            }
            Command::Add { name } => roster::add(members, &name)?,
            Command::Remove { name } => Some(roster::remove(members, &name, own, parts.peers)?),
        };
        let Some(next) = next else { return Ok(false) };
        self.changing = Some((self.change_members(next, parts)?, id));
        Ok(true)
    }

    fn change_members(&self, next: Membership, parts: &mut Parts) -> Result<u64, Refusal> {
        if !parts.consensus.can_change_members() || self.handover.is_some() {
            return Err(Refusal::Busy);
        }
        Ok(parts.consensus.propose(Change::Members(Box::new(next)), Vec::new(), parts.cx.now_ms))
    }

    pub fn tick(&mut self, parts: &mut Parts) {
        if let Some(next) = roster::maintain(parts.consensus.membership(), parts.peers) {
            _ = self.change_members(next, parts);
        }
    }

    pub fn advance(&mut self, parts: &mut Parts) {
        let (now_ms, committed) = (parts.cx.now_ms, parts.consensus.durable_index());
        self.lease.renew(parts.consensus, now_ms);
        if let Some((_, id)) =
            self.changing.take_if(|it| it.0 <= committed && parts.consensus.is_membership_written())
        {
            parts.cx.act(Action::Answer { id, outcome: Ok(()) });
        }
        let has_applied_all = parts.consensus.is_established()
            && parts.replica.state().index == parts.consensus.entries().last_index();
        match &mut self.stage {
            Stage::Applying | Stage::Checking if self.handover.is_some() => self.resign(parts),
            Stage::Applying if has_applied_all && parts.consensus.membership().is_founded => {
                parts.replica.request_check();
                self.stage = Stage::Checking;
            }
            Stage::Checking if has_applied_all && parts.replica.is_whole() => {
                self.start_broker(parts)
            }
            Stage::Running(broker) => {
                broker.advance(self.lease.until_ms(now_ms), self.handover.is_some(), parts)
            }
            &mut Stage::Resigning(index) if index <= committed => {
                self.stage = Stage::HandingOver;
                match self.handover.and_then(|it| successor(it.to, parts)) {
                    Some(to) => parts.consensus.hand_over(to),
                    None => self.give_up_handover(parts.cx),
                }
            }
            // Raft gives it up after an election's timeout.
            Stage::HandingOver if !parts.consensus.is_handing_over() => {
                self.give_up_handover(parts.cx)
            }
            _ => {}
        }
    }

    fn start_broker(&mut self, Parts { replica, cx, .. }: &mut Parts) {
        let (run, state) = (cx.next_run(), replica.state());
        let clock = replica.inherited_clock(cx.now_ms);
        cx.act(Action::StartBroker { run, clock, is_first: !state.has_started });
        let clock = JournalClock::new(clock.reading_ms(), cx.now_ms);
        let disk = BrokerDisk::new(run, state.files.clone(), clock);
        self.stage = Stage::Running(Box::new(Broker {
            disk,
            leased_ms: 0,
            is_ready: false,
            is_stopping: false,
        }));
    }

    fn give_up_handover(&mut self, cx: &mut Context) {
        if self.handover.is_some_and(|it| it.request.is_none()) {
            self.stage = Stage::Ended;
            return;
        } else if let Some(id) = self.handover.take().and_then(|it| it.request) {
            cx.act(Action::Answer { id, outcome: Err(Refusal::HandoverFailed) });
        }
        self.stage = Stage::Applying;
    }
}

impl Broker {
    fn advance(&mut self, lease_ms: Option<u64>, should_stop: bool, parts: &mut Parts) {
        let run = self.disk.run;
        self.disk.advance(parts);
        // Until it has committed a change, the log may end in a `Resign`, and a successor would not wait.
        let has_written = self.disk.has_written_by(parts.consensus.durable_index());
        if let Some(until_ms) = lease_ms.filter(|&ms| has_written && ms > self.leased_ms) {
            self.leased_ms = until_ms;
            parts.cx.act(Action::Lease { run, until_ms });
        }
        if should_stop && !std::mem::replace(&mut self.is_stopping, true) {
            self.disk.clock.note_stopping();
            parts.cx.act(Action::StopBroker(run));
        }
    }
}

/// The voter that should lead next: `wanted`, or else the one with the longest log.
pub(crate) fn successor(
    wanted: Option<NodeId>,
    Parts { consensus, peers, .. }: &Parts,
) -> Option<NodeId> {
    let may_lead = |&id: &NodeId| {
        id != consensus.id()
            && wanted.is_none_or(|wanted| wanted == id)
            && peers.hello(id).is_some_and(|it| it.is_caught_up && it.may_lead)
    };
    consensus
        .membership()
        .voters()
        .filter(may_lead)
        .max_by_key(|&id| consensus.progress(id).map(|it| it.matched))
}

fn candidate(name: String, parts: &Parts) -> Result<NodeId, Refusal> {
    check_name(&name)?;
    let Some(member) = parts.consensus.membership().by_name(&name) else {
        return Err(Refusal::NotAMember(name));
    };
    member
        .node
        .as_ref()
        .and_then(|it| successor(Some(it.id), parts))
        .ok_or(Refusal::CannotLead(name))
}
