//! `x-expires`: a queue that goes unused for so long is deleted.

use crate::arguments::Arguments;
use crate::exception::Result;

#[derive(Debug)]
pub(crate) struct Lease {
    pub(super) duration_ms: u64,
    /// It runs only while the queue has no consumer.
    pub ends_ms: u64,
}

impl Lease {
    pub fn parse(arguments: Arguments) -> Result<Option<Self>> {
        let duration_ms = arguments.duration_ms("x-expires", 1)?;
        Ok(duration_ms.map(|duration_ms| Self { duration_ms, ends_ms: u64::MAX }))
    }

    /// Goes on where `old` stood if it is as long, and starts afresh if not.
    pub fn replace(&mut self, old: Option<Self>, now_ms: u64) {
        match old {
            Some(old) if old.duration_ms == self.duration_ms => *self = old,
            _ => self.renew(now_ms),
        }
    }

    pub fn renew(&mut self, now_ms: u64) {
        self.ends_ms = now_ms.saturating_add(self.duration_ms);
    }
}
