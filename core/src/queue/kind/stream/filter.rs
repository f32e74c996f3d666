//! `x-stream-filter`, in the forms of RabbitMQ and of LavinMQ. It is exact: what does not match is
//! never delivered.

use alloc::borrow::Cow;
use alloc::boxed::Box;
use alloc::string::ToString;
use alloc::vec::Vec;

use super::area::{Area, Point};
use crate::arguments::Arguments;
use crate::exception::Result;
use crate::memory::Charge;
use crate::message::Message;
use crate::queue::env::Memory;
use crate::rules::Rules;
use crate::wire::{Table, Value};

const FILTER: &str = "x-stream-filter";
const VALUE_HEADER: &str = "x-stream-filter-value";
const MAX_CONDITIONS: usize = 256;
/// So many bytes of headers count for 1 in a budget.
const BYTES_PER_COST: usize = 128;
/// Larger filters together may take only this share of the memory limit, on top of it.
const SMALL_BYTES: usize = 1024;
const SHARE_DIVISOR: usize = 16;

#[derive(Debug)]
enum Condition {
    /// One of the comma-separated values in the header [`VALUE_HEADER`].
    Value(Box<[u8]>),
    Header {
        name: Box<[u8]>,
        text: Box<[u8]>,
    },
    Within(Area),
}

#[derive(Debug)]
pub(super) struct Filter {
    /// A message matches if it meets all conditions of any one of these.
    alternatives: Vec<Vec<Condition>>,
    admits_unfiltered: bool,
    /// How many conditions and points of polygons it has.
    weight: usize,
    _charge: Charge,
}

impl Filter {
    pub fn parse(arguments: Arguments, rules: Rules, memory: &Memory) -> Result<Option<Self>> {
        let admits_unfiltered = arguments.flag("x-stream-match-unfiltered")?;
        let needs_all =
            arguments.choice("x-filter-match-type", &[("all", true), ("any", false)])?;
        let mut parser = Parser { arguments, items: Vec::new(), count: 0 };
        parser.add(arguments.table.get(FILTER).unwrap_or(Value::Void))?;
        let mut items = parser.items;
        items.retain(|it| !it.is_empty());
        let weight = items.iter().flatten().map(Condition::weight).sum();
        let size_bytes: usize = items.iter().flatten().map(Condition::size_bytes).sum();
        let charged_bytes = if size_bytes > SMALL_BYTES { size_bytes } else { 0 };
        let free_bytes =
            (memory.limit_bytes / SHARE_DIVISOR).saturating_sub(memory.filter_meter.used_bytes());
        if charged_bytes > free_bytes {
            let why = format_args!(
                "it takes {size_bytes} bytes, and filters of over {SMALL_BYTES} have {free_bytes} left \
                 of their share of the memory limit"
            );
            return Err(arguments.invalid(FILTER, why));
        }
        let _charge = memory.filter_meter.charge(charged_bytes);
        let alternatives = match needs_all.or(rules.filter_needs_all_items().then_some(true)) {
            None => items,
            Some(true) => [items.into_iter().flatten().collect()].into(),
            Some(false) => items.into_iter().flatten().map(|it| [it].into()).collect(),
        };
        Ok((weight > 0).then_some(Self { alternatives, admits_unfiltered, weight, _charge }))
    }

    /// Counts the work off `budget`.
    pub fn admits(&self, message: Message, budget: &mut usize) -> bool {
        let headers = message.properties().headers.unwrap_or_default();
        *budget =
            budget.saturating_sub((self.weight * 32 + headers.as_bytes().len()) / BYTES_PER_COST);
        let subject = Subject::of(headers);
        (self.admits_unfiltered && subject.header(VALUE_HEADER.as_bytes()).is_none())
            || self.alternatives.iter().any(|all| all.iter().all(|it| subject.meets(it)))
    }
}

impl Condition {
    fn weight(&self) -> usize {
        if let Self::Within(area) = self { area.point_count() } else { 1 }
    }

    fn size_bytes(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Value(text) => text.len(),
                Self::Header { name, text } => name.len() + text.len(),
                Self::Within(area) => area.point_count() * size_of::<Point>(),
            }
    }
}

/// A message's headers, sorted once, so that many conditions do not each search them.
struct Subject<'a> {
    headers: Vec<(&'a [u8], Value<'a>)>,
    values: Vec<&'a [u8]>,
    place: Option<Point>,
}

impl<'a> Subject<'a> {
    fn of(table: Table<'a>) -> Self {
        let mut headers: Vec<_> = table.iter().collect();
        headers.sort_by_key(|&(name, _)| name);
        let mut values = match table.get(VALUE_HEADER) {
            Some(Value::String(all)) => pieces(all).collect(),
            _ => Vec::new(),
        };
        values.sort_unstable();
        Self { headers, values, place: Point::of_headers(table) }
    }

    fn header(&self, name: &[u8]) -> Option<Value<'a>> {
        let first = self.headers.get(self.headers.partition_point(|it| it.0 < name))?;
        (first.0 == name).then_some(first.1)
    }

    fn meets(&self, condition: &Condition) -> bool {
        match condition {
            Condition::Value(wanted) => self.values.binary_search(&&**wanted).is_ok(),
            Condition::Header { name, text } => {
                self.header(name).and_then(as_text).is_some_and(|it| *it == **text)
            }
            Condition::Within(area) => self.place.is_some_and(|it| area.contains(it)),
        }
    }
}

fn pieces(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|&byte| byte == b',').map(<[u8]>::trim_ascii)
}

/// Arrays and tables have none.
fn as_text(value: Value<'_>) -> Option<Cow<'_, [u8]>> {
    match value {
        Value::String(bytes) | Value::Bytes(bytes) => Some(bytes.into()),
        Value::Array(_) | Value::Table(_) => None,
        other => Some(other.to_string().into_bytes().into()),
    }
}

struct Parser<'a> {
    arguments: Arguments<'a>,
    /// The conditions of each string and table.
    items: Vec<Vec<Condition>>,
    count: usize,
}

impl Parser<'_> {
    fn add(&mut self, value: Value) -> Result {
        match value {
            Value::Void => Ok(()),
            Value::Array(items) => items.iter().try_for_each(|it| self.add(it)),
            Value::String(text) => {
                self.items.push(Vec::new());
                self.add_values(text)
            }
            Value::Table(table) => {
                self.items.push(Vec::new());
                table.iter().try_for_each(|(name, value)| self.add_entry(name, value))
            }
            other => Err(self.arguments.invalid(
                FILTER,
                format_args!(
                    "expected a string, a table or an array of those, got {} '{other}'",
                    other.type_name()
                ),
            )),
        }
    }

    fn add_entry(&mut self, name: &[u8], value: Value) -> Result {
        let area = Area::parse(name, value).map_err(|why| self.arguments.invalid(FILTER, why))?;
        match (area, as_text(value)) {
            (Some(area), _) => self.push(Condition::Within(area)),
            (_, Some(text)) if name == FILTER.as_bytes() => self.add_values(&text),
            (_, Some(text)) => {
                self.push(Condition::Header { name: name.into(), text: text.into() })
            }
            (_, None) => {
                let (name, kind) = (name.escape_ascii(), value.type_name());
                let why =
                    format_args!("expected a plain value for the header '{name}', got {kind}");
                Err(self.arguments.invalid(FILTER, why))
            }
        }
    }

    fn add_values(&mut self, text: &[u8]) -> Result {
        pieces(text).try_for_each(|it| self.push(Condition::Value(it.into())))
    }

    fn push(&mut self, condition: Condition) -> Result {
        self.count += 1;
        if self.count > MAX_CONDITIONS {
            let why = format_args!("expected at most {MAX_CONDITIONS} conditions");
            return Err(self.arguments.invalid(FILTER, why));
        }
        self.items.last_mut().expect("an item has begun").push(condition);
        Ok(())
    }
}
