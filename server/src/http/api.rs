//! The state of the HTTP thread.

use std::sync::Arc;

use leveret_core::manage::Definition;
use tokio::sync::Semaphore;

use super::answers::Answers;
use super::core_handle::CoreHandle;
use super::node_info::NodeInfo;
use super::room::Room;
use super::samples::Samples;
use super::task_slot::TaskSlot;
use crate::control::Control;
use crate::disk::DataDirectory;
use crate::host::FlightControl;
use crate::host_stats::HostStats;
use crate::links::Sealer;
use crate::login::Logins;

/// How many large bodies of requests may be in memory. Further ones wait unread.
const LARGE_BODIES_AT_ONCE: usize = 2;

pub(crate) struct Options {
    /// For the health check of its certificate.
    #[cfg(feature = "tls")]
    pub tls: Option<Arc<crate::tls::Tls>>,
    /// Users who may log in only from this machine.
    pub loopback_users: Vec<String>,
    pub logins: Logins,
    /// What a backup copies.
    pub directory: Option<Arc<DataDirectory>>,
    /// Answers that are being sent may take a share of this.
    pub memory_limit_bytes: usize,
    /// The version of RabbitMQ that the broker says it is.
    pub reported_version: String,
    /// What the test control `reset` goes back to.
    pub definitions: Vec<Definition>,
    pub sealer: Arc<Sealer>,
    /// `None` if the flight recorder is off.
    pub flight: Option<FlightControl>,
    /// Given if the broker is that of a cluster's leader.
    #[cfg(feature = "cluster")]
    pub run: Option<crate::cluster::RunHandle>,
}

/// What all requests share.
pub(super) struct Api {
    pub core: CoreHandle,
    pub node: NodeInfo,
    #[cfg(feature = "tls")]
    pub tls: Option<Arc<crate::tls::Tls>>,
    pub samples: Samples,
    pub answers: Answers,
    pub large_bodies: Semaphore,
    pub loopback_users: Vec<String>,
    pub logins: Logins,
    pub directory: Option<Arc<DataDirectory>>,
    /// What closes the connections during a drain.
    pub drain: TaskSlot,
    pub initial_definitions: Vec<Definition>,
    pub sealer: Arc<Sealer>,
    pub flight: Option<FlightControl>,
    /// For one at a time, since it keeps in memory what the recorder drops while it is being sent.
    pub recordings: Room,
}

impl Api {
    pub fn new(options: Options, control: Control, host_stats: Arc<HostStats>) -> Arc<Self> {
        let node = NodeInfo::new(host_stats, options.reported_version);
        #[cfg(feature = "cluster")]
        let node = node.leading(options.run);
        Arc::new(Self {
            core: CoreHandle::new(control),
            node,
            #[cfg(feature = "tls")]
            tls: options.tls,
            samples: Samples::new(options.memory_limit_bytes),
            answers: Answers::new(options.memory_limit_bytes),
            large_bodies: Semaphore::new(LARGE_BODIES_AT_ONCE),
            loopback_users: options.loopback_users,
            logins: options.logins,
            directory: options.directory,
            drain: Default::default(),
            initial_definitions: options.definitions,
            sealer: options.sealer,
            flight: options.flight,
            recordings: Room::new(1),
        })
    }
}
