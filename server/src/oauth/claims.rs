//! From a token's claims to its user and scopes, by RabbitMQ's rules.

use std::collections::{BTreeMap, BTreeSet};

use jsonwebtoken::Validation;
use leveret_core::manage::Token;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Map, Value};

use super::refusal::Refusal;

/// No name is longer.
const MAX_VARIABLE_BYTES: usize = 255;

pub(super) type Claims = Map<String, Value>;

#[derive(Debug, Clone, Default)]
pub(crate) struct ClaimRules {
    /// With none, `iss` is not checked.
    pub issuers: Vec<String>,
    pub resource_server_id: String,
    pub any_audience: bool,
    pub scope_prefix: String,
    /// Besides the usual ones. Each is a name, or a path with dots.
    pub scope_claims: Vec<String>,
    pub scope_aliases: BTreeMap<String, Vec<String>>,
    /// Before the usual ones.
    pub username_claims: Vec<String>,
}

impl ClaimRules {
    pub(super) fn add_to(&self, validation: &mut Validation) {
        (validation.validate_nbf, validation.validate_aud) = (true, !self.any_audience);
        if !self.any_audience {
            validation.set_audience(&[&self.resource_server_id]);
            validation.required_spec_claims.insert("aud".into());
        }
        if !self.issuers.is_empty() {
            validation.set_issuer(&self.issuers);
            validation.required_spec_claims.insert("iss".into());
        }
    }

    pub(super) fn token(&self, claims: &Claims) -> Result<Token, Refusal> {
        let expires_at_s = claims.get("exp").and_then(Value::as_f64);
        let expires_at_s = expires_at_s.ok_or_else(|| Refusal::Claim("exp".into()))?;
        // The validation allows for an issuer whose clock is ahead, which must not prolong a token.
        if expires_at_s <= jsonwebtoken::get_current_timestamp() as f64 {
            return Err(Refusal::Expired);
        }
        let names = self.username_claims.iter().map(String::as_str).chain(["sub", "client_id"]);
        let user = names.filter_map(|it| claims.get(it)?.as_str()).find(|it| !it.is_empty());
        let user = user.filter(|it| it.len() <= MAX_VARIABLE_BYTES);
        let user = user.ok_or_else(|| Refusal::Claim("that names a user".into()))?.into();
        Ok(Token {
            user,
            scopes: self.scopes(claims),
            expires_at_ms: (expires_at_s * 1000.0) as u64,
        })
    }

    fn scopes(&self, claims: &Claims) -> Vec<String> {
        let id = &*self.resource_server_id;
        let usual = [
            vec!["scope"],
            vec!["authorization", "permissions", "scopes"],
            vec!["resource_access", id, "roles"],
        ];
        let added = self.scope_claims.iter().map(|name| match claims.contains_key(name) {
            true => vec![&**name],
            false => name.split('.').collect(),
        });
        let mut words = BTreeSet::new();
        for path in usual.into_iter().chain(added) {
            claims
                .get(path[0])
                .into_iter()
                .for_each(|it| self.gather(it, &path[1..], "", &mut words));
        }
        let meant = words.iter().filter_map(|it| self.scope_aliases.get(it)).flatten();
        let own = words.iter().chain(meant).filter_map(|it| it.strip_prefix(&self.scope_prefix));
        own.map(|it| fill_in(it, claims)).collect()
    }

    /// Adds the words at the end of `path`. There, an object holds them by resource server.
    fn gather(&self, value: &Value, path: &[&str], prefix: &str, words: &mut BTreeSet<String>) {
        match (value, path) {
            (Value::Array(items), _) => {
                items.iter().for_each(|it| self.gather(it, path, prefix, words))
            }
            (Value::Object(_), [key, rest @ ..]) => self.gather(&value[key], rest, prefix, words),
            (Value::Object(_), []) => {
                self.gather(&value[&self.resource_server_id], path, &self.scope_prefix, words)
            }
            (Value::String(text), []) => {
                words.extend(text.split_whitespace().map(|word| [prefix, word].concat()))
            }
            _ => {}
        }
    }
}

/// Puts a claim in the place of its `{name}`, encoded so that it cannot act as a pattern. The core
/// fills in `{vhost}`.
fn fill_in(scope: &str, claims: &Claims) -> String {
    let mut parts = scope.split('{');
    let mut filled = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let found =
            part.split_once('}').filter(|(name, _)| *name != "vhost").and_then(|(name, rest)| {
                Some((
                    claims.get(name)?.as_str().filter(|it| it.len() <= MAX_VARIABLE_BYTES)?,
                    rest,
                ))
            });
        match found {
            Some((text, rest)) => {
                filled.extend(utf8_percent_encode(text, NON_ALPHANUMERIC).chain([rest]))
            }
            None => filled.extend(["{", part]),
        }
    }
    filled
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn scopes_come_from_every_claim_that_the_rivals_read() {
        let rules = ClaimRules {
            resource_server_id: "mq".into(),
            scope_prefix: "mq.".into(),
            scope_claims: ["realm.roles", "https://example.com/roles", "rights"]
                .map(String::from)
                .into(),
            scope_aliases: [("ops".into(), vec!["mq.tag:e".into()])].into(),
            ..ClaimRules::default()
        };
        let claims = json!({
            "sub": "a*/{vhost}",
            "scope": "openid other.tag:x mq.read:*/{sub}-{vhost}-{none}",
            "authorization": {"permissions": [{"scopes": ["mq.tag:a"]}]},
            "resource_access": {"mq": {"roles": ["mq.tag:b"]}, "other": {"roles": ["mq.tag:x"]}},
            "realm": {"roles": ["ops"]},
            "https://example.com/roles": "mq.tag:c",
            "rights": {"mq": ["tag:d"], "other": ["tag:x"]},
            "unlisted": "mq.tag:x",
        });
        let mut scopes = rules.scopes(claims.as_object().unwrap());
        scopes.sort();
        let read = "read:*/a%2A%2F%7Bvhost%7D-{vhost}-{none}";
        assert_eq!(scopes, [read, "tag:a", "tag:b", "tag:c", "tag:d", "tag:e"]);
    }
}
