//! Replays one process, to learn what a recording leaves out: the broker's side.

use std::collections::BTreeMap;

use leveret_core::recording::{Digest, Header};
use leveret_core::wire::PROTOCOL_HEADER;
use leveret_core::{
    Action, Broker, Chooser, CloseReason, ConnectionId, Event, Input, Now, RequestId, TraceEvent,
};

use super::directory::Directory;
use super::tape::{Delay, Tape, What};
use crate::history::frame_end;
use crate::panics::catch_panic;
use crate::recording::{Choice, Conn};

/// A socket that takes nothing for this long counts as a client that does not read.
const STALL_MS: u64 = 100;
/// A timer that is this late counts as a broker that has stood still.
const PAUSE_MS: u64 = 1000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum State {
    Running,
    Stopped,
    Panicked,
    Diverged,
}

struct Socket {
    conn: Conn,
    /// The end of the last frame that the core has taken.
    taken: usize,
    /// The event since which output has waited.
    waits_since: Option<usize>,
}

pub(super) struct Witness {
    broker: Broker,
    digest: Digest,
    state: State,
    sockets: BTreeMap<ConnectionId, Socket>,
    last_frame: Option<ConnectionId>,
    /// The event of each management request that has no answer yet.
    requests: BTreeMap<RequestId, usize>,
    has_seen_links: bool,
}

impl Witness {
    pub fn new(header: &Header, tape: &mut Tape, directory: &mut Directory) -> Self {
        let (digest, sockets, last_frame, requests, has_seen_links) = Default::default();
        let broker = Broker::traced(header.config.clone(), header.seed);
        let mut it = Self {
            broker,
            digest,
            state: State::Running,
            sockets,
            last_frame,
            requests,
            has_seen_links,
        };
        it.drain(tape, directory);
        it
    }

    pub fn has_stopped(&self) -> bool {
        self.state == State::Stopped
    }

    pub fn has_panicked(&self) -> bool {
        self.state == State::Panicked
    }

    pub fn has_seen_links(&self) -> bool {
        self.has_seen_links
    }

    pub fn has_diverged(&self) -> bool {
        self.state == State::Diverged
    }

    pub fn unwritten_bytes(&self, connection: ConnectionId) -> usize {
        self.broker.output(connection).map(<[u8]>::len).sum()
    }

    pub fn compare(&mut self, digest: u64) {
        if digest != self.digest.value() {
            self.state = State::Diverged;
        }
    }

    /// The input is on the tape already.
    pub fn handle(
        &mut self,
        now: Now,
        input: Input<'_>,
        tape: &mut Tape,
        directory: &mut Directory,
    ) {
        if self.has_panicked()
            || directory.has_stray_reply()
            || !self.digest.note_input(&self.broker, &input)
        {
            return self.state = State::Diverged;
        }
        let event = tape.events.len().saturating_sub(1);
        if self.broker.deadline().is_some_and(|ms| ms.saturating_add(PAUSE_MS) <= now.monotonic_ms)
        {
            tape.delays.entry(event).or_default().push(Delay::Process);
        }
        match input {
            Input::Opened { connection, .. } => {
                let (conn, taken) = (tape.streams.len() - 1, PROTOCOL_HEADER.len());
                self.sockets.insert(connection, Socket { conn, taken, waits_since: None });
            }
            Input::Written { connection, count } => self.note_written(connection, count, tape),
            Input::Lost { connection } => self.end_wait(connection, tape),
            Input::Manage { id, .. } => drop(self.requests.insert(id, event)),
            _ => {}
        }
        let handled = catch_panic(|| {
            self.broker.handle(now, input);
            self.drain(tape, directory);
            Ok(())
        });
        if handled.is_err() {
            self.state = State::Panicked;
        }
    }

    pub fn end(mut self, tape: &mut Tape) {
        for id in Vec::from_iter(self.sockets.keys().copied()) {
            self.end_wait(id, tape);
            tape.streams[self.sockets[&id].conn].replayed.is_output_cut = true;
        }
    }

    fn note_written(&mut self, id: ConnectionId, count: usize, tape: &mut Tape) {
        let Some(socket) = self.sockets.get(&id) else { return };
        let (output, mut left) = (&mut tape.streams[socket.conn].replayed.output, count);
        for slice in self.broker.output(id) {
            let part = &slice[..left.min(slice.len())];
            output.extend_from_slice(part);
            left -= part.len();
        }
        self.end_wait(id, tape);
        if self.unwritten_bytes(id) > count {
            self.begin_wait(id, tape);
        }
    }

    fn begin_wait(&mut self, id: ConnectionId, tape: &Tape) {
        let event = tape.events.len().checked_sub(1);
        self.sockets.entry(id).and_modify(|it| it.waits_since = it.waits_since.or(event));
    }

    fn end_wait(&mut self, id: ConnectionId, tape: &mut Tape) {
        let Some(socket) = self.sockets.get_mut(&id) else { return };
        let (Some(since), Some(last)) = (socket.waits_since.take(), tape.events.last()) else {
            return;
        };
        let ms = last.at_ms - tape.events[since].at_ms;
        if ms >= STALL_MS {
            tape.delays.entry(since).or_default().push(Delay::Client(socket.conn, ms));
        }
    }

    fn drain(&mut self, tape: &mut Tape, directory: &mut Directory) {
        while let Some(action) = self.broker.poll_action() {
            self.digest.note_action(&action);
            match action {
                Action::Write(id) => self.begin_wait(id, tape),
                Action::Close(id) => {
                    let is_cut = self.sockets.get(&id).is_some_and(|it| it.waits_since.is_some());
                    self.end_wait(id, tape);
                    if let Some(socket) = self.sockets.remove(&id) {
                        let stream = &mut tape.streams[socket.conn];
                        (stream.replayed.is_output_cut, stream.last_event) =
                            (is_cut, tape.events.len() - 1);
                    }
                }
                Action::Disk { id, request } => directory.submit(id, request, tape),
                Action::Answer { id, answer } => {
                    if let Some(event) = self.requests.remove(&id)
                        && let What::Request(it) = &mut tape.events[event].what
                    {
                        it.is_refused = answer.is_err();
                    }
                }
                Action::Ready => directory.note_ready(),
                Action::Stopped | Action::Failed(_) => self.state = State::Stopped,
                Action::Log(Event::ChannelClosed { connection, channel, .. }) => {
                    self.note_close(connection, channel, tape)
                }
                Action::Log(Event::ConnectionClosed { connection, reason, .. }) => {
                    self.note_close(connection, 0, tape);
                    if let (Some(socket), CloseReason::Exception(text)) =
                        (self.sockets.get(&connection), reason)
                    {
                        tape.streams[socket.conn].replayed.has_exception =
                            !text.starts_with("CONNECTION_FORCED");
                    }
                }
                Action::Log(Event::Link { .. }) => self.has_seen_links = true,
                Action::Trace(event) => self.follow_trace(event, tape),
                _ => {}
            }
        }
    }

    fn note_close(&self, id: ConnectionId, channel: u16, tape: &mut Tape) {
        if let Some(socket) = self.sockets.get(&id) {
            tape.streams[socket.conn].replayed.closes.push((socket.taken, channel));
        }
    }

    fn follow_trace(&mut self, event: TraceEvent, tape: &mut Tape) {
        match event {
            TraceEvent::Frame(id) if let Some(socket) = self.sockets.get_mut(&id) => {
                let end = frame_end(&tape.streams[socket.conn].sent, socket.taken);
                (socket.taken, self.last_frame) = (end.unwrap_or(socket.taken), Some(id));
            }
            TraceEvent::Choice { chooser, name } if !matches!(chooser, Chooser::Hash(_)) => {
                if let Some(socket) = self.last_frame.and_then(|id| self.sockets.get(&id)) {
                    let choices = &mut tape.streams[socket.conn].replayed.choices;
                    choices.entry(socket.taken).or_default().push(Choice { chooser, name });
                }
            }
            _ => {}
        }
    }
}
