//! Whose turn it is among one queue's consumers.

use alloc::collections::BTreeMap;

slotmap::new_key_type! {
    /// A consumer, somewhere. The queue knows no more about it.
    pub(crate) struct ConsumerId;
}

/// Round robin over the consumers that may have room. One found without room is parked until its
/// channel wakes it, so a delivery never walks past the busy ones.
#[derive(Debug, Default)]
pub(super) struct Consumers {
    /// Each consumer's place in `line`, unless it is parked.
    turns: BTreeMap<ConsumerId, Option<u64>>,
    line: BTreeMap<u64, ConsumerId>,
    next_turn: u64,
    exclusive: bool,
}

impl Consumers {
    pub fn len(&self) -> usize {
        self.turns.len()
    }

    pub fn ids(&self) -> impl Iterator<Item = ConsumerId> {
        self.turns.keys().copied()
    }

    pub fn admits(&self, exclusive: bool) -> bool {
        self.turns.is_empty() || !(exclusive || self.exclusive)
    }

    pub fn add(&mut self, id: ConsumerId, exclusive: bool) {
        self.exclusive = exclusive;
        self.turns.insert(id, None);
        self.wake(id);
    }

    pub fn remove(&mut self, id: ConsumerId) {
        if let Some(Some(turn)) = self.turns.remove(&id) {
            self.line.remove(&turn);
        }
    }

    /// Puts a parked consumer at the back of the line.
    pub fn wake(&mut self, id: ConsumerId) {
        if let Some(turn @ None) = self.turns.get_mut(&id) {
            *turn = Some(self.next_turn);
            self.line.insert(self.next_turn, id);
            self.next_turn += 1;
        }
    }

    #[inline]
    pub fn front(&self) -> Option<ConsumerId> {
        self.line.first_key_value().map(|(_, &id)| id)
    }

    pub fn park_front(&mut self) -> ConsumerId {
        let (_, id) = self.line.pop_first().expect("a consumer is in line");
        self.turns.insert(id, None);
        id
    }

    #[inline]
    pub fn rotate(&mut self) {
        if self.line.len() > 1 {
            let id = self.park_front();
            self.wake(id);
        }
    }
}
