//! What an import would change of the settings that are in force, in sentences.

use leveret_core::manage::{Definition, LimitSpec, PolicySpec, Setting};
use serde_json::Value;

use super::remarks::Remarks;
use super::{Limited, existing, last_import, write};

/// Their values are secrets, or may hold some.
const UNSPOKEN: [(&str, &str); 2] = [("password_hash", "password"), ("value", "value")];
/// These only go with another field.
const IMPLIED: [&str; 2] = ["hashing_algorithm", "metadata"];

#[derive(Default)]
pub(crate) struct Changes {
    pub sentences: Remarks,
    /// Those that are new or different.
    pub policies: Vec<PolicySpec>,
}

impl Changes {
    /// Exchanges, queues and bindings are only ever added, so they are not named.
    pub fn between(existing: &[Definition], imported: &[Definition]) -> Self {
        let (before, mut changes) = (existing::settings(existing), Self::default());
        for (key, new) in existing::settings(imported) {
            let old = before.get(&key).copied();
            if old == Some(new) {
                continue;
            }
            if let Setting::Policy(policy) = new {
                changes.policies.push(policy.clone());
            }
            let sentence = match (old, new) {
                (_, Setting::Parameter(it)) if last_import::is_record(it) => None,
                (Some(Setting::Limit(old)), Setting::Limit(new)) => limit(old.value, new),
                (_, Setting::Limit(new)) => limit(-1, new),
                (Some(old), new) => differences(old, new).map(|it| format!("{key}: {it}")),
                (None, _) => None,
            };
            sentence.into_iter().for_each(|it| changes.sentences.push(it));
        }
        changes
    }
}

fn limit(old: i64, LimitSpec { kind, owner, value }: &LimitSpec) -> Option<String> {
    let owners = [("vhost", Limited::Vhost), ("user", Limited::User)].into_iter();
    let mut names = owners.flat_map(|(noun, of)| of.kinds().map(|it| (noun, it)));
    let (noun, (name, _)) = names.find(|(_, (_, it))| it == kind)?;
    let [old, new] =
        [old, *value].map(|it| if it < 0 { "no limit".to_owned() } else { it.to_string() });
    (old != new).then(|| format!("{noun} {owner:?}: the limit {name} goes from {old} to {new}"))
}

fn differences(old: &Setting, new: &Setting) -> Option<String> {
    let [old, new] = [old, new].map(fields);
    let keys = new.as_object()?.keys().filter(|key| !IMPLIED.contains(&key.as_str()));
    let parts = keys.filter(|key| old[key.as_str()] != new[key.as_str()]).map(|key| match UNSPOKEN
        .iter()
        .find(|(name, _)| *name == key.as_str())
    {
        Some((_, noun)) => format!("the {noun} is replaced"),
        None => format!("{key} goes from {} to {}", old[key.as_str()], new[key.as_str()]),
    });
    Some(parts.collect::<Vec<_>>().join("; ")).filter(|it| !it.is_empty())
}

/// With the flags of a vhost, which a file leaves out when they are off.
fn fields(setting: &Setting) -> Value {
    let mut fields = write::setting(setting);
    if let Setting::Vhost(vhost) = setting {
        fields["protected_from_deletion"] = vhost.is_protected.into();
        fields["tracing"] = vhost.tracing.into();
        fields["lavinmq_rules"] = vhost.lavinmq_rules.into();
    }
    fields
}
