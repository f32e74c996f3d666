//! The vhosts, with their exchanges, bindings and names of queues.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::ops::Index;
use std::rc::Rc;

use leveret_core::Config;
use leveret_core::manage::{EVENT_EXCHANGE, TRACE_EXCHANGE};
use leveret_core::wire::{Table, Value};

use super::access::Access;
use super::queue::Queue;
use crate::model::answer::{AmqpResult, Refusal, require};
use crate::model::arguments::{Arguments, HASHING};
use crate::model::code::*;
use crate::model::deduplication::Rules;
use crate::model::ids::QueueId;

pub(super) type Vhosts<'a> = BTreeMap<&'a str, Vhost<'a>>;
pub(crate) type Name<'a> = Cow<'a, str>;

const NO_EXCHANGE: Refusal = Refusal(NOT_FOUND, "there is no such exchange");
pub(crate) const NO_QUEUE: Refusal = Refusal(NOT_FOUND, "there is no such queue");
const MATCH_MODES: [&str; 4] = ["all", "any", "all-with-x", "any-with-x"];
pub(super) const NO_ROOM: &str = "the broker has all of them that it may";

pub(crate) const RESERVED: &str = "names that start with amq. are the broker's";

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct Exchange<'a> {
    pub kind: &'a str,
    /// It tells an exchange from an earlier one of the same name.
    pub serial: usize,
    /// The type by which it routes: its own, or for a delayed exchange its `x-delayed-type`.
    pub routes_as: &'a str,
    pub delay_queue: Option<QueueId>,
    pub internal: bool,
    pub durable: bool,
    pub auto_delete: bool,
    pub arguments: Arguments<'a>,
}

impl<'a> Exchange<'a> {
    pub(super) fn deduplication(
        &self,
        access: &Access<'a>,
        vhost: &str,
        name: &str,
    ) -> Option<Rules<'a>> {
        access.with_policies(self.arguments, vhost, &["exchanges"], name).deduplication()
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Target<'a> {
    Queue(QueueId),
    Exchange(Name<'a>),
}

impl Target<'_> {
    pub(super) fn name<'t>(&'t self, queues: &'t [Queue<'_>]) -> &'t str {
        match self {
            Self::Queue(id) => &queues[*id].name,
            Self::Exchange(name) => name,
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Binding<'a> {
    pub source: Name<'a>,
    pub target: Target<'a>,
    pub key: Vec<u8>,
    /// Sorted by name.
    pub arguments: Vec<(&'a [u8], Value<'a>)>,
}

impl<'a> Binding<'a> {
    pub fn new(source: Name<'a>, target: Target<'a>, key: &[u8], arguments: Table<'a>) -> Self {
        let mut arguments: Vec<_> = arguments.iter().collect();
        arguments.sort_by_key(|&(name, _)| name);
        Self { source, target, key: key.into(), arguments }
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Vhost<'a> {
    pub exchanges: BTreeMap<Name<'a>, Exchange<'a>>,
    pub queues: BTreeMap<Name<'a>, QueueId>,
    pub bindings: Vec<Binding<'a>>,
}

impl<'a> Vhost<'a> {
    fn new(name: &str, config: &Config) -> Self {
        let built_in = [
            ("amq.direct", "direct"),
            ("amq.fanout", "fanout"),
            ("amq.topic", "topic"),
            ("amq.headers", "headers"),
            ("amq.match", "headers"),
        ];
        let exchanges = built_in.map(|(name, kind)| {
            (name.into(), Exchange { kind, routes_as: kind, durable: true, ..Exchange::default() })
        });
        let mut exchanges = BTreeMap::from(exchanges);
        let internal = Exchange { internal: true, ..exchanges["amq.topic"] };
        exchanges.insert(TRACE_EXCHANGE.into(), internal);
        if config.event_vhost.as_deref() == Some(name) {
            exchanges.insert(EVENT_EXCHANGE.into(), internal);
        }
        Self { exchanges, queues: BTreeMap::new(), bindings: Vec::new() }
    }

    /// Its queues, and those in which delayed messages wait.
    pub fn all_queues(&self) -> impl Iterator<Item = QueueId> {
        self.queues.values().copied().chain(self.exchanges.values().filter_map(|it| it.delay_queue))
    }

    pub fn require_exchange(&self, name: &str) -> AmqpResult<Exchange<'a>> {
        self.exchanges.get(name).copied().ok_or(NO_EXCHANGE)
    }

    pub fn admit_publish(&self, exchange: &[u8]) -> AmqpResult<()> {
        if exchange.is_empty() {
            return Ok(());
        }
        let found = self.require_exchange(str::from_utf8(exchange).map_err(|_| NO_EXCHANGE)?)?;
        require(!found.internal, ACCESS_REFUSED, "the exchange is internal")
    }

    pub fn is_source(&self, name: &str) -> bool {
        self.bindings.iter().any(|binding| binding.source == name)
    }

    /// Returns whether the binding is new.
    fn bind(&mut self, binding: Binding<'a>, has_room: bool) -> AmqpResult<bool> {
        let mode = binding.arguments.iter().find(|(name, _)| *name == b"x-match");
        let kind = self.require_exchange(&binding.source)?.routes_as;
        let has_weight = kind != HASHING || weight(&binding.key).is_some();
        require(has_weight, PRECONDITION_FAILED, "the binding key is no weight")?;
        let usable = kind != "headers"
            || mode.is_none_or(|(_, mode)| MATCH_MODES.map(Value::text).contains(mode));
        require(usable, PRECONDITION_FAILED, "the x-match is unknown")?;
        let is_new = !self.bindings.contains(&binding);
        require(has_room || !is_new, PRECONDITION_FAILED, NO_ROOM)?;
        self.bindings.extend(is_new.then_some(binding));
        Ok(is_new)
    }

    /// Removes bindings, and with them each auto-delete exchange that loses its last.
    fn unbind(&mut self, is_removed: &dyn Fn(&Binding<'a>) -> bool) {
        let removed: Vec<_> = self.bindings.extract_if(.., |binding| is_removed(binding)).collect();
        for Binding { source, .. } in removed {
            if self.exchanges.get(&source).is_some_and(|it| it.auto_delete)
                && !self.is_source(&source)
            {
                self.remove_exchange(source);
            }
        }
    }

    fn remove_exchange(&mut self, name: Name<'a>) {
        self.exchanges.remove(&name);
        let target = Target::Exchange(name.clone());
        self.unbind(&|binding| binding.source == name || binding.target == target);
    }
}

/// The broker removes line breaks from the names that clients send.
pub(crate) fn clean(name: &str) -> Name<'_> {
    if name.bytes().any(|byte| byte == b'\r' || byte == b'\n') {
        name.replace(['\r', '\n'], "").into()
    } else {
        name.into()
    }
}

pub(crate) fn exchange_name(name: &str) -> AmqpResult<Name<'_>> {
    let name = clean(name);
    require(!name.is_empty(), ACCESS_REFUSED, "the default exchange cannot be touched")
        .map(|()| name)
}

/// The weight that a binding key gives its destination in an exchange that hashes.
pub(super) fn weight(key: &[u8]) -> Option<u32> {
    str::from_utf8(key).ok()?.parse().ok().filter(|&weight| weight > 0)
}

#[derive(Debug, Clone)]
pub(crate) struct Topology<'a> {
    vhosts: Vhosts<'a>,
    /// The durable part of `vhosts`, which snapshots share until something changes.
    durable: OnceCell<Rc<Vhosts<'a>>>,
}

impl<'a> Index<&str> for Topology<'a> {
    type Output = Vhost<'a>;

    fn index(&self, vhost: &str) -> &Vhost<'a> {
        &self.vhosts[vhost]
    }
}

impl<'a> Topology<'a> {
    pub(super) fn new(config: &'a Config) -> Self {
        Self::of(config.vhosts.iter().map(|name| (&**name, Vhost::new(name, config))).collect())
    }

    pub(super) fn of(vhosts: Vhosts<'a>) -> Self {
        Self { vhosts, durable: OnceCell::new() }
    }

    pub fn vhosts(&self) -> impl Iterator<Item = &Vhost<'a>> {
        self.vhosts.values()
    }

    pub fn vhost_names(&self) -> impl ExactSizeIterator<Item = &'a str> {
        self.vhosts.keys().copied()
    }

    pub fn has_vhost(&self, name: &str) -> bool {
        self.vhosts.contains_key(name)
    }

    /// The live queues, and those in which delayed messages wait.
    pub fn all_queues(&self) -> impl Iterator<Item = QueueId> {
        self.vhosts().flat_map(Vhost::all_queues)
    }

    pub fn find_queue(&self, vhost: &str, name: &str) -> Option<QueueId> {
        self.vhosts.get(vhost)?.queues.get(name).copied()
    }

    /// The queue in which the messages of a delayed exchange wait.
    pub fn find_delay_queue(&self, vhost: &str, exchange: &str) -> Option<QueueId> {
        self.vhosts.get(vhost)?.exchanges.get(exchange)?.delay_queue
    }

    /// The default exchanges do not count.
    pub fn exchange_count(&self) -> usize {
        self.vhosts().map(|it| it.exchanges.len()).sum()
    }

    pub fn binding_count(&self) -> usize {
        self.vhosts().map(|it| it.bindings.len()).sum()
    }

    /// What a restart keeps, given the queues that it keeps.
    pub(super) fn durable(&self, is_stored: impl Fn(QueueId) -> bool) -> Rc<Vhosts<'a>> {
        let durable = self.durable.get_or_init(|| {
            let mut vhosts = self.vhosts.clone();
            for Vhost { exchanges, queues, bindings } in vhosts.values_mut() {
                exchanges.retain(|_, exchange| exchange.durable);
                queues.retain(|_, &mut id| is_stored(id));
                bindings.retain(|binding| {
                    exchanges.contains_key(&binding.source)
                        && match &binding.target {
                            Target::Queue(id) => is_stored(*id),
                            Target::Exchange(name) => exchanges.contains_key(name),
                        }
                });
            }
            vhosts.into()
        });
        durable.clone()
    }

    /// Every change comes through here, since it makes `durable` stale.
    fn vhosts_mut(&mut self) -> &mut Vhosts<'a> {
        self.durable.take();
        &mut self.vhosts
    }

    fn vhost_mut(&mut self, name: &str) -> &mut Vhost<'a> {
        self.vhosts_mut().get_mut(name).expect("a vhost outlives its connections and queues")
    }

    pub(super) fn add_vhost(&mut self, name: &'a str, config: &Config) {
        self.vhosts_mut().insert(name, Vhost::new(name, config));
    }

    pub(super) fn remove_vhost(&mut self, name: &str) {
        self.vhosts_mut().remove(name);
    }

    pub(super) fn add_exchange(&mut self, vhost: &str, name: Name<'a>, exchange: Exchange<'a>) {
        self.vhost_mut(vhost).exchanges.insert(name, exchange);
    }

    pub(super) fn delete_exchange(
        &mut self,
        vhost: &str,
        name: Name<'a>,
        if_unused: bool,
    ) -> AmqpResult<()> {
        let vhost = self.vhost_mut(vhost);
        require(!name.starts_with("amq."), ACCESS_REFUSED, RESERVED)?;
        require(!(if_unused && vhost.is_source(&name)), PRECONDITION_FAILED, "it is in use")?;
        vhost.remove_exchange(name);
        Ok(())
    }

    pub(super) fn add_queue(&mut self, vhost: &str, name: Name<'a>, id: QueueId) {
        self.vhost_mut(vhost).queues.insert(name, id);
    }

    pub(super) fn remove_queue(&mut self, vhost: &str, name: &str, id: QueueId) {
        let vhost = self.vhost_mut(vhost);
        vhost.queues.remove(name);
        vhost.unbind(&|binding| binding.target == Target::Queue(id));
    }

    /// Returns whether the binding is new.
    pub(super) fn bind(
        &mut self,
        vhost: &str,
        binding: Binding<'a>,
        max_bindings: usize,
    ) -> AmqpResult<bool> {
        let has_room = self.binding_count() < max_bindings;
        self.vhost_mut(vhost).bind(binding, has_room)
    }

    pub(super) fn unbind(&mut self, vhost: &str, binding: &Binding<'a>) {
        self.vhost_mut(vhost).unbind(&|it| it == binding);
    }
}
