//! The user that a client's certificate names.

use x509_cert::Certificate;
use x509_cert::ext::pkix::SubjectAltName;
use x509_cert::ext::pkix::name::GeneralName;

/// The last three are the first subject alternative name of that kind.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum NameField {
    CommonName,
    /// The whole distinguished name, as RFC 4514 writes it.
    Subject,
    Dns,
    Email,
    Uri,
}

impl NameField {
    pub(super) fn of(self, certificate: &Certificate) -> Option<String> {
        let certificate = certificate.tbs_certificate();
        match self {
            Self::CommonName => Some(certificate.subject().common_name().ok()??.value().into()),
            Self::Subject => Some(certificate.subject().to_string()),
            Self::Dns | Self::Email | Self::Uri => {
                let (_, SubjectAltName(names)) = certificate.get_extension().ok()??;
                names.iter().find_map(|name| match (self, name) {
                    (Self::Dns, GeneralName::DnsName(name))
                    | (Self::Email, GeneralName::Rfc822Name(name))
                    | (Self::Uri, GeneralName::UniformResourceIdentifier(name)) => {
                        Some(name.to_string())
                    }
                    _ => None,
                })
            }
        }
    }
}
