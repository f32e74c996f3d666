//! Users, permissions and policies, with patterns matched by hand.

use leveret_core::Config;
use leveret_core::manage::*;
use leveret_core::wire::Table;

use super::code::ACCESS_REFUSED;
use super::{Arguments, ChannelId, Model, Ruling, require};

/// The rule that every refusal for lack of a permission cites.
pub(crate) const NOT_PERMITTED: &str = "the user's permissions do not cover it";

#[derive(Debug, Clone, Copy)]
pub(super) enum Right {
    Configure,
    Write,
    Read,
}

/// Knows `.*`, `^(?!prefix).*`, and alternatives of plain text with `^` and `$`.
fn matches(pattern: &str, name: &[u8]) -> bool {
    let (pattern, name) = (pattern.replace('\\', ""), String::from_utf8_lossy(name));
    if let Some(prefix) = pattern.strip_prefix("^(?!").and_then(|it| it.strip_suffix(").*")) {
        return !name.starts_with(prefix);
    }
    pattern.split('|').any(|part| part == ".*" || format!("^{name}$").contains(part))
}

fn allows(pattern: &str, name: &[u8]) -> bool {
    !pattern.is_empty() && matches(pattern, name)
}

/// What has been set by the configuration, and then by operators.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Access<'a> {
    /// Each user with the tags.
    pub users: Vec<(&'a str, &'a [String])>,
    /// A user, a vhost, and a pattern for each [`Right`].
    permissions: Vec<(&'a str, &'a str, [&'a str; 3])>,
    topics: Vec<&'a TopicPermissionSpec>,
    policies: Vec<&'a PolicySpec>,
}

impl<'a> Access<'a> {
    pub fn new(config: &'a Config) -> Self {
        let users: Vec<_> = config.users.iter().map(|it| (&*it.name, &*it.tags)).collect();
        let all = |&(user, _): &(&'a str, _)| {
            config.vhosts.iter().map(move |it| (user, &**it, [".*"; 3]))
        };
        let permissions = users.iter().flat_map(all).collect();
        Self { users, permissions, topics: Vec::new(), policies: Vec::new() }
    }

    /// An administrator has every tag.
    pub fn has_tag(&self, user: &str, tag: &str) -> bool {
        let tags = self.users.iter().filter(|it| it.0 == user).flat_map(|it| it.1);
        tags.into_iter().any(|it| it == tag || it == "administrator")
    }

    pub fn admits(&self, user: &[u8], vhost: &str) -> bool {
        self.permissions.iter().any(|it| (it.0.as_bytes(), it.1) == (user, vhost))
    }

    pub fn permit(&mut self, user: &'a str, vhost: &'a str, patterns: [&'a str; 3]) {
        self.permissions.push((user, vhost, patterns));
        self.permissions.sort_unstable();
    }

    /// Says whether it is new. A vhost is not kept here.
    pub fn put(&mut self, setting: &'a Setting) -> bool {
        let is_new = !self.remove(&setting.key());
        match setting {
            Setting::User(it) => self.users.push((&it.name, &it.tags)),
            Setting::Permission(it) => self.permit(
                &it.user,
                &it.vhost,
                [&it.configure, &it.write, &it.read].map(String::as_str),
            ),
            Setting::TopicPermission(it) => self.topics.push(it),
            Setting::Policy(it) => self.policies.push(it),
            _ => {}
        }
        self.users.sort_unstable();
        self.topics.sort_by_key(|&it| (&it.user, &it.vhost, &it.exchange));
        self.policies.sort_by_key(|&it| (-it.priority, &it.name, &it.vhost, it.is_operator));
        is_new
    }

    /// Says whether it was there.
    pub fn remove(&mut self, key: &SettingKey) -> bool {
        let count =
            |it: &Self| it.users.len() + it.permissions.len() + it.topics.len() + it.policies.len();
        let before = count(self);
        match key {
            SettingKey::User { name } => self.users.retain(|it| it.0 != name),
            SettingKey::Permission { user, vhost } => {
                self.permissions.retain(|it| (it.0, it.1) != (user, vhost))
            }
            _ => {
                self.topics.retain(|&it| Setting::TopicPermission(it.clone()).key() != *key);
                self.policies.retain(|&it| Setting::Policy(it.clone()).key() != *key);
            }
        }
        count(self) < before
    }

    /// Removes all that belongs to a user or a vhost.
    pub fn disown(&mut self, user: Option<&str>, vhost: Option<&str>) {
        self.permissions.retain(|it| Some(it.0) != user && Some(it.1) != vhost);
        self.topics.retain(|it| Some(&*it.user) != user && Some(&*it.vhost) != vhost);
        self.policies.retain(|it| Some(&*it.vhost) != vhost);
    }

    /// Lays the policies that apply over some arguments. `kinds` are the words for their subject.
    pub fn govern(
        &self,
        arguments: Arguments<'a>,
        vhost: &str,
        kinds: &[&str],
        name: &str,
    ) -> Arguments<'a> {
        arguments.under([true, false].map(|is_operator| {
            let found = self.policies.iter().find(|it| {
                (&*it.vhost, it.is_operator) == (vhost, is_operator)
                    && (it.apply_to == "all" || kinds.contains(&&*it.apply_to))
                    && matches(&it.pattern, name.as_bytes())
            });
            found.map_or(Table::default(), |&it| it.definition.view())
        }))
    }
}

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
        let mut all = self.model.access.permissions.iter();
        let found = all.find(|it| (it.0.as_bytes(), it.1) == (user, self.vhost));
        require(
            found.is_some_and(|it| allows(it.2[right as usize], name)),
            ACCESS_REFUSED,
            NOT_PERMITTED,
        )
    }

    /// For a publish or a binding: the exchange, and in a topic exchange the keys.
    pub fn may_route(self, right: Right, exchange: &[u8], keys: &[&[u8]]) -> Ruling<()> {
        self.may(right, exchange)?;
        let (access, exchanges) = (&self.model.access, &self.model.vhosts[self.vhost].exchanges);
        let found = access.topics.iter().find(|it| {
            (Some(it.user.as_bytes()), &*it.vhost, it.exchange.as_bytes())
                == (self.user, self.vhost, exchange)
                && exchanges.get(&*it.exchange).is_some_and(|it| it.routes_as == "topic")
        });
        let pattern =
            found.map(|it| if matches!(right, Right::Write) { &it.write } else { &it.read });
        require(
            pattern.is_none_or(|it| keys.iter().all(|key| allows(it, key))),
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
    pub(super) fn agent(&self, id: ChannelId) -> Agent<'_, 'a> {
        let connection = &self.connections[self.channels[id].conn];
        Agent { model: self, user: Some(connection.user), vhost: connection.vhost }
    }

    /// Brings a queue under the policies as they are now.
    pub(super) fn apply_policies(&mut self, id: super::QueueId) {
        let (clock_ms, queue) = (self.clock_ms(), &mut self.queues[id]);
        if !queue.is_delay_queue && !super::reply_to::is_address(&queue.name) {
            let kind = if queue.arguments.is_quorum() { "quorum_queues" } else { "classic_queues" };
            let arguments =
                self.access.govern(queue.arguments, queue.vhost, &["queues", kind], &queue.name);
            queue.reconfigure(arguments, clock_ms);
        }
    }
}
