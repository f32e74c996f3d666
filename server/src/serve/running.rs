//! What a process runs, as signals see it.

use leveret_core::manage::{Actor, LiveSettings, Refusal, Request};

use crate::control::Control;
use crate::host::Stopper;

pub(super) type Reconfigured = Box<dyn FnOnce(Result<(), Refusal>) + Send>;

/// A single node, or a member of a cluster. No method waits.
pub(super) trait Running: Send + Sync {
    fn stop(&self);

    /// As [`stop`](Self::stop), but it waits for no client.
    fn stop_at_once(&self);

    /// Whether ending the process now is as good as a clean stop.
    fn is_recorded(&self) -> bool;

    fn reconfigure(&self, live: LiveSettings, then: Reconfigured);
}

pub(super) struct SingleNode {
    pub stopper: Stopper,
    pub control: Control,
}

impl Running for SingleNode {
    fn stop(&self) {
        self.stopper.stop();
    }

    fn stop_at_once(&self) {
        self.stopper.stop_at_once();
    }

    fn is_recorded(&self) -> bool {
        self.stopper.is_recorded()
    }

    fn reconfigure(&self, live: LiveSettings, then: Reconfigured) {
        self.control.ask(Actor::Host, Request::Reconfigure(live), |it| then(it.map(drop)));
    }
}
