//! What one user may do in one vhost. AMQP and management ask the same questions here.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use super::pattern::{self, Pattern, TooManySteps};
use super::right::Right;
use super::scopes::{Bearer, Scope};
use crate::exception::{Result, raise};
use crate::host::manage::{PermissionSpec, TopicPermissionSpec};
use crate::marks::Mark;
use crate::message::Message;
use crate::wire::{Table, Value};

pub(super) const CLIENT_ID: &str = "{client_id}";

/// A pattern for each [`Right`].
#[derive(Debug)]
pub(super) struct Patterns([Pattern; 3]);

impl Patterns {
    pub fn of_permission(it: &PermissionSpec) -> Result<Self, String> {
        let [configure, write, read] = [&it.configure, &it.write, &it.read]
            .map(|text| Pattern::of_permission(it.syntax, text));
        Ok(Self([configure?, write?, read?]))
    }

    pub fn of_topic(it: &TopicPermissionSpec, client_id: Option<&str>) -> Result<Self, String> {
        let [write, read] = [&it.write, &it.read].map(|text| {
            let mut text = text.replace("{username}", &pattern::escape(it.syntax, &it.user));
            if let Some(id) = client_id {
                text = text.replace(CLIENT_ID, &pattern::escape(it.syntax, id));
            }
            Pattern::of_permission(
                it.syntax,
                &text.replace("{vhost}", &pattern::escape(it.syntax, &it.vhost)),
            )
        });
        Ok(Self([Pattern::NOTHING, write?, read?]))
    }
}

impl Default for Patterns {
    fn default() -> Self {
        Self([Pattern::NOTHING; 3])
    }
}

/// Where a grant's rights come from.
#[derive(Debug)]
pub(super) enum Rules {
    Stored {
        names: Patterns,
        /// Routing keys, by the name of the exchange.
        topics: BTreeMap<Box<[u8]>, Patterns>,
    },
    /// Those of a token. One is enough.
    Scopes(Vec<Scope>),
}

impl Default for Rules {
    fn default() -> Self {
        Self::Scopes(Vec::new())
    }
}

impl Rules {
    #[inline]
    fn allow(&self, right: Right, name: &[u8]) -> Result<bool, TooManySteps> {
        match self {
            Self::Stored { names, .. } => names.0[right as usize].try_matches(name),
            Self::Scopes(all) => {
                Ok(all.iter().any(|it| it.right == right && it.name.matches(name)))
            }
        }
    }

    /// Whether they may refuse some routing keys of this exchange, if it is a topic exchange.
    #[inline]
    fn limit_keys(&self, exchange: &[u8]) -> bool {
        match self {
            Self::Stored { topics, .. } => !topics.is_empty() && topics.contains_key(exchange),
            Self::Scopes(all) => all.iter().any(|it| it.key.is_some()),
        }
    }

    fn allow_key(&self, right: Right, exchange: &[u8], key: &[u8]) -> Result<bool, TooManySteps> {
        match self {
            Self::Stored { topics, .. } => topics[exchange].0[right as usize].try_matches(key),
            Self::Scopes(all) => Ok(all.iter().any(|it| {
                it.right == right
                    && it.name.matches(exchange_name(exchange))
                    && it.key.as_ref().is_none_or(|it| it.matches(key))
            })),
        }
    }
}

/// The name under which permissions know an exchange.
#[inline]
fn exchange_name(name: &[u8]) -> &[u8] {
    if name.is_empty() { b"amq.default" } else { name }
}

/// The default allows nothing.
#[derive(Debug, Default)]
pub(crate) struct Grant {
    pub(super) user: Box<str>,
    pub(super) vhost: Box<str>,
    pub(super) rules: Rules,
    pub(super) may_impersonate: bool,
}

impl Grant {
    pub fn unlimited() -> Self {
        let (names, topics) = (Patterns([Pattern::EVERYTHING; 3]), BTreeMap::new());
        Self { rules: Rules::Stored { names, topics }, may_impersonate: true, ..Self::default() }
    }

    pub fn of_bearer(bearer: &Bearer, vhost: &str) -> Self {
        Self {
            user: (*bearer.token.user).into(),
            vhost: vhost.into(),
            rules: Rules::Scopes(bearer.scopes_in(vhost)),
            may_impersonate: bearer.token.scopes.iter().any(|it| it == "tag:impersonator"),
        }
    }

    pub fn is_of_token(&self) -> bool {
        matches!(self.rules, Rules::Scopes(_))
    }

    /// Whether a token covers every exchange and every routing key.
    pub fn may_publish_anywhere(&self) -> bool {
        let Rules::Scopes(all) = &self.rules else { return false };
        all.iter().any(|it| it.right == Right::Write && it.name.is_star() && it.key.is_none())
    }

    pub fn queue(&self, right: Right, name: &str) -> Result {
        match self.rules.allow(right, name.as_bytes()) {
            Ok(true) => Ok(()),
            other => self.refuse(right, format_args!("queue '{name}'"), other.err()),
        }
    }

    #[inline]
    pub fn exchange(&self, right: Right, name: impl AsRef<[u8]>) -> Result {
        let name = exchange_name(name.as_ref());
        match self.rules.allow(right, name) {
            Ok(true) => Ok(()),
            other => {
                let name = String::from_utf8_lossy(name);
                self.refuse(right, format_args!("exchange '{name}'"), other.err())
            }
        }
    }

    /// A dead-letter exchange takes messages out of the queue and publishes them.
    pub fn new_queue(&self, name: &str, arguments: Table) -> Result {
        let Some(Value::String(target)) = arguments.get("x-dead-letter-exchange") else {
            return Ok(());
        };
        self.queue(Right::Read, name)?;
        self.exchange(Right::Write, target)
    }

    /// So does an alternate exchange.
    pub fn new_exchange(&self, name: &str, arguments: Table) -> Result {
        for key in ["alternate-exchange", "x-alternate-exchange"] {
            if let Some(Value::String(target)) = arguments.get(key) {
                self.exchange(Right::Read, name)?;
                self.exchange(Right::Write, target)?;
            }
        }
        Ok(())
    }

    /// For making or removing a binding. `is_topic` is asked about its source.
    pub fn binding(
        &self,
        source: &str,
        to_queue: bool,
        destination: &str,
        key: &[u8],
        is_topic: impl FnOnce() -> bool,
    ) -> Result {
        if to_queue {
            self.queue(Right::Write, destination)?
        } else {
            self.exchange(Right::Write, destination)?
        }
        self.exchange(Right::Read, source)?;
        match self.rules.limit_keys(source.as_bytes()) && is_topic() {
            true => self.topic(Right::Read, source.as_bytes(), key),
            false => Ok(()),
        }
    }

    #[inline]
    pub fn publish(&self, message: Message, is_topic: impl FnOnce() -> bool) -> Result {
        self.exchange(Right::Write, message.exchange())?;
        let mut result = Ok(());
        if self.rules.limit_keys(message.exchange()) && is_topic() {
            message.each_routing_key(|key| {
                if result.is_ok() {
                    result = self.topic(Right::Write, message.exchange(), key);
                }
            });
        }
        result
    }

    /// Whether the user could bind to this exchange with this key, and so get such messages.
    pub fn may_read_key(&self, exchange: &[u8], key: &[u8]) -> bool {
        self.exchange(Right::Read, exchange).is_ok()
            && (!self.rules.limit_keys(exchange) || self.topic(Right::Read, exchange, key).is_ok())
    }

    /// Whether a message may carry this `user_id`.
    pub fn user_id(&self, claimed: &[u8]) -> Result {
        if claimed != self.user.as_bytes() && !self.may_impersonate {
            let (claimed, user) = (String::from_utf8_lossy(claimed), &self.user);
            raise!(
                PreconditionFailed,
                "user_id property set to '{claimed}' but authenticated user was '{user}'"
            );
        }
        Ok(())
    }

    fn topic(&self, right: Right, exchange: &[u8], key: &[u8]) -> Result {
        let outcome = self.rules.allow_key(right, exchange, key);
        if outcome == Ok(true) {
            return Ok(());
        }
        let (key, exchange) = (String::from_utf8_lossy(key), String::from_utf8_lossy(exchange));
        self.refuse(right, format_args!("topic '{key}' in exchange '{exchange}'"), outcome.err())
    }

    #[cold]
    fn refuse(
        &self,
        right: Right,
        what: core::fmt::Arguments,
        cause: Option<TooManySteps>,
    ) -> Result {
        Mark::AccessRefused.hit();
        let right = right.name();
        let Self { user, vhost, .. } = self;
        // The cause comes first, since a long text is cut short.
        let cause = cause.map(|it| format!("{it}: ")).unwrap_or_default();
        raise!(
            AccessRefused,
            "{cause}{right} access to {what} in vhost '{vhost}' refused for user '{user}'"
        )
    }
}
