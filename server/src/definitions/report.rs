//! What an import has done, for people.

use std::collections::{BTreeMap, BTreeSet};

use leveret_core::manage::{Answer, Definition, Setting};
use serde_json::{Value, json};

use super::last_import;
use super::remarks::Remarks;

#[derive(Debug)]
pub(crate) struct Report {
    /// The kind of each definition in the request, if it counts.
    kinds: Vec<Option<&'static str>>,
    pub skipped: Remarks,
    pub notes: Remarks,
}

impl Report {
    pub(super) fn new(definitions: &[Definition], skipped: Remarks, notes: Remarks) -> Self {
        Self { kinds: definitions.iter().map(kind).collect(), skipped, notes }
    }

    /// Takes in the core's answer, and returns how many of each kind were imported.
    pub fn complete(&mut self, answer: Answer) -> BTreeMap<&'static str, u64> {
        let Answer::Imported { skipped, left_out } = answer else { return BTreeMap::new() };
        skipped.into_iter().for_each(|sentence| self.skipped.push(sentence));
        let left_out = BTreeSet::from_iter(left_out);
        let mut counts = BTreeMap::new();
        for (index, kind) in self.kinds.iter().enumerate() {
            if let Some(kind) = kind.filter(|_| !left_out.contains(&index)) {
                *counts.entry(kind).or_default() += 1;
            }
        }
        counts
    }

    pub fn to_json(&self, imported: &BTreeMap<&'static str, u64>) -> Value {
        json!({"imported": imported, "skipped": self.skipped.sentences(), "notes": self.notes.sentences()})
    }
}

fn kind(definition: &Definition) -> Option<&'static str> {
    let setting = match definition {
        Definition::Exchange(_) => return Some("exchanges"),
        Definition::Queue(_) => return Some("queues"),
        Definition::Binding(_) => return Some("bindings"),
        Definition::Setting(setting) => setting,
    };
    Some(match setting {
        Setting::Vhost(_) => "vhosts",
        Setting::User(_) => "users",
        Setting::Permission(_) => "permissions",
        Setting::TopicPermission(_) => "topic_permissions",
        Setting::Limit(_) => "limits",
        Setting::Policy(it) if it.is_operator => "operator_policies",
        Setting::Policy(_) => "policies",
        Setting::Parameter(it) if last_import::is_record(it) => return None,
        Setting::Parameter(it) if it.vhost.is_empty() => "global_parameters",
        Setting::Parameter(_) => "parameters",
    })
}

/// Such as `3 definitions: 1 policy, 2 queues`.
pub(crate) fn summary<'a>(counts: impl IntoIterator<Item = (&'a str, u64)>) -> String {
    let counted = |count: u64, plural: &str| match (count, plural.strip_suffix("ies")) {
        (1, Some(stem)) => format!("1 {stem}y"),
        (1, None) => format!("1 {}", plural.trim_end_matches('s')),
        _ => format!("{count} {plural}"),
    };
    let (mut total, mut parts) = (0, Vec::new());
    for (kind, count) in counts {
        total += count;
        parts.push(counted(count, &kind.replace('_', " ")));
    }
    let colon = if parts.is_empty() { "" } else { ": " };
    format!("{}{colon}{}", counted(total, "definitions"), parts.join(", "))
}
