//! What queues do in their own time. The core says when, and the model says to which message.

use leveret_core::Deed;

use super::{Hazard, Model, QueueId, State};

impl Model<'_> {
    /// Follows a deed that the checkers have accepted.
    pub fn follow_deed(&mut self, id: QueueId, deed: Deed) {
        const ACCEPTED: &str = "the checkers refuse a deed that is not due";
        let (clock_ms, queue) = (self.clock_ms(), &self.queues[id]);
        match deed {
            Deed::Poll => self.queues[id].used_ms = clock_ms,
            Deed::Take => self.see(id, queue.head().expect(ACCEPTED)),
            Deed::Show(_) if self.errands[&self.errand].is_blurred => {}
            Deed::Show(nth) => {
                let position = queue.nth_ready(nth as usize).expect(ACCEPTED);
                self.see(id, position);
            }
            Deed::Lapse => self.remove_queue(id),
            Deed::Republish => self.republish(id, queue.outgoing(clock_ms).expect(ACCEPTED)),
            Deed::Trim => {
                let head = queue.head().expect(ACCEPTED);
                self.queues[id].discard(head, "maxlen");
            }
            Deed::Retry => {
                let rested = queue.rested(clock_ms).expect(ACCEPTED);
                self.queues[id].set_state(rested, State::Ready);
            }
            Deed::Expire => {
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
                self.queues[id].discard(head, "expired");
            }
        }
    }

    fn republish(&mut self, id: QueueId, position: usize) {
        let (clock_ms, queue) = (self.clock_ms(), &self.queues[id]);
        let old = &self.messages[queue.copy(position).message];
        let (mut message, exchange, fate) = match queue.copy(position).state {
            State::Dying(reason) => {
                let letter = old.dead_letter(queue, reason, self.timestamp_s());
                let exchange = letter.exchange.to_vec();
                (letter, exchange, "dead-lettered")
            }
            _ => (old.released(), queue.name.as_bytes().to_vec(), "released"),
        };
        let must_arrive = queue.arguments.text("x-dead-letter-strategy") == Some("at-least-once");
        let is_death = !queue.is_delay_queue;
        let reached = self.route(&exchange, &message);
        let is_open = |&to: &QueueId| !(is_death && message.haunts(&self.queues[to]));
        message.queues = reached.iter().copied().filter(is_open).collect();
        let open = message.queues.len();
        self.hazards.note(Hazard::CycleForSomeDestinations, 0 < open && open < reached.len());

        let mut is_taken = !reached.is_empty();
        if open > 0 {
            self.messages.push(message);
            let copy = self.messages.len() - 1;
            self.enqueue(copy);
            is_taken = self.messages[copy].drops < open;
        }
        let queue = &mut self.queues[id];
        queue.postponed_ms = (must_arrive && !is_taken).then_some(clock_ms);
        if queue.postponed_ms.is_none() {
            queue.set_state(position, State::Gone(fate));
        }
    }
}
