//! `amqp://` and `amqps://` URLs, with RabbitMQ's names for the query's parameters.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use fluent_uri::Uri;
use fluent_uri::pct_enc::{EStr, Encoder};

const PORT: u16 = 5672;
const TLS_PORT: u16 = 5671;
const PARAMETERS: &str = "auth_mechanism, cacertfile, certfile, channel_max, connection_timeout, \
    depth, fail_if_no_peer_cert, frame_max, heartbeat, keyfile, password, server_name_indication, \
    verify";

/// Not `Debug`, because it holds a password.
pub(crate) struct Url {
    /// `HOST:PORT`
    pub address: String,
    pub user: String,
    pub password: Option<String>,
    /// The client certificate names the user.
    pub external: bool,
    pub vhost: String,
    pub tuning: Tuning,
    pub tls: Option<TlsOptions>,
}

#[derive(Default)]
pub(crate) struct Tuning {
    pub heartbeat: Option<Duration>,
    pub connect_timeout: Option<Duration>,
    pub frame_max: Option<u32>,
}

pub(crate) struct TlsOptions {
    /// The name that the server's certificate must have.
    pub server_name: String,
    pub sends_server_name: bool,
    pub verifies_server: bool,
    /// A file of certificates to trust instead of the system's.
    pub authorities: Option<String>,
    /// The files of the client's certificate and key.
    pub identity: Option<(String, String)>,
}

/// What follows the `?`.
#[derive(Default)]
struct Query {
    tuning: Tuning,
    external: bool,
    authorities: Option<String>,
    certificate: Option<String>,
    key: Option<String>,
    server_name: Option<String>,
    skips_verification: bool,
}

impl Query {
    fn set(&mut self, name: &str, value: String) -> Result<()> {
        let number = || value.parse::<u32>().ok().with_context(|| format!("{name} is no number"));
        // Zero stands for no limit.
        let limit = || number().map(|it| Some(it).filter(|&it| it > 0));
        match name {
            "heartbeat" => {
                self.tuning.heartbeat = limit()?.map(|it| Duration::from_secs(it.into()))
            }
            "connection_timeout" => {
                self.tuning.connect_timeout = limit()?.map(|it| Duration::from_millis(it.into()));
            }
            "frame_max" => self.tuning.frame_max = limit()?,
            "auth_mechanism" => match value.to_ascii_lowercase().as_str() {
                "plain" | "amqplain" => {}
                "external" => self.external = true,
                _ => bail!("auth_mechanism must be plain, amqplain or external"),
            },
            "cacertfile" => self.authorities = Some(value),
            "certfile" => self.certificate = Some(value),
            "keyfile" => self.key = Some(value),
            "server_name_indication" => self.server_name = Some(value),
            "verify" => match value.as_str() {
                "verify_peer" => self.skips_verification = false,
                "verify_none" => self.skips_verification = true,
                _ => bail!("verify must be verify_peer or verify_none"),
            },
            // There is one channel, and rustls bounds a chain's length by itself.
            "channel_max" | "depth" => _ = number()?,
            // The first is a server's option. The second unlocks a key, and reading an encrypted
            // key fails with a message of its own.
            "fail_if_no_peer_cert" | "password" => {}
            _ => bail!("after ? it may only set {PARAMETERS}"),
        }
        Ok(())
    }

    fn tls_options(&mut self, host: &str) -> Result<TlsOptions> {
        let (certificate, key) = (self.certificate.take(), self.key.take());
        ensure!(certificate.is_some() == key.is_some(), "certfile and keyfile go together");
        let sends_server_name = self.server_name.take_if(|it| it == "disable").is_none();
        let host = || host.trim_matches(['[', ']']).to_owned();
        Ok(TlsOptions {
            server_name: self.server_name.take().unwrap_or_else(host),
            sends_server_name,
            verifies_server: !self.skips_verification,
            authorities: self.authorities.take(),
            identity: certificate.zip(key),
        })
    }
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

        let mut query = Query::default();
        for pair in uri.query().iter().flat_map(|it| it.split('&')).filter(|it| !it.is_empty()) {
            let (name, value) = pair.split_once('=').context("after ? it needs NAME=VALUE")?;
            query.set(name.as_str(), decode(value)?)?;
        }
        // Whoever names a certificate expects TLS, and must not send a password without it.
        let names_certificate = query.authorities.is_some() || query.certificate.is_some();
        ensure!(is_secure || !(names_certificate || query.external), "certificates need amqps://");
        let host = authority.host();
        let tls = is_secure.then(|| query.tls_options(host)).transpose()?;
        let (address, Query { external, tuning, .. }) = (format!("{host}:{port}"), query);
        Ok(Self { address, user, password, external, vhost, tuning, tls })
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
    fn all_of_rabbitmqs_parameters_are_taken() {
        let query = "heartbeat=30&connection_timeout=1500&channel_max=8&frame_max=8192&depth=2&\
            verify=verify_peer&fail_if_no_peer_cert=true&server_name_indication=disable&\
            auth_mechanism=plain&auth_mechanism=amqplain&";
        Url::parse(&format!("amqp://host?{query}")).unwrap();
        let Url { tuning, tls, .. } = Url::parse(&format!("amqps://host/?{query}")).unwrap();
        assert_eq!(tuning.heartbeat, Some(Duration::from_secs(30)));
        assert_eq!(tuning.connect_timeout, Some(Duration::from_millis(1500)));
        assert_eq!(tuning.frame_max, Some(8192));
        let TlsOptions { server_name, sends_server_name, verifies_server, .. } = tls.unwrap();
        assert_eq!((&*server_name, sends_server_name, verifies_server), ("host", false, true));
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
            ("amqp://host?heartbeet=1", "heartbeat"),
            ("amqp://host?heartbeat=soon", "no number"),
            ("amqps://host?verify=yes", "verify_peer"),
        ] {
            let error = Url::parse(text).err().unwrap().to_string();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }
}
