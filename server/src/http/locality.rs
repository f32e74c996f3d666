//! Whether a request comes from this machine.
//!
//! A loopback address does not prove it. A proxy on this machine connects from one, and so does a
//! browser that shows a page of another site, once that site has pointed its name at 127.0.0.1.
//! Both leave signs in the headers.

use std::net::{IpAddr, SocketAddr};

use axum::extract::Request;
use axum::http::header::{CONNECTION, HOST, ORIGIN, REFERER};
use axum::http::uri::Authority;
use axum::http::{HeaderName, HeaderValue, Version};

/// Besides all that start with `x-forwarded-`.
const PROXY_HEADERS: [&str; 8] = [
    "forwarded",
    "via",
    "x-real-ip",
    "x-client-ip",
    "true-client-ip",
    "cf-connecting-ip",
    "x-envoy-external-address",
    "x-original-forwarded-for",
];
/// Besides all that end in `.localhost`. No DNS server decides what these mean.
const LOOPBACK_NAMES: [&str; 4] =
    ["localhost", "localhost.localdomain", "ip6-localhost", "ip6-loopback"];

/// Why a request does not count as local. It reads as the end of "this request …".
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Remote {
    #[error("came from {0}")]
    Peer(IpAddr),
    #[error("came through a proxy, as its {0} header shows")]
    Proxy(HeaderName),
    #[error("is in HTTP/1.0 with `Connection: close`, as those that nginx passes on are")]
    Nginx,
    #[error("has {1:?} in its {0} header, which is not localhost or a loopback address")]
    Name(HeaderName, String),
}

pub(super) fn check(peer: SocketAddr, request: &Request) -> Result<(), Remote> {
    let (uri, headers) = (request.uri(), request.headers());
    if !peer.ip().to_canonical().is_loopback() {
        return Err(Remote::Peer(peer.ip()));
    }
    let is_of_proxy =
        |name: &str| name.starts_with("x-forwarded-") || PROXY_HEADERS.contains(&name);
    if let Some(name) = headers.keys().find(|name| is_of_proxy(name.as_str())) {
        return Err(Remote::Proxy(name.clone()));
    }
    // This is all that shows of an nginx with a bare `proxy_pass`. In HTTP/1.0 the header says
    // nothing, so other clients seldom send it.
    if request.version() == Version::HTTP_10
        && headers.get(CONNECTION).is_some_and(|it| it == "close")
    {
        return Err(Remote::Nginx);
    }
    if let Some(host) = uri.host().filter(|host| !is_loopback(host)) {
        return Err(Remote::Name(HOST, host.into()));
    }
    // A proxy may rewrite `Host` and add nothing. A browser still names the page that it shows.
    for name in [HOST, ORIGIN, REFERER] {
        let mut hosts = headers.get_all(&name).iter().map(host_in);
        if let Some(host) = hosts.find(|host| !is_loopback(host)) {
            return Err(Remote::Name(name, host));
        }
    }
    Ok(())
}

/// Of a URL, or of a host with a port. What is neither is given whole.
pub(super) fn host_in(value: &HeaderValue) -> String {
    let text = String::from_utf8_lossy(value.as_bytes());
    let rest = text.split_once("://").map_or(&*text, |(_, rest)| rest);
    let authority = rest.split(['/', '?', '#']).next().unwrap_or_default();
    authority.parse::<Authority>().map_or_else(|_| text.to_string(), |it| it.host().into())
}

pub(super) fn is_loopback(host: &str) -> bool {
    if let Ok(ip) = host.trim_matches(['[', ']']).parse::<IpAddr>() {
        // A client that dials 0.0.0.0 reaches its own machine.
        return ip.to_canonical().is_loopback() || ip.is_unspecified();
    }
    let name = host.strip_suffix('.').unwrap_or(host).to_ascii_lowercase();
    LOOPBACK_NAMES.contains(&&*name) || name.ends_with(".localhost")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peer_elsewhere_is_remote_whatever_it_claims() {
        let request = Request::builder().header(HOST, "localhost").body(().into()).unwrap();
        let from = |peer: &str| check(peer.parse().unwrap(), &request);
        assert_eq!(from("192.0.2.7:1"), Err(Remote::Peer([192, 0, 2, 7].into())));
        assert_eq!(from("[::ffff:127.0.0.1]:1"), Ok(()));
    }
}
