//! Mutual TLS 1.3 between nodes, without certificates.
//!
//! The secret yields one Ed25519 key. Each side shows it as a raw public key (RFC 7250), proves that
//! it holds the private one, and accepts no other. ALPN says what a stream is for.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{AlwaysResolvesClientRawPublicKeys, Resumption};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{AlwaysResolvesServerRawPublicKeys, NoServerSessionStorage};
use rustls::sign::CertifiedKey;
use rustls::version::TLS13;
use rustls::{
    AlertDescription, CertificateError, CipherSuite, ClientConfig, DigitallySignedStruct,
    DistinguishedName, Error, PeerIncompatible, ServerConfig, SignatureScheme,
};
use tokio::net::{TcpStream, lookup_host};
use tokio::time::timeout;
use tokio_rustls::{TlsAcceptor, TlsConnector, client, server};

use super::secret::Secret;
use crate::host_stats::Dialect;

/// What comes before the 32 bytes of an Ed25519 key in PKCS #8 (RFC 8410).
const PKCS8_HEAD: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";
/// For each address of a name but the last, so that a silent one does not hide the others.
const ADDRESS_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) type Dialed = client::TlsStream<TcpStream>;
pub(super) type Accepted = server::TlsStream<TcpStream>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// One of a node's links.
    Link,
    /// A client that a follower passes on.
    Amqp,
    Http,
    /// A release that has no MQTT refuses this in the handshake, so it never answers one in AMQP.
    Mqtt,
    /// Either protocol within frames, which such a release refuses too.
    WebSocket,
}

impl From<Dialect> for Purpose {
    fn from(dialect: Dialect) -> Self {
        match dialect {
            Dialect::Amqp => Self::Amqp,
            Dialect::Mqtt => Self::Mqtt,
        }
    }
}

impl Purpose {
    const ALL: [Self; 5] = [Self::Link, Self::Amqp, Self::Http, Self::Mqtt, Self::WebSocket];

    fn protocol(self) -> &'static [u8] {
        match self {
            Self::Link => b"leveret-link",
            Self::Amqp => b"leveret-amqp",
            Self::Http => b"leveret-http",
            Self::Mqtt => b"leveret-mqtt",
            Self::WebSocket => b"leveret-websocket",
        }
    }
}

/// Why there is no stream. It reads as what follows an address.
#[derive(Debug, thiserror::Error)]
pub(super) enum Fault {
    #[error("has another secret; give every node the same --cluster-secret-file")]
    WrongSecret,
    #[error("does not speak the cluster's protocol; it must be a node's --cluster-listen")]
    OtherProtocol,
    #[error("runs an older release, which does not serve this protocol")]
    OlderRelease,
    #[error("cannot be looked up: {0}")]
    Lookup(io::Error),
    #[error("cannot be reached: {0}")]
    Network(#[from] io::Error),
}

impl Fault {
    fn of_handshake(error: io::Error) -> Self {
        match error.get_ref().and_then(|it| it.downcast_ref()) {
            Some(Error::InvalidCertificate(_)) => Self::WrongSecret,
            Some(Error::AlertReceived(AlertDescription::AccessDenied)) => Self::WrongSecret,
            Some(_) => Self::OtherProtocol,
            None => Self::Network(error),
        }
    }
}

pub(super) struct Transport {
    acceptor: TlsAcceptor,
    connectors: [TlsConnector; Purpose::ALL.len()],
}

impl Transport {
    pub fn new(secret: &Secret) -> Self {
        let mut provider = Arc::unwrap_or_clone(crate::tls::provider());
        // Every message is encrypted several times, and this is the quickest.
        provider
            .cipher_suites
            .sort_by_key(|it| it.suite() != CipherSuite::TLS13_AES_128_GCM_SHA256);
        let der = PrivatePkcs8KeyDer::from([PKCS8_HEAD, &secret.derive("TLS key")].concat());
        let key = provider.key_provider.load_private_key(der.into()).expect("any bytes are a key");
        let public = key.public_key().expect("ring gives the public key").to_vec();
        let algorithms = provider.signature_verification_algorithms;
        let verifier = Arc::new(SameKey { public: public.clone(), algorithms });
        let certified = Arc::new(CertifiedKey::new(vec![public.into()], key));
        let provider = Arc::new(provider);

        let mut server = ServerConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&[&TLS13])
            .expect("ring has ciphers for TLS 1.3")
            .with_client_cert_verifier(verifier.clone())
            .with_cert_resolver(Arc::new(AlwaysResolvesServerRawPublicKeys::new(
                certified.clone(),
            )));
        server.alpn_protocols = Purpose::ALL.map(|it| it.protocol().into()).into();
        server.session_storage = Arc::new(NoServerSessionStorage {});
        server.send_tls13_tickets = 0;

        let mut client = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&TLS13])
            .expect("ring has ciphers for TLS 1.3")
            .dangerous()
            .with_custom_certificate_verifier(verifier)
            .with_client_cert_resolver(Arc::new(AlwaysResolvesClientRawPublicKeys::new(certified)));
        client.resumption = Resumption::disabled();
        let connectors = Purpose::ALL.map(|purpose| {
            client.alpn_protocols = vec![purpose.protocol().into()];
            Arc::new(client.clone()).into()
        });
        Self { acceptor: Arc::new(server).into(), connectors }
    }

    /// Looks `HOST:PORT` up afresh. The caller bounds the time.
    pub async fn dial(&self, address: &str, purpose: Purpose) -> Result<Dialed, Fault> {
        let tcp = connect(address).await?;
        tcp.set_nodelay(true)?;
        let name = ServerName::from(tcp.peer_addr()?.ip());
        let outcome = self.connectors[purpose as usize].connect(name, tcp).await;
        outcome.map_err(|error| match error.get_ref().and_then(|it| it.downcast_ref()) {
            // Only a leader is asked for these, and that is known to be a node.
            Some(Error::AlertReceived(AlertDescription::NoApplicationProtocol))
                if matches!(purpose, Purpose::Mqtt | Purpose::WebSocket) =>
            {
                Fault::OlderRelease
            }
            _ => Fault::of_handshake(error),
        })
    }

    /// The caller bounds the time.
    pub async fn accept(&self, tcp: TcpStream) -> Result<(Accepted, Purpose), Fault> {
        tcp.set_nodelay(true)?;
        let stream = self.acceptor.accept(tcp).await.map_err(Fault::of_handshake)?;
        let protocol = stream.get_ref().1.alpn_protocol();
        let purpose = Purpose::ALL.into_iter().find(|it| Some(it.protocol()) == protocol);
        Ok((stream, purpose.ok_or(Fault::OtherProtocol)?))
    }
}

async fn connect(address: &str) -> Result<TcpStream, Fault> {
    let mut addresses = Vec::from_iter(lookup_host(address).await.map_err(Fault::Lookup)?);
    let last = addresses.pop().ok_or_else(|| Fault::Lookup(ErrorKind::NotFound.into()))?;
    for address in addresses {
        if let Ok(Ok(tcp)) = timeout(ADDRESS_TIMEOUT, TcpStream::connect(address)).await {
            return Ok(tcp);
        }
    }
    Ok(TcpStream::connect(last).await?)
}

/// Accepts a peer that has this node's own key.
#[derive(Debug)]
struct SameKey {
    public: Vec<u8>,
    algorithms: WebPkiSupportedAlgorithms,
}

type Signed = Result<HandshakeSignatureValid, Error>;

impl SameKey {
    fn check_key(&self, shown: &[u8]) -> Result<(), Error> {
        let refusal = CertificateError::ApplicationVerificationFailure;
        if shown == self.public { Ok(()) } else { Err(refusal.into()) }
    }

    fn check_signature(&self, message: &[u8], signature: &DigitallySignedStruct) -> Signed {
        let public = self.public[..].into();
        verify_tls13_signature_with_raw_key(message, &public, signature, &self.algorithms)
    }
}

/// The methods that both of rustls's traits have.
macro_rules! signature_methods {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer<'_>,
            _: &DigitallySignedStruct,
        ) -> Signed {
            Err(PeerIncompatible::Tls12NotOffered.into())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            _: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Signed {
            self.check_signature(message, signature)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            vec![SignatureScheme::ED25519]
        }

        fn requires_raw_public_keys(&self) -> bool {
            true
        }
    };
}

impl ServerCertVerifier for SameKey {
    fn verify_server_cert(
        &self,
        key: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.check_key(key).map(|()| ServerCertVerified::assertion())
    }

    signature_methods!();
}

impl ClientCertVerifier for SameKey {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        key: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.check_key(key).map(|()| ClientCertVerified::assertion())
    }

    signature_methods!();
}

#[cfg(test)]
mod tests {
    use tokio::net::TcpListener;

    use super::*;

    fn transport(letter: u8) -> Transport {
        Transport::new(&Secret::parse(&[letter; 32]).unwrap())
    }

    async fn meet(
        client: &Transport,
        server: &Transport,
    ) -> (Option<Fault>, Result<Purpose, Fault>) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let accepted = async { server.accept(listener.accept().await.unwrap().0).await };
        let (dialed, accepted) = tokio::join!(client.dial(&address, Purpose::Http), accepted);
        (dialed.err(), accepted.map(|it| it.1))
    }

    #[tokio::test]
    async fn both_sides_need_the_same_secret() {
        let (ours, mut theirs) = (transport(b'a'), transport(b'b'));
        assert!(matches!(meet(&ours, &ours).await, (None, Ok(Purpose::Http))));
        let both = meet(&theirs, &ours).await;
        assert!(matches!(both, (Some(Fault::WrongSecret), Err(Fault::WrongSecret))), "{both:?}");

        // Anyone can learn the public key, and so pass over the check of the server.
        let mut config = ClientConfig::clone(ours.connectors[Purpose::Http as usize].config());
        config.client_auth_cert_resolver =
            theirs.connectors[0].config().client_auth_cert_resolver.clone();
        theirs.connectors[Purpose::Http as usize] = Arc::new(config).into();
        assert!(matches!(meet(&theirs, &ours).await, (None, Err(Fault::WrongSecret))));
    }
}
