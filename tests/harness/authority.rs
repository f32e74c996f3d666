//! A certificate authority whose files lie in a directory of its own.

use std::fs;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    directory: TempDir,
}

/// In PEM.
pub struct Identity {
    pub cert: String,
    pub key: String,
}

impl Authority {
    /// Writes `ca.pem`, and for a broker on this machine `cert.pem` and `key.pem`.
    pub fn named(name: &str) -> Self {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let authority = Self { issuer, directory: TempDir::new().unwrap() };
        let Identity { cert, key } = authority.issue("broker");
        for (file, text) in [("ca.pem", authority.pem()), ("cert.pem", cert), ("key.pem", key)] {
            fs::write(authority.path(file), text).unwrap();
        }
        authority
    }

    /// A certificate with this common name, for `localhost` and `127.0.0.1`.
    pub fn issue(&self, name: &str) -> Identity {
        let mut params = CertificateParams::new(["localhost".into(), "127.0.0.1".into()]).unwrap();
        params.distinguished_name.push(DnType::CommonName, name);
        let key = KeyPair::generate().unwrap();
        let cert = params.signed_by(&key, &self.issuer).unwrap().pem();
        Identity { cert, key: key.serialize_pem() }
    }

    pub fn pem(&self) -> String {
        self.issuer.pem()
    }

    pub fn path(&self, file: &str) -> String {
        self.directory.path().join(file).to_str().unwrap().into()
    }
}
