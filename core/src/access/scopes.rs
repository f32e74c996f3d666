//! What the scopes of a token allow, by RabbitMQ's rules.

use alloc::boxed::Box;
use alloc::string::String;
use alloc::vec::Vec;

use percent_encoding::percent_decode_str;

use super::right::Right;
use crate::host::manage::{LinkUser, Token};
use crate::steps;

/// Stands for the vhost's name in the name or the key of a scope.
const VHOST_VARIABLE: &str = "{vhost}";

/// The texts between the stars of a pattern, in which a star stands for any bytes.
#[derive(Debug)]
pub(super) struct Wildcard(Vec<Box<[u8]>>);

impl Wildcard {
    fn new(pattern: &str, vhost: &str) -> Self {
        let literal = |part: &str| {
            let pieces = part.split(VHOST_VARIABLE).map(|it| percent_decode_str(it).collect());
            pieces.collect::<Vec<Vec<u8>>>().join(vhost.as_bytes()).into()
        };
        Self(pattern.split('*').map(literal).collect())
    }

    pub fn is_star(&self) -> bool {
        matches!(&self.0[..], [before, after] if before.is_empty() && after.is_empty())
    }

    pub fn matches(&self, name: &[u8]) -> bool {
        steps::count(1);
        let (first, others) = self.0.split_first().expect("a split has a first part");
        let Some(rest) = name.strip_prefix(&**first) else { return false };
        let Some((last, middle)) = others.split_last() else { return rest.is_empty() };
        let Some(rest) = rest.strip_suffix(&**last) else { return false };
        let mut parts = middle.iter().filter(|it| !it.is_empty());
        let found = parts.try_fold(rest, |rest, part| {
            Some(&rest[rest.windows(part.len()).position(|it| *it == **part)? + part.len()..])
        });
        found.is_some()
    }
}

/// One scope, within a vhost that it covers.
#[derive(Debug)]
pub(super) struct Scope {
    pub right: Right,
    pub name: Wildcard,
    /// Of a topic exchange. `None` allows every routing key.
    pub key: Option<Wildcard>,
}

/// A scope that grants a right, as its parts.
#[derive(Debug)]
struct Permission {
    right: Right,
    vhost: Wildcard,
    name: Box<str>,
    key: Option<Box<str>>,
}

impl Permission {
    fn parse(scope: &str) -> Option<Self> {
        let (right, resource) = scope.split_once(':')?;
        let right = Right::ALL.into_iter().find(|it| it.name() == right)?;
        let mut parts = resource.split('/');
        let (vhost, name, key) = (parts.next()?, parts.next()?, parts.next());
        parts.next().is_none().then(|| Self {
            right,
            vhost: Wildcard::new(vhost, VHOST_VARIABLE),
            name: name.into(),
            key: key.filter(|&it| it != "*").map(Box::from),
        })
    }
}

/// Someone who has logged in with a token. No stored user lends them a tag or a permission.
#[derive(Debug)]
pub(crate) struct Bearer {
    pub token: Token,
    permissions: Vec<Permission>,
}

impl Bearer {
    /// `None` unless the user of a link came with a token. A link outlasts that.
    pub fn of_link(LinkUser { name, scopes }: &LinkUser) -> Option<Self> {
        Some(Self::new(Token {
            user: name.clone(),
            scopes: scopes.clone()?,
            expires_at_ms: u64::MAX,
        }))
    }

    pub fn new(token: Token) -> Self {
        let permissions = token.scopes.iter().filter_map(|it| Permission::parse(it)).collect();
        Self { token, permissions }
    }

    pub fn tags(&self) -> Vec<String> {
        self.token.scopes.iter().filter_map(|it| Some(it.strip_prefix("tag:")?.into())).collect()
    }

    /// Any right in a vhost admits to it.
    pub fn is_admitted(&self, vhost: &str) -> bool {
        self.permissions.iter().any(|it| it.vhost.matches(vhost.as_bytes()))
    }

    pub(super) fn scopes_in(&self, vhost: &str) -> Vec<Scope> {
        let covering = self.permissions.iter().filter(|it| it.vhost.matches(vhost.as_bytes()));
        let scopes = covering.map(|it| Scope {
            right: it.right,
            name: Wildcard::new(&it.name, vhost),
            key: it.key.as_ref().map(|key| Wildcard::new(key, vhost)),
        });
        scopes.collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::access::Grant;

    fn bearer(scopes: &str) -> Bearer {
        Bearer::new(Token {
            scopes: scopes.split(' ').map(String::from).collect(),
            ..Token::default()
        })
    }

    #[test]
    fn star_stands_for_any_bytes_and_an_encoded_one_for_itself() {
        for (pattern, yes, no) in [
            ("orders", "orders", "orders.eu"),
            ("a*a", "aa", "a"),
            ("*b**c*", "abxcd", "acb"),
            ("a%2A", "a*", "ab"),
            ("a.b", "a.b", "axb"),
            ("{vhost}-*", "v*-1", "vx-1"),
        ] {
            let wildcard = Wildcard::new(pattern, "v*");
            assert!(
                wildcard.matches(yes.as_bytes()) && !wildcard.matches(no.as_bytes()),
                "{pattern}"
            );
        }
    }

    #[test]
    fn malformed_scope_grants_nothing() {
        let it = bearer("read:* read:*/*/*/* Read:*/* tag:administrator delete:*/* read */*");
        assert!(!it.is_admitted("/"));
        assert_eq!(it.tags(), ["administrator"]);
    }

    #[test]
    fn right_holds_only_in_the_vhost_of_its_own_scope() {
        let grant = Grant::of_bearer(&bearer("read:%2F/orders* write:other/*"), "/");
        assert!(grant.queue(Right::Read, "orders.eu").is_ok());
        assert!(grant.queue(Right::Read, "jobs").is_err());
        assert!(grant.queue(Right::Write, "orders.eu").is_err());
    }
}
