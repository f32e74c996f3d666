//! The state of the HTTP thread.

#[cfg(feature = "tls")]
use std::sync::Arc;

use leveret_core::manage::Definition;
use tokio::sync::Semaphore;

use super::answers::Answers;
use super::core_handle::CoreHandle;
use super::node_info::NodeInfo;
use super::samples::Samples;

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
    pub max_message_bytes: usize,
    pub initial_definitions: Vec<Definition>,
}
