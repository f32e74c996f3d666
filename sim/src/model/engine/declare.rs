//! Adds and removes exchanges, queues and bindings.

use leveret_core::manage::{Discard, LimitKind};
use leveret_core::wire::{ExchangeDeclare, QueueDeclare};
use leveret_core::{Chooser, Config};

use super::Engine;
use super::access::{Access, Principal};
use super::queue::Queue;
use super::stream::Stream;
use super::topology::{
    Binding, Exchange, NO_ROOM, Name, RESERVED, Target, Topology, exchange_name,
};
use crate::model::answer::{AmqpResult, require};
use crate::model::arguments::{Arguments, DELAYING};
use crate::model::code::*;
use crate::model::env::Env;
use crate::model::hazards::Hazard;
use crate::model::ids::{ConsumerId, QueueId};
use crate::model::reply_to::{REPLY_TO, has_usual_shape, is_address};
use crate::recording::Conn;

const DIFFERS: &str = "it differs from the first declaration";

/// How the declaration of a queue reaches the broker.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Declarer {
    Connection(Conn),
    Operator,
    /// An import, to which a vhost's limit on queues does not apply.
    Import,
}

impl<'a> Engine<'a> {
    /// Returns whether the exchange is new.
    pub fn declare_exchange(
        &mut self,
        principal: Principal<'a>,
        it: ExchangeDeclare<'a>,
        env: &Env<'a>,
    ) -> AmqpResult<bool> {
        let ExchangeDeclare { kind, durable, auto_delete, internal, .. } = it;
        let (name, vhost) = (exchange_name(it.exchange)?, principal.vhost);
        let old = self.topology[vhost].require_exchange(&name);
        for key in ["alternate-exchange", "x-alternate-exchange"] {
            self.access.may_declare(principal, &name, old.is_err(), it.arguments.get(key))?;
        }
        let (arguments, routes_as) = Arguments::of_exchange(kind, it.arguments)?;
        if let Ok(old) = old {
            let same = (old.kind, old.durable, old.auto_delete, old.internal)
                == (kind, durable, auto_delete, internal)
                && old.arguments.define_same_exchange(arguments);
            return require(same, PRECONDITION_FAILED, DIFFERS).map(|()| false);
        }
        require(!name.starts_with("amq."), ACCESS_REFUSED, RESERVED)?;
        let has_room = self.topology.exchange_count() < env.config().max_exchanges;
        require(has_room, PRECONDITION_FAILED, NO_ROOM)?;
        self.stats.forget_exchange(vhost, name.clone());
        self.duplicates.exchange_caches.remove(&(vhost, name.clone()));
        let delay_queue = (kind == DELAYING).then(|| {
            let mut queue = Queue::new(vhost, name.clone());
            (queue.durable, queue.is_delay_queue) = (durable, true);
            self.add_queue(queue, env)
        });
        self.declared_exchanges += 1;
        let serial = self.declared_exchanges;
        let exchange = Exchange {
            kind,
            serial,
            routes_as,
            delay_queue,
            internal,
            durable,
            auto_delete,
            arguments,
        };
        self.topology.add_exchange(vhost, name, exchange);
        Ok(true)
    }

    pub fn delete_exchange(
        &mut self,
        vhost: &str,
        name: Name<'a>,
        if_unused: bool,
    ) -> AmqpResult<()> {
        self.topology.delete_exchange(vhost, name, if_unused)
    }

    /// Returns whether the binding is new.
    pub fn bind(&mut self, vhost: &str, binding: Binding<'a>, env: &Env<'a>) -> AmqpResult<bool> {
        self.topology.bind(vhost, binding, env.config().max_bindings)
    }

    pub fn unbind(&mut self, vhost: &str, binding: &Binding<'a>) {
        self.topology.unbind(vhost, binding);
    }

    /// The name of a binding's destination.
    pub fn name_of<'t>(&'t self, target: &'t Target<'a>) -> &'t str {
        target.name(&self.queues)
    }

    /// Looks up a queue, and refuses if it is exclusive to another connection.
    pub fn find_queue_for(
        &self,
        by: Declarer,
        vhost: &str,
        name: &str,
    ) -> AmqpResult<Option<QueueId>> {
        let found = self.topology.find_queue(vhost, name).filter(|_| !is_address(name));
        let owner = found.and_then(|queue| self.queues[queue].owner);
        let is_free = owner.is_none_or(|owner| by == Declarer::Connection(owner));
        require(is_free, RESOURCE_LOCKED, "the queue is another connection's").map(|()| found)
    }

    /// Whether any queue, live or deleted, has had this name.
    pub fn has_ever_had_queue(&self, name: &[u8]) -> bool {
        self.queues.iter().any(|it| it.name.as_bytes() == name)
    }

    /// Makes a queue, or checks that the existing one is equivalent.
    pub fn declare_queue(
        &mut self,
        principal: Principal<'a>,
        by: Declarer,
        name: Name<'a>,
        it: QueueDeclare<'a>,
        env: &Env<'a>,
    ) -> AmqpResult<QueueId> {
        let vhost = principal.vhost;
        let old = self.topology.find_queue(vhost, &name);
        let onward = it.arguments.get("x-dead-letter-exchange");
        self.access.may_declare(principal, &name, old.is_none(), onward)?;
        let default_type = (self.access.default_queue_type(vhost))
            .filter(|&kind| old.is_none_or(|id| self.queues[id].arguments.queue_type() == kind));
        let arguments = Arguments::of_queue(it, default_type, self.access.is_lavinmq(vhost))?;
        let Some(id) = self.find_queue_for(by, vhost, &name)? else {
            if by != Declarer::Import {
                let count = || self.named_queues(vhost).count();
                self.access.limit(LimitKind::VhostQueues, vhost.as_bytes(), count)?;
            }
            self.require_room_for_queue(env)?;
            let mut queue = Queue::new(vhost, name);
            (queue.durable, queue.auto_delete) = (it.durable, it.auto_delete);
            queue.arguments = arguments;
            queue.stream =
                arguments.is_stream().then(|| Stream::new(env.config().counter_starts.positions));
            if let (Declarer::Connection(conn), true) = (by, it.exclusive) {
                queue.owner = Some(conn);
            }
            self.stats.count_queue_declared(true);
            return Ok(self.add_queue(queue, env));
        };
        let old = &self.queues[id];
        require(old.owner.is_some() == it.exclusive, RESOURCE_LOCKED, DIFFERS)?;
        let same = (it.exclusive || old.durable == it.durable)
            && old.auto_delete == it.auto_delete
            && old.arguments.define_same_queue(arguments);
        require(same, PRECONDITION_FAILED, DIFFERS)?;
        self.stats.count_queue_declared(false);
        Ok(id)
    }

    /// Makes the queue behind a new direct reply-to address, named as the core has chosen.
    pub fn add_reply_queue(&mut self, vhost: &'a str, env: &Env<'a>) -> AmqpResult<QueueId> {
        self.require_room_for_queue(env)?;
        let address = env.hints.choice(&Chooser::ReplyAddress).filter(|it| {
            is_address(it) && has_usual_shape(it) && !self.has_ever_had_queue(it.as_bytes())
        });
        let name = address.map_or_else(|| format!("{REPLY_TO}.(a new address)"), String::from);
        let mut queue = Queue::new(vhost, name.into());
        queue.auto_delete = true;
        Ok(self.add_queue(queue, env))
    }

    fn require_room_for_queue(&self, env: &Env<'a>) -> AmqpResult<()> {
        require(self.all_queues().count() < env.config().max_queues, PRECONDITION_FAILED, NO_ROOM)
    }

    fn add_queue(&mut self, mut queue: Queue<'a>, env: &Env<'a>) -> QueueId {
        let (id, clock_ms) = (self.queues.len(), env.clock_ms());
        (queue.declared_ms, queue.used_ms) = (clock_ms, clock_ms);
        queue.traffic = env.config().counter_starts.traffic();
        if !queue.is_delay_queue {
            self.topology.add_queue(queue.vhost, queue.name.clone(), id);
        }
        self.access.apply_policies(&mut queue, clock_ms);
        self.queues.push(queue);
        id
    }

    /// Notes a use of the queue, which restarts the time of `x-expires`.
    pub fn touch_queue(&mut self, id: QueueId, env: &Env<'a>) {
        let (clock_ms, queue) = (env.clock_ms(), &mut self.queues[id]);
        let first_end_ms = queue.arguments.number("x-expires").map(|ms| queue.declared_ms + ms);
        let is_outlived = first_end_ms.is_some_and(|ms| ms < clock_ms);
        env.hazards.note(Hazard::LeaseRenewed, is_outlived && queue.used_ms > queue.declared_ms);
        queue.used_ms = clock_ms;
    }

    /// Refuses a deletion that asks for an unused or an empty queue, if the queue is not.
    pub fn may_delete_queue(&self, id: QueueId, if_unused: bool, if_empty: bool) -> AmqpResult<()> {
        let queue = &self.queues[id];
        require(!if_unused || queue.consumers.is_empty(), PRECONDITION_FAILED, "it is in use")?;
        require(!if_empty || queue.waiting_count() == 0, PRECONDITION_FAILED, "it is not empty")
    }

    /// Returns the consumers that the queue had, which the caller must cancel.
    pub fn remove_queue(&mut self, id: QueueId, reason: Discard) -> Vec<ConsumerId> {
        let queue = &mut self.queues[id];
        queue.count_deletion(reason);
        if std::mem::replace(&mut queue.deleted, true) {
            return Vec::new();
        }
        if !queue.is_delay_queue && !is_address(&queue.name) {
            self.stats.count_queue_deleted();
        }
        self.topology.remove_queue(queue.vhost, &queue.name, id);
        std::mem::take(&mut queue.consumers)
    }

    /// The vhost's connections have ended by now, so its queues have no consumers.
    pub fn remove_vhost(&mut self, name: &str) {
        for id in Vec::from_iter(self.topology[name].queues.values().copied()) {
            self.remove_queue(id, Discard::QueueDeleted);
        }
        self.topology.remove_vhost(name);
        self.stats.forget_vhost(name);
        self.lives.forget_vhost(name, &self.messages);
        self.duplicates.exchange_caches.retain(|it, _| it.0 != name);
    }

    /// Goes back to the vhosts and settings of a new broker. All connections have ended by now.
    pub fn reset(&mut self, config: &'a Config) {
        for name in Vec::from_iter(self.topology.vhost_names()) {
            self.remove_vhost(name);
        }
        (self.topology, self.access) = (Topology::new(config), Access::new(config).into());
    }
}
