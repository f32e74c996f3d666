//! Whatever arrives was published, is wanted, has not expired, and comes on the terms of its subscriptions.

use leveret_sim_kit::{Verdict, require};

use super::view::View;
use crate::codec::{self, MESSAGE_EXPIRY, SUBSCRIPTION_ID, V5};
use crate::history::{Message, Receipt, Source};
use crate::model::messages;

const CHECKER: &str = "arrivals";

pub(super) fn check(view: &View) -> Verdict {
    for receipt in &view.session.receipts {
        let Receipt { message: number, connection, at_ms, ref packet, .. } = *receipt;
        let message = &view.history.messages[number];
        let what =
            || format!("connection {connection} gets message {number} at {at_ms} ms as {packet:?}");
        require!(
            message.sent_ms <= at_ms,
            "A will is published only after its delay, and never once it is withdrawn",
            "{}",
            what()
        );
        require!(
            !message.is_refused || message.is_resent,
            "A refused message reaches nobody",
            "{}",
            what()
        );
        require!(!message.is_forbidden(), "A forbidden message reaches nobody", "{}", what());
        let is_v5 = view.history.connections[connection].spec().version == V5.into();
        let ids = Vec::from_iter(codec::numbers(&packet.properties, SUBSCRIPTION_ID));
        let is_replay = view.replays(receipt).any(|it| {
            let id = Some(it.options.id).filter(|&id| id > 0 && is_v5);
            it.qos_of(message) == packet.qos && ids == id.as_slice()
        });
        if !is_replay {
            let routes = || view.routes(message).filter(|it| it.change.asked_ms <= at_ms);
            require!(
                routes().next().is_some(),
                "Nothing arrives without a matching subscription",
                "{}",
                what()
            );
            let mut since =
                view.matching(message).filter(|it| it.is_possible(message.sent_ms, at_ms));
            require!(
                since.any(|it| !it.excludes(message)),
                "No-local keeps a client's own messages from it",
                "{}",
                what()
            );
            require!(
                has_terms(view, message, receipt, is_v5.then_some(&ids)),
                "QoS, retain flag and identifiers are as the subscriptions ask",
                "{}",
                what()
            );
        }
        let admitted_ms = view.history.connections[connection].admitted_ms;
        let left_ms = messages::expiry_ms(message, view.history).1.checked_sub(admitted_ms);
        require!(
            left_ms.is_some() || packet.is_duplicate,
            "An expired message is not sent",
            "{}",
            what()
        );
        let mut forwarded = packet.properties.clone();
        forwarded.retain(|it| ![MESSAGE_EXPIRY, SUBSCRIPTION_ID].contains(&it.0));
        forwarded.sort_by_key(|it| it.0);
        require!(
            !is_v5 || forwarded == message.properties(),
            "Properties arrive unchanged",
            "{}",
            what()
        );
        let most_s = match (message.source, view.history.faults.clock_error_ms()) {
            (Source::Amqp(_), _) => message.expiry_s.into(),
            (_, error_ms) => (u64::from(message.expiry_s) * 1000 + error_ms)
                .min(left_ms.unwrap_or(0))
                .div_ceil(1000),
        };
        require!(
            match codec::numbers(&packet.properties, MESSAGE_EXPIRY).next() {
                Some(left_s) => message.expiry_s > 0 && u64::from(left_s) <= most_s,
                None => message.expiry_s == 0 || !is_v5,
            },
            "A message's expiry is less by the time that it has waited",
            "{}",
            what()
        );
    }
    Ok(())
}

/// Each subscription that was in force all along counts, and no other than those that may have been.
fn has_terms(view: &View, message: &Message, receipt: &Receipt, ids: Option<&Vec<u32>>) -> bool {
    let (from_ms, to_ms, packet) = (message.sent_ms, receipt.at_ms, &receipt.packet);
    let possible =
        Vec::from_iter(view.matching(message).filter(|it| it.is_possible(from_ms, to_ms)));
    let mut sure = possible.iter().filter(|it| {
        it.is_sure(from_ms, to_ms)
            && !it.excludes(message)
            && (!it.is_shared() || possible.len() == 1)
    });
    sure.all(|it| {
        it.qos_of(message) <= packet.qos
            && (packet.retain || !(message.retain && it.options.retain_as_published))
            && (it.options.id == 0 || ids.is_none_or(|all| all.contains(&it.options.id)))
    }) && possible.iter().any(|it| it.qos_of(message) >= packet.qos)
        && (!packet.retain
            || message.retain && possible.iter().any(|it| it.options.retain_as_published))
        && ids
            .into_iter()
            .flatten()
            .all(|&id| id > 0 && possible.iter().any(|it| it.options.id == id))
}
