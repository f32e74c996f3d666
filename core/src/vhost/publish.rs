//! From an exchange to the queues, and into them.

use alloc::collections::BTreeSet;
use alloc::vec::Vec;
use core::mem;

use super::{Destination, ExchangeId, QueueId, VhostId, Vhosts};
use crate::exception::{Result, raise};
use crate::marks::Mark;
use crate::message::{Draft, Message};

/// Below this size a copy is cheaper than the bookkeeping of a shared message.
const MIN_SHARED_BYTES: usize = 512;
/// A message is shared once its copies would fill this many pages.
const MAX_COPIED_PAGES: usize = 4;

/// The queues that one message goes to, each once. Reusing a route reuses its buffers.
#[derive(Debug, Default)]
pub(crate) struct Route {
    queues: Vec<QueueId>,
    pending: Vec<Destination>,
}

impl Route {
    pub fn queues(&self) -> &[QueueId] {
        &self.queues
    }
}

impl Vhosts {
    /// Finds the queues for a message that a client published.
    #[inline]
    pub fn route(&mut self, vhost: VhostId, message: Message, route: &mut Route) -> Result {
        route.queues.clear();
        if message.exchange().is_empty() {
            route.queues.extend(self.vhosts[vhost].queues.get(message.routing_key()));
            return Ok(());
        }
        let id = self.exchange_named(vhost, message.exchange())?;
        let definition = &self.exchanges[id].definition;
        if definition.internal {
            let resource = self.resource(vhost, "exchange", &definition.name);
            raise!(AccessRefused, "cannot publish to internal {resource}");
        }
        self.follow_bindings(id, message, route);
        Ok(())
    }

    fn follow_bindings(&mut self, first: ExchangeId, message: Message, route: &mut Route) {
        let mut visited = BTreeSet::new();
        let key = message.routing_key();
        self.exchanges[first].router.route(key, message, &mut route.pending);
        while let Some(destination) = route.pending.pop() {
            match destination {
                Destination::Queue(id) => route.queues.push(id),
                Destination::Exchange(id) if id != first && visited.insert(id) => {
                    self.exchanges[id].router.route(key, message, &mut route.pending);
                }
                Destination::Exchange(_) => Mark::ExchangeCycle.hit(),
            }
        }
        route.queues.sort_unstable();
        route.queues.dedup();
    }

    /// Puts a message into each of `queues` that still exists. Says whether it was journalled.
    #[inline]
    pub fn enqueue(&mut self, draft: &mut Draft, queues: &[QueueId]) -> bool {
        let page_bytes = self.env.page_bytes;
        let size_bytes = draft.view().record().len();
        let many_copies = size_bytes * queues.len() > MAX_COPIED_PAGES * page_bytes;
        let blob;
        let message =
            if size_bytes > page_bytes / 2 || (many_copies && size_bytes >= MIN_SHARED_BYTES) {
                Mark::MessageShared.hit();
                blob = draft.share(&self.env.meter);
                Message::in_blob(&blob)
            } else {
                draft.view()
            };
        let mut is_journalled = false;
        for &id in queues {
            self.change(id, |queue, env| {
                if let Some(store) = &mut env.store
                    && message.is_persistent()
                    && queue.stored_id().is_some()
                    && !mem::replace(&mut is_journalled, true)
                {
                    store.journal.append_message(message);
                }
                queue.admit(message, env);
            });
        }
        is_journalled
    }
}
