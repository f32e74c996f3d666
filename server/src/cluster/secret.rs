//! The secret that all nodes of a cluster share.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, ensure};
use ring::hkdf;

const MIN_CHARACTERS: usize = 32;
const MAX_FILE_BYTES: u64 = 64 * 1024;
const ADVICE: &str = "make one with `openssl rand -hex 32`, and copy it to every node";

pub(crate) struct Secret(hkdf::Prk);

impl Secret {
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let mut bytes = Vec::new();
        File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "the file is over 64 KiB; {ADVICE}");
        Self::parse(&bytes)
    }

    /// What editors and shells add to a text is no part of the secret.
    pub(super) fn parse(bytes: &[u8]) -> anyhow::Result<Self> {
        let text =
            str::from_utf8(bytes).with_context(|| format!("it is not text in UTF-8; {ADVICE}"))?;
        let lines = text.trim_start_matches('\u{feff}').trim().lines().map(str::trim);
        let text = Vec::from_iter(lines).join("\n");
        let count = text.chars().count();
        ensure!(
            count >= MIN_CHARACTERS,
            "it has {count} characters, and needs {MIN_CHARACTERS} or more; {ADVICE}"
        );
        Ok(Self(hkdf::Salt::new(hkdf::HKDF_SHA256, b"leveret cluster").extract(text.as_bytes())))
    }

    /// Bytes that tell nothing of the secret, nor of those for another purpose.
    pub fn derive(&self, purpose: &str) -> [u8; 32] {
        let mut bytes = [0; 32];
        (self.0.expand(&[purpose.as_bytes()], hkdf::HKDF_SHA256))
            .and_then(|it| it.fill(&mut bytes))
            .expect("that is the size of one hash");
        bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str = "0123456789abcdef0123456789abcdef";

    fn key(bytes: impl AsRef<[u8]>) -> [u8; 32] {
        Secret::parse(bytes.as_ref()).unwrap().derive("test")
    }

    #[test]
    fn secret_is_the_same_however_it_was_saved() {
        for text in [format!("{TEXT}\n"), format!("\u{feff}{TEXT}\r\n"), format!(" {TEXT} \n\n")] {
            assert_eq!(key(text), key(TEXT));
        }
        assert_eq!(key(format!("{TEXT}\r\nmore\r\n")), key(format!("{TEXT}\nmore")));
        assert_ne!(key(format!("{TEXT}0")), key(TEXT));
    }

    #[test]
    fn padding_does_not_make_a_secret_long_enough() {
        let error = Secret::parse(format!("\u{feff}{} \r\n", &TEXT[1..]).as_bytes()).err().unwrap();
        assert!(error.to_string().contains("it has 31 characters"), "{error}");
    }
}
