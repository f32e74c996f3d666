//! Writing the exact form.

use base64::prelude::{BASE64_STANDARD, Engine};
use leveret_core::wire::{OwnedArray, OwnedTable, Properties, Table, Value};
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

/// JavaScript and jq round larger numbers.
const MAX_PLAIN_INTEGER: u64 = (1 << 53) - 1;

/// A routing key, the key of a header, or a string.
pub(crate) struct ExactText<'a>(pub &'a [u8]);

impl Serialize for ExactText<'_> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match str::from_utf8(self.0) {
            Ok(text) => to.serialize_str(text),
            Err(_) => typed(to, "string", "base64", BASE64_STANDARD.encode(self.0)),
        }
    }
}

/// An object, or a list of pairs if an object cannot hold the keys in their order.
pub(crate) struct ExactTable<'a>(pub Table<'a>);

impl Serialize for ExactTable<'_> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let entries = self.0.iter().map(|(key, value)| (ExactText(key), ExactValue(value)));
        if fits_object(self.0) { to.collect_map(entries) } else { to.collect_seq(entries) }
    }
}

/// JavaScript puts the keys that are numbers first.
fn fits_object(table: Table) -> bool {
    let mut keys: Vec<_> = table.iter().map(|(key, _)| key).collect();
    keys.sort_unstable();
    let is_number = |key: &[u8]| !key.is_empty() && key.iter().all(u8::is_ascii_digit);
    keys.windows(2).all(|pair| pair[0] != pair[1])
        && keys.iter().all(|key| str::from_utf8(key).is_ok() && !is_number(key))
}

struct ExactValue<'a>(Value<'a>);

impl Serialize for ExactValue<'_> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let (kind, text) = match self.0 {
            Value::Void => return to.serialize_unit(),
            Value::Bool(value) => return to.serialize_bool(value),
            Value::String(bytes) => return ExactText(bytes).serialize(to),
            Value::Bytes(it) => return typed(to, "bytes", "base64", BASE64_STANDARD.encode(it)),
            Value::Array(array) => return to.collect_seq(array.iter().map(Self)),
            Value::Table(it) if it.get("type").is_none() && fits_object(it) => {
                return ExactTable(it).serialize(to);
            }
            Value::Table(table) => return typed(to, "table", "value", ExactTable(table)),
            Value::I64(it) if it.unsigned_abs() <= MAX_PLAIN_INTEGER => {
                return to.serialize_i64(it);
            }
            // Other programs write 2.0 as 2, which is an integer.
            Value::F64(it) if it.is_finite() && it.fract() != 0.0 => return to.serialize_f64(it),
            Value::I8(number) => ("i8", number.to_string()),
            Value::U8(number) => ("u8", number.to_string()),
            Value::I16(number) => ("i16", number.to_string()),
            Value::U16(number) => ("u16", number.to_string()),
            Value::I32(number) => ("i32", number.to_string()),
            Value::U32(number) => ("u32", number.to_string()),
            Value::I64(number) => ("i64", number.to_string()),
            Value::F32(number) => ("f32", format!("{number:?}")),
            Value::F64(number) => ("f64", format!("{number:?}")),
            Value::Timestamp(seconds) => ("timestamp", seconds.to_string()),
            Value::Decimal { scale, digits } => ("decimal", decimal(scale.into(), digits)),
        };
        typed(to, kind, "value", text)
    }
}

fn typed<S: Serializer>(
    to: S,
    kind: &str,
    field: &str,
    content: impl Serialize,
) -> Result<S::Ok, S::Error> {
    let mut object = to.serialize_map(Some(2))?;
    object.serialize_entry("type", kind)?;
    object.serialize_entry(field, &content)?;
    object.end()
}

/// With `scale` digits after the point.
fn decimal(scale: usize, digits: u32) -> String {
    let mut text = format!("{digits:0width$}", width = scale + 1);
    if scale > 0 {
        text.insert(text.len() - scale, '.');
    }
    text
}

/// The table that its JSON stands for. That differs if a client chose a rare spelling: the tag `L` for an
/// integer, a boolean above 1, or a NaN with other bits.
pub(super) fn in_usual_spelling(table: Table) -> OwnedTable {
    let mut copy = OwnedTable::new();
    table.iter().for_each(|(key, value)| copy.push(key, Owned::in_usual_spelling(value).view()));
    copy
}

/// Owns what a [`Value`] borrows.
pub(super) enum Owned<'a> {
    Plain(Value<'a>),
    String(Vec<u8>),
    Bytes(Vec<u8>),
    Array(OwnedArray),
    Table(OwnedTable),
}

impl<'a> Owned<'a> {
    fn in_usual_spelling(value: Value<'a>) -> Self {
        match value {
            Value::F32(number) if number.is_nan() => Self::Plain(Value::F32(f32::NAN)),
            Value::F64(number) if number.is_nan() => Self::Plain(Value::F64(f64::NAN)),
            Value::Table(table) => Self::Table(in_usual_spelling(table)),
            Value::Array(array) => {
                Self::array(&array.iter().map(Self::in_usual_spelling).collect::<Vec<_>>())
            }
            other => Self::Plain(other),
        }
    }

    pub fn array(items: &[Self]) -> Self {
        Self::Array(items.iter().map(Self::view).collect())
    }

    pub fn view(&self) -> Value<'_> {
        match self {
            Self::Plain(value) => *value,
            Self::String(bytes) => Value::String(bytes),
            Self::Bytes(bytes) => Value::Bytes(bytes),
            Self::Array(array) => Value::Array(array.view()),
            Self::Table(table) => Value::Table(table.view()),
        }
    }
}

/// Encoded properties, as an object.
pub(crate) struct ExactProperties<'a>(pub &'a [u8]);

impl Serialize for ExactProperties<'_> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let properties = Properties::decode(self.0).unwrap_or_default();
        let mut object = to.serialize_map(None)?;
        for (name, value) in properties.named() {
            match value {
                None => {}
                Some(Value::U8(number)) => object.serialize_entry(name, &number)?,
                Some(Value::Timestamp(it @ ..=MAX_PLAIN_INTEGER)) => {
                    object.serialize_entry(name, &it)?;
                }
                Some(value) => object.serialize_entry(name, &ExactValue(value))?,
            }
        }
        if let Some(headers) = properties.headers {
            object.serialize_entry("headers", &ExactTable(headers))?;
            if in_usual_spelling(headers).view() != headers {
                let encoded = BASE64_STANDARD.encode(headers.as_bytes());
                object.serialize_entry("headers_base64", &encoded)?;
            }
        }
        object.end()
    }
}
