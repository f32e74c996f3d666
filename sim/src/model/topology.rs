//! Exchanges, queues and bindings: how they come and go.

use std::borrow::Cow;
use std::collections::BTreeMap;

use leveret_core::wire::*;

use super::code::*;
use super::queue::UNHEARD_NAME;
use super::routing::{KINDS, MATCH_MODES, equal};
use super::{ChannelId, Model, Owed, Peek, Queue, QueueId, Refusal, Reply, Ruling, reply, require};

type Name<'a> = Cow<'a, str>;

const NO_EXCHANGE: Refusal = Refusal(NOT_FOUND, "there is no such exchange");
const NO_QUEUE: Refusal = Refusal(NOT_FOUND, "there is no such queue");
const DIFFERS: &str = "it differs from the first declaration";
const RESERVED: &str = "names that start with amq. are the broker's";

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Exchange<'a> {
    pub kind: &'a str,
    pub internal: bool,
    pub durable: bool,
    auto_delete: bool,
    arguments: Table<'a>,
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
            let arguments = Table::default();
            (
                name.into(),
                Exchange { kind, internal: false, durable: true, auto_delete: false, arguments },
            )
        });
        Self { exchanges: exchanges.into(), queues: BTreeMap::new(), bindings: Vec::new() }
    }

    fn require_exchange(&self, name: &str) -> Ruling<Exchange<'a>> {
        self.exchanges.get(name).copied().ok_or(NO_EXCHANGE)
    }

    fn is_source(&self, name: &str) -> bool {
        self.bindings.iter().any(|binding| binding.source == name)
    }

    fn bind(&mut self, binding: Binding<'a>) -> Ruling<()> {
        let mode = binding.arguments.iter().find(|(name, _)| *name == b"x-match");
        let usable = self.require_exchange(&binding.source)?.kind != "headers"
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

/// Whether two declarations agree on the arguments that the broker acts on.
fn agree(a: Table<'_>, b: Table<'_>, names: &[&str]) -> bool {
    names.iter().all(|name| match (a.get(name), b.get(name)) {
        (Some(a), Some(b)) => equal(a, b),
        (a, b) => a == b,
    })
}

const QUEUE_ARGUMENTS: &[&str] = &[
    "x-dead-letter-exchange",
    "x-dead-letter-routing-key",
    "x-expires",
    "x-max-length",
    "x-max-length-bytes",
    "x-max-priority",
    "x-message-ttl",
    "x-overflow",
    "x-single-active-consumer",
];

impl<'a> Model<'a> {
    fn vhost_name(&self, id: ChannelId) -> &'a str {
        self.connections[self.channels[id].conn].vhost
    }

    fn vhost(&mut self, name: &str) -> &mut Vhost<'a> {
        self.vhosts.get_mut(name).expect("vhosts stay")
    }

    fn vhost_of(&mut self, id: ChannelId) -> &mut Vhost<'a> {
        self.vhost(self.vhost_name(id))
    }

    pub(super) fn declare_exchange(
        &mut self,
        id: ChannelId,
        it: ExchangeDeclare<'a>,
    ) -> Ruling<Owed<'a>> {
        let ExchangeDeclare { kind, passive, durable, auto_delete, internal, arguments, .. } = it;
        require(passive || KINDS.contains(&kind), PRECONDITION_FAILED, "the type is unknown")?;
        let (name, vhost) = (exchange_name(it.exchange)?, self.vhost_of(id));
        match vhost.exchanges.get(&name) {
            None if passive => return Err(NO_EXCHANGE),
            None => {
                require(!name.starts_with("amq."), ACCESS_REFUSED, RESERVED)?;
                vhost
                    .exchanges
                    .insert(name, Exchange { kind, internal, durable, auto_delete, arguments });
            }
            Some(old) => {
                let same = (old.kind, old.durable, old.auto_delete, old.internal)
                    == (kind, durable, auto_delete, internal)
                    && agree(old.arguments, arguments, &["alternate-exchange"]);
                require(passive || same, PRECONDITION_FAILED, DIFFERS)?;
            }
        }
        Reply::of("exchange.declare-ok").unless(it.no_wait)
    }

    pub(super) fn delete_exchange(
        &mut self,
        id: ChannelId,
        it: ExchangeDelete<'a>,
    ) -> Ruling<Owed<'a>> {
        let (name, vhost) = (exchange_name(it.exchange)?, self.vhost_of(id));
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
        let owner = found.and_then(|queue| self.queues[queue].owner);
        let free = owner.is_none_or(|owner| owner == self.channels[id].conn);
        require(free, RESOURCE_LOCKED, "the queue is another connection's").map(|()| found)
    }

    pub(super) fn existing_queue(&self, id: ChannelId, name: &'a str) -> Ruling<QueueId> {
        self.find_queue(id, &self.queue_name(id, name)?)?.ok_or(NO_QUEUE)
    }

    pub(super) fn declare_queue(
        &mut self,
        id: ChannelId,
        it: QueueDeclare<'a>,
        peek: Peek<'_, 'a>,
    ) -> Ruling<Owed<'a>> {
        let mut name = clean(it.queue);
        require(it.passive || !name.starts_with("amq."), ACCESS_REFUSED, RESERVED)?;
        if name.is_empty() && !it.passive {
            name = match peek(self.channels[id].number) {
                Some(Method::QueueDeclareOk(ok))
                    if ok.queue.starts_with("amq.gen-")
                        && self.queues.iter().all(|queue| queue.name != ok.queue) =>
                {
                    ok.queue.into()
                }
                _ => format!("{UNHEARD_NAME}, the run's queue {})", self.queues.len()).into(),
            };
        }
        let queue = match self.find_queue(id, &name)? {
            None if it.passive => return Err(NO_QUEUE),
            None => self.add_queue(id, name.clone(), it),
            Some(queue) if it.passive => queue,
            Some(queue) => {
                let old = &self.queues[queue];
                require(old.owner.is_some() == it.exclusive, RESOURCE_LOCKED, DIFFERS)?;
                let same = (it.exclusive || old.durable == it.durable)
                    && old.auto_delete == it.auto_delete
                    && agree(old.arguments, it.arguments, QUEUE_ARGUMENTS);
                require(same, PRECONDITION_FAILED, DIFFERS).map(|()| queue)?
            }
        };
        self.channels[id].last_queue = Some(name.clone());
        let queue = &self.queues[queue];
        let (messages, consumers) = (Some(queue.ready_count()), Some(queue.consumers.len()));
        Reply { method: "queue.declare-ok", subject: Some(name), messages, consumers }
            .unless(it.no_wait)
    }

    fn add_queue(&mut self, id: ChannelId, name: Name<'a>, it: QueueDeclare<'a>) -> QueueId {
        let (queue_id, mut queue) =
            (self.queues.len(), Queue::new(self.vhost_name(id), name.clone()));
        (queue.durable, queue.auto_delete, queue.arguments) =
            (it.durable, it.auto_delete, it.arguments);
        queue.owner = it.exclusive.then_some(self.channels[id].conn);
        self.queues.push(queue);
        self.vhost_of(id).queues.insert(name, queue_id);
        queue_id
    }

    /// With neither a queue nor a key named, the key is the last declared queue's name.
    fn binding_key(&self, id: ChannelId, queue: &'a str, key: &[u8]) -> Ruling<Vec<u8>> {
        let name = self.queue_name(id, queue)?;
        Ok(if queue.is_empty() && key.is_empty() { name.as_bytes() } else { key }.into())
    }

    pub(super) fn bind_queue(&mut self, id: ChannelId, it: QueueBind<'a>) -> Ruling<Owed<'a>> {
        let key = self.binding_key(id, it.queue, it.routing_key)?;
        let source = exchange_name(it.exchange)?;
        self.vhost_of(id).require_exchange(&source)?;
        let target = Target::Queue(self.existing_queue(id, it.queue)?);
        self.vhost_of(id).bind(Binding::new(source, target, &key, it.arguments))?;
        Reply::of("queue.bind-ok").unless(it.no_wait)
    }

    pub(super) fn unbind_queue(&mut self, id: ChannelId, it: QueueUnbind<'a>) -> Ruling<Owed<'a>> {
        let key = self.binding_key(id, it.queue, it.routing_key)?;
        let source = exchange_name(it.exchange)?;
        if let Some(queue) = self.find_queue(id, &self.queue_name(id, it.queue)?)? {
            let doomed = Binding::new(source, Target::Queue(queue), &key, it.arguments);
            self.vhost_of(id).unbind(&|binding| *binding == doomed);
        }
        reply("queue.unbind-ok")
    }

    pub(super) fn purge_queue(&mut self, id: ChannelId, it: QueuePurge<'a>) -> Ruling<Owed<'a>> {
        let queue = self.existing_queue(id, it.queue)?;
        let messages = Some(self.queues[queue].ready_count());
        self.queues[queue].purge();
        Reply { messages, ..Reply::of("queue.purge-ok") }.unless(it.no_wait)
    }

    pub(super) fn delete_queue(&mut self, id: ChannelId, it: QueueDelete<'a>) -> Ruling<Owed<'a>> {
        let mut messages = 0;
        if let Some(queue) = self.find_queue(id, &self.queue_name(id, it.queue)?)? {
            messages = self.queues[queue].ready_count();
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
