//! Purging the first so many messages of a queue, in slices.

use alloc::boxed::Box;

use super::job::{Job, JobContext, SLICE, Step};
use super::refusals::Result;
use crate::engine::{Engine, Wait};
use crate::host::manage::Answer;
use crate::ids::QueueId;
use crate::queue::{Browsed, Cursor};

/// Messages that come later stay.
pub(super) fn first(queue: QueueId, count: u64, engine: &Engine) -> Step {
    let count = count.min(engine.queue(queue).browsable_messages());
    Step::Start(Box::new(Purge { queue, cursor: Cursor::default(), count, purged: 0 }))
}

#[derive(Debug)]
struct Purge {
    queue: QueueId,
    cursor: Cursor,
    count: u64,
    purged: u64,
}

impl Job for Purge {
    fn step(&mut self, cx: &mut JobContext) -> Result<Step> {
        let (engine, slice_end) = (&mut *cx.engine, self.purged + SLICE as u64);
        while self.purged < self.count {
            if self.purged == slice_end {
                return Ok(Step::Wait(Wait::Tick));
            }
            match engine.browser(self.queue).browse(&mut self.cursor, |it| it.delivery.position) {
                Browsed::Found(position) => engine.browser(self.queue).purge(position, None),
                Browsed::Reading => return Ok(Step::Wait(Wait::Read(self.queue))),
                Browsed::End => break,
            }
            self.purged += 1;
        }
        Ok(Step::Durable(Answer::Count(self.purged)))
    }
}
