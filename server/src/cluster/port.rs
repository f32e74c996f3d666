//! The cluster's port. It authenticates whoever connects, and hands each stream to its thread.

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::runtime::Handle;
use tokio::sync::{Mutex, mpsc};
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout, timeout_at};

use super::handle::Cluster;
use super::inbox::Message;
use super::link::Secured;
use super::listening::Listening;
use super::preamble;
use super::transport::{Accepted, Fault, Purpose};
use crate::host::{Client, Listener, Origin, TaskStream};
use crate::host_stats::Dialect;

/// How many sockets may be open that have not proved who they are.
pub(super) const MAX_HANDSHAKES: usize = 256;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
/// While others wait, a handshake has only this long, so idle sockets keep no node out.
const CROWDED_TIMEOUT: Duration = Duration::from_millis(500);
const WAITING_HTTP_STREAMS: usize = 32;

/// The HTTP connections that followers pass on.
pub(crate) type HttpStreams = mpsc::Receiver<(Accepted, Origin)>;

struct Port {
    cluster: Cluster,
    http: mpsc::Sender<(Accepted, Origin)>,
    /// With the time of its start, the oldest first.
    handshakes: Mutex<VecDeque<(Instant, JoinHandle<()>)>>,
}

pub(super) fn open(
    listeners: Vec<Listener>,
    cluster: &Cluster,
    runtime: &Handle,
) -> io::Result<HttpStreams> {
    let _context = runtime.enter();
    let (http, streams) = mpsc::channel(WAITING_HTTP_STREAMS);
    let port = Arc::new(Port { cluster: cluster.clone(), http, handshakes: Mutex::default() });
    for listener in listeners {
        tokio::spawn(port.clone().accept(Listening::new(listener)?));
    }
    Ok(streams)
}

impl Port {
    async fn accept(self: Arc<Self>, listening: Listening) {
        loop {
            let (tcp, from) = listening.accept().await;
            let mut handshakes = self.handshakes.lock().await;
            handshakes.retain(|(_, task)| !task.is_finished());
            if handshakes.len() >= MAX_HANDSHAKES
                && let Some((start, mut oldest)) = handshakes.pop_front()
            {
                _ = timeout_at(start + CROWDED_TIMEOUT, &mut oldest).await;
                oldest.abort();
            }
            handshakes.push_back((Instant::now(), tokio::spawn(self.clone().meet(tcp, from))));
        }
    }

    async fn meet(self: Arc<Self>, tcp: TcpStream, from: SocketAddr) {
        if let Ok(Err(fault)) = timeout(HANDSHAKE_TIMEOUT, self.hand_over(tcp)).await {
            self.cluster.complaints().note_accepted(from.ip(), &fault);
        }
    }

    async fn hand_over(&self, tcp: TcpStream) -> Result<(), Fault> {
        let (mut stream, purpose) = self.cluster.transport().accept(tcp).await?;
        if purpose == Purpose::Link {
            let (tcp, tls) = stream.into_inner();
            self.cluster.inbox().send(Message::Accepted(Secured::new(tcp, tls.into())?));
            return Ok(());
        }
        let origin = preamble::read(&mut stream).await?;
        let place = match purpose {
            Purpose::Http => Some(self.http.reserve().await.map_err(io::Error::other)?),
            _ => None,
        };
        let Some(entrance) = self.cluster.entrance() else { return Ok(()) };
        preamble::welcome(&mut stream).await?;
        if let Some(place) = place {
            place.send((stream, origin));
        } else {
            let bare = if purpose == Purpose::Mqtt { Dialect::Mqtt } else { Dialect::Amqp };
            let (dialect, socket) = (origin.websocket.unwrap_or(bare), stream.detach()?);
            entrance.admit(Client { dialect, socket, origin, early: Vec::new() });
        }
        Ok(())
    }
}
