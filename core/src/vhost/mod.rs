//! Every vhost's exchanges, queues and bindings, and the paths between them.

mod bindings;
mod death;
mod equivalence;
mod exchanges;
mod holds;
mod losses;
mod message_route;
mod pager;
mod policies;
mod policy_keys;
mod publish;
mod queues;
mod records;
mod replay;
mod reports;
mod republish;
mod rereads;
mod schedule;
mod settings;
mod storage;
mod testimony;
mod trace;

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
use alloc::vec::Vec;
use core::fmt;

use slotmap::SlotMap;

use crate::access::{Settings, first_settings};
use crate::clock::Clock;
use crate::exception::{Result, raise};
use crate::hash::{HashMap, HashSeed};
use crate::host::manage::{Discards, QueueChurn, Setting, Traffic};
use crate::host::{Config, ConnectionId, Event, Usage};
use crate::memory::Meter;
use crate::queue::{ConsumerId, Env, Queue};
use crate::rules::Rules;
use crate::store::{Recovery, Salt, StoredId};
use crate::time::Alarm;
pub(crate) use death::origin;
use exchanges::Exchange;
pub(crate) use exchanges::{ExchangeDefinition, is_exchange_type};
use pager::Pager;
use policies::Policies;
pub use policy_keys::{keep_for_all_types, remove_unknown_policy_keys};
pub(crate) use publish::Route;
pub(crate) use queues::REPLY_PREFIX;
pub(crate) use schedule::GetWait;
use schedule::RunQueue;
use storage::Recovering;

slotmap::new_key_type! {
    pub(crate) struct VhostId;
    pub(crate) struct ExchangeId;
    pub(crate) struct QueueId;
}

/// Where a binding leads.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Destination {
    Queue(QueueId),
    Exchange(ExchangeId),
}

/// One namespace. Names are keyed as bytes because a publish does not check its text.
#[derive(Debug)]
struct Vhost {
    name: Box<str>,
    exchanges: HashMap<Box<[u8]>, ExchangeId>,
    queues: HashMap<Box<[u8]>, QueueId>,
    /// How many of `queues` are behind direct reply-to.
    reply_queues: usize,
    policies: Policies,
    rules: Rules,
}

#[derive(Debug)]
struct HostedQueue {
    vhost: VhostId,
    queue: Queue,
    alarm: Alarm,
}

/// How much topology there may be, in all vhosts together.
#[derive(Debug)]
struct Maxima {
    queues: usize,
    exchanges: usize,
    bindings: usize,
}

#[derive(Debug)]
pub(crate) struct Vhosts {
    pub settings: Settings,
    names: BTreeMap<Box<str>, VhostId>,
    vhosts: SlotMap<VhostId, Vhost>,
    exchanges: SlotMap<ExchangeId, Exchange>,
    queues: SlotMap<QueueId, HostedQueue>,
    /// The exchanges that are bound to each destination.
    sources: Pairs<Destination, ExchangeId>,
    exclusive_queues: Pairs<ConnectionId, QueueId>,
    binding_count: usize,
    /// In an outline, the queues that it leaves out, which count towards the limit all the same.
    omitted_queues: usize,
    max: Maxima,
    /// The traffic of queues that are gone.
    past_traffic: Traffic,
    past_discards: Discards,
    pub losses: losses::Losses,
    queue_churn: QueueChurn,
    runnable: RunQueue,
    holds: holds::Holds,
    /// Consumers of deleted queues, whose clients are yet to be told.
    orphans: Vec<ConsumerId>,
    events: VecDeque<Event>,
    pub clock: Clock,
    /// Scratch space for republishing.
    route: Route,
    env: Env,
    pager: Pager,
    recovering: Option<Box<Recovering>>,
    /// A replay deletes nothing of its own accord: what was auto-deleted has a record.
    is_replaying: bool,
    /// Whether any queue has changed since the last chores.
    is_changed: bool,
    next_stored_id: StoredId,
    seed: HashSeed,
}

impl Vhosts {
    pub fn new(config: &Config, seed: HashSeed, salt: Salt, meter: Meter) -> Self {
        let mut vhosts = Self::empty(config, seed, meter);
        match config.storage.clone() {
            Some(storage) => {
                vhosts.recovering =
                    Some(Recovering::new(Recovery::new(storage, salt), first_settings(config)))
            }
            None => vhosts.found(first_settings(config)),
        }
        vhosts
    }

    /// Puts the settings that a new broker starts with.
    pub fn found(&mut self, settings: Vec<Setting>) {
        for setting in settings {
            if self.settings.get(&setting.key()).is_none()
                && let Err(cause) = self.put_setting(setting)
            {
                self.events.push_back(Event::SettingIgnored { cause });
            }
        }
    }

    fn empty(config: &Config, seed: HashSeed, meter: Meter) -> Self {
        Self {
            settings: Settings::default(),
            names: BTreeMap::new(),
            binding_count: 0,
            omitted_queues: 0,
            max: Maxima {
                queues: config.max_queues,
                exchanges: config.max_exchanges,
                bindings: config.max_bindings,
            },
            past_traffic: Traffic::default(),
            past_discards: Discards::default(),
            losses: losses::Losses::default(),
            queue_churn: QueueChurn::default(),
            vhosts: SlotMap::with_key(),
            exchanges: SlotMap::with_key(),
            queues: SlotMap::with_key(),
            sources: Pairs(BTreeSet::new()),
            exclusive_queues: Pairs(BTreeSet::new()),
            runnable: RunQueue::default(),
            holds: holds::Holds::default(),
            orphans: Vec::new(),
            events: VecDeque::new(),
            pager: Pager::new(config, &meter),
            clock: Clock::default(),
            route: Route::default(),
            env: Env {
                store: None,
                now_ms: 0,
                meter,
                page_bytes: config.page_bytes,
                memory_limit_bytes: config.memory_limit_bytes,
                wanted: Vec::new(),
                testimony: None,
            },
            recovering: None,
            is_replaying: false,
            is_changed: false,
            next_stored_id: StoredId::default(),
            seed,
        }
    }

    pub fn find_vhost(&self, name: &str) -> Option<VhostId> {
        self.names.get(name).copied()
    }

    pub fn vhost_name(&self, id: VhostId) -> &str {
        &self.vhosts[id].name
    }

    #[inline]
    fn rules(&self, id: VhostId) -> Rules {
        self.vhosts[id].rules
    }

    /// In the order of their names.
    pub fn vhosts(&self) -> impl Iterator<Item = (&str, VhostId)> {
        self.names.iter().map(|(name, &id)| (&**name, id))
    }

    /// In an order that no hash decides.
    pub fn exchanges_in(&self, vhost: VhostId) -> Vec<ExchangeId> {
        let mut ids: Vec<_> = self.vhosts[vhost].exchanges.values().copied().collect();
        ids.sort_unstable();
        ids
    }

    /// Those that clients can name, in an order that no hash decides.
    pub fn queues_in(&self, vhost: VhostId) -> Vec<QueueId> {
        let Vhost { queues, reply_queues, .. } = &self.vhosts[vhost];
        let named = queues
            .iter()
            .filter(|(name, _)| *reply_queues == 0 || !name.starts_with(REPLY_PREFIX.as_bytes()));
        let mut ids: Vec<_> = named.map(|(_, &id)| id).collect();
        ids.sort_unstable();
        ids
    }

    /// Refuses one more of something, unless a replay brings it.
    fn check_room(&self, what: &str, count: usize, max: usize) -> Result {
        if count >= max && !self.is_replaying {
            raise!(PreconditionFailed, "the broker's limit of {max} {what} is reached");
        }
        Ok(())
    }

    pub fn count(&self, usage: &mut Usage) {
        usage.exchanges = self.exchanges.len();
        usage.timers += self.runnable.timers.len();
        usage.bindings = self.binding_count;
        for HostedQueue { queue, .. } in self.queues.values() {
            if queue.is_delay_queue() {
                usage.delayed_messages += queue.ready_messages() + queue.unacked_messages();
                continue;
            }
            usage.queues += 1;
            usage.ready_messages += queue.ready_messages();
            usage.unacked_messages += queue.unacked_messages();
        }
    }

    fn resource<'a>(&'a self, vhost: VhostId, kind: &'static str, name: &'a str) -> Resource<'a> {
        Resource { kind, name, vhost: &self.vhosts[vhost].name }
    }
}

/// An exchange or queue as error texts name it.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Resource<'a> {
    kind: &'static str,
    name: &'a str,
    vhost: &'a str,
}

impl fmt::Display for Resource<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} '{}' in vhost '{}'", self.kind, self.name, self.vhost)
    }
}

/// A map from each key to a set of values, which costs nothing for a key that has none.
#[derive(Debug)]
struct Pairs<K, V>(BTreeSet<(K, Option<V>)>);

impl<K: Ord + Copy, V: Ord + Copy> Pairs<K, V> {
    fn insert(&mut self, key: K, value: V) {
        self.0.insert((key, Some(value)));
    }

    fn remove(&mut self, key: K, value: V) {
        self.0.remove(&(key, Some(value)));
    }

    fn first(&self, key: K) -> Option<V> {
        self.all(key).next()
    }

    fn all(&self, key: K) -> impl Iterator<Item = V> {
        self.0.range((key, None)..).take_while(move |pair| pair.0 == key).filter_map(|pair| pair.1)
    }
}
