//! Management requests: taking them in, running the long ones in slices, and answering each once.

mod definitions;
mod dispatch;
mod import;
mod listing;
mod messages;
mod purge;
mod rights;
mod settings;
mod test_controls;
#[cfg(test)]
mod tests;
mod transfer;

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::string::ToString;
use alloc::vec::Vec;
use core::fmt::{Debug, Display};
use core::mem;

use crate::connection::{Connections, Context};
use crate::exception::{Exception, ReplyCode};
use crate::host::manage::{Actor, Answer, Refusal, RefusalKind, Request};
use crate::host::{Action, RequestId, TraceEvent};
use crate::store::LogIndex;

/// How many requests may be unanswered at once.
const MAX_PENDING: usize = 4096;
/// How many items a request handles before other work has its turn.
const SLICE: usize = 512;

type Result<T = Step> = core::result::Result<T, Refusal>;

/// All that a request works on.
pub(crate) struct Desk<'a> {
    pub connections: &'a mut Connections,
    pub cx: &'a mut Context,
}

/// How far a request has come.
#[derive(Debug)]
enum Step {
    Done(Answer),
    /// Done, and to be answered once all changes so far are synced.
    Durable(Answer),
    /// The job goes on as another.
    Start(Box<dyn Job>),
    /// It waits for something that an input will bring, or else for this monotonic time.
    Wait(Option<u64>),
    /// It has had its slice, and goes on at the next tick.
    Yield,
}

/// A request that can take more than one input.
trait Job: Debug {
    fn step(&mut self, desk: &mut Desk) -> Result;

    /// Gives back what the job holds. Says whether it ends.
    fn abort(&mut self, _: &mut Desk) -> bool {
        true
    }
}

#[derive(Debug)]
struct Running {
    id: RequestId,
    job: Box<dyn Job>,
    deadline_ms: Option<u64>,
    has_yielded: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Admin {
    /// Requests wait here until recovery is complete.
    inbox: VecDeque<(RequestId, Actor, Box<Request>)>,
    running: Vec<Running>,
    syncing: VecDeque<(LogIndex, RequestId, Answer)>,
    is_closed: bool,
}

const STOPPING: &str = "the broker is stopping";

impl Admin {
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.pending() == 0
    }

    #[inline]
    fn pending(&self) -> usize {
        self.inbox.len() + self.running.len() + self.syncing.len()
    }

    pub fn submit(&mut self, id: RequestId, actor: Actor, request: Box<Request>, cx: &mut Context) {
        if self.is_closed {
            answer(id, Err(unavailable(STOPPING)), cx);
        } else if self.pending() >= MAX_PENDING {
            answer(
                id,
                Err(unavailable(format_args!("{MAX_PENDING} requests are under way already"))),
                cx,
            );
        } else {
            self.inbox.push_back((id, actor, request));
        }
    }

    pub fn tick(&mut self) {
        self.running.iter_mut().for_each(|it| it.has_yielded = false);
    }

    pub fn deadline_ms(&self, cx: &Context) -> Option<u64> {
        let deadlines = self.running.iter().filter_map(|it| {
            if it.has_yielded { Some(cx.now.monotonic_ms) } else { it.deadline_ms }
        });
        deadlines.filter(|_| cx.vhosts.is_ready()).min()
    }

    /// Takes every request as far as it can go.
    pub fn run(&mut self, desk: &mut Desk) {
        if desk.cx.vhosts.is_ready() {
            for Running { id, job, has_yielded, .. } in mem::take(&mut self.running) {
                match has_yielded {
                    true => self.running.push(Running { id, job, deadline_ms: None, has_yielded }),
                    false => {
                        desk.cx.witness(TraceEvent::Request(id));
                        self.follow(id, Ok(Step::Start(job)), desk);
                    }
                }
            }
            while let Some((id, actor, request)) = self.inbox.pop_front() {
                // This request may bring about what a job waits for.
                desk.cx.wants_tick |= !self.running.is_empty();
                desk.cx.witness(TraceEvent::Request(id));
                self.follow(id, desk.dispatch(actor, *request), desk);
            }
        }
        let synced = desk.cx.vhosts.synced();
        while let Some((_, id, it)) = self.syncing.pop_front_if(|(ticket, ..)| *ticket <= synced) {
            answer(id, Ok(it), desk.cx);
        }
    }

    fn follow(&mut self, id: RequestId, step: Result, desk: &mut Desk) {
        if !matches!(step, Ok(Step::Start(_))) {
            desk.cx.witness(TraceEvent::RequestEnd);
            // This may have brought about what a job waits for that has had its turn.
            desk.cx.wants_tick |= !self.running.is_empty();
        }
        match step {
            Err(refusal) => answer(id, Err(refusal), desk.cx),
            Ok(Step::Done(it)) => answer(id, Ok(it), desk.cx),
            Ok(Step::Durable(it)) => self.syncing.push_back((desk.cx.vhosts.ticket(), id, it)),
            Ok(Step::Start(mut job)) => match job.step(desk) {
                Ok(Step::Wait(deadline_ms)) => {
                    self.running.push(Running { id, job, deadline_ms, has_yielded: false })
                }
                Ok(Step::Yield) => {
                    self.running.push(Running { id, job, deadline_ms: None, has_yielded: true })
                }
                step => self.follow(id, step, desk),
            },
            Ok(Step::Wait(_) | Step::Yield) => unreachable!("only a job waits"),
        }
    }

    /// Ends the requests under way, before a crash. Their changes may or may not be on disk.
    pub fn abort(&mut self, reason: &str, desk: &mut Desk) {
        let ended: Vec<_> =
            self.running.extract_if(.., |it| it.job.abort(desk)).map(|it| it.id).collect();
        for id in ended.into_iter().chain(self.syncing.drain(..).map(|(_, id, _)| id)) {
            answer(id, Err(unavailable(reason)), desk.cx);
        }
    }

    /// Takes no more requests. Those that only wait for a sync still get their answer.
    pub fn close(&mut self, desk: &mut Desk) {
        self.is_closed = true;
        for Running { id, mut job, .. } in mem::take(&mut self.running) {
            desk.cx.witness(TraceEvent::Request(id));
            job.abort(desk);
            self.follow(id, Err(unavailable(STOPPING)), desk);
        }
        for (id, ..) in self.inbox.drain(..) {
            answer(id, Err(unavailable(STOPPING)), desk.cx);
        }
    }
}

fn answer(id: RequestId, answer: Result<Answer>, cx: &mut Context) {
    cx.actions.push_back(Action::Answer { id, answer: answer.into() });
}

fn refusal(kind: RefusalKind, reason: impl Display) -> Refusal {
    Refusal { kind, reason: reason.to_string() }
}

fn denied(reason: impl Display) -> Refusal {
    refusal(RefusalKind::Denied, reason)
}

fn not_found(reason: impl Display) -> Refusal {
    refusal(RefusalKind::NotFound, reason)
}

fn invalid(reason: impl Display) -> Refusal {
    refusal(RefusalKind::Invalid, reason)
}

fn conflict(reason: impl Display) -> Refusal {
    refusal(RefusalKind::Conflict, reason)
}

fn unavailable(reason: impl Display) -> Refusal {
    refusal(RefusalKind::Unavailable, reason)
}

impl From<Exception> for Refusal {
    fn from(exception: Exception) -> Self {
        match exception.code {
            ReplyCode::AccessRefused => denied(exception.cause()),
            ReplyCode::NotFound => not_found(exception.cause()),
            _ => invalid(exception.cause()),
        }
    }
}
