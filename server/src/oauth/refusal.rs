//! Why a token is refused.

use jsonwebtoken::errors::ErrorKind;

/// `Display` ends the sentence "the token is refused:", and quotes nothing of it.
#[derive(Debug, thiserror::Error)]
pub(super) enum Refusal {
    #[error("it is signed with no key of the issuer's")]
    UnknownKey,
    #[error("its signature is wrong")]
    Signature,
    #[error("its algorithm is not that of its key")]
    Algorithm,
    #[error("its key is neither RSA of 2048 to 8192 bits, nor P-256, P-384 or Ed25519")]
    KindOfKey,
    #[error("it is unsigned, or its header is malformed or names an unknown algorithm")]
    Header,
    #[error("it is signed with a shared secret, and only public keys are trusted")]
    SharedSecret,
    #[error("it has expired")]
    Expired,
    #[error("it is not valid yet")]
    Early,
    #[error("it is for another audience")]
    Audience,
    #[error("it is from another issuer")]
    Issuer,
    #[error("it has no usable claim {0}")]
    Claim(String),
    #[error("it is malformed")]
    Malformed,
}

impl From<jsonwebtoken::errors::Error> for Refusal {
    fn from(error: jsonwebtoken::errors::Error) -> Self {
        match error.into_kind() {
            ErrorKind::InvalidSignature => Self::Signature,
            ErrorKind::InvalidAlgorithm | ErrorKind::UnsupportedAlgorithm => Self::Algorithm,
            ErrorKind::ExpiredSignature => Self::Expired,
            ErrorKind::ImmatureSignature => Self::Early,
            ErrorKind::InvalidAudience => Self::Audience,
            ErrorKind::InvalidIssuer => Self::Issuer,
            ErrorKind::MissingRequiredClaim(name) | ErrorKind::InvalidClaimFormat(name) => {
                Self::Claim(name)
            }
            _ => Self::Malformed,
        }
    }
}
