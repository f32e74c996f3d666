//! What one user may do in one vhost. AMQP and management ask the same questions here.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::String;

use super::pattern::{self, Pattern, TooManySteps};
use crate::exception::{Result, raise};
use crate::host::manage::{PermissionSpec, TopicPermissionSpec};
use crate::marks::Mark;
use crate::message::Message;
use crate::wire::{Table, Value};

#[derive(Debug, Clone, Copy)]
pub(crate) enum Right {
    Configure,
    Write,
    Read,
}

/// A pattern for each [`Right`].
#[derive(Debug)]
pub(super) struct Patterns([Pattern; 3]);

impl Patterns {
    pub fn of_permission(it: &PermissionSpec) -> Result<Self, String> {
        let [configure, write, read] = [&it.configure, &it.write, &it.read]
            .map(|text| Pattern::of_permission(it.syntax, text));
        Ok(Self([configure?, write?, read?]))
    }

    pub fn of_topic(it: &TopicPermissionSpec) -> Result<Self, String> {
        let [write, read] = [&it.write, &it.read].map(|text| {
            let text = text.replace("{username}", &pattern::escape(it.syntax, &it.user));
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

/// The default allows nothing.
#[derive(Debug, Default)]
pub(crate) struct Grant {
    pub(super) user: Box<str>,
    pub(super) vhost: Box<str>,
    pub(super) names: Patterns,
    /// Routing keys, by the name of the exchange.
    pub(super) topics: BTreeMap<Box<[u8]>, Patterns>,
    pub(super) may_impersonate: bool,
}

impl Grant {
    pub fn unlimited() -> Self {
        Self { names: Patterns([Pattern::EVERYTHING; 3]), may_impersonate: true, ..Self::default() }
    }

    pub fn queue(&self, right: Right, name: &str) -> Result {
        match self.names.0[right as usize].try_matches(name.as_bytes()) {
            Ok(true) => Ok(()),
            other => self.refuse(right, format_args!("queue '{name}'"), other.err()),
        }
    }

    #[inline]
    pub fn exchange(&self, right: Right, name: impl AsRef<[u8]>) -> Result {
        let name = if name.as_ref().is_empty() { b"amq.default" } else { name.as_ref() };
        match self.names.0[right as usize].try_matches(name) {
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
        match self.topics.get(source.as_bytes()).filter(|_| is_topic()) {
            Some(keys) => self.topic(keys, Right::Read, source.as_bytes(), key),
            None => Ok(()),
        }
    }

    #[inline]
    pub fn publish(&self, message: Message, is_topic: impl FnOnce() -> bool) -> Result {
        self.exchange(Right::Write, message.exchange())?;
        let mut result = Ok(());
        if !self.topics.is_empty()
            && let Some(keys) = self.topics.get(message.exchange()).filter(|_| is_topic())
        {
            message.each_routing_key(|key| {
                if result.is_ok() {
                    result = self.topic(keys, Right::Write, message.exchange(), key);
                }
            });
        }
        result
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

    fn topic(&self, keys: &Patterns, right: Right, exchange: &[u8], key: &[u8]) -> Result {
        let outcome = keys.0[right as usize].try_matches(key);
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
        let right = ["configure", "write", "read"][right as usize];
        let Self { user, vhost, .. } = self;
        // The cause comes first, since a long text is cut short.
        let cause = cause.map(|it| format!("{it}: ")).unwrap_or_default();
        raise!(
            AccessRefused,
            "{cause}{right} access to {what} in vhost '{vhost}' refused for user '{user}'"
        )
    }
}
