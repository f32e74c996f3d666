//! Connecting to other brokers for links, away from the loop.
//!
//! One thread runs all attempts side by side, so a dead peer holds back only its own links. The first
//! attempt starts it.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};

use leveret_core::wire::OwnedTable;
use leveret_core::{RequestId, Secret};
use mio::Waker;

use super::connections::Refusal;
use super::stream::Place;
use crate::definitions::link_uri::LinkUri;
use crate::links::{Options, Sealer};
#[cfg(feature = "cli")]
use crate::{
    links::{Dial, Lookups},
    task_thread::TaskThread,
};

#[cfg(feature = "cli")]
pub(super) type Dialled = crate::links::Dialled;
#[cfg(not(feature = "cli"))]
pub(super) enum Dialled {}

/// What the core asks for.
pub(super) struct Call {
    pub id: RequestId,
    pub uri: Secret,
    pub client_properties: OwnedTable,
    pub by_administrator: bool,
}

pub(super) type Outcome = (RequestId, Result<Dialled, String>);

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

    /// The user and the password of a URI for this broker.
    pub fn login(&self, uri: &Secret) -> Result<(String, String), String> {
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
            let outcome = dial.run(&allowed, &lookups).await;
            drop(place);
            report(outcome);
        });
        Ok(())
    }

    #[cfg(not(feature = "cli"))]
    fn spawn(&mut self, _: &Call, _: Place) -> anyhow::Result<()> {
        anyhow::bail!("without its feature `cli`, this build of Leveret links only its own vhosts")
    }

    fn reporter(&self, id: RequestId) -> impl FnOnce(anyhow::Result<Dialled>) + Send + use<> {
        let (sender, waker) = (self.sender.clone(), self.waker.clone());
        move |outcome| {
            if sender.send((id, outcome.map_err(|it| format!("{it:#}")))).is_ok() {
                waker.wake().expect("the waker is open for as long as it is held");
            }
        }
    }
}
