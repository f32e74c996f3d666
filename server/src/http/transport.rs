//! HTTP connections: how many there may be, and how long each may take.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use axum::response::Response;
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
use super::websocket::{self, Gateway, Upgrade};
use crate::host::TaskStream;
use crate::proxy::{self, Proxies};

/// Further clients wait in the listener's backlog.
pub(crate) const MAX_CONNECTIONS: usize = 128;
/// The port for metrics has its own, since it may be open to those for whom the API is not.
const MAX_METRICS_CONNECTIONS: usize = 32;
/// For a TLS handshake, and for the head of each request, the wait for it included.
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_HEAD_BYTES: usize = 64 * 1024;
/// After this long a connection takes no new request, and it has as long again to finish its last.
pub(super) const LIFETIME: Duration = Duration::from_secs(300);
const ACCEPT_RETRY: Duration = Duration::from_secs(1);

/// What answers the requests of a connection.
pub(super) trait Routes: Clone + Send + Sync + 'static {
    fn answer(self, peer: SocketAddr, request: Request) -> impl Future<Output = Response> + Send;
}

impl Routes for Router {
    async fn answer(self, peer: SocketAddr, request: Request) -> Response {
        let Ok(response) = every_request::answer(self, peer, request).await;
        response
    }
}

pub(crate) struct Listener {
    pub socket: std::net::TcpListener,
    pub has_only_metrics: bool,
    pub proxies: Proxies,
    #[cfg(feature = "tls")]
    pub tls: Option<Arc<rustls::ServerConfig>>,
}

pub(super) struct Acceptor {
    socket: TcpListener,
    has_only_metrics: bool,
    proxies: Proxies,
    #[cfg(feature = "tls")]
    tls: Option<tokio_rustls::TlsAcceptor>,
}

impl Acceptor {
    pub fn new(listener: Listener) -> io::Result<Self> {
        listener.socket.set_nonblocking(true)?;
        Ok(Self {
            socket: TcpListener::from_std(listener.socket)?,
            has_only_metrics: listener.has_only_metrics,
            proxies: listener.proxies,
            #[cfg(feature = "tls")]
            tls: listener.tls.map(Into::into),
        })
    }
}

pub(super) fn spawn<R: Routes>(
    acceptors: Vec<Acceptor>,
    all: R,
    only_metrics: R,
    gateway: Gateway,
) {
    let gateway = Arc::new(gateway);
    let all = (all, Arc::new(Semaphore::new(MAX_CONNECTIONS)));
    let only_metrics = (only_metrics, Arc::new(Semaphore::new(MAX_METRICS_CONNECTIONS)));
    for acceptor in acceptors {
        let (router, permits) = if acceptor.has_only_metrics { &only_metrics } else { &all };
        let gateway = (!acceptor.has_only_metrics).then(|| gateway.clone());
        tokio::spawn(accept(acceptor, permits.clone(), router.clone(), gateway));
    }
}

async fn accept(
    acceptor: Acceptor,
    permits: Arc<Semaphore>,
    router: impl Routes,
    gateway: Option<Arc<Gateway>>,
) {
    while let Ok(permit) = permits.clone().acquire_owned().await {
        let (mut stream, mut peer) = match acceptor.socket.accept().await {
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
        let (router, gateway) = (router.clone(), gateway.clone());
        let is_proxied = acceptor.proxies.contains(peer);
        #[cfg(feature = "tls")]
        let tls = acceptor.tls.clone();
        tokio::spawn(async move {
            let _permit = permit;
            if is_proxied {
                match proxy::read_header(&mut stream, peer).await {
                    Ok(Some(client)) => peer = client,
                    Ok(None) => return,
                    Err(cause) => return warn!("HTTP connection {peer} refused: {cause}"),
                }
            }
            #[cfg(feature = "tls")]
            if let Some(tls) = tls {
                match timeout(HEAD_TIMEOUT, tls.accept(stream)).await {
                    Ok(Ok(stream)) => serve_client(stream, peer, router, gateway).await,
                    Ok(Err(error)) if error.kind() == io::ErrorKind::InvalidData => {
                        warn!("HTTPS handshake with {peer} failed: {error}");
                    }
                    Ok(Err(_)) | Err(_) => {}
                }
                return;
            }
            serve_client(stream, peer, router, gateway).await;
        });
    }
}

async fn serve_client(
    mut stream: impl TaskStream,
    peer: SocketAddr,
    router: impl Routes,
    gateway: Option<Arc<Gateway>>,
) {
    let upgrade = gateway.map(|it| Upgrade::new(it, peer, &stream));
    if let Some(early) = serve(&mut stream, peer, router, upgrade.as_ref()).await
        && let Some(Err(error)) = upgrade.map(|it| it.finish(stream, early))
    {
        warn!("WebSocket from {peer} refused: {error}");
    }
}

/// Returns what has been read behind the last request, if HTTP has ended in good order. If not, the
/// client has left, stalled or spoken no HTTP, which concerns no one else.
pub(super) async fn serve(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    peer: SocketAddr,
    router: impl Routes,
    upgrade: Option<&Upgrade>,
) -> Option<Vec<u8>> {
    let hangup = Hangup::default();
    let service = service_fn(|mut request: hyper::Request<_>| {
        request.extensions_mut().insert(hangup.clone());
        let (router, request) = (router.clone(), request.map(Body::new));
        async move {
            Ok::<_, Infallible>(match upgrade.filter(|_| websocket::is_asked_for(&request)) {
                Some(upgrade) => upgrade.answer(request).await,
                None => router.answer(peer, request).await,
            })
        }
    });
    let mut connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIMEOUT)
        .max_buf_size(MAX_HEAD_BYTES)
        .serve_connection(TokioIo::new(stream), service);
    let lifetime = async {
        if let Ok(outcome) = timeout(LIFETIME, &mut connection).await {
            return outcome.ok();
        }
        Pin::new(&mut connection).graceful_shutdown();
        loop {
            match timeout(LIFETIME, &mut connection).await {
                Err(_) if hangup.take_progress() => {}
                outcome => return outcome.ok()?.ok(),
            }
        }
    };
    tokio::select! {
        outcome = lifetime => outcome?,
        () = hangup.asked() => {
            warn!("HTTP client {peer} was cut off: it read its answer too slowly, and others waited");
            return None;
        }
    }
    Some(connection.into_parts().read_buf.to_vec())
}
