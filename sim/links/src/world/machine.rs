//! One machine: its disk, and the host of the broker that runs on it.

use std::collections::VecDeque;
use std::hash::Hash;
use std::net::Ipv4Addr;

use leveret_core::wire::{Frame, FrameKind, Method};
use leveret_core::{Action, Broker, ConnectionId, DiskReply, DiskRequest, FileKind, Input, Now};
use leveret_sim_kit::disk::{Asker, Disk, Pending};
use leveret_sim_kit::{Verdict, require};

use super::context::{Context, Notice};
use super::dialer::{Dial, Progress, Uri};
use super::network::Packet;
use super::wake::Wake;
use crate::check::replay::Shadow;
use crate::definitions::{PASSWORD, SEAL};
use crate::marks::Mark;
use crate::scenario::site::Node;
use crate::scenario::step::DialFault;

const CHECKER: &str = "host";
const WALL_CLOCK_START_MS: u64 = 1_700_000_000_000;
/// How long a broker that a full disk has stopped stays down.
const RESTART_MS: u64 = 500;
/// A broker measures the free space once a second, and so may find out late that there is some again.
const MEASURE_MS: u64 = 1_500;

/// What the host owes its broker.
enum Task {
    Answer(Input<'static>),
    Dial(Dial),
}

struct Process {
    broker: Broker,
    shadow: Option<Shadow>,
    /// With when each is due.
    tasks: Vec<(u64, Task)>,
    /// When it will be woken next for its deadline.
    tick_ms: u64,
    is_ready: bool,
    /// Once it is told to shut down: for how long.
    down_ms: Option<u64>,
}

pub(super) struct Machine {
    pub node: Node,
    pub disk: Disk,
    /// Until when the host misbehaves if it is asked to connect, and how.
    pub dial_fault: (u64, DialFault),
    /// When the next broker starts. `None` if none is to.
    pub start_ms: Option<u64>,
    process: Option<Process>,
}

/// How a broker's process ends.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Exit {
    Clean,
    Killed,
    PowerCut { luck: u32 },
}

impl Machine {
    pub fn new(node: Node, cx: &mut Context) -> Self {
        let is_used = cx.flows.iter().any(|it| it.uses(node));
        cx.scheduler.at(0, Wake::Machine(node));
        Self {
            node,
            disk: Disk::new(cx.settings.disk_ms, cx.dice.below(u32::MAX).into()),
            dial_fault: (0, DialFault::Fail),
            start_ms: is_used.then_some(0),
            process: None,
        }
    }

    pub fn broker(&self) -> Option<&Broker> {
        self.process.as_ref().map(|it| &it.broker)
    }

    pub fn is_serving(&self) -> bool {
        self.process.as_ref().is_some_and(|it| it.is_ready && it.down_ms.is_none())
    }

    /// Whether it has no broker, and none is to start.
    pub fn is_idle(&self) -> bool {
        self.process.is_none() && self.start_ms.is_none()
    }

    pub fn has_tasks(&self) -> bool {
        self.process.as_ref().is_some_and(|it| !it.tasks.is_empty())
    }

    /// Each machine's monotonic clock has a start of its own.
    fn clock_offset_ms(&self) -> u64 {
        1_000_003 * self.node.index() as u64
    }

    pub fn wake(&mut self, cx: &mut Context) -> Verdict {
        let (now_ms, offset_ms) = (cx.now_ms(), self.clock_offset_ms());
        let Some(process) = &mut self.process else {
            let is_due = self.start_ms.take_if(|ms| *ms <= now_ms).is_some();
            return if is_due { self.start(cx) } else { Ok(()) };
        };
        let due = process.tasks.iter().position(|it| it.0 <= now_ms);
        match due.map(|index| process.tasks.remove(index).1) {
            Some(Task::Answer(input)) => self.handle(input, cx)?,
            Some(Task::Dial(mut dial)) => match dial.advance(self.node, cx) {
                Progress::Answered(input) => self.handle(input, cx)?,
                Progress::Waiting(ms) => process.add_task(Task::Dial(dial), (self.node, ms), cx),
            },
            None if process.tick_ms <= now_ms => {
                process.tick_ms = u64::MAX;
                match process.broker.deadline().is_some_and(|ms| ms <= now_ms + offset_ms) {
                    true => self.handle(Input::Tick, cx)?,
                    false => self.schedule_tick(cx),
                }
            }
            None => {}
        }
        Ok(())
    }

    fn start(&mut self, cx: &mut Context) -> Verdict {
        cx.log(Some(self.node), format_args!("starts"));
        let config = cx.settings.broker_config(self.node);
        let seed = [0; 32].map(|_| cx.dice.below(256) as u8);
        self.process = Some(Process {
            shadow: cx
                .settings
                .record
                .then(|| Shadow::new(&config, seed, self.disk.used_bytes() == 0)),
            broker: Broker::new(config, seed),
            tasks: Vec::new(),
            tick_ms: u64::MAX,
            is_ready: false,
            down_ms: None,
        });
        let host = &mut cx.network.hosts[self.node.index()];
        (host.is_off, host.is_listening) = (false, true);
        self.handle(Input::Tick, cx)
    }

    /// With a `down_ms` of `u64::MAX`, it does not start again.
    pub fn shut_down(&mut self, down_ms: u64, cx: &mut Context) -> Verdict {
        self.process.iter_mut().for_each(|it| it.down_ms = Some(down_ms));
        cx.network.hosts[self.node.index()].is_listening = false;
        self.handle(Input::Shutdown, cx)
    }

    pub fn exit(&mut self, exit: Exit, down_ms: u64, cx: &mut Context) -> Verdict {
        let Some(process) = self.process.take() else { return Ok(()) };
        let now_ms = cx.now_ms();
        self.disk.abandon_requests(now_ms);
        let host = &mut cx.network.hosts[self.node.index()];
        host.is_listening = false;
        if let Exit::PowerCut { luck } = exit {
            host.is_off = true;
            self.disk.cut_power(luck);
        }
        for end in cx.network.ends_of(self.node) {
            match matches!(exit, Exit::PowerCut { .. }) && cx.network.path_to(end).is_some() {
                true => cx.network.drop_end(end, &mut cx.scheduler),
                false => cx.network.close(end, &mut cx.scheduler),
            }
        }
        cx.checks.note_exit(self.node, cx.network.ends.len(), now_ms);
        self.start_ms = now_ms.checked_add(down_ms);
        self.start_ms.iter().for_each(|&ms| cx.scheduler.at(ms, Wake::Machine(self.node)));
        let Some(shadow) = process.shadow else { return Ok(()) };
        cx.mark(Mark::Replayed);
        shadow.finish()
    }

    pub fn wake_disk(&mut self, cx: &mut Context) -> Verdict {
        let Some((Pending { id, request, .. }, reply)) = self.disk.complete_one(cx.now_ms()) else {
            return Ok(());
        };
        cx.trace(self.node, format_args!("disk: {request}"));
        match request {
            _ if reply == DiskReply::Full => cx.mark(Mark::DiskFull),
            DiskRequest::Write { .. } => cx.mark(Mark::Written),
            DiskRequest::Sync(_) => cx.mark(Mark::Synced),
            DiskRequest::Read { file, .. } if file.kind() == FileKind::Pages => {
                cx.mark(Mark::PageRead);
            }
            _ => {}
        }
        cx.scheduler.after(0, Wake::Disk(self.node));
        self.handle(Input::Disk { id, reply }, cx)
    }

    pub fn read(&mut self, end: usize, cx: &mut Context) -> Verdict {
        let connection = ConnectionId(end as u64);
        while let Some(packet) = cx.network.receive(end, &mut cx.scheduler) {
            match packet {
                // Even a link from the broker's own machine must not pass for a local client.
                Packet::Open => {
                    let peer = (Ipv4Addr::LOCALHOST, end as u16).into();
                    self.handle(Input::Opened { connection, peer }, cx)?;
                }
                Packet::Bytes(bytes) => {
                    if cx.network.ends[end].port.is_some() {
                        cx.mark(Mark::LinkBytes);
                        if starts_with_message(&bytes) {
                            cx.mark(Mark::LinkMessage);
                        }
                    }
                    self.handle(Input::Received { connection, bytes: &bytes }, cx)?;
                }
                Packet::Close => {
                    cx.trace(self.node, format_args!("loses connection {end}"));
                    self.handle(Input::Lost { connection }, cx)?;
                }
            }
        }
        Ok(())
    }

    pub fn write(&mut self, end: usize, cx: &mut Context) -> Verdict {
        self.take_output(end, cx).map_or(Ok(()), |written| self.handle(written, cx))
    }

    fn take_output(&self, end: usize, cx: &mut Context) -> Option<Input<'static>> {
        let connection = ConnectionId(end as u64);
        let broker = self.broker().filter(|_| cx.network.ends[end].is_open)?;
        let count = cx.network.room(end, broker.output(connection).map(<[u8]>::len).sum());
        let mut bytes = Vec::with_capacity(count);
        for slice in broker.output(connection) {
            bytes.extend_from_slice(&slice[..slice.len().min(count - bytes.len())]);
        }
        (count > 0).then(|| {
            (cx.now_ms(), end, &bytes).hash(&mut cx.digest);
            if cx.network.ends[end].port.is_some() {
                cx.checks.link_traffic_bytes += count as u64;
            }
            if cx.is_tracing() {
                cx.trace(self.node, format_args!("writes to {end}: {}", describe(&bytes)));
            }
            cx.network.send(end, bytes, &mut cx.scheduler);
            Input::Written { connection, count }
        })
    }

    pub fn handle(&mut self, input: Input, cx: &mut Context) -> Verdict {
        let mut writable = VecDeque::new();
        self.apply(input, &mut writable, cx)?;
        while let Some(end) = writable.pop_front() {
            if let Some(written) = self.take_output(end, cx) {
                writable.push_back(end);
                self.apply(written, &mut writable, cx)?;
            }
        }
        self.schedule_tick(cx);
        Ok(())
    }

    fn schedule_tick(&mut self, cx: &mut Context) {
        let offset_ms = self.clock_offset_ms();
        if let Some(process) = &mut self.process
            && let Some(due_ms) = process.broker.deadline().map(|ms| ms.saturating_sub(offset_ms))
            && due_ms < process.tick_ms
        {
            process.tick_ms = due_ms.max(cx.now_ms());
            cx.scheduler.at(due_ms, Wake::Machine(self.node));
        }
    }

    fn apply(&mut self, input: Input, writable: &mut VecDeque<usize>, cx: &mut Context) -> Verdict {
        let now = Now {
            monotonic_ms: cx.now_ms() + self.clock_offset_ms(),
            wall_ms: cx.now_ms() + WALL_CLOCK_START_MS,
        };
        let Some(Process { broker, shadow, .. }) = &mut self.process else { return Ok(()) };
        shadow.iter_mut().for_each(|it| it.note_input(broker, now, &input));
        broker.handle(now, input);
        while let Some(Process { broker, shadow, .. }) = &mut self.process {
            let Some(action) = broker.poll_action() else {
                return shadow.as_mut().map_or(Ok(()), |it| it.catch_up(broker));
            };
            shadow.iter_mut().for_each(|it| it.note_action(&action));
            match action {
                Action::Write(connection) => writable.push_back(connection.0 as usize),
                other => self.carry_out(other, cx)?,
            }
        }
        Ok(())
    }

    fn carry_out(&mut self, action: Action, cx: &mut Context) -> Verdict {
        let (node, now_ms) = (self.node, cx.now_ms());
        let process = self.process.as_mut().expect("the action is its broker's");
        match action {
            Action::PauseReading(ConnectionId(end)) => {
                cx.trace(node, format_args!("stops reading {end}"));
                if cx.network.ends[end as usize].port.is_some() {
                    cx.mark(Mark::LinkHeldBack);
                }
                cx.network.set_paused(end as usize, true, &mut cx.scheduler);
            }
            Action::ResumeReading(ConnectionId(end)) => {
                cx.network.set_paused(end as usize, false, &mut cx.scheduler);
            }
            Action::Close(ConnectionId(end)) => {
                cx.trace(node, format_args!("closes connection {end}"));
                cx.network.close(end as usize, &mut cx.scheduler);
            }
            Action::CheckPassword { connection, password, .. } => {
                let valid = password.expose() == PASSWORD.as_bytes();
                let answer = Task::Answer(Input::PasswordChecked { connection, valid });
                process.add_task(answer, (node, 0), cx);
            }
            Action::CheckLinkPassword { id, uri, hash } => {
                let valid = hash.is_some() && Uri::of(&uri).has_right_password();
                let answer = Task::Answer(Input::LinkPasswordChecked { id, valid });
                process.add_task(answer, (node, cx.dice.below(3).into()), cx);
            }
            Action::Connect { id, uri, client_properties, .. } => {
                let (uri, (until_ms, fault)) = (Uri::of(&uri), self.dial_fault);
                let port = uri.port.expect("a URI without a host is not dialled");
                cx.trace(node, format_args!("dials for {port:?}"));
                cx.mark(Mark::Dialed);
                cx.checks.note_dial(port)?;
                let fault = (now_ms < until_ms).then_some(fault);
                if let Some((dial, ms)) = Dial::begin((id, &uri, &client_properties), fault, cx) {
                    process.add_task(Task::Dial(dial), (node, ms), cx);
                }
            }
            Action::Disk { id, request } => {
                let due_ms = self.disk.submit(now_ms, id, request, Asker::Broker);
                cx.scheduler.at(due_ms, Wake::Disk(node));
            }
            Action::Answer { id, answer } => cx.notices.push_back(Notice::Answer(node, id, answer)),
            Action::Ready => {
                process.is_ready = true;
                cx.notices.push_back(Notice::Ready(node));
            }
            Action::Log(event) => {
                let line = event.to_string();
                require!(!line.contains(SEAL), "No password is logged", "{node:?} logs {line:?}");
                cx.log(Some(node), format_args!("{line}"));
            }
            Action::Stopped => {
                let down_ms = process.down_ms.expect("a broker stops only if it is told to");
                cx.log(Some(node), format_args!("has stopped"));
                self.exit(Exit::Clean, down_ms, cx)?;
            }
            Action::Failed(failure) => {
                require!(
                    now_ms < self.disk.full.0 + MEASURE_MS,
                    "Only a full disk stops a broker",
                    "{node:?} fails: {failure}"
                );
                cx.log(Some(node), format_args!("fails: {failure}"));
                cx.checks.note_crash(node, now_ms + RESTART_MS);
                self.exit(Exit::Killed, RESTART_MS, cx)?;
            }
            _ => {}
        }
        Ok(())
    }
}

impl Process {
    fn add_task(&mut self, task: Task, (node, after_ms): (Node, u64), cx: &mut Context) {
        self.tasks.push((cx.now_ms() + after_ms, task));
        cx.scheduler.after(after_ms, Wake::Machine(node));
    }
}

fn starts_with_message(bytes: &[u8]) -> bool {
    let frame = Frame::parse(bytes, bytes.len()).ok().flatten();
    let method = frame.and_then(|it| Method::decode(it.payload).ok());
    matches!(method, Some(Method::BasicDeliver(_) | Method::BasicPublish(_)))
}

/// The methods in `bytes`, if those start at a frame.
fn describe(mut bytes: &[u8]) -> String {
    let mut parts = vec![format!("{} bytes", bytes.len())];
    while let Ok(Some(frame)) = Frame::parse(bytes, bytes.len()) {
        if frame.kind == FrameKind::Method {
            parts.extend(Method::decode(frame.payload).map(|it| it.to_string()));
        }
        bytes = &bytes[frame.size_bytes()..];
    }
    parts.join("; ")
}
