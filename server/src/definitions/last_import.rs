//! What the file of definitions said at the last start, so that the next one imports only the
//! settings that have changed in it, and undoes nothing that an operator has done since.
//!
//! The record is a set of salted hashes, one for each thing that a file has last said. It is kept in
//! parameters that no user can name, which go into the same atomic import as the changes.

use std::collections::{BTreeMap, BTreeSet};

use leveret_core::manage::*;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::read::VhostFlags;
use super::{Parsed, existing, table};
use crate::password;

const COMPONENT: &str = "last-import";
/// A parameter holds the salt and this many hashes, which is half of what a setting may take.
const HASHES_PER_PART: usize = 32 * 1024;

/// The first half tells which setting it is about, and the second what was said.
type Hash = [u8; 16];
const HALF: usize = 8;

pub(crate) fn is_record(parameter: &ParameterSpec) -> bool {
    parameter.vhost.is_empty() && !parameter.component.is_empty()
}

/// What a new broker starts with. A directory that has no record at all is from version 0.1.
pub(crate) fn empty_record() -> Setting {
    part(0, Vec::new())
}

fn part(number: usize, value: Vec<u8>) -> Setting {
    let (component, name, value) = (COMPONENT.into(), number.to_string(), value.into());
    Setting::Parameter(ParameterSpec { vhost: String::new(), component, name, value, link: None })
}

#[derive(Default)]
struct Record {
    salt: Hash,
    hashes: BTreeSet<Hash>,
    parts: usize,
    /// Version 0.1 kept no record and imported the whole file at each start, so what the file says
    /// is taken as imported.
    covers_everything: bool,
}

impl Record {
    fn read(existing: &BTreeMap<SettingKey, &Setting>) -> Self {
        let mut record = Self::default();
        getrandom::fill(&mut record.salt).expect("the system has random bytes");
        while let Some(Setting::Parameter(it)) = existing.get(&part(record.parts, vec![]).key()) {
            if let [salt, hashes @ ..] = it.value.expose().as_chunks().0 {
                record.salt = *salt;
                record.hashes.extend(hashes);
            }
            record.parts += 1;
        }
        // A repair may lose the record along with every user. Then only the file can let anyone in.
        let has_users = existing.keys().any(|key| matches!(key, SettingKey::User { .. }));
        record.covers_everything = record.parts == 0 && has_users;
        record
    }

    fn hash(&self, key: &SettingKey, statement: &Value) -> Hash {
        let halves = [&subject(key), statement].map(|it| {
            Sha256::new().chain_update(self.salt).chain_update(it.to_string()).finalize()
        });
        std::array::from_fn(|at| halves[at / HALF][at % HALF])
    }

    /// The parameters that replace this record with one of `hashes`. What is known of other settings
    /// stays, so that a start with another file does not make this one's entries new.
    fn replacement(&self, mut hashes: BTreeSet<Hash>) -> Vec<Setting> {
        let subjects: BTreeSet<_> = hashes.iter().map(|it| it[..HALF].to_vec()).collect();
        hashes.extend(self.hashes.iter().filter(|it| !subjects.contains(&it[..HALF])));
        if self.parts > 0 && hashes == self.hashes {
            return Vec::new();
        }
        let hashes = Vec::from_iter(hashes);
        let mut values: Vec<_> = hashes
            .chunks(HASHES_PER_PART)
            .map(|it| [&self.salt, it.as_flattened()].concat())
            .collect();
        values.resize(values.len().max(self.parts).max(1), Vec::new());
        values.into_iter().enumerate().map(|(number, value)| part(number, value)).collect()
    }
}

/// Which setting a statement is about. Like the statements, these forms must never change.
fn subject(key: &SettingKey) -> Value {
    match key {
        SettingKey::Vhost { name } => json!(["vhost", name]),
        SettingKey::User { name } => json!(["user", name]),
        SettingKey::Permission { user, vhost } => json!(["permission", user, vhost]),
        SettingKey::TopicPermission { user, vhost, exchange } => {
            json!(["topic permission", user, vhost, exchange])
        }
        SettingKey::Limit { kind, owner } => json!(["limit", *kind as u8, owner]),
        SettingKey::Policy { vhost, is_operator, name } => {
            json!(["policy", vhost, is_operator, name])
        }
        SettingKey::Parameter { vhost, component, name } => {
            json!(["parameter", vhost, component, name])
        }
    }
}

/// What a setting says, but for a password and a vhost's flags. These forms must never change:
/// every entry of every file would then count as new.
fn statement(setting: &Setting) -> Value {
    match setting {
        Setting::Vhost(it) => {
            let queue_type = it.default_queue_type.as_deref().unwrap_or("classic");
            json!(["vhost", it.name, it.description, it.tags, queue_type])
        }
        Setting::User(it) => json!(["user", it.name, it.tags]),
        Setting::Permission(it) => {
            json!(["permission", it.user, it.vhost, it.configure, it.write, it.read])
        }
        Setting::TopicPermission(it) => {
            json!(["topic permission", it.user, it.vhost, it.exchange, it.write, it.read])
        }
        Setting::Limit(it) => json!(["limit", it.kind as u8, it.owner, it.value]),
        Setting::Policy(it) => {
            let (kind, keys) = (["policy", "operator"], table::to_json(it.definition.view()));
            let kind = kind[usize::from(it.is_operator)];
            json!([kind, it.vhost, it.name, it.pattern, it.apply_to, it.priority, keys])
        }
        Setting::Parameter(it) => {
            json!(["parameter", it.vhost, it.component, it.name, it.value.expose()])
        }
    }
}

/// The password or the flags, which are compared separately: a new tag must not bring an old
/// password back.
fn password_or_flags(setting: &Setting, parsed: &Parsed) -> Option<Value> {
    match setting {
        Setting::User(it) => {
            let hash = it.password.as_ref().map(|hash| &hash.bytes);
            let secret = parsed.plain_passwords.get(&it.name).or(hash);
            Some(json!(["password", it.name, secret.map(|it| it.expose())]))
        }
        Setting::Vhost(it) => {
            let on = parsed.vhost_flags.get(&it.name).copied().unwrap_or_default();
            Some(json!(["switches", it.name, on.is_protected, on.tracing, on.lavinmq_rules]))
        }
        _ => None,
    }
}

/// The user and the vhost that a setting goes with. A user or a vhost goes with itself.
fn owners(key: &SettingKey) -> Vec<SettingKey> {
    let user = key.user().map(|name| SettingKey::User { name: name.into() });
    user.into_iter()
        .chain(key.vhost().map(|name| SettingKey::Vhost { name: name.into() }))
        .collect()
}

/// Drops the settings that have not changed in the file, and all that is in a vhost that has been
/// deleted. Adds the new record.
pub(super) fn keep_changes(parsed: &mut Parsed, existing: &[Definition]) {
    let existing = existing::settings(existing);
    let record = Record::read(&existing);
    let (mut hashes, mut changes, mut agreeing) =
        (BTreeSet::new(), BTreeMap::new(), BTreeSet::new());
    for (key, setting) in existing::settings(&parsed.definitions) {
        let old = existing.get(&key).copied();
        let statements = [Some(statement(setting)), password_or_flags(setting, parsed)];
        let now = statements.map(|it| it.map(|it| record.hash(&key, &it)));
        hashes.extend(now.iter().flatten());
        let is_new = |hash: Hash| !record.covers_everything && !record.hashes.contains(&hash);
        let mut changed = now.map(|it| it.is_some_and(is_new));
        // Version 0.1 had no flags, so it cannot have imported them.
        changed[1] |= record.covers_everything && matches!(old, Some(Setting::Vhost(_)));
        agreeing.extend(old.filter(|old| agrees(setting, old, parsed)).map(|_| key.clone()));
        changes.insert(key, changed);
    }
    // For a user or a vhost that is in the file and not in the broker, whether it is made now.
    let is_made = |key: &SettingKey| {
        changes.get(key).filter(|_| !existing.contains_key(key)).map(|it| it.contains(&true))
    };
    let Parsed { definitions, notes, vhost_flags, .. } = parsed;
    definitions.retain_mut(|definition| {
        let setting = match definition {
            Definition::Setting(setting) => setting,
            Definition::Exchange(ExchangeSpec { vhost, .. })
            | Definition::Queue(QueueSpec { vhost, .. })
            | Definition::Binding(BindingSpec { vhost, .. }) => {
                return is_made(&SettingKey::Vhost { name: vhost.clone() }) != Some(false);
            }
        };
        let key = setting.key();
        let (old, changed) = (existing.get(&key).copied(), changes[&key]);
        let owners: Vec<_> = owners(&key).iter().filter_map(is_made).collect();
        let is_wanted = !owners.contains(&false) && (changed.contains(&true) || !owners.is_empty());
        if !is_wanted && !agreeing.contains(&key) {
            notes.push(format!(
                "{key} {}, though the file says otherwise. Change its entry, or use \
                 `leveret definitions import`, to apply the file",
                if old.is_some() { "stays as it is" } else { "stays absent" },
            ));
        }
        if let Some(old) = old {
            keep_unchanged_fields(setting, old, changed, vhost_flags);
        }
        is_wanted
    });
    definitions.extend(record.replacement(hashes).into_iter().map(Definition::Setting));
}

fn keep_unchanged_fields(
    new: &mut Setting,
    old: &Setting,
    changed: [bool; 2],
    vhost_flags: &mut BTreeMap<String, VhostFlags>,
) {
    match (new, old, changed) {
        (Setting::User(new), Setting::User(old), [true, false]) => {
            new.password = old.password.clone()
        }
        (Setting::User(new), Setting::User(old), [false, true]) => new.tags = old.tags.clone(),
        (Setting::Vhost(new), _, [_, false]) => drop(vhost_flags.remove(&new.name)),
        (Setting::Vhost(new), Setting::Vhost(old), [false, true]) => *new = old.clone(),
        _ => {}
    }
}

fn agrees(in_file: &Setting, old: &Setting, parsed: &Parsed) -> bool {
    let agrees_in_the_rest = match (in_file, old) {
        (Setting::User(new), Setting::User(old)) => match parsed.plain_passwords.get(&new.name) {
            Some(plain) => password::is_valid(old.password.as_ref(), plain.expose()),
            None => new.password == old.password || parsed.unreadable_passwords.contains(&new.name),
        },
        (Setting::Vhost(_), Setting::Vhost(old)) => {
            let mut flagged = old.clone();
            parsed
                .vhost_flags
                .get(&old.name)
                .copied()
                .unwrap_or_default()
                .set(&mut flagged, Some(old));
            flagged == *old
        }
        _ => true,
    };
    agrees_in_the_rest && statement(in_file) == statement(old)
}
