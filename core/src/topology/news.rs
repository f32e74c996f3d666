//! The changes in a vhost with federation, which its links must follow.

use alloc::boxed::Box;

use crate::ids::ExchangeId;
use crate::routing::Rule;

#[derive(Debug)]
pub(crate) enum News {
    /// An exchange or a queue has been added or removed.
    Named {
        vhost: Box<str>,
        is_queue: bool,
        name: Box<str>,
    },
    Bound(ExchangeId, Rule),
    Unbound(ExchangeId, Rule),
}
