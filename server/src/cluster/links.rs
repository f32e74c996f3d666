//! All links of a node. There are a few dozen at most, so each turn visits every one.

use std::collections::BTreeMap;

use bytes::Bytes;
use leveret_cluster::LinkId;
use mio::event::Event;
use mio::{Registry, Token};
use tokio::runtime::Handle;
use tokio::task::AbortHandle;

use super::handle::Cluster;
use super::inbox::Message;
use super::link::{Link, Output, Secured};
use super::transport::Purpose;

/// Dropping it gives up connecting.
struct Dialing(AbortHandle);

impl Drop for Dialing {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// Calls about a link that has gone do nothing.
pub(super) struct Links {
    cluster: Cluster,
    runtime: Handle,
    dialing: BTreeMap<LinkId, (Dialing, Output)>,
    open: BTreeMap<LinkId, Link>,
    accepted_count: u64,
}

impl Links {
    pub fn new(cluster: Cluster, runtime: Handle) -> Self {
        let (dialing, open) = Default::default();
        Self { cluster, runtime, dialing, open, accepted_count: 0 }
    }

    /// The outcome comes as a [`Message::Dialed`].
    pub fn dial(&mut self, id: LinkId, address: String) {
        let cluster = self.cluster.clone();
        let task = self.runtime.spawn(async move {
            let outcome = cluster.transport().dial(&address, Purpose::Link).await;
            cluster.complaints().note_dialed(&address, outcome.as_ref().err());
            let parts = outcome.ok().map(|it| it.into_inner());
            let secured = parts.and_then(|(tcp, tls)| Secured::new(tcp, tls.into()).ok());
            cluster.inbox().send(Message::Dialed(id, secured));
        });
        self.dialing.insert(id, (Dialing(task.abort_handle()), Output::default()));
    }

    /// Says `false` if the node must hear that the link is lost.
    pub fn note_dialed(
        &mut self,
        id: LinkId,
        secured: Option<Secured>,
        registry: &Registry,
    ) -> bool {
        let Some((_, output)) = self.dialing.remove(&id) else { return true };
        secured.is_some_and(|it| self.add(id, it, output, registry))
    }

    pub fn accept(&mut self, secured: Secured, registry: &Registry) -> Option<LinkId> {
        self.accepted_count += 1;
        let id = LinkId::Accepted(self.accepted_count);
        self.add(id, secured, Output::default(), registry).then_some(id)
    }

    fn add(&mut self, id: LinkId, secured: Secured, output: Output, registry: &Registry) -> bool {
        let link = Link::new(secured, output, registry, token_of(id));
        link.map(|it| self.open.insert(id, it)).is_ok()
    }

    pub fn send(&mut self, id: LinkId, parts: Vec<Bytes>) {
        if let Some(link) = self.open.get_mut(&id) {
            link.output.extend(parts);
        } else if let Some((_, output)) = self.dialing.get_mut(&id) {
            output.extend(parts);
        }
    }

    pub fn close(&mut self, id: LinkId) {
        self.open.remove(&id);
        self.dialing.remove(&id);
    }

    pub fn note(&mut self, event: &Event) {
        if let Some((_, link)) = self.open.iter_mut().find(|it| token_of(*it.0) == event.token()) {
            link.note(event);
        }
    }

    pub fn has_work(&self) -> bool {
        self.open.values().any(|it| it.is_readable() || it.should_write())
    }

    pub fn readable(&self) -> Vec<LinkId> {
        self.open.iter().filter(|(_, it)| it.is_readable()).map(|(&id, _)| id).collect()
    }

    /// Appends to `plain`. Says `false` if the link has ended after that.
    pub fn read(&mut self, id: LinkId, scratch: &mut [u8], plain: &mut Vec<u8>) -> bool {
        let has_ended = self.open.get_mut(&id).is_some_and(|it| it.read(scratch, plain).is_err());
        if has_ended {
            self.close(id);
        }
        !has_ended
    }

    /// Gives each link that has output one turn, and returns those that have ended.
    pub fn write(&mut self) -> Vec<LinkId> {
        let ended = self.open.extract_if(.., |_, it| it.should_write() && it.write().is_err());
        ended.map(|(id, _)| id).collect()
    }
}

fn token_of(id: LinkId) -> Token {
    match id {
        LinkId::Dialed(number) => Token((number as usize).wrapping_mul(2)),
        LinkId::Accepted(number) => Token((number as usize).wrapping_mul(2) + 1),
    }
}
