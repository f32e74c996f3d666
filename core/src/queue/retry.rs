//! `x-delayed-retry-*`: a message that a consumer gives back sits out a growing delay, while those
//! behind it go on.

use alloc::collections::BTreeSet;

use super::{Position, Return};
use crate::arguments::{Arguments, MAX_DURATION_MS};
use crate::exception::Result;

#[derive(Debug)]
pub(super) struct Retry {
    applies_to: &'static [Return],
    min_ms: u64,
    max_ms: u64,
    /// Without one, the delay grows by `min_ms` each time.
    multiplier: Option<u64>,
    /// Taken messages, by the time at which they are ready again.
    pub waiting: BTreeSet<(u64, Position)>,
}

impl Retry {
    pub fn parse(arguments: Arguments) -> Result<Option<Self>> {
        const MIN: &str = "x-delayed-retry-min";
        const ALL: &[Return] = &[Return::Rejected, Return::Nacked];
        let choices =
            [("all", ALL), ("failed", &ALL[..1]), ("returned", &ALL[1..]), ("disabled", &[])];
        let applies_to = arguments.choice("x-delayed-retry-type", &choices)?;
        let max_ms = arguments.duration_ms("x-delayed-retry-max", 1)?;
        let multiplier = arguments.count("x-delayed-retry-multiplier", 1)?;
        let min_ms = match (arguments.duration_ms(MIN, 1)?, applies_to) {
            (_, Some([])) => return Ok(None),
            (Some(min_ms), _) => min_ms,
            (None, None) if max_ms.or(multiplier).is_none() => return Ok(None),
            (None, _) => return Err(arguments.invalid(MIN, "the other retry arguments need it")),
        };
        if let Some(max_ms) = max_ms.filter(|&max_ms| max_ms < min_ms) {
            let why =
                format_args!("expected at most x-delayed-retry-max, {max_ms}, got '{min_ms}'");
            return Err(arguments.invalid(MIN, why));
        }
        // RabbitMQ, which needs the type, has no growth without a maximum. LavinMQ has no cap.
        let is_constant = applies_to.is_some() && multiplier.is_none();
        let max_ms = max_ms.unwrap_or(if is_constant { min_ms } else { MAX_DURATION_MS as u64 });
        let (applies_to, waiting) = (applies_to.unwrap_or(ALL), BTreeSet::new());
        Ok(Some(Self { applies_to, min_ms, max_ms, multiplier, waiting }))
    }

    /// The delay for a message that has now come back `returns` times, the last time by `how`.
    pub fn delay_ms(&self, how: Return, returns: u16) -> Option<u64> {
        let factor =
            self.multiplier.map_or(returns.into(), |it| it.saturating_pow(u32::from(returns) - 1));
        self.applies_to.contains(&how).then(|| self.min_ms.saturating_mul(factor).min(self.max_ms))
    }

    pub fn deadline_ms(&self) -> Option<u64> {
        self.waiting.first().map(|&(ready_ms, _)| ready_ms)
    }

    pub fn pop_due(&mut self, now_ms: u64) -> Option<Position> {
        self.deadline_ms().filter(|&ready_ms| ready_ms <= now_ms)?;
        self.waiting.pop_first().map(|(_, position)| position)
    }
}
