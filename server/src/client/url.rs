//! `amqp://` and `amqps://` URLs, with RabbitMQ's names for the query's parameters.

use anyhow::{Context, Result, bail, ensure};
use fluent_uri::Uri;
use fluent_uri::pct_enc::{EStr, Encoder};

const PORT: u16 = 5672;
const TLS_PORT: u16 = 5671;
const PARAMETERS: [&str; 5] =
    ["cacertfile", "certfile", "keyfile", "server_name_indication", "auth_mechanism"];

/// Not `Debug`, because it holds a password.
pub(super) struct Url {
    /// `HOST:PORT`
    pub address: String,
    pub user: String,
    pub password: Option<String>,
    /// The client certificate names the user.
    pub external: bool,
    pub vhost: String,
    pub tls: Option<TlsOptions>,
}

pub(super) struct TlsOptions {
    pub server_name: String,
    /// A file of certificates to trust instead of the system's.
    pub authorities: Option<String>,
    /// The files of the client's certificate and key.
    pub identity: Option<(String, String)>,
}

impl Url {
    /// As in most clients, an empty path means the vhost `/`, and no user means `guest`.
    /// No error quotes the text, since any part of a mistyped URL may be the password.
    pub fn parse(text: &str) -> Result<Self> {
        let uri = Uri::parse(text.trim())?;
        let is_secure = match uri.scheme().as_str().to_ascii_lowercase().as_str() {
            "amqp" => false,
            "amqps" => true,
            _ => bail!("it does not start with amqp:// or amqps://"),
        };
        ensure!(!uri.has_fragment(), "it has a #, which must be written %23");
        let authority = uri.authority().filter(|it| !it.host().is_empty());
        let authority = authority.context("it names no host")?;
        let port = authority.port_to_u16().ok().context("the port is above 65535")?;
        let port = port.unwrap_or(if is_secure { TLS_PORT } else { PORT });
        let (user, password) = match authority.userinfo().map(|it| (it, it.split_once(':'))) {
            None => ("guest".to_owned(), Some("guest".to_owned())),
            Some((user, None)) => (decode(user)?, None),
            Some((_, Some((user, password)))) => (decode(user)?, Some(decode(password)?)),
        };
        let path = decode(uri.path())?;
        let vhost = path.strip_prefix('/').filter(|it| !it.is_empty()).unwrap_or("/").to_owned();
        ensure!(vhost.len() <= u8::MAX.into(), "the vhost is longer than 255 bytes");

        let mut values = [const { None }; PARAMETERS.len()];
        for pair in uri.query().iter().flat_map(|query| query.split('&')) {
            let known = pair.split_once('=').and_then(|(name, value)| {
                Some((PARAMETERS.iter().position(|&it| it == name.as_str())?, value))
            });
            let (index, value) = known
                .with_context(|| format!("after ? it may only set {}", PARAMETERS.join(", ")))?;
            ensure!(is_secure, "{} needs amqps://", PARAMETERS[index]);
            values[index] = Some(decode(value)?);
        }
        let [authorities, certificate, key, server_name, mechanism] = values;
        ensure!(certificate.is_some() == key.is_some(), "certfile and keyfile go together");
        let external = match mechanism.map(|it| it.to_ascii_lowercase()).as_deref() {
            None | Some("plain") => false,
            Some("external") => true,
            Some(_) => bail!("auth_mechanism must be plain or external"),
        };
        let host = authority.host();
        let tls = is_secure.then(|| TlsOptions {
            server_name: server_name.unwrap_or_else(|| host.trim_matches(['[', ']']).to_owned()),
            authorities,
            identity: certificate.zip(key),
        });
        Ok(Self { address: format!("{host}:{port}"), user, password, external, vhost, tls })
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
        [url.address, url.user, url.password.unwrap(), url.vhost]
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
    fn amqps_has_its_own_port_and_parameters() {
        let url = Url::parse("amqps://me@[::1]?cacertfile=/a%20b.pem&auth_mechanism=EXTERNAL");
        let Url { address, password, external, tls, .. } = url.unwrap();
        assert_eq!((&*address, password, external), ("[::1]:5671", None, true));
        let TlsOptions { server_name, authorities, .. } = tls.unwrap();
        assert_eq!((&*server_name, authorities.as_deref()), ("::1", Some("/a b.pem")));
    }

    #[test]
    fn a_refusal_names_the_cause() {
        for (text, cause) in [
            ("localhost:5672", "amqp://"),
            ("amqp://host?cacertfile=ca.pem", "amqps://"),
            ("amqp:///vhost", "no host"),
            ("amqp://host:70000", "port"),
            ("amqps://host?certfile=me.pem", "go together"),
            ("amqp://host/%ff", "UTF-8"),
            ("amqp://host?heartbeat=1", "?"),
        ] {
            let error = Url::parse(text).err().unwrap().to_string();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }
}
