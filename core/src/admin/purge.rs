//! Purging the first so many messages of a queue, in slices.

use alloc::boxed::Box;

use super::{Desk, Job, Result, SLICE, Step};
use crate::host::manage::{Answer, Discard};
use crate::queue::{Browsed, Cursor};
use crate::vhost::{QueueId, Vhosts};

/// Messages that come later stay.
pub(super) fn first(queue: QueueId, count: u64, vhosts: &Vhosts) -> Step {
    let count = count.min(vhosts.queue(queue).browsable_messages());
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
    fn step(&mut self, desk: &mut Desk) -> Result {
        let (vhosts, slice_end) = (&mut desk.cx.vhosts, self.purged + SLICE as u64);
        while self.purged < self.count {
            if self.purged == slice_end {
                return Ok(Step::Yield);
            }
            match vhosts.browse(self.queue, &mut self.cursor, |it| it.delivery.position) {
                Browsed::Found(position) => {
                    vhosts.withdraw(self.queue, position, Some(Discard::Purged))
                }
                Browsed::Reading => return Ok(Step::Wait(None)),
                Browsed::End => break,
            }
            self.purged += 1;
        }
        Ok(Step::Durable(Answer::Count(self.purged)))
    }
}
