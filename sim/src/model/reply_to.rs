//! Direct reply-to, as a queue that belongs to one consumer and that only publishers can name.

use super::code::*;
use super::{ChannelId, Model, Owed, Queue, QueueId, Reply, Ruling, require};

/// The pseudo-queue. Every reply address starts with it too.
pub(crate) const REPLY_TO: &str = "amq.rabbitmq.reply-to";

pub(super) fn is_address(name: &str) -> bool {
    name.strip_prefix(REPLY_TO).is_some_and(|rest| rest.starts_with('.'))
}

/// Two parts in padded base64, which clients match on.
fn has_usual_shape(address: &str) -> bool {
    let parts: Vec<_> = address[REPLY_TO.len() + 1..].split('.').collect();
    let is_digit = |it: char| it.is_ascii_alphanumeric() || "+/".contains(it);
    let is_base64 = |it: &&str| it.len() % 4 == 0 && it.trim_end_matches('=').chars().all(is_digit);
    parts.len() == 2 && parts.iter().all(is_base64)
}

impl<'a> Model<'a> {
    pub(super) fn reply_queue(&self, id: ChannelId) -> Option<&Queue<'a>> {
        let consumers = self.channels[id].consumers.values();
        consumers.map(|&it| &self.queues[self.consumers[it].queue]).find(|it| is_address(&it.name))
    }

    /// Whether it goes to an address that was ever given out. It never comes back to its publisher.
    pub(super) fn is_direct_reply(&self, exchange: &[u8], key: &[u8]) -> bool {
        exchange.is_empty()
            && key.starts_with(REPLY_TO.as_bytes())
            && self.queues.iter().any(|it| it.name.as_bytes() == key)
    }

    pub(super) fn open_reply_queue(&mut self, id: ChannelId, no_ack: bool) -> Ruling<QueueId> {
        require(no_ack, PRECONDITION_FAILED, "direct replies are not acknowledged")?;
        let is_first = self.reply_queue(id).is_none();
        require(is_first, PRECONDITION_FAILED, "the channel consumes direct replies already")?;
        self.require_admission(id)?;
        self.require_room_for_queue()?;
        let is_new = |name: &&str| self.queues.iter().all(|queue| queue.name != *name);
        let address =
            self.choice(REPLY_TO).filter(|it| is_address(it) && has_usual_shape(it)).filter(is_new);
        let name = address.map_or_else(|| format!("{REPLY_TO}.(a new address)"), String::from);
        let mut queue = Queue::new(self.vhost_name(id), name.into());
        queue.auto_delete = true;
        Ok(self.add_queue(queue))
    }

    /// A declare asks whether the client behind an address is still there.
    pub(super) fn declare_reply_queue(
        &self,
        id: ChannelId,
        name: &str,
        no_wait: bool,
    ) -> Ruling<Owed<'a>> {
        let exists = name == REPLY_TO || self.vhosts[self.vhost_name(id)].queues.contains_key(name);
        require(exists, NOT_FOUND, "nobody has that reply address")?;
        let (subject, messages, consumers) = (Some(name.to_owned().into()), Some(0), Some(1));
        Reply { method: "queue.declare-ok", subject, messages, consumers }.unless(no_wait)
    }
}
