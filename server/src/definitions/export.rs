//! Writes a file of definitions that RabbitMQ can import too.

use std::collections::BTreeMap;

use leveret_core::manage::{Definition, Setting};
use serde_json::{Value, json};

use super::{Limited, OPERATOR_POLICY, VHOST_LIMITS, write};

const OF_BROKER: [&str; 5] =
    ["users", "vhosts", "permissions", "topic_permissions", "global_parameters"];
const OF_VHOST: [&str; 5] = ["parameters", "policies", "exchanges", "queues", "bindings"];

/// Sorted, one object to a line, so that two exports can be compared with `diff`. The export of one vhost
/// does not name it, and so can be imported into any.
pub(crate) fn export(definitions: &[Definition], is_one_vhost: bool, version: &str) -> String {
    let names = OF_BROKER.iter().filter(|_| !is_one_vhost).chain(&OF_VHOST);
    let mut lists: BTreeMap<_, Vec<String>> = names.clone().map(|&it| (it, Vec::new())).collect();
    for (list, mut entry) in entries(definitions) {
        let Some(lines) = lists.get_mut(list) else { continue };
        if is_one_vhost && let Some(entry) = entry.as_object_mut() {
            entry.remove("vhost");
        }
        lines.push(format!("\n    {entry}"));
    }
    lists.values_mut().for_each(|lines| lines.sort_unstable());
    let mut text = format!(
        "{{\n  \"leveret_version\": {0},\n  \"rabbit_version\": {1},\n  \"rabbitmq_version\": {1}",
        json!(env!("CARGO_PKG_VERSION")),
        json!(version),
    );
    for name in names {
        let end = if lists[name].is_empty() { "]" } else { "\n  ]" };
        text.extend([",\n  \"", name, "\": [", &lists[name].join(","), end]);
    }
    text + "\n}\n"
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
        Definition::Exchange(spec) => Some(("exchanges", write::exchange(spec))),
        Definition::Queue(spec) => Some(("queues", write::queue(spec))),
        Definition::Binding(spec) => Some(("bindings", write::binding(spec))),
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
        Setting::Parameter(parameter) if parameter.vhost.is_empty() => "global_parameters",
        Setting::Parameter(_) => "parameters",
    };
    Some((list, entry))
}
