//! Certificates, and what rustls makes of them. They can be replaced while clients are connected.

mod identity;
mod session;

use std::path::{Path, PathBuf};
use std::sync::{Arc, PoisonError, RwLock};

use anyhow::{Context, anyhow, ensure};
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{ClientHello, ResolvesServerCert, WebPkiClientVerifier};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{RootCertStore, ServerConfig};

pub(crate) use self::identity::NameField;
pub(crate) use self::session::{Handshake, Session};

#[derive(Debug)]
pub(crate) struct Options {
    pub cert: PathBuf,
    pub key: PathBuf,
    /// With this, AMQP clients are asked for certificates.
    pub client_ca: Option<PathBuf>,
    pub require_client_cert: bool,
    pub user_from: NameField,
}

#[derive(Debug)]
pub(crate) struct Tls {
    options: Options,
    /// For AMQP. A session keeps the one that it began with.
    current: RwLock<Arc<ServerConfig>>,
}

impl Tls {
    pub fn load(options: Options) -> anyhow::Result<Self> {
        Ok(Self { current: RwLock::new(read(&options)?), options })
    }

    /// Reads the files again, and changes nothing unless all of them are sound. Sessions cannot be
    /// resumed across this, so an authority that was removed vouches for no new connection.
    pub fn reload(&self) -> anyhow::Result<()> {
        let config = read(&self.options)?;
        *self.current.write().unwrap_or_else(PoisonError::into_inner) = config;
        Ok(())
    }

    pub fn begin_session(&self) -> Result<Session, rustls::Error> {
        Session::new(self.current(), self.options.user_from)
    }

    /// Follows reloads, and asks for no client certificate, which would make browsers prompt.
    #[cfg(feature = "http")]
    pub fn for_https(self: &Arc<Self>) -> Arc<ServerConfig> {
        server_config(WebPkiClientVerifier::no_client_auth(), self.clone())
    }

    fn current(&self) -> Arc<ServerConfig> {
        self.current.read().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

impl ResolvesServerCert for Tls {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.current().cert_resolver.resolve(hello)
    }
}

#[expect(deprecated, reason = "ring has no post-quantum exchange, but is far lighter to build")]
pub(crate) fn provider() -> Arc<CryptoProvider> {
    Arc::new(ring::default_provider())
}

fn server_config(
    clients: Arc<dyn ClientCertVerifier>,
    certificate: Arc<dyn ResolvesServerCert>,
) -> Arc<ServerConfig> {
    let builder = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .expect("ring has ciphers for TLS 1.2 and 1.3");
    Arc::new(builder.with_client_cert_verifier(clients).with_cert_resolver(certificate))
}

fn read(options: &Options) -> anyhow::Result<Arc<ServerConfig>> {
    let Options { cert, key, .. } = options;
    let chain = certificates(cert)?;
    let certified = CertifiedKey::from_der(chain, private_key(key)?, &provider()).map_err(
        |error| match error {
            rustls::Error::InconsistentKeys(_) => {
                anyhow!("the key in {key:?} is not that of the first certificate in {cert:?}")
            }
            error => anyhow!("cannot use {cert:?} with the key in {key:?}: {error}"),
        },
    )?;
    let clients = match &options.client_ca {
        Some(path) => client_verifier(path, options.require_client_cert)?,
        None => WebPkiClientVerifier::no_client_auth(),
    };
    Ok(server_config(clients, Arc::new(SingleCertAndKey::from(certified))))
}

fn client_verifier(path: &Path, is_required: bool) -> anyhow::Result<Arc<dyn ClientCertVerifier>> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates(path)? {
        roots.add(certificate).with_context(|| format!("cannot use an authority in {path:?}"))?;
    }
    let builder = WebPkiClientVerifier::builder_with_provider(roots.into(), provider());
    Ok(if is_required { builder } else { builder.allow_unauthenticated() }.build()?)
}

pub(crate) fn certificates(path: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let certificates: Result<Vec<_>, _> =
        CertificateDer::pem_slice_iter(&pem_text(path)?).collect();
    let certificates = certificates.map_err(|_| anyhow!("the PEM in {path:?} is malformed"))?;
    ensure!(!certificates.is_empty(), "{path:?} holds no certificate in PEM");
    Ok(certificates)
}

pub(crate) fn private_key(path: &Path) -> anyhow::Result<PrivateKeyDer<'static>> {
    PrivateKeyDer::from_pem_slice(&pem_text(path)?).map_err(|error| match error {
        pem::Error::NoItemsFound => {
            anyhow!("{path:?} holds no private key in PEM, or only an encrypted one")
        }
        // The error would quote the key.
        _ => anyhow!("the PEM in {path:?} is malformed"),
    })
}

/// Whom a client trusts: the authorities in a file, or else those of the system.
#[cfg(feature = "cli")]
pub(crate) fn authorities(file: Option<&Path>) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    file.map_or_else(|| Ok(rustls_native_certs::load_native_certs().certs), certificates)
}

/// Behind a byte-order mark the parser would miss the first section.
fn pem_text(path: &Path) -> anyhow::Result<Vec<u8>> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {path:?}"))?;
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
}
