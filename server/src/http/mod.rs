//! RabbitMQ's management API, Prometheus metrics and the console, on a thread of their own.
//!
//! This module proves who is asking and translates: HTTP and JSON to the core's requests, and its
//! answers back. The core decides what a user may see and do.

mod bindings;
mod body;
mod caller;
mod conditions;
mod connections;
mod definitions;
mod diagnosis;
mod error;
mod exchanges;
mod gate;
mod health;
mod history;
mod limits;
mod list;
mod messages;
mod metrics;
mod node;
mod overview;
mod parameters;
mod permissions;
mod policies;
mod queues;
mod rates;
mod routes;
mod sampler;
mod test_controls;
mod transport;
mod users;
mod vhosts;

use std::sync::Arc;
use std::{io, net, thread};

use leveret_core::manage::Definition;
use tokio::sync::{Semaphore, oneshot};

use self::caller::Core;
use self::node::Node;
use self::sampler::Samples;
pub(crate) use self::transport::MAX_CONNECTIONS;
use crate::control::Control;
use crate::vitals::Vitals;

pub(crate) struct Options {
    pub listeners: Vec<Listener>,
    /// Users who may log in only from a loopback address.
    pub loopback_users: Vec<String>,
    /// Bounds the body of a request to publish.
    pub max_message_bytes: usize,
    /// The version of RabbitMQ that the broker says it is.
    pub reported_version: String,
    /// What the test control `reset` goes back to.
    pub definitions: Vec<Definition>,
}

pub(crate) struct Listener {
    pub socket: net::TcpListener,
    #[cfg(feature = "tls")]
    pub tls: Option<Arc<rustls::ServerConfig>>,
}

/// What all requests share.
struct Api {
    core: Core,
    node: Node,
    samples: Samples,
    large_bodies: Semaphore,
    loopback_users: Vec<String>,
    max_message_bytes: usize,
    initial_definitions: Vec<Definition>,
}

/// Dropping it closes every socket and ends the thread.
pub(crate) struct Server {
    running: Option<(oneshot::Sender<()>, thread::JoinHandle<()>)>,
}

pub(crate) fn start(options: Options, control: Control, vitals: Arc<Vitals>) -> io::Result<Server> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let doors = {
        let _context = runtime.enter();
        options.listeners.into_iter().map(transport::Door::new).collect::<io::Result<Vec<_>>>()?
    };
    let (stop, stopped) = oneshot::channel();
    let thread = thread::Builder::new().name("http".into()).spawn(move || {
        let api = Arc::new(Api {
            core: Core::new(control),
            node: Node::new(vitals, options.reported_version),
            samples: Samples::default(),
            large_bodies: Semaphore::new(body::LARGE_AT_ONCE),
            loopback_users: options.loopback_users,
            max_message_bytes: options.max_message_bytes,
            initial_definitions: options.definitions,
        });
        runtime.block_on(async {
            transport::spawn(doors, routes::router(&api).merge(crate::console::router()));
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
