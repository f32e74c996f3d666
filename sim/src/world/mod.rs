//! Plays a scenario against the real core: virtual clients, network, disk and clock.
//!
//! Nothing here judges, and the only randomness is the disk's, which the scenario seeds. The same
//! scenario gives the same recording.

mod audit;
pub(crate) mod channel;
mod context;
mod countdown;
mod disk;
mod encode;
mod file;
mod heap;
mod host;
mod machine;
mod operator;
mod process;
mod recorded;
mod rounds;
mod scheduler;
mod session;
mod socket;
mod watchdog;

use std::collections::{BTreeMap, VecDeque};

use leveret_core::StartMode;
use leveret_core::wire::write_heartbeat;

use crate::recording::{Conn, Recording, What};
use crate::scenario::op::{Close, Connect, Link};
use crate::scenario::{ClientId, Op, Scenario, Step};
use crate::violation::{Verdict, broken};
use context::Names;
use host::Host;
use operator::Operator;
use rounds::Rounds;
use scheduler::Job;
use session::Session;

/// The longest that a step waits for the network to fall quiet.
const QUIET_LIMIT_MS: u64 = 300_000;
/// How many checkpoints a broker may need to give disk space back.
const CLEANUP_CHECKPOINTS: u64 = 12;

/// Fills `recording`, which keeps what happened so far if the core panics or never becomes idle.
pub(crate) fn play(scenario: &Scenario, recording: &mut Recording) -> Verdict {
    let host = Host::new(&scenario.settings, recording);
    // With storage, a broker has its vhosts only once it has recovered.
    let mut in_memory = scenario.settings.config();
    in_memory.storage = None;
    let fresh = leveret_core::Broker::new(in_memory, [0; 32]).usage();
    let (clients, names) = (BTreeMap::new(), Names::default());
    let mut world =
        World { host, clients, sessions: Vec::new(), names, operator: Operator::default() };
    if scenario.settings.storage {
        world.host.record(What::Booted(StartMode::Serve));
    }
    world.host.set_clock();
    world.host.follow_up()?;
    world.run_due_jobs()?;
    for step in &scenario.steps {
        if world.host.is_last_broker || world.host.is_model_abandoned {
            break;
        }
        world.take(step.clone())?;
    }
    if scenario.settings.count_heap || scenario.settings.repeat {
        world.take_rounds(&scenario.steps, scenario.settings.repeat)?;
    }
    if world.host.is_last_broker {
        world.wait(world.host.recording.config.close_timeout_ms)?;
        world.run_until_quiet()?;
    } else {
        world.heal()?;
        world.disconnect_all()?;
        world.wait_for_cleanup()?;
        for step in audit::steps(world.host.recording, world.host.is_model_abandoned) {
            world.take(step)?;
        }
        world.wait_for_cleanup()?;
        world.host.record(What::Emptied(Box::new([world.host.broker.usage(), fresh])));
    }
    world.host.end_recording();
    world.host.record(What::End);
    Ok(())
}

struct World<'a> {
    host: Host<'a>,
    clients: BTreeMap<ClientId, Client>,
    /// The client's end of each connection.
    sessions: Vec<Session>,
    names: Names,
    operator: Operator,
}

#[derive(Debug, Default)]
struct Client {
    options: Connect,
    link: Link,
    conn: Option<Conn>,
    /// The indexes of steps that wait for a handshake or a close to finish.
    backlog: VecDeque<usize>,
}

impl World<'_> {
    fn take(&mut self, step: Step) -> Verdict {
        let (index, client, pipelined) =
            (self.host.recording.steps.len(), step.client, step.pipelined);
        self.host.recording.steps.push(step);
        self.host.record(What::Step(index));
        match &self.host.recording.steps[index].op {
            Op::Wait(wait) => self.wait(wait.ms.into())?,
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
            Op::Shutdown(_) => {
                self.clients.clear();
                self.host.machine.heal();
                self.host.is_last_broker = true;
                self.host.shut_down()?;
            }
            op @ (Op::Restart(_)
            | Op::Kill(_)
            | Op::Crash(_)
            | Op::DiskLatency(_)
            | Op::DiskHang(_)
            | Op::DiskSpace(_)
            | Op::DiskError(_)
            | Op::Damage(_)) => {
                self.host.take_storage_step(op.clone())?;
                let limit_ms = self.host.now_ms() + self.host.recording.config.close_timeout_ms;
                while !pipelined && self.host.machine.is_stopping() && self.host.now_ms() < limit_ms
                {
                    self.advance(limit_ms)?;
                }
            }
            op if self.host.recording.steps[index].is_admin() => {
                let conn = self.clients.get(&client).and_then(|it| it.conn);
                if let Some((actor, request)) =
                    self.operator.request(op.clone(), conn, &mut self.names, self.host.recording)
                {
                    self.host.manage(actor, request)?;
                }
            }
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

    /// Deletes what `steps` have declared, and if `is_repeated` takes them again for as long as the
    /// heap grows.
    fn take_rounds(&mut self, steps: &[Step], is_repeated: bool) -> Verdict {
        if !self.host.is_last_broker {
            self.heal()?;
        }
        let mut tidying = audit::steps(self.host.recording, false);
        tidying.extend(rounds::tidy_up(steps));
        let (mut rounds, mut again) = (Rounds::default(), &[][..]);
        loop {
            for step in again.iter().chain(&tidying) {
                if self.host.is_last_broker || self.host.is_model_abandoned {
                    return Ok(());
                }
                self.take(step.clone())?;
            }
            let goes_on = rounds.end_one(self.host.broker.heap_bytes(), self.host.broker.usage());
            self.host.record(What::RoundEnded(rounds.ended));
            if !goes_on || !is_repeated {
                return Ok(());
            }
            again = steps;
        }
    }

    /// The client's connection, opened now if there is none.
    fn connect(&mut self, id: ClientId) -> Verdict<Conn> {
        let client = self.clients.entry(id).or_default();
        if let Some(conn) = client.conn {
            return Ok(conn);
        }
        let conn = self.host.open(id, &client.options, client.link.clone())?;
        client.conn = Some(conn);
        let Recording { config, streams, .. } = &mut *self.host.recording;
        let offer = (config.channel_max, config.frame_max_bytes);
        let session = Session::new(client.options.clone(), offer, &mut streams[conn].sent);
        if session.heartbeat_ms() > 0 {
            self.host.scheduler.add(session.heartbeat_ms(), Job::SendHeartbeat(conn));
        }
        self.sessions.push(session);
        self.transmit(conn, 0);
        Ok(conn)
    }

    /// Takes the client's waiting steps until one must wait longer.
    fn run_backlog(&mut self, id: ClientId) -> Verdict {
        while let Some(client) = self.clients.get_mut(&id)
            && let Some(&index) = client.backlog.front()
            && (id == ClientId::AUDITOR || !self.host.is_model_abandoned)
        {
            let Recording { steps, streams, .. } = &mut *self.host.recording;
            let Some(conn) = client.conn else {
                match &steps[index].op {
                    Op::Close(_) => {
                        client.backlog.pop_front();
                        continue;
                    }
                    Op::Connect(options) => {
                        client.options = options.clone();
                        client.backlog.pop_front();
                    }
                    _ => {}
                }
                self.connect(id)?;
                continue;
            };
            let (session, out) = (&mut self.sessions[conn], &mut streams[conn].sent);
            let before = out.len();
            if let Op::Connect(_) = steps[index].op {
                session.close(out);
            }
            let done = session.perform(&steps[index], &mut self.names, out);
            client.backlog.pop_front_if(|_| done);
            self.transmit(conn, before);
            if !done {
                break;
            }
        }
        Ok(())
    }

    /// Puts on the wire whatever the client has written beyond the offset `before`.
    fn transmit(&mut self, conn: Conn, before: usize) {
        let end = self.host.recording.streams[conn].sent.len();
        if end > before {
            self.host
                .scheduler
                .add(self.host.sockets[conn].delay_ms(), Job::ReachBroker(conn, end));
        }
    }

    /// The client gives up a connection, and goes on with its steps on a new one.
    fn abandon(&mut self, conn: Conn) -> Verdict {
        let id = self.host.recording.streams[conn].client;
        let refused = self.sessions[conn].is_in_handshake();
        self.sessions[conn].end();
        if let Some(client) = self.clients.get_mut(&id).filter(|client| client.conn == Some(conn)) {
            client.conn = None;
            // Otherwise a client that can never log in would try for ever.
            let steps = &self.host.recording.steps;
            client
                .backlog
                .pop_front_if(|index| refused && !matches!(steps[*index].op, Op::Connect(_)));
        }
        self.run_backlog(id)
    }

    fn reach_client(&mut self, conn: Conn, end: usize) -> Verdict {
        if self.sessions[conn].has_ended() {
            return Ok(());
        }
        let streams = &mut self.host.recording.streams[conn];
        let (client, before) = (streams.client, streams.sent.len());
        self.sessions[conn].receive(&streams.output[..end], &mut self.names, &mut streams.sent);
        self.transmit(conn, before);
        if self.sessions[conn].has_ended() {
            self.host.scheduler.add(self.host.sockets[conn].delay_ms(), Job::HangUp(conn));
            return self.abandon(conn);
        }
        self.run_backlog(client)
    }

    fn perform(&mut self, job: Job) -> Verdict {
        match job {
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
            Job::Write(conn) => self.host.write(conn)?,
            Job::AnswerPassword(conn, valid) => self.host.answer_password(conn, valid)?,
            Job::Disk(number) => self.host.use_disk(number)?,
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
        let limit_ms = self.host.now_ms() + QUIET_LIMIT_MS;
        self.host.watch_deadline();
        self.run_due_jobs()?;
        while !self.host.scheduler.is_quiet() && self.host.now_ms() < limit_ms {
            self.advance(limit_ms)?;
        }
        if self.host.scheduler.is_quiet() && self.host.machine.is_steady(self.host.now_ms()) {
            self.host.record_gauges(false);
            self.host.record(What::Idle(Box::new(self.host.broker.usage())));
        }
        Ok(())
    }

    /// Gives a broker with storage the time to start, to write everything and to clean up.
    fn wait_for_cleanup(&mut self) -> Verdict {
        let Some(storage) = &self.host.recording.config.storage else { return Ok(()) };
        let round_ms = storage.checkpoint_delay_ms + storage.flush_delay_ms + 1000;
        self.wait(CLEANUP_CHECKPOINTS * round_ms)?;
        self.run_until_quiet()?;
        if !self.host.machine.is_ready() || self.host.machine.is_stopping() {
            broken!("liveness", "A broker starts once its disk works", "this one has not");
        }
        self.host.record_gauges(true);
        Ok(())
    }

    /// Ends every fault. TCP keepalive finds the half-open sockets.
    fn heal(&mut self) -> Verdict {
        (self.host.password_delay_ms, self.host.timer_lateness_ms) = (0, 0);
        self.host.machine.heal();
        self.operator = Operator::default();
        self.clients.values_mut().for_each(|client| client.link = Link::default());
        for conn in 0..self.sessions.len() {
            let socket = &mut self.host.sockets[conn];
            (socket.link, socket.reset_at) = (Link::default(), None);
            if socket.half_open {
                self.host.lose(conn)?;
            } else if socket.stalled_until_ms.is_some() {
                self.host.stall(conn, None);
            }
        }
        self.run_until_quiet()
    }

    fn disconnect_all(&mut self) -> Verdict {
        self.clients.values_mut().for_each(|client| client.backlog.clear());
        let connected = self.clients.iter().filter(|(_, client)| client.conn.is_some());
        for id in connected.map(|(&id, _)| id).collect::<Vec<_>>() {
            self.take(Step { pipelined: true, ..Step::new(id, 0, Close {}) })?;
        }
        self.run_until_quiet()?;
        // A client that has sent part of a frame cannot send a close, so its socket is cut.
        self.clients.clear();
        (0..self.sessions.len()).try_for_each(|conn| self.host.lose(conn))?;
        self.run_until_quiet()
    }
}
