//! What clients saw of their messages. It knows which broker each connection reached, and nothing else
//! of the cluster. Offsets, keys and pauses have checkers of their own, which it feeds.

use std::collections::BTreeMap;

use leveret_core::ConnectionId;
use leveret_sim_kit::{Verdict, require};

use super::deduplication::{Arrival, Keys};
use super::pausing::Pausing;
use super::stream::Stream;
use super::{BrokerId, MessageId, Session};
use crate::marks::Mark;
use crate::scenario::step::{Queue, Route};

const CHECKER: &str = "history";
/// A broker takes a smaller step of its wall clock for noise.
const CLOCK_NOISE_MS: u64 = 25;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Sent {
    pub session: Session,
    pub route: Route,
    pub bytes: u32,
    pub priority: u8,
    pub is_persistent: bool,
    /// The true time before which its TTL or delay cannot have run out.
    pub due_ms: u64,
    /// The message that it repeats, on a route that deduplicates.
    pub repeats: Option<MessageId>,
}

/// One message in one queue.
#[derive(Debug, Clone, Copy, Default)]
struct Copy {
    /// An ack has been sent since its last delivery.
    is_acked: bool,
    /// The broker that is known to have taken that ack.
    ack_taken_by: Option<BrokerId>,
    is_ack_stored: bool,
    requeued_at: Option<BrokerId>,
}

struct Message {
    sent: Sent,
    key: Option<MessageId>,
    /// It has been confirmed, or has outlived its broker.
    is_stored: bool,
    transaction: Option<usize>,
    copies: [Copy; Queue::ALL.len()],
}

pub(crate) struct Transaction {
    pub publishes: Vec<MessageId>,
    pub acks: Vec<(MessageId, Queue)>,
}

pub(crate) struct Delivery<'a> {
    pub session: Session,
    pub queue: Queue,
    pub body: &'a [u8],
    pub is_redelivered: bool,
    pub offset: Option<u64>,
    pub now_ms: u64,
}

#[derive(Default)]
pub(crate) struct History {
    messages: Vec<Message>,
    transactions: Vec<Transaction>,
    consumer_counts: BTreeMap<(BrokerId, Queue), u32>,
    /// The last message that a consumer got, by consumer, publisher and priority.
    latest: BTreeMap<(ConnectionId, ConnectionId, u8), MessageId>,
    /// The messages before this one may come early.
    first_timed: usize,
    keys: Keys,
    pub stream: Stream,
    pub pausing: Pausing,
    pub confirmed_count: u64,
    has_kept_unconfirmed: bool,
    pub last_delivery_ms: u64,
}

/// The id, and then bytes that depend on it and on their place.
pub(crate) fn body(id: MessageId, bytes: u32) -> Vec<u8> {
    let mut body = Vec::with_capacity(bytes as usize + 8);
    body.extend(id.to_le_bytes());
    while body.len() < bytes as usize {
        let word = u64::from(id) << 32 | body.len() as u64;
        body.extend(word.wrapping_mul(0x9E37_79B9_7F4A_7C15).to_be_bytes());
    }
    body.truncate(bytes as usize);
    body
}

impl History {
    fn next_id(&self) -> MessageId {
        self.messages.len() as MessageId
    }

    pub fn publish(&mut self, sent: Sent) -> MessageId {
        let (id, copies) = (self.next_id(), Default::default());
        let key = sent.repeats.map_or(sent.route.deduplicates().then_some(id), |it| self.key(it));
        self.messages.push(Message { sent, key, is_stored: false, transaction: None, copies });
        id
    }

    /// What the message is deduplicated by.
    pub fn key(&self, id: MessageId) -> Option<MessageId> {
        self.messages[id as usize].key
    }

    pub fn confirm(&mut self, id: MessageId) {
        let next_id = self.next_id();
        let Message { sent, key, is_stored, .. } = &mut self.messages[id as usize];
        match *key {
            Some(key) => self.keys.confirm(key, sent.session.broker, next_id),
            None => *is_stored = sent.is_persistent,
        }
        self.confirmed_count += u64::from(sent.is_persistent);
    }

    /// A request to pause or resume a queue has been answered.
    pub fn pause_answered(&mut self, number: usize) {
        self.pausing.answer(number, self.next_id());
    }

    fn copy(&mut self, id: MessageId, queue: Queue) -> &mut Copy {
        &mut self.messages[id as usize].copies[queue as usize]
    }

    pub fn consume(&mut self, session: Session, queue: Queue) {
        *self.consumer_counts.entry((session.broker, queue)).or_default() += 1;
        self.pausing.consume(session, queue);
    }

    pub fn send_ack(&mut self, id: MessageId, queue: Queue) {
        self.copy(id, queue).is_acked = true;
    }

    /// The broker has answered something that was sent behind the ack.
    pub fn ack_taken(&mut self, id: MessageId, queue: Queue, broker: BrokerId) {
        self.copy(id, queue).ack_taken_by = Some(broker);
    }

    pub fn requeue(&mut self, id: MessageId, queue: Queue, broker: BrokerId) {
        self.copy(id, queue).requeued_at = Some(broker);
    }

    pub fn send_commit(&mut self, transaction: Transaction) -> usize {
        let number = self.transactions.len();
        for &id in &transaction.publishes {
            self.messages[id as usize].transaction = Some(number);
        }
        transaction.acks.iter().for_each(|&(id, queue)| self.send_ack(id, queue));
        self.transactions.push(transaction);
        number
    }

    pub fn committed(&mut self, number: usize) {
        let Transaction { publishes, acks } = &mut self.transactions[number];
        let (publishes, acks) = (std::mem::take(publishes), std::mem::take(acks));
        publishes.into_iter().for_each(|id| self.confirm(id));
        acks.into_iter().for_each(|(id, queue)| self.copy(id, queue).is_ack_stored = true);
    }

    /// The broker's end was promised to be clean, so the acks that it took hold.
    pub fn stopped_cleanly(&mut self, broker: BrokerId) {
        for copy in self.messages.iter_mut().flat_map(|it| &mut it.copies) {
            copy.is_ack_stored |= copy.ack_taken_by == Some(broker);
        }
        self.stream.stopped_cleanly(broker);
    }

    /// A broker has only a wrong wall clock to tell how long it was down.
    pub fn excuse_clock(&mut self) {
        self.first_timed = self.messages.len();
    }

    /// An operator has gone on from a survivor that lacked the latest changes.
    pub fn excuse_losses(&mut self) {
        for Transaction { publishes, acks } in &mut self.transactions {
            acks.clear();
            publishes.retain(|&id| self.messages[id as usize].key.is_none());
        }
        (self.keys, self.stream) = Default::default();
        self.pausing.excuse_losses();
        for message in &mut self.messages {
            message.is_stored = false;
            message.copies.iter_mut().for_each(|it| it.is_ack_stored = false);
        }
    }

    pub fn deliver(&mut self, delivery: Delivery) -> Verdict<MessageId> {
        let Delivery { session, queue, is_redelivered, now_ms, .. } = delivery;
        let id = delivery.body.first_chunk().map_or(MessageId::MAX, |it| u32::from_le_bytes(*it));
        let name = queue.word();
        let is_known = self.messages.get(id as usize).is_some_and(|it| {
            it.sent.route.queues().contains(&queue) && delivery.body == body(id, it.sent.bytes)
        });
        require!(
            is_known,
            "No message is invented or altered",
            "{name} has one that poses as m{id}"
        );
        self.pausing.deliver(session, queue, id)?;
        let Message { sent, key, is_stored, transaction, .. } = self.messages[id as usize];
        let (has_outlived, is_stream) =
            (sent.session.broker != session.broker, queue == Queue::Stream);
        if is_stream {
            self.stream.deliver(session, id, delivery.offset)?;
        }
        let is_on_disk = has_outlived || is_stream;
        if let Some(key) = key {
            self.keys
                .deliver(key, Arrival { id, broker: session.broker, is_stored: is_on_disk })?;
        }
        if is_on_disk {
            require!(sent.is_persistent, "A transient message goes with its broker", "m{id} stays");
            self.has_kept_unconfirmed |= has_outlived && !is_stored && key.is_none();
            // The rest of its transaction is there with it.
            self.messages[id as usize].is_stored = true;
            transaction.into_iter().for_each(|it| self.committed(it));
        }
        require!(
            now_ms + CLOCK_NOISE_MS >= sent.due_ms || (id as usize) < self.first_timed,
            "Nothing expires or is released early",
            "m{id} is in {name} {} ms before its time",
            sent.due_ms - now_ms
        );
        let copy = *self.copy(id, queue);
        require!(
            is_stream || (!copy.is_ack_stored && copy.ack_taken_by != Some(session.broker)),
            "An ack holds through a commit and a clean handover",
            "m{id} has come back in {name}"
        );
        self.copy(id, queue).is_acked = false;
        self.last_delivery_ms = now_ms;

        let is_shared = self.consumer_counts.get(&(session.broker, queue)) > Some(&1);
        let may_be_requeued =
            is_redelivered && (is_shared || copy.requeued_at == Some(session.broker));
        if queue != Queue::Late && !may_be_requeued {
            let key = (session.connection, sent.session.connection, sent.priority);
            let before = self.latest.insert(key, id);
            require!(
                before < Some(id),
                "A publisher's messages keep their order",
                "m{id} follows m{} in {name}",
                before.unwrap_or_default()
            );
        }
        Ok(id)
    }

    /// Holds once every queue has been drained.
    pub fn check_all_delivered(&self) -> Verdict {
        for (id, message) in self.messages.iter().enumerate().filter(|it| it.1.is_stored) {
            for &queue in message.sent.route.queues() {
                require!(
                    message.copies[queue as usize].is_acked,
                    "A confirmed message, and all of its transaction, stays until it is acked",
                    "m{id} is gone from {}",
                    queue.word()
                );
            }
        }
        self.stream.check_all_read()?;
        self.keys.check_all_delivered(|id| {
            self.messages[id as usize].copies.iter().any(|it| it.is_acked)
        })
    }

    /// Those that only clients can tell.
    pub fn marks(&self) -> impl Iterator<Item = Mark> {
        let marks = [
            (self.has_kept_unconfirmed, Mark::UnconfirmedSurvived),
            (self.stream.has_inherited_offset, Mark::OffsetInherited),
            (self.keys.has_inherited_key, Mark::KeyInherited),
            (self.pausing.has_inherited_pause, Mark::PauseInherited),
        ];
        marks.into_iter().filter(|it| it.0).map(|it| it.1)
    }
}
