//! A batch of the journal is written only once the one before it is durable, even if an earlier
//! broker wrote that. Recovery tells corruption from a torn tail by this order.
//!
//! A breach loses data only if a power cut follows at once and keeps just the later batch. That is
//! too rare to wait for, so the order of requests is checked instead.

use std::collections::BTreeMap;

use leveret_core::{DiskRequest, FileKind, FileName};

use super::{Checker, Seen};
use crate::model::Model;
use crate::recording::{Death, DiskOperation, What};
use crate::violation::{Verdict, broken};

#[derive(Default)]
pub(super) struct BatchOrder {
    /// The last batch of each journal, while a power cut could take it.
    unsafe_batches: BTreeMap<FileName, Batch>,
}

struct Batch {
    offset: u64,
    /// Its sync has failed, so no later one stores it unless it is written again.
    is_dropped: bool,
}

impl Checker<'_> for BatchOrder {
    fn check(&mut self, _: &Model<'_>, seen: &Seen<'_, '_>) -> Verdict {
        match seen {
            Seen::Event(What::Died(Death::PowerCut)) => self.unsafe_batches.clear(),
            Seen::Event(What::Disk(done)) => return self.follow(done),
            _ => {}
        }
        Ok(())
    }
}

impl BatchOrder {
    fn follow(&mut self, DiskOperation { request, error, .. }: &DiskOperation) -> Verdict {
        let Some(file) = request.file().filter(|it| it.kind() == FileKind::Journal) else {
            return Ok(());
        };
        match (request, self.unsafe_batches.get_mut(&file), error) {
            (&DiskRequest::Write { offset, .. }, Some(last), _) if last.offset < offset => {
                let promise = "A batch is written only once the one before is durable";
                broken!("batch-order", promise, "it asked to {request}");
            }
            // The header is at offset 0.
            (&DiskRequest::Write { offset: offset @ 1.., .. }, _, None) => {
                self.unsafe_batches.insert(file, Batch { offset, is_dropped: false });
            }
            (DiskRequest::Sync(_), Some(last), Some(_)) => last.is_dropped = true,
            (DiskRequest::Sync(_), Some(Batch { is_dropped: false, .. }), None)
            | (DiskRequest::Create(_) | DiskRequest::Delete(_), _, None) => {
                self.unsafe_batches.remove(&file);
            }
            _ => {}
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::check::tests::assert_caught;

    #[test]
    fn catches_a_restart_that_builds_on_a_batch_whose_sync_has_failed() {
        let steps = "set storage; a1 qos; disk-error after=1; a1 queue.declare queue=q durable";
        let cause = "batch-order: A batch is written only once the one before is durable";
        assert_caught(steps, cause, |h| {
            let died = h.position(|what| matches!(what, What::Died(_)));
            let is_write = |what: &What| matches!(what, What::Disk(it) if matches!(it.request, DiskRequest::Write { .. }));
            let rewrite = h.events[died..].iter().position(|it| is_write(&it.what)).unwrap();
            h.events.to_mut().remove(died + rewrite);
        });
    }
}
