//! Stopping the loop from another thread.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use mio::Waker;

/// Asks a host to close its connections and return.
#[derive(Clone)]
pub(crate) struct Stopper(Arc<Shared>);

struct Shared {
    asked: AtomicBool,
    urgent: AtomicBool,
    abandoned: AtomicBool,
    recorded: AtomicBool,
    waker: Arc<Waker>,
}

impl Stopper {
    pub(super) fn new(waker: Arc<Waker>) -> Self {
        let (asked, urgent, abandoned, recorded) = Default::default();
        Self(Arc::new(Shared { asked, urgent, abandoned, recorded, waker }))
    }

    /// Returns at once. Asking twice is harmless.
    pub fn stop(&self) {
        self.0.asked.store(true, Ordering::Release);
        self.0.waker.wake().expect("the loop's waker is open for as long as a stopper is");
    }

    /// As [`stop`](Self::stop), but the host waits for no client to answer.
    pub fn stop_at_once(&self) {
        self.0.urgent.store(true, Ordering::Release);
        self.stop();
    }

    /// The host returns without a word to its core, as if that had crashed.
    pub fn abandon(&self) {
        self.0.abandoned.store(true, Ordering::Release);
        self.stop();
    }

    pub(super) fn is_abandoned(&self) -> bool {
        self.0.abandoned.load(Ordering::Acquire)
    }

    /// Whether the core has stored all that it must, so that ending the process loses nothing.
    pub fn is_recorded(&self) -> bool {
        self.0.recorded.load(Ordering::Acquire)
    }

    pub(super) fn note_recorded(&self) {
        self.0.recorded.store(true, Ordering::Release);
    }

    pub(super) fn is_urgent(&self) -> bool {
        self.0.urgent.load(Ordering::Acquire)
    }

    pub(super) fn is_asked(&self) -> bool {
        self.0.asked.load(Ordering::Acquire)
    }
}
