//! The hosts that links may connect to.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use ipnet::IpNet;

const SETTING: &str = "link_hosts";
/// The first 96 bits of the IPv6 addresses through which NAT64 reaches IPv4 ones.
const NAT64_PREFIX: u128 = 0x0064_ff9b << 64;

#[derive(Debug, Clone)]
pub(crate) enum HostPattern {
    /// In lower case. It may be `*`, or start with `*.`
    Name(String),
    Network(IpNet),
}

impl HostPattern {
    pub fn name(text: &str) -> Option<Self> {
        let name = text.trim().trim_end_matches('.').to_ascii_lowercase();
        let is_label = |it: &str| {
            !it.is_empty() && it.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_".contains(&it))
        };
        let rest = name.strip_prefix("*.").unwrap_or(&name);
        // What has only digits is a mistyped address.
        let is_name = rest.split('.').all(is_label) && rest.contains(char::is_alphabetic);
        (is_name || text.trim() == "*").then_some(Self::Name(name))
    }

    fn matches(&self, host: &str, address: IpAddr) -> bool {
        match self {
            Self::Network(network) => network.contains(&address),
            Self::Name(name) => match name.strip_prefix('*') {
                Some(suffix) => host.ends_with(suffix),
                None => host == name,
            },
        }
    }

    /// A name may come to mean any address, and a wide network has these only by the way.
    fn lists_link_local(&self, address: IpAddr) -> bool {
        matches!(self, Self::Network(it)
            if it.contains(&address) && is_link_local(it.network()) && is_link_local(it.broadcast()))
    }
}

/// With no pattern, all are allowed that are not link-local.
#[derive(Debug, Clone, Default)]
pub(crate) struct AllowedHosts(pub Arc<[HostPattern]>);

impl AllowedHosts {
    /// `host` is in lower case, and `address` is one that it resolves to.
    pub(super) fn check(&self, host: &str, address: IpAddr) -> Result<(), String> {
        let (host, address) = (host.trim_end_matches('.'), address.to_canonical());
        if is_link_local(address) && !self.0.iter().any(|it| it.lists_link_local(address)) {
            Err(format!(
                "{address} is a link-local address, and the setting {SETTING} does not list it"
            ))
        } else if !self.0.is_empty() && !self.0.iter().any(|it| it.matches(host, address)) {
            Err(format!("the setting {SETTING} allows neither that host nor its address {address}"))
        } else {
            Ok(())
        }
    }

    /// Whether it is worth looking up. A lookup tells the name to whoever runs its domain.
    pub(super) fn check_name(&self, host: &str) -> Result<(), String> {
        let may_match = |it: &HostPattern| {
            matches!(it, HostPattern::Network(_))
                || it.matches(host.trim_end_matches('.'), Ipv4Addr::UNSPECIFIED.into())
        };
        match self.0.is_empty() || self.0.iter().any(may_match) {
            true => Ok(()),
            false => Err(format!("the setting {SETTING} does not allow that host")),
        }
    }
}

/// Clouds serve a machine's credentials at such an address.
fn is_link_local(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(it) => it.is_link_local(),
        IpAddr::V6(it) => {
            let bits = it.to_bits();
            let through_nat =
                (bits >> 32 == NAT64_PREFIX).then(|| Ipv4Addr::from_bits(bits as u32));
            it.is_unicast_link_local()
                || it.to_ipv4().or(through_nat).is_some_and(|it| it.is_link_local())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hosts(patterns: &str) -> AllowedHosts {
        let parse = |it: &str| it.parse().map(HostPattern::Network).ok().or(HostPattern::name(it));
        AllowedHosts(patterns.split_whitespace().map(|it| parse(it).unwrap()).collect())
    }

    fn allows(patterns: &str, host: &str, address: &str) -> bool {
        let hosts = hosts(patterns);
        hosts.check_name(host).and(hosts.check(host, address.parse().unwrap())).is_ok()
    }

    #[test]
    fn link_local_address_is_allowed_only_by_a_network_that_is_link_local() {
        for address in [
            "169.254.7.7",
            "::ffff:169.254.7.7",
            "::169.254.7.7",
            "64:ff9b::169.254.7.7",
            "fe80::1",
            "febf::1",
        ] {
            for patterns in ["", "*", "peer", "0.0.0.0/0 ::/0", "169.254.8.0/24"] {
                assert!(!allows(patterns, "peer", address), "{address} under {patterns:?}");
            }
        }
        assert!(allows("169.254.7.7/32", "peer", "::ffff:169.254.7.7"));
        assert!(allows("* fe80::/10", "peer", "fe80::1"));
        for address in ["169.253.0.1", "127.0.0.1", "10.0.0.1", "::1", "fec0::1"] {
            assert!(allows("", "peer", address), "{address}");
        }
    }

    #[test]
    fn listed_hosts_match_by_name_or_by_address() {
        let patterns = "Peer *.example.com 10.1.0.0/16";
        assert!(allows(patterns, "peer.", "192.0.2.1"));
        assert!(allows(patterns, "a.b.example.com", "192.0.2.1"));
        assert!(allows(patterns, "other", "::ffff:10.1.2.3"));
        for host in ["example.com", "badexample.com", "peer.other", "10.2.0.1"] {
            assert!(!allows(patterns, host, "10.2.0.1"), "{host}");
        }
        assert!(hosts("peer").check_name("other").is_err());
        for text in ["", "10.0.0.256", "a*.b", "*.", "host:5672", "amqp://host"] {
            assert!(HostPattern::name(text).is_none(), "{text}");
        }
    }
}
