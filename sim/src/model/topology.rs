//! Exchanges, queues and bindings: how they come and go.

use std::borrow::Cow;
use std::collections::BTreeMap;

use leveret_core::wire::*;

use super::access::Right;
use super::arguments::DELAYING;
use super::code::*;
use super::reply_to::is_address;
use super::routing::{HASHING, MATCH_MODES, weight};
use super::{
    Arguments, ChannelId, Hazard, Model, Owed, Queue, QueueId, REPLY_TO, Refusal, Reply, Ruling,
    State, reply, require,
};

type Name<'a> = Cow<'a, str>;

const NO_EXCHANGE: Refusal = Refusal(NOT_FOUND, "there is no such exchange");
const NO_QUEUE: Refusal = Refusal(NOT_FOUND, "there is no such queue");
const DIFFERS: &str = "it differs from the first declaration";
const RESERVED: &str = "names that start with amq. are the broker's";

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(super) struct Exchange<'a> {
    kind: &'a str,
    /// Its kind, unless it is one that delays.
    pub routes_as: &'a str,
    pub delay_queue: Option<QueueId>,
    pub internal: bool,
    pub durable: bool,
    auto_delete: bool,
    pub arguments: Arguments<'a>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Target<'a> {
    Queue(QueueId),
    Exchange(Name<'a>),
}

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Binding<'a> {
    pub source: Name<'a>,
    pub target: Target<'a>,
    pub key: Vec<u8>,
    /// Sorted by name.
    pub arguments: Vec<(&'a [u8], Value<'a>)>,
}

impl<'a> Binding<'a> {
    fn new(source: Name<'a>, target: Target<'a>, key: &[u8], arguments: Table<'a>) -> Self {
        let mut arguments: Vec<_> = arguments.iter().collect();
        arguments.sort_by_key(|&(name, _)| name);
        Self { source, target, key: key.into(), arguments }
    }
}

#[derive(Debug, Clone)]
pub(super) struct Vhost<'a> {
    pub exchanges: BTreeMap<Name<'a>, Exchange<'a>>,
    pub queues: BTreeMap<Name<'a>, QueueId>,
    pub bindings: Vec<Binding<'a>>,
}

impl<'a> Vhost<'a> {
    pub fn new() -> Self {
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
        Self { exchanges: exchanges.into(), queues: BTreeMap::new(), bindings: Vec::new() }
    }

    /// Its queues, and those in which delayed messages wait.
    pub fn all_queues(&self) -> impl Iterator<Item = QueueId> {
        self.queues.values().copied().chain(self.exchanges.values().filter_map(|it| it.delay_queue))
    }

    fn require_exchange(&self, name: &str) -> Ruling<Exchange<'a>> {
        self.exchanges.get(name).copied().ok_or(NO_EXCHANGE)
    }

    fn is_source(&self, name: &str) -> bool {
        self.bindings.iter().any(|binding| binding.source == name)
    }

    fn bind(&mut self, binding: Binding<'a>) -> Ruling<()> {
        let mode = binding.arguments.iter().find(|(name, _)| *name == b"x-match");
        let kind = self.require_exchange(&binding.source)?.routes_as;
        let has_weight = kind != HASHING || weight(&binding.key).is_some();
        require(has_weight, PRECONDITION_FAILED, "the binding key is no weight")?;
        let usable = kind != "headers"
            || mode.is_none_or(|(_, mode)| MATCH_MODES.map(Value::text).contains(mode));
        require(usable, PRECONDITION_FAILED, "the x-match is unknown")?;
        if !self.bindings.contains(&binding) {
            self.bindings.push(binding);
        }
        Ok(())
    }

    /// Removes bindings, and with them each auto-delete exchange that loses its last.
    fn unbind(&mut self, doomed: &dyn Fn(&Binding<'a>) -> bool) {
        let removed: Vec<_> = self.bindings.extract_if(.., |binding| doomed(binding)).collect();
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

fn clean(name: &str) -> Name<'_> {
    if name.bytes().any(|byte| byte == b'\r' || byte == b'\n') {
        name.replace(['\r', '\n'], "").into()
    } else {
        name.into()
    }
}

fn exchange_name(name: &str) -> Ruling<Name<'_>> {
    let name = clean(name);
    require(!name.is_empty(), ACCESS_REFUSED, "the default exchange cannot be touched")
        .map(|()| name)
}

impl<'a> Model<'a> {
    pub(super) fn vhost_name(&self, id: ChannelId) -> &'a str {
        self.connections[self.channels[id].conn].vhost
    }

    fn vhost(&mut self, name: &str) -> &mut Vhost<'a> {
        self.durable_vhosts.take();
        self.vhosts.get_mut(name).expect("a vhost outlives its connections and queues")
    }

    fn vhost_of(&mut self, id: ChannelId) -> &mut Vhost<'a> {
        self.vhost(self.vhost_name(id))
    }

    pub(super) fn declare_exchange(
        &mut self,
        id: ChannelId,
        it: ExchangeDeclare<'a>,
    ) -> Ruling<Owed<'a>> {
        let ExchangeDeclare { kind, durable, auto_delete, internal, .. } = it;
        let (name, vhost) = (exchange_name(it.exchange)?, self.vhost_name(id));
        let old = self.vhosts[vhost].require_exchange(&name);
        if it.passive {
            return old.and(Reply::of("exchange.declare-ok").unless(it.no_wait));
        }
        self.agent(id).may_declare(&name, old.is_err(), it.arguments, "alternate-exchange")?;
        let (arguments, routes_as) = Arguments::of_exchange(kind, it.arguments)?;
        if let Ok(old) = old {
            let same = (old.kind, old.durable, old.auto_delete, old.internal)
                == (kind, durable, auto_delete, internal)
                && old.arguments.define_same_exchange(arguments);
            require(same, PRECONDITION_FAILED, DIFFERS)?;
        } else {
            require(!name.starts_with("amq."), ACCESS_REFUSED, RESERVED)?;
            let delay_queue = (kind == DELAYING).then(|| {
                let mut queue = Queue::new(vhost, name.clone());
                (queue.durable, queue.is_delay_queue) = (durable, true);
                self.add_queue(queue)
            });
            let exchange = Exchange {
                kind,
                routes_as,
                delay_queue,
                internal,
                durable,
                auto_delete,
                arguments,
            };
            self.vhost(vhost).exchanges.insert(name, exchange);
        }
        Reply::of("exchange.declare-ok").unless(it.no_wait)
    }

    pub(super) fn delete_exchange(
        &mut self,
        id: ChannelId,
        it: ExchangeDelete<'a>,
    ) -> Ruling<Owed<'a>> {
        let name = exchange_name(it.exchange)?;
        self.agent(id).may(Right::Configure, &*name)?;
        let vhost = self.vhost_of(id);
        require(!name.starts_with("amq."), ACCESS_REFUSED, RESERVED)?;
        require(!(it.if_unused && vhost.is_source(&name)), PRECONDITION_FAILED, "it is in use")?;
        vhost.remove_exchange(name);
        Reply::of("exchange.delete-ok").unless(it.no_wait)
    }

    pub(super) fn bind_exchange(
        &mut self,
        id: ChannelId,
        it: ExchangeBind<'a>,
    ) -> Ruling<Owed<'a>> {
        let (source, destination) = (exchange_name(it.source)?, exchange_name(it.destination)?);
        self.agent(id).may_bind(&source, &destination, it.routing_key)?;
        let vhost = self.vhost_of(id);
        vhost.require_exchange(&destination)?;
        vhost.bind(Binding::new(
            source,
            Target::Exchange(destination),
            it.routing_key,
            it.arguments,
        ))?;
        Reply::of("exchange.bind-ok").unless(it.no_wait)
    }

    pub(super) fn unbind_exchange(
        &mut self,
        id: ChannelId,
        it: ExchangeUnbind<'a>,
    ) -> Ruling<Owed<'a>> {
        let (source, destination) = (exchange_name(it.source)?, exchange_name(it.destination)?);
        self.agent(id).may_bind(&source, &destination, it.routing_key)?;
        let doomed =
            Binding::new(source, Target::Exchange(destination), it.routing_key, it.arguments);
        self.vhost_of(id).unbind(&|binding| *binding == doomed);
        Reply::of("exchange.unbind-ok").unless(it.no_wait)
    }

    /// An empty name stands for the channel's last declared queue.
    fn queue_name(&self, id: ChannelId, name: &'a str) -> Ruling<Name<'a>> {
        if name.is_empty() {
            self.channels[id].last_queue.clone().ok_or(NO_QUEUE)
        } else {
            Ok(clean(name))
        }
    }

    fn find_queue(&self, id: ChannelId, name: &str) -> Ruling<Option<QueueId>> {
        let found = self.vhosts[self.vhost_name(id)].queues.get(name).copied();
        let found = found.filter(|_| !is_address(name));
        let owner = found.and_then(|queue| self.queues[queue].owner);
        let free = owner.is_none_or(|owner| owner == self.channels[id].conn);
        require(free, RESOURCE_LOCKED, "the queue is another connection's").map(|()| found)
    }

    /// The right comes first, so that a refusal does not tell what exists.
    fn permitted_queue(
        &self,
        id: ChannelId,
        name: &'a str,
        right: Right,
    ) -> Ruling<Option<QueueId>> {
        let name = self.queue_name(id, name)?;
        self.agent(id).may(right, &*name)?;
        self.find_queue(id, &name)
    }

    pub(super) fn existing_queue(
        &self,
        id: ChannelId,
        name: &'a str,
        right: Right,
    ) -> Ruling<QueueId> {
        self.permitted_queue(id, name, right)?.ok_or(NO_QUEUE)
    }

    pub(super) fn declare_queue(
        &mut self,
        id: ChannelId,
        it: QueueDeclare<'a>,
    ) -> Ruling<Owed<'a>> {
        let mut name = clean(it.queue);
        if name == REPLY_TO || is_address(&name) {
            return self.declare_reply_queue(id, &name, it.no_wait);
        }
        require(it.passive || !name.starts_with("amq."), ACCESS_REFUSED, RESERVED)?;
        if name.is_empty() && !it.passive {
            let is_new = |name: &&str| self.queues.iter().all(|queue| queue.name != *name);
            let chosen = self.choice("").filter(|name| name.starts_with("amq.gen-")).filter(is_new);
            name = chosen.unwrap_or("amq.gen-(a new name)").to_owned().into();
        }
        let mut arguments = Arguments::default();
        if !it.passive {
            let is_new = self.find_live_queue(self.vhost_name(id), &name, false).is_none();
            self.agent(id).may_declare(&name, is_new, it.arguments, "x-dead-letter-exchange")?;
            arguments = Arguments::of_queue(it)?;
        }
        let queue = match self.find_queue(id, &name)? {
            None if it.passive => return Err(NO_QUEUE),
            None => {
                let mut queue = Queue::new(self.vhost_name(id), name.clone());
                (queue.durable, queue.auto_delete) = (it.durable, it.auto_delete);
                queue.owner = it.exclusive.then_some(self.channels[id].conn);
                queue.arguments = arguments;
                self.add_queue(queue)
            }
            Some(queue) if it.passive => queue,
            Some(queue) => {
                let old = &self.queues[queue];
                require(old.owner.is_some() == it.exclusive, RESOURCE_LOCKED, DIFFERS)?;
                let same = (it.exclusive || old.durable == it.durable)
                    && old.auto_delete == it.auto_delete
                    && old.arguments.define_same_queue(arguments);
                require(same, PRECONDITION_FAILED, DIFFERS).map(|()| queue)?
            }
        };
        self.channels[id].last_queue = Some(name.clone());
        self.use_queue(queue);
        let queue = &self.queues[queue];
        let (messages, consumers) = (Some(queue.ready_count()), Some(queue.consumers.len()));
        Reply { method: "queue.declare-ok", subject: Some(name), messages, consumers }
            .unless(it.no_wait)
    }

    pub(super) fn add_queue(&mut self, mut queue: Queue<'a>) -> QueueId {
        let id = self.queues.len();
        (queue.declared_ms, queue.used_ms) = (self.clock_ms(), self.clock_ms());
        if !queue.is_delay_queue {
            self.vhost(queue.vhost).queues.insert(queue.name.clone(), id);
        }
        self.queues.push(queue);
        self.apply_policies(id);
        id
    }

    /// Notes a use that puts off `x-expires`.
    pub(super) fn use_queue(&mut self, id: QueueId) {
        let (clock_ms, queue) = (self.clock_ms(), &mut self.queues[id]);
        let first_end_ms = queue.arguments.number("x-expires").map(|ms| queue.declared_ms + ms);
        let is_outlived = first_end_ms.is_some_and(|ms| ms < clock_ms);
        self.hazards.note(Hazard::LeaseRenewed, is_outlived && queue.used_ms > queue.declared_ms);
        queue.used_ms = clock_ms;
    }

    /// With neither a queue nor a key named, the key is the last declared queue's name.
    fn binding_key(&self, id: ChannelId, queue: &'a str, key: &[u8]) -> Ruling<Vec<u8>> {
        let name = self.queue_name(id, queue)?;
        Ok(if queue.is_empty() && key.is_empty() { name.as_bytes() } else { key }.into())
    }

    pub(super) fn bind_queue(&mut self, id: ChannelId, it: QueueBind<'a>) -> Ruling<Owed<'a>> {
        let key = self.binding_key(id, it.queue, it.routing_key)?;
        let source = exchange_name(it.exchange)?;
        self.agent(id).may_bind(&source, &self.queue_name(id, it.queue)?, &key)?;
        self.vhost_of(id).require_exchange(&source)?;
        let target = Target::Queue(self.existing_queue(id, it.queue, Right::Write)?);
        self.vhost_of(id).bind(Binding::new(source, target, &key, it.arguments))?;
        Reply::of("queue.bind-ok").unless(it.no_wait)
    }

    pub(super) fn unbind_queue(&mut self, id: ChannelId, it: QueueUnbind<'a>) -> Ruling<Owed<'a>> {
        let key = self.binding_key(id, it.queue, it.routing_key)?;
        let source = exchange_name(it.exchange)?;
        self.agent(id).may_bind(&source, &self.queue_name(id, it.queue)?, &key)?;
        if let Some(queue) = self.permitted_queue(id, it.queue, Right::Write)? {
            let doomed = Binding::new(source, Target::Queue(queue), &key, it.arguments);
            self.vhost_of(id).unbind(&|binding| *binding == doomed);
        }
        reply("queue.unbind-ok")
    }

    pub(super) fn purge_queue(&mut self, id: ChannelId, it: QueuePurge<'a>) -> Ruling<Owed<'a>> {
        let queue = self.existing_queue(id, it.queue, Right::Read)?;
        let messages = Some(self.queues[queue].waiting_count());
        let mut copies = self.queues[queue].copies().iter();
        let has_requeued = copies.any(|copy| copy.state == State::Ready && copy.returns > 0);
        self.hazards.note(Hazard::PurgeOfRequeued, has_requeued);
        self.queues[queue].purge();
        Reply { messages, ..Reply::of("queue.purge-ok") }.unless(it.no_wait)
    }

    pub(super) fn delete_queue(&mut self, id: ChannelId, it: QueueDelete<'a>) -> Ruling<Owed<'a>> {
        let mut messages = 0;
        if let Some(queue) = self.permitted_queue(id, it.queue, Right::Configure)? {
            messages = self.queues[queue].waiting_count();
            let used = !self.queues[queue].consumers.is_empty();
            require(!(it.if_unused && used), PRECONDITION_FAILED, "it is in use")?;
            require(!it.if_empty || messages == 0, PRECONDITION_FAILED, "it is not empty")?;
            self.remove_queue(queue);
        }
        Reply { messages: Some(messages), ..Reply::of("queue.delete-ok") }.unless(it.no_wait)
    }

    pub(super) fn remove_queue(&mut self, id: QueueId) {
        let queue = &mut self.queues[id];
        if std::mem::replace(&mut queue.deleted, true) {
            return;
        }
        for consumer in std::mem::take(&mut queue.consumers) {
            let channel = &mut self.channels[self.consumers[consumer].channel];
            channel.consumers.remove(self.consumers[consumer].tag);
            channel.orphans.push(consumer);
        }
        let (name, vhost) = (queue.name.clone(), queue.vhost);
        let vhost = self.vhost(vhost);
        vhost.queues.remove(&name);
        vhost.unbind(&|binding| binding.target == Target::Queue(id));
    }
}
