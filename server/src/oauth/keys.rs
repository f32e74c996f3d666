//! An issuer's public keys, and checking a token's signature and validity with them.

use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use jsonwebtoken::{AlgorithmFamily, DecodingKey, Header, Validation};
use leveret_core::manage::Token;
use serde::Deserialize;
use serde_json::Value;

use super::claims::{ClaimRules, Claims};
use super::refusal::Refusal;
use super::ring_provider;

/// A token that names no key is tried with each.
const MAX_KEYS: usize = 100;

struct Key {
    id: Option<String>,
    /// Without one, any of the key's family will do.
    algorithm: Option<String>,
    key: DecodingKey,
}

impl Key {
    fn of(json: &Value) -> Option<Self> {
        let jwk = Jwk::deserialize(json).ok()?;
        let key = DecodingKey::from_jwk(&jwk).ok()?;
        let signs = jwk.common.public_key_use.is_none_or(|it| it == PublicKeyUse::Signature);
        let algorithm = json["alg"].as_str().map(String::from);
        (signs && key.family() != AlgorithmFamily::Hmac).then_some(Self {
            id: jwk.common.key_id,
            algorithm,
            key,
        })
    }

    fn verify(&self, token: &[u8], header: &Header, rules: &ClaimRules) -> Result<Claims, Refusal> {
        let is_named = self.algorithm.as_ref().is_none_or(|it| it.parse().ok() == Some(header.alg));
        if !is_named || self.key.family() != header.alg.family() {
            return Err(Refusal::Algorithm);
        } else if !ring_provider::supports(self.key.kind()) {
            return Err(Refusal::KindOfKey);
        }
        let mut validation = Validation::new(header.alg);
        rules.add_to(&mut validation);
        Ok(jsonwebtoken::decode(token, &self.key, &validation)?.claims)
    }
}

#[derive(Default)]
pub(super) struct Keys(Vec<Key>);

impl Keys {
    /// Keys of other kinds and for other uses are passed over. `None` if that leaves none.
    pub fn of(set: &Value) -> Option<Self> {
        let keys =
            Vec::from_iter(set["keys"].as_array()?.iter().filter_map(Key::of).take(MAX_KEYS));
        (!keys.is_empty()).then_some(Self(keys))
    }

    pub fn ids(&self) -> Vec<&str> {
        self.0.iter().map(|it| it.id.as_deref().unwrap_or_default()).collect()
    }

    pub fn verify(&self, token: &[u8], rules: &ClaimRules) -> Result<Token, Refusal> {
        let header = jsonwebtoken::decode_header(token).ok().filter(|it| it.crit.is_none());
        let header = header.ok_or(Refusal::Header)?;
        if header.alg.family() == AlgorithmFamily::Hmac {
            return Err(Refusal::SharedSecret);
        }
        let mut refusal = Refusal::UnknownKey;
        for key in self.0.iter().filter(|it| header.kid.is_none() || it.id == header.kid) {
            match key.verify(token, &header, rules) {
                Err(Refusal::Signature | Refusal::Algorithm | Refusal::KindOfKey)
                    if header.kid.is_none() => {}
                Err(wrong @ (Refusal::Signature | Refusal::Algorithm)) => refusal = wrong,
                outcome => return rules.token(&outcome?),
            }
        }
        Err(refusal)
    }
}
