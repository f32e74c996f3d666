//! Every vhost's exchanges, queues and bindings, and the paths between them.

mod bindings;
mod death;
mod equivalence;
mod exchanges;
mod pager;
mod publish;
mod queues;
mod records;
mod replay;
mod republish;
mod schedule;
mod storage;
mod testimony;

use alloc::boxed::Box;
use alloc::collections::{BTreeSet, VecDeque};
use alloc::vec::Vec;
use core::fmt;

use slotmap::SlotMap;

use crate::hash::{HashMap, HashSeed};
use crate::host::{Config, ConnectionId, Event, Usage};
use crate::memory::Meter;
use crate::queue::{ConsumerId, Env, Queue};
use crate::store::{Recovery, Salt, StoredId};
use crate::time::{Alarm, Now};
use exchanges::Exchange;
pub(crate) use exchanges::ExchangeDefinition;
use pager::Pager;
pub(crate) use publish::Route;
pub(crate) use queues::REPLY_PREFIX;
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
}

#[derive(Debug)]
struct HostedQueue {
    vhost: VhostId,
    queue: Queue,
    alarm: Alarm,
}

#[derive(Debug)]
pub(crate) struct Vhosts {
    vhosts: SlotMap<VhostId, Vhost>,
    exchanges: SlotMap<ExchangeId, Exchange>,
    queues: SlotMap<QueueId, HostedQueue>,
    /// The exchanges that are bound to each destination.
    sources: Pairs<Destination, ExchangeId>,
    exclusive_queues: Pairs<ConnectionId, QueueId>,
    runnable: RunQueue,
    /// Consumers of deleted queues, whose clients are yet to be told.
    orphans: Vec<ConsumerId>,
    events: VecDeque<Event>,
    /// The time of the first input.
    started: Option<Now>,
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
        let mut vhosts = Self {
            vhosts: SlotMap::with_key(),
            exchanges: SlotMap::with_key(),
            queues: SlotMap::with_key(),
            sources: Pairs(BTreeSet::new()),
            exclusive_queues: Pairs(BTreeSet::new()),
            runnable: RunQueue::default(),
            orphans: Vec::new(),
            events: VecDeque::new(),
            pager: Pager::new(config, &meter),
            started: None,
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
            recovering: config.storage.clone().map(|it| Recovering::new(Recovery::new(it, salt))),
            is_replaying: false,
            is_changed: false,
            next_stored_id: StoredId::default(),
            seed,
        };
        for name in &config.vhosts {
            vhosts.add_vhost(name);
        }
        vhosts
    }

    fn add_vhost(&mut self, name: &str) -> VhostId {
        self.find_vhost(name).unwrap_or_else(|| {
            let id = self.vhosts.insert(Vhost {
                name: name.into(),
                exchanges: HashMap::with_hasher(self.seed.clone()),
                queues: HashMap::with_hasher(self.seed.clone()),
            });
            self.add_built_in_exchanges(id);
            id
        })
    }

    pub fn find_vhost(&self, name: &str) -> Option<VhostId> {
        self.vhosts.iter().find(|(_, vhost)| *vhost.name == *name).map(|(id, _)| id)
    }

    pub fn count(&self, usage: &mut Usage) {
        usage.exchanges = self.exchanges.len();
        usage.timers += self.runnable.timers.len();
        usage.bindings = self.exchanges.values().map(|it| it.router.bindings().count()).sum();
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
        self.0.range((key, None)..).next().filter(|pair| pair.0 == key).and_then(|pair| pair.1)
    }
}
