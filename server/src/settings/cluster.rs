//! The settings of a cluster's member.

use std::net::Ipv6Addr;
use std::path::PathBuf;

use anyhow::{Context, bail, ensure};
use leveret_cluster::{Config, MAX_MEMBERS, check_name};

use crate::cluster::{Options, Secret};
use crate::host::Endpoint;

const CLUSTER: &str = "Cluster";
/// A node has several windows, which the memory limit does not count. Each is at most this part of it.
const WINDOW_DIVISOR: usize = 16;

#[derive(clap::Args)]
#[group(skip)]
pub(super) struct ClusterSettings {
    /// This node's name in its cluster. A member needs all four of these settings
    #[arg(long, help_heading = CLUSTER, value_name = "NAME", value_parser = name)]
    node_name: Option<String>,

    /// Where to accept the other nodes; :PORT is all addresses
    #[arg(long, help_heading = CLUSTER, value_name = "ADDR:PORT")]
    cluster_listen: Option<Endpoint>,

    /// Every node's --cluster-listen as the others reach it, this one's included. The list founds the
    /// cluster, and later only finds it
    #[arg(long, help_heading = CLUSTER, value_name = "HOST:PORT", value_delimiter = ',', value_parser = peer)]
    cluster_peers: Vec<String>,

    /// A file with 32 or more random characters, the same on all nodes, from which the keys of their
    /// traffic are made
    #[arg(long, help_heading = CLUSTER, value_name = "FILE")]
    cluster_secret_file: Option<PathBuf>,
}

impl ClusterSettings {
    /// Reads the secret. `None` is a single node.
    pub fn options(
        &self,
        memory_limit_bytes: usize,
    ) -> anyhow::Result<Option<(Endpoint, Options)>> {
        let Self { node_name, cluster_listen, cluster_peers: peers, cluster_secret_file } = self;
        let (Some(name), Some(endpoint), false, Some(path)) =
            (node_name, cluster_listen, peers.is_empty(), cluster_secret_file)
        else {
            return self.must_be_empty().map(|()| None);
        };
        ensure!(
            endpoint.addresses().all(|it| it.port() != 0),
            "--cluster-listen needs a fixed port, since --cluster-peers must name it"
        );
        ensure!(
            peers.len() <= MAX_MEMBERS,
            "--cluster-peers lists {} nodes, and a cluster has at most {MAX_MEMBERS}",
            peers.len()
        );
        if let Some((_, peer)) = peers.iter().enumerate().find(|(at, it)| peers[..*at].contains(it))
        {
            bail!("--cluster-peers lists {peer} twice");
        }
        let secret = Secret::read(path)
            .with_context(|| format!("cannot use the cluster's secret in {path:?}"))?;
        let mut config = Config::new(name.clone(), peers.clone());
        config.window_bytes = config.window_bytes.min((memory_limit_bytes / WINDOW_DIVISOR) as u64);
        Ok(Some((endpoint.clone(), Options { config, secret })))
    }

    fn must_be_empty(&self) -> anyhow::Result<()> {
        let all = [
            ("--node-name", self.node_name.is_some()),
            ("--cluster-listen", self.cluster_listen.is_some()),
            ("--cluster-peers", !self.cluster_peers.is_empty()),
            ("--cluster-secret-file", self.cluster_secret_file.is_some()),
        ];
        let Some((given, _)) = all.iter().find(|it| it.1) else { return Ok(()) };
        let missing = Vec::from_iter(all.iter().filter(|it| !it.1).map(|it| it.0));
        bail!("{given} is for a member of a cluster, which also needs {}", missing.join(", "))
    }
}

fn name(text: &str) -> Result<String, String> {
    check_name(text.trim()).map(|()| text.trim().into()).map_err(|it| it.to_string())
}

/// The name is not looked up, since it need not exist before that node has started.
fn peer(text: &str) -> Result<String, String> {
    let is_host = |host: &str| match host.strip_prefix('[').and_then(|it| it.strip_suffix(']')) {
        Some(address) => address.parse::<Ipv6Addr>().is_ok(),
        None => {
            let is_plain =
                host.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_.".contains(&it));
            is_plain && (1..=255).contains(&host.len())
        }
    };
    match text.trim().rsplit_once(':') {
        Some((host, port)) if is_host(host) && port.parse::<u16>().is_ok_and(|it| it > 0) => {
            Ok(text.trim().into())
        }
        _ => Err("give a host and a port, such as node-1:5680, 10.0.0.1:5680 or [::1]:5680".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn peer_is_a_host_and_a_port() {
        for text in [" a-1.example:5680", "10.0.0.1:1", "[::1]:5680"] {
            assert_eq!(peer(text).as_deref(), Ok(text.trim()));
        }
        for text in ["", "a", "a:", ":5680", "a:0", "a:65536", "::1:5680", "amqp://a:1", "a b:1"] {
            assert!(peer(text).is_err(), "{text:?}");
        }
    }
}
