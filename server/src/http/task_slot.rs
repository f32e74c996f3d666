//! A background task of which at most one runs.

use std::sync::{Mutex, PoisonError};

use tokio::task::AbortHandle;

#[derive(Default)]
pub(super) struct TaskSlot(Mutex<Option<AbortHandle>>);

impl TaskSlot {
    /// Ends the one before.
    pub fn replace(&self, task: Option<AbortHandle>) {
        let mut current = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        std::mem::replace(&mut *current, task).inspect(AbortHandle::abort);
    }
}
