//! Importing the source's definitions, each only once, so that a later run undoes nothing that an
//! operator has done in Leveret since.
//!
//! The record has two checksums for each definition: of what the source said, and of what Leveret
//! made of it. A change at the source is taken over only while the second still holds.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use base64::prelude::*;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::queue::Key;
use super::record::Record;
use crate::ctl::text::items;
use crate::ctl::{Api, route};

/// Each list, with the fields that tell its entries apart. An entry needs only those of earlier lists.
const LISTS: [(&str, &[&str]); 10] = [
    ("vhosts", &["name"]),
    ("users", &["name"]),
    ("permissions", &["vhost", "user"]),
    ("topic_permissions", &["vhost", "user", "exchange"]),
    ("global_parameters", &["name"]),
    ("parameters", &["vhost", "component", "name"]),
    ("policies", &["vhost", "name"]),
    ("exchanges", &["vhost", "name"]),
    ("queues", &["vhost", "name"]),
    ("bindings", &["vhost", "source", "destination_type", "destination", "routing_key"]),
];
/// In base64 these take two thirds of what a parameter may hold.
const ENTRIES_PER_PART: usize = 32 * 1024;
/// In place of Leveret's checksum: what it has is not known to be the source's.
const NOT_THE_SOURCES: u32 = 0;
/// Likewise: the import left it out.
const LEFT_OUT: u32 = 1;

/// Which definition it is.
type Subject = u64;

#[derive(Clone, Copy)]
struct Checksums {
    source: u32,
    leveret: u32,
}

/// What is to be imported now.
pub(super) struct Plan {
    /// The export, with only those entries.
    pub file: Value,
    /// A sentence for each change at the source that is not taken over.
    pub conflicts: Vec<String>,
    /// Whether there is more to do than to try again what was left out.
    pub has_news: bool,
    imported: BTreeMap<Subject, u32>,
    kept: BTreeMap<Subject, u32>,
}

impl Plan {
    pub fn is_empty(&self) -> bool {
        self.imported.is_empty() && self.kept.is_empty()
    }
}

pub(super) struct Importer {
    record: Record,
    known: BTreeMap<Subject, Checksums>,
}

impl Importer {
    pub fn load(leveret: &Api, source_id: &str) -> Result<Self> {
        let (record, mut known) = (Record::new(source_id, "definitions"), BTreeMap::new());
        for part in record.read(leveret)? {
            let bytes = part.as_str().and_then(|it| BASE64_STANDARD.decode(it).ok());
            for entry in bytes.context("the record of the last import is damaged")?.as_chunks().0 {
                let entry = u128::from_be_bytes(*entry);
                let checksums = Checksums { source: (entry >> 32) as u32, leveret: entry as u32 };
                known.insert((entry >> 64) as u64, checksums);
            }
        }
        Ok(Self { record, known })
    }

    pub fn is_first(&self) -> bool {
        self.known.is_empty()
    }

    /// `vanished` are queues that Leveret has deleted by itself, and that are needed again.
    pub fn plan(&self, leveret: &Api, mut file: Value, vanished: &BTreeSet<Key>) -> Result<Plan> {
        let present = checksums(leveret)?;
        let vanished: BTreeSet<_> = vanished
            .iter()
            .map(|(vhost, name)| named("queues", &json!(vhost), &json!(name)))
            .collect();
        let (mut imported, mut kept) = (BTreeMap::new(), BTreeMap::new());
        let (mut conflicts, mut has_news) = (Vec::new(), false);
        for (list, keys) in LISTS {
            let Some(Value::Array(entries)) = file.get_mut(list) else { continue };
            entries.retain(|entry| {
                let (subject, now) = (subject(list, entry), checksum(entry));
                let (known, there) = (self.known.get(&subject), present.get(&subject).copied());
                let needs = needs(list, entry);
                let is_left_out = known.is_some_and(|it| it.leveret == LEFT_OUT);
                let is_needed = needs.iter().chain([&subject]).any(|it| vanished.contains(it));
                let is_deleted = |it: &Subject| {
                    self.known.get(it).is_some_and(|it| it.leveret != LEFT_OUT)
                        && !present.contains_key(it)
                        && !imported.contains_key(it)
                };
                let is_operators = match known {
                    _ if there.is_none() && (is_left_out || is_needed) => false,
                    Some(known) if known.source == now => return false,
                    Some(known) => there != Some(known.leveret),
                    None => there.is_some() && !self.is_first(),
                };
                let what = || {
                    let fields = keys.iter().map(|&key| format!("{key} {}", entry[key]));
                    format!("{list} with {}", fields.collect::<Vec<_>>().join(", "))
                };
                if needs.iter().any(is_deleted) {
                    conflicts.push(format!(
                        "{}: it needs something that was deleted in Leveret",
                        what()
                    ));
                    return false;
                }
                has_news |= !is_left_out;
                if !is_operators {
                    imported.insert(subject, now);
                    return true;
                }
                // Clients declare these at both ends.
                if known.is_some() || !matches!(list, "exchanges" | "queues" | "bindings") {
                    conflicts.push(format!(
                        "{}: it has changed in both brokers, and Leveret's stays",
                        what()
                    ));
                }
                kept.insert(subject, now);
                false
            });
        }
        Ok(Plan { file, conflicts, has_news, imported, kept })
    }

    /// Imports the plan and its record in one step, and returns Leveret's report.
    pub fn import(&mut self, leveret: &Api, plan: Plan) -> Result<Value> {
        let Plan { mut file, imported, kept, .. } = plan;
        let mut known = self.known.clone();
        for (&subject, &source) in imported.iter().chain(&kept) {
            known.insert(subject, Checksums { source, leveret: NOT_THE_SOURCES });
        }
        let mut globals = items(&file["global_parameters"]).to_vec();
        let count = globals.len();
        globals.extend(parts(&known).map(|(number, part)| self.record.entry(number, part)));
        file["global_parameters"] = globals.into();
        let mut report = leveret.post(route(&["definitions"]).with("report", true), file)?;
        self.known = known;
        if let Some(counts) = report["imported"].as_object_mut() {
            counts.insert("global_parameters".into(), count.into());
            counts.retain(|_, count| *count != 0);
        }

        let present = checksums(leveret)?;
        for (subject, source) in imported {
            let leveret = present.get(&subject).copied().unwrap_or(LEFT_OUT);
            self.known.insert(subject, Checksums { source, leveret });
        }
        parts(&self.known)
            .try_for_each(|(number, part)| self.record.write(leveret, number, part))?;
        Ok(report)
    }
}

fn parts(known: &BTreeMap<Subject, Checksums>) -> impl Iterator<Item = (usize, Value)> + use<> {
    let entries = known.iter().map(|(&subject, it)| {
        (u128::from(subject) << 64 | u128::from(it.source) << 32 | u128::from(it.leveret))
            .to_be_bytes()
    });
    let entries: Vec<_> = entries.collect();
    let encode = |it: &[[u8; 16]]| Value::from(BASE64_STANDARD.encode(it.as_flattened()));
    entries.chunks(ENTRIES_PER_PART).map(encode).collect::<Vec<_>>().into_iter().enumerate()
}

/// Of all that Leveret has.
fn checksums(leveret: &Api) -> Result<BTreeMap<Subject, u32>> {
    let export = leveret.get(route(&["definitions"]))?;
    let entries =
        LISTS.iter().flat_map(|&(list, _)| items(&export[list]).iter().map(move |it| (list, it)));
    Ok(entries.map(|(list, it)| (subject(list, it), checksum(it))).collect())
}

fn hash(value: &Value) -> u64 {
    let digest = Sha256::digest(value.to_string());
    u64::from_be_bytes(*digest.first_chunk().expect("a digest has 32 bytes"))
}

fn checksum(entry: &Value) -> u32 {
    (hash(entry) as u32).max(LEFT_OUT + 1)
}

/// The record outlives a release, so this form must never change.
fn subject(list: &str, entry: &Value) -> Subject {
    let keys = LISTS.iter().find(|it| it.0 == list).expect("it is one of the lists").1;
    let mut fields: Vec<_> = keys.iter().map(|&key| entry[key].clone()).collect();
    if list == "bindings" {
        let arguments = entry["arguments"].as_object().into_iter().flatten();
        fields.push(json!(arguments.collect::<BTreeMap<_, _>>()));
    }
    hash(&json!([list, fields]))
}

fn named(list: &str, vhost: &Value, name: &Value) -> Subject {
    subject(list, &json!({"vhost": vhost, "name": name}))
}

/// The definitions without which Leveret would refuse the whole import.
fn needs(list: &str, entry: &Value) -> Vec<Subject> {
    let of = |list: &str, key: &str| named(list, &entry["vhost"], &entry[key]);
    let mut needs = vec![of("vhosts", "vhost")];
    match list {
        "permissions" | "topic_permissions" => needs.push(of("users", "user")),
        "bindings" => {
            let list = if entry["destination_type"] == "queue" { "queues" } else { "exchanges" };
            needs.extend([of("exchanges", "source"), of(list, "destination")]);
        }
        _ => {}
    }
    needs
}
