//! Reads a file that RabbitMQ, LavinMQ or Leveret exported. Which exchanges and queues can
//! be made is for the core to say.

use std::borrow::Cow;
use std::collections::BTreeMap;

use leveret_core::manage::*;
use serde::Deserialize;
use serde_json::Value;

use super::loose::{self, Short};
use super::{Limited, OPERATOR_POLICY, Parsed, VHOST_LIMITS, read};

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
    let mut import = Import { into, parsed: Parsed::default() };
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
        let spec = fields.spec(import.vhost(vhost, "an exchange")?, name);
        import.add(Definition::Exchange(spec));
    }
    for Named { vhost, name, fields } in file.queues {
        let spec = fields.spec(import.vhost(vhost, "a queue")?, name);
        import.add(Definition::Queue(spec));
    }
    for Binding { vhost, ends, fields } in file.bindings {
        let spec = fields.spec(import.vhost(vhost, "a binding")?, ends);
        import.add(Definition::Binding(spec));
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
}

impl Import<'_> {
    fn vhost(&self, named: Option<String>, what: &str) -> Result<String, String> {
        self.into.map(str::to_owned).or(named).ok_or_else(|| {
            format!("{what} has no vhost; import the export of one vhost into a named vhost")
        })
    }

    fn add(&mut self, definition: Definition) {
        self.parsed.definitions.push(definition);
    }

    fn setting(&mut self, setting: Setting) {
        self.add(Definition::Setting(setting));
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
        for (name, &read::Limit(value)) in limits {
            let kind = of.kind(name).map_err(|cause| format!("limits of {owner:?}: {cause}"))?;
            self.setting(Setting::Limit(LimitSpec { kind, owner: owner.into(), value }));
        }
        Ok(())
    }

    fn parameter(&mut self, vhost: String, name: String, entry: Component) -> Result<(), String> {
        let Component { component, value } = entry;
        match &*component {
            VHOST_LIMITS => {
                let limits = loose::object(value).map_err(|it| it.to_string())?;
                self.limits(Limited::Vhost, &vhost, &limits)?;
            }
            OPERATOR_POLICY => {
                let policy = loose::object::<_, Value>(value).and_then(read::Policy::deserialize);
                let policy = policy.map_err(|it| it.to_string())?;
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
}
