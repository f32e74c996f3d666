//! `x-max-age`, `x-max-length-bytes` and `x-max-length` on a stream.

use crate::arguments::Arguments;
use crate::exception::Result;
use crate::tally::Tally;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Retention {
    pub max: Tally,
    pub max_age_ms: Option<u64>,
}

impl Retention {
    pub fn parse(arguments: Arguments) -> Result<Option<Self>> {
        let (count, bytes) =
            (arguments.count("x-max-length", 0)?, arguments.count("x-max-length-bytes", 0)?);
        let max = Tally { count: count.unwrap_or(u64::MAX), bytes: bytes.unwrap_or(u64::MAX) };
        let max_age_ms = arguments.age_ms("x-max-age")?;
        Ok(count.or(bytes).or(max_age_ms).map(|_| Self { max, max_age_ms }))
    }

    /// The newest message stays whatever its size, so that a reader can get it.
    #[inline]
    pub fn is_exceeded_by(self, kept: Tally) -> bool {
        kept.count > 1 && (kept.count > self.max.count || kept.bytes > self.max.bytes)
    }

    /// When a message goes that arrived at this time.
    #[inline]
    pub fn expiry_ms(self, arrival_ms: u64) -> Option<u64> {
        self.max_age_ms.map(|age_ms| arrival_ms.saturating_add(age_ms))
    }
}
