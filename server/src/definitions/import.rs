//! Reads a file that RabbitMQ, LavinMQ or Leveret exported. Which exchanges and queues can
//! be made is for the core to say.

use std::collections::BTreeSet;

use leveret_core::manage::*;
use serde::Deserialize;
use serde_json::Value;

use super::file::{self, Entry, File};
use super::lenient::{self, ShortString};
use super::lists::{self, List, quote};
use super::password_hash::HashError;
use super::{
    Limited, OPERATOR_POLICY, Parsed, VHOST_LIMITS, deduplication, exact, lavinmq, read, syntax,
};

const MAX_ENTRIES: usize = 1_000_000;
/// How many of an entry's unknown keys are named.
const MAX_NAMED_KEYS: usize = 8;
const VERSION_KEYS: [&str; 4] =
    ["rabbit_version", "rabbitmq_version", "lavinmq_version", "leveret_version"];

#[derive(Deserialize)]
struct Named {
    name: ShortString,
}

#[derive(Deserialize)]
struct Granted {
    vhost: String,
    user: String,
}

#[derive(Deserialize)]
struct Component {
    component: String,
    value: Value,
}

/// With `into`, the file is the export of one vhost, and goes into that one.
pub(crate) fn parse(bytes: &[u8], into: Option<&str>) -> Result<Parsed, String> {
    let text = file::decode(bytes)?;
    let file = File::parse(&text)?;
    let is_export = VERSION_KEYS.iter().any(|key| file.get(key).is_some());
    let is_from_lavinmq = file.get("lavinmq_version").is_some();
    let mut import = Import {
        file: &file,
        into,
        named_vhost: None,
        entries: 0,
        parsed: Parsed { is_export, is_from_lavinmq, ..Parsed::default() },
    };
    match into {
        Some(vhost) => import.one_vhost(vhost)?,
        None => import.broker_wide()?,
    }
    import.each(&lists::PARAMETERS, Import::parameter)?;
    import.each(&lists::POLICIES, Import::policy)?;
    import.each(&lists::EXCHANGES, Import::exchange)?;
    import.each(&lists::QUEUES, Import::queue)?;
    import.each(&lists::BINDINGS, Import::binding)?;
    import.finish()
}

struct Import<'a> {
    file: &'a File<'a>,
    into: Option<&'a str>,
    /// In an import into one vhost, the vhost that the entries name.
    named_vhost: Option<String>,
    entries: usize,
    parsed: Parsed,
}

type Outcome = Result<(), String>;

fn whole_broker(vhost: &str) -> String {
    format!(
        "these are the definitions of a whole broker, which cannot go into the vhost {vhost:?}; \
         import them with no vhost chosen, or export one vhost"
    )
}

impl Import<'_> {
    fn each(&mut self, list: &List, add: fn(&mut Self, &mut Entry) -> Outcome) -> Outcome {
        let (file, texts) = (self.file, self.file.list(list.name)?);
        self.entries += texts.len();
        if self.entries > MAX_ENTRIES {
            return Err(format!("there are more than {MAX_ENTRIES} definitions"));
        }
        for text in texts {
            let refuse =
                |what: String, cause| format!("line {}: {what}: {cause}", file.line_of(text));
            let mut entry =
                Entry::parse(text).map_err(|cause| refuse(list.describe(&Value::Null), cause))?;
            let what = || list.describe(&entry.value);
            self.report_unknown_keys(list, &entry.value, what);
            if let Some(key) = entry.repeated.first() {
                self.skip(format!("{}: {} is given twice; the first counts", what(), quote(key)));
            }
            add(self, &mut entry).map_err(|cause| refuse(list.describe(&entry.value), cause))?;
        }
        Ok(())
    }

    fn report_unknown_keys(&mut self, list: &List, object: &Value, what: impl Fn() -> String) {
        for (key, meant) in list.unknown_keys(object).take(MAX_NAMED_KEYS) {
            let hint = meant.map(|it| format!("; did you mean {it:?}?")).unwrap_or_default();
            self.skip(format!("{}: the key {} is not known{hint}", what(), quote(key)));
        }
    }

    fn vhost_of(&mut self, entry: &Entry) -> Result<String, String> {
        let named = match &entry.value["vhost"] {
            Value::Null => None,
            Value::String(name) => Some(name),
            _ => return Err("its vhost must be a string".into()),
        };
        match (self.into, named) {
            (Some(into), Some(name)) if self.named_vhost.get_or_insert(name.clone()) != name => {
                Err(whole_broker(into))
            }
            (Some(into), _) => Ok(into.into()),
            (None, Some(name)) => Ok(name.clone()),
            (None, None) => {
                Err("it has no vhost; import the export of one vhost into a named vhost".into())
            }
        }
    }

    fn add(&mut self, definition: Definition) {
        self.parsed.definitions.push(definition);
    }

    fn setting(&mut self, mut setting: Setting) {
        if let Setting::Policy(policy) = &mut setting {
            for sentence in leveret_core::remove_unknown_policy_keys(policy) {
                self.skip(format!(
                    "policy {:?} in vhost {:?}: {sentence}",
                    policy.name, policy.vhost
                ));
            }
        }
        self.add(Definition::Setting(setting));
    }

    fn skip(&mut self, sentence: String) {
        self.parsed.skipped.push(sentence);
    }

    fn one_vhost(&mut self, vhost: &str) -> Outcome {
        let format = self.file.get("rabbitmq_definition_format");
        let mut is_whole = format.is_some_and(|it| it.get() == r#""cluster""#);
        for list in lists::OF_BROKER {
            is_whole |= !self.file.list(list.name)?.is_empty();
        }
        if is_whole {
            return Err(whole_broker(vhost));
        }
        // Such an export may turn the vhost's flags on, and leaves the rest of it alone.
        let metadata = self.file.get("metadata").and_then(|it| Entry::parse(it).ok());
        if let Some(metadata) = metadata {
            let vhost_flags = metadata.read::<read::Vhost>()?.vhost_flags().only_on();
            self.parsed.vhost_flags.insert(vhost.into(), vhost_flags);
        }
        Ok(())
    }

    fn broker_wide(&mut self) -> Outcome {
        self.each(&lists::VHOSTS, Self::vhost)?;
        self.each(&lists::USERS, Self::user)?;
        self.each(&lists::PERMISSIONS, |import, entry| {
            let Granted { vhost, user } = entry.read()?;
            import.setting(entry.read::<read::Permission>()?.setting(vhost, user));
            Ok(())
        })?;
        self.each(&lists::TOPIC_PERMISSIONS, |import, entry| {
            let Granted { vhost, user } = entry.read()?;
            import.setting(entry.read::<read::TopicPermission>()?.setting(vhost, user));
            Ok(())
        })?;
        self.each(&lists::GLOBAL_PARAMETERS, |import, entry| {
            let (Named { name }, parameter): (_, read::Parameter) = (entry.read()?, entry.read()?);
            // That parameter identifies the cluster that wrote the file.
            if name.0 != "internal_cluster_id" {
                import.setting(parameter.setting(String::new(), String::new(), name.0));
            }
            Ok(())
        })
    }

    fn vhost(&mut self, entry: &mut Entry) -> Outcome {
        let (Named { name: ShortString(name) }, vhost): (_, read::Vhost) =
            (entry.read()?, entry.read()?);
        let what = || format!("the metadata of vhost {name:?}");
        self.report_unknown_keys(&lists::METADATA, &entry.value["metadata"], what);
        self.limits(Limited::Vhost, &name, &vhost.limits)?;
        self.parsed.vhost_flags.insert(name.clone(), vhost.vhost_flags());
        self.setting(Setting::Vhost(vhost.spec(name)));
        Ok(())
    }

    fn user(&mut self, entry: &mut Entry) -> Outcome {
        let (Named { name: ShortString(name) }, user): (_, read::User) =
            (entry.read()?, entry.read()?);
        // To ignore a misspelt password key would erase the user's password.
        let mut unknown = lists::USERS.unknown_keys(&entry.value);
        if let Some((key, Some(meant))) = unknown.find(|it| it.1.is_some_and(read::is_password_key))
        {
            return Err(format!("the key {} is not known; did you mean {meant:?}?", quote(key)));
        }
        let password = match user.password() {
            Ok(password) => password,
            Err(HashError::Malformed(cause)) => return Err(cause),
            Err(HashError::Unsupported(cause)) => {
                self.skip(format!("the password of user {name:?}: {cause}; set a new one"));
                self.parsed.unreadable_passwords.insert(name.clone());
                None
            }
        };
        if let Some(text) = user.plain_password() {
            self.parsed.plain_passwords.insert(name.clone(), text.as_bytes().to_vec().into());
        }
        let more = user.limits(&name)?.into_iter().chain(user.permissions(&name));
        more.for_each(|setting| self.setting(setting));
        let tags = user.tags.unwrap_or_default();
        self.setting(Setting::User(UserSpec { name, password, tags }));
        Ok(())
    }

    fn limits(&mut self, of: Limited, owner: &str, limits: &read::Limits) -> Outcome {
        read::limits(of, owner, limits)?.into_iter().for_each(|limit| self.setting(limit));
        Ok(())
    }

    fn parameter(&mut self, entry: &mut Entry) -> Outcome {
        let (vhost, Named { name: ShortString(name) }) = (self.vhost_of(entry)?, entry.read()?);
        let Component { component, value } = entry.read()?;
        match &*component {
            _ if vhost.is_empty() => return Err("its vhost is empty".into()),
            VHOST_LIMITS => {
                let limits = lenient::object(value).map_err(|it| it.to_string())?;
                self.limits(Limited::Vhost, &vhost, &limits)?;
            }
            OPERATOR_POLICY => {
                let value: Value = lenient::object(value).map_err(|it| it.to_string())?;
                let what = || format!("operator policy {name:?} in vhost {vhost:?}");
                self.report_unknown_keys(&lists::POLICIES, &value, what);
                let policy = read::Policy::deserialize(value).map_err(|it| it.to_string())?;
                self.setting(policy.setting(vhost, name, true));
            }
            _ => self.setting(read::Parameter { value }.setting(vhost, component, name)),
        }
        Ok(())
    }

    fn policy(&mut self, entry: &mut Entry) -> Outcome {
        let (vhost, Named { name }) = (self.vhost_of(entry)?, entry.read()?);
        self.setting(entry.read::<read::Policy>()?.setting(vhost, name.0, false));
        Ok(())
    }

    fn exchange(&mut self, entry: &mut Entry) -> Outcome {
        if self.parsed.is_from_lavinmq && entry.value["type"].is_null() {
            return Err("it has no type; export from a LavinMQ that is running".into());
        }
        default_to_durable(entry);
        let arguments = exact::take_arguments(&mut entry.value)?;
        let (vhost, Named { name }) = (self.vhost_of(entry)?, entry.read()?);
        let spec = entry.read::<read::Exchange>()?.spec(vhost, name);
        if !spec.name.is_empty() {
            let arguments = arguments.unwrap_or(spec.arguments);
            self.add(Definition::Exchange(ExchangeSpec { arguments, ..spec }));
        }
        Ok(())
    }

    fn queue(&mut self, entry: &mut Entry) -> Outcome {
        default_to_durable(entry);
        let arguments = exact::take_arguments(&mut entry.value)?;
        let (vhost, Named { name }) = (self.vhost_of(entry)?, entry.read()?);
        let spec = entry.read::<read::Queue>()?.spec(vhost, name);
        let arguments = arguments.unwrap_or(spec.arguments);
        self.add(Definition::Queue(QueueSpec { arguments, ..spec }));
        Ok(())
    }

    fn binding(&mut self, entry: &mut Entry) -> Outcome {
        let arguments = exact::take_arguments(&mut entry.value)?;
        let routing_key = exact::take_routing_key(&mut entry.value)?;
        let spec = entry.read::<read::Binding>()?.spec(self.vhost_of(entry)?, entry.read()?);
        // The default exchange has its bindings already.
        if !spec.source.is_empty() {
            let arguments = arguments.unwrap_or(spec.arguments);
            let routing_key = routing_key.unwrap_or(spec.routing_key);
            self.add(Definition::Binding(BindingSpec { arguments, routing_key, ..spec }));
        }
        Ok(())
    }

    fn finish(self) -> Result<Parsed, String> {
        let Self { file, into, mut parsed, .. } = self;
        let names = || lists::OF_BROKER.into_iter().chain(lists::OF_VHOST).map(|list| list.name);
        // The export of an empty vhost has its lists, with nothing in them.
        let has_lists = names().any(|name| file.get(name).is_some());
        if self.entries == 0 && !(parsed.is_export && has_lists) {
            return Err(no_definitions(file));
        }
        for (key, value) in &file.fields {
            let is_known = names().chain(["metadata", "limits"]).any(|it| it == key);
            let inside = value.get().strip_prefix(['[', '{']).map(str::trim_start);
            if !is_known && inside.is_some_and(|it| it.len() > 1) {
                let hint = lists::meant(key, names()).map(|it| format!("; did you mean {it:?}?"));
                let (key, hint) = (quote(key), hint.unwrap_or_default());
                parsed.skipped.push(format!("the list {key} is not one that Leveret knows{hint}"));
            }
        }
        for key in &file.repeated {
            parsed.skipped.push(format!("{} is given twice; the first counts", quote(key)));
        }
        keep_last_of_each_setting(&mut parsed.definitions);
        if parsed.is_from_lavinmq {
            lavinmq::translate(&mut parsed, into);
        } else if file.get("leveret_version").is_some() && file.get("leveret_format").is_none() {
            parsed.definitions.iter_mut().for_each(syntax::mark_as_rust);
            keep_effect_of_policies(&mut parsed);
        } else if parsed.is_export && file.get("leveret_version").is_none() {
            deduplication::note_lasting_keys(&mut parsed);
        }
        Ok(parsed)
    }
}

/// In version 0.1, no queue skipped a policy for having a key that its type lacks.
fn keep_effect_of_policies(parsed: &mut Parsed) {
    for definition in &mut parsed.definitions {
        if let Definition::Setting(Setting::Policy(it)) = definition
            && leveret_core::keep_for_all_types(it)
        {
            parsed.notes.push(format!(
                "policy {:?} in vhost {:?}: it gets \"all-queue-types\": true, to act as it did in \
                 version 0.1",
                it.name, it.vhost
            ));
        }
    }
}

/// In RabbitMQ an entry without `durable` is durable, though a PUT without it declares something
/// transient.
fn default_to_durable(entry: &mut Entry) {
    if entry.value["durable"].is_null() {
        entry.value["durable"] = true.into();
    }
}

/// An export by `rabbitmqctl` has a vhost's limits in two places.
fn keep_last_of_each_setting(definitions: &mut Vec<Definition>) {
    let mut seen = BTreeSet::new();
    definitions.reverse();
    definitions.retain(|it| !matches!(it, Definition::Setting(it) if !seen.insert(it.key())));
    definitions.reverse();
}

fn no_definitions(file: &File) -> String {
    let found = match (file.get("error"), file.fields.first()) {
        (Some(error), _) => {
            let error = quote(error.get().trim_matches('"'));
            format!("; this is a broker's answer with the error {error}, so export again")
        }
        (None, Some((key, _))) => format!(", and the first key is {}", quote(key)),
        (None, None) => String::new(),
    };
    format!("there are no definitions: no list such as \"queues\" has an entry{found}")
}
