//! Users, permissions, limits and policies, and what they allow.

use std::borrow::Cow;
use std::collections::BTreeMap;

use leveret_core::Config;
use leveret_core::manage::*;
use leveret_core::wire::{Table, Value};

use super::queue::Queue;
use crate::model::answer::{AmqpResult, NOT_PERMITTED, require};
use crate::model::arguments::{Arguments, Tracing, is_skipped};
use crate::model::code::{NOT_ALLOWED, PRECONDITION_FAILED};
use crate::model::patterns::{allows, fill_in, matches};
use crate::model::reply_to::is_address;
use crate::model::scopes;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum User<'a> {
    /// The program that runs the core, which may do anything.
    Host,
    Named(&'a [u8]),
    /// The token alone says what its bearer may do.
    Bearer(&'a Token),
}

impl<'a> User<'a> {
    pub fn name(self) -> Option<&'a [u8]> {
        match self {
            Self::Host => None,
            Self::Named(name) => Some(name),
            Self::Bearer(token) => Some(token.user.as_bytes()),
        }
    }
}

/// A user at work in one vhost.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Principal<'a> {
    pub user: User<'a>,
    pub vhost: &'a str,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Right {
    Configure,
    Write,
    Read,
}

impl Right {
    fn word(self) -> &'static str {
        ["configure", "write", "read"][self as usize]
    }
}

/// The settings from the configuration and from operators.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Access<'a> {
    /// A setting is borrowed from the request that put it, or owned if the broker made it.
    settings: BTreeMap<SettingKey, Cow<'a, Setting>>,
    /// By descending priority.
    policies: Vec<&'a PolicySpec>,
}

/// The user and the vhost that a setting belongs to, and is deleted with.
pub(crate) fn owners(key: &SettingKey) -> (Option<&str>, Option<&str>) {
    use LimitKind::{UserChannels, UserConnections};
    match key {
        SettingKey::User { name }
        | SettingKey::Limit { kind: UserConnections | UserChannels, owner: name } => {
            (Some(name), None)
        }
        SettingKey::Permission { user, vhost }
        | SettingKey::TopicPermission { user, vhost, .. } => (Some(user), Some(vhost)),
        SettingKey::Parameter { vhost, .. } if vhost.is_empty() => (None, None),
        SettingKey::Vhost { name: vhost }
        | SettingKey::Limit { owner: vhost, .. }
        | SettingKey::Policy { vhost, .. }
        | SettingKey::Parameter { vhost, .. } => (None, Some(vhost)),
    }
}

pub(super) fn switches_tracing_on(setting: &Setting) -> bool {
    match setting {
        Setting::Vhost(it) => it.tracing,
        Setting::Policy(it) => it.definition.view().get("tracing") == Some(Value::Bool(true)),
        _ => false,
    }
}

/// Finds the first setting that fits a pattern.
macro_rules! find {
    ($access:expr, $kind:ident($it:ident) if $fits:expr) => {
        $access.settings.values().find_map(|setting| match &**setting {
            Setting::$kind($it) if $fits => Some($it),
            _ => None,
        })
    };
}

impl<'a> Access<'a> {
    pub fn new(config: &Config) -> Self {
        let mut access = Self { settings: BTreeMap::new(), policies: Vec::new() };
        for name in &config.vhosts {
            access.add(Setting::Vhost(VhostSpec { name: name.clone(), ..Default::default() }));
            config.users.iter().for_each(|user| access.permit_all(&user.name, name));
        }
        config.users.iter().for_each(|user| access.add(Setting::User(user.clone())));
        config.settings.iter().for_each(|setting| access.add(setting.clone()));
        access
    }

    fn add(&mut self, setting: Setting) {
        self.settings.insert(setting.key(), Cow::Owned(setting));
    }

    /// In the order of their keys.
    pub fn settings(&self) -> impl Iterator<Item = (&SettingKey, &Setting)> {
        self.settings.iter().map(|(key, setting)| (key, &**setting))
    }

    /// How many more settings there are than a new broker has.
    pub fn count_added(&self, config: &Config) -> usize {
        self.settings.len().saturating_sub(Self::new(config).settings.len())
    }

    pub fn get(&self, key: &SettingKey) -> Option<&Setting> {
        self.settings.get(key).map(|it| &**it)
    }

    pub fn user(&self, name: &[u8]) -> Option<&UserSpec> {
        find!(self, User(it) if it.name.as_bytes() == name)
    }

    /// The host has every tag.
    pub fn has_tag(&self, user: User<'_>, tag: &str) -> bool {
        match user {
            User::Host => true,
            User::Named(name) => {
                self.user(name).is_some_and(|it| it.tags.iter().any(|it| it == tag))
            }
            User::Bearer(token) => token.scopes.contains(&format!("tag:{tag}")),
        }
    }

    fn permission(&self, user: &[u8], vhost: &str) -> Option<&PermissionSpec> {
        find!(self, Permission(it) if (it.user.as_bytes(), &*it.vhost) == (user, vhost))
    }

    pub fn admits(&self, user: User<'_>, vhost: &str) -> bool {
        match user {
            User::Host => true,
            User::Named(name) => self.permission(name, vhost).is_some(),
            User::Bearer(token) => scopes::of(token, vhost).next().is_some(),
        }
    }

    pub fn default_queue_type(&self, vhost: &str) -> Option<&str> {
        find!(self, Vhost(it) if it.name == vhost)?.default_queue_type.as_deref()
    }

    pub fn is_lavinmq(&self, vhost: &str) -> bool {
        find!(self, Vhost(it) if it.name == vhost).is_some_and(|it| it.lavinmq_rules)
    }

    /// Of a queue or an exchange that has these arguments, with its policies.
    fn tracing(&self, vhost: &str, arguments: Arguments<'_>) -> Tracing {
        match find!(self, Vhost(it) if it.name == vhost).is_some_and(|it| it.tracing) {
            true => Tracing::StepsAndCopies,
            false => arguments.tracing(),
        }
    }

    /// No policy applies to the default exchange.
    pub(super) fn exchange_tracing(&self, vhost: &str, name: &str) -> Tracing {
        let none = Arguments::default();
        let arguments =
            (!name.is_empty()).then(|| self.with_policies(none, vhost, &["exchanges"], name));
        self.tracing(vhost, arguments.unwrap_or(none))
    }

    /// Whether a vhost is traced, or has a policy that traces.
    pub fn has_tracing(&self, vhost: &str) -> bool {
        self.settings().any(|(key, it)| owners(key).1 == Some(vhost) && switches_tracing_on(it))
    }

    /// Refuses one more of something if its owner has a limit and `count` has reached it.
    pub fn limit(
        &self,
        kind: LimitKind,
        owner: &[u8],
        count: impl Fn() -> usize,
    ) -> AmqpResult<()> {
        let limit = find!(self, Limit(it) if (it.kind, it.owner.as_bytes()) == (kind, owner));
        let code = if kind == LimitKind::VhostQueues { PRECONDITION_FAILED } else { NOT_ALLOWED };
        let has_room = limit.is_none_or(|it| it.value < 0 || (count() as i64) < it.value);
        require(has_room, code, "an operator's limit is reached")
    }

    pub(super) fn permit_all(&mut self, user: &str, vhost: &str) {
        let [user, vhost, configure, write, read] =
            [user, vhost, ".*", ".*", ".*"].map(String::from);
        self.add(Setting::Permission(PermissionSpec {
            user,
            vhost,
            configure,
            write,
            read,
            ..Default::default()
        }));
    }

    /// Returns whether the setting is new.
    pub fn put(&mut self, setting: &'a Setting) -> bool {
        let is_new = !self.remove(&setting.key());
        self.settings.insert(setting.key(), Cow::Borrowed(setting));
        if let Setting::Policy(policy) = setting {
            self.policies.push(policy);
            self.policies.sort_by_key(|&it| (-it.priority, &it.name, &it.vhost, it.is_operator));
        }
        is_new
    }

    /// Returns whether the setting existed.
    fn remove(&mut self, key: &SettingKey) -> bool {
        self.policies.retain(|&it| Setting::Policy(it.clone()).key() != *key);
        self.settings.remove(key).is_some()
    }

    /// Also removes all that belongs to a user or a vhost. Returns whether the setting existed.
    pub fn remove_with_dependents(&mut self, key: &SettingKey) -> bool {
        let has_existed = self.remove(key);
        if has_existed && matches!(key, SettingKey::Vhost { .. } | SettingKey::User { .. }) {
            self.remove_dependents(owners(key));
        }
        has_existed
    }

    fn remove_dependents(&mut self, (user, vhost): (Option<&str>, Option<&str>)) {
        self.settings.retain(|key, _| {
            let owners = owners(key);
            (user.is_none() || owners.0 != user) && (vhost.is_none() || owners.1 != vhost)
        });
        self.policies.retain(|it| Some(&*it.vhost) != vhost);
    }

    /// The operator policy and the policy that apply. `kinds` are the values of `apply-to` that
    /// cover the queue or exchange.
    pub fn policies(&self, vhost: &str, kinds: &[&str], name: &str) -> [Option<&'a PolicySpec>; 2] {
        [true, false].map(|is_operator| {
            self.policies.iter().copied().find(|it| {
                (&*it.vhost, it.is_operator) == (vhost, is_operator)
                    && self.policy_fits(it, kinds, name)
            })
        })
    }

    /// Whether a policy would apply to a queue or an exchange of its vhost, if there were no other.
    pub fn policy_fits(&self, it: &PolicySpec, kinds: &[&str], name: &str) -> bool {
        let is_typeless = self.is_lavinmq(&it.vhost) && kinds.contains(&"queues");
        let is_aimed = match &*it.apply_to {
            "all" | "queues" if is_typeless => true,
            "streams" if is_typeless => kinds.contains(&"streams"),
            "classic_queues" | "quorum_queues" if is_typeless => !kinds.contains(&"streams"),
            to => {
                (to == "all" || kinds.contains(&to))
                    && !kinds.iter().any(|kind| is_skipped(it.definition.view(), kind))
            }
        };
        is_aimed && matches(&it.pattern, it.syntax, name.as_bytes())
    }

    /// Combines some arguments with the policies that apply.
    pub fn with_policies(
        &self,
        arguments: Arguments<'a>,
        vhost: &str,
        kinds: &[&str],
        name: &str,
    ) -> Arguments<'a> {
        let found = self.policies(vhost, kinds, name);
        arguments.with_policies(
            found.map(|it| it.map_or(Table::default(), |it| it.definition.view())),
            self.is_lavinmq(vhost),
        )
    }

    /// Brings a queue under the policies as they are now.
    pub(super) fn apply_policies(&self, queue: &mut Queue<'a>, clock_ms: u64) {
        if !queue.is_delay_queue && !is_address(&queue.name) {
            let kinds = queue.arguments.policy_targets();
            queue.reconfigure(
                self.with_policies(queue.arguments, queue.vhost, &kinds, &queue.name),
                clock_ms,
            );
        }
        queue.tracing = match queue.is_delay_queue {
            true => self.exchange_tracing(queue.vhost, &queue.name),
            false => self.tracing(queue.vhost, queue.arguments),
        };
    }
}

/// The patterns for routing keys of the scopes that give `right` to `name`.
fn key_scopes<'t>(
    token: &'t Token,
    vhost: &str,
    right: Right,
    name: &[u8],
) -> impl Iterator<Item = &'t str> {
    let all = scopes::of(token, vhost);
    all.filter(move |it| it.right == right.word() && scopes::fits(it.name, vhost, name))
        .map(|it| it.key)
}

/// The checks of permissions.
impl Access<'_> {
    /// A user whose permission is deleted may do nothing in the vhost, not even what needs no
    /// right.
    pub fn may_enter(&self, Principal { user, vhost }: Principal<'_>) -> AmqpResult<()> {
        NOT_PERMITTED.unless(self.admits(user, vhost))
    }

    /// The empty name is the default exchange's.
    pub fn may(
        &self,
        principal: Principal<'_>,
        right: Right,
        name: impl AsRef<[u8]>,
    ) -> AmqpResult<()> {
        let name = if name.as_ref().is_empty() { b"amq.default" } else { name.as_ref() };
        self.may_use_name(principal, right, name)
    }

    pub fn may_use_name(
        &self,
        principal: Principal<'_>,
        right: Right,
        name: &[u8],
    ) -> AmqpResult<()> {
        let user = match principal.user {
            User::Host => return Ok(()),
            User::Named(user) => user,
            User::Bearer(token) => {
                return NOT_PERMITTED
                    .unless(key_scopes(token, principal.vhost, right, name).count() > 0);
            }
        };
        let covers = |it: &PermissionSpec| {
            allows([&it.configure, &it.write, &it.read][right as usize], it.syntax, name)
        };
        NOT_PERMITTED.unless(self.permission(user, principal.vhost).is_some_and(covers))
    }

    /// Checks the permission for an exchange and any topic permission for `keys`, whatever the
    /// type of the exchange.
    pub fn may_use_keys(
        &self,
        principal: Principal<'_>,
        right: Right,
        exchange: &[u8],
        keys: &[&[u8]],
    ) -> AmqpResult<()> {
        self.may(principal, right, exchange)?;
        if let Principal { user: User::Bearer(token), vhost } = principal {
            let name = if exchange.is_empty() { b"amq.default" } else { exchange };
            let is_covered = |key: &&[u8]| {
                key_scopes(token, vhost, right, name).any(|it| scopes::fits(it, vhost, key))
            };
            return NOT_PERMITTED.unless(keys.iter().all(is_covered));
        }
        let found = find!(self, TopicPermission(it) if {
            (User::Named(it.user.as_bytes()), &*it.vhost, it.exchange.as_bytes())
                == (principal.user, principal.vhost, exchange)
        });
        let pattern = found.map(|it| {
            let pattern = if matches!(right, Right::Write) { &it.write } else { &it.read };
            (fill_in(pattern, &it.user, &it.vhost), it.syntax)
        });
        NOT_PERMITTED.unless(
            pattern.is_none_or(|(it, syntax)| keys.iter().all(|key| allows(&it, syntax, key))),
        )
    }

    /// A new queue or exchange that passes messages on to a dead-letter or alternate exchange,
    /// `onward`, also needs the rights to take and to send them.
    pub(super) fn may_declare(
        &self,
        principal: Principal<'_>,
        name: &str,
        is_new: bool,
        onward: Option<Value<'_>>,
    ) -> AmqpResult<()> {
        self.may(principal, Right::Configure, name)?;
        let Some(target) = onward.and_then(|it| it.as_str()).filter(|_| is_new) else {
            return Ok(());
        };
        self.may(principal, Right::Read, name).and(self.may(principal, Right::Write, target))
    }
}
