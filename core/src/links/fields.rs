//! Reading a link's definition, as people and their tools write it.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::ops::RangeInclusive;

use super::address::Address;
use super::plan::{AckMode, Terms};
use crate::wire::{OwnedTable, Table, Value};

pub(super) type Result<T> = core::result::Result<T, String>;

const DEFAULT_PREFETCH: u64 = 1_000;
const DEFAULT_RECONNECT_DELAY_S: u64 = 5;
const MAX_RECONNECT_DELAY_S: u64 = 24 * 3600;
const MAX_URIS: usize = 64;
/// It must fit in the smallest frame, beside names.
const MAX_TABLE_BYTES: usize = 3 * 1024;
/// An unknown key that is no further than this from a known one is taken for a mistake.
const MAX_TYPO_DISTANCE: usize = 2;

/// A field that is null counts as absent, and so does an empty one unless it is read by `text`.
#[derive(Clone, Copy)]
pub(super) struct Fields<'a>(pub Table<'a>);

impl<'a> Fields<'a> {
    /// Other brokers ignore unknown keys, and tools send some. But a misspelt `dest-queue` would send
    /// messages elsewhere.
    pub fn refuse_typos(self, known: &[&str]) -> Result<()> {
        let keys = self.0.iter().map(|(key, _)| String::from_utf8_lossy(key));
        for key in keys.filter(|it| !known.contains(&&**it)) {
            let typed = key.to_lowercase().replace('_', "-").replace("source-", "src-");
            let typed = typed.replace("destination-", "dest-");
            let distances = known.iter().map(|it| (strsim::damerau_levenshtein(&typed, it), it));
            if let Some((..=MAX_TYPO_DISTANCE, nearest)) = distances.min() {
                return Err(format!(
                    "'{}' is not a key; the nearest is '{nearest}'",
                    key.escape_debug()
                ));
            }
        }
        Ok(())
    }

    /// `key`, unless only its older spelling is there.
    pub fn either<'k>(self, key: &'k str, older: &'k str) -> &'k str {
        if self.get(key).is_none() && self.get(older).is_some() { older } else { key }
    }

    pub fn get(self, key: &str) -> Option<Value<'a>> {
        self.0.get(key).filter(|it| !matches!(it, Value::Void | Value::String(b"")))
    }

    fn read<T>(
        self,
        key: &str,
        allowed: impl core::fmt::Display,
        convert: impl FnOnce(Value<'a>) -> Option<T>,
    ) -> Result<Option<T>> {
        let refuse = || format!("'{key}' must be {allowed}");
        self.get(key).map(|it| convert(it).ok_or_else(refuse)).transpose()
    }

    pub fn name(self, key: &str) -> Result<Option<String>> {
        self.read(key, "a string of up to 255 bytes", |it| {
            it.as_short_string().and(it.as_str()).map(String::from)
        })
    }

    /// As `name`, for an exchange or a routing key, which may be empty.
    pub fn text(self, key: &str) -> Result<Option<String>> {
        Ok(self.name(key)?.or((self.0.get(key) == Some(Value::text(""))).then(String::new)))
    }

    pub fn number(self, key: &str, range: RangeInclusive<u64>) -> Result<Option<u64>> {
        let allowed = format_args!("a number from {} to {}", range.start(), range.end());
        self.read(key, allowed, |it| as_number(it).filter(|it| range.contains(it)))
    }

    pub fn flag(self, key: &str) -> Result<bool> {
        let flag = self.read(key, "true or false", |it| match it {
            Value::Bool(flag) => Some(flag),
            other => other.as_str()?.parse().ok(),
        });
        Ok(flag?.unwrap_or(false))
    }

    pub fn choice<T: Copy>(self, key: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
        let allowed = Vec::from_iter(choices.iter().map(|it| it.0)).join(" or ");
        self.read(key, allowed, |value| {
            Some(choices.iter().find(|it| value.as_str() == Some(it.0))?.1)
        })
    }

    /// RabbitMQ exports an empty object as an empty list.
    pub fn table(self, key: &str) -> Result<OwnedTable> {
        let allowed = format_args!("an object of up to {MAX_TABLE_BYTES} bytes");
        let table = self.read(key, allowed, |it| match it {
            Value::Table(it) if it.as_bytes().len() <= MAX_TABLE_BYTES => Some(it.to_owned()),
            Value::Array(it) if it.iter().next().is_none() => Some(OwnedTable::new()),
            _ => None,
        });
        Ok(table?.unwrap_or_default())
    }

    pub fn addresses(self, key: &str, default_vhost: &str) -> Result<Vec<Address>> {
        let allowed = format_args!("a URI, or a list of 1 to {MAX_URIS}");
        let texts = self.read(key, allowed, |value| {
            let texts: Vec<_> = match value {
                Value::Array(all) => all.iter().map(|it| it.as_str()).collect::<Option<_>>()?,
                one => [one.as_str()?].into(),
            };
            (1..=MAX_URIS).contains(&texts.len()).then_some(texts)
        });
        let parse = |text| {
            Address::parse(text, default_vhost).map_err(|it| format!("'{key}' is invalid: {it}"))
        };
        texts?.ok_or_else(|| format!("'{key}' is missing"))?.into_iter().map(parse).collect()
    }

    pub fn terms(self, prefetch_key: &str) -> Result<Terms> {
        let modes = [
            ("on-confirm", AckMode::OnConfirm),
            ("on-publish", AckMode::OnPublish),
            ("no-ack", AckMode::NoAck),
        ];
        let prefetch = self.number(prefetch_key, 0..=u16::MAX.into())?.unwrap_or(DEFAULT_PREFETCH);
        let delay_s = self.number("reconnect-delay", 0..=MAX_RECONNECT_DELAY_S)?;
        Ok(Terms {
            prefetch: if prefetch == 0 { u16::MAX } else { prefetch as u16 },
            ack_mode: self.choice("ack-mode", &modes)?.unwrap_or(AckMode::OnConfirm),
            reconnect_delay_ms: Some(delay_s.unwrap_or(DEFAULT_RECONNECT_DELAY_S) * 1000)
                .filter(|&it| it > 0),
        })
    }
}

/// Forms send numbers as text.
pub(super) fn as_number(value: Value) -> Option<u64> {
    value.as_integer().map_or_else(|| value.as_str()?.trim().parse().ok(), |it| it.try_into().ok())
}
