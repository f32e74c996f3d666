//! The client side of AMQP, for the commands that talk to any broker.

mod interrupt;
mod link;
mod stream;
mod tls;
mod url;

use std::env::{self, VarError};
use std::io::{IsTerminal, stdin};
use std::time::Duration;

use anyhow::{Context, Result, bail};

pub(crate) use interrupt::Interrupt;
pub(crate) use link::{CHANNEL, Incoming, Link};
use stream::Stream;
use tls::Tls;
use url::Url;

const MAX_SECONDS: f64 = 1e7;

/// A broker, and all that it takes to log in to it. Not `Debug`, because it holds a password.
pub(crate) struct Remote {
    url: Url,
    tls: Option<Tls>,
    product: &'static str,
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
        Ok(Self { tls: url.tls.as_ref().map(Tls::new).transpose()?, url, product })
    }

    /// Whether the two URLs spell the same vhost of the same broker.
    pub fn is_same_as(&self, other: &Self) -> bool {
        self.url.address == other.url.address && self.url.vhost == other.url.vhost
    }

    /// Logs in, and opens a channel.
    pub fn connect(&self, timeout: Duration) -> Result<Link> {
        let address = &self.url.address;
        let stream = Stream::connect(address, self.tls.as_ref(), timeout)
            .with_context(|| format!("cannot connect to {address}"))?;
        let mut link = Link::new(stream);
        link.log_in(&self.url, self.product)
            .with_context(|| format!("cannot log in to {address} with AMQP 0-9-1"))?;
        Ok(link)
    }
}

/// Parses the value of a flag such as `--timeout`.
pub(crate) fn seconds(text: &str) -> Result<Duration, String> {
    let seconds = text.parse().ok().filter(|seconds| (0.001..=MAX_SECONDS).contains(seconds));
    let expected = || format!("expected a number of seconds from 0.001 to {MAX_SECONDS}");
    seconds.map(Duration::from_secs_f64).ok_or_else(expected)
}
