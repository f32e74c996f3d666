//! What operators have set: vhosts, users, permissions, limits, policies and parameters.

mod grant;
mod pattern;
mod principal;
mod right;
mod scopes;
mod stored;

use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
use alloc::format;
use alloc::rc::{Rc, Weak};
use alloc::string::String;
use alloc::vec::Vec;

use crate::host::Config;
use crate::host::manage::*;
use crate::wire::Table;
pub(crate) use grant::Grant;
use grant::{CLIENT_ID, Patterns, Rules};
pub use pattern::{Pattern, TooManySteps};
pub(crate) use principal::Principal;
pub(crate) use right::Right;
pub(crate) use scopes::Bearer;
pub(crate) use stored::{decode_setting, encode_setting, is_of_format_1};

const MAX_SETTINGS: usize = 1_000_000;
const MAX_SETTING_BYTES: usize = 1 << 20;
/// So many grants stay compiled although no connection has them, for management requests and clients
/// that connect again.
const RECENT_GRANTS: usize = 32;

#[derive(Debug, Default)]
pub(crate) struct Settings {
    /// In this order, each comes after the vhost and the user that it belongs to.
    all: BTreeMap<SettingKey, Rc<Setting>>,
    /// By user and vhost, compiled on first use and for as long as they are used.
    grants: BTreeMap<(String, String), Weak<Grant>>,
    recent_grants: VecDeque<Rc<Grant>>,
    /// Counts the changes.
    version: u64,
    /// Set once someone follows them: the settings that have changed since the last look.
    pub changed: Option<BTreeSet<SettingKey>>,
}

impl Settings {
    pub fn get(&self, key: &SettingKey) -> Option<&Setting> {
        self.all.get(key).map(|it| &**it)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&SettingKey, &Setting)> {
        self.all.iter().map(|(key, it)| (key, &**it))
    }

    /// All settings as they are now, in order.
    pub fn shared(&self) -> Vec<Rc<Setting>> {
        self.all.values().cloned().collect()
    }

    pub fn user(&self, name: &str) -> Option<&UserSpec> {
        let Setting::User(user) = self.get(&SettingKey::User { name: name.into() })? else {
            return None;
        };
        Some(user)
    }

    pub fn vhost(&self, name: &str) -> Option<&VhostSpec> {
        let Setting::Vhost(vhost) = self.get(&SettingKey::Vhost { name: name.into() })? else {
            return None;
        };
        Some(vhost)
    }

    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn parameter(&self, key: &SettingKey) -> Option<&ParameterSpec> {
        if let Setting::Parameter(it) = self.get(key)? { Some(it) } else { None }
    }

    /// The name and the link of each parameter of this component that has one.
    pub fn links(&self, vhost: &str, component: &str) -> impl Iterator<Item = (&str, &LinkSpec)> {
        let rest = self.all.range(SettingKey::parameter(vhost, component, "")..);
        let parameters = rest.map_while(move |(_, setting)| match &**setting {
            Setting::Parameter(it) if it.vhost == vhost && it.component == component => Some(it),
            _ => None,
        });
        parameters.filter_map(|it| Some((&*it.name, it.link.as_deref()?)))
    }

    /// Returns the changed setting. This counts as no change, since nothing follows from it.
    pub fn set_progress(&mut self, key: &SettingKey, progress: LinkProgress) -> Option<&Setting> {
        let setting = Rc::make_mut(self.all.get_mut(key)?);
        let Setting::Parameter(parameter) = setting else { return None };
        parameter.link.as_mut()?.progress = Some(progress);
        Some(setting)
    }

    pub fn broker_name(&self) -> &str {
        let stored = self.parameter(&broker_name_key());
        stored.and_then(|it| str::from_utf8(it.value.expose()).ok()).unwrap_or("leveret")
    }

    /// The limit, if there is one and `count` has reached it.
    pub fn reached_limit(&self, kind: LimitKind, owner: &str, count: usize) -> Option<usize> {
        let Setting::Limit(limit) = self.get(&SettingKey::Limit { kind, owner: owner.into() })?
        else {
            return None;
        };
        usize::try_from(limit.value).ok().filter(|&limit| count >= limit)
    }

    /// Whether the user may enter the vhost.
    pub fn admits(&self, user: &str, vhost: &str) -> bool {
        self.all.contains_key(&SettingKey::Permission { user: user.into(), vhost: vhost.into() })
    }

    pub fn grant(&mut self, user: &str, vhost: &str) -> Rc<Grant> {
        let pair = (user.into(), vhost.into());
        if let Some(grant) = self.grants.get(&pair).and_then(Weak::upgrade) {
            return grant;
        }
        let grant = Rc::new(self.compile_grant(user, vhost, None));
        self.grants.insert(pair, Rc::downgrade(&grant));
        self.recent_grants.truncate(RECENT_GRANTS - 1);
        self.recent_grants.push_front(grant.clone());
        grant
    }

    /// It is the user's usual one, unless a topic permission names the client's id. An id with a wildcard
    /// fills nothing in, or it would stand for all other ids.
    pub fn client_grant(&mut self, user: &str, vhost: &str, client_id: &str) -> Rc<Grant> {
        let names_id =
            |it: &TopicPermissionSpec| it.read.contains(CLIENT_ID) || it.write.contains(CLIENT_ID);
        let is_its_own = self.topic_permissions(user, vhost).any(names_id);
        match is_its_own && !client_id.contains(['#', '+', '*']) {
            true => Rc::new(self.compile_grant(user, vhost, Some(client_id))),
            false => self.grant(user, vhost),
        }
    }

    fn topic_permissions(
        &self,
        user: &str,
        vhost: &str,
    ) -> impl Iterator<Item = &TopicPermissionSpec> {
        let first = SettingKey::TopicPermission {
            user: user.into(),
            vhost: vhost.into(),
            exchange: String::new(),
        };
        self.all.range(first..).map_while(move |(_, setting)| match &**setting {
            Setting::TopicPermission(it) if it.user == user && it.vhost == vhost => Some(it),
            _ => None,
        })
    }

    fn compile_grant(&self, user: &str, vhost: &str, client_id: Option<&str>) -> Grant {
        let may_impersonate =
            self.user(user).is_some_and(|it| it.tags.iter().any(|tag| tag == "impersonator"));
        let names =
            match self.get(&SettingKey::Permission { user: user.into(), vhost: vhost.into() }) {
                Some(Setting::Permission(it)) => Patterns::of_permission(it).unwrap_or_default(),
                _ => Patterns::default(),
            };
        let topics = self.topic_permissions(user, vhost).map(|it| {
            (it.exchange.as_bytes().into(), Patterns::of_topic(it, client_id).unwrap_or_default())
        });
        let rules = Rules::Stored { names, topics: topics.collect() };
        Grant { user: user.into(), vhost: vhost.into(), rules, may_impersonate }
    }

    /// The rules that a request must meet, apart from a policy's contents. What is stored is exempt.
    pub fn check(&self, setting: &Setting) -> Result<(), String> {
        let key = setting.key();
        let name = match &key {
            SettingKey::Vhost { name }
            | SettingKey::User { name }
            | SettingKey::Policy { name, .. }
            | SettingKey::Parameter { name, .. } => Some(name),
            _ => None,
        };
        if name.is_some_and(|name| !(1..=255).contains(&name.len())) {
            return Err("a name must have from 1 to 255 bytes".into());
        } else if self.all.len() >= MAX_SETTINGS && self.get(&key).is_none() {
            return Err(format!("there are {MAX_SETTINGS} settings already"));
        }
        let fields = encode_setting(setting);
        if fields.view().as_bytes().len() > MAX_SETTING_BYTES {
            return Err(format!("a setting may take at most {MAX_SETTING_BYTES} bytes"));
        }
        Table::parse(fields.view().as_bytes()).map_err(|error| format!("{error}"))?;
        match setting {
            Setting::Vhost(VhostSpec { default_queue_type: Some(kind), .. })
                if !["classic", "quorum", "stream"].contains(&&**kind) =>
            {
                Err(format!(
                    "the default queue type must be classic, quorum or stream, not '{kind}'"
                ))
            }
            _ => Ok(()),
        }
    }

    /// Says why a setting could not take effect. Stored settings come through here too, so it may
    /// never refuse what it once accepted.
    pub fn check_usable(&self, setting: &Setting) -> Result<(), String> {
        let key = setting.key();
        if let Some(vhost) = key
            .vhost()
            .filter(|name| !matches!(setting, Setting::Vhost(_)) && self.vhost(name).is_none())
        {
            return Err(format!("there is no vhost '{vhost}'"));
        }
        if let Some(user) = key
            .user()
            .filter(|name| !matches!(setting, Setting::User(_)) && self.user(name).is_none())
        {
            return Err(format!("there is no user '{user}'"));
        }
        Ok(())
    }

    /// Returns the setting that it replaces.
    pub fn put(&mut self, setting: Setting) -> Option<Setting> {
        let key = setting.key();
        if self.get(&key) != Some(&setting) {
            self.note_change(&key);
        }
        self.all.insert(key, Rc::new(setting)).map(Rc::unwrap_or_clone)
    }

    /// A vhost or a user takes its settings along.
    pub fn remove(&mut self, key: &SettingKey) -> Option<Setting> {
        let removed = self.all.remove(key)?;
        self.note_change(key);
        match key {
            SettingKey::Vhost { name } => {
                self.all.retain(|key, _| key.vhost() != Some(name));
                self.grants.retain(|(_, vhost), _| vhost != name);
            }
            SettingKey::User { name } => self.all.retain(|key, _| key.user() != Some(name)),
            _ => {}
        }
        Some(Rc::unwrap_or_clone(removed))
    }

    fn note_change(&mut self, key: &SettingKey) {
        self.version += 1;
        if let Some(changed) = &mut self.changed {
            changed.insert(key.clone());
        }
        if let Some(changed) = key.user() {
            let own = (changed.into(), String::new())..(format!("{changed}\0"), String::new());
            self.grants.extract_if(own, |_, _| true).for_each(drop);
        }
    }
}

/// Refuses a permission with an invalid regular expression. A stored one would allow nothing.
pub(crate) fn check_patterns(setting: &Setting) -> Result<(), String> {
    match setting {
        Setting::Permission(it) => Patterns::of_permission(it).map(drop),
        Setting::TopicPermission(it) => Patterns::of_topic(it, None).map(drop),
        _ => Ok(()),
    }
}

/// A permission for everything in one vhost.
pub(crate) fn full_permission(user: &str, vhost: &str) -> Setting {
    let [configure, write, read] = [".*"; 3].map(String::from);
    Setting::Permission(PermissionSpec {
        user: user.into(),
        vhost: vhost.into(),
        configure,
        write,
        read,
        syntax: PatternSyntax::Pcre,
    })
}

/// What a new broker starts with.
pub(crate) fn first_settings(config: &Config) -> Vec<Setting> {
    let vhosts = config
        .vhosts
        .iter()
        .map(|name| Setting::Vhost(VhostSpec { name: name.clone(), ..VhostSpec::default() }));
    let permissions = config
        .users
        .iter()
        .flat_map(|user| config.vhosts.iter().map(|vhost| full_permission(&user.name, vhost)));
    let users = config.users.iter().cloned().map(Setting::User);
    vhosts.chain(users).chain(permissions).chain(config.settings.iter().cloned()).collect()
}
