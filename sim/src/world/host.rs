//! Drives the real core over virtual sockets, as the server does over real ones, and records all
//! that crosses.

use std::net::{Ipv4Addr, SocketAddr};

use leveret_core::{Action, ConnectionId, Input, QueueEvent, StartMode, TraceEvent};

use super::agenda::{Agenda, Job};
use super::life::Machine;
use super::recorded::Core;
use super::session::PASSWORD;
use super::socket::Socket;
use crate::recording::{Conn, Event, QueueDeed, Recording, Streams, What};
use crate::scenario::op::{Connect, Link};
use crate::scenario::{ClientId, Settings};
use crate::violation::{Verdict, broken};

/// How long ticks in a row may find work left over and yet put nothing out: for this many ticks,
/// and beyond that until their slices add up to this many messages.
const MAX_IDLE_TICKS: usize = 20;
const MAX_IDLE_MESSAGES: usize = 200_000;
/// A run that goes beyond either of these is taken never to end.
const MAX_EVENTS: usize = 4_000_000;
const MAX_OUTPUT_BYTES: usize = 1 << 30;

pub(super) struct Host<'a> {
    pub broker: Core,
    pub machine: Machine,
    pub agenda: Agenda,
    pub sockets: Vec<Socket>,
    pub recording: &'a mut Recording,
    pub password_delay_ms: u64,
    pub timer_lateness_ms: u64,
    /// The connections with unwritten output.
    writing: Vec<Conn>,
    tick_scheduled: bool,
    idle_ticks: usize,
    output_bytes: usize,
}

fn id(conn: Conn) -> ConnectionId {
    ConnectionId(conn as u64)
}

fn conn(id: ConnectionId) -> Conn {
    id.0 as Conn
}

impl<'a> Host<'a> {
    pub fn new(settings: &Settings, recording: &'a mut Recording) -> Self {
        recording.config = settings.config();
        let mut machine = Machine::new(settings);
        Self {
            broker: machine.start(recording, StartMode::Serve),
            machine,
            agenda: Agenda::new(),
            sockets: Vec::new(),
            recording,
            password_delay_ms: settings.password_delay_ms.into(),
            timer_lateness_ms: 0,
            writing: Vec::new(),
            tick_scheduled: false,
            idle_ticks: 0,
            output_bytes: 0,
        }
    }

    pub fn now_ms(&self) -> u64 {
        self.agenda.now.monotonic_ms
    }

    pub fn record(&mut self, what: What) {
        self.recording.events.push(Event { at_ms: self.now_ms(), what });
    }

    pub fn open(&mut self, client: ClientId, options: &Connect, link: Link) -> Verdict<Conn> {
        let conn = self.sockets.len();
        self.sockets.push(Socket { link, ..Socket::default() });
        let (sent, output) = (Vec::with_capacity(1024), Vec::with_capacity(1024));
        let address =
            if options.remote { Ipv4Addr::new(192, 0, 2, 1) } else { Ipv4Addr::LOCALHOST };
        let peer = SocketAddr::from((address, (conn as u16).wrapping_add(10_000)));
        let (connection, certified) = (id(conn), options.certified.clone());
        self.recording.streams.push(Streams { client, peer, certified, sent, output });
        self.handle(What::Opened(conn), Input::Opened { connection, peer })?;
        if let Some(user) = &options.certified {
            self.broker.handle(self.agenda.now, Input::Identified { connection, user });
            self.follow_up()?;
        }
        Ok(conn)
    }

    pub fn schedule_read(&mut self, conn: Conn) {
        if !std::mem::replace(&mut self.sockets[conn].read_scheduled, true) {
            self.agenda.add(0, Job::Read(conn));
        }
    }

    pub fn read(&mut self, conn: Conn) -> Verdict {
        let socket = &mut self.sockets[conn];
        socket.read_scheduled = false;
        if socket.is_broken() {
            return self.lose(conn);
        }
        let range = socket.fed..socket.read_end();
        if socket.gone || socket.paused || range.is_empty() {
            return Ok(());
        }
        socket.fed = range.end;
        if socket.fed < socket.arrived || socket.is_broken() {
            self.schedule_read(conn);
        }
        self.record(What::Fed(conn, range.end));
        let bytes = &self.recording.streams[conn].sent[range];
        self.broker.handle(self.agenda.now, Input::Received { connection: id(conn), bytes });
        self.follow_up()
    }

    fn schedule_write(&mut self, conn: Conn) {
        if !std::mem::replace(&mut self.sockets[conn].write_scheduled, true) {
            self.agenda.add(0, Job::Write(conn));
        }
    }

    pub fn write(&mut self, conn: Conn) -> Verdict {
        let socket = &mut self.sockets[conn];
        socket.write_scheduled = false;
        let output = &self.recording.streams[conn].output;
        let range = socket.written..socket.write_end(output.len());
        if socket.gone || socket.stalled_until_ms.is_some() || range.is_empty() {
            return Ok(());
        }
        let mut recorded = &output[range.clone()];
        for slice in self.broker.output(id(conn)) {
            let common = slice.len().min(recorded.len());
            if common == 0 || slice[..common] != recorded[..common] {
                break;
            }
            recorded = &recorded[common..];
        }
        if !recorded.is_empty() {
            broken!(
                "host",
                "Output stays as it is until it is written",
                "connection {conn}'s changed"
            );
        }
        socket.written = range.end;
        self.agenda.add(socket.delay_ms(), Job::ReachClient(conn, range.end));
        if range.end < output.len() {
            self.schedule_write(conn);
        }
        let written = Input::Written { connection: id(conn), count: range.len() };
        self.broker.handle(self.agenda.now, written);
        self.follow_up()
    }

    /// Stops the client's reading until a time, or with `None` resumes it.
    pub fn stall(&mut self, conn: Conn, until_ms: Option<u64>) {
        self.sockets[conn].stalled_until_ms = until_ms;
        self.record(What::Stalled(conn, until_ms.is_some()));
        self.schedule_write(conn);
    }

    pub fn lose(&mut self, conn: Conn) -> Verdict {
        if self.sockets[conn].gone {
            return Ok(());
        }
        self.forget(conn);
        self.handle(What::Lost(conn), Input::Lost { connection: id(conn) })
    }

    fn forget(&mut self, conn: Conn) {
        self.sockets[conn].gone = true;
        self.agenda.add(self.sockets[conn].delay_ms(), Job::Disconnect(conn));
    }

    /// Closes every socket, as the end of the process does.
    pub fn forget_all(&mut self) {
        for conn in 0..self.sockets.len() {
            if !self.sockets[conn].gone {
                self.forget(conn);
            }
        }
    }

    pub fn answer_password(&mut self, conn: Conn, valid: bool) -> Verdict {
        let input = Input::PasswordChecked { connection: id(conn), valid };
        self.handle(What::PasswordChecked(conn, valid), input)
    }

    pub fn tick(&mut self) -> Verdict {
        self.tick_scheduled = false;
        self.idle_ticks += 1;
        self.handle(What::Tick, Input::Tick)
    }

    pub fn shut_down(&mut self) -> Verdict {
        self.machine.is_stopping = true;
        self.handle(What::Shutdown, Input::Shutdown)
    }

    /// Schedules a tick if the core's deadline has passed. Other due jobs go first.
    pub fn watch_deadline(&mut self) {
        if self.broker.deadline().is_none_or(|deadline_ms| deadline_ms > self.now_ms()) {
            self.idle_ticks = 0;
        } else if !std::mem::replace(&mut self.tick_scheduled, true) {
            self.agenda.add(0, Job::Tick);
        }
    }

    pub fn handle(&mut self, what: What, input: Input<'_>) -> Verdict {
        self.record(what);
        self.broker.handle(self.agenda.now, input);
        self.follow_up()
    }

    /// Does what the core asks after an input.
    pub fn follow_up(&mut self) -> Verdict {
        self.recording.inputs += 1;
        while let Some(action) = self.broker.poll_action() {
            self.act(action);
        }
        let mut writing = std::mem::take(&mut self.writing);
        writing.retain(|&conn| !self.sockets[conn].gone && self.record_output(conn));
        self.writing = writing;
        self.watch_deadline();
        let idle_messages = self.idle_ticks * self.recording.config.slice_messages;
        if self.idle_ticks > MAX_IDLE_TICKS && idle_messages > MAX_IDLE_MESSAGES {
            broken!(
                "liveness",
                "The broker does not spin",
                "it asks for tick after tick to no effect"
            );
        }
        if self.recording.events.len() > MAX_EVENTS || self.output_bytes > MAX_OUTPUT_BYTES {
            broken!(
                "liveness",
                "The broker comes to rest",
                "the run went past {MAX_EVENTS} events or {MAX_OUTPUT_BYTES} bytes of output"
            );
        }
        self.replace_dead_broker()
    }

    pub fn act(&mut self, action: Action) {
        match action {
            Action::Trace(TraceEvent::Frame(id)) => self.record(What::Took(conn(id))),
            Action::Trace(TraceEvent::Delivery(id)) => self.record(What::Dealt(conn(id))),
            Action::Trace(TraceEvent::Unwritten(id, bytes)) => {
                let (conn, streams) = (conn(id), &mut self.recording.streams);
                let output = &mut streams[conn].output;
                output.extend(bytes.iter().skip(output.len() - self.sockets[conn].written));
                let end = output.len();
                self.record(What::Forgotten(conn, end));
            }
            Action::Trace(TraceEvent::JournalEnd(file, offset)) => {
                self.record(What::Journal((file, offset)));
            }
            Action::Trace(TraceEvent::Queue { vhost, queue, is_delay_queue, event: deed }) => {
                self.idle_ticks *= usize::from(deed == QueueEvent::Poll);
                self.record(What::Did(Box::new(QueueDeed { vhost, queue, is_delay_queue, deed })));
            }
            Action::Trace(TraceEvent::Choice { chooser, name }) => {
                self.record(What::Chose(Box::new((chooser, name))));
            }
            Action::Trace(TraceEvent::Request(id)) => self.record(What::Attended(id.0 as usize)),
            Action::Trace(TraceEvent::RequestEnd) => self.record(What::Concluded),
            Action::Trace(TraceEvent::Clock(ms)) => self.record(What::ClockResumed(ms)),
            Action::Trace(TraceEvent::Skip(ms)) => self.record(What::Skipped(ms)),
            Action::Trace(TraceEvent::Crash) => self.record(What::Crashed),
            Action::Answer { id, answer } => self.record(What::Answered(id.0 as usize, answer)),
            Action::Write(id) if self.writing.contains(&conn(id)) => {}
            Action::Write(id) => self.writing.push(conn(id)),
            Action::PauseReading(id) => self.pause(conn(id), true),
            Action::ResumeReading(id) => self.pause(conn(id), false),
            Action::Close(id) => {
                self.record(What::Closed(conn(id)));
                self.forget(conn(id));
            }
            Action::CheckPassword { connection, password, hash, .. } => {
                let answer = Job::AnswerPassword(
                    conn(connection),
                    hash.is_some() && password.expose() == PASSWORD,
                );
                self.agenda.add(self.password_delay_ms, answer);
            }
            Action::Log(event @ leveret_core::Event::ConnectionClosed { connection, .. }) => {
                self.record(What::Ended(conn(connection)));
                self.record(What::Log(Box::new(event)));
            }
            other => self.act_on_process(other),
        }
    }

    fn pause(&mut self, conn: Conn, paused: bool) {
        self.sockets[conn].paused = paused;
        self.record(What::Paused(conn, paused));
        self.schedule_read(conn);
    }

    /// Copies new output into the recording as soon as it exists, however much later it is
    /// written. Returns whether any is unwritten.
    fn record_output(&mut self, conn: Conn) -> bool {
        let output = &mut self.recording.streams[conn].output;
        let (known_end, written) = (output.len(), self.sockets[conn].written);
        let mut known = known_end - written;
        for slice in self.broker.output(id(conn)) {
            output.extend_from_slice(slice.get(known..).unwrap_or_default());
            known = known.saturating_sub(slice.len());
        }
        let end = output.len();
        if end > known_end {
            (self.idle_ticks, self.machine.lonely_requests) = (0, 0);
            self.output_bytes += end - known_end;
            self.record(What::Output(conn, end));
            self.schedule_write(conn);
        }
        end > written
    }
}
