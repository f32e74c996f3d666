//! The host of a cluster's [`Node`](leveret_cluster::Node): its links, its disk, and the way from
//! any member to the leader's broker.
//!
//! | thread | job |
//! | --- | --- |
//! | `cluster` | [Drives the node](driver), and reads and writes its links. Nothing here waits or takes long, so no heartbeat is late. |
//! | `peers` | Looks up names, connects, [accepts other nodes](port), and does those handshakes. |
//! | `door` | [Accepts AMQP and MQTT clients](door). It hands their sockets to this node's broker, or [relays](relay) them to the leader. |
//! | main | Runs a broker for each [`Start`]. |

mod complaints;
mod door;
mod driver;
mod handle;
mod inbox;
mod link;
mod links;
mod listening;
mod port;
mod preamble;
mod recorded;
mod relay;
mod route;
mod run;
mod secret;
mod transport;

use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{io, panic};

use leveret_cluster::{Config, Failure};

pub(crate) use self::door::{Door, DoorOptions};
use self::driver::{Driver, DriverOptions};
pub(crate) use self::handle::{Cluster, Destination, MAX_HTTP_WAIT, Upstream};
use self::inbox::Inbox;
pub(crate) use self::port::HttpStreams;
pub(crate) use self::relay::Relay;
pub(crate) use self::run::{RunHandle, Start};
pub(crate) use self::secret::Secret;
pub(crate) use self::transport::Purpose;
use self::transport::Transport;
use crate::disk::DataDirectory;
pub(crate) use crate::host::Origin;
use crate::host::{Listener, RecordingOptions};
use crate::host_stats::HostStats;
use crate::task_thread::TaskThread;

/// For links and for handshakes on the cluster's port.
pub(crate) const MAX_DESCRIPTORS: u64 = 64 + port::MAX_HANDSHAKES as u64;

const IDLE_INTERVAL: Duration = Duration::from_secs(10);

pub(crate) struct Options {
    pub config: Config,
    pub secret: Secret,
}

/// A running node, as the main thread sees it.
pub(crate) struct Member {
    pub cluster: Cluster,
    runs: mpsc::Receiver<Start>,
    log_read: mpsc::Receiver<()>,
    driver: JoinHandle<Result<(), Failure>>,
    _peers: TaskThread,
}

impl Member {
    /// Also returns the HTTP connections that followers pass on.
    pub fn start(
        Options { config, secret }: Options,
        listeners: Vec<Listener>,
        directory: &Arc<DataDirectory>,
        host_stats: &Arc<HostStats>,
        recording: Option<&RecordingOptions>,
    ) -> io::Result<(Self, HttpStreams)> {
        let (inbox, mailbox) = Inbox::new()?;
        let cluster = Cluster::new(&config.name, inbox, Transport::new(&secret));
        let peers = TaskThread::start("peers")?;
        let http_streams = port::open(listeners, &cluster, peers.handle())?;
        let ((starts, runs), (on_log_read, log_read)) = (mpsc::channel(), mpsc::channel());
        let driver = Driver::new(DriverOptions {
            config,
            cluster: cluster.clone(),
            mailbox,
            dialing: peers.handle().clone(),
            directory,
            host_stats,
            recording,
            starts,
            on_log_read,
        })?;
        let driver = thread::Builder::new().name("cluster".into()).spawn(|| driver.run())?;
        Ok((Self { cluster, runs, log_read, driver, _peers: peers }, http_streams))
    }

    /// Waits until the node has read its log. Says `false` if it has ended first.
    pub fn await_log(&self) -> bool {
        self.log_read.recv().is_ok()
    }

    /// Waits until this node leads, and calls `meanwhile` now and then. `None` means that it has ended.
    pub fn next_run(&self, meanwhile: fn()) -> Option<Start> {
        loop {
            match self.runs.recv_timeout(IDLE_INTERVAL) {
                Err(mpsc::RecvTimeoutError::Timeout) => meanwhile(),
                outcome => return outcome.ok(),
            }
        }
    }

    /// Says why the node has ended.
    pub fn finish(self) -> Result<(), Failure> {
        self.driver.join().unwrap_or_else(|cause| panic::resume_unwind(cause))
    }
}
