//! The queue that clients declare, of the type classic or quorum: each message goes to one consumer,
//! and leaves when that settles it. This file puts the features to work in the right order.

use alloc::boxed::Box;

use crate::marks::Mark;
use crate::queue::backlog::{AT_ONCE, Backlog, Incoming, MessageInfo};
use crate::queue::consumers::Consumers;
use crate::queue::counts::Counts;
use crate::queue::delivery::{AckMode, Delivery, Outcome, Position, Receivers};
use crate::queue::discard::Discarder;
use crate::queue::env::Env;
use crate::queue::feature::limit::{Admission, LengthLimit};
use crate::queue::feature::retry::{self, Retry};
use crate::queue::feature::{Features, expiry};
use crate::queue::queue_type::QueueType;
use crate::queue::reason::Reason;
use crate::steps;
use crate::store::NEVER;

#[derive(Debug)]
pub(in crate::queue) struct Classic {
    /// `None` for a queue without arguments or policies, which so costs nothing for them.
    pub features: Option<Box<Features>>,
}

/// A classic queue at work: its messages, and the features that move them.
pub(in crate::queue) struct ClassicParts<'a> {
    queue: Discarder<'a>,
    limit: Option<&'a mut LengthLimit>,
    retry: Option<&'a Retry>,
    delivery_limit: Option<u64>,
    shows_count: bool,
}

impl Classic {
    #[inline]
    pub fn parts<'a>(
        &'a mut self,
        backlog: &'a mut Backlog,
        counts: &'a mut Counts,
    ) -> ClassicParts<'a> {
        let queue = Discarder { backlog, counts, dead_letters: None, checks_ttl_first: false };
        let Some(it) = self.features.as_deref_mut() else {
            return ClassicParts {
                queue,
                limit: None,
                retry: None,
                delivery_limit: None,
                shows_count: false,
            };
        };
        ClassicParts {
            shows_count: it.shows_count(),
            delivery_limit: it.delivery_limit,
            queue: Discarder {
                dead_letters: it.dead_letters.as_mut(),
                checks_ttl_first: it.queue_type == QueueType::Quorum,
                ..queue
            },
            limit: it.limit.as_mut(),
            retry: it.retry.as_ref(),
        }
    }

    /// Takes a message in, to keep or to dead-letter.
    #[inline]
    pub fn admit(
        &mut self,
        incoming: Incoming,
        admission: Admission,
        backlog: &mut Backlog,
        counts: &mut Counts,
        env: &mut Env,
    ) {
        let message = incoming.message;
        let after = |ms: Option<u64>| ms.map_or(NEVER, |ms| env.now_ms + ms);
        let deadline = after(message.expiration_ms());
        let Some(features) = &self.features else {
            backlog.push(0, incoming, deadline, env);
            return;
        };
        let deadline = deadline.min(after(features.message_ttl_ms));
        let is_zero_ttl = features.zero_ttl_waits && deadline == env.now_ms;
        let deadline = if is_zero_ttl { AT_ONCE } else { deadline };
        let position = backlog.push(features.lane(message.priority()), incoming, deadline, env);
        if admission == Admission::RefuseAndDeadLetter {
            backlog.take(position, MessageInfo::of(message));
            self.parts(backlog, counts).queue.discard(position, Reason::MaxLength, env);
        }
    }

    /// When there is something to do other than a delivery: 0 for now.
    #[inline]
    pub fn next_work_ms(&self, backlog: &Backlog, has_consumers: bool) -> u64 {
        let Some(it) = self.features.as_deref() else {
            return expiry::next_expiry_ms(backlog);
        };
        let is_over_limit = it.limit.as_ref().is_some_and(|it| it.must_drop_head(backlog.ready));
        if is_over_limit && backlog.has_available_head() {
            return 0;
        }
        let dead_letters = it.dead_letters.as_ref();
        // Expiry comes after overflow.
        let may_expire = !is_over_limit && !dead_letters.is_some_and(|it| it.is_paused());
        let deadlines = [
            may_expire.then(|| expiry::next_expiry_ms(backlog)),
            it.lease.as_ref().filter(|_| !has_consumers).map(|it| it.ends_ms),
            dead_letters.and_then(|it| it.next_work_ms(backlog)),
            retry::next_end_ms(backlog),
        ];
        deadlines.into_iter().flatten().min().unwrap_or(NEVER)
    }

    /// Gives the queue other features while it holds messages, as a policy does. Messages keep the
    /// deadlines that they have.
    pub fn reconfigure(
        &mut self,
        new: Option<Box<Features>>,
        backlog: &mut Backlog,
        env: &mut Env,
    ) {
        let old = core::mem::replace(&mut self.features, new).unwrap_or_default();
        let mut new = self.features.as_deref_mut();
        let new_ttl_ms = new.as_ref().and_then(|it| it.message_ttl_ms);
        if new_ttl_ms.unwrap_or(NEVER) < old.message_ttl_ms.unwrap_or(NEVER) {
            expiry::note_shorter_ttl(backlog, env);
        }
        if let Some(old) = old.dead_letters {
            old.pass_to(new.as_mut().and_then(|it| it.dead_letters.as_mut()), backlog, env);
        }
        // A replay leaves this to the record that it gave rise to.
        if new.as_ref().is_none_or(|it| it.retry.is_none()) && !env.log.is_replaying() {
            backlog.revive_all(false, env);
        }
        if let Some(new) = new {
            new.limit.iter_mut().for_each(|limit| limit.start(backlog.ready));
            if let Some(lease) = &mut new.lease {
                lease.replace(old.lease, env.now_ms);
            }
        }
    }
}

impl ClassicParts<'_> {
    /// Does what is due, moving at most `budget` messages and counting them off.
    ///
    /// Consumers come first, so that a TTL or a length limit of zero still feeds one that is ready.
    pub fn pump(
        &mut self,
        consumers: &mut Consumers,
        receivers: &mut impl Receivers,
        budget: &mut usize,
        env: &mut Env,
    ) {
        if !self.end_back_offs(budget, env) {
            return;
        }
        if !self.limit.as_ref().is_some_and(|it| it.is_trimming()) || self.trim(budget, env) {
            self.deliver(consumers, receivers, budget, env);
        }
        if *budget > 0 && self.trim(budget, env) && !self.queue.is_paused() {
            expiry::drop_expired(&mut self.queue, budget, env);
        }
    }

    /// Does what must come before a get. Says whether the next message, if any, can go now.
    pub fn prepare_get(&mut self, budget: &mut usize, env: &mut Env) -> bool {
        self.end_back_offs(budget, env)
            && self.trim(budget, env)
            && expiry::drop_expired(&mut self.queue, budget, env)
            && self
                .queue
                .backlog
                .head()
                .is_none_or(|it| self.queue.backlog.fetch(it, env).is_some())
    }

    /// Gives the next message to `receive`, and says whether there was one.
    pub fn get(&mut self, receive: impl FnOnce(Delivery) -> AckMode, env: &mut Env) -> bool {
        match self.deliver_head(receive, env) {
            Some(AckMode::NoAck) => self.queue.counts.traffic.got_no_ack += 1,
            Some(AckMode::Manual) => self.queue.counts.traffic.got += 1,
            None => return false,
        }
        true
    }

    #[inline]
    pub fn settle(&mut self, first: Position, count: u64, outcome: Outcome, env: &mut Env) {
        let (queue, each) = (
            &mut self.queue,
            (first.0..first.0 + count).map(Position).inspect(|_| steps::count(1)),
        );
        match outcome {
            Outcome::Ack => {
                queue.counts.traffic.acked += count;
                queue.backlog.settle_run(first, count, env);
            }
            Outcome::Reject => each.for_each(|it| queue.discard(it, Reason::Rejected, env)),
            Outcome::Release => each.for_each(|it| queue.backlog.put_back(it)),
            Outcome::Requeue(_) if self.delivery_limit.is_none() && self.retry.is_none() => {
                queue.backlog.return_run(first, count, env)
            }
            Outcome::Requeue(how) => each.for_each(|position| {
                let returns = queue.backlog.count_return(position, env);
                if self.delivery_limit.is_some_and(|limit| u64::from(returns) > limit) {
                    Mark::DeliveryLimitReached.hit();
                    queue.discard(position, Reason::DeliveryLimit, env);
                } else if !(self.retry)
                    .is_some_and(|it| it.back_off(position, how, returns, queue.backlog, env))
                {
                    queue.backlog.put_back(position);
                }
            }),
        }
    }

    fn deliver(
        &mut self,
        consumers: &mut Consumers,
        receivers: &mut impl Receivers,
        budget: &mut usize,
        env: &mut Env,
    ) {
        if self.queue.dead_letters.as_ref().is_some_and(|it| it.is_overflowing(env)) {
            return;
        }
        while *budget > 0
            && let Some(consumer) = consumers.front()
            && self.queue.backlog.ready.count > 0
        {
            steps::count(1);
            if let Some(head) = expiry::undeliverable_head(self.queue.backlog, env.now_ms) {
                let ready = self.queue.backlog.ready;
                let is_over_limit = self.limit.as_ref().is_some_and(|it| it.must_drop_head(ready));
                let reason = if is_over_limit { Reason::MaxLength } else { Reason::Expired };
                if !self.queue.discard_ready(head, reason, env) {
                    break;
                }
            } else if receivers.has_room(consumer, consumers.is_ranked()) {
                match self.deliver_head(|it| receivers.deliver(consumer, it), env) {
                    Some(AckMode::NoAck) => self.queue.counts.traffic.delivered_no_ack += 1,
                    Some(AckMode::Manual) => self.queue.counts.traffic.delivered += 1,
                    None => break,
                }
                consumers.rotate();
            } else {
                Mark::ConsumerParked.hit();
                consumers.park_front();
                continue;
            }
            *budget -= 1;
        }
        if consumers.len() > 0 {
            self.queue.backlog.read_ahead(env);
        }
    }

    #[inline]
    fn deliver_head(
        &mut self,
        receive: impl FnOnce(Delivery) -> AckMode,
        env: &mut Env,
    ) -> Option<AckMode> {
        let receive = |delivery: Delivery| {
            self.queue.counts.traffic.redelivered += u64::from(delivery.redelivered);
            let count = if self.shows_count { delivery.count } else { 0 };
            receive(Delivery { count, ..delivery })
        };
        self.queue.backlog.deliver_head(receive, env)
    }

    /// Says whether the queue is within its length limit.
    fn trim(&mut self, budget: &mut usize, env: &mut Env) -> bool {
        self.limit.as_mut().is_none_or(|limit| limit.trim(&mut self.queue, budget, env))
    }

    /// Says `false` if that waits for the disk.
    fn end_back_offs(&mut self, budget: &mut usize, env: &mut Env) -> bool {
        self.retry.is_none() || retry::end_back_offs(self.queue.backlog, budget, env)
    }
}
