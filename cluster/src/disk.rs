//! Running disk requests in order, and retrying them while the disk is full.

use std::collections::{BTreeMap, VecDeque};

use leveret_core::{DiskReply, DiskRequest, RequestId};

use crate::membership::NodeId;
use crate::{Action, Failure, LinkId, Run};

const RETRY_MS: u64 = 1_000;
/// A disk that takes this long over one request counts as hung.
const HUNG_MS: u64 = 5_000;

/// Who has asked for some requests, and gets the last reply.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Job {
    /// Reading the log, or a single node's files.
    Start,
    MeasureSpace,
    WriteLog,
    DeleteLog,
    LoadFor(NodeId),
    Apply,
    Transfer,
    Scrub,
    ServeChunk {
        link: LinkId,
        token: u64,
        file_id: u64,
        len: u64,
    },
    Broker {
        run: Run,
        id: RequestId,
    },
}

#[derive(Debug)]
struct Running {
    job: Job,
    /// The first `step_len` are under way.
    requests: VecDeque<DiskRequest>,
    step_len: usize,
    unanswered: usize,
    since_ms: u64,
    /// When to repeat the step, if it found the disk full.
    retry_ms: Option<u64>,
}

#[derive(Debug, Default)]
pub(crate) struct Disk {
    next_id: u64,
    /// By the id of the first request of their step.
    running: BTreeMap<u64, Running>,
    actions: VecDeque<Action>,
}

impl Disk {
    /// Each request waits for the answer to the one before, except a sync that follows its write.
    pub fn start(&mut self, job: Job, requests: VecDeque<DiskRequest>, now_ms: u64) {
        assert!(!requests.is_empty());
        self.send(Running {
            job,
            requests,
            step_len: 0,
            unanswered: 0,
            since_ms: now_ms,
            retry_ms: None,
        });
    }

    fn send(&mut self, mut running: Running) {
        running.step_len = match (&running.requests[0], running.requests.get(1)) {
            (DiskRequest::Write { file, .. }, Some(DiskRequest::Sync(next))) if file == next => 2,
            _ => 1,
        };
        (running.unanswered, running.retry_ms) = (running.step_len, None);
        let first_id = self.next_id;
        for request in running.requests.iter().take(running.step_len).cloned() {
            self.actions.push_back(Action::Disk { id: RequestId(self.next_id), request });
            self.next_id += 1;
        }
        self.running.insert(first_id, running);
    }

    /// Returns the job that this reply completes, if any. A read that fails is left to its job, since
    /// another member may have the bytes.
    ///
    /// After a failed sync the kernel may have dropped the data, so only a restart can tell what is stored.
    pub fn handle_reply(
        &mut self,
        RequestId(id): RequestId,
        reply: DiskReply,
        now_ms: u64,
    ) -> Result<Option<(Job, DiskReply)>, Failure> {
        let (&key, running) =
            self.running.range_mut(..=id).next_back().expect("the host answers a request once");
        let request = &running.requests[(id - key) as usize];
        let failure =
            |cause: &str| Failure::Disk { request: request.to_string(), cause: cause.into() };
        match (request, &reply) {
            (DiskRequest::Read { .. } | DiskRequest::Reread { .. }, _) => {}
            (_, DiskReply::Failed(cause)) => return Err(failure(cause)),
            (DiskRequest::Sync(_) | DiskRequest::SyncDirectory, DiskReply::Full) => {
                return Err(failure("no space left on the device"));
            }
            (_, DiskReply::Full) => running.retry_ms = Some(now_ms + RETRY_MS),
            _ => {}
        }
        running.unanswered -= 1;
        if running.unanswered > 0 || running.retry_ms.is_some() {
            return Ok(None);
        }
        let mut running = self.running.remove(&key).expect("it was found above");
        running.requests.drain(..running.step_len);
        if running.requests.is_empty() {
            return Ok(Some((running.job, reply)));
        }
        self.send(Running { since_ms: now_ms, ..running });
        Ok(None)
    }

    pub fn retry(&mut self, now_ms: u64) {
        let is_due = |_: &u64, it: &mut Running| {
            it.unanswered == 0 && it.retry_ms.is_some_and(|retry_ms| retry_ms <= now_ms)
        };
        let due: Vec<_> = self.running.extract_if(.., is_due).collect();
        due.into_iter().for_each(|(_, running)| self.send(running));
    }

    /// A request that has found the disk full, and waits to be tried again.
    pub fn awaiting_space(&self) -> Option<&DiskRequest> {
        self.running.values().find(|it| it.retry_ms.is_some())?.requests.front()
    }

    /// Whether a request has gone unanswered, or has found the disk full, for too long.
    pub fn is_hung(&self, now_ms: u64) -> bool {
        self.running.values().any(|it| it.since_ms + HUNG_MS <= now_ms)
    }

    pub fn is_running(&self, job: Job) -> bool {
        self.running.values().any(|it| it.job == job)
    }

    pub fn is_idle(&self) -> bool {
        self.running.is_empty()
    }

    pub fn poll_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }
}
