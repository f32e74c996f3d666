//! All connections, their timers, and the way from a queue to its consumers.

use alloc::collections::{BTreeMap, VecDeque};
use alloc::vec::Vec;
use core::net::SocketAddr;

use slotmap::{SecondaryMap, SlotMap};

use super::consumer::Consumer;
use super::context::Witnesses;
use super::{Connection, ConnectionKey, Context, Phase};
use crate::host::{Action, CloseReason, Config, ConnectionId, Usage, Witness};
use crate::marks::Mark;
use crate::queue::{ConsumerId, Delivery, Handover, Outlets};
use crate::time::Timers;
use crate::wire::BasicCancel;

#[derive(Debug, Default)]
pub(crate) struct Connections {
    slots: SlotMap<ConnectionKey, Connection>,
    keys: BTreeMap<ConnectionId, ConnectionKey>,
    timers: Timers<ConnectionKey>,
    /// The connections that the current input has changed, as a list and as a set.
    touched: Vec<ConnectionKey>,
    is_touched: SecondaryMap<ConnectionKey, ()>,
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

    pub fn keys(&self) -> Vec<ConnectionKey> {
        self.keys.values().copied().collect()
    }

    pub fn get(&self, id: ConnectionId) -> Option<&Connection> {
        self.key(id).map(|key| &self.slots[key])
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
        cx.witnesses.tell(&mut cx.actions, || {
            Witness::Unwritten(connection.link.id, connection.output().collect::<Vec<_>>().concat())
        });
        connection.end(CloseReason::Lost, Phase::Dead, cx);
        self.remove(key);
    }

    fn remove(&mut self, key: ConnectionKey) -> ConnectionId {
        let mut connection = self.slots.remove(key).expect("the connection exists");
        self.timers.clear(key, &mut connection.alarm);
        self.keys.remove(&connection.link.id);
        connection.link.id
    }

    pub fn deadline_ms(&self) -> Option<u64> {
        self.timers.next_ms()
    }

    pub fn handle_timers(&mut self, cx: &mut Context) {
        while let Some(key) = self.timers.due(cx.now.monotonic_ms) {
            self.timers.clear(key, &mut self.slots[key].alarm);
            self.touch(key).handle_timer(cx);
        }
    }

    /// Cancels the consumers of deleted queues, then delivers at most `budget` messages.
    pub fn pump(&mut self, budget: &mut usize, cx: &mut Context) {
        while let Some(id) = cx.vhosts.pop_orphan() {
            self.cancel_orphan(id, cx);
        }
        let mut outlets = Recipients {
            connections: self,
            consumers: &mut cx.consumers,
            config: &cx.config,
            witnesses: cx.witnesses,
            actions: &mut cx.actions,
        };
        cx.vhosts.pump(&mut outlets, budget);
    }

    fn cancel_orphan(&mut self, id: ConsumerId, cx: &mut Context) {
        let Some(consumer) = cx.consumers.get(id) else { return };
        Mark::ConsumerOrphaned.hit();
        let (number, tag) = (consumer.channel, consumer.tag.clone());
        let Connection { link, channels, .. } = self.touch(consumer.connection);
        channels.get_mut(&number).expect(HAS_CHANNEL).cancel(&tag, link, cx);
        if link.capabilities.consumer_cancel_notify {
            link.send(number, BasicCancel { consumer_tag: &tag, no_wait: true });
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

const HAS_CHANNEL: &str = "a consumer ends with its channel";

struct Recipients<'a> {
    connections: &'a mut Connections,
    consumers: &'a mut SlotMap<ConsumerId, Consumer>,
    config: &'a Config,
    witnesses: Witnesses,
    actions: &'a mut VecDeque<Action>,
}

impl Outlets for Recipients<'_> {
    #[inline]
    fn has_room(&mut self, id: ConsumerId) -> bool {
        let consumer = &mut self.consumers[id];
        let Connection { link, channels, .. } = &mut self.connections.slots[consumer.connection];
        let channel = channels.get_mut(&consumer.channel).expect(HAS_CHANNEL);
        consumer.has_room(id, channel, link, self.config)
    }

    #[inline]
    fn deliver(&mut self, id: ConsumerId, delivery: Delivery) -> Handover {
        let consumer = &mut self.consumers[id];
        let Connection { link, channels, .. } = self.connections.touch(consumer.connection);
        let channel = channels.get_mut(&consumer.channel).expect(HAS_CHANNEL);
        self.witnesses.tell(self.actions, || Witness::Delivery(link.id));
        consumer.deliver(id, delivery, channel, link)
    }
}
