//! Whom a client trusts, and how it proves who it is.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{ClientConfig, ClientConnection, RootCertStore};

use super::url::TlsOptions;

pub(super) struct Tls {
    config: Arc<ClientConfig>,
    server_name: ServerName<'static>,
}

impl Tls {
    pub fn new(options: &TlsOptions) -> Result<Self> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match &options.authorities {
            Some(path) => certificates(path)?,
            None => rustls_native_certs::load_native_certs().certs,
        });
        ensure!(!roots.is_empty(), "no certificate authority is known; add ?cacertfile=FILE");
        #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds anywhere")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots);
        let config = match &options.identity {
            None => builder.with_no_client_auth(),
            Some((chain, key)) => {
                let secret = PrivateKeyDer::from_pem_slice(&read(key)?).ok();
                let secret = secret.with_context(|| format!("{key:?} holds no PEM private key"))?;
                builder
                    .with_client_auth_cert(certificates(chain)?, secret)
                    .with_context(|| format!("cannot use {chain:?} with the key {key:?}"))?
            }
        };
        let name = &options.server_name;
        let server_name =
            name.clone().try_into().with_context(|| format!("{name:?} is not a host name"))?;
        Ok(Self { config: Arc::new(config), server_name })
    }

    pub fn session(&self) -> Result<ClientConnection, rustls::Error> {
        ClientConnection::new(Arc::clone(&self.config), self.server_name.clone())
    }
}

fn read(path: &str) -> Result<Vec<u8>> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {path:?}"))?;
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
}

fn certificates(path: &str) -> Result<Vec<CertificateDer<'static>>> {
    let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&read(path)?).collect();
    let all = all.with_context(|| format!("{path:?} is not PEM"))?;
    ensure!(!all.is_empty(), "{path:?} holds no PEM certificate");
    Ok(all)
}
