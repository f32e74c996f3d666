//! A password's hash as a file or a request gives it.

use base64::prelude::{BASE64_STANDARD, Engine};
use leveret_core::manage::PasswordHash;

use super::lists::quote;
use crate::password::{ALGORITHMS, SALT_BYTES, SHA256};

const MAX_SALT_BYTES: usize = 64;
const BCRYPT_CHARACTERS: usize = 60;

/// No cause quotes the hash.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum HashError {
    /// No broker could have written it.
    #[error("{0}")]
    Malformed(String),
    /// It may be valid, but Leveret cannot check a password against it.
    #[error("{0}")]
    Unsupported(String),
}

pub(super) fn parse(text: &str, named: Option<&str>) -> Result<PasswordHash, HashError> {
    let malformed = |why: &str| HashError::Malformed(format!("its password_hash {why}"));
    let unsupported = |kind: &str| HashError::Unsupported(format!("Leveret lacks {kind} hashes"));
    let named = named.unwrap_or_default().to_lowercase();
    // `base64` breaks its output into lines.
    let text: String = text.split_ascii_whitespace().collect();
    if text.starts_with("$2") || named.ends_with("bcrypt") {
        return Err(match text.starts_with("$2") && text.len() == BCRYPT_CHARACTERS {
            true => unsupported("bcrypt"),
            false => malformed("is not a whole bcrypt hash"),
        });
    }
    let bytes =
        BASE64_STANDARD.decode(text).map_err(|_| malformed("is cut short or not base64"))?;
    let is_named =
        |name: &str| named.ends_with(name.trim_start_matches("rabbit_password_hashing_"));
    if !named.is_empty() && !ALGORITHMS.iter().any(|it| is_named(it.name)) {
        return Err(unsupported(&quote(&named)));
    }
    // LavinMQ takes a salt of any length, but so a hash that is cut short would pass for a whole one.
    let algorithm = ALGORITHMS.iter().find(|it| {
        let salt_bytes = bytes.len().saturating_sub(it.digest_bytes);
        match named.is_empty() {
            true => salt_bytes == SALT_BYTES || (salt_bytes == 2 * SALT_BYTES && it.name == SHA256),
            false => {
                is_named(it.name)
                    && (SALT_BYTES..=MAX_SALT_BYTES).contains(&salt_bytes)
                    && salt_bytes.is_multiple_of(SALT_BYTES)
            }
        }
    });
    let algorithm = algorithm.ok_or_else(|| {
        let kind = if named.is_empty() { "SHA-256, SHA-512 or MD5" } else { &quote(&named) };
        malformed(&format!("has {} bytes, so it is no whole salted hash by {kind}", bytes.len()))
    })?;
    Ok(PasswordHash { algorithm: algorithm.name.into(), bytes: bytes.into() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_part_of_a_hash_passes_for_a_whole_one() {
        for (name, bytes) in [("md5", 20), ("sha256", 36), ("sha512", 68)] {
            let whole = BASE64_STANDARD.encode(vec![7; bytes]);
            assert!(parse(&whole, None).unwrap().algorithm.ends_with(name));
            assert_eq!(parse(&format!(" {whole}\r\n"), Some(name)), parse(&whole, None));
            for end in 1..whole.len() {
                let outcome = parse(&whole[..end], Some(name));
                assert!(matches!(outcome, Err(HashError::Malformed(_))), "{name}, cut at {end}");
            }
        }
    }

    #[test]
    fn a_hash_that_names_no_algorithm_is_not_taken_for_a_shorter_kind() {
        let whole = BASE64_STANDARD.encode([7; 36]);
        assert!((1..whole.len()).all(|end| parse(&whole[..end], None).is_err()));
    }
}
