//! Reading a stream through the API, which removes nothing from it.

use std::time::UNIX_EPOCH;

use anyhow::Result;
use leveret_core::manage::parse_age_ms;
use serde_json::Value;

use super::api::{Api, Route};
use super::text::items;

pub(super) const START_HELP: &str = "Where to start in a stream: first, last, next, an offset, -N \
    for the last N, an age such as 90s, 15m, 2h or 7D, or a time in UTC such as 2026-03-02T09:00:00Z";

#[derive(Debug, Clone)]
pub(super) enum Start {
    Offset(u64),
    /// Milliseconds since the Unix epoch.
    Time(u128),
    /// A place that moves with the stream or the clock, as the API spells it.
    Relative(String),
}

impl Start {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let is_count = text.strip_prefix('-').is_some_and(|it| it.parse::<u64>().is_ok());
        if is_count || matches!(text, "first" | "last" | "next") || parse_age_ms(text).is_some() {
            return Ok(Self::Relative(text.into()));
        }
        let since_epoch =
            || humantime::parse_rfc3339_weak(text).ok()?.duration_since(UNIX_EPOCH).ok();
        let time = || since_epoch().map(|it| Self::Time(it.as_millis()));
        text.parse().ok().map(Self::Offset).or_else(time).ok_or(
            "give first, last, next, an offset, -N, an age such as 15m or 7D, or a time in UTC such \
             as 2026-03-02T09:00:00Z",
        )
    }

    /// The place behind the last of `messages`, if they are from a stream.
    pub fn after(messages: &[Value]) -> Option<Self> {
        Some(Self::Offset(messages.last()?["offset"].as_u64()? + 1))
    }

    pub fn add_to(&self, messages: Route) -> Route {
        match self {
            Self::Offset(offset) => messages.with("from", offset),
            Self::Time(ms) => messages.with("from_time", ms),
            Self::Relative(text) => messages.with("from", text),
        }
    }
}

/// Reads each message once, in order.
pub(super) struct StreamReader {
    messages: Route,
    next: Start,
    /// Where the stream ended before the first read.
    end: u64,
    follows: bool,
    has_read: bool,
}

impl StreamReader {
    const BATCH: u64 = 1000;

    /// Unless it `follows`, it stops at `end`, however fast the stream grows.
    pub fn new(messages: Route, start: Start, end: u64, follows: bool) -> Self {
        Self { messages, next: start, end, follows, has_read: false }
    }

    /// Returns no messages only when there are none for now.
    pub fn read(&mut self, api: &Api, most: u64) -> Result<Vec<Value>> {
        let route = self.messages.clone().with("count", most.min(Self::BATCH));
        let answer = api.get(self.next.add_to(route.with("truncate", u32::MAX)))?;
        let mut messages = items(&answer).to_vec();
        let first = messages.first().and_then(|it| it["offset"].as_u64());
        if let (Start::Offset(wanted), Some(first), true) = (&self.next, first, self.has_read)
            && first > *wanted
        {
            let last = first - 1;
            eprintln!("warning: the stream no longer has the offsets {wanted} to {last}");
        }
        self.has_read |= first.is_some();
        match (Start::after(&messages), &self.next) {
            (Some(next), _) => self.next = next,
            (None, Start::Offset(_)) => {}
            // To ask for `next` or an age again would miss what arrives in between.
            (None, _) => self.next = Start::Offset(self.end),
        }
        messages.retain(|it| self.follows || it["offset"].as_u64() < Some(self.end));
        Ok(messages)
    }
}
