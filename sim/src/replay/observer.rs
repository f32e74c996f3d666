//! Records a replay as the simulator records its own runs, so that the same reports can show it.

use std::collections::{BTreeMap, BTreeSet};

use leveret_core::{
    Action, Broker, Config, ConnectionId, DiskRequest, Input, Now, RequestId, TraceEvent,
};

use crate::recording::{Conn, DiskFailure, DiskOperation, Event, Recording, Streams, What};
use crate::scenario::ClientId;

/// A management request may carry a whole message or file of definitions.
const MAX_REQUEST_CHARS: usize = 200;

pub(super) struct Observer {
    recording: Recording,
    at_ms: u64,
    conns: BTreeMap<ConnectionId, Conn>,
    /// For each connection, how much of its output the socket has taken.
    written: Vec<usize>,
    /// The connections with unwritten output.
    writing: BTreeSet<ConnectionId>,
    at_disk: BTreeMap<RequestId, DiskRequest>,
}

impl Observer {
    pub fn new(config: Config) -> Self {
        Self {
            recording: Recording { config, ..Recording::default() },
            at_ms: 0,
            conns: BTreeMap::new(),
            written: Vec::new(),
            writing: BTreeSet::new(),
            at_disk: BTreeMap::new(),
        }
    }

    pub fn into_recording(self) -> Recording {
        self.recording
    }

    pub fn note_input(&mut self, now: Now, input: &Input) {
        self.at_ms = now.monotonic_ms;
        let what = self.describe_input(input);
        self.record(what);
    }

    pub fn note_action(&mut self, action: Action) {
        let what = self.describe_action(action);
        self.record(what);
    }

    /// Copies new output as soon as it exists, however much later it is written.
    pub fn note_output(&mut self, broker: &Broker) {
        for id in self.writing.clone() {
            let conn = self.conns[&id];
            let output = &mut self.recording.streams[conn].output;
            let known_end = output.len();
            output.extend(broker.output(id).flatten().skip(known_end - self.written[conn]));
            let end = output.len();
            self.record((end > known_end).then_some(What::Output(conn, end)));
            if broker.output(id).next().is_none() {
                self.writing.remove(&id);
            }
        }
    }

    fn record(&mut self, what: Option<What>) {
        self.recording.events.extend(what.map(|what| Event { at_ms: self.at_ms, what }));
    }

    fn conn(&self, id: ConnectionId) -> Option<Conn> {
        self.conns.get(&id).copied()
    }

    fn describe_input(&mut self, input: &Input) -> Option<What> {
        Some(match *input {
            Input::Opened { connection, peer } => {
                let conn = self.written.len();
                // Once all names of clients are used, they start again at `a`.
                let client = ClientId((conn % usize::from(ClientId::COUNT)) as u16);
                self.recording.streams.push(Streams::new(client, peer));
                self.written.push(0);
                self.conns.insert(connection, conn);
                self.record(Some(What::Remark(format!("{client} is {peer}"))));
                What::Opened(conn)
            }
            Input::Received { connection, bytes } => {
                let conn = self.conn(connection)?;
                self.recording.streams[conn].sent.extend(bytes);
                What::Received(conn, self.recording.streams[conn].sent.len())
            }
            Input::Written { connection, count } => {
                let conn = self.conn(connection)?;
                self.written[conn] += count;
                return None;
            }
            Input::Lost { connection } => What::Lost(self.conn(connection)?),
            Input::PasswordChecked { connection, valid } => {
                What::PasswordChecked(self.conn(connection)?, valid)
            }
            Input::TokenChecked { connection, ref outcome } => {
                let index = outcome.is_ok().then_some(self.recording.tokens.len());
                self.recording.tokens.extend(outcome.iter().cloned());
                What::TokenChecked(self.conn(connection)?, index)
            }
            Input::Manage { ref actor, ref request, .. } => {
                let request = format!("{request:?}");
                What::Remark(format!("{actor:?} asks: {request:.MAX_REQUEST_CHARS$}"))
            }
            Input::Disk { id, ref reply } => {
                let error = DiskFailure::of(reply);
                let request = self.at_disk.remove(&id)?;
                What::Disk(Box::new(DiskOperation {
                    waited_ms: 0,
                    request,
                    error,
                    is_wrong: false,
                    damaged_messages: Vec::new(),
                }))
            }
            Input::Connected { .. } => What::Remark("a link has connected".into()),
            Input::ConnectFailed { cause, .. } => {
                What::Remark(format!("a link cannot connect: {cause:?}"))
            }
            Input::Tick => What::Tick,
            Input::Shutdown => What::Shutdown,
            _ => return None,
        })
    }

    fn describe_action(&mut self, action: Action) -> Option<What> {
        Some(match action {
            Action::Trace(TraceEvent::Frame(id)) => What::FrameTaken(self.conn(id)?),
            // The timeline has no lane for a connection that a link has made.
            Action::Write(id) => {
                self.writing.extend(self.conn(id).map(|_| id));
                return None;
            }
            Action::Disk { id, request } => {
                self.at_disk.insert(id, request);
                return None;
            }
            Action::PauseReading(id) => What::Paused(self.conn(id)?, true),
            Action::ResumeReading(id) => What::Paused(self.conn(id)?, false),
            Action::Close(id) => What::Closed(self.conn(id)?),
            Action::Log(event) => What::Log(event.into()),
            Action::Ready => What::Ready,
            Action::Failed(failure) => What::Failed(failure.into()),
            Action::Stopped => What::Stopped,
            _ => return None,
        })
    }
}
