//! Finding, adding and removing the entries of queues.

use alloc::boxed::Box;
use alloc::vec::Vec;

use super::entries::QueueEntry;
use super::entries::Tracing;
use super::policies::Target;
use super::queue_definition::{QueueDefinition, REPLY_PREFIX};
use super::resource::Resource;
use super::vhost::Vhost;
use super::{Topology, check_room};
use crate::access::Principal;
use crate::exception::{Exception, ReplyCode, Result, raise};
use crate::hash;
use crate::host::ConnectionId;
use crate::ids::{Destination, QueueId, VhostId};
use crate::queue::Features;

impl Topology {
    pub fn queue(&self, id: QueueId) -> &QueueEntry {
        &self.queues[id]
    }

    pub fn has_queue(&self, id: QueueId) -> bool {
        self.queues.contains_key(id)
    }

    /// Those of all vhosts, hidden ones included.
    pub fn queues(&self) -> impl Iterator<Item = (QueueId, &QueueEntry)> {
        self.queues.iter()
    }

    /// Those that clients can name, in an order that no hash decides.
    pub fn queues_in(&self, vhost: VhostId) -> Vec<QueueId> {
        let Vhost { queues, reply_queues, .. } = &self.vhosts[vhost];
        let named = queues
            .iter()
            .filter(|(name, _)| *reply_queues == 0 || !name.starts_with(REPLY_PREFIX.as_bytes()));
        let mut ids: Vec<_> = named.map(|(_, &id)| id).collect();
        ids.sort_unstable();
        ids
    }

    /// The exchanges and queues of a vhost that clients can name.
    pub fn named_in(&self, vhost: VhostId) -> impl Iterator<Item = Destination> {
        let exchanges = self.exchanges.iter().filter(move |(_, it)| it.vhost == vhost);
        let has_replies = self.vhosts[vhost].reply_queues > 0;
        let queues = self.queues.iter().filter(move |(_, it)| {
            it.vhost == vhost
                && !it.is_delay_queue
                && !(has_replies && it.definition.is_reply_queue())
        });
        let exchanges = exchanges.map(|(id, _)| Destination::Exchange(id));
        exchanges.chain(queues.map(|(id, _)| Destination::Queue(id)))
    }

    pub fn queue_ids(&self) -> impl Iterator<Item = QueueId> {
        self.queues.keys()
    }

    /// The hidden queue of a delayed exchange goes by that exchange's policies.
    pub fn queue_tracing(&self, id: QueueId) -> Tracing {
        let QueueEntry { vhost, definition, queue_type, is_delay_queue, .. } = &self.queues[id];
        let target = if *is_delay_queue { Target::Exchange } else { Target::Queue(*queue_type) };
        self.vhosts[*vhost].tracing(target, &definition.name)
    }

    pub fn is_in_deleted_vhost(&self, id: QueueId) -> bool {
        self.queues.get(id).is_some_and(|it| self.vhosts[it.vhost].is_deleted)
    }

    pub fn exclusive_queues(&self, owner: ConnectionId) -> impl Iterator<Item = QueueId> {
        self.exclusive_queues.all(owner)
    }

    pub fn queue_resource(&self, id: QueueId) -> Resource<'_> {
        let queue = &self.queues[id];
        self.vhosts[queue.vhost].resource("queue", &queue.definition.name)
    }

    /// The name that a consumer's queue is shown by, if it still exists.
    pub fn shown_queue_name(&self, id: QueueId) -> Option<&str> {
        let it = &self.queues.get(id)?.definition;
        Some(if it.is_reply_queue() { REPLY_PREFIX.trim_end_matches('.') } else { &it.name })
    }

    /// The queue that the default exchange routes `name` to, which may be behind direct reply-to.
    pub fn queue_at(&self, vhost: VhostId, name: &str) -> Option<QueueId> {
        self.vhosts[vhost].queues.get(name.as_bytes()).copied()
    }

    /// The queue that clients call `name`, whoever owns it.
    pub fn find_any_queue(&self, vhost: VhostId, name: &str) -> Option<QueueId> {
        self.queue_at(vhost, name).filter(|_| !name.starts_with(REPLY_PREFIX))
    }

    /// The queue called `name`, if there is one, unless it belongs to another connection.
    pub fn find_queue(&self, principal: &Principal, name: &str) -> Result<Option<QueueId>> {
        let Some(id) = self.find_any_queue(principal.vhost, name) else { return Ok(None) };
        let owner = self.queues[id].definition.owner;
        if owner.is_some() && owner != principal.connection {
            return Err(self.locked(id));
        }
        Ok(Some(id))
    }

    pub fn queue_named(&self, principal: &Principal, name: &str) -> Result<QueueId> {
        self.find_queue(principal, name)?.ok_or_else(|| self.no_queue(principal.vhost, name))
    }

    pub fn no_queue(&self, vhost: VhostId, name: &str) -> Exception {
        ReplyCode::NotFound
            .because(format_args!("no {}", self.vhosts[vhost].resource("queue", name)))
    }

    fn locked(&self, id: QueueId) -> Exception {
        ReplyCode::ResourceLocked.because(format_args!(
            "cannot obtain exclusive access to locked {}. It could be originally declared on \
             another connection or the exclusive property value does not match that of the \
             original declaration.",
            self.queue_resource(id)
        ))
    }

    /// Checks a request's declaration, also against the queue that has its name already. Returns
    /// what its own arguments ask for.
    pub fn check_queue(&self, id: VhostId, new: &QueueDefinition) -> Result<Option<Box<Features>>> {
        let vhost = &self.vhosts[id];
        let subject = vhost.resource("queue", &new.name);
        new.check(subject, vhost.rules)?;
        let features = vhost.own_features(new)?;
        if let Some(id) = self.queue_at(id, &new.name) {
            let old = &self.queues[id];
            if new.owner != old.definition.owner {
                return Err(self.locked(id));
            }
            new.check_equivalent(
                Features::queue_type_of(&features),
                (&old.definition, old.queue_type),
                subject,
            )?;
        }
        Ok(features)
    }

    /// Refuses a new queue that is one too many. `vhost_limit` is set if the vhost has reached one.
    pub fn check_room_for_queue(
        &self,
        id: VhostId,
        new: &QueueDefinition,
        vhost_limit: Option<usize>,
    ) -> Result {
        let (vhost, queue) = (&self.vhosts[id], &new.name);
        if let Some(limit) = vhost_limit.filter(|_| !new.is_reply_queue()) {
            raise!(
                PreconditionFailed,
                "cannot declare queue '{queue}': queue limit in vhost '{}' ({limit}) is reached",
                vhost.name
            );
        }
        check_room("queues", self.queues.len(), self.limits.queues)?;
        vhost.check_name(true, queue)
    }

    pub fn add_queue(&mut self, entry: QueueEntry) -> QueueId {
        let id = self.queues.insert(entry);
        let QueueEntry { vhost, definition, is_delay_queue, .. } = &self.queues[id];
        if !is_delay_queue {
            let vhost = &mut self.vhosts[*vhost];
            vhost.reply_queues += usize::from(definition.is_reply_queue());
            vhost.queues.insert(definition.name.as_bytes().into(), id);
            self.news.extend(vhost.news_of(true, &definition.name));
        }
        if let Some(owner) = definition.owner {
            self.exclusive_queues.insert(owner, id);
        }
        id
    }

    /// The bindings to it stay, for `unbind_all`.
    pub fn remove_queue(&mut self, id: QueueId) -> QueueEntry {
        let entry = self.queues.remove(id).expect("the queue exists");
        let QueueEntry { vhost, definition, is_delay_queue, .. } = &entry;
        if !is_delay_queue {
            let vhost = &mut self.vhosts[*vhost];
            vhost.reply_queues -= usize::from(definition.is_reply_queue());
            vhost.queues.remove(definition.name.as_bytes());
            hash::shrink(&mut vhost.queues);
            self.news.extend(vhost.news_of(true, &definition.name));
        }
        if let Some(owner) = definition.owner {
            self.exclusive_queues.remove(owner, id);
        }
        entry
    }
}
