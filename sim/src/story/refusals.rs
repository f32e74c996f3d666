//! Tells what the broker refused and which steps did nothing, from what crossed its boundary.

use std::collections::{BTreeMap, VecDeque};

use leveret_core::manage::Answer;
use leveret_core::wire::{Method, PROTOCOL_HEADER};
use leveret_core::{CloseReason, Event, StartMode};

use super::{Fact, FactKind};
use crate::generated_names::without_generated_names;
use crate::history::{History, frame_end};
use crate::recording::{Conn, Death, Recording, What};
use crate::scenario::Op;
use crate::scenario::op::{AdminGet, Move, Publish, Reaction, Settled};

/// The facts of the scenario's own steps that need no model.
pub(crate) fn refusals(history: &History<'_>) -> Vec<Fact> {
    let recording = history.recording;
    let mut walk = Walk {
        recording,
        facts: Vec::new(),
        event: 0,
        step: None,
        cause: None,
        connections: Vec::new(),
        requests: Vec::new(),
        closes: BTreeMap::new(),
    };
    let mut unread: Vec<_> = history.outputs.iter().map(|it| it.iter().peekable()).collect();
    for (event, it) in
        history.events[..recording.steps_end.unwrap_or(history.events.len())].iter().enumerate()
    {
        walk.event = event;
        walk.follow(&it.what);
        if let What::Output(conn, end) = it.what {
            while let Some(item) = unread[conn].next_if(|it| it.end <= end) {
                item.method().into_iter().for_each(|it| walk.tell_error(conn, item.channel, it));
            }
        }
    }
    walk.facts
}

struct Walk<'a> {
    recording: &'a Recording,
    facts: Vec<Fact>,
    event: usize,
    /// The latest step, and the one whose frame or request the core is at.
    step: Option<usize>,
    cause: Option<usize>,
    /// For each connection, the step that opened it and the end of the last frame taken.
    connections: Vec<(Option<usize>, usize)>,
    /// The step of each management request.
    requests: Vec<Option<usize>>,
    /// The causes of the closes that are logged and not yet put out.
    closes: BTreeMap<(Conn, u16), VecDeque<Option<usize>>>,
}

impl Walk<'_> {
    fn tell(&mut self, step: Option<usize>, kind: FactKind, subject: String, predicate: &str) {
        let (event, at_ms) = (self.event, self.recording.events[self.event].at_ms);
        let predicate = without_generated_names(predicate);
        self.facts.push(Fact { event, at_ms, step, kind, subject, predicate, ids: [None, None] });
    }

    fn tell_of_broker(&mut self, predicate: &str) {
        self.tell(self.step, FactKind::Progress, "the broker".into(), predicate);
    }

    fn follow(&mut self, what: &What) {
        match *what {
            What::Step(index) => {
                (self.step, self.cause) = (Some(index), Some(index));
                self.tell_if_idle(index);
            }
            What::Tick => self.cause = self.step,
            What::Opened(_) => self.connections.push((self.step, PROTOCOL_HEADER.len())),
            What::PasswordChecked(conn, _) | What::TokenChecked(conn, _) => {
                self.cause = self.connections[conn].0
            }
            What::FrameTaken(conn) => self.cause = self.step_of_next_frame(conn),
            What::RequestMade(_) => self.requests.push(self.step),
            What::Answered(request, ref answer) => match &**answer {
                Err(refusal) => self.tell_operator(request, "is refused", &refusal.reason),
                Ok(Answer::Imported { skipped, .. }) => {
                    skipped.iter().for_each(|it| self.tell_operator(request, "is told", it));
                }
                Ok(_) => {}
            },
            What::Log(ref event) => self.follow_log(event),
            What::Died(Death::Exit) => self.tell_of_broker("stops"),
            What::Died(Death::Kill) => self.tell_of_broker("is killed"),
            What::Died(Death::PowerCut) => self.tell_of_broker("loses its power"),
            What::Crashed => self.tell_of_broker("crashes on purpose"),
            What::Failed(ref failure) => {
                let (who, predicate) = ("the broker".into(), format!("gives up: {failure}"));
                self.tell(self.step, FactKind::Refusal, who, &predicate);
            }
            What::Booted(StartMode::Serve) if self.step.is_some() => self.tell_of_broker("starts"),
            _ => {}
        }
    }

    fn step_of_next_frame(&mut self, conn: Conn) -> Option<usize> {
        let (streams, (opener, taken)) =
            (&self.recording.streams[conn], &mut self.connections[conn]);
        let start = *taken;
        *taken = frame_end(&streams.sent, start).unwrap_or(start);
        let before = streams.steps.partition_point(|it| it.0.start <= start).checked_sub(1);
        before.map(|at| streams.steps[at].1).or(*opener)
    }

    fn follow_log(&mut self, event: &Event) {
        let (connection, channel) = match *event {
            Event::ChannelClosed { connection, channel, .. } => (connection, channel),
            Event::ConnectionClosed { connection, .. } => (connection, 0),
            Event::Blocked(shortage) => {
                return self.tell_of_broker(&format!("blocks publishers: {shortage}"));
            }
            _ => return,
        };
        let conn = self.recording.conn(connection);
        self.closes.entry((conn, channel)).or_default().push_back(self.cause);
        let predicate = match event {
            Event::ConnectionClosed { reason: CloseReason::LoginRefused(cause), .. } => {
                format!("cannot log in: {}", printable(cause))
            }
            Event::ConnectionClosed { reason: CloseReason::MissedHeartbeats, .. } => {
                "is dropped for missing its heartbeats".into()
            }
            _ => return,
        };
        self.tell(self.cause, FactKind::Refusal, self.recording.label(conn, 0), &predicate);
    }

    fn tell_operator(&mut self, request: usize, verb: &str, reason: &str) {
        let predicate = format!("{verb}: {}", printable(reason));
        self.tell(self.requests[request], FactKind::Refusal, "an operator".into(), &predicate);
    }

    fn tell_error(&mut self, conn: Conn, channel: u16, method: &Method<'_>) {
        let (code, text) = match method {
            Method::ChannelClose(it) => (it.code, it.text),
            Method::ConnectionClose(it) => (it.code, it.text),
            _ => return,
        };
        let cause = self.closes.get_mut(&(conn, channel)).and_then(VecDeque::pop_front);
        let kind = FactKind::Error { client: self.recording.streams[conn].client, code };
        let predicate = format!("gets {code} {}", printable(&String::from_utf8_lossy(text)));
        self.tell(
            cause.unwrap_or(self.step),
            kind,
            self.recording.label(conn, channel),
            &predicate,
        );
    }

    fn tell_if_idle(&mut self, index: usize) {
        let step = &self.recording.steps[index];
        let is_named = self.recording.settled.contains_key(&index);
        let (word, later) = (step.op.word(), &self.recording.steps[index..]);
        let predicate = match (&step.op, step.op.settled()) {
            (_, Some(Settled::Nth(_) | Settled::Message(_))) if !is_named => {
                format!("has no such delivery, so its {word} does nothing")
            }
            (
                Op::Publish(Publish { count: Some(0), .. })
                | Op::AdminGet(AdminGet { count: 0, .. })
                | Op::Move(Move { count: 0, .. }),
                _,
            ) => format!("gives {word} no count above 0, so it does nothing"),
            (Op::Consume(it), _) if it.no_ack && it.then != Reaction::Hold => {
                "consumes with no-ack, so `then` does nothing".into()
            }
            (Op::Draft(_), _) if !later.iter().any(|it| matches!(it.op, Op::Import(_))) => {
                "begins a draft that no step imports".into()
            }
            _ => return,
        };
        let who =
            if step.is_admin() { "an operator".into() } else { step.client.label(step.channel) };
        self.tell(Some(index), FactKind::Refusal, who, &predicate);
    }
}

fn printable(text: &str) -> String {
    text.chars()
        .map(|c| if c.is_control() { c.escape_default().collect() } else { c.to_string() })
        .collect()
}
