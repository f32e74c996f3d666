//! All connections, their timers, and the way from a queue to its consumers.

use alloc::collections::{BTreeMap, VecDeque};
use alloc::string::ToString;
use alloc::vec::Vec;
use core::net::SocketAddr;

use slotmap::{SecondaryMap, SlotMap};

use super::consumer::{Consumer, UnackedShare};
use super::context::Witnesses;
use super::gate::PATIENCE_MS;
use super::{Connection, ConnectionKey, Context, Phase};
use crate::exception::ReplyCode;
use crate::host::{Action, CloseReason, Config, ConnectionId, Shortage, TraceEvent, Usage};
use crate::marks::Mark;
use crate::memory::Meter;
use crate::queue::{ConsumerId, Delivery, Env, Handover, Outlets};
use crate::time::Timers;
use crate::wire::{ConnectionBlocked, MethodId};

#[derive(Debug, Default)]
pub(crate) struct Connections {
    slots: SlotMap<ConnectionKey, Connection>,
    keys: BTreeMap<ConnectionId, ConnectionKey>,
    timers: Timers<ConnectionKey>,
    /// The connections that the current input has changed, as a list and as a set.
    touched: Vec<ConnectionKey>,
    is_touched: SecondaryMap<ConnectionKey, ()>,
    /// Connections on which the broker has closed something, and that may have been stalled.
    pub failed: Vec<ConnectionKey>,
}

impl Connections {
    pub fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    pub fn count(&self, usage: &mut Usage) {
        usage.connections = self.slots.len();
        usage.timers += self.timers.len();
    }

    pub fn key(&self, id: ConnectionId) -> Option<ConnectionKey> {
        self.keys.get(&id).copied()
    }

    pub fn contains(&self, key: ConnectionKey) -> bool {
        self.slots.contains_key(key)
    }

    pub fn keys(&self) -> Vec<ConnectionKey> {
        self.keys.values().copied().collect()
    }

    pub fn get(&self, id: ConnectionId) -> Option<&Connection> {
        self.key(id).map(|key| &self.slots[key])
    }

    /// The connection, if it has opened a vhost and is not closing.
    pub fn open_one(&self, key: ConnectionKey) -> Option<&Connection> {
        self.slots.get(key).filter(|it| it.is_open())
    }

    /// Closes connections for an operator, whether or not their handshakes are complete.
    pub fn close_where(
        &mut self,
        is_chosen: impl Fn(&Connection) -> bool,
        reason: &str,
        cx: &mut Context,
    ) {
        for key in self.keys() {
            if is_chosen(&self.slots[key]) {
                self.close(key, reason, cx);
            }
        }
    }

    pub fn close(&mut self, key: ConnectionKey, reason: &str, cx: &mut Context) {
        self.touch(key).force_close(reason, cx);
        self.failed.push(key);
    }

    /// Makes a change of permissions hold for each connection's next frame and next delivery.
    pub fn renew_grants(&mut self, cx: &mut Context) {
        for key in self.keys() {
            if self.slots[key].is_open() && self.touch(key).renew_grant(cx) {
                self.failed.push(key);
            }
        }
    }

    /// A connection to change. The next [`report`](Self::report) looks at it.
    #[inline]
    pub fn touch(&mut self, key: ConnectionKey) -> &mut Connection {
        if !self.is_touched.contains_key(key) {
            self.is_touched.insert(key, ());
            self.touched.push(key);
        }
        &mut self.slots[key]
    }

    pub fn open(&mut self, id: ConnectionId, peer: SocketAddr, cx: &Context) -> &mut Connection {
        let key = self.slots.insert_with_key(|key| Connection::new(key, id, peer, cx));
        assert!(self.keys.insert(id, key).is_none(), "the host used {id:?} twice");
        self.touch(key)
    }

    pub fn lose(&mut self, key: ConnectionKey, cx: &mut Context) {
        let connection = &mut self.slots[key];
        connection.witness_unwritten(cx);
        connection.end(CloseReason::Lost, Phase::Dead, cx);
        self.remove(key);
    }

    fn remove(&mut self, key: ConnectionKey) -> ConnectionId {
        let mut connection = self.slots.remove(key).expect("the connection exists");
        self.timers.clear(key, &mut connection.alarm);
        self.keys.remove(&connection.link.id);
        connection.link.id
    }

    pub fn deadline_ms(&self, cx: &Context) -> Option<u64> {
        self.timers.next_ms().into_iter().chain(cx.gate.review_ms).min()
    }

    pub fn handle_timers(&mut self, cx: &mut Context) {
        while let Some(key) = self.timers.due(cx.now.monotonic_ms) {
            self.timers.clear(key, &mut self.slots[key].alarm);
            self.touch(key).handle_timer(cx);
            if self.slots[key].handle_ack_timer(cx) || self.slots[key].link.strike.is_some() {
                self.failed.push(key);
            }
        }
    }

    /// Cancels the consumers of deleted queues, then delivers at most `budget` messages.
    pub fn pump(&mut self, budget: &mut usize, cx: &mut Context) {
        while let Some(id) = cx.vhosts.pop_orphan() {
            if cx.consumers.contains_key(id) {
                Mark::ConsumerOrphaned.hit();
                self.cancel(id, cx);
            }
        }
        let mut outlets = Recipients {
            connections: self,
            consumers: &mut cx.consumers,
            config: &cx.config,
            meter: &cx.meter,
            now_ms: cx.now.monotonic_ms,
            unacked: &mut cx.unacked,
            witnesses: cx.witnesses,
            actions: &mut cx.actions,
        };
        cx.vhosts.pump(&mut outlets, budget);
        cx.vhosts.testify(&mut cx.actions);
    }

    /// Cancels a consumer that has not asked for it.
    pub fn cancel(&mut self, id: ConsumerId, cx: &mut Context) {
        let consumer = &cx.consumers[id];
        let Connection { link, channels, .. } = self.touch(consumer.connection);
        channels.get_mut(&consumer.channel).expect(HAS_CHANNEL).dismiss(id, link, cx);
    }

    /// Tells the publishers that wait, and the log, what they wait for.
    pub fn review_gate(&mut self, cx: &mut Context) {
        let mut worst = None;
        let mut is_silent = false;
        for (key, size_bytes) in cx.gate.waiting() {
            let Some(shortage) = cx.shortage(size_bytes) else {
                is_silent = true;
                continue;
            };
            worst = Some(shortage);
            let connection = &self.slots[key];
            if connection.link.capabilities.connection_blocked && !connection.is_told_blocked {
                let connection = self.touch(key);
                connection.is_told_blocked = true;
                connection.link.send(0, ConnectionBlocked { reason: &shortage.to_string() });
            }
        }
        cx.announce(worst);
        if let (Some(Shortage::Disk), Some(store)) = (worst, cx.vhosts.store_mut()) {
            store.watch_space();
        }
        let is_hoarded = worst == Some(Shortage::Memory)
            && cx.reserved.used_bytes() > cx.config.memory_limit_bytes / 4;
        let now_ms = cx.now.monotonic_ms;
        if cx.gate.review_ms.take_if(|review_ms| *review_ms <= now_ms).is_some() && is_hoarded {
            self.close_hoarders(cx);
        }
        cx.gate.review_ms =
            (is_silent || is_hoarded).then(|| cx.gate.review_ms.unwrap_or(now_ms + PATIENCE_MS));
    }

    /// Frees memory that paging cannot: messages and transactions that their clients do not finish.
    fn close_hoarders(&mut self, cx: &mut Context) {
        let timeout_ms = cx.config.reservation_timeout_ms;
        for key in self.keys() {
            let link = &self.slots[key].link;
            if link.reserved.used_bytes() > 0
                && cx.now.monotonic_ms - link.reserved_ms >= timeout_ms
            {
                Mark::ReservationTimedOut.hit();
                let exception = ReplyCode::ResourceError.because(format_args!("a message or transaction was left unfinished for {timeout_ms} ms at the memory limit"));
                self.touch(key).fail(exception, MethodId::default(), cx);
                self.failed.push(key);
            }
        }
    }

    /// Turns the state of each touched connection into actions and timers.
    pub fn report(&mut self, cx: &mut Context) {
        for index in 0..self.touched.len() {
            let key = self.touched[index];
            self.is_touched.remove(key);
            let Some(connection) = self.slots.get_mut(key) else { continue };
            if connection.is_finished() {
                cx.actions.push_back(Action::Close(self.remove(key)));
                continue;
            }
            connection.report(cx);
            match connection.deadline_ms() {
                Some(deadline_ms) => self.timers.ring_by(key, &mut connection.alarm, deadline_ms),
                None => self.timers.clear(key, &mut connection.alarm),
            }
        }
        self.touched.clear();
    }
}

/// Beyond the memory limit, thousands of clients that do not read get one message each. But each
/// write wakes all of a connection's consumers, so one with many gets this much for each other one.
const SHORT_BYTES_PER_CONSUMER: usize = 128;

const HAS_CHANNEL: &str = "a consumer ends with its channel";

struct Recipients<'a> {
    connections: &'a mut Connections,
    consumers: &'a mut SlotMap<ConsumerId, Consumer>,
    config: &'a Config,
    meter: &'a Meter,
    now_ms: u64,
    unacked: &'a mut UnackedShare,
    witnesses: Witnesses,
    actions: &'a mut VecDeque<Action>,
}

impl Outlets for Recipients<'_> {
    #[inline]
    fn hear(&mut self, env: &mut Env) {
        env.testify(self.actions);
    }

    #[inline]
    fn has_room(&mut self, id: ConsumerId) -> bool {
        let consumer = &mut self.consumers[id];
        let Connection { link, channels, .. } = &mut self.connections.slots[consumer.connection];
        let channel = channels.get_mut(&consumer.channel).expect(HAS_CHANNEL);
        let mut high_water_bytes = self.config.output_high_water_bytes;
        if self.meter.used_bytes() > self.config.memory_limit_bytes {
            high_water_bytes =
                high_water_bytes.min(link.woken.saturating_sub(1) * SHORT_BYTES_PER_CONSUMER);
        }
        consumer.has_room(id, channel, link, self.unacked, high_water_bytes)
    }

    #[inline]
    fn deliver(&mut self, id: ConsumerId, delivery: Delivery) -> Handover {
        let consumer = &mut self.consumers[id];
        let Connection { link, channels, buffers, inbox, .. } =
            self.connections.touch(consumer.connection);
        let channel = channels.get_mut(&consumer.channel).expect(HAS_CHANNEL);
        self.witnesses.tell(self.actions, || TraceEvent::Delivery(link.id));
        let handover = consumer.deliver(id, delivery, channel, link, self.now_ms);
        buffers.set(link.output.memory_bytes() + inbox.memory_bytes());
        if handover == Handover::AwaitsAck {
            self.unacked.add();
        }
        handover
    }
}
