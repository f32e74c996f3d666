//! Where in a stream a request for messages starts.

use leveret_core::manage::{StreamOffset, parse_age_ms};
use serde::Deserialize;

use super::error::{Error, Result};

#[derive(Deserialize)]
pub(super) struct StreamStart {
    from: Option<String>,
    /// Milliseconds since the Unix epoch.
    from_time: Option<u64>,
}

impl StreamStart {
    pub fn parse(self) -> Result<Option<StreamOffset>> {
        match (self.from, self.from_time) {
            (Some(_), Some(_)) => Err(Error::invalid("give `from` or `from_time`, not both")),
            (Some(text), None) => offset(&text).map(Some).ok_or_else(|| {
                Error::invalid(format!(
                    "cannot read a stream from {text:?}; give first, last, next, an offset, -N for \
                     the last N, or an age such as 90s, 15m, 2h or 7D"
                ))
            }),
            (None, time) => Ok(time.map(|unix_ms| StreamOffset::Time { unix_ms })),
        }
    }
}

fn offset(text: &str) -> Option<StreamOffset> {
    match (text, text.strip_prefix('-')) {
        ("first", _) => Some(StreamOffset::First),
        ("last", _) => Some(StreamOffset::Last(1)),
        ("next", _) => Some(StreamOffset::Next),
        (_, Some(count)) => count.parse().ok().map(StreamOffset::Last),
        _ => (text.parse().ok().map(StreamOffset::Offset))
            .or_else(|| parse_age_ms(text).map(|ms| StreamOffset::Age { ms })),
    }
}
