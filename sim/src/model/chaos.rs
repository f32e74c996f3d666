//! The faults that a broker commits on purpose. Its log says when, and the model says to what effect.

use leveret_core::manage::Fault;

use super::{ChannelId, ConsumerId, MessageId, Mode, Model, QueueId};

/// How long a publisher is blocked, or a confirm is late.
pub(crate) const HOLD_MS: u64 = 250;

/// The last fault that struck a connection, and when.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Strike {
    pub fault: Fault,
    pub at_ms: u64,
    /// The message, if it struck a publish.
    pub message: MessageId,
}

impl Strike {
    pub fn cuts(self) -> bool {
        use Fault::*;
        matches!(
            self.fault,
            DropBeforePublish | DropBeforeConfirm | DropAfterConfirm | Redeliver | Crash
        )
    }

    /// Whether it still keeps the connection waiting.
    pub fn holds_at(self, now_ms: u64) -> bool {
        matches!(self.fault, Fault::Block | Fault::DelayConfirm) && now_ms < self.at_ms + HOLD_MS
    }
}

/// A publish or an ack, at which chaos may strike.
#[derive(Debug)]
pub(crate) struct Chance {
    pub channel: ChannelId,
    pub is_ack: bool,
    pub queues: Vec<String>,
    pub possible: Vec<Fault>,
    /// What did strike: at which queue, and at which count.
    pub fault: Option<(Fault, String, u64)>,
}

impl Model<'_> {
    pub(super) fn tempt_publish(
        &mut self,
        channel: ChannelId,
        queues: &[QueueId],
    ) -> Option<Fault> {
        use Fault::*;
        let (confirms, has_storage) =
            (self.channels[channel].mode == Mode::Confirm, self.recording.config.storage.is_some());
        self.tempt(channel, false, queues, |fault| match fault {
            DropBeforePublish | DropBeforeConfirm | Block => true,
            DropAfterConfirm | Nack | DelayConfirm => confirms,
            Crash => has_storage,
            Redeliver | CancelConsumer => false,
        })
    }

    /// Says whether the ack is lost.
    pub(super) fn tempt_ack(
        &mut self,
        channel: ChannelId,
        queue: QueueId,
        consumer: Option<ConsumerId>,
    ) -> bool {
        let wants_cancels = self.connections[self.channels[channel].conn].wants_cancels;
        let consumer = consumer.filter(|&id| wants_cancels && self.is_consuming(id));
        let is_possible =
            |it| it == Fault::Redeliver || it == Fault::CancelConsumer && consumer.is_some();
        let queues = Some(queue).filter(|&id| !self.queues[id].deleted);
        let fault = self.tempt(channel, true, queues.as_slice(), is_possible);
        if let (Some(Fault::CancelConsumer), Some(consumer)) = (fault, consumer) {
            self.dismiss(consumer);
        }
        fault == Some(Fault::Redeliver)
    }

    fn tempt(
        &mut self,
        channel: ChannelId,
        is_ack: bool,
        queues: &[QueueId],
        is_possible: impl Fn(Fault) -> bool,
    ) -> Option<Fault> {
        let config = &self.recording.config;
        if queues.is_empty() || config.chaos.is_none() && !config.test_controls {
            return None;
        }
        let queues = queues.iter().map(|&id| self.queues[id].title().into()).collect();
        let possible = Fault::ALL.into_iter().filter(|&it| is_possible(it)).collect();
        let fault = self.fault.take();
        let chance = self.chance.insert(Chance { channel, is_ack, queues, possible, fault });
        let fault = chance.fault.as_ref()?.0;
        self.connections[self.channels[channel].conn].strike =
            Some(Strike { fault, at_ms: self.now_ms, message: self.messages.len() });
        Some(fault)
    }

    /// Cancels a consumer that has not asked for it.
    pub(super) fn dismiss(&mut self, id: ConsumerId) {
        self.remove_consumer(id);
        self.channels[self.consumers[id].channel].orphans.push(id);
    }

    /// Whether chaos keeps some connection waiting, so that the broker has not done all it will.
    pub fn is_held_up(&self) -> bool {
        self.open_connections().any(|it| it.strike.is_some_and(|it| it.holds_at(self.now_ms)))
    }
}
