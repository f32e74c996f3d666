//! Where a dead letter is sent. Under LavinMQ's rules a message's own headers may decide that.

use super::access::{Access, Principal, Right, User};
use super::message::{Message, ROUTE_HEADERS};
use super::queue::Queue;
use crate::model::answer::AmqpResult;
use crate::model::scopes::{self, Scope};

/// Refuses a new message that names a dead-letter exchange which `user` may not write to.
pub(crate) fn accept_route_headers<'a>(
    access: &Access<'_>,
    user: User<'a>,
    message: &mut Message<'a>,
) -> AmqpResult<()> {
    let has_route = ROUTE_HEADERS.iter().any(|it| message.headers().get(it).is_some());
    if has_route && access.is_lavinmq(message.vhost) {
        if let [Some(exchange), key] = message.named_route {
            may_send(access, user, message, exchange, key)?;
        }
        // A token is not there to be asked when the message dies.
        let is_settled = |token| {
            let is_unlimited = |it: Scope<'_>| (it.right, it.name, it.key) == ("write", "*", "*");
            message.named_route[0].is_some() || scopes::of(token, message.vhost).any(is_unlimited)
        };
        message.route_author = match user {
            User::Bearer(token) => is_settled(token).then_some(User::Host),
            _ => Some(user),
        };
    }
    Ok(())
}

fn may_send(
    access: &Access<'_>,
    user: User<'_>,
    message: &Message<'_>,
    exchange: &[u8],
    key: Option<&[u8]>,
) -> AmqpResult<()> {
    let keys = key.map_or_else(|| message.keys(), |key| vec![key]);
    access.may_use_keys(Principal { user, vhost: message.vhost }, Right::Write, exchange, &keys)
}

/// The dead-letter exchange, and the new routing key if there is one.
pub(super) fn route<'a>(
    access: &Access<'_>,
    queue: &Queue<'a>,
    message: &Message<'a>,
) -> Option<(&'a [u8], Option<&'a [u8]>)> {
    let [exchange, key] = ROUTE_HEADERS.map(|it| queue.arguments.text(it).map(str::as_bytes));
    match (message.route_author.filter(|_| queue.arguments.is_lavinmq), message.named_route) {
        (Some(_), [Some(own), own_key]) => Some((own, own_key.or(key))),
        (Some(user), [None, own_key @ Some(_)])
            if may_send(access, user, message, exchange?, own_key).is_ok() =>
        {
            Some((exchange?, own_key))
        }
        _ => Some((exchange?, key)),
    }
}
