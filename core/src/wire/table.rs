//! Field tables and arrays, with RabbitMQ's type tags.
//!
//! A table is checked once, when it is decoded, and stays in its wire form. Reading it later
//! cannot fail, and a table never takes more memory than the bytes that the peer sent.

use alloc::vec::Vec;
use core::fmt;

use super::field::{DecodeError, Field, LongBytes, MAX_TABLE_DEPTH, Reader};

const CHECKED: &str = "a table is checked when it is made";

macro_rules! values {
    ($($tag:literal $variant:ident($field:ty) $name:literal,)*) => {
        /// One value of a table or an array.
        #[derive(Debug, Clone, Copy, PartialEq)]
        pub enum Value<'a> {
            $($variant($field),)*
            Bool(bool),
            Decimal { scale: u8, digits: u32 },
            String(&'a [u8]),
            Bytes(&'a [u8]),
            Array(Array<'a>),
            Table(Table<'a>),
            Void,
        }

        impl<'a> Value<'a> {
            /// Decodes one value without looking inside a nested table or array.
            fn decode_shallow(reader: &mut Reader<'a>) -> Result<Self, DecodeError> {
                Ok(match reader.read()? {
                    $($tag => Self::$variant(reader.read()?),)*
                    b't' => Self::Bool(reader.read::<u8>()? != 0),
                    b'D' => Self::Decimal { scale: reader.read()?, digits: reader.read()? },
                    b'S' => Self::String(reader.read::<LongBytes>()?.0),
                    b'x' => Self::Bytes(reader.read::<LongBytes>()?.0),
                    b'A' => Self::Array(Array(reader.read::<LongBytes>()?.0)),
                    b'F' => Self::Table(Table(reader.read::<LongBytes>()?.0)),
                    b'V' => Self::Void,
                    // Some clients write a signed 64-bit integer with the specification's tag.
                    b'L' => Self::I64(reader.read()?),
                    other => return Err(DecodeError::UnknownFieldType(other)),
                })
            }

            fn encode(&self, out: &mut Vec<u8>) {
                match *self {
                    $(Self::$variant(value) => tagged(out, $tag, value),)*
                    Self::Bool(value) => tagged(out, b't', u8::from(value)),
                    Self::Decimal { scale, digits } => {
                        tagged(out, b'D', scale);
                        digits.encode(out);
                    }
                    Self::String(bytes) => tagged(out, b'S', LongBytes(bytes)),
                    Self::Bytes(bytes) => tagged(out, b'x', LongBytes(bytes)),
                    Self::Array(array) => tagged(out, b'A', LongBytes(array.0)),
                    Self::Table(table) => tagged(out, b'F', table),
                    Self::Void => out.push(b'V'),
                }
            }

            /// The name of the type in RabbitMQ's error texts.
            pub fn type_name(&self) -> &'static str {
                match self {
                    $(Self::$variant(_) => $name,)*
                    Self::Bool(_) => "bool",
                    Self::Decimal { .. } => "decimal",
                    Self::String(_) => "longstr",
                    Self::Bytes(_) => "binary",
                    Self::Array(_) => "array",
                    Self::Table(_) => "table",
                    Self::Void => "void",
                }
            }
        }

        impl fmt::Display for Value<'_> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                match self {
                    $(Self::$variant(value) => value.fmt(f),)*
                    Self::Bool(value) => value.fmt(f),
                    Self::Decimal { scale, digits } => write!(f, "{digits}e-{scale}"),
                    Self::String(bytes) | Self::Bytes(bytes) => {
                        alloc::string::String::from_utf8_lossy(bytes).fmt(f)
                    }
                    Self::Array(array) => write!(f, "{array:?}"),
                    Self::Table(table) => write!(f, "{table:?}"),
                    Self::Void => f.write_str("undefined"),
                }
            }
        }
    };
}

values! {
    b'b' I8(i8) "byte",
    b'B' U8(u8) "unsignedbyte",
    b's' I16(i16) "short",
    b'u' U16(u16) "unsignedshort",
    b'I' I32(i32) "signedint",
    b'i' U32(u32) "unsignedint",
    b'l' I64(i64) "long",
    b'f' F32(f32) "float",
    b'd' F64(f64) "double",
    b'T' Timestamp(u64) "timestamp",
}

fn tagged<'a>(out: &mut Vec<u8>, tag: u8, field: impl Field<'a>) {
    out.push(tag);
    field.encode(out);
}

impl<'a> Value<'a> {
    pub fn text(text: &'a str) -> Self {
        Self::String(text.as_bytes())
    }

    /// The number, if this is an integer of any width.
    pub fn as_integer(&self) -> Option<i64> {
        Some(match *self {
            Self::I8(n) => n.into(),
            Self::U8(n) => n.into(),
            Self::I16(n) => n.into(),
            Self::U16(n) => n.into(),
            Self::I32(n) => n.into(),
            Self::U32(n) => n.into(),
            Self::I64(n) => n,
            _ => return None,
        })
    }

    /// The text, if this is a string of valid UTF-8.
    pub fn as_str(&self) -> Option<&'a str> {
        match *self {
            Self::String(bytes) => str::from_utf8(bytes).ok(),
            _ => None,
        }
    }

    /// The bytes, if this is a string that fits a short string.
    pub fn as_short_string(self) -> Option<&'a [u8]> {
        match self {
            Self::String(bytes) if bytes.len() <= u8::MAX.into() => Some(bytes),
            _ => None,
        }
    }

    /// Checks all that is nested in this value, which sits in a container at `depth`.
    fn check(&self, depth: usize) -> Result<(), DecodeError> {
        let (bytes, has_keys) = match self {
            Self::Table(table) => (table.0, true),
            Self::Array(array) => (array.0, false),
            _ => return Ok(()),
        };
        if depth == MAX_TABLE_DEPTH {
            return Err(DecodeError::TooDeep);
        }
        let mut reader = Reader::new(bytes);
        while !reader.is_empty() {
            if has_keys {
                reader.read::<&[u8]>()?;
            }
            Self::decode_shallow(&mut reader)?.check(depth + 1)?;
        }
        Ok(())
    }
}

/// A well-formed field table, borrowed. Keys are bytes, in the order sent, and may repeat.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Table<'a>(&'a [u8]);

impl<'a> Table<'a> {
    /// Checks `entries`, which is a table without its length.
    pub fn parse(entries: &'a [u8]) -> Result<Self, DecodeError> {
        Value::Table(Self(entries)).check(0).map(|()| Self(entries))
    }

    pub fn as_bytes(self) -> &'a [u8] {
        self.0
    }

    pub fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(self) -> impl Iterator<Item = (&'a [u8], Value<'a>)> + Clone {
        let mut reader = Reader::new(self.0);
        core::iter::from_fn(move || {
            let key = reader.read().ok()?;
            Some((key, Value::decode_shallow(&mut reader).expect(CHECKED)))
        })
    }

    /// The first value under `key`.
    pub fn get(self, key: impl AsRef<[u8]>) -> Option<Value<'a>> {
        self.iter().find(|(name, _)| *name == key.as_ref()).map(|(_, value)| value)
    }

    /// A copy in which `key` has this value, or none.
    pub fn replacing(self, key: &str, value: Option<Value>) -> OwnedTable {
        let others = self.iter().filter(|(name, _)| *name != key.as_bytes());
        let mut table: OwnedTable = others.collect();
        value.into_iter().for_each(|value| table.push(key, value));
        table
    }

    pub fn to_owned(self) -> OwnedTable {
        OwnedTable(self.0.to_vec())
    }
}

impl<'a> Field<'a> for Table<'a> {
    fn decode(reader: &mut Reader<'a>) -> Result<Self, DecodeError> {
        Self::parse(reader.read::<LongBytes>()?.0)
    }

    fn encode(&self, out: &mut Vec<u8>) {
        LongBytes(self.0).encode(out);
    }
}

impl fmt::Debug for Table<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut map = f.debug_map();
        for (key, value) in self.iter() {
            map.entry(&format_args!("{}", key.escape_ascii()), &format_args!("{value}"));
        }
        map.finish()
    }
}

/// A well-formed field array, borrowed.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Array<'a>(&'a [u8]);

impl<'a> Array<'a> {
    pub(crate) fn as_bytes(self) -> &'a [u8] {
        self.0
    }

    pub fn iter(self) -> impl Iterator<Item = Value<'a>> + Clone {
        let mut reader = Reader::new(self.0);
        core::iter::from_fn(move || {
            (!reader.is_empty()).then(|| Value::decode_shallow(&mut reader).expect(CHECKED))
        })
    }
}

impl fmt::Debug for Array<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut list = f.debug_list();
        for value in self.iter() {
            list.entry(&format_args!("{value}"));
        }
        list.finish()
    }
}

/// A field table that owns its bytes, and the way to build one.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct OwnedTable(Vec<u8>);

impl serde::Serialize for OwnedTable {
    fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_bytes(&self.0)
    }
}

impl<'de> serde::Deserialize<'de> for OwnedTable {
    fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let bytes = <&[u8]>::deserialize(from)?;
        Table::parse(bytes).map(Table::to_owned).map_err(serde::de::Error::custom)
    }
}

impl OwnedTable {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn push(&mut self, key: impl AsRef<[u8]>, value: Value<'_>) {
        key.as_ref().encode(&mut self.0);
        value.encode(&mut self.0);
    }

    #[must_use]
    pub fn with(mut self, key: impl AsRef<[u8]>, value: Value<'_>) -> Self {
        self.push(key, value);
        self
    }

    pub fn view(&self) -> Table<'_> {
        Table(&self.0)
    }
}

impl<'a, K: AsRef<[u8]>> FromIterator<(K, Value<'a>)> for OwnedTable {
    fn from_iter<I: IntoIterator<Item = (K, Value<'a>)>>(entries: I) -> Self {
        entries.into_iter().fold(Self::new(), |table, (key, value)| table.with(key, value))
    }
}

impl fmt::Debug for OwnedTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.view().fmt(f)
    }
}

/// A field array that owns its bytes, built by collecting values.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct OwnedArray(Vec<u8>);

impl OwnedArray {
    pub fn view(&self) -> Array<'_> {
        Array(&self.0)
    }
}

impl<'a> FromIterator<Value<'a>> for OwnedArray {
    fn from_iter<I: IntoIterator<Item = Value<'a>>>(values: I) -> Self {
        let mut bytes = Vec::new();
        values.into_iter().for_each(|value| value.encode(&mut bytes));
        Self(bytes)
    }
}
