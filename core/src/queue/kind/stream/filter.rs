//! `x-stream-filter`, in the forms of RabbitMQ and of LavinMQ. It is exact: what does not match is
//! never delivered.

use alloc::borrow::Cow;
use alloc::boxed::Box;
use alloc::string::ToString;
use alloc::vec::Vec;

use super::area::{Area, Point};
use crate::arguments::Arguments;
use crate::exception::Result;
use crate::message::Message;
use crate::rules::Rules;
use crate::wire::{Table, Value};

const FILTER: &str = "x-stream-filter";
const VALUE_HEADER: &str = "x-stream-filter-value";
const MAX_CONDITIONS: usize = 256;
/// Testing so many bytes of headers against one condition counts for 1 in a budget.
const BYTES_PER_COST: usize = 512;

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
}

impl Filter {
    pub fn parse(arguments: Arguments, rules: Rules) -> Result<Option<Self>> {
        let admits_unfiltered = arguments.flag("x-stream-match-unfiltered")?;
        let needs_all =
            arguments.choice("x-filter-match-type", &[("all", true), ("any", false)])?;
        let mut parser = Parser { arguments, items: Vec::new(), count: 0 };
        parser.add(arguments.table.get(FILTER).unwrap_or(Value::Void))?;
        let mut items = parser.items;
        items.retain(|it| !it.is_empty());
        let weight = items.iter().flatten().map(Condition::weight).sum();
        let alternatives = match needs_all.or(rules.filter_needs_all_items().then_some(true)) {
            None => items,
            Some(true) => [items.into_iter().flatten().collect()].into(),
            Some(false) => items.into_iter().flatten().map(|it| [it].into()).collect(),
        };
        Ok((weight > 0).then_some(Self { alternatives, admits_unfiltered, weight }))
    }

    /// Counts the work off `budget`.
    pub fn admits(&self, message: Message, budget: &mut usize) -> bool {
        let headers = message.properties().headers.unwrap_or_default();
        let cost = self.weight * (headers.as_bytes().len() + 32) / BYTES_PER_COST;
        *budget = budget.saturating_sub(cost);
        let values = headers.get(VALUE_HEADER);
        (self.admits_unfiltered && values.is_none())
            || self.alternatives.iter().any(|all| all.iter().all(|it| it.holds(values, headers)))
    }
}

impl Condition {
    fn holds(&self, values: Option<Value>, headers: Table) -> bool {
        match self {
            Self::Value(wanted) => {
                matches!(values, Some(Value::String(all)) if pieces(all).any(|it| *it == **wanted))
            }
            Self::Header { name, text } => {
                headers.get(name).is_some_and(|it| *as_text(it) == **text)
            }
            Self::Within(area) => Point::of_headers(headers).is_some_and(|it| area.contains(it)),
        }
    }

    fn weight(&self) -> usize {
        if let Self::Within(area) = self { area.point_count() } else { 1 }
    }
}

fn pieces(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|&byte| byte == b',').map(<[u8]>::trim_ascii)
}

fn as_text(value: Value<'_>) -> Cow<'_, [u8]> {
    match value {
        Value::String(bytes) | Value::Bytes(bytes) => bytes.into(),
        other => other.to_string().into_bytes().into(),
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
        if name == FILTER.as_bytes() {
            return self.add_values(&as_text(value));
        }
        let area = Area::parse(name, value).map_err(|why| self.arguments.invalid(FILTER, why))?;
        let header = || Condition::Header { name: name.into(), text: as_text(value).into() };
        self.push(area.map_or_else(header, Condition::Within))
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
