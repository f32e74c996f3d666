//! Class `queue`.

use alloc::borrow::Cow;
use alloc::boxed::Box;

use super::{ChannelContext, strip_line_breaks, wire_count};
use crate::access::Right;
use crate::exception::{Result, raise};
use crate::host::{Chooser, TraceEvent};
use crate::ids::{Destination, QueueId};
use crate::routing::Rule;
use crate::session::amqp::reply_to::PSEUDO_QUEUE;
use crate::topology::{QueueDefinition, REPLY_PREFIX};
use crate::wire::*;

impl ChannelContext<'_> {
    /// An empty name stands for the queue that the channel last declared.
    fn queue_name<'a>(&'a self, name: &'a str) -> Result<Cow<'a, str>> {
        match (name, &self.channel.last_queue) {
            ("", None) => raise!(NotFound, "no previously declared queue"),
            ("", Some(last)) => Ok(Cow::Borrowed(last)),
            _ => Ok(strip_line_breaks(name)),
        }
    }

    /// Whatever the user's rights are.
    pub(super) fn queue_meant_by(&self, name: &str) -> Option<QueueId> {
        self.cx.engine.topology().queue_at(self.state.principal.vhost, &self.queue_name(name).ok()?)
    }

    /// The right is checked first, so that a refusal does not tell what exists.
    fn find_queue(&self, name: &str, right: Right) -> Result<Option<QueueId>> {
        let name = self.queue_name(name)?;
        self.state.principal.grant.queue(right, &name)?;
        self.cx.engine.topology().find_queue(&self.state.principal, &name)
    }

    pub(super) fn queue_named(&self, name: &str, right: Right) -> Result<QueueId> {
        let name = self.queue_name(name)?;
        self.state.principal.grant.queue(right, &name)?;
        let topology = self.cx.engine.topology();
        let id = topology.queue_named(&self.state.principal, &name)?;
        // Devices share the right to such queues, and only their topic permissions keep them apart.
        if right == Right::Read && topology.queue(id).definition.is_of_session() {
            raise!(ResourceLocked, "{} belongs to an MQTT session", topology.queue_resource(id));
        }
        Ok(id)
    }

    pub(super) fn declare_queue(&mut self, declare: QueueDeclare) -> Result {
        let name = strip_line_breaks(declare.queue);
        if name == PSEUDO_QUEUE || name.starts_with(REPLY_PREFIX) {
            return self.declare_reply_queue(&name, declare.no_wait);
        }
        let id = if declare.passive {
            self.cx.engine.topology().queue_named(&self.state.principal, &name)?
        } else {
            if name.starts_with("amq.") {
                raise!(AccessRefused, "queue name '{name}' contains reserved prefix 'amq.*'");
            }
            let name: Box<str> = if name.is_empty() {
                self.cx.random.unique_name("amq.gen-").into()
            } else {
                name.into()
            };
            if name.starts_with("amq.gen-") {
                self.cx.trace.emit(|| TraceEvent::Choice {
                    chooser: Chooser::QueueName,
                    name: (*name).into(),
                });
            }
            let definition = QueueDefinition {
                name,
                durable: declare.durable,
                auto_delete: declare.auto_delete,
                owner: declare.exclusive.then_some(self.state.id),
                arguments: declare.arguments.to_owned(),
            };
            self.cx.engine.edit().declare_queue(&self.state.principal, definition)?
        };
        self.cx.engine.renew_lease(id);
        let queue = self.cx.engine.queue(id);
        let name = self.cx.engine.topology().queue(id).definition.name.clone();
        let message_count = wire_count(queue.ready_messages());
        let consumer_count = wire_count(queue.consumer_count());
        self.reply_about_topology(
            declare.no_wait,
            QueueDeclareOk { queue: &name, message_count, consumer_count },
        );
        self.channel.last_queue = Some(name);
        Ok(())
    }

    /// Answers a declare of the pseudo-queue or of a reply address, which is how a server asks
    /// whether its client is still there.
    fn declare_reply_queue(&mut self, queue: &str, no_wait: bool) -> Result {
        let (topology, vhost) = (self.cx.engine.topology(), self.state.principal.vhost);
        if queue != PSEUDO_QUEUE && topology.queue_at(vhost, queue).is_none() {
            return Err(topology.no_queue(vhost, queue));
        }
        self.reply_unless(no_wait, QueueDeclareOk { queue, message_count: 0, consumer_count: 1 });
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
        self.cx.engine.edit().bind(source, Destination::Queue(queue), &rule)?;
        self.reply_about_topology(bind.no_wait, QueueBindOk {});
        Ok(())
    }

    pub(super) fn unbind_queue(&mut self, unbind: QueueUnbind) -> Result {
        let rule =
            self.binding_rule(unbind.exchange, unbind.queue, unbind.routing_key, unbind.arguments)?;
        let ends =
            (self.find_exchange(unbind.exchange)?, self.find_queue(unbind.queue, Right::Write)?);
        if let (Some(source), Some(queue)) = ends {
            self.cx.engine.edit().unbind(source, Destination::Queue(queue), &rule);
        }
        self.reply_about_topology(false, QueueUnbindOk {});
        Ok(())
    }

    pub(super) fn purge_queue(&mut self, purge: QueuePurge) -> Result {
        let id = self.queue_named(purge.queue, Right::Read)?;
        self.cx.engine.check_not_stream(id, "queue.purge")?;
        let message_count = wire_count(self.cx.engine.purge(id));
        self.reply_about_topology(purge.no_wait, QueuePurgeOk { message_count });
        Ok(())
    }

    pub(super) fn delete_queue(&mut self, delete: QueueDelete) -> Result {
        let count = match self.find_queue(delete.queue, Right::Configure)? {
            Some(id) => {
                self.cx.engine.edit().delete_queue(id, delete.if_unused, delete.if_empty)?
            }
            None => 0,
        };
        self.reply_about_topology(
            delete.no_wait,
            QueueDeleteOk { message_count: wire_count(count) },
        );
        Ok(())
    }
}
