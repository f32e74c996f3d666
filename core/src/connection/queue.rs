//! Class `queue`.

use alloc::borrow::Cow;
use alloc::boxed::Box;
use alloc::string::String;

use super::channel::Call;
use super::reply_to::PSEUDO_QUEUE;
use crate::access::Right;
use crate::exception::{Result, raise};
use crate::host::TraceEvent;
use crate::queue::QueueDefinition;
use crate::routing::Rule;
use crate::vhost::{Destination, QueueId, REPLY_PREFIX};
use crate::wire::*;

/// Names read from a file often keep their line ending, and RabbitMQ forgives that.
pub(super) fn strip_line_breaks(name: &str) -> Cow<'_, str> {
    const BREAKS: [char; 2] = ['\r', '\n'];
    if name.contains(BREAKS) { name.replace(BREAKS, "").into() } else { name.into() }
}

pub(super) fn wire_count(count: impl TryInto<u32>) -> u32 {
    count.try_into().unwrap_or(u32::MAX)
}

impl Call<'_> {
    /// An empty name stands for the queue that the channel last declared.
    fn queue_name<'a>(&'a self, name: &'a str) -> Result<Cow<'a, str>> {
        match (name, &self.channel.last_queue) {
            ("", None) => raise!(NotFound, "no previously declared queue"),
            ("", Some(last)) => Ok(Cow::Borrowed(last)),
            _ => Ok(strip_line_breaks(name)),
        }
    }

    /// The right is checked first, so that a refusal does not tell what exists.
    fn find_queue(&self, name: &str, right: Right) -> Result<Option<QueueId>> {
        let name = self.queue_name(name)?;
        self.link.grant.queue(right, &name)?;
        self.cx.vhosts.find_queue(self.link.vhost, &name, Some(self.link.id))
    }

    pub(super) fn queue_named(&self, name: &str, right: Right) -> Result<QueueId> {
        let name = self.queue_name(name)?;
        self.link.grant.queue(right, &name)?;
        self.cx.vhosts.queue_named(self.link.vhost, &name, Some(self.link.id))
    }

    pub(super) fn declare_queue(&mut self, declare: QueueDeclare) -> Result {
        let name = strip_line_breaks(declare.queue);
        if name == PSEUDO_QUEUE || name.starts_with(REPLY_PREFIX) {
            return self.declare_reply_queue(&name, declare.no_wait);
        }
        let id = if declare.passive {
            self.cx.vhosts.queue_named(self.link.vhost, &name, Some(self.link.id))?
        } else {
            if name.starts_with("amq.") {
                raise!(AccessRefused, "queue name '{name}' contains reserved prefix 'amq.*'");
            }
            let name: Box<str> =
                if name.is_empty() { self.cx.unique_name("amq.gen-").into() } else { name.into() };
            if name.starts_with("amq.gen-") {
                self.cx
                    .witness(TraceEvent::Choice { chooser: String::new(), name: (*name).into() });
            }
            self.link.grant.queue(Right::Configure, &name)?;
            if self.cx.vhosts.peek_queue(self.link.vhost, &name).is_none() {
                self.link.grant.new_queue(&name, declare.arguments)?;
            }
            let definition = QueueDefinition {
                name,
                durable: declare.durable,
                auto_delete: declare.auto_delete,
                owner: declare.exclusive.then_some(self.link.id),
                arguments: declare.arguments.to_owned(),
            };
            self.cx.vhosts.declare_queue(self.link.vhost, definition)?
        };
        self.cx.vhosts.renew_lease(id);
        let queue = self.cx.vhosts.queue(id);
        let name = queue.definition.name.clone();
        let message_count = wire_count(queue.ready_messages());
        let consumer_count = wire_count(queue.consumer_count());
        self.vouch_unless(
            declare.no_wait,
            QueueDeclareOk { queue: &name, message_count, consumer_count },
        );
        self.channel.last_queue = Some(name);
        Ok(())
    }

    /// The rule of a binding that the user may make or remove. With neither a queue name nor a key,
    /// the key is the name of the last declared queue.
    fn binding_rule(
        &self,
        exchange: &str,
        queue: &str,
        key: &[u8],
        arguments: Table,
    ) -> Result<Rule> {
        let name = self.queue_name(queue)?;
        let key = if queue.is_empty() && key.is_empty() { name.as_bytes() } else { key };
        self.check_binding(exchange, true, &name, key)?;
        Ok(Rule::new(key, arguments))
    }

    pub(super) fn bind_queue(&mut self, bind: QueueBind) -> Result {
        let rule =
            self.binding_rule(bind.exchange, bind.queue, bind.routing_key, bind.arguments)?;
        let source = self.exchange_named(bind.exchange)?;
        let queue = self.queue_named(bind.queue, Right::Write)?;
        self.cx.vhosts.bind(source, Destination::Queue(queue), &rule)?;
        self.vouch_unless(bind.no_wait, QueueBindOk {});
        Ok(())
    }

    pub(super) fn unbind_queue(&mut self, unbind: QueueUnbind) -> Result {
        let rule =
            self.binding_rule(unbind.exchange, unbind.queue, unbind.routing_key, unbind.arguments)?;
        let ends =
            (self.find_exchange(unbind.exchange)?, self.find_queue(unbind.queue, Right::Write)?);
        if let (Some(source), Some(queue)) = ends {
            self.cx.vhosts.unbind(source, Destination::Queue(queue), &rule);
        }
        self.vouch_unless(false, QueueUnbindOk {});
        Ok(())
    }

    pub(super) fn purge_queue(&mut self, purge: QueuePurge) -> Result {
        let id = self.queue_named(purge.queue, Right::Read)?;
        let message_count = wire_count(self.cx.vhosts.purge(id));
        self.vouch_unless(purge.no_wait, QueuePurgeOk { message_count });
        Ok(())
    }

    pub(super) fn delete_queue(&mut self, delete: QueueDelete) -> Result {
        let count = match self.find_queue(delete.queue, Right::Configure)? {
            Some(id) => self.cx.vhosts.delete_queue(id, delete.if_unused, delete.if_empty)?,
            None => 0,
        };
        self.vouch_unless(delete.no_wait, QueueDeleteOk { message_count: wire_count(count) });
        Ok(())
    }
}
