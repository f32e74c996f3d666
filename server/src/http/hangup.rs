//! Closing an HTTP connection from outside its task, or keeping it open.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::sync::Notify;

/// Every request has that of its connection as an extension.
#[derive(Clone, Default)]
pub(super) struct Hangup {
    asked: Arc<Notify>,
    has_progress: Arc<AtomicBool>,
}

impl Hangup {
    pub fn ask(&self) {
        self.asked.notify_one();
    }

    pub async fn asked(&self) {
        self.asked.notified().await;
    }

    /// For an answer that may take any time, as long as the client goes on reading.
    pub fn note_progress(&self) {
        self.has_progress.store(true, Ordering::Relaxed);
    }

    pub fn take_progress(&self) -> bool {
        self.has_progress.swap(false, Ordering::Relaxed)
    }
}
