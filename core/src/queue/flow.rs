//! How messages leave a queue of its own accord: delivery, overflow and expiry, in that order.

use super::backlog::Position;
use super::content::NEVER;
use super::dead_letter::{DeadLetters, Reason};
use super::{Delivery, Env, Handover, Outlets, Queue, QueueType};
use crate::host::Deed;
use crate::marks::Mark;

/// What dropping a message counts for in a budget. No full socket ever ends a run of drops, so
/// only short slices keep them from stalling other clients.
const DROP_COST: usize = 4;

impl Queue {
    /// Does what is due, moving at most `budget` messages and counting them off.
    ///
    /// Consumers come first, so that a TTL or a length limit of zero still feeds one that is ready.
    pub fn pump(&mut self, outlets: &mut impl Outlets, budget: &mut usize, env: &mut Env) {
        self.release_due(budget, env);
        let is_trimming = self.feature(|it| it.limit.as_ref()).is_some_and(|it| it.is_trimming);
        if !is_trimming || self.overflow(budget, env) {
            self.deliver(outlets, budget, env);
        }
        if *budget > 0 && self.overflow(budget, env) && !self.are_dead_letters_paused() {
            self.expire(budget, env);
        }
    }

    /// Clears the way for a `basic.get`. Says whether the next message, if any, can go now.
    pub fn prepare_get(&mut self, budget: &mut usize, env: &mut Env) -> bool {
        self.witness(Deed::Poll, env);
        self.renew_lease(env);
        self.release_due(budget, env);
        self.overflow(budget, env)
            && self.expire(budget, env)
            && self.backlog.head().is_none_or(|head| self.backlog.fetch(head, env).is_some())
    }

    fn deliver(&mut self, outlets: &mut impl Outlets, budget: &mut usize, env: &mut Env) {
        while *budget > 0
            && let Some(consumer) = self.consumers.front()
            && self.backlog.ready.count > 0
        {
            let is_done = if self.backlog.has_deadlines
                && let Some(head) = self.backlog.head()
                && self.backlog.is_too_late_to_deliver(head, env.now_ms)
            {
                self.drop_ready(head, Reason::Expired, env)
            } else if outlets.has_room(consumer) {
                outlets.hear(env);
                let Some(handover) = self.hand_over(|it| outlets.deliver(consumer, it), env) else {
                    break;
                };
                match handover {
                    Handover::Final => self.traffic.delivered_no_ack += 1,
                    Handover::AwaitsAck => self.traffic.delivered += 1,
                }
                self.consumers.rotate();
                true
            } else {
                Mark::ConsumerParked.hit();
                self.consumers.park_front();
                continue;
            };
            if !is_done {
                break;
            }
            *budget -= 1;
        }
        if self.consumers.len() > 0 {
            self.backlog.read_ahead(env);
        }
    }

    /// Gives the next message to `receive`, and says whether there was one.
    pub fn get(&mut self, receive: impl FnOnce(Delivery) -> Handover, env: &mut Env) -> bool {
        match self.hand_over(receive, env) {
            Some(Handover::Final) => self.traffic.got_no_ack += 1,
            Some(Handover::AwaitsAck) => self.traffic.got += 1,
            None => return false,
        }
        true
    }

    #[inline]
    fn hand_over(
        &mut self,
        receive: impl FnOnce(Delivery) -> Handover,
        env: &mut Env,
    ) -> Option<Handover> {
        let shows_count = self.features.as_ref().is_some_and(|it| it.shows_count());
        let receive = |delivery: Delivery| {
            self.traffic.redelivered += u64::from(delivery.redelivered);
            receive(Delivery { count: if shows_count { delivery.count } else { 0 }, ..delivery })
        };
        self.backlog.hand_over(receive, env)
    }

    fn must_drop_head(&self) -> bool {
        self.feature(|it| it.limit.as_ref()).is_some_and(|it| it.must_drop_head(self.backlog.ready))
    }

    /// Drops from the head until the queue is within its limit. Says whether it got there.
    fn overflow(&mut self, budget: &mut usize, env: &mut Env) -> bool {
        while self.must_drop_head()
            && *budget > 0
            && self.backlog.head().is_some_and(|head| self.drop_ready(head, Reason::MaxLength, env))
        {
            *budget = budget.saturating_sub(DROP_COST);
        }
        let is_trimming = self.must_drop_head();
        if let Some(limit) = self.feature_mut(|it| it.limit.as_mut()) {
            limit.is_trimming = is_trimming;
        }
        !is_trimming
    }

    /// Drops the expired messages that are next in line. Says whether none is left.
    fn expire(&mut self, budget: &mut usize, env: &mut Env) -> bool {
        while let Some(head) = self.expired_head(env.now_ms) {
            if *budget == 0 || !self.drop_ready(head, Reason::Expired, env) {
                return false;
            }
            *budget = budget.saturating_sub(DROP_COST);
        }
        true
    }

    fn expired_head(&self, now_ms: u64) -> Option<Position> {
        self.expiry_heads().find(|&head| self.backlog.deadline(head) <= now_ms)
    }

    /// The messages that are looked at for expiry.
    fn expiry_heads(&self) -> impl Iterator<Item = Position> + use<'_> {
        let can_expire = self.backlog.has_deadlines && !self.is_delay_queue();
        can_expire.then(|| self.backlog.expiry_heads()).into_iter().flatten()
    }

    /// Ends back-offs and delays whose time has come.
    fn release_due(&mut self, budget: &mut usize, env: &mut Env) {
        while *budget > 0
            && let Some(position) = self.feature_mut(|it| it.retry.as_mut()?.pop_due(env.now_ms))
        {
            Mark::BackOffEnded.hit();
            self.witness(Deed::Retry, env);
            self.backlog.revive(position, env);
            *budget -= 1;
        }
        while *budget > 0
            && !self.is_congested(env)
            && !self.are_dead_letters_paused()
            && let Some(schedule) = self.features.as_mut().and_then(|it| it.schedule.as_mut())
            && let Some(due) = schedule.pop_due(&mut self.backlog, *budget, env)
        {
            *budget -= due.len().max(1);
            for position in due {
                let weight = self.backlog.fetch(position, env).expect("the page is resident");
                self.backlog.take(position, weight);
                self.discard(position, Reason::Due, env);
            }
        }
    }

    /// Discards a ready message, unless that must wait for the disk.
    fn drop_ready(&mut self, position: Position, reason: Reason, env: &mut Env) -> bool {
        let weight = self.backlog.fetch(position, env).filter(|_| !self.is_congested(env));
        let Some(weight) = weight else { return false };
        // RabbitMQ's quorum queues look at the TTL before the length, and its classic ones after.
        let expires_first = self.kind() == QueueType::Quorum
            && self.backlog.is_too_late_to_deliver(position, env.now_ms);
        let reason = if expires_first { Reason::Expired } else { reason };
        self.witness(if reason == Reason::Expired { Deed::Expire } else { Deed::Trim }, env);
        let ready_pages = self.backlog.ready_pages.len();
        self.backlog.take(position, weight);
        self.discard(position, reason, env);
        if self.backlog.ready_pages.len() < ready_pages {
            self.backlog.read_ahead(env);
        }
        true
    }

    /// Whether a consumer can be served now.
    #[inline]
    fn can_deliver(&self) -> bool {
        self.consumers.front().is_some() && self.backlog.has_head_at_hand()
    }

    /// When the queue next has something to do: 0 for now, [`NEVER`] if only an input can tell.
    #[inline]
    pub fn next_work_ms(&self) -> u64 {
        if self.can_deliver() {
            return 0;
        } else if self.features.is_none() && !self.backlog.has_deadlines {
            return NEVER;
        }
        let is_at_hand = |position| !self.backlog.page(position).1.is_wanted();
        let dead_letter = self.dead_letters().and_then(DeadLetters::next);
        if (self.must_drop_head() && self.backlog.has_head_at_hand())
            || dead_letter.is_some_and(|(position, _)| is_at_hand(position))
        {
            return 0;
        }
        // Expiry comes after overflow, and stops at the first head that it must wait for.
        let is_waiting = self.must_drop_head()
            || self.are_dead_letters_paused()
            || !self.expiry_heads().all(is_at_hand);
        let expiries =
            self.expiry_heads().filter(|_| !is_waiting).map(|head| self.backlog.deadline(head));
        let others = [
            self.lease_ends_ms(),
            self.dead_letters().and_then(DeadLetters::deadline_ms),
            self.back_off_ends_ms(),
            self.feature(|it| it.schedule.as_ref()?.deadline_ms(&self.backlog))
                .filter(|_| !self.are_dead_letters_paused()),
        ];
        expiries.chain(others.into_iter().flatten()).min().unwrap_or(NEVER)
    }
}
