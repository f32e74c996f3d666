//! Gives LavinMQ's definitions the effect that they have there.
//!
//! What ordinary arguments and policies can say is rewritten as those. For the rest each vhost gets
//! `lavinmq_rules`, and what differs even then is named.

mod policies;

use std::collections::{BTreeMap, BTreeSet};

use leveret_core::Pattern;
use leveret_core::manage::*;
use leveret_core::wire::{OwnedTable, Value};

use super::remarks::Remarks;
use super::{Parsed, deduplication};

const QUEUE_TYPE: &str = "x-queue-type";
const STREAM_ARGUMENTS: [&str; 3] =
    ["x-max-age", "x-stream-max-segment-size-bytes", "x-stream-filter-size-bytes"];
/// LavinMQ ignores these.
const IGNORED_ARGUMENTS: [&str; 2] = ["x-dead-letter-strategy", "x-delayed-retry-min"];

pub(super) fn translate(parsed: &mut Parsed, into: Option<&str>) {
    let mut vhosts: BTreeSet<String> = into.map(String::from).into_iter().collect();
    let Parsed { definitions, skipped, notes, vhost_flags, .. } = parsed;
    definitions.retain_mut(|definition| {
        match definition {
            Definition::Queue(it) if it.arguments.view().get(QUEUE_TYPE) == text("mqtt") => {
                let QueueSpec { name, vhost, .. } = it;
                skipped.push(format!(
                    "queue {name:?} in vhost {vhost:?}: MQTT sessions are not imported"
                ));
                return false;
            }
            Definition::Queue(it) => {
                vhosts.insert(it.vhost.clone());
                queue(it, notes);
            }
            Definition::Exchange(it) => {
                vhosts.insert(it.vhost.clone());
                exchange(it, notes);
            }
            Definition::Setting(Setting::Vhost(it)) => drop(vhosts.insert(it.name.clone())),
            Definition::Setting(Setting::User(it)) => it.tags.iter_mut().for_each(tag),
            Definition::Setting(Setting::Permission(it)) => permission(it, notes),
            Definition::Setting(Setting::Policy(it)) => policies::translate(it, skipped, notes),
            _ => {}
        }
        true
    });
    policies::break_ties(definitions, notes);
    drop_bindings_of_weight_0(definitions, skipped);
    for vhost in vhosts {
        vhost_flags.entry(vhost).or_default().lavinmq_rules = Some(true);
    }
}

/// This is said last, since a start leaves the flags of an unchanged entry as they are.
pub(super) fn note_rules(parsed: &mut Parsed) {
    for (vhost, flags) in &parsed.vhost_flags {
        if parsed.is_from_lavinmq && flags.lavinmq_rules == Some(true) {
            parsed.notes.push(format!(
                "vhost {vhost:?} follows LavinMQ's rules, since the file is from LavinMQ: its \
                 setting lavinmq_rules is on"
            ));
        }
    }
}

fn text(text: &str) -> Option<Value<'_>> {
    Some(Value::text(text))
}

fn replace(table: &mut OwnedTable, key: &str, value: Option<Value>) {
    *table = table.view().replacing(key, value);
}

fn tag(tag: &mut String) {
    *tag = tag.to_lowercase().replace("policy_maker", "policymaker");
}

/// LavinMQ matches the default exchange by its empty name, and Leveret as `amq.default`.
fn permission(it: &mut PermissionSpec, notes: &mut Remarks) {
    let (Ok(pattern), false) = (Pattern::new(&it.write), matches!(&*it.write, "" | "^$")) else {
        return;
    };
    it.write = match (pattern.matches(b""), pattern.matches(b"amq.default")) {
        (true, false) => format!(r"^amq\.default$|{}", it.write),
        (false, true) => format!(r"^(?!amq\.default$).*?(?:{})", it.write),
        _ => return,
    };
    let PermissionSpec { user, vhost, write, .. } = it;
    notes.push(format!(
        "permission of {user:?} in vhost {vhost:?}: write is now {write:?}, since the default \
         exchange is called amq.default here"
    ));
}

fn queue(it: &mut QueueSpec, notes: &mut Remarks) {
    let original = it.arguments.clone();
    let get = |key: &str| original.view().get(key);
    let what = format!("queue {:?} in vhost {:?}", it.name, it.vhost);
    let mut note = |sentence: &str| notes.push(format!("{what}: {sentence}"));
    let kind = get(QUEUE_TYPE).map(|it| it.as_str().unwrap_or_default());
    translate_deduplication(&mut it.arguments, &mut note);
    if kind == Some("stream") {
        return stream(&mut it.arguments, &mut note);
    }
    match kind {
        None | Some("classic") => {}
        Some("quorum") if get("x-max-priority").is_some() => {}
        Some("quorum") => note("as a quorum queue, it delivers priorities above 4 first"),
        Some(kind) => {
            replace(&mut it.arguments, QUEUE_TYPE, text("classic"));
            note(&format!(
                "it is a classic queue, since there is no type {kind:?}; a client that declares it \
                 must leave {QUEUE_TYPE} out"
            ));
        }
    }
    let is_one_of = |key: &str, allowed: &[&str]| {
        get(key).is_none_or(|value| value.as_str().is_some_and(|it| allowed.contains(&it)))
    };
    let overflows = ["drop-head", "reject-publish", "reject-publish-dlx"];
    let invalid = [("x-overflow", &overflows[..]), ("x-queue-mode", &["default", "lazy"])];
    let invalid = invalid.into_iter().filter(|(key, allowed)| !is_one_of(key, allowed));
    let foreign = STREAM_ARGUMENTS.into_iter().filter(|key| get(key).is_some());
    for key in foreign.chain(invalid.map(|(key, _)| key)) {
        leave_out(&mut it.arguments, key, &mut note);
    }
    if get("x-dead-letter-exchange").is_some()
        && (get("x-max-length").is_some() || get("x-max-length-bytes").is_some())
    {
        note(policies::LOOP);
    }
    for key in IGNORED_ARGUMENTS.into_iter().filter(|key| get(key).is_some()) {
        note(&format!("{key} takes effect, where LavinMQ ignores it"));
    }
}

fn leave_out(arguments: &mut OwnedTable, key: &str, note: &mut impl FnMut(&str)) {
    replace(arguments, key, None);
    note(&format!(
        "{key} is left out, since LavinMQ ignores it and Leveret refuses it; a client that declares \
         it must leave that out too"
    ));
}

fn stream(arguments: &mut OwnedTable, note: &mut impl FnMut(&str)) {
    let keys = arguments.view().iter().map(|(key, _)| String::from_utf8_lossy(key).into_owned());
    let is_refused =
        |it: &String| it == "x-dead-letter-strategy" || it.starts_with("x-delayed-retry-");
    for key in Vec::from_iter(keys.filter(is_refused)) {
        leave_out(arguments, &key, note);
    }
    note("a message that a consumer requeues is not delivered again, as in RabbitMQ's streams");
}

fn translate_deduplication(arguments: &mut OwnedTable, note: &mut impl FnMut(&str)) {
    if !matches!(arguments.view().get(deduplication::FLAG), None | Some(Value::Bool(_))) {
        leave_out(arguments, deduplication::FLAG, note);
    }
    if !deduplication::is_on(arguments.view()) {
        return;
    }
    for key in ["x-cache-size", "x-cache-ttl"] {
        if arguments.view().get(key).is_some_and(|it| it.as_integer() < Some(1)) {
            replace(arguments, key, None);
            note(&format!("{key} is left out, since it must be 1 or more here"));
        }
    }
    match ["x-cache-size", "x-cache-ttl"].map(|key| arguments.view().get(key).is_some()) {
        [true, _] => {}
        [false, true] => {
            note("it tells duplicates by all keys within x-cache-ttl, and not by the last 128")
        }
        [false, false] => {
            note("it tells duplicates by the keys of ten minutes, and not by the last 128")
        }
    }
}

fn exchange(it: &mut ExchangeSpec, notes: &mut Remarks) {
    let original = it.arguments.clone();
    let get = |key: &str| original.view().get(key);
    let what = format!("exchange {:?} in vhost {:?}", it.name, it.vhost);
    let mut note = |sentence: &str| notes.push(format!("{what}: {sentence}"));
    if get("x-delayed-exchange") == Some(Value::Bool(true)) && it.kind != "x-delayed-message" {
        replace(&mut it.arguments, "x-delayed-exchange", None);
        replace(&mut it.arguments, "x-delayed-type", text(&it.kind));
        it.kind = "x-delayed-message".into();
    }
    if it.kind == "x-delayed-message" {
        note("a client must declare it with the type x-delayed-message and an x-delayed-type");
    }
    if routes_by_hash(it) {
        if let Some(header @ Value::String(_)) = get("x-hash-on") {
            replace(&mut it.arguments, "hash-property", None);
            replace(&mut it.arguments, "hash-header", Some(header));
        }
        note("each value still goes to one queue, but not to the same one as in LavinMQ");
    }
    translate_deduplication(&mut it.arguments, &mut note);
}

fn routes_by_hash(it: &ExchangeSpec) -> bool {
    it.kind == "x-consistent-hash"
        || it.arguments.view().get("x-delayed-type") == text("x-consistent-hash")
}

/// LavinMQ takes a weight of 0, and routes nothing by it.
fn drop_bindings_of_weight_0(definitions: &mut Vec<Definition>, skipped: &mut Remarks) {
    let mut hashing = BTreeMap::<String, BTreeSet<String>>::new();
    definitions.retain(|definition| match definition {
        Definition::Exchange(it) if routes_by_hash(it) => {
            hashing.entry(it.vhost.clone()).or_default().insert(it.name.clone());
            true
        }
        Definition::Binding(BindingSpec { vhost, source, destination, routing_key, .. })
            if routing_key == b"0" && hashing.get(vhost).is_some_and(|it| it.contains(source)) =>
        {
            skipped.push(format!(
                "binding from {source:?} to {destination:?} in vhost {vhost:?}: its weight is 0"
            ));
            false
        }
        _ => true,
    });
}
