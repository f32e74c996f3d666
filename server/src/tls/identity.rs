//! The user that a client's certificate names.

use x509_cert::Certificate;
use x509_cert::ext::pkix::SubjectAltName;
use x509_cert::ext::pkix::name::GeneralName;

use super::subject;

/// `Dns`, `Email` and `Uri` are the first subject alternative name of that kind.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum NameField {
    CommonName,
    /// The whole distinguished name.
    Subject,
    Dns,
    Email,
    Uri,
    /// A certificate logs nobody in.
    None,
}

impl NameField {
    /// The spellings of the user's name, RabbitMQ's first.
    pub(super) fn of(self, certificate: &Certificate) -> Vec<String> {
        let name = certificate.tbs_certificate().subject();
        let mut spellings = match self {
            Self::CommonName => {
                let all = subject::common_names(name);
                all.first().map(|first| vec![all.join(","), first.clone()]).unwrap_or_default()
            }
            Self::Subject => subject::spellings(name).into(),
            Self::Dns | Self::Email | Self::Uri => Vec::from_iter(self.alternative(certificate)),
            Self::None => Vec::new(),
        };
        spellings.dedup();
        spellings
    }

    fn alternative(self, certificate: &Certificate) -> Option<String> {
        let (_, SubjectAltName(names)) = certificate.tbs_certificate().get_extension().ok()??;
        names.iter().find_map(|name| match (self, name) {
            (Self::Dns, GeneralName::DnsName(name))
            | (Self::Email, GeneralName::Rfc822Name(name))
            | (Self::Uri, GeneralName::UniformResourceIdentifier(name)) => Some(name.to_string()),
            _ => None,
        })
    }
}
