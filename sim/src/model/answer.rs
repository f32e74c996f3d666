//! The answer that a client must get: a reply, a message or an exception.

use std::borrow::Cow;

use leveret_core::manage::RefusalKind;
use leveret_core::wire::{Method, MethodId};

use super::code;
use super::ids::QueueId;
use super::reply_to::REPLY_TO;
use crate::recording::Conn;

/// Why a request must be refused: a reply code, and the rule in plain words.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Refusal(pub u16, pub &'static str);

/// The refusal of anything that the user has no permission for.
pub(crate) const NOT_PERMITTED: Refusal =
    Refusal(code::ACCESS_REFUSED, "the user's permissions do not cover it");
/// The refusal of a connection to a vhost in which the user has no permission.
pub(super) const NOT_ADMITTED: Refusal = Refusal(code::NOT_ALLOWED, NOT_PERMITTED.1);

impl Refusal {
    pub fn is_for_permissions(self) -> bool {
        self == NOT_PERMITTED || self == NOT_ADMITTED
    }

    pub(super) fn unless(self, condition: bool) -> AmqpResult<()> {
        if condition { Ok(()) } else { Err(self) }
    }
}

impl From<Refusal> for RefusalKind {
    fn from(refusal: Refusal) -> Self {
        match refusal.0 {
            code::ACCESS_REFUSED => Self::Denied,
            code::NOT_FOUND => Self::NotFound,
            _ => Self::Invalid,
        }
    }
}

pub(super) type AmqpResult<T> = Result<T, Refusal>;

pub(super) fn require(condition: bool, code: u16, otherwise: &'static str) -> AmqpResult<()> {
    Refusal(code, otherwise).unless(condition)
}

/// What the broker must send in answer to one frame.
#[derive(Debug, Clone)]
pub(crate) enum Expected<'a> {
    Nothing,
    Reply(Reply<'a>),
    /// `basic.get-ok` with a message from the queue, or `basic.get-empty`.
    Get {
        queue: QueueId,
        no_ack: bool,
    },
    /// An exception that closes this channel, or with 0 the connection.
    Exception {
        channel: u16,
        refusal: Refusal,
    },
}

#[derive(Debug, Clone)]
pub(crate) struct Reply<'a> {
    pub method: &'static str,
    /// The queue or consumer that the reply names.
    pub subject: Option<Cow<'a, str>>,
    pub messages: Option<usize>,
    pub consumers: Option<usize>,
}

impl<'a> Reply<'a> {
    pub(super) fn of(method: &'static str) -> Self {
        Self { method, subject: None, messages: None, consumers: None }
    }

    /// See [`waits_for_sync`].
    pub fn waits_for_sync(&self) -> bool {
        reports_stored_change(self.method, self.subject.as_deref().unwrap_or_default())
    }

    pub(super) fn unless(self, no_wait: bool) -> AmqpResult<Expected<'a>> {
        Ok(if no_wait { Expected::Nothing } else { Expected::Reply(self) })
    }
}

pub(super) fn reply<'a>(method: &'static str) -> AmqpResult<Expected<'a>> {
    Reply::of(method).unless(false)
}

/// A direct reply-to address is never stored, so its declare-ok does not count.
fn reports_stored_change(reply: &str, subject: &str) -> bool {
    (reply.starts_with("exchange.") || reply.starts_with("queue.") || reply == "tx.commit-ok")
        && !subject.starts_with(REPLY_TO)
}

/// Whether the broker may send this reply only once its change is synced to disk.
pub(crate) fn waits_for_sync(reply: &Method<'_>) -> bool {
    let subject = if let Method::QueueDeclareOk(ok) = reply { ok.queue } else { "" };
    reports_stored_change(reply.name(), subject)
}

/// A client's frame, or a close that the broker starts, with what the client must be sent.
#[derive(Debug, Clone)]
pub(crate) struct ClientRequest<'a> {
    pub conn: Conn,
    pub channel: u16,
    pub name: &'static str,
    /// The method that an exception must name as its cause, where that is beyond doubt.
    pub blame: Option<MethodId>,
    pub expected: Expected<'a>,
}

/// Shows the broker's next answer on a channel. Where the broker has a choice, such as a
/// consumer tag, the model looks and follows.
pub(crate) type Peek<'p, 'a> = &'p dyn Fn(u16) -> Option<Method<'a>>;
