//! The numbers by which the core and its host refer to connections and requests.

use serde::{Deserialize, Serialize};

/// Names one connection. The host picks the number and never uses it twice.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ConnectionId(pub u64);

impl ConnectionId {
    /// A broker that runs links keeps the numbers from this one on for their sessions within it.
    #[doc(hidden)]
    pub const FIRST_LOCAL: Self = Self(1 << 52);
}

/// Pairs an [`Input::Disk`](crate::Input::Disk) with its [`Action::Disk`](crate::Action::Disk).
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RequestId(pub u64);
