//! Which pages may open a WebSocket.
//!
//! A browser lets any page connect to any address, and leaves it to the server to refuse by `Origin`.

use std::net::IpAddr;
use std::str::FromStr;

use axum::http::header::{HOST, ORIGIN, USER_AGENT};
use axum::http::{HeaderMap, HeaderValue};

use crate::http::locality;

/// An origin as a browser writes it, or `*` for all.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct AllowedOrigin(String);

impl FromStr for AllowedOrigin {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let origin = normalised(text.trim());
        let is_valid = origin.split_once("://").is_some_and(|(scheme, host)| {
            !scheme.is_empty() && !host.contains(['/', '?', '#', '@', '*', ' '])
        });
        if origin == "*" || origin == "null" || is_valid && origin.is_ascii() {
            return Ok(Self(origin));
        }
        Err("give a scheme, a host and perhaps a port, such as https://app.example.com or \
             http://localhost:3000, or * for every page")
    }
}

/// The error says why the page is refused.
pub(super) fn check(allowed: &[AllowedOrigin], headers: &HeaderMap) -> Result<(), String> {
    // Only programs other than browsers leave it out, and those could claim any origin.
    headers.get_all(ORIGIN).iter().try_for_each(|value| {
        let origin = normalised(&String::from_utf8_lossy(value.as_bytes()));
        let problem = if allowed.iter().any(|it| it.0 == "*" || it.0 == origin) {
            return Ok(());
        } else if !is_own(&origin, headers) {
            "is from another origin than the broker"
        } else if is_from_browser(headers) && can_be_rebound(&origin, value) {
            "may be from another site that has pointed its name at the broker"
        } else {
            return Ok(());
        };
        Err(format!(
            "the page at {origin:?} {problem}; to let it connect, list it in --websocket-origins"
        ))
    })
}

/// Whether it is where the request was sent. A page can set neither header.
fn is_own(origin: &str, headers: &HeaderMap) -> bool {
    let Some((scheme, _)) = origin.split_once("://") else { return false };
    let hosts = headers.get(HOST).into_iter().chain(headers.get("x-forwarded-host"));
    hosts.flat_map(HeaderValue::to_str).any(|it| normalised(&format!("{scheme}://{it}")) == origin)
}

/// Libraries such as Paho name the broker itself as their origin. A page cannot change this header.
fn is_from_browser(headers: &HeaderMap) -> bool {
    headers.get(USER_AGENT).is_some_and(|it| it.as_bytes().starts_with(b"Mozilla/"))
}

/// Whether only DNS ties the origin to this broker, and no certificate does.
fn can_be_rebound(origin: &str, value: &HeaderValue) -> bool {
    let host = locality::host_in(value);
    let is_address = host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
    !origin.starts_with("https://") && !is_address && !locality::is_loopback(&host)
}

/// In lower case, and without a final slash or its scheme's default port.
fn normalised(origin: &str) -> String {
    let origin = origin.to_ascii_lowercase();
    let origin = origin.strip_suffix('/').filter(|it| !it.ends_with('/')).unwrap_or(&origin);
    let default_port = if origin.starts_with("https://") { ":443" } else { ":80" };
    origin.strip_suffix(default_port).unwrap_or(origin).into()
}
