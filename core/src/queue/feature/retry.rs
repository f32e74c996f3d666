//! `x-delayed-retry-*`: a message that a consumer gives back waits for a growing delay, while those
//! behind it go on.

use alloc::collections::BTreeSet;

use crate::arguments::{Arguments, MAX_DURATION_MS};
use crate::exception::Result;
use crate::host::QueueEvent;
use crate::marks::Mark;
use crate::queue::backlog::Backlog;
use crate::queue::delivery::{Position, Return};
use crate::queue::env::Env;
use crate::store::{Record, Var};

#[derive(Debug)]
pub(crate) struct Retry {
    applies_to: &'static [Return],
    min_ms: u64,
    max_ms: u64,
    /// Without one, the delay grows by `min_ms` each time.
    multiplier: Option<u64>,
    /// Taken messages, by the time at which they are ready again.
    waiting: BTreeSet<(u64, Position)>,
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
    fn delay_ms(&self, how: Return, returns: u16) -> Option<u64> {
        let factor =
            self.multiplier.map_or(returns.into(), |it| it.saturating_pow(u32::from(returns) - 1));
        self.applies_to.contains(&how).then(|| self.min_ms.saturating_mul(factor).min(self.max_ms))
    }

    /// Starts the back-off of a taken message, if one applies. Says whether it does.
    pub fn back_off(
        &mut self,
        position: Position,
        how: Return,
        returns: u16,
        backlog: &Backlog,
        env: &mut Env,
    ) -> bool {
        let Some(delay_ms) = self.delay_ms(how, returns) else { return false };
        let until_ms = env.now_ms + delay_ms;
        self.waiting.insert((until_ms, position));
        record(until_ms, position, backlog).into_iter().for_each(|it| env.log.append(it));
        true
    }

    /// Adds a taken message whose back-off is on record already.
    pub fn restore(&mut self, position: Position, until_ms: u64) {
        self.waiting.insert((until_ms, position));
    }

    pub fn count(&self) -> u64 {
        self.waiting.len() as u64
    }

    /// When the first message is ready again.
    pub fn deadline_ms(&self) -> Option<u64> {
        self.waiting.first().map(|&(until_ms, _)| until_ms)
    }

    /// Makes the messages ready whose back-off has ended.
    pub fn release_due(&mut self, backlog: &mut Backlog, budget: &mut usize, env: &mut Env) {
        while *budget > 0
            && self.deadline_ms().is_some_and(|until_ms| until_ms <= env.now_ms)
            && let Some((_, position)) = self.waiting.pop_first()
        {
            Mark::BackOffEnded.hit();
            env.trace.emit(|| QueueEvent::Retry);
            backlog.revive(position, env);
            *budget -= 1;
        }
    }

    /// Gives its messages to the settings that replace it. Without any, they become ready again.
    pub fn pass_to(self, new: Option<&mut Self>, backlog: &mut Backlog, env: &mut Env) {
        match new {
            Some(new) => new.waiting = self.waiting,
            None => self.waiting.into_iter().for_each(|(_, it)| backlog.revive(it, env)),
        }
    }

    pub fn retain(&mut self, mut stays: impl FnMut(Position) -> bool) {
        self.waiting.retain(|&(_, position)| stays(position));
    }

    /// For a checkpoint.
    pub fn records(&self, backlog: &Backlog) -> impl Iterator<Item = Record<'static>> {
        self.waiting.iter().filter_map(|&(until_ms, position)| record(until_ms, position, backlog))
    }
}

/// `None` for a message that is not stored.
fn record(until_ms: u64, position: Position, backlog: &Backlog) -> Option<Record<'static>> {
    Some(Record::BackOff { entry: backlog.stored_entry(position)?, until_ms: Var(until_ms) })
}
