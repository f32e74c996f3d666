//! What the host knows about itself and the core does not, for other threads to read.
//!
//! The loop writes here when a connection opens or closes and a disk thread around a request,
//! never for a message.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use leveret_core::manage::Fault;
use leveret_core::{ConnectionId, Input};

use crate::audit::AuditLog;

/// The upper bounds of the histogram's buckets.
const SYNC_BOUNDS_US: [u64; 14] = [
    100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000,
    1_000_000, 5_000_000,
];

#[derive(Debug)]
pub(crate) struct HostStats {
    started: Instant,
    pub listeners: Vec<BoundAddress>,
    /// `None` for a broker that runs in memory.
    pub data_dir: Option<PathBuf>,
    /// The most AMQP and MQTT connections that the limit on open files allows.
    pub max_connections: usize,
    pub audit: AuditLog,
    /// New AMQP and MQTT clients are turned away.
    is_draining: AtomicBool,
    max_message_bytes: AtomicUsize,
    sockets: Mutex<HashMap<ConnectionId, SocketInfo>>,
    syncs: Mutex<Histogram>,
    /// When each disk thread began the request that it is carrying out.
    disk_requests: Mutex<HashMap<ThreadId, Instant>>,
    faults: Mutex<BTreeMap<Fault, u64>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct BoundAddress {
    pub protocol: Protocol,
    pub address: SocketAddr,
}

impl BoundAddress {
    /// How a client on this machine gets here.
    pub fn url(&self) -> String {
        let ip = match self.address.ip() {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
            ip => ip,
        };
        format!("{}://{}", self.protocol.scheme(), SocketAddr::new(ip, self.address.port()))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Protocol {
    Amqp,
    Amqps,
    Mqtt,
    Mqtts,
    Http,
    Https,
    /// HTTP with only the metrics, and no login.
    Metrics,
    /// For the other nodes of a cluster.
    Cluster,
}

impl Protocol {
    pub fn is_http(self) -> bool {
        matches!(self, Self::Http | Self::Https | Self::Metrics)
    }

    /// Whether it has TLS with the broker's certificate.
    pub fn has_tls(self) -> bool {
        matches!(self, Self::Amqps | Self::Mqtts | Self::Https)
    }

    /// `None` unless its clients are the core's.
    pub fn dialect(self) -> Option<Dialect> {
        match self {
            Self::Amqp | Self::Amqps => Some(Dialect::Amqp),
            Self::Mqtt | Self::Mqtts => Some(Dialect::Mqtt),
            Self::Http | Self::Https | Self::Metrics | Self::Cluster => None,
        }
    }

    /// Whether clients log in with it.
    pub fn has_logins(self) -> bool {
        !matches!(self, Self::Metrics | Self::Cluster)
    }

    pub fn name(self) -> &'static str {
        if self == Self::Metrics { "metrics" } else { self.scheme() }
    }

    pub fn scheme(self) -> &'static str {
        match self {
            Self::Amqp => "amqp",
            Self::Amqps => "amqps",
            Self::Mqtt => "mqtt",
            Self::Mqtts => "mqtts",
            Self::Http | Self::Metrics => "http",
            Self::Https => "https",
            Self::Cluster => "cluster",
        }
    }
}

/// What a client speaks to the core, whatever carries its bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[cfg_attr(feature = "http", derive(serde::Serialize, serde::Deserialize))]
pub(crate) enum Dialect {
    Amqp,
    Mqtt,
}

impl Dialect {
    /// Tells the core of such a client.
    pub fn opened(self, connection: ConnectionId, peer: SocketAddr) -> Input<'static> {
        match self {
            Self::Amqp => Input::Opened { connection, peer },
            Self::Mqtt => Input::MqttOpened { connection, peer },
        }
    }
}

/// The host's end of one client's connection.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct SocketInfo {
    pub local: SocketAddr,
    pub tls: Option<Box<TlsDetails>>,
    /// The follower that passes the client on. The other fields are then about that one's socket.
    pub via: Option<Box<str>>,
    pub is_websocket: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
#[cfg_attr(feature = "http", derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct TlsDetails {
    /// `tlsv1.2` or `tlsv1.3`.
    pub protocol: Cow<'static, str>,
    /// Such as `TLS13_AES_256_GCM_SHA384`.
    pub cipher: Cow<'static, str>,
    /// Of the client's certificate, as RabbitMQ writes names.
    pub peer_subject: Option<String>,
    pub peer_issuer: Option<String>,
}

/// How long syncs of files have taken.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Histogram {
    within_bound: [u64; SYNC_BOUNDS_US.len()],
    pub count: u64,
    pub sum: Duration,
}

impl Histogram {
    /// Each bound, rising, with the count of all that took no longer.
    pub fn buckets(&self) -> impl Iterator<Item = (Duration, u64)> {
        SYNC_BOUNDS_US.map(Duration::from_micros).into_iter().zip(self.within_bound)
    }

    fn add(&mut self, took: Duration) {
        self.count += 1;
        self.sum += took;
        for (count, bound_us) in self.within_bound.iter_mut().zip(SYNC_BOUNDS_US) {
            *count += u64::from(took <= Duration::from_micros(bound_us));
        }
    }
}

impl HostStats {
    pub fn new(
        listeners: Vec<BoundAddress>,
        data_dir: Option<PathBuf>,
        max_connections: usize,
    ) -> Self {
        Self {
            started: Instant::now(),
            listeners,
            data_dir,
            max_connections,
            audit: AuditLog::default(),
            is_draining: AtomicBool::new(false),
            max_message_bytes: AtomicUsize::new(0),
            sockets: Mutex::default(),
            syncs: Mutex::default(),
            disk_requests: Mutex::default(),
            faults: Mutex::default(),
        }
    }

    pub fn uptime(&self) -> Duration {
        self.started.elapsed()
    }

    /// As the API names a single node.
    #[cfg(feature = "http")]
    pub fn node_name(&self) -> String {
        format!("leveret@{}", sysinfo::System::host_name().unwrap_or_else(|_| "localhost".into()))
    }

    pub fn is_draining(&self) -> bool {
        self.is_draining.load(Ordering::Relaxed)
    }

    /// Says whether it was.
    pub fn set_draining(&self, is_draining: bool) -> bool {
        self.is_draining.swap(is_draining, Ordering::Relaxed)
    }

    /// As the core has it.
    pub fn max_message_bytes(&self) -> usize {
        self.max_message_bytes.load(Ordering::Relaxed)
    }

    pub fn set_max_message_bytes(&self, bytes: usize) {
        self.max_message_bytes.store(bytes, Ordering::Relaxed);
    }

    pub fn socket_info(&self, connection: ConnectionId) -> Option<SocketInfo> {
        lock(&self.sockets).get(&connection).cloned()
    }

    pub fn connections(&self) -> usize {
        lock(&self.sockets).len()
    }

    /// Those that this follower passes on.
    pub fn connections_via(&self, name: &str) -> Vec<ConnectionId> {
        let sockets = lock(&self.sockets);
        sockets.iter().filter(|(_, it)| it.via.as_deref() == Some(name)).map(|it| *it.0).collect()
    }

    /// Forgets what held only for a broker that has gone.
    pub fn note_broker_ended(&self) {
        *lock(&self.sockets) = HashMap::new();
        self.set_draining(false);
    }

    /// Of the whole process. This lists them, so it takes as long as there are many.
    pub fn descriptors_used(&self) -> Option<usize> {
        // The listing has a descriptor of its own.
        fs::read_dir("/dev/fd").ok().map(|entries| entries.count().saturating_sub(1))
    }

    #[cfg(feature = "http")]
    pub fn descriptor_limit(&self) -> Option<u64> {
        rlimit::Resource::NOFILE.get_soft().ok()
    }

    pub fn syncs(&self) -> Histogram {
        lock(&self.syncs).clone()
    }

    /// How often each fault has been injected.
    pub fn faults(&self) -> BTreeMap<Fault, u64> {
        lock(&self.faults).clone()
    }

    pub fn note_fault(&self, fault: Fault) {
        *lock(&self.faults).entry(fault).or_default() += 1;
    }

    pub fn note_opened(&self, connection: ConnectionId, socket_info: SocketInfo) {
        lock(&self.sockets).insert(connection, socket_info);
    }

    pub fn note_closed(&self, connection: ConnectionId) {
        lock(&self.sockets).remove(&connection);
    }

    /// How long the oldest disk request that is under way has taken so far.
    pub fn longest_disk_request(&self) -> Duration {
        lock(&self.disk_requests).values().map(Instant::elapsed).max().unwrap_or_default()
    }

    /// Notes that this thread is at a disk request for as long as `carry_out` runs.
    pub fn during_disk_request<T>(&self, carry_out: impl FnOnce() -> T) -> T {
        let thread = thread::current().id();
        lock(&self.disk_requests).insert(thread, Instant::now());
        let outcome = carry_out();
        lock(&self.disk_requests).remove(&thread);
        outcome
    }

    pub fn note_sync(&self, took: Duration) {
        lock(&self.syncs).add(took);
    }
}

/// No update here can be left half done, so a panic elsewhere spoils nothing.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buckets_count_all_that_took_no_longer() {
        let mut histogram = Histogram::default();
        for us in [100, 101, 9_000_000] {
            histogram.add(Duration::from_micros(us));
        }
        let counts: Vec<u64> = histogram.buckets().map(|(_, count)| count).collect();
        assert_eq!((counts[0], counts[1], counts[13], histogram.count), (1, 2, 2, 3));
    }
}
