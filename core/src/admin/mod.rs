//! Management requests: taking them in, running the long ones in slices, and answering each once.

mod audit;
mod backup;
mod batch;
mod definitions;
mod dispatch;
mod filter;
mod held;
mod import;
mod job;
mod life;
mod links;
mod listing;
mod messages;
mod mqtt;
mod overview;
mod preparation;
mod preview;
mod publish;
mod purge;
mod refusals;
mod removal;
mod rights;
mod search;
#[cfg(test)]
mod search_tests;
mod selection;
mod settings;
mod test_controls;
#[cfg(test)]
mod tests;

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::vec::Vec;

use crate::actions::Actions;
use crate::context::Context;
use crate::engine::{ChangeKind, Wait};
use crate::host::manage::{Answer, Definition, RefusalKind};
use crate::host::{Action, RequestId, TraceEvent};
use crate::links::Links;
use crate::log::LogIndex;
use crate::session::Sessions;
use held::HeldPublishes;
pub(crate) use job::Submission;
use job::{Job, JobContext, Step};
use preparation::{Preparation, Prepared};
use refusals::{Result, refusal, unavailable};

/// How many requests may be unanswered at once.
const MAX_PENDING: usize = 4096;
/// How many definitions of an import that is over are freed at a time.
const FREED_DEFINITIONS: usize = 8192;
const STOPPING: &str = "the broker is stopping";

#[derive(Debug)]
struct Running {
    id: RequestId,
    job: Box<dyn Job>,
    state: JobState,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum JobState {
    Runnable,
    Waiting(Wait),
    /// See [`Step::Poll`].
    Polling {
        deadline_ms: Option<u64>,
    },
}

#[derive(Debug, Default)]
pub(crate) struct Admin {
    /// Requests wait here until recovery is complete.
    inbox: VecDeque<Submission>,
    held: HeldPublishes,
    /// Requests that are prepared one after the other, before they begin.
    preparing: VecDeque<(Submission, Option<Preparation>)>,
    /// The definitions of imports that are over, which are freed in slices.
    leftovers: Vec<Vec<Definition>>,
    running: VecDeque<Running>,
    /// Answers that wait for their changes to be committed.
    committing: VecDeque<(LogIndex, RequestId, Answer)>,
    /// Something has happened that a job which has had its turn may be waiting for.
    wants_tick: bool,
    is_closed: bool,
}

impl Admin {
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.pending() == 0 && self.leftovers.is_empty()
    }

    #[inline]
    fn pending(&self) -> usize {
        self.inbox.len()
            + self.held.len()
            + self.preparing.len()
            + self.running.len()
            + self.committing.len()
    }

    pub fn submit(&mut self, it: Submission, actions: &mut Actions) {
        let id = it.id;
        if self.is_closed {
            answer(id, Err(unavailable(STOPPING)), actions);
        } else if self.pending() >= MAX_PENDING {
            let refusal = unavailable(format_args!("{MAX_PENDING} requests are under way already"));
            answer(id, Err(refusal), actions);
        } else {
            self.inbox.push_back(it);
        }
    }

    pub fn handle_tick(&mut self) {
        self.wants_tick = false;
        self.end_wait(Wait::Tick);
    }

    /// Says whether a job was waiting for this.
    #[inline]
    pub fn end_wait(&mut self, wait: Wait) -> bool {
        let waiting = self.running.iter_mut().filter(|it| it.state == JobState::Waiting(wait));
        waiting.map(|it| it.state = JobState::Runnable).count() > 0
    }

    pub fn wants_tick(&self) -> bool {
        self.wants_tick
    }

    pub fn deadline_ms(&self, now_ms: u64) -> Option<u64> {
        let deadline_ms = |it: &Running| match it.state {
            JobState::Runnable | JobState::Waiting(Wait::Tick) => Some(now_ms),
            JobState::Waiting(_) => None,
            JobState::Polling { deadline_ms } => deadline_ms,
        };
        let has_work =
            !(self.inbox.is_empty() && self.preparing.is_empty() && self.leftovers.is_empty());
        self.running.iter().filter_map(deadline_ms).chain(has_work.then_some(now_ms)).min()
    }

    /// Takes every request as far as it can go.
    pub fn run(&mut self, sessions: &mut Sessions, links: &mut Links, cx: &mut Context) {
        for unvisited in (0..self.running.len()).rev() {
            let it = self.running.pop_front().expect("each is visited once");
            if matches!(it.state, JobState::Waiting(_)) {
                self.running.push_back(it);
            } else if !may_run(sessions, cx) {
                self.wants_tick |= cx.engine.log().is_serving();
                self.running.push_back(it);
            } else {
                cx.trace.emit(|| TraceEvent::Request(it.id));
                let has_visited = self.running.len() > unvisited;
                self.advance(it.id, Ok(Step::Start(it.job)), has_visited, sessions, cx);
            }
        }
        self.prepare(sessions, links, cx);
        while may_run(sessions, cx)
            && let Some(it) = self.inbox.pop_front()
        {
            if Preparation::is_needed(&it, &cx.engine) {
                self.preparing.push_back((it, None));
                self.prepare(sessions, links, cx);
            } else if let Some(it) = self.held.hold(it, &cx.engine) {
                self.start(it, Prepared::default(), sessions, links, cx);
            }
        }
        sessions.set_requests_wait(self.has_runnable() && !may_run(sessions, cx));
        if let Some(definitions) = self.leftovers.last_mut() {
            definitions.truncate(definitions.len().saturating_sub(FREED_DEFINITIONS));
            self.leftovers.pop_if(|it| it.is_empty());
        }
        let committed = cx.engine.log().committed();
        while let Some((_, id, it)) =
            self.committing.pop_front_if(|(index, ..)| *index <= committed)
        {
            answer(id, Ok(it), &mut cx.actions);
        }
    }

    fn has_runnable(&self) -> bool {
        !(self.inbox.is_empty() && self.preparing.is_empty())
            || self.running.iter().any(|it| !matches!(it.state, JobState::Waiting(_)))
    }

    /// Prepares requests as far as the budget goes, and starts those that are ready.
    fn prepare(&mut self, sessions: &mut Sessions, links: &mut Links, cx: &mut Context) {
        while may_run(sessions, cx)
            && let Some((it, preparation)) = self.preparing.front_mut()
        {
            let preparation = preparation.get_or_insert_with(|| Preparation::new(&cx.engine));
            let mut budget = cx.engine.budget.requests;
            let is_complete = preparation.step(&it.request, &cx.engine, &mut budget);
            cx.engine.budget.requests = budget;
            let Some((it, Some(preparation))) = self.preparing.pop_front_if(|_| is_complete) else {
                return;
            };
            self.start(it, preparation.prepared, sessions, links, cx);
        }
    }

    /// Starts the publishes that have waited for the disk. Says whether there were any.
    #[inline]
    pub fn release_publishes(
        &mut self,
        sessions: &mut Sessions,
        links: &mut Links,
        cx: &mut Context,
    ) -> bool {
        let before = self.held.len();
        while may_run(sessions, cx)
            && let Some(it) = self.held.release(&cx.engine)
        {
            self.start(it, Prepared::default(), sessions, links, cx);
        }
        self.held.len() < before
    }

    fn start(
        &mut self,
        it: Submission,
        prepared: Prepared,
        sessions: &mut Sessions,
        links: &mut Links,
        cx: &mut Context,
    ) {
        let has_visited = !self.running.is_empty();
        self.wants_tick |= has_visited;
        cx.trace.emit(|| TraceEvent::Request(it.id));
        cx.engine.changes.begin(audit::author(&it));
        let summary = audit::summary(&it, sessions);
        let step = dispatch::dispatch(
            it.actor,
            *it.request,
            prepared,
            &mut self.leftovers,
            sessions,
            links,
            cx,
        );
        if let Some(change) = summary.filter(|_| step.is_ok()) {
            cx.engine.note(ChangeKind::Request, |_| change);
        }
        cx.engine.changes.end(&mut cx.actions);
        self.advance(it.id, step, has_visited, sessions, cx);
    }

    /// Runs a request until it ends or must wait. `has_visited` says that another job has had its
    /// turn already, and may be waiting for what this request does.
    fn advance(
        &mut self,
        id: RequestId,
        mut step: Result<Step>,
        has_visited: bool,
        sessions: &Sessions,
        cx: &mut Context,
    ) {
        while let Ok(Step::Start(mut job)) = step {
            let (engine, now_ms, wants_tick) =
                (&mut cx.engine, cx.now.monotonic_ms, &mut self.wants_tick);
            step = job.step(&mut JobContext { engine, sessions, now_ms, wants_tick });
            let state = match step {
                Ok(Step::Poll(deadline_ms)) => JobState::Polling { deadline_ms },
                Ok(Step::Wait(wait)) => JobState::Waiting(wait),
                _ => continue,
            };
            return self.running.push_back(Running { id, job, state });
        }
        cx.trace.emit(|| TraceEvent::RequestEnd);
        self.wants_tick |= has_visited;
        match step {
            Err(refusal) => answer(id, Err(refusal), &mut cx.actions),
            Ok(Step::Done(it)) => answer(id, Ok(it), &mut cx.actions),
            Ok(Step::Durable(it)) => self.committing.push_back((cx.engine.commit(), id, it)),
            Ok(Step::Start(_) | Step::Wait(_) | Step::Poll(_)) => unreachable!("only a job waits"),
        }
    }

    /// Ends the requests under way. Their changes may or may not be on disk.
    pub fn handle_crash(&mut self, cx: &mut Context) {
        let mut ended = Vec::new();
        self.running.retain_mut(|it| {
            let ends = it.job.abort(&mut cx.engine);
            ended.extend(ends.then_some(it.id));
            !ends
        });
        for id in ended.into_iter().chain(self.committing.drain(..).map(|(_, id, _)| id)) {
            answer(
                id,
                Err(refusal(RefusalKind::Interrupted, "the broker has crashed on purpose")),
                &mut cx.actions,
            );
        }
    }

    /// Takes no more requests. Those that only wait for a commit still get their answer.
    pub fn shut_down(&mut self, cx: &mut Context) {
        self.is_closed = true;
        for Running { id, mut job, .. } in self.running.drain(..) {
            cx.trace.emit(|| TraceEvent::Request(id));
            job.abort(&mut cx.engine);
            cx.trace.emit(|| TraceEvent::RequestEnd);
            answer(id, Err(unavailable(STOPPING)), &mut cx.actions);
        }
        let preparing = self.preparing.drain(..).map(|(it, _)| it);
        for Submission { id, .. } in self.held.drain().chain(preparing).chain(self.inbox.drain(..))
        {
            answer(id, Err(unavailable(STOPPING)), &mut cx.actions);
        }
    }
}

/// Requests wait while earlier work is half done, so that none sees it so.
fn may_run(sessions: &Sessions, cx: &Context) -> bool {
    cx.engine.log().is_serving() && !cx.engine.is_busy() && !sessions.is_cleaning_up()
}

fn answer(id: RequestId, answer: Result<Answer>, actions: &mut Actions) {
    actions.push(Action::Answer { id, answer: answer.into() });
}
