//! Plays a scenario against the real core: virtual clients, network, disk and clock.
//!
//! Nothing here judges, and the only randomness is the disk's, which the scenario seeds. The same
//! scenario gives the same recording.

mod audit;
mod backup;
pub(crate) mod channel;
mod clients;
mod context;
mod countdown;
pub(crate) mod disk;
mod encode;
mod ending;
mod heap;
mod host;
mod machine;
mod operator;
mod process;
mod recorded;
mod rounds;
mod scheduler;
mod script;
mod selection;
pub(crate) mod session;
mod socket;
mod state;
mod watchdog;

use leveret_core::StartMode;
use leveret_core::wire::write_heartbeat;

use crate::recording::{Recording, What};
use crate::scenario::{ClientId, Op, Scenario, Step, StepKind};
use crate::violation::Verdict;
pub(crate) use ending::Extent;
use host::Host;
use scheduler::Job;
use script::Script;
use state::World;

/// The longest that a step waits for the network to fall quiet.
const QUIET_LIMIT_MS: u64 = 300_000;
/// Many held dead letters can keep a slow disk busy for good. So once this many of a scenario's steps in
/// a row have waited in vain, the next wait only briefly.
const MAX_VAIN_WAITS: u32 = 4;
const BRIEF_LIMIT_MS: u64 = 1_000;

/// Fills `recording`, which keeps what happened so far if the core panics or never becomes idle.
pub(crate) fn play(scenario: &Scenario, extent: Extent, recording: &mut Recording) -> Verdict {
    let host = Host::new(&scenario.settings, recording);
    let (clients, sessions, operator) = Default::default();
    let script = scenario.settings.scripted.then(Script::default);
    let mut world =
        World { host, clients, sessions, operator, script, quiet_limit_ms: QUIET_LIMIT_MS };
    if scenario.settings.storage {
        world.host.record(What::Booted(StartMode::Serve));
    }
    world.host.set_clock();
    world.host.follow_up()?;
    world.run_due_jobs()?;
    let mut vain_waits = 0;
    for step in &scenario.steps {
        if world.host.is_last_broker || world.is_only_for_auditor() {
            break;
        }
        let start_ms = world.host.now_ms();
        world.take(step.clone())?;
        if world.host.scheduler.is_quiet() {
            vain_waits = 0;
        } else if world.host.now_ms() - start_ms == QUIET_LIMIT_MS {
            vain_waits += 1;
        }
        world.quiet_limit_ms =
            if vain_waits < MAX_VAIN_WAITS { QUIET_LIMIT_MS } else { BRIEF_LIMIT_MS };
    }
    world.quiet_limit_ms = QUIET_LIMIT_MS;
    world.finish(scenario, extent)
}

impl World<'_> {
    fn is_only_for_auditor(&self) -> bool {
        self.host.is_model_abandoned && self.script.is_none()
    }

    fn take(&mut self, mut step: Step) -> Verdict {
        if step.op.kind() == StepKind::Expect {
            self.run_until_quiet()?;
        } else if step.op.anywhere().is_some_and(|it| *it)
            && let Some(holder) = self.holder(&step)
        {
            (step.client, step.channel) = holder;
        }
        let (index, client, pipelined) =
            (self.host.recording.steps.len(), step.client, step.pipelined);
        self.host.recording.steps.push(step);
        self.host.record(What::Step(index));
        match &self.host.recording.steps[index].op {
            Op::Wait(wait) => self.wait(wait.ms)?,
            Op::Pause(pause) => {
                self.host.scheduler.advance_to(self.host.now_ms() + u64::from(pause.ms))
            }
            Op::WallJump(jump) => {
                let now = &mut self.host.scheduler.now;
                now.wall_ms = now.wall_ms.saturating_add_signed(jump.ms).max(now.monotonic_ms);
                let offset_ms = now.wall_ms - now.monotonic_ms;
                self.host.record(What::WallJumped(offset_ms));
            }
            Op::LateTimers(late) => self.host.timer_lateness_ms = late.ms.into(),
            op if self.host.machine.is_down && !matches!(op, Op::Start(_)) => {}
            op if let Some(script) =
                self.script.as_mut().filter(|_| op.kind() == StepKind::Script) =>
            {
                let conn = self.clients.get(&client).and_then(|it| it.conn);
                script.take(&op.clone(), conn, &mut self.host)?;
            }
            Op::Shutdown(_) if self.script.is_some() => self.host.shut_down()?,
            Op::Shutdown(_) => {
                self.clients.clear();
                self.host.machine.heal();
                self.host.is_last_broker = true;
                self.host.shut_down()?;
            }
            op if op.needs_storage() => {
                self.host.take_storage_step(op.clone())?;
                let limit_ms = self.host.now_ms() + self.host.recording.config.close_timeout_ms;
                let waits = !pipelined && self.script.is_none();
                while waits && self.host.machine.is_stopping() && self.host.now_ms() < limit_ms {
                    self.advance(limit_ms)?;
                }
            }
            op if self.host.recording.steps[index].is_admin()
                || matches!(op, Op::ExpectDepth(_)) =>
            {
                self.ask_as_operator(op.clone(), client)?;
            }
            op if matches!(op.kind(), StepKind::Expect | StepKind::Script) => {}
            Op::HangUp(_) => self.hang_up(client)?,
            Op::Link(link) => {
                let client = self.clients.entry(client).or_default();
                client.link = link.clone();
                if let Some(conn) = client.conn {
                    self.host.sockets[conn].link = link.clone();
                }
            }
            Op::Stall(stall) => {
                let (ms, conn) = (u64::from(stall.ms), self.connect(client)?);
                self.host.stall(conn, Some(self.host.now_ms() + ms));
                self.host.scheduler.add(ms, Job::EndStall(conn));
            }
            Op::Reset(reset) => {
                let (after, conn) = (reset.after as usize, self.connect(client)?);
                let socket = &mut self.host.sockets[conn];
                socket.reset_at = Some(socket.fed + after);
                self.host.schedule_read(conn);
            }
            Op::Vanish(_) => {
                let conn = self.connect(client)?;
                self.host.sockets[conn].half_open = true;
                self.host.stall(conn, Some(u64::MAX));
                self.abandon(conn)?;
            }
            _ => {
                self.clients.entry(client).or_default().backlog.push_back(index);
                self.run_backlog(client)?;
            }
        }
        if pipelined { Ok(()) } else { self.run_until_quiet() }
    }

    fn ask_as_operator(&mut self, op: Op, client: ClientId) -> Verdict {
        let count = if let Op::AdminPublish(it) = &op { it.count.unwrap_or(1) } else { 1 };
        for (nth, op) in std::iter::repeat_n(op, count as usize).enumerate() {
            if nth > 0 {
                self.run_due_jobs()?;
            }
            let conn = self.clients.get(&client).and_then(|it| it.conn);
            let Host { names, recording, .. } = &mut self.host;
            if let Some((actor, request)) = self.operator.request(op, conn, names, recording) {
                self.host.manage(actor, request)?;
            }
        }
        Ok(())
    }

    fn perform(&mut self, job: Job) -> Verdict {
        match job {
            _ if self.script.as_mut().is_some_and(|it| it.withholds(job)) => {}
            Job::ReachBroker(conn, end) => {
                let socket = &mut self.host.sockets[conn];
                socket.arrived = socket.arrived.max(end);
                self.host.schedule_read(conn);
            }
            Job::HangUp(conn) => {
                let socket = &mut self.host.sockets[conn];
                socket.arrived = self.host.recording.streams[conn].sent.len();
                socket.hung_up = true;
                self.host.schedule_read(conn);
            }
            Job::ReachClient(conn, end) => self.reach_client(conn, end)?,
            Job::Disconnect(conn) => self.abandon(conn)?,
            Job::Read(conn) => self.host.read(conn)?,
            Job::Write(conn) => self.host.write(conn, usize::MAX)?,
            Job::AnswerPassword(conn, valid) => self.host.answer_password(conn, valid)?,
            Job::Disk(number) => self.host.use_disk(number, None)?,
            Job::Tick => self.host.tick()?,
            Job::EndStall(conn) => {
                let until_ms = self.host.sockets[conn].stalled_until_ms;
                if until_ms.is_some_and(|until_ms| until_ms <= self.host.now_ms()) {
                    self.host.stall(conn, None);
                }
            }
            Job::SendHeartbeat(conn) if self.sessions[conn].has_ended() => {}
            Job::SendHeartbeat(conn) => {
                self.host.scheduler.add(self.sessions[conn].heartbeat_ms(), job);
                let sent = &mut self.host.recording.streams[conn].sent;
                let before = sent.len();
                if self.sessions[conn].is_open() {
                    write_heartbeat(sent);
                }
                self.transmit(conn, before);
            }
        }
        Ok(())
    }

    /// Does all that is due now.
    fn run_due_jobs(&mut self) -> Verdict {
        while let Some(job) = self.host.scheduler.pop_due() {
            self.perform(job)?;
        }
        Ok(())
    }

    /// Moves the clock to the next job or timer, but not beyond `limit_ms`, and does what is due.
    fn advance(&mut self, limit_ms: u64) -> Verdict {
        let lateness_ms = self.host.timer_lateness_ms;
        let timer_ms = self.host.broker.deadline().map(|at_ms| at_ms.saturating_add(lateness_ms));
        let next_ms = [timer_ms, self.host.scheduler.next_ms()].into_iter().flatten();
        let now_ms = next_ms.fold(limit_ms, u64::min).max(self.host.now_ms());
        self.host.scheduler.advance_to(now_ms);
        self.host.watch_deadline();
        self.run_due_jobs()
    }

    fn wait(&mut self, ms: u64) -> Verdict {
        let until_ms = self.host.now_ms() + ms;
        self.run_due_jobs()?;
        while self.host.now_ms() < until_ms {
            self.advance(until_ms)?;
        }
        Ok(())
    }

    /// Runs until nothing is in flight.
    fn run_until_quiet(&mut self) -> Verdict {
        let limit_ms = self.host.now_ms() + self.quiet_limit_ms;
        self.host.watch_deadline();
        self.run_due_jobs()?;
        if self.script.is_some() {
            return Ok(());
        }
        while !self.host.scheduler.is_quiet() && self.host.now_ms() < limit_ms {
            self.advance(limit_ms)?;
        }
        if self.host.scheduler.is_quiet() && self.host.machine.is_steady(self.host.now_ms()) {
            self.host.record_gauges(false);
            if let Some(checkpoint) = self.host.broker.checkpoint(self.host.scheduler.now) {
                self.host.record(What::FlightCheckpoint(checkpoint));
            }
            self.host.record(What::Idle(Box::new(self.host.broker.usage())));
        }
        Ok(())
    }
}
