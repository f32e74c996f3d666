//! The PROXY protocol, versions 1 and 2, by which a proxy names the client that it connects for.

use std::net::SocketAddr;
use std::time::Duration;

use ipnet::IpNet;
use ppp::{HeaderResult, PartialResult, v1, v2};
#[cfg(feature = "http")]
use tokio::{io::AsyncReadExt, net::TcpStream, time::timeout};

/// Version 2 may carry a client's certificate and more, all of which is passed over.
pub(crate) const MAX_HEADER_BYTES: usize = 8192;
/// A proxy sends its header as it connects.
pub(crate) const HEADER_TIMEOUT: Duration = Duration::from_secs(10);
const V1_START: &[u8] = b"PROXY ";
const V1_MAX_BYTES: usize = 107;

/// The addresses whose connections start with a header. From any other, none is understood.
#[derive(Debug, Clone, Default)]
pub(crate) struct Proxies(pub Vec<IpNet>);

impl Proxies {
    pub fn contains(&self, peer: SocketAddr) -> bool {
        self.0.iter().any(|network| network.contains(&peer.ip().to_canonical()))
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Header {
    pub len: usize,
    pub client: SocketAddr,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum BadHeader {
    #[error("it comes from a listed proxy, but does not start with a valid PROXY header")]
    Malformed,
    #[error("its PROXY header is longer than {MAX_HEADER_BYTES} bytes")]
    TooLong,
    #[error("it comes from a listed proxy, but has sent no whole PROXY header in time")]
    Late,
}

/// Reads the first bytes from `proxy`. `None` means that more are needed.
pub(crate) fn parse(bytes: &[u8], proxy: SocketAddr) -> Result<Option<Header>, BadHeader> {
    let (len, claimed) = match HeaderResult::parse(line_or_all(bytes)) {
        HeaderResult::V1(Ok(header)) => (header.header.len(), client_of_v1(&header)),
        HeaderResult::V2(Ok(header)) => (header.len(), client_of_v2(&header)),
        _ if bytes.len() >= MAX_HEADER_BYTES => return Err(BadHeader::TooLong),
        HeaderResult::V2(Err(error)) if error.is_incomplete() => return Ok(None),
        HeaderResult::V1(_) if is_start_of_v1(bytes) => return Ok(None),
        _ => return Err(BadHeader::Malformed),
    };
    // The proxy's own machine is not this one, and `guest` must not take it for that.
    let is_local = |it: &SocketAddr| it.ip().to_canonical().is_loopback();
    let client = claimed.filter(|it| is_local(&proxy) || !is_local(it)).unwrap_or(proxy);
    Ok(Some(Header { len, client }))
}

/// Returns the client's address, or `None` if the proxy has hung up. Nothing after the header is taken.
#[cfg(feature = "http")]
pub(crate) async fn read_header(
    stream: &mut TcpStream,
    proxy: SocketAddr,
) -> Result<Option<SocketAddr>, BadHeader> {
    timeout(HEADER_TIMEOUT, take_header(stream, proxy)).await.unwrap_or(Err(BadHeader::Late))
}

#[cfg(feature = "http")]
async fn take_header(
    stream: &mut TcpStream,
    proxy: SocketAddr,
) -> Result<Option<SocketAddr>, BadHeader> {
    let (mut bytes, mut taken) = (vec![0; MAX_HEADER_BYTES], 0);
    while let Ok(count @ 1..) = stream.peek(&mut bytes[taken..]).await {
        let header = parse(&bytes[..taken + count], proxy)?;
        let end = header.as_ref().map_or(taken + count, |it| it.len);
        if stream.read_exact(&mut bytes[taken..end]).await.is_err() {
            break;
        } else if let Some(header) = header {
            return Ok(Some(header.client));
        }
        taken = end;
    }
    Ok(None)
}

/// What follows a header of version 1 need not be text.
fn line_or_all(bytes: &[u8]) -> &[u8] {
    let first_line = bytes.split_inclusive(|&byte| byte == b'\n').next();
    first_line.filter(|_| bytes.starts_with(V1_START)).unwrap_or(bytes)
}

fn is_start_of_v1(bytes: &[u8]) -> bool {
    (bytes.starts_with(V1_START) || V1_START.starts_with(bytes))
        && bytes.len() < V1_MAX_BYTES
        && !bytes.contains(&b'\n')
}

fn client_of_v1(header: &v1::Header) -> Option<SocketAddr> {
    match header.addresses {
        v1::Addresses::Tcp4(it) => Some((it.source_address, it.source_port).into()),
        v1::Addresses::Tcp6(it) => Some((it.source_address, it.source_port).into()),
        v1::Addresses::Unknown => None,
    }
}

/// A proxy's own health check names no client.
fn client_of_v2(header: &v2::Header) -> Option<SocketAddr> {
    match (header.command, header.addresses) {
        (v2::Command::Proxy, v2::Addresses::IPv4(it)) => {
            Some((it.source_address, it.source_port).into())
        }
        (v2::Command::Proxy, v2::Addresses::IPv6(it)) => {
            Some((it.source_address, it.source_port).into())
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const V2: &[u8] =
        b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0c\xc0\0\x02\x07\x0a\0\0\x01\x0f\xa0\x16\x28";

    fn client(bytes: &[u8], proxy: &str) -> Result<Option<String>, BadHeader> {
        Ok(parse(bytes, proxy.parse().unwrap())?.map(|it| it.client.to_string()))
    }

    #[test]
    fn header_is_awaited_wherever_it_is_cut_and_takes_nothing_that_follows() {
        for header in [b"PROXY TCP4 192.0.2.7 10.0.0.1 4000 5672\r\n", V2] {
            for end in 0..header.len() {
                assert_eq!(client(&header[..end], "10.0.0.2:1"), Ok(None), "{end}");
            }
            let found =
                parse(&[header, b"\x16\x03\xff\r\n"].concat(), "10.0.0.2:1".parse().unwrap());
            let client = "192.0.2.7:4000".parse().unwrap();
            assert_eq!(found, Ok(Some(Header { len: header.len(), client })));
        }
    }

    #[test]
    fn anything_else_is_refused_at_once() {
        for bytes in
            [&b"AMQP\0\0\x09\x01"[..], b"GET /", b"PROXY TCP4 1.2.3\r\n", b"PROXY TCP4 a b 1 2\r\n"]
        {
            assert_eq!(client(bytes, "10.0.0.2:1"), Err(BadHeader::Malformed), "{bytes:?}");
        }
    }

    #[test]
    fn only_a_proxy_on_this_machine_has_loopback_clients() {
        let header = b"PROXY TCP6 ::1 ::1 4000 5672\r\n";
        assert_eq!(client(header, "127.0.0.1:1"), Ok(Some("[::1]:4000".into())));
        assert_eq!(client(header, "10.0.0.2:1"), Ok(Some("10.0.0.2:1".into())));
        assert_eq!(client(b"PROXY UNKNOWN\r\n", "10.0.0.2:1"), Ok(Some("10.0.0.2:1".into())));
    }
}
