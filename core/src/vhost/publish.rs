//! From an exchange to the queues, and into them.

use alloc::collections::BTreeSet;
use alloc::vec::Vec;
use core::mem;

use super::{Destination, ExchangeId, QueueId, VhostId, Vhosts};
use crate::exception::{Result, raise};
use crate::host::manage::Discard;
use crate::marks::Mark;
use crate::message::{Draft, Message};
use crate::queue::Admission;

/// Below this size a copy is cheaper than the bookkeeping of a shared message.
const MIN_SHARED_BYTES: usize = 512;
/// A message is shared once its copies would fill this many pages.
const MAX_COPIED_PAGES: usize = 4;

/// The queues that one message goes to, each once. Reusing a route reuses its buffers.
#[derive(Debug, Default)]
pub(crate) struct Route {
    pub queues: Vec<QueueId>,
    pub(super) pending: Vec<Destination>,
}

impl Route {
    #[inline]
    pub(super) fn clear(&mut self) {
        self.queues.clear();
        self.pending.clear();
    }
}

/// What became of a message in its queues.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Receipt {
    /// It is in the journal, so a confirm must wait for the sync.
    pub is_journalled: bool,
    /// How many queues were full.
    pub refusals: usize,
}

impl Vhosts {
    /// Finds the queues for a message that a client published.
    #[inline]
    pub fn route(&mut self, vhost: VhostId, message: Message, route: &mut Route) -> Result {
        route.clear();
        let is_default = message.exchange().is_empty();
        if !is_default {
            let id = self.exchange_named(vhost, message.exchange())?;
            let definition = &self.exchanges[id].definition;
            if definition.internal {
                let resource = self.resource(vhost, "exchange", &definition.name);
                raise!(AccessRefused, "cannot publish to internal {resource}");
            }
            route.pending.push(Destination::Exchange(id));
        }
        self.follow_route(vhost, is_default, message, route);
        Ok(())
    }

    /// Follows the pending exchanges, and the default one if asked, until only queues are left.
    #[inline]
    pub(super) fn follow_route(
        &mut self,
        vhost: VhostId,
        mut by_name: bool,
        message: Message,
        route: &mut Route,
    ) {
        // Most messages pass one exchange, and that needs no set.
        let (mut first, mut later) = (None, BTreeSet::new());
        loop {
            while let Some(destination) = route.pending.pop() {
                match destination {
                    Destination::Queue(id) => route.queues.push(id),
                    Destination::Exchange(id)
                        if first.is_none() || (first != Some(id) && later.insert(id)) =>
                    {
                        first.get_or_insert(id);
                        by_name |= self.pass_exchange(id, message, &mut route.pending);
                    }
                    Destination::Exchange(_) => Mark::ExchangeCycle.hit(),
                }
            }
            if by_name {
                let queues = &self.vhosts[vhost].queues;
                message.each_routing_key(|key| route.queues.extend(queues.get(key)));
            }
            if !route.queues.is_empty() || !self.rules(vhost).alternate_takes_dead_ends() {
                break;
            }
            let was_by_name = by_name;
            for &id in first.iter().chain(&later) {
                by_name |= self.follow_alternate(id, &mut route.pending);
            }
            route.pending.retain(|it| matches!(it, Destination::Exchange(id) if first != Some(*id) && !later.contains(id)));
            if route.pending.is_empty() && by_name == was_by_name {
                break;
            }
        }
        if route.queues.len() > 1 {
            route.queues.sort_unstable();
            route.queues.dedup();
        }
    }

    /// Appends where one exchange sends a message. Says whether that is the default exchange.
    #[inline]
    fn pass_exchange(
        &mut self,
        id: ExchangeId,
        message: Message,
        found: &mut Vec<Destination>,
    ) -> bool {
        let exchange = &mut self.exchanges[id];
        exchange.published += 1;
        if let Some(queue) = exchange.delay_queue.filter(|_| message.delay_ms() > 0) {
            found.push(Destination::Queue(queue));
            return false;
        }
        let before = found.len();
        exchange.router.route(message, found);
        self.witness_choice(id, &found[before..]);
        found.len() == before && self.follow_alternate(id, found)
    }

    /// Appends an exchange's alternate, if it has one. Says whether that is the default exchange.
    fn follow_alternate(&self, id: ExchangeId, found: &mut Vec<Destination>) -> bool {
        let exchange = &self.exchanges[id];
        let Some(alternate) = exchange.alternate.as_deref() else { return false };
        Mark::AlternateExchangeUsed.hit();
        found.extend(self.find_exchange(exchange.vhost, alternate).map(Destination::Exchange));
        alternate.is_empty()
    }

    /// Puts a message into each of `queues` that still exists.
    #[inline]
    pub fn enqueue(&mut self, draft: &mut Draft, queues: &[QueueId]) -> Receipt {
        let mut receipt = Receipt::default();
        let stores_all =
            |id: &QueueId| self.queues.get(*id).is_some_and(|it| it.queue.stores_all());
        if !draft.view().is_persistent() && queues.iter().any(stores_all) {
            let (storing, others): (Vec<_>, Vec<_>) = queues.iter().copied().partition(stores_all);
            if !others.is_empty() {
                self.enqueue_as_it_is(&mut draft.clone(), &others, &mut receipt);
            }
            draft.make_persistent();
            self.enqueue_as_it_is(draft, &storing, &mut receipt);
        } else {
            self.enqueue_as_it_is(draft, queues, &mut receipt);
        }
        receipt
    }

    #[inline]
    fn enqueue_as_it_is(&mut self, draft: &mut Draft, queues: &[QueueId], receipt: &mut Receipt) {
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
        for &id in queues {
            let is_urgent = self.change(id, |queue, env| {
                let admission = queue.admission(message);
                receipt.refusals += usize::from(admission != Admission::Accept);
                if admission == Admission::Refuse {
                    queue.count_dropped(Discard::Refused, 1);
                    return false;
                }
                if let Some(store) = &mut env.store
                    && message.is_persistent()
                    && queue.stored_id().is_some()
                    && !mem::replace(&mut receipt.is_journalled, true)
                {
                    store.journal.append_message(message);
                }
                queue.admit(message, admission, env);
                queue.has_length_limit()
            });
            self.runnable.is_urgent |= is_urgent == Some(true);
        }
    }
}
