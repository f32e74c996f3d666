//! Connecting to other brokers for links, away from the loop.
//!
//! One thread runs all attempts side by side, so a dead peer holds back only its own links. The first
//! attempt starts it.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};

use leveret_core::manage::PasswordHash;
use leveret_core::wire::OwnedTable;
use leveret_core::{RequestId, Secret};
use mio::Waker;
use tracing::warn;

use super::connections::Refusal;
use super::stream::{Place, Stream};
use super::verdicts::{Asker, Verdicts};
use crate::definitions::link_uri::LinkUri;
use crate::links::{Options, Sealer};
use crate::login::Attempt;
#[cfg(feature = "cli")]
use crate::{
    links::{Dial, Dialled, Lookups},
    task_thread::TaskThread,
    tls::Session,
};

/// What the core asks for.
pub(super) struct Call {
    pub id: RequestId,
    pub uri: Secret,
    pub client_properties: OwnedTable,
    pub by_administrator: bool,
}

pub(super) type Outcome = (RequestId, anyhow::Result<Stream>);

/// Dropping it ends the attempts.
pub(super) struct Dialler {
    options: Options,
    sealer: Arc<Sealer>,
    #[cfg(feature = "cli")]
    running: Option<(TaskThread, Lookups)>,
    sender: Sender<Outcome>,
    outcomes: Receiver<Outcome>,
    waker: Arc<Waker>,
}

impl Dialler {
    pub fn new(options: Options, sealer: Arc<Sealer>, waker: Arc<Waker>) -> Self {
        let (sender, outcomes) = mpsc::channel();
        Self {
            options,
            sealer,
            #[cfg(feature = "cli")]
            running: None,
            sender,
            outcomes,
            waker,
        }
    }

    /// The attempt has a descriptor, so it holds a `place` among the connections. Its outcome wakes
    /// the loop.
    pub fn begin(&mut self, call: &Call, place: Result<Place, Refusal>) {
        if let Err(cause) = place.map_err(Into::into).and_then(|it| self.spawn(call, it)) {
            self.reporter(call.id)(Err(cause));
        }
    }

    pub fn take_outcome(&self) -> Option<Outcome> {
        self.outcomes.try_recv().ok()
    }

    /// For a URI that names a user of this broker. All links count as one address, so their authors can
    /// guess passwords no faster than a client.
    pub fn check_password(
        &self,
        id: RequestId,
        uri: &Secret,
        hash: Option<&PasswordHash>,
        verdicts: &Verdicts,
    ) {
        let (user, password) = self.login(uri).unwrap_or_else(|cause| {
            warn!("a link cannot log in to this broker: {cause}");
            Default::default()
        });
        let (from, secret) = (Ipv4Addr::UNSPECIFIED.into(), password.as_bytes());
        verdicts.ask(Asker::Link(id), Attempt { from, user: &user, secret, hash });
    }

    fn login(&self, uri: &Secret) -> Result<(String, String), String> {
        let uri = String::from_utf8_lossy(uri.expose());
        let uri = LinkUri::parse(&uri)?;
        Ok((uri.user().into(), self.sealer.login_password(&uri)?.unwrap_or_default()))
    }

    #[cfg(feature = "cli")]
    fn spawn(&mut self, call: &Call, place: Place) -> anyhow::Result<()> {
        let (uri, properties) = (str::from_utf8(call.uri.expose())?, call.client_properties.view());
        let dial = Dial::new(uri, properties, call.by_administrator, &self.sealer)?;
        let (allowed, report) = (self.options.allowed_hosts.clone(), self.reporter(call.id));
        let (thread, lookups) = match &mut self.running {
            Some(running) => running,
            none => none.insert((TaskThread::start("dial")?, Lookups::default())),
        };
        let lookups = lookups.clone();
        thread.handle().spawn(async move {
            report(dial.run(&allowed, &lookups).await.map(|Dialled { tcp, tls }| {
                let mut stream = Stream::plain(mio::net::TcpStream::from_std(tcp), place);
                stream.tls = tls.map(|it| Session::established(it).into());
                stream
            }));
        });
        Ok(())
    }

    #[cfg(not(feature = "cli"))]
    fn spawn(&mut self, _: &Call, _: Place) -> anyhow::Result<()> {
        anyhow::bail!("without its feature `cli`, this build of Leveret links only its own vhosts")
    }

    fn reporter(&self, id: RequestId) -> impl FnOnce(anyhow::Result<Stream>) + Send + use<> {
        let (sender, waker) = (self.sender.clone(), self.waker.clone());
        move |outcome| {
            if sender.send((id, outcome)).is_ok() {
                waker.wake().expect("the waker is open for as long as it is held");
            }
        }
    }
}
