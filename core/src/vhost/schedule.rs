//! Which queues have work to do, now or later, and every change that can give them some.

use alloc::collections::{BTreeSet, VecDeque};
use core::mem;

use slotmap::SecondaryMap;

use super::{QueueId, Vhosts};
use crate::host::QueueEvent;
use crate::host::manage::Discard;
use crate::marks::Mark;
use crate::queue::{
    Browsed, ConsumerId, Cursor, Delivery, Env, Found, Handover, NEVER, Outcome, Outlets, Position,
    Queue,
};
use crate::time::{Now, Timers};

/// How many messages one queue moves before the next has its turn.
const QUANTUM_MESSAGES: usize = 256;

/// What keeps a get from being answered.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum GetWait {
    /// More messages must be dropped first than one turn allows.
    Tick,
    /// A read or a write, which is under way.
    Disk,
}

#[derive(Debug, Default)]
pub(super) struct RunQueue {
    /// Queues in the order in which they became runnable, each at most once.
    order: VecDeque<QueueId>,
    members: SecondaryMap<QueueId, ()>,
    /// A queue with a length limit has grown. What it does with the next publish depends on
    /// whether it has been pumped.
    pub is_urgent: bool,
    /// Queues with messages to republish, while the disk is behind.
    deferred: BTreeSet<QueueId>,
    pub timers: Timers<QueueId>,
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
    /// Changes a queue, if it still exists, and schedules its next work. Every change goes
    /// through here, so none can forget a wake-up or a timer.
    #[inline]
    pub(super) fn change<T>(
        &mut self,
        id: QueueId,
        f: impl FnOnce(&mut Queue, &mut Env) -> T,
    ) -> Option<T> {
        let hosted = self.queues.get_mut(id)?;
        let result = f(&mut hosted.queue, &mut self.env);
        self.is_changed = true;
        if !self.env.wanted.is_empty() {
            self.pager.file(id, &mut self.env.wanted);
        }
        // A queue that is runnable comes through here again at the end of its turn.
        if self.runnable.members.contains_key(id) {
            return Some(result);
        }
        match hosted.queue.next_work_ms() {
            NEVER => {}
            work_ms if work_ms <= self.env.now_ms => self.runnable.push(id),
            work_ms => self.runnable.timers.ring_by(id, &mut hosted.alarm, work_ms),
        }
        Some(result)
    }

    /// Like [`change`](Self::change), for a question that is asked again at each answer of the
    /// disk. If asking called for a checkpoint, one checkpoint would bring the next.
    fn consult<T>(&mut self, id: QueueId, f: impl FnOnce(&mut Queue, &mut Env) -> T) -> Option<T> {
        let was_changed = self.is_changed;
        let result = self.change(id, f);
        self.is_changed = was_changed;
        result
    }

    #[inline]
    pub fn set_time(&mut self, now: Now) {
        self.clock.set(now);
        self.read_clock();
    }

    #[inline]
    pub(super) fn read_clock(&mut self) {
        self.env.now_ms = self.clock.now_ms().min(NEVER / 2);
    }

    /// The time by the clock of queues.
    pub fn now_ms(&self) -> u64 {
        self.env.now_ms
    }

    pub fn is_disk_behind(&self) -> bool {
        self.env.is_disk_behind()
    }

    pub(super) fn next_timer_ms(&self) -> Option<u64> {
        Some(self.clock.wake_ms(self.runnable.timers.next_ms()?))
    }

    /// Moves the queues' clock on by `limit_ms`, or only to their next deadline. Returns how far, or
    /// `None` while what is due already has not all happened.
    pub fn skip_ahead(&mut self, limit_ms: u64) -> Option<u64> {
        if self.has_work() || !self.pager.is_idle() || !self.runnable.deferred.is_empty() {
            return None;
        }
        let step_ms = self
            .runnable
            .timers
            .next_ms()
            .map_or(limit_ms, |ms| ms.saturating_sub(self.env.now_ms).min(limit_ms));
        self.witness_skip(step_ms);
        self.clock.skip(step_ms);
        self.read_clock();
        self.wake_queues();
        Some(step_ms)
    }

    /// Makes the queues runnable whose time has come, or that waited for disk or memory.
    pub fn wake_queues(&mut self) {
        self.end_holds();
        while let Some(id) = self.runnable.timers.due(self.env.now_ms) {
            self.runnable.timers.clear(id, &mut self.queues[id].alarm);
            self.change(id, |_, _| ());
        }
        if !self.runnable.deferred.is_empty() && !self.env.is_disk_behind() {
            for id in mem::take(&mut self.runnable.deferred) {
                self.change(id, |_, _| ());
            }
        }
    }

    /// Ends the deliveries of `count` consecutive messages.
    #[inline]
    pub fn settle(&mut self, id: QueueId, first: Position, count: u64, outcome: Outcome) {
        let lost = self.change(id, |queue, env| {
            let before = queue.dropped_by_default_limit();
            queue.settle(first, count, outcome, env);
            queue.dropped_by_default_limit() - before
        });
        match lost {
            None => Mark::SettledAfterQueueDeleted.hit(),
            Some(0) => {}
            Some(count) => self.note_loss(id, Discard::DeliveryLimit, count, None),
        }
    }

    pub fn wake(&mut self, id: QueueId, consumer: ConsumerId) {
        self.change(id, |queue, _| queue.wake(consumer));
    }

    /// Shows `look` the message at a cursor, and moves the cursor on.
    pub fn browse<T>(
        &mut self,
        id: QueueId,
        cursor: &mut Cursor,
        look: impl FnOnce(Found) -> T,
    ) -> Browsed<T> {
        self.witness_turn(id);
        self.consult(id, |queue, env| queue.browse(cursor, look, env)).unwrap_or(Browsed::End)
    }

    /// Removes a message that [`browse`](Self::browse) has just shown. Unless it has been copied
    /// elsewhere, there is a `reason`.
    pub fn withdraw(&mut self, id: QueueId, position: Position, reason: Option<Discard>) {
        self.change(id, |queue, env| {
            reason.into_iter().for_each(|it| queue.count_dropped(it, 1));
            queue.withdraw(position, env);
        });
    }

    /// Clears the way for a [`get`](Self::get), and says what that must still wait for.
    pub fn prepare_get(&mut self, id: QueueId) -> Option<GetWait> {
        self.witness_turn(id);
        let mut budget = QUANTUM_MESSAGES;
        let is_ready = self.consult(id, |queue, env| queue.prepare_get(&mut budget, env))?;
        self.is_changed |= budget < QUANTUM_MESSAGES;
        (!is_ready).then_some(if budget == 0 { GetWait::Tick } else { GetWait::Disk })
    }

    /// Gives the next message to `receive`, and says whether there was one.
    pub fn get(&mut self, id: QueueId, receive: impl FnOnce(Delivery) -> Handover) -> bool {
        self.change(id, |queue, env| queue.get(receive, env)) == Some(true)
    }

    /// Before recovery is complete, and after the stop is on record, queues stand still.
    #[inline]
    pub fn has_work(&self) -> bool {
        (!self.runnable.order.is_empty() || !self.orphans.is_empty()) && self.is_ready()
    }

    #[inline]
    pub fn has_urgent_work(&self) -> bool {
        self.runnable.is_urgent
    }

    /// Lets runnable queues work in turn, until they are done or `budget` messages are spent.
    pub fn pump(&mut self, outlets: &mut impl Outlets, budget: &mut usize) {
        self.runnable.is_urgent = false;
        while *budget > 0
            && self.is_ready()
            && let Some(id) = self.runnable.pop()
        {
            let quantum = QUANTUM_MESSAGES.min(*budget);
            *budget -= self.take_turn(id, outlets, quantum).min(quantum);
        }
        if *budget == 0 && !self.runnable.order.is_empty() {
            Mark::PumpSliceEnded.hit();
        }
    }

    /// Returns its cost in messages. A turn that only finds the disk behind is free, or a get that
    /// waits on that queue could use up every slice.
    fn take_turn(&mut self, id: QueueId, outlets: &mut impl Outlets, quantum: usize) -> usize {
        self.witness_turn(id);
        let Some(hosted) = self.queues.get_mut(id) else { return 0 };
        let (mut own, mut republished) = (quantum, quantum);
        if hosted.queue.lease_ends_ms().is_some_and(|ends_ms| ends_ms <= self.env.now_ms) {
            Mark::QueueExpired.hit();
            hosted.queue.witness(QueueEvent::DeleteUnused, &mut self.env);
            let count = hosted.queue.undelivered_messages();
            self.note_loss(id, Discard::QueueExpired, count, None);
            self.remove_queue_as(id, Discard::QueueExpired);
            return 1;
        }
        hosted.queue.pump(outlets, &mut own, &mut self.env);
        if hosted.queue.republishes() {
            // The reads that this queue wants must be filed under its id before others change.
            self.pager.file(id, &mut self.env.wanted);
            self.republish(id, &mut republished);
        }
        let moved = quantum - own.min(republished);
        if moved == 0 && self.env.is_disk_behind() && self.queue(id).republishes() {
            Mark::DeadLettersDeferred.hit();
            self.pager.file(id, &mut self.env.wanted);
            self.runnable.deferred.insert(id);
            return 0;
        }
        self.change(id, |_, _| ());
        moved.max(1)
    }
}
