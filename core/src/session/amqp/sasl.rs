//! The login mechanisms.

use crate::wire::{Table, Value};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Mechanism {
    Plain,
    AmqPlain,
    /// By the client's certificate.
    External,
}

impl Mechanism {
    pub fn offer(is_certified: bool) -> &'static str {
        if is_certified { "AMQPLAIN PLAIN EXTERNAL" } else { "AMQPLAIN PLAIN" }
    }

    pub fn named(name: &str) -> Option<Self> {
        [Self::Plain, Self::AmqPlain, Self::External]
            .into_iter()
            .find(|mechanism| mechanism.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "PLAIN",
            Self::AmqPlain => "AMQPLAIN",
            Self::External => "EXTERNAL",
        }
    }

    /// The user and the password in a client's response, or `None` if it is malformed.
    pub fn credentials(self, response: &[u8]) -> Option<(&str, &[u8])> {
        match self {
            Self::Plain => {
                let mut parts = response.splitn(3, |&byte| byte == 0);
                let _authorization_identity = parts.next();
                Some((str::from_utf8(parts.next()?).ok()?, parts.next()?))
            }
            Self::External => None,
            Self::AmqPlain => {
                let table = Table::parse(response).ok()?;
                let Value::String(password) = table.get("PASSWORD")? else { return None };
                Some((table.get("LOGIN")?.as_str()?, password))
            }
        }
    }
}
