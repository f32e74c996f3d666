//! The text of a file of definitions, cut into entries. Only one entry at a time becomes a tree
//! of values, so that a large file takes little more memory than its definitions.

use std::borrow::Cow;
use std::fmt;

use serde::de::{DeserializeSeed, Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use crate::parse_error;

const MAX_FIELDS: usize = 1_000;

/// UTF-8 with or without a byte-order mark, or the UTF-16 that PowerShell's `>` writes.
pub(crate) fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, String> {
    let utf16 = |units: &[u8], unit: fn([u8; 2]) -> u16| {
        let units = units.as_chunks().0.iter().copied().map(unit);
        let text: Result<String, _> = char::decode_utf16(units).collect();
        text.map(Cow::Owned).map_err(|_| "the text is not valid UTF-16".to_owned())
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => {
            str::from_utf8(rest).map(Cow::Borrowed).map_err(|error| {
                let line = rest[..error.valid_up_to()].split(|&byte| byte == b'\n').count();
                format!("line {line} is not UTF-8; save the file in that encoding")
            })
        }
    }
}

/// Of a key that is given twice the first value counts, here and in entries, as in RabbitMQ.
pub(super) struct File<'a> {
    text: &'a str,
    pub fields: Vec<(String, &'a RawValue)>,
    /// The keys that come again with another value.
    pub repeated: Vec<String>,
}

/// One object of a list.
pub(super) struct Entry {
    pub value: Value,
    /// The keys, at any depth, that come again with another value.
    pub repeated: Vec<String>,
}

impl<'a> File<'a> {
    pub fn parse(text: &'a str) -> Result<Self, String> {
        if text.trim().is_empty() {
            return Err("there are no definitions: the file is empty".into());
        }
        crate::json::check_file_size(text.as_bytes())?;
        let mut reader = serde_json::Deserializer::from_str(text);
        let empty = Self { text, fields: Vec::new(), repeated: Vec::new() };
        let file = reader.deserialize_map(empty).and_then(|file| reader.end().map(|()| file));
        file.map_err(|error| parse_error::of_json(&error))
    }

    pub fn get(&self, key: &str) -> Option<&'a RawValue> {
        self.fields.iter().find(|(name, _)| name == key).map(|(_, value)| *value)
    }

    pub fn list(&self, key: &str) -> Result<Vec<&'a RawValue>, String> {
        let Some(list) = self.get(key) else { return Ok(Vec::new()) };
        let entries = Option::<Vec<&RawValue>>::deserialize(list);
        let refuse = |_| format!("line {}: {key:?} must be a list", self.line_of(list));
        Ok(entries.map_err(refuse)?.unwrap_or_default())
    }

    pub fn line_of(&self, part: &RawValue) -> usize {
        let offset = part.get().as_ptr().addr() - self.text.as_ptr().addr();
        self.text[..offset].matches('\n').count() + 1
    }
}

impl<'a> Visitor<'a> for File<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object with lists of users, queues and so on")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((key, value)) = map.next_entry::<String, &RawValue>()? {
            match self.get(&key) {
                None => self.fields.push((key, value)),
                Some(first) if first.get() != value.get() => self.repeated.push(key),
                Some(_) => {}
            }
            if self.fields.len() + self.repeated.len() > MAX_FIELDS {
                return Err(Error::custom(format!("there are more than {MAX_FIELDS} lists")));
            }
        }
        Ok(self)
    }
}

impl Entry {
    pub fn parse(text: &RawValue) -> Result<Self, String> {
        let mut repeated = Vec::new();
        let value =
            Tree(&mut repeated).deserialize(text).map_err(|it| parse_error::of_json(&it))?;
        if !value.is_object() {
            return Err("it must be an object".into());
        }
        Ok(Self { value, repeated })
    }

    /// Some of its fields.
    pub fn read<'a, T: Deserialize<'a>>(&'a self) -> Result<T, String> {
        serde_path_to_error::deserialize(&self.value).map_err(parse_error::of_field)
    }
}

/// Builds a [`Value`], and notes the keys that are repeated.
struct Tree<'a>(&'a mut Vec<String>);

impl<'de> DeserializeSeed<'de> for Tree<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<Value, D::Error> {
        from.deserialize_any(self)
    }
}

macro_rules! scalars {
    ($($method:ident($kind:ty))*) => {$(
        fn $method<E>(self, value: $kind) -> Result<Value, E> {
            Ok(value.into())
        }
    )*};
}

impl<'de> Visitor<'de> for Tree<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("any value")
    }

    scalars! { visit_bool(bool) visit_i64(i64) visit_u64(u64) visit_f64(f64) visit_str(&str) }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> Result<Value, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = seq.next_element_seed(Tree(self.0))? {
            items.push(item);
        }
        Ok(items.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Value, A::Error> {
        let mut object = Map::new();
        while let Some(key) = map.next_key::<String>()? {
            let value = map.next_value_seed(Tree(self.0))?;
            match object.get(&key) {
                None => drop(object.insert(key, value)),
                Some(first) if *first != value => self.0.push(key),
                Some(_) => {}
            }
        }
        Ok(object.into())
    }
}
