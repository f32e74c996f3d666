//! The parts of an import that depend on what the broker has already.

use std::collections::{BTreeMap, BTreeSet};

use leveret_core::manage::*;
use leveret_core::wire::Table;

use super::{Parsed, syntax, table};

/// A vhost, whether it is a queue, and a name.
type Place<'a> = (&'a str, bool, &'a str);

fn declaration(definition: &Definition) -> Option<(Place<'_>, Table<'_>)> {
    match definition {
        Definition::Exchange(it) => Some(((&it.vhost, false, &it.name), it.arguments.view())),
        Definition::Queue(it) => Some(((&it.vhost, true, &it.name), it.arguments.view())),
        _ => None,
    }
}

fn noun(is_queue: bool) -> &'static str {
    if is_queue { "queue" } else { "exchange" }
}

pub(super) fn settings(all: &[Definition]) -> BTreeMap<SettingKey, &Setting> {
    let settings = all.iter().filter_map(|definition| match definition {
        Definition::Setting(setting) => Some((setting.key(), setting)),
        _ => None,
    });
    settings.collect()
}

pub(super) fn adapt(parsed: &mut Parsed, existing: &[Definition]) {
    let old_settings = settings(existing);
    keep_omitted_fields(parsed, &old_settings);
    let new_settings = settings(&parsed.definitions);
    let has_vhost = |name: &str| {
        let key = SettingKey::Vhost { name: name.into() };
        old_settings.contains_key(&key) || new_settings.contains_key(&key)
    };
    let declared: BTreeMap<_, _> = existing.iter().filter_map(declaration).collect();
    let in_file: BTreeSet<_> =
        parsed.definitions.iter().filter_map(|it| Some(declaration(it)?.0)).collect();
    let is_known = |place: Place| in_file.contains(&place) || declared.contains_key(&place);
    let remarks = parsed.definitions.iter().map(|definition| match definition {
        Definition::Binding(it) if parsed.is_export && has_vhost(&it.vhost) => {
            missing_end(it, parsed, is_known)
        }
        _ => other_arguments(definition, &declared),
    });
    let mut remarks = remarks.collect::<Vec<_>>().into_iter();
    parsed
        .definitions
        .retain(|_| remarks.next().flatten().map(|remark| parsed.skipped.push(remark)).is_none());
}

/// Keeps a vhost's flags, a password that cannot be replaced, and the meaning of patterns.
fn keep_omitted_fields(parsed: &mut Parsed, existing: &BTreeMap<SettingKey, &Setting>) {
    let old_vhost = |name: &str| match existing.get(&SettingKey::Vhost { name: name.into() }) {
        Some(Setting::Vhost(old)) => Some(old),
        _ => None,
    };
    for definition in &mut parsed.definitions {
        let Definition::Setting(setting) = definition else { continue };
        let old = existing.get(&setting.key()).copied();
        match (setting, old) {
            (Setting::Vhost(new), _) => {
                let old = old_vhost(&new.name);
                parsed.vhost_flags.remove(&new.name).unwrap_or_default().set(new, old);
            }
            (Setting::User(new), Some(Setting::User(old))) => {
                if parsed.unreadable_passwords.contains(&new.name) {
                    new.password = old.password.clone();
                }
            }
            (new, old) => syntax::inherit(new, old),
        }
    }
    // These are for vhosts that have no entry of their own.
    for (name, vhost_flags) in &parsed.vhost_flags {
        let Some(old) = old_vhost(name) else { continue };
        let mut new = old.clone();
        vhost_flags.set(&mut new, Some(old));
        parsed
            .definitions
            .extend((new != *old).then_some(Definition::Setting(Setting::Vhost(new))));
    }
}

/// The core compares only the arguments that a client must repeat, and keeps the old ones.
fn other_arguments(definition: &Definition, declared: &BTreeMap<Place, Table>) -> Option<String> {
    let (place @ (vhost, is_queue, name), new) = declaration(definition)?;
    let keys = table::differences(new, *declared.get(&place)?).into_iter();
    // A type may be left unsaid on either side.
    let keys: Vec<_> =
        keys.filter(|it| *it != b"x-queue-type").map(String::from_utf8_lossy).collect();
    (!keys.is_empty()).then(|| {
        let noun = noun(is_queue);
        format!(
            "{noun} {name:?} in vhost {vhost:?}: it exists with other arguments, and keeps them; \
             these differ: {keys:?}"
        )
    })
}

/// Exports leave out internal exchanges, and LavinMQ's exclusive queues too, but keep their
/// bindings. In any other file, a binding without an end is a mistake that the core refuses.
fn missing_end(
    binding: &BindingSpec,
    parsed: &Parsed,
    is_known: impl Fn(Place) -> bool,
) -> Option<String> {
    let BindingSpec { vhost, source, destination, to_queue, .. } = binding;
    let mut ends = [(false, source), (*to_queue, destination)].into_iter();
    let (is_queue, name) = ends.find(|&(is_queue, name)| {
        (parsed.is_from_lavinmq || !is_queue)
            && !name.starts_with("amq.")
            && !is_known((vhost, is_queue, name))
    })?;
    let advice = match (is_queue, &**name) {
        (true, _) => "as LavinMQ's leave out exclusive queues",
        (false, "mqtt.default") => "and here MQTT goes through amq.topic",
        (false, _) => "as exports leave out internal ones; declare it, and import again",
    };
    Some(format!(
        "binding from {source:?} to {destination:?} in vhost {vhost:?}: the export lacks the {} \
         {name:?}, {advice}",
        noun(is_queue)
    ))
}
