//! A dead-letter route that a message names in its own headers, as LavinMQ allows.
//!
//! The broker publishes there on the publisher's behalf, so the publisher needs the permission.

use super::death::DeadLetterRoute;
use crate::access::{Grant, Principal, Settings};
use crate::exception::Result;
use crate::message::{DEAD_LETTER_HEADERS, Draft, Message};
use crate::queue::DeadLetters;
use crate::rules::Rules;
use crate::wire::Properties;

fn named_route(message: Message<'_>) -> [Option<&[u8]>; 2] {
    DEAD_LETTER_HEADERS.map(|name| message.header(name)?.as_short_string())
}

/// A topic permission for the exchange applies whatever its type is now, since that may change.
fn check(grant: &Grant, message: Message, route: DeadLetterRoute) -> Result {
    let letter = match route.routing_key {
        Some(key) => Draft::of(route.exchange, key, &Properties::default(), &[]),
        None => Draft::of(route.exchange, message.routing_key(), &message.properties(), &[]),
    };
    grant.publish(letter.view(), || true)
}

/// Refuses a new message that names an exchange which its publisher may not write to.
pub(super) fn accept(principal: &Principal, draft: &mut Draft) -> Result {
    let message = draft.view();
    let [exchange, routing_key] = named_route(message);
    if let Some(exchange) = exchange {
        check(&principal.grant, message, DeadLetterRoute { exchange, routing_key })?;
    }
    // No token is kept with a message, so its bearer's route counts only if it needs no later check.
    if !principal.grant.is_of_token() {
        draft.set_publisher(principal.user());
    } else if exchange.is_some() || principal.grant.may_publish_anywhere() {
        draft.set_publisher("");
    }
    Ok(())
}

/// Where a message goes that dies in a queue of `vhost` with these settings, if anywhere.
pub(super) fn dead_letter_route<'a>(
    message: Message<'a>,
    queue: &'a DeadLetters,
    (vhost, rules): (&str, Rules),
    settings: &mut Settings,
) -> Option<DeadLetterRoute<'a>> {
    let routing_key = queue.routing_key.as_deref();
    let of_queue =
        queue.exchange.as_deref().map(|exchange| DeadLetterRoute { exchange, routing_key });
    let publisher =
        message.annotations().publisher.filter(|_| rules.message_may_set_dead_letter_route());
    let Some(user) = publisher else { return of_queue };
    match (named_route(message), of_queue) {
        ([Some(exchange), key], _) => {
            Some(DeadLetterRoute { exchange, routing_key: key.or(routing_key) })
        }
        // The exchange was not known at the publish, so the permission is checked now.
        ([None, routing_key @ Some(_)], Some(route)) => {
            let own = DeadLetterRoute { routing_key, ..route };
            let is_allowed =
                user.is_empty() || check(&settings.grant(user, vhost), message, own).is_ok();
            Some(if is_allowed { own } else { route })
        }
        _ => of_queue,
    }
}
