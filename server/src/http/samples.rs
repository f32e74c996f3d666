//! The latest rates, and their history.

use std::sync::Arc;

use tokio::sync::watch;

use super::rates::Rates;

/// History takes a sixteenth of the memory limit, within these bounds, on top of that limit.
const MIN_HISTORY_BYTES: usize = 1024 * 1024;
const MAX_HISTORY_BYTES: usize = 32 * 1024 * 1024;

pub(super) struct Samples {
    pub totals: watch::Sender<Arc<Rates>>,
    pub objects: watch::Sender<Arc<Rates>>,
}

impl Samples {
    pub fn new(memory_limit_bytes: usize) -> Self {
        let bytes = (memory_limit_bytes / 16).clamp(MIN_HISTORY_BYTES, MAX_HISTORY_BYTES);
        let [totals, objects] =
            [bytes / 4, bytes / 4 * 3].map(|it| watch::Sender::new(Arc::new(Rates::new(it))));
        Self { totals, objects }
    }

    /// Of the broker and its vhosts.
    pub fn totals(&self) -> Arc<Rates> {
        self.totals.borrow().clone()
    }

    /// Of queues, exchanges, connections and channels.
    pub fn objects(&self) -> Arc<Rates> {
        self.objects.borrow().clone()
    }

    pub fn forget_history(&self) {
        self.totals().forget_history();
        self.objects().forget_history();
    }
}
