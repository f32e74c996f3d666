//! The arguments of a stream's consumer.

use alloc::boxed::Box;

use super::filter::Filter;
use crate::arguments::{AGE_SYNTAX, Arguments, parse_age_ms};
use crate::exception::Result;
use crate::host::manage::StreamOffset;
use crate::queue::env::Memory;
use crate::rules::Rules;
use crate::wire::Value;

const OFFSET: &str = "x-stream-offset";
const TRACKING: &str = "x-stream-automatic-offset-tracking";

#[derive(Debug)]
pub(crate) struct Subscription {
    pub(super) offset: StreamOffset,
    /// The consumer has seen `offset`. If the stream has not come so far, it is a new one.
    pub(super) has_seen_offset: bool,
    pub(super) filter: Option<Filter>,
    /// The tag under which the stream keeps the consumer's offset.
    pub(super) tracked_tag: Option<Box<str>>,
}

impl Subscription {
    /// Those that a queue of another type refuses.
    pub const ARGUMENTS: [&str; 3] = [OFFSET, "x-stream-filter", "x-stream-match-unfiltered"];
    /// A shovel's argument, with which it gets a stream that was declared anew from its start.
    pub const HAS_SEEN_OFFSET: &str = "x-leveret-offset-seen";

    /// `tag` is empty if the broker is to choose one.
    pub fn parse(arguments: Arguments, tag: &str, rules: Rules, memory: &Memory) -> Result<Self> {
        let allowed = format_args!("first, last, next, an integer, a timestamp, or {AGE_SYNTAX}");
        let offset = arguments.read(OFFSET, allowed, |value| parse_offset(value, rules))?;
        let filter = Filter::parse(arguments, rules, memory)?;
        let resumes = rules.stream_consumers_resume();
        let is_tracked = match arguments.has(TRACKING) {
            true => arguments.flag(TRACKING)?,
            false => resumes && offset.is_none() && !tag.is_empty(),
        };
        let default = if resumes { StreamOffset::First } else { StreamOffset::Next };
        Ok(Self {
            offset: offset.unwrap_or(default),
            has_seen_offset: arguments.flag(Self::HAS_SEEN_OFFSET)?,
            filter,
            tracked_tag: is_tracked.then(|| tag.into()),
        })
    }

    /// Takes the tag that the consumer has got.
    pub fn with_tag(self, tag: &str) -> Self {
        Self { tracked_tag: self.tracked_tag.map(|_| tag.into()), ..self }
    }
}

fn parse_offset(value: Value, rules: Rules) -> Option<StreamOffset> {
    if let Value::Timestamp(seconds) = value {
        return Some(StreamOffset::Time { unix_ms: seconds.saturating_mul(1000) });
    }
    Some(match (value.as_integer(), value.as_str()) {
        (Some(offset @ 0..), _) => StreamOffset::Offset(offset.unsigned_abs()),
        (Some(back), _) if rules.negative_offset_counts_back() => {
            StreamOffset::Last(back.unsigned_abs())
        }
        (Some(_), _) | (_, Some("first")) => StreamOffset::First,
        (_, Some("last")) => StreamOffset::Last(1),
        (_, Some("next")) => StreamOffset::Next,
        (_, text) => StreamOffset::Age { ms: parse_age_ms(text?)? },
    })
}
