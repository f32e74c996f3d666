//! Publishes that wait for the disk to catch up, as a session's would.

use alloc::collections::VecDeque;

use super::job::Submission;
use crate::engine::{Engine, PublishBlock};
use crate::host::manage::Request;
use crate::marks::Mark;
use crate::store::DiskPressure;

#[derive(Debug, Default)]
pub(super) struct HeldPublishes {
    waiting: VecDeque<(Submission, usize)>,
    size_bytes: usize,
}

impl HeldPublishes {
    #[inline]
    pub fn len(&self) -> usize {
        self.waiting.len()
    }

    /// Keeps a publish that must wait, and gives back any other request. Those that wait may take
    /// half the memory limit. Beyond that a publish goes on, to be refused.
    pub fn hold(&mut self, it: Submission, engine: &Engine) -> Option<Submission> {
        let Request::Publish { properties, body, .. } = &*it.request else { return Some(it) };
        let size_bytes = properties.len() + body.len();
        if !must_wait(size_bytes, engine)
            || self.size_bytes + size_bytes > engine.memory().limit_bytes / 2
        {
            return Some(it);
        }
        Mark::RequestWaitedForDisk.hit();
        self.size_bytes += size_bytes;
        self.waiting.push_back((it, size_bytes));
        None
    }

    /// The oldest, if its wait is over.
    pub fn release(&mut self, engine: &Engine) -> Option<Submission> {
        let (it, size_bytes) = self.waiting.pop_front_if(|(_, size)| !must_wait(*size, engine))?;
        self.size_bytes -= size_bytes;
        Some(it)
    }

    pub fn drain(&mut self) -> impl Iterator<Item = Submission> {
        self.size_bytes = 0;
        self.waiting.drain(..).map(|(it, _)| it)
    }
}

/// A request is not kept waiting at a limit, since only a consumer or an operator can end that.
fn must_wait(size_bytes: usize, engine: &Engine) -> bool {
    matches!(
        engine.publish_block(size_bytes, false),
        Some(PublishBlock::Disk(DiskPressure::Behind | DiskPressure::Measuring))
    )
}
