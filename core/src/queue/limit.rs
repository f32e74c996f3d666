//! `x-max-length`, `x-max-length-bytes` and `x-overflow`. Only ready messages and their bodies count.

use super::QueueType;
use super::slots::Tally;
use crate::arguments::Arguments;
use crate::exception::Result;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Overflow {
    DropHead,
    RejectPublish,
    RejectPublishAndDeadLetter,
}

#[derive(Debug)]
pub(super) struct LengthLimit {
    max: Tally,
    pub overflow: Overflow,
    /// Dropping was begun and not finished, so what is over the limit must not be delivered.
    pub is_trimming: bool,
}

impl LengthLimit {
    pub fn parse(arguments: Arguments) -> Result<Option<Self>> {
        let choices = [
            ("drop-head", Overflow::DropHead),
            ("reject-publish", Overflow::RejectPublish),
            ("reject-publish-dlx", Overflow::RejectPublishAndDeadLetter),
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

    /// A quorum queue refuses only once it is over its limit, so it takes one message more.
    pub fn refuses(&self, mut ready: Tally, message: Tally, kind: QueueType) -> bool {
        if kind == QueueType::Classic {
            ready += message;
        }
        self.overflow != Overflow::DropHead && self.is_exceeded_by(ready)
    }
}
