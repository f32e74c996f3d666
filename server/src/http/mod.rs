//! RabbitMQ's management API, Prometheus metrics and the console, on a thread of their own.
//!
//! This module checks the login and translates: HTTP and JSON to the core's requests, and its
//! answers back. The core decides what a user may see and do.

mod answers;
mod api;
mod audit;
mod backup;
mod bindings;
mod body;
mod caller;
mod cluster;
mod conditions;
mod connections;
mod core_handle;
mod dead_letter_sources;
mod definitions;
mod delete_options;
mod diagnosis;
mod discards;
mod drain;
mod erlang_hash;
mod error;
mod every_request;
mod exchanges;
mod features;
mod federation;
mod hangup;
mod health;
mod history;
mod known_parameters;
mod limits;
mod links;
mod list;
mod locality;
mod login;
#[cfg(feature = "cluster")]
mod member;
mod memory;
mod messages;
mod metrics;
mod mqtt;
mod node;
mod node_info;
mod overview;
mod parameters;
mod past;
mod permissions;
mod placeholders;
mod policies;
mod policy_effects;
mod precheck;
mod queues;
mod ranges;
mod rates;
mod recording;
mod room;
mod routes;
mod sampler;
mod samples;
mod scope;
mod series;
mod shovels;
mod stream_start;
mod task_slot;
mod test_controls;
mod transport;
mod turn;
mod users;
mod vhosts;
pub(crate) mod websocket;
mod words;

use std::sync::Arc;
use std::{io, thread};

use tokio::sync::oneshot;

use self::api::Api;
pub(crate) use self::api::Options;
use self::core_handle::CoreHandle;
#[cfg(feature = "cluster")]
pub(crate) use self::member::MemberServer;
pub(crate) use self::transport::{Listener, MAX_CONNECTIONS};
use self::websocket::{Gateway, Target};
use crate::control::Control;
use crate::host::Entrance;
use crate::host_stats::HostStats;

/// Dropping it closes every socket and ends the thread.
pub(crate) struct Server {
    running: Option<(oneshot::Sender<()>, thread::JoinHandle<()>)>,
}

pub(crate) fn start(
    listeners: Vec<Listener>,
    options: Options,
    websocket: websocket::Options,
    control: Control,
    entrance: Entrance,
    host_stats: Arc<HostStats>,
) -> io::Result<Server> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let acceptors = {
        let _context = runtime.enter();
        listeners.into_iter().map(transport::Acceptor::new).collect::<io::Result<Vec<_>>>()?
    };
    let (stop, stopped) = oneshot::channel();
    let thread = thread::Builder::new().name("http".into()).spawn(move || {
        let target = Target::Broker(entrance, CoreHandle::new(control.clone()));
        let gateway = Gateway { options: websocket, target, host_stats: host_stats.clone() };
        let api = Api::new(options, control, host_stats);
        runtime.block_on(async {
            let console = crate::console::router(api.logins.clone());
            let all = routes::router(&api).merge(console);
            transport::spawn(acceptors, all, routes::metrics(&api), gateway);
            sampler::spawn(&api);
            stopped.await.ok();
        });
    })?;
    Ok(Server { running: Some((stop, thread)) })
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            // A panic there has been printed, and must not become a second one here.
            thread.join().ok();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::net;

    use super::*;
    use crate::control::RequestQueue;
    use crate::host::Notices;

    /// No event loop takes the requests here, as none does during recovery or a shutdown.
    #[test]
    fn a_broker_that_is_starting_or_stopping_answers_503() {
        let poll = mio::Poll::new().unwrap();
        let waker = Arc::new(mio::Waker::new(poll.registry(), mio::Token(0)).unwrap());
        let (mut requests, entrance) =
            (RequestQueue::new(waker.clone()), Notices::new(waker).entrance);
        let socket = net::TcpListener::bind("127.0.0.1:0").unwrap();
        let address = socket.local_addr().unwrap();
        let listeners = vec![Listener {
            socket,
            has_only_metrics: false,
            proxies: Default::default(),
            #[cfg(feature = "tls")]
            tls: None,
        }];
        let options = Options {
            #[cfg(feature = "tls")]
            tls: None,
            loopback_users: Vec::new(),
            logins: Default::default(),
            directory: None,
            memory_limit_bytes: 0,
            reported_version: String::new(),
            definitions: Vec::new(),
            sealer: Default::default(),
            flight: None,
            #[cfg(feature = "cluster")]
            run: None,
        };
        let host_stats = Arc::new(HostStats::new(Vec::new(), None, 1));
        let _server =
            start(listeners, options, Default::default(), requests.control(), entrance, host_stats)
                .unwrap();
        let assert_unavailable = |reason: &str| {
            for path in ["health/checks/is-in-service", "health/checks/alarms", "queues"] {
                let mut stream = net::TcpStream::connect(address).unwrap();
                stream.set_read_timeout(Some(std::time::Duration::from_secs(60))).unwrap();
                write!(stream, "GET /api/{path} HTTP/1.0\r\nAuthorization: Basic YTpi\r\n\r\n")
                    .unwrap();
                let mut reply = String::new();
                stream.read_to_string(&mut reply).unwrap();
                assert!(reply.starts_with("HTTP/1.0 503") && reply.contains(reason), "{reply}");
                assert_eq!(reply.contains(r#""status":"failed""#), path != "queues", "{reply}");
            }
        };
        assert_unavailable("starting");
        requests.close();
        assert_unavailable("stopping");
    }
}
