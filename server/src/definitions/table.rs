//! AMQP field tables to and from JSON.

use std::collections::BTreeMap;

use leveret_core::wire::{self, MAX_TABLE_DEPTH, OwnedArray, OwnedTable, Table};
use serde::Deserializer;
use serde::de::Error;
use serde_json::{Map, Value};

use super::lenient::{self, ShortString};

/// For `deserialize_with`.
pub(crate) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<OwnedTable, D::Error> {
    let table = from_json(&lenient::object(from)?).map_err(Error::custom)?;
    Table::parse(table.view().as_bytes())
        .map_err(|_| Error::custom(format!("a table may nest {MAX_TABLE_DEPTH} deep at most")))?;
    Ok(table)
}

fn from_json(object: &Map<String, Value>) -> Result<OwnedTable, String> {
    let mut table = OwnedTable::new();
    for (key, value) in object {
        table.push(ShortString::try_from(key.clone())?.0, Field::new(value)?.view());
    }
    Ok(table)
}

/// Owns what a [`wire::Value`] borrows.
enum Field<'a> {
    Plain(wire::Value<'a>),
    Array(OwnedArray),
    Table(OwnedTable),
}

impl<'a> Field<'a> {
    fn new(value: &'a Value) -> Result<Self, String> {
        Ok(match value {
            Value::Null => Self::Plain(wire::Value::Void),
            Value::Bool(value) => Self::Plain(wire::Value::Bool(*value)),
            Value::Number(number) => Self::Plain(match number.as_i64() {
                Some(whole) => wire::Value::I64(whole),
                None => wire::Value::F64(number.as_f64().ok_or("a number is out of range")?),
            }),
            Value::String(text) => Self::Plain(wire::Value::text(text)),
            Value::Array(items) => {
                let fields: Vec<_> = items.iter().map(Self::new).collect::<Result<_, _>>()?;
                Self::Array(fields.iter().map(Self::view).collect())
            }
            Value::Object(object) => Self::Table(from_json(object)?),
        })
    }

    fn view(&self) -> wire::Value<'_> {
        match self {
            Self::Plain(value) => *value,
            Self::Array(array) => wire::Value::Array(array.view()),
            Self::Table(table) => wire::Value::Table(table.view()),
        }
    }
}

/// The keys that only one of two tables has, or that have other values. Integers are equal across
/// widths.
pub(super) fn differences<'a>(a: Table<'a>, b: Table<'a>) -> Vec<&'a [u8]> {
    let [a, b] = [a, b].map(|table| {
        let widened =
            table.iter().map(|(key, it)| (key, it.as_integer().map_or(it, wire::Value::I64)));
        widened.collect::<BTreeMap<_, _>>()
    });
    let keys = a.keys().chain(b.keys().filter(|key| !a.contains_key(*key)));
    keys.filter(|key| a.get(*key) != b.get(*key)).copied().collect()
}

/// Bytes that are not UTF-8 become U+FFFD. Of a key that repeats, the first value counts.
pub(crate) fn to_json(table: Table) -> Value {
    let mut object = Map::new();
    for (key, value) in table.iter() {
        object.entry(String::from_utf8_lossy(key)).or_insert_with(|| field_to_json(value));
    }
    object.into()
}

fn field_to_json(value: wire::Value) -> Value {
    use wire::Value::*;
    match value {
        Bool(value) => value.into(),
        F32(number) => number.into(),
        F64(number) => number.into(),
        Timestamp(seconds) => seconds.into(),
        Decimal { scale, digits } => (f64::from(digits) / 10f64.powi(scale.into())).into(),
        String(bytes) | Bytes(bytes) => std::string::String::from_utf8_lossy(bytes).into(),
        Array(array) => array.iter().map(field_to_json).collect(),
        Table(table) => to_json(table),
        Void => Value::Null,
        I8(_) | U8(_) | I16(_) | U16(_) | I32(_) | U32(_) | I64(_) => value.as_integer().into(),
    }
}
