//! A machine, whose supervisor starts a new process whenever one has ended.

use leveret_cluster::{Input, Status};
use leveret_core::{DiskReply, DiskRequest, FileKind};
use leveret_sim_kit::Verdict;
use leveret_sim_kit::disk::Pending;
use rand::RngExt;

use super::broker::HostedBroker;
use super::context::Context;
use super::hardware::Hardware;
use super::member::{Exit, Member, end_broker};
use super::process::{Item, Process};
use super::scheduler::Wake;
use super::timeline::Lane;
use crate::check::{BrokerId, integrity};
use crate::marks::Mark;
use crate::set::Set;

/// How long the supervisor waits after a failure.
const RESTART_MS: u32 = 100;

/// What the operator wants of a machine.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Membership {
    Member,
    /// To be added, from this time on.
    Joining {
        from_ms: u64,
    },
    /// To be removed, and switched off so long after that.
    Leaving {
        linger_ms: u64,
    },
    Removed {
        off_ms: u64,
    },
}

/// A SIGTERM that has not ended the process yet.
pub(super) struct Termination {
    pub down_ms: u32,
    pub since_ms: u64,
    /// No fault has come near, so it must be quick, and a clean stop of any broker.
    pub is_calm: bool,
    pub broker: Option<BrokerId>,
}

pub(super) struct Machine {
    pub hardware: Hardware,
    pub process: Option<Process>,
    /// When the next process starts.
    pub start_ms: u64,
    /// The flags of the next process. With no peers it is a single node.
    pub peers: Set,
    pub membership: Membership,
    pub termination: Option<Termination>,
    /// For how many polls in a row it has seemed to have healed.
    pub well_polls: u32,
    /// It has been a voter with all the data, and has lost nothing since.
    pub is_whole: bool,
    timer_ms: Option<u64>,
}

impl Machine {
    pub fn new(hardware: Hardware, peers: Set, membership: Membership, cx: &mut Context) -> Self {
        cx.scheduler.after(0, Wake::Machine(hardware.index));
        Self {
            hardware,
            process: None,
            start_ms: 0,
            peers,
            membership,
            termination: None,
            well_polls: 0,
            is_whole: false,
            timer_ms: None,
        }
    }

    pub fn member(&self) -> Option<&Member> {
        self.process.as_ref()?.member.as_ref()
    }

    pub fn broker(&self) -> Option<&HostedBroker> {
        self.process.as_ref()?.broker.as_ref()
    }

    pub fn status(&self) -> Option<Status> {
        self.member().map(|it| it.node.status())
    }

    pub fn is_awake(&self, now_ms: u64) -> bool {
        self.process.as_ref().is_some_and(|it| it.frozen_until_ms <= now_ms)
    }

    pub fn is_removed(&self) -> bool {
        matches!(self.membership, Membership::Removed { .. })
    }

    pub fn give(&mut self, item: Item, cx: &mut Context) -> Verdict {
        if let Some(process) = &mut self.process {
            process.inbox.push_back(item);
        }
        self.work(cx)
    }

    pub fn wake(&mut self, cx: &mut Context) -> Verdict {
        let (hardware, now_ms) = (&mut self.hardware, cx.now_ms());
        self.timer_ms = self.timer_ms.filter(|&it| it > now_ms);
        match &mut self.process {
            Some(process) if process.frozen_until_ms <= now_ms => {
                let waiting = process.inbox.len();
                process.queue_due_ticks(hardware.now(now_ms).monotonic_ms);
                // After a freeze, a host may see its timers or its sockets first.
                if waiting > 0 && hardware.rng.random() {
                    process.inbox.rotate_left(waiting);
                }
            }
            None if self.start_ms <= now_ms => {
                cx.log(hardware.index, format_args!("starts"));
                cx.checks.quorum.restarted(hardware.index);
                let is_member = self.peers != Set::default();
                let member = is_member.then(|| Member::new(self.peers, hardware, cx));
                self.process = Some(Process::new(member, hardware, cx));
            }
            _ => {}
        }
        self.work(cx)
    }

    pub fn wake_disk(&mut self, cx: &mut Context) -> Verdict {
        let (me, now_ms) = (self.hardware.index, cx.now_ms());
        if now_ms < self.hardware.disk.hung_until_ms {
            return Ok(());
        }
        loop {
            let is_failing = self.hardware.disk.error_after == Some(0);
            let Some((Pending { id, request, .. }, reply)) =
                self.hardware.disk.complete_one(now_ms)
            else {
                return Ok(());
            };
            match &reply {
                DiskReply::Failed(_) | DiskReply::Full | DiskReply::Unreadable(_) => {
                    let what = match &reply {
                        DiskReply::Failed(cause) => cause,
                        DiskReply::Full => "the disk is full",
                        _ => "unreadable",
                    };
                    cx.log(me, format_args!("cannot {request}: {what}"));
                }
                _ => cx.trace(me, format_args!("done: {request}")),
            }
            match request {
                DiskRequest::Write { file, .. } if file.kind() == FileKind::Log => {
                    cx.checks.quorum.wrote_log(me, reply == DiskReply::Done)
                }
                DiskRequest::Sync(_) | DiskRequest::SyncDirectory => {
                    cx.checks.quorum.synced(me, &self.hardware.disk)
                }
                _ => {}
            }
            let mark =
                if is_failing { Some(Mark::DiskFailed) } else { disk_mark(&request, &reply) };
            mark.into_iter().for_each(|it| cx.mark(me, it));
            if let Some(process) = &mut self.process {
                process.has_disk_failed |= is_failing;
            }
            self.give(Item::Node(Input::Disk { id, reply }), cx)?;
            let is_applying = request.file().is_some_and(|it| it.kind() != FileKind::Log);
            if is_applying
                && let Some((index, files)) = self.member().and_then(|it| it.node.applied())
            {
                cx.checks.agreement.applied(index, files)?;
            }
        }
    }

    fn work(&mut self, cx: &mut Context) -> Verdict {
        let (me, now_ms) = (self.hardware.index, cx.now_ms());
        let Some(process) = self.process.as_mut().filter(|it| it.frozen_until_ms <= now_ms) else {
            return Ok(());
        };
        let exit = process.run(&mut self.hardware, cx)?;
        cx.timeline.lanes[me] = match &process.broker {
            Some(broker) if broker.is_serving(now_ms) => Lane::Serving,
            Some(_) => Lane::HasBroker,
            None => Lane::Running,
        };
        match exit {
            None => {
                if let Some(due_ms) = process.deadline(&self.hardware)
                    && self.timer_ms.is_none_or(|it| due_ms < it)
                {
                    cx.scheduler.at(*self.timer_ms.insert(due_ms), Wake::Machine(me));
                }
            }
            Some(Exit::Stopped) => {
                let termination = self.termination.take().expect("a node stops only when told to");
                let clean = termination.broker.filter(|_| termination.is_calm);
                clean.into_iter().for_each(|it| cx.checks.history.stopped_cleanly(it));
                cx.log(me, format_args!("has stopped"));
                cx.mark(me, Mark::Terminated);
                self.end(termination.down_ms, cx);
            }
            Some(Exit::BrokerFailed(failure)) => {
                return integrity::check_broker_failure(&self.hardware.name, &failure);
            }
            Some(Exit::Failed(failure)) => {
                cx.log(me, format_args!("fails: {failure}"));
                integrity::check_failure(&self.hardware.name, &failure, process.has_disk_failed)?;
                self.end(RESTART_MS, cx);
            }
        }
        Ok(())
    }

    /// Ends the process, if there is one, and starts the next after `down_ms`.
    pub fn end(&mut self, down_ms: u32, cx: &mut Context) {
        let (me, now_ms) = (self.hardware.index, cx.now_ms());
        if let Some(mut process) = self.process.take() {
            end_broker(&mut process.broker, cx);
        }
        for link in cx.network.links_of(me) {
            cx.network.close(me, link, &mut cx.scheduler);
        }
        self.hardware.disk.abandon_requests(now_ms);
        (self.termination, self.timer_ms, self.well_polls) = (None, None, 0);
        cx.timeline.lanes[me] = Lane::Down;
        cx.disturb(down_ms);
        if self.start_ms != u64::MAX {
            self.start_ms = now_ms + u64::from(down_ms);
            cx.scheduler.at(self.start_ms, Wake::Machine(me));
        }
    }

    pub fn switch_off(&mut self, cx: &mut Context) {
        if std::mem::replace(&mut self.start_ms, u64::MAX) != u64::MAX {
            cx.log(self.hardware.index, format_args!("is switched off"));
            self.end(0, cx);
        }
    }
}

fn disk_mark(request: &DiskRequest, reply: &DiskReply) -> Option<Mark> {
    use DiskRequest::*;
    Some(match (request, request.file()?.kind()) {
        _ if *reply == DiskReply::Full => Mark::DiskFull,
        (Create(_), FileKind::Log) => Mark::LogCreated,
        (Read { .. }, FileKind::Log) => Mark::LogRead,
        (Sync(_), FileKind::Log) => Mark::LogSynced,
        (Truncate { .. }, FileKind::Log) => Mark::LogTruncated,
        (Delete(_), FileKind::Log) => Mark::LogDeleted,
        (Write { .. }, FileKind::Copy) => Mark::CopyWritten,
        (Rename { .. }, FileKind::Copy) => Mark::CopyInstalled,
        (Rename { .. }, _) => Mark::FileRenamed,
        (Delete(_), _) => Mark::FileDeleted,
        (Sync(_), _) => Mark::FileSynced,
        _ => return None,
    })
}
