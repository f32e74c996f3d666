//! The disk requests that the host has not answered yet.

use alloc::collections::{BTreeMap, VecDeque};
use alloc::string::{String, ToString};

use crate::host::{Action, DiskReply, DiskRequest, Failure, RequestId};

/// Numbers requests, and remembers with each a `T` that says which part of the store sent it.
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

    /// Changes the type of `T`, and keeps the numbering. No request may be pending.
    pub fn with_other_senders<U>(self) -> Disk<U> {
        assert!(self.is_idle());
        Disk { next_id: self.next_id, pending: BTreeMap::new(), actions: self.actions }
    }

    pub fn is_idle(&self) -> bool {
        self.pending.is_empty()
    }

    pub fn send(&mut self, sender: T, request: DiskRequest) {
        let id = RequestId(self.next_id);
        self.next_id += 1;
        self.pending.insert(id, (sender, request.clone()));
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
        let (sender, request) = self.pending.remove(&id).expect("the host answers a request once");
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
