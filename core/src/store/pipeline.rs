//! Running disk requests in order, and retrying them while the disk is full.

use alloc::collections::VecDeque;
use alloc::vec::Vec;

use super::disk::Disk;
use crate::blob::Blob;
use crate::host::{DiskReply, DiskRequest};
use crate::marks::Mark;
use crate::memory::Charge;

/// The wait between tries on a full disk.
const RETRY_DELAY_MS: u64 = 1_000;
/// The room that an idle pipeline keeps.
const KEPT_STEPS: usize = 16;

/// Requests that go to the host together.
#[derive(Debug)]
pub(super) struct Step<M> {
    pub requests: Vec<DiskRequest>,
    /// What is true once this step and all before it are done.
    pub milestone: Option<M>,
    /// These two keep the memory of the data counted until it is written.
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

/// Steps that run strictly one after another. A step that finds the disk full is repeated,
/// without those of its deletes that succeeded.
#[derive(Debug)]
pub(super) struct Pipeline<M> {
    steps: VecDeque<Step<M>>,
    unanswered: usize,
    /// When to repeat the first step, if it found the disk full.
    retry_ms: Option<u64>,
    /// The first step found the disk full, and has not succeeded since.
    waits_for_space: bool,
}

impl<M> Pipeline<M> {
    pub fn new() -> Self {
        Self { steps: VecDeque::new(), unanswered: 0, retry_ms: None, waits_for_space: false }
    }

    pub fn is_idle(&self) -> bool {
        self.steps.is_empty()
    }

    #[inline]
    pub fn waits_for_space(&self) -> bool {
        self.waits_for_space
    }

    pub fn deadline_ms(&self) -> Option<u64> {
        self.retry_ms.filter(|_| self.unanswered == 0)
    }

    /// The first request of the step under way.
    pub fn first_request(&self) -> Option<&DiskRequest> {
        self.steps.front()?.requests.first()
    }

    pub fn push(&mut self, step: Step<M>) {
        self.steps.push_back(step);
    }

    /// Starts the next step if it is time.
    pub fn run<T: Copy>(&mut self, disk: &mut Disk<T>, sender: T, now_ms: u64) {
        if self.unanswered == 0
            && self.retry_ms.is_none_or(|retry_ms| retry_ms <= now_ms)
            && let Some(step) = self.steps.front()
        {
            self.retry_ms = None;
            self.unanswered = step.requests.len();
            step.requests.iter().for_each(|request| disk.send(sender, request.clone()));
        }
    }

    /// Returns the milestone that this reply reaches, if any.
    pub fn handle_reply(
        &mut self,
        request: &DiskRequest,
        reply: &DiskReply,
        now_ms: u64,
    ) -> Option<M> {
        self.unanswered -= 1;
        if *reply == DiskReply::Full {
            Mark::DiskFull.hit();
            (self.retry_ms, self.waits_for_space) = (Some(now_ms + RETRY_DELAY_MS), true);
        } else if let DiskRequest::Delete(_) = request {
            self.steps.front_mut()?.requests.retain(|it| it != request);
        }
        if self.unanswered > 0 || self.retry_ms.is_some() {
            return None;
        }
        self.waits_for_space = false;
        let step = self.steps.pop_front()?;
        if self.steps.is_empty() {
            self.steps.shrink_to(KEPT_STEPS);
        }
        step.milestone
    }
}
