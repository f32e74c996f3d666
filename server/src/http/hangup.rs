//! Closing an HTTP connection from outside its task.

use std::sync::Arc;

use tokio::sync::Notify;

/// Every request has that of its connection as an extension.
#[derive(Clone, Default)]
pub(super) struct Hangup(Arc<Notify>);

impl Hangup {
    pub fn ask(&self) {
        self.0.notify_one();
    }

    pub async fn asked(&self) {
        self.0.notified().await;
    }
}
