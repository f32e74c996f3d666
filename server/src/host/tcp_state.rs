//! What the kernel knows of a socket's output. Only Linux tells.

#[cfg(target_os = "linux")]
use std::{mem, os::fd::AsRawFd};

#[cfg(target_os = "linux")]
use libc::{IPPROTO_TCP, c_int, socklen_t};
use mio::net::TcpStream;

pub(super) struct Output {
    pub is_pending: bool,
    /// Retransmissions, or probes of a closed window, since the last acknowledgement.
    pub unanswered: u8,
    pub silence_ms: u32,
}

/// Probes of a closed window otherwise come up to two minutes apart. A kernel before 6.15
/// refuses this option, and takes that much longer to show that three went unanswered.
#[cfg(target_os = "linux")]
pub(super) fn probe_often(tcp: &TcpStream) {
    const TCP_RTO_MAX_MS: c_int = 44;
    const MAX_PROBE_INTERVAL_MS: c_int = 20_000;
    let (value, size) = (MAX_PROBE_INTERVAL_MS, size_of::<c_int>() as socklen_t);
    let value = (&raw const value).cast();
    // SAFETY: the socket is open, and `value` points to `size` bytes.
    unsafe { libc::setsockopt(tcp.as_raw_fd(), IPPROTO_TCP, TCP_RTO_MAX_MS, value, size) };
}

#[cfg(target_os = "linux")]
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

#[cfg(not(target_os = "linux"))]
pub(super) fn output(_: &TcpStream) -> Option<Output> {
    None
}
