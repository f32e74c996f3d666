//! Which of a stream's messages a consumer has asked for.

use leveret_core::wire::{Table, Value};

use super::answer::{AmqpResult, Refusal, require};
use super::code::PRECONDITION_FAILED;
use super::values::{float, integer};

const BAD_FILTER: Refusal = Refusal(PRECONDITION_FAILED, "the filter cannot be read");
const MAX_CONDITIONS: usize = 256;
const VALUE_HEADER: &str = "x-stream-filter-value";

#[derive(Debug, Clone)]
enum Condition<'a> {
    /// One of the pieces of the message's filter value is this.
    Piece(&'a [u8]),
    Header(&'a [u8], Value<'a>),
    /// The least and the greatest latitude, and then the same for longitude.
    Within([f64; 4]),
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Filter<'a> {
    /// A message must meet all conditions of any one of these. Without any, all messages pass.
    choices: Vec<Vec<Condition<'a>>>,
    admits_unfiltered: bool,
}

fn pieces(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|&byte| byte == b',').map(<[u8]>::trim_ascii)
}

fn number(table: Table<'_>, name: &str) -> Option<f64> {
    table.get(name).and_then(|it| float(it).or(integer(it).map(|n| n as f64)))
}

fn as_text(value: Value<'_>) -> Option<Vec<u8>> {
    match value {
        Value::String(bytes) | Value::Bytes(bytes) => Some(bytes.into()),
        Value::Array(_) | Value::Table(_) => None,
        other => Some(other.to_string().into()),
    }
}

/// `None` for an item that is of the wrong type.
fn conditions(item: Value<'_>) -> Option<Vec<Condition<'_>>> {
    let table = match item {
        Value::String(text) => return Some(pieces(text).map(Condition::Piece).collect()),
        Value::Table(table) => table,
        _ => return None,
    };
    let mut all = Vec::new();
    for entry in table.iter() {
        match entry {
            (b"x-stream-filter", text @ Value::String(_)) => all.extend(conditions(text)?),
            (b"geo-bbox", Value::Table(it)) => {
                let edges =
                    ["min_lat", "max_lat", "min_lon", "max_lon"].map(|name| number(it, name));
                all.push(Condition::Within([edges[0]?, edges[1]?, edges[2]?, edges[3]?]));
            }
            (b"x-stream-filter" | b"geo-bbox", _) | (_, Value::Array(_) | Value::Table(_)) => {
                return None;
            }
            (name, value) => all.push(Condition::Header(name, value)),
        }
    }
    Some(all)
}

impl Condition<'_> {
    fn holds_for(&self, headers: Table<'_>) -> bool {
        match *self {
            Self::Piece(wanted) => {
                matches!(headers.get(VALUE_HEADER), Some(Value::String(it)) if pieces(it).any(|it| it == wanted))
            }
            Self::Header(name, value) => headers.get(name).and_then(as_text) == as_text(value),
            Self::Within([south, north, west, east]) => {
                number(headers, "x-geo-lat").is_some_and(|it| (south..=north).contains(&it))
                    && number(headers, "x-geo-lon").is_some_and(|it| (west..=east).contains(&it))
            }
        }
    }
}

impl<'a> Filter<'a> {
    /// Reads a consumer's arguments.
    pub(super) fn of(arguments: Table<'a>, is_lavinmq: bool) -> AmqpResult<Self> {
        let items = match arguments.get("x-stream-filter") {
            None | Some(Value::Void) => Vec::new(),
            Some(Value::Array(items)) => items.iter().collect(),
            Some(item) => vec![item],
        };
        let items: Vec<_> =
            items.into_iter().map(conditions).collect::<Option<_>>().ok_or(BAD_FILTER)?;
        let all = items.concat();
        require(all.len() <= MAX_CONDITIONS, PRECONDITION_FAILED, "the filter is too large")?;

        let mut choices = match arguments.get("x-filter-match-type").map(|it| it.as_str()) {
            None if !is_lavinmq => items,
            None | Some(Some("all")) => vec![all],
            Some(Some("any")) => all.into_iter().map(|it| vec![it]).collect(),
            Some(_) => return Err(BAD_FILTER),
        };
        choices.retain(|it| !it.is_empty());
        match arguments.get("x-stream-match-unfiltered").unwrap_or(Value::Bool(false)) {
            Value::Bool(admits_unfiltered) => Ok(Self { choices, admits_unfiltered }),
            _ => Err(BAD_FILTER),
        }
    }

    pub fn is_set(&self) -> bool {
        !self.choices.is_empty()
    }

    pub fn admits(&self, headers: Table<'_>) -> bool {
        !self.is_set()
            || self.admits_unfiltered && headers.get(VALUE_HEADER).is_none()
            || self.choices.iter().any(|all| all.iter().all(|it| it.holds_for(headers)))
    }
}
