//! Taking a message out of its queue without a delivery: into the dead letters, or for good.

use super::backlog::Backlog;
use super::counts::Counts;
use super::delivery::Position;
use super::env::Env;
use super::feature::dead_letter::DeadLetters;
use super::reason::Reason;
use crate::host::QueueEvent;
use crate::host::manage::LifeEvent;

/// What dropping a message counts for in a budget. No full socket ever ends a run of drops, so
/// only short slices keep them from stalling other clients.
pub(super) const DROP_COST: usize = 4;

/// The parts of a queue that a discard changes. Features that discard messages are lent this.
pub(super) struct Discarder<'a> {
    pub backlog: &'a mut Backlog,
    pub counts: &'a mut Counts,
    pub dead_letters: Option<&'a mut DeadLetters>,
    /// RabbitMQ's quorum queues look at the TTL before the length, and its classic ones after.
    pub checks_ttl_first: bool,
}

impl Discarder<'_> {
    /// Sets a taken message aside for dead-lettering, or forgets it if the queue has no such route.
    pub fn discard(&mut self, position: Position, reason: Reason, env: &mut Env) {
        self.counts.traffic.discarded += 1;
        if let Some(dead_letters) = &mut self.dead_letters {
            dead_letters.add(position, reason, self.backlog, env);
        } else {
            let reason = reason.death().expect("a delay queue republishes");
            self.counts.add_dropped(reason, 1);
            if let Some(tracer) = env.tracer {
                let message = self.backlog.delivery(position).map(|it| it.message);
                tracer.note_at(position.0, message, LifeEvent::Dropped { reason });
            }
            self.backlog.settle(position, env);
        }
    }

    /// Discards a ready message, unless that must wait for a read or for other dead letters. Says
    /// whether it has.
    pub fn discard_ready(&mut self, position: Position, reason: Reason, env: &mut Env) -> bool {
        let info = self.backlog.fetch(position, env).filter(|_| !self.is_congested(env));
        let Some(info) = info else { return false };
        let has_expired =
            self.checks_ttl_first && self.backlog.is_undeliverable(position, env.now_ms);
        let reason = if has_expired { Reason::Expired } else { reason };
        env.trace
            .emit(|| if reason == Reason::Expired { QueueEvent::Expire } else { QueueEvent::Trim });
        let ready_pages = self.backlog.ready_pages.len();
        self.backlog.take(position, info);
        self.discard(position, reason, env);
        if self.backlog.ready_pages.len() < ready_pages {
            self.backlog.read_ahead(env);
        }
        true
    }

    /// Whether the queue must republish some dead letters before it discards more.
    pub fn is_congested(&self, env: &Env) -> bool {
        self.dead_letters.as_ref().is_some_and(|it| it.is_congested(env))
    }

    /// While its dead letters are paused, a queue adds to them only to serve a consumer or to keep
    /// its length, since the list of them takes memory too.
    pub fn is_paused(&self) -> bool {
        self.dead_letters.as_ref().is_some_and(|it| it.is_paused())
    }
}
