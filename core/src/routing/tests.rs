//! Each matcher against a naive one, through binds and unbinds.

use alloc::string::String;
use alloc::{format, vec};

use proptest::collection::{btree_map, vec as vec_of};
use proptest::prelude::*;
use proptest::sample::select;

use super::*;

use crate::message::Draft;
use crate::testing::seeded;
use crate::wire::Table;
use crate::wire::{OwnedTable, Properties, Value};

type Fields = BTreeMap<&'static str, Option<i8>>;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Binding {
    destination: u8,
    key: String,
    mode: &'static str,
    fields: Fields,
}

fn key() -> impl Strategy<Value = String> {
    vec_of(select(vec!["a", "b", "", "*", "#"]), 0..5).prop_map(|words| words.join("."))
}

fn fields() -> impl Strategy<Value = Fields> {
    btree_map(select(vec!["a", "b", "x-c"]), prop::option::of(0..2i8), 0..3)
}

fn binding() -> impl Strategy<Value = Binding> {
    let mode = select(vec!["all", "any", "all-with-x", "any-with-x"]);
    (0..4u8, key(), mode, fields()).prop_map(|(destination, key, mode, fields)| Binding {
        destination,
        key,
        mode,
        fields,
    })
}

fn table(fields: &Fields, width: fn(i8) -> Value<'static>) -> OwnedTable {
    fields.iter().map(|(name, value)| (name, value.map_or(Value::Void, width))).collect()
}

fn rule(binding: &Binding) -> Rule {
    let arguments = table(&binding.fields, Value::I8).with("x-match", Value::text(binding.mode));
    Rule::new(binding.key.as_bytes(), arguments.view())
}

fn router_of(kind: ExchangeKind) -> Router<u8> {
    let arguments = Arguments { table: Table::default(), subject: &"" };
    Router::new(kind, arguments, &HashSeed::with_seed(1)).unwrap()
}

fn route(router: &mut Router<u8>, key: &str, headers: &Fields) -> BTreeSet<u8> {
    let headers = table(headers, |n| Value::I64(n.into()));
    let properties = Properties { headers: Some(headers.view()), ..Properties::default() };
    let mut draft = Draft::default();
    draft.start(b"", key.as_bytes());
    draft.set_properties(&properties, &properties.encode(), 0);
    let mut found = Vec::new();
    router.route(draft.view(), &mut found, None);
    found.into_iter().collect()
}

fn topic_matches(pattern: &[&str], key: &[&str]) -> bool {
    match (pattern, key) {
        ([], []) => true,
        (["#", rest @ ..], _) => (0..=key.len()).any(|skip| topic_matches(rest, &key[skip..])),
        ([wanted, rest @ ..], [word, tail @ ..]) => {
            (*wanted == "*" || wanted == word) && topic_matches(rest, tail)
        }
        _ => false,
    }
}

fn naive_matches(kind: ExchangeKind, binding: &Binding, key: &str, headers: &Fields) -> bool {
    fn words(key: &str) -> Vec<&str> {
        if key.is_empty() { vec![] } else { key.split('.').collect() }
    }
    match kind {
        ExchangeKind::Direct => binding.key == key,
        ExchangeKind::Fanout | ExchangeKind::Upstream => true,
        ExchangeKind::ConsistentHash => unreachable!("it has a test of its own"),
        ExchangeKind::Topic => topic_matches(&words(&binding.key), &words(key)),
        ExchangeKind::Headers => {
            let results: Vec<bool> = (binding.fields.iter())
                .filter(|(name, _)| binding.mode.ends_with("-x") || !name.starts_with("x-"))
                .map(|(name, want)| headers.get(name).is_some_and(|v| want.is_none() || v == want))
                .collect();
            if binding.mode.starts_with("any") {
                results.contains(&true)
            } else {
                !results.contains(&false)
            }
        }
    }
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn every_matcher_agrees_with_a_naive_one(
        kind in select(vec![
            ExchangeKind::Direct, ExchangeKind::Fanout, ExchangeKind::Topic, ExchangeKind::Headers,
        ]),
        bindings in vec_of((binding(), any::<bool>()), 0..10),
        messages in vec_of((key(), fields()), 1..8),
    ) {
        let mut router = router_of(kind);
        let mut bound = BTreeSet::new();
        for (binding, _) in &bindings {
            let added = router.bind(binding.destination, "", &rule(binding)).unwrap();
            prop_assert_eq!(added, bound.insert(binding));
        }
        for (binding, _) in bindings.iter().filter(|(_, unbind)| *unbind) {
            prop_assert_eq!(router.unbind(binding.destination, &rule(binding)), bound.remove(binding));
        }
        for (key, headers) in &messages {
            let expected = bound.iter().filter(|binding| naive_matches(kind, binding, key, headers));
            let expected: BTreeSet<_> = expected.map(|binding| binding.destination).collect();
            prop_assert_eq!(route(&mut router, key, headers), expected);
        }
    }
}

/// A backtracking matcher would take exponential time here.
#[test]
fn a_pattern_full_of_hashes_is_matched_without_backtracking() {
    let mut router = router_of(ExchangeKind::Topic);
    let pattern = format!("{}b", "#.a.".repeat(60));
    router.bind(1, "", &Rule::new(pattern.as_bytes(), Table::default())).unwrap();
    let words = "a.".repeat(126);
    assert!(route(&mut router, &format!("{words}c"), &Fields::new()).is_empty());
    assert!(route(&mut router, &format!("{words}b"), &Fields::new()).contains(&1));
}

#[test]
fn consistent_hashing_follows_weights_and_moves_only_what_it_must() {
    let mut router = router_of(ExchangeKind::ConsistentHash);
    let weight = |key: &str| Rule::new(key.as_bytes(), Table::default());
    for (destination, key) in [(0, "1"), (1, "3"), (2, "6")] {
        router.bind(destination, &format!("q{destination}"), &weight(key)).unwrap();
    }
    let choose = |router: &mut Router<u8>| -> Vec<u8> {
        (0..10_000).flat_map(|n| route(router, &format!("key-{n}"), &Fields::new())).collect()
    };
    let before = choose(&mut router);
    for (destination, expected) in [(0, 1000), (1, 3000), (2, 6000)] {
        let share = before.iter().filter(|&&chosen| chosen == destination).count();
        assert!(share.abs_diff(expected) < 200, "{destination} got {share}");
    }
    router.unbind(1, &weight("3"));
    for (before, after) in before.into_iter().zip(choose(&mut router)) {
        assert!(if before == 1 { after != 1 } else { after == before });
    }
}

#[test]
fn many_keys_that_match_the_same_bindings_take_no_more_room_than_a_few() {
    let mut router = router_of(ExchangeKind::Topic);
    for destination in 0..=u8::MAX {
        router.bind(destination, "", &Rule::new(b"#", Table::default())).unwrap();
    }
    let keys: crate::wire::OwnedArray = (0..1000).map(|_| Value::text("")).collect();
    let headers = OwnedTable::default().with("CC", Value::Array(keys.view()));
    let properties = Properties { headers: Some(headers.view()), ..Properties::default() };
    let mut found = Vec::new();
    router.route(Draft::of(b"x", b"key", &properties, b"").view(), &mut found, None);
    assert!(found.capacity() <= 4096, "{}", found.capacity());
    assert_eq!(found.into_iter().collect::<BTreeSet<_>>().len(), 256);
}
