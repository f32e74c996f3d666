//! A node, and what its host does with each of its actions. The checkers listen in.

use leveret_cluster::{Action, Event, Failure, Input, Node, Role, Run, Status};
use leveret_core::{DiskReply, DiskRequest, FileKind, RequestId};
use leveret_sim_kit::Verdict;
use leveret_sim_kit::disk::Asker;
use rand::RngExt;

use super::broker::HostedBroker;
use super::context::{Context, Notice};
use super::hardware::Hardware;
use super::scheduler::Wake;
use crate::check::integrity;
use crate::check::replay::Shadow;
use crate::marks::Mark;
use crate::set::{Set, machine_named};

/// Why a process ends by itself.
pub(super) enum Exit {
    Stopped,
    Failed(Failure),
    BrokerFailed(leveret_core::Failure),
}

pub(super) struct Member {
    pub node: Node,
    pub shadow: Option<Shadow>,
    /// As of the last change that it logged.
    pub voters: Set,
    /// It has known a leader that served, and so that one's wall clock.
    pub has_followed: bool,
    /// The latest broker's run and term.
    run: (Run, u64),
}

pub(super) fn voters(status: &Status) -> Set {
    let voters = status.members.iter().filter(|it| it.role != Role::Learner);
    voters.filter_map(|it| machine_named(&it.name)).collect()
}

pub(super) fn end_broker(broker: &mut Option<HostedBroker>, cx: &mut Context) {
    if let Some(HostedBroker { id, .. }) = broker.take() {
        cx.checks.tenure.end(id);
        cx.checks.quorum.forget(id);
        cx.notices.push_back(Notice::BrokerEnded(id));
    }
}

impl Member {
    pub fn new(peers: Set, hardware: &mut Hardware, cx: &Context) -> Self {
        let mut config = cx.settings.node_config(
            hardware.name.clone(),
            peers.iter().map(|it| cx.network.address(it)).collect(),
        );
        config.level = hardware.level;
        let seed = hardware.rng.random();
        let shadow = cx.settings.record.then(|| Shadow::new(&config, seed));
        let node = Node::new(config, seed);
        Self { node, shadow, voters: Set::default(), has_followed: false, run: (Run(0), 0) }
    }

    pub fn run(&self) -> Run {
        self.run.0
    }

    pub fn handle(&mut self, input: Input, hardware: &Hardware, cx: &Context) {
        let now_ms = hardware.now(cx.now_ms()).monotonic_ms;
        self.shadow.iter_mut().for_each(|it| it.recorder.note_input(now_ms, &input));
        self.node.handle(now_ms, input);
    }

    pub fn poll_action(&mut self) -> Option<Action> {
        let action = self.node.poll_action()?;
        self.shadow.iter_mut().for_each(|it| it.recorder.note_action(&action));
        Some(action)
    }

    /// Passes a request of the broker on.
    pub fn request(
        &mut self,
        broker: &HostedBroker,
        (id, request, wall_ms): (RequestId, DiskRequest, u64),
        hardware: &Hardware,
        cx: &mut Context,
    ) {
        cx.trace(hardware.index, format_args!("broker asks {}: {request}", id.0));
        if cx.checks.disk.request(broker.id, id, &request) {
            cx.checks.quorum.request((broker.id, id), &request, self.voters);
        }
        match &request {
            DiskRequest::Write { parts, .. } => {
                let largest = &mut cx.checks.healing.largest_entry_bytes;
                *largest = parts.iter().map(|it| it.len() as u64).sum::<u64>().max(*largest);
            }
            DiskRequest::Rename { .. } => cx.mark(hardware.index, Mark::Checkpoint),
            DiskRequest::Read { file, .. } if file.kind() == FileKind::Pages => {
                cx.mark(hardware.index, Mark::PageRead)
            }
            DiskRequest::Reread { .. } => cx.mark(hardware.index, Mark::Reread),
            _ => {}
        }
        self.handle(Input::Request { run: self.run(), id, request, wall_ms }, hardware, cx);
    }

    pub fn carry_out(
        &mut self,
        action: Action,
        broker: &mut Option<HostedBroker>,
        hardware: &mut Hardware,
        cx: &mut Context,
    ) -> Verdict<Option<Exit>> {
        let (me, now_ms, current) = (hardware.index, cx.now_ms(), self.run());
        match (action, broker.as_mut()) {
            (Action::Connect { link, address }, _) => {
                cx.trace(me, format_args!("dials {address} as {link:?}"));
                cx.network.connect(me, link, &address, &mut cx.scheduler);
            }
            (Action::Send { link, parts }, _) => {
                parts.iter().for_each(|part| cx.digest(part));
                let bytes = cx.network.send(me, link, &parts, &mut cx.scheduler);
                cx.checks.healing.check_link(&hardware.name, bytes as u64)?;
            }
            (Action::Close(link), _) => {
                cx.trace(me, format_args!("closes {link:?}"));
                cx.network.close(me, link, &mut cx.scheduler);
            }
            (Action::Disk { id, request }, _) => {
                cx.trace(me, format_args!("asks to {request}"));
                let due_ms = hardware.disk.submit(now_ms, id, request, Asker::Node);
                cx.scheduler.at(due_ms, Wake::Disk(me));
            }
            (Action::StartBroker { run, clock, is_first }, previous) => {
                assert!(previous.is_none(), "a node starts a broker while it has one");
                cx.log(me, format_args!("starts a broker, with {clock:?} and is_first={is_first}"));
                let status = self.node.status();
                cx.checks.tenure.start(is_first, status.term)?;
                (self.run, self.voters) = ((run, status.term), voters(&status));
                let wall_ms = clock.wall_ms(hardware.now(now_ms).wall_ms);
                let started = broker.insert(HostedBroker::new(wall_ms, is_first, hardware, cx));
                cx.checks.disk.start(started.id, status.term);
                cx.mark(me, Mark::BrokerStarted);
                if cx.has_served {
                    cx.mark(
                        me,
                        if wall_ms.is_some() { Mark::InheritedClock } else { Mark::OwnClock },
                    );
                }
            }
            (Action::Reply { run, id, reply }, Some(broker)) if run == current => {
                self.reply(broker, (id, reply), hardware, cx)?;
            }
            (Action::Lease { run, until_ms }, Some(broker)) if run == current => {
                broker.lease_until_ms = hardware.true_ms(until_ms);
                cx.checks.tenure.lease(
                    me,
                    (broker.id, self.run.1),
                    now_ms,
                    broker.lease_until_ms,
                )?;
            }
            (Action::StopBroker(run), Some(broker)) if run == current => {
                cx.log(me, format_args!("stops its broker"));
                broker.handle(leveret_core::Input::Shutdown, hardware, now_ms);
            }
            (Action::DropBroker(run), Some(_)) if run == current => {
                cx.log(me, format_args!("drops its broker"));
                cx.mark(me, Mark::BrokerDropped);
                end_broker(broker, cx);
            }
            (Action::Answer { id, outcome }, _) => {
                cx.notices.push_back(Notice::Answered(id, outcome))
            }
            (Action::Log(event), _) => self.log(&event, hardware, cx)?,
            (Action::Failed(failure), _) => return Ok(Some(Exit::Failed(failure))),
            (Action::Stopped, _) => return Ok(Some(Exit::Stopped)),
            (Action::Reply { .. } | Action::Lease { .. }, _) => {}
            (Action::StopBroker(_) | Action::DropBroker(_), _) => {}
        }
        Ok(None)
    }

    fn reply(
        &mut self,
        broker: &mut HostedBroker,
        (id, reply): (RequestId, DiskReply),
        hardware: &Hardware,
        cx: &mut Context,
    ) -> Verdict {
        let Hardware { index, disk, was_damaged, .. } = hardware;
        cx.trace(*index, format_args!("broker gets answer {}", id.0));
        if let Some(mark) = cx.checks.disk.reply(broker.id, (id, &reply), disk, *was_damaged)? {
            cx.mark(*index, mark);
        }
        if reply == DiskReply::Done {
            cx.checks.quorum.reply((broker.id, id), || voters(&self.node.status()), cx.damaged)?;
            cx.mark(*index, Mark::Committed);
        }
        broker.handle(leveret_core::Input::Disk { id, reply }, hardware, cx.now_ms());
        Ok(())
    }

    fn log(&mut self, event: &Event, hardware: &mut Hardware, cx: &mut Context) -> Verdict {
        let me = hardware.index;
        cx.log(me, format_args!("{event}"));
        integrity::check_node_event(
            &hardware.name,
            event,
            hardware.was_damaged,
            hardware.is_copying,
        )?;
        hardware.is_copying |= matches!(event, Event::Copying { .. });
        let mark = match event {
            Event::Leader { name, term } => {
                cx.checks.agreement.leader(*term, name)?;
                if *name != hardware.name {
                    return Ok(());
                }
                cx.checks.healing.check_election(name)?;
                if cx.has_wrong_clock && !self.has_followed {
                    cx.checks.history.excuse_clock();
                }
                // A node that was frozen or slow may learn of its win after a later one.
                if cx.term <= *term {
                    if cx.leader != me && cx.has_served {
                        cx.mark(me, Mark::Failover);
                    }
                    (cx.leader, cx.term) = (me, *term);
                }
                cx.notices.push_back(Notice::Elected { machine: me, term: *term });
                Mark::Elected
            }
            Event::Founded { .. } if cx.settings.single => Mark::FoundedWithData,
            Event::Founded { .. } => Mark::Founded,
            Event::Joined => Mark::Joined,
            Event::Members(_) => Mark::Members,
            Event::Level(level) if *level > leveret_cluster::LEVEL => Mark::Upgraded,
            Event::DiskHangs => Mark::DiskHangs,
            Event::LogDamaged(_) => Mark::LogDamaged,
            Event::Copying { .. } => Mark::Copying,
            Event::Repaired { .. } => Mark::Repaired,
            _ => return Ok(()),
        };
        self.voters = voters(&self.node.status());
        cx.mark(me, mark);
        Ok(())
    }
}
