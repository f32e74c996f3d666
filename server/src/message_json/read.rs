//! Reading the exact form, which is strict.
//!
//! It works on unparsed JSON, since a parsed tree has lost the order of keys, those that repeat, and the last
//! digit of some numbers.

use std::fmt;
use std::str::FromStr;

use base64::prelude::{BASE64_STANDARD, Engine};
use leveret_core::wire::{MAX_TABLE_DEPTH, OwnedTable, Properties, Table, Value};
use serde::de::{Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::write::{Owned, in_usual_spelling};

type Result<T> = std::result::Result<T, String>;

const TYPES: &str = "i8, u8, i16, u16, i32, u32, i64, f32, f64, decimal, timestamp, string, bytes \
    and table";

/// For `deserialize_with`.
pub(crate) fn deserialize_table<'de, D: Deserializer<'de>>(
    from: D,
) -> std::result::Result<OwnedTable, D::Error> {
    table(&Box::<RawValue>::deserialize(from)?, 0).map_err(Error::custom)
}

/// For `deserialize_with`: a string, or bytes as base64.
pub(crate) fn deserialize_text<'de, D: Deserializer<'de>>(
    from: D,
) -> std::result::Result<Vec<u8>, D::Error> {
    text(&Box::<RawValue>::deserialize(from)?).map_err(Error::custom)
}

/// Returns them encoded. A property that is `null` is not set.
pub(super) fn properties(json: &RawValue) -> Result<Vec<u8>> {
    // RabbitMQ writes `[]` for none.
    let given = if matches!(json.get(), "[]" | "null") { Vec::new() } else { object(json)? };
    let (mut properties, mut texts) = (Properties::default(), Vec::new());
    let (mut headers, mut as_sent) = (None, None);
    for (name, json) in given.iter().filter(|(_, json)| json.get() != "null") {
        let place = text_fields(&mut properties).iter().position(|(it, _)| it == name);
        let outcome = match (&**name, place) {
            (_, Some(place)) => short_text(json).map(|text| texts.push((place, text))),
            ("delivery_mode", _) => {
                number(json, BYTE).map(|it| properties.delivery_mode = Some(it))
            }
            ("priority", _) => number(json, BYTE).map(|it| properties.priority = Some(it)),
            ("timestamp", _) => timestamp(json).map(|it| properties.timestamp = Some(it)),
            ("headers", _) => table(json, 0).map(|it| headers = Some(it)),
            ("headers_base64", _) => base64(json).map(|it| as_sent = Some(it)),
            _ => return Err(unknown_property(name)),
        };
        outcome.map_err(|cause| format!("{name}: {cause}"))?;
    }
    for (place, text) in &texts {
        *text_fields(&mut properties)[*place].1 = Some(text);
    }
    // It no longer counts once the headers have been edited.
    let as_sent = as_sent.as_deref().and_then(|bytes| Table::parse(bytes).ok());
    let as_sent = as_sent.filter(|it| Some(in_usual_spelling(*it)) == headers);
    properties.headers = as_sent.or(headers.as_ref().map(OwnedTable::view));
    Ok(properties.encode())
}

const BYTE: &str = "a whole number from 0 to 255";

fn text_fields<'a, 'b>(
    it: &'b mut Properties<'a>,
) -> [(&'static str, &'b mut Option<&'a [u8]>); 10] {
    [
        ("content_type", &mut it.content_type),
        ("content_encoding", &mut it.content_encoding),
        ("correlation_id", &mut it.correlation_id),
        ("reply_to", &mut it.reply_to),
        ("expiration", &mut it.expiration),
        ("message_id", &mut it.message_id),
        ("type", &mut it.kind),
        ("user_id", &mut it.user_id),
        ("app_id", &mut it.app_id),
        ("cluster_id", &mut it.cluster_id),
    ]
}

fn unknown_property(name: &str) -> String {
    let known = Properties::default().named().map(|(name, _)| name).join(", ");
    format!("{name:?} is no property; they are {known} and headers")
}

fn timestamp(json: &RawValue) -> Result<u64> {
    match field(json, 0) {
        Ok(Owned::Plain(Value::Timestamp(seconds))) => Ok(seconds),
        _ => number(json, "a whole number of seconds"),
    }
}

pub(super) fn short_text(json: &RawValue) -> Result<Vec<u8>> {
    short(text(json)?)
}

fn short(text: Vec<u8>) -> Result<Vec<u8>> {
    if text.len() > usize::from(u8::MAX) {
        return Err(format!("it has {} bytes, and may have at most 255", text.len()));
    }
    Ok(text)
}

fn text(json: &RawValue) -> Result<Vec<u8>> {
    match json.get().starts_with(['"', '{']).then(|| field(json, 0)).transpose()? {
        Some(Owned::String(bytes) | Owned::Bytes(bytes)) => Ok(bytes),
        _ => Err(expected("a string", json)),
    }
}

/// `depth` is how many tables and arrays hold it.
fn table(json: &RawValue, depth: usize) -> Result<OwnedTable> {
    if !json.get().starts_with('[') {
        return table_of_object(object(json)?, depth);
    }
    let pairs: Vec<(&RawValue, &RawValue)> = parse(json, "an object, or a list of [key, value]")?;
    let entries = pairs.into_iter().map(|(key, value)| Ok((text(key)?, value)));
    table_of(entries.collect::<Result<_>>()?, depth)
}

fn table_of_object(entries: Vec<(String, &RawValue)>, depth: usize) -> Result<OwnedTable> {
    table_of(entries.into_iter().map(|(key, value)| (key.into_bytes(), value)).collect(), depth)
}

fn table_of(entries: Vec<(Vec<u8>, &RawValue)>, depth: usize) -> Result<OwnedTable> {
    let (mut table, depth) = (OwnedTable::new(), deeper(depth)?);
    for (key, json) in entries {
        let key = short(key).map_err(|cause| format!("a key is too long: {cause}"))?;
        let within = |cause| format!("{:?}: {cause}", String::from_utf8_lossy(&key));
        table.push(&key, field(json, depth).map_err(within)?.view());
    }
    Ok(table)
}

fn deeper(depth: usize) -> Result<usize> {
    if depth == MAX_TABLE_DEPTH {
        return Err(format!("a table may nest {MAX_TABLE_DEPTH} deep at most"));
    }
    Ok(depth + 1)
}

fn field(json: &RawValue, depth: usize) -> Result<Owned<'static>> {
    let text = json.get();
    Ok(Owned::Plain(match text.as_bytes().first() {
        Some(b'"') => return Ok(Owned::String(parse::<String>(json, "a string")?.into_bytes())),
        Some(b'[') => {
            let (items, depth) = (parse::<Vec<&RawValue>>(json, "a list")?, deeper(depth)?);
            let items: Result<Vec<_>> = items.into_iter().map(|it| field(it, depth)).collect();
            return Ok(Owned::array(&items?));
        }
        Some(b'{') => {
            let entries = object(json)?;
            if entries.iter().any(|(key, _)| key == "type") {
                return typed(&entries, depth);
            }
            return table_of_object(entries, depth).map(Owned::Table);
        }
        Some(b'n') => Value::Void,
        Some(b't' | b'f') => Value::Bool(text == "true"),
        _ if text.contains(['.', 'e', 'E']) => Value::F64(float(json, f64::is_infinite)?),
        _ => Value::I64(number(json, "a whole number that fits 64 bits")?),
    }))
}

fn typed(entries: &[(String, &RawValue)], depth: usize) -> Result<Owned<'static>> {
    let get = |name: &str| entries.iter().find(|(key, _)| key == name).map(|(_, json)| *json);
    let kind = get("type").and_then(|it| parse::<String>(it, "").ok()).unwrap_or_default();
    let is_binary = matches!(&*kind, "string" | "bytes");
    let misread = || {
        format!(
            "an object with the key \"type\" must have one of {TYPES} there, and only \"value\" or \
             for bytes \"base64\" besides; write a table with that key as \
             {{\"type\": \"table\", \"value\": {{...}}}}"
        )
    };
    let json = get(if is_binary { "base64" } else { "value" }).filter(|_| entries.len() == 2);
    let json = json.ok_or_else(misread)?;
    let whole = format_args!("a whole number in the range of {kind}");
    Ok(Owned::Plain(match &*kind {
        "string" => return base64(json).map(Owned::String),
        "bytes" => return base64(json).map(Owned::Bytes),
        "table" => return table(json, depth).map(Owned::Table),
        "i8" => Value::I8(number(json, whole)?),
        "u8" => Value::U8(number(json, whole)?),
        "i16" => Value::I16(number(json, whole)?),
        "u16" => Value::U16(number(json, whole)?),
        "i32" => Value::I32(number(json, whole)?),
        "u32" => Value::U32(number(json, whole)?),
        "i64" => Value::I64(number(json, whole)?),
        "timestamp" => Value::Timestamp(number(json, "a whole number of seconds")?),
        "f32" => Value::F32(float(json, f32::is_infinite)?),
        "f64" => Value::F64(float(json, f64::is_infinite)?),
        "decimal" => decimal(unquoted(json)).ok_or_else(|| {
            expected("a decimal such as \"19.90\", whose digits fit 32 bits", json)
        })?,
        _ => return Err(misread()),
    }))
}

fn decimal(text: &str) -> Option<Value<'static>> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let digits = [whole, fraction].concat().parse().ok()?;
    Some(Value::Decimal { scale: fraction.len().try_into().ok()?, digits })
}

fn float<T: FromStr + Copy>(json: &RawValue, is_infinite: fn(T) -> bool) -> Result<T> {
    let value = number(json, "a number")?;
    // The parser gives infinity for a number that is too large.
    if is_infinite(value) && json.get().contains(|it: char| it.is_ascii_digit()) {
        return Err(expected("a number that is in range", json));
    }
    Ok(value)
}

/// In quotes or not. Some languages write every number with a point.
fn number<T: FromStr>(json: &RawValue, what: impl fmt::Display) -> Result<T> {
    let text = unquoted(json);
    text.strip_suffix(".0").unwrap_or(text).parse().map_err(|_| expected(what, json))
}

fn unquoted(json: &RawValue) -> &str {
    json.get().trim_matches('"')
}

fn base64(json: &RawValue) -> Result<Vec<u8>> {
    BASE64_STANDARD.decode(parse::<String>(json, "base64")?).map_err(|_| expected("base64", json))
}

fn parse<'a, T: Deserialize<'a>>(json: &'a RawValue, what: &str) -> Result<T> {
    serde_json::from_str(json.get()).map_err(|_| expected(what, json))
}

fn expected(what: impl fmt::Display, json: &RawValue) -> String {
    let start: String = json.get().chars().take(40).collect();
    let rest = if start.len() < json.get().len() { "..." } else { "" };
    format!("expected {what}, not {start}{rest}")
}

/// Its entries, in order.
fn object(json: &RawValue) -> Result<Vec<(String, &RawValue)>> {
    let Entries(entries) = parse(json, "an object")?;
    let mut keys: Vec<_> = entries.iter().map(|(key, _)| key).collect();
    keys.sort_unstable();
    if let Some(pair) = keys.windows(2).find(|pair| pair[0] == pair[1]) {
        return Err(format!("the key {:?} is given twice", pair[0]));
    }
    Ok(entries)
}

struct Entries<'a>(Vec<(String, &'a RawValue)>);

impl<'a> Deserialize<'a> for Entries<'a> {
    fn deserialize<D: Deserializer<'a>>(from: D) -> std::result::Result<Self, D::Error> {
        from.deserialize_map(Self(Vec::new()))
    }
}

impl<'a> Visitor<'a> for Entries<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(mut self, mut map: M) -> std::result::Result<Self, M::Error> {
        while let Some(entry) = map.next_entry()? {
            self.0.push(entry);
        }
        Ok(self)
    }
}
