//! The headers exchange: a binding's arguments against a message's headers.

use alloc::vec::Vec;

use crate::exception::{Result, raise};
use crate::wire::{Table, Value};

const MODE_KEY: &[u8] = b"x-match";

#[derive(Debug, Clone, Copy)]
struct Mode {
    /// One matching argument is enough; otherwise all must match.
    any: bool,
    /// Arguments that start with `x-` take part too.
    with_x: bool,
}

impl Mode {
    fn of(arguments: Table) -> Option<Self> {
        let (any, with_x) = match arguments.get(MODE_KEY) {
            None | Some(Value::String(b"all")) => (false, false),
            Some(Value::String(b"any")) => (true, false),
            Some(Value::String(b"all-with-x")) => (false, true),
            Some(Value::String(b"any-with-x")) => (true, true),
            Some(_) => return None,
        };
        Some(Self { any, with_x })
    }
}

/// Refuses the arguments of a binding that could not be matched.
pub(super) fn check(arguments: Table) -> Result {
    if let (None, Some(value)) = (Mode::of(arguments), arguments.get(MODE_KEY)) {
        raise!(
            PreconditionFailed,
            "Invalid x-match field value '{value}'; expected all, any, all-with-x, or any-with-x"
        );
    }
    Ok(())
}

/// A message's headers, sorted once so that each argument of each binding is a binary search.
pub(super) struct Headers<'a>(Vec<(&'a [u8], Value<'a>)>);

impl<'a> Headers<'a> {
    pub fn new(table: Table<'a>) -> Self {
        let mut entries: Vec<_> = table.iter().collect();
        entries.sort_by_key(|&(name, _)| name);
        entries.dedup_by_key(|&mut (name, _)| name);
        Self(entries)
    }

    pub fn satisfy(&self, arguments: Table) -> bool {
        let mode = Mode::of(arguments).expect("the mode is checked at bind");
        let mut matches = arguments
            .iter()
            .filter(|&(name, _)| name != MODE_KEY && (mode.with_x || !name.starts_with(b"x-")))
            .map(|(name, wanted)| {
                let found = self.0.binary_search_by_key(&name, |&(name, _)| name);
                found.is_ok_and(|at| wanted == Value::Void || same(wanted, self.0[at].1))
            });
        if mode.any { matches.any(|matched| matched) } else { matches.all(|matched| matched) }
    }
}

/// Clients choose widths and string types as they please, so only the value counts.
fn same(a: Value, b: Value) -> bool {
    use Value::{Bytes, F32, F64, String};
    match (a, b) {
        (String(a) | Bytes(a), String(b) | Bytes(b)) => a == b,
        (F32(a), F64(b)) | (F64(b), F32(a)) => f64::from(a) == b,
        _ => a.as_integer().map_or(a == b, |a| Some(a) == b.as_integer()),
    }
}
