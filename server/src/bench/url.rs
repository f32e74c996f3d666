//! `amqp://` URLs.

use anyhow::{Context, Result, bail, ensure};
use fluent_uri::Uri;
use fluent_uri::pct_enc::{EStr, Encoder};

const DEFAULT_PORT: u16 = 5672;

/// Not `Debug`, because it holds a password.
pub(super) struct Url {
    /// `HOST:PORT`
    pub address: String,
    pub user: String,
    pub password: String,
    pub vhost: String,
}

impl Url {
    /// As in most clients, an empty path means the vhost `/`, and no user means `guest`.
    pub fn parse(text: &str) -> Result<Self> {
        let uri = Uri::parse(text.trim())?;
        match uri.scheme().as_str().to_ascii_lowercase().as_str() {
            "amqp" => {}
            "amqps" => bail!("the load generator does not speak TLS"),
            _ => bail!("it does not start with amqp://"),
        }
        ensure!(!uri.has_query() && !uri.has_fragment(), "it has a part that starts with ? or #");
        let authority = uri.authority().filter(|it| !it.host().is_empty());
        let authority = authority.context("it names no host")?;
        let port = authority.port_to_u16().ok().context("the port is above 65535")?;
        let (user, password) = match authority.userinfo() {
            None => ("guest".to_owned(), "guest".to_owned()),
            Some(both) => {
                let (user, password) = both.split_once(':').context("the user has no password")?;
                (decode(user)?, decode(password)?)
            }
        };
        let path = decode(uri.path())?;
        let vhost = path.strip_prefix('/').filter(|it| !it.is_empty()).unwrap_or("/").to_owned();
        ensure!(vhost.len() <= u8::MAX.into(), "the vhost is longer than 255 bytes");
        let address = format!("{}:{}", authority.host(), port.unwrap_or(DEFAULT_PORT));
        Ok(Self { address, user, password, vhost })
    }
}

fn decode<E: Encoder>(part: &EStr<E>) -> Result<String> {
    Ok(part.decode().to_string().ok().context("its %-escapes are not UTF-8")?.into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parts(text: &str) -> [String; 4] {
        let url = Url::parse(text).unwrap();
        [url.address, url.user, url.password, url.vhost]
    }

    #[test]
    fn missing_parts_take_the_usual_defaults() {
        for text in ["amqp://host", "amqp://host/", "AMQP://host/%2f", " amqp://host//\r\n"] {
            assert_eq!(parts(text), ["host:5672", "guest", "guest", "/"], "{text}");
        }
    }

    #[test]
    fn escapes_are_decoded() {
        assert_eq!(parts("amqp://a%3Ab:c%40:d@[::1]:1/e%2Ff"), ["[::1]:1", "a:b", "c@:d", "e/f"]);
    }

    #[test]
    fn a_refusal_names_the_cause() {
        for (text, cause) in [
            ("localhost:5672", "amqp://"),
            ("amqps://host", "TLS"),
            ("amqp:///vhost", "no host"),
            ("amqp://host:70000", "port"),
            ("amqp://user@host", "no password"),
            ("amqp://host/%ff", "UTF-8"),
            ("amqp://host?heartbeat=1", "?"),
        ] {
            let error = Url::parse(text).err().unwrap().to_string();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }
}
