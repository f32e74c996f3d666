//! The machine: its disk, its clocks, and the host of its broker.

use std::collections::VecDeque;
use std::hash::{DefaultHasher, Hash};
use std::net::Ipv4Addr;

use leveret_core::manage::{Actor, Answer, Request};
use leveret_core::{
    Action, Broker, CloseReason, ConnectionId, DiskReply, DiskRequest, Event, FileKind, Input, Now,
    RequestId, Usage,
};
use leveret_sim_kit::disk::{Asker, Disk, Pending};
use leveret_sim_kit::{Detail, Verdict, require};

use crate::context::Context;
use crate::history::NEVER;
use crate::marks::Mark;
use crate::network::{Owner, Wake};

const CHECKER: &str = "host";
/// How long a broker stays down that a full disk has stopped.
const RESTART_MS: u64 = 500;

pub(super) struct Machine {
    pub disk: Disk,
    pub suspended_until_ms: u64,
    pub may_fail_until_ms: u64,
    /// What the wall clock showed when the run began, by its present setting.
    pub wall_start_ms: u64,
    pub last_answer: Option<Answer>,
    pub digest: DefaultHasher,
    broker: Option<Broker>,
    /// When the broker gets its next tick, or the next one starts.
    due_ms: u64,
    /// How long it stays down after the shutdown that has begun.
    down_ms: u64,
    writable: VecDeque<usize>,
}

impl Machine {
    pub fn new(cx: &mut Context) -> Self {
        cx.scheduler.at(0, Wake::Machine);
        cx.history.faults.stalls.push((0, NEVER));
        Self {
            disk: Disk::new(cx.settings.disk_ms, cx.settings.luck.into()),
            suspended_until_ms: 0,
            may_fail_until_ms: 0,
            wall_start_ms: 1_800_000_000_000,
            last_answer: None,
            digest: DefaultHasher::new(),
            broker: None,
            due_ms: 0,
            down_ms: 0,
            writable: VecDeque::new(),
        }
    }

    pub fn usage(&self) -> Usage {
        self.broker.as_ref().map(Broker::usage).unwrap_or_default()
    }

    pub fn is_awake(&self, cx: &Context) -> bool {
        cx.is_listening && self.suspended_until_ms <= cx.now_ms()
    }

    pub fn manage(&mut self, id: u64, request: Request, cx: &mut Context) -> Verdict {
        self.handle(
            Input::Manage {
                id: RequestId(id),
                actor: Actor::Host,
                from: None,
                request: request.into(),
            },
            cx,
        )
    }

    pub fn shut_down(&mut self, down_ms: u64, cx: &mut Context) -> Verdict {
        if !self.is_awake(cx) {
            return Ok(());
        }
        let (now_ms, faults) = (cx.now_ms(), &mut cx.history.faults);
        faults.shutdowns_ms.push(now_ms);
        faults.stalls.push((now_ms, NEVER));
        (cx.is_listening, self.down_ms) = (false, down_ms);
        self.handle(Input::Shutdown, cx)
    }

    /// With a `luck` the power is cut too.
    pub fn crash(&mut self, luck: Option<u32>, down_ms: u64, cx: &mut Context) {
        let (now_ms, faults) = (cx.now_ms(), &mut cx.history.faults);
        faults.crashes_ms.push(now_ms);
        faults.stalls.push((now_ms, NEVER));
        self.exit(down_ms, cx);
        luck.into_iter().for_each(|it| self.disk.cut_power(it));
    }

    fn exit(&mut self, down_ms: u64, cx: &mut Context) {
        let now_ms = cx.now_ms();
        (self.broker, self.due_ms, cx.is_listening) = (None, now_ms + down_ms, false);
        self.disk.abandon_requests(now_ms);
        (0..cx.sockets.len()).for_each(|it| close(it, cx));
        cx.history.deletions.iter_mut().for_each(|it| it.answered_ms = it.answered_ms.min(now_ms));
        cx.scheduler.at(self.due_ms, Wake::Machine);
    }

    pub fn wake(&mut self, wake: Wake, cx: &mut Context) -> Verdict {
        let now_ms = cx.now_ms();
        match wake {
            _ if now_ms < self.suspended_until_ms => cx.scheduler.at(self.suspended_until_ms, wake),
            Wake::Machine if self.due_ms <= now_ms => {
                if self.broker.is_none() {
                    cx.log(Detail::Events, format_args!("the broker starts"));
                    let seed = [cx.dice.below(256) as u8; 32];
                    (self.broker, cx.is_listening) =
                        (Some(Broker::new(cx.settings.broker_config(), seed)), true);
                }
                self.due_ms = NEVER;
                self.handle(Input::Tick, cx)?;
            }
            Wake::Disk => self.complete_request(cx)?,
            Wake::Socket(socket) => self.serve(socket, cx)?,
            Wake::Password(socket, valid) => {
                self.handle(
                    Input::PasswordChecked { connection: ConnectionId(socket as u64), valid },
                    cx,
                )?;
            }
            _ => {}
        }
        Ok(())
    }

    fn complete_request(&mut self, cx: &mut Context) -> Verdict {
        let Some((Pending { id, request, .. }, reply)) = self.disk.complete_one(cx.now_ms()) else {
            return Ok(());
        };
        cx.log(Detail::All, format_args!("disk: {request}"));
        let mark = match (&reply, request) {
            (DiskReply::Full, _) => Some(Mark::DiskFull),
            (_, DiskRequest::Sync(_)) => Some(Mark::Synced),
            (_, DiskRequest::Write { .. }) => Some(Mark::Written),
            (_, DiskRequest::Read { file, .. }) => {
                (file.kind() == FileKind::Pages).then_some(Mark::PageRead)
            }
            _ => None,
        };
        mark.into_iter().for_each(|it| cx.mark(it));
        cx.scheduler.after(0, Wake::Disk);
        self.handle(Input::Disk { id, reply }, cx)
    }

    fn serve(&mut self, socket: usize, cx: &mut Context) -> Verdict {
        let (now_ms, connection) = (cx.now_ms(), ConnectionId(socket as u64));
        let it = &mut cx.sockets[socket];
        if it.is_open && !std::mem::replace(&mut it.is_accepted, true) {
            let peer = (Ipv4Addr::LOCALHOST, socket as u16).into();
            match it.owner {
                Owner::Amqp => self.handle(Input::Opened { connection, peer }, cx)?,
                Owner::Mqtt(_) => self.handle(Input::MqttOpened { connection, peer }, cx)?,
            }
        }
        while let it = &mut cx.sockets[socket]
            && it.is_open
            && (it.is_reset || !it.is_paused)
            && let Some(bytes) = it.to_broker.receive(now_ms)
        {
            if bytes.is_empty() {
                it.is_open = false;
                self.handle(Input::Lost { connection }, cx)?;
            } else {
                let record = &mut cx.history.connections[socket];
                record.heard_ms = if record.ended_ms == NEVER { now_ms } else { record.heard_ms };
                self.handle(Input::Received { connection, bytes: &bytes }, cx)?;
            }
        }
        self.writable.push_back(socket);
        self.write(cx)
    }

    fn handle(&mut self, input: Input, cx: &mut Context) -> Verdict {
        self.apply(input, cx)?;
        self.write(cx)
    }

    /// Writes what the sockets take, and then schedules the next tick.
    fn write(&mut self, cx: &mut Context) -> Verdict {
        while let (Some(socket), Some(broker)) = (self.writable.pop_front(), &self.broker) {
            let (connection, it) = (ConnectionId(socket as u64), &mut cx.sockets[socket]);
            let room_bytes =
                (cx.settings.window_bytes as usize).saturating_sub(it.to_client.unread_bytes);
            let mut bytes = Vec::new();
            for slice in broker.output(connection).take_while(|_| it.is_open) {
                let count = slice.len().min(room_bytes - bytes.len());
                bytes.extend_from_slice(&slice[..count]);
                it.is_full |= count < slice.len();
            }
            if !bytes.is_empty() {
                (cx.now_ms(), socket, &bytes).hash(&mut self.digest);
                cx.send_to_client(socket, &bytes);
                self.writable.push_back(socket);
                self.apply(Input::Written { connection, count: bytes.len() }, cx)?;
            }
        }
        if let Some(due_ms) =
            self.broker.as_ref().and_then(Broker::deadline).filter(|&ms| ms < self.due_ms)
        {
            self.due_ms = due_ms.max(cx.now_ms());
            cx.scheduler.at(due_ms, Wake::Machine);
        }
        Ok(())
    }

    fn apply(&mut self, input: Input, cx: &mut Context) -> Verdict {
        let now = Now { monotonic_ms: cx.now_ms(), wall_ms: self.wall_start_ms + cx.now_ms() };
        let Some(broker) = &mut self.broker else { return Ok(()) };
        broker.handle(now, input);
        while let Some(action) = self.broker.as_mut().and_then(Broker::poll_action) {
            self.carry_out(action, cx)?;
        }
        Ok(())
    }

    fn carry_out(&mut self, action: Action, cx: &mut Context) -> Verdict {
        let now_ms = cx.now_ms();
        match action {
            Action::Write(ConnectionId(id)) => self.writable.push_back(id as usize),
            Action::PauseReading(ConnectionId(id)) => {
                cx.sockets[id as usize].is_paused = true;
                cx.history.connections[id as usize].resumed_ms = NEVER;
                cx.mark(Mark::Paused);
            }
            Action::ResumeReading(ConnectionId(id)) => {
                cx.sockets[id as usize].is_paused = false;
                cx.history.connections[id as usize].resumed_ms = now_ms;
                cx.scheduler.after(0, Wake::Socket(id as usize));
            }
            Action::Close(ConnectionId(id)) => close(id as usize, cx),
            Action::CheckPassword { connection, password, .. } => {
                let answer = Wake::Password(connection.0 as usize, password.expose() == b"guest");
                cx.scheduler.after(cx.dice.below(3).into(), answer);
            }
            Action::Disk { id, request } => {
                cx.scheduler.at(self.disk.submit(now_ms, id, request, Asker::Broker), Wake::Disk);
            }
            Action::Answer { id, answer } => {
                if let Some(it) = cx.history.deletions.get_mut(id.0 as usize) {
                    it.answered_ms = now_ms;
                }
                self.last_answer = answer.ok();
            }
            Action::Ready if cx.is_listening => {
                cx.history
                    .faults
                    .stalls
                    .iter_mut()
                    .filter(|it| it.1 == NEVER)
                    .for_each(|it| it.1 = now_ms);
            }
            Action::Log(event) => note_event(&event, cx),
            Action::Stopped => self.exit(self.down_ms, cx),
            Action::Failed(failure) => {
                require!(
                    now_ms < self.may_fail_until_ms.max(self.suspended_until_ms) + RESTART_MS
                        && self.may_fail_until_ms > 0,
                    "The broker fails only on a full disk",
                    "it does at {now_ms} ms: {failure}"
                );
                cx.log(Detail::Events, format_args!("the broker fails: {failure}"));
                self.crash(None, RESTART_MS, cx);
            }
            _ => {}
        }
        Ok(())
    }
}

fn note_event(event: &Event, cx: &mut Context) {
    cx.log(Detail::Events, format_args!("{event}"));
    match event {
        Event::ConnectionOpened { connection, .. } => {
            cx.history.connections[connection.0 as usize].admitted_ms = cx.now_ms();
            cx.mark(Mark::Admitted);
        }
        Event::ConnectionClosed { connection, reason, .. } => {
            let it = &mut cx.history.connections[connection.0 as usize];
            (it.ended_ms, it.is_disconnected) =
                (cx.scheduler.now_ms, *reason == CloseReason::Requested);
        }
        _ => {}
    }
}

/// Closes the broker's end.
fn close(socket: usize, cx: &mut Context) {
    let ended_ms = &mut cx.history.connections[socket].ended_ms;
    *ended_ms = cx.scheduler.now_ms.min(*ended_ms);
    if std::mem::take(&mut cx.sockets[socket].is_open) {
        cx.send_to_client(socket, &[]);
    }
}
