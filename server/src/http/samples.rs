//! The latest rates, and their history.

use std::sync::Arc;

use tokio::sync::watch;

use super::history::History;
use super::rates::Rates;

#[derive(Default)]
pub(super) struct Samples {
    pub totals: watch::Sender<Arc<Rates>>,
    pub objects: watch::Sender<Arc<Rates>>,
    pub history: watch::Sender<History>,
}

impl Samples {
    /// Of the broker and its vhosts.
    pub fn totals(&self) -> Arc<Rates> {
        self.totals.borrow().clone()
    }

    /// Of queues, exchanges, connections and channels.
    pub fn objects(&self) -> Arc<Rates> {
        self.objects.borrow().clone()
    }

    pub fn forget_history(&self) {
        self.history.send_replace(History::default());
    }

    pub fn history(&self) -> watch::Ref<'_, History> {
        self.history.borrow()
    }
}
