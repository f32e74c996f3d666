//! Learns what a broker found in its data directory, by recovering another from the recorded reads.

use leveret_core::manage::{Actor, Answer, MessageReport, QueueReport, Request, Scope};
use leveret_core::recording::Entry;
use leveret_core::recording::checkpoint::Backlog;
use leveret_core::{Action, Broker, DiskReply, DiskRequest, Input, Now, RequestId};

use super::directory::Reads;
use super::tape::Start;
use crate::panics::catch_panic;
use crate::replay::Entries;

/// How many messages are asked for at once, which is about a page, and how many of a queue in all.
const BROWSE_COUNT: usize = 256;
const MAX_BROWSED: usize = 10_000;

pub(super) fn start(file: &[u8], reads: Reads) -> Result<Start, String> {
    let mut start = None;
    let found = catch_panic(|| {
        start = recover(file, reads).and_then(Recovered::start);
        Ok(())
    });
    let unknown = "its broker started with data, and this build cannot tell from it what that was";
    found.ok().and(start).ok_or_else(|| unknown.into())
}

fn recover(file: &[u8], reads: Reads) -> Option<Recovered> {
    let (header, mut entries) = Entries::open(file).ok()?;
    let mut broker = Broker::new(header.config, header.seed);
    let mut requests = Vec::new();
    while let Some(block) = entries.next_block().ok()? {
        for entry in block {
            let Entry::Input { now, input: input @ (Input::Disk { .. } | Input::Tick) } = entry
            else {
                continue;
            };
            if let Input::Disk { id, .. } = input {
                requests.retain(|it: &(RequestId, _)| it.0 != id);
            }
            broker.handle(now, input);
            let mut is_ready = false;
            while let Some(action) = broker.poll_action() {
                is_ready |= action == Action::Ready;
                if let Action::Disk { id, request } = action {
                    requests.push((id, request));
                }
            }
            if is_ready {
                return Some(Recovered { broker, now, reads, requests, asked: 0 });
            }
        }
    }
    None
}

/// A broker that has recovered, and whose clock stands still.
struct Recovered {
    broker: Broker,
    now: Now,
    reads: Reads,
    requests: Vec<(RequestId, DiskRequest)>,
    asked: u64,
}

impl Recovered {
    fn start(mut self) -> Option<Start> {
        let mut start = Start::default();
        let Answer::Definitions(all) = self.ask(Request::Export { vhost: None })? else {
            return None;
        };
        let Answer::Queues(queues) = self.ask(Request::Queues(Scope::default()))? else {
            return None;
        };
        start.state.definitions = all;
        for QueueReport { spec, ready_messages: messages, ready_bytes: body_bytes, .. } in queues {
            if messages > 0 {
                let (vhost, name) = (spec.vhost, spec.name);
                start.messages.insert((vhost.clone(), name.clone()), self.browse(&vhost, &name));
                start.state.backlogs.push(Backlog { vhost, name, messages, body_bytes });
            }
        }
        Some(start)
    }

    /// The first messages of a queue, as far as the recorded broker has read them.
    fn browse(&mut self, vhost: &str, queue: &str) -> Vec<MessageReport> {
        let mut messages = Vec::new();
        while messages.len() < MAX_BROWSED {
            let (vhost, queue, skip) = (vhost.into(), queue.into(), messages.len() as u64);
            match self.ask(Request::Browse {
                vhost,
                queue,
                skip,
                count: BROWSE_COUNT,
                max_body_bytes: 0,
            }) {
                Some(Answer::Messages(more)) if !more.is_empty() => messages.extend(more),
                _ => break,
            }
        }
        messages
    }

    /// `None` if the request is refused, or needs a read that the recording does not have.
    fn ask(&mut self, request: Request) -> Option<Answer> {
        self.asked += 1;
        let asked = RequestId(self.asked);
        let mut input =
            Input::Manage { id: asked, actor: Actor::Host, from: None, request: request.into() };
        loop {
            self.broker.handle(self.now, input);
            let mut answered = None;
            while let Some(action) = self.broker.poll_action() {
                match action {
                    Action::Disk { id, request } => self.requests.push((id, request)),
                    Action::Answer { id, answer } if id == asked => answered = Some(answer),
                    _ => {}
                }
            }
            if let Some(answer) = answered {
                return answer.ok();
            }
            let is_due = self.broker.deadline().is_some_and(|ms| ms <= self.now.monotonic_ms);
            input = self.next_reply().or(is_due.then_some(Input::Tick))?;
        }
    }

    fn next_reply(&mut self) -> Option<Input<'static>> {
        let reply = |request: &DiskRequest| match *request {
            DiskRequest::Read { file, offset, len } | DiskRequest::Reread { file, offset, len } => {
                self.reads.get(&(file, offset, len)).cloned().map(DiskReply::Data)
            }
            DiskRequest::MeasureSpace => Some(DiskReply::FreeBytes(1 << 40)),
            _ => Some(DiskReply::Done),
        };
        let (at, reply) =
            self.requests.iter().enumerate().find_map(|(at, it)| Some((at, reply(&it.1)?)))?;
        Some(Input::Disk { id: self.requests.remove(at).0, reply })
    }
}
