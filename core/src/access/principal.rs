//! On whose behalf the engine acts.

use alloc::rc::Rc;

use super::grant::Grant;
use crate::host::ConnectionId;
use crate::ids::VhostId;

/// A user in one vhost, whatever the protocol. The default may do nothing.
#[derive(Debug, Clone, Default)]
pub(crate) struct Principal {
    pub vhost: VhostId,
    /// It is replaced when permissions change.
    pub grant: Rc<Grant>,
    /// The connection whose exclusive queues it may use. A management request has none.
    pub connection: Option<ConnectionId>,
    /// A vhost's limit on queues binds clients. It must not keep a broker from loading its
    /// definitions.
    pub ignores_queue_limit: bool,
}

impl Principal {
    pub fn new(vhost: VhostId, grant: Rc<Grant>, connection: Option<ConnectionId>) -> Self {
        Self { vhost, grant, connection, ignores_queue_limit: false }
    }

    /// Empty for the host.
    pub fn user(&self) -> &str {
        &self.grant.user
    }
}
