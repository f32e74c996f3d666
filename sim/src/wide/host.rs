//! The host around the broker: its clock, its sockets and its disk.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use leveret_core::client::Client;
use leveret_core::manage::{Actor, Answer, Refusal, Request};
use leveret_core::{Action, ConnectionId, DiskRequest, Event, FileKind, Input, Now, RequestId};

use super::bounds::DISK_CAP_BYTES;
use super::disk::Disk;
use super::plan::Plan;
use super::process::Process;
use crate::violation::{Verdict, broken};

pub(super) const WALL_CLOCK_START_MS: u64 = 1_700_000_000_000;
/// An idle host looks this often at clients that act by the clock.
const IDLE_MS: u64 = 50;
/// A socket takes this many times the size of a read in one write.
const READS_PER_WRITE: usize = 8;

#[derive(Default)]
struct Socket {
    is_paused: bool,
    has_output: bool,
}

pub(super) struct Host {
    pub plan: Plan,
    pub now_ms: u64,
    pub process: Process,
    pub disk: Disk,
    /// The log, without the openings and closings of connections.
    pub log: Vec<String>,
    pub answer: Option<Result<Answer, Refusal>>,
    pub has_stopped: bool,
    sockets: BTreeMap<ConnectionId, Socket>,
    last_id: u64,
    /// The count of inputs when time last moved on.
    inputs_before_turn: u64,
}

impl Host {
    pub fn new(plan: Plan) -> Self {
        Self {
            now_ms: plan.start_ms,
            process: Process::default(),
            disk: Disk::new(plan.disk_latency_ms, plan.seed),
            log: Vec::new(),
            answer: None,
            has_stopped: false,
            sockets: BTreeMap::new(),
            last_id: 0,
            inputs_before_turn: 0,
            plan,
        }
    }

    pub fn start_broker(&mut self, seed: [u8; 32]) -> Verdict {
        self.has_stopped = false;
        self.process.start(&self.plan, seed);
        self.handle(Input::Tick)
    }

    pub fn end_broker(&mut self) -> Verdict {
        self.sockets.clear();
        while let Some(request) = self.disk.pop_abandoned() {
            self.process.count(|| drop(request));
        }
        self.process.end()
    }

    pub fn handle(&mut self, input: Input<'_>) -> Verdict {
        let now = Now { monotonic_ms: self.now_ms, wall_ms: WALL_CLOCK_START_MS + self.now_ms };
        let (mut logins, mut is_ready) = (Vec::new(), false);
        self.process.handle(now, input);
        while let Some(action) = self.process.poll_action() {
            match action {
                Action::Disk { id, request } => {
                    self.disk.submit(id, request, self.now_ms);
                    continue;
                }
                Action::CheckPassword { connection, .. } => logins.push(connection),
                Action::Ready => is_ready = true,
                _ => self.carry_out(&action)?,
            }
            self.process.count(|| drop(action));
        }
        self.process.finish_input(&self.plan)?;
        self.process.is_recovering &= !is_ready;
        logins.into_iter().try_for_each(|connection| {
            self.handle(Input::PasswordChecked { connection, valid: true })
        })
    }

    fn carry_out(&mut self, action: &Action) -> Verdict {
        match action {
            Action::Write(id) => _ = self.sockets.get_mut(id).map(|it| it.has_output = true),
            Action::PauseReading(id) => _ = self.sockets.get_mut(id).map(|it| it.is_paused = true),
            Action::ResumeReading(id) => {
                _ = self.sockets.get_mut(id).map(|it| it.is_paused = false)
            }
            Action::Close(id) => _ = self.sockets.remove(id),
            Action::Answer { answer, .. } => self.answer = Some((**answer).clone()),
            Action::Log(Event::ConnectionOpened { .. } | Event::ConnectionClosed { .. }) => {}
            Action::Log(event @ (Event::Corruption(_) | Event::MessagesLost { .. })) => {
                broken!("ledger", "A sound disk shows no damage", "the log says: {event}")
            }
            Action::Log(event) => self.log.push(event.to_string()),
            Action::Failed(failure) => {
                broken!("liveness", "A broker on a sound disk goes on", "it failed: {failure}")
            }
            Action::Stopped => self.has_stopped = true,
            _ => {}
        }
        Ok(())
    }

    /// The answer will be in `self.answer`.
    pub fn submit(&mut self, request: &Request) -> Verdict {
        self.last_id += 1;
        let request = self.process.count(|| Box::new(request.clone()));
        self.handle(Input::Manage {
            id: RequestId(self.last_id),
            actor: Actor::Host,
            from: None,
            request,
        })
    }

    pub fn open(&mut self) -> Verdict<ConnectionId> {
        self.last_id += 1;
        let connection = ConnectionId(self.last_id);
        self.sockets.insert(connection, Socket::default());
        let workload = &mut self.process.workload;
        workload.connections = workload.connections.max(self.sockets.len() as u64);
        workload.channels += 1;
        self.handle(Input::Opened { connection, peer: (Ipv4Addr::LOCALHOST, 40_000).into() })?;
        Ok(connection)
    }

    pub fn is_open(&self, connection: ConnectionId) -> bool {
        self.sockets.contains_key(&connection)
    }

    pub fn lose(&mut self, connection: ConnectionId) -> Verdict {
        match self.sockets.remove(&connection) {
            Some(_) => self.handle(Input::Lost { connection }),
            None => Ok(()),
        }
    }

    /// Whether the host would find out now that the peer has closed its socket. While reading is
    /// paused, the close waits behind unread data, and only a write shows it.
    pub fn would_notice_close(&self, connection: ConnectionId) -> bool {
        self.sockets.get(&connection).is_some_and(|it| it.has_output || !it.is_paused)
    }

    /// Gives the broker one read of what the client has sent. Returns its size.
    pub fn read_from(&mut self, connection: ConnectionId, client: &mut Client) -> Verdict<usize> {
        let count = client.poll_transmit().len().min(self.plan.read_bytes());
        if count == 0 || self.sockets.get(&connection).is_none_or(|it| it.is_paused) {
            return Ok(0);
        }
        self.handle(Input::Received { connection, bytes: &client.poll_transmit()[..count] })?;
        client.handle_written(count);
        Ok(count)
    }

    /// Gives the client one write of at most `room_bytes`. Returns its size.
    pub fn write_to(
        &mut self,
        connection: ConnectionId,
        client: &mut Client,
        room_bytes: usize,
    ) -> Verdict<usize> {
        let room_bytes = room_bytes.min(self.plan.read_bytes() * READS_PER_WRITE);
        let socket = self.sockets.get_mut(&connection);
        let Some(socket) = socket.filter(|it| it.has_output && room_bytes > 0) else {
            return Ok(0);
        };
        let mut count = 0;
        socket.has_output = self.process.broker().output(connection).any(|slice| {
            let part = &slice[..slice.len().min(room_bytes - count)];
            client.handle_input(part);
            count += part.len();
            part.len() < slice.len()
        });
        if count > 0 {
            self.handle(Input::Written { connection, count })?;
        }
        Ok(count)
    }

    /// Answers the disk requests that are due, sends a tick if one is, and lets time pass.
    pub fn finish_turn(&mut self) -> Verdict {
        // Requests that these replies cause wait for the next turn, so that a turn always ends.
        for _ in 0..self.disk.pending() {
            let Some((id, request)) = self.disk.pop_due(self.now_ms) else { break };
            self.answer_disk(id, request)?;
        }
        if self.process.broker().deadline().is_some_and(|due_ms| due_ms <= self.now_ms) {
            self.handle(Input::Tick)?;
        }
        let inputs = self.process.figures.inputs;
        let was_idle = std::mem::replace(&mut self.inputs_before_turn, inputs) == inputs;
        let latest_ms = self.now_ms + if was_idle { IDLE_MS } else { 1 };
        let due_ms = [self.process.broker().deadline(), self.disk.next_ms()].into_iter().flatten();
        self.now_ms = due_ms.fold(latest_ms, u64::min).max(self.now_ms + 1);
        self.process.figures.simulated_ms = self.now_ms - self.plan.start_ms;
        Ok(())
    }

    fn answer_disk(&mut self, id: RequestId, request: DiskRequest) -> Verdict {
        self.disk.apply(&request);
        let figures = &mut self.process.figures;
        match request {
            DiskRequest::Read { file, .. } if file.kind() == FileKind::Pages => {
                figures.page_reads += 1
            }
            DiskRequest::Write { .. } => {
                figures.peak_disk_bytes =
                    figures.peak_disk_bytes.max(self.disk.used_bytes(|_| true));
            }
            _ => {}
        }
        if figures.peak_disk_bytes > DISK_CAP_BYTES {
            let used_mib = figures.peak_disk_bytes >> 20;
            broken!("disk", "A short run needs little disk space", "it took {used_mib} MiB");
        }
        let reply = self.process.count(|| self.disk.reply(&request));
        self.process.count(|| drop(request));
        self.handle(Input::Disk { id, reply })
    }
}
