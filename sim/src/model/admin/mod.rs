//! Management requests: who may make them, what they change, and how they must be answered.

mod backups;
mod controls;
mod definitions;
mod filter;
mod preview;
mod publishing;
mod removal;
mod request;
mod rights;
mod settings;
mod tracing;
mod views;
mod walk;

use std::collections::BTreeMap;

use leveret_core::manage::RefusalKind::{Conflict, Interrupted, Unavailable};
use leveret_core::manage::{Answer, Fault, Refusal, Request, TestControl};

use super::engine::Engine;
use super::env::Env;
use super::ids::QueueId;
use super::session::Sessions;
use backups::Backups;
pub(crate) use filter::property_texts;
pub(crate) use removal::{Destination, Removal};
pub(crate) use request::{AdminRequest, SeenCopy};
pub(crate) use tracing::trace_route;
pub(crate) use views::{ExpectedAnswer, ExpectedLife, host_view};
use walk::Bookmarks;

const ACCEPTED: &str = "the checkers refuse a queue event that no request has asked for";

#[derive(Debug, Default)]
pub(crate) struct Admin<'a> {
    /// The requests that the core has begun and not answered, by their index in the recording.
    pending: BTreeMap<usize, AdminRequest<'a>>,
    /// The request that the core has worked on last.
    current: usize,
    /// The answers that the core is going to give, which say how it decides where it has a choice.
    answers: BTreeMap<usize, &'a Result<Answer, Refusal>>,
    backups: Backups,
    pub bookmarks: Bookmarks,
}

fn is_unavailable(answer: &Result<Answer, Refusal>) -> bool {
    matches!(answer, Err(it) if it.kind == Unavailable)
}

impl<'a> Admin<'a> {
    pub fn foresee_answer(&mut self, index: usize, answer: &'a Result<Answer, Refusal>) {
        self.answers.insert(index, answer);
    }

    /// The answer that a request is going to get, unless its broker ends before.
    pub fn answer_to(&self, index: usize) -> Option<&'a Result<Answer, Refusal>> {
        self.answers.get(&index).copied()
    }

    pub fn pending(&self) -> &BTreeMap<usize, AdminRequest<'a>> {
        &self.pending
    }

    /// The request that the core works on, unless it has been answered.
    pub fn current(&self) -> Option<&AdminRequest<'a>> {
        self.pending.get(&self.current)
    }

    /// Begins or continues a request. The broker may call itself unavailable only for a publish,
    /// for a backup or in a shutdown.
    pub fn run(
        &mut self,
        index: usize,
        sessions: &mut Sessions<'a>,
        engine: &mut Engine<'a>,
        env: &Env<'a>,
    ) {
        let is_unavailable = self.answers.get(&index).is_some_and(|it| is_unavailable(it));
        self.current = index;
        match self.pending.get_mut(&index) {
            Some(request) => request.resume(is_unavailable, engine, env),
            None => {
                let mut request = AdminRequest::begin(
                    index,
                    is_unavailable,
                    &mut self.backups,
                    sessions,
                    engine,
                    env,
                );
                if let Some((queue, selection)) = request.queue.zip(request.selection.as_ref()) {
                    request.extent = self.bookmarks.extent(queue, selection, engine);
                    let is_refused =
                        matches!(self.answer_to(index), Some(Err(it)) if it.kind == Conflict);
                    let is_stale =
                        |it| self.bookmarks.is_stale(it, queue, env).unwrap_or(is_refused);
                    if selection.epoch.is_some_and(is_stale) {
                        request.expected = Err(Conflict);
                    }
                }
                self.pending.insert(index, request);
            }
        }
        sessions.cancel_forbidden_consumers(engine, env);
    }

    /// The current request takes the first message of a queue.
    pub fn take_head(&mut self, queue: QueueId, engine: &mut Engine<'a>, env: &Env<'a>) {
        let position = engine.queue(queue).head().expect(ACCEPTED);
        self.see(queue, position, engine, env);
    }

    /// The current request is shown the message that has `nth` others ahead of it.
    pub fn show(&mut self, queue: QueueId, nth: usize, engine: &mut Engine<'a>, env: &Env<'a>) {
        if !self.current().expect(ACCEPTED).is_unpredictable {
            let position = engine.queue(queue).nth_shown(nth).expect(ACCEPTED);
            self.see(queue, position, engine, env);
        }
    }

    /// The current request looks at the live message that has `ahead` others before it, and that the
    /// broker has `at` this position.
    pub fn look(
        &mut self,
        queue: QueueId,
        (ahead, at): (usize, u64),
        engine: &mut Engine<'a>,
        env: &Env<'a>,
    ) {
        let position = engine.queue(queue).searchable()[ahead];
        let request = self.pending.get_mut(&self.current).expect(ACCEPTED);
        request.look((queue, position), at, &self.bookmarks, engine, env);
    }

    fn see(&mut self, queue: QueueId, position: usize, engine: &mut Engine<'a>, env: &Env<'a>) {
        let answer = self.answers.get(&self.current).and_then(|it| it.as_ref().ok());
        let request = self.pending.get_mut(&self.current).expect(ACCEPTED);
        request.see(queue, position, answer, engine, env);
    }

    /// The current request takes up the next of its messages.
    pub fn publish_next(&mut self, engine: &mut Engine<'a>, env: &Env<'a>) {
        self.pending.entry(self.current).and_modify(|it| it.publish_next(engine, env));
    }

    /// The current request has moved the queues' clock on.
    pub fn count_advance(&mut self, ms: u64) {
        self.pending.entry(self.current).and_modify(|it| it.advanced_ms += ms);
    }

    /// Ends the work of the current request. The connections that it closes have ended by now.
    pub fn finish(&mut self, engine: &mut Engine<'a>, env: &Env<'a>) {
        let Some(request) = self.pending.get_mut(&self.current) else { return };
        if let Some(Ok(answer)) = self.answers.get(&self.current) {
            request.note_bookmarks(answer, &mut self.bookmarks, env);
        }
        request.finish(engine, env);
    }

    /// `None` for a request that the core has answered without beginning it.
    pub fn take_answered(&mut self, index: usize) -> Option<AdminRequest<'a>> {
        self.pending.remove(&index)
    }

    pub fn forget_requests(&mut self) {
        self.pending.clear();
        self.bookmarks.note_restart();
        self.backups = Backups::default();
    }

    /// A crash on purpose fails every request but those that ask for a crash.
    pub fn crash(&mut self) {
        self.backups = Backups::default();
        self.bookmarks.note_restart();
        for it in self.pending.values_mut() {
            if !matches!(it.request, Request::Test(TestControl::Inject { fault: Fault::Crash, .. }))
            {
                it.expected = Err(Interrupted);
            }
        }
    }
}
