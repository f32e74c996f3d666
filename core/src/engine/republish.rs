//! Messages that the broker itself publishes: dead letters, and delayed messages that are due.

use alloc::boxed::Box;

use super::death::{self, Death};
use super::duplicates;
use super::message_route::dead_letter_route;
use super::notices::Notices;
use super::paused::PausedQueues;
use super::publish::{self, Terms};
use super::queues::Queues;
use super::traced;
use super::unfinished::Unfinished;
use crate::access::Settings;
use crate::host::manage::{Discard, LifeEvent};
use crate::ids::QueueId;
use crate::log::Log;
use crate::marks::Mark;
use crate::message::{DELAY_HEADER, Draft, Message};
use crate::queue::{Admission, Reason, RoutingFailure};
use crate::topology::{Route, Topology};
use crate::trace::Trace;
use crate::wire::{Properties, Value};

/// What making and routing the copy of a small message counts for, in deliveries.
const REPUBLISH_COST: usize = 4;

/// A message on its way out of a queue.
struct Outgoing {
    /// `None` if it has nowhere to go.
    copy: Option<Draft>,
    reason: Reason,
    at_least_once: bool,
    /// The name of the queue, or of the delayed exchange.
    source: Box<str>,
}

impl Outgoing {
    fn exchange<'a>(&'a self, copy: &'a Draft) -> &'a [u8] {
        if self.reason == Reason::Due { self.source.as_bytes() } else { copy.view().exchange() }
    }
}

/// What republishing touches.
pub(super) struct Republisher<'a> {
    /// A message that names its own route needs its publisher's permissions.
    pub settings: &'a mut Settings,
    pub topology: &'a mut Topology,
    pub queues: &'a mut Queues,
    pub log: &'a mut Log,
    pub notices: &'a mut Notices,
    pub paused: &'a mut PausedQueues,
    pub unfinished: &'a mut Unfinished,
    pub route: &'a mut Route,
    pub trace: &'a Trace,
}

impl Republisher<'_> {
    /// Republishes what the queue has set aside until that has cost `budget` messages, and returns
    /// the cost.
    pub fn run(&mut self, id: QueueId, budget: usize) -> usize {
        let mut cost = 0;
        while cost < budget
            && !self.log.is_behind()
            && let Some(outgoing) = self.next_outgoing(id)
        {
            // Large messages and wide fanouts make for short slices.
            let copy_bytes = outgoing.copy.as_ref().map_or(0, Draft::memory_bytes);
            self.route.queues.clear();
            if self.waits_for_commit(id, &outgoing) || !self.send(id, outgoing) {
                break;
            }
            cost += REPUBLISH_COST
                + copy_bytes / self.queues.memory().page_bytes * 16
                + self.route.queues.len() / 4;
        }
        cost
    }

    /// Whether the message would go to a locked queue. Its own is then planned again by that commit.
    fn waits_for_commit(&mut self, id: QueueId, outgoing: &Outgoing) -> bool {
        let (Some(commit), Some(copy)) = (&mut self.unfinished.commit, &outgoing.copy) else {
            return false;
        };
        let vhost = self.topology.queue(id).vhost;
        self.route.try_from(outgoing.exchange(copy), self.topology, vhost, copy.view());
        let must_wait = self.route.queues.iter().any(|target| commit.locked.contains(target));
        commit.waiting.extend(must_wait.then_some(id));
        must_wait
    }

    fn next_outgoing(&mut self, id: QueueId) -> Option<Outgoing> {
        let (entry, time_s) = (self.topology.queue(id), self.queues.clock().timestamp_s());
        let (vhost, source) = (self.topology.vhost(entry.vhost), &entry.definition.name);
        self.queues.change_unscheduled(id, self.log, |queue, env| {
            let (message, reason, dead_letters) = queue.next_dead_letter(env)?;
            let copy = match reason.death() {
                Some(reason) => {
                    let death = Death { queue: source, reason, time_s };
                    dead_letter_route(
                        message,
                        dead_letters,
                        (&vhost.name, vhost.rules),
                        self.settings,
                    )
                    .map(|route| death.letter(message, route, vhost.rules))
                }
                None => Some(without_delay(message)),
            };
            let at_least_once = dead_letters.at_least_once;
            Some(Outgoing { copy, reason, at_least_once, source: source.clone() })
        })?
    }

    /// Says `false` if the message must wait for memory.
    fn send(&mut self, id: QueueId, outgoing: Outgoing) -> bool {
        let Self { topology, queues, log, route, trace, .. } = self;
        let Outgoing { copy, reason, at_least_once, source } = outgoing;
        let (vhost, death, traced) = (topology.queue(id).vhost, reason.death(), trace.position());
        queues.change_unscheduled(id, log, |queue, env| {
            env.trace.emit(|| queue.next_dead_letter_event())
        });
        let Some(mut copy) = copy else {
            let reason = death.expect("only a dead letter can lack a route");
            note_step(id, queues, || LifeEvent::Dropped { reason });
            queues.change(id, log, |queue, env| {
                queue.counts.add_dropped(reason, 1);
                queue.finish_dead_letter(env);
            });
            return true;
        };
        let exchange = if death.is_some() { copy.view().exchange() } else { source.as_bytes() };
        route.find_from(exchange, topology, vhost, copy.view(), trace);
        self.unfinished.finish_for(&route.queues, topology, queues, log);
        let (matched, rules) = (route.queues.len(), topology.vhost(vhost).rules);
        route.queues.retain(|&target| {
            let target = topology.queue(target);
            death.is_none()
                || target.is_delay_queue
                || !death::is_cycle(copy.view(), &target.definition.name, rules)
        });
        if self.paused.pause_if_needed(id, &route.queues, queues, log) {
            trace.discard_from(traced);
            return false;
        }
        let has_cycle = route.queues.len() < matched;
        if has_cycle {
            Mark::DeadLetterCycleBroken.hit();
        }
        let admissions =
            route.queues.iter().filter_map(|&id| Some(queues.get(id)?.admission(copy.view())));
        let refusals = admissions.filter(|&it| it == Admission::Refuse).count();
        let is_taken = refusals < route.queues.len();
        let failure = |cause| RoutingFailure {
            cause,
            exchange: exchange.into(),
            routing_key: copy.view().routing_key().into(),
        };
        let cycle = has_cycle.then(|| failure(Discard::Cycle));
        let mut untaken = match (matched, refusals) {
            (0, _) => Some(failure(Discard::NoRoute)),
            // One that must arrive goes to all of its queues or to none, so that none gets it twice.
            (_, 1..) if at_least_once || !is_taken => Some(failure(Discard::TargetFull)),
            _ => None,
        };
        if at_least_once
            && let Some(failure) = untaken.clone().or(cycle.clone().filter(|_| !is_taken))
        {
            note_step(id, queues, || LifeEvent::Held { cause: failure.cause });
            queues.inspect(id, log, |queue, env| queue.hold_dead_letter(failure, env));
            return true;
        }
        note_step(id, queues, || {
            let route = traced::routing(topology, exchange, copy.view(), &route.queues);
            match death {
                Some(reason) => LifeEvent::DeadLettered { reason, route },
                None => LifeEvent::Released { route },
            }
        });
        route.note_turns(&mut copy);
        if death.is_some() || copy.view().annotations().recent_deaths > 0 {
            publish::enqueue(queues, log, &mut copy, &route.queues, Terms::BY_BROKER);
        } else {
            // The delayed exchange has looked up the key when it took the message.
            let mut passage = route.passage();
            passage.iter_mut().for_each(|it| it.deduplicating.retain(|&id| id != it.start));
            let (parts, targets) = ((&mut **topology, &mut **queues, &mut **log), &route.queues);
            let receipt =
                duplicates::enqueue(parts, &mut copy, passage.as_ref(), targets, Terms::PUBLISHED);
            // A duplicate never got as far as the full queue.
            untaken.take_if(|it| it.cause == Discard::TargetFull && receipt.is_accepted());
        }
        for failure in cycle.iter().chain(&untaken) {
            note_step(id, queues, || LifeEvent::Dropped { reason: failure.cause });
        }
        queues.change(id, log, |queue, env| {
            for RoutingFailure { cause, exchange, routing_key } in cycle.into_iter().chain(untaken)
            {
                queue.counts.add_dropped(cause, 1);
                self.notices.note_dropped(topology, id, cause, 1, Some((&exchange, &routing_key)));
            }
            death
                .filter(|_| is_taken)
                .into_iter()
                .for_each(|it| queue.counts.add_dead_lettered(it));
            queue.finish_dead_letter(env);
        });
        true
    }
}

/// Notes what becomes of the message that a queue is republishing, if that is traced.
fn note_step(id: QueueId, queues: &Queues, event: impl FnOnce() -> LifeEvent) {
    if let Some((tracer, queue)) = queues.tracer_of(id).zip(queues.get(id)) {
        queue.trace_dead_letter(event(), tracer);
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
