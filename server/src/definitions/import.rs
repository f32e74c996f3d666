//! Reads a file that RabbitMQ, LavinMQ or Leveret exported, and leaves out what Leveret lacks.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashSet};

use leveret_core::manage::*;
use serde::Deserialize;
use serde_json::Value;

use super::loose::Short;
use super::{Limited, OPERATOR_POLICY, Parsed, VHOST_LIMITS, read};

const BUILT_IN_EXCHANGES: [&str; 6] =
    ["", "amq.direct", "amq.fanout", "amq.headers", "amq.match", "amq.topic"];
/// The types whose names start with `x-` come from plugins, and Leveret has only these.
const PLUGIN_EXCHANGE_TYPES: [&str; 2] = ["x-consistent-hash", "x-delayed-message"];

#[derive(Default, Deserialize)]
#[serde(default, expecting = "an object with lists of users, queues and so on")]
struct File {
    vhosts: Vec<Named<read::Vhost>>,
    users: Vec<Named<read::User>>,
    permissions: Vec<Granted<read::Permission>>,
    topic_permissions: Vec<Granted<read::TopicPermission>>,
    parameters: Vec<Named<Component>>,
    global_parameters: Vec<Named<read::Parameter>>,
    policies: Vec<Named<read::Policy>>,
    exchanges: Vec<Named<read::Exchange>>,
    queues: Vec<Named<read::Queue>>,
    bindings: Vec<Binding>,
    #[serde(flatten)]
    others: BTreeMap<String, Value>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object with a name")]
struct Named<T> {
    vhost: Option<String>,
    name: Short,
    #[serde(flatten)]
    fields: T,
}

#[derive(Deserialize)]
#[serde(expecting = "an object with a user and a vhost")]
struct Granted<T> {
    vhost: String,
    user: String,
    #[serde(flatten)]
    fields: T,
}

#[derive(Deserialize)]
struct Component {
    component: String,
    value: Value,
}

#[derive(Deserialize)]
#[serde(expecting = "an object with a source and a destination")]
struct Binding {
    vhost: Option<String>,
    #[serde(flatten)]
    ends: read::Ends,
    #[serde(flatten)]
    fields: read::Binding,
}

/// With `into`, all that belongs to a vhost goes into that one, and the rest is left out.
pub(crate) fn parse(bytes: &[u8], into: Option<&str>) -> Result<Parsed, String> {
    let mut file: File = serde_json::from_str(&decode(bytes)?).map_err(|it| it.to_string())?;
    let mut import = Import { into, parsed: Parsed::default(), left_out: HashSet::new() };
    import.broker_wide(&mut file)?;
    for Named { vhost, name, fields } in file.parameters {
        let what = format!("parameter {:?}", name.0);
        let vhost = import.vhost(vhost, &what)?;
        import.parameter(vhost, name.0, fields).map_err(|cause| format!("{what}: {cause}"))?;
    }
    for Named { vhost, name, fields } in file.policies {
        let vhost = import.vhost(vhost, "a policy")?;
        import.setting(fields.setting(vhost, name.0, false));
    }
    for Named { vhost, name, fields } in file.exchanges {
        import.exchange(fields.spec(import.vhost(vhost, "an exchange")?, name));
    }
    for Named { vhost, name, fields } in file.queues {
        import.queue(fields.spec(import.vhost(vhost, "a queue")?, name));
    }
    for Binding { vhost, ends, fields } in file.bindings {
        import.binding(fields.spec(import.vhost(vhost, "a binding")?, ends));
    }
    for (name, value) in file.others {
        if value.get(0).is_some() {
            import.skip(format!("the list {name:?} is not one that Leveret knows"));
        }
    }
    Ok(import.parsed)
}

/// UTF-8 with or without a byte-order mark, or the UTF-16 that PowerShell's `>` writes.
fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, String> {
    let utf16 = |units: &[u8], unit: fn([u8; 2]) -> u16| {
        let units = units.as_chunks().0.iter().copied().map(unit);
        let text: Result<String, _> = char::decode_utf16(units).collect();
        text.map(Cow::Owned).map_err(|_| "the text is not valid UTF-16".to_owned())
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => {
            str::from_utf8(rest).map(Cow::Borrowed).map_err(|error| {
                let line = rest[..error.valid_up_to()].split(|&byte| byte == b'\n').count();
                format!("line {line} is not UTF-8; save the file in that encoding")
            })
        }
    }
}

struct Import<'a> {
    into: Option<&'a str>,
    parsed: Parsed,
    /// The vhost, whether it is a queue, and the name. Their bindings must go too.
    left_out: HashSet<(String, bool, String)>,
}

impl Import<'_> {
    fn vhost(&self, named: Option<String>, what: &str) -> Result<String, String> {
        self.into.map(str::to_owned).or(named).ok_or_else(|| {
            format!("{what} has no vhost; import the export of one vhost into a named vhost")
        })
    }

    fn setting(&mut self, setting: Setting) {
        self.parsed.definitions.push(Definition::Setting(setting));
    }

    fn skip(&mut self, sentence: String) {
        self.parsed.skipped.push(sentence);
    }

    fn broker_wide(&mut self, file: &mut File) -> Result<(), String> {
        if self.into.is_some() {
            let lists = [
                ("vhosts", file.vhosts.len()),
                ("users", file.users.len()),
                ("permissions", file.permissions.len()),
                ("topic_permissions", file.topic_permissions.len()),
                ("global_parameters", file.global_parameters.len()),
            ];
            for (list, _) in lists.into_iter().filter(|&(_, length)| length > 0) {
                self.skip(format!("the list {list:?} is no part of an import into one vhost"));
            }
            return Ok(());
        }
        for Named { name, fields, .. } in file.vhosts.drain(..) {
            self.add_vhost(name.0, fields)?;
        }
        for Named { name, fields, .. } in file.users.drain(..) {
            self.user(name.0, fields)?;
        }
        for Granted { vhost, user, fields } in file.permissions.drain(..) {
            self.setting(fields.setting(vhost, user));
        }
        for Granted { vhost, user, fields } in file.topic_permissions.drain(..) {
            self.setting(fields.setting(vhost, user));
        }
        for Named { name, fields, .. } in file.global_parameters.drain(..) {
            // That one identifies the cluster that wrote the file.
            if name.0 != "internal_cluster_id" {
                self.setting(fields.setting(String::new(), String::new(), name.0));
            }
        }
        Ok(())
    }

    fn add_vhost(&mut self, name: String, vhost: read::Vhost) -> Result<(), String> {
        self.limits(Limited::Vhost, &name, &vhost.limits)?;
        let mut spec = vhost.spec(name);
        if spec.default_queue_type.take_if(|kind| kind == "stream").is_some() {
            let name = &spec.name;
            self.skip(format!("the default queue type of vhost {name:?}: Leveret has no streams"));
        }
        self.setting(Setting::Vhost(spec));
        Ok(())
    }

    fn user(&mut self, name: String, user: read::User) -> Result<(), String> {
        self.limits(Limited::User, &name, &user.limits)?;
        let password = user.password().unwrap_or_else(|cause| {
            self.skip(format!("the password of user {name:?}: {cause}; set a new one"));
            None
        });
        let tags = user.tags.unwrap_or_default();
        self.setting(Setting::User(UserSpec { name, password, tags }));
        Ok(())
    }

    fn limits(&mut self, of: Limited, owner: &str, limits: &read::Limits) -> Result<(), String> {
        for (name, &value) in limits {
            let kind = of.kind(name).map_err(|cause| format!("limits of {owner:?}: {cause}"))?;
            self.setting(Setting::Limit(LimitSpec { kind, owner: owner.into(), value }));
        }
        Ok(())
    }

    fn parameter(&mut self, vhost: String, name: String, entry: Component) -> Result<(), String> {
        let Component { component, value } = entry;
        match &*component {
            VHOST_LIMITS => {
                let limits = super::loose::object(value).map_err(|it| it.to_string())?;
                self.limits(Limited::Vhost, &vhost, &limits)?;
            }
            OPERATOR_POLICY => {
                let policy = read::Policy::deserialize(value).map_err(|it| it.to_string())?;
                self.setting(policy.setting(vhost, name, true));
            }
            _ => {
                if component == "shovel" || component.starts_with("federation") {
                    self.skip(format!(
                        "{component:?} {name:?} in vhost {vhost:?} is stored, but will not run: \
                         Leveret has no such plugin"
                    ));
                }
                self.setting(read::Parameter { value }.setting(vhost, component, name));
            }
        }
        Ok(())
    }

    fn exchange(&mut self, spec: ExchangeSpec) {
        let delayed_type = spec.arguments.view().get("x-delayed-type").and_then(|it| it.as_str());
        let lacking = [Some(&*spec.kind), delayed_type]
            .into_iter()
            .flatten()
            .find(|kind| kind.starts_with("x-") && !PLUGIN_EXCHANGE_TYPES.contains(kind));
        let reason = match lacking {
            _ if BUILT_IN_EXCHANGES.contains(&&*spec.name) => return,
            _ if spec.name.starts_with("amq.") => "names that start with amq. are reserved".into(),
            Some(kind) => format!("Leveret has no exchanges of type {kind:?}"),
            None => return self.parsed.definitions.push(Definition::Exchange(spec)),
        };
        self.skip(format!("exchange {:?} in vhost {:?}: {reason}", spec.name, spec.vhost));
        self.left_out.insert((spec.vhost, false, spec.name));
    }

    fn queue(&mut self, spec: QueueSpec) {
        let kind = spec.arguments.view().get("x-queue-type").and_then(|it| it.as_str());
        let reason = match kind {
            _ if spec.name.starts_with("amq.") => "names that start with amq. are reserved",
            Some("stream") => "Leveret has no streams",
            Some("mqtt" | "mqtt_qos0" | "rabbit_mqtt_qos0_queue") => "Leveret has no MQTT",
            _ => return self.parsed.definitions.push(Definition::Queue(spec)),
        };
        self.skip(format!("queue {:?} in vhost {:?}: {reason}", spec.name, spec.vhost));
        self.left_out.insert((spec.vhost, true, spec.name));
    }

    fn binding(&mut self, spec: BindingSpec) {
        let BindingSpec { vhost, source, destination, to_queue, .. } = &spec;
        // Exports omit exchanges such as amq.rabbitmq.trace, but not their bindings.
        let is_absent = |is_queue: bool, name: &String| {
            self.left_out.contains(&(vhost.clone(), is_queue, name.clone()))
                || (name.starts_with("amq.") && !BUILT_IN_EXCHANGES.contains(&&**name))
        };
        if source.is_empty() {
            // LavinMQ exports the default exchange's bindings, which every queue has anyway.
        } else if is_absent(false, source) || is_absent(*to_queue, destination) {
            self.skip(format!(
                "the binding from {source:?} to {destination:?} in vhost {vhost:?}: \
                 one of the two is left out"
            ));
        } else {
            self.parsed.definitions.push(Definition::Binding(spec));
        }
    }
}
