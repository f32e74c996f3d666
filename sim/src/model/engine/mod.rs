//! Settings, topology, queues and messages. Clients and operators change them by the same calls.
//!
//! This file has what others may read, the settings and the end of the process. `declare.rs` adds
//! and removes exchanges, queues and bindings, and `flow.rs` moves messages.

mod access;
mod dead_letter;
mod declare;
mod duplicates;
mod flow;
mod gates;
mod incidents;
pub(super) mod lives;
mod message;
mod queue;
mod routing;
mod snapshot;
mod stats;
mod stream;
mod stream_log;
mod terms;
mod topology;
mod traced;

use std::collections::BTreeSet;
use std::rc::Rc;

use leveret_core::Config;
use leveret_core::manage::{Setting, SettingKey};

use super::answer::AmqpResult;
use super::deduplication::{Cache, Rules};
use super::env::Env;
use super::ids::QueueId;
use super::reply_to::is_address;
pub(super) use access::{Access, Principal, Right, User, owners};
pub(super) use dead_letter::accept_route_headers;
pub(super) use declare::Declarer;
pub(crate) use duplicates::Decision;
use duplicates::Duplicates;
pub(super) use flow::Outcome;
pub(super) use message::expiration_ms;
pub(crate) use message::{Message, Stage, is_alike};
pub(crate) use queue::{Loss, Queue, State};
pub(crate) use routing::HashChoice;
pub(super) use routing::{matches, next_exchange};
pub(crate) use snapshot::Snapshot;
use stats::Stats;
use stream::Stream;
pub(crate) use terms::{is_full, is_refusing, terms};
use topology::Topology;
pub(super) use topology::{
    Binding, Exchange, NO_QUEUE, Name, RESERVED, Target, clean, exchange_name,
};
use traced::Lives;
pub(crate) use traced::{Copied, Passage, Step};

#[derive(Debug)]
pub(crate) struct Engine<'a> {
    /// Snapshots share it until it changes.
    access: Rc<Access<'a>>,
    topology: Topology<'a>,
    /// Every queue and every message that there has ever been.
    queues: Vec<Queue<'a>>,
    messages: Vec<Message<'a>>,
    /// The choices of hashing exchanges that no checker has seen yet.
    hash_choices: Vec<HashChoice>,
    /// The queues that a commit in slices has changed, as the journal has them until it ends.
    held_back: Vec<(QueueId, queue::Version)>,
    /// When the broker last recovered, on the queues' clock.
    started_ms: u64,
    /// The furthest that that clock had come at the end of any broker.
    latest_ms: u64,
    declared_exchanges: usize,
    /// The messages that reads from the disk have found damaged, as they were written.
    damaged: BTreeSet<Vec<u8>>,
    pub duplicates: Duplicates<'a>,
    pub lives: Lives,
    pub stats: Stats<'a>,
}

impl<'a> Engine<'a> {
    pub fn new(config: &'a Config) -> Self {
        Self {
            access: Access::new(config).into(),
            topology: Topology::new(config),
            queues: Vec::new(),
            messages: Vec::new(),
            hash_choices: Vec::new(),
            held_back: Vec::new(),
            started_ms: 0,
            latest_ms: 0,
            declared_exchanges: 0,
            damaged: BTreeSet::new(),
            duplicates: Duplicates::default(),
            lives: Lives::default(),
            stats: Stats::new(config.counter_starts, config.max_incidents),
        }
    }

    /// A copy without messages and consumers, on which a change can be tried first.
    pub fn copy_for_dry_run(&self, config: &'a Config) -> Self {
        Self {
            access: self.access.clone(),
            topology: self.topology.clone(),
            queues: self.queues.iter().map(Queue::empty_copy).collect(),
            ..Self::new(config)
        }
    }

    pub fn access(&self) -> &Access<'a> {
        &self.access
    }

    pub fn topology(&self) -> &Topology<'a> {
        &self.topology
    }

    pub fn messages(&self) -> &[Message<'a>] {
        &self.messages
    }

    pub fn queue(&self, id: QueueId) -> &Queue<'a> {
        &self.queues[id]
    }

    /// How an exchange deduplicates, if it exists and does.
    pub fn exchange_rules(&self, vhost: &str, name: &str) -> Option<Rules<'a>> {
        self.topology[vhost].exchanges.get(name)?.deduplication(&self.access, vhost, name)
    }

    /// The caches of the queues and the exchanges that exist.
    pub fn caches(&self) -> impl Iterator<Item = &Cache> {
        let exists = |(vhost, name): &(&str, Name<'_>)| {
            self.topology.has_vhost(vhost) && self.topology[*vhost].exchanges.contains_key(name)
        };
        let of_exchanges = self.duplicates.exchange_caches.iter().filter(move |it| exists(it.0));
        self.live_queues().map(|it| &it.keys).chain(of_exchanges.map(|it| it.1))
    }

    pub fn stream_mut(&mut self, id: QueueId) -> &mut Stream {
        self.queues[id].stream.as_mut().expect("only a stream has readers")
    }

    pub fn set_paused(&mut self, id: QueueId, is_paused: bool) {
        self.queues[id].is_paused = is_paused;
    }

    /// Every queue that there has ever been, deleted ones included.
    pub fn queues(&self) -> &[Queue<'a>] {
        &self.queues
    }

    pub fn live_queues(&self) -> impl Iterator<Item = &Queue<'a>> {
        self.topology.vhosts().flat_map(|vhost| vhost.queues.values()).map(|&id| &self.queues[id])
    }

    /// The live queues, and those in which delayed messages wait.
    pub fn all_queues(&self) -> impl Iterator<Item = &Queue<'a>> {
        self.topology.all_queues().map(|id| &self.queues[id])
    }

    /// A vhost's queues, without direct reply-to addresses.
    pub fn named_queues(&self, vhost: &str) -> impl Iterator<Item = &Queue<'a>> {
        let all = self.topology[vhost].queues.values().map(|&id| &self.queues[id]);
        all.filter(|it| !is_address(&it.name))
    }

    pub fn is_live(&self, id: QueueId) -> bool {
        let Queue { vhost, name, is_delay_queue, .. } = &self.queues[id];
        let found = match is_delay_queue {
            true => self.topology.find_delay_queue(vhost, name),
            false => self.topology.find_queue(vhost, name),
        };
        found == Some(id)
    }

    /// The number of ready messages, if there is such a queue.
    pub fn depth(&self, vhost: &str, queue: &str) -> Option<u64> {
        Some(self.queues[self.topology.find_queue(vhost, queue)?].ready_count() as u64)
    }

    /// Checks the permission for an exchange, and if it is a topic exchange, for the keys.
    pub fn may_route(
        &self,
        principal: Principal<'_>,
        right: Right,
        exchange: &[u8],
        keys: &[&[u8]],
    ) -> AmqpResult<()> {
        let exchanges = &self.topology[principal.vhost].exchanges;
        let found = str::from_utf8(exchange).ok().and_then(|it| exchanges.get(it));
        let keys = if found.is_some_and(|it| it.routes_as == "topic") { keys } else { &[] };
        self.access.may_use_keys(principal, right, exchange, keys)
    }

    pub fn may_bind(
        &self,
        principal: Principal<'_>,
        source: &str,
        destination: &str,
        key: &[u8],
    ) -> AmqpResult<()> {
        self.access.may(principal, Right::Write, destination)?;
        self.may_route(principal, Right::Read, source.as_bytes(), &[key])
    }

    /// A stored user who makes a vhost may do anything in it.
    pub fn add_vhost(&mut self, name: &'a str, maker: User<'_>, config: &Config) {
        self.topology.add_vhost(name, config);
        if let User::Named(user) = maker {
            Rc::make_mut(&mut self.access).permit_all(&String::from_utf8_lossy(user), name);
        }
    }

    /// Returns whether the setting is new. Queues follow it once policies are applied.
    pub fn put_setting(&mut self, setting: &'a Setting) -> bool {
        self.lives.was_ever_on |= access::switches_tracing_on(setting);
        Rc::make_mut(&mut self.access).put(setting)
    }

    /// Also removes the settings that belong to a user or a vhost. Returns whether it existed.
    pub fn remove_setting(&mut self, key: &SettingKey, env: &Env<'a>) -> bool {
        let has_existed = Rc::make_mut(&mut self.access).remove_with_dependents(key);
        // The queues of a deleted vhost keep their policies until its connections have ended.
        if has_existed && !matches!(key, SettingKey::Vhost { .. }) {
            self.apply_all_policies(env);
        }
        has_existed
    }

    pub fn apply_all_policies(&mut self, env: &Env<'a>) {
        for id in self.topology.all_queues() {
            self.access.apply_policies(&mut self.queues[id], env.clock_ms());
        }
    }

    /// Whether a durable, exclusive queue is bound to a durable exchange.
    pub fn has_exclusive_binding(&self) -> bool {
        self.topology.vhosts().any(|vhost| {
            vhost.bindings.iter().filter(|it| vhost.exchanges[&it.source].durable).any(|it| {
                matches!(it.target, Target::Queue(id)
                    if self.queues[id].durable && self.queues[id].owner.is_some())
            })
        })
    }

    /// The process has ended, after its connections.
    pub fn exit(&mut self, is_clean: bool, clock_ms: u64) {
        self.latest_ms = self.latest_ms.max(clock_ms);
        if !is_clean {
            self.queues.iter_mut().for_each(Queue::forget_deliveries);
        }
        self.stats.reset();
        self.lives.forget_all();
        self.release_records();
    }

    /// The present point in the history of each queue.
    pub fn versions(&self) -> Vec<queue::Version> {
        self.queues.iter().map(Queue::version).collect()
    }

    /// What has happened to queues since `before` stays out of the journal for now.
    pub fn hold_records(&mut self, before: Vec<queue::Version>) {
        let all = before.into_iter().enumerate();
        self.held_back =
            all.filter(|(id, version)| self.queues[*id].version() != *version).collect();
    }

    pub fn release_records(&mut self) {
        self.held_back.clear();
    }

    /// The broker has crashed on purpose, within its process.
    pub fn crash(&mut self, clock_ms: u64) {
        self.latest_ms = self.latest_ms.max(clock_ms);
        self.queues.iter_mut().for_each(Queue::forget_deliveries);
        self.lives.forget_all();
        self.stats.forget_queues_and_exchanges();
    }
}
