//! Deleting queues, exchanges and bindings, and then what is auto-deleted with them.
//!
//! A replay deletes nothing of its own accord: what was auto-deleted has a record.

use alloc::vec;
use alloc::vec::Vec;

use super::Editor;
use crate::access::{Principal, Right};
use crate::engine::records;
use crate::exception::{Result, raise};
use crate::host::ConnectionId;
use crate::host::manage::Discard;
use crate::ids::{ConsumerId, Destination, ExchangeId, QueueId};
use crate::marks::Mark;
use crate::routing::Rule;
use crate::store::Record;
use crate::topology::not_default;

impl Editor<'_> {
    pub fn unbind(&mut self, source: ExchangeId, destination: Destination, rule: &Rule) {
        if !self.topology.unbind(source, destination, rule) {
            return;
        }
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
            let exchange = self.topology.remove_exchange(id);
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

    pub fn delete_exclusive_queues(&mut self, owner: ConnectionId) {
        while let Some(id) = self.topology.first_exclusive_queue(owner) {
            self.remove_queue(id, Discard::QueueDeleted);
        }
    }

    /// Removes a consumer, and an auto-delete queue with its last one. The queue may be gone.
    pub fn remove_consumer(&mut self, id: QueueId, consumer: ConsumerId) {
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
        let (entry, is_news) = (self.topology.remove_queue(id), !self.log.is_replaying());
        self.queues.remove(id, is_news.then_some(reason));
        let is_visible = !entry.is_delay_queue && !entry.definition.is_reply_queue();
        self.queues.history.churn.deleted += u64::from(is_news && is_visible);
        if let Some(id) = entry.stored_id {
            self.log.append_topology(Record::DeleteQueue { id });
        }
        let sources = self.unbind_all(Destination::Queue(id));
        self.remove_exchanges(sources);
    }
}
