//! Stand-ins for a user's words and numbers. Equal ones stay equal, and different ones different.

use std::collections::BTreeMap;

use leveret_core::wire;

use super::vocabulary::is_known;
use crate::model::age_ms;
use crate::scenario::op::ALIAS_SIGN;
use crate::scenario::{MAX_NAME_BYTES, NARROW, Table, Value};

#[derive(Debug, Default)]
pub(super) struct Pseudonyms {
    /// `None` for a word of the broker's own.
    words: BTreeMap<String, Option<usize>>,
    /// Numbers and other values that are not text.
    others: BTreeMap<String, i64>,
    digits: usize,
}

impl Pseudonyms {
    /// Numbers the words seen so far in their own order, which decides ties between policies.
    pub fn sort(&mut self) {
        let numbers = self.words.values_mut().flatten();
        let count = numbers.zip(1..).map(|(it, number)| *it = number).count();
        self.digits = count.to_string().len();
    }

    /// Each word between dots is renamed by itself, so that topics match as they did.
    pub fn text(&mut self, text: &str) -> String {
        let mut renamed = Vec::from_iter(text.split('.').map(|word| self.word(word))).join(".");
        renamed.truncate(MAX_NAME_BYTES);
        renamed
    }

    fn word(&mut self, word: &str) -> String {
        let next = self.words.len() + 1;
        let number =
            self.words.entry(word.into()).or_insert_with(|| (!is_known(word)).then_some(next));
        // A headers exchange passes over names that start with `x-`.
        let start = [&ALIAS_SIGN.to_string(), "x-"]
            .into_iter()
            .find(|it| word.starts_with(it))
            .unwrap_or_default()
            .to_owned();
        number.map_or(word.into(), |number| {
            format!("{start}n{number:0digits$}", digits = self.digits)
        })
    }

    pub fn number(&mut self, value: &Value) -> i64 {
        // Integers are equal whatever their width.
        let key = match value {
            Value::Narrow(kind, n) if NARROW.contains(kind) => n.to_string(),
            other => other.to_string(),
        };
        let next = self.others.len() as i64 + 1;
        *self.others.entry(key).or_insert(next)
    }

    pub fn value(&mut self, value: &Value) -> Value {
        match value {
            Value::Void | Value::Bool(_) => value.clone(),
            Value::Text(text) => Value::Text(self.text(text)),
            Value::List(items) => Value::List(items.iter().map(|it| self.value(it)).collect()),
            Value::Table(table) => {
                Value::Table(Table(table.0.iter().map(|it| self.header(it)).collect()))
            }
            &Value::Narrow(kind, _) if !NARROW.contains(&kind) => {
                Value::Narrow(if kind == "f32" { "f64" } else { kind }, self.number(value))
            }
            Value::Literal(word) if word.starts_with("0x") => {
                Value::Literal(format!("0x{:08x}bytes", self.number(value)))
            }
            Value::Literal(_) => Value::Narrow("f64", self.number(value)),
            Value::Int(_) | Value::Narrow(..) => Value::Int(self.number(value)),
        }
    }

    /// The arguments of a declaration, a consumer or a policy, whose numbers the broker reads.
    pub fn arguments(&mut self, table: &Table) -> Value {
        let entry = |it: &(String, Value)| match it.1 {
            Value::Int(_) | Value::Narrow(..) if is_known(&it.0) => it.clone(),
            Value::Text(ref text)
                if is_known(&it.0) && age_ms(wire::Value::text(text)).is_some() =>
            {
                it.clone()
            }
            _ => self.header(it),
        };
        Value::Table(Table(table.0.iter().map(entry).collect()))
    }

    /// The conditions of a search. A property that the broker reads keeps its number.
    pub fn conditions(&mut self, table: &Table) -> Value {
        let entry = |it: &(String, Value)| match (&*it.0, &it.1) {
            ("delivery_mode" | "priority" | "expiration", Value::Int(_)) => it.clone(),
            ("delivery_mode" | "priority" | "expiration", Value::Text(n)) if is_digits(n) => {
                it.clone()
            }
            _ => self.header(it),
        };
        Value::Table(Table(table.0.iter().map(entry).collect()))
    }

    fn header(&mut self, (key, value): &(String, Value)) -> (String, Value) {
        let is_number = match value {
            Value::Literal(word) => word.ends_with("f32") || word.ends_with("f64"),
            Value::Text(digits) => is_digits(digits),
            other => matches!(other, Value::Int(_) | Value::Narrow(..)),
        };
        let renamed = match (&**key, value) {
            (
                "x-delay"
                | "x-delivery-count"
                | "original-expiration"
                | "x-cache-size"
                | "x-cache-ttl",
                _,
            ) if is_number => value.clone(),
            ("x-stream-filter" | "x-stream-filter-value", _) => self.filter(value),
            ("x-death", Value::List(deaths)) => {
                Value::List(deaths.iter().map(|it| self.death(it)).collect())
            }
            _ => self.value(value),
        };
        (self.text(key), renamed)
    }

    /// Each piece between commas is renamed by itself, so that filters match as they did.
    fn filter(&mut self, value: &Value) -> Value {
        match value {
            Value::Text(text) => Value::Text(
                Vec::from_iter(text.split(',').map(|it| self.text(it.trim()))).join(","),
            ),
            Value::List(items) => Value::List(items.iter().map(|it| self.filter(it)).collect()),
            _ => self.value(value),
        }
    }

    fn death(&mut self, death: &Value) -> Value {
        let Value::Table(table) = death else { return self.value(death) };
        let entry = |it: &(String, Value)| match (&*it.0, &it.1) {
            ("count", Value::Int(_) | Value::Narrow(..)) => it.clone(),
            _ => self.header(it),
        };
        Value::Table(Table(table.0.iter().map(entry).collect()))
    }
}

pub(super) fn is_digits(text: &str) -> bool {
    text.bytes().all(|it| it.is_ascii_digit())
}
