//! Reading the arguments of a declaration. A bad one is refused with its name, its value and
//! what is allowed.

use alloc::vec::Vec;
use core::fmt::Display;
use core::ops::RangeInclusive;

use crate::exception::{Exception, ReplyCode, Result};
use crate::wire::{Table, Value};

/// Ten years, as in RabbitMQ.
pub(crate) const MAX_DURATION_MS: i64 = 315_360_000_000;

pub(crate) const AGE_SYNTAX: &str = "a number above 0 with one of the units Y, M, D, h, m and s";

/// The milliseconds in an age such as `7D`. One of more than ten years counts as ten years.
pub fn parse_age_ms(text: &str) -> Option<u64> {
    const DAY_S: u64 = 24 * 3600;
    let units =
        [('Y', 365 * DAY_S), ('M', 30 * DAY_S), ('D', DAY_S), ('h', 3600), ('m', 60), ('s', 1)];
    let (digits, unit_s) =
        units.into_iter().find_map(|(unit, seconds)| Some((text.strip_suffix(unit)?, seconds)))?;
    let count = digits.parse::<u64>().ok().filter(|&it| it > 0 && !digits.starts_with('+'))?;
    Some(count.saturating_mul(unit_s * 1000).min(MAX_DURATION_MS as u64))
}

#[derive(Clone, Copy)]
pub(crate) struct Arguments<'a> {
    pub table: Table<'a>,
    /// What they are the arguments of, such as `queue 'q' in vhost '/'`.
    pub subject: &'a dyn Display,
}

impl<'a> Arguments<'a> {
    pub fn has(self, name: &str) -> bool {
        self.table.get(name).is_some()
    }

    pub fn invalid(self, name: &str, why: impl Display) -> Exception {
        let subject = self.subject;
        ReplyCode::PreconditionFailed
            .because(format_args!("invalid arg '{name}' for {subject}: {why}"))
    }

    /// The converted argument, if it is present. If `convert` fails, the error names `allowed`.
    pub fn read<T>(
        self,
        name: &str,
        allowed: impl Display,
        convert: impl FnOnce(Value<'a>) -> Option<T>,
    ) -> Result<Option<T>> {
        let Some(value) = self.table.get(name) else { return Ok(None) };
        let kind = value.type_name();
        let refuse =
            || self.invalid(name, format_args!("expected {allowed}, got {kind} '{value}'"));
        convert(value).map(Some).ok_or_else(refuse)
    }

    /// An integer of any width.
    pub fn integer(self, name: &str, range: RangeInclusive<i64>) -> Result<Option<i64>> {
        let convert = |value: Value| value.as_integer().filter(|n| range.contains(n));
        match (*range.start(), *range.end()) {
            (i64::MIN, i64::MAX) => self.read(name, "an integer", convert),
            (min, i64::MAX) => {
                self.read(name, format_args!("an integer of {min} or more"), convert)
            }
            (min, max) => self.read(name, format_args!("an integer from {min} to {max}"), convert),
        }
    }

    pub fn count(self, name: &str, min: u32) -> Result<Option<u64>> {
        Ok(self.integer(name, min.into()..=i64::MAX)?.map(i64::unsigned_abs))
    }

    pub fn duration_ms(self, name: &str, min_ms: u32) -> Result<Option<u64>> {
        Ok(self.integer(name, min_ms.into()..=MAX_DURATION_MS)?.map(i64::unsigned_abs))
    }

    pub fn age_ms(self, name: &str) -> Result<Option<u64>> {
        self.read(name, AGE_SYNTAX, |value| parse_age_ms(value.as_str()?))
    }

    /// Refuses the first of `names` that is present. `taker` is what does not take it.
    pub fn refuse(self, names: &[&str], taker: impl Display) -> Result {
        let present = names.iter().find(|name| self.has(name));
        present.map_or(Ok(()), |name| {
            Err(self.invalid(name, format_args!("{taker} does not take it")))
        })
    }

    pub fn flag(self, name: &str) -> Result<bool> {
        let convert = |value| if let Value::Bool(flag) = value { Some(flag) } else { None };
        Ok(self.read(name, "true or false", convert)?.unwrap_or(false))
    }

    /// A string that is short enough to be a name or a routing key.
    pub fn short_string(self, name: &str) -> Result<Option<&'a [u8]>> {
        self.read(name, "a string of up to 255 bytes", |value| match value {
            Value::String(bytes) if bytes.len() <= u8::MAX.into() => Some(bytes),
            _ => None,
        })
    }

    pub fn choice<T: Copy>(self, name: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
        if !self.has(name) {
            return Ok(None);
        }
        let allowed = choices.iter().map(|choice| choice.0).collect::<Vec<_>>().join(" or ");
        self.read(name, allowed, |value| {
            choices.iter().find(|choice| value.as_str() == Some(choice.0)).map(|choice| choice.1)
        })
    }
}
