//! From what the user gave `--listen` to bound sockets.

use std::collections::BTreeSet;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::str::FromStr;

use mio::net::TcpListener;
use socket2::{Domain, Socket, Type};

use crate::host_stats::Protocol;

/// Room for a whole fleet reconnecting at once. The kernel lowers it to `somaxconn`.
const BACKLOG: i32 = 65_535;

/// The addresses that one `HOST:PORT` stands for, IPv4 first.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Endpoint(BTreeSet<SocketAddr>);

impl Endpoint {
    /// A port of 127.0.0.1 that the system picks.
    pub fn free() -> Self {
        Self([(Ipv4Addr::LOCALHOST, 0).into()].into())
    }

    pub fn addresses(&self) -> impl Iterator<Item = SocketAddr> + use<> {
        self.0.clone().into_iter()
    }

    pub fn loopback(port: u16) -> Self {
        Self([(Ipv4Addr::LOCALHOST, port).into(), (Ipv6Addr::LOCALHOST, port).into()].into())
    }

    pub fn all_interfaces(port: u16) -> Self {
        Self([(Ipv4Addr::UNSPECIFIED, port).into(), (Ipv6Addr::UNSPECIFIED, port).into()].into())
    }

    /// Binds every address. Once one is bound, IPv6 addresses that the machine lacks are skipped.
    pub fn bind(&self, protocol: Protocol) -> Result<Vec<Listener>, BindError> {
        let mut listeners = Vec::new();
        for mut address in self.addresses() {
            // A free port is the same for all of them.
            address.set_port(listeners.first().map_or(address, |it: &Listener| it.address).port());
            match Listener::bind(address, protocol) {
                Ok(listener) => listeners.push(listener),
                Err(cause) if address.is_ipv6() && !listeners.is_empty() && is_absent(&cause) => {}
                Err(cause) => return Err(BindError { address, protocol, cause }),
            }
        }
        Ok(listeners)
    }
}

/// Whether the machine lacks the address, or its whole family.
fn is_absent(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EADDRNOTAVAIL | libc::EAFNOSUPPORT))
}

impl FromStr for Endpoint {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Some(Ok(port)) = text.trim().strip_prefix(':').map(str::parse) {
            return Ok(Self::all_interfaces(port));
        }
        match text.trim().to_socket_addrs() {
            Ok(addresses) => Ok(Self(addresses.collect())),
            Err(error) => Err(format!(
                "{error}; give an address and a port, such as 127.0.0.1:5672 or [::1]:5672, or :5672 for all addresses"
            )),
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address}: {}", explain(.cause, *.protocol))]
pub(crate) struct BindError {
    address: SocketAddr,
    protocol: Protocol,
    cause: io::Error,
}

fn explain(cause: &io::Error, protocol: Protocol) -> String {
    let problem = match cause.kind() {
        io::ErrorKind::AddrInUse => "the port is in use; stop the program that has it, or",
        io::ErrorKind::PermissionDenied => "permission denied; grant the right to this port, or",
        _ if is_absent(cause) => "this machine has no such address;",
        _ => return cause.to_string(),
    };
    let flag = match protocol {
        Protocol::Amqp => "--listen",
        Protocol::Amqps => "--tls-listen",
        Protocol::Mqtt => "--mqtt-listen",
        Protocol::Mqtts => "--mqtt-tls-listen",
        Protocol::Http => "--http-listen",
        Protocol::Https => "--https-listen",
        Protocol::Metrics => "--metrics-listen",
        Protocol::Cluster => "--cluster-listen",
    };
    format!("{problem} choose another with {flag} ADDR:PORT")
}

/// A socket on which clients can already connect.
pub(crate) struct Listener {
    pub(super) socket: TcpListener,
    /// With the real port, if port 0 was asked for.
    pub address: SocketAddr,
    pub protocol: Protocol,
}

impl Listener {
    fn bind(address: SocketAddr, protocol: Protocol) -> io::Result<Self> {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        // A restart must not wait for the last run's connections to leave TIME_WAIT.
        socket.set_reuse_address(true)?;
        if address.is_ipv6() {
            // Otherwise `[::]` takes the port of `0.0.0.0` too, on some systems only.
            socket.set_only_v6(true)?;
        }
        socket.set_nonblocking(true)?;
        socket.bind(&address.into())?;
        socket.listen(BACKLOG)?;
        let socket = TcpListener::from_std(socket.into());
        Ok(Self { address: socket.local_addr()?, protocol, socket })
    }

    /// It stays non-blocking.
    pub fn into_std(self) -> std::net::TcpListener {
        self.socket.into()
    }
}
