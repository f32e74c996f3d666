//! Password hashes, in RabbitMQ's form: a salt of four bytes, then the digest of salt and password.

use leveret_core::manage::PasswordHash;
use sha2::{Digest, Sha256, Sha512};
use subtle::ConstantTimeEq;

pub(crate) const SHA256: &str = "rabbit_password_hashing_sha256";
pub(crate) const SHA512: &str = "rabbit_password_hashing_sha512";
const SALT_BYTES: usize = 4;

/// Hashes with SHA-256, which is what RabbitMQ expects of definitions that name no algorithm.
pub(crate) fn hash(password: &[u8]) -> PasswordHash {
    let mut salt = [0; SALT_BYTES];
    getrandom::fill(&mut salt).expect("the system has random bytes");
    PasswordHash { algorithm: SHA256.into(), bytes: salted::<Sha256>(&salt, password).into() }
}

/// The time taken says neither which byte was wrong nor whether there was a hash.
pub(crate) fn is_valid(hash: Option<&PasswordHash>, password: &[u8]) -> bool {
    let nobody = [0; SALT_BYTES + 32];
    let (algorithm, stored) =
        hash.map_or((SHA256, &nobody[..]), |it| (&it.algorithm, it.bytes.expose()));
    let Some(salt) = stored.get(..SALT_BYTES) else { return false };
    let given = match algorithm {
        SHA256 => salted::<Sha256>(salt, password),
        SHA512 => salted::<Sha512>(salt, password),
        _ => return false,
    };
    bool::from(given.ct_eq(stored)) & hash.is_some()
}

fn salted<D: Digest>(salt: &[u8], password: &[u8]) -> Vec<u8> {
    [salt, &D::new().chain_update(salt).chain_update(password).finalize()].concat()
}
