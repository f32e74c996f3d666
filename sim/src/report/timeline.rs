//! Puts a recording into words, one row for each thing that happened.

use std::collections::BTreeMap;

use leveret_core::manage::Answer;
use leveret_core::wire::*;
use leveret_core::{QueueEvent, StartMode};

use crate::Violation;
use crate::history::{Content, History, OutputItem, Payload};
use crate::recording::{Conn, Death, Recording, What};
use crate::scenario::{ClientId, Scope, StepKind};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Step,
    /// A frame, at the moment when the broker takes it.
    Request,
    /// A frame, at the moment when the broker puts it out.
    Output,
    /// A request, at the moment when the disk does it.
    Disk,
    DiskFault,
    Fault,
    Note,
    Violation,
}

#[derive(Debug)]
pub(super) struct Row {
    pub at_ms: u64,
    pub kind: Kind,
    /// `None` for what concerns only the broker.
    pub client: Option<ClientId>,
    pub channel: u16,
    pub text: String,
    /// The ids of the messages that it carries or settles.
    pub messages: Vec<String>,
}

impl Row {
    pub fn is_on_disk(&self) -> bool {
        matches!(self.kind, Kind::Disk | Kind::DiskFault)
    }

    pub fn who(&self) -> String {
        let other = || if self.is_on_disk() { "disk" } else { "" }.into();
        self.client.map_or_else(other, |client| client.label(self.channel))
    }
}

/// The rows of a run, up to the end of the input in which it went wrong.
pub(super) fn rows(recording: &Recording, violation: Option<&Violation>) -> Vec<Row> {
    let history = History::of(recording);
    let mut timeline = Timeline {
        recording: history.recording,
        rows: Vec::new(),
        at_ms: 0,
        cursors: history.outputs.iter().map(|items| Cursor::new(items)).collect(),
    };
    let last = violation.map_or(usize::MAX, |violation| violation.event);
    for (index, event) in history.events.iter().enumerate() {
        if index > last && !event.what.is_effect() {
            break;
        }
        timeline.at_ms = event.at_ms;
        timeline.add(&event.what);
    }
    if let Some(violation) = violation {
        timeline.push(Kind::Violation, None, violation.to_string());
    }
    timeline.rows
}

struct Cursor<'h, 'a> {
    unshown: &'h [OutputItem<'a>],
    taken: usize,
    /// The message of each outstanding delivery, by channel and tag.
    deliveries: BTreeMap<(u16, u64), String>,
    /// The row of each channel's last publish, which its content joins.
    publishes: BTreeMap<u16, usize>,
}

impl<'h, 'a> Cursor<'h, 'a> {
    fn new(unshown: &'h [OutputItem<'a>]) -> Self {
        let taken = PROTOCOL_HEADER.len();
        Self { unshown, taken, deliveries: BTreeMap::new(), publishes: BTreeMap::new() }
    }

    /// The messages that `method` settles or returns to their queues.
    fn settle(&mut self, channel: u16, method: Method<'_>) -> Vec<String> {
        let (tag, multiple) = match method {
            Method::BasicAck(it) => (it.delivery_tag, it.multiple),
            Method::BasicNack(it) => (it.delivery_tag, it.multiple),
            Method::BasicReject(it) => (it.delivery_tag, false),
            Method::BasicRecover(_) | Method::BasicRecoverAsync(_) => (0, true),
            Method::ChannelClose(_) | Method::ChannelCloseOk(_) => (0, true),
            _ => return Vec::new(),
        };
        let last = if multiple && tag == 0 { u64::MAX } else { tag };
        let tags = (channel, if multiple { 0 } else { tag })..=(channel, last);
        self.deliveries.extract_if(tags, |_, _| true).map(|(_, message)| message).collect()
    }
}

struct Timeline<'h, 'a> {
    recording: &'a Recording,
    rows: Vec<Row>,
    at_ms: u64,
    cursors: Vec<Cursor<'h, 'a>>,
}

impl Timeline<'_, '_> {
    fn push(
        &mut self,
        kind: Kind,
        place: Option<(Conn, u16)>,
        text: impl Into<String>,
    ) -> &mut Row {
        let client = place.map(|(conn, _)| self.recording.streams[conn].client);
        let (channel, text) = (place.map_or(0, |(_, channel)| channel), text.into());
        self.rows.push_mut(Row {
            at_ms: self.at_ms,
            kind,
            client,
            channel,
            text,
            messages: Vec::new(),
        })
    }

    fn add(&mut self, what: &What) {
        let (kind, conn, text) = match *what {
            What::Step(index) => return self.add_step(index),
            What::FrameTaken(conn) => return self.add_request(conn),
            What::Output(conn, end) | What::Released(conn, end) => {
                return self.add_output(conn, end);
            }
            What::Ended(conn) => {
                let held = std::mem::take(&mut self.cursors[conn].deliveries);
                let row = self.push(Kind::Note, Some((conn, 0)), "the connection ends");
                return row.messages = held.into_values().collect();
            }
            What::Opened(conn) => (Kind::Note, Some(conn), "the socket opens"),
            What::Closed(conn) => (Kind::Note, Some(conn), "the broker closes the socket"),
            What::Lost(conn) => (Kind::Fault, Some(conn), "the socket is lost"),
            What::Stalled(conn, true) => (Kind::Fault, Some(conn), "the client stops reading"),
            What::Stalled(conn, false) => (Kind::Note, Some(conn), "the client reads again"),
            What::Paused(conn, true) => (Kind::Note, Some(conn), "the broker stops reading"),
            What::Paused(conn, false) => (Kind::Note, Some(conn), "the broker reads again"),
            What::PasswordChecked(conn, false) => (Kind::Note, Some(conn), "the password is wrong"),
            What::TokenChecked(conn, None) => (Kind::Note, Some(conn), "the token is refused"),
            What::Restored(..) => (Kind::Note, None, "a backup is restored elsewhere"),
            What::Remark(ref text) => (Kind::Note, None, &**text),
            What::Tick => (Kind::Note, None, "timer"),
            What::Stopped => (Kind::Note, None, "the broker has stopped"),
            What::Booted(StartMode::Serve) => (Kind::Note, None, "a broker starts"),
            What::Booted(StartMode::Check) => (Kind::Note, None, "a check starts"),
            What::Booted(_) => (Kind::Note, None, "a repair starts"),
            What::Ready => (Kind::Note, None, "the broker is ready"),
            What::Died(Death::Kill) => (Kind::Fault, None, "the process is killed"),
            What::Died(Death::PowerCut) => (Kind::Fault, None, "the power fails"),
            What::Crashed => (Kind::Fault, None, "the broker crashes on purpose"),
            What::ModelAbandoned(_) => {
                (Kind::Note, None, "the damage is beyond the model; the audit begins")
            }
            What::Failed(ref failure) => {
                self.push(Kind::Fault, None, format!("the broker gives up: {failure}"));
                return;
            }
            What::Queue(ref it) => {
                let words = match it.event {
                    QueueEvent::Poll | QueueEvent::Unique => return,
                    QueueEvent::Duplicate => "drops a duplicate",
                    QueueEvent::Commit(end) => &format!("shows its readers all below offset {end}"),
                    QueueEvent::TrimTo(first) => &format!("drops all below offset {first}"),
                    QueueEvent::StoreStart { offset, .. } => {
                        &format!("starts a tag at offset {offset}")
                    }
                    QueueEvent::Take => "hands a message to an operator",
                    QueueEvent::Show(_) | QueueEvent::ShowAt { .. } => {
                        "shows a message to an operator"
                    }
                    QueueEvent::Expire => "lets a message expire",
                    QueueEvent::Trim => "drops a message for its length limit",
                    QueueEvent::Retry => "ends a back-off",
                    QueueEvent::Republish if it.is_delay_queue => "releases a delayed message",
                    QueueEvent::Republish => "routes a dead letter",
                    QueueEvent::RepublishHeld(_) => "tries a held dead letter again",
                    QueueEvent::DeleteExclusive => "has lost its connection, and is deleted",
                    QueueEvent::DeleteUnused => "has gone unused, and is deleted",
                };
                self.push(Kind::Note, None, format!("{:?} {words}", it.queue));
                return;
            }
            What::Deduplicated(ref exchange, true) => {
                self.push(Kind::Note, None, format!("exchange {exchange:?} drops a duplicate"));
                return;
            }
            What::KeysEvicted => (Kind::Note, None, "a key is forgotten for lack of memory"),
            What::Answered(_, ref answer) => {
                let text = match &**answer {
                    Ok(Answer::Messages(all)) => format!("{} messages", all.len()),
                    Ok(Answer::Queues(all)) => format!("{} queues", all.len()),
                    other => format!("{other:?}"),
                };
                self.push(Kind::Note, None, format!("an operator is told: {text}"));
                return;
            }
            What::Damaged(ref damage) => (Kind::DiskFault, None, &**damage),
            What::Disk(ref done) => {
                match (&done.request, &done.error) {
                    (request, Some(error)) => {
                        self.push(Kind::DiskFault, None, format!("{request}: {error}"))
                    }
                    (request, None) => self.push(Kind::Disk, None, request.to_string()),
                };
                return;
            }
            What::ClockAdvanced(ms @ 1..) => {
                self.push(Kind::Note, None, format!("the queues' clock advances by {ms} ms"));
                return;
            }
            What::Log(ref event)
                if event.is_warning()
                    || matches!(**event, leveret_core::Event::Recovered { .. }) =>
            {
                self.push(Kind::Note, None, format!("log: {event}"));
                return;
            }
            _ => return,
        };
        self.push(kind, conn.map(|conn| (conn, 0)), text);
    }

    fn add_step(&mut self, index: usize) {
        let step = &self.recording.steps[index];
        let kind = match step.op.kind() {
            StepKind::Fault => Kind::Fault,
            _ => Kind::Step,
        };
        let row = self.push(kind, None, step.to_string());
        row.client = (step.op.scope() != Scope::World).then_some(step.client);
        row.channel = step.channel;
    }

    fn add_request(&mut self, conn: Conn) {
        let cursor = &mut self.cursors[conn];
        let rest = self.recording.streams[conn].sent.get(cursor.taken..).unwrap_or_default();
        let Ok(Some(frame)) = Frame::parse(rest, usize::MAX) else {
            self.push(Kind::Request, Some((conn, 0)), "bytes that are no frame");
            return;
        };
        cursor.taken += frame.size_bytes();
        let publish = cursor.publishes.get(&frame.channel).copied();
        let mut messages = Vec::new();
        let text = match (frame.kind, publish) {
            (FrameKind::Method, _) => {
                cursor.publishes.remove(&frame.channel);
                match Method::decode(frame.payload) {
                    Ok(method) => {
                        if let Method::BasicPublish(_) = method {
                            cursor.publishes.insert(frame.channel, self.rows.len());
                        }
                        messages = cursor.settle(frame.channel, method);
                        describe(&method)
                    }
                    Err(error) => format!("a method that cannot be decoded: {error}"),
                }
            }
            (FrameKind::Header, Some(row))
                if let Ok(header) = ContentHeader::decode(frame.payload) =>
            {
                let name =
                    Content { properties: header.properties.into(), ..Content::default() }.name();
                self.rows[row].text += &format!(" [{name}, {} bytes]", header.body_bytes);
                return self.rows[row].messages.push(name);
            }
            // A body is worth a row only if something has come between it and its publish.
            (FrameKind::Body, Some(row)) if row + 1 == self.rows.len() => return,
            (FrameKind::Heartbeat, _) => "heartbeat".into(),
            (kind, row) => {
                messages = row.map(|row| self.rows[row].messages.clone()).unwrap_or_default();
                format!("{kind:?} frame of {} bytes", frame.payload.len()).to_lowercase()
            }
        };
        self.push(Kind::Request, Some((conn, frame.channel)), text).messages = messages;
    }

    fn add_output(&mut self, conn: Conn, end: usize) {
        while let Some((item, rest)) = self.cursors[conn].unshown.split_first()
            && item.end <= end
        {
            let cursor = &mut self.cursors[conn];
            cursor.unshown = rest;
            let mut messages = Vec::new();
            let text = match &item.payload {
                Payload::Heartbeat => "heartbeat".into(),
                Payload::Malformed(cause) => format!("bytes that are not AMQP: {cause}"),
                Payload::Method(method, content) if content.properties.is_empty() => {
                    describe(method)
                }
                Payload::Method(method, content) => {
                    if let Method::BasicDeliver(BasicDeliver { delivery_tag, .. })
                    | Method::BasicGetOk(BasicGetOk { delivery_tag, .. }) = *method
                    {
                        cursor.deliveries.insert((item.channel, delivery_tag), content.name());
                    }
                    messages.push(content.name());
                    format!(
                        "{} [{}, {} bytes]",
                        describe(method),
                        content.name(),
                        content.body.len()
                    )
                }
            };
            self.push(Kind::Output, Some((conn, item.channel)), text).messages = messages;
        }
    }
}

/// The fields of start and start-ok are long, and the same in every run.
fn describe(method: &Method<'_>) -> String {
    match method {
        Method::ConnectionStart(_) | Method::ConnectionStartOk(_) => method.name().into(),
        _ => method.to_string(),
    }
}
