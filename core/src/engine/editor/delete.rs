//! Deleting queues, exchanges and bindings, and then what is auto-deleted with them.
//!
//! A replay deletes nothing of its own accord: what was auto-deleted has a record.

use alloc::vec;
use alloc::vec::Vec;

use super::Editor;
use crate::access::{Principal, Right};
use crate::engine::changes::ChangeKind;
use crate::engine::{describe, records};
use crate::exception::{Result, raise};
use crate::host::manage::Discard;
use crate::host::{ConnectionId, QueueEvent};
use crate::ids::{ConsumerId, Destination, ExchangeId, QueueId};
use crate::marks::Mark;
use crate::queue::Queue;
use crate::routing::Rule;
use crate::steps;
use crate::store::Record;
use crate::topology::not_default;

impl Editor<'_> {
    pub fn unbind(&mut self, source: ExchangeId, destination: Destination, rule: &Rule) {
        self.missing.add_before_change(destination, self.topology, self.log);
        if !self.topology.unbind(source, destination, rule) {
            return;
        }
        let binding = (source, destination, rule);
        self.note(ChangeKind::Topology, |it| describe::binding("binding.deleted", it, binding));
        if let Some(binding) = records::binding(self.topology, source, destination, rule) {
            self.log.append_topology(Record::Unbind { binding });
        }
        if self.must_auto_delete(source) {
            self.remove_exchanges(vec![source]);
        }
    }

    /// Removes every binding to `destination`, and returns the exchanges that must go in turn.
    fn unbind_all(&mut self, destination: Destination) -> Vec<ExchangeId> {
        let mut sources = self.topology.unbind_all(destination);
        sources.retain(|&id| self.must_auto_delete(id));
        sources
    }

    /// Asked only after an unbind: an auto-delete exchange that never had a binding stays.
    fn must_auto_delete(&self, id: ExchangeId) -> bool {
        let exchange = self.topology.exchange(id);
        exchange.definition.auto_delete && exchange.router.is_empty() && !self.log.is_replaying()
    }

    /// It is no error if there is none.
    pub fn delete_exchange(
        &mut self,
        principal: &Principal,
        name: &str,
        if_unused: bool,
    ) -> Result {
        principal.grant.exchange(Right::Configure, not_default(name)?)?;
        let resource = self.topology.vhost(principal.vhost).resource("exchange", name);
        if name.starts_with("amq.") {
            raise!(AccessRefused, "deletion of system {resource} not allowed");
        }
        let Some(id) = self.topology.find_exchange(principal.vhost, name.as_bytes()) else {
            return Ok(());
        };
        if if_unused && !self.topology.exchange(id).router.is_empty() {
            raise!(PreconditionFailed, "{resource} in use");
        }
        self.remove_exchanges(vec![id]);
        Ok(())
    }

    /// Removes exchanges, and then each auto-delete exchange that this leaves without a binding.
    pub(in crate::engine) fn remove_exchanges(&mut self, mut pending: Vec<ExchangeId>) {
        while let Some(id) = pending.pop() {
            if !self.missing.is_empty() {
                let bound = self.topology.exchange(id).router.destinations();
                for destination in bound.chain([Destination::Exchange(id)]) {
                    self.missing.add_before_change(destination, self.topology, self.log);
                }
            }
            let kind = kind_of_deletion(self.topology.exchange(id).definition.durable);
            self.note(kind, |it| describe::exchange("exchange.deleted", it, id));
            let exchange = self.topology.remove_exchange(id);
            self.queues.keys.remove(Destination::Exchange(id), self.log);
            self.queues.history.discards.count_dropped(Discard::Duplicate, exchange.duplicates);
            if exchange.definition.durable {
                let (vhost, name) =
                    (&*self.topology.vhost(exchange.vhost).name, &*exchange.definition.name);
                self.log.append_topology(Record::DeleteExchange { vhost, name });
            }
            if let Some(queue) = exchange.delay_queue.filter(|_| !self.log.is_replaying()) {
                self.remove_queue(queue, Discard::QueueDeleted);
            }
            for source in self.unbind_all(Destination::Exchange(id)) {
                Mark::AutoDeleteCascade.hit();
                pending.push(source);
            }
        }
    }

    /// Deletes a queue, and says how many waiting messages went with it.
    pub fn delete_queue(&mut self, id: QueueId, if_unused: bool, if_empty: bool) -> Result<u64> {
        self.finish_for(id);
        let (queue, resource) =
            (self.queues.get(id).expect("it exists"), self.topology.queue_resource(id));
        let waiting = queue.waiting_messages();
        if if_empty && waiting > 0 {
            raise!(PreconditionFailed, "{resource} not empty");
        } else if if_unused && queue.consumer_count() > 0 {
            raise!(PreconditionFailed, "{resource} in use");
        }
        self.remove_queue(id, Discard::QueueDeleted);
        Ok(waiting)
    }

    /// Deletes one of a connection's exclusive queues, and says whether it had any. `is_late` says that
    /// the connection ended in an earlier step.
    pub fn delete_exclusive_queue(&mut self, owner: ConnectionId, is_late: bool) -> bool {
        let first = self.topology.exclusive_queues(owner).next();
        let Some(id) = first.filter(|&id| !self.topology.is_in_deleted_vhost(id)) else {
            return false;
        };
        self.finish_for(id);
        if is_late {
            self.queues.change_unscheduled(id, self.log, |_, env| {
                env.trace.emit(|| QueueEvent::DeleteExclusive)
            });
        }
        self.remove_queue(id, Discard::QueueDeleted);
        true
    }

    /// Removes a consumer, and an auto-delete queue with its last one. The queue may be gone.
    pub fn remove_consumer(&mut self, id: QueueId, consumer: ConsumerId) {
        if self.topology.is_in_deleted_vhost(id) {
            return;
        }
        self.finish_for(id);
        let left = self.queues.change(id, self.log, |queue, env| {
            queue.remove_consumer(consumer, env);
            queue.consumer_count()
        });
        if left == Some(0) && self.topology.queue(id).definition.auto_delete {
            self.remove_queue(id, Discard::QueueDeleted);
        }
    }

    /// `reason` is what its messages are counted as.
    pub(in crate::engine) fn remove_queue(&mut self, id: QueueId, reason: Discard) {
        steps::count(1);
        if self.unfinished.is_locked(id) {
            self.unfinished.finish_commit(self.queues, self.log);
        }
        self.missing.add_before_change(Destination::Queue(id), self.topology, self.log);
        let (entry, is_news) = (self.topology.queue(id), !self.log.is_replaying());
        if is_news && !entry.is_delay_queue && !entry.definition.is_reply_queue() {
            let kind =
                kind_of_deletion(entry.definition.durable && entry.definition.owner.is_none());
            let count = self.queues.get(id).map_or(0, Queue::waiting_messages);
            self.note(kind, |it| describe::queue("queue.deleted", it, id).count("messages", count));
            self.queues.history.churn.deleted += 1;
        }
        let entry = self.topology.remove_queue(id);
        self.queues.remove(id, is_news.then_some(reason), self.log);
        if let Some(id) = entry.stored_id {
            self.log.append_topology(Record::DeleteQueue { id });
        }
        let sources = self.unbind_all(Destination::Queue(id));
        self.remove_exchanges(sources);
    }
}

fn kind_of_deletion(is_durable: bool) -> ChangeKind {
    if is_durable { ChangeKind::Loss } else { ChangeKind::Topology }
}
