//! Direct reply-to. Behind the pseudo-queue stands a real one that clients cannot name, and that
//! goes with its consumer.

use alloc::format;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::channel::Call;
use crate::exception::{Result, raise};
use crate::host::TraceEvent;
use crate::marks::Mark;
use crate::message::Message;
use crate::queue::QueueDefinition;
use crate::vhost::{QueueId, REPLY_PREFIX};
use crate::wire::{BasicConsume, OwnedTable, QueueDeclareOk};

pub(super) const PSEUDO_QUEUE: &str = "amq.rabbitmq.reply-to";

/// Two times 16 bytes in base64, and a dot between them.
const ADDRESS_BYTES: usize = 2 * 24 + 1;

/// As in RabbitMQ, such a message is not returned if its caller has gone. Several clients would
/// raise an error in the server that sent it.
pub(super) fn is_direct_reply(message: Message) -> bool {
    let address = message.routing_key().strip_prefix(REPLY_PREFIX.as_bytes());
    message.exchange().is_empty() && address.is_some_and(|it| it.len() == ADDRESS_BYTES)
}

impl Call<'_> {
    /// Makes the queue for a consumer of the pseudo-queue.
    pub(super) fn open_reply_queue(&mut self, consume: BasicConsume) -> Result<QueueId> {
        if self.channel.reply_queue.is_some() {
            raise!(PreconditionFailed, "reply consumer already set");
        } else if !consume.no_ack {
            raise!(PreconditionFailed, "reply consumer cannot acknowledge");
        }
        self.link.check_admission(self.cx)?;
        // Clients recognise an address by the shape that RabbitMQ gives it.
        let [first, second] = [(); 2].map(|()| STANDARD.encode(self.cx.random_bytes()));
        let definition = QueueDefinition {
            name: format!("{REPLY_PREFIX}{first}.{second}").into(),
            durable: false,
            auto_delete: true,
            owner: None,
            arguments: OwnedTable::new(),
        };
        self.cx.witnesses.tell(&mut self.cx.actions, || TraceEvent::Choice {
            chooser: PSEUDO_QUEUE.into(),
            name: (*definition.name).into(),
        });
        let id = self.cx.vhosts.declare_queue(self.link.vhost, definition)?;
        Mark::ReplyQueueOpened.hit();
        Ok(*self.channel.reply_queue.insert(id))
    }

    /// Answers a declare of the pseudo-queue or of a reply address, which is how a server asks
    /// whether its client is still there.
    pub(super) fn declare_reply_queue(&mut self, queue: &str, no_wait: bool) -> Result {
        if queue != PSEUDO_QUEUE {
            self.cx.vhosts.check_reply_queue(self.link.vhost, queue)?;
        }
        self.reply_unless(no_wait, QueueDeclareOk { queue, message_count: 0, consumer_count: 1 });
        Ok(())
    }
}
