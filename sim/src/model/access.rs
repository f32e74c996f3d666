//! Users, permissions, limits and policies, and what they allow.

use std::borrow::Cow;
use std::collections::BTreeMap;

use leveret_core::Config;
use leveret_core::manage::*;
use leveret_core::wire::Table;

use super::code::{ACCESS_REFUSED, NOT_ALLOWED, PRECONDITION_FAILED};
use super::patterns::{allows, matches};
use super::{Arguments, ChannelId, Model, Ruling, require};

/// The rule that every refusal for lack of a permission cites.
pub(crate) const NOT_PERMITTED: &str = "the user's permissions do not cover it";

#[derive(Debug, Clone, Copy)]
pub(super) enum Right {
    Configure,
    Write,
    Read,
}

/// What has been set by the configuration, and then by operators.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Access<'a> {
    /// Those that the broker has made for itself are owned.
    settings: BTreeMap<SettingKey, Cow<'a, Setting>>,
    /// The strongest first.
    policies: Vec<&'a PolicySpec>,
}

/// The user and the vhost that a setting goes with.
pub(super) fn owners(key: &SettingKey) -> (Option<&str>, Option<&str>) {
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

    pub fn get(&self, key: &SettingKey) -> Option<&Setting> {
        self.settings.get(key).map(|it| &**it)
    }

    pub fn user(&self, name: &[u8]) -> Option<&UserSpec> {
        find!(self, User(it) if it.name.as_bytes() == name)
    }

    pub fn has_tag(&self, user: &[u8], tag: &str) -> bool {
        self.user(user).is_some_and(|user| user.tags.iter().any(|it| it == tag))
    }

    fn permission(&self, user: &[u8], vhost: &str) -> Option<&PermissionSpec> {
        find!(self, Permission(it) if (it.user.as_bytes(), &*it.vhost) == (user, vhost))
    }

    pub fn admits(&self, user: &[u8], vhost: &str) -> bool {
        self.permission(user, vhost).is_some()
    }

    pub fn default_queue_type(&self, vhost: &str) -> Option<&str> {
        find!(self, Vhost(it) if it.name == vhost)?.default_queue_type.as_deref()
    }

    pub fn is_lavinmq(&self, vhost: &str) -> bool {
        find!(self, Vhost(it) if it.name == vhost).is_some_and(|it| it.lavinmq_rules)
    }

    /// Refuses one more of something if its owner has a limit and `count` has reached it.
    pub fn limit(&self, kind: LimitKind, owner: &[u8], count: impl Fn() -> usize) -> Ruling<()> {
        let limit = find!(self, Limit(it) if (it.kind, it.owner.as_bytes()) == (kind, owner));
        let code = if kind == LimitKind::VhostQueues { PRECONDITION_FAILED } else { NOT_ALLOWED };
        let has_room = limit.is_none_or(|it| it.value < 0 || (count() as i64) < it.value);
        require(has_room, code, "an operator's limit is reached")
    }

    pub fn permit_all(&mut self, user: &str, vhost: &str) {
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

    /// Says whether it is new.
    pub fn put(&mut self, setting: &'a Setting) -> bool {
        let is_new = !self.remove(&setting.key());
        self.settings.insert(setting.key(), Cow::Borrowed(setting));
        if let Setting::Policy(policy) = setting {
            self.policies.push(policy);
            self.policies.sort_by_key(|&it| (-it.priority, &it.name, &it.vhost, it.is_operator));
        }
        is_new
    }

    /// Says whether it was there.
    pub fn remove(&mut self, key: &SettingKey) -> bool {
        self.policies.retain(|&it| Setting::Policy(it.clone()).key() != *key);
        self.settings.remove(key).is_some()
    }

    /// Removes all that belongs to a user or a vhost.
    pub fn disown(&mut self, user: Option<&str>, vhost: Option<&str>) {
        self.settings.retain(|key, _| {
            let owners = owners(key);
            (user.is_none() || owners.0 != user) && (vhost.is_none() || owners.1 != vhost)
        });
        self.policies.retain(|it| Some(&*it.vhost) != vhost);
    }

    /// The operator policy and the policy that apply. `kinds` are the words for their subject.
    pub fn policies(&self, vhost: &str, kinds: &[&str], name: &str) -> [Option<&'a PolicySpec>; 2] {
        let is_typeless = self.is_lavinmq(vhost) && kinds.contains(&"queues");
        let fits = |it: &PolicySpec| match &*it.apply_to {
            "all" | "queues" | "classic_queues" | "quorum_queues" if is_typeless => true,
            to => {
                (to == "all" || kinds.contains(&to))
                    && !kinds
                        .iter()
                        .any(|kind| super::arguments::is_skipped(it.definition.view(), kind))
            }
        };
        [true, false].map(|is_operator| {
            self.policies.iter().copied().find(|it| {
                (&*it.vhost, it.is_operator) == (vhost, is_operator)
                    && fits(it)
                    && matches(&it.pattern, name.as_bytes())
            })
        })
    }

    /// Lays those over some arguments.
    pub fn govern(
        &self,
        arguments: Arguments<'a>,
        vhost: &str,
        kinds: &[&str],
        name: &str,
    ) -> Arguments<'a> {
        let found = self.policies(vhost, kinds, name);
        arguments.under(
            found.map(|it| it.map_or(Table::default(), |it| it.definition.view())),
            self.is_lavinmq(vhost),
        )
    }
}

/// The user and the vhost of an [`Agent`].
pub(super) type Seat<'a> = (Option<&'a [u8]>, &'a str);

/// Someone at work in one vhost.
#[derive(Clone, Copy)]
pub(super) struct Agent<'m, 'a> {
    pub model: &'m Model<'a>,
    /// `None` for the host, which may do anything.
    pub user: Option<&'a [u8]>,
    pub vhost: &'a str,
}

impl Agent<'_, '_> {
    /// The empty name is the default exchange's.
    pub fn may(self, right: Right, name: impl AsRef<[u8]>) -> Ruling<()> {
        let Some(user) = self.user else { return Ok(()) };
        let name = if name.as_ref().is_empty() { b"amq.default" } else { name.as_ref() };
        let found = self.model.access.permission(user, self.vhost);
        require(
            found.is_some_and(|it| {
                allows([&it.configure, &it.write, &it.read][right as usize], name)
            }),
            ACCESS_REFUSED,
            NOT_PERMITTED,
        )
    }

    /// For a publish or a binding: the exchange, and in a topic exchange the keys.
    pub fn may_route(self, right: Right, exchange: &[u8], keys: &[&[u8]]) -> Ruling<()> {
        let found = str::from_utf8(exchange)
            .ok()
            .and_then(|it| self.model.vhosts[self.vhost].exchanges.get(it));
        self.may_route_as_topic(
            right,
            exchange,
            if found.is_some_and(|it| it.routes_as == "topic") { keys } else { &[] },
        )
    }

    /// Likewise, whatever the type of the exchange.
    pub fn may_route_as_topic(self, right: Right, exchange: &[u8], keys: &[&[u8]]) -> Ruling<()> {
        self.may(right, exchange)?;
        let access = &self.model.access;
        let found = find!(access, TopicPermission(it) if {
            (Some(it.user.as_bytes()), &*it.vhost, it.exchange.as_bytes())
                == (self.user, self.vhost, exchange)
        });
        let pattern = found.map(|it| {
            let pattern = if matches!(right, Right::Write) { &it.write } else { &it.read };
            pattern.replace("{username}", &it.user).replace("{vhost}", &it.vhost)
        });
        require(
            pattern.is_none_or(|it| keys.iter().all(|key| allows(&it, key))),
            ACCESS_REFUSED,
            NOT_PERMITTED,
        )
    }

    pub fn may_bind(self, source: &str, destination: &str, key: &[u8]) -> Ruling<()> {
        self.may(Right::Write, destination)?;
        self.may_route(Right::Read, source.as_bytes(), &[key])
    }

    /// A new queue or exchange that passes messages on needs the right to take and to send them.
    pub fn may_declare(
        self,
        name: &str,
        is_new: bool,
        arguments: Table<'_>,
        onward: &str,
    ) -> Ruling<()> {
        self.may(Right::Configure, name)?;
        let Some(target) = arguments.get(onward).and_then(|it| it.as_str()).filter(|_| is_new)
        else {
            return Ok(());
        };
        self.may(Right::Read, name).and(self.may(Right::Write, target))
    }
}

impl<'a> Model<'a> {
    pub(super) fn seat(&self, id: ChannelId) -> Seat<'a> {
        let connection = &self.connections[self.channels[id].conn];
        (Some(connection.user), connection.vhost)
    }

    pub(super) fn agent_in(&self, (user, vhost): Seat<'a>) -> Agent<'_, 'a> {
        Agent { model: self, user, vhost }
    }

    pub(super) fn agent(&self, id: ChannelId) -> Agent<'_, 'a> {
        self.agent_in(self.seat(id))
    }

    /// Brings a queue under the policies as they are now.
    pub(super) fn apply_policies(&mut self, id: super::QueueId) {
        let (clock_ms, queue) = (self.clock_ms(), &mut self.queues[id]);
        if !queue.is_delay_queue && !super::reply_to::is_address(&queue.name) {
            let kinds = queue.arguments.policy_targets();
            let arguments = self.access.govern(queue.arguments, queue.vhost, &kinds, &queue.name);
            queue.reconfigure(arguments, clock_ms);
        }
    }
}
