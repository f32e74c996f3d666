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
use crate::disk::DataDirectory;
use crate::host::FlightControl;
use crate::login::Logins;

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
    pub flight: Option<FlightControl>,
    /// For one at a time, since it keeps in memory what the recorder drops while it is being sent.
    pub recordings: Room,
}
