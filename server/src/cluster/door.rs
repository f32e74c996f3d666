//! The AMQP and MQTT listeners of a member, which stay open whoever leads.
//!
//! A client's PROXY header and TLS end here. Then its socket goes to this node's broker, with no thread
//! in between, or its bytes are relayed to the leader.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use socket2::SockRef;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::server::TlsStream;
use tracing::warn;

use super::handle::{Cluster, Destination};
use super::listening::Listening;
use super::relay::relay;
use crate::host::{Client, KEEPALIVE, Listener, Origin, TaskStream};
use crate::host_stats::Dialect;
use crate::proxy::{self, Proxies};
use crate::task_thread::TaskThread;
use crate::tls::Tls;

/// How long a client waits for a leader.
const MAX_WAIT: Duration = Duration::from_secs(10);
/// How long a node that stops goes on relaying what its clients have sent, such as acks.
const LAST_RELAYS: Duration = Duration::from_millis(500);
const LAST_RELAYS_POLL: Duration = Duration::from_millis(5);

pub(crate) struct DoorOptions {
    pub listeners: Vec<Listener>,
    pub cluster: Cluster,
    pub proxies: Proxies,
    /// Given if any listener needs it.
    pub tls: Option<Arc<Tls>>,
    pub handshake_timeout_ms: u64,
    /// The descriptors that clients may have. One that is relayed takes two.
    pub max_connections: usize,
}

/// Dropping it closes the listeners and the relayed clients.
pub(crate) struct Door {
    cluster: Cluster,
    _thread: TaskThread,
}

enum Visitor {
    Plain(TcpStream),
    Secure(Box<TlsStream<TcpStream>>),
}

impl Door {
    pub fn open(mut options: DoorOptions) -> io::Result<Self> {
        let thread = TaskThread::start("door")?;
        let _context = thread.handle().enter();
        let listeners = std::mem::take(&mut options.listeners);
        let options = Arc::new(options);
        for listener in listeners {
            let tls = options.tls.clone().filter(|_| listener.protocol.has_tls());
            let dialect = listener.protocol.dialect().expect("the others have been taken");
            tokio::spawn(accept(Listening::new(listener)?, dialect, tls, options.clone()));
        }
        Ok(Self { cluster: options.cluster.clone(), _thread: thread })
    }
}

impl Drop for Door {
    fn drop(&mut self) {
        let start = Instant::now();
        while self.cluster.relay_descriptors() > 0 && start.elapsed() < LAST_RELAYS {
            thread::sleep(LAST_RELAYS_POLL);
        }
    }
}

async fn accept(
    listening: Listening,
    dialect: Dialect,
    tls: Option<Arc<Tls>>,
    options: Arc<DoorOptions>,
) {
    loop {
        let (tcp, mut peer) = listening.accept().await;
        let place = match options.cluster.take_relay_place(options.max_connections) {
            Ok(place) => place,
            Err(cause) => {
                warn!("connection {peer} refused: {cause}");
                continue;
            }
        };
        let (tls, options) = (tls.clone(), options.clone());
        tokio::spawn(async move {
            match receive(tcp, &mut peer, dialect, tls.as_deref(), &options).await {
                // The others are those of a client that has hung up, as a health check does.
                Err(error) if matches!(error.kind(), ErrorKind::InvalidData | ErrorKind::Other) => {
                    warn!("connection {peer} refused: {error}");
                }
                _ => {}
            }
            drop(place);
        });
    }
}

/// `peer` becomes the client's own address, if a proxy names that.
async fn receive(
    mut tcp: TcpStream,
    peer: &mut SocketAddr,
    dialect: Dialect,
    tls: Option<&Tls>,
    options: &DoorOptions,
) -> io::Result<()> {
    tcp.set_nodelay(true)?;
    SockRef::from(&tcp).set_tcp_keepalive(&KEEPALIVE)?;
    if options.proxies.contains(*peer) {
        let client = proxy::read_header(&mut tcp, *peer).await.map_err(io::Error::other)?;
        *peer = client.ok_or(ErrorKind::UnexpectedEof)?;
    }
    let mut origin = Origin { local: Some(tcp.local_addr()?), ..Origin::new(*peer) };
    let visitor = match tls {
        None => Visitor::Plain(tcp),
        Some(tls) => {
            let limit = Duration::from_millis(options.handshake_timeout_ms);
            let late = |_| io::Error::other("its TLS handshake took too long");
            // In a box, since the task would keep that much memory for as long as it relays.
            let (stream, handshake) =
                Box::pin(timeout(limit, tls.accept(tcp))).await.map_err(late)??;
            (origin.tls, origin.users) = (Some(handshake.details), handshake.users);
            Visitor::Secure(stream.into())
        }
    };
    let destination = Box::pin(options.cluster.reach_leader(dialect.into(), &origin, MAX_WAIT));
    match (destination.await.map_err(io::Error::other)?, visitor) {
        (Destination::Leader(upstream), Visitor::Plain(tcp)) => relay(tcp, upstream).await,
        (Destination::Leader(upstream), Visitor::Secure(stream)) => relay(stream, upstream).await,
        (Destination::Here(entrance), visitor) => {
            let socket = match visitor {
                Visitor::Plain(tcp) => tcp.detach()?,
                Visitor::Secure(stream) => stream.detach()?,
            };
            entrance.admit(Client { dialect, socket, origin, early: Vec::new() });
        }
    }
    Ok(())
}
