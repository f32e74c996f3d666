//! The values that a scenario's fields hold, and their spelling.

use std::fmt;

use leveret_core::wire::{self, OwnedArray, OwnedTable};

/// The longest name or key that AMQP can carry.
pub(crate) const MAX_NAME_BYTES: usize = 255;

pub(crate) const NARROW: [&str; 6] = ["i8", "u8", "i16", "u16", "i32", "u32"];
/// The types other than integers that a whole number can travel as.
pub(crate) const ODD: [&str; 4] = ["f32", "f64", "decimal", "timestamp"];

/// `None` if the type cannot hold it.
fn narrow(kind: &str, n: i64) -> Option<wire::Value<'static>> {
    match kind {
        "i8" => n.try_into().ok().map(wire::Value::I8),
        "u8" => n.try_into().ok().map(wire::Value::U8),
        "i16" => n.try_into().ok().map(wire::Value::I16),
        "u16" => n.try_into().ok().map(wire::Value::U16),
        "i32" => n.try_into().ok().map(wire::Value::I32),
        "u32" => n.try_into().ok().map(wire::Value::U32),
        "f32" => i16::try_from(n).ok().map(|n| wire::Value::F32(n.into())),
        "f64" => i32::try_from(n).ok().map(|n| wire::Value::F64(n.into())),
        "decimal" => n.try_into().ok().map(|digits| wire::Value::Decimal { scale: 0, digits }),
        _ => n.try_into().ok().map(wire::Value::Timestamp),
    }
}

fn literal(word: &str) -> Option<Encoded<'static>> {
    let hex = |kind| hex::decode(word.strip_prefix("0x")?.strip_suffix(kind)?).ok();
    let decimal = || {
        let (digits, scale) = word.strip_suffix("decimal")?.split_once("e-")?;
        Some(wire::Value::Decimal { scale: scale.parse().ok()?, digits: digits.parse().ok()? })
    };
    // Only the shortest spelling counts, so that a name such as `1e5f32` stays text.
    let single =
        || word.strip_suffix("f32")?.parse().ok().filter(|n: &f32| format!("{n:?}f32") == word);
    let double =
        || word.strip_suffix("f64")?.parse().ok().filter(|n: &f64| format!("{n:?}f64") == word);
    (single().map(wire::Value::F32).or_else(|| double().map(wire::Value::F64)).or_else(decimal))
        .map(Encoded::Plain)
        .or_else(|| hex("bytes").map(Encoded::Bytes))
        .or_else(|| hex("text").map(Encoded::String))
}

/// Anything that can follow `name=`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Value {
    Void,
    Bool(bool),
    /// An integer that travels in 64 bits.
    Int(i64),
    /// An integer that travels as one of the [`NARROW`] or [`ODD`] types, spelled `7i8`.
    Narrow(&'static str, i64),
    /// A word for something that has no other spelling: `1.5f64`, `125e-2decimal`, `0x00ffbytes`,
    /// or `0x00fftext` for a string that is not UTF-8.
    Literal(String),
    Text(String),
    List(Vec<Value>),
    Table(Table),
}

/// Arguments or headers, in the order written.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Table(pub Vec<(String, Value)>);

impl Table {
    pub fn of_wire(table: wire::Table<'_>) -> Self {
        let entry = |(key, value)| (String::from_utf8_lossy(key).into(), Value::of_wire(value));
        Self(table.iter().map(entry).collect())
    }

    pub fn encode(&self) -> OwnedTable {
        let mut table = OwnedTable::new();
        for (key, value) in &self.0 {
            table.push(key, value.encode().view());
        }
        table
    }
}

/// A value in wire form, which owns what is nested in it.
enum Encoded<'a> {
    Plain(wire::Value<'a>),
    Bytes(Vec<u8>),
    String(Vec<u8>),
    List(OwnedArray),
    Table(OwnedTable),
}

impl Encoded<'_> {
    fn view(&self) -> wire::Value<'_> {
        match self {
            Self::Plain(value) => *value,
            Self::Bytes(bytes) => wire::Value::Bytes(bytes),
            Self::String(bytes) => wire::Value::String(bytes),
            Self::List(list) => wire::Value::Array(list.view()),
            Self::Table(table) => wire::Value::Table(table.view()),
        }
    }
}

impl Value {
    pub fn narrow(kind: &'static str, n: i64) -> Option<Self> {
        narrow(kind, n).map(|_| Self::Narrow(kind, n))
    }

    /// What a word without quotes means.
    pub fn of_word(word: &str) -> Self {
        let integer = |digits: &str| digits.parse().ok().filter(|n: &i64| n.to_string() == digits);
        let typed = |kind| Self::narrow(kind, word.strip_suffix(kind).and_then(integer)?);
        match (word, integer(word), NARROW.into_iter().chain(ODD).find_map(typed)) {
            ("void", ..) => Self::Void,
            ("true", ..) => Self::Bool(true),
            ("false", ..) => Self::Bool(false),
            (_, Some(n), _) => Self::Int(n),
            (_, _, Some(narrow)) => narrow,
            _ if literal(word).is_some() => Self::Literal(word.into()),
            _ => Self::Text(word.into()),
        }
    }

    fn of_wire(value: wire::Value<'_>) -> Self {
        use wire::Value::*;
        Self::of_word(&match value {
            Void => return Self::Void,
            Bool(flag) => return Self::Bool(flag),
            I64(n) => return Self::Int(n),
            Array(items) => return Self::List(items.iter().map(Self::of_wire).collect()),
            Table(table) => return Self::Table(self::Table::of_wire(table)),
            String(_) if let Some(text) = value.as_str() => return Self::Text(text.into()),
            String(bytes) => format!("0x{}text", hex::encode(bytes)),
            Bytes(bytes) => format!("0x{}bytes", hex::encode(bytes)),
            I8(n) => format!("{n}i8"),
            U8(n) => format!("{n}u8"),
            I16(n) => format!("{n}i16"),
            U16(n) => format!("{n}u16"),
            I32(n) => format!("{n}i32"),
            U32(n) => format!("{n}u32"),
            F32(n) => format!("{n:?}f32"),
            F64(n) => format!("{n:?}f64"),
            Decimal { scale, digits } => format!("{digits}e-{scale}decimal"),
            Timestamp(n) => format!("{}timestamp", n.min(i64::MAX as u64)),
        })
    }

    fn encode(&self) -> Encoded<'_> {
        Encoded::Plain(match self {
            Self::Void => wire::Value::Void,
            Self::Bool(value) => wire::Value::Bool(*value),
            Self::Int(value) => wire::Value::I64(*value),
            Self::Narrow(kind, n) => narrow(kind, *n).expect("it fitted when it was made"),
            Self::Literal(word) => return literal(word).expect("it was read when it was made"),
            Self::Text(text) => wire::Value::text(text),
            Self::List(items) => {
                let items: Vec<_> = items.iter().map(Self::encode).collect();
                return Encoded::List(items.iter().map(Encoded::view).collect());
            }
            Self::Table(table) => return Encoded::Table(table.encode()),
        })
    }

    /// Values that a shrinker may try in place of this one, smallest first.
    pub fn smaller(&self) -> Vec<Self> {
        match self {
            &Self::Int(n) => [1, 2, n / 2, n - n / 8, n - n.signum()]
                .into_iter()
                .filter(|m| m.unsigned_abs() < n.unsigned_abs())
                .map(Self::Int)
                .collect(),
            Self::List(items) => without_each(items).map(Self::List).collect(),
            Self::Table(table) => without_each(&table.0).map(Table).map(Self::Table).collect(),
            _ => Vec::new(),
        }
    }
}

fn without_each<T: Clone>(items: &[T]) -> impl Iterator<Item = Vec<T>> {
    (0..items.len()).map(|index| [&items[..index], &items[index + 1..]].concat())
}

/// Whether `c` can be part of a word without quotes.
pub(crate) fn is_bare(c: char) -> bool {
    c.is_ascii_graphic() && !"\"{}[]=,&".contains(c)
}

fn write_text(f: &mut fmt::Formatter<'_>, text: &str) -> fmt::Result {
    let bare = !text.is_empty() && !text.starts_with('\'') && text.chars().all(is_bare);
    if bare && matches!(Value::of_word(text), Value::Text(_)) {
        return f.write_str(text);
    }
    f.write_str("\"")?;
    for c in text.chars() {
        match c {
            '"' | '\\' => write!(f, "\\{c}")?,
            _ if c.is_control() => write!(f, "{}", c.escape_unicode())?,
            _ => write!(f, "{c}")?,
        }
    }
    f.write_str("\"")
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let comma = |index| if index == 0 { "" } else { ", " };
        match self {
            Self::Void => f.write_str("void"),
            Self::Bool(value) => value.fmt(f),
            Self::Int(value) => value.fmt(f),
            Self::Narrow(kind, n) => write!(f, "{n}{kind}"),
            Self::Literal(word) => f.write_str(word),
            Self::Text(text) => write_text(f, text),
            Self::List(items) => {
                f.write_str("[")?;
                for (index, item) in items.iter().enumerate() {
                    write!(f, "{}{item}", comma(index))?;
                }
                f.write_str("]")
            }
            Self::Table(table) => {
                f.write_str("{")?;
                for (index, (key, value)) in table.0.iter().enumerate() {
                    f.write_str(comma(index))?;
                    write_text(f, key)?;
                    write!(f, "={value}")?;
                }
                f.write_str("}")
            }
        }
    }
}

/// A type that a step's field can have. The parser, the printer and the shrinker see only this.
pub(crate) trait Field: Default + PartialEq + Sized {
    fn to_value(&self) -> Value;
    /// On failure, says what was expected.
    fn from_value(value: &Value) -> Result<Self, String>;
}

impl Field for bool {
    fn to_value(&self) -> Value {
        Value::Bool(*self)
    }

    fn from_value(value: &Value) -> Result<Self, String> {
        match value {
            Value::Bool(value) => Ok(*value),
            _ => Err("true, false or no value".into()),
        }
    }
}

macro_rules! integer_fields {
    ($($integer:ty),*) => {$(
        impl Field for $integer {
            fn to_value(&self) -> Value {
                Value::Int((*self).into())
            }

            fn from_value(value: &Value) -> Result<Self, String> {
                let number = if let Value::Int(n) = value { (*n).try_into().ok() } else { None };
                number.ok_or_else(|| format!("a number from {} to {}", Self::MIN, Self::MAX))
            }
        }
    )*};
}

integer_fields!(u8, u16, u32, i64);

/// A number beyond the range of [`Value::Int`] is a word of digits.
impl Field for u64 {
    fn to_value(&self) -> Value {
        i64::try_from(*self).map_or_else(|_| Value::Text(self.to_string()), Value::Int)
    }

    fn from_value(value: &Value) -> Result<Self, String> {
        let number = match value {
            Value::Int(n) => (*n).try_into().ok(),
            Value::Text(digits) => digits.parse().ok(),
            _ => None,
        };
        number.ok_or_else(|| format!("a number from 0 to {}", Self::MAX))
    }
}

impl Field for String {
    fn to_value(&self) -> Value {
        Value::Text(self.clone())
    }

    fn from_value(value: &Value) -> Result<Self, String> {
        match value {
            Value::Text(text) | Value::Literal(text) => Ok(text.clone()),
            Value::Int(number) => Ok(number.to_string()),
            _ => Err("text".into()),
        }
    }
}

impl<T: Field> Field for Vec<T> {
    fn to_value(&self) -> Value {
        Value::List(self.iter().map(T::to_value).collect())
    }

    fn from_value(value: &Value) -> Result<Self, String> {
        let Value::List(items) = value else { return Err("a list in [brackets]".into()) };
        let item =
            |item| T::from_value(item).map_err(|it| format!("a list with {it} in each place"));
        items.iter().map(item).collect()
    }
}

impl Field for Table {
    fn to_value(&self) -> Value {
        Value::Table(self.clone())
    }

    fn from_value(value: &Value) -> Result<Self, String> {
        match value {
            Value::Table(table) => Ok(table.clone()),
            _ => Err("a table, such as {key=value}".into()),
        }
    }
}

impl<T: Field> Field for Option<T> {
    fn to_value(&self) -> Value {
        self.as_ref().map_or(Value::Void, T::to_value)
    }

    fn from_value(value: &Value) -> Result<Self, String> {
        T::from_value(value).map(Some)
    }
}

/// A field whose type is hidden, so that one loop can visit all the fields of a step.
pub(crate) trait AnyField {
    /// `None` if the field has its default, and so need not be written.
    fn get(&self) -> Option<Value>;
    /// `None` restores the default.
    fn set(&mut self, value: Option<&Value>) -> Result<(), String>;
}

impl<T: Field> AnyField for T {
    fn get(&self) -> Option<Value> {
        (*self != T::default()).then(|| self.to_value())
    }

    fn set(&mut self, value: Option<&Value>) -> Result<(), String> {
        *self = value.map(T::from_value).transpose()?.unwrap_or_default();
        Ok(())
    }
}

/// Something with named fields. The text form spells the `_` in a name as `-`.
pub(crate) trait Fields: Clone {
    fn fields(&mut self) -> Vec<(&'static str, &mut dyn AnyField)>;
}

/// Declares a struct that implements [`Fields`].
macro_rules! record {
    ($(#[$doc:meta])* $name:ident { $($(#[$about:meta])* $field:ident: $kind:ty),* $(,)? }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Default, PartialEq, Eq)]
        pub(crate) struct $name { $($(#[$about])* pub $field: $kind,)* }

        impl $crate::scenario::Fields for $name {
            fn fields(&mut self) -> Vec<(&'static str, &mut dyn $crate::scenario::AnyField)> {
                vec![$((stringify!($field), &mut self.$field),)*]
            }
        }
    };
}

/// Declares an enum of words that implements [`Field`]. The first is the default.
macro_rules! choice {
    ($(#[$doc:meta])* $name:ident { $($word:literal $variant:ident,)* }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub(crate) enum $name { $($variant,)* }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),*];
        }

        impl Default for $name {
            fn default() -> Self {
                Self::ALL[0]
            }
        }

        impl $crate::scenario::value::Field for $name {
            fn to_value(&self) -> Value {
                Value::Text(match self { $(Self::$variant => $word,)* }.into())
            }

            fn from_value(value: &Value) -> Result<Self, String> {
                let found = Self::ALL.iter().find(|choice| choice.to_value() == *value);
                found.copied().ok_or_else(|| format!("one of {}", [$($word),*].join(", ")))
            }
        }
    };
}

pub(super) use {choice, record};
