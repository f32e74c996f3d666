//! A request that can take more than one input.

use alloc::boxed::Box;
use core::fmt::Debug;
use core::net::IpAddr;

use super::refusals::Result;
use crate::engine::{Engine, Wait};
use crate::host::RequestId;
use crate::host::manage::{Actor, Answer, Request};
use crate::session::Sessions;

/// How many items a request handles before other work has its turn.
pub(super) const SLICE: usize = 512;

/// A request that has not begun.
#[derive(Debug)]
pub(crate) struct Submission {
    pub id: RequestId,
    pub actor: Actor,
    pub from: Option<IpAddr>,
    pub request: Box<Request>,
}

/// How far a request has come.
#[derive(Debug)]
pub(super) enum Step {
    Done(Answer),
    /// Done, and to be answered once all changes so far are committed.
    Durable(Answer),
    /// The job goes on as another.
    Start(Box<dyn Job>),
    Wait(Wait),
    /// It looks again after every input, and at this monotonic time at the latest. Only the test
    /// controls do.
    Poll(Option<u64>),
}

/// What a job works on.
pub(super) struct JobContext<'a> {
    pub engine: &'a mut Engine,
    pub sessions: &'a Sessions,
    /// Monotonic.
    pub now_ms: u64,
    /// Set by a job that may have brought about what another waits for.
    pub wants_tick: &'a mut bool,
}

pub(super) trait Job: Debug {
    fn step(&mut self, cx: &mut JobContext) -> Result<Step>;

    /// Gives back what the job holds. Says whether it ends.
    fn abort(&mut self, _: &mut Engine) -> bool {
        true
    }
}
