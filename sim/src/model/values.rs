//! Numbers in field tables, whatever their width on the wire.

use leveret_core::wire::Value;

/// The longest time that an argument or a header may give.
pub(crate) const TEN_YEARS_MS: i64 = 10 * 365 * 24 * 3600 * 1000;

/// The number in an integer of any width.
pub(super) fn integer(value: Value<'_>) -> Option<i64> {
    match value {
        Value::I8(n) => Some(n.into()),
        Value::U8(n) => Some(n.into()),
        Value::I16(n) => Some(n.into()),
        Value::U16(n) => Some(n.into()),
        Value::I32(n) => Some(n.into()),
        Value::U32(n) => Some(n.into()),
        Value::I64(n) => Some(n),
        _ => None,
    }
}

/// The number in a float of either width.
pub(super) fn float(value: Value<'_>) -> Option<f64> {
    match value {
        Value::F32(n) => Some(n.into()),
        Value::F64(n) => Some(n),
        _ => None,
    }
}

/// Equality, whatever the widths of numbers.
pub(super) fn equal(a: Value<'_>, b: Value<'_>) -> bool {
    a == b
        || integer(a).is_some() && integer(a) == integer(b)
        || float(a).is_some() && float(a) == float(b)
}
