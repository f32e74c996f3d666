//! Names that have a meaning of their own in steps.

/// As a queue name or a routing key: the last name that the broker made up for a queue.
pub(crate) const LAST_GENERATED: &str = "@";
/// In the same places: the last `reply-to` that came with a message.
pub(crate) const LAST_REPLY_TO: &str = "@reply";

/// Those that a client has, unless it says otherwise.
pub(crate) const CAPABILITIES: [&str; 3] =
    ["consumer_cancel_notify", "authentication_failure_close", "connection.blocked"];
pub(crate) const SHOVEL_CAPABILITY: &str = "leveret.shovel";

/// Starts each alias of a name that the broker makes up. Doubled, it stands for itself.
pub(crate) const ALIAS_SIGN: char = '@';
