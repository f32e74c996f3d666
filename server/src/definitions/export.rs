//! Writes a file of definitions that RabbitMQ can import too.

use std::collections::BTreeMap;

use leveret_core::manage::{Definition, Setting};
use serde_json::{Value, json};

use super::lists::{OF_BROKER, OF_VHOST};
use super::{Limited, OPERATOR_POLICY, VHOST_LIMITS, exact, last_import, write};

/// A file without this number is from version 0.1, whose patterns are in Rust's syntax.
const FORMAT: u32 = 2;

/// Sorted, one object to a line, so that two exports can be compared with `diff`. The export of one vhost
/// does not name it, and so can be imported into any.
pub(crate) fn export(definitions: &[Definition], is_one_vhost: bool, version: &str) -> String {
    let names = OF_BROKER.iter().filter(|_| !is_one_vhost).chain(&OF_VHOST).map(|list| list.name);
    let mut lists: BTreeMap<_, Vec<Box<str>>> = names.clone().map(|it| (it, Vec::new())).collect();
    for (list, mut entry) in entries(definitions) {
        let Some(lines) = lists.get_mut(list) else { continue };
        if is_one_vhost && let Some(entry) = entry.as_object_mut() {
            entry.remove("vhost");
        }
        lines.push(format!("\n    {entry}").as_str().into());
    }
    lists.values_mut().for_each(|lines| lines.sort_unstable());
    let mut text = format!(
        "{{\n  \"leveret_version\": {0},\n  \"leveret_format\": {FORMAT},\
         \n  \"rabbit_version\": {1},\n  \"rabbitmq_version\": {1}",
        json!(env!("CARGO_PKG_VERSION")),
        json!(version),
    );
    let format = if is_one_vhost { "single_virtual_host" } else { "cluster" };
    text += &format!(",\n  \"rabbitmq_definition_format\": \"{format}\"");
    if is_one_vhost && let Some(vhost_flags) = definitions.iter().find_map(vhost_flags) {
        text += &format!(",\n  \"metadata\": {vhost_flags}");
    }
    for name in names {
        let lines = lists.remove(name).unwrap_or_default();
        let end = if lines.is_empty() { "]" } else { "\n  ]" };
        text.extend([",\n  \"", name, "\": ["]);
        for (index, line) in lines.into_iter().enumerate() {
            text.extend([if index == 0 { "" } else { "," }, &line]);
        }
        text += end;
    }
    text + "\n}\n"
}

/// What the export of one vhost says of the vhost itself.
fn vhost_flags(definition: &Definition) -> Option<Value> {
    let Definition::Setting(Setting::Vhost(it)) = definition else { return None };
    (it.is_protected || it.lavinmq_rules).then(
        || json!({"protected_from_deletion": it.is_protected, "lavinmq_rules": it.lavinmq_rules}),
    )
}

/// The entries of the list `parameters`, which has operator policies and the limits of vhosts too.
pub(crate) fn parameters(settings: Vec<Setting>) -> Vec<Value> {
    let all: Vec<_> = settings.into_iter().map(Definition::Setting).collect();
    entries(&all).filter(|(list, _)| *list == "parameters").map(|(_, entry)| entry).collect()
}

/// Each entry, with the name of its list.
fn entries(definitions: &[Definition]) -> impl Iterator<Item = (&'static str, Value)> {
    let settings = definitions.iter().filter_map(|definition| match definition {
        Definition::Setting(setting) => Some(setting),
        _ => None,
    });
    let user_limits = write::limits(Limited::User, settings.clone());
    let vhost_limits = write::limits(Limited::Vhost, settings).into_iter().map(|(vhost, value)| {
        let entry =
            json!({"vhost": vhost, "component": VHOST_LIMITS, "name": "limits", "value": value});
        ("parameters", entry)
    });
    let others = definitions.iter().filter_map(move |definition| match definition {
        Definition::Setting(setting) => setting_entry(setting, &user_limits),
        Definition::Exchange(it) => {
            Some(("exchanges", exact::with_arguments(write::exchange(it), it.arguments.view())))
        }
        Definition::Queue(it) => {
            Some(("queues", exact::with_arguments(write::queue(it), it.arguments.view())))
        }
        Definition::Binding(it) => {
            let entry = exact::with_routing_key(write::binding(it), &it.routing_key);
            Some(("bindings", exact::with_arguments(entry, it.arguments.view())))
        }
    });
    vhost_limits.chain(others)
}

fn setting_entry(
    setting: &Setting,
    user_limits: &BTreeMap<String, Value>,
) -> Option<(&'static str, Value)> {
    let mut entry = write::setting(setting);
    let list = match setting {
        Setting::Vhost(_) => "vhosts",
        Setting::User(user) => {
            if let Some(limits) = user_limits.get(&user.name) {
                entry["limits"] = limits.clone();
            }
            "users"
        }
        Setting::Permission(_) => "permissions",
        Setting::TopicPermission(_) => "topic_permissions",
        Setting::Limit(_) => return None,
        Setting::Policy(policy) if policy.is_operator => {
            entry.as_object_mut()?.retain(|key, _| key != "vhost" && key != "name");
            entry = json!({
                "vhost": policy.vhost, "component": OPERATOR_POLICY, "name": policy.name,
                "value": entry,
            });
            "parameters"
        }
        Setting::Policy(_) => "policies",
        Setting::Parameter(parameter) if last_import::is_record(parameter) => return None,
        Setting::Parameter(parameter) if parameter.vhost.is_empty() => "global_parameters",
        Setting::Parameter(_) => "parameters",
    };
    Some((list, entry))
}
