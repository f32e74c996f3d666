//! Requests to the host's disk: numbering them, and running them in order with retries.

use alloc::collections::{BTreeMap, VecDeque};
use alloc::string::{String, ToString};
use alloc::vec::Vec;

use crate::blob::Blob;
use crate::host::{Action, DiskReply, DiskRequest, Failure, RequestId};
use crate::marks::Mark;
use crate::memory::Charge;

/// How long a full disk is left alone before the next try.
const RETRY_DELAY_MS: u64 = 1_000;

/// The requests that are with the host, each with a `T` that says who asked.
#[derive(Debug)]
pub(super) struct Disk<T> {
    next_id: u64,
    pending: BTreeMap<RequestId, (T, DiskRequest)>,
    pub actions: VecDeque<Action>,
}

impl<T> Disk<T> {
    pub fn new() -> Self {
        Self { next_id: 0, pending: BTreeMap::new(), actions: VecDeque::new() }
    }

    /// The same disk for another user. No request may be pending.
    pub fn hand_over<U>(self) -> Disk<U> {
        assert!(self.is_idle());
        Disk { next_id: self.next_id, pending: BTreeMap::new(), actions: self.actions }
    }

    pub fn is_idle(&self) -> bool {
        self.pending.is_empty()
    }

    pub fn ask(&mut self, asker: T, request: DiskRequest) {
        let id = RequestId(self.next_id);
        self.next_id += 1;
        self.pending.insert(id, (asker, request.clone()));
        self.actions.push_back(Action::Disk { id, request });
    }

    /// Who asked and for what, unless the reply is fatal.
    ///
    /// After a failed sync the kernel may have dropped the data and marked it clean, so that a
    /// second sync would succeed and prove nothing. Only recovery can tell what is stored.
    pub fn answered(
        &mut self,
        id: RequestId,
        reply: &DiskReply,
    ) -> Result<(T, DiskRequest), Failure> {
        let (asker, request) = self.pending.remove(&id).expect("the host answers a request once");
        let may_retry = matches!(
            request,
            DiskRequest::Create(_)
                | DiskRequest::Write { .. }
                | DiskRequest::Rename { .. }
                | DiskRequest::Delete(_)
                | DiskRequest::SetAside(_)
        );
        let cause: String = match reply {
            DiskReply::Failed(cause) => cause.clone(),
            DiskReply::Full if !may_retry => "no space left on the device".into(),
            _ => return Ok((asker, request)),
        };
        Err(Failure::Disk { request: request.to_string(), cause })
    }
}

/// Requests that go to the host together, and what must live until they are done.
#[derive(Debug)]
pub(super) struct Step<M> {
    pub requests: Vec<DiskRequest>,
    /// What is true once this step and all before it are done.
    pub milestone: Option<M>,
    pub _blobs: Vec<Blob>,
    pub _charge: Option<Charge>,
}

impl<M> Step<M> {
    pub fn new(requests: impl Into<Vec<DiskRequest>>) -> Self {
        Self { requests: requests.into(), milestone: None, _blobs: Vec::new(), _charge: None }
    }

    pub fn reaching(self, milestone: M) -> Self {
        Self { milestone: Some(milestone), ..self }
    }
}

/// Steps that run strictly one after another. One that meets a full disk is repeated, but for
/// the deletes that it has done.
#[derive(Debug)]
pub(super) struct Pipeline<M> {
    steps: VecDeque<Step<M>>,
    unanswered: usize,
    /// When to repeat the first step, if it met a full disk.
    retry_ms: Option<u64>,
    /// The first step has met a full disk, and has not yet got through.
    is_stuck: bool,
}

impl<M> Pipeline<M> {
    pub fn new() -> Self {
        Self { steps: VecDeque::new(), unanswered: 0, retry_ms: None, is_stuck: false }
    }

    pub fn is_idle(&self) -> bool {
        self.steps.is_empty()
    }

    #[inline]
    pub fn is_stuck(&self) -> bool {
        self.is_stuck
    }

    pub fn deadline_ms(&self) -> Option<u64> {
        self.retry_ms.filter(|_| self.unanswered == 0)
    }

    pub fn push(&mut self, step: Step<M>) {
        self.steps.push_back(step);
    }

    /// Starts the next step if it is time.
    pub fn run<T: Copy>(&mut self, disk: &mut Disk<T>, asker: T, now_ms: u64) {
        if self.unanswered == 0
            && self.retry_ms.is_none_or(|retry_ms| retry_ms <= now_ms)
            && let Some(step) = self.steps.front()
        {
            self.retry_ms = None;
            self.unanswered = step.requests.len();
            step.requests.iter().for_each(|request| disk.ask(asker, request.clone()));
        }
    }

    pub fn handle_reply(
        &mut self,
        request: &DiskRequest,
        reply: &DiskReply,
        now_ms: u64,
    ) -> Option<M> {
        self.unanswered -= 1;
        if *reply == DiskReply::Full {
            Mark::DiskFull.hit();
            (self.retry_ms, self.is_stuck) = (Some(now_ms + RETRY_DELAY_MS), true);
        } else if let DiskRequest::Delete(_) = request {
            self.steps.front_mut()?.requests.retain(|it| it != request);
        }
        if self.unanswered > 0 || self.retry_ms.is_some() {
            return None;
        }
        self.is_stuck = false;
        self.steps.pop_front()?.milestone
    }
}
