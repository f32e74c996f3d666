//! Has `jsonwebtoken` verify with ring, which TLS uses too. Its own choices would each bring a second
//! library of cryptography.

use jsonwebtoken::crypto::{CryptoProvider, JwtVerifier, KeyUtils};
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{Algorithm, DecodingKeyKind};
use ring::signature::{self as algorithms, RsaPublicKeyComponents, UnparsedPublicKey};

static PROVIDER: CryptoProvider = CryptoProvider {
    signer_factory: |_, _| Err(ErrorKind::UnsupportedAlgorithm.into()),
    verifier_factory: |&algorithm, key| {
        Ok(Box::new(Verifier { algorithm, key: key.kind().clone() }))
    },
    key_utils: KeyUtils::new_unimplemented(),
};

pub(super) fn install() {
    // It fails only if it has been done before.
    _ = PROVIDER.install_default();
}

/// Ring has no other answer for any other key than for a wrong signature.
pub(super) fn supports(key: &DecodingKeyKind) -> bool {
    match key {
        DecodingKeyKind::RsaModulusExponent { n, .. } => (256..=1025).contains(&n.len()),
        DecodingKeyKind::SecretOrDer(point) => matches!(point.len(), 32 | 65 | 97),
    }
}

struct Verifier {
    algorithm: Algorithm,
    key: DecodingKeyKind,
}

impl Verifier {
    fn accepts(&self, message: &[u8], signature: &[u8]) -> bool {
        match &self.key {
            DecodingKeyKind::RsaModulusExponent { n, e } => {
                let padding = match self.algorithm {
                    Algorithm::RS256 => &algorithms::RSA_PKCS1_2048_8192_SHA256,
                    Algorithm::RS384 => &algorithms::RSA_PKCS1_2048_8192_SHA384,
                    Algorithm::RS512 => &algorithms::RSA_PKCS1_2048_8192_SHA512,
                    Algorithm::PS256 => &algorithms::RSA_PSS_2048_8192_SHA256,
                    Algorithm::PS384 => &algorithms::RSA_PSS_2048_8192_SHA384,
                    Algorithm::PS512 => &algorithms::RSA_PSS_2048_8192_SHA512,
                    _ => return false,
                };
                // Some issuers write the modulus as a signed number.
                let key = RsaPublicKeyComponents { n: n.strip_prefix(&[0]).unwrap_or(n), e };
                key.verify(padding, message, signature).is_ok()
            }
            DecodingKeyKind::SecretOrDer(key) => {
                let curve: &dyn algorithms::VerificationAlgorithm = match self.algorithm {
                    Algorithm::ES256 => &algorithms::ECDSA_P256_SHA256_FIXED,
                    Algorithm::ES384 => &algorithms::ECDSA_P384_SHA384_FIXED,
                    Algorithm::EdDSA => &algorithms::ED25519,
                    _ => return false,
                };
                UnparsedPublicKey::new(curve, key).verify(message, signature).is_ok()
            }
        }
    }
}

impl signature::Verifier<Vec<u8>> for Verifier {
    fn verify(&self, message: &[u8], signature: &Vec<u8>) -> Result<(), signature::Error> {
        self.accepts(message, signature).then_some(()).ok_or_else(signature::Error::new)
    }
}

impl JwtVerifier for Verifier {
    fn algorithm(&self) -> Algorithm {
        self.algorithm
    }
}
