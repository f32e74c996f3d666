//! HTTP connections: how many there may be, and how long each may take.

use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tracing::warn;

use super::every_request;
use super::hangup::Hangup;

/// Further clients wait in the listener's backlog.
pub(crate) const MAX_CONNECTIONS: usize = 128;
/// For a TLS handshake, and for the head of each request, the wait for it included.
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_HEAD_BYTES: usize = 64 * 1024;
/// After this long a connection takes no new request, and it has as long again to finish its last.
pub(super) const LIFETIME: Duration = Duration::from_secs(300);
const ACCEPT_RETRY: Duration = Duration::from_secs(1);

pub(crate) struct Listener {
    pub socket: std::net::TcpListener,
    #[cfg(feature = "tls")]
    pub tls: Option<Arc<rustls::ServerConfig>>,
}

pub(super) struct Acceptor {
    socket: TcpListener,
    #[cfg(feature = "tls")]
    tls: Option<tokio_rustls::TlsAcceptor>,
}

impl Acceptor {
    pub fn new(listener: Listener) -> io::Result<Self> {
        listener.socket.set_nonblocking(true)?;
        Ok(Self {
            socket: TcpListener::from_std(listener.socket)?,
            #[cfg(feature = "tls")]
            tls: listener.tls.map(Into::into),
        })
    }
}

pub(super) fn spawn(acceptors: Vec<Acceptor>, router: Router) {
    let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    for acceptor in acceptors {
        tokio::spawn(accept(acceptor, permits.clone(), router.clone()));
    }
}

async fn accept(acceptor: Acceptor, permits: Arc<Semaphore>, router: Router) {
    while let Ok(permit) = permits.clone().acquire_owned().await {
        let (stream, peer) = match acceptor.socket.accept().await {
            Ok(accepted) => accepted,
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => continue,
            Err(error) => {
                warn!("cannot accept an HTTP client: {error}");
                sleep(ACCEPT_RETRY).await;
                continue;
            }
        };
        // It fails only if the client has gone already, which the first read finds too.
        stream.set_nodelay(true).ok();
        let router = router.clone();
        #[cfg(feature = "tls")]
        let tls = acceptor.tls.clone();
        tokio::spawn(async move {
            let _permit = permit;
            #[cfg(feature = "tls")]
            if let Some(tls) = tls {
                match timeout(HEAD_TIMEOUT, tls.accept(stream)).await {
                    Ok(Ok(stream)) => serve(stream, peer, router).await,
                    Ok(Err(error)) if error.kind() == io::ErrorKind::InvalidData => {
                        warn!("HTTPS handshake with {peer} failed: {error}");
                    }
                    Ok(Err(_)) | Err(_) => {}
                }
                return;
            }
            serve(stream, peer, router).await;
        });
    }
}

/// An error here is a client that left, stalled or spoke no HTTP, and concerns no one else.
async fn serve(stream: impl AsyncRead + AsyncWrite + Unpin, peer: SocketAddr, router: Router) {
    let hangup = Hangup::default();
    let service = service_fn(|mut request: hyper::Request<_>| {
        request.extensions_mut().insert(hangup.clone());
        every_request::answer(router.clone(), peer, request.map(Body::new))
    });
    let mut connection = pin!(
        http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HEAD_TIMEOUT)
            .max_buf_size(MAX_HEAD_BYTES)
            .serve_connection(TokioIo::new(stream), service)
    );
    let lifetime = async {
        if timeout(LIFETIME, &mut connection).await.is_err() {
            connection.as_mut().graceful_shutdown();
            timeout(LIFETIME, connection).await.ok();
        }
    };
    tokio::select! {
        () = lifetime => {}
        () = hangup.asked() => {
            warn!("HTTP client {peer} was cut off: it read its answer too slowly, and others waited");
        }
    }
}
