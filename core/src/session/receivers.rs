//! The way from a queue to the sessions of its consumers.

use super::consumers::{Consumers, OutputLimit};
use super::table::SessionTable;
use crate::host::manage::Party;
use crate::host::{Config, TraceEvent};
use crate::ids::ConsumerId;
use crate::memory::Meter;
use crate::queue::{AckMode, Delivery, Receivers};
use crate::trace::Trace;

/// Once the buffers of all sessions take this share of the memory limit, each gets an equal part of it.
const BUFFER_SHARE_DIVISOR: usize = 8;

pub(super) struct SessionReceivers<'a> {
    pub table: &'a mut SessionTable,
    pub consumers: &'a mut Consumers,
    pub config: &'a Config,
    pub meter: &'a Meter,
    pub buffers: &'a Meter,
    pub now_ms: u64,
    pub trace: &'a Trace,
}

impl Receivers for SessionReceivers<'_> {
    #[inline]
    fn has_room(&mut self, id: ConsumerId, is_ranked: bool) -> bool {
        let Config { memory_limit_bytes, output_high_water_bytes, .. } = *self.config;
        let share_bytes = memory_limit_bytes / BUFFER_SHARE_DIVISOR;
        let limit = OutputLimit {
            high_water_bytes: match self.buffers.used_bytes() > share_bytes {
                true => output_high_water_bytes.min(share_bytes / self.table.len()),
                false => output_high_water_bytes,
            },
            is_memory_short: self.meter.used_bytes() > memory_limit_bytes,
        };
        let session = self.table.session_mut(self.consumers[id].session);
        session.has_room(id, is_ranked, self.consumers, limit)
    }

    #[inline]
    fn deliver(&mut self, id: ConsumerId, delivery: Delivery) -> AckMode {
        let consumer = &mut self.consumers[id];
        let peer = self.table.touch(consumer.session);
        self.trace.emit(|| TraceEvent::Delivery(peer.connection));
        let ack_mode = peer.session.deliver(id, consumer, delivery, self.now_ms);
        peer.charge_buffers();
        if ack_mode == AckMode::Manual {
            self.consumers.add_unacked();
        }
        ack_mode
    }

    fn describe(&self, id: ConsumerId) -> (Party, &str) {
        let consumer = &self.consumers[id];
        let login = self.table.session(consumer.session).login();
        (Party::Client(login.client(consumer.channel)), &consumer.tag)
    }
}
