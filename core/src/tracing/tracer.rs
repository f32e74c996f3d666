//! The handles by which the engine and its queues note what happens to messages.

use alloc::rc::Rc;
use core::cell::RefCell;
use core::ops::Range;

use super::firehose::{Firehose, PendingCopy};
use super::lives::{Ids, Lives, Lookup};
use crate::host::manage::{LifeEvent, LifeStep, Place};
use crate::ids::{QueueId, VhostId};
use crate::message::Message;

/// Steps may take this share of the memory limit, on top of it. So may the copies that wait.
const SHARE_DIVISOR: usize = 16;
const MAX_SHARE_BYTES: usize = 64 << 20;

#[derive(Debug, Default)]
struct Shared {
    lives: Lives,
    firehose: Firehose,
    /// The time of the latest input.
    wall_ms: u64,
}

/// Its clones share what it has noted.
#[derive(Debug, Clone, Default)]
pub(crate) struct Tracer(Rc<RefCell<Shared>>);

impl Tracer {
    pub fn set_memory_limit(&self, limit_bytes: usize) {
        let Shared { lives, firehose, .. } = &mut *self.0.borrow_mut();
        let share_bytes = MAX_SHARE_BYTES.min(limit_bytes / SHARE_DIVISOR);
        (lives.max_bytes, firehose.max_bytes) = (share_bytes, share_bytes);
    }

    #[inline]
    pub fn set_time(&self, wall_ms: u64) {
        self.0.borrow_mut().wall_ms = wall_ms;
    }

    pub fn used_bytes(&self) -> usize {
        let Shared { lives, firehose, .. } = &*self.0.borrow();
        lives.used_bytes + firehose.used_bytes
    }

    pub fn for_queue(&self, id: QueueId, vhost: VhostId, place: Place) -> QueueTracer {
        QueueTracer { tracer: self.clone(), id, vhost, place: Rc::new(place) }
    }

    pub fn note_at_exchange(
        &self,
        (vhost, exchange): (VhostId, &str),
        message: Message,
        event: impl FnOnce() -> LifeEvent,
    ) {
        if let Some(ids) = Ids::of(vhost, message) {
            let (place, event) = (Rc::new(Place::Exchange(exchange.into())), event());
            let Shared { lives, wall_ms, .. } = &mut *self.0.borrow_mut();
            lives.add((ids, place, None), event, false, *wall_ms);
        }
    }

    pub fn forget_vhost(&self, vhost: VhostId) {
        let Shared { lives, firehose, .. } = &mut *self.0.borrow_mut();
        lives.forget_vhost(vhost);
        firehose.forget_vhost(vhost);
    }

    /// See [`Lives::look_up`].
    pub fn look_up(&self, lookup: &mut Lookup, count: usize, found: impl FnMut(LifeStep)) -> bool {
        self.0.borrow().lives.look_up(lookup, count, found)
    }

    /// The time of the latest step that was forgotten for room, or 0.
    pub fn forgotten_ms(&self) -> u64 {
        self.0.borrow().lives.forgotten_ms
    }

    /// See [`Firehose::add`].
    pub fn add_copy(&self, copy: impl FnOnce() -> PendingCopy) {
        self.0.borrow_mut().firehose.add(copy);
    }

    pub fn pending_copies(&self) -> usize {
        self.0.borrow().firehose.count()
    }

    /// The size of the next copy to publish, if one waits.
    #[inline]
    pub fn next_copy_bytes(&self) -> Option<usize> {
        self.0.borrow().firehose.next().map(PendingCopy::size_bytes)
    }

    /// See [`Firehose::take`].
    pub fn take_copy(&self) -> Option<(PendingCopy, u64)> {
        self.0.borrow_mut().firehose.take()
    }
}

/// Notes what happens to the messages of one queue.
#[derive(Debug)]
pub(crate) struct QueueTracer {
    pub tracer: Tracer,
    id: QueueId,
    vhost: VhostId,
    place: Rc<Place>,
}

impl QueueTracer {
    /// `position` is `None` for a message that the queue does not take.
    #[cold]
    pub fn note(&self, position: Option<u64>, message: Message, event: impl FnOnce() -> LifeEvent) {
        if let Some(ids) = Ids::of(self.vhost, message) {
            self.add(ids, position, event());
        }
    }

    /// For messages that need not be in memory. It concerns those at `positions` that have had a step,
    /// and for which `event` gives one.
    #[cold]
    pub fn note_each(&self, positions: Range<u64>, event: impl Fn(u64) -> Option<LifeEvent>) {
        let followed = self.tracer.0.borrow().lives.followed_in(self.id, positions);
        for (position, ids) in followed {
            if let Some(event) = event(position) {
                self.add(ids, Some(position), event);
            }
        }
    }

    /// As [`note`](Self::note) if the message is in memory, and else as [`note_each`](Self::note_each).
    pub fn note_at(&self, position: u64, message: Option<Message>, event: LifeEvent) {
        match message {
            Some(message) => self.note(Some(position), message, || event),
            None => self.note_each(position..position + 1, |_| Some(event.clone())),
        }
    }

    fn add(&self, ids: Rc<Ids>, position: Option<u64>, event: LifeEvent) {
        let stays = matches!(
            event,
            LifeEvent::Enqueued
                | LifeEvent::Delivered { no_ack: false, .. }
                | LifeEvent::Rejected
                | LifeEvent::Requeued { .. }
                | LifeEvent::Held { .. }
        );
        let spot = position.map(|position| (self.id, position));
        let Shared { lives, wall_ms, .. } = &mut *self.tracer.0.borrow_mut();
        lives.add((ids, self.place.clone(), spot), event, stays, *wall_ms);
    }

    /// For when the queue's tracing ends, since its messages may leave unseen from then on.
    pub fn stop(&self) {
        self.tracer.0.borrow_mut().lives.stop_following(self.id);
    }
}
