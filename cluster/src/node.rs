//! The public face of the crate. It hands each input to the phase that the node is in.

use std::mem;

use leveret_core::{DiskReply, DiskRequest};
use raft::eraftpb::MessageType;
use rand::RngExt;

use crate::consensus::TICK_MS;
use crate::context::Context;
use crate::disk::Job;
use crate::log::{Damage, Found, Log, Reader};
use crate::member::Member;
use crate::membership::{Membership, NodeId};
use crate::outsider::Outsider;
use crate::peers::{Hello, Incoming, Message, Peers, Standing};
use crate::{Action, Config, Event, Failure, Input, Refusal, Status, StoredFile, Unavailable};

const MEASURE_MS: u64 = 1_000;
/// A reason for serving nobody is logged once it has held for so long, which a failover does not.
const UNAVAILABLE_MS: u64 = 2_000;

#[derive(Debug)]
enum Phase {
    Starting(Reader),
    Outside(Outsider),
    Member(Box<Member>),
    /// The member has been given up. The disk's last replies are awaited, and then its listing.
    Leaving(Damage),
    Stopped,
}

/// One node of a cluster, waiting for a host to tell it what happens.
///
/// The same configuration, seed and inputs give the same actions, byte for byte.
#[derive(Debug)]
pub struct Node {
    id: NodeId,
    phase: Phase,
    peers: Peers,
    cx: Context,
    tick_ms: u64,
    measure_ms: u64,
    /// Why nobody is served, and when to log that.
    unavailable: Option<(Unavailable, Option<u64>)>,
}

impl Node {
    /// `seed` is its only source of randomness, and must differ at each start.
    pub fn new(config: Config, seed: [u8; 32]) -> Self {
        let (mut cx, mut peers) = (Context::new(config, seed), Peers::default());
        peers.set_addresses(&Membership::default(), &mut cx);
        let (id, phase) = (new_id(&mut cx), Phase::Starting(Reader::start(&mut cx)));
        let mut node = Self { id, phase, peers, cx, tick_ms: 0, measure_ms: 0, unavailable: None };
        node.update_hello();
        node
    }

    /// Applies one input, at a monotonic time. Afterwards, drain [`poll_action`](Self::poll_action).
    pub fn handle(&mut self, now_ms: u64, input: Input<'_>) {
        if matches!(self.phase, Phase::Stopped) {
            return;
        }
        self.cx.now_ms = now_ms;
        if let Err(failure) = self.dispatch(input).and_then(|()| self.advance()) {
            self.stop(Action::Failed(failure));
        }
    }

    fn stop(&mut self, action: Action) {
        if let Phase::Member(mut member) = mem::replace(&mut self.phase, Phase::Stopped) {
            member.abandon(&mut self.cx);
        }
        self.cx.act(action);
    }

    fn dispatch(&mut self, input: Input) -> Result<(), Failure> {
        let Self { phase, peers, cx, .. } = self;
        match (input, phase) {
            (Input::Accepted(link), _) => peers.accept(link, cx.now_ms),
            (Input::Lost(link), _) => peers.remove(link, true, cx.now_ms),
            (Input::Received { link, mut bytes }, _) => {
                while let Some(incoming) = self.peers.receive(link, &mut bytes, &mut self.cx) {
                    self.handle_message(incoming);
                }
            }
            (Input::Disk { id, reply }, _) => {
                if let Some((job, reply)) = cx.disk.handle_reply(id, reply, cx.now_ms)? {
                    self.handle_reply(job, reply)?;
                }
            }
            (Input::Tick, _) => self.tick()?,
            (Input::Request { run, id, request, wall_ms }, Phase::Member(member)) => {
                member.lead(peers, cx, |it, _| it.handle_request(run, id, request, wall_ms));
            }
            (Input::BrokerReady(run), Phase::Member(member)) => {
                member.lead(peers, cx, |it, parts| it.handle_ready(run, parts));
            }
            (Input::BrokerStopped(run), Phase::Member(member)) => {
                member.lead(peers, cx, |it, parts| it.handle_stopped(run, parts));
            }
            (Input::Request { .. } | Input::BrokerReady(_) | Input::BrokerStopped(_), _) => {}
            (Input::Command { id, command }, Phase::Member(member)) => {
                member.handle_command(id, command, peers, cx)
            }
            (Input::Command { id, .. }, _) => {
                cx.act(Action::Answer { id, outcome: Err(Refusal::NotLeader) })
            }
            (Input::Shutdown, Phase::Member(member)) => member.shut_down(cx),
            (Input::Shutdown, _) => self.stop(Action::Stopped),
        }
        Ok(())
    }

    fn handle_message(&mut self, incoming: Incoming) {
        let Self { phase, peers, cx, .. } = self;
        match (phase, &incoming.message, incoming.standing) {
            (Phase::Member(member), ..) => {
                let outcome = member.handle_message(incoming, peers, cx);
                self.leave_if_damaged(outcome);
            }
            (Phase::Outside(outsider), Message::Refused(refusal), _) => {
                outsider.joining.note_refusal(refusal.clone(), cx.now_ms)
            }
            // A leader sends heartbeats only to members.
            (Phase::Outside(outsider), Message::Raft(message), Standing::Member(cluster))
                if message.kind() == Some(MessageType::MsgHeartbeat) =>
            {
                if let Some(log) = outsider.join(cluster, cx) {
                    self.become_member(log);
                }
            }
            _ => {}
        }
    }

    fn handle_reply(&mut self, job: Job, reply: DiskReply) -> Result<(), Failure> {
        let Self { phase, peers, cx, .. } = self;
        match (phase, job, reply) {
            (_, Job::MeasureSpace, DiskReply::FreeBytes(bytes)) => cx.free_bytes = Some(bytes),
            (Phase::Starting(reader), _, reply) => match reader.handle_reply(reply, cx)? {
                Some(Found::Log(log)) if log.writer.identity().name != cx.config.name => {
                    return Err(Failure::OtherName(log.writer.identity().name.clone()));
                }
                Some(Found::Log(log)) if log.is_converted => return Err(Failure::HalfConverted),
                Some(Found::Log(log)) => self.become_member(*log),
                Some(Found::Nothing) => {
                    self.phase =
                        Phase::Outside(Outsider::new(self.id, mem::take(&mut reader.listing), None))
                }
                Some(Found::Damage(damage)) => {
                    cx.log(Event::LogDamaged(damage.to_string()));
                    self.phase = Phase::Outside(Outsider::new(
                        self.id,
                        mem::take(&mut reader.listing),
                        Some(damage),
                    ))
                }
                None => {}
            },
            (Phase::Outside(outsider), _, reply) => {
                if let Some(log) = outsider.handle_reply(reply, cx)? {
                    self.become_member(log);
                }
            }
            (Phase::Member(member), job, reply) => {
                let outcome = member.handle_reply(job, reply, peers, cx);
                self.leave_if_damaged(outcome);
            }
            (Phase::Leaving(damage), Job::Start, DiskReply::Files(mut listing)) => {
                listing.sort_unstable();
                self.phase = Phase::Outside(Outsider::new(self.id, listing, Some(damage.clone())));
            }
            (Phase::Leaving(_) | Phase::Stopped, ..) => {}
        }
        Ok(())
    }

    fn become_member(&mut self, log: Log) {
        let listing = match &self.phase {
            Phase::Starting(Reader { listing, .. }) | Phase::Outside(Outsider { listing, .. }) => {
                listing
            }
            _ => unreachable!("only those have a listing"),
        };
        self.id = log.writer.identity().node;
        self.phase =
            Phase::Member(Box::new(Member::new(log, listing, &mut self.peers, &mut self.cx)));
        self.update_hello();
    }

    fn leave_if_damaged(&mut self, outcome: Result<(), Damage>) {
        let Err(damage) = outcome else { return };
        self.cx.log(Event::LogDamaged(damage.to_string()));
        if let Phase::Member(mut member) = mem::replace(&mut self.phase, Phase::Leaving(damage)) {
            member.abandon(&mut self.cx);
            if member.is_stopping() {
                return self.stop(Action::Stopped);
            }
        }
        self.id = new_id(&mut self.cx);
        self.update_hello();
    }

    fn tick(&mut self) -> Result<(), Failure> {
        let Self { phase, peers, cx, .. } = self;
        if cx.now_ms < self.tick_ms {
            return Ok(());
        }
        // Ticks that were missed are not made up for, or a stall of this process would be blamed on peers.
        self.tick_ms = (self.tick_ms + TICK_MS).max(cx.now_ms + TICK_MS / 2);
        cx.disk.retry(cx.now_ms);
        match phase {
            // Its id is not known yet.
            Phase::Starting(_) | Phase::Stopped => return Ok(()),
            Phase::Outside(outsider) => outsider.tick(peers, cx)?,
            Phase::Member(member) => member.tick(peers, cx),
            Phase::Leaving(_) if cx.disk.is_idle() => cx.start(Job::Start, [DiskRequest::List]),
            Phase::Leaving(_) => {}
        }
        peers.tick(cx);
        if self.measure_ms <= cx.now_ms && !cx.disk.is_running(Job::MeasureSpace) {
            self.measure_ms = cx.now_ms + MEASURE_MS;
            cx.start(Job::MeasureSpace, [DiskRequest::MeasureSpace]);
        }
        self.log_unavailability();
        Ok(())
    }

    fn log_unavailability(&mut self) {
        let (reason, now_ms) = (self.unavailable(), self.cx.now_ms);
        match &mut self.unavailable {
            Some((known, log_ms)) if reason.as_ref() == Some(known) => {
                if log_ms.take_if(|&mut ms| ms <= now_ms).is_some() {
                    self.cx.log(Event::Unavailable(known.clone()));
                }
            }
            known => *known = reason.map(|it| (it, Some(now_ms + UNAVAILABLE_MS))),
        }
    }

    fn advance(&mut self) -> Result<(), Failure> {
        if let Phase::Member(member) = &mut self.phase {
            let outcome = member.advance(&mut self.peers, &mut self.cx);
            if member.level() > self.cx.config.level {
                return Err(Failure::NewerLevel(member.level()));
            } else if member.has_stopped(&self.cx) {
                self.stop(Action::Stopped);
            } else {
                self.leave_if_damaged(outcome);
            }
        }
        self.update_hello();
        Ok(())
    }

    fn update_hello(&mut self) {
        let (Config { name, level, .. }, free_bytes) = (&self.cx.config, self.cx.free_bytes);
        let hello = Hello {
            node: self.id,
            name: name.clone(),
            level: *level,
            free_bytes,
            ..Hello::default()
        };
        let hello = match &self.phase {
            Phase::Starting(_) => hello,
            Phase::Outside(outsider) => Hello { standing: outsider.standing(), ..hello },
            Phase::Member(member) => member.hello(hello, &self.cx),
            Phase::Leaving(_) => Hello { standing: Standing::Damaged, ..hello },
            Phase::Stopped => return,
        };
        self.peers.set_hello(hello, &mut self.cx);
    }

    /// The next thing for the host to do.
    pub fn poll_action(&mut self) -> Option<Action> {
        self.cx.poll_action()
    }

    /// When the node next needs an [`Input::Tick`], in monotonic milliseconds.
    pub fn deadline(&self) -> Option<u64> {
        (!matches!(self.phase, Phase::Stopped)).then_some(self.tick_ms)
    }

    fn unavailable(&self) -> Option<Unavailable> {
        match &self.phase {
            Phase::Starting(_) => Some(Unavailable::Starting),
            Phase::Outside(outsider) => Some(outsider.unavailable(&self.peers, &self.cx)),
            Phase::Member(member) => member.unavailable(&self.peers, &self.cx),
            Phase::Leaving(_) => Some(Unavailable::Joining),
            Phase::Stopped => Some(Unavailable::Stopping),
        }
    }

    pub fn status(&self) -> Status {
        match &self.phase {
            Phase::Member(member) => member.status(&self.peers, &self.cx),
            _ => Status {
                name: self.cx.config.name.clone(),
                unavailable: self.unavailable(),
                ..Status::default()
            },
        }
    }

    /// The index of the last entry that this node has applied, and the broker's files at that index.
    pub fn applied(&self) -> Option<(u64, Vec<StoredFile>)> {
        let Phase::Member(member) = &self.phase else { return None };
        Some((member.state().index, member.state().files.iter().collect()))
    }
}

fn new_id(cx: &mut Context) -> NodeId {
    cx.random.random_range(1..=u64::MAX)
}
