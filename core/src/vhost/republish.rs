//! Messages that the broker itself publishes: dead letters, and delayed messages that are due.

use core::mem;

use super::{Destination, QueueId, Vhosts, death};
use crate::host::Deed;
use crate::marks::Mark;
use crate::message::{DELAY_HEADER, Draft, Message};
use crate::queue::Reason;
use crate::wire::{Properties, Value};

impl Vhosts {
    /// Republishes what the queue has set aside, at most `budget` messages, counting them off.
    pub(super) fn republish(&mut self, id: QueueId, budget: &mut usize) {
        let mut route = mem::take(&mut self.route);
        while *budget > 0
            && !self.env.is_disk_behind()
            && let Some(hosted) = self.queues.get_mut(id)
        {
            let (vhost, name) = (hosted.vhost, hosted.queue.definition.name.clone());
            let Some((message, reason, target)) = hosted.queue.next_dead_letter(&mut self.env)
            else {
                break;
            };
            let (at_least_once, is_death) = (target.at_least_once, reason != Reason::Due);
            let mut draft = match is_death {
                true => {
                    death::dead_letter(message, &name, reason, target, self.clock.timestamp_s())
                }
                false => without_delay(message),
            };
            let testified = self.env.testified();
            hosted.queue.witness(Deed::Republish, &mut self.env);
            let exchange = if is_death { draft.view().exchange() } else { name.as_bytes() };
            route.clear();
            route.pending.extend(self.find_exchange(vhost, exchange).map(Destination::Exchange));
            self.follow_route(vhost, exchange.is_empty(), draft.view(), &mut route);
            let was_routed = !route.queues.is_empty();
            route.queues.retain(|&target| {
                let queue = self.queue(target);
                let is_cycle = is_death
                    && !queue.is_delay_queue()
                    && death::is_cycle(draft.view(), &queue.definition.name);
                if is_cycle {
                    Mark::DeadLetterCycleBroken.hit();
                }
                !is_cycle
            });
            if self.hold(id, &route.queues) {
                self.env.recant(testified);
                break;
            }
            // The cost of a copy is counted, so that large messages make for short slices.
            *budget = budget.saturating_sub(1 + draft.memory_bytes() / self.env.page_bytes * 16);
            let drops = self.enqueue(&mut draft, &route.queues).drops;
            let is_taken = was_routed && (drops == 0 || drops < route.queues.len());
            self.change(id, |queue, env| queue.finish_dead_letter(is_taken || !at_least_once, env));
        }
        self.route = route;
    }
}

/// The delay is negated, as RabbitMQ's plugin does, so it shows and cannot apply again.
fn without_delay(message: Message) -> Draft {
    Mark::DelayEnded.hit();
    let properties = message.properties();
    let negated = Value::I64(-message.delay_ms().cast_signed());
    let headers = properties.headers.unwrap_or_default().replacing(DELAY_HEADER, Some(negated));
    let properties = Properties { headers: Some(headers.view()), ..properties };
    Draft::of(message.exchange(), message.routing_key(), &properties, message.body())
}
