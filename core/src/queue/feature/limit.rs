//! `x-max-length`, `x-max-length-bytes` and `x-overflow`. Only ready messages and their bodies count.

use crate::arguments::Arguments;
use crate::exception::Result;
use crate::host::manage::Overflow;
use crate::marks::Mark;
use crate::queue::discard::{DROP_COST, Discarder};
use crate::queue::env::Env;
use crate::queue::queue_type::QueueType;
use crate::queue::reason::Reason;
use crate::rules::Rules;
use crate::tally::Tally;

/// What a queue does with a new message.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Admission {
    Accept,
    Refuse,
    RefuseAndDeadLetter,
}

#[derive(Debug)]
pub(crate) struct LengthLimit {
    pub(super) max: Tally,
    pub(super) overflow: Overflow,
    /// Dropping was begun and not finished, so what is over the limit must not be delivered.
    is_trimming: bool,
}

impl LengthLimit {
    pub fn parse(arguments: Arguments, rules: Rules) -> Result<Option<Self>> {
        let with_dead_letter = match rules.has_reject_publish_dlx() {
            true => Overflow::RejectPublishAndDeadLetter,
            false => Overflow::DropHead,
        };
        let choices = [
            ("drop-head", Overflow::DropHead),
            ("reject-publish", Overflow::RejectPublish),
            ("reject-publish-dlx", with_dead_letter),
        ];
        let overflow = arguments.choice("x-overflow", &choices)?.unwrap_or(Overflow::DropHead);
        let (count, bytes) =
            (arguments.count("x-max-length", 0)?, arguments.count("x-max-length-bytes", 0)?);
        let max = Tally { count: count.unwrap_or(u64::MAX), bytes: bytes.unwrap_or(u64::MAX) };
        Ok(count.or(bytes).map(|_| Self { max, overflow, is_trimming: false }))
    }

    pub fn is_exceeded_by(&self, tally: Tally) -> bool {
        tally.count > self.max.count || tally.bytes > self.max.bytes
    }

    pub fn must_drop_head(&self, ready: Tally) -> bool {
        self.overflow == Overflow::DropHead && self.is_exceeded_by(ready)
    }

    pub fn would_refuse(&self, ready: Tally) -> bool {
        self.overflow != Overflow::DropHead && self.is_exceeded_by(ready)
    }

    /// Whether one more message, of the mean size, would be refused or push another out.
    pub fn is_reached(&self, mut ready: Tally, queue_type: QueueType, has_consumers: bool) -> bool {
        let drops_head = self.overflow == Overflow::DropHead;
        // A limit of zero still feeds consumers.
        let is_passing_on = drops_head && ready.count == 0 && has_consumers;
        if drops_head || queue_type == QueueType::Classic {
            ready += Tally { count: 1, bytes: ready.bytes / ready.count.max(1) };
        }
        self.is_exceeded_by(ready) && !is_passing_on
    }

    pub fn is_trimming(&self) -> bool {
        self.is_trimming
    }

    /// For a limit that is laid on a queue which holds messages.
    pub fn start(&mut self, ready: Tally) {
        self.is_trimming = self.must_drop_head(ready);
    }

    /// A quorum queue refuses only once it is over its limit, so it takes one message more.
    pub fn admission(
        &self,
        mut ready: Tally,
        message: Tally,
        queue_type: QueueType,
        has_dead_letter_exchange: bool,
    ) -> Admission {
        if queue_type == QueueType::Classic {
            ready += message;
        }
        if self.overflow == Overflow::DropHead || !self.is_exceeded_by(ready) {
            return Admission::Accept;
        }
        Mark::PublishRefused.hit();
        match self.overflow {
            Overflow::RejectPublishAndDeadLetter if has_dead_letter_exchange => {
                Admission::RefuseAndDeadLetter
            }
            _ => Admission::Refuse,
        }
    }

    /// Drops from the head until the queue is within the limit. Says whether it got there.
    pub(in crate::queue) fn trim(
        &mut self,
        queue: &mut Discarder,
        budget: &mut usize,
        env: &mut Env,
    ) -> bool {
        while self.must_drop_head(queue.backlog.ready)
            && *budget > 0
            && let Some(head) = queue.backlog.head()
            && queue.discard_ready(head, Reason::MaxLength, env)
        {
            *budget = budget.saturating_sub(DROP_COST);
        }
        self.is_trimming = self.must_drop_head(queue.backlog.ready);
        !self.is_trimming
    }
}
