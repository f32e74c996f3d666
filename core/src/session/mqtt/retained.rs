//! The retained message of each topic.

use alloc::collections::BTreeSet;
use alloc::rc::Rc;
use core::ops::Bound;

use crate::engine::{Engine, ValueKind, Values};
use crate::ids::VhostId;
use crate::message::Message;
use crate::message::origin::Origin;
use crate::mqtt::{Reason, Result};

/// They cannot be paged out, so they may take only this share of the memory limit.
const SHARE_DIVISOR: usize = 8;

/// A stored one, unless it makes no sense.
pub(super) fn read(value: &[u8]) -> Option<(Message<'_>, Origin<'_>)> {
    let message = Some(Message::new(value)).filter(|it| it.is_well_formed())?;
    Some((message, Origin::of(message)?))
}

/// The engine has the messages. This has when they expire.
#[derive(Debug, Default)]
pub(super) struct Retained {
    expiries: BTreeSet<(u64, VhostId, Rc<[u8]>)>,
}

impl Retained {
    pub fn load(&mut self, vhost: VhostId, engine: &Engine) {
        for (topic, value) in engine.values().from(vhost, ValueKind::Retained, Bound::Unbounded) {
            let expires_ms = read(value).and_then(|(_, it)| it.expires_ms);
            self.expiries.extend(expires_ms.map(|ms| (ms, vhost, topic.clone())));
        }
    }

    pub fn check_room(vhost: VhostId, topic: &[u8], message: Message, engine: &Engine) -> Result {
        let (values, new_bytes) = (engine.values(), Values::size_of(topic, message.record()));
        let old_bytes = values
            .get(vhost, ValueKind::Retained, topic)
            .map_or(0, |it| Values::size_of(topic, it));
        let all_bytes = values.memory_bytes(ValueKind::Retained) - old_bytes + new_bytes;
        match message.body().is_empty()
            || new_bytes <= old_bytes
            || all_bytes <= engine.memory().limit_bytes / SHARE_DIVISOR
        {
            true => Ok(()),
            false => Err(Reason::QuotaExceeded
                .because("retained messages have filled their share of the memory limit")),
        }
    }

    /// One with an empty payload only removes the last.
    pub fn set(&mut self, vhost: VhostId, message: Message, origin: Origin, engine: &mut Engine) {
        let old = engine.values().get(vhost, ValueKind::Retained, origin.topic);
        if let Some(ms) = old.and_then(|it| read(it)?.1.expires_ms) {
            self.expiries.remove(&(ms, vhost, origin.topic.into()));
        }
        if message.body().is_empty() {
            engine.edit_values().remove(vhost, ValueKind::Retained, origin.topic);
        } else {
            engine.edit_values().put(vhost, ValueKind::Retained, origin.topic, message.record());
            self.expiries.extend(origin.expires_ms.map(|ms| (ms, vhost, origin.topic.into())));
        }
    }

    /// By the clock of queues.
    #[inline]
    pub fn next_expiry_ms(&self) -> Option<u64> {
        self.expiries.first().map(|&(ms, ..)| ms)
    }

    /// Says whether one had expired.
    pub fn expire_one(&mut self, engine: &mut Engine) -> bool {
        let is_due = self.next_expiry_ms().is_some_and(|ms| ms <= engine.now_ms());
        if let Some((_, vhost, topic)) = is_due.then(|| self.expiries.pop_first()).flatten() {
            engine.edit_values().remove(vhost, ValueKind::Retained, &topic);
        }
        is_due
    }
}
