//! The headers exchange: a binding's arguments against a message's headers.
//!
//! A condition is known by its hash. An `all` binding is indexed by the set of its conditions, and
//! an `any` binding by each alone. Only the bindings with a set that the message meets are tried.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::hash::BuildHasher;

use super::rule::Rule;
use super::subsets::Subsets;
use crate::exception::{Result, raise};
use crate::hash::HashSeed;
use crate::steps;
use crate::wire::{OwnedTable, Table, Value};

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

    /// The mode of a binding, and the arguments that take part in matching.
    fn conditions(
        arguments: Table<'_>,
        any_by_default: bool,
    ) -> (Self, impl Iterator<Item = (&[u8], Value<'_>)>) {
        let mut mode = Self::of(arguments).expect("the mode is checked at bind");
        // A binding without conditions matches everything, whatever the default.
        mode.any |= any_by_default
            && arguments.get(MODE_KEY).is_none()
            && arguments.iter().any(|(name, _)| !name.starts_with(b"x-"));
        let counts =
            move |name: &[u8]| name != MODE_KEY && (mode.with_x || !name.starts_with(b"x-"));
        (mode, arguments.iter().filter(move |&(name, _)| counts(name)))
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

#[derive(Debug)]
pub(super) struct Headers<D> {
    numbers: BTreeMap<(D, Rule), u64>,
    bindings: BTreeMap<u64, (D, OwnedTable)>,
    next_number: u64,
    index: Subsets,
    /// The hashes of the conditions that the message at hand meets.
    met: Vec<u64>,
    candidates: Vec<u64>,
    /// The mode of bindings that name none.
    pub any_by_default: bool,
    seed: HashSeed,
}

impl<D: Ord + Copy> Headers<D> {
    pub fn new(any_by_default: bool, seed: &HashSeed) -> Self {
        Self {
            numbers: BTreeMap::new(),
            bindings: BTreeMap::new(),
            next_number: 0,
            index: Subsets::new(seed),
            met: Vec::new(),
            candidates: Vec::new(),
            any_by_default,
            seed: seed.clone(),
        }
    }

    pub fn insert(&mut self, rule: &Rule, destination: D) {
        let number = self.next_number;
        self.next_number += 1;
        self.for_each_set(rule, |index, set| index.insert(set, number));
        self.numbers.insert((destination, rule.clone()), number);
        self.bindings.insert(number, (destination, rule.arguments.clone()));
    }

    pub fn remove(&mut self, rule: &Rule, destination: D) {
        let number = self.numbers.remove(&(destination, rule.clone())).expect("it is bound");
        self.bindings.remove(&number);
        self.for_each_set(rule, |index, set| index.remove(set, number));
    }

    /// Visits each set of conditions that is enough for the binding to match.
    fn for_each_set(&mut self, rule: &Rule, mut visit: impl FnMut(&mut Subsets, &[u64])) {
        let (mode, conditions) = Mode::conditions(rule.arguments.view(), self.any_by_default);
        let mut hashes: Vec<_> =
            conditions.map(|(name, value)| hash_field(&self.seed, name, value)).collect();
        steps::count(hashes.len());
        hashes.sort_unstable();
        hashes.dedup();
        if mode.any {
            hashes.chunks(1).for_each(|one| visit(&mut self.index, one));
        } else {
            visit(&mut self.index, &hashes);
        }
    }

    pub fn route(&mut self, table: Table, found: &mut Vec<D>) {
        let fields = Fields::new(table);
        self.met.clear();
        for &(name, value) in &fields.0 {
            self.met.push(hash_field(&self.seed, name, Value::Void));
            // A NaN equals nothing, so it meets only the condition of being present.
            if same(value, value) {
                self.met.push(hash_field(&self.seed, name, value));
            }
        }
        self.met.sort_unstable();
        self.met.dedup();
        self.candidates.clear();
        self.index.find_within(&self.met, &mut self.candidates);
        steps::count(self.candidates.len());
        self.candidates.sort_unstable();
        self.candidates.dedup();
        for (destination, arguments) in self.candidates.iter().map(|it| &self.bindings[it]) {
            found.extend(
                fields.satisfy(arguments.view(), self.any_by_default).then_some(*destination),
            );
        }
    }
}

/// Equal for values that are the [`same`], and for others only by chance.
fn hash_field(seed: &HashSeed, name: &[u8], value: Value) -> u64 {
    let number = |kind: u8, bits: u64| seed.hash_one((name, kind, bits));
    let bytes = |kind: u8, bytes: &[u8]| seed.hash_one((name, kind, bytes));
    // Adding zero turns -0.0 into 0.0, which it equals.
    let float = |value: f64| number(b'd', (value + 0.0).to_bits());
    match value {
        Value::String(it) | Value::Bytes(it) => bytes(b'S', it),
        Value::Table(it) => bytes(b'F', it.as_bytes()),
        Value::Array(it) => bytes(b'A', it.as_bytes()),
        Value::F32(it) => float(it.into()),
        Value::F64(it) => float(it),
        Value::Bool(it) => number(b't', it.into()),
        Value::Timestamp(it) => number(b'T', it),
        Value::Decimal { scale, digits } => {
            number(b'D', u64::from(scale) << 32 | u64::from(digits))
        }
        Value::Void => number(b'V', 0),
        integer => number(b'l', integer.as_integer().unwrap_or_default().cast_unsigned()),
    }
}

/// A message's headers, sorted once so that each argument of each binding is a binary search.
struct Fields<'a>(Vec<(&'a [u8], Value<'a>)>);

impl<'a> Fields<'a> {
    fn new(table: Table<'a>) -> Self {
        let mut entries: Vec<_> = table.iter().collect();
        entries.sort_by_key(|&(name, _)| name);
        entries.dedup_by_key(|&mut (name, _)| name);
        Self(entries)
    }

    fn satisfy(&self, arguments: Table, any_by_default: bool) -> bool {
        let (mode, conditions) = Mode::conditions(arguments, any_by_default);
        let mut matches = conditions.map(|(name, wanted)| {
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::OwnedArray;

    /// How many bindings are tried for a message, and which match.
    fn route(headers: &mut Headers<u32>, table: &OwnedTable) -> (usize, Vec<u32>) {
        let mut found = Vec::new();
        headers.route(table.view(), &mut found);
        (headers.candidates.len(), found)
    }

    #[test]
    fn only_the_binding_that_matches_is_tried_however_common_its_values() {
        let kinds: [fn(u32) -> Value<'static>; 5] = [
            Value::U32,
            |it| Value::F64(it.into()),
            |it| Value::F32(it as f32 + 0.5),
            |it| Value::Timestamp(it.into()),
            |digits| Value::Decimal { scale: 1, digits },
        ];
        for kind in kinds {
            let table = |number: u32| {
                OwnedTable::default()
                    .with("app", kind(number % 10))
                    .with("kind", kind(number / 10 % 10))
                    .with("tenant", kind(number / 100 % 10))
                    .with("urgent", Value::Bool(number >= 1000))
                    .with("trace", Value::Void)
            };
            let mut headers = Headers::new(false, &HashSeed::with_seed(1));
            (0..2000).for_each(|it| headers.insert(&Rule::new(b"", table(it).view()), it));
            for number in (0..2000).step_by(37) {
                assert_eq!(route(&mut headers, &table(number)), (1, [number].into()));
            }
        }
    }

    #[test]
    fn the_index_tells_values_apart_exactly_as_matching_does() {
        use Value::*;
        let arrays = [1, 2].map(|it| OwnedArray::from_iter([I8(it)]));
        let tables = [1, 2].map(|it| OwnedTable::default().with("a", I8(it)));
        let mut values = Vec::from([I8(1), I64(1), U8(0), I8(-1), Bool(true), Bool(false), Void]);
        values.extend([F32(0.0), F64(-0.0), F32(1.0), F64(1.0), F32(0.1), F64(0.1), F64(f64::NAN)]);
        values.extend([Timestamp(1), String(b"1"), Bytes(b"1"), Decimal { scale: 0, digits: 1 }]);
        values.extend(arrays.iter().map(|it| Array(it.view())));
        values.extend(tables.iter().map(|it| Table(it.view())));
        let table = |value| OwnedTable::default().with("h", value);
        let mut headers = Headers::new(false, &HashSeed::with_seed(1));
        for (number, &value) in (0..).zip(&values) {
            headers.insert(&Rule::new(b"", table(value).view()), number);
        }
        for &value in &values {
            let matching = (0..).zip(&values).filter(|&(_, &it)| it == Void || same(it, value));
            let expected: Vec<_> = matching.map(|(number, _)| number).collect();
            assert_eq!(route(&mut headers, &table(value)), (expected.len(), expected), "{value:?}");
        }
    }
}
