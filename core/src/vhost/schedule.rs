//! Which queues have deliveries to make, and every change that can give them some.

use alloc::collections::VecDeque;

use slotmap::SecondaryMap;

use super::{QueueId, Vhosts};
use crate::marks::Mark;
use crate::queue::{ConsumerId, Delivery, Env, Handover, Outcome, Outlets, Position, Queue};

/// How many messages one queue delivers before the next has its turn.
const QUANTUM_MESSAGES: usize = 256;

/// Queues in the order in which they became runnable, each at most once.
#[derive(Debug, Default)]
pub(super) struct RunQueue {
    order: VecDeque<QueueId>,
    members: SecondaryMap<QueueId, ()>,
}

impl RunQueue {
    #[inline]
    fn push(&mut self, id: QueueId) {
        if !self.members.contains_key(id) {
            self.members.insert(id, ());
            self.order.push_back(id);
        }
    }

    fn pop(&mut self) -> Option<QueueId> {
        let id = self.order.pop_front()?;
        self.members.remove(id);
        Some(id)
    }
}

impl Vhosts {
    /// Changes a queue, if it still exists, and schedules it if it now has work. Every change
    /// goes through here, so none can forget a wake-up.
    #[inline]
    pub(super) fn change<T>(
        &mut self,
        id: QueueId,
        f: impl FnOnce(&mut Queue, &mut Env) -> T,
    ) -> Option<T> {
        let queue = &mut self.queues.get_mut(id)?.queue;
        let result = f(queue, &mut self.env);
        self.is_changed = true;
        if !self.env.wanted.is_empty() {
            for (key, extent) in self.env.wanted.drain(..) {
                self.pager.want(extent, [(id, key)]);
            }
        }
        if queue.is_runnable() {
            self.runnable.push(id);
        }
        Some(result)
    }

    #[inline]
    pub fn settle(&mut self, id: QueueId, position: Position, outcome: Outcome) {
        if self.change(id, |queue, env| queue.settle(position, outcome, env)).is_none() {
            Mark::SettledAfterQueueDeleted.hit();
        }
    }

    pub fn wake(&mut self, id: QueueId, consumer: ConsumerId) {
        self.change(id, |queue, _| queue.wake(consumer));
    }

    /// Whether a [`get`](Self::get) must wait for a read, which is then asked for.
    pub fn must_read_head(&mut self, id: QueueId) -> bool {
        self.change(id, Queue::must_read_head) == Some(true)
    }

    /// Gives the next message to `receive`, and says whether there was one.
    pub fn get(&mut self, id: QueueId, receive: impl FnOnce(Delivery) -> Handover) -> bool {
        self.change(id, |queue, env| queue.hand_over(receive, env)) == Some(true)
    }

    #[inline]
    pub fn has_work(&self) -> bool {
        !self.runnable.order.is_empty() || !self.orphans.is_empty()
    }

    /// Lets runnable queues deliver in turn, until they are done or `budget` messages are spent.
    pub fn pump(&mut self, outlets: &mut impl Outlets, budget: &mut usize) {
        while *budget > 0
            && let Some(id) = self.runnable.pop()
        {
            let limit = QUANTUM_MESSAGES.min(*budget);
            *budget -= self.change(id, |queue, env| queue.pump(outlets, limit, env)).unwrap_or(0);
        }
        if !self.runnable.order.is_empty() {
            Mark::PumpSliceEnded.hit();
        }
    }
}
