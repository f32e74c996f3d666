//! Password hashes, in RabbitMQ's form: a salt, then the digest of salt and password.

use leveret_core::manage::PasswordHash;
use md5::Md5;
use sha2::{Digest, Sha256, Sha512};
use subtle::ConstantTimeEq;

pub(crate) const SHA256: &str = "rabbit_password_hashing_sha256";
/// As in RabbitMQ. A hash from LavinMQ may have more.
pub(crate) const SALT_BYTES: usize = 4;

pub(crate) struct Algorithm {
    pub name: &'static str,
    pub digest_bytes: usize,
    salted: fn(&[u8], &[u8]) -> Vec<u8>,
}

pub(crate) const ALGORITHMS: [Algorithm; 3] = [
    Algorithm { name: SHA256, digest_bytes: 32, salted: salted::<Sha256> },
    Algorithm {
        name: "rabbit_password_hashing_sha512",
        digest_bytes: 64,
        salted: salted::<Sha512>,
    },
    Algorithm { name: "rabbit_password_hashing_md5", digest_bytes: 16, salted: salted::<Md5> },
];

/// Hashes with SHA-256, which is what RabbitMQ expects of definitions that name no algorithm.
pub(crate) fn hash(password: &[u8]) -> PasswordHash {
    let mut salt = [0; SALT_BYTES];
    getrandom::fill(&mut salt).expect("the system has random bytes");
    PasswordHash { algorithm: SHA256.into(), bytes: salted::<Sha256>(&salt, password).into() }
}

/// The time taken says neither which byte was wrong nor whether there was a hash.
///
/// The empty password is never valid: its hash is how RabbitMQ stores a user who has none.
pub(crate) fn is_valid(hash: Option<&PasswordHash>, password: &[u8]) -> bool {
    let nobody = [0; SALT_BYTES + 32];
    let (name, stored) =
        hash.map_or((SHA256, &nobody[..]), |it| (&it.algorithm, it.bytes.expose()));
    let Some(algorithm) = ALGORITHMS.iter().find(|it| it.name == name) else { return false };
    let salt = &stored[..stored.len().saturating_sub(algorithm.digest_bytes)];
    let is_right = bool::from((algorithm.salted)(salt, password).ct_eq(stored));
    is_right & hash.is_some() & !password.is_empty()
}

fn salted<D: Digest>(salt: &[u8], password: &[u8]) -> Vec<u8> {
    [salt, &D::new().chain_update(salt).chain_update(password).finalize()].concat()
}
