//! What the maker of a management request may do, by its tags and permissions.

use leveret_core::manage::RefusalKind::{self, Denied, Invalid, NotFound};
use leveret_core::manage::{MoveTarget, Need, SettingKey, UserSpec};

use super::removal::Destination;
use crate::model::engine::{Engine, Principal, Right, User, owners};
use crate::model::ids::QueueId;
use crate::model::session::Connection;

pub(super) type AdminResult<T> = Result<T, RefusalKind>;

pub(super) fn ensure(condition: bool, otherwise: RefusalKind) -> AdminResult<()> {
    if condition { Ok(()) } else { Err(otherwise) }
}

/// The maker of a request.
#[derive(Debug, Clone, Copy)]
pub(super) struct Operator<'a>(pub User<'a>);

impl<'a> Operator<'a> {
    pub const HOST: Self = Self(User::Host);

    /// `None` for the host.
    pub fn name(self) -> Option<String> {
        self.0.name().map(|it| String::from_utf8_lossy(it).into())
    }

    /// The host and an administrator have every tag.
    pub fn has_tag(self, tag: &str, engine: &Engine<'_>) -> bool {
        engine.access().has_tag(self.0, tag) || engine.access().has_tag(self.0, "administrator")
    }

    pub fn is_administrator(self, engine: &Engine<'_>) -> bool {
        self.has_tag("administrator", engine)
    }

    /// What the broker tells a user about themselves.
    pub fn account(self, engine: &Engine<'_>) -> Option<UserSpec> {
        let User::Bearer(token) = self.0 else {
            return engine.access().user(self.0.name()?).cloned();
        };
        let tags = token.scopes.iter().filter_map(|it| it.strip_prefix("tag:")).map(String::from);
        Some(UserSpec { name: token.user.clone(), password: None, tags: tags.collect() })
    }

    pub fn is_admitted(self, vhost: &str, engine: &Engine<'_>) -> bool {
        engine.access().may_enter(Principal { user: self.0, vhost }).is_ok()
    }

    pub fn owns(self, connection: &Connection<'_>, engine: &Engine<'_>) -> bool {
        self.0.name() == Some(connection.user)
            && (matches!(self.0, User::Named(_)) || self.is_admitted(connection.vhost, engine))
    }

    /// Refuses a vhost that does not exist, or in which the user has no permission.
    pub fn enter(self, vhost: &'a str, engine: &Engine<'_>) -> AdminResult<Principal<'a>> {
        ensure(engine.topology().has_vhost(vhost), NotFound)?;
        ensure(self.is_admitted(vhost, engine), Denied)?;
        Ok(Principal { user: self.0, vhost })
    }

    pub fn may(
        self,
        right: Right,
        vhost: &'a str,
        name: &str,
        engine: &Engine<'_>,
    ) -> AdminResult<()> {
        Ok(engine.access().may(self.enter(vhost, engine)?, right, name)?)
    }

    /// Only an operator can ask about a queue with the empty name.
    pub fn may_use_queue(
        self,
        right: Right,
        vhost: &'a str,
        name: &str,
        engine: &Engine<'_>,
    ) -> AdminResult<()> {
        Ok(engine.access().may_use_name(self.enter(vhost, engine)?, right, name.as_bytes())?)
    }

    pub fn authorize(self, vhost: &'a str, need: &Need, engine: &Engine<'_>) -> AdminResult<()> {
        match need {
            Need::Policymaker => self.may_make_policies(vhost, engine),
            Need::ConfigureExchange(name) => self.may(Right::Configure, vhost, name, engine),
            Need::WriteExchange(name) => self.may(Right::Write, vhost, name, engine),
            Need::ConfigureQueue(name) => self.may_use_queue(Right::Configure, vhost, name, engine),
            Need::WriteQueue(name) => self.may_use_queue(Right::Write, vhost, name, engine),
            Need::ReadQueue(name) => self.may_use_queue(Right::Read, vhost, name, engine),
        }
    }

    pub fn may_change(self, key: &SettingKey, engine: &Engine<'_>) -> AdminResult<()> {
        match (key, owners(key).1) {
            (
                SettingKey::Policy { is_operator: false, .. } | SettingKey::Parameter { .. },
                Some(vhost),
            ) => self.may_make_policies(vhost, engine),
            _ => ensure(self.is_administrator(engine), Denied),
        }
    }

    fn may_make_policies(self, vhost: &str, engine: &Engine<'_>) -> AdminResult<()> {
        ensure(self.has_tag("policymaker", engine), Denied)?;
        ensure(engine.topology().has_vhost(vhost), NotFound)?;
        ensure(self.is_administrator(engine) || self.is_admitted(vhost, engine), Denied)
    }

    pub fn readable_queue(
        self,
        vhost: &'a str,
        name: &str,
        engine: &Engine<'_>,
    ) -> AdminResult<QueueId> {
        self.may_use_queue(Right::Read, vhost, name, engine)?;
        shared_queue(vhost, name, engine)
    }

    /// Where the messages of an exchange wait, if it is a delayed one.
    pub fn delayed_in(
        self,
        vhost: &'a str,
        exchange: &str,
        engine: &Engine<'_>,
    ) -> AdminResult<Option<QueueId>> {
        self.may(Right::Read, vhost, exchange, engine)?;
        Ok(engine.topology()[vhost].require_exchange(exchange)?.delay_queue)
    }

    /// A queue from which messages can be taken, which a stream is not.
    pub fn removable_from(
        self,
        vhost: &'a str,
        name: &str,
        engine: &Engine<'_>,
    ) -> AdminResult<QueueId> {
        let id = self.readable_queue(vhost, name, engine)?;
        ensure(engine.queue(id).stream.is_none(), Invalid).map(|()| id)
    }

    /// Where it may move the messages of the queue `source`.
    pub fn destination(
        self,
        vhost: &'a str,
        source: &str,
        to: &MoveTarget,
        engine: &Engine<'_>,
    ) -> AdminResult<Destination> {
        self.may(Right::Write, vhost, "", engine)?;
        let MoveTarget::Queue(name) = to else { return Ok(Destination::Origin) };
        ensure(name != source, Invalid)?;
        shared_queue(vhost, name, engine).map(Destination::Queue)
    }
}

/// Finds a queue that is not exclusive to a connection.
pub(super) fn shared_queue(vhost: &str, name: &str, engine: &Engine<'_>) -> AdminResult<QueueId> {
    let id = engine.topology().find_queue(vhost, name).ok_or(NotFound)?;
    ensure(engine.queue(id).owner.is_none(), Invalid).map(|()| id)
}
