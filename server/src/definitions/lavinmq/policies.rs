//! LavinMQ's policies: which keys act, on which queues, and which of two policies wins.

use std::collections::BTreeMap;

use leveret_core::Pattern;
use leveret_core::manage::*;
use leveret_core::wire::Value;

use crate::definitions::remarks::Remarks;
use crate::definitions::syntax;

pub(super) const LOOP: &str =
    "a message is dropped if it comes back here by a loop of length limits and TTLs alone";

/// A policy with only these keys acts on every type of queue without being told to.
const COMMON_KEYS: [&str; 7] = [
    "max-length",
    "max-length-bytes",
    "message-ttl",
    "expires",
    "dead-letter-exchange",
    "dead-letter-routing-key",
    "overflow",
];

/// LavinMQ takes back-off and deduplication from arguments alone.
const IGNORED_PREFIXES: [&str; 4] =
    ["delayed-retry-", "x-message-deduplication", "x-deduplication-", "x-cache-"];

/// Why a key must be dropped, if it must. LavinMQ stores any value and ignores one that it cannot
/// use. To read `"5000"` as a number would discard messages that LavinMQ keeps.
fn reason_to_drop(key: &str, value: Value) -> Option<&'static str> {
    let number = value.as_integer();
    let is_usable = match key {
        "max-length" | "max-length-bytes" | "delivery-limit" | "message-ttl" => number >= Some(0),
        "expires" => number >= Some(1),
        "max-age" => value.as_str().and_then(parse_age_ms).is_some(),
        "overflow" => matches!(value.as_str(), Some("drop-head" | "reject-publish")),
        "dead-letter-exchange" | "dead-letter-routing-key" | "alternate-exchange" => {
            value.as_str().is_some_and(|it| it.len() <= 255)
        }
        "delayed-message" => {
            return Some("declare the exchange with the type x-delayed-message for delays");
        }
        "consumer-timeout" | "dead-letter-strategy" | "all-queue-types" => {
            return Some("LavinMQ ignores that key");
        }
        _ if IGNORED_PREFIXES.iter().any(|it| key.starts_with(it)) => {
            return Some("LavinMQ ignores that key");
        }
        _ => true,
    };
    (!is_usable).then_some("a value of that type or size has no effect in LavinMQ")
}

pub(super) fn translate(it: &mut PolicySpec, skipped: &mut Remarks, notes: &mut Remarks) {
    let what = format!("policy {:?} in vhost {:?}", it.name, it.vhost);
    let kept = it.definition.view().iter().filter(|&(key, value)| {
        let key = String::from_utf8_lossy(key);
        let Some(why) = reason_to_drop(&key, value) else { return true };
        let value = value.as_str().map_or_else(|| value.to_string(), |text| format!("{text:?}"));
        skipped.push(format!("{what}: {key:?} with the value {value} is left out; {why}"));
        false
    });
    it.definition = kept.collect();
    if matches!(&*it.apply_to, "classic_queues" | "quorum_queues") {
        notes
            .push(format!("{what}: it applies to all queues, as {} means in LavinMQ", it.apply_to));
        it.apply_to = "queues".into();
    }
    let has = |key: &str| it.definition.view().get(key).is_some();
    if has("dead-letter-exchange") && (has("max-length") || has("max-length-bytes")) {
        notes.push(format!("{what}: in its queues {LOOP}"));
    }
    let is_common = |key: &[u8]| COMMON_KEYS.iter().any(|it| it.as_bytes() == key);
    if applies_to(it, true) && !it.definition.view().iter().all(|(key, _)| is_common(key)) {
        it.definition.push("all-queue-types", Value::Bool(true));
    }
}

fn applies_to(policy: &PolicySpec, is_queue: bool) -> bool {
    policy.apply_to == "all" || policy.apply_to == if is_queue { "queues" } else { "exchanges" }
}

/// Of two policies with the same priority LavinMQ takes the later in its export, and Leveret the
/// first by name. Where that matters to something in the file, the priorities are numbered anew.
pub(super) fn break_ties(definitions: &mut [Definition], notes: &mut Remarks) {
    let mut groups = BTreeMap::<_, Vec<&mut PolicySpec>>::new();
    let mut subjects = BTreeMap::<_, Vec<_>>::new();
    for definition in definitions {
        match definition {
            Definition::Setting(Setting::Policy(it)) => {
                groups.entry((it.vhost.clone(), it.is_operator)).or_default().push(it);
            }
            Definition::Queue(it) => subjects.entry(&it.vhost).or_default().push((true, &it.name)),
            Definition::Exchange(it) => {
                subjects.entry(&it.vhost).or_default().push((false, &it.name));
            }
            _ => {}
        }
    }
    for ((vhost, _), mut group) in groups {
        group.sort_by_key(|it| it.priority);
        let patterns: Vec<_> = group.iter().map(|it| Pattern::of_policy(it).ok()).collect();
        let mut has_other_winner = false;
        for &(is_queue, name) in subjects.get(&vhost).into_iter().flatten() {
            let candidates =
                group.iter().zip(&patterns).rev().filter(|it| applies_to(it.0, is_queue));
            if !name.is_ascii()
                && candidates.clone().any(|it| !syntax::is_plain(&it.0.pattern, false))
            {
                notes.push(format!(
                    "{name:?} in vhost {vhost:?}: check its policy, since patterns match bytes \
                     here and characters in LavinMQ"
                ));
            }
            let matching =
                candidates.filter(|it| it.1.as_ref().is_some_and(|it| it.matches(name.as_bytes())));
            let mut matching = matching.map(|(policy, _)| policy);
            if let Some(theirs) = matching.next() {
                has_other_winner |=
                    matching.any(|it| it.priority == theirs.priority && it.name < theirs.name);
            }
        }
        if has_other_winner {
            group.iter_mut().zip(0..).for_each(|(policy, rank)| policy.priority = rank);
            notes.push(format!(
                "the policies of vhost {vhost:?} have new priorities, so that of two with the same \
                 one the same wins as in LavinMQ"
            ));
        }
    }
}
