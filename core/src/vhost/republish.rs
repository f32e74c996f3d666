//! Messages that the broker itself publishes: dead letters, and delayed messages that are due.

use alloc::boxed::Box;
use core::mem;

use super::death::{self, Death};
use super::message_route::dead_letter_route;
use super::{Destination, QueueId, Route, Vhosts};
use crate::host::manage::Discard;
use crate::marks::Mark;
use crate::message::{DELAY_HEADER, Draft, Message};
use crate::queue::{Admission, Reason, RoutingFailure};
use crate::wire::{Properties, Value};

/// A message on its way out of a queue.
struct Outgoing {
    /// `None` if it has nowhere to go.
    copy: Option<Draft>,
    reason: Reason,
    at_least_once: bool,
    /// The name of the queue, or of the delayed exchange.
    source: Box<str>,
}

impl Vhosts {
    /// Republishes what the queue has set aside, at most `budget` messages, counting them off.
    pub(super) fn republish(&mut self, id: QueueId, budget: &mut usize) {
        let mut route = mem::take(&mut self.route);
        while *budget > 0
            && !self.env.is_disk_behind()
            && let Some(outgoing) = self.next_outgoing(id)
        {
            // The cost of a copy is counted, so that large messages make for short slices.
            let copy_bytes = outgoing.copy.as_ref().map_or(0, Draft::memory_bytes);
            if !self.send_on(id, outgoing, &mut route) {
                break;
            }
            *budget = budget.saturating_sub(1 + copy_bytes / self.env.page_bytes * 16);
        }
        self.route = route;
    }

    fn next_outgoing(&mut self, id: QueueId) -> Option<Outgoing> {
        let hosted = self.queues.get_mut(id)?;
        let (vhost, source) = (&self.vhosts[hosted.vhost], hosted.queue.definition.name.clone());
        let (message, reason, settings) = hosted.queue.next_dead_letter(&mut self.env)?;
        let copy = match reason.death() {
            Some(reason) => {
                let death = Death { queue: &source, reason, time_s: self.clock.timestamp_s() };
                dead_letter_route(message, settings, (&vhost.name, vhost.rules), &mut self.settings)
                    .map(|route| death.letter(message, route, vhost.rules))
            }
            None => Some(without_delay(message)),
        };
        Some(Outgoing { copy, reason, at_least_once: settings.at_least_once, source })
    }

    /// Says `false` if the message must wait for memory.
    fn send_on(&mut self, id: QueueId, outgoing: Outgoing, route: &mut Route) -> bool {
        let Outgoing { copy, reason, at_least_once, source } = outgoing;
        let (vhost, death, testified) =
            (self.queues[id].vhost, reason.death(), self.env.testified());
        self.queues[id].queue.witness_republish(&mut self.env);
        let Some(mut copy) = copy else {
            self.change(id, |queue, env| {
                queue.count_dropped(death.expect("only a dead letter can lack a route"), 1);
                queue.finish_dead_letter(env);
            });
            return true;
        };
        let exchange = if death.is_some() { copy.view().exchange() } else { source.as_bytes() };
        route.clear();
        route.pending.extend(self.find_exchange(vhost, exchange).map(Destination::Exchange));
        self.follow_route(vhost, exchange.is_empty(), copy.view(), route);
        let (matched, rules) = (route.queues.len(), self.rules(vhost));
        route.queues.retain(|&target| {
            let queue = self.queue(target);
            death.is_none()
                || queue.is_delay_queue()
                || !death::is_cycle(copy.view(), &queue.definition.name, rules)
        });
        if self.hold(id, &route.queues) {
            self.env.recant(testified);
            return false;
        }
        let has_cycle = route.queues.len() < matched;
        if has_cycle {
            Mark::DeadLetterCycleBroken.hit();
        }
        let refuses = |&&id: &&QueueId| self.queue(id).admission(copy.view()) == Admission::Refuse;
        let refusals = route.queues.iter().filter(refuses).count();
        let is_taken = refusals < route.queues.len();
        let failure = |cause| RoutingFailure {
            cause,
            exchange: exchange.into(),
            routing_key: copy.view().routing_key().into(),
        };
        let cycle = has_cycle.then(|| failure(Discard::Cycle));
        let untaken = match (matched, refusals) {
            (0, _) => Some(failure(Discard::NoRoute)),
            // One that must arrive goes to all of its queues or to none, so that none gets it twice.
            (_, 1..) if at_least_once || !is_taken => Some(failure(Discard::TargetFull)),
            _ => None,
        };
        if at_least_once
            && let Some(failure) = untaken.clone().or(cycle.clone().filter(|_| !is_taken))
        {
            self.change(id, |queue, env| queue.hold_dead_letter(failure, env));
            return true;
        }
        self.enqueue(&mut copy, &route.queues);
        for failure in cycle.into_iter().chain(untaken) {
            self.queues[id].queue.count_dropped(failure.cause, 1);
            self.note_loss(id, failure.cause, 1, Some((&failure.exchange, &failure.routing_key)));
        }
        self.change(id, |queue, env| {
            death.filter(|_| is_taken).into_iter().for_each(|it| queue.count_dead_lettered(it));
            queue.finish_dead_letter(env);
        });
        true
    }
}

/// The delay is negated, as RabbitMQ's plugin does, so it shows and cannot apply again.
fn without_delay(message: Message) -> Draft {
    Mark::DelayEnded.hit();
    let properties = message.properties();
    let negated = Value::I64(-message.delay_ms().cast_signed());
    let headers = properties.headers.unwrap_or_default().replacing(DELAY_HEADER, Some(negated));
    let properties = Properties { headers: Some(headers.view()), ..properties };
    message.revised(message.exchange(), message.routing_key(), &properties, message.annotations())
}
