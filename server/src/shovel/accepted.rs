//! What a target has accepted so far.
//!
//! A broker refuses some messages by closing the channel. That loses the confirms of those before,
//! which then end up in both brokers. So a message that is unlike all before it waits for them.

use std::collections::BTreeSet;

use leveret_core::wire::{Properties, Table, Value};

use super::source::Delivery;

#[derive(Default)]
pub(super) struct AcceptedSoFar {
    body_bytes: usize,
    properties_bytes: usize,
    /// At most two: a login that may claim two users may claim any.
    user_ids: BTreeSet<Vec<u8>>,
}

impl AcceptedSoFar {
    pub fn covers(&self, delivery: &Delivery, properties: &Properties) -> bool {
        let is_known = |user: &[u8]| self.user_ids.len() > 1 || self.user_ids.contains(user);
        delivery.body.len() <= self.body_bytes
            && delivery.properties.len() <= self.properties_bytes
            && properties.user_id.is_none_or(is_known)
            && properties.expiration.is_none_or(is_plain_expiration)
            && properties.headers.is_none_or(has_plain_keys)
    }

    /// If the broker refuses this message it ignores all that follow, so there is no need to wait.
    pub fn add(&mut self, delivery: &Delivery, properties: &Properties) {
        self.body_bytes = self.body_bytes.max(delivery.body.len());
        self.properties_bytes = self.properties_bytes.max(delivery.properties.len());
        if self.user_ids.len() < 2 {
            self.user_ids.extend(properties.user_id.map(Vec::from));
        }
    }
}

fn is_plain_expiration(text: &[u8]) -> bool {
    str::from_utf8(text).is_ok_and(|it| it.parse::<u32>().is_ok())
}

fn has_plain_keys(headers: Table) -> bool {
    ["CC", "BCC"].iter().all(|name| matches!(headers.get(name), None | Some(Value::Array(_))))
}
