//! What queues do in their own time. The core says when, and the model says to which message.

use leveret_core::QueueEvent;
use leveret_core::manage::Discard;

use super::{Hazard, Model, QueueId, State};

impl Model<'_> {
    /// Follows a deed that the checkers have accepted.
    pub fn follow_deed(&mut self, id: QueueId, deed: QueueEvent) {
        const ACCEPTED: &str = "the checkers refuse a deed that is not due";
        let (clock_ms, queue) = (self.clock_ms(), &self.queues[id]);
        match deed {
            QueueEvent::Poll => self.queues[id].used_ms = clock_ms,
            QueueEvent::Take => self.see(id, queue.head().expect(ACCEPTED)),
            QueueEvent::Show(_) if self.errands[&self.errand].is_blurred => {}
            QueueEvent::Show(nth) => {
                let position = queue.nth_shown(nth as usize).expect(ACCEPTED);
                self.see(id, position);
            }
            QueueEvent::DeleteUnused => {
                self.note_loss(id, Discard::QueueExpired, queue.undelivered_count(), None);
                self.remove_queue_as(id, Discard::QueueExpired);
            }
            QueueEvent::RepublishHeld(nth) => {
                let position = queue.unrouted().nth(nth as usize).expect(ACCEPTED);
                self.republish(id, position);
            }
            QueueEvent::Republish => self.republish(id, queue.outgoing(clock_ms).expect(ACCEPTED)),
            QueueEvent::Trim => {
                let head = queue.head().expect(ACCEPTED);
                self.queues[id].discard(head, Discard::MaxLength);
            }
            QueueEvent::Retry => {
                let rested = queue.rested(clock_ms).expect(ACCEPTED);
                self.queues[id].set_state(rested, State::Ready);
            }
            QueueEvent::Expire => {
                let head = queue.expired_head(clock_ms).expect(ACCEPTED);
                let deadline_ms = queue.copy(head).deadline_ms;
                let ahead = head.checked_sub(1).map(|before| queue.copy(before));
                let is_sooner = ahead.is_some_and(|it| {
                    it.deliveries > 0 && it.deadline_ms.is_none_or(|ms| Some(ms) > deadline_ms)
                });
                self.hazards.note(Hazard::NewHeadExpiresSooner, is_sooner);
                let has_route = queue.arguments.has("x-dead-letter-exchange");
                let was_down = queue.copy(head).entered_ms < self.started_ms
                    && deadline_ms <= Some(self.started_ms);
                self.hazards.note(Hazard::ExpiredWhileDown, has_route && was_down);
                self.queues[id].discard(head, Discard::Expired);
            }
        }
    }
}
