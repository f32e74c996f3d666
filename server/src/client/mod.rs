//! The client side of AMQP, for the commands that talk to any broker.

mod connection;
mod interrupt;
mod socket;
mod stream;
mod tls;
mod url;

use std::env::{self, VarError};
use std::io::{IsTerminal, stdin};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use leveret_core::client::{Credentials, Heartbeats, Options};

pub(crate) use connection::{CHANNEL, Connection, Incoming, Refusal};
pub(crate) use interrupt::Interrupt;
pub use socket::SocketClient;
use stream::Stream;
pub(crate) use tls::Tls;
pub(crate) use url::{TlsOptions, Url};

const MAX_SECONDS: f64 = 1e7;

/// A broker, and all that it takes to log in to it. Not `Debug`, because it holds a password.
pub(crate) struct Remote {
    url: Url,
    tls: Option<Tls>,
    product: &'static str,
    extension: Option<&'static str>,
}

impl Remote {
    /// A password that the URL leaves out comes from `variable`, or else from the terminal.
    pub fn new(url: &str, variable: &str, product: &'static str) -> Result<Self> {
        let mut url = Url::parse(url).context("it is not amqp[s]://USER@HOST:PORT/VHOST")?;
        if url.password.is_none() && !url.external {
            url.password = Some(match env::var(variable) {
                Ok(password) => password,
                Err(VarError::NotUnicode(_)) => bail!("{variable} is not UTF-8"),
                Err(VarError::NotPresent) if stdin().is_terminal() => {
                    let prompt = format!("Password of {:?} at {}: ", url.user, url.address);
                    rpassword::prompt_password(prompt).context("cannot read the password")?
                }
                Err(VarError::NotPresent) => {
                    bail!("{:?} has no password; set {variable}", url.user)
                }
            });
        }
        if url.tls.as_ref().is_some_and(|it| !it.verifies_server) {
            eprintln!("warning: with verify=verify_none, anyone can pose as the broker");
        }
        Ok(Self { tls: url.tls.as_ref().map(Tls::new).transpose()?, url, product, extension: None })
    }

    /// Asks the broker for one more capability. [`Connection::has_extension`] says whether it has it.
    pub fn with_extension(self, capability: &'static str) -> Self {
        Self { extension: Some(capability), ..self }
    }

    pub fn vhost(&self) -> &str {
        &self.url.vhost
    }

    /// The user and password, unless the login is by certificate.
    pub fn login(&self) -> Option<(&str, &str)> {
        Some((&self.url.user, self.url.password.as_ref()?))
    }

    /// The URL's `cacertfile`.
    pub fn authorities(&self) -> Option<&Path> {
        self.url.tls.as_ref()?.authorities.as_ref().map(Path::new)
    }

    /// Whether the two URLs spell the same vhost of the same broker.
    pub fn is_same_as(&self, other: &Self) -> bool {
        self.url.address == other.url.address && self.url.vhost == other.url.vhost
    }

    /// Logs in, and opens a channel.
    pub fn connect(&self, timeout: Duration) -> Result<Connection> {
        let address = &self.url.address;
        let connect_timeout = self.url.tuning.connect_timeout.unwrap_or(timeout);
        let stream = Stream::connect(address, self.tls.as_ref(), connect_timeout, timeout)
            .with_context(|| format!("cannot connect to {address}"))?;
        Connection::open(SocketClient::over(stream, self.options()), self.extension)
            .with_context(|| format!("cannot log in to {address} with AMQP 0-9-1"))
    }

    fn options(&self) -> Options {
        let Url { user, password, external, vhost, tuning, .. } = &self.url;
        let mut options =
            Options { vhost: vhost.clone(), product: self.product, ..Options::default() };
        options.credentials = match password {
            Some(password) if !external => Credentials::plain(user, password),
            _ => Credentials::external(),
        };
        options.capabilities.extend(self.extension);
        options.frame_max_bytes = options.frame_max_bytes.min(tuning.frame_max.unwrap_or(u32::MAX));
        // A broker that expected heartbeats would close the connection whenever this program,
        // which has one thread, waits that long for another broker.
        if let Some(timeout) = tuning.heartbeat {
            options.heartbeats = Heartbeats::SendOnly { timeout_ms: timeout.as_millis() as u64 };
        }
        options
    }
}

/// Parses the value of a flag such as `--timeout`.
pub(crate) fn seconds(text: &str) -> Result<Duration, String> {
    let seconds = text.parse().ok().filter(|seconds| (0.001..=MAX_SECONDS).contains(seconds));
    let expected = || format!("expected a number of seconds from 0.001 to {MAX_SECONDS}");
    seconds.map(Duration::from_secs_f64).ok_or_else(expected)
}
