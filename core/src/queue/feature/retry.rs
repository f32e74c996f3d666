//! `x-delayed-retry-*`: a message that a consumer gives back waits for a growing delay, while those
//! behind it go on.

use crate::arguments::{Arguments, MAX_DURATION_MS};
use crate::exception::Result;
use crate::host::QueueEvent;
use crate::marks::Mark;
use crate::queue::backlog::{Backlog, State};
use crate::queue::delivery::{Position, Return};
use crate::queue::env::Env;

#[derive(Debug)]
pub(crate) struct Retry {
    applies_to: &'static [Return],
    min_ms: u64,
    max_ms: u64,
    /// Without one, the delay grows by `min_ms` each time.
    multiplier: Option<u64>,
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
        Ok(Some(Self { applies_to: applies_to.unwrap_or(ALL), min_ms, max_ms, multiplier }))
    }

    /// The delay for a message that has now come back `returns` times, the last time by `how`.
    fn delay_ms(&self, how: Return, returns: u16) -> Option<u64> {
        let factor =
            self.multiplier.map_or(returns.into(), |it| it.saturating_pow(u32::from(returns) - 1));
        self.applies_to.contains(&how).then(|| self.min_ms.saturating_mul(factor).min(self.max_ms))
    }

    /// Starts the back-off of a taken message, if one applies. Says whether it does.
    pub fn back_off(
        &self,
        position: Position,
        how: Return,
        returns: u16,
        backlog: &mut Backlog,
        env: &mut Env,
    ) -> bool {
        let Some(delay_ms) = self.delay_ms(how, returns) else { return false };
        backlog.set_aside(position, State::BackOff, env.now_ms + delay_ms, env);
        true
    }
}

/// Makes the messages ready whose back-off has ended. Says `false` if that waits for the disk.
pub fn end_back_offs(backlog: &mut Backlog, budget: &mut usize, env: &mut Env) -> bool {
    while *budget > 0 {
        let key = match backlog.due_page(env) {
            Ok(Some(key)) => key,
            outcome => return outcome.is_ok(),
        };
        let (_, index) = backlog.pages[&key].slots.back_offs().next().expect("the page is due");
        Mark::BackOffEnded.hit();
        env.trace.emit(|| QueueEvent::Retry);
        let position = Position(key + index as u64);
        backlog.take_set_aside(position);
        backlog.revive(position, env);
        *budget -= 1;
    }
    true
}

/// Whether a back-off has ended whose message is in a list that is being read. It may come before the
/// ready ones, so those wait too.
#[inline]
pub fn waits_for_list(backlog: &Backlog, now_ms: u64) -> bool {
    let first = backlog.wakes().next();
    first.is_some_and(|(ms, key)| {
        ms <= now_ms && backlog.lists.get(&key).is_some_and(|it| it.is_wanted)
    })
}

/// When to end the next back-off. A page need not be in memory for that.
pub fn next_end_ms(backlog: &Backlog) -> Option<u64> {
    let (ms, key) = backlog.wakes().next()?;
    Some(ms).filter(|_| !backlog.lists.get(&key).is_some_and(|list| list.is_wanted))
}
