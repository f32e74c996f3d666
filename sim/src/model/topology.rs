//! Exchanges, queues and bindings: how they come and go.

use std::borrow::Cow;
use std::collections::BTreeMap;

use leveret_core::manage::{Discard, LimitKind};
use leveret_core::wire::*;

use super::access::{Right, Seat};
use super::arguments::DELAYING;
use super::code::*;
use super::reply_to::is_address;
use super::routing::{HASHING, MATCH_MODES, weight};
use super::{
    Arguments, ChannelId, Hazard, Model, Owed, Queue, QueueId, REPLY_TO, Refusal, Reply, Ruling,
    State, reply, require,
};
use crate::recording::Conn;

pub(super) type Name<'a> = Cow<'a, str>;

const NO_EXCHANGE: Refusal = Refusal(NOT_FOUND, "there is no such exchange");
const NO_QUEUE: Refusal = Refusal(NOT_FOUND, "there is no such queue");
const NO_ROOM: &str = "the broker has all of them that it may";
const DIFFERS: &str = "it differs from the first declaration";
pub(super) const RESERVED: &str = "names that start with amq. are the broker's";

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(super) struct Exchange<'a> {
    pub kind: &'a str,
    /// Its kind, unless it is one that delays.
    pub routes_as: &'a str,
    pub delay_queue: Option<QueueId>,
    pub internal: bool,
    pub durable: bool,
    pub auto_delete: bool,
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
    pub fn new(source: Name<'a>, target: Target<'a>, key: &[u8], arguments: Table<'a>) -> Self {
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

    pub fn require_exchange(&self, name: &str) -> Ruling<Exchange<'a>> {
        self.exchanges.get(name).copied().ok_or(NO_EXCHANGE)
    }

    fn is_source(&self, name: &str) -> bool {
        self.bindings.iter().any(|binding| binding.source == name)
    }

    /// Says whether it is new.
    fn bind(&mut self, binding: Binding<'a>, has_room: bool) -> Ruling<bool> {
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
    pub fn unbind(&mut self, doomed: &dyn Fn(&Binding<'a>) -> bool) {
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

pub(super) fn exchange_name(name: &str) -> Ruling<Name<'_>> {
    let name = clean(name);
    require(!name.is_empty(), ACCESS_REFUSED, "the default exchange cannot be touched")
        .map(|()| name)
}

impl<'a> Model<'a> {
    pub(super) fn vhost_name(&self, id: ChannelId) -> &'a str {
        self.connections[self.channels[id].conn].vhost
    }

    pub(super) fn vhost(&mut self, name: &str) -> &mut Vhost<'a> {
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
        if it.passive {
            self.vhosts[self.vhost_name(id)].require_exchange(&exchange_name(it.exchange)?)?;
        } else {
            self.put_exchange(self.seat(id), it)?;
        }
        Reply::of("exchange.declare-ok").unless(it.no_wait)
    }

    /// Says whether it is new.
    pub(super) fn put_exchange(&mut self, seat: Seat<'a>, it: ExchangeDeclare<'a>) -> Ruling<bool> {
        let ExchangeDeclare { kind, durable, auto_delete, internal, .. } = it;
        let (name, vhost) = (exchange_name(it.exchange)?, seat.1);
        let old = self.vhosts[vhost].require_exchange(&name);
        for key in ["alternate-exchange", "x-alternate-exchange"] {
            self.agent_in(seat).may_declare(&name, old.is_err(), it.arguments, key)?;
        }
        let (arguments, routes_as) = Arguments::of_exchange(kind, it.arguments)?;
        if let Ok(old) = old {
            let same = (old.kind, old.durable, old.auto_delete, old.internal)
                == (kind, durable, auto_delete, internal)
                && old.arguments.define_same_exchange(arguments);
            require(same, PRECONDITION_FAILED, DIFFERS)?;
        } else {
            require(!name.starts_with("amq."), ACCESS_REFUSED, RESERVED)?;
            let has_room = self.count_routes().0 < self.recording.config.max_exchanges;
            require(has_room, PRECONDITION_FAILED, NO_ROOM)?;
            self.ledger.passages.remove(&(vhost, name.clone()));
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
        Ok(old.is_err())
    }

    pub(super) fn delete_exchange(
        &mut self,
        id: ChannelId,
        it: ExchangeDelete<'a>,
    ) -> Ruling<Owed<'a>> {
        let name = exchange_name(it.exchange)?;
        self.agent(id).may(Right::Configure, &*name)?;
        self.drop_exchange(self.vhost_name(id), name, it.if_unused)?;
        Reply::of("exchange.delete-ok").unless(it.no_wait)
    }

    pub(super) fn drop_exchange(
        &mut self,
        vhost: &str,
        name: Name<'a>,
        if_unused: bool,
    ) -> Ruling<()> {
        let vhost = self.vhost(vhost);
        require(!name.starts_with("amq."), ACCESS_REFUSED, RESERVED)?;
        require(!(if_unused && vhost.is_source(&name)), PRECONDITION_FAILED, "it is in use")?;
        vhost.remove_exchange(name);
        Ok(())
    }

    /// Says whether it is new.
    pub(super) fn bind(&mut self, vhost: &str, binding: Binding<'a>) -> Ruling<bool> {
        let has_room = self.count_routes().1 < self.recording.config.max_bindings;
        self.vhost(vhost).bind(binding, has_room)
    }

    pub(super) fn bind_exchange(
        &mut self,
        id: ChannelId,
        it: ExchangeBind<'a>,
    ) -> Ruling<Owed<'a>> {
        let (source, destination) = (exchange_name(it.source)?, exchange_name(it.destination)?);
        self.agent(id).may_bind(&source, &destination, it.routing_key)?;
        self.vhost_of(id).require_exchange(&destination)?;
        let target = Target::Exchange(destination);
        self.bind(self.vhost_name(id), Binding::new(source, target, it.routing_key, it.arguments))?;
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
        self.queue_for(Some(self.channels[id].conn), self.vhost_name(id), name)
    }

    /// An operator has no connection.
    fn queue_for(&self, conn: Option<Conn>, vhost: &str, name: &str) -> Ruling<Option<QueueId>> {
        let found = self.vhosts[vhost].queues.get(name).copied();
        let found = found.filter(|_| !is_address(name));
        let owner = found.and_then(|queue| self.queues[queue].owner);
        let free = owner.is_none_or(|owner| Some(owner) == conn);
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
        let queue = match it.passive {
            true => self.find_queue(id, &name)?.ok_or(NO_QUEUE)?,
            false => {
                self.put_queue(self.seat(id), Some(self.channels[id].conn), name.clone(), it)?
            }
        };
        self.channels[id].last_queue = Some(name.clone());
        self.use_queue(queue);
        let queue = &self.queues[queue];
        let (messages, consumers) = (Some(queue.ready_count()), Some(queue.consumers.len()));
        Reply { method: "queue.declare-ok", subject: Some(name), messages, consumers }
            .unless(it.no_wait)
    }

    /// Makes a queue, or finds that it is the same as before.
    pub(super) fn put_queue(
        &mut self,
        seat @ (_, vhost): Seat<'a>,
        conn: Option<Conn>,
        name: Name<'a>,
        it: QueueDeclare<'a>,
    ) -> Ruling<QueueId> {
        let old = self.find_live_queue(vhost, &name, false);
        self.agent_in(seat).may_declare(
            &name,
            old.is_none(),
            it.arguments,
            "x-dead-letter-exchange",
        )?;
        let prefers_quorum = self.access.default_queue_type(vhost) == Some("quorum")
            && old.is_none_or(|id| self.queues[id].arguments.is_quorum());
        let arguments = Arguments::of_queue(it, prefers_quorum, self.access.is_lavinmq(vhost))?;
        let Some(id) = self.queue_for(conn, vhost, &name)? else {
            if !self.is_importing {
                let count = || self.named_queues(vhost).count();
                self.access.limit(LimitKind::VhostQueues, vhost.as_bytes(), count)?;
            }
            self.require_room_for_queue()?;
            let mut queue = Queue::new(vhost, name);
            (queue.durable, queue.auto_delete) = (it.durable, it.auto_delete);
            (queue.owner, queue.arguments) = (conn.filter(|_| it.exclusive), arguments);
            self.ledger.queue_churn.declared += 1;
            self.ledger.queue_churn.created += 1;
            return Ok(self.add_queue(queue));
        };
        let old = &self.queues[id];
        require(old.owner.is_some() == it.exclusive, RESOURCE_LOCKED, DIFFERS)?;
        let same = (it.exclusive || old.durable == it.durable)
            && old.auto_delete == it.auto_delete
            && old.arguments.define_same_queue(arguments);
        require(same, PRECONDITION_FAILED, DIFFERS)?;
        self.ledger.queue_churn.declared += 1;
        Ok(id)
    }

    pub(super) fn require_room_for_queue(&self) -> Ruling<()> {
        let has_room = self.all_queues().count() < self.recording.config.max_queues;
        require(has_room, PRECONDITION_FAILED, NO_ROOM)
    }

    /// A vhost's queues, but for reply addresses.
    pub(super) fn named_queues(&self, vhost: &str) -> impl Iterator<Item = &Queue<'a>> {
        let all = self.vhosts[vhost].queues.values().map(|&id| &self.queues[id]);
        all.filter(|it| !is_address(&it.name))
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
        self.bind(self.vhost_name(id), Binding::new(source, target, &key, it.arguments))?;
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
            messages = self.drop_queue(queue, it.if_unused, it.if_empty)?;
        }
        Reply { messages: Some(messages), ..Reply::of("queue.delete-ok") }.unless(it.no_wait)
    }

    /// Says how many messages waited in it.
    pub(super) fn drop_queue(
        &mut self,
        id: QueueId,
        if_unused: bool,
        if_empty: bool,
    ) -> Ruling<usize> {
        let (messages, used) =
            (self.queues[id].waiting_count(), !self.queues[id].consumers.is_empty());
        require(!(if_unused && used), PRECONDITION_FAILED, "it is in use")?;
        require(!if_empty || messages == 0, PRECONDITION_FAILED, "it is not empty")?;
        self.remove_queue(id);
        Ok(messages)
    }

    pub(super) fn remove_queue(&mut self, id: QueueId) {
        self.remove_queue_as(id, Discard::QueueDeleted);
    }

    pub(super) fn remove_queue_as(&mut self, id: QueueId, reason: Discard) {
        let queue = &mut self.queues[id];
        queue.count_dropped(reason, queue.undelivered_count());
        if std::mem::replace(&mut queue.deleted, true) {
            return;
        }
        self.ledger.queue_churn.deleted +=
            u64::from(!queue.is_delay_queue && !is_address(&queue.name));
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
