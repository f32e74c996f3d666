//! The disk requests that the host has not answered yet.

use alloc::collections::{BTreeMap, VecDeque};
use alloc::string::{String, ToString};

use crate::host::{Action, DiskReply, DiskRequest, Event, Failure, RequestId};
use crate::marks::Mark;

/// A disk that leaves a request unanswered for this long is slow.
const SLOW_MS: u64 = 10_000;
/// The room that stays after a checkpoint has synced or deleted many files at once.
const KEPT_ACTIONS: usize = 64;

/// Numbers requests, and remembers with each a `T` that says which part of the store sent it.
#[derive(Debug)]
pub(super) struct Disk<T> {
    next_id: u64,
    /// Each with the time at which it was sent.
    pending: BTreeMap<RequestId, (T, DiskRequest, u64)>,
    /// Unknown before the first input, though a recovery has made its first request by then.
    now_ms: Option<u64>,
    /// Since when the oldest request has waited, while that is too long.
    slow_since_ms: Option<u64>,
    pub actions: VecDeque<Action>,
}

impl<T> Disk<T> {
    pub fn new(next_id: u64) -> Self {
        let (pending, actions) = (BTreeMap::new(), VecDeque::new());
        Self { next_id, pending, now_ms: None, slow_since_ms: None, actions }
    }

    /// Changes the type of `T`, and keeps the numbering. No request may be pending.
    pub fn with_other_senders<U>(self) -> Disk<U> {
        assert!(self.is_idle());
        let Self { next_id, now_ms, slow_since_ms, actions, .. } = self;
        Disk { next_id, pending: BTreeMap::new(), now_ms, slow_since_ms, actions }
    }

    #[inline]
    pub fn poll_action(&mut self) -> Option<Action> {
        let action = self.actions.pop_front()?;
        if self.actions.is_empty() {
            self.actions.shrink_to(KEPT_ACTIONS);
        }
        Some(action)
    }

    pub fn is_idle(&self) -> bool {
        self.pending.is_empty()
    }

    /// Sets the time for the requests that follow.
    pub fn set_time(&mut self, now_ms: u64) {
        if self.now_ms.replace(now_ms).is_none() {
            self.pending.values_mut().for_each(|(.., sent_ms)| *sent_ms = now_ms);
        }
    }

    fn now_ms(&self) -> u64 {
        self.now_ms.unwrap_or(0)
    }

    #[inline]
    pub fn is_slow(&self) -> bool {
        self.slow_since_ms.is_some()
    }

    /// When the disk will count as slow, unless it answers.
    pub fn deadline_ms(&self) -> Option<u64> {
        let (_, (.., sent_ms)) = self.pending.first_key_value().filter(|_| !self.is_slow())?;
        // Without a time, it asks for a tick to learn it.
        Some(self.now_ms.map_or(0, |_| sent_ms + SLOW_MS))
    }

    /// Raises the alarm if the oldest request is overdue. Only a timer does this, since a host hands
    /// over the replies that it has before that. So a pause of the whole process raises none.
    pub fn check_delay(&mut self) {
        if self.deadline_ms().is_some_and(|due_ms| due_ms <= self.now_ms())
            && let Some((_, (_, request, sent_ms))) = self.pending.first_key_value()
        {
            Mark::DiskSlow.hit();
            self.slow_since_ms = Some(*sent_ms);
            let (request, waited_ms) = (request.to_string(), self.now_ms() - sent_ms);
            self.actions.push_back(Action::Log(Event::DiskSlow { request, waited_ms }));
        }
    }

    fn end_alarm_if_caught_up(&mut self) {
        let oldest_ms = self.pending.first_key_value().map(|(_, it)| it.2);
        let has_caught_up = oldest_ms.is_none_or(|sent_ms| sent_ms + SLOW_MS > self.now_ms());
        if let Some(since_ms) = self.slow_since_ms.take_if(|_| has_caught_up) {
            let waited_ms = self.now_ms() - since_ms;
            self.actions.push_back(Action::Log(Event::DiskAnswers { waited_ms }));
        }
    }

    pub fn send(&mut self, sender: T, request: DiskRequest) {
        let id = RequestId(self.next_id);
        self.next_id += 1;
        self.pending.insert(id, (sender, request.clone(), self.now_ms()));
        self.actions.push_back(Action::Disk { id, request });
    }

    /// Returns the request that `reply` answers, and its sender. Fails if the reply is fatal.
    ///
    /// After a failed sync the kernel may have dropped the data and marked it clean, so that a
    /// second sync would succeed and prove nothing. Only recovery can tell what is stored.
    pub fn complete(
        &mut self,
        id: RequestId,
        reply: &DiskReply,
    ) -> Result<(T, DiskRequest), Failure> {
        let (sender, request, _) =
            self.pending.remove(&id).expect("the host answers a request once");
        self.end_alarm_if_caught_up();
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
            _ => return Ok((sender, request)),
        };
        Err(Failure::Disk { request: request.to_string(), cause })
    }
}
