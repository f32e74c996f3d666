//! Declaring, finding and deleting queues.

use alloc::boxed::Box;

use super::equivalence::{same_arguments, same_field};
use super::records::journal;
use super::{Destination, HostedQueue, QueueId, Resource, Vhost, VhostId, Vhosts};
use crate::arguments::Arguments;
use crate::exception::{Exception, ReplyCode, Result, raise};
use crate::hash;
use crate::host::ConnectionId;
use crate::host::manage::{Discard, LimitKind};
use crate::queue::{
    ConsumerId, Features, Queue, QueueDefinition, QueueType, SIGNIFICANT_ARGUMENTS, Terms,
    check_declaration,
};
use crate::rules::Rules;
use crate::store::{Record, StoredId};
use crate::time::Alarm;
use crate::wire::Value;

/// The start of the names of the queues behind direct reply-to. Clients can only publish to them.
pub(crate) const REPLY_PREFIX: &str = "amq.rabbitmq.reply-to.";

impl Vhosts {
    pub fn queue(&self, id: QueueId) -> &Queue {
        &self.queues[id].queue
    }

    pub fn queue_resource(&self, id: QueueId) -> Resource<'_> {
        let hosted = &self.queues[id];
        self.resource(hosted.vhost, "queue", &hosted.queue.definition.name)
    }

    /// The queue called `name`, whoever owns it.
    pub fn peek_queue(&self, vhost: VhostId, name: &str) -> Option<QueueId> {
        self.vhosts[vhost]
            .queues
            .get(name.as_bytes())
            .copied()
            .filter(|_| !name.starts_with(REPLY_PREFIX))
    }

    pub fn has_queue(&self, id: QueueId) -> bool {
        self.queues.contains_key(id)
    }

    /// The queue called `name`, if there is one, unless it belongs to another connection.
    pub fn find_queue(
        &self,
        vhost: VhostId,
        name: &str,
        user: Option<ConnectionId>,
    ) -> Result<Option<QueueId>> {
        let found = self.peek_queue(vhost, name);
        match found {
            Some(id)
                if self.queue(id).definition.owner.is_some_and(|owner| Some(owner) != user) =>
            {
                Err(self.locked(id))
            }
            _ => Ok(found),
        }
    }

    pub fn queue_named(
        &self,
        vhost: VhostId,
        name: &str,
        user: Option<ConnectionId>,
    ) -> Result<QueueId> {
        let Some(id) = self.find_queue(vhost, name, user)? else {
            raise!(NotFound, "no {}", self.resource(vhost, "queue", name));
        };
        Ok(id)
    }

    pub fn check_reply_queue(&self, vhost: VhostId, name: &str) -> Result {
        if !self.vhosts[vhost].queues.contains_key(name.as_bytes()) {
            raise!(NotFound, "no {}", self.resource(vhost, "queue", name));
        }
        Ok(())
    }

    fn locked(&self, id: QueueId) -> Exception {
        ReplyCode::ResourceLocked.because(format_args!(
            "cannot obtain exclusive access to locked {}. It could be originally declared on \
             another connection or the exclusive property value does not match that of the \
             original declaration.",
            self.queue_resource(id)
        ))
    }

    pub(super) fn parse_features(
        &self,
        vhost: VhostId,
        definition: &QueueDefinition,
    ) -> Result<Option<Box<Features>>> {
        let subject = &self.resource(vhost, "queue", &definition.name);
        let rules = if definition.name.starts_with(REPLY_PREFIX) {
            Rules::default()
        } else {
            self.rules(vhost)
        };
        Features::parse(Arguments { table: definition.arguments.view(), subject }, rules)
    }

    pub fn declare_queue(&mut self, vhost: VhostId, mut new: QueueDefinition) -> Result<QueueId> {
        let existing = self.vhosts[vhost].queues.get(new.name.as_bytes()).copied();
        if self.defaults_to_quorum(vhost, &new)
            && existing.is_none_or(|id| self.queue(id).kind() == QueueType::Quorum)
        {
            new.arguments.push("x-queue-type", Value::text("quorum"));
        }
        let subject = &self.resource(vhost, "queue", &new.name);
        check_declaration(
            &new,
            Arguments { table: new.arguments.view(), subject },
            self.rules(vhost),
        )?;
        let features = self.parse_features(vhost, &new)?;
        let Some(id) = existing else {
            self.check_queue_limits(vhost, &new.name)?;
            self.check_name_steps(vhost, true, &new.name)?;
            let features = self.under_policies(vhost, &new, features);
            let stored_id = self.new_stored_id(new.durable && new.owner.is_none());
            let count = u64::from(!new.name.starts_with(REPLY_PREFIX));
            self.queue_churn.declared += count;
            self.queue_churn.created += count;
            let id = self.add_queue(vhost, Queue::new(new, features, stored_id));
            journal!(self, self.queue_record(id));
            return Ok(id);
        };
        let old = &self.queue(id).definition;
        if new.owner != old.owner {
            return Err(self.locked(id));
        }
        let it = self.queue_resource(id);
        // An exclusive queue ends with its connection, so its durability means nothing.
        if old.owner.is_none() {
            same_field(it, "durable", new.durable, old.durable)?;
        }
        same_field(it, "auto_delete", new.auto_delete, old.auto_delete)?;
        same_field(
            it,
            "x-queue-type",
            features.map(|it| it.kind()).unwrap_or_default().name(),
            self.queue(id).kind().name(),
        )?;
        same_arguments(it, SIGNIFICANT_ARGUMENTS, new.arguments.view(), old.arguments.view())?;
        self.queue_churn.declared += 1;
        Ok(id)
    }

    /// The vhost's default type is only for queues that could be of it.
    fn defaults_to_quorum(&self, vhost: VhostId, new: &QueueDefinition) -> bool {
        new.durable
            && !new.auto_delete
            && new.owner.is_none()
            && !new.name.starts_with("amq.")
            && new.arguments.view().get("x-queue-type").is_none()
            && self
                .settings
                .vhost(self.vhost_name(vhost))
                .is_some_and(|it| it.default_queue_type.as_deref() == Some("quorum"))
    }

    fn check_queue_limits(&self, vhost: VhostId, queue: &str) -> Result {
        let Vhost { name, queues, reply_queues, .. } = &self.vhosts[vhost];
        if let Some(limit) =
            self.settings.reached_limit(LimitKind::VhostQueues, name, queues.len() - reply_queues)
            && !queue.starts_with(REPLY_PREFIX)
        {
            raise!(
                PreconditionFailed,
                "cannot declare queue '{queue}': queue limit in vhost '{name}' ({limit}) is reached"
            );
        }
        self.check_room("queues", self.queues.len() + self.omitted_queues, self.max.queues)
    }

    pub(super) fn new_stored_id(&mut self, is_durable: bool) -> Option<StoredId> {
        let id = self.next_stored_id;
        (is_durable && self.env.store.is_some()).then(|| self.next_stored_id.0 += 1).map(|()| id)
    }

    pub(super) fn add_queue(&mut self, vhost: VhostId, queue: Queue) -> QueueId {
        let name = (!queue.is_delay_queue()).then(|| queue.definition.name.as_bytes().into());
        let owner = queue.definition.owner;
        self.vhosts[vhost].reply_queues +=
            usize::from(queue.definition.name.starts_with(REPLY_PREFIX));
        let id = self.queues.insert(HostedQueue { vhost, queue, alarm: Alarm::default() });
        self.vhosts[vhost].queues.extend(name.map(|name| (name, id)));
        if let Some(owner) = owner {
            self.exclusive_queues.insert(owner, id);
        }
        id
    }

    /// Notes that a client has shown interest in a queue.
    pub fn renew_lease(&mut self, id: QueueId) {
        self.change(id, Queue::renew_lease);
    }

    /// Deletes a queue, and says how many ready messages went with it.
    pub fn delete_queue(&mut self, id: QueueId, if_unused: bool, if_empty: bool) -> Result<u64> {
        let ready = self.queue(id).waiting_messages();
        if if_empty && ready > 0 {
            raise!(PreconditionFailed, "{} not empty", self.queue_resource(id));
        }
        if if_unused && self.queue(id).consumer_count() > 0 {
            raise!(PreconditionFailed, "{} in use", self.queue_resource(id));
        }
        self.remove_queue(id);
        Ok(ready)
    }

    pub fn delete_queues_of(&mut self, owner: ConnectionId) {
        while let Some(id) = self.exclusive_queues.first(owner) {
            self.remove_queue(id);
        }
    }

    pub(super) fn remove_queue(&mut self, id: QueueId) {
        self.remove_queue_as(id, Discard::QueueDeleted);
    }

    /// `reason` is what its messages are counted as.
    pub(super) fn remove_queue_as(&mut self, id: QueueId, reason: Discard) {
        if !self.is_replaying {
            self.past_discards += self.queue(id).discards();
            self.past_discards.count_dropped(reason, self.queue(id).undelivered_messages());
        }
        let HostedQueue { vhost, queue, mut alarm } =
            self.queues.remove(id).expect("the queue exists");
        self.runnable.timers.clear(id, &mut alarm);
        if !queue.is_delay_queue() {
            self.past_traffic += queue.traffic;
            let is_reply_queue = queue.definition.name.starts_with(REPLY_PREFIX);
            self.vhosts[vhost].reply_queues -= usize::from(is_reply_queue);
            // Recovery repeats the deletions of an earlier run.
            self.queue_churn.deleted += u64::from(!is_reply_queue && !self.is_replaying);
            let names = &mut self.vhosts[vhost].queues;
            names.remove(queue.definition.name.as_bytes());
            hash::shrink(names);
        }
        if let Some(owner) = queue.definition.owner {
            self.exclusive_queues.remove(owner, id);
        }
        if let Some(id) = queue.stored_id() {
            self.env.record_topology(Record::DeleteQueue { id });
        }
        self.is_changed = true;
        self.orphans.extend(queue.consumers());
        let abandoned = self.unbind_all(Destination::Queue(id));
        self.remove_exchanges(abandoned);
    }

    pub fn purge(&mut self, id: QueueId) -> u64 {
        self.change(id, Queue::purge).expect("the queue exists")
    }

    pub fn check_consumer(&self, id: QueueId, exclusive: bool) -> Result {
        if !self.queue(id).admits_consumer(exclusive) {
            raise!(AccessRefused, "{} in exclusive use", self.queue_resource(id));
        }
        Ok(())
    }

    pub fn add_consumer(&mut self, id: QueueId, consumer: ConsumerId, terms: Terms) {
        self.change(id, |queue, _| queue.add_consumer(consumer, terms));
    }

    /// Removes a consumer, and an auto-delete queue with its last one. The queue may be gone.
    pub fn remove_consumer(&mut self, id: QueueId, consumer: ConsumerId) {
        let abandoned = self.change(id, |queue, env| {
            queue.remove_consumer(consumer, env);
            queue.definition.auto_delete && queue.consumer_count() == 0
        });
        if abandoned == Some(true) {
            self.remove_queue(id);
        }
    }

    pub fn pop_orphan(&mut self) -> Option<ConsumerId> {
        self.orphans.pop()
    }
}
