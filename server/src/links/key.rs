//! One key, and the form of what it seals. Stored parameters have that form, so it must never change.
//!
//! The nonce is a keyed hash of the purpose and the password. So sealing is repeatable, and a
//! repeated import changes nothing, yet two different inputs never share a nonce.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::hmac::{self, HMAC_SHA256};

use crate::definitions::link::SEALED;

pub(crate) type KeyBytes = [u8; 32];

/// A password is padded to a multiple of this, which hides its length.
const BLOCK_BYTES: usize = 32;
/// UTF-8 never has this byte.
const PADDING: u8 = 0xff;

pub(super) struct Key {
    for_nonces: hmac::Key,
    cipher: LessSafeKey,
}

impl Key {
    pub fn new(bytes: &KeyBytes) -> Self {
        let derive = |label: &[u8]| hmac::sign(&hmac::Key::new(HMAC_SHA256, bytes), label);
        let cipher = UnboundKey::new(&CHACHA20_POLY1305, derive(b"cipher").as_ref());
        Self {
            for_nonces: hmac::Key::new(HMAC_SHA256, derive(b"nonce").as_ref()),
            cipher: LessSafeKey::new(cipher.expect("a hash has the size of a key")),
        }
    }

    /// The result needs no escape in a URI.
    pub fn seal(&self, password: &str, purpose: &str) -> String {
        let both = [purpose.as_bytes(), &[PADDING], password.as_bytes()].concat();
        let hash = hmac::sign(&self.for_nonces, &both);
        let nonce: [u8; NONCE_LEN] = *hash.as_ref().first_chunk().expect("a hash is longer");
        let mut bytes = password.as_bytes().to_vec();
        bytes.resize(bytes.len().next_multiple_of(BLOCK_BYTES), PADDING);
        (self.cipher)
            .seal_in_place_append_tag(
                Nonce::assume_unique_for_key(nonce),
                Aad::from(purpose),
                &mut bytes,
            )
            .expect("a parameter is far below the cipher's limit");
        format!("{SEALED}{}", BASE64_URL_SAFE_NO_PAD.encode([&nonce[..], &bytes].concat()))
    }

    /// `None` unless this key has sealed it, for this purpose.
    pub fn open(&self, sealed: &str, purpose: &str) -> Option<String> {
        let mut bytes = BASE64_URL_SAFE_NO_PAD.decode(sealed.strip_prefix(SEALED)?).ok()?;
        let (nonce, rest) = bytes.split_first_chunk_mut()?;
        let nonce = Nonce::assume_unique_for_key(*nonce);
        let padded = self.cipher.open_in_place(nonce, Aad::from(purpose), rest).ok()?;
        String::from_utf8(padded.split(|&it| it == PADDING).next()?.into()).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PURPOSE: &str = "login amqp://ann@host:5672";

    #[test]
    fn sealed_password_opens_only_with_its_key_and_for_its_purpose() {
        let (key, other) = (Key::new(&[1; 32]), Key::new(&[2; 32]));
        let sealed = key.seal("swördfish", PURPOSE);
        assert_eq!(key.open(&sealed, PURPOSE).as_deref(), Some("swördfish"));
        assert_eq!(key.open(&sealed, "login amqp://ann@other:5672"), None);
        assert_eq!(other.open(&sealed, PURPOSE), None);
        assert_eq!(key.open(&sealed[..SEALED.len() + 4], PURPOSE), None);
        assert_eq!(key.seal("x", PURPOSE).len(), sealed.len());
    }

    #[test]
    fn sealed_form_is_the_one_that_is_stored() {
        assert_eq!(
            Key::new(&[1; 32]).seal("swordfish", PURPOSE),
            "leveret-sealed-1.4l6N3mLby2TIyQrksY3pkCKz0mRN0aSJau0LbjQ20ZhL-wV6YKH1ZNNIgPR023jGnCBPWgT7gk_0W4NT"
        );
    }
}
