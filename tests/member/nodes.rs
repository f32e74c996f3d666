//! Three nodes on loopback.

use std::cell::Cell;
use std::net::Ipv4Addr;
use std::process::{self, Command};
use std::sync::atomic::{AtomicU8, Ordering};
use std::{fs, ops};

use serde_json::Value;
use tempfile::TempDir;

use crate::harness::{Data, Server, leveret, wait_until};
use crate::http::Api;

pub const NAMES: [&str; 3] = ["a", "b", "c"];
pub const SECRET: &str = "0123456789abcdef0123456789abcdef";
/// Below the ports that the system picks.
const FIRST_PORT: usize = 25_680;

static CLUSTERS: AtomicU8 = AtomicU8::new(1);

/// Index it for a node that is running.
pub struct Nodes {
    // First, so that they are killed before their directories go.
    servers: [Option<Server>; 3],
    pub data: [Data; 3],
    pub files: TempDir,
    peers: [String; 3],
    args: Vec<String>,
}

impl Nodes {
    /// None is running yet.
    pub fn planned(args: &[&str]) -> Self {
        // The ports must be known beforehand, so each cluster has a loopback address of its own.
        let [.., high, low] = process::id().to_be_bytes();
        let ip = Ipv4Addr::new(127, high, low, CLUSTERS.fetch_add(1, Ordering::Relaxed));
        let nodes = Self {
            servers: Default::default(),
            data: Default::default(),
            files: TempDir::new().unwrap(),
            peers: [0, 1, 2].map(|node| format!("{ip}:{}", FIRST_PORT + node)),
            args: args.iter().map(|it| it.to_string()).collect(),
        };
        // As three different editors would save it.
        nodes.set_secret(0, SECRET);
        nodes.set_secret(1, &format!("{SECRET}\n"));
        nodes.set_secret(2, &format!("\u{feff}{SECRET} \r\n"));
        nodes
    }

    pub fn running(args: &[&str]) -> Self {
        let mut nodes = Self::planned(args);
        nodes.start_all();
        nodes
    }

    pub fn set_secret(&self, node: usize, text: &str) {
        fs::write(self.files.path().join(NAMES[node]), text).unwrap();
    }

    pub fn command(&self, node: usize) -> Command {
        let mut command = leveret(&self.data[node].serve_args());
        command.args(["--node-name", NAMES[node], "--cluster-listen", &self.peers[node]]);
        command.args(["--cluster-peers", &self.peers.join(",")]).args(&self.args);
        command.arg("--cluster-secret-file").arg(self.files.path().join(NAMES[node]));
        command
    }

    pub fn start(&mut self, node: usize) {
        self.servers[node] = Some(Server::spawn(&mut self.command(node)));
    }

    pub fn start_all(&mut self) {
        (0..NAMES.len()).for_each(|node| self.start(node));
    }

    /// Dropping what this returns kills the node.
    pub fn take(&mut self, node: usize) -> Server {
        self.servers[node].take().unwrap()
    }

    pub fn status(&self, node: usize) -> Value {
        Api::no_one(&self[node]).get("cluster")
    }

    pub fn is_ready(&self, node: usize) -> bool {
        let request = "GET /api/health/checks/ready-to-serve-clients";
        Api::no_one(&self[node]).send(request, "").status == 200
    }

    /// Waits until the running nodes are ready and agree on one of them. Returns it, and the others.
    pub fn settled(&self) -> [usize; 3] {
        let running = Vec::from_iter((0..NAMES.len()).filter(|&it| self.servers[it].is_some()));
        let leader = Cell::new(None);
        wait_until("the nodes agree on a leader", || {
            let all = Vec::from_iter(running.iter().map(|&it| self.status(it)));
            let leads = |node: &usize| all.iter().all(|it| it["leader"] == NAMES[*node]);
            leader.set(running.iter().copied().find(leads));
            let has_all = |status: &Value| {
                running.iter().all(|&it| status["members"][it]["caught_up"] == true)
            };
            leader.get().is_some()
                && all.iter().all(has_all)
                && running.iter().all(|&it| self.is_ready(it))
        });
        [0, 1, 2].map(|step| (leader.get().unwrap() + step) % NAMES.len())
    }
}

impl ops::Index<usize> for Nodes {
    type Output = Server;

    fn index(&self, node: usize) -> &Server {
        self.servers[node].as_ref().unwrap()
    }
}
