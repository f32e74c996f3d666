//! Whom a client trusts, and how it proves who it is.

use std::io;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{
    ClientConfig, ClientConnection, DigitallySignedStruct, RootCertStore, SignatureScheme,
};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::url::TlsOptions;
use crate::tls;

pub(crate) struct Tls {
    config: Arc<ClientConfig>,
    server_name: ServerName<'static>,
}

impl Tls {
    pub fn new(options: &TlsOptions) -> Result<Self> {
        let builder = ClientConfig::builder_with_provider(tls::provider())
            .with_safe_default_protocol_versions()?;
        let builder = if options.verifies_server {
            let mut roots = RootCertStore::empty();
            let file = options.authorities.as_ref().map(Path::new);
            roots.add_parsable_certificates(tls::authorities(file)?);
            ensure!(!roots.is_empty(), "no certificate authority is known; add ?cacertfile=FILE");
            builder.with_root_certificates(roots)
        } else {
            let verifier = AnyServer(tls::provider().signature_verification_algorithms);
            builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier))
        };
        let mut config = match &options.identity {
            None => builder.with_no_client_auth(),
            Some((chain, key)) => {
                let secret = tls::private_key(key.as_ref())?;
                builder
                    .with_client_auth_cert(tls::certificates(chain.as_ref())?, secret)
                    .with_context(|| format!("cannot use {chain:?} with the key {key:?}"))?
            }
        };
        config.enable_sni = options.sends_server_name;
        let name = &options.server_name;
        let server_name =
            name.clone().try_into().with_context(|| format!("{name:?} is not a host name"))?;
        Ok(Self { config: Arc::new(config), server_name })
    }

    pub fn session(&self) -> Result<ClientConnection, rustls::Error> {
        ClientConnection::new(Arc::clone(&self.config), self.server_name.clone())
    }

    /// The handshake, for a caller that can await it.
    pub async fn connect(self, tcp: TcpStream) -> io::Result<TlsStream<TcpStream>> {
        TlsConnector::from(self.config).connect(self.server_name, tcp).await
    }
}

/// For `verify=verify_none`: the server need only hold the key of the certificate that it shows.
#[derive(Debug)]
struct AnyServer(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for AnyServer {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
