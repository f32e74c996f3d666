//! The loop of one run.

use std::hash::Hasher;

use leveret_sim_kit::{Detail, Outcome, Verdict, catch_panic, require};

use super::context::{Context, Notice};
use super::ending::Ending;
use super::machine::Machine;
use super::network::{End, Network, Owner};
use super::operator::Operator;
use super::orders;
use super::parts::Parts;
use super::script::Script;
use super::sessions::Sessions;
use super::wake::Wake;
use crate::check::{memory, reports::Socket};
use crate::flow::Flow;
use crate::marks::Mark;
use crate::scenario::Scenario;
use crate::scenario::site::Node;

const CHECKER: &str = "healing";
const POLL_MS: u64 = 200;
/// More than this many events in one millisecond, or in one run, are a livelock.
const MAX_EVENTS_AT_ONCE: u64 = 50_000;
const MAX_EVENTS: u64 = 2_000_000;

enum Stage<'a> {
    /// The operator makes what the flows need.
    Setup(Script<'a>),
    Script(Script<'a>),
    Ending(Ending),
}

struct World<'a> {
    parts: Parts<'a>,
    stage: Stage<'a>,
    events: u64,
}

pub(crate) fn run(Scenario { settings, steps }: &Scenario, detail: Detail) -> Outcome<Mark> {
    let flows = Flow::all_of(steps);
    let mut cx = Context::new(settings, &flows, detail);
    let machines = [Node::B1, Node::B2, Node::B3].map(|it| Machine::new(it, &mut cx));
    let mut operator = Operator::default();
    flows.iter().flat_map(orders::setup).for_each(|it| operator.add(it, &mut cx));
    cx.scheduler.at(0, Wake::Script);
    cx.scheduler.at(POLL_MS, Wake::Poll);
    let parts = Parts { machines, sessions: Sessions::default(), operator, cx };
    let mut world = World { parts, stage: Stage::Setup(Script::new(steps)), events: 0 };
    let violation = catch_panic(|| world.run()).err();
    let cx = world.parts.cx;
    Outcome {
        violation,
        digest: cx.digest.finish(),
        marks: cx.checks.marks,
        simulated_ms: cx.now_ms(),
        events: world.events,
        confirmed_messages: cx.checks.flows.iter().map(|it| it.messages.confirmed_count()).sum(),
        timeline: cx.timeline,
    }
}

impl World<'_> {
    fn run(&mut self) -> Verdict {
        let (mut instant_ms, mut events_before) = (0, 0);
        loop {
            let wake = self.parts.cx.scheduler.advance();
            if std::mem::replace(&mut instant_ms, self.parts.cx.now_ms()) != self.parts.cx.now_ms()
            {
                events_before = self.events;
            }
            self.events += 1;
            require!(
                self.events - events_before < MAX_EVENTS_AT_ONCE && self.events < MAX_EVENTS,
                "No broker spins",
                "there is no end to {wake:?} at {instant_ms} ms"
            );
            if self.handle(wake)? {
                return Ok(());
            }
            let Parts { machines, operator, cx, .. } = &mut self.parts;
            while let Some(notice) = cx.notices.pop_front() {
                match notice {
                    Notice::Ready(node) => operator.note_ready(node, cx),
                    Notice::Answer(node, id, answer) => {
                        operator.handle_answer((id, *answer), &mut machines[node.index()], cx)?;
                    }
                }
            }
        }
    }

    /// Says whether the run is over.
    fn handle(&mut self, wake: Wake) -> Verdict<bool> {
        let Parts { machines, sessions, operator, cx } = &mut self.parts;
        match wake {
            Wake::Machine(node) => machines[node.index()].wake(cx)?,
            Wake::Disk(node) => machines[node.index()].wake_disk(cx)?,
            Wake::Operator(node) => operator.wake(&mut machines[node.index()], cx)?,
            Wake::Client(index) => sessions.wake(index, cx)?,
            Wake::Readable(end) | Wake::Writable(end) => match cx.network.ends[end].owner {
                Owner::Client(index) => sessions.wake(index, cx)?,
                Owner::Broker(node) if wake == Wake::Readable(end) => {
                    machines[node.index()].read(end, cx)?;
                }
                Owner::Broker(node) => machines[node.index()].write(end, cx)?,
            },
            Wake::Healed => cx.network.wake_all(&mut cx.scheduler),
            Wake::Script => self.take_steps()?,
            Wake::Poll => {
                let is_thorough = matches!(self.stage, Stage::Ending(_));
                machines.iter_mut().try_for_each(|it| operator.poll(it, is_thorough, cx))?;
                cx.scheduler.after(1, Wake::Judge);
            }
            Wake::Judge => return self.judge(),
        }
        Ok(false)
    }

    fn take_steps(&mut self) -> Verdict {
        if let Stage::Setup(script) = &mut self.stage {
            if !self.parts.operator.is_idle() {
                self.parts.cx.scheduler.after(10, Wake::Script);
                return Ok(());
            }
            self.stage = Stage::Script(std::mem::replace(script, Script::new(&[])));
        }
        if let Stage::Script(script) = &mut self.stage
            && script.wake(&mut self.parts)?
        {
            self.stage = Stage::Ending(Ending::begin(&mut self.parts));
        }
        Ok(())
    }

    fn judge(&mut self) -> Verdict<bool> {
        let Parts { machines, operator, cx, .. } = &mut self.parts;
        for machine in &*machines {
            let Some(broker) = machine.broker() else { continue };
            memory::check(machine.node, broker.usage(), cx.settings, &cx.checks)?;
        }
        let (sockets, now_ms) = (sockets(&cx.network, cx.now_ms()), cx.now_ms());
        let is_ordering = |flow: &Flow| operator.has_orders_for(flow);
        cx.checks.note_views(&operator.views, &sockets, is_ordering, (cx.settings, now_ms))?;
        let after_ms = match &mut self.stage {
            Stage::Ending(ending) => ending.poll(&mut self.parts)?,
            _ => Some(POLL_MS),
        };
        after_ms.iter().for_each(|&ms| self.parts.cx.scheduler.after(ms, Wake::Poll));
        Ok(after_ms.is_none())
    }
}

/// Those that links had when the reports were made, a moment ago.
fn sockets(network: &Network, now_ms: u64) -> Vec<Socket> {
    let socket = |it: &End| {
        let silence_ms = if it.is_paused { 0 } else { now_ms - it.active_ms };
        Some(Socket { port: it.port?, silence_ms }).filter(|_| it.is_open || silence_ms <= 1)
    };
    network.ends.iter().step_by(2).filter_map(socket).collect()
}
