//! The names that the API gives to this process, to the other members and to connections.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::http::StatusCode;
use leveret_core::ConnectionId;

use super::error::{Error, Result};
#[cfg(feature = "cluster")]
use crate::cluster::RunHandle;
use crate::host_stats::HostStats;

pub(super) struct NodeInfo {
    pub name: String,
    /// Clients choose their behaviour by it.
    pub rabbitmq_version: String,
    pub host_stats: Arc<HostStats>,
    /// Given if this node leads a cluster.
    #[cfg(feature = "cluster")]
    pub run: Option<RunHandle>,
}

/// A single node is the only member of its cluster.
pub(super) struct Member {
    pub name: String,
    pub is_up: bool,
    pub is_caught_up: bool,
    pub is_voter: bool,
    pub free_bytes: Option<u64>,
}

impl NodeInfo {
    pub fn new(host_stats: Arc<HostStats>, rabbitmq_version: String) -> Self {
        Self {
            name: host_stats.node_name(),
            rabbitmq_version,
            host_stats,
            #[cfg(feature = "cluster")]
            run: None,
        }
    }

    #[cfg(feature = "cluster")]
    pub fn leading(self, run: Option<RunHandle>) -> Self {
        Self { name: run.as_ref().map_or(self.name, |it| it.cluster.status().name), run, ..self }
    }

    /// In the order of their names.
    pub fn members(&self) -> Vec<Member> {
        #[cfg(feature = "cluster")]
        if let Some(run) = &self.run {
            let members = run.cluster.status().members.into_iter().map(|it| Member {
                name: it.name,
                is_up: it.is_up,
                is_caught_up: it.is_caught_up,
                is_voter: it.role != leveret_cluster::Role::Learner,
                free_bytes: it.free_bytes,
            });
            return members.collect();
        }
        let name = self.name.clone();
        vec![Member { name, is_up: true, is_caught_up: true, is_voter: true, free_bytes: None }]
    }

    pub fn followers(&self) -> impl Iterator<Item = Member> {
        self.members().into_iter().filter(|it| it.name != self.name)
    }

    pub fn term(&self) -> u64 {
        #[cfg(feature = "cluster")]
        if let Some(run) = &self.run {
            return run.cluster.status().term;
        }
        1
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
        let (followers, own) = (Vec::from_iter(self.followers()), &self.name);
        let reason = if followers.is_empty() {
            format!("no node '{name}'; the only one is '{own}'")
        } else if followers.iter().any(|it| it.name == name) {
            format!("the node '{name}' has no broker; that runs on the leader, '{own}'")
        } else {
            format!("no node '{name}'; the leader is '{own}'")
        };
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
