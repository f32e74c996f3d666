//! A message arrives with its body, its properties and its routing key. Only known headers are added.

use leveret_core::wire::{OwnedTable, Properties};
use leveret_sim_kit::{Verdict, require};

use super::messages::Messages;
use super::seen::Delivery;
use crate::flow::Flow;
use crate::message::{self, KEY_NAMES, MessageId};
use crate::scenario::step::{Kind, Target};

const CHECKER: &str = "integrity";
const PROMISE: &str = "A message arrives as it was published";
const ADDED_HEADERS: [&str; 7] = [
    "x-acquired-count",
    "x-delivery-count",
    "x-original-exchange",
    "x-original-routing-key",
    "x-received-from",
    "x-shovelled",
    "x-stream-offset",
];

pub(super) fn check<'a>(
    flow: &Flow,
    messages: &Messages,
    delivery: &Delivery<'a>,
) -> Verdict<(MessageId, Properties<'a>)> {
    let properties = Properties::decode(delivery.properties).unwrap_or_default();
    let id = message::id_of(&properties).unwrap_or(usize::MAX);
    require!(id < messages.all.len(), PROMISE, "{} has an unknown one: {properties:?}", flow.name);
    let sent = messages.all[id].sent;
    let is_own = |key: &[u8]| !ADDED_HEADERS.iter().any(|it| it.as_bytes() == key);
    let headers = properties.headers.unwrap_or_default();
    let own: OwnedTable = headers.iter().filter(|it| is_own(it.0)).collect();
    let own = Properties { headers: Some(own.view()), ..properties };
    require!(
        own.encode() == message::properties(id, sent.is_transient)
            && delivery.body == message::body(id, sent.bytes),
        PROMISE,
        "message {id} of {} has {} bytes and {properties:?}",
        flow.name,
        delivery.body.len()
    );
    let goes_to_exchange = matches!(flow.spec.target, Target::Exchange | Target::Fanout);
    if flow.spec.kind == Kind::Exchange || (flow.starts_at_exchange() && goes_to_exchange) {
        let key = delivery.method.routing_key;
        require!(
            key == KEY_NAMES[message::key_of(id)].as_bytes(),
            PROMISE,
            "message {id} of {} has the key {}",
            flow.name,
            key.escape_ascii()
        );
    }
    Ok((id, properties))
}
