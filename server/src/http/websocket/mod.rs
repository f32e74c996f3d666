//! Upgrading an HTTP connection to a WebSocket, which then leaves this thread for the event loop.
//! Only a follower in a cluster keeps it, to relay its frames to the leader as they are.

mod handshake;
mod origins;

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};

use axum::extract::Request;
use axum::http::StatusCode;
use axum::response::Response;
use tracing::warn;

use self::handshake::Handshake;
pub(super) use self::handshake::is_asked_for;
pub(crate) use self::origins::AllowedOrigin;
use super::core_handle::CoreHandle;
use super::error::{Error, Result};
use super::locality;
#[cfg(feature = "cluster")]
use crate::cluster::{self, Cluster, Purpose, Relay};
use crate::host::{Client, Entrance, Origin, TaskStream};
use crate::host_stats::{Dialect, HostStats};

#[derive(Debug, Clone, Default)]
pub(crate) struct Options {
    pub origins: Vec<AllowedOrigin>,
    pub has_mqtt: bool,
    /// Clients must show a certificate, which they cannot do here.
    pub is_off: bool,
}

/// Where this node's clients go.
pub(super) enum Target {
    Broker(Entrance, CoreHandle),
    #[cfg(feature = "cluster")]
    Cluster(Cluster),
}

/// What all upgrades share.
pub(super) struct Gateway {
    pub options: Options,
    pub target: Target,
    pub host_stats: Arc<HostStats>,
}

enum Destination {
    Here(Entrance),
    #[cfg(feature = "cluster")]
    Leader(Relay),
}

/// One HTTP connection's chance to become a WebSocket.
pub(super) struct Upgrade {
    gateway: Arc<Gateway>,
    origin: Origin,
    accepted: OnceLock<(Dialect, Origin, Destination)>,
}

impl Upgrade {
    pub fn new(gateway: Arc<Gateway>, peer: SocketAddr, stream: &impl TaskStream) -> Self {
        let (local, tls) = (stream.tcp().local_addr().ok(), stream.tls());
        Self {
            gateway,
            origin: Origin { local, tls, ..Origin::new(peer) },
            accepted: OnceLock::new(),
        }
    }

    pub async fn answer(&self, request: Request) -> Response {
        self.accept(request).await.unwrap_or_else(|error| {
            // A browser does not show its page the answer, so the log must tell.
            if error.status != StatusCode::SERVICE_UNAVAILABLE {
                warn!("WebSocket from {} refused: {}", self.origin.peer, error.reason);
            }
            handshake::refuse(error)
        })
    }

    async fn accept(&self, request: Request) -> Result {
        let (options, handshake) = (&self.gateway.options, Handshake::read(&request)?);
        if options.is_off {
            let reason = "--tls-require-client-cert turns WebSocket off, since this port asks for no \
                certificate; --websocket-origins or --mqtt-websocket turns it on regardless";
            return Err(Error::new(StatusCode::FORBIDDEN, reason));
        }
        origins::check(&options.origins, request.headers())
            .map_err(|reason| Error::new(StatusCode::FORBIDDEN, reason))?;
        let dialect = handshake.dialect;
        if dialect == Dialect::Mqtt && !options.has_mqtt {
            let reason = "MQTT is off; start the broker with --mqtt-websocket or an MQTT listener";
            return Err(Error::new(StatusCode::NOT_FOUND, reason));
        }
        let is_remote = locality::check(self.origin.peer, &request).is_err();
        let origin = Origin { websocket: Some(dialect), is_remote, ..self.origin.clone() };
        let destination = self.gateway.find_destination(&origin).await?;
        self.accepted.get_or_init(|| (dialect, origin, destination));
        Ok(handshake.accept())
    }

    /// Passes the socket on if it has been upgraded. `early` is what has been read behind the request.
    pub fn finish(self, stream: impl TaskStream, early: Vec<u8>) -> io::Result<()> {
        match self.accepted.into_inner() {
            None => {}
            Some((dialect, origin, Destination::Here(entrance))) => {
                entrance.admit(Client { dialect, socket: stream.detach()?, origin, early });
            }
            #[cfg(feature = "cluster")]
            Some((.., Destination::Leader(relay))) => drop(tokio::spawn(relay.run(stream, early))),
        }
        Ok(())
    }
}

impl Gateway {
    #[cfg_attr(not(feature = "cluster"), expect(unused_variables))]
    async fn find_destination(&self, origin: &Origin) -> Result<Destination> {
        let unavailable = |reason: &str| Error::new(StatusCode::SERVICE_UNAVAILABLE, reason);
        if self.host_stats.is_draining() {
            return Err(unavailable("the broker is draining"));
        }
        match &self.target {
            Target::Broker(entrance, core) => {
                core.must_be_serving().await?;
                Ok(Destination::Here(entrance.clone()))
            }
            #[cfg(feature = "cluster")]
            Target::Cluster(cluster) => {
                let found =
                    cluster.reach_leader(Purpose::WebSocket, origin, cluster::MAX_HTTP_WAIT);
                match found.await.map_err(|reason| unavailable(&reason))? {
                    cluster::Destination::Here(entrance) => Ok(Destination::Here(entrance)),
                    cluster::Destination::Leader(upstream) => {
                        let relay = Relay::new(cluster, upstream, self.host_stats.max_connections);
                        relay.map(Destination::Leader).map_err(unavailable)
                    }
                }
            }
        }
    }
}
