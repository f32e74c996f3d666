//! One attempt to connect to another broker, up to where the login has been sent.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use leveret_core::client::{Credentials, greeting};
use leveret_core::wire::{PROTOCOL_HEADER, Table};
use rustls::ClientConnection;
use tokio::io::{AsyncBufReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::allowed_hosts::AllowedHosts;
use super::lookups::Lookups;
use super::sealer::Sealer;
use crate::client::{Tls, TlsOptions, Url};
use crate::definitions::link_uri::LinkUri;

const GUEST: &str = "guest";
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(20);
/// For each address, unless the URI has `connection_timeout`.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const GREETING_TIMEOUT: Duration = Duration::from_secs(10);
/// Less than the core waits, so that the cause of a failure reaches it.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(55);
/// How a frame with `connection.start` begins. Its size is left open.
const START: [Option<u8>; 11] =
    [Some(1), Some(0), Some(0), None, None, None, None, Some(0), Some(10), Some(0), Some(10)];

/// Not `Debug`, because it holds a password.
pub(crate) struct Dial {
    host: String,
    port: u16,
    connect_timeout: Duration,
    tls: Option<TlsOptions>,
    /// A broker lets `guest` in from its own machine, which is no right of the link's author.
    avoids_this_machine: bool,
    greeting: Vec<u8>,
}

/// A socket whose next bytes are those of the peer's `connection.start`.
pub(crate) struct Dialled {
    pub tcp: std::net::TcpStream,
    pub tls: Option<ClientConnection>,
}

impl Dial {
    /// `uri` has its password sealed. This touches neither the network nor a file.
    pub fn new(
        uri: &str,
        client_properties: Table,
        by_administrator: bool,
        sealer: &Sealer,
    ) -> Result<Self> {
        let link_uri = LinkUri::parse(uri).map_err(anyhow::Error::msg);
        let (link_uri, url) =
            (link_uri.and_then(|it| Ok((it, Url::parse(uri)?)))).context("the URI is not valid")?;
        let Url { user, external, tuning, tls, .. } = url;
        let names_file = |it: &TlsOptions| it.authorities.is_some() || it.identity.is_some();
        ensure!(
            by_administrator || !tls.as_ref().is_some_and(names_file),
            "only an administrator's link may read files with cacertfile, certfile or keyfile"
        );
        let password = sealer.login_password(&link_uri).map_err(anyhow::Error::msg)?;
        let credentials = match password.or((user == GUEST).then(|| GUEST.into())) {
            _ if external => Credentials::external(),
            // PLAIN ends a name at that byte, so the peer would see another user than is checked here.
            Some(password) if user.contains('\0') || password.contains('\0') => {
                bail!("the user or the password has %00")
            }
            Some(password) => Credentials::plain(&user, &password),
            None => bail!("the URI has a user and no password"),
        };
        Ok(Self {
            port: link_uri.port,
            host: link_uri.host,
            connect_timeout: tuning.connect_timeout.unwrap_or(CONNECT_TIMEOUT),
            tls,
            avoids_this_machine: user == GUEST && !by_administrator,
            greeting: greeting(client_properties, &credentials),
        })
    }

    pub async fn run(mut self, allowed: &AllowedHosts, lookups: &Lookups) -> Result<Dialled> {
        within(ATTEMPT_TIMEOUT, "no connection", async {
            allowed.check_name(&self.host).map_err(anyhow::Error::msg)?;
            let lookup = async {
                lookups.addresses(&self.host, self.port).await.map_err(anyhow::Error::msg)
            };
            let addresses = within(LOOKUP_TIMEOUT, "no answer", lookup)
                .await
                .context("cannot look up the host")?;
            let tcp = self.connect(addresses, allowed).await?;
            within(GREETING_TIMEOUT, "connected, but the peer has not answered", self.greet(tcp))
                .await
        })
        .await
    }

    /// Tries those of `addresses` that are allowed, in order.
    async fn connect(
        &self,
        addresses: Vec<SocketAddr>,
        allowed: &AllowedHosts,
    ) -> Result<TcpStream> {
        let (mut refusal, mut failure) = (None, None);
        for address in addresses {
            if let Err(cause) = self.check(address.ip(), allowed) {
                refusal.get_or_insert(cause);
                continue;
            }
            let connect = async { Ok(TcpStream::connect(address).await?) };
            match within(self.connect_timeout, "no answer", connect).await {
                Ok(tcp) => return Ok(tcp),
                Err(cause) => failure = Some(cause),
            }
        }
        Err(failure.or(refusal).unwrap_or_else(|| anyhow!("the host has no address")))
    }

    fn check(&self, address: IpAddr, allowed: &AllowedHosts) -> Result<()> {
        allowed.check(&self.host, address).map_err(anyhow::Error::msg)?;
        let address = address.to_canonical();
        ensure!(
            !self.avoids_this_machine || !(address.is_loopback() || address.is_unspecified()),
            "only an administrator's link may log in as {GUEST} on this machine; give the URI \
             another user"
        );
        Ok(())
    }

    /// The login waits for the peer's first bytes, which stay unread. So a service that is no broker
    /// gets neither the password nor any other text that a user has chosen.
    async fn greet(&mut self, mut tcp: TcpStream) -> Result<Dialled> {
        tcp.set_nodelay(true)?;
        let (header, login) = self.greeting.split_at(PROTOCOL_HEADER.len());
        let Some(options) = self.tls.take() else {
            send(&mut tcp, header).await?;
            let mut first = [0; START.len()];
            let count = tcp.peek(&mut first).await?;
            check_start(&first[..count])?;
            send(&mut tcp, login).await?;
            return Ok(Dialled { tcp: tcp.into_std()?, tls: None });
        };
        // That reads files.
        let tls = tokio::task::spawn_blocking(move || Tls::new(&options)).await??;
        let mut stream = tls.connect(tcp).await.context("the TLS handshake failed")?;
        send(&mut stream, header).await?;
        // In TLS 1.3, a client hears only now that its certificate is refused.
        check_start(stream.fill_buf().await.context("TLS has failed")?)?;
        send(&mut stream, login).await?;
        let (tcp, session) = stream.into_inner();
        Ok(Dialled { tcp: tcp.into_std()?, tls: Some(session) })
    }
}

async fn within<T>(time: Duration, what: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
    let late = |_| anyhow!("{what} within {}", humantime::format_duration(time));
    timeout(time, work).await.map_err(late)?
}

async fn send(stream: &mut (impl AsyncWrite + Unpin), bytes: &[u8]) -> Result<()> {
    stream.write_all(bytes).await?;
    Ok(stream.flush().await?)
}

fn check_start(first: &[u8]) -> Result<()> {
    const TLS_ALERT: u8 = 21;
    match first {
        [] => bail!("the peer has closed the connection without an answer"),
        [TLS_ALERT, ..] => bail!("that port expects TLS; use amqps://"),
        [b'A', b'M', b'Q', b'P', ..] => bail!("the peer speaks another version of AMQP than 0-9-1"),
        _ if first.iter().zip(START).all(|(byte, wanted)| wanted.is_none_or(|it| it == *byte)) => {
            Ok(())
        }
        _ => bail!("the peer does not speak AMQP; check the port"),
    }
}
