//! Stopping the loop from another thread.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use mio::Waker;

/// Asks a host to close its connections and return.
#[derive(Clone)]
pub(crate) struct Stopper(Arc<Shared>);

struct Shared {
    asked: AtomicBool,
    waker: Arc<Waker>,
}

impl Stopper {
    pub(super) fn new(waker: Arc<Waker>) -> Self {
        Self(Arc::new(Shared { asked: AtomicBool::new(false), waker }))
    }

    /// Returns at once. Asking twice is harmless.
    pub fn stop(&self) -> io::Result<()> {
        self.0.asked.store(true, Ordering::Release);
        self.0.waker.wake()
    }

    pub(super) fn is_asked(&self) -> bool {
        self.0.asked.load(Ordering::Acquire)
    }
}
