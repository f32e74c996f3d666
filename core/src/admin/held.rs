//! Publishes that wait for the disk to catch up, as a session's would.

use alloc::collections::VecDeque;

use super::job::Submission;
use crate::engine::{Engine, PublishBlock};
use crate::host::manage::Request;
use crate::marks::Mark;
use crate::memory::Charge;
use crate::store::DiskPressure;

/// Leaves most of the places for requests to those of other kinds.
const MAX_HELD: usize = 1024;

#[derive(Debug, Default)]
pub(super) struct HeldPublishes {
    waiting: VecDeque<Held>,
    size_bytes: usize,
}

#[derive(Debug)]
struct Held {
    submission: Submission,
    size_bytes: usize,
    _memory: Charge,
}

impl HeldPublishes {
    #[inline]
    pub fn len(&self) -> usize {
        self.waiting.len()
    }

    /// Keeps a publish that must wait, and gives back any other request. Those that wait may take
    /// half the memory limit. Beyond that a publish goes on, and is refused if there is no room.
    pub fn hold(&mut self, it: Submission, engine: &Engine) -> Option<Submission> {
        let size_bytes = match &*it.request {
            Request::Publish { properties, body, .. } => properties.len() + body.len(),
            Request::PublishMany { messages, .. } => {
                messages.iter().map(|it| it.properties.len() + it.body.len()).sum()
            }
            _ => return Some(it),
        };
        if (self.waiting.is_empty() && !must_wait(size_bytes, engine))
            || self.waiting.len() == MAX_HELD
            || self.size_bytes + size_bytes > engine.memory().limit_bytes / 2
        {
            return Some(it);
        }
        Mark::RequestWaitedForDisk.hit();
        self.size_bytes += size_bytes;
        let _memory = engine.memory().meter.charge(size_bytes);
        self.waiting.push_back(Held { submission: it, size_bytes, _memory });
        None
    }

    /// The oldest, if its wait is over.
    pub fn release(&mut self, engine: &Engine) -> Option<Submission> {
        let held = self.waiting.pop_front_if(|it| !must_wait(it.size_bytes, engine))?;
        self.size_bytes -= held.size_bytes;
        Some(held.submission)
    }

    pub fn drain(&mut self) -> impl Iterator<Item = Submission> {
        self.size_bytes = 0;
        self.waiting.drain(..).map(|it| it.submission)
    }
}

/// A request is not kept waiting at a limit, since only a consumer or an operator can end that.
fn must_wait(size_bytes: usize, engine: &Engine) -> bool {
    matches!(
        engine.publish_block(size_bytes, false),
        Some(PublishBlock::Disk(DiskPressure::Behind | DiskPressure::Measuring))
    )
}
