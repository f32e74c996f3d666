//! HTTP on a member of a cluster. Its thread outlasts brokers, so an answer can too.
//!
//! | request | is answered by |
//! | --- | --- |
//! | probes, `GET /api/cluster`, the console's files | [this node](own) |
//! | metrics | this node, with its broker's if it has one |
//! | a WebSocket | this node, which [passes the socket on](websocket) |
//! | all others | this node's broker, or else [the leader's](forward) |

pub(super) mod commands;
mod forward;
mod own;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use tokio::io::{copy, sink};
use tokio::sync::{Semaphore, watch};
use tokio::task::AbortHandle;
use tokio::time::timeout;

use super::api::{Api, Options};
use super::health::{self, Via};
use super::transport::{self, Acceptor, Listener, MAX_CONNECTIONS, Routes};
use super::websocket::{self, Gateway, Target};
use super::{routes, sampler};
use crate::cluster::{Cluster, Destination, HttpStreams, MAX_HTTP_WAIT, Origin, Purpose};
use crate::control::Control;
use crate::host_stats::HostStats;
use crate::login::Logins;
use crate::task_thread::TaskThread;

/// A refusal leaves the body unread. To close then would reset the stream while the follower is still
/// writing, and it would report that in place of the refusal.
const LINGER: Duration = Duration::from_secs(2);

/// The routes of one broker, or of the node itself.
#[derive(Clone)]
struct Routers {
    all: Router,
    only_metrics: Router,
}

struct Shared {
    cluster: Cluster,
    own: Routers,
    broker: watch::Sender<Option<Routers>>,
}

/// The way by which requests have come.
#[derive(Clone)]
enum Source {
    Api,
    MetricsPort,
    Follower(Via),
}

#[derive(Clone)]
struct Front {
    shared: Arc<Shared>,
    source: Source,
}

/// Dropping it closes every socket and ends the thread.
pub(crate) struct MemberServer {
    shared: Arc<Shared>,
    host_stats: Arc<HostStats>,
    thread: TaskThread,
}

/// A broker's API is served until this is dropped.
pub(crate) struct Mounted {
    shared: Arc<Shared>,
    api: Arc<Api>,
    samplers: [AbortHandle; 2],
}

impl MemberServer {
    pub fn start(
        listeners: Vec<Listener>,
        passed_on: HttpStreams,
        cluster: &Cluster,
        logins: &Logins,
        websocket: websocket::Options,
        host_stats: &Arc<HostStats>,
    ) -> io::Result<Self> {
        let thread = TaskThread::start("http")?;
        let _context = thread.handle().enter();
        let acceptors = listeners.into_iter().map(Acceptor::new).collect::<io::Result<_>>()?;
        let own = Routers {
            all: own::router(cluster, host_stats).merge(crate::console::router(logins.clone())),
            only_metrics: own::only_metrics(cluster, host_stats),
        };
        let shared = Arc::new(Shared { cluster: cluster.clone(), own, broker: Default::default() });
        let front = |source| Front { shared: shared.clone(), source };
        let target = Target::Cluster(cluster.clone());
        let gateway = Gateway { options: websocket, target, host_stats: host_stats.clone() };
        transport::spawn(acceptors, front(Source::Api), front(Source::MetricsPort), gateway);
        tokio::spawn(serve_followers(passed_on, shared.clone()));
        Ok(Self { shared, host_stats: host_stats.clone(), thread })
    }

    pub fn mount(&self, options: Options, control: Control) -> Mounted {
        let _context = self.thread.handle().enter();
        let api = Api::new(options, control, self.host_stats.clone());
        let routers = Routers { all: routes::router(&api), only_metrics: routes::metrics(&api) };
        self.shared.broker.send_replace(Some(routers));
        Mounted { shared: self.shared.clone(), samplers: sampler::spawn(&api), api }
    }
}

impl Drop for Mounted {
    fn drop(&mut self) {
        self.shared.broker.send_replace(None);
        self.samplers.iter().for_each(AbortHandle::abort);
        self.api.drain.replace(None);
    }
}

async fn serve_followers(mut streams: HttpStreams, shared: Arc<Shared>) {
    let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(permit) = permits.clone().acquire_owned().await
        && let Some((mut stream, Origin { peer, via, .. })) = streams.recv().await
    {
        let source = Source::Follower(Via(via.unwrap_or_default()));
        let front = Front { shared: shared.clone(), source };
        tokio::spawn(async move {
            transport::serve(&mut stream, peer, front, None).await;
            _ = timeout(LINGER, copy(&mut stream, &mut sink())).await;
            drop(permit);
        });
    }
}

impl Routes for Front {
    async fn answer(self, peer: SocketAddr, mut request: Request) -> Response {
        let Shared { cluster, own, .. } = &*self.shared;
        let path = request.uri().path();
        let router = match &self.source {
            Source::MetricsPort => self.broker().unwrap_or_else(|| own.clone()).only_metrics,
            Source::Api if path.starts_with("/metrics") => {
                self.broker().unwrap_or_else(|| own.clone()).all
            }
            Source::Api if own::has(path) => own.all.clone(),
            Source::Api => {
                let origin = Origin::new(peer);
                match cluster.reach_leader(Purpose::Http, &origin, MAX_HTTP_WAIT).await {
                    Ok(Destination::Here(_)) => return self.ask_broker(peer, request).await,
                    Ok(Destination::Leader(upstream)) => {
                        return forward::answer(*upstream, request).await;
                    }
                    Err(reason) => return health::unavailable(path, reason).into_response(),
                }
            }
            Source::Follower(via) => {
                request.extensions_mut().insert(via.clone());
                return self.ask_broker(peer, request).await;
            }
        };
        router.answer(peer, request).await
    }
}

impl Front {
    /// `None` unless it serves.
    fn broker(&self) -> Option<Routers> {
        self.shared.cluster.entrance().and_then(|_| self.shared.broker.borrow().clone())
    }

    async fn ask_broker(&self, peer: SocketAddr, request: Request) -> Response {
        let Some(broker) = self.broker() else {
            let reason = "the leader has just stepped down; try again".into();
            return health::unavailable(request.uri().path(), reason).into_response();
        };
        broker.all.answer(peer, request).await
    }
}
