//! Giving queues their turns: deliveries, expiry and dead letters, in slices.

use super::changes::PendingEvent;
use super::publish::{self, Terms};
use super::republish::Republisher;
use super::traced::{Deliveries, TracedReceivers};
use super::wait::Wait;
use super::{Engine, spend};
use crate::host::manage::{Discard, EVENT_EXCHANGE, Party, TRACE_EXCHANGE};
use crate::host::{Event, QueueEvent, TraceEvent};
use crate::ids::{ConsumerId, QueueId, VhostId};
use crate::marks::Mark;
use crate::message::Draft;
use crate::queue::{AckMode, Delivery, Receivers};
use crate::steps;
use crate::tracing::PendingCopy;

/// How many messages one queue moves before the next has its turn.
const TURN_MESSAGES: usize = 256;
/// What deleting a queue counts for, in messages.
const DELETE_COST: usize = 4;
/// What making and routing an event counts for in a budget.
const EVENT_COST: usize = 16;

impl Engine {
    /// Before recovery is complete, and after the stop is on record, queues get no turns.
    #[inline]
    pub fn has_work(&self) -> bool {
        self.queues.has_work() && self.log.is_serving()
    }

    /// Whether anything is left for the next input, other than storage's upkeep.
    #[inline]
    pub fn wants_tick(&self) -> bool {
        (self.queues.has_work() || self.has_unfinished()) && self.log.is_serving()
            || self.can_publish_event()
            || self.can_publish_copy()
    }

    #[inline]
    pub fn can_publish_event(&self) -> bool {
        self.changes.next_event().is_some_and(|event| self.can_publish(event.size_bytes()))
    }

    #[inline]
    pub fn can_publish_copy(&self) -> bool {
        self.queues.tracer.next_copy_bytes().is_some_and(|size_bytes| self.can_publish(size_bytes))
    }

    /// The broker's own messages wait as publishers do, and for what may have locked their queues.
    fn can_publish(&self, size_bytes: usize) -> bool {
        self.log.is_serving() && !self.is_busy() && self.publish_block(size_bytes, false).is_none()
    }

    /// Publishes copies to the trace exchanges until a queue must have its turn, or the budget is
    /// spent. Says whether there were any.
    pub fn publish_copies(&mut self) -> bool {
        let mut has_published = false;
        while self.budget.copies > 0 && !self.has_urgent_work() && self.can_publish_copy() {
            let (PendingCopy { vhost, draft }, dropped) =
                self.queues.tracer.take_copy().expect("one is ready");
            if dropped > 0 {
                self.notices.log(Event::TraceCopiesDropped { count: dropped });
            }
            self.trace.emit(|| TraceEvent::TraceCopy {
                vhost: (*self.topology.vhost(vhost).name).into(),
                routing_key: draft.view().routing_key().into(),
                properties: draft.view().raw_properties().into(),
                body: draft.view().body().into(),
            });
            let cost = self.publish_own(TRACE_EXCHANGE, vhost, draft);
            spend(&mut self.budget.copies, cost);
            has_published = true;
        }
        has_published
    }

    /// Publishes events until a queue must have its turn, or the budget is spent. Says whether there
    /// were any.
    pub fn publish_events(&mut self) -> bool {
        let before = self.changes.pending_events();
        while self.budget.requests > 0 && !self.has_urgent_work() && self.can_publish_event() {
            let event = self.changes.take_event(&mut self.notices).expect("one is ready");
            self.publish_event(&event);
        }
        self.changes.pending_events() < before
    }

    fn publish_event(&mut self, event: &PendingEvent) {
        spend(&mut self.budget.requests, EVENT_COST);
        let Some(vhost) = self.changes.listened_vhost(&self.topology) else { return };
        let (routing_key, properties) = (event.routing_key, event.properties());
        self.trace.emit(|| TraceEvent::Event { routing_key, properties: properties.encode() });
        let draft = Draft::of(EVENT_EXCHANGE.as_bytes(), routing_key.as_bytes(), &properties, &[]);
        let cost = self.publish_own(EVENT_EXCHANGE, vhost, draft);
        spend(&mut self.budget.requests, cost);
    }

    /// Returns the cost.
    fn publish_own(&mut self, exchange: &str, vhost: VhostId, mut draft: Draft) -> usize {
        let Self { topology, queues, log, route, trace, .. } = self;
        route.find_from(exchange.as_bytes(), topology, vhost, draft.view(), trace);
        route.note_turns(&mut draft);
        publish::enqueue(queues, log, &mut draft, &route.queues, Terms::BY_BROKER).cost
    }

    /// Whether queues must have their turns before the next publish.
    #[inline]
    pub fn has_urgent_work(&self) -> bool {
        self.queues.scheduler.is_urgent
    }

    /// Whether a queue has put off its dead letters because the disk was behind.
    #[inline]
    pub fn has_deferred_queues(&self) -> bool {
        self.queues.scheduler.has_deferred()
    }

    /// A consumer whose queue has been deleted, and whose client is yet to be told.
    #[inline]
    pub fn pop_orphan(&mut self) -> Option<ConsumerId> {
        self.queues.pop_orphan()
    }

    /// Makes the queues runnable whose time has come, or that waited for disk or memory.
    #[inline]
    pub fn wake_queues(&mut self) {
        self.paused.resume(&mut self.queues, &mut self.log);
        self.queues.wake_due(&mut self.log);
    }

    /// Lets runnable queues work in turn, until they are done or `budget` messages are spent.
    pub fn pump(&mut self, receivers: &mut impl Receivers, budget: &mut usize) {
        self.queues.scheduler.is_urgent = false;
        while *budget > 0
            && self.log.is_serving()
            && let Some(id) = self.queues.scheduler.pop_runnable()
        {
            let limit = TURN_MESSAGES.min(*budget);
            steps::count(1);
            *budget = budget.saturating_sub(self.take_turn(id, receivers, limit));
        }
        if *budget == 0 && self.queues.scheduler.has_runnable() {
            Mark::PumpSliceEnded.hit();
        }
    }

    /// Returns its cost in messages. A turn that only finds the disk behind is free, or a get that
    /// waits on that queue could use up every slice.
    fn take_turn(&mut self, id: QueueId, receivers: &mut impl Receivers, limit: usize) -> usize {
        if self.has_unfinished() {
            // A locked queue is planned again by its commit.
            if self.is_locked(id) || self.is_being_deleted(id) {
                return 1;
            }
            self.finish_for(&[id]);
        }
        let Some(queue) = self.queues.get(id) else { return 0 };
        if queue.has_expired(self.queues.now_ms()) {
            self.delete_expired_queue(id, queue.undelivered_messages());
            return DELETE_COST;
        }
        // Each return plans it again.
        if self.returns.is_awaiting(id) {
            Mark::QueueAwaitedReturns.hit();
            return 1;
        }
        let republishes = queue.dead_letters().is_some();
        let (mut own_left, mut republished) = (limit, 0);
        let deliveries = Deliveries::of(id, &self.topology, &self.queues);
        let receivers = &mut TracedReceivers { receivers, deliveries };
        self.queues.change_unscheduled(id, &mut self.log, |queue, env| {
            queue.pump(receivers, &mut own_left, env)
        });
        if republishes {
            let Self {
                settings,
                topology,
                queues,
                log,
                notices,
                paused,
                unfinished,
                route,
                trace,
                ..
            } = self;
            republished = Republisher {
                settings,
                topology,
                queues,
                log,
                notices,
                paused,
                unfinished,
                route,
                trace,
            }
            .run(id, limit);
        }
        if own_left < limit {
            self.queues.note_change();
        }
        let moved = republished.max(limit - own_left);
        if self.unfinished.commit.as_ref().is_some_and(|it| it.waiting.last() == Some(&id))
            && moved == 0
        {
            return 1;
        } else if moved == 0 && republishes && self.log.is_behind() {
            Mark::DeadLettersDeferred.hit();
            self.queues.scheduler.defer(id);
            return 0;
        } else if moved == 0 && republishes && self.queue(id).is_congested_by_read() {
            // The end of that read plans it again.
            return 1;
        }
        self.queues.plan(id, &mut self.log);
        moved.max(1)
    }

    fn delete_expired_queue(&mut self, id: QueueId, messages: u64) {
        Mark::QueueExpired.hit();
        self.queues.change_unscheduled(id, &mut self.log, |_, env| {
            env.trace.emit(|| QueueEvent::DeleteUnused)
        });
        self.notices.note_dropped(&self.topology, id, Discard::QueueExpired, messages, None);
        self.edit().remove_queue(id, Discard::QueueExpired);
    }

    /// Does what must come before a [`get`](Self::get), and says what that must still wait for. The
    /// queue must exist.
    pub fn prepare_get(&mut self, id: QueueId) -> Option<Wait> {
        if self.is_locked(id) || self.returns.is_awaiting(id) {
            return Some(Wait::Tick);
        }
        self.finish_for(&[id]);
        let mut budget = TURN_MESSAGES;
        let wait = self
            .queues
            .inspect(id, &mut self.log, |queue, env| {
                if queue.prepare_get(&mut budget, env) {
                    None
                } else if budget == 0 {
                    Some(Wait::Tick)
                } else if !queue.dead_letters().is_some_and(|it| it.is_congested(env)) {
                    Some(Wait::Read(id))
                } else if env.log.is_behind() {
                    Some(Wait::DiskBacklog)
                } else {
                    Some(if queue.is_congested_by_read() { Wait::Read(id) } else { Wait::Tick })
                }
            })
            .expect("the queue exists");
        if budget < TURN_MESSAGES {
            self.queues.note_change();
        }
        wait
    }

    /// Gives the next message to `receive`, and says whether there was one.
    pub fn get(
        &mut self,
        id: QueueId,
        by: impl FnOnce() -> Party,
        receive: impl FnOnce(Delivery) -> AckMode,
    ) -> bool {
        let deliveries = Deliveries::of(id, &self.topology, &self.queues).map(|it| (it, by()));
        let receive = |delivery: Delivery| {
            let ack_mode = receive(delivery);
            deliveries.into_iter().for_each(|(it, by)| it.note(delivery, by, None, ack_mode));
            ack_mode
        };
        self.queues.change(id, &mut self.log, |queue, env| queue.get(receive, env)) == Some(true)
    }

    /// A get for a management request. No frame shows it, so the trace does.
    pub fn take(
        &mut self,
        id: QueueId,
        by: &Party,
        receive: impl FnOnce(Delivery) -> AckMode,
    ) -> bool {
        if self.queue(id).ready_messages() > 0 && !self.queue(id).is_paused() {
            self.queues.change_unscheduled(id, &mut self.log, |_, env| {
                env.trace.emit(|| QueueEvent::Take)
            });
        }
        self.get(id, || by.clone(), receive)
    }

    /// Moves the queues' clock on by `limit_ms`, or only to their next deadline. Returns how far, or
    /// `None` while what is due already has not all happened.
    pub fn skip_ahead(&mut self, limit_ms: u64) -> Option<u64> {
        let queues = &self.queues;
        if self.wants_tick() || !self.page_in.is_idle(queues) || queues.scheduler.has_deferred() {
            return None;
        }
        let next_ms = queues.scheduler.next_timer_ms();
        let step_ms =
            next_ms.map_or(limit_ms, |ms| ms.saturating_sub(queues.now_ms()).min(limit_ms));
        self.trace.emit(|| TraceEvent::Skip(step_ms));
        self.queues.change_clock(|clock| clock.skip(step_ms));
        self.wake_queues();
        Some(step_ms)
    }
}
