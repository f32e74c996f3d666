//! Looking at messages without taking them, and removing those that an operator has chosen.

use super::budget::{Budget, spend};
use super::publish::{self, Terms};
use super::queues::Queues;
use super::traced::Deliveries;
use super::unfinished::Unfinished;
use crate::host::manage::{Discard, LifeEvent, Party};
use crate::ids::QueueId;
use crate::log::Log;
use crate::message::Draft;
use crate::queue::{AckMode, Browsed, Cursor, Env, Found, Position, Queue, Walk};
use crate::topology::Topology;

/// What that touches. Its queue may be gone.
pub(crate) struct Browser<'a> {
    pub(super) id: QueueId,
    pub(super) topology: &'a Topology,
    pub(super) queues: &'a mut Queues,
    pub(super) log: &'a mut Log,
    pub(super) unfinished: &'a mut Unfinished,
    pub(super) budget: &'a mut Budget,
}

impl Browser<'_> {
    /// Shows `look` the message at a cursor, and moves the cursor on.
    pub fn browse<T>(self, cursor: &mut Cursor, look: impl FnOnce(Found) -> T) -> Browsed<T> {
        self.inspect(|queue, env| queue.browse(cursor, look, env))
    }

    /// Likewise, for a walk.
    pub fn walk<T>(self, walk: &mut Walk, look: impl FnOnce(Found) -> T) -> Browsed<T> {
        self.inspect(|queue, env| queue.walk(walk, look, env))
    }

    fn inspect<T>(self, f: impl FnOnce(&mut Queue, &mut Env) -> Browsed<T>) -> Browsed<T> {
        self.unfinished.finish_for(&[self.id], self.topology, self.queues, self.log);
        self.queues.inspect(self.id, self.log, f).unwrap_or(Browsed::End)
    }

    /// Purges the message that has just been shown. `by` has chosen that very message.
    pub fn purge(self, position: Position, by: Option<&Party>) {
        let reason = Discard::Purged;
        self.note(position, || match by {
            Some(by) => LifeEvent::Deleted { by: by.clone().into() },
            None => LifeEvent::Dropped { reason },
        });
        self.queues.change(self.id, self.log, |queue, env| {
            queue.counts.add_dropped(reason, 1);
            queue.remove_browsed(position, env);
        });
    }

    /// Removes the message that has just been shown, as a get and an ack by `by` would.
    pub fn ack(self, position: Position, by: &Party) {
        if let Some(deliveries) = Deliveries::of(self.id, self.topology, self.queues)
            && let Some(delivery) = self.queues.get(self.id).and_then(|it| it.delivery_at(position))
        {
            deliveries.note(delivery, by.clone(), None, AckMode::Manual);
        }
        self.note(position, || LifeEvent::Acked);
        self.queues.change(self.id, self.log, |queue, env| {
            queue.counts.traffic.got += 1;
            queue.counts.traffic.acked += 1;
            queue.remove_browsed(position, env);
        });
    }

    /// Puts `copy` into `target` in place of the message that has just been shown. Says whether there
    /// was room. Both happen within one input, so a crash keeps both or neither.
    pub fn move_to(self, target: QueueId, position: Position, mut copy: Draft, by: &Party) -> bool {
        self.unfinished.finish_for(&[target], self.topology, self.queues, self.log);
        if !self.queues.get(target).is_some_and(|it| it.has_room_for(copy.view())) {
            return false;
        }
        let to = &self.topology.queue(target).definition.name;
        self.note(position, || LifeEvent::Moved { by: by.clone().into(), to: to.clone() });
        copy.forget_past_routes();
        let receipt = publish::enqueue(self.queues, self.log, &mut copy, &[target], Terms::MOVED);
        assert!(receipt.is_accepted(), "a queue with room takes a message");
        spend(&mut self.budget.sessions, receipt.cost);
        self.queues.change(self.id, self.log, |queue, env| queue.remove_browsed(position, env));
        true
    }

    fn note(&self, position: Position, event: impl FnOnce() -> LifeEvent) {
        if let Some((tracer, queue)) = self.queues.tracer_of(self.id).zip(self.queues.get(self.id))
        {
            tracer.note_at(position.0, queue.delivery_at(position).map(|it| it.message), event());
        }
    }
}
