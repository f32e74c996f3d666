//! Renames all of a user's text in a scenario, so that it can go into a public report.
//!
//! Every text field is renamed unless it is named here, so a new field gives nothing away.

mod pseudonyms;
mod vocabulary;

use std::collections::BTreeSet;
use std::net::SocketAddr;

use leveret_core::Pattern;
use leveret_core::wire::FRAME_END;

use crate::model::patterns::fill_in;
use crate::model::scopes::{self, Scope};
use crate::run::play;
use crate::scenario::op::{Connect, ExpectError, Permit, PutPolicy};
use crate::scenario::{Fields, Op, Scenario, VHOSTS, Value};
use crate::view::{Detail, Difference, View, first_difference};
use crate::world::Extent;
use pseudonyms::{Pseudonyms, is_digits};

const HASHING: &str = "x-consistent-hash";
/// Every name that the broker makes up for a queue is taken to match a pattern if this one does.
const GENERATED_QUEUE: &str = "amq.gen-0123456789abcdefABCDEF";

/// A scenario with other names.
#[derive(Debug)]
pub struct Anonymised {
    pub scenario: Scenario,
    names: Pseudonyms,
}

impl Anonymised {
    pub fn of(original: &Scenario) -> Self {
        let mut renamer = Renamer::default();
        renamer.names_in_use.insert("amq.default".into());
        renamer.rename(original);
        renamer.names.sort();
        Self { scenario: renamer.rename(original), names: renamer.names }
    }

    /// What a name or an id of the original is called now.
    pub fn name_for(&mut self, text: &str) -> String {
        self.names.text(text)
    }

    /// Where clients see another kind of thing than in `original`, as they may when a key is hashed.
    pub fn difference(&self, original: &Scenario) -> Option<Difference> {
        let [before, now] = [original, &self.scenario]
            .map(|it| View::of_run(&play(it, Extent::Steps).0, Detail::Shape));
        first_difference(&before, &now)
    }
}

/// Keeps the start of a frame, and of the rest only what is no text.
fn blank(bytes: &mut [u8]) {
    const HEADER_AND_METHOD_BYTES: usize = 11;
    let is_frame = matches!(bytes.first(), Some(1..=3 | 8));
    for byte in bytes.iter_mut().skip(if is_frame { HEADER_AND_METHOD_BYTES } else { 0 }) {
        match *byte {
            FRAME_END | ..b' ' => {}
            0x80.. => *byte = 0xff,
            _ => *byte = b'x',
        }
    }
}

/// A new name, as a scope spells it.
fn encoded(name: String) -> String {
    name.replace('/', "%2F").replace('*', "%2A")
}

/// It goes over a scenario twice, and learns in the first pass what the second needs.
#[derive(Debug, Default)]
struct Renamer {
    names: Pseudonyms,
    /// What patterns are matched against: the names of queues and exchanges, and routing keys.
    names_in_use: BTreeSet<String>,
    keys_in_use: BTreeSet<String>,
    vhosts_in_use: BTreeSet<String>,
    hashing_exchanges: BTreeSet<String>,
}

impl Renamer {
    fn rename(&mut self, original: &Scenario) -> Scenario {
        let mut scenario = original.clone();
        let settings = &mut scenario.settings;
        let lists = [&mut settings.vhosts, &mut settings.users, &mut settings.loopback_users];
        self.vhosts_in_use.extend(original.settings.config().vhosts);
        let others = settings.logged_connections.iter_mut().chain(&mut settings.event_vhost);
        lists
            .into_iter()
            .flatten()
            .flatten()
            .chain(others)
            .for_each(|name| *name = self.names.text(name));
        // A recorded seed gives away the names that its broker will make up.
        if settings.scripted && settings.chaos.0.is_empty() {
            settings.seed = 0;
        }
        settings.start_wall_ms = None;
        scenario.steps.iter_mut().for_each(|step| self.rename_op(&mut step.op));
        scenario
    }

    fn rename_op(&mut self, op: &mut Op) {
        match op {
            Op::Disk(_) => return,
            Op::Raw(raw) => return blank(&mut raw.bytes),
            Op::ExpectError(ExpectError { text: Some(text), .. }) => text.clear(),
            Op::Connect(Connect { address, remote, .. }) => {
                let peer = address.take().and_then(|it| it.parse::<SocketAddr>().ok());
                *remote = peer.map_or(*remote, |it| !it.ip().to_canonical().is_loopback());
            }
            Op::Permit(it) => self.rewrite_permission(it),
            Op::PutPolicy(PutPolicy { pattern, .. }) => {
                *pattern = self.rewrite_pattern(pattern, false)
            }
            _ => {}
        }
        let (is_user, is_select) = (matches!(op, Op::PutUser(_)), matches!(op, Op::Select(_)));
        let mut fields = op.fields();
        let text =
            |wanted: &[&str]| match fields.iter().find(|it| wanted.contains(&it.0))?.1.get()? {
                Value::Text(text) => Some(text),
                _ => None,
            };
        let (exchange, has_kind) =
            (text(&["exchange", "source"]), fields.iter().any(|it| it.0 == "kind"));
        let is_binding = ["key", "args"].iter().all(|name| fields.iter().any(|it| it.0 == *name));
        let has_weight =
            is_binding && exchange.as_ref().is_some_and(|it| self.hashing_exchanges.contains(it));
        for (name, field) in &mut fields {
            let Some(value) = field.get() else { continue };
            self.note_use(name, &value);
            if has_kind && value.to_string().contains(HASHING) {
                self.hashing_exchanges.extend(exchange.clone());
            }
            let renamed = match (*name, &value) {
                ("pattern" | "configure" | "write" | "read", _) => continue,
                ("shown" | "positions" | "spans", _) => continue,
                ("properties" | "headers", Value::Table(table)) if is_select => {
                    self.names.conditions(table)
                }
                ("scopes", Value::List(all)) => Value::List(
                    all.iter().flat_map(|it| self.rewrite_scope(it)).map(Value::Text).collect(),
                ),
                ("expiration", Value::Text(it)) if is_digits(it) => continue,
                ("key", Value::Text(it)) if has_weight && is_digits(it) => continue,
                ("tag", Value::Text(tags)) if is_user => Value::Text(
                    Vec::from_iter(tags.split(',').map(|it| self.names.text(it))).join(","),
                ),
                ("args", Value::Table(table)) if !is_binding => self.names.arguments(table),
                ("timestamp", _) => Value::Int(self.names.number(&value)),
                (_, Value::Int(_) | Value::Bool(_)) => continue,
                _ => self.names.value(&value),
            };
            // A field that takes one of a few words refuses, and keeps its own.
            drop(field.set(Some(&renamed)));
        }
    }

    fn note_use(&mut self, field: &str, value: &Value) {
        match (field, value) {
            ("queue" | "exchange" | "source" | "destination" | "to", Value::Text(it)) => {
                _ = self.names_in_use.insert(it.clone())
            }
            ("vhost", Value::Text(it)) => _ = self.vhosts_in_use.insert(it.clone()),
            (_, Value::Text(it)) if field.ends_with("-exchange") => {
                _ = self.names_in_use.insert(it.clone())
            }
            ("key" | "CC" | "BCC" | "x-dead-letter-routing-key", Value::Text(it)) => {
                _ = self.keys_in_use.insert(it.clone())
            }
            (_, Value::List(items)) => items.iter().for_each(|it| self.note_use(field, it)),
            (_, Value::Table(table)) => table.0.iter().for_each(|(key, it)| self.note_use(key, it)),
            _ => {}
        }
    }

    fn rewrite_permission(&mut self, it: &mut Permit) {
        let (is_topic, vhost) = (it.exchange.is_some(), it.vhost.as_deref().unwrap_or(VHOSTS[0]));
        for pattern in [&mut it.configure, &mut it.write, &mut it.read] {
            let text = if is_topic { fill_in(pattern, &it.user, vhost) } else { pattern.clone() };
            *pattern = self.rewrite_pattern(&text, is_topic);
        }
    }

    /// Scopes that list the new names of those that `scope` covers.
    fn rewrite_scope(&mut self, scope: &Value) -> Vec<String> {
        let Value::Text(text) = scope else { return Vec::new() };
        let Some(scope) = Scope::parse(text) else {
            return Vec::from_iter(
                text.strip_prefix("tag:").map(|it| format!("tag:{}", self.names.text(it))),
            );
        };
        let mut all = Vec::new();
        for vhost in self.vhosts_in_use.iter().filter(|it| scope.covers(it)) {
            let mut listed = |pattern: &str, in_use: &BTreeSet<String>| {
                let fits = |name: &str| scopes::fits(pattern, vhost, name.as_bytes());
                let known =
                    in_use.iter().filter(|it| fits(it)).map(|it| encoded(self.names.text(it)));
                let others = [
                    fits(GENERATED_QUEUE).then_some("amq.gen-*"),
                    Some(if fits("") { "" } else { "none" }),
                ];
                match pattern {
                    "*" => vec![pattern.to_owned()],
                    _ => known.chain(others.into_iter().flatten().map(String::from)).collect(),
                }
            };
            let (names, keys) =
                (listed(scope.name, &self.names_in_use), listed(scope.key, &self.keys_in_use));
            let start = format!("{}:{}", scope.right, encoded(self.names.text(vhost)));
            for name in names {
                all.extend(keys.iter().map(|key| format!("{start}/{name}/{key}")));
            }
        }
        all
    }

    /// A pattern that lists the new names of those that `text` matches, or of those that it does not.
    fn rewrite_pattern(&mut self, text: &str, is_for_keys: bool) -> String {
        let Ok(pattern) = Pattern::new(text) else { return "(".into() };
        if matches!(text, "" | ".*") {
            return text.into();
        }
        let (mut hits, mut misses) = (Vec::new(), Vec::new());
        let mut add = |name: &str, listed: String| {
            if pattern.matches(name.as_bytes()) { hits.push(listed) } else { misses.push(listed) }
        };
        for name in if is_for_keys { &self.keys_in_use } else { &self.names_in_use } {
            add(name, self.names.text(name).replace('.', r"\.").replace('*', r"\*"));
        }
        add(GENERATED_QUEUE, r"amq\.gen-.*".into());
        if is_for_keys {
            add("", String::new());
        }
        match (hits.len(), misses.len()) {
            (_, 0) => ".*".into(),
            (1.., others) if hits.len() <= others => format!("^({})$", hits.join("|")),
            (0, _) => "^none$".into(),
            _ => format!("^(?!({})$)", misses.join("|")),
        }
    }
}
