//! How messages leave a queue of its own accord: delivery, overflow and expiry, in that order.

use super::backlog::{LANE_SHIFT, Position};
use super::content::NEVER;
use super::dead_letter::{DeadLetters, Reason};
use super::{Delivery, Env, Handover, Outlets, Queue};
use crate::host::Deed;
use crate::marks::Mark;
use crate::message::Message;
use crate::store::Record;

/// While the disk is behind, no more than this many messages are set aside for dead-lettering.
const MAX_CONGESTED_DEAD_LETTERS: usize = 256;
/// What dropping a message counts for in a budget. No full socket ever ends a run of drops, so
/// only short slices keep them from stalling other clients.
const DROP_COST: usize = 4;
/// How long an at-least-once dead letter that no queue took waits for the next try.
const DEAD_LETTER_RETRY_MS: u64 = 1_000;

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
        if *budget > 0 && self.overflow(budget, env) && !self.is_held() {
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
                && self.backlog.deadline(head) < env.now_ms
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

    /// Drops expired messages from the head of each lane. Says whether none is left there.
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
        self.lane_heads().find(|&head| self.backlog.deadline(head) <= now_ms)
    }

    /// The first ready message of each lane, in a queue whose messages can expire.
    fn lane_heads(&self) -> impl Iterator<Item = Position> + use<'_> {
        let can_expire = self.backlog.has_deadlines && !self.is_delay_queue();
        let first = if can_expire { self.backlog.head() } else { None };
        core::iter::successors(first, |head| {
            self.backlog.head_from(((head.0 >> LANE_SHIFT) + 1).checked_mul(1 << LANE_SHIFT)?)
        })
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
            && !self.is_held()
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
        self.witness(if reason == Reason::Expired { Deed::Expire } else { Deed::Trim }, env);
        let ready_pages = self.backlog.ready_pages.len();
        self.backlog.take(position, weight);
        self.discard(position, reason, env);
        if self.backlog.ready_pages.len() < ready_pages {
            self.backlog.read_ahead(env);
        }
        true
    }

    /// Sets a taken message aside for dead-lettering, or forgets it if the queue has no such route.
    pub(super) fn discard(&mut self, position: Position, reason: Reason, env: &mut Env) {
        self.traffic.discarded += 1;
        let Some(dead_letters) = self.feature_mut(|it| it.dead_letters.as_mut()) else {
            return self.backlog.settle(position, env);
        };
        dead_letters.pending.push_back((position, reason));
        if let Some((entry, reason)) = self.backlog.stored_entry(position).zip(reason.stored()) {
            env.record(Record::Death { entry, reason });
        }
    }

    fn dead_letters(&self) -> Option<&DeadLetters> {
        self.feature(|it| it.dead_letters.as_ref())
    }

    /// Whether the queue must wait for the disk to catch up before it discards more.
    fn is_congested(&self, env: &Env) -> bool {
        self.dead_letters().is_some_and(|it| it.pending.len() >= MAX_CONGESTED_DEAD_LETTERS)
            && env.is_disk_behind()
    }

    /// While its dead letters are held back, a queue adds to them only to serve a consumer or to keep
    /// its length, since the list of them takes memory too.
    fn is_held(&self) -> bool {
        self.dead_letters().is_some_and(|it| it.resume_ms == Some(NEVER))
    }

    pub fn has_dead_letters(&self) -> bool {
        self.dead_letters().and_then(DeadLetters::next).is_some()
    }

    /// The next message to republish, unless it must be read first.
    pub fn next_dead_letter(
        &mut self,
        env: &mut Env,
    ) -> Option<(Message<'_>, Reason, &DeadLetters)> {
        let dead_letters = self.features.as_mut()?.dead_letters.as_mut()?;
        dead_letters.resume_ms.take_if(|resume_ms| *resume_ms <= env.now_ms);
        let (position, reason) = dead_letters.next()?;
        if self.backlog.fetch(position, env).is_none() {
            Mark::DeadLetterWaitedForRead.hit();
        }
        Some((self.backlog.delivery(position)?.message, reason, dead_letters))
    }

    /// Stops republishing, or goes on with it.
    pub fn hold_dead_letters(&mut self, is_held: bool) {
        if let Some(dead_letters) = self.feature_mut(|it| it.dead_letters.as_mut()) {
            dead_letters.resume_ms = is_held.then_some(NEVER);
        }
    }

    /// Forgets the message that [`next_dead_letter`](Self::next_dead_letter) gave, or keeps it
    /// for another try.
    pub fn finish_dead_letter(&mut self, is_done: bool, env: &mut Env) {
        let dead_letters = self.feature_mut(|it| it.dead_letters.as_mut()).expect("there is one");
        if !is_done {
            Mark::DeadLetterPostponed.hit();
            dead_letters.resume_ms = Some(env.now_ms + DEAD_LETTER_RETRY_MS);
        } else if let Some((position, _)) = dead_letters.pending.pop_front() {
            dead_letters.pending.shrink_to(dead_letters.pending.len().next_power_of_two() * 4);
            self.backlog.settle(position, env);
        }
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
        let is_waiting =
            self.must_drop_head() || self.is_held() || !self.lane_heads().all(is_at_hand);
        let expiries =
            self.lane_heads().filter(|_| !is_waiting).map(|head| self.backlog.deadline(head));
        let others = [
            self.lease_ends_ms(),
            self.dead_letters().and_then(|it| it.resume_ms),
            self.back_off_ends_ms(),
            self.feature(|it| it.schedule.as_ref()?.deadline_ms(&self.backlog))
                .filter(|_| !self.is_held()),
        ];
        expiries.chain(others.into_iter().flatten()).min().unwrap_or(NEVER)
    }
}
