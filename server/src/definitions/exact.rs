//! Arguments and routing keys that JSON cannot hold, such as bytes that are not UTF-8.
//!
//! An export writes the nearest JSON, which any broker can import, and beside it a field such as
//! `arguments_base64` with the bytes as AMQP carries them, which only Leveret reads.

use base64::prelude::{BASE64_STANDARD, Engine};
use leveret_core::wire::{OwnedTable, Table};
use serde_json::Value;

use super::table;

pub(super) fn with_arguments(mut entry: Value, arguments: Table) -> Value {
    if !fits_json(arguments) {
        entry["arguments_base64"] = BASE64_STANDARD.encode(arguments.as_bytes()).into();
    }
    entry
}

pub(super) fn with_routing_key(mut entry: Value, key: &[u8]) -> Value {
    if str::from_utf8(key).is_err() {
        entry["routing_key_base64"] = BASE64_STANDARD.encode(key).into();
    }
    entry
}

pub(super) fn take_arguments(entry: &mut Value) -> Result<Option<OwnedTable>, String> {
    take(entry, "arguments", |bytes| {
        let table = Table::parse(&bytes).ok()?;
        Some((table::to_json(table), table.to_owned()))
    })
}

pub(super) fn take_routing_key(entry: &mut Value) -> Result<Option<Vec<u8>>, String> {
    take(entry, "routing_key", |bytes| Some((String::from_utf8_lossy(&bytes).into(), bytes)))
}

/// If the entry has the exact form of `field`, returns it and removes the nearest one. `decode`
/// gives both.
fn take<T>(
    entry: &mut Value,
    field: &str,
    decode: impl FnOnce(Vec<u8>) -> Option<(Value, T)>,
) -> Result<Option<T>, String> {
    let name = format!("{field}_base64");
    let Some(encoded) = entry.get(&name) else { return Ok(None) };
    let bytes = encoded.as_str().and_then(|it| BASE64_STANDARD.decode(it).ok());
    let (nearest, exact) = bytes.and_then(decode).ok_or_else(|| format!("{name} is damaged"))?;
    match entry.as_object_mut().and_then(|it| it.remove(field)) {
        Some(written) if !is_alike(&written, &nearest) => {
            Err(format!("{field} and {name} differ; if you have edited the one, remove the other"))
        }
        _ => Ok(Some(exact)),
    }
}

/// Equal but for numbers, which change in their last digit as programs rewrite a file.
fn is_alike(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Number(a), Value::Number(b)) => {
            let [a, b] = [a, b].map(|it| it.as_f64().unwrap_or_default());
            (a - b).abs() <= a.abs() * 1e-14
        }
        (Value::Array(a), Value::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| is_alike(a, b))
        }
        (Value::Object(a), Value::Object(b)) => {
            a.len() == b.len()
                && a.iter().all(|(key, a)| b.get(key).is_some_and(|b| is_alike(a, b)))
        }
        _ => a == b,
    }
}

/// Whether an import of its JSON gives the same, but for the order of keys and the width of
/// integers. Within a nested table or array those matter too, since it is compared as bytes.
fn fits_json(arguments: Table) -> bool {
    let Ok(copy) = table::deserialize(table::to_json(arguments)) else { return false };
    arguments.iter().count() == copy.view().iter().count()
        && table::differences(arguments, copy.view()).is_empty()
}
