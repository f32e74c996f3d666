//! Changes of topology and settings: each is made in the topology, followed by the queues that it
//! concerns, and appended to the log. This file declares and binds.

mod delete;
mod settings;

use alloc::boxed::Box;
use alloc::vec::Vec;

use super::changes::{ChangeKind, Changes};
use super::notices::Notices;
use super::queues::Queues;
use super::snapshot::MissingDefinitions;
use super::unfinished::Unfinished;
use super::values::Values;
use super::{describe, records};
use crate::access::{Principal, Right, Settings};
use crate::exception::{Result, raise};
use crate::host::manage::{Change, Discard, EVENT_EXCHANGE, LimitKind, Setting, SettingKey};
use crate::ids::{Destination, ExchangeId, QueueId, VhostId};
use crate::log::Log;
use crate::queue::{Features, Queue, QueueType};
use crate::routing::Rule;
use crate::store::{Record, StoredId};
use crate::topology::{Exchange, ExchangeDefinition, QueueDefinition, QueueEntry, Topology};
use crate::trace::Trace;
use crate::wire::Value;
pub(crate) use settings::CompiledSetting;

/// What such a change touches.
pub(crate) struct Editor<'a> {
    pub(super) settings: &'a mut Settings,
    pub(super) topology: &'a mut Topology,
    pub(super) values: &'a mut Values,
    pub(super) queues: &'a mut Queues,
    pub(super) log: &'a mut Log,
    pub(super) notices: &'a mut Notices,
    pub(super) changes: &'a mut Changes,
    pub(super) unfinished: &'a mut Unfinished,
    pub(super) missing: &'a mut MissingDefinitions,
    /// Set while what is added may have to be taken back.
    pub(super) added: &'a mut Option<Vec<Added>>,
    pub(super) trace: &'a Trace,
}

/// Something that a request has added.
#[derive(Debug)]
pub(super) enum Added {
    /// With the setting that it replaced.
    Setting(SettingKey, Option<Setting>),
    Exchange(ExchangeId),
    Queue(QueueId),
    Binding(ExchangeId, Destination, Rule),
}

impl Editor<'_> {
    fn note_added(&mut self, added: impl FnOnce() -> Added) {
        if let Some(all) = self.added {
            all.push(added());
        }
    }

    fn note(&mut self, kind: ChangeKind, describe: impl FnOnce(&Topology) -> Change) {
        if !self.log.is_replaying() {
            self.changes.note(kind, self.topology, describe);
        }
    }

    /// Takes back what was added last.
    pub(super) fn take_back(&mut self, added: Added) {
        match added {
            Added::Setting(_, Some(old)) => _ = self.apply_setting(old).expect("it was in force"),
            Added::Setting(key, None) => _ = self.delete_setting(&key),
            Added::Exchange(id) => self.remove_exchanges([id].into()),
            Added::Queue(id) => self.remove_queue(id, Discard::QueueDeleted),
            // An auto-delete exchange stays, as it would have without the binding.
            Added::Binding(source, to, rule) => _ = self.topology.unbind(source, to, &rule),
        }
    }

    /// Finishes all that concerns a queue, before it is used.
    #[inline]
    pub(super) fn finish_for(&mut self, id: QueueId) {
        self.unfinished.finish_for(&[id], self.topology, self.queues, self.log);
    }

    /// Says whether the exchange is new.
    pub fn declare_exchange(
        &mut self,
        principal: &Principal,
        new: ExchangeDefinition,
    ) -> Result<bool> {
        principal.grant.exchange(Right::Configure, &*new.name)?;
        if self.topology.find_exchange(principal.vhost, new.name.as_bytes()).is_none() {
            principal.grant.new_exchange(&new.name, new.arguments.view())?;
        }
        let Some(exchange) = self.topology.check_exchange(principal.vhost, new)? else {
            return Ok(false);
        };
        let id = self.add_exchange(exchange);
        self.note(ChangeKind::Topology, |it| describe::exchange("exchange.created", it, id));
        self.note_added(|| Added::Exchange(id));
        Ok(true)
    }

    fn add_exchange(&mut self, exchange: Exchange) -> ExchangeId {
        let id = self.topology.add_exchange(exchange);
        records::exchange(self.topology, id)
            .into_iter()
            .for_each(|it| self.log.append_topology(it));
        self.ensure_delay_queue(id);
        id
    }

    /// Makes the event exchange, if events are published and their vhost lacks it.
    pub(super) fn ensure_event_exchange(&mut self) {
        let vhost = self.changes.event_vhost.as_deref().and_then(|it| self.topology.find_vhost(it));
        if let Some(vhost) = vhost.filter(|_| !self.log.is_replaying())
            && self.topology.find_exchange(vhost, EVENT_EXCHANGE.as_bytes()).is_none()
        {
            let exchange = self.topology.build_exchange(vhost, ExchangeDefinition::for_events());
            self.add_exchange(exchange.expect("a built-in exchange is valid"));
        }
    }

    /// Gives a delayed exchange its queue, unless it has one.
    pub(super) fn ensure_delay_queue(&mut self, id: ExchangeId) {
        let exchange = self.topology.exchange(id);
        if exchange.definition.is_delayed() && exchange.delay_queue.is_none() {
            let stored_id = self.new_stored_id(exchange.definition.durable);
            self.add_delay_queue(id, stored_id);
        }
    }

    pub(super) fn add_delay_queue(
        &mut self,
        id: ExchangeId,
        stored_id: Option<StoredId>,
    ) -> QueueId {
        let exchange = self.topology.exchange(id);
        let (name, durable) = (exchange.definition.name.clone(), exchange.definition.durable);
        let entry = QueueEntry {
            vhost: exchange.vhost,
            definition: QueueDefinition { name, durable, ..QueueDefinition::default() },
            queue_type: QueueType::default(),
            is_delay_queue: true,
            stored_id,
        };
        let queue = self.insert_queue(entry, Queue::delay(stored_id));
        self.topology.set_delay_queue(id, Some(queue));
        queue
    }

    /// Declaring a queue counts as using it, so the caller renews its lease.
    pub fn declare_queue(
        &mut self,
        principal: &Principal,
        new: QueueDefinition,
    ) -> Result<QueueId> {
        principal.grant.queue(Right::Configure, &new.name)?;
        if new.is_of_session() {
            raise!(AccessRefused, "only an MQTT session may have x-internal-purpose 'mqtt'");
        } else if self.topology.find_any_queue(principal.vhost, &new.name).is_none() {
            principal.grant.new_queue(&new.name, new.arguments.view())?;
        }
        self.declare_permitted_queue(principal, new)
    }

    pub fn declare_session_queue(
        &mut self,
        principal: &Principal,
        new: QueueDefinition,
    ) -> Result<QueueId> {
        principal.grant.queue(Right::Configure, &new.name)?;
        self.declare_permitted_queue(principal, new)
    }

    /// Makes the queue behind direct reply-to, which needs no permission.
    pub fn declare_reply_queue(
        &mut self,
        principal: &Principal,
        name: Box<str>,
    ) -> Result<QueueId> {
        let new = QueueDefinition { name, auto_delete: true, ..QueueDefinition::default() };
        self.declare_permitted_queue(principal, new)
    }

    fn declare_permitted_queue(
        &mut self,
        principal: &Principal,
        mut new: QueueDefinition,
    ) -> Result<QueueId> {
        let vhost = principal.vhost;
        let existing = self.topology.queue_at(vhost, &new.name);
        if let Some(default) = self.default_type(vhost, &new)
            && existing.is_none_or(|id| self.topology.queue(id).queue_type == default)
        {
            new.arguments.push("x-queue-type", Value::text(default.name()));
        }
        let features = self.topology.check_queue(vhost, &new)?;
        if let Some(id) = existing {
            self.queues.history.churn.declared += 1;
            return Ok(id);
        }
        let it = self.topology.vhost(vhost);
        let limit = self.settings.reached_limit(LimitKind::VhostQueues, &it.name, it.queue_count());
        self.topology.check_room_for_queue(
            vhost,
            &new,
            limit.filter(|_| !principal.ignores_queue_limit),
        )?;
        let (churn, count) = (&mut self.queues.history.churn, u64::from(!new.is_reply_queue()));
        churn.declared += count;
        churn.created += count;
        let stored_id = self.new_stored_id(new.durable && new.owner.is_none());
        let id = self.add_queue(vhost, new, features, stored_id);
        if count > 0 {
            self.note(ChangeKind::Topology, |it| describe::new_queue(it, id));
        }
        self.note_added(|| Added::Queue(id));
        Ok(id)
    }

    /// The vhost's default type, unless that is classic. It is only for queues that could be of it.
    fn default_type(&self, vhost: VhostId, new: &QueueDefinition) -> Option<QueueType> {
        let could_be = new.durable
            && !new.auto_delete
            && new.owner.is_none()
            && !new.name.starts_with("amq.")
            && new.arguments.view().get("x-queue-type").is_none();
        let spec = could_be.then(|| self.settings.vhost(&self.topology.vhost(vhost).name))??;
        let name = spec.default_queue_type.as_deref()?;
        [QueueType::Quorum, QueueType::Stream].into_iter().find(|it| it.name() == name)
    }

    fn new_stored_id(&mut self, is_durable: bool) -> Option<StoredId> {
        (is_durable && self.log.has_disk()).then(|| self.topology.new_stored_id())
    }

    /// `own` is what the queue's arguments ask for, before policies.
    pub(super) fn add_queue(
        &mut self,
        vhost: VhostId,
        definition: QueueDefinition,
        own: Option<Box<Features>>,
        stored_id: Option<StoredId>,
    ) -> QueueId {
        let features = self.topology.vhost(vhost).with_policies(&definition, own);
        let queue_type = Features::queue_type_of(&features);
        let entry = QueueEntry { vhost, definition, queue_type, is_delay_queue: false, stored_id };
        self.insert_queue(entry, Queue::declared(features, stored_id, self.queues.memory()))
    }

    fn insert_queue(&mut self, entry: QueueEntry, queue: Queue) -> QueueId {
        let vhost = &self.topology.vhost(entry.vhost).name;
        let trace = self.trace.for_queue(vhost, &entry.definition.name, entry.is_delay_queue);
        let id = self.topology.add_queue(entry);
        self.queues.insert(id, queue, trace);
        self.queues.choose_tracing(id, self.topology);
        records::queue(self.topology, id).into_iter().for_each(|it| self.log.append_topology(it));
        id
    }

    /// Stops a queue's deliveries, or lets them go on.
    pub fn pause(&mut self, id: QueueId, is_paused: bool) {
        self.finish_for(id);
        if self.queues.get(id).is_some_and(|it| it.is_paused() != is_paused) {
            self.queues.change(id, self.log, |queue, env| queue.set_paused(is_paused, env));
            // A get that waits for the disk is answered at once.
            self.queues.note_emptied(id);
            let action = if is_paused { "queue.paused" } else { "queue.resumed" };
            self.note(ChangeKind::Loss, |it| describe::queue(action, it, id));
        }
    }

    /// Says whether the MQTT session that a queue belongs to lacks a connection.
    pub fn set_offline(&mut self, source: ExchangeId, queue: QueueId, is_offline: bool) {
        self.topology.set_offline(source, queue, is_offline);
    }

    /// Says whether the binding is new.
    pub fn bind(
        &mut self,
        source: ExchangeId,
        destination: Destination,
        rule: &Rule,
    ) -> Result<bool> {
        // What is stored opens whatever the limit is now.
        if !self.log.is_replaying() {
            self.topology.check_room_for_binding(source, destination, rule)?;
        }
        self.missing.add_before_change(destination, self.topology, self.log);
        let is_new = self.topology.bind(source, destination, rule)?;
        if is_new {
            let binding = (source, destination, rule);
            self.note(ChangeKind::Topology, |it| describe::binding("binding.created", it, binding));
            self.note_added(|| Added::Binding(source, destination, rule.clone()));
        }
        if is_new && let Some(binding) = records::binding(self.topology, source, destination, rule)
        {
            self.log.append_topology(Record::Bind { binding });
        }
        Ok(is_new)
    }
}
