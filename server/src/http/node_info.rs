//! The names that the API gives to this process and to its connections.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::http::StatusCode;
use leveret_core::ConnectionId;

use super::error::{Error, Result};
use crate::host_stats::HostStats;

pub(super) struct NodeInfo {
    pub name: String,
    /// Clients choose their behaviour by it.
    pub rabbitmq_version: String,
    pub host_stats: Arc<HostStats>,
}

impl NodeInfo {
    pub fn new(host_stats: Arc<HostStats>, rabbitmq_version: String) -> Self {
        let host = sysinfo::System::host_name().unwrap_or_else(|_| "localhost".into());
        Self { name: format!("leveret@{host}"), rabbitmq_version, host_stats }
    }

    /// Checks a name from a path. Nagios's checks and others do not ask for the name, but put
    /// `rabbit@` before the host that they were given, up to its first dot.
    pub fn must_be(&self, name: &str) -> Result<()> {
        let own_host = self.name.trim_start_matches("leveret@");
        let short = own_host.split('.').next().unwrap_or_default();
        let is_own = |host: &str| [own_host, short, "localhost", "127"].contains(&host);
        if name == self.name || name.strip_prefix("rabbit@").is_some_and(is_own) {
            return Ok(());
        }
        let reason = format!("no node '{name}'; the only one is '{}'", self.name);
        Err(Error::new(StatusCode::NOT_FOUND, reason))
    }

    /// It lacks its second half if the connection has just closed.
    pub fn connection_name(&self, connection: ConnectionId, peer: SocketAddr) -> String {
        match self.host_stats.socket_info(connection) {
            Some(socket_info) => format!("{peer} -> {}", socket_info.local),
            None => peer.to_string(),
        }
    }
}
