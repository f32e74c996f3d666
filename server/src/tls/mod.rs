//! The broker's certificates and its TLS configuration. Both can be replaced while clients are
//! connected.

mod clients;
mod files;
mod identity;
mod provider;
#[cfg(feature = "cli")]
mod requests;
mod session;
mod subject;

use std::path::PathBuf;
use std::sync::{Arc, PoisonError, RwLock};
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{anyhow, ensure};
use rustls::ServerConfig;
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{
    ClientHello, NoServerSessionStorage, ResolvesServerCert, WebPkiClientVerifier,
};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use x509_cert::Certificate;
use x509_cert::der::Decode;

#[cfg(feature = "cli")]
pub(crate) use self::files::authorities;
pub(crate) use self::files::{certificates, private_key};
pub(crate) use self::identity::NameField;
pub(crate) use self::provider::provider;
#[cfg(feature = "cli")]
pub(crate) use self::requests::for_requests;
pub(crate) use self::session::{Handshake, Progress, Session};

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
    current: RwLock<Loaded>,
}

#[derive(Debug, Clone)]
struct Loaded {
    config: Arc<ServerConfig>,
    expires_at: Option<SystemTime>,
}

impl Tls {
    pub fn load(options: Options) -> anyhow::Result<Self> {
        Ok(Self { current: RwLock::new(read(&options)?), options })
    }

    /// Reads the files again, and changes nothing unless all of them are valid.
    pub fn reload(&self) -> anyhow::Result<()> {
        let config = read(&self.options)?;
        *self.current.write().unwrap_or_else(PoisonError::into_inner) = config;
        Ok(())
    }

    pub fn begin_session(&self) -> Result<Session, rustls::Error> {
        Session::new(self.current().config, self.options.user_from)
    }

    /// The handshake with an AMQP client, for a caller that can await it.
    #[cfg(feature = "cluster")]
    pub async fn accept<S>(
        &self,
        stream: S,
    ) -> std::io::Result<(tokio_rustls::server::TlsStream<S>, Handshake)>
    where
        S: tokio::io::AsyncRead + tokio::io::AsyncWrite + Unpin,
    {
        let stream = tokio_rustls::TlsAcceptor::from(self.current().config).accept(stream).await?;
        let handshake = Handshake::of(stream.get_ref().1, self.options.user_from);
        Ok((stream, handshake.ok_or(std::io::ErrorKind::InvalidData)?))
    }

    /// Follows reloads, and asks for no client certificate, which would make browsers prompt.
    #[cfg(feature = "http")]
    pub fn for_https(self: &Arc<Self>) -> Arc<ServerConfig> {
        server_config(WebPkiClientVerifier::no_client_auth(), self.clone())
    }

    /// The earliest expiry in the chain that is being served.
    pub fn expires_at(&self) -> Option<SystemTime> {
        self.current().expires_at
    }

    fn current(&self) -> Loaded {
        self.current.read().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

impl ResolvesServerCert for Tls {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.current().config.cert_resolver.resolve(hello)
    }
}

fn server_config(
    clients: Arc<dyn ClientCertVerifier>,
    certificate: Arc<dyn ResolvesServerCert>,
) -> Arc<ServerConfig> {
    let builder = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .expect("ring has ciphers for TLS 1.2 and 1.3");
    let asks_for_certificates = clients.offer_client_auth();
    let mut config = builder.with_client_cert_verifier(clients).with_cert_resolver(certificate);
    if asks_for_certificates {
        // A resumed session keeps its certificate without a new check, even after that has expired.
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
    }
    Arc::new(config)
}

fn read(options: &Options) -> anyhow::Result<Loaded> {
    let Options { cert, key, .. } = options;
    let chain = certificates(cert)?;
    ensure!(!clients::has_p521_key(&chain[0]), "cannot use {cert:?}: {}", clients::UnsupportedKey);
    let parsed = chain.iter().filter_map(|it| Certificate::from_der(it).ok());
    let ends = parsed.map(|it| it.tbs_certificate().validity().not_after.to_unix_duration());
    let expires_at = ends.min().map(|it| UNIX_EPOCH + it);
    let certified = CertifiedKey::from_der(chain, private_key(key)?, &provider()).map_err(
        |error| match error {
            rustls::Error::InconsistentKeys(_) => {
                anyhow!("the key in {key:?} is not that of the first certificate in {cert:?}")
            }
            error => anyhow!("cannot use {cert:?} with the key in {key:?}: {error}"),
        },
    )?;
    let clients = match &options.client_ca {
        Some(path) => clients::verifier(path, options.require_client_cert)?,
        None => WebPkiClientVerifier::no_client_auth(),
    };
    let config = server_config(clients, Arc::new(SingleCertAndKey::from(certified)));
    Ok(Loaded { config, expires_at })
}
