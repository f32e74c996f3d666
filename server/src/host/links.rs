//! What the loop does for links: it gives the core their sockets, and checks their passwords.

use std::net::Ipv4Addr;

use leveret_core::manage::PasswordHash;
use leveret_core::{ConnectionId, Input, RequestId, Secret};
use tracing::warn;
#[cfg(feature = "cli")]
use {crate::tls::Session, mio::net::TcpStream};

use super::Host;
use super::connections::Refusal;
use super::dialler::Dialled;
use super::verdicts::Asker;
use crate::login::Attempt;

impl Host {
    /// Only for a broker that serves. In a cluster it has no lease before that, and a write would wait.
    pub(super) fn take_dialled(&mut self) {
        while let Some((id, outcome)) = self.dialler.take_outcome() {
            match outcome.and_then(|it| self.adopt_dialled(it).map_err(|it| it.to_string())) {
                Ok(connection) => self.handle(Input::Connected { id, connection }),
                Err(cause) => self.handle(Input::ConnectFailed { id, cause: &cause }),
            }
        }
    }

    #[cfg(feature = "cli")]
    fn adopt_dialled(&mut self, Dialled { tcp, tls }: Dialled) -> Result<ConnectionId, Refusal> {
        let mut stream = self.connections.admit(TcpStream::from_std(tcp))?;
        stream.tls = tls.map(|it| Session::established(it).into());
        #[cfg(feature = "cluster")]
        {
            stream.lease = self.membership.as_ref().map(|it| it.lease.clone());
        }
        Ok(self.connections.adopt(stream, None, self.poll.registry())?)
    }

    #[cfg(not(feature = "cli"))]
    fn adopt_dialled(&mut self, dialled: Dialled) -> Result<ConnectionId, Refusal> {
        match dialled {}
    }

    /// All links count as one address, so their authors can guess passwords no faster than a client.
    pub(super) fn check_link_password(
        &self,
        id: RequestId,
        uri: &Secret,
        hash: Option<&PasswordHash>,
    ) {
        let (user, password) = self.dialler.login(uri).unwrap_or_else(|cause| {
            warn!("a link cannot log in to this broker: {cause}");
            Default::default()
        });
        let (from, secret) = (Ipv4Addr::UNSPECIFIED.into(), password.as_bytes());
        self.verdicts.ask(Asker::Link(id), Attempt { from, user: &user, secret, hash });
    }
}
