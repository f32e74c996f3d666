//! Every vhost's names, exchanges, bindings and policies. It holds no message and writes no record.

mod entries;
mod equivalence;
mod exchange_definition;
mod exchanges;
mod explain;
mod news;
mod pairs;
mod policies;
mod policy_keys;
mod preview;
mod queue_definition;
mod queues;
mod resource;
mod route;
mod vhost;

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::vec::Vec;

use slotmap::SlotMap;

use crate::access::Pattern;
use crate::exception::{Result, raise};
use crate::hash::HashSeed;
use crate::host::manage::PolicySpec;
use crate::host::{Config, ConnectionId};
use crate::ids::{Destination, ExchangeId, QueueId, VhostId};
use crate::rules::Rules;
use crate::store::{StoredId, Var};
pub(crate) use entries::{Exchange, QueueEntry, Tracing};
pub(crate) use exchange_definition::{ExchangeDefinition, is_exchange_type, not_default};
pub(crate) use explain::explain_route;
pub(crate) use news::News;
use pairs::Pairs;
pub(crate) use policies::{Policy, check_policy};
pub use policy_keys::{keep_for_all_types, remove_unknown_policy_keys};
pub(crate) use preview::preview_policy;
pub(crate) use queue_definition::{PURPOSE, QueueDefinition, REPLY_PREFIX, SESSION_PURPOSE};
pub(crate) use route::{Passage, Route};
use vhost::Vhost;

/// How much topology there may be, in all vhosts together.
#[derive(Debug, Clone, Copy)]
struct Limits {
    queues: usize,
    exchanges: usize,
    bindings: usize,
}

#[derive(Debug)]
pub(crate) struct Topology {
    names: BTreeMap<Box<str>, VhostId>,
    vhosts: SlotMap<VhostId, Vhost>,
    exchanges: SlotMap<ExchangeId, Exchange>,
    queues: SlotMap<QueueId, QueueEntry>,
    /// The exchanges that are bound to each destination.
    sources: Pairs<Destination, ExchangeId>,
    exclusive_queues: Pairs<ConnectionId, QueueId>,
    binding_count: usize,
    unbinds: u64,
    next_stored_id: StoredId,
    /// What has happened in the vhosts with federation, until it is taken.
    pub news: Vec<News>,
    limits: Limits,
    seed: HashSeed,
}

impl Topology {
    pub fn new(config: &Config, seed: HashSeed) -> Self {
        let (queues, exchanges) = (config.max_queues, config.max_exchanges);
        let limits = Limits { queues, exchanges, bindings: config.max_bindings };
        Self {
            names: BTreeMap::new(),
            vhosts: SlotMap::with_key(),
            exchanges: SlotMap::with_key(),
            queues: SlotMap::with_key(),
            sources: Pairs::new(),
            exclusive_queues: Pairs::new(),
            binding_count: 0,
            unbinds: 0,
            next_stored_id: Var(config.counter_starts.queue_ids),
            news: Vec::new(),
            limits,
            seed,
        }
    }

    pub fn find_vhost(&self, name: &str) -> Option<VhostId> {
        self.names.get(name).copied()
    }

    #[inline]
    pub fn vhost(&self, id: VhostId) -> &Vhost {
        &self.vhosts[id]
    }

    /// In the order of their names.
    pub fn vhosts(&self) -> impl Iterator<Item = (&str, VhostId)> {
        self.names.iter().map(|(name, &id)| (&**name, id))
    }

    pub fn add_vhost(&mut self, name: &str, rules: Rules) -> VhostId {
        let id = self.vhosts.insert(Vhost::new(name, rules, &self.seed));
        self.names.insert(name.into(), id);
        for definition in ExchangeDefinition::built_in() {
            let exchange = self.build_exchange(id, definition);
            self.add_exchange(exchange.expect("a built-in exchange is valid"));
        }
        id
    }

    /// Frees the name of a vhost that is being deleted, so that nothing finds it any more.
    pub fn unname_vhost(&mut self, name: &str) -> VhostId {
        let id = self.names.remove(name).expect("a vhost's setting has a vhost");
        self.vhosts[id].is_deleted = true;
        id
    }

    /// It must have no name, exchanges or queues left.
    pub fn remove_vhost(&mut self, id: VhostId) {
        self.vhosts.remove(id).expect("the vhost exists");
    }

    /// Says whether that is a change, after which the vhost's queues need their features anew.
    pub fn set_rules(&mut self, vhost: VhostId, rules: Rules) -> bool {
        let is_changed = core::mem::replace(&mut self.vhosts[vhost].rules, rules) != rules;
        if is_changed {
            self.reconfigure_exchanges(vhost);
        }
        is_changed
    }

    /// Says whether that is a change, after which the vhost's queues must choose their tracing anew.
    pub fn set_traced(&mut self, vhost: VhostId, is_traced: bool) -> bool {
        let vhost = &mut self.vhosts[vhost];
        let is_changed = core::mem::replace(&mut vhost.is_traced, is_traced) != is_traced;
        vhost.version += u64::from(is_changed);
        is_changed
    }

    /// Begins or ends the news of a vhost.
    pub fn set_federated(&mut self, vhost: VhostId, is_federated: bool) {
        self.vhosts[vhost].is_federated = is_federated;
    }

    /// Refuses a new policy that is one too many.
    pub fn check_room_for_policy(&self, spec: &PolicySpec) -> Result<(), String> {
        self.find_vhost(&spec.vhost).map_or(Ok(()), |id| self.vhosts[id].policies.check_room())
    }

    /// Puts `new` in place of the policy that has the name in `spec`. Returns the patterns of both:
    /// the queues that match one need their features anew.
    pub fn replace_policy(
        &mut self,
        vhost: VhostId,
        spec: &PolicySpec,
        new: Option<Policy>,
    ) -> Vec<Pattern> {
        let Vhost { policies, version, tracing_policies, .. } = &mut self.vhosts[vhost];
        let old = policies.remove(spec);
        *tracing_policies -= usize::from(old.as_deref().is_some_and(Policy::is_tracing));
        *tracing_policies += usize::from(new.as_ref().is_some_and(Policy::is_tracing));
        let old = old.iter().filter(|old| new.as_ref().is_none_or(|new| !new.has_pattern_of(old)));
        let patterns = old.map(|it| &**it).chain(&new).map(|it| it.pattern.clone()).collect();
        new.into_iter().for_each(|new| policies.insert(new));
        *version += 1;
        patterns
    }

    /// The id that the next stored queue gets.
    pub fn next_stored_id(&self) -> StoredId {
        self.next_stored_id
    }

    /// Makes sure that no new queue gets an id below `next`.
    pub fn reserve_stored_ids(&mut self, next: StoredId) {
        self.next_stored_id = self.next_stored_id.max(next);
    }

    pub fn new_stored_id(&mut self) -> StoredId {
        let id = self.next_stored_id;
        self.next_stored_id.0 += 1;
        id
    }
}

/// Refuses one more of something.
fn check_room(what: &str, count: usize, max: usize) -> Result {
    if count >= max {
        raise!(PreconditionFailed, "the broker's limit of {max} {what} is reached");
    }
    Ok(())
}
