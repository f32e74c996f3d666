//! Whose turn it is among one queue's consumers.

use alloc::collections::BTreeMap;
use core::cmp::Reverse;

use super::{Queue, QueueType};

slotmap::new_key_type! {
    /// A consumer, somewhere. The queue knows no more about it.
    pub(crate) struct ConsumerId;
}

/// What a consumer asks of its queue.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Terms {
    pub exclusive: bool,
    pub priority: i64,
    /// Of those that stand by with the same priority, the one with the lowest becomes active.
    pub serial: u64,
}

/// Higher priorities first, and then in turn.
type Place = (Reverse<i64>, u64);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Seat {
    InLine(Place),
    Parked(i64),
    /// Waiting to become the single active consumer.
    Standby(Place),
    /// The single active consumer, which gets no more because one of higher priority has come.
    Outranked,
}

/// Round robin over the consumers that may have room. One found without room is parked until its
/// channel wakes it, so a delivery never walks past the busy ones.
#[derive(Debug, Default)]
pub(super) struct Consumers {
    seats: BTreeMap<ConsumerId, Seat>,
    line: BTreeMap<Place, ConsumerId>,
    standby: BTreeMap<Place, ConsumerId>,
    /// The single active consumer, on a queue that has one.
    active: Option<ConsumerId>,
    next_turn: u64,
    exclusive: bool,
}

impl Consumers {
    #[inline]
    pub fn len(&self) -> usize {
        self.seats.len()
    }

    pub fn ids(&self) -> impl Iterator<Item = ConsumerId> + Clone {
        self.seats.keys().copied()
    }

    pub fn is_standby(&self, id: ConsumerId) -> bool {
        matches!(self.seats.get(&id), Some(Seat::Standby(_)))
    }

    pub fn admits(&self, exclusive: bool) -> bool {
        self.seats.is_empty() || !(exclusive || self.exclusive)
    }

    pub fn add(&mut self, id: ConsumerId, terms: Terms, is_single_active: bool) {
        self.exclusive = terms.exclusive;
        if self.active.is_none() {
            self.active = is_single_active.then_some(id);
            return self.line_up(id, terms.priority);
        }
        let place = (Reverse(terms.priority), terms.serial);
        self.seats.insert(id, Seat::Standby(place));
        self.standby.insert(place, id);
    }

    /// Stops deliveries to the single active consumer, if its priority is below `new_priority`.
    pub fn outrank_active(&mut self, new_priority: i64) {
        if let Some(active) = self.active
            && let Seat::InLine((Reverse(priority), _)) | Seat::Parked(priority) =
                self.seats[&active]
            && priority < new_priority
        {
            self.line.clear();
            self.seats.insert(active, Seat::Outranked);
        }
    }

    pub fn remove(&mut self, id: ConsumerId) {
        match self.seats.remove(&id) {
            Some(Seat::Standby(place)) => {
                self.standby.remove(&place);
                return;
            }
            Some(Seat::InLine(place)) => drop(self.line.remove(&place)),
            Some(Seat::Parked(_) | Seat::Outranked) => {}
            None => return,
        }
        self.active = self.standby.values().next().copied();
        if let Some(((Reverse(priority), _), successor)) = self.standby.pop_first() {
            crate::marks::Mark::ActiveConsumerHandedOver.hit();
            self.line_up(successor, priority);
        }
    }

    /// Puts a parked consumer at the back of the line.
    pub fn wake(&mut self, id: ConsumerId) {
        if let Some(&Seat::Parked(priority)) = self.seats.get(&id) {
            self.line_up(id, priority);
        }
    }

    #[inline]
    pub fn front(&self) -> Option<ConsumerId> {
        self.line.first_key_value().map(|(_, &id)| id)
    }

    pub fn park_front(&mut self) {
        let ((Reverse(priority), _), id) = self.line.pop_first().expect("a consumer is in line");
        self.seats.insert(id, Seat::Parked(priority));
    }

    #[inline]
    pub fn rotate(&mut self) {
        if self.line.len() > 1
            && let Some(((Reverse(priority), _), id)) = self.line.pop_first()
        {
            self.line_up(id, priority);
        }
    }

    fn line_up(&mut self, id: ConsumerId, priority: i64) {
        let place = self.last_place(priority);
        self.seats.insert(id, Seat::InLine(place));
        self.line.insert(place, id);
    }

    fn last_place(&mut self, priority: i64) -> Place {
        self.next_turn += 1;
        (Reverse(priority), self.next_turn)
    }
}

impl Queue {
    /// Whether its single active consumer makes way for one of higher priority.
    pub fn replaces_active_consumer(&self) -> bool {
        self.is_single_active() && self.kind() == QueueType::Quorum
    }

    /// The single active consumer, if it is to be replaced once it has settled its deliveries.
    pub fn outranked_consumer(&self) -> Option<ConsumerId> {
        self.consumers.active.filter(|id| self.consumers.seats[id] == Seat::Outranked)
    }
}
