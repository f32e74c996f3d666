//! From an exchange to the queues.

use alloc::collections::BTreeSet;
use alloc::vec::Vec;

use super::Topology;
use crate::exception::{Result, raise};
use crate::host::{Chooser, TraceEvent};
use crate::ids::{Destination, ExchangeId, QueueId, VhostId};
use crate::marks::Mark;
use crate::message::{Draft, Message};
use crate::trace::Trace;

/// The queues that one message goes to, each once. Reusing a route reuses its buffers.
#[derive(Debug, Default)]
pub(crate) struct Route {
    pub queues: Vec<QueueId>,
    /// The exchanges that it has passed and that deduplicate.
    pub deduplicating: Vec<ExchangeId>,
    /// Of the shared subscriptions that it has come by.
    pub turns: Vec<u32>,
    pending: Vec<Destination>,
    /// The exchanges that it may not pass.
    avoided: Vec<ExchangeId>,
    is_trial: bool,
    /// The first exchange that the message has passed, apart from the default one.
    exchange: Option<ExchangeId>,
    /// It has passed no more, has no key to look up, and has not been hashed, which the trace would have
    /// to tell again.
    is_repeatable: bool,
}

/// What is needed to deduplicate a message at the exchanges that it has passed.
#[derive(Debug, Clone)]
pub(crate) struct Passage {
    pub start: ExchangeId,
    pub deduplicating: Vec<ExchangeId>,
}

impl Route {
    /// Finds the queues for a message that a client published.
    #[inline]
    pub fn find(
        &mut self,
        topology: &mut Topology,
        vhost: VhostId,
        message: Message,
        trace: &Trace,
    ) -> Result {
        self.clear();
        let is_default = message.exchange().is_empty();
        if !is_default {
            let id = topology.exchange_named(vhost, message.exchange())?;
            let definition = &topology.exchanges[id].definition;
            if definition.internal {
                let resource = topology.vhosts[vhost].resource("exchange", &definition.name);
                raise!(AccessRefused, "cannot publish to internal {resource}");
            }
            self.pending.push(Destination::Exchange(id));
        }
        self.follow(topology, vhost, is_default, message, trace);
        Ok(())
    }

    /// Finds the queues for a message that the broker sends to an exchange, which may be internal
    /// or missing.
    pub fn find_from(
        &mut self,
        exchange: &[u8],
        topology: &mut Topology,
        vhost: VhostId,
        message: Message,
        trace: &Trace,
    ) {
        self.clear();
        self.pending.extend(topology.find_exchange(vhost, exchange).map(Destination::Exchange));
        self.follow(topology, vhost, exchange.is_empty(), message, trace);
    }

    /// As [`find_from`](Self::find_from), only to see where a message would go. No exchange counts it.
    pub fn try_from(
        &mut self,
        exchange: &[u8],
        topology: &mut Topology,
        vhost: VhostId,
        message: Message,
    ) {
        self.is_trial = true;
        self.find_from(exchange, topology, vhost, message, &Trace::new(false));
        self.is_trial = false;
    }

    /// Where a message would go from `start` if it did not pass the `avoided` exchanges.
    pub fn avoiding(
        avoided: &[ExchangeId],
        start: ExchangeId,
        topology: &mut Topology,
        message: Message,
    ) -> Self {
        let (pending, avoided) = ([Destination::Exchange(start)].into(), avoided.into());
        let mut route = Self { pending, avoided, is_trial: true, ..Self::default() };
        route.follow(topology, topology.exchanges[start].vhost, false, message, &Trace::new(false));
        route
    }

    /// Notes in the message whose turn it has been, in each shared subscription.
    #[inline]
    pub fn note_turns(&mut self, draft: &mut Draft) {
        if !self.turns.is_empty() {
            self.turns.sort_unstable();
            draft.set_turns(&self.turns);
        }
    }

    /// `None` unless it has passed an exchange that deduplicates.
    #[inline]
    pub fn passage(&self) -> Option<Passage> {
        let start = self.exchange.filter(|_| !self.deduplicating.is_empty())?;
        Some(Passage { start, deduplicating: self.deduplicating.clone() })
    }

    #[inline]
    pub fn is_repeatable(&self) -> bool {
        self.is_repeatable
    }

    /// Counts another message that goes the same way, if that [is repeatable](Self::is_repeatable).
    #[inline]
    pub fn repeat(&self, topology: &mut Topology) {
        self.exchange.into_iter().for_each(|id| topology.exchanges[id].published += 1);
    }

    #[inline]
    fn clear(&mut self) {
        self.queues.clear();
        self.deduplicating.clear();
        self.turns.clear();
        self.pending.clear();
    }

    /// Follows the pending exchanges, and the default one if asked, until only queues are left.
    #[inline]
    fn follow(
        &mut self,
        topology: &mut Topology,
        vhost: VhostId,
        mut by_name: bool,
        message: Message,
        trace: &Trace,
    ) {
        // Most messages pass one exchange, and that needs no set.
        let (mut first, mut later) = (None, BTreeSet::new());
        loop {
            while let Some(destination) = self.pending.pop() {
                match destination {
                    Destination::Queue(id) => self.queues.push(id),
                    Destination::Exchange(id) if self.avoided.contains(&id) => {}
                    Destination::Exchange(id)
                        if first.is_none() || (first != Some(id) && later.insert(id)) =>
                    {
                        first.get_or_insert(id);
                        topology.apply_policies(id);
                        let exchange = &mut topology.exchanges[id];
                        exchange.published += u64::from(!self.is_trial);
                        if exchange.deduplication.is_some() {
                            self.deduplicating.push(id);
                        }
                        let turns = (!self.is_trial).then_some(&mut self.turns);
                        by_name |=
                            pass_exchange(topology, id, message, (&mut self.pending, turns), trace);
                    }
                    Destination::Exchange(_) => Mark::ExchangeCycle.hit(),
                }
            }
            if by_name {
                let queues = &topology.vhosts[vhost].queues;
                message.each_routing_key(|key| self.queues.extend(queues.get(key)));
            }
            if !self.queues.is_empty() || !topology.vhosts[vhost].rules.alternate_takes_dead_ends()
            {
                break;
            }
            let was_by_name = by_name;
            for &id in first.iter().chain(&later) {
                by_name |= follow_alternate(topology, id, &mut self.pending);
            }
            let is_new = |id: &ExchangeId| {
                first != Some(*id) && !later.contains(id) && !self.avoided.contains(id)
            };
            self.pending.retain(|it| matches!(it, Destination::Exchange(id) if is_new(id)));
            if self.pending.is_empty() && by_name == was_by_name {
                break;
            }
        }
        self.exchange = first;
        self.is_repeatable = later.is_empty()
            && self.deduplicating.is_empty()
            && first.is_none_or(|id| topology.exchanges[id].router.is_repeatable());
        if self.queues.len() > 1 {
            self.queues.sort_unstable();
            self.queues.dedup();
        }
    }
}

/// Appends where one exchange sends a message. Says whether that is the default exchange.
#[inline]
fn pass_exchange(
    topology: &mut Topology,
    id: ExchangeId,
    message: Message,
    (found, turns): (&mut Vec<Destination>, Option<&mut Vec<u32>>),
    trace: &Trace,
) -> bool {
    let exchange = &mut topology.exchanges[id];
    if let Some(queue) = exchange.delay_queue.filter(|_| message.delay_ms() > 0) {
        found.push(Destination::Queue(queue));
        return false;
    }
    let before = found.len();
    exchange.router.route(message, found, turns);
    trace.emit_all(|| hash_choices(topology, id, &found[before..]));
    found.len() == before && follow_alternate(topology, id, found)
}

/// Appends an exchange's alternate, if it has one. Says whether that is the default exchange.
fn follow_alternate(topology: &mut Topology, id: ExchangeId, found: &mut Vec<Destination>) -> bool {
    let exchange = &topology.exchanges[id];
    let Some(alternate) = exchange.alternate.as_deref() else { return false };
    Mark::AlternateExchangeUsed.hit();
    found.extend(topology.find_exchange(exchange.vhost, alternate).map(Destination::Exchange));
    alternate.is_empty()
}

/// The simulator's model does not repeat the hash, so it is told what a hashing exchange chose.
fn hash_choices(
    topology: &Topology,
    id: ExchangeId,
    found: &[Destination],
) -> impl Iterator<Item = TraceEvent> {
    let exchange = &topology.exchanges[id];
    found.iter().filter(|_| exchange.router.is_hashing()).map(|&it| TraceEvent::Choice {
        chooser: Chooser::Hash((*exchange.definition.name).into()),
        name: topology.destination_name(it).into(),
    })
}
