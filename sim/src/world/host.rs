//! Drives the real core over virtual sockets, as the server does over real ones, and records all
//! that crosses.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};

use leveret_core::manage::{Actor, Request, Token};
use leveret_core::wire::PROTOCOL_HEADER;
use leveret_core::{Action, ConnectionId, Input, QueueEvent, StartMode, TraceEvent};

use super::backup::Backups;
use super::context::Names;
use super::machine::Machine;
use super::recorded::Core;
use super::scheduler::{Job, Scheduler};
use super::socket::Socket;
use super::watchdog::Watchdog;
use crate::history::frame_end;
use crate::recording::{
    Choice, Conn, Event, Gauges, OPERATOR_ADDRESS, QueueTrace, Recording, Streams, TraceCopy, What,
};
use crate::scenario::op::{Connect, Link};
use crate::scenario::{ClientId, Settings, secret};
use crate::violation::{Verdict, broken};

pub(super) struct Host<'a> {
    pub broker: Core,
    pub machine: Machine,
    pub scheduler: Scheduler,
    pub sockets: Vec<Socket>,
    pub watchdog: Watchdog,
    pub names: Names,
    pub backups: Backups,
    /// The tokens that wait for their check.
    tokens: BTreeMap<Conn, Token>,
    /// The connection and the end of the frame that the core took last.
    last_frame: (Conn, usize),
    pub recording: &'a mut Recording,
    pub password_delay_ms: u64,
    pub timer_lateness_ms: u64,
    /// The run ends with this broker.
    pub is_last_broker: bool,
    /// A serving broker has logged that corruption cost it messages.
    pub has_lost_messages: bool,
    /// Damage has cost more than the model can follow, so only the auditor goes on.
    pub is_model_abandoned: bool,
    /// The connections with unwritten output.
    writing: Vec<Conn>,
    tick_scheduled: bool,
}

fn usual_address(conn: Conn, is_remote: bool) -> SocketAddr {
    let address = if is_remote { Ipv4Addr::new(192, 0, 2, 1) } else { Ipv4Addr::LOCALHOST };
    SocketAddr::from((address, (conn as u16).wrapping_add(10_000)))
}

impl<'a> Host<'a> {
    pub fn new(settings: &Settings, recording: &'a mut Recording) -> Self {
        (recording.config, recording.first_id) = (settings.config(), settings.start_ids);
        let mut machine = Machine::new(settings);
        Self {
            broker: machine.start(&recording.config, StartMode::Serve),
            machine,
            scheduler: Scheduler::new(settings.start_wall_ms),
            sockets: Vec::new(),
            recording,
            password_delay_ms: settings.password_delay_ms.into(),
            timer_lateness_ms: 0,
            writing: Vec::new(),
            tick_scheduled: false,
            watchdog: Watchdog::default(),
            names: Names::default(),
            backups: Backups::default(),
            tokens: BTreeMap::new(),
            last_frame: (0, 0),
            is_last_broker: false,
            has_lost_messages: false,
            is_model_abandoned: false,
        }
    }

    fn id(&self, conn: Conn) -> ConnectionId {
        self.recording.connection_id(conn)
    }

    fn conn(&self, id: ConnectionId) -> Conn {
        self.recording.conn(id)
    }

    pub fn now_ms(&self) -> u64 {
        self.scheduler.now.monotonic_ms
    }

    pub fn record(&mut self, what: What) {
        self.recording.events.push(Event { at_ms: self.now_ms(), what });
    }

    pub fn open(&mut self, client: ClientId, options: &Connect, link: Link) -> Verdict<Conn> {
        let conn = self.sockets.len();
        self.sockets.push(Socket { link, taken: PROTOCOL_HEADER.len(), ..Socket::default() });
        let peer = options.address.as_ref().and_then(|it| it.parse().ok());
        let peer = peer.unwrap_or_else(|| usual_address(conn, options.remote));
        let (connection, certified) = (self.id(conn), options.certified.clone());
        self.recording.streams.push(Streams { certified, ..Streams::new(client, peer) });
        self.handle(What::Opened(conn), Input::Opened { connection, peer })?;
        if let Some(user) = &options.certified {
            self.broker.handle(self.scheduler.now, Input::Identified { connection, user });
            self.follow_up()?;
        }
        Ok(conn)
    }

    pub fn schedule_read(&mut self, conn: Conn) {
        if !std::mem::replace(&mut self.sockets[conn].read_scheduled, true) {
            self.scheduler.add(0, Job::Read(conn));
        }
    }

    pub fn read(&mut self, conn: Conn) -> Verdict {
        let socket = &mut self.sockets[conn];
        socket.read_scheduled = false;
        if socket.is_broken() {
            return self.lose(conn);
        }
        let end = socket.read_end();
        if socket.paused { Ok(()) } else { self.read_up_to(conn, end) }
    }

    pub fn read_up_to(&mut self, conn: Conn, end: usize) -> Verdict {
        let socket = &mut self.sockets[conn];
        let range = socket.fed..end;
        if socket.gone || range.is_empty() {
            return Ok(());
        }
        socket.fed = range.end;
        if socket.fed < socket.arrived || socket.is_broken() {
            self.schedule_read(conn);
        }
        self.record(What::Received(conn, range.end));
        let bytes = &self.recording.streams[conn].sent[range];
        self.broker
            .handle(self.scheduler.now, Input::Received { connection: self.id(conn), bytes });
        self.follow_up()
    }

    fn schedule_write(&mut self, conn: Conn) {
        if !std::mem::replace(&mut self.sockets[conn].write_scheduled, true) {
            self.scheduler.add(0, Job::Write(conn));
        }
    }

    pub fn write(&mut self, conn: Conn, max_bytes: usize) -> Verdict {
        let (id, socket) = (self.id(conn), &mut self.sockets[conn]);
        socket.write_scheduled = false;
        let output = &self.recording.streams[conn].output;
        // What has been paged out can be written only once it is back.
        let ready_bytes: usize = self.broker.output(id).map(<[u8]>::len).sum();
        let end = socket.written + ready_bytes.min(max_bytes);
        let range = socket.written..socket.write_end(end.min(output.len()));
        if socket.gone || socket.stalled_until_ms.is_some() || range.is_empty() {
            return Ok(());
        }
        let mut recorded = &output[range.clone()];
        for slice in self.broker.output(id) {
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
        self.scheduler.add(socket.delay_ms(), Job::ReachClient(conn, range.end));
        if range.end < output.len() {
            self.schedule_write(conn);
        }
        let written = Input::Written { connection: id, count: range.len() };
        self.broker.handle(self.scheduler.now, written);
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
        self.close_socket(conn);
        self.handle(What::Lost(conn), Input::Lost { connection: self.id(conn) })
    }

    fn close_socket(&mut self, conn: Conn) {
        self.sockets[conn].gone = true;
        self.scheduler.add(self.sockets[conn].delay_ms(), Job::Disconnect(conn));
    }

    /// Closes every socket, as the end of the process does.
    pub fn close_all_sockets(&mut self) {
        for conn in 0..self.sockets.len() {
            if !self.sockets[conn].gone {
                self.close_socket(conn);
            }
        }
    }

    pub fn answer_password(&mut self, conn: Conn, valid: bool) -> Verdict {
        let connection = self.id(conn);
        let Some(mut token) = self.tokens.remove(&conn) else {
            let input = Input::PasswordChecked { connection, valid };
            return self.handle(What::PasswordChecked(conn, valid), input);
        };
        token.expires_at_ms = token.expires_at_ms.saturating_add(self.scheduler.now.wall_ms);
        let index = valid.then_some(self.recording.tokens.len());
        self.recording.tokens.extend(valid.then(|| token.clone()));
        let outcome = Box::new(if valid { Ok(token) } else { Err(token.user) });
        self.handle(What::TokenChecked(conn, index), Input::TokenChecked { connection, outcome })
    }

    pub fn manage(&mut self, actor: Actor, request: Request) -> Verdict {
        self.watchdog.note_request();
        let index = self.recording.requests.len();
        match &request {
            &Request::EndBackup { id } => self.restore_backup(id),
            Request::Reconfigure(live) => {
                let config = self.recording.config.with_live_settings(live.clone());
                self.recording.reconfigured.insert(index, config);
            }
            _ => {}
        }
        self.recording.requests.push((actor.clone(), request.clone()));
        let (id, from) = (self.recording.request_id(index), actor.user().map(|_| OPERATOR_ADDRESS));
        self.handle(
            What::RequestMade(index),
            Input::Manage { id, actor, from, request: request.into() },
        )
    }

    /// A backup copies damage too, and the disk of a script may not hold what the broker was told.
    fn restore_backup(&mut self, id: u64) {
        let Machine { disk, is_scripted, .. } = &self.machine;
        if !(*is_scripted || disk.is_corrupt() || self.has_lost_messages || self.is_model_abandoned)
            && let Some((index, restored)) =
                self.backups.restore(id, disk, (&self.recording.config, self.scheduler.now))
        {
            self.record(What::Restored(index, restored.into()));
        }
    }

    pub fn record_gauges(&mut self, is_cleaned_up: bool) {
        let open = || self.sockets.iter().enumerate().filter(|(_, socket)| !socket.gone);
        let unwritten =
            open().map(|(conn, it)| self.recording.streams[conn].output.len() - it.written);
        let stalled = open().filter(|(_, it)| it.stalled_until_ms.is_some());
        self.record(What::Gauges(Box::new(Gauges {
            stalled: stalled.map(|(conn, it)| (conn, it.written)).collect(),
            unwritten_bytes: unwritten.sum(),
            disk_used_bytes: self.machine.disk.used_bytes(),
            disk_free_bytes: self.machine.disk.free_bytes(),
            heap_bytes: self.broker.heap_bytes(),
            is_cleaned_up,
        })));
    }

    pub fn tick(&mut self) -> Verdict {
        self.tick_scheduled = false;
        self.watchdog.note_tick();
        self.handle(What::Tick, Input::Tick)
    }

    pub fn shut_down(&mut self) -> Verdict {
        self.machine.note_stopping();
        self.handle(What::Shutdown, Input::Shutdown)
    }

    /// Schedules a tick if the core's deadline has passed. Other due jobs go first.
    pub fn watch_deadline(&mut self) {
        if self.broker.deadline().is_none_or(|deadline_ms| deadline_ms > self.now_ms()) {
            self.watchdog.note_progress();
        } else if !std::mem::replace(&mut self.tick_scheduled, true) {
            self.scheduler.add(0, Job::Tick);
        }
    }

    fn handle(&mut self, what: What, input: Input<'_>) -> Verdict {
        self.record(what);
        self.broker.handle(self.scheduler.now, input);
        self.follow_up()
    }

    /// Does what the core asks after an input.
    pub fn follow_up(&mut self) -> Verdict {
        self.recording.inputs += 1;
        while let Some(action) = self.broker.poll_action() {
            self.act(action);
        }
        for conn in self.writing.clone() {
            if self.sockets[conn].gone || !self.record_output(conn) {
                self.writing.retain(|&other| other != conn);
            }
        }
        self.watch_deadline();
        self.watchdog.check(self.recording)?;
        self.replace_dead_broker()
    }

    pub fn act(&mut self, action: Action) {
        match action {
            Action::Trace(TraceEvent::Frame(id)) => {
                self.watchdog.note_request();
                let conn = self.conn(id);
                let taken = &mut self.sockets[conn].taken;
                *taken = frame_end(&self.recording.streams[conn].sent, *taken).unwrap_or(*taken);
                self.last_frame = (conn, *taken);
                self.record(What::FrameTaken(conn));
            }
            Action::Trace(TraceEvent::Delivery(id)) => self.record(What::Delivered(self.conn(id))),
            Action::Trace(TraceEvent::Unwritten(id, bytes)) => {
                let (conn, streams) = (self.conn(id), &mut self.recording.streams);
                let output = &mut streams[conn].output;
                output.extend(bytes.iter().skip(output.len() - self.sockets[conn].written));
                let end = output.len();
                self.record(What::Released(conn, end));
            }
            Action::Trace(TraceEvent::JournalEnd(file, offset)) => {
                self.record(What::Journal((file, offset)));
            }
            Action::Trace(TraceEvent::Queue { vhost, queue, is_delay_queue, event }) => {
                if event != QueueEvent::Poll {
                    self.watchdog.note_progress();
                }
                // So many may lie in stored lists, which each round of tries reads and writes anew.
                if matches!(event, QueueEvent::RepublishHeld(3..)) {
                    self.watchdog.note_output(0);
                }
                self.record(What::Queue(Box::new(QueueTrace {
                    vhost,
                    queue,
                    is_delay_queue,
                    event,
                })));
            }
            Action::Trace(TraceEvent::Choice { chooser, name }) => {
                let choice = Choice { chooser, name };
                self.names.learn_choice(&choice, self.last_frame);
                self.record(What::Choice(choice.into()));
            }
            Action::Trace(TraceEvent::Request(id)) => {
                self.record(What::RequestRun(self.recording.request_index(id)))
            }
            Action::Trace(TraceEvent::Deduplicated { exchange, is_duplicate }) => {
                self.record(What::Deduplicated(exchange.into(), is_duplicate))
            }
            Action::Trace(TraceEvent::KeysEvicted) => self.record(What::KeysEvicted),
            Action::Trace(TraceEvent::RequestEnd) => self.record(What::RequestEnded),
            Action::Trace(TraceEvent::Clock(ms)) => self.record(What::ClockResumed(ms)),
            Action::Trace(TraceEvent::Skip(ms)) => self.record(What::ClockAdvanced(ms)),
            Action::Trace(TraceEvent::CommitBegin) => self.record(What::CommitBegun),
            Action::Trace(TraceEvent::CommitEnd) => self.record(What::CommitEnded),
            Action::Trace(TraceEvent::Cleanup(id, count)) => {
                self.watchdog.note_progress();
                self.record(What::CleanedUp(self.conn(id), count));
            }
            Action::Trace(TraceEvent::Crash) => {
                self.backups = Backups::default();
                self.record(What::Crashed);
            }
            Action::Trace(TraceEvent::Event { routing_key, properties }) => {
                self.watchdog.note_progress();
                self.record(What::EventPublished(self.recording.published_events.len()));
                self.recording.published_events.push((routing_key, properties));
            }
            Action::Trace(TraceEvent::TraceCopy { vhost, routing_key, properties, body }) => {
                self.watchdog.note_progress();
                self.record(What::TraceCopied(self.recording.trace_copies.len()));
                self.recording.trace_copies.push(TraceCopy {
                    vhost,
                    routing_key,
                    properties,
                    body,
                });
            }
            Action::Trace(TraceEvent::NextMessage) => self.record(What::MessageTaken),
            Action::Answer { id, answer } => {
                let index = self.recording.request_index(id);
                if let Ok(answer) = &*answer {
                    self.backups.follow(index, &self.recording.requests[index].1, answer);
                }
                self.record(What::Answered(index, answer))
            }
            Action::Write(id) if self.writing.contains(&self.conn(id)) => {
                self.schedule_write(self.conn(id))
            }
            Action::Write(id) => self.writing.push(self.conn(id)),
            Action::PauseReading(id) => self.pause(self.conn(id), true),
            Action::ResumeReading(id) => self.pause(self.conn(id), false),
            Action::Close(id) => {
                self.record(What::Closed(self.conn(id)));
                self.close_socket(self.conn(id));
            }
            Action::CheckPassword { connection, password, hash, .. } => {
                let (conn, (is_right, token)) =
                    (self.conn(connection), secret::read(password.expose()));
                let valid = is_right && (hash.is_some() || token.is_some());
                self.tokens.extend(token.map(|it| (conn, it)));
                self.scheduler.add(self.password_delay_ms, Job::AnswerPassword(conn, valid));
            }
            Action::Log(event @ leveret_core::Event::ConnectionClosed { connection, .. }) => {
                self.record(What::Ended(self.conn(connection)));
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
        let (id, output) = (self.id(conn), &mut self.recording.streams[conn].output);
        let (known_end, written) = (output.len(), self.sockets[conn].written);
        let mut known = known_end - written;
        for slice in self.broker.whole_output(id) {
            output.extend_from_slice(slice.get(known..).unwrap_or_default());
            known = known.saturating_sub(slice.len());
        }
        let end = output.len();
        if end > known_end {
            self.watchdog.note_output(end - known_end);
            self.record(What::Output(conn, end));
            self.schedule_write(conn);
        }
        end > written
    }
}
