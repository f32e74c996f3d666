//! Deliveries that go back to their queues in slices. Such a queue waits until all are back, so that no
//! later message overtakes them and no purge misses them.

use alloc::collections::BTreeMap;

use crate::ids::QueueId;

/// How many each queue awaits. Some of the queues may be deleted.
#[derive(Debug, Default)]
pub(crate) struct Returns(BTreeMap<QueueId, u64>);

impl Returns {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn is_awaiting(&self, id: QueueId) -> bool {
        self.0.contains_key(&id)
    }

    pub fn announce(&mut self, id: QueueId, count: u64) {
        *self.0.entry(id).or_default() += count;
    }

    /// Notes that so many of those announced are about to be settled.
    pub fn arrive(&mut self, id: QueueId, count: u64) {
        let left = self.0.get_mut(&id).expect("they were announced");
        *left -= count;
        if *left == 0 {
            self.0.remove(&id);
        }
    }
}
