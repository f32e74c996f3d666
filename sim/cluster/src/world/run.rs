//! The loop of one run.

use leveret_cluster::{Input, LEVEL, Status};
use leveret_sim_kit::{Detail, Outcome, Verdict, catch_panic, require};

use super::context::{Context, Notice};
use super::ending::Ending;
use super::hardware::Hardware;
use super::machine::{Machine, Membership};
use super::network::Packet;
use super::operator::Operator;
use super::process::Item;
use super::scheduler::Wake;
use super::script::{Parts, Script};
use super::sessions::Sessions;
use super::{faults, health};
use crate::check::quorum;
use crate::clients::Auditor;
use crate::marks::Mark;
use crate::scenario::{Scenario, queues};
use crate::set::Set;

const CHECKER: &str = "healing";
const POLL_MS: u64 = 100;
/// More than this many events in one millisecond, or in one run, are a livelock.
const MAX_EVENTS_AT_ONCE: u64 = 200_000;
const MAX_EVENTS: u64 = 20_000_000;

struct World<'a> {
    parts: Parts,
    script: Script<'a>,
    ending: Option<Ending>,
    events: u64,
}

pub fn run(scenario: &Scenario, detail: Detail) -> Outcome<Mark> {
    let mut world = World::new(scenario, detail);
    let violation = catch_panic(|| world.run()).err();
    let mut cx = world.parts.cx;
    cx.checks.history.marks().for_each(|it| cx.marks.insert(it));
    Outcome {
        violation,
        digest: cx.digest,
        marks: cx.marks,
        simulated_ms: cx.now_ms(),
        events: world.events,
        confirmed_messages: cx.checks.history.confirmed_count,
        timeline: cx.timeline.text,
    }
}

impl<'a> World<'a> {
    fn new(Scenario { settings, steps }: &'a Scenario, detail: Detail) -> Self {
        let mut cx = Context::new(settings.clone(), queues(steps), detail);
        let all: Set = (0..settings.nodes as usize).collect();
        let machines = all.iter().map(|index| {
            let peers = if settings.single && index == 0 { Set::default() } else { all };
            Machine::new(Hardware::new(index, LEVEL, settings), peers, Membership::Member, &mut cx)
        });
        let (machines, mut sessions) = (machines.collect(), Sessions::default());
        sessions.add(Auditor::new(false), 0);
        cx.scheduler.at(0, Wake::Script);
        cx.scheduler.at(0, Wake::Poll);
        let parts = Parts { machines, sessions, devices: None, operator: Operator::default(), cx };
        Self { parts, script: Script::new(steps), ending: None, events: 0 }
    }

    fn run(&mut self) -> Verdict {
        let (mut instant_ms, mut events_before) = (0, 0);
        loop {
            let Parts { machines, sessions, devices, cx, .. } = &mut self.parts;
            let wake = cx.scheduler.advance();
            if std::mem::replace(&mut instant_ms, cx.now_ms()) != cx.now_ms() {
                events_before = self.events;
            }
            self.events += 1;
            require!(
                self.events - events_before < MAX_EVENTS_AT_ONCE && self.events < MAX_EVENTS,
                "Nothing spins",
                "there is no end to {wake:?} at {instant_ms} ms"
            );
            match wake {
                Wake::Machine(index) => machines[index].wake(cx)?,
                Wake::Disk(index) => machines[index].wake_disk(cx)?,
                Wake::Link(end) => deliver(end, machines, cx)?,
                Wake::Client(index) => sessions.wake(index, machines, cx)?,
                Wake::Devices => devices.iter_mut().try_for_each(|it| it.wake(machines, cx))?,
                Wake::Script => self.take_step()?,
                Wake::Poll if self.poll()? => return Ok(()),
                Wake::Poll => self.parts.cx.scheduler.after(POLL_MS, Wake::Poll),
            }
            while let Some(notice) = self.parts.cx.notices.pop_front() {
                self.note(notice)?;
            }
        }
    }

    fn take_step(&mut self) -> Verdict {
        if self.ending.is_none() && self.script.wake(&mut self.parts)? {
            let Parts { machines, sessions, devices, cx, .. } = &mut self.parts;
            cx.log(None, format_args!("all faults end"));
            faults::end_all(machines, cx);
            sessions.end_all(machines, cx)?;
            devices.iter_mut().for_each(|it| it.heal(cx));
            self.ending = Some(Ending::begin(sessions, machines, cx));
        }
        Ok(())
    }

    /// Returns whether the run is over.
    fn poll(&mut self) -> Verdict<bool> {
        let Parts { machines, sessions, devices, cx, .. } = &mut self.parts;
        let statuses: Vec<_> = machines.iter().map(Machine::status).collect();
        health::poll(machines, &statuses, cx)?;
        if let Some(ending) = &self.ending {
            let is_at_rest = ending.poll(sessions, machines, &statuses, cx)?;
            if devices.as_mut().map_or(Ok(is_at_rest), |it| it.finish(is_at_rest, cx))? {
                return Ok(true);
            }
        }
        self.reconnect(&statuses)?;
        let Parts { machines, operator, cx, .. } = &mut self.parts;
        operator.poll(machines, cx).map(|()| false)
    }

    fn reconnect(&mut self, statuses: &[Option<Status>]) -> Verdict {
        let Parts { machines, sessions, devices, cx, .. } = &mut self.parts;
        let leaders = health::leaders(machines, statuses, cx);
        sessions.reconnect(&leaders, machines, cx)?;
        devices.iter_mut().try_for_each(|it| it.sockets.follow(&leaders, machines, cx))
    }

    fn note(&mut self, notice: Notice) -> Verdict {
        let Parts { machines, sessions, devices, operator, cx } = &mut self.parts;
        devices.iter_mut().for_each(|it| it.sockets.note(&notice, cx));
        match notice {
            Notice::Output(connection, bytes) => sessions.receive(connection, &bytes, cx)?,
            Notice::Managed(connection, answer) => sessions.answer(connection, *answer, cx)?,
            Notice::Resumed(connection) => sessions.resume(connection, cx),
            Notice::Closed(connection) => sessions.close(connection),
            Notice::Admitted(_) | Notice::Ended { .. } => {}
            Notice::BrokerEnded(broker) => sessions.close_all_of(broker),
            Notice::Answered(id, outcome) => operator.answered((id, outcome), machines, cx)?,
            Notice::Elected { machine, term } => {
                if let Some(member) = machines[machine].member() {
                    let disk = |index: usize| &machines[index].hardware.disk;
                    quorum::check_election(term, member.voters, cx.damaged, disk)?;
                }
            }
            Notice::Serving => {
                let statuses: Vec<_> = machines.iter().map(Machine::status).collect();
                self.reconnect(&statuses)?;
            }
        }
        Ok(())
    }
}

fn deliver(end: usize, machines: &mut [Machine], cx: &mut Context) -> Verdict {
    while let Some((index, link, packet)) = cx.network.receive(end, &mut cx.scheduler) {
        let item = match packet {
            Packet::Open if machines[index].member().is_none() => {
                cx.network.close(index, link, &mut cx.scheduler);
                continue;
            }
            Packet::Open => Item::Node(Input::Accepted(link)),
            Packet::Bytes(bytes) => Item::PeerBytes(link, bytes),
            Packet::Close => {
                cx.trace(index, format_args!("loses {link:?}"));
                Item::Node(Input::Lost(link))
            }
        };
        machines[index].give(item, cx)?;
    }
    Ok(())
}
