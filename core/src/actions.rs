//! What sessions and management ask of the host, in order.

use alloc::collections::VecDeque;

use crate::host::{Action, Event};
use crate::trace::Trace;

/// Trace events leave through here too, each in its place among the actions.
#[derive(Debug)]
pub(crate) struct Actions {
    queue: VecDeque<Action>,
    trace: Trace,
}

impl Actions {
    pub fn new(trace: Trace) -> Self {
        Self { queue: VecDeque::new(), trace }
    }

    #[inline]
    pub fn push(&mut self, action: Action) {
        self.trace.flush(&mut self.queue);
        self.queue.push_back(action);
    }

    pub fn log(&mut self, event: Event) {
        self.push(Action::Log(event));
    }

    #[inline]
    pub fn pop(&mut self) -> Option<Action> {
        self.trace.flush(&mut self.queue);
        if self.queue.is_empty() {
            self.trace.shrink(&mut self.queue);
        }
        self.queue.pop_front()
    }
}
