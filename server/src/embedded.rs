//! A broker inside the calling process, for tests.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{fmt, panic};

use anyhow::{Context, anyhow};
use leveret_core::manage::{Actor, Answer, Definition, Request, TestControl};
use leveret_core::{Config, StorageConfig};

use crate::chaos;
use crate::control::Control;
use crate::host::{Endpoint, Stopper};
use crate::host_stats::{BoundAddress, HostStats, Protocol};
use crate::node::{Node, Plan};

/// A broker on a free port of 127.0.0.1, with the user `guest` and the vhost `/`.
///
/// It runs on threads of its own, so it suits blocking and async tests alike, and it logs through
/// [`tracing`]. Dropping it hangs up on its clients, stores what is durable, and returns once its
/// threads, descriptors and data directory are all released. If the broker has failed, as it
/// does when its disk fails, the drop panics with the cause.
pub struct Broker {
    running: Running,
    thread: Option<JoinHandle<()>>,
    definitions: Vec<Definition>,
}

struct Running {
    stopper: Stopper,
    control: Control,
    host_stats: Arc<HostStats>,
    #[cfg(feature = "http")]
    sealer: Arc<crate::links::Sealer>,
}

/// Options for a [`Broker`].
///
/// ```
/// # let directory = tempfile::tempdir()?;
/// let broker = leveret::Broker::builder().data_dir(directory.path()).start()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Builder {
    data_dir: Option<PathBuf>,
    chaos_seed: Option<u64>,
    mqtt: bool,
    #[cfg(feature = "http")]
    http: bool,
    #[cfg(feature = "http")]
    definitions: Option<PathBuf>,
}

/// Why a [`Broker`] could not do what was asked. `Display` gives the whole cause.
#[derive(thiserror::Error)]
#[error("{0:#}")]
pub struct Error(anyhow::Error);

impl Builder {
    /// Stores durable queues in this directory, which is made if it is missing. A later broker on
    /// the same directory finds them again. Without this, nothing touches the disk.
    pub fn data_dir(mut self, path: impl Into<PathBuf>) -> Self {
        self.data_dir = Some(path.into());
        self
    }

    /// Cuts connections, redelivers, refuses publishes and more, as `leveret --chaos SEED` does.
    pub fn chaos(mut self, seed: u64) -> Self {
        self.chaos_seed = Some(seed);
        self
    }

    /// Also accepts MQTT clients, at [`Broker::mqtt_address`]. They log in as any other, such as with
    /// `guest` and `guest`.
    pub fn mqtt(mut self) -> Self {
        self.mqtt = true;
        self
    }

    /// Also serves the HTTP API, with its test controls, and the console. Needs the feature `http`.
    #[cfg(feature = "http")]
    pub fn http(mut self) -> Self {
        self.http = true;
        self
    }

    /// Imports this file of definitions, as RabbitMQ exports them. Needs the feature `http`.
    ///
    /// If the file has users, they are the only ones: [`Broker::url`] then works only if `guest`
    /// is among them.
    #[cfg(feature = "http")]
    pub fn definitions(mut self, path: impl Into<PathBuf>) -> Self {
        self.definitions = Some(path.into());
        self
    }

    /// Returns once the broker is ready for clients.
    pub fn start(self) -> Result<Broker, Error> {
        self.plan().and_then(Broker::spawn).map_err(Error)
    }

    fn plan(self) -> anyhow::Result<Plan> {
        let mut config = Config::default();
        config.test_controls = true;
        config.runs_links = cfg!(feature = "http");
        config.storage = self.data_dir.is_some().then(StorageConfig::default);
        let chaos = self.chaos_seed.map(|seed| chaos::config(seed, &[], self.data_dir.is_some()));
        config.chaos = chaos.transpose()?;
        let mut plan = Plan::new(config, vec![(Protocol::Amqp, Endpoint::free())]);
        plan.data_dir = self.data_dir;
        plan.endpoints.extend(self.mqtt.then(|| (Protocol::Mqtt, Endpoint::free())));
        #[cfg(feature = "http")]
        {
            plan.endpoints.extend(self.http.then(|| (Protocol::Http, Endpoint::free())));
            plan.definitions =
                self.definitions.as_deref().map(crate::definitions::load).transpose()?;
            if plan.definitions.as_ref().is_some_and(|it| it.has_users()) {
                plan.config.users.clear();
            }
        }
        Ok(plan)
    }
}

impl Broker {
    /// Starts a broker that keeps everything in memory.
    pub fn start() -> Result<Self, Error> {
        Self::builder().start()
    }

    /// Returns a builder for a broker with options.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// What to give a client, such as `amqp://guest:guest@127.0.0.1:40123/%2f`.
    pub fn url(&self) -> String {
        format!("amqp://guest:guest@{}/%2f", self.address())
    }

    /// Where it accepts AMQP clients.
    pub fn address(&self) -> SocketAddr {
        self.running.host_stats.listeners[0].address
    }

    /// Where it accepts MQTT clients, if [`Builder::mqtt`] was used.
    pub fn mqtt_address(&self) -> Option<SocketAddr> {
        self.listener(Protocol::Mqtt).map(|it| it.address)
    }

    /// Such as `http://127.0.0.1:40124`, if [`Builder::http`] was used.
    #[cfg(feature = "http")]
    pub fn http_url(&self) -> Option<String> {
        self.listener(Protocol::Http).map(BoundAddress::url)
    }

    fn listener(&self, protocol: Protocol) -> Option<&BoundAddress> {
        self.running.host_stats.listeners.iter().find(|it| it.protocol == protocol)
    }

    /// Moves the clock of TTLs, delays, retries and queue expiry, and not that of heartbeats.
    /// Returns once all that fell due on the way has happened.
    pub fn advance_clock(&self, by: Duration) -> Result<(), Error> {
        self.ask(TestControl::AdvanceClock { by_ms: whole_ms(by) }).map(drop)
    }

    /// Closes every connection, and goes back to what a new broker has, definitions included.
    pub fn reset(&self) -> Result<(), Error> {
        let definitions = self.definitions.clone();
        #[cfg(feature = "http")]
        let definitions =
            self.running.sealer.seal_all(definitions).map_err(|it| Error(it.into()))?;
        self.ask(TestControl::Reset { definitions }).map(drop)
    }

    /// Blocks until `queue` in the vhost `/` has exactly `depth` ready messages, and fails if that
    /// takes longer than `timeout`.
    pub fn wait_for_depth(&self, queue: &str, depth: u64, timeout: Duration) -> Result<(), Error> {
        let (vhost, timeout_ms) = ("/".into(), whole_ms(timeout));
        match self.ask(TestControl::AwaitDepth { vhost, queue: queue.into(), depth, timeout_ms })? {
            Answer::Count(found) if found != depth => Err(Error(anyhow!(
                "after {timeout:?}, queue {queue:?} has {found} ready messages and not {depth}"
            ))),
            _ => Ok(()),
        }
    }

    fn ask(&self, control: TestControl) -> Result<Answer, Error> {
        let outcome = self.running.control.call(Actor::Host, Request::Test(control));
        outcome.map_err(|refusal| Error(refusal.into()))
    }

    /// The core cannot move between threads, so the new thread builds it and reports back.
    fn spawn(plan: Plan) -> anyhow::Result<Self> {
        let definitions = plan.definitions();
        let (sender, started) = mpsc::channel();
        let thread =
            thread::Builder::new().name("leveret".into()).spawn(move || {
                match Node::open(plan).and_then(|mut node| node.prepare().map(|_| node)) {
                    Ok(mut node) => {
                        let (stopper, control) = (node.stopper(), node.control());
                        _ = sender.send(Ok(Running {
                            stopper,
                            control,
                            host_stats: node.host_stats.clone(),
                            #[cfg(feature = "http")]
                            sealer: node.sealer.clone(),
                        }));
                        node.run().unwrap_or_else(|error| panic!("the broker failed: {error:#}"));
                    }
                    Err(error) => _ = sender.send(Err(error)),
                }
            });
        let thread = thread.context("cannot start a thread")?;
        match started.recv().context("the broker panicked").flatten() {
            Ok(running) => Ok(Self { running, thread: Some(thread), definitions }),
            Err(error) => {
                _ = thread.join();
                Err(error)
            }
        }
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        self.running.stopper.stop_at_once();
        // A failure of the broker must fail its test.
        if let Some(Err(cause)) = self.thread.take().map(JoinHandle::join)
            && !thread::panicking()
        {
            panic::resume_unwind(cause);
        }
    }
}

impl fmt::Debug for Broker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Broker").field("address", &self.address()).finish_non_exhaustive()
    }
}

/// This is what `unwrap` shows.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

fn whole_ms(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}
