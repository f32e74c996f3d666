//! What the core needs of a link's URI. The host reads the rest.

use alloc::format;
use alloc::string::String;

use fluent_uri::Uri;
use percent_encoding::percent_decode_str;

use crate::host::Secret;

/// RabbitMQ's links ask for the same.
const DEFAULT_HEARTBEAT_S: u16 = 10;
const MAX_URI_BYTES: usize = 8192;

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Address {
    pub uri: Secret,
    /// Without the user, the password and the parameters.
    pub shown: String,
    /// It names no host, and so means this broker.
    pub is_local: bool,
    pub user: Option<String>,
    pub has_password: bool,
    pub vhost: String,
    pub heartbeat_s: u16,
    pub frame_max_bytes: Option<u32>,
}

impl Address {
    /// No error quotes the text, since any part of a mistyped URI may be the password.
    pub fn parse(text: &str, default_vhost: &str) -> Result<Self, String> {
        let text = text.trim();
        if text.len() > MAX_URI_BYTES {
            return Err(format!("it has more than {MAX_URI_BYTES} bytes"));
        }
        // The parser's own message gives a position, which is wrong once the password is sealed.
        let uri = Uri::parse(text).map_err(
            |_| "it is not amqp://USER:PASSWORD@HOST/VHOST, with special characters %-escaped",
        )?;
        let scheme = uri.scheme().as_str().to_ascii_lowercase();
        let authority = uri.authority().filter(|_| ["amqp", "amqps"].contains(&&*scheme));
        let authority = authority.ok_or("it does not start with amqp:// or amqps://")?;
        let userinfo = authority.userinfo().map(|it| it.as_str());
        if uri.has_fragment() || (userinfo.is_none() && text.contains('@')) {
            return Err("a #, /, ? or @ within one of its parts must be %-escaped".into());
        }
        let port = authority.port_to_u16().map_err(|_| "its port is above 65535")?;
        let port = port.map_or(String::new(), |it| format!(":{it}"));
        let (host, path) = (authority.host(), uri.path().as_str());
        let vhost = name(path.strip_prefix('/').unwrap_or(path))?;
        let (user, password) = match userinfo.map(|it| it.split_once(':').ok_or(it)) {
            Some(Ok((user, password))) => (user, password),
            Some(Err(user)) => (user, ""),
            None => ("", ""),
        };
        let query = uri.query().map_or("", |it| it.as_str());
        Ok(Self {
            uri: Secret(text.into()),
            shown: format!("{scheme}://{host}{port}{path}"),
            is_local: host.is_empty(),
            user: Some(name(user)?).filter(|it| !it.is_empty()),
            has_password: !password.is_empty(),
            vhost: if vhost.is_empty() { default_vhost.into() } else { vhost },
            heartbeat_s: number(query, "heartbeat")?.unwrap_or(DEFAULT_HEARTBEAT_S),
            frame_max_bytes: number(query, "frame_max")?.filter(|&it| it > 0),
        })
    }

    /// A vhost of this broker.
    pub fn local(vhost: &str) -> Self {
        let path = percent_encoding::utf8_percent_encode(vhost, percent_encoding::NON_ALPHANUMERIC);
        let local = Self::parse("amqp://", vhost).expect("it is a URI");
        Self { shown: format!("amqp:///{path}"), ..local }
    }
}

fn name(escaped: &str) -> Result<String, String> {
    let name =
        percent_decode_str(escaped).decode_utf8().map_err(|_| "its %-escapes are not UTF-8")?;
    match name.len() <= u8::MAX.into() {
        true => Ok(name.into()),
        false => Err("its user and its vhost may have at most 255 bytes".into()),
    }
}

fn number<T: core::str::FromStr>(query: &str, name: &str) -> Result<Option<T>, String> {
    let value = query.split('&').find_map(|it| it.strip_prefix(name)?.strip_prefix('='));
    value
        .map(|it| it.parse().map_err(|_| format!("its {name} is no number, or too large")))
        .transpose()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn uri_without_a_host_means_this_broker() {
        for (text, vhost) in [("amqp://", "own"), ("amqp:///", "own"), (" AMQP:///%2f\n", "/")] {
            let it = Address::parse(text, "own").unwrap();
            assert_eq!((it.is_local, &*it.vhost, it.user), (true, vhost, None), "{text}");
        }
    }

    #[test]
    fn what_is_shown_has_no_secret() {
        let it =
            Address::parse("amqps://a%40b:hush@[::1]:7/v?password=hush&heartbeat=3", "/").unwrap();
        assert_eq!(
            (&*it.shown, it.user.as_deref(), it.heartbeat_s),
            ("amqps://[::1]:7/v", Some("a@b"), 3)
        );
        for text in [
            "amqp://u:12/hush@host",
            "amqp://u:hush @host",
            "http://u:hush@host",
            "amqp://u:hush#@h",
        ] {
            assert!(!Address::parse(text, "/").unwrap_err().contains("hush"), "{text}");
        }
    }
}
