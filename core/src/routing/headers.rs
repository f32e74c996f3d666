//! The headers exchange: a binding's arguments against a message's headers.
//!
//! Bindings are indexed by the hashes of their arguments: by one argument for `all`, and by each
//! for `any`. Only the bindings indexed under a message's own headers are tried.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;
use core::hash::BuildHasher;

use super::rule::Rule;
use crate::exception::{Result, raise};
use crate::hash::HashSeed;
use crate::wire::{OwnedTable, Table, Value};

/// The hash under which the bindings without conditions are indexed.
const UNCONDITIONAL: u64 = 0;
/// The search for a binding's rarest argument counts at most this many bindings for each.
const MAX_COUNTED: usize = 16;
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
    /// Hashes of arguments, each with the number of a binding.
    index: BTreeSet<(u64, u64)>,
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
            index: BTreeSet::new(),
            candidates: Vec::new(),
            any_by_default,
            seed: seed.clone(),
        }
    }

    pub fn insert(&mut self, rule: &Rule, destination: D) {
        let number = self.next_number;
        self.next_number += 1;
        let (mode, conditions) = Mode::conditions(rule.arguments.view(), self.any_by_default);
        let hashes = conditions.map(|(name, value)| hash_field(&self.seed, name, value));
        if mode.any {
            self.index.extend(hashes.map(|hash| (hash, number)));
        } else {
            let rarest = hashes
                .min_by_key(|&hash| bindings_with(&self.index, hash).take(MAX_COUNTED).count());
            self.index.insert((rarest.unwrap_or(UNCONDITIONAL), number));
        }
        self.numbers.insert((destination, rule.clone()), number);
        self.bindings.insert(number, (destination, rule.arguments.clone()));
    }

    pub fn remove(&mut self, rule: &Rule, destination: D) {
        let number = self.numbers.remove(&(destination, rule.clone())).expect("it is bound");
        self.bindings.remove(&number);
        self.index.remove(&(UNCONDITIONAL, number));
        for (name, value) in rule.arguments.view().iter() {
            self.index.remove(&(hash_field(&self.seed, name, value), number));
        }
    }

    pub fn route(&mut self, table: Table, found: &mut Vec<D>) {
        let fields = Fields::new(table);
        let lookups =
            fields.0.iter().flat_map(|&(name, value)| [(name, value), (name, Value::Void)]);
        let hashes = lookups.map(|(name, value)| hash_field(&self.seed, name, value));
        self.candidates.clear();
        for hash in hashes.chain([UNCONDITIONAL]) {
            self.candidates.extend(bindings_with(&self.index, hash));
        }
        self.candidates.sort_unstable();
        self.candidates.dedup();
        for (destination, arguments) in self.candidates.iter().map(|it| &self.bindings[it]) {
            found.extend(
                fields.satisfy(arguments.view(), self.any_by_default).then_some(*destination),
            );
        }
    }
}

fn bindings_with(index: &BTreeSet<(u64, u64)>, hash: u64) -> impl Iterator<Item = u64> {
    index.range((hash, 0)..).take_while(move |it| it.0 == hash).map(|it| it.1)
}

/// Equal for values that are the [`same`]. For a void and for rare types, only the name is hashed.
fn hash_field(seed: &HashSeed, name: &[u8], value: Value) -> u64 {
    match value {
        Value::String(bytes) | Value::Bytes(bytes) => seed.hash_one((name, bytes)),
        _ => seed.hash_one((name, value.as_integer())),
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
