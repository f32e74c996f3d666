//! Whose turn it is among one queue's consumers.

use alloc::collections::BTreeMap;
use core::cmp::Reverse;

use crate::ids::ConsumerId;
use crate::marks::Mark;
use crate::small_map::SmallMap;

/// What a consumer asks of its queue.
#[derive(Debug, Clone, Copy)]
pub(crate) struct ConsumerOptions {
    pub exclusive: bool,
    pub priority: i64,
    /// Of those that stand by with the same priority, the one with the lowest becomes active.
    pub serial: u64,
}

/// Higher priorities first, and then in turn.
type Place = (Reverse<i64>, u64);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Status {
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
    statuses: SmallMap<ConsumerId, Status>,
    line: SmallMap<Place, ConsumerId>,
    standby: BTreeMap<Place, ConsumerId>,
    /// The single active consumer, on a queue that has one.
    active: Option<ConsumerId>,
    next_turn: u64,
    exclusive: bool,
    /// One of them has, or had, a priority other than 0.
    is_ranked: bool,
    /// An operator has stopped deliveries, so it is nobody's turn.
    pub is_paused: bool,
}

impl Consumers {
    #[inline]
    pub fn is_ranked(&self) -> bool {
        self.is_ranked
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.statuses.len()
    }

    pub fn ids(&self) -> impl Iterator<Item = ConsumerId> + Clone {
        self.statuses.iter().map(|(&id, _)| id)
    }

    pub fn is_in_line(&self, id: ConsumerId) -> bool {
        !self.is_paused && matches!(self.statuses.get(&id), Some(Status::InLine(_)))
    }

    pub fn is_standby(&self, id: ConsumerId) -> bool {
        matches!(self.statuses.get(&id), Some(Status::Standby(_)))
    }

    /// The single active consumer, if it is to be replaced once it has settled its deliveries.
    pub fn outranked(&self) -> Option<ConsumerId> {
        self.active.filter(|id| self.statuses.get(id) == Some(&Status::Outranked))
    }

    pub fn admits(&self, exclusive: bool) -> bool {
        self.statuses.is_empty() || !(exclusive || self.exclusive)
    }

    pub fn add(&mut self, id: ConsumerId, options: ConsumerOptions, is_single_active: bool) {
        self.exclusive = options.exclusive;
        self.is_ranked = options.priority != 0 || (self.is_ranked && !self.statuses.is_empty());
        if self.active.is_none() {
            self.active = is_single_active.then_some(id);
            return self.enter_line(id, options.priority);
        }
        self.stand_by(id, options);
    }

    fn stand_by(&mut self, id: ConsumerId, options: ConsumerOptions) {
        let place = (Reverse(options.priority), options.serial);
        self.statuses.insert(id, Status::Standby(place));
        self.standby.insert(place, id);
    }

    /// Lets the outranked consumer, which has these `options`, stand by. It becomes active again if
    /// the one that it made way for has gone, and it is the first of those that are left.
    pub fn replace_outranked(&mut self, options: ConsumerOptions) {
        if let Some(id) = self.outranked() {
            self.stand_by(id, options);
            self.activate_next();
        }
    }

    /// Stops deliveries to the single active consumer, if its priority is below `new_priority`.
    pub fn outrank_active(&mut self, new_priority: i64) {
        if let Some(active) = self.active
            && let Some(&(Status::InLine((Reverse(priority), _)) | Status::Parked(priority))) =
                self.statuses.get(&active)
            && priority < new_priority
        {
            self.line = SmallMap::default();
            self.statuses.insert(active, Status::Outranked);
        }
    }

    pub fn remove(&mut self, id: ConsumerId) {
        match self.statuses.remove(&id) {
            Some(Status::Standby(place)) => {
                self.standby.remove(&place);
                return;
            }
            Some(Status::InLine(place)) => drop(self.line.remove(&place)),
            Some(Status::Parked(_) | Status::Outranked) => {}
            None => return,
        }
        self.activate_next();
    }

    fn activate_next(&mut self) {
        self.active = self.standby.values().next().copied();
        if let Some(((Reverse(priority), _), successor)) = self.standby.pop_first() {
            Mark::ActiveConsumerHandedOver.hit();
            self.enter_line(successor, priority);
        }
    }

    /// Puts a parked consumer at the back of the line.
    pub fn wake(&mut self, id: ConsumerId) {
        if let Some(&Status::Parked(priority)) = self.statuses.get(&id) {
            self.enter_line(id, priority);
        }
    }

    #[inline]
    pub fn front(&self) -> Option<ConsumerId> {
        self.line.first().filter(|_| !self.is_paused).map(|(_, &id)| id)
    }

    pub fn park_front(&mut self) {
        let ((Reverse(priority), _), id) = self.line.pop_first().expect("a consumer is in line");
        self.statuses.insert(id, Status::Parked(priority));
    }

    #[inline]
    pub fn rotate(&mut self) {
        if self.line.len() > 1
            && let Some(((Reverse(priority), _), id)) = self.line.pop_first()
        {
            self.enter_line(id, priority);
        }
    }

    fn enter_line(&mut self, id: ConsumerId, priority: i64) {
        let place = self.last_place(priority);
        self.statuses.insert(id, Status::InLine(place));
        self.line.insert(place, id);
    }

    fn last_place(&mut self, priority: i64) -> Place {
        self.next_turn += 1;
        (Reverse(priority), self.next_turn)
    }
}
