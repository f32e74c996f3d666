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

use super::tcp_state::{self, Output};

pub(super) const CHECK_INTERVAL_MS: u64 = 10_000;
const MAX_SILENCE_MS: u32 = 110_000;
/// The last probe may still be on its way, and one more may have been lost.
const MIN_UNANSWERED: u8 = 3;

pub(crate) const KEEPALIVE: TcpKeepalive = TcpKeepalive::new()
    .with_time(Duration::from_secs(60))
    .with_interval(Duration::from_secs(10))
    .with_retries(6);

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Peer {
    /// All output is acknowledged, so keep-alive probes watch the peer.
    Idle,
    AwaitingAck,
    Dead,
}

impl Output {
    fn peer(&self) -> Peer {
        if !self.is_pending {
            Peer::Idle
        } else if self.unanswered >= MIN_UNANSWERED && self.silence_ms >= MAX_SILENCE_MS {
            Peer::Dead
        } else {
            Peer::AwaitingAck
        }
    }
}

pub(super) fn configure(tcp: &TcpStream) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    tcp_state::probe_often(tcp);
    SockRef::from(tcp).set_tcp_keepalive(&KEEPALIVE)
}

pub(super) fn check(tcp: &TcpStream) -> Peer {
    tcp_state::output(tcp).map_or(Peer::Idle, |it| it.peer())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_peer_that_leaves_several_probes_unanswered_for_long_is_dead() {
        let peer =
            |unanswered, silence_ms| Output { is_pending: true, unanswered, silence_ms }.peer();
        assert_eq!(peer(9, 110_000), Peer::Dead);
        assert_eq!(peer(8, 60_000), Peer::AwaitingAck);
        // A window that has long been closed, with the next probe on its way.
        assert_eq!(peer(1, 120_000), Peer::AwaitingAck);
    }

    #[cfg(target_os = "linux")]
    #[test]
    fn a_peer_that_does_not_read_is_not_dead() {
        use std::io::Write;

        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let _peer = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let socket = listener.accept().unwrap().0;
        socket.set_nonblocking(true).unwrap();
        let mut tcp = TcpStream::from_std(socket);
        configure(&tcp).unwrap();
        assert_eq!(check(&tcp), Peer::Idle);
        while tcp.write(&[0; 1 << 16]).is_ok() {}
        assert_eq!(check(&tcp), Peer::AwaitingAck);
    }
}
