//! What clients saw of the messages that have a key. The id of the first copy is the key of all.

use std::collections::BTreeMap;

use leveret_sim_kit::{Verdict, require};

use super::{BrokerId, MessageId};

const CHECKER: &str = "deduplication";
const PROMISE: &str = "A message that is sent again with its key is there exactly once";

#[derive(Debug, Clone, Copy)]
pub(super) struct Arrival {
    pub id: MessageId,
    pub broker: BrokerId,
    /// Otherwise a failover may undo it and its key, since a queue's deliveries wait for no commit.
    pub is_stored: bool,
}

#[derive(Default)]
struct Key {
    /// The broker that first confirmed a copy, and the id of the next message that anyone sent.
    confirm: Option<(BrokerId, MessageId)>,
    latest: Option<Arrival>,
}

#[derive(Default)]
pub(super) struct Keys {
    keys: BTreeMap<MessageId, Key>,
    pub has_inherited_key: bool,
}

impl Keys {
    /// A confirm does not say whether this copy was kept, or an earlier one.
    pub fn confirm(&mut self, key: MessageId, broker: BrokerId, next_id: MessageId) {
        let Key { confirm, latest } = self.keys.entry(key).or_default();
        self.has_inherited_key |= confirm.get_or_insert((broker, next_id)).0 != broker;
        latest.iter_mut().filter(|it| it.broker == broker).for_each(|it| it.is_stored = true);
    }

    pub fn deliver(&mut self, key: MessageId, arrival: Arrival) -> Verdict {
        let (Key { confirm, latest }, id) = (self.keys.entry(key).or_default(), arrival.id);
        require!(
            confirm.is_none_or(|(_, next_id)| id < next_id),
            PROMISE,
            "m{id} arrives, which repeats m{key} after that was confirmed"
        );
        if let Some(other) = latest.filter(|it| it.id != id) {
            require!(
                !other.is_stored && other.broker != arrival.broker,
                PROMISE,
                "both m{} and m{id} arrive",
                other.id
            );
        }
        let is_stored =
            arrival.is_stored || confirm.is_some() || latest.is_some_and(|it| it.is_stored);
        *latest = Some(Arrival { is_stored, ..arrival });
        Ok(())
    }

    /// Holds once every queue has been drained.
    pub fn check_all_delivered(&self, is_acked: impl Fn(MessageId) -> bool) -> Verdict {
        for (key, Key { latest, .. }) in self.keys.iter().filter(|it| it.1.confirm.is_some()) {
            require!(latest.is_some_and(|it| is_acked(it.id)), PROMISE, "m{key} is gone");
        }
        Ok(())
    }
}
