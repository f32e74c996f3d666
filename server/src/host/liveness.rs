//! Finding a peer whose machine has gone, within two minutes and without heartbeats.
//!
//! Keep-alive probes do that for an idle connection. Linux sends none while output is pending, and
//! retransmits for a quarter of an hour instead. `TCP_USER_TIMEOUT` would shorten that, but it also
//! closes a live consumer that reads nothing for as long. So the host asks the kernel when a peer
//! that owes an acknowledgement last sent one, which a live machine does even with a closed window.

use std::io;
use std::time::Duration;

use mio::net::TcpStream;
use socket2::{SockRef, TcpKeepalive};

pub(super) const CHECK_INTERVAL_MS: u64 = 10_000;
const MAX_SILENCE_MS: u32 = 110_000;
/// The last may still be on its way, and one more may have been lost.
const MIN_UNANSWERED: u8 = 3;

const KEEPALIVE: TcpKeepalive = TcpKeepalive::new()
    .with_time(Duration::from_secs(60))
    .with_interval(Duration::from_secs(10))
    .with_retries(6);

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Peer {
    /// Keep-alive probes watch it.
    OwesNothing,
    Awaited,
    Dead,
}

/// What the kernel knows of a connection's output.
struct Output {
    is_pending: bool,
    /// Retransmissions, or probes of a closed window, since the last acknowledgement.
    unanswered: u8,
    silence_ms: u32,
}

impl Output {
    fn judge(&self) -> Peer {
        if !self.is_pending {
            Peer::OwesNothing
        } else if self.unanswered >= MIN_UNANSWERED && self.silence_ms >= MAX_SILENCE_MS {
            Peer::Dead
        } else {
            Peer::Awaited
        }
    }
}

pub(super) fn configure(tcp: &TcpStream) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    linux::probe_often(tcp);
    SockRef::from(tcp).set_tcp_keepalive(&KEEPALIVE)
}

pub(super) fn check(tcp: &TcpStream) -> Peer {
    output(tcp).map_or(Peer::OwesNothing, |it| it.judge())
}

#[cfg(target_os = "linux")]
use linux::output;

#[cfg(not(target_os = "linux"))]
fn output(_: &TcpStream) -> Option<Output> {
    None
}

#[cfg(target_os = "linux")]
mod linux {
    use std::mem;
    use std::os::fd::AsRawFd;

    use libc::{IPPROTO_TCP, c_int, socklen_t};
    use mio::net::TcpStream;

    use super::Output;

    const TCP_RTO_MAX_MS: c_int = 44;
    const MAX_PROBE_INTERVAL_MS: c_int = 20_000;

    /// Probes of a closed window otherwise come up to two minutes apart. A kernel before 6.15
    /// refuses this option, and takes that much longer to show that three went unanswered.
    pub(super) fn probe_often(tcp: &TcpStream) {
        let (value, size) = (MAX_PROBE_INTERVAL_MS, size_of::<c_int>() as socklen_t);
        let value = (&raw const value).cast();
        // SAFETY: the socket is open, and `value` points to `size` bytes.
        unsafe { libc::setsockopt(tcp.as_raw_fd(), IPPROTO_TCP, TCP_RTO_MAX_MS, value, size) };
    }

    pub(super) fn output(tcp: &TcpStream) -> Option<Output> {
        // SAFETY: it consists of integers.
        let mut info: libc::tcp_info = unsafe { mem::zeroed() };
        let mut size = size_of::<libc::tcp_info>() as socklen_t;
        let (socket, mut pending_bytes): (_, c_int) = (tcp.as_raw_fd(), 0);
        // SAFETY: the socket is open, and each pointer leads to as much as its call writes.
        let is_known = unsafe {
            let info = (&raw mut info).cast();
            libc::getsockopt(socket, IPPROTO_TCP, libc::TCP_INFO, info, &raw mut size) == 0
                && libc::ioctl(socket, libc::TIOCOUTQ, &raw mut pending_bytes) == 0
        };
        is_known.then_some(Output {
            is_pending: pending_bytes > 0,
            unanswered: info.tcpi_retransmits.max(info.tcpi_probes),
            silence_ms: info.tcpi_last_ack_recv,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_peer_that_leaves_several_probes_unanswered_for_long_is_dead() {
        let judge =
            |unanswered, silence_ms| Output { is_pending: true, unanswered, silence_ms }.judge();
        assert_eq!(judge(9, 110_000), Peer::Dead);
        assert_eq!(judge(8, 60_000), Peer::Awaited);
        // A window that has long been closed, with the next probe on its way.
        assert_eq!(judge(1, 120_000), Peer::Awaited);
    }

    #[cfg(target_os = "linux")]
    #[test]
    fn a_peer_that_does_not_read_is_awaited() {
        use std::io::Write;

        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let _peer = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let socket = listener.accept().unwrap().0;
        socket.set_nonblocking(true).unwrap();
        let mut tcp = TcpStream::from_std(socket);
        configure(&tcp).unwrap();
        assert_eq!(check(&tcp), Peer::OwesNothing);
        while tcp.write(&[0; 1 << 16]).is_ok() {}
        assert_eq!(check(&tcp), Peer::Awaited);
    }
}
